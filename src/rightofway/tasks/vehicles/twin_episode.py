"""Fleet episodes in the twin, compiled, with no Python between steps."""

import numpy as np

from rightofway.engine.base import DETECTION
from rightofway.engine.twin.detection import write_detections
from rightofway.engine.twin.fleet import apply_commands, update_agent_slots
from rightofway.engine.twin.network_model import NetworkModel
from rightofway.engine.twin.state import SimulationState, get_state_at
from rightofway.engine.twin.step import advance_simulation
from rightofway.jit.decorators import jit_entry, jit_kernel
from rightofway.jit.records import Table, add_batch_axis
from rightofway.tasks.base.sim_batch import TIME_TOLERANCE_S, EpisodeState
from rightofway.tasks.vehicles.control_step import (
    STATISTICS_INTERVAL_S,
    apply_control,
    update_statistics,
    update_vehicle_states,
)
from rightofway.tasks.vehicles.observations import (
    ObservationBuffer,
    create_observation_buffer,
    write_observations,
)
from rightofway.tasks.vehicles.state import ControllerParams, ControllerState, get_controller_state


def run_episode(
    model: NetworkModel, params: ControllerParams, episode: EpisodeState, duration_s: float
) -> None:
    """Advance `episode` by `duration_s`, exactly as `FleetControlLoop` does on a `TwinEngine`."""
    detections = np.empty(episode.state.max_detections, DETECTION)
    buffers = add_batch_axis(create_observation_buffer(0))
    step_batch(
        model, params, float(duration_s), add_batch_axis(episode), buffers, detections, 0, 1, np.inf
    )


@jit_entry
def step_batch(
    model: NetworkModel,
    params: ControllerParams,
    interval_s: float,
    episodes: EpisodeState,
    buffers: ObservationBuffer,
    detections: Table,
    first_index: int,
    end_index: int,
    end_s: float,
) -> None:
    """Advance the episodes in [first_index, end_index) by `interval_s`, or to `end_s`."""
    for index in range(first_index, end_index):
        state, controller_state = (
            get_state_at(episodes.state, index),
            get_controller_state(episodes.controller_state, index),
        )
        _run_until(
            model,
            params,
            state,
            controller_state,
            detections,
            min(state.counters[0].time_s + interval_s, end_s),
        )
        write_observations(controller_state, interval_s, buffers, index)


@jit_kernel
def _run_until(
    model: NetworkModel,
    params: ControllerParams,
    state: SimulationState,
    controller_state: ControllerState,
    detections: Table,
    end_s: float,
) -> None:
    while True:
        now_s, totals = state.counters[0].time_s, controller_state.totals[0]
        if now_s > totals.last_update_s:
            update_agent_slots(model, state, controller_state.slots, params.rest_s)
            update_vehicle_states(params, controller_state, now_s)
        if now_s >= totals.last_count_s + STATISTICS_INTERVAL_S - TIME_TOLERANCE_S:
            update_statistics(
                params,
                controller_state,
                detections,
                write_detections(model, state, detections),
                now_s,
            )
        if now_s >= end_s - TIME_TOLERANCE_S:
            return
        apply_control(params, controller_state)
        apply_commands(state, controller_state.slots)
        advance_simulation(model, state, 1)
