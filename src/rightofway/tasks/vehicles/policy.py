"""The default policy: a linear acceleration, and a linear score for each adjacent lane.

Each vehicle uses only its own sensors and state. The road's length is not an input.
"""

import numpy as np

from rightofway.engine.fleet import AHEAD, BEHIND, SENSOR_RANGE_M
from rightofway.jit.decorators import jit_kernel
from rightofway.jit.records import Array, Row, Table
from rightofway.tasks.vehicles.baselines import compute_anticipated_speed
from rightofway.tasks.vehicles.safety import (
    MIN_LANE_CHANGE_INTERVAL_S,
    can_change_lane,
    compute_max_safe_speed,
)

SPEED_FEATURE_COUNT, LANE_FEATURE_COUNT = 10, 10
INDICATOR_THRESHOLD, GAP_ALIGNMENT_DECEL, YIELD_DECEL = (
    SPEED_FEATURE_COUNT + 2 * LANE_FEATURE_COUNT + offset for offset in range(3)
)
WEIGHT_COUNT = YIELD_DECEL + 1
_NOMINAL_DESIRED_SPEED_M_S = 30.0
_SAFE_SPEED_MARGIN_M_S = 0.3  # below the safe speed behind an adjacent leader
_MAX_SPEED_DEFICIT_M_S = 3.0  # below that leader's speed, while aligning with a gap or yielding
_LANE_CHANGE_PENALTY_S = 30.0  # over which the penalty for a recent lane change decays

# Acceleration in m/s² per unit of: bias, the leader's relative speed, the excess gap up to 5 m, the
# excess gap beyond, the speed below the recent and the long-term means, the follower's relative
# speed and excess gap, the speed below the desired one, and that above the slower adjacent lane.
_AGGRESSIVE_SPEED_WEIGHTS = 0.5, 0.3, 0.3, 0.1, 0.0, 0.0, 0.0, 0.0, 0.2, 0.0
_SMOOTHING_SPEED_WEIGHTS = 0.0, 0.1, 0.15, 0.15, 0.0, 1.5, 0.0, 0.0, 0.0, 0.0
_SPEED_SCALES = 0.1, 0.2, 0.05, 0.05, 0.2, 0.2, 0.2, 0.02, 0.005, 0.02
# Lane score per unit of: bias, the speed gain, the new leader's relative speed, the gaps ahead and
# behind, the new follower's relative speed, the desired speed, its excess over the lane's mean
# speed, obstructing a follower, and a recent lane change.
_GREEDY_LANE_WEIGHTS = -1.0, 1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, -1.0
_KEEP_RIGHT_WEIGHTS = -1.5, 0.0, 0.0, 0.0, 0.0, 0.0, -1.0, 0.0, 1.5, -1.0
_OVERTAKING_WEIGHTS = -0.5, 0.3, 0.0, 0.5, 0.5, 0.0, 0.7, 0.0, -1.0, -1.0
# The score above which a vehicle indicates and waits for a gap, the deceleration to align with a
# gap, and the deceleration to open one for another vehicle.
_COOPERATION_WEIGHTS = 1.0, 1.0, 1.0
WEIGHT_SCALES = np.concatenate([_SPEED_SCALES, np.ones(2 * LANE_FEATURE_COUNT), np.full(3, 0.5)])


def list_initial_weights() -> list[Array]:
    """Return the candidate initial weights. Training starts from the one with the lowest cost."""
    lane_weights = (
        (_KEEP_RIGHT_WEIGHTS, _OVERTAKING_WEIGHTS),
        (_GREEDY_LANE_WEIGHTS, _GREEDY_LANE_WEIGHTS),
    )
    return [
        np.concatenate([speed_weights, *side_weights, _COOPERATION_WEIGHTS])
        for speed_weights in (_AGGRESSIVE_SPEED_WEIGHTS, _SMOOTHING_SPEED_WEIGHTS)
        for side_weights in lane_weights
    ]


@jit_kernel
def compute_target_speed(
    weights: Array, vehicle: Row, vehicle_state: Row, neighbours: Table, side: int, step_s: float
) -> float:
    target_speed = (
        vehicle.speed_m_s
        + _compute_acceleration(weights, vehicle, vehicle_state, neighbours) * step_s
    )
    for adjacent_side in range(-1, 2, 2):
        leader = neighbours[AHEAD + 2 * adjacent_side]
        if adjacent_side == side or leader.turn_signal == -adjacent_side:
            decel = weights[GAP_ALIGNMENT_DECEL if adjacent_side == side else YIELD_DECEL]
            safe_speed = compute_max_safe_speed(vehicle, leader, step_s) - _SAFE_SPEED_MARGIN_M_S
            decelerated_speed = max(
                vehicle.speed_m_s - decel * step_s, leader.speed_m_s - _MAX_SPEED_DEFICIT_M_S
            )
            target_speed = min(target_speed, max(safe_speed, decelerated_speed))
    return target_speed


@jit_kernel
def _compute_acceleration(
    weights: Array, vehicle: Row, vehicle_state: Row, neighbours: Table
) -> float:
    leader, follower, speed = neighbours[AHEAD], neighbours[BEHIND], vehicle.speed_m_s
    excess_gap_m = leader.gap_m - speed * vehicle.headway_s
    adjacent_speed = min(
        vehicle_state.right_m_s if vehicle.can_change_right else speed,
        vehicle_state.left_m_s if vehicle.can_change_left else speed,
    )
    return (
        weights[0]
        + weights[1] * (leader.speed_m_s - speed)
        + weights[2] * min(excess_gap_m, 5.0)
        + weights[3] * max(excess_gap_m - 5.0, 0.0)
        + weights[4] * (vehicle_state.recent_m_s - speed)
        + weights[5] * (vehicle_state.long_term_m_s - speed)
        + weights[6] * (follower.speed_m_s - speed)
        + weights[7] * min(follower.gap_m - follower.speed_m_s * follower.headway_s, 10.0)
        + weights[8] * (vehicle.desired_speed_m_s - speed)
        + weights[9] * max(speed - adjacent_speed, 0.0)
    )


@jit_kernel
def choose_side(
    weights: Array, vehicle: Row, vehicle_state: Row, neighbours: Table, step_s: float
) -> int:
    best_side, best_score = 0, 0.0
    for side in range(-1, 2, 2):
        has_lane = vehicle.can_change_left if side > 0 else vehicle.can_change_right
        if has_lane and vehicle_state.since_lane_change_s >= MIN_LANE_CHANGE_INTERVAL_S:
            offset = SPEED_FEATURE_COUNT + LANE_FEATURE_COUNT * (side > 0)
            score = _compute_lane_score(
                weights[offset:], vehicle, vehicle_state, neighbours, side, step_s
            )
            if score > best_score and (
                score > weights[INDICATOR_THRESHOLD]
                or can_change_lane(vehicle, vehicle_state, neighbours, side, step_s)
            ):
                best_side, best_score = side, score
    return best_side


@jit_kernel
def _compute_lane_score(
    weights: Array, vehicle: Row, vehicle_state: Row, neighbours: Table, side: int, step_s: float
) -> float:
    leader, follower = neighbours[AHEAD + 2 * side], neighbours[BEHIND + 2 * side]
    current_lane_speed, current_follower = (
        compute_anticipated_speed(vehicle, neighbours[AHEAD], step_s),
        neighbours[BEHIND],
    )
    is_followed = (
        current_follower.gap_m < 1.5 * current_follower.speed_m_s * current_follower.headway_s
    )
    lane_mean_speed = vehicle_state.left_m_s if side > 0 else vehicle_state.right_m_s
    return (
        weights[0]
        + weights[1] * (compute_anticipated_speed(vehicle, leader, step_s) - current_lane_speed) / 2
        + weights[2] * (leader.speed_m_s - vehicle.speed_m_s) / 3
        + weights[3] * (2 * leader.gap_m / SENSOR_RANGE_M - 1)
        + weights[4] * (2 * follower.gap_m / SENSOR_RANGE_M - 1)
        + weights[5] * (follower.speed_m_s - vehicle.speed_m_s) / 3
        + weights[6] * (vehicle.desired_speed_m_s - _NOMINAL_DESIRED_SPEED_M_S) / 2
        + weights[7] * (vehicle.desired_speed_m_s - lane_mean_speed) / 5
        + weights[8] * (is_followed and current_lane_speed >= vehicle.desired_speed_m_s - 0.1)
        + weights[9] * max(1 - vehicle_state.since_lane_change_s / _LANE_CHANGE_PENALTY_S, 0.0)
    )
