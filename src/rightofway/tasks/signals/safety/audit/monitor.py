"""The conflict monitor of one signal. It needs only the states and their times."""

from collections.abc import Iterable
from math import floor, inf
from typing import NamedTuple

from rightofway.tasks.base.faults import FaultEvent
from rightofway.tasks.signals.safety.audit.checks import ENDED, Timer, compile_checks
from rightofway.tasks.signals.safety.audit.rules import (
    LONG_PEDESTRIAN_WAIT,
    LONG_WAIT_AT_RED,
    PERMITTED,
    Rules,
)

_TOLERANCE_S = 1e-3


class _IntervalStart(NamedTuple):
    time_s: float
    rules: tuple[Rules, ...]
    is_program_driven: bool


class SignalMonitor:
    """Checks each state against `rules`. An interval that began before the first is not timed."""

    def __init__(self, signal_id: str, rules: Rules, step_s: float) -> None:
        self.signal_id, self.state = signal_id, ""
        self._step_s, self._first_s = step_s, inf
        # The rules in force come first. Any others still excuse the current state or transition.
        self._rules: tuple[Rules, ...] = (rules, rules.startup) if rules.startup else (rules,)
        self._is_starting_up, self._is_in_transition = bool(rules.startup), False
        self._timers: dict[Timer, _IntervalStart] = {}

    @property
    def max_wait_s(self) -> float:
        return max(rules.max_wait_s for rules in self._rules)

    def switch_rules(self, rules: Rules) -> None:
        """Apply `rules` from the next transition on. Until then the laxer rule holds."""
        if rules is not self._rules[0]:
            self._rules, self._is_starting_up = (rules, *self._rules), False

    def check_state(
        self, state: str, time_s: float, is_program_driven: bool = False
    ) -> list[FaultEvent]:
        """Return the faults in showing `state` from `time_s` on.

        `is_program_driven` says that SUMO times the signal itself. SUMO switches in the step
        that contains the due time, so a minimum is then rounded down to whole steps.
        """
        if state == self.state:
            return []
        previous, self.state = self.state or state, state
        self._first_s = min(self._first_s, time_s)
        change = previous, state, is_program_driven
        checks = compile_checks(self._rules[0], *change)
        if checks.begins_transition and not (self._is_in_transition or self._is_starting_up):
            self._rules = self._rules[:1]
        self._is_in_transition |= checks.begins_transition
        self._is_in_transition &= not checks.ends_transition
        self._is_starting_up &= not (checks.ends_transition and state in self._rules[0].states)

        timers = self._timers
        start = _IntervalStart(time_s, self._rules, is_program_driven)
        for timer in checks.started_timers:
            timers[timer] = start
        faults: dict[tuple[str, int], str] = {}  # by kind and link
        for key, minimum_s in checks.minimums_s.items():
            if (
                interval_start := timers.get(key[1])
            ) and time_s - interval_start.time_s < minimum_s - _TOLERANCE_S:
                elapsed_s, link = time_s - interval_start.time_s, key[1][1]
                minimum_s = self._find_laxest_minimum_s(key, interval_start, change)
                if elapsed_s < minimum_s - _TOLERANCE_S:
                    faults[key[0], link] = f"link {link} had {elapsed_s:.4g} of {minimum_s:.4g} s"
        for kind, detail in checks.violations.items():
            if all(kind in compile_checks(rules, *change).violations for rules in self._rules):
                faults[kind, -1] = detail
        return [
            FaultEvent(kind, self.signal_id, time_s, f"{detail}; {previous} to {state}")
            for (kind, _), detail in faults.items()
        ]

    def discard_history(self) -> None:
        """Treat the next state as the first, after a jump that no controller caused."""
        self.state, self._is_in_transition = "", False
        self._timers.clear()
        self._first_s = inf

    def check_wait(
        self, link: int, waited_s: float, time_s: float, is_on_foot: bool = False
    ) -> FaultEvent | None:
        """Return the fault, if any, in a road user having stood at `link` for `waited_s`."""
        at_red_s = min(waited_s, time_s - self._get_red_start_s(link))
        if self.state[link] != "r" or at_red_s <= self.max_wait_s + _TOLERANCE_S:
            return None
        kind = LONG_PEDESTRIAN_WAIT if is_on_foot else LONG_WAIT_AT_RED
        detail = f"link {link} had a wait of {at_red_s:.4g} s, over {self.max_wait_s:.4g} s"
        return FaultEvent(kind, self.signal_id, time_s, detail)

    def find_wait_deadline_s(self, links: Iterable[int], time_s: float) -> float:
        """Return the earliest time at which a wait at one of `links` could become too long."""
        starts_s = (self._get_red_start_s(link) for link in links if self.state[link] not in "Gg")
        return min(starts_s, default=time_s) + self.max_wait_s

    def _get_red_start_s(self, link: int) -> float:
        ended = self._timers.get((ENDED, link, PERMITTED))
        return ended.time_s if ended else self._first_s

    def _find_laxest_minimum_s(
        self, key: tuple[str, Timer], interval_start: _IntervalStart, change: tuple[str, str, bool]
    ) -> float:
        minimum_s = min(
            compile_checks(rules, *change).minimums_s.get(key, 0.0)
            for rules in (*self._rules, *interval_start.rules)
        )
        if interval_start.is_program_driven or change[2]:
            return floor((minimum_s + _TOLERANCE_S / 2) / self._step_s) * self._step_s
        return minimum_s
