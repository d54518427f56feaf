"""The rules of all signals as kernel tables. Heads and stages are numbered across signals."""

from typing import Any, NamedTuple

import numpy as np

from rightofway.engine.base import PERMITTED, PROTECTED, compute_head_offsets
from rightofway.jit.decorators import jit_kernel
from rightofway.jit.records import (
    NONE,
    Array,
    Row,
    Table,
    assign_spans,
    create_table,
    define_record,
)
from rightofway.scenario.signal_programs.program import Program
from rightofway.tasks.signals.timing.geometry import Geometry
from rightofway.tasks.signals.timing.rules import (
    LEVELS,
    NOT_GREEN,
    SignalRules,
    get_state_levels,
)

_BY_LEVEL = "f8", (len(LEVELS),)

SIGNAL_RULES = define_record(
    wait_limit_s="f8",
    max_transition_s="f8",  # the longest transition, without a hold
    max_service_s="f8",  # the same, plus the longest minimum duration of a stage
    restart_s="f8",  # the most that a pedestrian lead or a restart adds to the intergreens
    first_head="i4",
    end_head="i4",
    first_stage="i4",
    end_stage="i4",  # a signal with no stages keeps its program
    first_interruption="i4",
    end_interruption="i4",
    has_crossings="?",
    has_leads="?",
)
HEAD_RULES = define_record(
    yellow_s=_BY_LEVEL,
    min_green_s=_BY_LEVEL,
    min_red_s="f8",
    red_amber_s="f8",
    intergreen_s="f8",  # the longest before it may start
    first_conflict="i4",
    end_conflict="i4",
    first_lead="i4",
    end_lead="i4",
    first_through="i4",
    end_through="i4",
    service_stage="i4",  # the stage that serves it when it has waited too long
    is_crossing="?",
    is_recalled="?",
    needs_red="?",
)
CONFLICT = define_record(intergreen_s=_BY_LEVEL, head="i4", is_foe="?")  # with the ending `head`
LEAD = define_record(lead_s="f8", head="i4")  # listed under both the crossing and the vehicle head


class RuleTables(NamedTuple):
    signals: Table
    heads: Table
    conflicts: Table
    leads: Table
    throughs: Array  # the opposing throughs that must end no later than a permitted turn
    interruptions: Array  # by signal, a flattened mask of [restarts walks, before, after, head]
    stage_offsets: Array  # plus a head, its index in `stage_aspects`
    stage_aspects: Array
    min_stage_s: Array  # [stage]: from the end of the transition to it
    max_transitions_s: Array  # [stage, stage of the same signal], without a hold
    min_duration_s: Array  # [stage]: the longest from the end of a transition until it may be left


def build_rule_tables(
    programs: list[Program], rules: dict[str, SignalRules], geometries: dict[str, Geometry]
) -> RuleTables:
    """Build the tables for all `programs`. A signal that `rules` lacks gets no stages."""
    bounds = compute_head_offsets(programs)
    signals, heads = np.zeros(len(programs), SIGNAL_RULES), np.zeros(bounds[-1], HEAD_RULES)
    signals["first_head"], signals["end_head"] = bounds[:-1], bounds[1:]
    by_signal = [rules.get(program.signal) for program in programs]
    stages = assign_spans(signals, "stage", [item.stages if item else [] for item in by_signal])
    stage_counts = signals["end_stage"] - signals["first_stage"]
    max_transitions_s = np.zeros((len(stages), stage_counts.max(initial=0)))
    min_stage_s, min_duration_s = np.zeros((2, len(stages)))
    conflicts, leads, throughs = ([list[Any]() for _ in heads] for _ in range(3))
    for program, signal, signal_rules in zip(programs, signals, by_signal, strict=True):
        if not signal_rules:
            continue
        first_head, geometry = int(signal["first_head"]), geometries[program.signal]
        _fill_heads(heads[first_head : signal["end_head"]], signal, signal_rules, geometry)
        rows = slice(signal["first_stage"], signal["end_stage"])
        min_stage_s[rows] = signal_rules.min_stage_s
        max_transitions_s[rows, : len(signal_rules.stages)], min_duration_s[rows] = _get_bounds_s(
            signal_rules
        )
        signal["max_transition_s"] = max_transitions_s[rows].max()
        signal["max_service_s"] = signal["max_transition_s"] + min_duration_s[rows].max()
        for ending, starting in np.argwhere(signal_rules.intergreen_s[:, NOT_GREEN] >= 0).tolist():
            is_foe = (ending, starting) in geometry.foes
            times_s = signal_rules.intergreen_s[ending, :, starting]
            conflicts[first_head + starting].append((times_s, first_head + ending, is_foe))
        for pair in np.argwhere(signal_rules.lead_s).tolist():
            for head, other in (pair, pair[::-1]):
                lead = {"lead_s": signal_rules.lead_s[*pair], "head": first_head + other}
                leads[first_head + head].append(lead)
        for turn, through in np.argwhere(signal_rules.yellow_traps).tolist():
            throughs[first_head + turn].append(first_head + through)
    interruptions = [_list_interruptions(item) if item else [] for item in by_signal]
    stage_starts = np.cumsum([0, *map(len, stages)])[:-1]
    return RuleTables(
        signals,
        heads,
        np.array(assign_spans(heads, "conflict", conflicts), CONFLICT),
        create_table(LEAD, assign_spans(heads, "lead", leads)),
        np.array(assign_spans(heads, "through", throughs), np.int32),
        np.array(assign_spans(signals, "interruption", interruptions), bool),
        (stage_starts - signals["first_head"].repeat(stage_counts)).astype(np.int32),
        np.array(list("".join(stages).encode()), np.uint8),
        min_stage_s,
        max_transitions_s,
        min_duration_s,
    )


def _fill_heads(heads: Table, signal: Row, rules: SignalRules, geometry: Geometry) -> None:
    for name in ("yellow_s", "min_green_s", "min_red_s", "red_amber_s", "is_recalled", "needs_red"):
        heads[name] = getattr(rules, name)
    heads["intergreen_s"] = rules.intergreen_s[:, NOT_GREEN].max(0, initial=0.0)
    heads["is_crossing"][list(geometry.crossing_lengths_m)] = True
    levels = get_state_levels(rules.stages)
    is_green = levels > NOT_GREEN
    # Of the stages that serve a head, the one with the most greens, and then the most protected.
    scores = is_green * (is_green.sum(1) * len(heads) + levels.sum(1))[:, None]
    heads["service_stage"] = np.where(
        is_green.any(0), signal["first_stage"] + scores.argmax(0), NONE
    )
    signal["has_crossings"], signal["has_leads"] = heads["is_crossing"].any(), rules.lead_s.any()
    signal["wait_limit_s"] = rules.wait_limit_s
    signal["restart_s"] = max(rules.lead_s.max(), rules.min_red_s.max())


def _get_bounds_s(rules: SignalRules) -> tuple[Array, Array]:
    """Each interval is rounded up to a step, and a request waits for the next second."""
    slack_s, all_red = rules.red_amber_s.max() + 1, "r" * len(rules.stages[0])
    transitions_s = [
        [rules.get_transition_s(before, after, is_timed=False) for after in rules.stages]
        for before in rules.stages
    ]
    durations_s = [rules.get_min_duration_s(all_red, stage) for stage in rules.stages]
    return np.array(transitions_s) + slack_s + 1, np.array(durations_s) + slack_s


def _list_interruptions(rules: SignalRules) -> list[bool]:
    levels = get_state_levels(rules.stages)
    masks = [rules.find_interruptions(levels[:, None], levels, flag) for flag in (False, True)]
    return np.ravel(masks).tolist()


@jit_kernel
def get_green_level(aspect: int) -> int:
    """2 for a protected green, 1 for a permitted one, and 0 for any other aspect."""
    return 2 * (aspect == PROTECTED) + (aspect == PERMITTED)


@jit_kernel
def get_stage_aspect(rules: RuleTables, stage: int, head: int) -> int:
    return rules.stage_aspects[rules.stage_offsets[stage] + head]


@jit_kernel
def get_interruption_offset(signal: Row, before: int, after: int, restarts_walks: bool) -> int:
    """Add a head to the result to index `RuleTables.interruptions` for that transition."""
    stage_count = signal.end_stage - signal.first_stage
    row = (restarts_walks * stage_count + before - signal.first_stage) * stage_count
    row += after - signal.first_stage
    return (
        signal.first_interruption + row * (signal.end_head - signal.first_head) - signal.first_head
    )
