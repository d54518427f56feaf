"""Projects the ego and the traffic onto the route, and writes the feature vector."""

import math

from rightofway.engine.twin.junctions import is_red, is_yellow
from rightofway.jit.decorators import jit_kernel
from rightofway.jit.records import NONE, Array, Row, Table
from rightofway.tasks.driving.geometry.lane_geometry import (
    ROAD_EDGE_RANGE_M,
    LaneGeometry,
    to_global_frame,
    to_local_frame,
)
from rightofway.tasks.driving.geometry.route import (
    find_nearest_station,
    find_next_stop_line,
    get_route_point,
    get_station_index,
    get_stop_line_aspect,
    project_onto_route,
)
from rightofway.tasks.driving.geometry.surface import VERGE, Surface, get_surface_type
from rightofway.tasks.driving.simulation.dynamics import (
    HALF_LENGTH_M,
    HALF_WIDTH_M,
    MAX_SPEED_M_S,
    MAX_WHEEL_ANGLE,
    TRACK_M,
    WHEELBASE_M,
    clip_scalar,
)
from rightofway.tasks.driving.simulation.scene import SENSING_RANGE_M

LATERAL_RANGE_M = 14.0  # vehicles further from the route are ignored
REAR_RANGE_M = 18.0
_ROUTE_SAMPLES_M = 3.0, 6.0, 10.0, 15.0, 21.0, 28.0, 38.0, 52.0
_EDGE_SAMPLES_M = 0.0, 6.0, 14.0
_VEHICLE_COUNT, _VEHICLE_FEATURES = 5, 6  # observed vehicles, and features of each
_EGO_FEATURES, _STOP_LINE_FEATURES = 10, 3
FEATURE_COUNT = (
    _EGO_FEATURES
    + 2 * len(_ROUTE_SAMPLES_M)
    + 2 * len(_EDGE_SAMPLES_M)
    + _STOP_LINE_FEATURES
    + _VEHICLE_COUNT * _VEHICLE_FEATURES
)


@jit_kernel
def count_wheels_off_road(surface: Surface, ego: Row) -> int:
    count = 0
    for wheel in range(4):
        x, y = to_global_frame(ego, (wheel // 2 - 0.5) * WHEELBASE_M, (wheel % 2 - 0.5) * TRACK_M)
        count += get_surface_type(surface, x, y) == VERGE
    return count


@jit_kernel
def project_vehicle(ego: Row, route: Table, other: Row) -> None:
    """Set the extent and velocity of `other` in route coordinates."""
    index = find_nearest_station(
        route, other.x, other.y, ego.along_m - REAR_RANGE_M, ego.along_m + SENSING_RANGE_M
    )
    ahead_m, offset_m = to_local_frame(route[index], other.x, other.y)
    other.near_m = other.far_m = index + ahead_m - ego.along_m
    other.right_m = other.left_m = offset_m
    other.longitudinal_speed_m_s = other.lateral_speed_m_s = other.curvature = 0.0
    if abs(offset_m) > LATERAL_RANGE_M or other.far_m < -REAR_RANGE_M:
        return
    along_m, offset_m = project_onto_route(route, other.x, other.y, index + ahead_m)
    station, half_length_m = route[get_station_index(route, along_m)], other.length_m / 2
    cos = other.cos * station.cos + other.sin * station.sin
    sin = other.sin * station.cos - other.cos * station.sin
    x, y = to_global_frame(other, half_length_m, 0.0)
    front_m, front_left_m = project_onto_route(route, x, y, along_m + half_length_m * cos)
    x, y = to_global_frame(other, -half_length_m, 0.0)
    back_m, back_left_m = project_onto_route(route, x, y, along_m - half_length_m * cos)
    longitudinal_pad_m, lateral_pad_m = abs(sin) * other.width_m / 2, abs(cos) * other.width_m / 2
    other.near_m = min(front_m, back_m) - longitudinal_pad_m - ego.along_m
    other.far_m = max(front_m, back_m) + longitudinal_pad_m - ego.along_m
    other.right_m = min(front_left_m, back_left_m, offset_m) - lateral_pad_m
    other.left_m = max(front_left_m, back_left_m, offset_m) + lateral_pad_m
    other.longitudinal_speed_m_s, other.lateral_speed_m_s = (
        other.speed_m_s * cos,
        other.speed_m_s * sin,
    )
    other.curvature = max(
        abs(route[get_station_index(route, min(back_m, front_m) - HALF_LENGTH_M)].curvature),
        abs(route[get_station_index(route, back_m)].curvature),
        abs(station.curvature),
        abs(route[get_station_index(route, front_m)].curvature),
    )


@jit_kernel
def is_relevant(other: Row) -> bool:
    """Return whether `other` is near the route and not yet passed."""
    return (other.far_m > -HALF_LENGTH_M) & (
        max(other.right_m, -other.left_m) < LATERAL_RANGE_M - 2
    )


@jit_kernel
def compute_lateral_gap_m(other: Row, offset_m: float) -> float:
    """Return the gap between `other` and an ego that passes at `offset_m`."""
    return max(other.right_m - offset_m, offset_m - other.left_m) - HALF_WIDTH_M


@jit_kernel
def compute_heading_error(ego: Row, route: Table) -> float:
    """Return the sine of the angle by which the ego points to the left of the route."""
    station = route[get_station_index(route, ego.along_m)]
    return ego.sin * station.cos - ego.cos * station.sin


@jit_kernel
def write_features(
    geometry: LaneGeometry, ego: Row, route: Table, others: Table, aspects: Array, features: Array
) -> None:
    """Write the first `FEATURE_COUNT` items of `features`, each in [-1, 1]."""
    remaining_m = ego.route_m - ego.along_m
    lane = geometry.lanes[route[get_station_index(route, ego.along_m)].lane]
    features[0], features[1] = 2 * ego.speed_m_s / MAX_SPEED_M_S - 1, ego.wheel / MAX_WHEEL_ANGLE
    features[2], features[3] = ego.offset_m / 4, 2 * compute_heading_error(ego, route)
    features[4], features[5] = (
        1 - min(remaining_m / SENSING_RANGE_M, 1.0),
        1 - min(remaining_m / 20, 1.0),
    )
    features[6], features[7] = lane.side, lane.is_in_junction
    features[8] = features[9] = 0.0
    for other in others:
        gap_m = max(other.swept_right_m - ego.offset_m, ego.offset_m - other.swept_left_m)
        for level in range(int(gap_m < HALF_WIDTH_M + 1.5) + int(gap_m < HALF_WIDTH_M + 0.3)):
            features[8 + level] = max(features[8 + level], 1 - other.swept_near_m / 50)
    offset = _EGO_FEATURES
    for ahead_m in _ROUTE_SAMPLES_M:
        x, y = get_route_point(route, ego.along_m + ahead_m, 0.0)
        features[offset] = to_local_frame(ego, x, y)[1] / (ahead_m / 2 + 3)
        features[offset + 1] = 7 * route[get_station_index(route, ego.along_m + ahead_m)].curvature
        offset += 2
    for ahead_m in _EDGE_SAMPLES_M:
        station = route[get_station_index(route, ego.along_m + ahead_m)]
        features[offset] = 2 * (station.left_m - ego.offset_m) / ROAD_EDGE_RANGE_M - 1
        features[offset + 1] = 2 * (station.right_m + ego.offset_m) / ROAD_EDGE_RANGE_M - 1
        offset += 2
    line = find_next_stop_line(route, ego.along_m + HALF_LENGTH_M)
    proximity = 0.0 if line == NONE else max(1 - (line - ego.along_m) / SENSING_RANGE_M, 0.0)
    aspect = get_stop_line_aspect(geometry, aspects, route[line]) if proximity else 0
    features[offset] = proximity
    features[offset + 1], features[offset + 2] = (
        proximity * is_red(aspect),
        proximity * is_yellow(aspect),
    )
    _write_traffic_features(ego, others, features[offset + _STOP_LINE_FEATURES : FEATURE_COUNT])
    for index in range(FEATURE_COUNT):
        features[index] = clip_scalar(features[index], -1.0, 1.0)


@jit_kernel
def _write_traffic_features(ego: Row, others: Table, features: Array) -> None:
    """Write the most obstructing vehicles, in descending order, padded with zeros."""
    previous_m = -math.inf
    for index in range(len(features)):
        features[index] = 0.0
    for offset in range(0, _VEHICLE_COUNT * _VEHICLE_FEATURES, _VEHICLE_FEATURES):
        best, best_m = NONE, math.inf
        for index in range(len(others)):
            other = others[index]
            distance_m = other.near_m + 5 * compute_lateral_gap_m(other, ego.offset_m)
            is_next = is_relevant(other) & (previous_m < distance_m) & (distance_m < best_m)
            best, best_m = (index, distance_m) if is_next else (best, best_m)
        previous_m = best_m
        if best == NONE:
            return
        other, is_left = others[best], others[best].left_m + others[best].right_m > 2 * ego.offset_m
        lateral_proximity = 1 - min(compute_lateral_gap_m(other, ego.offset_m), 4.0) / 4
        features[offset] = 1 - other.near_m / SENSING_RANGE_M
        features[offset + 1] = max(1 - other.near_m / 25, 0.0)
        features[offset + 2], features[offset + 3] = (
            is_left * lateral_proximity / 1.5,
            (not is_left) * lateral_proximity / 1.5,
        )
        features[offset + 4], features[offset + 5] = (
            other.longitudinal_speed_m_s / 14,
            other.lateral_speed_m_s / 8,
        )
