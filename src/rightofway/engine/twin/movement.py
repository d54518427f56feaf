"""Applies the planned speeds, moves vehicles along their routes, and records arrivals."""

from rightofway.engine.base import HALTING_SPEED_M_S
from rightofway.engine.twin.car_following import finalize_speed
from rightofway.engine.twin.junctions import is_gap_acceptable, is_red
from rightofway.engine.twin.lane_lists import add_to_lane, get_rear_position, remove_from_lane
from rightofway.engine.twin.lane_routes import ARRIVAL, DEAD_END
from rightofway.engine.twin.network_model import NetworkModel
from rightofway.engine.twin.state import ARRIVED, INFINITY, SimulationState
from rightofway.jit.decorators import jit_kernel
from rightofway.jit.records import NONE, Row

_STOP_TOLERANCE_M = 1.0


@jit_kernel
def resolve_speed(model: NetworkModel, state: SimulationState, vehicle: Row) -> None:
    """Run gap acceptance for `vehicle`. All link requests of the step must be registered."""
    vehicle.is_blocked = vehicle.will_be_blocked
    if vehicle.yield_link != NONE and not is_gap_acceptable(model, state, vehicle):
        vehicle.is_blocked = True
        vehicle.planned_m_s = min(vehicle.planned_m_s, vehicle.yield_m_s)


@jit_kernel
def move_vehicle(model: NetworkModel, state: SimulationState, vehicle: Row) -> bool:
    """Move `vehicle` by one step. Return whether it has passed `exit_position_m`."""
    step_s, lane = model.step_s, model.lanes[vehicle.lane]
    if vehicle.stop < vehicle.end_stop and _update_dwell(model, state, vehicle, lane):
        vehicle.speed_m_s = 0.0
        return False
    speed = finalize_speed(vehicle, vehicle.planned_m_s, step_s)
    vehicle.speed_m_s, vehicle.speed_change_m_s = speed, speed - vehicle.speed_m_s
    vehicle.position_m += speed * step_s
    vehicle.odometer_m += speed * step_s
    vehicle.lookahead_speed_m_s = max(
        speed, vehicle.lookahead_speed_m_s + (speed - vehicle.lookahead_speed_m_s) * 0.1 * step_s
    )
    is_halted = speed < HALTING_SPEED_M_S
    vehicle.stops += is_halted & (vehicle.halted_s == 0)
    vehicle.halted_s = (vehicle.halted_s + step_s) * is_halted
    vehicle.waiting_s += step_s * is_halted
    if vehicle.position_m > vehicle.exit_position_m:
        return True
    _update_statistics(model, state, vehicle)
    return False


@jit_kernel
def _update_statistics(model: NetworkModel, state: SimulationState, vehicle: Row) -> None:
    time_loss_s = model.step_s * (1 - vehicle.speed_m_s / vehicle.desired_m_s)
    vehicle.time_loss_s += time_loss_s
    state.lanes[vehicle.lane].time_loss_s += time_loss_s * vehicle.person_count
    mark_junction_occupied(model, state, vehicle)


@jit_kernel
def _update_dwell(model: NetworkModel, state: SimulationState, vehicle: Row, lane: Row) -> bool:
    """Start or end the dwell at the vehicle's next stop. Return whether it is dwelling."""
    stop, now_s = model.stops[vehicle.stop], state.counters[0].time_s
    if vehicle.dwell_until_s == 0:
        if stop.edge != lane.edge or vehicle.position_m < stop.position_m - _STOP_TOLERANCE_M:
            return False
        vehicle.dwell_until_s = max(now_s + stop.duration_s, stop.until_s)
    if now_s < vehicle.dwell_until_s:
        return True
    vehicle.stop += 1
    vehicle.dwell_until_s = 0.0
    return False


@jit_kernel
def advance_along_route(model: NetworkModel, state: SimulationState, index: int) -> bool:
    """Transfer vehicle `index` to the lane that it has reached. Return False if it has arrived."""
    vehicle, now_s = state.vehicles[index], state.counters[0].time_s
    lane_route, lane = model.lane_routes[vehicle.lane_route], model.lanes[vehicle.lane]
    while vehicle.position_m > lane.length_m and lane_route.link != ARRIVAL:
        if lane_route.link == DEAD_END or is_red(
            state.aspects[model.links[lane_route.link].aspect]
        ):
            vehicle.odometer_m -= vehicle.position_m - lane.length_m
            vehicle.position_m, vehicle.speed_m_s = lane.length_m, 0.0
            break
        link, lane_state = model.links[lane_route.link], state.lanes[vehicle.lane]
        if link.has_waiting_point:
            vehicle.entered_s = INFINITY
        elif model.lanes[model.lane_routes[lane_route.next].lane].is_internal:
            vehicle.entered_s = now_s - (vehicle.position_m - lane.length_m) / max(
                vehicle.speed_m_s, HALTING_SPEED_M_S
            )
        remove_from_lane(state, index)
        vehicle.position_m -= lane.length_m
        vehicle.previous_lane = vehicle.lane
        vehicle.left_neighbour_hint = NONE
        vehicle.right_neighbour_hint = NONE
        lane_state.last_exited_vehicle = index
        lane_state.last_exited_odometer_m = vehicle.odometer_m - vehicle.position_m
        add_to_lane(model, state, index, lane_route.next)
        state.lanes[vehicle.lane].entry_count += 1
        lane_route, lane = model.lane_routes[vehicle.lane_route], model.lanes[vehicle.lane]

    _update_statistics(model, state, vehicle)
    if lane_route.link == ARRIVAL and vehicle.position_m > vehicle.exit_position_m:
        remove_from_lane(state, index)
        vehicle.status, vehicle.lane, vehicle.arrived_s = ARRIVED, NONE, now_s
        return False
    return True


@jit_kernel
def mark_junction_occupied(model: NetworkModel, state: SimulationState, vehicle: Row) -> None:
    lane = model.lanes[vehicle.lane]
    state.junctions[lane.junction] |= lane.junction_bit
    if get_rear_position(vehicle) < 0 and vehicle.previous_lane != NONE:
        previous_lane = model.lanes[vehicle.previous_lane]
        state.junctions[previous_lane.junction] |= previous_lane.junction_bit
