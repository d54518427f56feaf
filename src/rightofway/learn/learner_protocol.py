"""The protocol that every learner implements."""

from typing import Protocol

from rightofway.jit.records import Array
from rightofway.learn.frozen_policy import FrozenPolicy


class Learner(Protocol):
    """A learning algorithm, bound to an environment. `make_learner` creates one."""

    steps: int  # agent steps taken so far

    def train_iteration(self, progress: float) -> dict[str, float]:
        """Collect experience and update the policy, for about 0.1 s.

        Args:
            progress: The fraction of the run that is done, from 0 to 1. It drives the schedules.

        Returns:
            Metrics to log, by name.

        Raises:
            DivergedError: A loss is not finite.
        """

    def get_policy(self) -> FrozenPolicy:
        """Return a frozen copy of the current policy, with no exploration."""

    def state_dict(self) -> dict[str, Array]:
        """Return the arrays that `load_state_dict` needs. They exclude any replay buffer."""

    def load_state_dict(self, state: dict[str, Array]) -> None:
        """Resume from a saved state.

        Args:
            state: A result of `state_dict`.

        Raises:
            InputError: `state` is from another algorithm, network or task.
        """
