"""`rightofway sweep`: evaluates fleet controllers over densities and shares."""

import json as json_format
from statistics import fmean
from typing import Literal

import rightofway
from rightofway.errors import InputError


def sweep(
    scenario: str,
    /,
    *,
    controller: list[str] | None = None,
    densities: str = "0.5,1,1.5",
    shares: str = "0.1,0.5,1",
    engine: Literal["sumo", "twin"] = "sumo",
    seeds: str = "101-110",
    json: bool = False,
) -> None:
    """Compare fleet controllers over traffic densities and shares of controlled vehicles.

    Args:
        scenario: A .sumocfg, or a built-in such as highway or ring.
        controller: A controller file or name, to run beside plan and greedy. Repeat it for several.
        densities: Factors on the vehicles of a built-in loop, or on any other scenario's demand.
        shares: Shares of the vehicles, from 0 to 1.
        engine: The simulator. The twin only approximates SUMO.
        seeds: Numbers and ranges, such as 1,2,5-8.
        json: Print only JSON: the results of evaluate for each pair.
    """
    from rightofway.cli import display
    from rightofway.cli.commands import parse_seeds

    with display.ProgressBars() as bars:
        points = rightofway.sweep_fleet(
            scenario,
            controller or (),
            densities=_parse_numbers("densities", densities),
            shares=_parse_numbers("shares", shares),
            engine=engine,
            seeds=parse_seeds(seeds),
            progress=bars,
        )
    if json:
        print(json_format.dumps(points))
        return
    rows = [
        [
            f"{point['density']:g}",
            f"{point['share']:.0%}",
            *(f"{fmean(metrics['speed_m_s']):.2f}" for metrics in point["controllers"].values()),
        ]
        for point in points
    ]
    display.print_table(["Density", "Share", *points[0]["controllers"]], rows)
    print(f"Mean speed of all vehicles in m/s, in {'SUMO' if engine == 'sumo' else 'the twin'}.")


def _parse_numbers(name: str, text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise InputError(f"{name} is {text!r}; give comma-separated numbers") from None
