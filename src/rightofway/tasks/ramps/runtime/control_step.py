"""The per-second control kernels, and compiled episodes in the twin."""

from typing import NamedTuple

import numpy as np

from rightofway.engine.base import DETECTION
from rightofway.engine.twin.detection import count_backlogs, write_detections
from rightofway.engine.twin.network_model import NetworkModel
from rightofway.engine.twin.state import SimulationState, get_state_at
from rightofway.engine.twin.step import advance_simulation, set_signal_states, set_speed_limits
from rightofway.jit.decorators import jit_entry, jit_kernel
from rightofway.jit.records import Array, Table, add_batch_axis
from rightofway.tasks.base.sim_batch import TIME_TOLERANCE_S, EpisodeState
from rightofway.tasks.ramps.baselines.laws import step_baseline, update_metanet_state
from rightofway.tasks.ramps.runtime.meter_system import MeterTables
from rightofway.tasks.ramps.runtime.policy import (
    LOCAL_FEATURE_COUNT,
    apply_policy,
    compute_features,
)
from rightofway.tasks.ramps.runtime.safety import step_meter, step_speed_sign
from rightofway.tasks.ramps.runtime.sensing import update_readings
from rightofway.tasks.ramps.runtime.state import (
    LEARNED,
    NO_LIMIT_M_S,
    REQUESTED,
    REST_RATE_VEH_H,
    SENSING_INTERVAL_S,
    UNCONTROLLED,
    ControllerParams,
    ControllerState,
    get_controller_state,
)


class ObservationBuffer(NamedTuple):
    """The inputs of an external policy."""

    features: Array  # [meter, feature]
    time_loss_s: Array  # by meter, since the start
    time_s: Array  # shape [1]


def create_observation_buffer(meter_count: int) -> ObservationBuffer:
    return ObservationBuffer(
        np.zeros((meter_count, LOCAL_FEATURE_COUNT), np.float32), np.zeros(meter_count), np.zeros(1)
    )


@jit_entry
def update_sensors(
    tables: MeterTables,
    params: ControllerParams,
    controller_state: ControllerState,
    detections: Table,
    detection_count: int,
    now_s: float,
) -> None:
    totals = controller_state.totals[0]
    totals.last_step_s, totals.step_count, totals.has_acted = now_s, totals.step_count + 1, False
    update_readings(tables, controller_state, detections, detection_count, now_s)
    update_metanet_state(tables, params, controller_state)
    step_baseline(tables, params, controller_state)
    for index in range(len(tables.meters) if params.needs_features else 0):
        compute_features(tables, controller_state, index)


@jit_entry
def apply_control(
    tables: MeterTables, params: ControllerParams, controller_state: ControllerState
) -> None:
    totals = controller_state.totals[0]
    totals.has_acted = True
    for index in range(len(tables.meters)):
        kind, state = params.kinds[index], controller_state.states[index]
        if kind == UNCONTROLLED:
            continue
        state.limit_m_s = NO_LIMIT_M_S
        if kind == LEARNED:
            apply_policy(tables, params, controller_state, index)
        else:
            state.rate_veh_h = (
                controller_state.requests[index] if kind == REQUESTED else state.law_veh_h
            )
        if not state.rate_veh_h <= REST_RATE_VEH_H:  # also true for NaN
            state.rate_veh_h = REST_RATE_VEH_H
        step_meter(tables, controller_state, index, totals.last_step_s)
        if tables.has_speed_limits:
            step_speed_sign(tables, controller_state, index, totals.last_step_s)


def run_episode(
    network_model: NetworkModel,
    tables: MeterTables,
    params: ControllerParams,
    episode: EpisodeState,
    duration_s: float,
) -> None:
    """Advance `episode` by `duration_s`, exactly as `RampControlLoop` would on a `TwinEngine`."""
    detections = np.empty(episode.state.max_detections, DETECTION)
    buffers = add_batch_axis(create_observation_buffer(len(tables.meters)))
    step_batch(
        network_model,
        tables,
        params,
        float(duration_s),
        add_batch_axis(episode),
        buffers,
        detections,
        0,
        1,
        np.inf,
    )


@jit_kernel
def _run_until(
    network_model: NetworkModel,
    tables: MeterTables,
    params: ControllerParams,
    sim_state: SimulationState,
    controller_state: ControllerState,
    detections: Table,
    end_s: float,
) -> None:
    while True:
        now_s, totals = sim_state.counters[0].time_s, controller_state.totals[0]
        if now_s >= totals.last_step_s + SENSING_INTERVAL_S - TIME_TOLERANCE_S:
            count_backlogs(sim_state, tables.entry_edges, controller_state.backlogs)
            update_sensors(
                tables,
                params,
                controller_state,
                detections,
                write_detections(network_model, sim_state, detections),
                now_s,
            )
        if now_s >= end_s - TIME_TOLERANCE_S:
            return
        if not totals.has_acted:
            apply_control(tables, params, controller_state)
            set_signal_states(network_model, sim_state, controller_state.aspects)
            if tables.has_speed_limits:
                set_speed_limits(
                    network_model, sim_state, tables.signs, controller_state.limits_m_s
                )
        advance_simulation(network_model, sim_state, 1)


@jit_entry
def step_batch(
    network_model: NetworkModel,
    tables: MeterTables,
    params: ControllerParams,
    decision_s: float,
    episodes: EpisodeState,
    buffers: ObservationBuffer,
    detections: Table,
    first_env: int,
    end_env: int,
    end_s: float,
) -> None:
    """Advance episodes `first_env` to `end_env` to their next decision, or to `end_s`."""
    for index in range(first_env, end_env):
        sim_state, controller_state = (
            get_state_at(episodes.state, index),
            get_controller_state(episodes.controller_state, index),
        )
        until_s = min(sim_state.counters[0].time_s + decision_s, end_s)
        _run_until(network_model, tables, params, sim_state, controller_state, detections, until_s)
        write_observations(controller_state, sim_state.counters[0].time_s, buffers, index)


@jit_entry
def write_observations(
    controller_state: ControllerState, now_s: float, buffers: ObservationBuffer, env_index: int
) -> None:
    buffers.time_s[env_index, 0] = now_s
    for index in range(len(controller_state.readings)):
        buffers.time_loss_s[env_index, index] = controller_state.readings[index].time_loss_s
        for feature in range(buffers.features.shape[2]):
            buffers.features[env_index, index, feature] = controller_state.features[index, feature]
