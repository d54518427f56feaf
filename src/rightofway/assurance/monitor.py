"""Decides for each area whether the policy or the fallback is active, for any task."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rightofway.assurance.watchdog import PolicyError
from rightofway.jit.records import Array
from rightofway.storage.schema import Schema

POLICY = "policy"
type Lookahead = Callable[[], tuple[Array, Array] | None]

_LOOKAHEAD_INTERVAL_S, _MIN_INTERVAL_S = 10.0, 2.0  # the second while a CUSUM is positive
_MEAN_INTERVAL_S, _MAX_BURST = 6.0, 12  # the rate limit on lookaheads
# The evidence of one lookahead is the difference in cost, as a share of the mean cost.
_COST_OFFSET_VEH_S = 20.0  # added to the mean cost, so that light traffic gives little evidence
_MAX_EVIDENCE, _CUSUM_THRESHOLD = 0.4, 1.0
_DRIFT = 0.05  # subtracted from the evidence, in favour of the active controller
_DRIFT_IN_VIOLATION = -0.02, 0.02  # while the policy is active, and while the fallback is
_MIN_DWELL_S, _MAX_DWELL_S = 20.0, 1280.0  # on the fallback
_PROBATION_S = 120.0  # a failure this soon after a return to the policy doubles the dwell time
# With no lookahead, a violation that outlasts the dwell time by the trial is suppressed.
_FALLBACK_TRIAL_S, _SUPPRESSION_S = 180.0, 600.0

_log = logging.getLogger("rightofway")


class SwitchEvent(NamedTuple):
    time_s: float
    area: list[str]  # the names of the signals, meters or vehicles
    to: str  # "policy", or the name of the controller that takes over
    reason: str


SWITCH_SCHEMA = Schema(SwitchEvent, "time_s", "area", "to", "reason")


class Violation(NamedTuple):
    """An invariant that does not hold. A critical one causes a switch without a lookahead."""

    description: str
    is_critical: bool = False


@dataclass
class _Area:
    names: list[str]
    cusum: float = 0.0  # the evidence against the active controller
    since_s: float = -np.inf
    last_violation_s: float = -np.inf
    suppressed_until_s: float = -np.inf  # violations before this time cause no fallback
    fallback_dwell_s: float = 0.0


class Monitor:
    """Switches each area by a CUSUM test on lookaheads, or else by its invariants alone.

    Args:
        areas: The names of the signals, meters or vehicles of each area.
        fallback: The name of the fallback controller.
        lookahead: Returns each area's cost under the policy and under the fallback, in
            vehicle-seconds, or None if it has no forecast. It may raise `PolicyError`.
    """

    def __init__(
        self,
        areas: Sequence[list[str]],
        fallback: str,
        lookahead: Lookahead,
    ) -> None:
        self.switches: list[SwitchEvent] = []
        self.is_fallback_active = np.zeros(len(areas), bool)
        self._areas = [_Area(names) for names in areas]
        self._fallback = fallback
        self._lookahead = lookahead
        self._last_lookahead_s = self._rate_limit_s = -np.inf

    def update(self, now_s: float, violations: Mapping[int, Violation]) -> None:
        """Call it every second, with the current `violations` by area index."""
        for index, violation in violations.items():
            self._areas[index].last_violation_s = now_s
            if violation.is_critical and now_s - self._areas[index].since_s >= _PROBATION_S:
                self._switch_to_fallback(index, now_s, violation.description)
        if self._is_lookahead_due(now_s):
            self._last_lookahead_s = now_s
            self._rate_limit_s = max(self._rate_limit_s, now_s) + _MEAN_INTERVAL_S
            try:
                costs = self._lookahead()
            except PolicyError as error:
                self.handle_policy_failure(now_s, f"in the lookahead, the policy {error}")
                return
            for index in range(len(self._areas)):
                if costs is None:
                    self._apply_invariants(index, now_s, violations.get(index))
                else:
                    self._update_cusum(
                        index, now_s, costs[0][index], costs[1][index], violations.get(index)
                    )

    def handle_policy_failure(self, now_s: float, reason: str) -> None:
        """Switch every area to the fallback at once, because the policy itself has failed."""
        for index, area in enumerate(self._areas):
            self._switch_to_fallback(index, now_s, reason, logging.WARNING)
            area.cusum = 0.0

    def record_switch(self, switch: SwitchEvent, level: int = logging.INFO) -> None:
        self.switches.append(switch)
        time_s, area, controller, reason = switch
        _log.log(level, "At %g s, %s went to %s: %s", time_s, ", ".join(area), controller, reason)

    def _is_lookahead_due(self, now_s: float) -> bool:
        elapsed_s = now_s - self._last_lookahead_s
        if elapsed_s < _MIN_INTERVAL_S:
            return False
        is_due = elapsed_s >= _LOOKAHEAD_INTERVAL_S
        is_within_rate_limit = is_due or self._rate_limit_s - now_s < _MAX_BURST * _MEAN_INTERVAL_S
        return is_within_rate_limit and any(
            (is_due or area.cusum > 0) and self._can_switch(index, now_s)
            for index, area in enumerate(self._areas)
        )

    def _can_switch(self, index: int, now_s: float) -> bool:
        area = self._areas[index]
        return not self.is_fallback_active[index] or now_s - area.since_s >= area.fallback_dwell_s

    def _update_cusum(
        self,
        index: int,
        now_s: float,
        policy_cost: float,
        fallback_cost: float,
        violation: Violation | None,
    ) -> None:
        """Accumulate evidence, so that an outlier causes no switch and a steady loss does."""
        area, is_fallback_active = self._areas[index], bool(self.is_fallback_active[index])
        if not self._can_switch(index, now_s):
            return
        excess = (policy_cost - fallback_cost) / (
            (policy_cost + fallback_cost) / 2 + _COST_OFFSET_VEH_S
        )
        evidence = min(
            max(-excess if is_fallback_active else excess, -_MAX_EVIDENCE), _MAX_EVIDENCE
        )
        drift = _DRIFT_IN_VIOLATION[is_fallback_active] if violation else _DRIFT
        area.cusum = max(area.cusum + evidence - drift, 0.0)
        if area.cusum >= _CUSUM_THRESHOLD:
            reason = (
                f"the lookahead gives {policy_cost:.0f} s of delay under the policy "
                f"and {fallback_cost:.0f} s under {self._fallback}"
            )
            if is_fallback_active:
                self._switch_to_policy(index, now_s, reason)
            else:
                self._switch_to_fallback(
                    index, now_s, f"{violation.description}, and {reason}" if violation else reason
                )

    def _apply_invariants(self, index: int, now_s: float, violation: Violation | None) -> None:
        area = self._areas[index]
        if (
            violation
            and self.is_fallback_active[index]
            and now_s - area.since_s >= area.fallback_dwell_s + _FALLBACK_TRIAL_S
        ):
            area.suppressed_until_s = now_s + _SUPPRESSION_S
            self._switch_to_policy(
                index, now_s, f"{violation.description} under {self._fallback} too"
            )
        elif violation and now_s >= area.suppressed_until_s:
            self._switch_to_fallback(index, now_s, violation.description)
        elif (
            self.is_fallback_active[index]
            and now_s - max(area.since_s, area.last_violation_s) >= area.fallback_dwell_s
        ):
            self._switch_to_policy(
                index, now_s, f"the invariants have held for {area.fallback_dwell_s:g} s"
            )

    def _switch_to_fallback(
        self, index: int, now_s: float, reason: str, level: int = logging.INFO
    ) -> None:
        if not self.is_fallback_active[index]:
            area = self._areas[index]
            # The dwell time doubles, and halves for each probation that the policy has completed.
            area.fallback_dwell_s *= 2.0 ** (
                1 - (now_s - max(area.since_s, now_s - 1e4)) // _PROBATION_S
            )
            area.fallback_dwell_s = min(max(area.fallback_dwell_s, _MIN_DWELL_S), _MAX_DWELL_S)
            self._apply_switch(index, SwitchEvent(now_s, area.names, self._fallback, reason), level)

    def _switch_to_policy(self, index: int, now_s: float, reason: str) -> None:
        self._apply_switch(
            index, SwitchEvent(now_s, self._areas[index].names, POLICY, reason), logging.INFO
        )

    def _apply_switch(self, index: int, switch: SwitchEvent, level: int) -> None:
        self.is_fallback_active[index] = switch.to != POLICY
        self._areas[index].since_s, self._areas[index].cusum = switch.time_s, 0.0
        self.record_switch(switch, level)
