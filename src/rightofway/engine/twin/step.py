"""One simulation step, in SUMO's order: signals, planning, movement, lane changes, insertion."""

from rightofway.engine.base import NO_OVERRIDE
from rightofway.engine.twin.insertion import (
    EDGE_SPEED_INTERVAL_S,
    insert_backlog,
    insert_vehicle,
    release_due_vehicles,
    update_edge_speeds,
)
from rightofway.engine.twin.lane_change.discretionary import update_lane_choice
from rightofway.engine.twin.lane_lists import apply_speed_limit
from rightofway.engine.twin.movement import (
    advance_along_route,
    mark_junction_occupied,
    move_vehicle,
    resolve_speed,
)
from rightofway.engine.twin.network_model import NetworkModel
from rightofway.engine.twin.pedestrians import move_pedestrians
from rightofway.engine.twin.signal_programs.execution import run_programs
from rightofway.engine.twin.signal_programs.records import MAX_TIME_MS
from rightofway.engine.twin.speed_planning import plan_following_speed, plan_lookahead_speed
from rightofway.engine.twin.state import DRIVING, SimulationState
from rightofway.jit.decorators import jit_entry, jit_kernel
from rightofway.jit.records import NONE, Array


@jit_entry
def advance_simulation(model: NetworkModel, state: SimulationState, step_count: int) -> None:
    for _ in range(step_count):
        _step_simulation(model, state)


@jit_kernel
def _step_simulation(model: NetworkModel, state: SimulationState) -> None:
    counters = state.counters[0]
    run_programs(model, state)
    move_pedestrians(model, state)
    _plan_speeds(model, state)
    _move_vehicles(model, state)
    for slot in range(counters.running_count):
        if state.vehicles[state.running_vehicles[slot]].next_lane_change_check_s <= counters.time_s:
            update_lane_choice(model, state, state.running_vehicles[slot])
    if (
        model.has_dynamic_routes
        and counters.step % max(int(EDGE_SPEED_INTERVAL_S / model.step_s), 1) == 0
    ):
        update_edge_speeds(model, state)
    release_due_vehicles(model, state)
    insert_backlog(model, state)
    counters.step += 1
    counters.time_s += model.step_s


@jit_kernel
def _plan_speeds(model: NetworkModel, state: SimulationState) -> None:
    counters, worklist_size = state.counters[0], 0
    counters.request_count = 0
    for link in range(len(state.first_request)):
        state.first_request[link] = NONE
    for slot in range(counters.running_count):
        state.worklist[worklist_size] = state.running_vehicles[slot]
        worklist_size += plan_following_speed(model, state, state.running_vehicles[slot])
    for slot in range(worklist_size):
        plan_lookahead_speed(model, state, state.worklist[slot])
    for slot in range(counters.running_count):
        resolve_speed(model, state, state.vehicles[state.running_vehicles[slot]])


@jit_kernel
def _move_vehicles(model: NetworkModel, state: SimulationState) -> None:
    counters, worklist_size, has_arrivals = state.counters[0], 0, False
    counters.update_count += counters.running_count
    for junction in range(len(state.junctions)):
        state.junctions[junction] = 0
    for slot in range(counters.running_count):
        state.worklist[worklist_size] = state.running_vehicles[slot]
        worklist_size += move_vehicle(model, state, state.vehicles[state.running_vehicles[slot]])
    for slot in range(worklist_size):
        has_arrivals |= not advance_along_route(model, state, state.worklist[slot])
    if has_arrivals:
        running_count = 0
        for slot in range(counters.running_count):
            state.running_vehicles[running_count] = state.running_vehicles[slot]
            running_count += state.vehicles[state.running_vehicles[slot]].status == DRIVING
        counters.running_count = running_count


@jit_entry
def set_signal_states(model: NetworkModel, state: SimulationState, aspects: Array) -> None:
    for index in range(len(model.signals)):
        signal = model.signals[index]
        if aspects[signal.first_head] != NO_OVERRIDE:
            state.signals[index].due_ms = MAX_TIME_MS  # its programs stop
            for head in range(signal.first_head, signal.end_head):
                state.aspects[head] = aspects[head]


@jit_entry
def set_speed_limits(
    model: NetworkModel, state: SimulationState, lanes: Array, speeds_m_s: Array
) -> None:
    for slot in range(len(lanes)):
        lane_state = state.lanes[lanes[slot]]
        if lane_state.limit_m_s != speeds_m_s[slot]:
            lane_state.limit_m_s, index = speeds_m_s[slot], lane_state.last_vehicle
            while index != NONE:
                apply_speed_limit(model, state, state.vehicles[index])
                index = state.vehicles[index].leader


@jit_entry
def insert_initial_vehicles(model: NetworkModel, state: SimulationState, count: int) -> None:
    """Insert the first `count` vehicles on their `lane_route`, without insertion checks."""
    for index in range(count):
        insert_vehicle(model, state, index, state.vehicles[index].lane_route)
        mark_junction_occupied(model, state, state.vehicles[index])
    state.counters[0].released_count = count
