"""The observations and the decision schedule of agents outside the kernels."""

from typing import NamedTuple

import numpy as np

from rightofway.jit.decorators import jit_entry, jit_kernel
from rightofway.jit.records import Array
from rightofway.tasks.signals.policy import features
from rightofway.tasks.signals.policy.buffers import FEATURE_COUNT
from rightofway.tasks.signals.runtime.control_step import is_stage_blocked
from rightofway.tasks.signals.runtime.signal_system import (
    ControllerState,
    SignalSystem,
    SignalTables,
)
from rightofway.tasks.signals.safety.interlock import can_enter_stage
from rightofway.tasks.signals.sensing.measurements import SENSING_INTERVAL_S
from rightofway.tasks.signals.timing.signal_state import has_elapsed

FEATURE_HALF_SATURATION = 4.0  # a feature of this size shows as 0.5, and none reaches 1


class DecisionSchedule(NamedTuple):
    signal_indices: Array  # by agent
    decision_s: float
    wait_for_green: bool  # count `decision_s` from the end of a transition; for a single agent


class ObservationBuffer(NamedTuple):
    features: Array  # [agent, stage, feature], padded with zeros to the most stages
    masks: Array  # [agent, stage]
    time_loss_s: Array  # [agent]: the cumulative time loss on its approaches
    time_s: Array  # one number


def create_observation_buffer(signals: SignalSystem) -> ObservationBuffer:
    shape = (
        len(signals.rules_by_signal),
        max(len(signal_rules.stages) for signal_rules in signals.rules_by_signal.values()),
    )
    return ObservationBuffer(
        np.zeros((*shape, FEATURE_COUNT), np.float32),
        np.zeros(shape, bool),
        np.zeros(shape[0]),
        np.zeros(1),
    )


@jit_entry
def is_decision_due(
    schedule: DecisionSchedule, controller_state: ControllerState, decided_s: float, now_s: float
) -> bool:
    if schedule.wait_for_green:
        state = controller_state.signal_state.signals[schedule.signal_indices[0]]
        decided_s = now_s if state.is_in_transition else max(decided_s, state.transition_end_s)
    return controller_state.sensed_s[0] == now_s and has_elapsed(
        decided_s, schedule.decision_s, now_s
    )


@jit_entry
def write_observations(
    tables: SignalTables,
    schedule: DecisionSchedule,
    controller_state: ControllerState,
    now_s: float,
    buffer: ObservationBuffer,
) -> None:
    rules, detectors, signal_state, readings = (
        tables.rules,
        tables.detectors,
        controller_state.signal_state,
        controller_state.readings,
    )
    buffer.time_s[0] = now_s
    for agent, index in enumerate(schedule.signal_indices):
        features.compute_stage_features(
            rules,
            signal_state,
            detectors,
            readings,
            index,
            now_s,
            controller_state.policy_buffers,
            True,
        )
        signal, site = rules.signals[index], detectors.sites[index]
        for action, stage in enumerate(range(signal.first_stage, signal.end_stage)):
            buffer.masks[agent, action] = _can_request_stage(
                tables, schedule, controller_state, index, stage, now_s
            )
            for feature in range(FEATURE_COUNT):
                value = controller_state.policy_buffers.features[stage, feature]
                buffer.features[agent, action, feature] = value / (
                    np.float32(FEATURE_HALF_SATURATION) + abs(value)
                )
        buffer.time_loss_s[agent] = 0.0
        for approach in range(site.first_approach, site.end_approach):
            buffer.time_loss_s[agent] += readings.approaches[approach].time_loss_s


@jit_kernel
def _can_request_stage(
    tables: SignalTables,
    schedule: DecisionSchedule,
    controller_state: ControllerState,
    index: int,
    stage: int,
    now_s: float,
) -> bool:
    """A request holds until the next decision, so a stage that opens before then is allowed."""
    if stage == controller_state.signal_state.signals[index].stage:
        return True
    can_enter = can_enter_stage(
        tables.rules,
        controller_state.signal_state,
        index,
        stage,
        now_s + schedule.decision_s - SENSING_INTERVAL_S,
    )
    return can_enter and not is_stage_blocked(tables, controller_state, index, stage)


@jit_kernel
def get_observation_buffer(batch: ObservationBuffer, index: int) -> ObservationBuffer:
    return ObservationBuffer(
        batch.features[index], batch.masks[index], batch.time_loss_s[index], batch.time_s[index]
    )
