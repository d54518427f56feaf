"""Other drivers' reactions to the ego. Each backend applies the commands to its own traffic.

A driver who hears the siren pulls over after a reaction time, slows down, and stays out of
junctions. With or without a siren, a driver who can still stop neither hits the ego nor turns
across its path.
"""

import math

from rightofway.jit.decorators import jit_kernel
from rightofway.jit.records import Row, Table
from rightofway.tasks.driving.geometry.crossing_paths import (
    BRAKING_M_S2,
    PATH_SPACING_M,
    compute_path_conflict,
    compute_stopping_distance_m,
    predict_pose,
)
from rightofway.tasks.driving.geometry.lane_geometry import LaneGeometry, to_local_frame
from rightofway.tasks.driving.runtime.sensing import compute_lateral_gap_m
from rightofway.tasks.driving.simulation.dynamics import (
    BRAKE_M_S2,
    HALF_LENGTH_M,
    clip_scalar,
    compute_clearance_m,
    get_pose,
    is_within_margin,
)
from rightofway.tasks.driving.simulation.scene import STEP_S, UNLIMITED_M_S

SIREN_RANGE_M = 60.0
_REACTION_S = 0.5, 1.5  # minimum and maximum
_CRAWL_M_S, _YIELD_DECEL_M_S2, _MAX_DECEL_M_S2 = 4.0, 3.0, 4.5
_LATERAL_M_S, _SHOULDER_M, _SIDE_MARGIN_M = 0.8, 0.3, 1.0
_MAX_SHIFTED_LENGTH_M = 20.0  # a longer vehicle is a tram
_YIELD_TIMEOUT_S, _PROCEED_S = 2.0, 6.0  # when the ego is stationary
_LEADER_RANGE_M, _BLOCKING_S = 20.0, 1.0
_NO_LANE_CHANGE_M, _PASSING_M = 30.0, 9.0
_MIN_GAP_M, _SAFE_GAP_M, _STANDOFF_M = 0.15, 0.5, 1.5
_FIRST_STRIDE_M, _MAX_STRIDE_M = 0.3, 2.5


@jit_kernel
def update_driver_response(
    geometry: LaneGeometry, ego: Row, route: Table, other: Row, driver: Row, has_siren: bool
) -> None:
    """Set the commands in `driver` for the next step."""
    ahead_m, left_m = to_local_frame(ego, other.x, other.y)
    distance_m, lane = math.sqrt(ahead_m**2 + left_m**2), geometry.lanes[other.lane]
    is_new = driver.last_detected_step != ego.step
    if is_new:
        driver.shift_m = driver.siren_heard_s = driver.proceed_until_s = 0.0
    driver.last_detected_step = ego.step + 1
    hears_siren = (
        has_siren and distance_m < SIREN_RANGE_M and ahead_m > -HALF_LENGTH_M - other.length_m
    )
    driver.siren_heard_s = (driver.siren_heard_s + STEP_S) * hears_siren
    reaction_quantile = other.driver * 0.618034 % 1  # uniform over the drivers
    is_yielding = driver.siren_heard_s > _REACTION_S[0] + reaction_quantile * (
        _REACTION_S[1] - _REACTION_S[0]
    )
    is_blocking = _update_lateral_shift(geometry, ego, other, driver, is_yielding, distance_m)
    # If stopping does not let the ego pass, proceed to clear its path.
    if is_yielding and (is_blocking or ego.idle_s > _YIELD_TIMEOUT_S):
        driver.proceed_until_s = ego.time_s + (_BLOCKING_S if is_blocking else _PROCEED_S)
    driver.keeps_lane = hears_siren or distance_m < _NO_LANE_CHANGE_M
    driver.speed_cap_m_s = _compute_collision_speed_limit(geometry, ego, other, driver, distance_m)
    # At a greater distance, a new vehicle has only entered the sensing range.
    driver.is_removed = (
        is_new and distance_m < SIREN_RANGE_M and _is_unavoidable(ego, other, driver)
    )
    free_m = compute_path_conflict(geometry, ego, route, other, driver.shift_m)
    if ego.time_s >= driver.proceed_until_s:
        driver.speed_cap_m_s = min(
            driver.speed_cap_m_s, _compute_path_speed_limit(ego, other, free_m)
        )
        if is_yielding:
            driver.speed_cap_m_s = min(driver.speed_cap_m_s, _compute_yield_speed(ego, other, lane))


@jit_kernel
def _update_lateral_shift(
    geometry: LaneGeometry, ego: Row, other: Row, driver: Row, is_yielding: bool, distance_m: float
) -> bool:
    """Shift `other` aside or back. Return True if it is fully shifted and still blocks the ego."""
    lane, is_same_direction = (
        geometry.lanes[other.lane],
        ego.cos * other.cos + ego.sin * other.sin > 0.7,
    )
    # An oncoming vehicle in an offside lane would shift into the ego's path.
    should_shift = is_yielding and (is_same_direction or (lane.side > 0) == geometry.is_lefthand)
    available_m = max((lane.width_m - other.width_m) / 2 + _SHOULDER_M, 0.0)
    target_shift_m = (
        lane.side * available_m * (should_shift and other.length_m < _MAX_SHIFTED_LENGTH_M)
    )
    shift_m = clip_scalar(
        target_shift_m - driver.shift_m, -_LATERAL_M_S * STEP_S, _LATERAL_M_S * STEP_S
    )
    if not _is_shift_blocked(ego, other, shift_m, distance_m):
        driver.shift_m += shift_m
    is_leader = is_same_direction and 0 < other.near_m < _LEADER_RANGE_M
    return is_leader and shift_m == 0 and compute_lateral_gap_m(other, ego.offset_m) < _MIN_GAP_M


@jit_kernel
def _compute_path_speed_limit(ego: Row, other: Row, free_m: float) -> float:
    """Return the speed to stop before the ego's path, unless `other` is in it or cannot stop."""
    can_stop = other.speed_m_s**2 <= 2 * _MAX_DECEL_M_S2 * (free_m + 2 * PATH_SPACING_M)
    is_clear = free_m >= 0 or compute_lateral_gap_m(other, ego.offset_m) > 0
    return _compute_stopping_speed(free_m, BRAKING_M_S2) if can_stop and is_clear else UNLIMITED_M_S


@jit_kernel
def _is_unavoidable(ego: Row, other: Row, driver: Row) -> bool:
    """Return whether the simulator inserted `other` where a collision is unavoidable."""
    speed = abs(ego.speed_m_s)
    required_m = speed * (2 * STEP_S + speed / (2 * BRAKE_M_S2)) + compute_stopping_distance_m(
        max(-other.longitudinal_speed_m_s, 0)
    )
    return driver.speed_cap_m_s < other.speed_m_s or (
        compute_lateral_gap_m(other, ego.offset_m) < _SAFE_GAP_M
        and other.near_m < HALF_LENGTH_M + _STANDOFF_M + required_m
        and other.far_m
        > -HALF_LENGTH_M - _STANDOFF_M - compute_stopping_distance_m(other.speed_m_s)
    )


@jit_kernel
def _is_shift_blocked(ego: Row, other: Row, shift_m: float, distance_m: float) -> bool:
    """Return whether `shift_m` moves `other` towards an ego that is directly beside it."""
    left_m = to_local_frame(other, ego.x, ego.y)[1]
    return (
        distance_m < HALF_LENGTH_M + other.length_m / 2 + 3
        and shift_m * left_m > 0
        and is_within_margin(get_pose(ego, 0.0), get_pose(other, 0.0), other, _SIDE_MARGIN_M)
    )


@jit_kernel
def _compute_yield_speed(ego: Row, other: Row, lane: Row) -> float:
    """Return the speed to stop while being passed, clear a junction, or approach one slowly."""
    speed = other.speed_m_s - _YIELD_DECEL_M_S2 * STEP_S
    if (
        other.near_m < _PASSING_M
        and 0 < compute_lateral_gap_m(other, ego.offset_m) < _PASSING_M / 3
    ):
        return max(speed, 0.0)
    if lane.is_in_junction:
        return UNLIMITED_M_S
    speed = max(speed, _CRAWL_M_S)
    to_line_m = lane.length_m - other.position_m
    if lane.has_stop_line and other.speed_m_s**2 <= 2 * BRAKING_M_S2 * to_line_m:
        return min(speed, _compute_stopping_speed(to_line_m - 1.0, _YIELD_DECEL_M_S2))
    return speed


@jit_kernel
def _compute_stopping_speed(available_m: float, decel: float) -> float:
    lag_m_s = decel * STEP_S
    return math.sqrt(lag_m_s**2 + 2 * decel * max(available_m, 0.0)) - lag_m_s


@jit_kernel
def _compute_collision_speed_limit(
    geometry: LaneGeometry, ego: Row, other: Row, driver: Row, distance_m: float
) -> float:
    """Sweep the footprint of `other` along its path, in growing strides, until it meets the ego."""
    horizon_m = _STANDOFF_M + compute_stopping_distance_m(other.speed_m_s + 1)
    if distance_m > horizon_m + other.length_m / 2 + HALF_LENGTH_M + 1:
        return UNLIMITED_M_S
    ego_pose, margin_m, clear_m, stride_m = (
        get_pose(ego, 0.0),
        compute_clearance_m(ego, other),
        0.0,
        _FIRST_STRIDE_M,
    )
    while clear_m < horizon_m:
        other_pose = predict_pose(geometry, other, clear_m + stride_m, driver.shift_m)
        if is_within_margin(ego_pose, other_pose, other, margin_m):
            receding_m_s = max(ego.speed_m_s * (ego.cos * other.cos + ego.sin * other.sin), 0.0)
            available_m = clear_m - _STANDOFF_M + receding_m_s**2 / (4 * BRAKING_M_S2)
            return _compute_stopping_speed(available_m, BRAKING_M_S2)
        clear_m, stride_m = clear_m + stride_m, min(1.5 * stride_m, _MAX_STRIDE_M)
    return UNLIMITED_M_S
