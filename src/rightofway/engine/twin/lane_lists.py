"""The vehicles on each lane, as a doubly linked list from front to rear."""

from rightofway.engine.twin.car_following import compute_desired_speed
from rightofway.engine.twin.lane_routes import ARRIVAL
from rightofway.engine.twin.network_model import NetworkModel
from rightofway.engine.twin.state import DRIVING, INFINITY, SimulationState
from rightofway.jit.decorators import jit_kernel
from rightofway.jit.records import NONE, Row


@jit_kernel
def get_length_with_gap(vehicle: Row) -> float:
    return vehicle.length_m + vehicle.min_gap_m


@jit_kernel
def get_rear_position(vehicle: Row) -> float:
    return vehicle.position_m - vehicle.length_m


@jit_kernel
def remove_from_lane(state: SimulationState, index: int) -> None:
    vehicle = state.vehicles[index]
    lane = state.lanes[vehicle.lane]
    if vehicle.leader == NONE:
        lane.first_vehicle = vehicle.follower
    else:
        state.vehicles[vehicle.leader].follower = vehicle.follower
    if vehicle.follower == NONE:
        lane.last_vehicle = vehicle.leader
    else:
        state.vehicles[vehicle.follower].leader = vehicle.leader
    lane.occupied_m -= get_length_with_gap(vehicle)


@jit_kernel
def add_to_lane(
    model: NetworkModel, state: SimulationState, index: int, lane_route_index: int
) -> None:
    vehicle = state.vehicles[index]
    lane_index = model.lane_routes[lane_route_index].lane
    ahead, behind = find_neighbours(
        state, lane_index, vehicle.position_m, _get_neighbour_hint(vehicle, lane_index)
    )
    vehicle.lane_route = lane_route_index
    vehicle.lane = lane_index
    vehicle.leader = ahead
    vehicle.follower = behind
    apply_speed_limit(model, state, vehicle)
    vehicle.lane_end_m = vehicle.exit_position_m = model.lanes[lane_index].length_m
    if model.lane_routes[lane_route_index].link == ARRIVAL:
        has_arrival_position = 0 <= vehicle.arrival_position_m < vehicle.lane_end_m
        vehicle.exit_position_m = (
            vehicle.arrival_position_m if has_arrival_position else vehicle.lane_end_m
        ) - 0.1
    can_change = (
        model.lane_routes[lane_route_index].can_change_left
        or model.lane_routes[lane_route_index].can_change_right
    )
    vehicle.next_lane_change_check_s = state.counters[0].time_s if can_change else INFINITY
    lane = state.lanes[lane_index]
    if ahead == NONE:
        lane.first_vehicle = index
    else:
        state.vehicles[ahead].follower = index
    if behind == NONE:
        lane.last_vehicle = index
    else:
        state.vehicles[behind].leader = index
    lane.occupied_m += get_length_with_gap(vehicle)


@jit_kernel
def apply_speed_limit(model: NetworkModel, state: SimulationState, vehicle: Row) -> None:
    limit_m_s = state.lanes[vehicle.lane].limit_m_s * vehicle.speed_factor
    vehicle.desired_m_s = min(compute_desired_speed(vehicle, model.lanes[vehicle.lane]), limit_m_s)


@jit_kernel
def _get_neighbour_hint(vehicle: Row, lane: int) -> int:
    return vehicle.left_neighbour_hint if lane > vehicle.lane else vehicle.right_neighbour_hint


@jit_kernel
def find_neighbours(
    state: SimulationState, lane: int, position_m: float, hint: int
) -> tuple[int, int]:
    """Return the vehicles on `lane` ahead of and behind `position_m`, searching from `hint`."""
    ahead, behind = state.lanes[lane].last_vehicle, NONE
    if hint != NONE and state.vehicles[hint].lane == lane:
        ahead, behind = hint, state.vehicles[hint].follower
        while behind != NONE and state.vehicles[behind].position_m >= position_m:
            ahead, behind = behind, state.vehicles[behind].follower
    while ahead != NONE and state.vehicles[ahead].position_m < position_m:
        ahead, behind = state.vehicles[ahead].leader, ahead
    return ahead, behind


@jit_kernel
def find_overhanging_vehicle(
    model: NetworkModel, state: SimulationState, lane: int
) -> tuple[int, float]:
    """Return the vehicle whose front has left `lane` but whose rear has not, and that position."""
    lane_state = state.lanes[lane]
    if lane_state.last_exited_vehicle != NONE:
        vehicle = state.vehicles[lane_state.last_exited_vehicle]
        overhang_m = vehicle.length_m - (vehicle.odometer_m - lane_state.last_exited_odometer_m)
        if overhang_m > 0 and vehicle.status == DRIVING and vehicle.previous_lane != NONE:
            return lane_state.last_exited_vehicle, model.lanes[lane].length_m - overhang_m
        lane_state.last_exited_vehicle = NONE
    return NONE, INFINITY


@jit_kernel
def find_rearmost_vehicle(
    model: NetworkModel, state: SimulationState, lane: int
) -> tuple[int, float]:
    """Return the vehicle whose rear is nearest the start of `lane`, and that rear position."""
    last = state.lanes[lane].last_vehicle
    if last == NONE:
        return find_overhanging_vehicle(model, state, lane)
    return last, get_rear_position(state.vehicles[last])


@jit_kernel
def find_downstream_leader(
    model: NetworkModel, state: SimulationState, lane_route_index: int, range_m: float
) -> tuple[int, float]:
    """Return the first vehicle past the lane's end, and its rear position relative to that end."""
    leader, rear_m = find_overhanging_vehicle(
        model, state, model.lane_routes[lane_route_index].lane
    )
    start_m = -model.lanes[model.lane_routes[lane_route_index].lane].length_m
    while leader == NONE and model.lane_routes[lane_route_index].link >= 0:
        start_m += model.lanes[model.lane_routes[lane_route_index].lane].length_m
        if start_m > range_m:
            break
        lane_route_index = model.lane_routes[lane_route_index].next
        leader, rear_m = find_rearmost_vehicle(
            model, state, model.lane_routes[lane_route_index].lane
        )
    return leader, start_m + rear_m


@jit_kernel
def register_approaching_vehicle(
    state: SimulationState, lane: int, index: int, distance_m: float
) -> None:
    lane_state, step = state.lanes[lane], state.counters[0].step
    if lane_state.approaching_step != step or distance_m < lane_state.approaching_gap_m:
        lane_state.approaching_vehicle = index
        lane_state.approaching_step = step
        lane_state.approaching_gap_m = distance_m
        lane_state.approaching_odometer_m = state.vehicles[index].odometer_m + distance_m


@jit_kernel
def get_approaching_vehicle(state: SimulationState, lane: int) -> tuple[int, float]:
    """Return the vehicle about to enter `lane`, and its (negative) position relative to `lane`."""
    lane_state = state.lanes[lane]
    if lane_state.approaching_step == state.counters[0].step:
        position_m = (
            state.vehicles[lane_state.approaching_vehicle].odometer_m
            - lane_state.approaching_odometer_m
        )
        if position_m <= 0:
            return lane_state.approaching_vehicle, position_m
    return NONE, -INFINITY


@jit_kernel
def find_leader_gap(
    model: NetworkModel,
    state: SimulationState,
    index: int,
    lane_route_index: int,
    leader: int,
    range_m: float,
) -> tuple[int, float]:
    """Return the leader on a lane route and the gap. If `leader` is NONE, search downstream."""
    vehicle = state.vehicles[index]
    if leader == NONE:
        length_m = model.lanes[model.lane_routes[lane_route_index].lane].length_m
        leader, rear_m = find_downstream_leader(
            model, state, lane_route_index, range_m + vehicle.position_m - length_m
        )
        rear_m += length_m
    else:
        rear_m = get_rear_position(state.vehicles[leader])
    if leader == index:
        return NONE, INFINITY
    return leader, rear_m - vehicle.position_m - vehicle.min_gap_m


@jit_kernel
def find_neighbour_gaps(
    model: NetworkModel, state: SimulationState, index: int, lane_route_index: int, range_m: float
) -> tuple[int, float, int, float]:
    """Return (leader, gap, follower, gap) for vehicle `index` if it were on the lane route."""
    vehicle, lane = state.vehicles[index], model.lane_routes[lane_route_index].lane
    if lane == vehicle.lane:
        leader, follower = vehicle.leader, vehicle.follower
    else:
        leader, follower = find_neighbours(
            state, lane, vehicle.position_m, _get_neighbour_hint(vehicle, lane)
        )
    if lane > vehicle.lane:
        vehicle.left_neighbour_hint = follower
    elif lane < vehicle.lane:
        vehicle.right_neighbour_hint = follower
    leader, leader_gap_m = find_leader_gap(model, state, index, lane_route_index, leader, range_m)
    if follower == NONE:
        follower, front_m = get_approaching_vehicle(state, lane)
    else:
        front_m = state.vehicles[follower].position_m
    if follower < 0 or follower == index:
        return leader, leader_gap_m, NONE, INFINITY
    return (
        leader,
        leader_gap_m,
        follower,
        get_rear_position(vehicle) - front_m - state.vehicles[follower].min_gap_m,
    )
