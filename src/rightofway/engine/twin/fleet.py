"""The `FleetEngine` protocol for the twin."""

from rightofway.engine.fleet import AHEAD, BEHIND, SENSOR_RANGE_M, AgentSlots
from rightofway.engine.twin.lane_change.common import LEFT, RIGHT, is_change_allowed
from rightofway.engine.twin.lane_lists import find_neighbour_gaps
from rightofway.engine.twin.network_model import NetworkModel
from rightofway.engine.twin.state import DRIVING, SimulationState
from rightofway.jit.decorators import jit_entry, jit_kernel
from rightofway.jit.records import NONE, Row


class TwinFleet:
    """Controls the vehicles of `state` that have `is_fleet_member` set."""

    def __init__(self, model: NetworkModel, state: SimulationState) -> None:
        self._road, self._world = model, state

    def update_sensors(self, slots: AgentSlots, cooldown_s: float) -> None:
        update_agent_slots(self._road, self._world, slots, cooldown_s)

    def apply_commands(self, slots: AgentSlots) -> None:
        apply_commands(self._world, slots)


@jit_entry
def update_agent_slots(
    model: NetworkModel, state: SimulationState, slots: AgentSlots, cooldown_s: float
) -> None:
    now_s = state.counters[0].time_s
    _assign_slots(state, slots, now_s - cooldown_s)
    for slot_index in range(slots.counters[0]):
        slot = slots.vehicles[slot_index]
        if slot.agent_id == NONE:
            continue
        vehicle = state.vehicles[slot.vehicle]
        if vehicle.status != DRIVING:
            slot.agent_id, slot.vacated_s = NONE, now_s
            continue
        lane_route = model.lane_routes[vehicle.lane_route]
        slot.speed_m_s, slot.desired_speed_m_s = vehicle.speed_m_s, vehicle.desired_m_s
        slot.can_change_right = lane_route.can_change_right
        slot.can_change_left = lane_route.can_change_left
        for side in range(RIGHT, LEFT + 1):
            leader = NONE
            leader_gap_m = SENSOR_RANGE_M
            follower = NONE
            follower_gap_m = SENSOR_RANGE_M
            if side == 0 or is_change_allowed(lane_route, side):
                leader, leader_gap_m, follower, follower_gap_m = find_neighbour_gaps(
                    model, state, slot.vehicle, vehicle.lane_route + side, SENSOR_RANGE_M
                )
            _write_neighbour(
                state, vehicle, slots.neighbours[slot_index, AHEAD + 2 * side], leader, leader_gap_m
            )
            _write_neighbour(
                state,
                vehicle,
                slots.neighbours[slot_index, BEHIND + 2 * side],
                follower,
                follower_gap_m,
            )


@jit_entry
def apply_commands(state: SimulationState, slots: AgentSlots) -> None:
    for slot_index in range(slots.counters[0]):
        slot = slots.vehicles[slot_index]
        if slot.agent_id != NONE:
            vehicle = state.vehicles[slot.vehicle]
            vehicle.is_controlled, vehicle.commanded_m_s = slot.command_m_s >= 0, slot.command_m_s
            vehicle.lane_change_request = slot.lane_change_request
            vehicle.turn_signal = slot.turn_signal
            if slot.lane_change_request:
                vehicle.next_lane_change_check_s = min(
                    vehicle.next_lane_change_check_s, state.counters[0].time_s
                )


@jit_kernel
def _assign_slots(state: SimulationState, slots: AgentSlots, vacated_before_s: float) -> None:
    """Assign slots to new fleet members. Without a free slot, a vehicle stays uncontrolled.

    Newly inserted vehicles are at the end of `running_vehicles`.
    """
    counters, slot_counters, slot_index = state.counters[0], slots.counters, 0
    first = counters.running_count
    while first and not state.vehicles[state.running_vehicles[first - 1]].is_registered:
        first -= 1
    for running_index in range(first, counters.running_count):
        vehicle = state.vehicles[state.running_vehicles[running_index]]
        vehicle.is_registered = True
        while vehicle.is_fleet_member and slot_index < len(slots.vehicles):
            slot, slot_index = slots.vehicles[slot_index], slot_index + 1
            if slot.agent_id == NONE and slot.vacated_s < vacated_before_s:
                slot.agent_id = slot_counters[1]
                slot.vehicle = state.running_vehicles[running_index]
                slot.is_new = True
                slot.accel_m_s2, slot.decel_m_s2 = vehicle.accel_m_s2, vehicle.decel_m_s2
                slot.headway_s, slot.min_gap_m = vehicle.headway_s, vehicle.min_gap_m
                slot_counters[0], slot_counters[1] = (
                    max(slot_counters[0], slot_index),
                    slot_counters[1] + 1,
                )
                break


@jit_kernel
def _write_neighbour(
    state: SimulationState, vehicle: Row, neighbour: Row, index: int, gap_m: float
) -> None:
    other = state.vehicles[index] if index != NONE and gap_m < SENSOR_RANGE_M else vehicle
    neighbour.gap_m = min(gap_m, SENSOR_RANGE_M) if index != NONE else SENSOR_RANGE_M
    neighbour.speed_m_s = other.speed_m_s
    neighbour.decel_m_s2, neighbour.headway_s = other.decel_m_s2, other.headway_s
    neighbour.turn_signal = other.turn_signal if neighbour.gap_m < SENSOR_RANGE_M else 0
