"""Priority for buses and emergency vehicles on `corridor`, in SUMO on seeds 101 to 110.

python benchmarks/priority.py --out DIR

Signal delay is a mode's delay less what it loses with the arterial green throughout, at its stops
and behind other traffic.
"""

import argparse
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import rightofway
from rightofway.cluster.local_pool import Pool
from rightofway.engine.sumo.episode import SumoRun
from rightofway.scenario.builders import Corridor, build
from rightofway.studies.evaluation import FINAL_SEEDS
from rightofway.tasks.api import load_controller
from rightofway.tasks.signals.config import SignalConfig


def measure_always_green_delay_s(config, mode, seed, outputs):
    """Return the delay of `mode` with the arterial always green and its left turns permitted."""
    with closing(SumoRun(config, seed, outputs)) as run:
        sumo, domain = run.sumo, run.sumo.trafficlight
        for name in domain.getIDList():
            phases = domain.getAllProgramLogics(name)[0].phases
            aspect_pairs = zip(phases[0].state, phases[-3].state, strict=True)
            domain.setRedYellowGreenState(
                name, "".join("g" if left == "G" else through for through, left in aspect_pairs)
            )
        while sumo.simulation.getTime() < config.end_s:
            sumo.simulationStep()
        return run.finish_run()[f"delay_{mode}_s"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--minutes", type=float, default=2.0)
    arguments = parser.parse_args()
    file = arguments.out / "trained" / "controller.safetensors"
    if not file.exists():
        rightofway.train("corridor", file.parent, minutes=arguments.minutes)
    controller = load_controller(file)
    controllers = {
        "no priority": replace(controller, config=SignalConfig(no_priority=True)),
        "priority": controller,
    }
    for mode, options in (("bus", Corridor()), ("emergency", Corridor(emergency_headway_s=550))):
        scenario = rightofway.load_scenario(build(options, arguments.out / mode, overwrite=True))
        runs = [
            Pool().submit(measure_always_green_delay_s, scenario.config, mode, seed)
            for seed in FINAL_SEEDS
        ]
        floor_s = fmean(run.result() for run in runs)
        print(f"With the arterial always green, each {mode} loses {floor_s:.1f} s")
        for name, metrics in rightofway.evaluate(scenario, controllers)["controllers"].items():
            mean = {metric: fmean(values) for metric, values in metrics.items()}
            signal_s = (mean[f"delay_{mode}_s"] - floor_s) / options.signals
            print(
                f"  {name}: {mean[f'delay_{mode}_s']:.1f} s, or {signal_s:.1f} s at each signal; "
                f"cars {mean['delay_car_s']:.1f} s, on foot {mean['delay_pedestrian_s']:.1f} s, "
                f"{sum(metrics['audit_faults'])} faults",
                flush=True,
            )


if __name__ == "__main__":
    main()
