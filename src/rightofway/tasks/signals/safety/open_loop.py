"""Runs the interlock of one signal with no detectors, for exports and for handing a signal back."""

from itertools import groupby

import numpy as np

from rightofway.jit.decorators import jit_entry
from rightofway.jit.records import Array, copy_arrays
from rightofway.tasks.signals.safety.interlock import step_signal
from rightofway.tasks.signals.timing.rule_tables import RuleTables
from rightofway.tasks.signals.timing.signal_state import SignalState
from rightofway.tasks.signals.timing.timing_plan import Cycle

type TimedStates = list[tuple[str, float]]  # each state, and its seconds

_MAX_CYCLES = 20


@jit_entry
def step_open_loop(
    rules: RuleTables, signal_state: SignalState, index: int, request: int, now_s: float
) -> None:
    """The entry point through which Python calls `step_signal`."""
    step_signal(rules, signal_state, index, request, now_s)


def get_state(rules: RuleTables, signal_state: SignalState, index: int) -> str:
    """Return the state string of signal `index`."""
    signal = rules.signals[index]
    return signal_state.aspects[signal["first_head"] : signal["end_head"]].tobytes().decode()


def render_cycle(
    rules: RuleTables,
    signal_state: SignalState,
    index: int,
    cycle: Cycle,
    stages: list[str],
    begin_s: float,
    step_s: float,
) -> tuple[TimedStates, TimedStates]:
    """Return the states from `begin_s` until `cycle` repeats exactly, and one repetition.

    The repetition begins with the first slot's green. No slot is skipped: one that is too short
    for the rules delays those after it.
    """
    signal_state = copy_arrays(signal_state)
    (
        signal_state.signals["is_timed"],
        signal_state.heads["has_queue"],
        signal_state.heads["occupied"],
    ) = (
        True,
        False,
        False,
    )
    signal_state.signals["recalls"] = False
    state, first_stage = signal_state.signals[index], rules.signals["first_stage"][index]
    durations_s: Array = np.array([seconds for _, seconds in cycle.slots])
    states: list[str] = []
    cycle_starts: list[int] = []
    end_s = begin_s
    for _ in range(_MAX_CYCLES):
        for slot, (stage, _) in enumerate(cycle.slots):
            request, end_s = first_stage + stages.index(stage), end_s + durations_s[slot]
            has_started = False
            while (now_s := begin_s + len(states) * step_s) < end_s - 1e-6 or not has_started:
                step_open_loop(rules, signal_state, index, request, now_s)
                if not has_started and state["stage"] == request and not state["is_in_transition"]:
                    has_started = True
                    cycle_starts += [len(states)] * (slot == 0)
                states.append(get_state(rules, signal_state, index))
        if len(cycle_starts) > 2:
            first, second, third = cycle_starts[-3:]
            if states[first:second] == states[second:third]:
                break
    first, second = cycle_starts[-2:]
    return _count_runs(states[:first], step_s), _count_runs(states[first:second], step_s)


def _count_runs(states: list[str], step_s: float) -> TimedStates:
    return [(state, round(len(list(run)) * step_s, 3)) for state, run in groupby(states)]
