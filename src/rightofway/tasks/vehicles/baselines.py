"""The baseline controllers. All of them use `choose_greedy_side` for lane changes."""

from rightofway.engine.fleet import AHEAD, SENSOR_RANGE_M
from rightofway.jit.decorators import jit_kernel
from rightofway.jit.records import Row, Table
from rightofway.tasks.vehicles.safety import can_change_lane, compute_max_safe_speed

_ANTICIPATION_HORIZON_S = 10.0


@jit_kernel
def compute_anticipated_speed(vehicle: Row, leader: Row, step_s: float) -> float:
    """Return the speed that the lane of `leader` allows over `_ANTICIPATION_HORIZON_S`."""
    if leader.gap_m >= SENSOR_RANGE_M:
        return vehicle.desired_speed_m_s
    excess_gap_m = max(leader.gap_m - leader.speed_m_s * vehicle.headway_s, 0.0)
    return min(
        compute_max_safe_speed(vehicle, leader, step_s),
        leader.speed_m_s + excess_gap_m / _ANTICIPATION_HORIZON_S,
    )


@jit_kernel
def choose_greedy_side(
    baseline_params: Row, vehicle: Row, vehicle_state: Row, neighbours: Table, step_s: float
) -> int:
    """Return the side of the fastest safe lane: -1 for right, 1 for left, 0 for the current one."""
    best_side, best_speed = (
        0,
        compute_anticipated_speed(vehicle, neighbours[AHEAD], step_s) + baseline_params.gain_m_s,
    )
    for side in range(-1, 2, 2):
        if can_change_lane(vehicle, vehicle_state, neighbours, side, step_s):
            side_speed = (
                compute_anticipated_speed(vehicle, neighbours[AHEAD + 2 * side], step_s)
                - side * baseline_params.keep_right_m_s
            )
            if side_speed > best_speed:
                best_side, best_speed = side, side_speed
    return best_side


@jit_kernel
def compute_follower_stopper_speed(baseline_params: Row, vehicle: Row, leader: Row) -> float:
    """Stern et al. (2018): the cruise speed, reduced to the leader's and to 0 as the gap closes."""
    gap_m, closing_speed_squared = (
        leader.gap_m + vehicle.min_gap_m,
        min(leader.speed_m_s - vehicle.speed_m_s, 0.0) ** 2,
    )
    stop_m, follow_m, free_m = (
        4.5 + closing_speed_squared / 3.0,
        5.25 + closing_speed_squared / 2.0,
        6.0 + closing_speed_squared / 1.0,
    )
    leader_speed = min(leader.speed_m_s, baseline_params.cruise_m_s)
    if gap_m <= follow_m:
        return leader_speed * max(gap_m - stop_m, 0.0) / (follow_m - stop_m)
    return leader_speed + (baseline_params.cruise_m_s - leader_speed) * min(
        (gap_m - follow_m) / (free_m - follow_m), 1.0
    )


@jit_kernel
def compute_pi_saturation_speed(
    baseline_params: Row, vehicle: Row, vehicle_state: Row, leader: Row
) -> float:
    """Stern et al. (2018): the vehicle's mean speed, plus up to `catch_m_s` to close a long gap."""
    gap_m = leader.gap_m + vehicle.min_gap_m
    target = vehicle_state.long_term_m_s + baseline_params.catch_m_s * min(
        max((gap_m - 7) / (baseline_params.far_m - 7), 0.0), 1.0
    )
    safe_m = max(2 * (vehicle.speed_m_s - leader.speed_m_s), 4.0)
    gap_weight = min(max((gap_m - safe_m) / 2, 0.0), 1.0)
    blend = 1 - gap_weight / 2
    blended_target = gap_weight * target + (1 - gap_weight) * leader.speed_m_s
    return blend * blended_target + (1 - blend) * vehicle.speed_m_s
