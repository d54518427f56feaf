"""Trains a task's default policy by an evolution strategy, in the twin or in SUMO."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from rightofway.cluster.local_pool import Pool
from rightofway.jit.records import Array
from rightofway.learn.common.evolution_strategy import EvolutionStrategy
from rightofway.learn.settings import EvolutionSettings
from rightofway.storage.rng_state import encode_rng_state, restore_rng_state
from rightofway.tasks.base.batch_env import sample_seeds
from rightofway.tasks.base.task import Task, submit_sumo_run
from rightofway.tasks.base.task_spec import TrainingConfig
from rightofway.tasks.base.trainer import DEFAULT_ES


class EsTrainer(ABC):
    """A `Trainer`. A subclass maps parameters to controllers, and defines a trial in the twin.

    Trials are parameters of shape [pair, 2, agent, parameter], and costs are [pair, 2, agent].
    `shared_rates` and `per_agent_rates` are those of `EvolutionStrategy`. In SUMO, a trial is a
    whole run.
    """

    name = DEFAULT_ES
    cost_metric = "trial_cost"  # the name under which the mean cost is logged

    def __init__(
        self,
        task: Task[Any],
        config: TrainingConfig,
        pool: Pool,
        agent_count: int,
        shared_rates: Array,
        per_agent_rates: Array,
    ) -> None:
        self.steps, self._task, self._config, self._pool = 0, task, config, pool
        self._rng = np.random.default_rng(config.seed)
        defaults = asdict(EvolutionSettings())
        self._settings = EvolutionSettings(
            **{name: config.learner.get(name, default) for name, default in defaults.items()}
        )
        self.notes = [
            f"learner.{name} does not apply to {self.name}, and is ignored."
            for name in config.learner
            if name not in defaults
        ]
        self._strategy = EvolutionStrategy(
            agent_count, shared_rates, per_agent_rates, self._settings, self._rng
        )

    def train_iteration(self, progress: float) -> dict[str, float]:
        return self._strategy.run_generation(self._evaluate_trials, progress)

    def get_controller(self) -> Any:
        return self._build_controller(self._strategy.shared + self._strategy.per_agent)

    def state_dict(self) -> dict[str, Array]:
        strategy = self._strategy
        return {
            "shared": strategy.shared,
            "own": strategy.per_agent,
            "velocity": strategy.velocity,
            "generator": encode_rng_state(self._rng),
            "steps": np.array(self.steps),
        }

    def load_state_dict(self, state: dict[str, Array]) -> None:
        self._strategy.shared[:], self._strategy.per_agent[:] = state["shared"], state["own"]
        self._strategy.velocity[:] = state["velocity"]
        restore_rng_state(self._rng, state["generator"])
        self.steps = int(state["steps"])

    def close(self) -> None:  # noqa: B027
        pass

    @abstractmethod
    def _build_controller(self, parameters: Array) -> Any:
        """Return the controller for `parameters`, of shape [agent, parameter]."""

    @abstractmethod
    def _evaluate_in_twin(self, trials: Array) -> Array:
        """Return the costs of `trials`, computed through `_run_twin_trials`."""

    def _evaluate_trials(self, trials: Array) -> tuple[Array, dict[str, float]]:
        is_sumo = self._config.engine == "sumo"
        costs = self._evaluate_in_sumo(trials) if is_sumo else self._evaluate_in_twin(trials)
        return costs, {self.cost_metric: float(costs.mean())}

    def _run_twin_trials(
        self,
        run_trial: Callable[[Any, Any], tuple[Any, Array | float]],
        context: Any,
        start_episodes: Sequence[Any],
        trials: Array,
        build_policy: Callable[[Array], Any],
    ) -> tuple[list[Any], Array]:
        """Call `run_trial(context, (start_episode, policy))` in the pool, once for each trial.

        Both trials of a pair have the same start episode, and last `context.duration_s`. Returns
        each trial's final episode, in flat order, and the costs.
        """
        jobs = [
            (episode, build_policy(parameters))
            for episode, pair in zip(start_episodes, trials, strict=True)
            for parameters in pair
        ]
        episodes, costs = zip(*self._pool.map_with_context(run_trial, context, jobs), strict=True)
        self._count_steps(trials, context.duration_s)
        return list(episodes), np.reshape(costs, trials.shape[:3])

    def _evaluate_in_sumo(self, trials: Array) -> Array:
        task, scenario_config = self._task, self._task.scenario.config
        runs = [
            submit_sumo_run(task, self._pool, self._build_controller(parameters), seed)
            for pair, seed in zip(trials, sample_seeds(self._rng, len(trials)), strict=True)
            for parameters in pair
        ]
        costs = np.reshape([run.result().metrics[task.spec.objective] for run in runs], (-1, 2, 1))
        self._count_steps(trials, scenario_config.end_s - scenario_config.begin_s)
        return np.broadcast_to(costs, trials.shape[:3])

    def _count_steps(self, trials: Array, duration_s: float) -> None:
        self.steps += 2 * len(trials) * self._task.twin.network_model.count_steps(duration_s)
