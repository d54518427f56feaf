"""The state of all signals and heads, and the kernels that query it."""

from typing import NamedTuple

import numpy as np

from rightofway.engine.base import NO_OVERRIDE, RED
from rightofway.jit.decorators import jit_entry, jit_kernel
from rightofway.jit.records import Array, Table, define_record
from rightofway.scenario.signal_programs.program import Program
from rightofway.tasks.signals.timing.rule_tables import (
    RuleTables,
    get_green_level,
    get_stage_aspect,
)
from rightofway.tasks.signals.timing.rules import NOT_GREEN, SignalRules, get_state_levels

NEVER_S = 1e18
_TOLERANCE_S = 1e-6

SIGNAL_STATE = define_record(
    transition_end_s="f8",  # when the last transition ended
    stage="i4",
    is_in_transition="?",
    recalls="?",  # a detector with no detections may have failed, so it counts as a call
    is_timed="?",  # crossings are green throughout their stages, and not only when called
    is_preempted="?",
    has_nan_output="?",  # its policy has scored a stage as NaN
)
HEAD_STATE = define_record(
    since_s="f8",  # when its aspect last changed
    ends_s="f8",  # when its green is scheduled to end
    ended_s="f8",
    called_s="f8",  # the start of the current call
    # From the detectors.
    undetected_since_s="f8",  # the earliest start of a wait that a failed detector would hide
    pedestrian_count="f8",
    has_queue="?",
    occupied="?",
    # From the interlock.
    ended_level="u1",  # of the green that ended at `ended_s`; NOT_GREEN if that is unknown
    must_clear="?",  # it is green in the next stage too, but has yet to end in between
)


class SignalState(NamedTuple):
    signals: Table
    heads: Table
    aspects: Array
    stage_waits_s: Array  # scratch
    stage_ends_s: Array


def create_signal_state(
    tables: RuleTables, programs: list[Program], rules: dict[str, SignalRules], now_s: float
) -> SignalState:
    """Start from the states that `programs` show, as if every aspect had begun at `now_s`."""
    signals, heads = np.zeros(len(programs), SIGNAL_STATE), np.zeros(len(tables.heads), HEAD_STATE)
    aspects = np.full(len(heads), NO_OVERRIDE, np.uint8)
    heads["since_s"] = heads["ended_s"] = signals["transition_end_s"] = now_s
    heads["called_s"] = heads["undetected_since_s"] = NEVER_S
    for program, signal, state in zip(programs, tables.signals, signals, strict=True):
        if signal_rules := rules.get(program.signal):
            span = slice(signal["first_head"], signal["end_head"])
            stage = find_entry_stage(program, signal_rules.stages)
            before, after = get_state_levels([program.state, signal_rules.stages[stage]])
            must_clear = signal_rules.find_interruptions(before, after, restarts_walks=False)
            (ending,) = ((before > after) | must_clear).nonzero()
            min_green_s = signal_rules.min_green_s[ending, before[ending]].max(initial=0.0)
            aspects[span] = list(program.state.encode())
            heads["must_clear"][span], heads["ends_s"][span] = must_clear, now_s + min_green_s
            state["stage"], state["is_in_transition"] = signal["first_stage"] + stage, True
    return SignalState(signals, heads, aspects, *np.zeros((2, len(tables.stage_offsets))))


def find_entry_stage(program: Program, stages: list[str]) -> int:
    """Return the index of the stage that `program` shows or is heading for, or the most similar."""
    index = program.phase
    for _ in () if program.state_override else program.phases:
        if program.phases[index].state in stages:
            return stages.index(program.phases[index].state)
        index = program.get_successors(index)[0]
    (shown,), levels = get_state_levels([program.state.replace("u", "G")]), get_state_levels(stages)
    lost_greens = ((shown > NOT_GREEN) & (levels == NOT_GREEN)).sum(1)
    return int((lost_greens * len(shown) + (levels != shown).sum(1)).argmin())


@jit_kernel
def get_wait_s(signal_state: SignalState, head: int, now_s: float) -> float:
    return max(now_s - signal_state.heads[head].called_s, 0.0)


@jit_kernel
def get_clearance_s(
    rules: RuleTables, signal_state: SignalState, index: int, stage: int, now_s: float
) -> float:
    """Return the time until the intergreens would let the last head of `stage` start."""
    signal, longest_s = rules.signals[index], 0.0
    for head in range(signal.first_head, signal.end_head):
        target = get_target_aspect(rules, signal_state, index, stage, head)
        if get_green_level(target) > get_green_level(signal_state.aspects[head]):
            for row in range(rules.heads[head].first_conflict, rules.heads[head].end_conflict):
                conflict = rules.conflicts[row]
                foe, level = (
                    signal_state.heads[conflict.head],
                    get_green_level(signal_state.aspects[conflict.head]),
                )
                if level > get_green_level(get_stage_aspect(rules, stage, conflict.head)):
                    longest_s = max(longest_s, conflict.intergreen_s[level])
                else:
                    longest_s = max(
                        longest_s, conflict.intergreen_s[foe.ended_level] + foe.ended_s - now_s
                    )
    return longest_s


@jit_kernel
def get_target_aspect(
    rules: RuleTables, signal_state: SignalState, index: int, stage: int, head: int
) -> int:
    """The aspect of `head` in `stage`. A crossing with no call stays red, to save its clearance."""
    is_idle = not (signal_state.heads[head].has_queue or signal_state.signals[index].is_timed)
    if rules.heads[head].is_crossing and is_idle and signal_state.aspects[head] == RED:
        return RED
    return get_stage_aspect(rules, stage, head)


@jit_entry
def has_elapsed(since_s: float, seconds: float, now_s: float) -> bool:
    return now_s - since_s >= seconds - _TOLERANCE_S
