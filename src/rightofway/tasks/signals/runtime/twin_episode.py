"""Episodes in the twin, with no Python between the steps."""

import numpy as np

from rightofway.engine.base import DETECTION
from rightofway.engine.twin.detection import write_detections, write_priority_requests
from rightofway.engine.twin.network_model import NetworkModel
from rightofway.engine.twin.state import SimulationState, get_state_at
from rightofway.engine.twin.step import advance_simulation, set_signal_states
from rightofway.jit.decorators import jit_entry, jit_kernel
from rightofway.jit.records import Table
from rightofway.tasks.base.sim_batch import EpisodeState
from rightofway.tasks.signals.runtime.control_step import apply_control, update_sensors
from rightofway.tasks.signals.runtime.observation_buffer import (
    DecisionSchedule,
    ObservationBuffer,
    get_observation_buffer,
    is_decision_due,
    write_observations,
)
from rightofway.tasks.signals.runtime.signal_system import (
    ControllerParams,
    ControllerState,
    SignalSystem,
    SignalTables,
    get_controller_state,
)
from rightofway.tasks.signals.sensing.measurements import SENSING_INTERVAL_S
from rightofway.tasks.signals.timing.signal_state import has_elapsed


def start_episode(signals: SignalSystem, state: SimulationState) -> EpisodeState:
    return EpisodeState(state, signals.create_controller_state(state.time_s))


def run_episode(
    model: NetworkModel,
    tables: SignalTables,
    episode: EpisodeState,
    params: ControllerParams,
    duration_s: float,
) -> None:
    """Advance `episode` by `duration_s`, exactly as `SignalControlLoop` would on a `TwinEngine`."""
    detections = np.empty(episode.state.max_detections + len(tables.sensors.outages), DETECTION)
    _run_steps(model, tables, params, *episode, detections, model.count_steps(duration_s))


@jit_entry
def _run_steps(
    model: NetworkModel,
    tables: SignalTables,
    params: ControllerParams,
    state: SimulationState,
    controller_state: ControllerState,
    detections: Table,
    step_count: int,
) -> None:
    for _ in range(step_count):
        read_sensors(model, tables, state, controller_state, detections)
        step_simulation(model, tables, params, state, controller_state)


@jit_entry
def step_batch(
    model: NetworkModel,
    tables: SignalTables,
    params: ControllerParams,
    schedule: DecisionSchedule,
    episodes: EpisodeState,
    buffers: ObservationBuffer,
    detections: Table,
    start_index: int,
    end_index: int,
    end_s: float,
) -> None:
    """Advance the episodes from `start_index` to `end_index` to their next decision, or `end_s`."""
    for index in range(start_index, end_index):
        state, controller_state = (
            get_state_at(episodes.state, index),
            get_controller_state(episodes.controller_state, index),
        )
        decided_s = now_s = state.counters[0].time_s
        while not (
            has_elapsed(end_s, 0.0, now_s)
            or is_decision_due(schedule, controller_state, decided_s, now_s)
        ):
            step_simulation(model, tables, params, state, controller_state)
            read_sensors(model, tables, state, controller_state, detections)
            now_s = state.counters[0].time_s
        read_sensors(model, tables, state, controller_state, detections)
        write_observations(
            tables, schedule, controller_state, now_s, get_observation_buffer(buffers, index)
        )


@jit_kernel
def read_sensors(
    model: NetworkModel,
    tables: SignalTables,
    state: SimulationState,
    controller_state: ControllerState,
    detections: Table,
) -> None:
    now_s = state.counters[0].time_s
    if has_elapsed(controller_state.sensed_s[0], SENSING_INTERVAL_S, now_s):
        if tables.sensors.is_priority_enabled:
            write_priority_requests(model, state, controller_state.readings.priority_requests)
        update_sensors(
            tables, controller_state, detections, write_detections(model, state, detections), now_s
        )


@jit_kernel
def step_simulation(
    model: NetworkModel,
    tables: SignalTables,
    params: ControllerParams,
    state: SimulationState,
    controller_state: ControllerState,
) -> None:
    apply_control(tables, params, controller_state, state.counters[0].time_s)
    set_signal_states(model, state, controller_state.signal_state.aspects)
    advance_simulation(model, state, 1)
