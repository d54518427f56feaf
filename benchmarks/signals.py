"""The main results of the signal controllers.

python benchmarks/signals.py PART... --data DIR --out DIR [--networks NAME...] [--seeds N]

delay       train on each of four networks through the CLI, and evaluate on --seeds seeds
pretrained  `pretrained` beside `plan` and `actuated`, on seven networks
fidelity    the twin's median delay beside SUMO's, with the controllers that `delay` left in --out
scale       the twin's cost on a small grid and a large one, and a training on the large one
"""

import argparse
import contextlib
import json
import sys
import time
import tracemalloc
from pathlib import Path
from statistics import fmean, median

import psutil

import rightofway
from rightofway.engine.twin.simulator import Twin
from rightofway.reporting.summary import compute_ci_half_width
from rightofway.scenario.builders import Grid, build
from rightofway.tasks.api import load_controller
from rightofway.tasks.signals.runtime.twin_episode import run_episode, start_episode

TRAINING_MINUTES = {"cologne1": 2, "cologne8": 2, "ingolstadt7": 2, "ingolstadt21": 10}
NETWORKS = *TRAINING_MINUTES, "acosta", "doerpfeldstr", "shallowford"
CONTROLLER_FILENAME, FIRST_SEED = "controller.safetensors", 101
GRID_S, LARGE_MINUTES = 1800, 10


def find_scenario(arguments, name):
    return next((arguments.data / "scenarios" / name).glob("*.sumocfg"))


def train_controller(scenario, minutes, out):
    """Run `rightofway train`, and print its duration and the peak memory of its process tree."""
    command = ["train", str(scenario), "--minutes", str(minutes), "--out", str(out)]
    start_s, peak_bytes = time.perf_counter(), 0
    process = psutil.Popen([sys.executable, "-m", "rightofway", *command])
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            processes = process, *process.children(recursive=True)
            peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in processes))
        time.sleep(1)
    if process.returncode:
        sys.exit(process.returncode)
    print(
        f"Trained in {time.perf_counter() - start_s:.0f} s, in {peak_bytes / 1e9:.2f} GB.",
        flush=True,
    )


def evaluate_in_sumo(arguments, scenario, name, controller, seed_count):
    """Return the metrics by seed. They are cached in --out, because the parts share runs."""
    path = arguments.out / f"{name}-{Path(controller).stem}-{seed_count}.json"
    if not path.exists():
        seeds = range(FIRST_SEED, FIRST_SEED + seed_count)
        results = rightofway.evaluate(scenario, {"subject": controller}, seeds=seeds)
        path.write_text(json.dumps(results["controllers"]["subject"]))
    return json.loads(path.read_text())


def format_metrics(metrics):
    mean_s = fmean(metrics["delay_s"][:10])
    margin_s = compute_ci_half_width(metrics["delay_s"][:10])
    share = (
        f", fallback {max(metrics['fallback_share']):.1%} at most" if "switches" in metrics else ""
    )
    return f"{mean_s:.1f} ± {margin_s:.1f} s, {sum(metrics['audit_faults']):.0f} faults{share}"


def run_delay_benchmark(arguments):
    for name in (network for network in arguments.networks if network in TRAINING_MINUTES):
        scenario, file = find_scenario(arguments, name), arguments.out / name / CONTROLLER_FILENAME
        if not file.exists():
            train_controller(scenario, TRAINING_MINUTES[name], file.parent)
        metrics = evaluate_in_sumo(arguments, scenario, name, file, arguments.seeds)
        worst_ratio = max(metrics["delay_s"]) / median(metrics["delay_s"])
        print(
            f"{name}: {format_metrics(metrics)}; the worst of {arguments.seeds} is "
            f"{worst_ratio:.2f} medians",
            flush=True,
        )


def run_pretrained_benchmark(arguments):
    for name in arguments.networks:
        for controller in arguments.controllers or ("pretrained", "plan", "actuated"):
            metrics = evaluate_in_sumo(
                arguments, find_scenario(arguments, name), name, controller, arguments.seeds
            )
            print(f"{name}, {controller}: {format_metrics(metrics)}", flush=True)


def run_fidelity_benchmark(arguments):
    for name in arguments.networks:
        scenario = rightofway.load_scenario(find_scenario(arguments, name))
        file = arguments.out / name / CONTROLLER_FILENAME
        for controller in ("plan", "max-pressure", file if file.exists() else "pretrained"):
            metrics = evaluate_in_sumo(arguments, scenario, name, controller, arguments.seeds)
            sumo_s = median(metrics["delay_s"][:10])
            twin = rightofway.evaluate(scenario, {"subject": controller}, engine="twin")
            twin_s = median(twin["controllers"]["subject"]["delay_s"])
            print(
                f"{name}, {Path(controller).stem}: SUMO {sumo_s:.1f} s, twin {twin_s:.1f} s "
                f"({twin_s / sumo_s - 1:+.0%})",
                flush=True,
            )


def measure_step_cost(config_path):
    """Return nanoseconds per vehicle-step under `pretrained`, and bytes per running vehicle."""
    scenario = rightofway.load_scenario(config_path)
    controller, half_s = load_controller("pretrained").without_fallback(), GRID_S / 2
    for _ in range(2):  # the first pass loads the compiled kernels
        tracemalloc.start()
        twin = Twin(scenario)
        signals, policy = controller.bind_network(scenario.network, scenario.programs)
        episode = start_episode(signals, twin.create_state(1))
        allocated_bytes, counters = tracemalloc.get_traced_memory()[0], episode.state.counters[0]
        tracemalloc.stop()
        run_episode(twin.network_model, signals.tables, episode, policy, half_s if _ else 1)
    start_s, update_count = time.process_time(), int(counters["update_count"])
    run_episode(twin.network_model, signals.tables, episode, policy, half_s)
    update_count = counters["update_count"] - update_count
    update_ns = (time.process_time() - start_s) / update_count * 1e9
    return update_ns, allocated_bytes / (update_count / half_s)


def run_scale_benchmark(arguments):
    grids = {
        side: build(
            Grid(rows=side, columns=side, seconds=GRID_S), arguments.out / f"grid{side}", True
        )
        for side in (10, 32)
    }
    (small_ns, small_bytes), (large_ns, large_bytes) = map(measure_step_cost, grids.values())
    print(
        f"A vehicle-step takes {small_ns:.0f} and {large_ns:.0f} ns ({large_ns / small_ns:.2f}), "
        f"and {small_bytes:,.0f} and {large_bytes:,.0f} bytes ({large_bytes / small_bytes:.2f}).",
        flush=True,
    )
    train_controller(grids[32], LARGE_MINUTES, arguments.out / "large")
    controllers = {"learned": arguments.out / "large" / CONTROLLER_FILENAME, "actuated": "actuated"}
    seeds = range(FIRST_SEED, FIRST_SEED + arguments.large_seeds)
    results = rightofway.evaluate(grids[32], controllers, seeds=seeds)
    for name, metrics in results["controllers"].items():
        print(f"{name}: {metrics['delay_s']} s, {sum(metrics['audit_faults']):.0f} faults")


if __name__ == "__main__":
    parts = {
        "delay": run_delay_benchmark,
        "pretrained": run_pretrained_benchmark,
        "fidelity": run_fidelity_benchmark,
        "scale": run_scale_benchmark,
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--data", type=Path, required=True, help="holds scenarios/NAME/")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=NETWORKS)
    parser.add_argument("--controllers", nargs="+", help="for `pretrained`, in place of its three")
    parser.add_argument(
        "--seeds", type=int, default=10, help="the seed count; means use at most the first ten"
    )
    parser.add_argument("--large-seeds", type=int, default=1)
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    for part in arguments.parts:
        parts[part](arguments)
