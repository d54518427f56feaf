"""The compiled rollout: the learned policy explores in the twin, and its decisions are recorded."""

import math

import numpy as np

from rightofway.engine.twin.network_model import NetworkModel
from rightofway.engine.twin.state import SimulationState, sample_uniform
from rightofway.jit.decorators import jit_entry, jit_kernel
from rightofway.jit.records import NONE, Array, Row, Table, define_record
from rightofway.learn.common.rollout_buffer import RolloutBuffer
from rightofway.tasks.signals.runtime.signal_system import (
    ControllerParams,
    ControllerState,
    SignalTables,
)
from rightofway.tasks.signals.runtime.twin_episode import read_sensors, step_simulation
from rightofway.tasks.signals.sensing.detectors import Detectors
from rightofway.tasks.signals.sensing.measurements import HELD_UPSTREAM, Readings

RNG_STATE = define_record(rng_state="u8")
REWARD_ACCUMULATOR = define_record(
    step_s="f8",  # time lost on the signal's lanes in this step
    time_loss_s="f8",  # discounted time lost since the signal's last decision
    discount_factor="f8",
    backlog_veh="f8",  # vehicles waiting for insertion on its lanes
)
_MAX_PENDING_COUNT = 200  # vehicles counted at one entry edge


@jit_entry
def collect_rollout(
    network_model: NetworkModel,
    tables: SignalTables,
    params: ControllerParams,
    sim_state: SimulationState,
    controller_state: ControllerState,
    detections: Table,
    lane_to_signal: Array,
    accumulators: Table,
    rng_state: Table,
    temperature: float,
    discount: float,
    pedestrian_weight: float,
    end_s: float,
    buffer: RolloutBuffer,
) -> int:
    """Run until `end_s` or until `buffer` is full, and return the number of rows written.

    `lane_to_signal` attributes each lane's time loss. Gumbel noise on the stage scores makes each
    decision a sample from their softmax.
    """
    signals, policy_buffers, row_count = tables.rules.signals, controller_state.policy_buffers, 0
    counters, step_discount = sim_state.counters[0], discount**network_model.step_s
    last_row = len(buffer.selected_options)
    for signal in signals:  # each controlled signal may need a row in the next step
        last_row -= signal.end_stage > signal.first_stage
    while counters.time_s < end_s and row_count <= last_row:
        now_s = counters.time_s
        read_sensors(network_model, tables, sim_state, controller_state, detections)
        for index in range(len(signals)):
            controller_state.requests[index] = controller_state.signal_state.signals[index].stage
        _sample_gumbel_noise(policy_buffers.noise, rng_state[0], temperature)
        step_simulation(network_model, tables, params, sim_state, controller_state)
        for index in range(len(signals)):
            if policy_buffers.decided_s[index] == now_s:
                _record_decision(tables, controller_state, index, buffer, row_count)
                buffer.times_s[row_count], buffer.time_loss_s[row_count] = (
                    now_s,
                    accumulators[index].time_loss_s,
                )
                buffer.cumulative_arrivals[row_count] = accumulators[
                    index
                ].backlog_veh + _count_arrivals(
                    sim_state, tables.detectors, controller_state.readings, index
                )
                buffer.critic_features[row_count, 0] = math.log1p(accumulators[index].backlog_veh)
                buffer.critic_features[row_count, 1] = accumulators[index].backlog_veh / 50
                accumulators[index].time_loss_s, accumulators[index].discount_factor = 0.0, 1.0
                row_count += 1
        _accumulate_time_loss(
            network_model, sim_state, lane_to_signal, accumulators, pedestrian_weight
        )
        for accumulator in accumulators:
            accumulator.time_loss_s += accumulator.discount_factor * accumulator.step_s
            accumulator.discount_factor, accumulator.step_s = (
                accumulator.discount_factor * step_discount,
                0.0,
            )
    return row_count


@jit_kernel
def _count_arrivals(
    sim_state: SimulationState, detectors: Detectors, readings: Readings, index: int
) -> float:
    """Return the vehicles that signal `index` detects, plus all that have passed it."""
    site, count = detectors.sites[index], 0.0
    for approach_index in range(site.first_approach, site.end_approach):
        approach = detectors.approaches[approach_index]
        count += (
            readings.approaches[approach_index].vehicles
            + readings.counts[approach_index, HELD_UPSTREAM]
        )
        for movement in detectors.movements[approach.first_movement : approach.end_movement]:
            count += sim_state.lanes[movement.next_lane].entry_count
    return count


@jit_kernel
def _sample_gumbel_noise(noise: Array, rng_state: Row, temperature: float) -> None:
    for stage in range(len(noise)):
        noise[stage] = -temperature * math.log(
            -math.log(np.float32(sample_uniform(rng_state) * 0.99999 + 1e-7))
        )


@jit_kernel
def _record_decision(
    tables: SignalTables,
    controller_state: ControllerState,
    index: int,
    buffer: RolloutBuffer,
    row: int,
) -> None:
    """Write a decision to `row`. Option 0 is the current stage, followed by the allowed stages."""
    signal, site = tables.rules.signals[index], tables.detectors.sites[index]
    policy_buffers, current_stage = (
        controller_state.policy_buffers,
        controller_state.requests[index],
    )
    approach_count = site.end_approach - site.first_approach
    buffer.agents[row], buffer.part_offsets[row], buffer.part_counts[row] = (
        index,
        site.first_approach,
        approach_count,
    )
    for approach in range(approach_count):
        _copy_array(
            policy_buffers.inputs[site.first_approach + approach], buffer.inputs[row, approach]
        )
    for option in range(buffer.options.shape[1]):
        buffer.options[row, option], buffer.scores[row, option] = NONE, -np.inf
    option, best_score = 0, -np.inf
    for candidate in range(signal.first_stage - 1, signal.end_stage):
        stage = candidate if candidate >= signal.first_stage else current_stage
        if option and (stage == current_stage or policy_buffers.scores[stage] == -np.inf):
            continue
        buffer.options[row, option] = stage
        buffer.scores[row, option] = policy_buffers.scores[stage] - policy_buffers.noise[stage]
        if policy_buffers.scores[stage] > best_score:
            buffer.selected_options[row], best_score = option, policy_buffers.scores[stage]
        for approach in range(buffer.shares.shape[2]):
            buffer.shares[row, option, approach] = (
                policy_buffers.service_shares[stage, approach] if approach < approach_count else 0.0
            )
        if option:
            _copy_array(policy_buffers.features[stage], buffer.features[row, option - 1])
        option += 1


@jit_kernel
def _copy_array(source: Array, target: Array) -> None:
    for index in range(len(source)):
        target[index] = source[index]


@jit_kernel
def _accumulate_time_loss(
    network_model: NetworkModel,
    sim_state: SimulationState,
    lane_to_signal: Array,
    accumulators: Table,
    pedestrian_weight: float,
) -> None:
    """Add this step's time loss. A vehicle's loss in re-accelerating is counted when it brakes."""
    counters, step_s = sim_state.counters[0], network_model.step_s
    for index in range(counters.running_count):
        vehicle = sim_state.vehicles[sim_state.running_vehicles[index]]
        speed_deficit = vehicle.desired_m_s - vehicle.speed_m_s
        deficit_change = (
            max(speed_deficit, 0.0) ** 2 - max(speed_deficit + vehicle.speed_change_m_s, 0.0) ** 2
        )
        time_loss_s = (
            speed_deficit * step_s + deficit_change / (2 * vehicle.accel_m_s2)
        ) / vehicle.desired_m_s
        accumulators[lane_to_signal[vehicle.lane]].step_s += (
            time_loss_s * vehicle.person_count * (vehicle.dwell_until_s == 0)
        )
    for signal_index in range(len(accumulators)):
        accumulators[signal_index].backlog_veh = 0.0
    for index in range(counters.backlog_edge_count):
        edge, pending_count = sim_state.backlog_edges[index], 0
        accumulator, pending = (
            accumulators[lane_to_signal[network_model.edges[edge].first_lane]],
            sim_state.edges[edge].first_pending,
        )
        while pending != NONE and pending_count < _MAX_PENDING_COUNT:
            accumulator.step_s += step_s * sim_state.vehicles[pending].person_count
            pending, pending_count = sim_state.vehicles[pending].next_pending, pending_count + 1
        accumulator.backlog_veh += pending_count
    for index in range(counters.active_pedestrian_count):
        pedestrian = sim_state.pedestrians[sim_state.active_pedestrians[index]]
        if pedestrian.due_s < counters.time_s:
            crossing = network_model.links[network_model.walks[pedestrian.walk].link].to_lane
            accumulators[lane_to_signal[crossing]].step_s += step_s * pedestrian_weight
