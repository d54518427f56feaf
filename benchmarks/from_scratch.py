"""Train each learner from random weights with no fallback, and measure its delay in SUMO.

python benchmarks/from_scratch.py SCENARIO --out DIR [--minutes M] [--algos A...]
"""

import argparse
import subprocess
import sys
from pathlib import Path
from statistics import fmean

import rightofway


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenario")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--minutes", default="1")
    parser.add_argument("--algos", nargs="+", default=["dqn", "ddqn", "ppo", "sac", "es"])
    parser.add_argument("--seeds", nargs="+", default=["0", "1", "2"])
    arguments = parser.parse_args()
    for algo in arguments.algos:
        for seed in arguments.seeds:
            out = arguments.out / f"{algo}-{seed}"
            command = [
                sys.executable,
                "-m",
                "rightofway",
                "train",
                arguments.scenario,
                "--out",
                out,
            ]
            command += ["--algo", algo, "--seed", seed, "--minutes", arguments.minutes]
            subprocess.run(
                [*command, "--init", "random", "--no-fallback"], check=True, capture_output=True
            )
            results = rightofway.evaluate(
                arguments.scenario, {algo: out / "controller.safetensors"}
            )
            metrics = results["controllers"][algo]
            delay_s, faults = fmean(metrics["delay_s"]), sum(metrics["audit_faults"])
            print(f"{algo} seed {seed}: {delay_s:.1f} s, {faults} faults", flush=True)


if __name__ == "__main__":
    main()
