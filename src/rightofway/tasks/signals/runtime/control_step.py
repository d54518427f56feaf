"""The kernels of one step of signal control: sense, decide, interlock. They suit either engine."""

import numpy as np

from rightofway.jit.decorators import jit_entry, jit_kernel
from rightofway.jit.records import NONE, Table
from rightofway.tasks.signals.baselines import adaptive
from rightofway.tasks.signals.policy import features, network
from rightofway.tasks.signals.runtime.signal_system import (
    GAP_OUT,
    LEARNED,
    LONGEST_QUEUE,
    MAX_PRESSURE,
    REQUESTED,
    TIMED,
    ControllerParams,
    ControllerState,
    SignalTables,
)
from rightofway.tasks.signals.safety.gridlock_prevention import can_cause_gridlock
from rightofway.tasks.signals.safety.interlock import can_enter_stage, step_signal
from rightofway.tasks.signals.safety.preemption import find_preemption_stage
from rightofway.tasks.signals.sensing.measurements import (
    update_interlock_inputs,
    update_readings,
)
from rightofway.tasks.signals.sensing.queue_estimation import estimate_queues
from rightofway.tasks.signals.sensing.sensors import CAMERAS, CONNECTED, filter_detections
from rightofway.tasks.signals.timing.timing_plan import get_timed_stage


@jit_entry
def update_sensors(
    tables: SignalTables,
    controller_state: ControllerState,
    detections: Table,
    count: int,
    now_s: float,
) -> int:
    """Update the readings, compact `detections` to those reported, and return their count."""
    sensors, detectors, readings = tables.sensors, tables.detectors, controller_state.readings
    count = filter_detections(sensors, readings, detections, count, now_s)
    update_readings(detectors, readings, controller_state.signal_state, detections, count, now_s)
    if sensors.kind != CAMERAS:
        estimate_queues(
            sensors, tables.feeders, detectors, readings, controller_state.signal_state, now_s
        )
    update_interlock_inputs(
        detectors, readings, controller_state.signal_state, sensors.kind != CONNECTED, now_s
    )
    controller_state.sensed_s[0] = now_s
    return count


@jit_entry
def apply_control(
    tables: SignalTables, params: ControllerParams, controller_state: ControllerState, now_s: float
) -> None:
    """Write the next step's aspects to `controller_state`. Only new readings cause decisions."""
    rules, has_new_readings = tables.rules, controller_state.sensed_s[0] == now_s
    for index in range(len(rules.signals)):
        if rules.signals[index].end_stage > rules.signals[index].first_stage:
            request = (
                _choose_stage(tables, params, controller_state, index, now_s)
                if has_new_readings
                else NONE
            )
            step_signal(rules, controller_state.signal_state, index, request, now_s)


@jit_kernel
def _choose_stage(
    tables: SignalTables,
    params: ControllerParams,
    controller_state: ControllerState,
    index: int,
    now_s: float,
) -> int:
    """Return the best-scoring stage that signal `index` can enter or stay in, or NONE."""
    rules, signal_state = tables.rules, controller_state.signal_state
    signal, state = rules.signals[index], signal_state.signals[index]
    if state.is_in_transition:
        return NONE
    must_leave, kind = (
        is_stage_blocked(tables, controller_state, index, state.stage),
        params.kinds[index],
    )
    preemption_stage = find_preemption_stage(
        rules, signal_state, tables.detectors, controller_state.readings, index, now_s
    )
    state.is_timed, state.is_preempted = (
        kind == TIMED and preemption_stage == NONE,
        preemption_stage != NONE,
    )
    if preemption_stage != NONE:
        return preemption_stage
    if kind == TIMED:
        controller_state.requests[index] = get_timed_stage(
            params.clocks, params.slots, index, now_s
        )
    is_requested = (kind == TIMED) | (kind == REQUESTED)
    has_min_hold = (kind == MAX_PRESSURE) | (kind == LONGEST_QUEUE)
    is_holding = has_min_hold and now_s - state.transition_end_s < adaptive.MIN_HOLD_S
    if (
        is_holding or (is_requested and controller_state.requests[index] == state.stage)
    ) and not must_leave:
        return NONE
    scores, candidate_count = controller_state.policy_buffers.scores, 0
    for stage in range(signal.first_stage, signal.end_stage):
        is_candidate = not (
            stage == state.stage
            or (is_requested and stage != controller_state.requests[index] and not must_leave)
            or not can_enter_stage(rules, signal_state, index, stage, now_s)
            or is_stage_blocked(tables, controller_state, index, stage)
        )
        scores[stage] = 0.0 if is_candidate else -np.inf
        candidate_count += is_candidate
    if not candidate_count:
        return state.stage
    if kind == LEARNED:
        _compute_policy_inputs(tables, params, controller_state, index, now_s)
    scores[state.stage] = -np.inf if must_leave else 0.0
    for stage in range(signal.first_stage, signal.end_stage):
        if scores[stage] == 0:
            scores[stage] = _score_stage(tables, params, controller_state, index, stage, now_s)
            state.has_nan_output |= np.isnan(scores[stage])
    best_stage = state.stage
    for stage in range(signal.first_stage, signal.end_stage):
        best_stage = stage if scores[stage] > scores[best_stage] else best_stage
    return best_stage


@jit_kernel
def _compute_policy_inputs(
    tables: SignalTables,
    params: ControllerParams,
    controller_state: ControllerState,
    index: int,
    now_s: float,
) -> None:
    rules, detectors = tables.rules, tables.detectors
    features.compute_stage_features(
        rules,
        controller_state.signal_state,
        detectors,
        controller_state.readings,
        index,
        now_s,
        controller_state.policy_buffers,
        False,
    )
    if len(params.net.head):
        network.embed_approaches(
            rules,
            controller_state.signal_state,
            detectors,
            controller_state.readings,
            params.net,
            index,
            now_s,
            controller_state.policy_buffers,
        )
    controller_state.policy_buffers.decided_s[index] = now_s


@jit_kernel
def is_stage_blocked(
    tables: SignalTables, controller_state: ControllerState, index: int, stage: int
) -> bool:
    span = tables.trap_spans[index]
    gridlock_pairs = tables.traps[span.first_trap : span.end_trap]
    return can_cause_gridlock(
        tables.rules,
        controller_state.signal_state,
        controller_state.readings,
        gridlock_pairs,
        stage,
    )


@jit_kernel
def _score_stage(
    tables: SignalTables,
    params: ControllerParams,
    controller_state: ControllerState,
    index: int,
    stage: int,
    now_s: float,
) -> float:
    rules, detectors, kind = tables.rules, tables.detectors, params.kinds[index]
    if kind == LEARNED:
        current_stage, buffers = (
            controller_state.signal_state.signals[index].stage,
            controller_state.policy_buffers,
        )
        score = features.compute_dot_product(buffers.features[stage], params.weights[index])
        if len(params.net.head) and stage != current_stage:
            score += network.compute_score_correction(
                params.net, detectors.sites[index], current_stage, stage, buffers
            )
        return score + params.biases[stage] + buffers.noise[stage]
    pedestrian_count = adaptive.count_waiting_pedestrians(
        rules, controller_state.signal_state, index, stage
    )
    if kind == MAX_PRESSURE:
        return (
            adaptive.compute_pressure(rules, detectors, controller_state.readings, index, stage)
            + pedestrian_count
        )
    if kind == LONGEST_QUEUE:
        return max(
            adaptive.score_longest_queue(rules, detectors, controller_state.readings, index, stage),
            pedestrian_count,
        )
    if kind == GAP_OUT:
        return adaptive.score_gap_out(
            rules,
            controller_state.signal_state,
            detectors,
            controller_state.readings,
            index,
            stage,
            now_s,
        )
    return 1.0 * (stage == controller_state.requests[index])
