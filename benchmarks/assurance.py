"""The monitor and the grid study, measured in SUMO on seeds 101 to 110.

python benchmarks/assurance.py demands anomaly --out DIR    trains what it needs into DIR
python benchmarks/assurance.py broken --out DIR --scenario CFG
python benchmarks/assurance.py cost latency overhead --out DIR --scenario CFG --controller FILE
"""

import argparse
import resource
import subprocess
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import numpy as np

import rightofway
from rightofway.cluster.local_pool import Pool
from rightofway.engine.sumo.episode import SumoRun
from rightofway.reporting.summary import compute_ci_half_width
from rightofway.scenario.builders import Grid, build
from rightofway.scenario.config import read_config
from rightofway.scenario.launch import build_sumo_command
from rightofway.studies.evaluation import FINAL_SEEDS
from rightofway.tasks.api import load_controller
from rightofway.tasks.signals.evaluation import run_in_sumo
from rightofway.tasks.signals.policy.features import (
    ANY_QUEUE,
    GAINING_OFFSET,
    STAGE_CHANGE,
    WAIT_TIME,
)
from rightofway.tasks.signals.sensing.measurements import HELD_UPSTREAM, QUEUED_OFFSET

TRAINING = {
    "default": {"minutes": 2},
    "linear": {"minutes": 2, "algo": "es"},  # a linear policy, whose weights can be edited
    "paper": {"preset": "paper"},
}
DEMANDS = {f"{veh_h} veh/h": Grid(entry_veh_h=veh_h) for veh_h in (100, 250, 500, 750, 1000)}
DEMANDS["one-sided"] = Grid(lull_veh_h=100)
ANOMALY = Grid(lull_veh_h=100, lull_begin_s=1000, lull_end_s=1300, seconds=2500)


def load_or_train(name, out):
    file = out / name / "controller.safetensors"
    if not file.exists():
        rightofway.train("grid", file.parent, **TRAINING[name])
    return load_controller(file)


def create_narrow_policy(controller):
    """Overfit `controller`: it changes stage only for a typical queue, and ignores waits."""
    weights = controller.weights.copy()
    weights[GAINING_OFFSET : GAINING_OFFSET + HELD_UPSTREAM] += 1.0
    weights[STAGE_CHANGE] -= 7.5
    weights[[GAINING_OFFSET + QUEUED_OFFSET, GAINING_OFFSET + QUEUED_OFFSET + 1]] *= 0.3
    weights[[GAINING_OFFSET + WAIT_TIME, GAINING_OFFSET + ANY_QUEUE]] = 0.0
    return controller.with_parameters({"weights": weights})


def print_results(label, results):
    for name, metrics in results["controllers"].items():
        share = (
            f", {fmean(metrics['fallback_share']):.1%} on fallback" if "switches" in metrics else ""
        )
        print(
            f"{label}, {name}: delay {fmean(metrics['delay_s']):.2f} ± "
            f"{compute_ci_half_width(metrics['delay_s']):.2f} "
            f"s (worst {max(metrics['delay_s']):.1f}), waiting {fmean(metrics['waiting_s']):.2f} "
            "s, "
            f"{sum(metrics['audit_faults'])} faults{share}",
            flush=True,
        )


def run_demands_benchmark(arguments):
    controllers = {"plan": "plan", "actuated": "actuated"}
    controllers["paper"] = load_or_train("paper", arguments.out)
    controllers["default"] = load_or_train("default", arguments.out)
    for label, options in DEMANDS.items():
        scenario = build(options, arguments.out / label.replace("/", "-"), overwrite=True)
        print_results(label, rightofway.evaluate(scenario, controllers))


def run_attached(config, controller, seed, outputs):
    """Return, per step, the mean vehicle speed and the duration of the controller's step."""
    with closing(SumoRun(config, seed, outputs)) as run:
        sumo, speeds, times_s = run.sumo, [], []
        control = rightofway.attach(controller, sumo)
        while sumo.simulation.getTime() < config.end_s:
            start_s = time.perf_counter()
            control.step()
            times_s.append(time.perf_counter() - start_s)
            sumo.simulationStep()
            speeds.append(fmean([*map(sumo.vehicle.getSpeed, sumo.vehicle.getIDList())] or [0]))
        return speeds, times_s


def run_anomaly_benchmark(arguments):
    config = read_config(build(ANOMALY, arguments.out / "anomaly", overwrite=True))
    is_lull = np.isin(range(ANOMALY.seconds), range(ANOMALY.lull_begin_s, ANOMALY.lull_end_s))
    default = load_or_train("default", arguments.out)
    controllers = {default.fallback.kind: default.fallback, "default": default}
    narrow = create_narrow_policy(load_or_train("linear", arguments.out))
    for name, controller in (("narrow", narrow), ("paper", load_or_train("paper", arguments.out))):
        controllers[f"{name} alone"] = controller.without_fallback()
        controllers[f"{name} guarded"] = rightofway.with_fallback(controller, default.fallback)
    controllers["narrow guarded"].save(arguments.out / "narrow.safetensors")
    for label, controller in controllers.items():
        runs = [Pool().submit(run_attached, config, controller, seed) for seed in FINAL_SEEDS]
        speeds = np.array([run.result()[0] for run in runs])
        speeds_by_period = {
            "overall": speeds,
            "normal": speeds[:, ~is_lull],
            "anomaly": speeds[:, is_lull],
        }
        summaries = (
            f"{period} {values.mean():.2f} ± {compute_ci_half_width(values.mean(1)):.2f}"
            for period, values in speeds_by_period.items()
        )
        print(f"{label}: {', '.join(summaries)} m/s", flush=True)


def run_broken_benchmark(arguments):
    rng = np.random.default_rng(0)
    policies = {
        "random": lambda _, mask: rng.choice(np.flatnonzero(mask)),
        "frozen": lambda *_: 0,
        "raising": lambda *_: 1 / 0,
    }
    fallback = load_controller(
        arguments.controller or load_or_train("default", arguments.out)
    ).fallback
    wrapped = {
        name: rightofway.wrap_policy(policy, fallback=fallback) for name, policy in policies.items()
    }
    print_results(
        arguments.scenario,
        rightofway.evaluate(arguments.scenario, {fallback.kind: fallback} | wrapped),
    )


def run_cost_benchmark(arguments):
    guarded = load_controller(arguments.controller)
    controllers = {"alone": guarded.without_fallback(), "guarded": guarded}
    print_results(arguments.scenario, rightofway.evaluate(arguments.scenario, controllers))


def run_latency_benchmark(arguments):
    run = Pool().submit(
        run_attached, read_config(arguments.scenario), arguments.controller, FINAL_SEEDS[0]
    )
    median_ms, p99_ms, max_ms = np.percentile(run.result()[1], [50, 99, 100]) * 1000
    print(
        f"A step takes {median_ms:.1f} ms, {p99_ms:.1f} ms at the 99th percentile, {max_ms:.1f} at "
        "most"
    )


def measure_cpu_times_s(config, network, controller, seed, outputs):
    """Return CPU seconds of `sumo` under the plan, and of a run with the monitor and the audit."""

    def get_cpu_time_s():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) + time.process_time()

    start_s = get_cpu_time_s()
    subprocess.run(build_sumo_command(config, seed, outputs), check=True, capture_output=True)
    split_s = get_cpu_time_s()
    run_in_sumo(config, network, controller, seed, None)
    return split_s - start_s, get_cpu_time_s() - split_s


def run_overhead_benchmark(arguments):
    scenario = rightofway.load_scenario(arguments.scenario, arguments.seconds)
    config, controller = scenario.config, load_controller(arguments.controller)
    arguments.out.mkdir(parents=True, exist_ok=True)

    def measure_run(run_config, seed):
        return measure_cpu_times_s(run_config, scenario.network, controller, seed, arguments.out)

    measure_run(
        replace(config, end_s=config.begin_s + 1), 0
    )  # a worker loads its kernels only once
    plain_s, guarded_s = np.mean([measure_run(config, 1 + run) for run in range(arguments.runs)], 0)
    print(
        f"{arguments.scenario}: SUMO takes {plain_s:.2f} CPU-s, and a guarded run {guarded_s:.2f}, "
        f"which is {guarded_s / plain_s:.2f} times"
    )


def main() -> None:
    parts = {
        "demands": run_demands_benchmark,
        "anomaly": run_anomaly_benchmark,
        "broken": run_broken_benchmark,
        "cost": run_cost_benchmark,
        "latency": run_latency_benchmark,
        "overhead": run_overhead_benchmark,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--scenario", default="grid")
    parser.add_argument("--controller", type=Path)
    parser.add_argument("--seconds", type=float, help="of each run, for overhead")
    parser.add_argument("--runs", type=int, default=3, help="on seeds from 1, for overhead")
    arguments = parser.parse_args()
    for name in arguments.parts:
        parts[name](arguments)


if __name__ == "__main__":
    main()
