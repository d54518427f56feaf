"""The safety layer of a fleet. Under any request, a vehicle:

- exceeds neither its desired speed, nor the speed from which it can stop behind its leader after
  reacting for `headway_s`;
- stays within its type's acceleration and deceleration;
- changes lanes only if it and its new follower then have such gaps, and at most once in
  `MIN_LANE_CHANGE_INTERVAL_S`.
"""

from rightofway.engine.fleet import AHEAD, BEHIND, SENSOR_RANGE_M
from rightofway.engine.twin.car_following import compute_braking_distance, compute_safe_speed
from rightofway.jit.decorators import jit_kernel
from rightofway.jit.records import Row, Table

MIN_LANE_CHANGE_INTERVAL_S = 3.0


@jit_kernel
def compute_max_safe_speed(vehicle: Row, leader: Row, step_s: float) -> float:
    """Return the highest safe speed behind `leader`, which may be on any lane."""
    if leader.gap_m >= SENSOR_RANGE_M:
        return vehicle.desired_speed_m_s
    decel = max(vehicle.decel_m_s2, leader.decel_m_s2)
    stopping_space_m = (leader.gap_m >= 0) * (
        leader.gap_m + compute_braking_distance(leader.speed_m_s, decel, step_s)
    )
    return min(
        compute_safe_speed(stopping_space_m, vehicle.decel_m_s2, vehicle.headway_s, step_s),
        vehicle.desired_speed_m_s,
    )


@jit_kernel
def compute_gap_margin_m(follower: Row, leader: Row, gap_m: float, step_s: float) -> float:
    """Return the excess of `gap_m` over the safe gap. Either row may be a neighbour record."""
    follower_braking_m = compute_braking_distance(follower.speed_m_s, follower.decel_m_s2, step_s)
    decel = max(follower.decel_m_s2, leader.decel_m_s2)
    leader_braking_m = compute_braking_distance(leader.speed_m_s, decel, step_s)
    return gap_m - max(
        follower_braking_m + follower.speed_m_s * follower.headway_s - leader_braking_m, 0.0
    )


@jit_kernel
def can_change_lane(
    vehicle: Row, vehicle_state: Row, neighbours: Table, side: int, step_s: float
) -> bool:
    leader, follower = neighbours[AHEAD + 2 * side], neighbours[BEHIND + 2 * side]
    return (
        (vehicle.can_change_left if side > 0 else vehicle.can_change_right)
        and vehicle_state.since_lane_change_s >= MIN_LANE_CHANGE_INTERVAL_S
        and compute_gap_margin_m(vehicle, leader, leader.gap_m, step_s) >= 0
        and compute_gap_margin_m(follower, vehicle, follower.gap_m, step_s) >= 0
    )


@jit_kernel
def set_safe_command(
    vehicle: Row,
    vehicle_state: Row,
    neighbours: Table,
    target_speed: float,
    side: int,
    step_s: float,
) -> None:
    speed = min(
        vehicle.speed_m_s + vehicle.accel_m_s2 * step_s,
        compute_max_safe_speed(vehicle, neighbours[AHEAD], step_s),
    )
    if target_speed < speed:  # false for NaN
        speed = target_speed
    vehicle.command_m_s = max(speed, vehicle.speed_m_s - vehicle.decel_m_s2 * step_s, 0.0)
    vehicle.lane_change_request = (
        side
        if side != 0 and can_change_lane(vehicle, vehicle_state, neighbours, side, step_s)
        else 0
    )
    vehicle.turn_signal = side - vehicle.lane_change_request
    if vehicle.lane_change_request:
        vehicle_state.since_lane_change_s = 0.0
