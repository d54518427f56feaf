"""Leading pedestrian intervals: a walk starts before the turns across it, and never after them."""

from rightofway.engine.base import RED, RED_AMBER
from rightofway.jit.decorators import jit_kernel
from rightofway.tasks.signals.timing.rule_tables import (
    RuleTables,
    get_green_level,
    get_stage_aspect,
)
from rightofway.tasks.signals.timing.signal_state import (
    SignalState,
    get_target_aspect,
    get_wait_s,
    has_elapsed,
)


@jit_kernel
def is_walk_blocked(rules: RuleTables, signal_state: SignalState, stage: int, head: int) -> bool:
    """Whether `head` is a red crossing across which a turn is running, and runs on in `stage`."""
    rule, is_blocked = rules.heads[head], False
    if rule.is_crossing and signal_state.aspects[head] == RED:
        for row in range(rule.first_lead, rule.end_lead):
            turn = rules.leads[row].head
            is_running = (
                get_green_level(signal_state.aspects[turn])
                or signal_state.aspects[turn] == RED_AMBER
            )
            stays_green = get_green_level(get_stage_aspect(rules, stage, turn)) > 0
            is_blocked |= (
                bool(is_running) and stays_green and not signal_state.heads[turn].must_clear
            )
    return is_blocked


@jit_kernel
def get_blocked_wait_s(
    rules: RuleTables, signal_state: SignalState, index: int, stage: int, now_s: float
) -> float:
    """The longest wait at a called walk of `stage` that a running turn blocks, or -1 if none is."""
    signal, longest_s = rules.signals[index], -1.0
    if signal.has_leads:
        for head in range(signal.first_head, signal.end_head):
            is_called = (
                get_green_level(get_target_aspect(rules, signal_state, index, stage, head)) > 0
            )
            if is_called and is_walk_blocked(rules, signal_state, stage, head):
                longest_s = max(longest_s, get_wait_s(signal_state, head, now_s))
    return longest_s


@jit_kernel
def has_completed_leads(
    rules: RuleTables, signal_state: SignalState, index: int, head: int, start_s: float
) -> bool:
    """Whether the walks that vehicle head `head` crosses will have had their leads at `start_s`."""
    rule, stage = rules.heads[head], signal_state.signals[index].stage
    for row in range(rule.first_lead, rule.end_lead):
        lead = rules.leads[row]
        if get_green_level(signal_state.aspects[lead.head]):
            if not has_elapsed(signal_state.heads[lead.head].since_s, lead.lead_s, start_s):
                return False
        elif get_green_level(
            get_target_aspect(rules, signal_state, index, stage, lead.head)
        ) and not is_walk_blocked(rules, signal_state, stage, lead.head):
            return False
    return True
