"""The DQN preset on `junction`, beside fixed time, actuated and the default learner, in SUMO.

python benchmarks/paper.py --out DIR

Both learners train on the built-in's defaults. Each test demand is a new sample of trips.
"""

import argparse
import time
from pathlib import Path
from statistics import fmean

import rightofway
from rightofway.reporting.summary import compute_ci_half_width
from rightofway.scenario.builders import Junction, build

DEMANDS = {
    "low": Junction(vehicles=600, seed=1),
    "as trained": Junction(seed=2),
    "high": Junction(vehicles=3000, seed=3),
    "one-sided": Junction(vehicles=1500, one_sided_share=0.7, seed=4),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--minutes", type=float, default=2.0, help="for the default learner")
    arguments = parser.parse_args()
    controllers = {"plan": "plan", "actuated": "actuated"}
    for name, settings in (
        ("paper", {"preset": "paper"}),
        ("default", {"minutes": arguments.minutes}),
    ):
        controllers[name] = arguments.out / name / "controller.safetensors"
        if not controllers[name].exists():
            start_s = time.perf_counter()
            rightofway.train("junction", arguments.out / name, **settings)
            print(f"{name} trained in {time.perf_counter() - start_s:.0f} s", flush=True)
    for demand, options in DEMANDS.items():
        scenario = build(options, arguments.out / demand, overwrite=True)
        results = rightofway.evaluate(scenario, controllers)["controllers"]
        summaries = (
            f"{name} {fmean(metrics['delay_s']):.1f} ± "
            f"{compute_ci_half_width(metrics['delay_s']):.1f} s "
            f"({sum(metrics['audit_faults'])} faults)"
            for name, metrics in results.items()
        )
        print(f"{demand}: {', '.join(summaries)}", flush=True)


if __name__ == "__main__":
    main()
