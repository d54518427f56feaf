"""Inserts vehicles when there is space. Until then they wait in a backlog per edge."""

from rightofway.engine.twin.car_following import (
    compute_approach_speed,
    compute_desired_speed,
    compute_krauss_speed,
    compute_safe_speed,
    compute_secure_gap,
)
from rightofway.engine.twin.junctions import has_priority
from rightofway.engine.twin.lane_lists import (
    add_to_lane,
    find_neighbour_gaps,
    find_rearmost_vehicle,
    get_rear_position,
)
from rightofway.engine.twin.lane_routes import ARRIVAL, DEAD_END
from rightofway.engine.twin.network_model import NetworkModel
from rightofway.engine.twin.state import DRIVING, INFINITY, SimulationState, sample_uniform
from rightofway.jit.decorators import jit_kernel
from rightofway.jit.records import NONE, Row
from rightofway.scenario.demand import (
    DEPART_AVERAGE,
    DEPART_BASE,
    DEPART_BEST,
    DEPART_DESIRED,
    DEPART_FIRST,
    DEPART_RANDOM,
    EXTRAPOLATED,
    UNCHECKED,
)

_LOOKAHEAD_M = 80.0
# A vehicle deep in a backlog may depart on a free lane. A periodic full scan finds it.
_DEFAULT_ATTEMPTS, _FULL_SCAN_ATTEMPTS, _FULL_SCAN_INTERVAL_STEPS = 40, 2000, 4
_SPEED_TIME_CONSTANT_S = 100.0  # matches SUMO's mean over the last 180 s
EDGE_SPEED_INTERVAL_S = 20.0


@jit_kernel
def release_due_vehicles(model: NetworkModel, state: SimulationState) -> None:
    """Route each vehicle whose `depart_s` has passed, and append it to its edge's backlog."""
    counters = state.counters[0]
    while counters.released_count < len(state.vehicles):
        index, vehicle = counters.released_count, state.vehicles[counters.released_count]
        if vehicle.depart_s > counters.time_s + 1e-6:
            return
        counters.released_count += 1
        vehicle.lane_route = _select_fastest_route(model, state, vehicle).lane_route
        vehicle.lane = NONE
        edge_index = model.lanes[model.lane_routes[vehicle.lane_route].lane].edge
        edge = state.edges[edge_index]
        if edge.first_pending == NONE:
            edge.first_pending = index
            state.backlog_edges[counters.backlog_edge_count] = edge_index
            counters.backlog_edge_count += 1
        else:
            state.vehicles[edge.last_pending].next_pending = index
        edge.last_pending = index


@jit_kernel
def _select_fastest_route(model: NetworkModel, state: SimulationState, vehicle: Row) -> Row:
    best, best_s = vehicle.first_route, INFINITY
    if vehicle.end_route > best + 1:
        for index in range(vehicle.first_route, vehicle.end_route):
            route = model.routes[index]
            travel_s = route.turn_cost_s
            for edge_slot in range(route.first_edge, route.end_edge):
                edge = model.route_edges[edge_slot]
                length_m = model.lanes[model.edges[edge].first_lane].length_m
                travel_s += length_m / max(state.edges[edge].mean_speed_m_s, 0.01)
            if travel_s < best_s:
                best, best_s = index, travel_s
    return model.routes[best]


@jit_kernel
def update_edge_speeds(model: NetworkModel, state: SimulationState) -> None:
    """Update each edge's moving average of speed, which route choice uses."""
    for index in range(len(model.edges)):
        edge, edge_state = model.edges[index], state.edges[index]
        if not model.lanes[edge.first_lane].is_internal:
            total, count = 0.0, 0
            for lane in range(edge.first_lane, edge.end_lane):
                speed, vehicle_count = _compute_mean_speed(model, state, lane)
                total, count = total + speed * vehicle_count, count + vehicle_count
            edge_state.mean_speed_m_s += (total / count - edge_state.mean_speed_m_s) * (
                EDGE_SPEED_INTERVAL_S / _SPEED_TIME_CONSTANT_S
            )


@jit_kernel
def _compute_mean_speed(
    model: NetworkModel, state: SimulationState, lane: int
) -> tuple[float, int]:
    """Return the mean speed and vehicle count. An empty lane counts as one vehicle at the limit."""
    index, total, count = state.lanes[lane].last_vehicle, 0.0, 0
    while index != NONE:
        total, count = total + state.vehicles[index].speed_m_s, count + 1
        index = state.vehicles[index].leader
    return (total / count, count) if count else (model.lanes[lane].speed_m_s, 1)


@jit_kernel
def insert_backlog(model: NetworkModel, state: SimulationState) -> None:
    counters, remaining_count = state.counters[0], 0
    for slot in range(counters.backlog_edge_count):
        edge = state.edges[state.backlog_edges[slot]]
        index, previous = edge.first_pending, NONE
        for _ in range(
            _DEFAULT_ATTEMPTS if counters.step % _FULL_SCAN_INTERVAL_STEPS else _FULL_SCAN_ATTEMPTS
        ):
            next_index = state.vehicles[index].next_pending
            if not _try_insertion(model, state, index):
                previous = index
            elif previous == NONE:
                edge.first_pending = next_index
            else:
                state.vehicles[previous].next_pending = next_index
            if next_index == NONE:
                edge.last_pending = previous
                break
            if not state.vehicles[next_index].entry_rules & UNCHECKED and _is_edge_full(
                model, state, model.edges[state.backlog_edges[slot]], state.vehicles[next_index]
            ):
                break
            index = next_index
        if edge.first_pending != NONE:
            state.backlog_edges[remaining_count] = state.backlog_edges[slot]
            remaining_count += 1
    counters.backlog_edge_count = remaining_count


@jit_kernel
def _is_edge_full(model: NetworkModel, state: SimulationState, edge: Row, vehicle: Row) -> bool:
    """Whether an insertion failed in this step on every lane of `edge` that `vehicle` may use."""
    for lane in range(edge.first_lane, edge.end_lane):
        is_allowed = model.lane_routes[vehicle.lane_route + lane - edge.first_lane].is_allowed
        if is_allowed and state.lanes[lane].insertion_failed_step != state.counters[0].step:
            return False
    return True


@jit_kernel
def _try_insertion(model: NetworkModel, state: SimulationState, index: int) -> bool:
    vehicle, counters = state.vehicles[index], state.counters[0]
    lane_route_index = _select_depart_lane_route(model, state, vehicle)
    lane_index = model.lane_routes[lane_route_index].lane
    lane, lane_state = model.lanes[lane_index], state.lanes[lane_index]
    is_checked = not vehicle.entry_rules & UNCHECKED
    if is_checked and lane_state.insertion_failed_step == counters.step:
        return False
    vehicle.position_m = _compute_depart_position_m(vehicle, lane)
    leader, leader_gap_m, follower, follower_gap_m = find_neighbour_gaps(
        model, state, index, lane_route_index, _LOOKAHEAD_M
    )
    if is_checked and (leader_gap_m < 0 or follower_gap_m < 0):
        lane_state.insertion_failed_step = counters.step
        return False
    speed, is_speed_adjustable = _compute_depart_speed(model, state, vehicle, lane_index)
    can_insert = True
    speed = min(speed, _compute_max_insertion_speed(model, state, vehicle, lane_route_index))
    if is_checked and leader != NONE:
        other = state.vehicles[leader]
        safe_speed = compute_krauss_speed(
            vehicle, other, leader_gap_m, other.speed_m_s, model.step_s
        )
        can_insert, speed = is_speed_adjustable or speed <= safe_speed, min(speed, safe_speed)
    if is_checked and can_insert and follower != NONE:
        other = state.vehicles[follower]
        can_insert = follower_gap_m >= compute_secure_gap(
            other, other.speed_m_s, vehicle, speed, model.step_s
        )
    if (
        is_checked
        and can_insert
        and (follower == NONE or state.vehicles[follower].lane != lane_index)
    ):
        can_insert = _is_clear_of_feeders(model, state, vehicle, lane, speed)
    if not can_insert:
        lane_state.insertion_failed_step = counters.step
        return False
    if vehicle.entry_rules & EXTRAPOLATED:  # account for a `depart_s` between two steps
        extrapolated_m = speed * min(counters.time_s - vehicle.depart_s, model.step_s)
        if leader != NONE:
            other = state.vehicles[leader]
            secure_m = compute_secure_gap(vehicle, speed, other, other.speed_m_s, model.step_s)
            extrapolated_m = max(min(extrapolated_m, leader_gap_m - secure_m), 0.0)
        vehicle.position_m = min(vehicle.position_m + extrapolated_m, lane.length_m)
    vehicle.speed_m_s, vehicle.departed_s = speed, counters.time_s
    lane_state.depart_delay_s += (counters.time_s - vehicle.depart_s) * vehicle.person_count
    insert_vehicle(model, state, index, lane_route_index)
    return True


@jit_kernel
def _is_clear_of_feeders(
    model: NetworkModel, state: SimulationState, vehicle: Row, lane: Row, speed: float
) -> bool:
    """Whether the first vehicle on each feeder of `lane` has a secure gap, whatever its route.

    In a network without internal lanes, a vehicle at the upstream stop line thus blocks insertion.
    """
    for index in range(lane.first_feeder, lane.end_feeder):
        feeder = model.feeders[index]
        first = state.lanes[feeder.lane].first_vehicle
        if first != NONE and (
            feeder.link == NONE or has_priority(state.aspects[model.links[feeder.link].aspect])
        ):
            other = state.vehicles[first]
            gap_m = (
                feeder.distance_m - other.position_m + get_rear_position(vehicle) - other.min_gap_m
            )
            if gap_m < compute_secure_gap(other, other.speed_m_s, vehicle, speed, model.step_s):
                return False
    return True


@jit_kernel
def insert_vehicle(
    model: NetworkModel, state: SimulationState, index: int, lane_route_index: int
) -> None:
    counters = state.counters[0]
    add_to_lane(model, state, index, lane_route_index)
    state.vehicles[index].status = DRIVING
    state.running_vehicles[counters.running_count] = index
    counters.running_count += 1


@jit_kernel
def _select_depart_lane_route(model: NetworkModel, state: SimulationState, vehicle: Row) -> int:
    edge = model.edges[model.lanes[model.lane_routes[vehicle.lane_route].lane].edge]
    lane_count, rule = edge.end_lane - edge.first_lane, vehicle.depart_lane
    if rule >= 0:
        return vehicle.lane_route + min(rule, lane_count - 1)
    best, best_score = vehicle.lane_route, -INFINITY
    for index in range(vehicle.lane_route, vehicle.lane_route + lane_count):
        lane_route = model.lane_routes[index]
        if lane_route.is_allowed and not (rule == DEPART_BEST and lane_route.best_lane_offset != 0):
            if rule == DEPART_FIRST:
                return index
            free_m = min(
                find_rearmost_vehicle(model, state, lane_route.lane)[1],
                model.lanes[lane_route.lane].length_m,
            )
            score = sample_uniform(vehicle) if rule == DEPART_RANDOM else free_m
            if score > best_score:
                best, best_score = index, score
    return best


@jit_kernel
def _compute_depart_position_m(vehicle: Row, lane: Row) -> float:
    if vehicle.depart_position_m == DEPART_RANDOM:
        return sample_uniform(vehicle) * lane.length_m
    position_m = (
        vehicle.length_m + 0.1
        if vehicle.depart_position_m == DEPART_BASE
        else vehicle.depart_position_m
    )
    return min(position_m, lane.length_m)


@jit_kernel
def _compute_depart_speed(
    model: NetworkModel, state: SimulationState, vehicle: Row, lane: int
) -> tuple[float, bool]:
    """Return the departure speed, and whether it may be reduced to avoid delaying insertion."""
    rule = vehicle.depart_speed_m_s
    desired_speed = compute_desired_speed(vehicle, model.lanes[lane])
    if rule >= 0:
        return rule, False
    if rule == DEPART_AVERAGE:
        return min(desired_speed, _compute_mean_speed(model, state, lane)[0]), state.lanes[
            lane
        ].last_vehicle == NONE
    return (
        desired_speed * sample_uniform(vehicle) if rule == DEPART_RANDOM else desired_speed
    ), rule != DEPART_DESIRED


@jit_kernel
def _compute_max_insertion_speed(
    model: NetworkModel, state: SimulationState, vehicle: Row, lane_route_index: int
) -> float:
    """Return the maximum speed for the links and speed limits within `_LOOKAHEAD_M`."""
    lane_route, speed = model.lane_routes[lane_route_index], INFINITY
    distance_m = model.lanes[lane_route.lane].length_m - vehicle.position_m
    while distance_m < _LOOKAHEAD_M and lane_route.link != ARRIVAL:
        if lane_route.link == DEAD_END or not has_priority(
            state.aspects[model.links[lane_route.link].aspect]
        ):
            return min(
                speed,
                compute_safe_speed(distance_m, vehicle.decel_m_s2, model.step_s, model.step_s),
            )
        lane_route = model.lane_routes[lane_route.next]
        lane = model.lanes[lane_route.lane]
        speed = min(
            speed,
            compute_approach_speed(
                vehicle, distance_m, compute_desired_speed(vehicle, lane), model.step_s
            ),
        )
        distance_m += lane.length_m
    return speed
