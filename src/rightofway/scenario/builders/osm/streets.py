"""Converts an OpenStreetMap extract to a signalized network with netconvert."""

from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path
from statistics import median_low
from typing import NamedTuple

from rightofway.errors import InputError
from rightofway.scenario.builders.options import Osm
from rightofway.scenario.builders.osm.driving_side import Position, choose_left_hand
from rightofway.scenario.builders.sources import copy_decompressed, format_names, iter_children
from rightofway.scenario.sumo_files import (
    NETWORK_FILE,
    create_element,
    write_network,
    write_xml,
)
from rightofway.scenario.tools import SUMO_HOME
from rightofway.scenario.xml import iter_elements

MAX_MB = 500
MAX_ROADS = 50_000
MAIN_ROAD_TYPES = ("motorway", "trunk", "primary", "secondary", "tertiary")
ROAD_TYPES = (
    *MAIN_ROAD_TYPES,
    *(f"{kind}_link" for kind in MAIN_ROAD_TYPES),
    *("unclassified", "residential", "living_street"),
)


class NetworkSummary(NamedTuple):
    lanes: dict[str, int]  # car lane count, by edge
    signals: dict[str, set[str]]  # controlled edges, by signal with more than one
    crossroads: list[str]  # the best candidate junctions for a signal
    extent_m: float  # the longer side of the bounding box


class _ExtractSummary(NamedTuple):
    has_signals: bool
    center: Position | None  # the median of the nodes


def write_osm_network(
    source: Path, options: Osm, directory: Path, report: list[str]
) -> NetworkSummary:
    if source.suffix.lower() in (".pbf", ".bz2"):
        raise InputError(f"{source}: give OSM XML, as from: osmium cat {source.name} -o map.osm")
    extract = directory / "extract.osm"
    copy_decompressed(source, extract, MAX_MB)
    has_signals, center = _check_extract(extract, source, report)
    if not has_signals and not options.guess_signals:
        raise InputError(
            f"{source}: the map has no traffic signals; "
            "--guess-signals puts them at its main crossroads"
        )
    side_flags = ["--lefthand"] if choose_left_hand(options, center, report) else []
    summary = _convert_extract(extract, source, options, *side_flags)
    mapped_signals = set(summary.signals)
    if summary.crossroads and (options.guess_signals or not mapped_signals):
        # Passed in a file, as the list may exceed the command line limit.
        config_path = directory / "signals.netccfg"
        write_xml(
            config_path,
            "configuration",
            [create_element("tls.set", value=",".join(summary.crossroads))],
        )
        summary = _convert_extract(extract, source, options, *side_flags, "-c", config_path)
        if not mapped_signals and not options.guess_signals:
            report.append("None of the map's signals controls a junction inside the extract.")
    if not summary.signals:
        raise InputError(f"{source}: its roads form no junction that a signal could control")
    if guessed := sorted(set(summary.signals) - mapped_signals):
        report.append(
            f"Guessed signals, not on the map, at the main crossroads: {format_names(guessed)}."
        )
    report.append(f"Signals: {len(summary.signals):,}, with netconvert's default fixed plans.")
    return summary


def _check_extract(extract: Path, source: Path, report: list[str]) -> _ExtractSummary:
    """Validate the roads and report the unused ways."""
    positions: list[Position] = []
    road_count, has_signals = 0, False
    unused_ways: Counter[str] = Counter()
    for item in iter_children(extract, "osm", source, "an OpenStreetMap XML file"):
        tags = {tag.get("k"): tag.get("v", "") for tag in item.iter("tag")}
        kind = tags.get("highway") or tags.get("railway")
        if item.tag == "node":
            has_signals |= "traffic_signals" in (kind, tags.get("crossing"))
            with suppress(ValueError):  # netconvert reports invalid coordinates
                positions.append(Position(float(item.get("lat", "")), float(item.get("lon", ""))))
        elif item.tag == "way" and kind in ROAD_TYPES:
            road_count += 1
            if road_count > MAX_ROADS:
                raise InputError(f"{source}: more than the limit of {MAX_ROADS:,} roads")
        elif item.tag == "way" and kind:
            unused_ways[kind] += 1
    if not road_count:
        raise InputError(f"{source}: the map has no roads for cars")
    if unused_ways:
        kinds = format_names(kind for kind, _ in unused_ways.most_common())
        report.append(
            f"Not used: {unused_ways.total():,} ways that are not roads for cars ({kinds})."
        )
    center = Position(*map(median_low, zip(*positions, strict=True))) if positions else None
    return _ExtractSummary(has_signals, center)


def _convert_extract(
    extract: Path, source: Path, options: Osm, *extra_arguments: str | Path
) -> NetworkSummary:
    typemaps = ["osmNetconvert", "osmNetconvertUrbanDe"]  # the second: 50 km/h where none is mapped
    flags = ["geometry.remove", "ramps.guess", "junctions.join", "osm.turn-lanes"]
    flags += ["tls.guess-signals", "tls.discard-simple", "tls.join", "output.street-names"]
    flags += ["osm.bike-access"] if options.bicycles_h else []
    if options.pedestrians_h:
        typemaps.append("osmNetconvertPedestrians")
        flags.append("crossings.guess")
    settings = {
        "osm-files": extract,
        "type-files": ",".join(f"{SUMO_HOME}/data/typemap/{name}.typ.xml" for name in typemaps),
        "keep-edges.by-type": ",".join(f"highway.{kind}" for kind in ROAD_TYPES),
        "tls.allred.time": 2,
    }
    arguments = [*(f"--{flag}" for flag in flags), *(f"--{k}={v}" for k, v in settings.items())]
    write_network(extract.parent, "netconvert", *arguments, *extra_arguments, source=source)
    return _read_summary(extract.parent / NETWORK_FILE)


def _read_summary(network: Path) -> NetworkSummary:
    lanes, extent_m = {}, 0.0
    signals: defaultdict[str, set[str]] = defaultdict(set)
    priorities: defaultdict[str, list[int]] = defaultdict(list)  # of each junction's approaches
    motorway_nodes = set()
    for item in iter_elements(network, {"location", "edge", "connection"}):
        attributes = item.attrib
        if item.tag == "location":
            west, south, east, north = map(float, attributes["convBoundary"].split(","))
            extent_m = max(east - west, north - south)
        elif item.tag == "edge" and "to" in attributes:
            if count := sum(_is_car_lane(lane.attrib) for lane in item.iter("lane")):
                lanes[attributes["id"]] = count
                priorities[attributes["to"]].append(int(attributes["priority"]))
            if attributes.get("type") == "highway.motorway":
                motorway_nodes.add(attributes["to"])
        elif item.tag == "connection" and "tl" in attributes and attributes["from"] in lanes:
            signals[attributes["tl"]].add(attributes["from"])
    # Rank junctions by approach count, then by the priority of the crossing road.
    ranks = {
        node: (min(len(values), 4), sorted(values)[-min(len(values), 3)])
        for node, values in priorities.items()
        if len(values) > 1 and node not in motorway_nodes
    }
    best_rank = max(ranks.values(), default=None)
    crossroads = [node for node, rank in ranks.items() if rank == best_rank]
    return NetworkSummary(
        lanes, {k: v for k, v in signals.items() if len(v) > 1}, crossroads, extent_m
    )


def _is_car_lane(lane: dict[str, str]) -> bool:
    disallowed = {"passenger", "all"} & set(lane.get("disallow", "").split())
    return "passenger" in lane.get("allow", "passenger").split() and not disallowed
