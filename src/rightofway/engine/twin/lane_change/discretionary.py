"""Lane choice after SUMO's LC2013: strategic, speed-gain and keep-right changes."""

from rightofway.engine.twin.car_following import (
    compute_desired_speed,
    compute_krauss_speed,
    compute_secure_gap,
)
from rightofway.engine.twin.lane_change.common import (
    LEFT,
    OVERTAKING_SPEED_DELTA_M_S,
    RIGHT,
    apply_speed_advice,
    change_lane,
    compute_leader_range_m,
    find_adjacent_gaps,
    is_change_allowed,
    is_free_flowing,
    is_gap_safe,
    is_route_compatible,
    try_lane_change,
)
from rightofway.engine.twin.lane_change.mandatory import execute_mandatory_change, is_change_urgent
from rightofway.engine.twin.lane_lists import find_leader_gap, get_rear_position
from rightofway.engine.twin.network_model import NetworkModel
from rightofway.engine.twin.state import SimulationState
from rightofway.jit.decorators import jit_kernel
from rightofway.jit.records import NONE, Row

_LEFT_GAIN_THRESHOLD, _RIGHT_GAIN_THRESHOLD, _KEEP_RIGHT_THRESHOLD = 0.2, 2.0, 2.0
_MIN_CONTINUATION_S = 20.0  # a discretionary change needs a target lane that continues this long
# Intervals between discretionary checks. The second applies while `is_change_pending`.
_CHECK_INTERVAL_S, _PENDING_CHECK_INTERVAL_S = 2.0, 1.0
_OBSTACLE_RANGE_M = 100.0  # a leader that is dwelling within this range forces a change
_CLOSING_HORIZON_S = 8.0  # a vehicle changes behind a slower left leader this long before braking


@jit_kernel
def update_lane_choice(model: NetworkModel, state: SimulationState, index: int) -> None:
    vehicle = state.vehicles[index]
    lane_route = model.lane_routes[vehicle.lane_route]
    if vehicle.dwell_until_s > 0:
        return
    now_s, side = state.counters[0].time_s, LEFT if lane_route.best_lane_offset > 0 else RIGHT
    remaining_m = lane_route.continuation_m - vehicle.position_m
    leader = state.vehicles[max(vehicle.leader, 0)]
    is_mandatory = (
        lane_route.best_lane_offset != 0
        and is_change_allowed(lane_route, side)
        and is_change_urgent(model, state, vehicle, lane_route, side)
    )
    if not is_mandatory and vehicle.leader != NONE and leader.dwell_until_s > 0:
        side = LEFT if lane_route.can_change_left else RIGHT
        remaining_m = get_rear_position(leader) - vehicle.position_m
        is_mandatory = (
            model.lanes[lane_route.lane].is_motorway
            and is_change_allowed(lane_route, side)
            and remaining_m < _OBSTACLE_RANGE_M
        )
    if is_mandatory:
        execute_mandatory_change(model, state, index, side, remaining_m)
        return
    if vehicle.is_controlled:
        side, vehicle.lane_change_request = vehicle.lane_change_request, 0
        if (
            side != 0
            and is_change_allowed(lane_route, side)
            and is_route_compatible(model, state, vehicle, side)
        ):
            try_lane_change(model, state, index, side)
        vehicle.next_lane_change_check_s = now_s + _PENDING_CHECK_INTERVAL_S - 1e-6
        return
    _evaluate_lane_changes(model, state, index, lane_route, now_s)


@jit_kernel
def _evaluate_lane_changes(
    model: NetworkModel, state: SimulationState, index: int, lane_route: Row, now_s: float
) -> None:
    vehicle, is_motorway = state.vehicles[index], model.lanes[lane_route.lane].is_motorway
    interval_s = _PENDING_CHECK_INTERVAL_S if vehicle.is_change_pending else _CHECK_INTERVAL_S
    vehicle.lane_change_check_count += 1
    # The incentive to go right accumulates slowly, so motorways check that side less often.
    right_check_period = 2 if is_motorway and vehicle.keep_right_eagerness == 0 else 1
    first_side = LEFT if vehicle.lane_change_check_count & right_check_period - 1 else RIGHT
    current_speed = vehicle.desired_m_s
    leader = NONE
    has_leader_gap = False
    vehicle.is_change_pending = False
    for side in range(first_side, LEFT + 1, 2):
        if not _is_candidate_side(model, state, vehicle, lane_route, side):
            continue
        if not has_leader_gap:
            leader, gap_m = find_leader_gap(
                model,
                state,
                index,
                vehicle.lane_route,
                vehicle.leader,
                compute_leader_range_m(vehicle),
            )
            if leader != NONE:
                current_speed = min(
                    current_speed,
                    _compute_anticipated_speed(model, vehicle, state.vehicles[leader], gap_m),
                )
        has_leader_gap, elapsed_s = True, interval_s * (right_check_period if side == RIGHT else 1)
        if _try_discretionary_change(model, state, index, side, current_speed, leader, elapsed_s):
            break
    vehicle.is_change_pending &= is_motorway
    wait_s = (
        _PENDING_CHECK_INTERVAL_S
        if vehicle.is_change_pending
        else _CHECK_INTERVAL_S * (2 if vehicle.halted_s > 0 else 1)
    )
    vehicle.next_lane_change_check_s = now_s + wait_s - 1e-6


@jit_kernel
def _is_candidate_side(
    model: NetworkModel, state: SimulationState, vehicle: Row, lane_route: Row, side: int
) -> bool:
    if not is_change_allowed(lane_route, side):
        return False
    if lane_route.best_lane_offset * side > 0:
        return True
    target = model.lane_routes[vehicle.lane_route + side]
    if (
        side == RIGHT
        and lane_route.best_lane_offset == 0
        and target.best_lane_offset
        and model.lanes[lane_route.lane].is_motorway
    ):
        return False  # it is an acceleration lane or an exit
    is_long_enough = (
        target.continuation_m - vehicle.position_m >= _MIN_CONTINUATION_S * vehicle.speed_m_s
    )
    return is_long_enough and is_route_compatible(model, state, vehicle, side)


@jit_kernel
def _try_discretionary_change(
    model: NetworkModel,
    state: SimulationState,
    index: int,
    side: int,
    current_speed: float,
    current_leader: int,
    interval_s: float,
) -> bool:
    """Change to `side` if there is an incentive and a safe gap. Return whether it changed.

    `current_speed` and `target_speed` are the anticipated speeds on the current and target lanes.
    """
    vehicle, step_s = state.vehicles[index], model.step_s
    lane_route = model.lane_routes[vehicle.lane_route]
    target_route = model.lane_routes[vehicle.lane_route + side]
    is_towards_best = lane_route.best_lane_offset * side > 0
    is_free_flow = is_free_flowing(model, vehicle)
    target_speed = max_speed = compute_desired_speed(vehicle, model.lanes[target_route.lane])
    if side == LEFT and current_speed >= target_speed and not (is_towards_best or is_free_flow):
        vehicle.speed_gain_probability = min(
            vehicle.speed_gain_probability, vehicle.speed_gain_probability / 2
        )
        return False
    leader, leader_gap_m, follower, follower_gap_m = find_adjacent_gaps(model, state, index, side)
    free_s = (target_route.continuation_m - vehicle.position_m) / max_speed
    must_change_behind = False
    if leader != NONE:
        target_leader = state.vehicles[leader]
        target_speed = min(
            target_speed, _compute_anticipated_speed(model, vehicle, target_leader, leader_gap_m)
        )
        if side == LEFT and is_free_flow:
            no_overtaking_speed, must_change_behind = _limit_right_overtaking(
                model, vehicle, target_leader, leader_gap_m, interval_s
            )
            current_speed = min(current_speed, no_overtaking_speed)
        elif (
            side == RIGHT
            and target_leader.speed_m_s < max_speed
            and vehicle.keep_right_eagerness > 0
        ):
            spare_m = max(
                leader_gap_m
                - compute_secure_gap(
                    vehicle, max_speed, target_leader, target_leader.speed_m_s, step_s
                ),
                0.0,
            )
            free_s = min(free_s, spare_m / (max_speed - target_leader.speed_m_s))
            free_s = free_s if is_free_flow else min(free_s, spare_m / max_speed)
    relative_gain = (target_speed - current_speed) / max(target_speed, 10.0)
    if side == LEFT:
        has_incentive = _update_left_incentive(vehicle, relative_gain, interval_s) and (
            relative_gain > 1e-3 or must_change_behind
        )
    elif current_speed - target_speed > 5 / 3.6:
        vehicle.speed_gain_probability = max(
            vehicle.speed_gain_probability,
            vehicle.speed_gain_probability * _compute_decay_factor(interval_s),
        )
        has_incentive = (
            vehicle.speed_gain_probability * vehicle.speed_gain_eagerness < -_RIGHT_GAIN_THRESHOLD
        )
    else:
        # from the right lane it could not overtake a slower leader
        if is_free_flow and current_leader != NONE:
            speed_deficit = max(max_speed - state.vehicles[current_leader].desired_m_s, 0.0)
            vehicle.speed_gain_probability += speed_deficit / max_speed * interval_s
        speed_limit = model.lanes[lane_route.lane].speed_m_s
        has_incentive = _update_right_incentive(
            vehicle, relative_gain, free_s * speed_limit / max_speed, interval_s
        )
    has_incentive |= (
        is_towards_best and relative_gain >= 0 and vehicle.speed_gain_probability * side > 0
    )
    should_change = (
        has_incentive
        and is_gap_safe(model, state, vehicle, index, leader, leader_gap_m)
        and is_gap_safe(model, state, vehicle, follower, index, follower_gap_m)
    )
    if should_change:
        change_lane(model, state, index, side)
    vehicle.is_change_pending |= has_incentive and is_free_flow and not should_change
    return should_change


@jit_kernel
def _limit_right_overtaking(
    model: NetworkModel, vehicle: Row, left_leader: Row, gap_m: float, interval_s: float
) -> tuple[float, bool]:
    """Advise a speed that does not pass `left_leader`. Return it, and whether braking is near."""
    leader_speed, step_s = left_leader.speed_m_s, model.step_s
    closing_speed = max(
        vehicle.desired_m_s - left_leader.desired_m_s, vehicle.speed_m_s - leader_speed
    )
    if closing_speed <= 0:
        return vehicle.desired_m_s, False
    min_comfortable_speed = vehicle.speed_m_s - vehicle.decel_m_s2 * step_s
    speed = compute_krauss_speed(vehicle, left_leader, gap_m, leader_speed, step_s)
    speed = (
        speed
        if speed >= min_comfortable_speed
        else max(min_comfortable_speed, leader_speed - OVERTAKING_SPEED_DELTA_M_S)
    )
    if vehicle.speed_gain_probability * vehicle.speed_gain_eagerness < _LEFT_GAIN_THRESHOLD:
        speed = max(speed, leader_speed)
    apply_speed_advice(model, vehicle, speed)
    vehicle.is_change_pending = speed < vehicle.speed_m_s
    must_brake_soon = (
        compute_krauss_speed(
            vehicle, left_leader, gap_m - closing_speed * _CLOSING_HORIZON_S, leader_speed, step_s
        )
        < speed
    )
    vehicle.speed_gain_probability += (
        must_brake_soon * closing_speed / vehicle.desired_m_s * interval_s
    )
    return speed, must_brake_soon


@jit_kernel
def _compute_anticipated_speed(
    model: NetworkModel, vehicle: Row, leader: Row, gap_m: float
) -> float:
    """Return the safe speed behind `leader`. Off motorways, its planned acceleration counts."""
    speed = leader.speed_m_s
    speed = speed if model.lanes[vehicle.lane].is_motorway else max(speed, leader.planned_m_s)
    return compute_krauss_speed(vehicle, leader, gap_m, speed, model.step_s)


@jit_kernel
def _compute_decay_factor(interval_s: float) -> float:
    """Return the decay over `interval_s` for a half-life of 1 s."""
    return 1 / (1 << int(interval_s))


@jit_kernel
def _update_left_incentive(vehicle: Row, relative_gain: float, interval_s: float) -> bool:
    """Accumulate or decay `speed_gain_probability`. Return whether it exceeds the threshold."""
    if relative_gain > 0:
        vehicle.speed_gain_probability += relative_gain * interval_s
    elif vehicle.speed_gain_probability > 0:
        vehicle.speed_gain_probability *= (
            _compute_decay_factor(interval_s) if relative_gain < 0 else 1 - 0.19 * interval_s
        )
    return vehicle.speed_gain_probability * vehicle.speed_gain_eagerness > _LEFT_GAIN_THRESHOLD


@jit_kernel
def _update_right_incentive(
    vehicle: Row, relative_gain: float, free_s: float, interval_s: float
) -> bool:
    """Update the speed-gain and keep-right accumulators. Return whether either triggers."""
    if vehicle.speed_gain_probability < 0 or relative_gain > 0:
        vehicle.speed_gain_probability -= relative_gain * interval_s
    acceptance_s = 7 * max(vehicle.speed_m_s, 1.0)
    vehicle.keep_right_probability += (
        _KEEP_RIGHT_THRESHOLD / 5 * min(free_s / acceptance_s, 1.0) * interval_s
    )
    return (
        vehicle.keep_right_probability * vehicle.keep_right_eagerness > _KEEP_RIGHT_THRESHOLD
        or vehicle.speed_gain_probability * vehicle.speed_gain_eagerness < -_RIGHT_GAIN_THRESHOLD
    )
