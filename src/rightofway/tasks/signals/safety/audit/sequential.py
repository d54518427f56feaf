"""The rules of a program that lists its own transitions: static, actuated or delay-based."""

from functools import lru_cache
from math import inf

from rightofway.tasks.signals.safety.audit.geometry import Geometry
from rightofway.tasks.signals.safety.audit.phase_graph import ChangeFilter, PhaseGraph
from rightofway.tasks.signals.safety.audit.rules import (
    GREEN_LEVELS,
    PERMITTED,
    PROTECTED,
    RED_ASPECTS,
    YELLOW_ASPECTS,
    Rules,
    get_green_level,
    record_minimum,
)

_DEFAULT_MIN_GREEN_S = 5.0
_MAX_LEAD_S = 10.0  # a longer lead is a stage, not a leading pedestrian interval
# A gap before a foe that exceeds these may have a stage in it.
_MAX_ALL_RED_S, _MAX_WALK_CLEARANCE_S = 4.0, 25.0


def derive_sequential_rules(graph: PhaseGraph, geometry: Geometry) -> Rules:
    phases = graph.phases.values()
    rules = Rules(geometry, sum(phase.duration_s for phase in phases))
    for phase in phases:
        rules.allow_state(phase.state)
    for previous, state in graph.list_changes():
        rules.allowed_traps |= rules.find_traps(previous, state)
        changes = enumerate(zip(previous, state, strict=True))
        rules.allowed_downgrades |= {link for link, change in changes if change == ("G", "g")}
    for link in rules.aspects:
        _add_greens(rules, graph, link)
        _add_yellows(rules, graph, link)
        _add_red_amber(rules, graph, link)
        _add_clearance(rules, graph, link)
        _add_intergreens(rules, graph, link)
    for crossing, link in geometry.crossed_links:
        _add_lead(rules, graph, crossing, link)
    return rules


def _match_rise(link: int, level: int) -> ChangeFilter:
    """Match the changes in which `link` reaches `level` from below."""
    return lambda old, new: get_green_level(old[link]) < level <= get_green_level(new[link])


def _match_fall(link: int, level: int) -> ChangeFilter:
    """Match the changes in which `link` falls below `level`."""
    return lambda old, new: get_green_level(new[link]) < level <= get_green_level(old[link])


def _match_yellow_start(link: int, level: int) -> ChangeFilter:
    return lambda old, new: get_green_level(old[link]) == level and new[link] not in "Gg"


@lru_cache(1024)
def _find_raised_links(previous: str, state: str) -> frozenset[int]:
    changes = enumerate(zip(previous, state, strict=True))
    return frozenset(
        link for link, (old, new) in changes if get_green_level(new) > get_green_level(old)
    )


def _find_shortest_s(graph: PhaseGraph, is_start: ChangeFilter, is_end: ChangeFilter) -> float:
    """Return the shortest time from a start to an end, or infinity if there is none."""
    changes = graph.trace_changes(is_start, is_end)
    return next((elapsed_s for old, new, elapsed_s in changes if is_end(old, new)), inf)


def _add_greens(rules: Rules, graph: PhaseGraph, link: int) -> None:
    stages = [phase for phase in graph.phases.values() if "y" not in phase.state]
    for table, level, default_s in (
        (rules.green_s, PERMITTED, _DEFAULT_MIN_GREEN_S),
        (rules.protected_s, PROTECTED, 0.0),
    ):
        planned_s = _find_shortest_s(graph, _match_rise(link, level), _match_fall(link, level))
        stated_s = (
            stage.stated_min_s or default_s
            for stage in stages
            if get_green_level(stage.state[link]) >= level
        )
        if planned_s < inf:
            table[link] = min(planned_s, min(stated_s, default=default_s))


def _add_yellows(rules: Rules, graph: PhaseGraph, link: int) -> None:
    def is_end(previous: str, state: str) -> bool:
        return state[link] not in YELLOW_ASPECTS

    by_level: dict[int, float] = {}
    for level in GREEN_LEVELS:
        for old, new, elapsed_s in graph.trace_changes(_match_yellow_start(link, level), is_end):
            if is_end(old, new):
                record_minimum(by_level, level, elapsed_s)
            if new[link] in RED_ASPECTS:
                record_minimum(rules.yellow_to_red_s, link, elapsed_s)
    for level in GREEN_LEVELS if by_level else ():
        rules.yellow_s[link, level] = by_level.get(level, min(by_level.values()))


def _add_red_amber(rules: Rules, graph: PhaseGraph, link: int) -> None:
    starts_green = _match_rise(link, PERMITTED)

    def is_start(previous: str, state: str) -> bool:
        return previous[link] != "u" and (state[link] == "u" or starts_green(previous, state))

    if (planned_s := _find_shortest_s(graph, is_start, starts_green)) < inf:
        rules.red_amber_s[link] = planned_s


def _get_max_direct_s(rules: Rules, link: int) -> float:
    yellow_s = rules.yellow_to_red_s.get(link, 0.0)
    return yellow_s + _MAX_ALL_RED_S if yellow_s else _MAX_WALK_CLEARANCE_S


def _add_clearance(rules: Rules, graph: PhaseGraph, link: int) -> None:
    """The shortest time before any foe. If a stage lies between, the shortest before any link."""
    before_link_s = before_foe_s = inf
    changes = graph.trace_changes(_match_fall(link, PERMITTED), _match_rise(link, PERMITTED))
    for previous, state, elapsed_s in changes:
        if state[link] not in "Gg" and (raised := _find_raised_links(previous, state)):
            before_link_s = min(before_link_s, elapsed_s)
            if any(rules.are_foes(link, other) for other in raised):
                before_foe_s = min(before_foe_s, elapsed_s)
    if before_foe_s <= _get_max_direct_s(rules, link):
        rules.clearance_s[link] = before_foe_s
    elif before_foe_s < inf:
        rules.clearance_s[link] = max(rules.yellow_to_red_s.get(link, 0.0), before_link_s)


def _add_intergreens(rules: Rules, graph: PhaseGraph, link: int) -> None:
    """The shortest time before each foe that the program runs directly after `link`."""
    shortest_s: dict[int, float] = {}
    direct_foes: set[int] = set()
    for level in GREEN_LEVELS:
        falls, rises = _match_fall(link, level), _match_rise(link, level)
        for previous, state, elapsed_s in graph.trace_changes(falls, rises):
            for other in () if rises(previous, state) else _find_raised_links(previous, state):
                record_minimum(shortest_s, other, elapsed_s)
        changes = graph.trace_changes(falls, lambda old, new: bool(_find_raised_links(old, new)))
        for previous, state, _ in changes:
            if not rises(previous, state):
                direct_foes |= _find_raised_links(previous, state)
    has_yellow = bool(rules.yellow_to_red_s.get(link))
    for foe, planned_s in shortest_s.items():
        is_staggered = has_yellow and planned_s <= _get_max_direct_s(rules, link)
        if rules.are_foes(link, foe) and (foe in direct_foes or is_staggered):
            rules.intergreen_s |= {(link, level, foe): planned_s for level in GREEN_LEVELS}


def _add_lead(rules: Rules, graph: PhaseGraph, crossing: int, link: int) -> None:
    """A lead runs from the start of a walk until a link across it is green too."""
    changes = graph.trace_changes(
        _match_rise(crossing, PERMITTED), _match_fall(crossing, PERMITTED)
    )
    overlaps_s = (
        elapsed_s for _, state, elapsed_s in changes if {state[crossing], state[link]} <= {"G", "g"}
    )
    if (planned_s := next(overlaps_s, inf)) <= _MAX_LEAD_S:
        rules.lead_s[crossing, link] = planned_s
