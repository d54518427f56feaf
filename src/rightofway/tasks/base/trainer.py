"""The contract between a study and whatever trains a task's policy."""

from collections.abc import Sequence
from typing import Any, Protocol

from rightofway.jit.records import Array

# Names of the trainers of a task's default policy. Any other trainer is named by its `algo`.
DEFAULT_PPO, DEFAULT_ES = "default-ppo", "default-es"


class Trainer(Protocol):
    """Trains one policy, an iteration at a time. The study owns the budget and the checkpoints."""

    @property
    def name(self) -> str:
        """The value of `trainer` in the results."""

    @property
    def notes(self) -> Sequence[str]:
        """Messages for the user: why this trainer was selected, and any settings it ignores."""

    @property
    def steps(self) -> int:
        """The step count so far, which the `steps` budget limits."""

    def train_iteration(self, progress: float) -> dict[str, float]:
        """Run one short iteration.

        Args:
            progress: The fraction of the budget that is spent, from 0 to 1.

        Returns:
            Metrics for the learning curves.

        Raises:
            DivergedError: A loss is not finite.
        """

    def get_controller(self) -> Any:
        """Return the current policy as a frozen controller, with no exploration or fallback."""

    def state_dict(self) -> dict[str, Array]:
        """Return the arrays that a checkpoint stores."""

    def load_state_dict(self, state: dict[str, Array]) -> None:
        """Resume from `state`, a result of `state_dict` under the same settings."""

    def close(self) -> None:
        """Release the trainer's threads and simulators."""
