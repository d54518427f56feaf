"""Tracks the calls at each signal, and whether all can still be served within the longest wait."""

import numpy as np

from rightofway.jit.decorators import jit_kernel
from rightofway.jit.records import NONE, Row
from rightofway.tasks.signals.timing.rule_tables import RuleTables, get_green_level
from rightofway.tasks.signals.timing.signal_state import NEVER_S, SignalState, get_clearance_s


def get_worst_wait_s(rules: RuleTables, index: int) -> float:
    """Return a bound on the wait at signal `index` if every head is called at once.

    The longest wait is guaranteed where this does not exceed the signal's `wait_limit_s`.
    """
    signal = rules.signals[index]
    stages = slice(signal["first_stage"], signal["end_stage"])
    service_stages = rules.heads["service_stage"][signal["first_head"] : signal["end_head"]]
    is_service_stage = np.isin(np.arange(stages.start, stages.stop), service_stages)
    durations_s = rules.min_duration_s[stages]
    services_s = rules.max_transitions_s[stages].max(0)[: len(is_service_stage)] + durations_s
    # Another stage may have just begun. The last to be served waits only for its transition.
    return float(
        services_s[~is_service_stage].max(initial=0.0)
        + services_s[is_service_stage].sum()
        - durations_s[is_service_stage].min()
    )


@jit_kernel
def update_calls(
    rules: RuleTables, signal_state: SignalState, index: int, now_s: float
) -> tuple[int, float]:
    """Fill in `stage_waits_s`, and return the stage with the oldest call and that call's age."""
    signal, waits_s = rules.signals[index], signal_state.stage_waits_s
    for stage in range(signal.first_stage, signal.end_stage):
        waits_s[stage] = -1.0
    for head in range(signal.first_head, signal.end_head):
        rule, state = rules.heads[head], signal_state.heads[head]
        is_held = not get_green_level(signal_state.aspects[head]) and rule.service_stage != NONE
        is_called = is_held and state.has_queue
        state.called_s = waiting_since_s = min(state.called_s, now_s) if is_called else NEVER_S
        if is_held and signal_state.signals[index].recalls:
            waiting_since_s = min(waiting_since_s, max(state.undetected_since_s, state.ended_s))
        if is_held and rule.is_recalled and not signal_state.signals[index].is_timed:
            waiting_since_s = min(waiting_since_s, state.ended_s)
        if waiting_since_s == NEVER_S:
            continue
        waits_s[rule.service_stage] = max(waits_s[rule.service_stage], now_s - waiting_since_s)
    # The same search as in `get_slack_s`, so that ties break alike.
    oldest_stage = _find_oldest_call(signal, signal_state, 0)
    return oldest_stage, waits_s[oldest_stage] if oldest_stage != NONE else -1.0


@jit_kernel
def get_slack_s(
    rules: RuleTables, signal_state: SignalState, index: int, first_stage: int, now_s: float
) -> float:
    """The slack on the longest wait if `first_stage` runs next, and then the oldest calls.

    `first_stage` may be NONE. Each stage runs for its minimum.
    """
    signal, state, ends_s = (
        rules.signals[index],
        signal_state.signals[index],
        signal_state.stage_ends_s,
    )
    for stage in range(signal.first_stage, signal.end_stage):
        ends_s[stage] = -NEVER_S
    # When the current stage may end.
    free_s = max(state.transition_end_s + rules.min_stage_s[state.stage] - now_s, 0.0)
    if state.is_in_transition:
        free_s = get_clearance_s(rules, signal_state, index, state.stage, now_s)
        free_s += signal.restart_s + rules.min_duration_s[state.stage]
    for head in range(signal.first_head, signal.end_head):
        level = get_green_level(signal_state.aspects[head])
        if level:
            min_green_s = rules.heads[head].min_green_s[level]
            free_s = max(free_s, signal_state.heads[head].since_s + min_green_s - now_s)
    ends_s[state.stage], slack_s, served_mask = free_s, NEVER_S, 0
    stage = (
        first_stage if first_stage != NONE else _find_oldest_call(signal, signal_state, served_mask)
    )
    while stage != NONE:
        start_s = get_clearance_s(rules, signal_state, index, stage, now_s)
        for before in range(signal.first_stage, signal.end_stage):
            start_s = max(
                start_s,
                ends_s[before] + rules.max_transitions_s[before, stage - signal.first_stage],
            )
        ends_s[stage] = start_s + rules.min_duration_s[stage]
        if signal_state.stage_waits_s[stage] >= 0:
            slack_s = min(
                slack_s, signal.wait_limit_s - signal_state.stage_waits_s[stage] - start_s
            )
        served_mask |= 1 << stage - signal.first_stage
        stage = _find_oldest_call(signal, signal_state, served_mask)
    return slack_s


@jit_kernel
def _find_oldest_call(signal: Row, signal_state: SignalState, served_mask: int) -> int:
    oldest_stage, oldest_s = NONE, -0.5
    for stage in range(signal.first_stage, signal.end_stage):
        is_served = served_mask >> stage - signal.first_stage & 1
        if signal_state.stage_waits_s[stage] > oldest_s and not is_served:
            oldest_stage, oldest_s = stage, signal_state.stage_waits_s[stage]
    return oldest_stage
