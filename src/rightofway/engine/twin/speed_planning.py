"""Plans each vehicle's safe speed for the next step, from the leaders and links ahead."""

from rightofway.engine.base import HALTING_SPEED_M_S
from rightofway.engine.twin.car_following import (
    compute_approach_speed,
    compute_braking_distance,
    compute_desired_speed,
    compute_following_speed,
    compute_speed_after_distance,
    compute_stopping_speed,
)
from rightofway.engine.twin.junctions import (
    RIGHT_BEFORE_LEFT,
    compute_conflict_speed,
    create_link_request,
    has_downstream_space,
    has_priority,
    is_red,
    is_yellow,
    register_link_request,
)
from rightofway.engine.twin.lane_lists import (
    find_overhanging_vehicle,
    find_rearmost_vehicle,
    get_rear_position,
    register_approaching_vehicle,
)
from rightofway.engine.twin.lane_routes import DEAD_END
from rightofway.engine.twin.network_model import NetworkModel
from rightofway.engine.twin.state import INFINITY, SimulationState, sample_uniform
from rightofway.jit.decorators import jit_kernel
from rightofway.jit.records import NONE, Row

_STOP_LINE_GAP_M = 1.0
_GIVE_WAY_GAP_M = 0.1
_REQUEST_HORIZON_S = 8.0  # upper bound on the gap that a minor vehicle needs
_NO_LEADER_GAP_M = 1e4
_OVERHANG_MARGIN_M = 5.0  # for the rear of a vehicle whose front is on the next lane
_GAP_SEARCH_TIMEOUT_S = 2.0
_IDM_EXTRA_LOOKAHEAD_M = 30.0  # the IDM decelerates well before the braking distance


@jit_kernel
def plan_following_speed(model: NetworkModel, state: SimulationState, index: int) -> bool:
    """Plan for the speed limit and the leader. Return whether `plan_lookahead_speed` is needed.

    Most vehicles need only this kernel, so it is branch-free to avoid mispredictions.
    """
    vehicle, step_s = state.vehicles[index], model.step_s
    min_comfortable_speed = vehicle.speed_m_s - vehicle.decel_m_s2 * step_s
    target_speed = max(vehicle.desired_m_s, min_comfortable_speed)
    speed = min(vehicle.speed_m_s + vehicle.accel_m_s2 * step_s, target_speed)
    vehicle.yield_link = NONE
    braking_s = step_s / 2 + vehicle.headway_s + speed / (2 * vehicle.decel_m_s2)
    vehicle.lookahead_m = (
        speed * braking_s + vehicle.min_gap_m + _IDM_EXTRA_LOOKAHEAD_M * vehicle.follows_idm
    )

    leader = state.vehicles[max(vehicle.leader, 0)]
    gap_m = get_rear_position(leader) - vehicle.position_m - vehicle.min_gap_m
    gap_m = _NO_LEADER_GAP_M if vehicle.leader == NONE else gap_m
    vehicle.planned_m_s = min(speed, compute_following_speed(vehicle, leader, gap_m, step_s))
    # A vehicle behind a halted leader cannot leave this lane in this step.
    is_queued = (vehicle.leader != NONE) & (leader.speed_m_s < HALTING_SPEED_M_S)
    lane, to_end_m = model.lanes[vehicle.lane], vehicle.lane_end_m - vehicle.position_m
    is_end_in_range = _is_lane_end_in_range(state, lane, to_end_m, speed, vehicle.lookahead_m)
    vehicle.will_be_blocked = is_queued
    return (is_end_in_range & ~is_queued) | lane.is_internal | (vehicle.stop < vehicle.end_stop)


@jit_kernel
def plan_lookahead_speed(model: NetworkModel, state: SimulationState, index: int) -> None:
    """Reduce `planned_m_s` for junctions, stops and vehicles on downstream lanes."""
    vehicle = state.vehicles[index]
    lane, speed = model.lanes[vehicle.lane], vehicle.planned_m_s
    if vehicle.leader == NONE:
        leader, rear_m = find_overhanging_vehicle(model, state, vehicle.lane)
        if leader != NONE:
            gap_m = rear_m - vehicle.position_m - vehicle.min_gap_m
            speed = min(
                speed, compute_following_speed(vehicle, state.vehicles[leader], gap_m, model.step_s)
            )
    if lane.is_internal:
        speed = min(
            speed, compute_conflict_speed(model, state, index, vehicle.lane, -vehicle.position_m)
        )
    speed = min(speed, _compute_speed_for_stop(model, vehicle, lane, -vehicle.position_m))
    if speed > 0:
        speed = _scan_route_ahead(model, state, index, speed, vehicle.lookahead_m)
    vehicle.planned_m_s = speed


@jit_kernel
def _is_lane_end_in_range(
    state: SimulationState, lane: Row, to_end_m: float, speed: float, lookahead_m: float
) -> bool:
    """Whether the lane end is within `lookahead_m`, or near enough to need a link request."""
    return (to_end_m < lookahead_m + _OVERHANG_MARGIN_M) | (
        (to_end_m < speed * _REQUEST_HORIZON_S) & _has_gap_search(state, lane)
    )


@jit_kernel
def _has_gap_search(state: SimulationState, lane: Row) -> bool:
    return state.gap_search_until_s[lane.junction] >= state.counters[0].time_s


@jit_kernel
def _compute_speed_for_stop(model: NetworkModel, vehicle: Row, lane: Row, start_m: float) -> float:
    """Return the speed for halting at the vehicle's next stop, if that is on the edge of `lane`."""
    if vehicle.stop == vehicle.end_stop or model.stops[vehicle.stop].edge != lane.edge:
        return INFINITY
    return compute_stopping_speed(
        vehicle, start_m + model.stops[vehicle.stop].position_m, model.step_s
    )


@jit_kernel
def _scan_route_ahead(
    model: NetworkModel, state: SimulationState, index: int, speed: float, lookahead_m: float
) -> float:
    """Return the safe speed for each link ahead, up to a blocked link or the end of the range."""
    vehicle, step_s = state.vehicles[index], model.step_s
    lane_route = model.lane_routes[vehicle.lane_route]
    distance_m = model.lanes[lane_route.lane].length_m - vehicle.position_m
    link_speed = speed
    while lane_route.link >= 0:
        request_index = state.counters[0].request_count
        will_cross, stopping_speed = _approach_link(
            model, state, index, lane_route, distance_m, speed, link_speed, lookahead_m
        )
        if not will_cross:
            vehicle.will_be_blocked = True
            return min(speed, stopping_speed)
        lane_route = model.lane_routes[lane_route.next]
        lane = model.lanes[lane_route.lane]
        if distance_m < lookahead_m + _OVERHANG_MARGIN_M:
            register_approaching_vehicle(state, lane_route.lane, index, distance_m)
            traffic_speed = _compute_speed_for_traffic(
                model, state, index, lane_route.lane, distance_m
            )
            speed = min(
                speed,
                traffic_speed,
                _compute_speed_for_limit(model, vehicle, lane, distance_m, speed),
            )
            # leaders also limit the leaving speed
            if request_index < state.counters[0].request_count:
                request = state.requests[request_index]
                request.leaving_m_s = min(request.leaving_m_s, traffic_speed)
        elif not lane.is_internal and (
            distance_m > lookahead_m + 2 * speed or not _has_gap_search(state, lane)
        ):
            return speed
        distance_m += lane.length_m
        # The range is extended on an internal lane, to reach the junction's exit.
        range_m = lookahead_m + 2 * speed * lane.is_internal
        if speed <= 0 or not _is_lane_end_in_range(state, lane, distance_m, speed, range_m):
            return speed
        link_speed = min(
            compute_speed_after_distance(vehicle, speed, lane.length_m),
            compute_desired_speed(vehicle, lane),
        )
    if lane_route.link == DEAD_END:
        vehicle.will_be_blocked = True
        return min(speed, compute_stopping_speed(vehicle, distance_m - _GIVE_WAY_GAP_M, step_s))
    return speed


@jit_kernel
def _compute_speed_for_limit(
    model: NetworkModel, vehicle: Row, lane: Row, start_m: float, speed: float
) -> float:
    limit = compute_desired_speed(vehicle, lane)
    if limit >= speed:
        return speed
    min_comfortable_speed = vehicle.speed_m_s - vehicle.decel_m_s2 * model.step_s
    return max(compute_approach_speed(vehicle, start_m, limit, model.step_s), min_comfortable_speed)


@jit_kernel
def _compute_speed_for_traffic(
    model: NetworkModel, state: SimulationState, index: int, lane: int, start_m: float
) -> float:
    """Return the safe speed for the leader, stop and foes of `lane`, which starts at `start_m`."""
    vehicle = state.vehicles[index]
    speed = _compute_speed_behind_rearmost(model, state, index, lane, start_m)
    speed = min(speed, _compute_speed_for_stop(model, vehicle, model.lanes[lane], start_m))
    if model.lanes[lane].is_internal:
        conflict_speed = compute_conflict_speed(model, state, index, lane, start_m)
        if conflict_speed < speed:  # foes never prevent driving up to the stop line
            stop_line_speed = _compute_stop_line_speed(
                vehicle, start_m, _STOP_LINE_GAP_M, model.step_s
            )
            speed = min(speed, max(conflict_speed, stop_line_speed))
    return speed


@jit_kernel
def _compute_stop_line_speed(
    vehicle: Row, distance_m: float, margin_m: float, step_s: float
) -> float:
    """Return the speed to stop `margin_m` before a line, or with the largest feasible margin."""
    spare_m = distance_m - compute_braking_distance(vehicle.speed_m_s, vehicle.decel_m_s2, step_s)
    return compute_stopping_speed(
        vehicle, distance_m - (min(margin_m, spare_m) if spare_m >= 0 else margin_m), step_s
    )


@jit_kernel
def _compute_speed_behind_rearmost(
    model: NetworkModel, state: SimulationState, index: int, lane: int, start_m: float
) -> float:
    vehicle = state.vehicles[index]
    leader, rear_m = find_rearmost_vehicle(model, state, lane)
    if start_m + rear_m > vehicle.lookahead_m or leader == index:
        return INFINITY
    gap_m = start_m + rear_m - vehicle.min_gap_m
    if gap_m < 0 and start_m + rear_m < 0:  # the leader merged from the side: stop before the lane
        return compute_stopping_speed(vehicle, start_m - _GIVE_WAY_GAP_M, model.step_s)
    return compute_following_speed(vehicle, state.vehicles[leader], gap_m, model.step_s)


@jit_kernel
def _approach_link(
    model: NetworkModel,
    state: SimulationState,
    index: int,
    lane_route: Row,
    distance_m: float,
    speed: float,
    link_speed: float,
    lookahead_m: float,
) -> tuple[bool, float]:
    """Return whether the vehicle plans to cross the link, and the speed that stops it there."""
    vehicle, link, step_s = state.vehicles[index], model.links[lane_route.link], model.step_s
    aspect = state.aspects[link.aspect]
    is_priority_green = has_priority(aspect) and not is_yellow(aspect)
    lane = model.lanes[lane_route.lane]
    needs_request = link.has_yielding_links and _has_gap_search(state, lane)
    if is_priority_green and not (needs_request or (link.keep_clear and distance_m < lookahead_m)):
        return True, INFINITY
    is_stop_aspect = is_red(aspect) or is_yellow(aspect)
    margin_m = _STOP_LINE_GAP_M if is_stop_aspect or is_priority_green else _GIVE_WAY_GAP_M
    can_stop = distance_m >= compute_braking_distance(vehicle.speed_m_s, vehicle.decel_m_s2, step_s)
    must_keep_clear = (
        link.keep_clear and not lane.is_internal and distance_m < lookahead_m and can_stop
    )
    if (
        is_red(aspect)
        or (is_stop_aspect and can_stop)
        or (
            must_keep_clear
            and not has_downstream_space(
                model, state, vehicle, lane_route, lookahead_m - distance_m
            )
        )
    ):
        return False, _compute_stop_line_speed(vehicle, distance_m, margin_m, step_s)
    must_yield = not (has_priority(aspect) or link.has_waiting_point)
    if not has_priority(aspect):  # makes the vehicles with priority register link requests
        state.gap_search_until_s[lane.junction] = state.counters[0].time_s + _GAP_SEARCH_TIMEOUT_S
    is_view_blocked = must_yield and can_stop and _is_beyond_visibility(state, link, distance_m)
    if is_view_blocked:  # decelerate until within `visibility_m`
        visibility_speed = compute_stopping_speed(vehicle, link.visibility_m, step_s)
        link_speed = min(
            link_speed, compute_speed_after_distance(vehicle, visibility_speed, link.visibility_m)
        )
    stopping_speed = (
        _compute_stop_line_speed(vehicle, distance_m, margin_m, step_s) if must_yield else INFINITY
    )
    needs_gap_check = must_yield and not is_view_blocked and vehicle.yield_link == NONE
    request = NONE
    if needs_gap_check or needs_request:
        request = create_link_request(
            model, state, index, lane_route, distance_m, speed, link_speed
        )
    # A random vehicle withdraws its request, to break a right-before-left deadlock.
    withdraws_request = (
        aspect == RIGHT_BEFORE_LEFT and vehicle.halted_s > 2 and sample_uniform(vehicle) < 0.25
    )
    if request != NONE and not withdraws_request:
        register_link_request(state, lane_route.link, request)
        if needs_gap_check:
            vehicle.yield_link = lane_route.link
            vehicle.yield_request = request
            vehicle.yield_m_s = stopping_speed
            return True, stopping_speed
    return not must_yield, stopping_speed


@jit_kernel
def _is_beyond_visibility(state: SimulationState, link: Row, distance_m: float) -> bool:
    """Whether foes are not yet visible. They always are for a turn from the major road."""
    entry_aspect = state.aspects[link.entry_aspect]
    return distance_m > link.visibility_m and not (
        has_priority(entry_aspect) or is_yellow(entry_aspect)
    )
