"""Ramp metering in SUMO, on seeds 101 to 120.

python benchmarks/ramps.py compare stress agents scale adapt [--scenario CFG] [--out DIR]

`compare` trains for five minutes, unless DIR/default already holds a controller.
"""

import argparse
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import fmean
from typing import Any

import rightofway
from rightofway.cluster.local_pool import Pool
from rightofway.engine.sumo.episode import SumoRun
from rightofway.reporting.summary import compute_ci_half_width
from rightofway.scenario.builders import Motorway, build
from rightofway.scenario.config import ScenarioConfig, read_config
from rightofway.tasks.base.task import submit_sumo_run
from rightofway.tasks.ramps.config import BASELINES, RampConfig
from rightofway.tasks.ramps.runtime.controller import RampController
from rightofway.tasks.ramps.runtime.policy import create_initial_weights
from rightofway.tasks.ramps.task import RampTask

SEEDS = range(101, 121)
WET_HEADWAY_S = 1.35
COST = "time_spent_veh_h"


def get_trained_file(arguments: Any, name: str = "default", **settings: Any) -> Path:
    file = arguments.out / name / "controller.safetensors"
    if not file.exists():
        rightofway.train(arguments.scenario, file.parent, **{"minutes": 5} | settings)
    return file


def print_results(scenario: Any, controllers: dict[str, Any], **options: Any) -> None:
    for name, controller in controllers.items():
        results = rightofway.evaluate(scenario, {name: controller}, **{"seeds": SEEDS} | options)
        metrics = results["controllers"][name]
        print(
            f"{name}: {fmean(metrics[COST]):.1f} ± {compute_ci_half_width(metrics[COST]):.1f} "
            "veh·h, worst",
            f"{max(metrics[COST]):.0f}; mainline {fmean(metrics['mainline_speed_m_s']):.1f} m/s;",
            f"braking {fmean(metrics['hard_brakes']):.0f} s; queue "
            f"{max(metrics['max_queue_veh']):.0f};",
            f"wait {max(metrics['max_wait_s']):.0f} s; faults {results['faults'][name]};",
            f"fallback {fmean(metrics.get('fallback_share', [0])):.1%};",
            [round(cost) for cost in metrics[COST]],
            flush=True,
        )


def run_compare_benchmark(arguments: Any) -> None:
    controllers = {"learned": get_trained_file(arguments)} | {
        name: name for name in ("plan", *BASELINES)
    }
    print_results(arguments.scenario, controllers)
    names = "plan", "alinea", "learned"
    print_results(
        arguments.scenario, {f"twin, {name}": controllers[name] for name in names}, engine="twin"
    )


def run_stress_benchmark(arguments: Any) -> None:
    """ALINEA is tuned again for each case, and the learned controller is not."""
    incident = build(Motorway(incident_s=1200), arguments.out / "incident", overwrite=True)
    cases = {
        f"demand x {run_scale_benchmark}": (arguments.scenario, None, run_scale_benchmark)
        for run_scale_benchmark in (0.85, 1.15)
    }
    for case, load_arguments in (cases | {"incident": (incident,)}).items():
        controllers = {f"{case}, alinea": "alinea", f"{case}, learned": get_trained_file(arguments)}
        print_results(rightofway.load_scenario(*load_arguments), controllers)


def run_agents_benchmark(arguments: Any) -> None:
    """Compare coordination modes without a fallback, after equal steps except for the paper's.

    The differences are small relative to SUMO's variance, so this uses 60 seeds of the twin.
    """
    shared_settings = {"steps": 1_000_000, "no_fallback": True}
    runs = {
        name: shared_settings | {"coordination": name}
        for name in ("independent", "neighbours", "central")
    }
    runs |= {
        "speed-limits": shared_settings | {"speed_limits": True},
        "paper": {"preset": "paper", "steps": 10_000},
    }
    for name, settings in runs.items():
        print_results(
            arguments.scenario,
            {name: get_trained_file(arguments, name, **settings)},
            engine="twin",
            seeds=range(101, 161),
        )


def run_scale_benchmark(arguments: Any) -> None:
    """Time one simulated hour under the initial policy, which costs as much as a trained one."""
    controller, times_s = RampController("learned", {"weights": create_initial_weights()}), {}
    for ramps in (3, 30):
        config = build(Motorway(ramps=ramps), arguments.out / f"ramps-{ramps}", overwrite=True)
        task = RampTask(rightofway.load_scenario(config, 3600), RampConfig())
        (run := task.create_evaluator(controller))([0], None)
        start_s = time.process_time()
        run([1, 2, 3], None)
        twin_s = (time.process_time() - start_s) / 3
        if ramps == 3:  # to start the worker
            submit_sumo_run(task, Pool(), controller, 0).result()
        start_s = time.monotonic()
        submit_sumo_run(task, Pool(), controller, 1).result()
        times_s[ramps] = twin_s, time.monotonic() - start_s
    for engine, small_s, large_s in zip(("twin", "SUMO"), *times_s.values(), strict=True):
        print(f"{engine}: {small_s:.2f} s and {large_s:.2f} s, {large_s / small_s:.1f} times")


def run_consecutive_days(
    config: ScenarioConfig, file: Path, learn: bool, outputs: Path | None
) -> list[float]:
    """Run five peak periods, each starting from the controller that the previous one produced."""
    controller, costs = file, []
    for seed in SEEDS[:5]:
        with closing(SumoRun(config, seed, outputs)) as run:
            run.sumo.vehicletype.setTau("car", WET_HEADWAY_S)
            control = rightofway.attach(controller, run.sumo, learn=learn)
            while run.sumo.simulation.getTime() < config.end_s:
                control.step()
                run.sumo.simulationStep()
            controller = control.controller
            costs.append(run.finish_run()[COST])
    return costs


def run_adapt_benchmark(arguments: Any) -> None:
    """Test online learning when headways are longer than the scenario's, as on wet roads."""
    with tempfile.TemporaryDirectory() as directory:
        config, pool = read_config(build(Motorway(), Path(directory))), Pool()
        runs = {
            learn: pool.submit(run_consecutive_days, config, get_trained_file(arguments), learn)
            for learn in (False, True)
        }
        for learn, run in runs.items():
            costs = run.result()
            print(f"learn={learn}: {fmean(costs):.1f} veh·h", [round(cost) for cost in costs])


def main() -> None:
    parts = {
        "compare": run_compare_benchmark,
        "stress": run_stress_benchmark,
        "agents": run_agents_benchmark,
        "scale": run_scale_benchmark,
        "adapt": run_adapt_benchmark,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--scenario", default="motorway")
    parser.add_argument("--out", type=Path, default=Path("runs/ramps"))
    arguments = parser.parse_args()
    for name in arguments.parts:
        parts[name](arguments)


if __name__ == "__main__":
    main()
