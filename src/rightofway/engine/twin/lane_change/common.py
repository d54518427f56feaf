"""Shared lane-change kernels: neighbour search, gap checks and the change itself."""

from rightofway.engine.twin.car_following import compute_secure_gap
from rightofway.engine.twin.lane_lists import (
    add_to_lane,
    find_neighbour_gaps,
    get_length_with_gap,
    remove_from_lane,
)
from rightofway.engine.twin.network_model import NetworkModel
from rightofway.engine.twin.state import SimulationState
from rightofway.jit.decorators import jit_kernel
from rightofway.jit.records import NONE, Row

RIGHT, LEFT = -1, 1
FREE_FLOW_THRESHOLD_M_S = 60.1 / 3.6  # above this, overtaking on the right is prohibited
OVERTAKING_SPEED_DELTA_M_S = 10 / 3.6  # speed difference for cooperative overtaking
_QUEUE_RANGE_M = 500.0
_URBAN_QUEUE_RANGE_M, _MAX_QUEUE_EDGES = 3000.0, 9  # the range of SUMO's best-lane search
_STRATEGIC_LOOKAHEAD_S = 10.0  # per lane change to the right; doubled to the left


@jit_kernel
def is_change_allowed(lane_route: Row, side: int) -> bool:
    return lane_route.can_change_left if side == LEFT else lane_route.can_change_right


@jit_kernel
def is_free_flowing(model: NetworkModel, vehicle: Row) -> bool:
    return min(vehicle.speed_m_s, model.lanes[vehicle.lane].speed_m_s) > FREE_FLOW_THRESHOLD_M_S


@jit_kernel
def compute_strategic_lookahead_m(vehicle: Row, side: int) -> float:
    return vehicle.lookahead_speed_m_s * _STRATEGIC_LOOKAHEAD_S * (
        2 if side == LEFT else 1
    ) + 2 * get_length_with_gap(vehicle)


@jit_kernel
def compute_leader_range_m(vehicle: Row) -> float:
    return vehicle.speed_m_s * (vehicle.headway_s + vehicle.speed_m_s / vehicle.decel_m_s2) + 10


@jit_kernel
def find_adjacent_gaps(
    model: NetworkModel, state: SimulationState, index: int, side: int
) -> tuple[int, float, int, float]:
    vehicle = state.vehicles[index]
    return find_neighbour_gaps(
        model, state, index, vehicle.lane_route + side, compute_leader_range_m(vehicle)
    )


@jit_kernel
def is_gap_safe(
    model: NetworkModel,
    state: SimulationState,
    changer: Row,
    follower: int,
    leader: int,
    gap_m: float,
) -> bool:
    if follower == NONE or leader == NONE:
        return True
    behind, ahead = state.vehicles[follower], state.vehicles[leader]
    secure_m = compute_secure_gap(behind, behind.speed_m_s, ahead, ahead.speed_m_s, model.step_s)
    return gap_m * changer.assertiveness >= secure_m


@jit_kernel
def is_route_compatible(
    model: NetworkModel, state: SimulationState, vehicle: Row, side: int
) -> bool:
    """Whether `vehicle` can change to `side` and still return to a route lane in time."""
    lane_route = model.lane_routes[vehicle.lane_route]
    target = model.lane_routes[vehicle.lane_route + side]
    if lane_route.best_lane_offset * side > 0 or target.best_lane_offset == 0:
        return True
    spare_m = (
        target.continuation_m
        - vehicle.position_m
        - (abs(lane_route.best_lane_offset) + 2) * compute_strategic_lookahead_m(vehicle, side)
    )
    if model.lanes[lane_route.lane].is_motorway:
        return spare_m >= max(
            state.lanes[lane_route.lane].occupied_m, state.lanes[target.lane].occupied_m
        )
    return not (
        is_queue_longer(model, state, lane_route, vehicle.position_m, spare_m)
        or is_queue_longer(model, state, target, vehicle.position_m, spare_m)
    )


@jit_kernel
def is_queue_longer(
    model: NetworkModel, state: SimulationState, lane_route: Row, position_m: float, limit_m: float
) -> bool:
    """Whether the queue past `position_m` along `lane_route` is longer than `limit_m`."""
    lane, scanned_m = state.lanes[lane_route.lane], model.lanes[lane_route.lane].length_m
    range_m = _QUEUE_RANGE_M if model.lanes[lane_route.lane].is_motorway else _URBAN_QUEUE_RANGE_M
    edge_count = 1
    while 0 <= limit_m < _QUEUE_RANGE_M and scanned_m < range_m and lane_route.link >= 0:
        lane_route = model.lane_routes[lane_route.next]
        edge_count += not model.lanes[lane_route.lane].is_internal
        if edge_count > _MAX_QUEUE_EDGES:
            break
        limit_m -= state.lanes[lane_route.lane].occupied_m
        scanned_m += model.lanes[lane_route.lane].length_m
    if lane.occupied_m <= limit_m or limit_m >= _QUEUE_RANGE_M:
        return False
    index = lane.first_vehicle
    while limit_m >= 0 and index != NONE and state.vehicles[index].position_m > position_m:
        limit_m -= get_length_with_gap(state.vehicles[index])
        index = state.vehicles[index].follower
    return limit_m < 0


@jit_kernel
def try_lane_change(model: NetworkModel, state: SimulationState, index: int, side: int) -> bool:
    vehicle = state.vehicles[index]
    leader, leader_gap_m, follower, follower_gap_m = find_adjacent_gaps(model, state, index, side)
    is_safe = is_gap_safe(model, state, vehicle, index, leader, leader_gap_m) and is_gap_safe(
        model, state, vehicle, follower, index, follower_gap_m
    )
    if is_safe:
        change_lane(model, state, index, side)
    return is_safe


@jit_kernel
def change_lane(model: NetworkModel, state: SimulationState, index: int, side: int) -> None:
    vehicle = state.vehicles[index]
    remove_from_lane(state, index)
    lane_route_index = vehicle.lane_route + side
    vehicle.position_m = min(
        vehicle.position_m, model.lanes[model.lane_routes[lane_route_index].lane].length_m
    )
    vehicle.previous_lane = NONE
    vehicle.speed_gain_probability = vehicle.keep_right_probability = 0.0
    vehicle.advised_m_s = vehicle.max_speed_m_s
    add_to_lane(model, state, index, lane_route_index)
    # at most one change per step
    vehicle.next_lane_change_check_s = state.counters[0].time_s + 1e-6


@jit_kernel
def apply_speed_advice(model: NetworkModel, vehicle: Row, speed: float) -> None:
    """Limit the vehicle's next speed to `speed`, unless that needs more than `decel_m_s2`."""
    if speed >= vehicle.speed_m_s - vehicle.decel_m_s2 * model.step_s - 1e-6:
        vehicle.advised_m_s = min(vehicle.advised_m_s, speed)
