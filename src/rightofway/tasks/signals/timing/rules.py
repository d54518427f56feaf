"""What a signal's program allows: its stages, and the rules for a transition between two."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from rightofway.jit.records import Array
from rightofway.tasks.signals.timing.geometry import Geometry, HeadPair

# Green levels. As an index into a rule, NOT_GREEN selects the longer of the other two.
NOT_GREEN, PERMITTED_GREEN, PROTECTED_GREEN = LEVELS = range(3)
MIN_GREEN_S, MIN_WALK_S = 5.0, 7.0  # where the program states no minimum, and shows as much
MIN_RED_S = 2.0
WAIT_LIMIT_S, MAX_WAIT_LIMIT_S = 120.0, 180.0
NO_CONFLICT = -np.inf  # in place of an intergreen
_LEVEL_OF_ASPECT = {"G": PROTECTED_GREEN, "g": PERMITTED_GREEN}


class UncontrollableError(Exception):
    """The reason why a signal must keep its own program."""


def get_aspect_level(aspect: str) -> int:
    """Return the green level of one letter of a state string."""
    return _LEVEL_OF_ASPECT.get(aspect, NOT_GREEN)


def get_state_levels(states: Sequence[str]) -> Array:
    """Return the green levels of `states`, as [state, head]."""
    return np.array([list(map(get_aspect_level, state)) for state in states])


def get_wait_limit_s(cycle_s: float) -> float:
    """Return the longest wait at red. A cycle above MAX_WAIT_LIMIT_S is a placeholder."""
    return cycle_s if WAIT_LIMIT_S < cycle_s <= MAX_WAIT_LIMIT_S else WAIT_LIMIT_S


def create_pair_mask(pairs: set[HeadPair], head_count: int) -> Array:
    """Return `pairs` as a [head, head] mask."""
    mask = np.zeros((head_count, head_count), bool)
    mask[tuple(np.array(list(pairs), int).reshape(-1, 2).T)] = True
    return mask


def find_conflicts(states: Sequence[str], geometry: Geometry) -> Array:
    """Return a [head, head] mask of foes, and of heads that no state shows green together."""
    is_green = get_state_levels(states) > NOT_GREEN
    conflicts = ~(is_green.T @ is_green) | create_pair_mask(geometry.foes, is_green.shape[1])
    np.fill_diagonal(conflicts, False)
    return conflicts


@dataclass(frozen=True)
class SignalRules:
    """The rules of one signal. A `level` axis is the level of the green that runs or ends."""

    stages: list[str]
    cycle_stages: list[str]  # those that a fixed-time plan serves, in order
    min_stage_s: Array  # [stage]
    min_green_s: Array  # [head, level]
    yellow_s: Array  # [head, level]
    intergreen_s: Array  # [ending head, level, starting head], or NO_CONFLICT
    min_red_s: Array  # [head]
    red_amber_s: Array  # [head]
    lead_s: Array  # [crossing, vehicle head]: the leading pedestrian interval, or 0
    yellow_traps: Array  # [turn, through]: the turn may not end while the through stays green
    needs_yellow: Array  # [head]: between its protected and its permitted green
    needs_red: Array  # [head]: between that yellow and the permitted green
    is_recalled: Array  # [head]: it is served even with no call
    wait_limit_s: float

    def combine_with(self, other: "SignalRules") -> "SignalRules":
        """Return the stricter of each rule. `other` has the same stages, in any order."""
        order = [other.stages.index(stage) for stage in self.stages]
        other = replace(other, min_stage_s=other.min_stage_s[order])
        arrays = {
            name: np.maximum(values, getattr(other, name))
            for name, values in vars(self).items()
            if isinstance(values, np.ndarray)
        }
        return replace(self, **arrays, wait_limit_s=min(self.wait_limit_s, other.wait_limit_s))

    def find_interruptions(self, before: Array, after: Array, restarts_walks: bool) -> Array:
        """Return a mask of the heads that are green in both states, and must clear in between.

        Args:
            before: Green levels as [..., head].
            after: Green levels that broadcast with `before`.
            restarts_walks: Whether the turns across the walks of `after` stop to give them a lead.
        """
        continues = (before > NOT_GREEN) & (after > NOT_GREEN)
        interrupted = continues & (before > after) & self.needs_yellow
        if restarts_walks:
            interrupted |= continues & ((after > NOT_GREEN) @ (self.lead_s > 0))
        while True:  # a through may share its head with another opposed turn
            ending_turns = (before == PERMITTED_GREEN) & ((after == NOT_GREEN) | interrupted)
            trapping = continues & (ending_turns @ self.yellow_traps) & ~interrupted
            if not trapping.any():
                return interrupted
            interrupted |= trapping

    def get_transition_s(self, before_state: str, after_state: str, is_timed: bool = True) -> float:
        """Return an upper bound on a transition's duration, with no hold and no step rounding.

        With `is_timed`, walks are green throughout their stages. Otherwise any may be newly called.
        """
        before, after = get_state_levels([before_state, after_state])
        is_new_walk = (after > NOT_GREEN) & ((before == NOT_GREEN) | (not is_timed))
        is_continuing = (before > NOT_GREEN) & (after > NOT_GREEN)
        restarts_walks = bool(self.lead_s[is_new_walk][:, is_continuing].any())
        interrupted = self.find_interruptions(before, after, restarts_walks)
        (ending,) = ((before > after) | interrupted).nonzero()
        is_starting = (after > before) | interrupted | (is_new_walk & self.lead_s.any(1))
        clearance_s = max(
            self.intergreen_s[ending, before[ending]][:, is_starting].max(initial=0.0),
            self.yellow_s[ending, before[ending]].max(initial=0.0),
            self.red_amber_s[is_starting].max(initial=0.0),
        )
        restart_s = (self.min_red_s + self.red_amber_s)[interrupted].max(initial=0.0)
        elapsed_s = np.where(is_new_walk, 0.0, self.min_green_s[:, 1:].min(1))
        leads_s = (self.lead_s - elapsed_s[:, None])[after > NOT_GREEN][:, is_starting]
        return float(clearance_s + max(restart_s, leads_s.max(initial=0.0)))

    def get_min_duration_s(self, before_state: str, stage: str) -> float:
        """Return how long `stage` must be shown after a transition from `before_state`."""
        before, after = get_state_levels([before_state, stage])
        (starting,) = ((after > before) | self.find_interruptions(before, after, True)).nonzero()
        green_s = max(self.min_green_s[starting, after[starting]].tolist(), default=MIN_GREEN_S)
        return max(green_s, float(self.min_stage_s[self.stages.index(stage)]))
