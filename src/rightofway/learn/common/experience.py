"""Steps an environment and records the transitions."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rightofway.jit.records import Array
from rightofway.learn.base import ObservationBatch
from rightofway.learn.common.env_adapter import EnvAdapter
from rightofway.learn.common.networks import Tensor

type ActionSelector = Callable[[ObservationBatch], Array]


class Experience(NamedTuple):
    """Each field is [step, agent, ...]."""

    observations: Tensor
    masks: Tensor
    raw_actions: Tensor
    rewards: Tensor
    next_observations: Tensor
    next_masks: Tensor
    terminated: Tensor
    done: Tensor  # terminated or truncated: the agent's next step is in another episode


class Collector:
    def __init__(self, env: EnvAdapter, rng: np.random.Generator) -> None:
        self._env, self._rng = env, rng
        # Reset on first use, so that a restored run gets new episodes.
        self._batch: ObservationBatch | None = None

    def collect_experience(self, select_actions: ActionSelector, step_count: int) -> Experience:
        env = self._env
        rows: list[tuple[Array, ...]] = []
        batch = env.reset(sample_episode_seed(self._rng)) if self._batch is None else self._batch
        while len(rows) < step_count:
            actions = select_actions(batch)
            step = env.step(np.tanh(actions) if env.spaces.continuous else actions)
            done = step.terminated | step.truncated
            row = *batch, actions, step.rewards, *step.next_observation, step.terminated, done
            if step.is_valid.all():
                rows.append(row)
            elif step.is_valid.any():
                rows.append(self._replace_invalid(row, step.is_valid))
            batch = step.autoreset_observation
        self._batch = batch
        action_dtype = np.float32 if env.spaces.continuous else np.int32
        dtypes = (
            env.spaces.dtype,
            bool,
            action_dtype,
            np.float32,
            env.spaces.dtype,
            bool,
            bool,
            bool,
        )
        experience = Experience(*map(np.array, zip(*rows, strict=True), dtypes))
        # A final state may mask every action, which would leave the maximum value undefined.
        experience.next_masks[~experience.next_masks.any(-1)] = True
        return experience

    def _replace_invalid(self, row: tuple[Array, ...], is_valid: Array) -> tuple[Array, ...]:
        """Replace each autoreset step, which is no transition, with a random valid transition.

        The copy is marked as done, so that no return is accumulated across it.
        """
        sources = np.arange(len(is_valid))
        sources[~is_valid] = self._rng.choice(sources[is_valid], np.count_nonzero(~is_valid))
        *fields, done = (np.asarray(field)[sources] for field in row)
        return *fields, done | ~is_valid


def sample_episode_seed(rng: np.random.Generator) -> int:
    """Return a seed far above those used for selection and evaluation."""
    return int(rng.integers(2**20, 2**30))
