"""The `grid` built-in: netgenerate's grid, with flows from both ends of every street."""

import math
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from string import ascii_uppercase
from xml.etree.ElementTree import Element

from rightofway.scenario.builders.options import Grid
from rightofway.scenario.sumo_files import (
    MIN_RATE_PER_H,
    ROUTES_FILE,
    create_car_flow,
    format_poisson_period,
    write_network,
    write_xml,
)

Point = tuple[int, int]  # (column, row) or a step; entries lie one step outside the grid

# Turning at every signal would make the routes grow with the cube of the grid's side.
MAX_TURNING_JUNCTIONS = 8


def write_grid(options: Grid, directory: Path) -> None:
    signals = [(x, y) for x in range(options.columns) for y in range(options.rows)]
    settings = {
        "grid.x-number": options.columns,
        "grid.y-number": options.rows,
        "grid.length": options.block_m,
        "grid.attach-length": options.block_m,
        "default.lanenumber": options.lanes,
        "tls.set": ",".join(_get_node_id(options, signal) for signal in signals),
        "tls.green.time": options.green_s,
    }
    write_network(directory, "netgenerate", "--grid", *(f"--{k}={v}" for k, v in settings.items()))
    flows = [
        flow for entry in _iter_entries(options) for flow in _iter_entry_flows(options, *entry)
    ]
    # SUMO ignores a flow that begins earlier than its predecessor in the file.
    write_xml(
        directory / ROUTES_FILE,
        "routes",
        sorted(flows, key=lambda flow: float(flow.attrib["begin"])),
    )


def _get_node_id(options: Grid, point: Point) -> str:
    """Return netgenerate's id for the node at `point`."""
    x, y = point
    if not 0 <= x < options.columns:
        return f"{'left' if x < 0 else 'right'}{y}"
    if not 0 <= y < options.rows:
        return f"{'bottom' if y < 0 else 'top'}{x}"
    first, last = divmod(x, len(ascii_uppercase))
    prefix = ascii_uppercase[first] if options.columns > len(ascii_uppercase) else ""
    return f"{prefix}{ascii_uppercase[last]}{y}"


def _iter_entries(options: Grid) -> Iterator[tuple[Point, Point]]:
    """Yield each entry node and the heading of its traffic."""
    for street in range(max(options.rows, options.columns)):
        if street < options.rows:
            yield (-1, street), (1, 0)
            yield (options.columns, street), (-1, 0)
        if street < options.columns:
            yield (street, -1), (0, 1)
            yield (street, options.rows), (0, -1)


def _trace_straight_path(options: Grid, start: Point, heading: Point) -> list[Point]:
    """Return the nodes from `start` to the exit along `heading`."""
    path = [start]
    while True:
        x, y = path[-1][0] + heading[0], path[-1][1] + heading[1]
        path.append((x, y))
        if not (0 <= x < options.columns and 0 <= y < options.rows):
            return path


def _find_turning_paths(
    options: Grid, street: list[Point], heading: Point
) -> dict[str, list[Point]]:
    """Return the paths with one turn off `street`. Adjacent streets turn at different signals."""
    signals = len(street) - 2
    stride = math.ceil(signals / MAX_TURNING_JUNCTIONS)
    east, north = heading
    return {
        f"{_get_node_id(options, street[index])}.{side}": street[:index]
        + _trace_straight_path(options, street[index], turn_heading)
        for index in range(1 + sum(street[0]) % stride, signals + 1, stride)
        for side, turn_heading in (("left", (-north, east)), ("right", (north, -east)))
    }


def _iter_entry_flows(options: Grid, entry: Point, heading: Point) -> Iterator[Element]:
    name, street = _get_node_id(options, entry), _trace_straight_path(options, entry, heading)
    turns = _find_turning_paths(options, street, heading)
    for label, begin_s, end_s, veh_h in _list_periods(options, entry):
        span_s, turning_veh_h = (begin_s, min(end_s, options.seconds)), veh_h * options.turn_share
        yield from _create_flow(options, name + label, street, span_s, veh_h - turning_veh_h, lag=0)
        for index, (turn, path) in enumerate(turns.items()):
            lag = (index + 0.5) / len(turns)  # staggers the departures of steady flows
            path_veh_h = turning_veh_h / len(turns)
            yield from _create_flow(options, f"{name}.{turn}{label}", path, span_s, path_veh_h, lag)


def _list_periods(options: Grid, entry: Point) -> list[tuple[str, int, int, float]]:
    """Return (label, begin_s, end_s, flow in veh/h) for each demand period."""
    if options.lull_veh_h is None or entry == (-1, 0):
        return [("", 0, options.seconds, options.entry_veh_h)]
    return [
        ("", 0, options.lull_begin_s, options.entry_veh_h),
        (".lull", options.lull_begin_s, options.lull_end_s, options.lull_veh_h),
        (".after", options.lull_end_s, options.seconds, options.entry_veh_h),
    ]


def _create_flow(
    options: Grid, name: str, path: list[Point], span_s: tuple[int, int], veh_h: float, lag: float
) -> list[Element]:
    """Return the flow along `path`, unless it is empty. A steady one starts `lag` headways late."""
    if veh_h < MIN_RATE_PER_H:
        return []
    edges = [start + end for start, end in pairwise(_get_node_id(options, point) for point in path)]
    is_random, (begin_s, end_s) = options.arrivals == "random", span_s
    begin_s += 0 if is_random else round(lag * 3600 / veh_h)
    rate = {"period": format_poisson_period(veh_h)} if is_random else {"vehsPerHour": veh_h}
    return (
        [create_car_flow(name, edges, begin=begin_s, end=end_s, **rate)] if begin_s < end_s else []
    )
