"""An evolution strategy over a network's weights (Salimans et al., 2017).

Each simulation runs one trial. The two of a pair have the same seed and opposite noise, so the
difference between their returns is due to the noise alone.
"""

import math
from functools import partial

import jax
import numpy as np

from rightofway.errors import InputError
from rightofway.jit.records import Array
from rightofway.learn.common import networks
from rightofway.learn.common.distributions import select_greedy_actions
from rightofway.learn.common.env_adapter import EnvAdapter
from rightofway.learn.common.evolution_strategy import EvolutionStrategy
from rightofway.learn.common.experience import sample_episode_seed
from rightofway.learn.common.networks import Network, Tensor, Weights
from rightofway.learn.common.serialization import deserialize_state, serialize_state
from rightofway.learn.errors import check_finite
from rightofway.learn.frozen_policy import FrozenPolicy, create_network_policy, get_initial_weights
from rightofway.learn.settings import EsSettings, EvolutionSettings

_BIAS_SCALE = 0.2  # the change in a bias for a parameter of 1


class Es:
    def __init__(
        self, env: EnvAdapter, settings: EsSettings, seed: int, start: FrozenPolicy | None
    ) -> None:
        self._num_envs = env.num_agents // env.agents_per_env
        if self._num_envs % 2:
            raise InputError(
                f"worlds is {self._num_envs}: es runs pairs of trials, so it must be even"
            )
        self.steps = 0
        self._env, self._settings = env, settings
        self._rng = np.random.default_rng(seed)
        self._network = networks.create_policy_network(settings, env.spaces)
        self._initial_weights = get_initial_weights(self._network, start, self._rng)
        parameter_count = sum(values.size for values in self._initial_weights.values())
        strategy_settings = EvolutionSettings(
            pairs=self._num_envs // 2,
            noise=settings.noise,
            learning_rate=settings.learning_rate,
            momentum=settings.momentum,
        )
        # The strategy has one agent, because all agents of a simulation share their weights.
        self._strategy = EvolutionStrategy(
            1, np.ones(parameter_count), np.zeros(parameter_count), strategy_settings, self._rng
        )

    def train_iteration(self, progress: float) -> dict[str, float]:
        return self._strategy.run_generation(self._evaluate_trials, progress)

    def _evaluate_trials(self, trials: Array) -> tuple[Array, dict[str, float]]:
        trials = trials.reshape(self._num_envs, -1)
        with np.errstate(invalid="ignore"):  # `check_finite` names any NaN
            returns, step_count = self._run_trials(jax.device_put(self._build_weights(trials)))
            costs = -returns.reshape(-1, 2, self._env.agents_per_env).mean(-1, keepdims=True)
            metrics = {
                "reward": float(returns.sum() / step_count),
                "trial_loss": float(costs.mean()),
                "pair_gap": float(np.abs(costs[:, 0] - costs[:, 1]).mean()),
            }
        return costs, check_finite(metrics)

    def _run_trials(self, weights: Weights) -> tuple[Array, int]:
        """Return each agent's return in its first episode, and those episodes' agent steps."""
        env = self._env
        batch = env.reset(sample_episode_seed(self._rng), envs_per_seed=2)
        returns, is_running, step_count = np.zeros(env.num_agents), np.ones(env.num_agents, bool), 0
        for _ in range(self._settings.trial_steps):
            outputs = np.asarray(_apply_per_env(self._network, weights, batch.observations))
            step = env.step(select_greedy_actions(outputs, batch.masks, env.spaces.continuous))
            self.steps += env.num_agents
            returns += np.where(is_running, step.rewards, 0)
            step_count += int(is_running.sum())
            is_running &= ~np.logical_or(step.terminated, step.truncated)
            if not is_running.any():
                break
            batch = step.autoreset_observation
        return returns, step_count

    def _build_weights(self, parameters: Array) -> Weights:
        """Return the weights for `parameters`, [..., parameter], scaled by each layer's He std."""
        weights, offset = {}, 0
        for name, shape in networks.get_weight_shapes(self._network).items():
            end = offset + math.prod(shape)
            change = parameters[..., offset:end].reshape(*parameters.shape[:-1], *shape)
            scale = _BIAS_SCALE if name.endswith("bias") else networks.compute_he_std(shape)
            weights[name], offset = (
                (self._initial_weights[name] + scale * change).astype(np.float32),
                end,
            )
        return weights

    def get_policy(self) -> FrozenPolicy:
        return create_network_policy(
            self._network, self._build_weights(self._strategy.shared), self._env.spaces
        )

    def state_dict(self) -> dict[str, Array]:
        return serialize_state(self._get_state_tree(), self.steps, self._rng)

    def load_state_dict(self, state: dict[str, Array]) -> None:
        tree, self.steps = deserialize_state(state, self._get_state_tree(), self._rng)
        self._initial_weights = tree["origin"]
        self._strategy.shared, self._strategy.velocity = tree["change"], tree["velocity"]

    def _get_state_tree(self) -> dict[str, Tensor]:
        strategy = self._strategy
        return {
            "origin": self._initial_weights,
            "change": strategy.shared,
            "velocity": strategy.velocity,
        }


@partial(jax.jit, static_argnums=0)
def _apply_per_env(network: Network, weights: Weights, observations: Tensor) -> Tensor:
    num_envs = len(weights["head.bias"])
    grouped = observations.reshape(num_envs, -1, *observations.shape[1:])
    outputs = jax.vmap(partial(networks.apply_network, network))(weights, grouped)
    return outputs.reshape(len(observations), -1)
