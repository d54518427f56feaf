"""Predicts the path of another vehicle at a junction, relative to the ego's route."""

import math

from rightofway.jit.decorators import jit_kernel
from rightofway.jit.records import NONE, Row, Table
from rightofway.tasks.driving.geometry.lane_geometry import LaneGeometry, get_lane_point
from rightofway.tasks.driving.geometry.route import get_station_index, project_onto_route
from rightofway.tasks.driving.simulation.dynamics import (
    HALF_LENGTH_M,
    HALF_WIDTH_M,
    Pose,
    compute_pose_from_ends,
    get_pose,
)
from rightofway.tasks.driving.simulation.scene import STEP_S

BRAKING_M_S2 = 4.0  # of other drivers
PATH_SPACING_M = 1.5  # between the points of a path
_MAX_LATERAL_M, _MARGIN_M = 7.0, 0.5
_SPEED_MARGIN_M_S = 2.0  # allows for the other vehicle's acceleration
_SWING_M2 = 10.0  # times the curvature: the ego's extra swept width in a curve


@jit_kernel
def compute_stopping_distance_m(speed: float) -> float:
    return speed * (2 * STEP_S + speed / (2 * BRAKING_M_S2))


@jit_kernel
def predict_point(
    geometry: LaneGeometry, other: Row, distance_m: float, shift_m: float
) -> tuple[float, float]:
    """Return the position of the front of `other` after `distance_m`, along its indicated turn."""
    lane, next_lane, position_m = other.lane, other.next_lane, other.position_m + distance_m
    next_lane = geometry.lanes[lane].next_lane if next_lane == NONE else next_lane
    while position_m > geometry.lanes[lane].length_m and next_lane != NONE:
        position_m -= geometry.lanes[lane].length_m
        lane, next_lane = next_lane, geometry.lanes[next_lane].next_lane
    return get_lane_point(geometry, geometry.lanes[lane], position_m, shift_m)


@jit_kernel
def predict_pose(geometry: LaneGeometry, other: Row, distance_m: float, shift_m: float) -> Pose:
    """Return the pose of `other` after `distance_m`.

    A rear that is still on the previous lane moves straight towards the start of the current lane.
    """
    to_lane_m = other.length_m - other.position_m
    x, y = predict_point(geometry, other, max(distance_m, to_lane_m) - other.length_m, shift_m)
    if distance_m < to_lane_m:
        back_x, back_y, _, _ = get_pose(other, -other.length_m / 2)
        fraction = distance_m / to_lane_m
        x, y = back_x + fraction * (x - back_x), back_y + fraction * (y - back_y)
    return compute_pose_from_ends(
        predict_point(geometry, other, distance_m, shift_m), (x, y), other.length_m
    )


@jit_kernel
def compute_path_conflict(
    geometry: LaneGeometry, ego: Row, route: Table, other: Row, shift_m: float
) -> float:
    """Set the `swept_*` fields: the part of `route` that `other` covers before it can stop.

    Returns the distance that `other` can travel before it obstructs the ego, or infinity.
    """
    other.swept_near_m, other.swept_right_m, other.swept_left_m = math.inf, math.inf, -math.inf
    lane, speed = geometry.lanes[other.lane], other.speed_m_s
    stopping_m = compute_stopping_distance_m(
        speed + min(speed, _SPEED_MARGIN_M_S) * lane.is_in_junction
    )
    horizon_m, free_m = (
        compute_stopping_distance_m(speed + _SPEED_MARGIN_M_S) + 2 * PATH_SPACING_M,
        math.inf,
    )
    is_near = lane.is_in_junction or (
        lane.has_stop_line and lane.length_m - other.position_m < horizon_m
    )
    route_distance_m = max(other.right_m, -other.left_m, -other.far_m)
    if not is_near or route_distance_m > horizon_m + _MAX_LATERAL_M:
        return free_m
    along_m, half_width_m = ego.along_m + (other.near_m + other.far_m) / 2, other.width_m / 2
    for sample in range(int(horizon_m / PATH_SPACING_M) + 1):
        x, y = predict_point(geometry, other, sample * PATH_SPACING_M, shift_m)
        along_m, offset_m = project_onto_route(route, x, y, along_m)
        ahead_m = along_m - ego.along_m
        if abs(offset_m) > _MAX_LATERAL_M or ahead_m < 0:
            continue
        if 0 < sample * PATH_SPACING_M <= stopping_m and ahead_m > HALF_LENGTH_M:
            other.swept_near_m = min(other.swept_near_m, ahead_m - half_width_m)
            other.swept_right_m = min(other.swept_right_m, offset_m - half_width_m)
            other.swept_left_m = max(other.swept_left_m, offset_m + half_width_m)
        min_separation_m = (
            HALF_WIDTH_M
            + half_width_m
            + _MARGIN_M
            + _SWING_M2 * abs(route[get_station_index(route, along_m)].curvature)
        )
        if ahead_m < ego.reserved_distance_m and abs(offset_m - ego.offset_m) < min_separation_m:
            free_m = min(free_m, (sample - 1) * PATH_SPACING_M)
    return free_m
