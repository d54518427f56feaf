"""Derives the rules of a static, actuated or delay-based program from its phase graph."""

import numpy as np

from rightofway.jit.records import Array
from rightofway.scenario.signal_programs.program import Phase, Program
from rightofway.tasks.signals.timing.geometry import Geometry, HeadPair
from rightofway.tasks.signals.timing.intergreens import derive_intergreens_s
from rightofway.tasks.signals.timing.phase_graph import PhaseGraph
from rightofway.tasks.signals.timing.rules import (
    LEVELS,
    MIN_GREEN_S,
    MIN_RED_S,
    MIN_WALK_S,
    SignalRules,
    UncontrollableError,
    create_pair_mask,
    get_aspect_level,
    get_wait_limit_s,
)

_DEFAULT_YELLOW_S = 3.0  # for a vehicle head that the program gives none
_MAX_LEAD_S = 10.0  # a longer pedestrian lead is a stage of its own


def derive_staged_rules(program: Program, geometry: Geometry) -> SignalRules:
    """Derive the rules of a program whose phases form a sequence.

    Raises:
        UncontrollableError: Some head cannot be served by requesting stages.
    """
    graph = PhaseGraph(program)
    if not graph.edges:
        raise UncontrollableError("it is switched off, or never changes")
    stages, heads = graph.find_stages(), range(len(program.state))
    _check_heads(graph, stages)
    yellow_s = np.array([_derive_yellows_s(graph, geometry, head) for head in heads])
    min_stage_s = [graph.get_stage_run_s(stage, _get_stated_min_s) for stage in stages]
    min_green_s = _derive_min_greens_s(graph, geometry, stages, min_stage_s)
    lead_s = np.zeros((len(heads), len(heads)))
    for crossing, head in geometry.foes:
        if crossing in geometry.crossing_lengths_m and head not in geometry.crossing_lengths_m:
            lead_s[crossing, head] = _derive_lead_s(graph, crossing, head)
    changes = [
        {edge.from_state[head] + edge.to_state[head] for edge in graph.edges} for head in heads
    ]
    traps = {pair for pair in geometry.opposed_turns if not _has_yellow_trap(graph, pair)}
    return SignalRules(
        stages=stages,
        cycle_stages=stages,
        min_stage_s=np.array(min_stage_s),
        min_green_s=np.tile(min_green_s[:, None], len(LEVELS)),
        yellow_s=yellow_s,
        intergreen_s=derive_intergreens_s(graph, geometry, yellow_s),
        min_red_s=np.full(len(heads), MIN_RED_S),
        red_amber_s=np.array([graph.get_aspect_run_s(head, "u") for head in heads]),
        lead_s=lead_s,
        yellow_traps=create_pair_mask(traps, len(heads)),
        needs_yellow=np.array(["Gg" not in shown for shown in changes]),
        needs_red=np.array([shown.isdisjoint(("yg", "Yg")) for shown in changes]),
        is_recalled=np.zeros(len(heads), bool),
        wait_limit_s=get_wait_limit_s(program.cycle_s),
    )


def _check_heads(graph: PhaseGraph, stages: list[str]) -> None:
    for head, column in enumerate(zip(*graph.states, strict=True)):
        aspects = set(column)
        if aspects & set("oO") and len(aspects) > 1:
            raise UncontrollableError(f"its program switches link {head} off at times")
        if aspects & set("Gg") and not any(get_aspect_level(stage[head]) for stage in stages):
            raise UncontrollableError(f"link {head} is green only between stages")
    if not stages:
        raise UncontrollableError("its program has no stage")


def _get_stated_min_s(phase: Phase) -> float:
    return phase.min_s if phase.is_min_stated else 0.0


def _derive_yellows_s(graph: PhaseGraph, geometry: Geometry, head: int) -> list[float]:
    """By level. One that the program never ends with a yellow gets the head's shortest."""
    default_s = 0.0 if head in geometry.crossing_lengths_m else _DEFAULT_YELLOW_S
    yellows_s = [graph.get_aspect_run_s(head, "yY", green) for green in "gG"]
    shortest_s = min(
        filter(None, yellows_s), default=graph.get_aspect_run_s(head, "yY") or default_s
    )
    before_red_s = (
        edge.time_s
        for start in graph.edges
        if get_aspect_level(start.from_state[head]) and start.to_state[head] in "yY"
        for edge in graph.iter_edges_from(start, lambda state: state[head] in "yY")
        if edge.to_state[head] in "rs"
    )
    min_s = min(before_red_s, default=0.0)  # a yellow between two greens may be shorter
    return [0.0, *(max(seconds or shortest_s, min_s) for seconds in yellows_s)]


def _derive_min_greens_s(
    graph: PhaseGraph, geometry: Geometry, stages: list[str], min_stage_s: list[float]
) -> Array:
    """By head: the smallest minimum of its stages, or the default if the program shows as much."""
    stage_minimums_s = [
        stated_s or min(graph.get_stage_run_s(stage, graph.get_shortest_s), MIN_GREEN_S)
        for stage, stated_s in zip(stages, min_stage_s, strict=True)
    ]
    minimums_s = []
    for head in range(len(stages[0])):
        default_s = MIN_WALK_S if head in geometry.crossing_lengths_m else MIN_GREEN_S
        serving_s = (
            seconds
            for stage, seconds in zip(stages, stage_minimums_s, strict=True)
            if get_aspect_level(stage[head])
        )
        shown_s = graph.get_aspect_run_s(head, "Gg") or default_s
        minimums_s.append(max(min(serving_s, default=0.0), min(shown_s, default_s)))
    return np.array(minimums_s)


def _derive_lead_s(graph: PhaseGraph, crossing: int, head: int) -> float:
    """The shortest time from the start of the walk until `head` is green with it; 0 if never."""
    leads_s = (
        edge.time_s
        for start in graph.edges
        if get_aspect_level(start.to_state[crossing])
        and not get_aspect_level(start.from_state[crossing])
        for edge in graph.iter_edges_from(start, lambda state: get_aspect_level(state[crossing]))
        if get_aspect_level(edge.to_state[crossing]) and get_aspect_level(edge.to_state[head])
    )
    return min(min(leads_s, default=0.0), _MAX_LEAD_S)


def _has_yellow_trap(graph: PhaseGraph, pair: HeadPair) -> bool:
    """Whether the turn gets its yellow while the through keeps the best green that it ever has."""
    turn, through = pair
    green = "G" if any(state[through] == "G" for state in graph.states) else "g"
    return any(
        edge.from_state[turn] == "g"
        and edge.to_state[turn] in "yY"
        and edge.from_state[through] == edge.to_state[through] == green
        for edge in graph.edges
    )
