"""An evolution strategy for agents that share most of their parameters.

Each agent has independent noise and a separate cost in every trial, so one trial with N agents
gives about as much information as N trials with one.
"""

from collections.abc import Callable

import numpy as np

from rightofway.jit.records import Array
from rightofway.learn.settings import EvolutionSettings

__all__ = ["EvolutionSettings", "EvolutionStrategy"]


class EvolutionStrategy:
    """Parameters start at zero, and should be scaled so that a change of 1 is large.

    `shared_rates` and `per_agent_rates` multiply the learning rate of each parameter's shared part
    and per-agent part. A rate of 0 freezes that part.
    """

    def __init__(
        self,
        agent_count: int,
        shared_rates: Array,
        per_agent_rates: Array,
        settings: EvolutionSettings,
        rng: np.random.Generator,
    ) -> None:
        self.shared = np.zeros(len(shared_rates))
        self.per_agent = np.zeros((agent_count, len(per_agent_rates)))
        self._shared_rates, self._per_agent_rates = shared_rates, per_agent_rates
        self._settings, self._rng = settings, rng
        self.velocity = np.zeros_like(self.per_agent)

    def run_generation(
        self, evaluate: Callable[[Array], tuple[Array, dict[str, float]]], progress: float
    ) -> dict[str, float]:
        """Sample trials, update on the costs that `evaluate` returns, and return its metrics."""
        costs, metrics = evaluate(self.ask())
        self.tell(costs, min(progress, 1))
        return metrics

    def ask(self) -> Array:
        """Return antithetic trial parameters, of shape [pair, 2, agent, parameter]."""
        is_trainable = (self._shared_rates + self._per_agent_rates) > 0
        self._noise = (
            self._rng.standard_normal((self._settings.pairs, *self.per_agent.shape)) * is_trainable
        )
        return (
            self.shared
            + self.per_agent
            + self._settings.noise * np.stack([self._noise, -self._noise], 1)
        )

    def tell(self, costs: Array, progress: float) -> None:
        """Update from `costs`, [pair, 2, agent]. The step size decays as `progress` nears 1."""
        settings = self._settings
        cost_differences = costs[:, 1] - costs[:, 0]
        # Ranking bounds the influence of an outlier, such as a gridlocked trial.
        relative_differences = np.abs(cost_differences) / (np.abs(costs).sum(1) + 1e-9)
        ranks = 1 + relative_differences.argsort(0).argsort(0)
        utility = np.sign(cost_differences) * ranks / np.linalg.norm(ranks, axis=0)
        gradient = np.einsum("pa,pan->an", utility, self._noise)
        self.velocity += (1 - settings.momentum) * (gradient - self.velocity)
        agent_weights = np.median(np.abs(cost_differences), axis=0) + 1e-9
        learning_rate = settings.learning_rate * (1 - 0.9 * progress)
        self.shared += (
            learning_rate
            * self._shared_rates
            * (agent_weights @ self.velocity)
            / np.linalg.norm(agent_weights)
        )
        self.per_agent += learning_rate * self._per_agent_rates * self.velocity
