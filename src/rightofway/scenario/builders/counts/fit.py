"""Compares simulated flows with counted flows, by the GEH statistic."""

import csv
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from rightofway.scenario.builders.counts.columns import MOVEMENTS
from rightofway.scenario.builders.counts.matching import Edges
from rightofway.scenario.builders.counts.traffic import MatchedMovement
from rightofway.scenario.sumo_files import CONFIG_FILE, ROUTES_FILE
from rightofway.scenario.tools import run_tool
from rightofway.scenario.xml import iter_elements
from rightofway.storage.schema import Schema

GEH_FILE = "geh.csv"
MAX_ACCEPTABLE_GEH = 5
MIN_ACCEPTABLE_SHARE = 0.85  # of movements, the conventional calibration criterion

RouteProgress = tuple[
    Edges, int
]  # a route, and the number of its edges that the vehicle has exited


class MovementFit(NamedTuple):
    junction: str
    movement: str
    from_edge: str
    to_edge: str
    counted_veh_h: float
    routed_veh_h: float
    simulated_veh_h: float
    geh: float


GEH_SCHEMA = Schema(
    MovementFit,
    "junction",
    "movement",
    "from_edge",
    "to_edge",
    "counted_veh_h",
    "routed_veh_h",
    "simulated_veh_h",
    "geh",
)


def compute_geh(simulated_veh_h: float, counted_veh_h: float) -> float:
    total = simulated_veh_h + counted_veh_h
    return math.sqrt(2 * (simulated_veh_h - counted_veh_h) ** 2 / total) if total else 0.0


def measure_fit(
    directory: Path, movements: list[MatchedMovement], seconds: int, source: Path
) -> list[MovementFit]:
    """Run the scenario in `directory` under its own plan, with teleporting off."""
    counted: Counter[tuple[str, str, Edges]] = Counter()
    for movement_count, edges in sorted(
        movements,
        key=lambda matched: (
            matched.movement_count.junction,
            MOVEMENTS.index(matched.movement_count.flow.movement),
        ),
    ):
        counted[movement_count.junction, movement_count.flow.movement, edges] += sum(
            movement_count.counts
        )
    paths, hourly_factor = {matched.edges for matched in movements}, 3600 / seconds
    routed = _count_passages(paths, _iter_planned_routes(directory))
    simulated = _count_passages(paths, _iter_driven_routes(directory, source))
    fits = []
    for (junction, movement, edges), count in counted.items():
        flows = (
            count * hourly_factor,
            routed[edges] * hourly_factor,
            simulated[edges] * hourly_factor,
        )
        fits.append(
            MovementFit(
                junction, movement, edges[0], edges[-1], *flows, compute_geh(flows[2], flows[0])
            )
        )
    return fits


def _count_passages(paths: set[Edges], routes: Iterable[RouteProgress]) -> Counter[Edges]:
    """Count the vehicles that cross the stop line on each of `paths`."""
    passes: Counter[Edges] = Counter()
    sizes = {len(path) for path in paths}
    for edges, exited_count in routes:
        passes.update(
            paths & {edges[index : index + size] for index in range(exited_count) for size in sizes}
        )
    return passes


def _iter_planned_routes(directory: Path) -> Iterator[RouteProgress]:
    routes = {}
    for element in iter_elements(directory / ROUTES_FILE, {"route", "vehicle"}):
        if element.tag == "route":
            routes[element.get("id")] = tuple(element.attrib["edges"].split())
        else:
            yield routes[element.get("route")], len(routes[element.get("route")])


def _iter_driven_routes(directory: Path, source: Path) -> Iterator[RouteProgress]:
    """Run SUMO, and yield each vehicle's progress at the end of the run."""
    output = directory / "driven.xml"
    flags = ["--vehroute-output.exit-times", "--vehroute-output.write-unfinished", "--no-warnings"]
    settings = ["--time-to-teleport=-1", "--seed=1", "--no-step-log", f"--vehroute-output={output}"]
    run_tool("sumo", "-c", directory / CONFIG_FILE, *flags, *settings, source=source)
    for route in iter_elements(output, {"route"}):
        exited_count = sum(float(time_s) >= 0 for time_s in route.get("exitTimes", "").split())
        yield tuple(route.attrib["edges"].split()), exited_count


def write_geh_table(directory: Path, fits: list[MovementFit]) -> None:
    with (directory / GEH_FILE).open("w", encoding="utf-8", newline="") as stream:
        rows = (map(_format_cell, GEH_SCHEMA.encode(fit).values()) for fit in fits)
        csv.writer(stream).writerows([list(GEH_SCHEMA.fields_by_key), *rows])


def _format_cell(value: object) -> str:
    """Format a CSV cell, escaping text that a spreadsheet would evaluate as a formula."""
    if isinstance(value, str):
        return f"'{value}" if value.startswith(("=", "+", "-", "@")) else value
    return f"{value:.2f}"


def describe_fit(fits: list[MovementFit]) -> list[str]:
    lines, junction = [], None
    for fit in fits:
        if fit.junction != junction:
            junction = fit.junction
            lines += ["", junction, "  Movement  Counted, veh/h   Routed  In SUMO    GEH"]
        flows = f"{fit.counted_veh_h:16.0f}{fit.routed_veh_h:9.0f}{fit.simulated_veh_h:9.0f}"
        lines.append(f"  {fit.movement:8}{flows}{fit.geh:7.1f}")
    acceptable_count = sum(fit.geh < MAX_ACCEPTABLE_GEH for fit in fits)
    max_geh = max(fit.geh for fit in fits)
    lines += [
        "",
        f"GEH is under {MAX_ACCEPTABLE_GEH} for {acceptable_count} of {len(fits)} movements, "
        f"and at most {max_geh:.1f}.",
    ]
    if acceptable_count < MIN_ACCEPTABLE_SHARE * len(fits):
        lines.append(
            "THE FIT IS POOR: these lanes and plans do not carry the routed traffic in time."
        )
    return lines
