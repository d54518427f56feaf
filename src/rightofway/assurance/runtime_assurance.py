"""The supervisor that switches a control loop between its policy and its fallback."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np

from rightofway.assurance.monitor import Lookahead, Monitor, Violation
from rightofway.assurance.watchdog import PolicyError
from rightofway.jit.records import Array


class SupervisedLoop(Protocol):
    """The part of a control loop that `RuntimeAssurance` uses."""

    time_s: float  # of the current step
    sensed_s: float  # of the last detection; the invariants are checked once per detection

    def query_policy(self) -> None:
        """Call the policy if a decision is due.

        Raises:
            PolicyError: The policy raised, timed out or returned NaN.
        """

    def check_invariants(self) -> Mapping[int, Violation]:
        """Return the most severe violation of each area that has one, by area index.

        Raises:
            PolicyError: A compiled policy has produced NaN since the last check.
        """

    def switch_controllers(self, is_fallback_active: Array) -> float:
        """Assign the policy or the fallback to each area.

        Args:
            is_fallback_active: A boolean for each area.

        Returns:
            The share of the controlled units that the policy no longer controls, from 0 to 1.
        """


class RuntimeAssurance:
    """Runs the monitor, handles policy errors, and switches controllers.

    Args:
        areas: The names of the signals, meters or vehicles of each area. An area switches as one.
        fallback: The name of the fallback controller.
        lookahead: Forecasts each area's cost. By default the invariants alone decide.
    """

    def __init__(
        self, areas: Sequence[list[str]], fallback: str, lookahead: Lookahead = lambda: None
    ) -> None:
        self.fallback, self.monitor = fallback, Monitor(areas, fallback, lookahead)
        self.switches = self.monitor.switches
        self._checked_s, self._check_count, self._applied_switch_count = -np.inf, 0, 0
        self._current_fallback_share = self._fallback_share_sum = 0.0

    @property
    def fallback_share(self) -> float:
        """The share of the controlled units under the fallback, averaged over the time so far."""
        return self._fallback_share_sum / max(self._check_count, 1)

    def supervise_step(self, loop: SupervisedLoop) -> None:
        """Check the invariants and query the policy. Call it between sensing and acting."""
        if loop.sensed_s > self._checked_s:
            self._checked_s = loop.sensed_s
            try:
                self.monitor.update(loop.time_s, loop.check_invariants())
            except PolicyError as error:
                self._handle_policy_error(loop, error)
            self._apply_switches(loop)
            self._check_count += 1
            self._fallback_share_sum += self._current_fallback_share
        if self._current_fallback_share < 1:
            try:
                loop.query_policy()
            except PolicyError as error:
                self._handle_policy_error(loop, error)

    def _handle_policy_error(self, loop: SupervisedLoop, error: PolicyError) -> None:
        self.monitor.handle_policy_failure(loop.time_s, f"the policy {error}")
        self._apply_switches(loop)

    def _apply_switches(self, loop: SupervisedLoop) -> None:
        if len(self.switches) > self._applied_switch_count:
            self._applied_switch_count = len(self.switches)
            self._current_fallback_share = loop.switch_controllers(self.monitor.is_fallback_active)
