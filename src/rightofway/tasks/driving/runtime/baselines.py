"""The two rule-based drivers: one that obeys every traffic rule, and one with a siren.

In each step a driver selects a lateral offset from the route and a speed. Pure pursuit steers
towards that offset.
"""

import math
from typing import NamedTuple

from rightofway.engine.twin.junctions import has_priority, is_red, is_yellow
from rightofway.jit.decorators import jit_kernel
from rightofway.jit.records import NONE, Array, Row, Table
from rightofway.storage.schema import Schema
from rightofway.tasks.driving.geometry.lane_geometry import LaneGeometry, to_local_frame
from rightofway.tasks.driving.geometry.route import (
    find_next_stop_line,
    get_route_point,
    get_station_index,
    get_stop_line_aspect,
)
from rightofway.tasks.driving.runtime.speed_limits import (
    SafetyMargins,
    compute_red_light_speed_limit,
    compute_safe_speed,
    compute_traffic_speed_limit,
)
from rightofway.tasks.driving.simulation.dynamics import (
    HALF_LENGTH_M,
    HALF_WIDTH_M,
    WHEELBASE_M,
    clip_scalar,
    compute_max_wheel_angle,
    compute_pedal,
)
from rightofway.tasks.driving.simulation.scene import SENSING_RANGE_M, STEP_S

_OFFSET_COUNT, _OFFSET_STEP_M = 4, 0.45  # candidates on each side of the preferred offset
# Penalties in m/s for each metre from the preferred offset, and from the previous target offset.
_OFFSET_PENALTY_PER_S, _CHANGE_PENALTY_PER_S = 0.8, 0.5
_STALL_TIMEOUT_S, _REVERSE_S, _REVERSE_M_S = 5.0, 2.0, 1.5
_CRITICAL_GAP_S, _YELLOW_DECEL_M_S2 = 4.5, 4.5


class DriverParams(NamedTuple):
    """The defaults are the emergency driver's, before tuning for a scenario."""

    cruise_m_s: float = 25.0
    cornering_m_s2: float = 6.2
    slowing_m_s2: float = 6.1  # deceleration for curves, red lights and the target
    straddle: float = 0.7  # fraction of the distance from the lane centre to the rescue lane
    widest_m: float = 8.0  # maximum offset from the lane centre
    apex_m2: float = 4.5  # times the curvature: the offset towards the inside of a curve
    look_m: float = 4.2  # lookahead from the rear axle, plus `look_s` times the speed
    look_s: float = 0.45
    short_m: float = 2.1  # stopping distance before the target
    response_s: float = STEP_S
    braking_m_s2: float = 4.6
    headway_s: float = 0.3
    standoff_m: float = 3.0
    clearance_m: float = 0.1
    passing_per_s: float = 22.0
    foresight_s: float = 0.8
    swerve_s: float = 0.7
    swing_m2: float = 10.0


DRIVER_PARAMS_SCHEMA = Schema(
    DriverParams,
    "cruise_m_s", "cornering_m_s2", "slowing_m_s2", "straddle", "widest_m", "apex_m2", "look_m",
    "look_s", "short_m", "response_s", "braking_m_s2", "headway_s", "standoff_m", "clearance_m",
    "passing_per_s", "foresight_s", "swerve_s", "swing_m2",
)  # fmt: skip


# These match the braking, cornering and following of SUMO's default driver.
LAWFUL_PARAMS = DriverParams(
    cornering_m_s2=5.5,
    slowing_m_s2=4.5,
    straddle=0.0,
    widest_m=0.8,
    apex_m2=0.0,
    look_m=4.0,
    look_s=0.3,
    braking_m_s2=4.5,
    headway_s=1.0,
    standoff_m=2.5,
    passing_per_s=60.0,
    swing_m2=7.0,
)


def derive_expert_params(params: DriverParams, uses_images: bool) -> DriverParams:
    """Return conservative parameters, which leave a margin for an imitating policy's errors.

    With `uses_images`, the cruise speed allows a stop within the range of the image.
    """
    return params._replace(
        cruise_m_s=12.0 if uses_images else params.cruise_m_s,
        cornering_m_s2=min(params.cornering_m_s2, 4.5),
        slowing_m_s2=4.5,
        braking_m_s2=4.0,
        short_m=1.5,
        response_s=0.5,
    )


@jit_kernel
def plan_offset_and_speed(
    geometry: LaneGeometry,
    ego: Row,
    route: Table,
    others: Table,
    aspects: Array,
    params: DriverParams,
    is_rule_compliant: bool,
) -> None:
    """Set `ego.target_offset_m` and `ego.target_m_s`."""
    margins = SafetyMargins(
        params.braking_m_s2,
        params.headway_s,
        params.standoff_m,
        params.clearance_m,
        params.passing_per_s,
        params.foresight_s,
        params.swerve_s,
        params.swing_m2,
    )
    speed = _compute_road_speed_limit(geometry, ego, route, params, is_rule_compliant)
    if is_rule_compliant:
        ego.stop_distance_m = _find_stop_distance_m(geometry, ego, route, others, aspects)
        speed = min(
            speed,
            compute_safe_speed(ego.stop_distance_m - 1, 0.0, params.slowing_m_s2 - 0.5, STEP_S),
        )
    else:
        speed = min(
            speed, compute_red_light_speed_limit(geometry, ego, route, aspects, params.slowing_m_s2)
        )
    _select_offset(geometry, ego, route, others, params, margins, speed)
    is_queueing = (
        is_rule_compliant
        and not geometry.lanes[route[get_station_index(route, ego.along_m)].lane].is_in_junction
    )
    if (
        ego.idle_s > _STALL_TIMEOUT_S
        and ego.time_s > ego.reverse_until_s + _STALL_TIMEOUT_S
        and not is_queueing
    ):
        ego.reverse_until_s = ego.time_s + _REVERSE_S


@jit_kernel
def _select_offset(
    geometry: LaneGeometry,
    ego: Row,
    route: Table,
    others: Table,
    params: DriverParams,
    margins: SafetyMargins,
    speed: float,
) -> None:
    station = route[get_station_index(route, ego.along_m + _compute_lookahead_m(ego, params))]
    lane, (low_m, high_m) = geometry.lanes[station.lane], compute_offset_bounds(ego, route, params)
    preferred_m = (
        params.apex_m2 * station.curvature - params.straddle * lane.side * lane.width_m / 2
    )
    preferred_m, previous_m, best_score = (
        clip_scalar(preferred_m, low_m, high_m),
        ego.target_offset_m,
        -math.inf,
    )
    for candidate in range(2 * _OFFSET_COUNT + 1):
        deviation_m = (candidate + 1) // 2 * _OFFSET_STEP_M
        if speed - _OFFSET_PENALTY_PER_S * deviation_m <= best_score:
            break
        target_offset_m = clip_scalar(
            preferred_m + (deviation_m if candidate % 2 else -deviation_m), low_m, high_m
        )
        allowed_m_s = min(speed, compute_traffic_speed_limit(ego, others, target_offset_m, margins))
        score = (
            allowed_m_s
            - _OFFSET_PENALTY_PER_S * deviation_m
            - _CHANGE_PENALTY_PER_S * abs(target_offset_m - previous_m)
        )
        if score > best_score:
            best_score, ego.target_offset_m, ego.target_m_s = score, target_offset_m, allowed_m_s


@jit_kernel
def compute_offset_bounds(ego: Row, route: Table, params: DriverParams) -> tuple[float, float]:
    """Return the offsets between which the ego stays on the road and can reach the target."""
    low_m, high_m = -params.widest_m, params.widest_m
    for ahead_m in range(0, int(_compute_lookahead_m(ego, params)) + 4, 2):
        station = route[get_station_index(route, ego.along_m + ahead_m)]
        low_m = max(low_m, HALF_WIDTH_M - station.right_m + 0.1 + 5 * abs(station.curvature))
        high_m = min(high_m, station.left_m - HALF_WIDTH_M - 0.1 - 5 * abs(station.curvature))
    max_offset_m = 3.0 + max(ego.route_m - ego.along_m - 20, 0.0) / 10
    return clip_scalar(low_m, -max_offset_m, 0.0), clip_scalar(high_m, 0.0, max_offset_m)


@jit_kernel
def _compute_road_speed_limit(
    geometry: LaneGeometry, ego: Row, route: Table, params: DriverParams, is_rule_compliant: bool
) -> float:
    """Return the speed limit for curves, the target and, if `is_rule_compliant`, lane limits."""
    decel, remaining_m = params.slowing_m_s2, ego.route_m - ego.along_m
    lag_m, min_speed_squared = ego.speed_m_s * params.response_s, params.cruise_m_s**2
    for index in range(get_station_index(route, ego.along_m), len(route), 2):
        braking_term = 2 * decel * max(index - ego.along_m - lag_m, 0.0)
        if braking_term > min_speed_squared:
            break
        station = route[index]
        radius_m = max(1 - station.curvature * ego.offset_m, 0.5) / max(
            abs(station.curvature), 1e-4
        )
        min_speed_squared = min(min_speed_squared, params.cornering_m_s2 * radius_m + braking_term)
        if is_rule_compliant:
            min_speed_squared = min(
                min_speed_squared, geometry.lanes[station.lane].speed_m_s ** 2 + braking_term
            )
    stopping_m_s = compute_safe_speed(remaining_m - params.short_m, 0.0, decel, params.response_s)
    return min(math.sqrt(min_speed_squared), max(stopping_m_s, 1.5 * (remaining_m > 0)))


@jit_kernel
def _find_stop_distance_m(
    geometry: LaneGeometry, ego: Row, route: Table, others: Table, aspects: Array
) -> float:
    """Return the distance to the first stop line at which the rules require a stop."""
    front_m = ego.along_m + HALF_LENGTH_M
    line = find_next_stop_line(route, front_m)
    while line != NONE and line < front_m + SENSING_RANGE_M:
        aspect, distance_m = get_stop_line_aspect(geometry, aspects, route[line]), line - front_m
        must_stop = is_red(aspect)
        if ego.speed_m_s**2 < 2 * _YELLOW_DECEL_M_S2 * distance_m and not must_stop:
            must_stop = is_yellow(aspect) or not (
                has_priority(aspect) or _has_gap(geometry, ego, route[line], distance_m, others)
            )
        if must_stop:
            return distance_m
        line = find_next_stop_line(route, line)
    return math.inf


@jit_kernel
def _has_gap(geometry: LaneGeometry, ego: Row, line: Row, distance_m: float, others: Table) -> bool:
    link = geometry.links[line.link]
    required_gap_s = (
        _CRITICAL_GAP_S + distance_m / max(ego.speed_m_s, 5.0) - min(ego.speed_m_s / 6, 1.5)
    )
    for other in others:
        lane = geometry.lanes[other.lane]
        to_line_m = (lane.length_m - other.position_m) * (not lane.is_in_junction)
        if other.speed_m_s > 0.3 and to_line_m < max(other.speed_m_s, 3.0) * required_gap_s:
            for index in range(link.first_priority_lane, link.end_priority_lane):
                if geometry.priority_lanes[index] == other.lane:
                    return False
    return True


@jit_kernel
def _compute_lookahead_m(ego: Row, params: DriverParams) -> float:
    return params.look_m + params.look_s * abs(ego.speed_m_s)


@jit_kernel
def compute_steering(ego: Row, route: Table, params: DriverParams, target_offset_m: float) -> float:
    x, y = get_route_point(
        route, ego.along_m - WHEELBASE_M / 2 + _compute_lookahead_m(ego, params), target_offset_m
    )
    ahead_m, left_m = to_local_frame(ego, x, y)
    curvature = 2 * left_m / ((ahead_m + WHEELBASE_M / 2) ** 2 + left_m**2 + 1e-6)
    return clip_scalar(
        -math.atan(curvature * WHEELBASE_M) / compute_max_wheel_angle(ego.speed_m_s), -1.0, 1.0
    )


@jit_kernel
def compute_pursuit_controls(
    ego: Row, route: Table, params: DriverParams, target_offset_m: float, speed: float
) -> tuple[float, float, bool]:
    """Return the pedal, steer and reverse gear that track `target_offset_m` and `speed`."""
    steer = compute_steering(ego, route, params, target_offset_m)
    if ego.time_s < ego.reverse_until_s:
        accel = (_REVERSE_M_S + ego.speed_m_s) / params.response_s
        steer_sign = (
            int(ego.reverse_until_s / (_REVERSE_S + _STALL_TIMEOUT_S)) % 3 - 1
        )  # differs between attempts
        return compute_pedal(ego.speed_m_s, accel), 0.6 * steer_sign, True
    if ego.speed_m_s < 0:
        return -1.0, steer, False
    return compute_pedal(ego.speed_m_s, (speed - ego.speed_m_s) / params.response_s), steer, False
