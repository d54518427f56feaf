"""Fixed-time control: each signal requests its stages by the clock, and needs no detector."""

from itertools import accumulate
from typing import NamedTuple

import numpy as np

from rightofway.jit.decorators import jit_kernel
from rightofway.jit.records import Table, assign_spans, define_record
from rightofway.scenario.signal_programs.program import Program
from rightofway.tasks.signals.timing.ring_barrier import get_nominal_slots, get_reference_s
from rightofway.tasks.signals.timing.rule_tables import RuleTables
from rightofway.tasks.signals.timing.rules import SignalRules, get_state_levels

CLOCK = define_record(cycle_s="f8", offset_s="f8", first_slot="i4", end_slot="i4")
SLOT = define_record(end_s="f8", stage="i4")


class Cycle(NamedTuple):
    """One signal's plan. A slot is a stage and its seconds, including the transition to it."""

    offset_s: float  # a time at which the first slot begins
    slots: list[tuple[str, float]]


type TimingPlan = dict[str, Cycle]  # by signal


def derive_timing_plan(
    programs: list[Program], rules: dict[str, SignalRules], now_s: float
) -> TimingPlan:
    """Return the plan that `programs`, as positioned at `now_s`, run at their nominal durations."""
    return {
        program.signal: _derive_cycle(program, rules[program.signal].stages, now_s)
        for program in programs
        if program.signal in rules
    }


def _derive_cycle(program: Program, stages: list[str], now_s: float) -> Cycle:
    if rings := program.ring_barrier:
        offset_s = program.offset_s - get_reference_s(rings, dict(program.parameters))
        return Cycle(offset_s, get_nominal_slots(rings))
    order = program.find_recurrent_phases()
    ends_s = dict(
        zip(
            order,
            accumulate(program.phases[phase_index].duration_s for phase_index in order),
            strict=True,
        )
    )
    shown = [index for index in order if program.phases[index].state in stages]
    first_s = ends_s[shown[-1]] - program.cycle_s
    durations_s = np.diff([ends_s[index] for index in shown], prepend=first_s).tolist()
    return Cycle(
        now_s + program.remaining_s - ends_s.get(program.phase, 0.0) + first_s,
        [
            (program.phases[phase_index].state, seconds)
            for phase_index, seconds in zip(shown, durations_s, strict=True)
        ],
    )


def is_plan_compatible(plan: TimingPlan, rules: dict[str, SignalRules]) -> bool:
    """Whether `plan` serves every head of every signal in `rules`, with their stages alone."""

    def is_compatible(cycle: Cycle, stages: list[str]) -> bool:
        planned = [stage for stage, _ in cycle.slots]
        return set(planned) <= set(stages) and np.array_equal(
            get_state_levels(planned).any(0), get_state_levels(stages).any(0)
        )

    return all(name in plan and is_compatible(plan[name], rules[name].stages) for name in rules)


def fit_cycle(cycle: Cycle, rules: SignalRules) -> Cycle:
    """Return `cycle` without the stages that `rules` lack, and with every slot long enough.

    Longer slots make up for the short ones, so that the cycle length stays where that is possible.
    """
    slots = [slot for slot in cycle.slots if slot[0] in rules.stages]
    planned = [stage for stage, _ in slots]
    served = get_state_levels([*planned, "r" * len(rules.stages[0])]).any(0)
    slots += [
        (stage, 0.0) for stage in rules.cycle_stages if get_state_levels([stage])[0][~served].any()
    ]
    stages, durations_s = zip(*slots, strict=True)
    min_s = np.ceil(
        [
            rules.get_transition_s(before, stage) + rules.get_min_duration_s(before, stage)
            for before, stage in zip((stages[-1], *stages[:-1]), stages, strict=True)
        ]
    )
    spare_s = np.maximum(np.array(durations_s) - min_s, 0.0) + 1e-9
    available_s = max(sum(seconds for _, seconds in cycle.slots) - min_s.sum(), 0.0)
    ends_s = np.cumsum(min_s) + np.round(np.cumsum(spare_s) * available_s / spare_s.sum())
    return cycle._replace(slots=list(zip(stages, np.diff(ends_s, prepend=0).tolist(), strict=True)))


def build_plan_tables(
    plan: TimingPlan, programs: list[Program], rules: dict[str, SignalRules], tables: RuleTables
) -> tuple[Table, Table]:
    """Return a CLOCK for each of `programs`, and their SLOTs."""
    clocks, slots = np.zeros(len(programs), CLOCK), [list[tuple[float, int]]() for _ in programs]
    for index, name in enumerate(program.signal for program in programs):
        if name in plan and name in rules:
            first, end_s = tables.signals["first_stage"][index], 0.0
            for stage, seconds in plan[name].slots:
                end_s += seconds
                slots[index].append((end_s, first + rules[name].stages.index(stage)))
            clocks["cycle_s"][index], clocks["offset_s"][index] = end_s, plan[name].offset_s
    return clocks, np.array(assign_spans(clocks, "slot", slots), SLOT)


@jit_kernel
def get_timed_stage(clocks: Table, slots: Table, index: int, now_s: float) -> int:
    clock = clocks[index]
    elapsed_s, slot = (now_s - clock.offset_s + 1e-6) % clock.cycle_s, clock.first_slot
    while slot < clock.end_slot - 1 and slots[slot].end_s <= elapsed_s:
        slot += 1
    return slots[slot].stage
