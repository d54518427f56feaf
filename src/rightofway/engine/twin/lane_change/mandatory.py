"""Lane changes that the route requires, with cooperative speed adjustments to open a gap.

This follows SUMO's LC2013 closely, because merging determines when motorway flow breaks down.
"""

from rightofway.engine.twin.car_following import (
    compute_krauss_speed,
    compute_secure_gap,
    compute_stopping_speed,
)
from rightofway.engine.twin.lane_change.common import (
    LEFT,
    OVERTAKING_SPEED_DELTA_M_S,
    apply_speed_advice,
    change_lane,
    compute_strategic_lookahead_m,
    find_adjacent_gaps,
    is_change_allowed,
    is_free_flowing,
    is_gap_safe,
    is_queue_longer,
    is_route_compatible,
    try_lane_change,
)
from rightofway.engine.twin.lane_lists import get_length_with_gap, get_rear_position
from rightofway.engine.twin.lane_routes import DEAD_END
from rightofway.engine.twin.network_model import NetworkModel
from rightofway.engine.twin.state import INFINITY, SimulationState
from rightofway.jit.decorators import jit_kernel
from rightofway.jit.records import NONE, Row

_FALL_BEHIND_M_S2 = 2.0


@jit_kernel
def is_change_urgent(
    model: NetworkModel, state: SimulationState, vehicle: Row, lane_route: Row, side: int
) -> bool:
    """Whether the lane's continuation, less the queue on the best lane, is within the lookahead."""
    spare_m = (
        lane_route.continuation_m
        - vehicle.position_m
        - abs(lane_route.best_lane_offset) * compute_strategic_lookahead_m(vehicle, side)
    )
    best_route = model.lane_routes[vehicle.lane_route + lane_route.best_lane_offset]
    start_m = -INFINITY if model.lanes[lane_route.lane].is_motorway else vehicle.position_m
    return is_queue_longer(model, state, best_route, start_m, spare_m)


@jit_kernel
def execute_mandatory_change(
    model: NetworkModel, state: SimulationState, index: int, side: int, remaining_m: float
) -> None:
    """Change to `side`, or adjust speeds to open a gap. The lane is usable for `remaining_m`."""
    vehicle = state.vehicles[index]
    leader, leader_gap_m, follower, follower_gap_m = find_adjacent_gaps(model, state, index, side)
    is_leader_gap_safe = is_gap_safe(model, state, vehicle, index, leader, leader_gap_m)
    is_follower_gap_safe = is_gap_safe(model, state, vehicle, follower, index, follower_gap_m)
    if is_leader_gap_safe and is_follower_gap_safe:
        change_lane(model, state, index, side)
        return
    blocker = follower if is_leader_gap_safe else leader
    if _is_deadlocked(model, state, vehicle, state.vehicles[blocker], side):
        _swap_lanes(model, state, index, blocker, side)
        return
    change_count = max(abs(model.lane_routes[vehicle.lane_route].best_lane_offset), 1)
    remaining_s = max(
        remaining_m / max(vehicle.lookahead_speed_m_s, 1.0) / change_count / 2, model.step_s
    )
    speed = min(vehicle.speed_m_s, compute_stopping_speed(vehicle, remaining_m, model.step_s))
    vehicle.is_dawdle_reduced = True
    # A halted vehicle whose rear is still in a junction does not fall back, which would block it.
    if leader != NONE and not (get_rear_position(vehicle) < 0 and vehicle.halted_s > 0):
        other = state.vehicles[leader]
        if not is_leader_gap_safe and _can_overtake(
            model, vehicle, other, side, leader_gap_m, speed, remaining_m, remaining_s
        ):
            apply_speed_advice(model, other, other.speed_m_s)
            return
        other.is_dawdle_reduced |= not is_leader_gap_safe
        speed = _brake_behind_leader(
            model, vehicle, other, leader_gap_m, is_leader_gap_safe, speed, remaining_s
        )
    if follower == NONE:
        return
    other = state.vehicles[follower]
    if is_follower_gap_safe:
        apply_speed_advice(
            model, other, _compute_cooperative_speed(model, other, vehicle, follower_gap_m, speed)
        )
    else:
        _request_follower_gap(model, vehicle, other, side, follower_gap_m, speed, remaining_s)
        _try_cooperative_change(model, state, follower, side)


@jit_kernel
def _can_overtake(
    model: NetworkModel,
    vehicle: Row,
    leader: Row,
    side: int,
    gap_m: float,
    speed: float,
    remaining_m: float,
    remaining_s: float,
) -> bool:
    speed_delta = speed - leader.speed_m_s
    overtaking_m = gap_m + get_length_with_gap(leader) + get_length_with_gap(vehicle)
    overtaking_m += compute_secure_gap(
        leader, leader.speed_m_s, vehicle, vehicle.speed_m_s, model.step_s
    )
    is_allowed = side != LEFT or not is_free_flowing(model, vehicle)
    available_m = remaining_m - vehicle.speed_m_s * (
        1 + vehicle.speed_m_s / (2 * vehicle.decel_m_s2)
    )
    return (
        is_allowed
        and speed_delta > 0
        and overtaking_m < min(available_m, speed_delta * remaining_s)
    )


@jit_kernel
def _brake_behind_leader(
    model: NetworkModel,
    vehicle: Row,
    leader: Row,
    gap_m: float,
    is_leader_gap_safe: bool,
    speed: float,
    remaining_s: float,
) -> float:
    """Advise `vehicle` to fall behind `leader`. Return its new planned speed."""
    step_s, current_speed = model.step_s, vehicle.speed_m_s
    leader_speed = leader.speed_m_s - max(step_s, -leader.speed_change_m_s)
    gap_m += (leader_speed - speed) * step_s
    target_speed = compute_krauss_speed(vehicle, leader, gap_m, max(leader_speed, 0.0), step_s)
    target_speed = max(target_speed, current_speed - vehicle.decel_m_s2 * step_s)
    if not is_leader_gap_safe and target_speed < current_speed:
        decel = min(
            max((current_speed - target_speed) / remaining_s, _FALL_BEHIND_M_S2), vehicle.decel_m_s2
        )
        target_speed = min(max(current_speed - decel * step_s, 0.0), speed)
    apply_speed_advice(model, vehicle, target_speed)
    return min(target_speed, speed)


@jit_kernel
def _compute_cooperative_speed(
    model: NetworkModel, follower: Row, vehicle: Row, gap_m: float, speed: float
) -> float:
    step_s = model.step_s
    first_step_speed = compute_krauss_speed(
        follower, vehicle, gap_m + speed * step_s, speed, step_s
    )
    return compute_krauss_speed(
        follower, vehicle, gap_m + (speed - first_step_speed) * step_s, speed, step_s
    )


@jit_kernel
def _request_follower_gap(
    model: NetworkModel,
    vehicle: Row,
    follower: Row,
    side: int,
    gap_m: float,
    speed: float,
    remaining_s: float,
) -> None:
    """Advise `follower` to slow down if that opens the gap in time, and otherwise to overtake."""
    step_s, follower_speed = model.step_s, follower.speed_m_s
    if speed - follower_speed >= OVERTAKING_SPEED_DELTA_M_S:
        gap_deficit_m = compute_secure_gap(follower, follower_speed, vehicle, speed, step_s) - gap_m
        if gap_deficit_m < (speed - follower_speed) * remaining_s:
            apply_speed_advice(model, follower, speed - OVERTAKING_SPEED_DELTA_M_S)
            return
    reduced_speed = max(follower_speed - follower.decel_m_s2 / 2 * step_s, 0.0)
    speed_after_1_s = max(follower_speed - follower.decel_m_s2 / 2, 0.0)
    opening_speed = speed - speed_after_1_s
    secure_m = compute_secure_gap(follower, speed_after_1_s, vehicle, speed, step_s)
    if gap_m + opening_speed > 0 and gap_m + opening_speed >= secure_m:
        apply_speed_advice(
            model,
            follower,
            max(_compute_cooperative_speed(model, follower, vehicle, gap_m, speed), reduced_speed),
        )
    elif (opening_speed > 0 and opening_speed * remaining_s > secure_m - gap_m - opening_speed) or (
        side != LEFT and is_free_flowing(model, follower)
    ):
        apply_speed_advice(model, follower, reduced_speed)
    else:
        overtaking_speed = max(follower_speed, vehicle.speed_m_s + OVERTAKING_SPEED_DELTA_M_S)
        apply_speed_advice(model, follower, overtaking_speed)
        overtaking_m = gap_m + get_length_with_gap(vehicle) + follower.length_m
        overtaking_m += compute_secure_gap(vehicle, speed, follower, overtaking_speed, step_s)
        min_comfortable_speed = vehicle.speed_m_s - vehicle.decel_m_s2 * step_s
        apply_speed_advice(
            model,
            vehicle,
            max(
                overtaking_speed - max(overtaking_m, 0.0) / remaining_s, min_comfortable_speed, 0.0
            ),
        )


@jit_kernel
def _try_cooperative_change(
    model: NetworkModel, state: SimulationState, index: int, side: int
) -> None:
    """On a motorway, move the blocking vehicle `index` to `side` if the gap is safe."""
    vehicle = state.vehicles[index]
    if (
        model.lanes[vehicle.lane].is_motorway
        and not vehicle.is_controlled
        and is_change_allowed(model.lane_routes[vehicle.lane_route], side)
        and is_route_compatible(model, state, vehicle, side)
    ):
        try_lane_change(model, state, index, side)


@jit_kernel
def _is_deadlocked(
    model: NetworkModel, state: SimulationState, vehicle: Row, other: Row, side: int
) -> bool:
    """Whether both vehicles are halted side by side, each on the lane that the other needs."""
    return (
        min(vehicle.halted_s, other.halted_s) > 1
        and other.lane == model.lane_routes[vehicle.lane_route + side].lane
        and model.lane_routes[other.lane_route].best_lane_offset * side < 0
        and is_change_allowed(model.lane_routes[other.lane_route], -side)
        and DEAD_END
        in (model.lane_routes[vehicle.lane_route].link, model.lane_routes[other.lane_route].link)
    )


@jit_kernel
def _swap_lanes(
    model: NetworkModel, state: SimulationState, index: int, other: int, side: int
) -> None:
    first, second = state.vehicles[index], state.vehicles[other]
    first.position_m, second.position_m = second.position_m, first.position_m
    first.left_neighbour_hint = first.right_neighbour_hint = second.left_neighbour_hint = (
        second.right_neighbour_hint
    ) = NONE
    for is_second in range(2):  # a loop, so that it is compiled once
        change_lane(model, state, other if is_second else index, -side if is_second else side)
