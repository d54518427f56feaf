"""Right of way: gap acceptance, keeping junctions clear, and conflicts inside junctions."""

from rightofway.engine.base import (
    HALTING_SPEED_M_S,
    MAJOR_YELLOW,
    RED,
    RED_AMBER,
    STOP_THEN_GO,
    YELLOW,
)
from rightofway.engine.twin.car_following import (
    compute_desired_speed,
    compute_following_speed,
    compute_speed_after_distance,
    compute_stopping_speed,
)
from rightofway.engine.twin.conflicts import DIVERGE, MERGE
from rightofway.engine.twin.lane_lists import (
    find_overhanging_vehicle,
    find_rearmost_vehicle,
    get_length_with_gap,
    get_rear_position,
)
from rightofway.engine.twin.network_model import NetworkModel
from rightofway.engine.twin.state import INFINITY, SimulationState
from rightofway.jit.decorators import jit_kernel
from rightofway.jit.records import NONE, Row

ALL_WAY_STOP, RIGHT_BEFORE_LEFT, _FIRST_LOWER_CASE, _FIRST_UPPER_CASE = b"w=aA"
_TIME_GAP_S = 1.0  # minimum time gap between a minor and a major vehicle
_DEADLOCK_TIMEOUT_S = 10.0  # two vehicles that have both halted this long stop yielding
_TIME_TO_IMPATIENCE_S = 180.0  # waiting time after which foes are expected to brake


@jit_kernel
def has_priority(aspect: int) -> bool:
    return _FIRST_UPPER_CASE <= aspect < _FIRST_LOWER_CASE


@jit_kernel
def is_red(aspect: int) -> bool:
    return (aspect == RED) | (aspect == RED_AMBER)


@jit_kernel
def is_yellow(aspect: int) -> bool:
    return (aspect == YELLOW) | (aspect == MAJOR_YELLOW)


@jit_kernel
def create_link_request(
    model: NetworkModel,
    state: SimulationState,
    index: int,
    lane_route: Row,
    distance_m: float,
    speed: float,
    arrival_m_s: float,
) -> int:
    """Create a request with the vehicle's timing on the next link. Return its index, or NONE.

    Foes do not see the request until `register_link_request` is called.
    """
    counters, vehicle = state.counters[0], state.vehicles[index]
    if counters.request_count == len(state.requests):
        return NONE
    lane = model.lanes[model.lane_routes[lane_route.next].lane]
    link_length_m = model.links[lane_route.link].length_m
    request = state.requests[counters.request_count]
    request.vehicle, request.distance_m, request.arrival_m_s = index, distance_m, arrival_m_s
    request.arrival_s = distance_m / max(speed, arrival_m_s, HALTING_SPEED_M_S)
    request.leaving_m_s = min(
        compute_desired_speed(vehicle, lane),
        compute_speed_after_distance(vehicle, arrival_m_s, link_length_m),
    )
    request.clearing_m = link_length_m + vehicle.length_m
    counters.request_count += 1
    return counters.request_count - 1


@jit_kernel
def register_link_request(state: SimulationState, link: int, request: int) -> None:
    state.requests[request].next = state.first_request[link]
    state.first_request[link] = request


@jit_kernel
def is_gap_acceptable(model: NetworkModel, state: SimulationState, vehicle: Row) -> bool:
    """Whether `vehicle` can cross its `yield_link` without impeding a foe that has priority."""
    link, request = model.links[vehicle.yield_link], state.requests[vehicle.yield_request]
    aspect = state.aspects[link.aspect]
    if aspect in (STOP_THEN_GO, ALL_WAY_STOP) and vehicle.halted_s <= 0:
        return False
    for slot in range(link.first_priority_link, link.end_priority_link):
        priority_link = model.priority_links[slot]
        pedestrian_until_s = (
            state.lanes[model.links[priority_link].to_lane].pedestrian_until_s
            if len(model.walks)
            else 0.0
        )
        if pedestrian_until_s > state.counters[0].time_s + request.arrival_s:
            return False
        index = state.first_request[priority_link]
        while index != NONE:
            foe_request = state.requests[index]
            foe = state.vehicles[foe_request.vehicle]
            has_waited_longer = (
                aspect == ALL_WAY_STOP
                and vehicle.halted_s + 1e-9 * (foe_request.vehicle - request.vehicle) > foe.halted_s
            )
            is_merging = model.links[priority_link].to_lane == link.to_lane
            if (
                foe_request.vehicle != request.vehicle
                and not has_waited_longer
                and min(vehicle.halted_s, foe.halted_s) < _DEADLOCK_TIMEOUT_S
                and _is_blocked_by_foe(vehicle, request, foe, foe_request, is_merging)
            ):
                return False
            index = foe_request.next
    return True


@jit_kernel
def _is_blocked_by_foe(
    vehicle: Row, request: Row, foe: Row, foe_request: Row, is_merging: bool
) -> bool:
    if _compute_leaving_time_s(foe_request) < request.arrival_s:
        is_too_close = request.arrival_s - _compute_leaving_time_s(foe_request) < _TIME_GAP_S
        return is_merging and (
            is_too_close
            or _is_merge_unsafe(foe, foe_request.leaving_m_s, vehicle, request.arrival_m_s)
        )
    arrival_s, arrival_m_s = foe_request.arrival_s, foe_request.arrival_m_s
    if vehicle.halted_s > 0 and request.arrival_s < arrival_s:
        impatience = min(vehicle.halted_s / _TIME_TO_IMPATIENCE_S, 1.0)
        if arrival_m_s**2 < 2 * foe.decel_m_s2 * impatience * foe_request.distance_m:
            arrival_s += 30 * impatience  # the foe can stop, and is assumed to
            arrival_m_s = 0.0
    slowing_s = max(arrival_m_s - request.leaving_m_s, 0.0) / foe.decel_m_s2 if is_merging else 0.0
    if arrival_s > _compute_leaving_time_s(request) + _TIME_GAP_S + slowing_s:
        braked_m_s = max(arrival_m_s**2 - 2 * foe.decel_m_s2 * foe_request.distance_m, 0.0) ** 0.5
        return is_merging and _is_merge_unsafe(vehicle, request.leaving_m_s, foe, braked_m_s)
    return True


@jit_kernel
def _compute_leaving_time_s(request: Row) -> float:
    mean_m_s = max((request.arrival_m_s + request.leaving_m_s) / 2, 1e-3)
    return request.arrival_s + request.clearing_m / mean_m_s


@jit_kernel
def _is_merge_unsafe(leader: Row, leader_m_s: float, follower: Row, follower_m_s: float) -> bool:
    """Whether the follower's braking distance is at least the leader's."""
    return leader_m_s**2 / leader.decel_m_s2 <= follower_m_s**2 / follower.decel_m_s2


@jit_kernel
def has_downstream_space(
    model: NetworkModel, state: SimulationState, vehicle: Row, lane_route: Row, lookahead_m: float
) -> bool:
    """Whether `vehicle` and its leaders fit between the junction and the downstream queue."""
    space_m = -get_length_with_gap(vehicle)
    ahead = vehicle.leader
    while ahead != NONE:
        space_m -= get_length_with_gap(state.vehicles[ahead])
        ahead = state.vehicles[ahead].leader
    while space_m < 0:
        keep_clear = model.links[lane_route.link].keep_clear
        lane_route = model.lane_routes[lane_route.next]
        lane, lane_state = model.lanes[lane_route.lane], state.lanes[lane_route.lane]
        lookahead_m -= lane.length_m
        if keep_clear and lane.is_internal:
            space_m -= lane_state.occupied_m
            continue
        free_m, is_blocked = _compute_space_behind_queue(model, state, lane_route.lane)
        if lane.is_internal or lane_state.last_vehicle != NONE or lane.length_m > vehicle.length_m:
            space_m += free_m
        if is_blocked or (
            lane_route.link >= 0
            and _is_stop_aspect(state.aspects[model.links[lane_route.link].aspect])
        ):
            return space_m >= 0
        if lane_route.link < 0 or (
            lookahead_m < 0 and not lane.is_internal and lane.length_m > vehicle.length_m
        ):
            return True
    return True


@jit_kernel
def _is_stop_aspect(aspect: int) -> bool:
    return is_red(aspect) or is_yellow(aspect)


@jit_kernel
def _compute_space_behind_queue(
    model: NetworkModel, state: SimulationState, lane: int
) -> tuple[float, bool]:
    """Return the free length once the lane's vehicles have closed up, and whether they halt."""
    index, occupied_m = state.lanes[lane].last_vehicle, 0.0
    is_blocked = (
        index != NONE and state.vehicles[index].is_blocked and not model.lanes[lane].is_internal
    )
    while index != NONE:
        other = state.vehicles[index]
        if other.speed_m_s < HALTING_SPEED_M_S:
            return get_rear_position(other) - occupied_m, True
        occupied_m += get_length_with_gap(other)
        index = other.leader
    return model.lanes[lane].length_m - occupied_m, is_blocked


@jit_kernel
def compute_conflict_speed(
    model: NetworkModel, state: SimulationState, index: int, lane_index: int, start_m: float
) -> float:
    """Return the safe speed for the foes of an internal lane that starts `start_m` ahead."""
    lane, vehicle = model.lanes[lane_index], state.vehicles[index]
    occupied_bits = state.junctions[lane.junction]
    speed = INFINITY
    if not occupied_bits & lane.foe_bits:
        return speed
    for conflict_index in range(lane.first_conflict, lane.end_conflict):
        conflict = model.conflicts[conflict_index]
        if not occupied_bits & model.lanes[conflict.foe_lane].junction_bit:
            continue
        if conflict.kind == DIVERGE:
            foe, rear_m = find_rearmost_vehicle(model, state, conflict.foe_lane)
            if (
                foe != NONE
                and foe != index
                and rear_m < conflict.position_m
                and start_m + rear_m > 0
            ):
                gap_m = start_m + rear_m - vehicle.min_gap_m
                speed = min(
                    speed,
                    compute_following_speed(vehicle, state.vehicles[foe], gap_m, model.step_s),
                )
            continue
        foe, rear_m = find_overhanging_vehicle(model, state, conflict.foe_lane)
        next_foe = state.lanes[conflict.foe_lane].first_vehicle
        while foe != NONE or next_foe != NONE:
            if (
                foe != NONE
                and foe != index
                and not _should_ignore_foe(state, vehicle, state.vehicles[foe])
            ):
                speed = min(
                    speed,
                    _compute_avoidance_speed(
                        model, vehicle, state.vehicles[foe], rear_m, conflict, lane, start_m
                    ),
                )
            foe = next_foe
            if foe != NONE:
                rear_m = get_rear_position(state.vehicles[foe])
                next_foe = state.vehicles[foe].follower
    if speed < HALTING_SPEED_M_S:
        vehicle.last_blocked_s = state.counters[0].time_s
    return speed


@jit_kernel
def _should_ignore_foe(state: SimulationState, vehicle: Row, foe: Row) -> bool:
    """Break deadlocks: approximate conflict areas can make a cycle of vehicles block each other."""
    is_foe_blocked = foe.last_blocked_s >= state.counters[0].time_s - 1
    return is_foe_blocked and min(vehicle.halted_s, foe.halted_s) > _DEADLOCK_TIMEOUT_S


@jit_kernel
def _compute_avoidance_speed(
    model: NetworkModel,
    vehicle: Row,
    foe: Row,
    rear_m: float,
    conflict: Row,
    lane: Row,
    start_m: float,
) -> float:
    """Return the safe speed for `foe`. Priority is by `entered_s`, unless `foe` blocks the path."""
    distance_m, foe_distance_m = start_m + conflict.position_m, conflict.foe_position_m - rear_m
    current_lane = model.lanes[vehicle.lane]
    is_inside = current_lane.is_internal and current_lane.junction == lane.junction
    foe_has_priority = not is_inside or foe.entered_s < vehicle.entered_s
    if conflict.kind == MERGE:
        is_foe_behind = is_inside and foe_distance_m - foe.length_m > distance_m + vehicle.length_m
        if is_foe_behind or not (foe_has_priority or distance_m > foe_distance_m):
            return INFINITY
        gap_m = distance_m - foe_distance_m - vehicle.min_gap_m
        if gap_m < 0 and not is_inside:
            return compute_stopping_speed(vehicle, start_m - 0.1, model.step_s)
        return compute_following_speed(vehicle, foe, gap_m, model.step_s)
    clearing_m = foe_distance_m + conflict.foe_width_m
    is_foe_in_conflict_area = foe_distance_m < foe.length_m
    is_foe_halted = foe.speed_m_s < HALTING_SPEED_M_S and foe.halted_s > 0
    if (
        distance_m < 0
        or clearing_m < 0
        or not (is_foe_in_conflict_area or (foe_has_priority and not is_foe_halted))
    ):
        return INFINITY
    stop_distance_m = distance_m - vehicle.min_gap_m
    clearing_s = max(
        (clearing_m + vehicle.min_gap_m) / max(foe.speed_m_s, HALTING_SPEED_M_S), model.step_s
    )
    timed_speed = (
        vehicle.speed_m_s
        + max(2 * (stop_distance_m / clearing_s - vehicle.speed_m_s), 0.0)
        / clearing_s
        * model.step_s
    )
    speed = min(timed_speed, compute_stopping_speed(vehicle, stop_distance_m, model.step_s))
    return max(
        speed, compute_following_speed(vehicle, foe, stop_distance_m - clearing_m, model.step_s)
    )
