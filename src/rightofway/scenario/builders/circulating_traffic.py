"""Generates random trips at a target density, and marks the scenario for the driving task."""

import random
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

from rightofway.errors import InputError
from rightofway.scenario.builders.sources import MAX_TRIPS
from rightofway.scenario.builders.town_options import OpenDrive
from rightofway.scenario.sumo_files import (
    ADDITIONAL_FILE,
    NETWORK_FILE,
    ROUTES_FILE,
    create_element,
    create_settings_element,
    write_xml,
)
from rightofway.scenario.tools import run_tool
from rightofway.scenario.xml import iter_elements

PROCESSING_OPTIONS = {"step-length": 0.2}  # the step at which the driving task inserts its vehicle
_MIN_TRIP_M = 600.0
_INITIAL_TRIP_ESTIMATE_S = 90.0
_TRIAL_COUNT, _TRIAL_S, _WARM_UP_S = 2, 900, 200


def get_signal_options(options: OpenDrive) -> list[str]:
    return [f"--tls.green.time={options.green_s}", "--tls.allred.time=2"]


def write_traffic(options: OpenDrive, directory: Path, source: str | Path) -> str:
    """Write the routes for the network in `directory`, and return a line for the report."""
    import sumolib

    network = sumolib.net.readNet(str(directory / NETWORK_FILE))
    edges = [edge for edge in network.getEdges() if edge.allows("passenger")]
    lanes = [lane for edge in edges for lane in edge.getLanes() if lane.allows("passenger")]
    lane_km = sum(lane.getLength() for lane in lanes) / 1000
    if not lane_km:
        raise InputError(f"{source}: the map has no lanes that a car may drive on")
    target_count = options.density_veh_km * lane_km
    rate_per_s = target_count / _INITIAL_TRIP_ESTIMATE_S
    if rate_per_s * max(options.seconds, _TRIAL_S) > MAX_TRIPS:
        raise InputError(
            f"{source}: more than the limit of {MAX_TRIPS:,} trips; "
            "lower --seconds or --density-veh-km"
        )
    for _ in range(_TRIAL_COUNT):  # trip duration depends on signals and congestion, so calibrate
        write_xml(
            directory / ROUTES_FILE,
            "routes",
            _iter_vehicles(edges, rate_per_s, _TRIAL_S, options.seed),
        )
        rate_per_s *= min(max(target_count / _measure_vehicle_count(directory, source), 0.5), 4.0)
    write_xml(
        directory / ROUTES_FILE,
        "routes",
        _iter_vehicles(edges, rate_per_s, options.seconds, options.seed),
    )
    write_xml(directory / ADDITIONAL_FILE, "additional", [create_settings_element(task="driving")])
    return (
        f"Random trips, not real demand: {3600 * rate_per_s:,.0f} cars an hour, which keeps about "
        f"{target_count:,.0f} on its {lane_km:.1f} km of lane."
    )


def _iter_vehicles(
    edges: list[Any], rate_per_s: float, seconds: int, seed: int
) -> Iterator[Element]:
    rng, lengths_m = random.Random(seed), list(accumulate(edge.getLength() for edge in edges))
    for index in range(max(round(rate_per_s * seconds), 1)):
        route = _sample_route(rng.choices(edges, cum_weights=lengths_m)[0], rng)
        yield create_element(
            "vehicle",
            create_element("route", edges=[edge.getID() for edge in route]),
            id=index,
            depart=round(index / rate_per_s, 1),
            departLane="best",
            departPos="random_free",
        )


def _sample_route(first_edge: Any, rng: random.Random) -> list[Any]:
    route, length_m = [first_edge], first_edge.getLength()
    while length_m < _MIN_TRIP_M:
        successors = [
            edge for edge in route[-1].getAllowedOutgoing("passenger") if edge not in route
        ]
        if not successors:
            break
        route.append(rng.choice(successors))
        length_m += route[-1].getLength()
    return route


def _measure_vehicle_count(directory: Path, source: str | Path) -> float:
    """Return the mean number of running vehicles in SUMO after `_WARM_UP_S`."""
    settings = {
        "net-file": directory / NETWORK_FILE,
        "route-files": directory / ROUTES_FILE,
        "end": _TRIAL_S,
        **PROCESSING_OPTIONS,
        "summary-output": (summary := directory / "summary.xml"),
        "summary-output.period": 10,
        "no-warnings": True,
        "no-step-log": True,
    }
    run_tool("sumo", *(f"--{name}={value}" for name, value in settings.items()), source=source)
    counts = [
        int(step.attrib["running"])
        for step in iter_elements(summary, {"step"})
        if float(step.attrib["time"]) >= _WARM_UP_S
    ]
    return max(sum(counts) / len(counts), 1e-3)
