"""What one program allows, as tables. `sequential.py` and `nema.py` fill them."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations

from rightofway.tasks.signals.safety.audit.geometry import Geometry, LinkPair

CONFLICTING_GREENS = "conflicting greens"
UNKNOWN_ASPECT = "aspect not in the program"
SHORT_GREEN = "short green"
SHORT_YELLOW = "short yellow"
SHORT_RED_AMBER = "short red-amber"
SHORT_CLEARANCE = "short clearance"
YELLOW_TRAP = "yellow trap"
MISSING_YELLOW = "protected green ends without yellow"
SHORT_LEAD = "short pedestrian lead"
LONG_WAIT_AT_RED = "long wait at red"
LONG_PEDESTRIAN_WAIT = "long wait on foot"
WAIT_FAULT_KINDS = frozenset({LONG_WAIT_AT_RED, LONG_PEDESTRIAN_WAIT})
"""Every other kind is a fault in the sequence of states."""

NOT_GREEN, PERMITTED, PROTECTED = range(3)
GREEN_LEVELS = PERMITTED, PROTECTED
YELLOW_ASPECTS, RED_ASPECTS = "yY", "rs"
DEFAULT_MAX_WAIT_S = 120.0
_MAX_CYCLE_S = 180.0  # a longer cycle is a placeholder, and does not raise the wait limit


def get_green_level(aspect: str) -> int:
    return PROTECTED if aspect == "G" else PERMITTED if aspect == "g" else NOT_GREEN


@dataclass(eq=False)
class Rules:
    """Times are minimum durations in seconds. A missing key means that there is no minimum."""

    geometry: Geometry
    cycle_s: float
    states: set[str] = field(default_factory=set)
    aspects: dict[int, set[str]] = field(default_factory=dict)
    # The green levels at which two links, the lower index first, may be green together.
    compatible_levels: dict[LinkPair, set[tuple[int, int]]] = field(default_factory=dict)
    allowed_traps: set[LinkPair] = field(default_factory=set)
    allowed_downgrades: set[int] = field(default_factory=set)  # from G straight to g
    allowed_stops: set[int] = field(default_factory=set)  # from green straight to s, under SUMO
    green_s: dict[int, float] = field(default_factory=dict)
    protected_s: dict[int, float] = field(default_factory=dict)
    yellow_s: dict[tuple[int, int], float] = field(default_factory=dict)  # by link and level
    yellow_to_red_s: dict[int, float] = field(default_factory=dict)
    red_amber_s: dict[int, float] = field(default_factory=dict)
    clearance_s: dict[int, float] = field(default_factory=dict)  # before any foe
    # By link, the green level that it loses, and the foe that gains right of way.
    intergreen_s: dict[tuple[int, int, int], float] = field(default_factory=dict)
    lead_s: dict[LinkPair, float] = field(default_factory=dict)  # by (crossing, vehicle link)
    startup: "Rules | None" = None  # laxer rules, if the program starts with phases that run once

    @property
    def max_wait_s(self) -> float:
        return max(DEFAULT_MAX_WAIT_S, self.cycle_s if self.cycle_s <= _MAX_CYCLE_S else 0.0)

    @cached_property
    def foes_by_link(self) -> dict[int, set[int]]:
        foes: dict[int, set[int]] = {}
        for link, other in self.geometry.foes:
            foes.setdefault(link, set()).add(other)
            foes.setdefault(other, set()).add(link)
        return foes

    def are_foes(self, link: int, other: int) -> bool:
        return other in self.foes_by_link.get(link, ())

    def are_compatible(self, link: int, other: int) -> bool:
        return (min(link, other), max(link, other)) in self.compatible_levels

    def allow_state(self, state: str) -> None:
        """Allow `state`, and the aspects that lead to it and from it."""
        self.states.add(state)
        for link, aspect in enumerate(state):
            implied = {"G": "g", "g": ""}.get(aspect, "ry")
            implied += "r" if link in self.geometry.crossings else ""  # while it has no call
            self.aspects.setdefault(link, set()).update(aspect, implied)
        for pair, levels in _list_green_pairs(state):
            self.compatible_levels.setdefault(pair, set()).add(levels)

    def find_conflicts(self, state: str) -> list[LinkPair]:
        """Return the links that are never green together, or are foes at too high a level."""
        return [
            pair
            for pair, levels in _list_green_pairs(state)
            if not any(
                (levels[0] <= first and levels[1] <= second) or not self.are_foes(*pair)
                for first, second in self.compatible_levels.get(pair, ())
            )
        ]

    def find_traps(self, previous: str, state: str) -> set[LinkPair]:
        """Return the permitted turns that get yellow while their opposing through runs on."""
        return {
            (turn, through)
            for turn, through in self.geometry.opposed_turns
            if previous[turn] == "g" and state[turn] in YELLOW_ASPECTS
            if previous[through] in "Gg" and state[through] == "G"
        }


def _list_green_pairs(state: str) -> list[tuple[LinkPair, tuple[int, int]]]:
    greens = [(link, level) for link, level in enumerate(map(get_green_level, state)) if level]
    return [((a, b), (level_a, level_b)) for (a, level_a), (b, level_b) in combinations(greens, 2)]


def record_minimum[K](table: dict[K, float], key: K, duration_s: float) -> None:
    table[key] = min(duration_s, table.get(key, duration_s))
