"""Checks the order and the size of the demand, before SUMO expands it."""

import math
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from rightofway.errors import InputError
from rightofway.scenario.config import ScenarioConfig, parse_seconds
from rightofway.scenario.xml import iter_elements

MAX_VEHICLES = 2_000_000
_FLOW_TAGS = {"flow", "personFlow", "containerFlow"}
_DEPARTURE_TAGS = {"vehicle", "trip", "person", "container", *_FLOW_TAGS}
_HOURLY_RATE_ATTRIBUTES = "vehsPerHour", "personsPerHour", "containersPerHour", "perHour"
SORTING_ADVICE = "sort the file by departure time, or list it under additional-files"


def check_route_files(config: ScenarioConfig) -> None:
    """Raise `InputError` if a route file is unsorted, or the flows exceed `MAX_VEHICLES`."""
    for file in config.get_input_files("route-files"):
        _check_departure_order(file, config)
    flow_count = sum(
        _estimate_flow_count(element.attrib, config)
        for file in config.get_input_files("route-files", "additional-files")
        for element in iter_elements(file, _DEPARTURE_TAGS)
        if element.tag in _FLOW_TAGS
    )
    check_vehicle_count(flow_count * float(config.options.get("scale", 1)) * config.scale, config)


def check_vehicle_count(count: float, config: ScenarioConfig) -> None:
    if count > MAX_VEHICLES:
        raise InputError(
            f"{config.path}: more than the limit of {MAX_VEHICLES:,} vehicles and people, "
            "including those that wait to enter; lower --seconds or --scale"
        )


def _check_departure_order(file: Path, config: ScenarioConfig) -> None:
    """Raise `InputError` if SUMO would ignore a departure within the time window.

    SUMO reads a route file only 200 s ahead, so a short run may end before SUMO warns.
    """
    latest_s, latest_id, message = -math.inf, "", ""
    for element in iter_elements(file, {"interval", *_DEPARTURE_TAGS}):
        if element.tag == "interval":  # it sets the default `begin` of the flows inside it
            return
        is_flow, name = element.tag in _FLOW_TAGS, element.get("id", "")
        try:
            begin = element.get("begin", str(config.begin_s)) if is_flow else element.get("depart")
            begin_s = parse_seconds(begin or "")
            end_s = parse_seconds(element.get("end", "inf")) if is_flow else begin_s
        except ValueError:  # such as depart="triggered"
            continue
        if begin_s >= latest_s:
            # SUMO lets public transport lines precede earlier departures.
            if begin_s >= config.begin_s and not element.get("line"):
                latest_s, latest_id = begin_s, name
        elif not message and begin_s < config.end_s and end_s >= config.begin_s:
            message = (
                f"{file}: SUMO would ignore the {element.tag} {name!r}, which departs at "
                f"{begin_s:g} s but is listed after {latest_id!r} at {latest_s:g} s; "
                f"{SORTING_ADVICE}"
            )
    if message:
        raise InputError(message)


def _estimate_flow_count(attributes: Mapping[str, str], config: ScenarioConfig) -> float:
    """Return a flow's expected departures in the time window, or 0 if SUMO must interpret it."""
    with suppress(ValueError, ZeroDivisionError):
        begin_s = parse_seconds(attributes.get("begin", str(config.begin_s)))
        end_s = parse_seconds(attributes.get("end", str(config.end_s)))
        if (rate_per_s := _parse_rate_per_s(attributes)) is None:
            rate_per_s = float(attributes.get("number", 0)) / (end_s - begin_s)
        elif "number" in attributes:
            end_s = begin_s + float(attributes["number"]) / rate_per_s
        return rate_per_s * max(min(end_s, config.end_s) - max(begin_s, config.begin_s), 0.0)
    return 0.0


def _parse_rate_per_s(attributes: Mapping[str, str]) -> float | None:
    for name in attributes.keys() & _HOURLY_RATE_ATTRIBUTES:
        return float(attributes[name]) / 3600
    if (period := attributes.get("period", "").strip()).startswith("exp("):
        return float(period.removeprefix("exp(").removesuffix(")"))
    if period:
        return 1 / parse_seconds(period)
    return float(attributes["probability"]) if "probability" in attributes else None
