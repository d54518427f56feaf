"""The replay buffer, and the loop that alternates environment steps with updates."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rightofway.learn.base import Spaces
from rightofway.learn.common import work_budget
from rightofway.learn.common.env_adapter import EnvAdapter
from rightofway.learn.common.experience import ActionSelector, Collector, Experience
from rightofway.learn.common.networks import Tensor
from rightofway.learn.settings import ReplaySettings

_MAX_BYTES, _MAX_PIXEL_BYTES = 8 * 2**30, 3 * 2**30

_MAX_BLOCK_STEPS = 8  # environment steps between blocks of updates, to amortise a jitted call


class Batch(NamedTuple):
    """An action's target is `returns` plus `discounts` times the value of `next_observations`."""

    observations: Tensor
    masks: Tensor
    raw_actions: Tensor
    returns: Tensor
    discounts: Tensor  # 0 after termination, but not after truncation
    next_observations: Tensor
    next_masks: Tensor


def get_max_bytes(spaces: Spaces) -> int:
    return _MAX_PIXEL_BYTES if spaces.is_image else _MAX_BYTES


def compute_max_capacity(spaces: Spaces) -> int:
    """Return how many transitions, each with two observations, fit in `get_max_bytes`."""
    observation_bytes = np.dtype(spaces.dtype).itemsize * math.prod(spaces.observation)
    return get_max_bytes(spaces) // (2 * observation_bytes + 6 * spaces.actions + 10)


class ReplayBuffer:
    """A ring buffer of transitions. One agent's consecutive steps are `agent_count` rows apart."""

    def __init__(self, settings: ReplaySettings, agent_count: int) -> None:
        self.written_count = 0
        self._settings, self._agent_count = settings, agent_count

    def add_experience(self, experience: Experience) -> None:
        capacity, count = self._settings.replay, experience.rewards.size
        fields = [field.reshape(count, *field.shape[2:]) for field in experience]
        if not self.written_count:
            self._ring = Experience(
                *(
                    np.zeros((capacity, *field_values.shape[1:]), field_values.dtype)
                    for field_values in fields
                )
            )
        indices = np.arange(self.written_count, self.written_count + count)[-capacity:] % capacity
        for ring, field in zip(self._ring, fields, strict=True):
            ring[indices] = field[-capacity:]
        self.written_count += count

    def sample(self, batch_count: int, rng: np.random.Generator) -> Batch:
        """Return batches of n-step transitions. Each field is [batch, sample, ...]."""
        settings, ring, capacity = self._settings, self._ring, self._settings.replay
        steps = rng.integers(
            max(0, self.written_count - capacity), self.written_count, (batch_count, settings.batch)
        )
        first_indices = last_indices = steps % capacity
        returns = ring.rewards[first_indices]
        discounts = np.full_like(returns, settings.discount)
        for _ in range(settings.return_steps - 1):
            continues = ~ring.done[last_indices] & (steps + self._agent_count < self.written_count)
            steps = steps + self._agent_count * continues
            last_indices = steps % capacity
            returns += continues * discounts * ring.rewards[last_indices]
            discounts[continues] *= settings.discount
        discounts[ring.terminated[last_indices]] = 0
        start_fields = (
            field.take(first_indices, 0)
            for field in (ring.observations, ring.masks, ring.raw_actions)
        )
        next_fields = (
            field.take(last_indices, 0) for field in (ring.next_observations, ring.next_masks)
        )
        observations, masks, raw_actions = start_fields
        return Batch(observations, masks, raw_actions, returns, discounts, *next_fields)


class ReplayLoop:
    def __init__(
        self, env: EnvAdapter, settings: ReplaySettings, update_s: float, rng: np.random.Generator
    ) -> None:
        self.steps = 0
        self.reward = 0.0  # the mean in the latest iteration that took any steps
        self._settings, self._rng = settings, rng
        self._collector = Collector(env, rng)
        self._buffer = ReplayBuffer(settings, env.num_agents)
        self._pending_updates = 0.0
        # Every block has the same update count, so that the update scan is compiled once.
        updates_per_env_step = settings.updates_per_step * env.num_agents
        self._block_updates = max(
            1,
            int(
                min(
                    _MAX_BLOCK_STEPS * updates_per_env_step,
                    work_budget.ITERATION_BUDGET_S / 2 / update_s,
                )
            ),
        )
        self._block_steps = min(
            _MAX_BLOCK_STEPS, math.ceil(self._block_updates / updates_per_env_step)
        )
        self._block_update_s = self._block_updates * update_s
        self._block_step_s = self._block_steps * work_budget.estimate_step_s(env)

    def iter_batches(self, select_actions: ActionSelector) -> Iterator[Batch]:
        """Step the environment for one iteration, yielding stacked batches as updates are due."""
        spent_s, has_updated, rewards = 0.0, False, []
        while spent_s < work_budget.ITERATION_BUDGET_S or not has_updated:
            if self._pending_updates >= self._block_updates:
                self._pending_updates -= self._block_updates
                yield self._buffer.sample(self._block_updates, self._rng)
                spent_s, has_updated = spent_s + self._block_update_s, True
            else:
                rewards.append(self._collect_block(select_actions))
                spent_s += self._block_step_s
        if rewards:
            self.reward = sum(rewards) / len(rewards)

    def _collect_block(self, select_actions: ActionSelector) -> float:
        experience = self._collector.collect_experience(select_actions, self._block_steps)
        self._buffer.add_experience(experience)
        count = experience.rewards.size
        self.steps += count
        past_warmup = min(count, max(0, self._buffer.written_count - self._settings.warmup_steps))
        self._pending_updates += past_warmup * self._settings.updates_per_step
        return float(experience.rewards.mean())
