"""What to check at one change of state. It depends only on the rules and the two states."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from rightofway.tasks.signals.safety.audit.rules import (
    CONFLICTING_GREENS,
    GREEN_LEVELS,
    MISSING_YELLOW,
    PERMITTED,
    PROTECTED,
    RED_ASPECTS,
    SHORT_CLEARANCE,
    SHORT_GREEN,
    SHORT_LEAD,
    SHORT_RED_AMBER,
    SHORT_YELLOW,
    UNKNOWN_ASPECT,
    YELLOW_ASPECTS,
    YELLOW_TRAP,
    Rules,
    get_green_level,
)

# Each interval is timed from the moment that a link ...
GREEN = "green"  # reaches a green level
ENDED = "ended"  # loses its green; the level is always PERMITTED
DROPPED = "dropped"  # goes from a green level to any lower one
YELLOW = "yellow"  # goes from a green level to no green
RED_AMBER = "red-amber"  # turns red-amber; the level is always PERMITTED

type Timer = tuple[str, int, int]  # interval, link, green level
type Minimum = tuple[str, Timer, float]  # fault kind, timer, duration in seconds


class Checks(NamedTuple):
    """Timers restart before the minimums are compared. None stops, since an old one passes."""

    started_timers: list[Timer]
    minimums_s: dict[tuple[str, Timer], float]  # by fault kind and timer
    violations: dict[str, str]  # the detail of each fault that no timing excuses, by kind
    begins_transition: bool
    ends_transition: bool


@lru_cache(1 << 14)  # a signal repeats the same few changes
def compile_checks(rules: Rules, previous: str, state: str, is_program_driven: bool) -> Checks:
    """`previous` equals `state` for the first state that a signal shows."""
    changes = [
        (link, old, new)
        for link, (old, new) in enumerate(zip(previous, state, strict=True))
        if old != new
    ]
    started = list(_iter_started_timers(changes))
    raised = [link for link, old, new in changes if get_green_level(new) > get_green_level(old)]
    minimums_s: dict[tuple[str, Timer], float] = {}
    for kind, timer, minimum_s in (
        *_iter_link_minimums(rules, changes, is_program_driven),
        *_iter_pair_minimums(rules, previous, state, raised, is_program_driven),
    ):
        if minimum_s > minimums_s.get((kind, timer), 0.0):
            minimums_s[kind, timer] = minimum_s
    return Checks(
        started,
        minimums_s,
        _find_violations(rules, previous, state, changes),
        begins_transition=any(interval == DROPPED for interval, _, _ in started),
        ends_transition=bool(raised) and set(state).isdisjoint(YELLOW_ASPECTS + "u"),
    )


def _iter_started_timers(changes: list[tuple[int, str, str]]) -> Iterator[Timer]:
    """A skipped yellow or red-amber starts its timer too, and so is measured as 0 s."""
    for link, old, new in changes:
        old_level, new_level = get_green_level(old), get_green_level(new)
        for level in GREEN_LEVELS[old_level:new_level]:
            yield GREEN, link, level
        if new_level < old_level:
            yield DROPPED, link, old_level
        if old_level and not new_level:
            yield YELLOW, link, old_level
            yield ENDED, link, PERMITTED
        if new == "u" or (new_level and not old_level and old != "u"):
            yield RED_AMBER, link, PERMITTED


def _iter_link_minimums(
    rules: Rules, changes: list[tuple[int, str, str]], is_program_driven: bool
) -> Iterator[Minimum]:
    for link, old, new in changes:
        old_level, new_level = get_green_level(old), get_green_level(new)
        for level, table in ((PERMITTED, rules.green_s), (PROTECTED, rules.protected_s)):
            if new_level < level <= old_level:
                yield SHORT_GREEN, (GREEN, link, level), table.get(link, 0.0)
        if new_level and not old_level:
            yield SHORT_RED_AMBER, (RED_AMBER, link, PERMITTED), rules.red_amber_s.get(link, 0.0)
        is_masked = is_program_driven and new == "s" and link in rules.allowed_stops
        ends_yellow = old in YELLOW_ASPECTS or (old_level and not new_level)
        if ends_yellow and new not in YELLOW_ASPECTS and not is_masked:
            to_red_s = rules.yellow_to_red_s.get(link, 0.0) if new in RED_ASPECTS else 0.0
            for level in GREEN_LEVELS:
                yellow_s = rules.yellow_s.get((link, level), 0.0)
                yield SHORT_YELLOW, (YELLOW, link, level), max(yellow_s, to_red_s)


def _iter_pair_minimums(
    rules: Rules, previous: str, state: str, raised: list[int], is_program_driven: bool
) -> Iterator[Minimum]:
    for foe in raised:
        for link in rules.foes_by_link.get(foe, ()):
            # SUMO's NEMA rings are independent, and a foe that yields may start at any time.
            may_overlap = (
                is_program_driven and state[foe] == "g" and rules.are_compatible(link, foe)
            )
            for level in () if may_overlap else GREEN_LEVELS[get_green_level(state[link]) :]:
                intergreen_s = rules.intergreen_s.get((link, level, foe), 0.0)
                yield SHORT_CLEARANCE, (DROPPED, link, level), intergreen_s
            if state[link] not in "Gg":
                yield SHORT_CLEARANCE, (ENDED, link, PERMITTED), rules.clearance_s.get(link, 0.0)
    for (crossing, link), lead_s in rules.lead_s.items():
        was_overlapping, is_overlapping = (
            shown[crossing] in "Gg" and shown[link] in "Gg" for shown in (previous, state)
        )
        if is_overlapping and not was_overlapping:
            yield SHORT_LEAD, (GREEN, crossing, PERMITTED), lead_s


def _find_violations(
    rules: Rules, previous: str, state: str, changes: list[tuple[int, str, str]]
) -> dict[str, str]:
    downgrades = {link for link, old, new in changes if (old, new) == ("G", "g")}
    offenders: dict[str, Sequence[int | tuple[int, int]]] = {
        CONFLICTING_GREENS: [] if state in rules.states else rules.find_conflicts(state),
        UNKNOWN_ASPECT: [link for link, new in enumerate(state) if new not in rules.aspects[link]],
        YELLOW_TRAP: sorted(rules.find_traps(previous, state) - rules.allowed_traps),
        MISSING_YELLOW: sorted(downgrades - rules.allowed_downgrades),
    }
    return {kind: _describe_links(links[0]) for kind, links in offenders.items() if links}


def _describe_links(links: int | tuple[int, int]) -> str:
    return f"link {links}" if isinstance(links, int) else f"links {links[0]} and {links[1]}"
