"""Tabular Q-learning (Watkins, 1989), with one table that all agents share."""

import math

import numpy as np

from rightofway.jit.records import Array
from rightofway.learn.base import ObservationBatch
from rightofway.learn.common import work_budget
from rightofway.learn.common.distributions import compute_epsilon, sample_epsilon_greedy
from rightofway.learn.common.env_adapter import EnvAdapter
from rightofway.learn.common.experience import Collector, Experience
from rightofway.learn.common.serialization import deserialize_state, serialize_state
from rightofway.learn.errors import check_finite
from rightofway.learn.frozen_policy import FrozenPolicy, compute_table_indices, create_table_policy
from rightofway.learn.settings import QSettings

MAX_TABLE_SIZE = 10_000_000  # values, which take 80 MB


class QLearning:
    def __init__(
        self, env: EnvAdapter, settings: QSettings, seed: int, start: FrozenPolicy | None
    ) -> None:
        self.steps = 0
        self._env, self._settings = env, settings
        self._rng = np.random.default_rng(seed)
        self._collector = Collector(env, self._rng)
        self._levels = tuple(env.spaces.levels or ())
        self._values = np.zeros((math.prod(self._levels), env.spaces.actions))
        if start:
            self._values[:] = start.weights["values"]

    def train_iteration(self, progress: float) -> dict[str, float]:
        epsilon = compute_epsilon(self._settings, progress)

        def select_actions(batch: ObservationBatch) -> Array:
            values = self._values[compute_table_indices(batch.observations, self._levels)]
            return sample_epsilon_greedy(values, batch.masks, epsilon, self._rng)

        step_count = math.ceil(
            work_budget.ITERATION_BUDGET_S / work_budget.estimate_step_s(self._env)
        )
        with np.errstate(invalid="ignore", over="ignore"):  # `check_finite` names any NaN
            metrics = [
                self._update_table(self._collector.collect_experience(select_actions, 1))
                for _ in range(step_count)
            ]
            reward, loss, value = np.mean(metrics, 0).tolist()
        self.steps += step_count * self._env.num_agents
        return check_finite({"reward": reward, "q_loss": loss, "q": value, "epsilon": epsilon})

    def _update_table(self, experience: Experience) -> tuple[float, float, float]:
        step, table = Experience(*(field[0] for field in experience)), self._values
        next_rows = table[compute_table_indices(step.next_observations, self._levels)]
        next_values = np.where(step.next_masks, next_rows, -np.inf).max(-1)
        targets = step.rewards + self._settings.discount * np.where(step.terminated, 0, next_values)
        cells = (
            compute_table_indices(step.observations, self._levels) * table.shape[1]
            + step.raw_actions
        )
        values = table.flat[cells]
        td_errors = targets - values
        # Agents in the same cell update it by their mean error, because the sum would overshoot.
        unique_cells, inverse, counts = np.unique(cells, return_inverse=True, return_counts=True)
        table.flat[unique_cells] += (
            self._settings.learning_rate * np.bincount(inverse, td_errors) / counts
        )
        return step.rewards.mean(), (td_errors**2).mean(), values.mean()

    def get_policy(self) -> FrozenPolicy:
        return create_table_policy(self._values, self._levels)

    def state_dict(self) -> dict[str, Array]:
        return serialize_state({"values": self._values}, self.steps, self._rng)

    def load_state_dict(self, state: dict[str, Array]) -> None:
        tree, self.steps = deserialize_state(state, {"values": self._values}, self._rng)
        self._values = tree["values"]
