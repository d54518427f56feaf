"""Fleets of vehicles, in SUMO on seeds 101 to 110.

python benchmarks/fleets.py targets paper envs growth [--out DIR] [--peer-python PATH]

`envs` runs highway-env with --peer-python, which must have it installed.
"""

import argparse
import csv
import subprocess
import time
from pathlib import Path
from statistics import fmean
from typing import Any

import gymnasium
import numpy as np

import rightofway
from rightofway.reporting.summary import compute_ci_half_width
from rightofway.scenario.builders import Highway, Ring, build
from rightofway.tasks.vehicles.config import BASELINES

PAPER_STEPS = 300_000
PAPER_LEARNERS = {
    "tabular": {"algo": "q"},
    "no target network": {"algo": "dqn", "learner": {"target_network": False}},
    "DQN": {"algo": "dqn"},
    "Double DQN": {"algo": "ddqn"},
}
PEER_SCRIPT = """
import time, gymnasium, highway_env
config = {"vehicles_count": 0, "controlled_vehicles": 60, "lanes_count": 2, "duration": 900,
          "simulation_frequency": 1, "policy_frequency": 1,
          "action": {"type": "MultiAgentAction", "action_config": {"type": "DiscreteMetaAction"}},
          "observation": {"type": "MultiAgentObservation",
                          "observation_config": {"type": "Kinematics"}}}
env = gymnasium.make("highway-fast-v0", config=config)
env.reset(seed=0)
start_s = time.perf_counter()
for _ in range(20):
    env.unwrapped.step(env.action_space.sample())
print(20 * 60 / (time.perf_counter() - start_s))
"""


def print_results(label: str, scenario: Any, controllers: dict[str, Any], **options: Any) -> None:
    sumo, twin = (
        rightofway.evaluate(scenario, controllers, engine=engine, **options)["controllers"]
        for engine in ("sumo", "twin")
    )
    for name, metrics in sumo.items():
        metric_names = (
            "flow_veh_h",
            "speed_spread_m_s",
            "hard_brakes",
            "fuel_g_km",
            "co2_g_km",
            "collided",
        )
        print(
            f"{label}, {name}: {fmean(metrics['speed_m_s']):.3f} ± "
            f"{compute_ci_half_width(metrics['speed_m_s']):.3f}",
            f"m/s (twin {fmean(twin[name]['speed_m_s']):.2f});",
            {metric: round(fmean(metrics[metric]), 2) for metric in metric_names},
            flush=True,
        )


def run_targets_benchmark(arguments: Any) -> None:
    baselines = {name: name for name in ("plan", *BASELINES)}
    for name, scenario, options in (
        ("ring", "ring", {}),
        ("highway", arguments.highway, {}),
        ("highway-10", arguments.highway, {"share": 0.1}),
    ):
        file = arguments.out / name / "controller.safetensors"
        if not file.exists():
            rightofway.train(scenario, file.parent, minutes=2, **options)
        print_results(name, scenario, baselines | {"learned": file}, **options)
        if name == "ring":
            shorter = build(Ring(length_m=230), arguments.out / "ring-230", overwrite=True)
            print_results("ring at 230 m", shorter, baselines | {"learned": file})


def run_paper_benchmark(arguments: Any) -> None:
    """Train each learner with five seeds. The confidence intervals are over those seeds."""
    for name, settings in PAPER_LEARNERS.items():
        out = arguments.out / name.replace(" ", "-")
        files = rightofway.sweep(
            "highway", range(5), out, overwrite=True, preset="paper", steps=PAPER_STEPS, **settings
        )
        results = rightofway.evaluate("highway", files, seeds=[101])["controllers"]
        speeds = [fmean(metrics["speed_m_s"]) for metrics in results.values()]
        curves = np.array([read_learning_curve(file.parent) for file in files]).T.tolist()
        print(
            f"{name}: {fmean(speeds):.2f} ± {compute_ci_half_width(speeds):.2f} m/s in SUMO; in "
            "the twin,",
            end=" ",
        )
        print(
            *(f"{fmean(values):.1f} ± {compute_ci_half_width(values):.1f}" for values in curves),
            sep=", ",
            flush=True,
        )


def read_learning_curve(directory: Path) -> list[float]:
    """Return the speed at each fifth of the training."""
    rows = [
        row
        for row in csv.DictReader((directory / "curve.csv").read_text().splitlines())
        if row["pace_s_km"]
    ]
    steps, paces = ([float(row[name]) for row in rows] for name in ("steps", "pace_s_km"))
    return np.interp(np.linspace(0, PAPER_STEPS, 6), steps, 1000 / np.array(paces)).tolist()


def measure_step_rate(scenario: Any, agent_count: int, step_count: int) -> float:
    run_envs_benchmark = gymnasium.make_vec(
        "rightofway/Highway-v0", agent_count, scenario=scenario, share=1
    )
    run_envs_benchmark.reset(seed=0)
    actions = np.random.default_rng(0).uniform(-1, 1, (8, agent_count, 2)) + np.array([0.6, 0])
    start_s = time.perf_counter()
    for step in range(step_count):
        run_envs_benchmark.step(actions[step % 8])
    return agent_count * step_count / (time.perf_counter() - start_s)


def run_envs_benchmark(arguments: Any) -> None:
    """Sixty vehicles on two lanes, all of them agents, at steps of 1 s."""
    single_rate, batch_rate = (
        measure_step_rate("highway", 60 * env_count, 1000) for env_count in (1, 64)
    )
    print(f"agent steps a second: {single_rate:,.0f} in one simulation, {batch_rate:,.0f} in 64")
    if arguments.peer_python:
        peer_rate = float(
            subprocess.check_output([arguments.peer_python, "-c", PEER_SCRIPT]).split()[-1]
        )
        print(
            f"highway-env: {peer_rate:,.0f}; {single_rate / peer_rate:,.0f} and "
            f"{batch_rate / peer_rate:,.0f} times"
        )


def run_growth_benchmark(arguments: Any) -> None:
    for vehicle_count in (100, 1000, 10_000):
        options = Highway(vehicles=vehicle_count, length_m=vehicle_count * 1000 / 60)
        start_s = time.perf_counter()
        scenario = rightofway.load_scenario(
            build(options, arguments.out / f"loop-{vehicle_count}", True)
        )
        loaded_s = time.perf_counter() - start_s
        rate = measure_step_rate(scenario, vehicle_count, 800)
        print(
            f"{vehicle_count} vehicles: built in {loaded_s:.1f} s; {1e9 / rate:.0f} ns an agent "
            "step"
        )


def main() -> None:
    parts = {
        "targets": run_targets_benchmark,
        "paper": run_paper_benchmark,
        "envs": run_envs_benchmark,
        "growth": run_growth_benchmark,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--highway", default="highway")
    parser.add_argument("--peer-python")
    parser.add_argument("--out", type=Path, default=Path("runs/fleets"))
    arguments = parser.parse_args()
    for name in arguments.parts:
        parts[name](arguments)


if __name__ == "__main__":
    main()
