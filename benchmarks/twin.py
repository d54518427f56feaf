"""The twin's speed against SUMO's under `plan`, on one core and on all.

python benchmarks/twin.py SCENARIO...
"""

import argparse
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import rightofway
from rightofway.cluster.local_pool import get_cpu_count, map_in_threads
from rightofway.engine.twin.simulator import Twin
from rightofway.engine.twin.step import advance_simulation
from rightofway.scenario.launch import build_sumo_command
from rightofway.scenario.loader import Scenario

SEEDS = 1, 2, 3


def measure_median_s(run_seed: Callable[[int], object]) -> float:
    times_s = []
    for seed in SEEDS:
        start_s = time.perf_counter()
        run_seed(seed)
        times_s.append(time.perf_counter() - start_s)
    return median(times_s)


def compare_speed(scenario: Scenario) -> str:
    twin, config = Twin(scenario), scenario.config
    steps = twin.network_model.count_steps(config.end_s - config.begin_s)
    advance_simulation(twin.network_model, twin.create_state(0), 1)
    twin_s = measure_median_s(
        lambda seed: advance_simulation(twin.network_model, twin.create_state(seed), steps)
    )
    with tempfile.TemporaryDirectory() as outputs:
        sumo_s = measure_median_s(
            lambda seed: subprocess.run(build_sumo_command(config, seed, Path(outputs)), check=True)
        )
    seeds = range(4 * get_cpu_count())
    parallel_s = measure_median_s(
        lambda _: map_in_threads(
            lambda seed: advance_simulation(twin.network_model, twin.create_state(seed), steps),
            seeds,
        )
    )
    return (
        f"SUMO {sumo_s:.2f} s, twin {twin_s * 1e3:.1f} ms: {sumo_s / twin_s:.0f} times, and "
        f"{twin_s * len(seeds) / parallel_s:.2f} times that on {get_cpu_count()} cores"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="+")
    arguments = parser.parse_args()
    for scenario in map(rightofway.load_scenario, arguments.scenarios):
        name = scenario.config.name
        print(name, compare_speed(scenario), flush=True)


if __name__ == "__main__":
    main()
