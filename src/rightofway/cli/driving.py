"""The `film` and `race` commands."""

import json as json_format
from pathlib import Path
from typing import Literal


def film(
    scenario: str,
    /,
    *,
    out: Path,
    controller: str = "rule-based",
    seed: int = 1,
    trips: int = 1,
    origin: str | None = None,
    target: str | None = None,
    pre_emption: bool = False,
    overwrite: bool = False,
) -> None:
    """Write a GIF of an ambulance that drives to a call through SUMO's traffic.

    Args:
        scenario: A .sumocfg, or a built-in such as town.
        out: The .gif file.
        controller: A driver's file, rule-based or plan.
        seed: Seed of the calls and the traffic.
        trips: Calls to show, 1 to 10.
        origin: Where to start: an edge's id, or x,y. By default it is random.
        target: Where to end, in the same way.
        pre_emption: Signals turn green for the ambulance.
        overwrite: Replace the file if it exists.
    """
    from rightofway.tasks.driving.film import film

    options = {"trips": trips, "origin": origin, "target": target, "pre_emption": pre_emption}
    overrides = {name: value for name, value in options.items() if value not in (None, False)}
    for trip in film(scenario, controller, out, seed, overwrite, **overrides | {"trips": trips}):
        print(f"{len(trip.route)} m: {trip.outcome} after {trip.time_s[-1]:.1f} s.")
    print(f"Wrote {out}.")


def race(
    track: str = "circuit",
    /,
    *,
    reward: str = "progress",
    algo: Literal["ppo", "sac"] = "ppo",
    minutes: float = 2.0,
    steps: int | None = None,
    seed: int = 0,
    out: Path | None = None,
    overwrite: bool = False,
    json: bool = False,
) -> None:
    """Train a DeepRacer car on a track, and time its laps.

    Args:
        track: One of DeepRacer's .npy files, or the built-in circuit.
        reward: A Python file with a reward_function(params), or progress, centre-line, no-zigzag
            or speed-and-progress.
        algo: The learner.
        minutes: Wall time for the training.
        steps: Steps to train for, in place of --minutes.
        seed: Seed of the training.
        out: Directory for the policy and the results. By default they are not kept.
        overwrite: Replace earlier results in that directory.
        json: Print only JSON.
    """
    from rightofway.cli import display
    from rightofway.tasks.racing.race import race

    with display.ProgressBars() as bars:
        training_options = {"algo": algo, "minutes": minutes, "steps": steps, "seed": seed}
        results = race(
            track,
            out,
            reward=reward,
            overwrite=overwrite,
            show=bars.update_progress,
            **training_options,
        )
    if json:
        print(json_format.dumps(results))
        return
    mean_text = f", in {results['lap_s']:.2f} s on average" if results["lap_s"] else ""
    print(f"Completed {results['completed']:.1%} of {results['laps']} laps{mean_text}.")
    print(f"The fastest lap that the car allows takes {results['fastest_lap_s']:.2f} s.")
    if out:
        print(f"Wrote {out / 'policy.safetensors'} and results.json.")
