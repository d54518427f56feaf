"""The observation and action types that learners and environments share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rightofway.jit.records import Array


@dataclass(frozen=True)
class Spaces:
    """The observation and action spaces of one agent."""

    observation: tuple[int, ...]  # shape
    actions: int  # the number of discrete actions or, if continuous, the action's dimension
    continuous: bool = False
    # For integer observations, each one's exclusive upper bound.
    levels: tuple[int, ...] | None = None
    is_image: bool = False  # observations are uint8, which a network scales to [0, 1]
    action_bounds: tuple[tuple[float, ...], ...] | None = None  # (low, high), if not [-1, 1]

    @property
    def dtype(self) -> type:
        return np.uint8 if self.is_image else np.float32


class ObservationBatch(NamedTuple):
    observations: Array  # [agent, ...], float32 or pixels
    masks: Array  # [agent, action], true where allowed. All true for continuous actions.


def scale_actions(actions: Array, bounds: Sequence[Sequence[float]] | None) -> Array:
    """Map continuous `actions` from [-1, 1] to `bounds`, (low, high), unless that is None."""
    if bounds is None:
        return actions
    low, high = np.array(bounds, np.float32)
    return (low + (actions + 1) / 2 * (high - low)).clip(low, high).astype(np.float32)
