"""The geometry of a SUMO network for driving: lanes sampled at stations, stop lines and surface."""

from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rightofway.engine.base import compute_head_offsets
from rightofway.errors import InputError
from rightofway.jit.decorators import jit_entry, jit_kernel
from rightofway.jit.records import NONE, Array, Row, Table, assign_spans, define_record
from rightofway.scenario.network import CLASS_INDEX, INTERNAL, ROAD, Network
from rightofway.scenario.signal_programs.program import Program
from rightofway.scenario.xml import iter_elements
from rightofway.tasks.driving.geometry.surface import (
    CELL_M,
    VERGE,
    Surface,
    get_surface_type,
    rasterize_surface,
)
from rightofway.tasks.driving.simulation.scene import STATION

ROAD_EDGE_RANGE_M = 8.0  # the search range for the road edge, to each side
_SEAM_M = 0.05  # older networks leave a gap between lanes
_MARKING_M = 0.1

LANE = define_record(
    length_m="f8",  # SUMO's lane length, which may differ from `shape_m`
    shape_m="f8",
    stations_per_m="f8",  # of its length
    spacing_m="f8",  # along its shape
    speed_m_s="f8",
    width_m="f8",
    side="f8",  # to which its traffic pulls over: 1 for left, -1 for right
    next_lane="i4",  # NONE unless there is exactly one successor
    first_station="i4",
    end_station="i4",
    has_stop_line="?",  # ends at a junction with conflicting paths
    is_in_junction="?",  # is inside such a junction
    is_drivable="?",  # allows an ambulance
)
LINK = define_record(head="i4", first_priority_lane="i4", end_priority_lane="i4", priority="u1")


class LaneGeometry(NamedTuple):
    lanes: Table
    stations: Table
    links: Table
    priority_lanes: Array  # the lanes to which a link gives way
    surface: Surface
    is_lefthand: bool


def build_lane_geometry(network: Network, programs: list[Program], net_file: Path) -> LaneGeometry:
    polygons, is_lefthand = _read_junction_shapes(net_file)
    lanes = _build_lanes(network, is_lefthand)
    if not (lanes["is_drivable"] & (network.lanes["kind"] == ROAD)).any():
        raise InputError(f"{net_file}: the network has no lanes that an ambulance may drive on")
    stations = _build_stations(network, lanes)
    is_paved = lanes["is_drivable"][stations["lane"]]
    is_on_road = is_paved & (network.lanes["kind"][stations["lane"]] == ROAD)
    half_width_m = lanes["width_m"][stations["lane"]] / 2
    markings = [
        _build_strokes(stations, is_on_road, side * half_width_m, _MARKING_M) for side in (-1, 1)
    ]
    strokes = _build_strokes(stations, is_paved, 0.0, half_width_m + _SEAM_M)
    surface = rasterize_surface(strokes, np.concatenate(markings), polygons, net_file)
    _find_road_edges(surface, stations)
    return LaneGeometry(lanes, stations, *_build_links(network, programs), surface, is_lefthand)


def _read_junction_shapes(net_file: Path) -> tuple[list[Array], bool]:
    """Return the junction polygons, and whether the network is left-hand."""
    polygons, is_lefthand = [], False
    for element in iter_elements(net_file, {"junction", "net", "edge", "connection"}):
        if element.tag == "net":
            is_lefthand = element.get("lefthand") in ("true", "1")
        elif element.tag == "junction" and len(points := element.get("shape", "").split()) > 2:
            polygons.append(np.array([point.split(",")[:2] for point in points], float))
    return polygons, is_lefthand


def _build_lanes(network: Network, is_lefthand: bool) -> Table:
    network_lanes, links = network.lanes, network.links
    lanes = np.zeros(len(network_lanes), LANE)
    for name in ("length_m", "speed_m_s", "width_m"):
        lanes[name] = np.maximum(network_lanes[name], 1e-3)
    classes = 1 << CLASS_INDEX["emergency"] | 1 << CLASS_INDEX["passenger"]
    lanes["is_drivable"] = (network_lanes["allowed_classes"] & classes > 0) & np.isin(
        network_lanes["kind"], (ROAD, INTERNAL)
    )
    # A rescue lane forms between the offside lane and the rest.
    has_right_neighbour = np.r_[
        False, (np.diff(network_lanes["edge"]) == 0) & lanes["is_drivable"][:-1]
    ]
    is_offside = has_right_neighbour & np.r_[np.diff(network_lanes["edge"]) != 0, True]
    lanes["side"] = np.where(is_offside == is_lefthand, -1, 1)
    is_single = np.flatnonzero(network_lanes["end_link"] - network_lanes["first_link"] == 1)
    lanes["next_lane"] = NONE
    lanes["next_lane"][is_single] = links["next_lane"][network_lanes["first_link"][is_single]]
    conflict_links = np.union1d(network.foes, np.flatnonzero(links["head"] >= 0))
    lanes["has_stop_line"][links["from_lane"][conflict_links]] = True
    lanes["has_stop_line"] &= network_lanes["kind"] == ROAD
    for link in np.flatnonzero(network_lanes["kind"][links["from_lane"]] == ROAD):
        from_lane, path = lanes[links["from_lane"][link]], network.get_internal_lanes(int(link))
        lanes["is_in_junction"][path], lanes["side"][path] = (
            from_lane["has_stop_line"],
            from_lane["side"],
        )
    return lanes


def _build_stations(network: Network, lanes: Table) -> Table:
    """Sample each lane from start to end, at equal intervals of at most 1 m."""
    lines: list[Any] = []
    for index in range(len(lanes)):
        shape = network.get_lane_shape(index)
        along_m = np.r_[0, np.hypot(*np.diff(shape, axis=0).T).cumsum()]
        lanes["shape_m"][index] = along_m[-1]
        station_offsets_m = np.linspace(0, along_m[-1], int(along_m[-1]) + 2)
        lines.append(np.interp(station_offsets_m, along_m, shape @ (1, 1j)))
    points = np.array(assign_spans(lanes, "station", lines))
    interval_counts = lanes["end_station"] - lanes["first_station"] - 1
    lanes["stations_per_m"], lanes["spacing_m"] = (
        interval_counts / lanes["length_m"],
        lanes["shape_m"] / interval_counts,
    )
    stations = np.zeros(len(points), STATION)
    stations["lane"] = np.repeat(np.arange(len(lanes)), list(map(len, lines)))
    headings, last = np.angle(np.diff(points, append=0)), lanes["end_station"] - 1
    headings[last] = headings[last - 1]
    # The shape of a lane under 1 m has an arbitrary direction, so use its predecessor's heading.
    for link in network.links[lanes["shape_m"][network.links["next_lane"]] < 1]:
        headings[last[link["next_lane"]] - np.arange(2)] = headings[last[link["from_lane"]]]
    stations["x"], stations["y"] = points.real, points.imag
    stations["cos"], stations["sin"] = np.cos(headings), np.sin(headings)
    return stations


def _build_strokes(
    stations: Table, is_selected: Array, offset_m: Array | float, half_width_m: Array | float
) -> Array:
    x, y = stations["x"] - offset_m * stations["sin"], stations["y"] + offset_m * stations["cos"]
    rows = np.column_stack(
        [x, y, np.roll(x, -1), np.roll(y, -1), np.broadcast_to(half_width_m, len(x))]
    )
    return rows[is_selected & (np.diff(stations["lane"], append=NONE) == 0)]


def _build_links(network: Network, programs: list[Program]) -> tuple[Table, Array]:
    network_links, links = network.links, np.zeros(len(network.links), LINK)
    head_offsets = dict(
        zip((program.signal for program in programs), compute_head_offsets(programs), strict=False)
    )
    signal_offsets = np.array(
        [head_offsets.get(name, NONE) for name in network.signal_ids] + [NONE]
    )
    links["head"] = np.where(
        signal_offsets[network_links["signal"]] == NONE,
        NONE,
        signal_offsets[network_links["signal"]] + network_links["head"],
    )
    # Rail signals and level crossings have no program here, and always give priority.
    links["priority"] = np.where(
        network_links["signal"] == NONE, network_links["priority"], ord("M")
    )
    lanes_by_link: dict[int, set[int]] = defaultdict(set)
    for link, priority_link in network.yield_pairs.tolist():
        lanes_by_link[link] |= {
            network_links["from_lane"][priority_link],
            *network.get_internal_lanes(priority_link),
        }
    groups = [sorted(lanes_by_link[link]) for link in range(len(links))]
    return links, np.array(assign_spans(links, "priority_lane", groups), np.int32)


@jit_entry
def _find_road_edges(surface: Surface, stations: Table) -> None:
    for index in range(len(stations)):
        station = stations[index]
        station.left_m, station.right_m = (
            _measure_edge_distance_m(surface, station, 1),
            _measure_edge_distance_m(surface, station, -1),
        )


@jit_kernel
def _measure_edge_distance_m(surface: Surface, station: Row, side: int) -> float:
    distance_m = CELL_M
    while distance_m < ROAD_EDGE_RANGE_M:
        x, y = (
            station.x - side * distance_m * station.sin,
            station.y + side * distance_m * station.cos,
        )
        if get_surface_type(surface, x, y) == VERGE:
            break
        distance_m += CELL_M
    return distance_m - CELL_M / 2


@jit_kernel
def get_lane_station(lane: Row, position_m: float) -> tuple[int, float]:
    """Return the station at or before `position_m`, and the remaining distance in m."""
    clipped_m = min(max(position_m, 0.0), lane.length_m)
    station_offset = clipped_m * lane.stations_per_m
    remainder_m = (station_offset - int(station_offset)) * lane.spacing_m + position_m - clipped_m
    return lane.first_station + int(station_offset), remainder_m


@jit_kernel
def get_lane_point(
    geometry: LaneGeometry, lane: Row, position_m: float, left_m: float
) -> tuple[float, float]:
    """Return x and y at `position_m` and `left_m`, extrapolated beyond the ends of `lane`."""
    station, remainder_m = get_lane_station(lane, position_m)
    return to_global_frame(geometry.stations[station], remainder_m, left_m)


@jit_kernel
def to_global_frame(body: Row, ahead_m: float, left_m: float) -> tuple[float, float]:
    """Convert a point from the frame of `body`, a station or a vehicle, to x and y."""
    return (
        body.x + ahead_m * body.cos - left_m * body.sin,
        body.y + ahead_m * body.sin + left_m * body.cos,
    )


@jit_kernel
def to_local_frame(body: Row, x: float, y: float) -> tuple[float, float]:
    """Convert x and y to distances ahead of and to the left of `body`, a station or a vehicle."""
    dx, dy = x - body.x, y - body.y
    return dx * body.cos + dy * body.sin, dy * body.cos - dx * body.sin
