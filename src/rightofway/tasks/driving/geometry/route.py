"""A route as a smoothed sequence of stations, and projection onto it."""

import math

from rightofway.jit.decorators import jit_entry, jit_kernel
from rightofway.jit.records import NONE, Array, Row, Table
from rightofway.tasks.driving.geometry.lane_geometry import (
    LaneGeometry,
    get_lane_point,
    get_lane_station,
    to_global_frame,
    to_local_frame,
)
from rightofway.tasks.driving.simulation.scene import SceneBatch

_LANE_CHANGE_M = 40.0  # the length of a lane change
_SMOOTHING_PASSES = 4
_CURVATURE_SPAN = 2  # stations to each side, over which curvature is taken
_SEARCH_STRIDE = 6


@jit_entry
def init_trip(geometry: LaneGeometry, scenes: SceneBatch, index: int, legs: Table) -> None:
    """Build the route of `legs`, and put the zeroed ego at `index` on its first station."""
    ego = scenes.egos[index]
    ego.stations, ego.route_m = _write_stations(geometry, scenes.routes[index], legs)
    route = scenes.routes[index][: ego.stations]
    for _ in range(_SMOOTHING_PASSES):
        _smooth_route(route)
    _compute_headings(route)
    ego.x, ego.y, ego.heading = route[0].x, route[0].y, math.atan2(route[0].sin, route[0].cos)
    ego.cos, ego.sin = math.cos(ego.heading), math.sin(ego.heading)
    ego.last_x, ego.last_y, ego.stop_distance_m = ego.x, ego.y, math.inf


@jit_kernel
def _write_stations(geometry: LaneGeometry, route: Table, legs: Table) -> tuple[int, float]:
    """Return the station count and the route length. The last station is just past the target."""
    count, begin_m = 0, 0.0
    for leg in legs:
        lane, last_lane = geometry.lanes[leg.first_lane], geometry.lanes[leg.last_lane]
        scale = max(lane.shape_m, 1e-3) / lane.length_m
        span_m = (leg.to_m - leg.from_m) * scale
        while count <= begin_m + span_m + (leg.link == NONE) and count < len(route):
            position_m = leg.from_m + (count - begin_m) / scale
            fraction = min((count - begin_m) / max(min(span_m, _LANE_CHANGE_M), 1e-3), 1.0)
            fraction *= fraction * (3 - 2 * fraction)
            first = geometry.stations[get_lane_station(lane, position_m)[0]]
            last = geometry.stations[get_lane_station(last_lane, position_m)[0]]
            x0, y0 = get_lane_point(geometry, lane, position_m, 0.0)
            x1, y1 = get_lane_point(geometry, last_lane, position_m, 0.0)
            station = route[count]
            station.x, station.y = x0 + fraction * (x1 - x0), y0 + fraction * (y1 - y0)
            station.left_m = first.left_m + fraction * (last.left_m - first.left_m)
            station.right_m = first.right_m + fraction * (last.right_m - first.right_m)
            station.lane, station.link = (last.lane if fraction > 0.5 else first.lane), NONE
            count += 1
        if last_lane.has_stop_line:
            route[count - 1].link = leg.link
        begin_m += span_m
    return count, begin_m


@jit_kernel
def _smooth_route(route: Table) -> None:
    x, y = route[0].x, route[0].y
    for index in range(1, len(route) - 1):
        station, next_station = route[index], route[index + 1]
        new_x, new_y = (x + station.x + next_station.x) / 3, (y + station.y + next_station.y) / 3
        x, y, station.x, station.y = station.x, station.y, new_x, new_y


@jit_kernel
def _compute_headings(route: Table) -> None:
    last, line = len(route) - 1, NONE
    for index in range(len(route)):
        before, after = route[max(index - 1, 0)], route[min(index + 1, last)]
        dx, dy = after.x - before.x, after.y - before.y
        chord_m = max(math.sqrt(dx * dx + dy * dy), 1e-9)
        route[index].cos, route[index].sin = dx / chord_m, dy / chord_m
    for index in range(last, -1, -1):
        before, after = (
            route[max(index - _CURVATURE_SPAN, 0)],
            route[min(index + _CURVATURE_SPAN, last)],
        )
        line = line if route[index].link == NONE else index
        route[index].next_line = line
        route[index].curvature = (before.cos * after.sin - before.sin * after.cos) / (
            2 * _CURVATURE_SPAN
        )


@jit_kernel
def get_station_index(route: Table, along_m: float) -> int:
    return min(max(int(along_m + 0.5), 0), len(route) - 1)


@jit_kernel
def get_route_point(route: Table, along_m: float, offset_m: float) -> tuple[float, float]:
    index = get_station_index(route, along_m)
    return to_global_frame(route[index], along_m - index, offset_m)


@jit_kernel
def project_onto_route(route: Table, x: float, y: float, estimate_m: float) -> tuple[float, float]:
    """Return the distance along `route` and the leftward offset of a point near `estimate_m`."""
    offset_m = 0.0
    for _ in range(2):
        index = get_station_index(route, estimate_m)
        ahead_m, offset_m = to_local_frame(route[index], x, y)
        estimate_m = index + ahead_m / max(1 - route[index].curvature * offset_m, 0.5)
    return estimate_m, offset_m


@jit_kernel
def find_nearest_station(route: Table, x: float, y: float, from_m: float, to_m: float) -> int:
    """Return approximately the station nearest to x, y between `from_m` and `to_m`."""
    best, best_m2 = 0, math.inf
    for index in range(
        get_station_index(route, from_m), get_station_index(route, to_m) + 1, _SEARCH_STRIDE
    ):
        distance_m2 = (route[index].x - x) ** 2 + (route[index].y - y) ** 2
        best, best_m2 = (index if distance_m2 < best_m2 else best), min(distance_m2, best_m2)
    return best


@jit_kernel
def find_next_stop_line(route: Table, along_m: float) -> int:
    """Return the station of the first stop line beyond `along_m`, or NONE."""
    index = max(int(along_m + 1), 0)
    return route[index].next_line if index < len(route) else NONE


@jit_kernel
def get_stop_line_aspect(geometry: LaneGeometry, aspects: Array, station: Row) -> int:
    """Return the signal state at a stop line or, if it has no signal, SUMO's priority character."""
    link = geometry.links[station.link]
    return link.priority if link.head == NONE else aspects[link.head]
