"""Evaluation of fleet controllers over traffic densities and controlled shares."""

import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from rightofway.errors import InputError
from rightofway.scenario.builders import BUILT_INS, build
from rightofway.scenario.demand import UNCHECKED
from rightofway.scenario.loader import Scenario, load_scenario
from rightofway.studies.evaluation import FINAL_SEEDS, evaluate, index_by_name
from rightofway.studies.progress import Progress
from rightofway.tasks.api import ControllerSpec
from rightofway.tasks.base.task_spec import PLAN
from rightofway.tasks.vehicles.config import GREEDY, FleetConfig

MAX_POINTS = 400


def sweep_fleet(
    scenario: str | Path,
    controllers: Iterable[ControllerSpec] | Mapping[str, ControllerSpec] = (),
    *,
    densities: Iterable[float] = (0.5, 1.0, 1.5),
    shares: Iterable[float] = (0.1, 0.5, 1.0),
    engine: str = "sumo",
    seeds: Iterable[int] = FINAL_SEEDS,
    progress: Progress | None = None,
) -> list[dict[str, Any]]:
    """Run `evaluate` for each pair of a density and a share.

    Args:
        scenario: The path of a .sumocfg, or the name of a built-in scenario.
        controllers: As for `evaluate`. `plan` and `greedy`, tuned for each pair, are always added.
        densities: Factors on the vehicle count of `highway` or `ring`, or on the demand of any
            other scenario.
        shares: The fractions of the vehicles to control, from 0 to 1.
        engine: The simulator: "sumo" or "twin".
        seeds: The simulation seeds.
        progress: Receives progress updates. By default they are discarded.

    Returns:
        The results of `evaluate` for each pair, with the added keys `density` and `share`.

    Raises:
        InputError: An argument is invalid, or the scenario's density cannot be changed.
    """
    densities, shares, seeds = list(densities), list(shares), list(seeds)
    if not 0 < len(densities) * len(shares) <= MAX_POINTS:
        raise InputError(f"densities and shares must make from 1 to {MAX_POINTS} pairs")
    for share in shares:
        FleetConfig(share=share)
    controllers_by_name, progress = (
        {PLAN: PLAN, GREEDY: GREEDY, **index_by_name(controllers)},
        progress or Progress(),
    )
    points: list[dict[str, Any]] = []
    with tempfile.TemporaryDirectory() as directory:
        scaled_scenarios = [
            _load_with_density(scenario, density, Path(directory, str(index)))
            for index, density in enumerate(densities)
        ]
        for density, scaled_scenario in zip(densities, scaled_scenarios, strict=True):
            for share in shares:
                progress.update_progress("Sweeping", len(points) / (len(densities) * len(shares)))
                results = evaluate(
                    scaled_scenario,
                    controllers_by_name,
                    task="vehicles",
                    engine=engine,
                    seeds=seeds,
                    share=share,
                )
                points.append(
                    results | {"scenario": str(scenario), "density": density, "share": share}
                )
    progress.update_progress("Sweeping", 1.0)
    return points


def _load_with_density(scenario: str | Path, density: float, directory: Path) -> Scenario:
    if not 0 < density <= 100:
        raise InputError(f"a density is {density:g}; it must be above 0 and at most 100")
    if scenario in ("highway", "ring"):
        options = BUILT_INS[str(scenario)]()
        options = replace(options, vehicles=round(options.vehicles * density))
        return load_scenario(build(options, directory))
    if density != 1 and (load_scenario(scenario).demand.trips["entry_rules"] & UNCHECKED).any():
        raise InputError(
            f"{scenario}: its vehicles are placed by hand, so their density cannot be changed; "
            "sweep the built-in highway or ring, or give a density of 1"
        )
    return load_scenario(scenario, scale=density)
