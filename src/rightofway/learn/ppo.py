"""Proximal policy optimisation (Schulman et al., 2017), for discrete and continuous actions."""

import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rightofway.jit.records import Array
from rightofway.learn.base import ObservationBatch
from rightofway.learn.common import distributions, networks, work_budget
from rightofway.learn.common.distributions import compute_masked_mean
from rightofway.learn.common.env_adapter import EnvAdapter
from rightofway.learn.common.experience import Collector, Experience
from rightofway.learn.common.losses import compute_ppo_loss
from rightofway.learn.common.networks import Network, Tensor, Weights, apply_network
from rightofway.learn.common.optimizer import (
    Metrics,
    PyTree,
    apply_gradients,
    average_metrics,
    compute_learning_rate,
    init_optimizer_state,
    reduce_metrics,
)
from rightofway.learn.common.serialization import deserialize_state, serialize_state
from rightofway.learn.frozen_policy import FrozenPolicy, create_network_policy, get_initial_weights
from rightofway.learn.settings import PpoSettings

_RETURN_STATISTICS_RATE = 0.05  # the step size of the running mean and variance, per rollout


class PpoSpec(NamedTuple):
    policy: Network
    critic: Network
    continuous: bool
    settings: PpoSettings


class ReturnStatistics(NamedTuple):
    """Running statistics that normalise returns, so one learning rate suits any reward scale."""

    mean: Tensor
    variance: Tensor
    rollouts: Tensor


class PpoState(NamedTuple):
    weights: dict[str, Weights]  # of the "policy" and the "critic"
    moments: PyTree
    scale: ReturnStatistics


class Samples(NamedTuple):
    observations: Tensor
    masks: Tensor
    raw_actions: Tensor
    log_probs: Tensor  # of the raw actions, under the rollout's policy
    advantages: Tensor
    returns: Tensor  # normalised by `ReturnStatistics`
    has_choice: Tensor  # more than one action was allowed


class Ppo:
    def __init__(
        self, env: EnvAdapter, settings: PpoSettings, seed: int, start: FrozenPolicy | None
    ) -> None:
        self.steps = 0
        self._env, self._rng = env, np.random.default_rng(seed)
        self._collector = Collector(env, self._rng)
        policy = networks.create_policy_network(settings, env.spaces)
        critic = policy._replace(outputs=1)
        self._spec = PpoSpec(policy, critic, env.spaces.continuous, settings)
        weights = {
            "policy": get_initial_weights(policy, start, self._rng),
            "critic": networks.init_params(critic, self._rng),
        }
        scale = ReturnStatistics(np.float32(0), np.float32(0), np.float32(0))
        self._state = jax.device_put(PpoState(weights, init_optimizer_state(weights), scale))
        self._sample_count = settings.rollout_steps * env.num_agents
        self._batch_size = min(settings.batch, self._sample_count)

    def train_iteration(self, progress: float) -> dict[str, float]:
        settings, metrics_history = self._spec.settings, []
        for _ in range(self._count_iteration_rollouts()):
            rollout = self._collector.collect_experience(
                self._sample_actions, settings.rollout_steps
            )
            self._state, metrics = _run_updates(
                self._spec,
                self._state,
                rollout,
                self._sample_minibatch_indices(),
                progress,
            )
            metrics_history.append(reduce_metrics({"reward": rollout.rewards} | metrics))
            self.steps += self._sample_count
        return average_metrics(metrics_history)

    def _sample_actions(self, batch: ObservationBatch) -> Array:
        spec = self._spec
        outputs = networks.run_inference(
            spec.policy, self._state.weights["policy"], batch.observations
        )
        return distributions.sample_actions(outputs, batch.masks, spec.continuous, self._rng)

    def _sample_minibatch_indices(self) -> Array:
        """Return sample indices [update, sample]. Each epoch drops its incomplete last batch."""
        used_count = self._sample_count - self._sample_count % self._batch_size
        epochs = range(self._spec.settings.epochs)
        order = [self._rng.permutation(self._sample_count)[:used_count] for _ in epochs]
        return np.array(order, np.int32).reshape(-1, self._batch_size)

    def _count_iteration_rollouts(self) -> int:
        settings = self._spec.settings
        update_s = work_budget.estimate_update_s(
            self._spec.policy, self._env, self._batch_size, passes=6
        )
        total_update_s = settings.epochs * (self._sample_count // self._batch_size) * update_s
        total_step_s = settings.rollout_steps * work_budget.estimate_step_s(self._env)
        return math.ceil(work_budget.ITERATION_BUDGET_S / (total_step_s + total_update_s))

    def get_policy(self) -> FrozenPolicy:
        return create_network_policy(
            self._spec.policy, self._state.weights["policy"], self._env.spaces
        )

    def state_dict(self) -> dict[str, Array]:
        return serialize_state(self._state, self.steps, self._rng)

    def load_state_dict(self, state: dict[str, Array]) -> None:
        tree, self.steps = deserialize_state(state, self._state, self._rng)
        self._state = jax.device_put(tree)


@partial(jax.jit, static_argnums=0, donate_argnums=1)
def _run_updates(
    spec: PpoSpec, state: PpoState, rollout: Experience, order: Tensor, progress: float
) -> tuple[PpoState, Metrics]:
    samples, scale, value = _build_samples(spec, state, rollout)
    learning_rate = compute_learning_rate(spec.settings, progress)

    def update_step(state: PpoState, indices: Tensor) -> tuple[PpoState, Metrics]:
        compute_loss = partial(_compute_loss, spec, Samples(*(field[indices] for field in samples)))
        weights, optimizer_state, metrics = apply_gradients(
            compute_loss, state.weights, state.moments, learning_rate, spec.settings.max_gradient
        )
        return PpoState(weights, optimizer_state, state.scale), metrics

    state, metrics = jax.lax.scan(update_step, state._replace(scale=scale), order)
    return state, metrics | {"value": value}


def _build_samples(
    spec: PpoSpec, state: PpoState, rollout: Experience
) -> tuple[Samples, ReturnStatistics, Tensor]:
    """Return the rollout's samples, the updated return statistics and the mean value estimate."""
    flat = Experience(*(field.reshape(-1, *field.shape[2:]) for field in rollout))

    def estimate_values(observations: Tensor) -> Tensor:
        outputs = apply_network(spec.critic, state.weights["critic"], observations)
        values = state.scale.mean + jnp.sqrt(state.scale.variance) * outputs
        return values.reshape(rollout.rewards.shape)

    values = estimate_values(flat.observations)
    advantages = _compute_gae(
        spec.settings, rollout, values, estimate_values(flat.next_observations)
    ).ravel()
    returns = values.ravel() + advantages
    scale = _update_return_statistics(state.scale, returns)
    has_choice = (flat.masks.sum(-1) > 1) | spec.continuous
    advantages -= compute_masked_mean(advantages, has_choice)
    advantages /= jnp.sqrt(compute_masked_mean(advantages**2, has_choice)) + 1e-8
    log_probs, _ = _evaluate_actions(spec, state.weights["policy"], flat)
    returns = (returns - scale.mean) / (jnp.sqrt(scale.variance) + 1e-8)
    samples = Samples(
        flat.observations, flat.masks, flat.raw_actions, log_probs, advantages, returns, has_choice
    )
    return samples, scale, values.mean()


def _compute_gae(
    settings: PpoSettings, rollout: Experience, values: Tensor, next_values: Tensor
) -> Tensor:
    """Return generalised advantage estimates. Truncation ends the sum, but still bootstraps."""
    td_errors = (
        rollout.rewards + settings.discount * jnp.where(rollout.terminated, 0, next_values) - values
    )
    decays = jnp.where(rollout.done, 0.0, settings.discount * settings.gae_lambda)

    def accumulate_advantage(
        next_advantage: Tensor, step: tuple[Tensor, Tensor]
    ) -> tuple[Tensor, Tensor]:
        td_error, decay = step
        return (td_error + decay * next_advantage,) * 2

    return jax.lax.scan(
        accumulate_advantage, jnp.zeros_like(td_errors[0]), (td_errors, decays), reverse=True
    )[1]


def _update_return_statistics(scale: ReturnStatistics, returns: Tensor) -> ReturnStatistics:
    step_size = jnp.maximum(1 / (scale.rollouts + 1), _RETURN_STATISTICS_RATE)
    mean = scale.mean + step_size * (returns.mean() - scale.mean)
    variance = scale.variance + step_size * (((returns - mean) ** 2).mean() - scale.variance)
    return ReturnStatistics(mean, variance, scale.rollouts + 1)


def _evaluate_actions(
    spec: PpoSpec, weights: Weights, batch: Experience | Samples
) -> tuple[Tensor, Tensor]:
    """Return the log probability of each raw action in `batch`, and the policy's entropy."""
    outputs = apply_network(spec.policy, weights, batch.observations)
    if spec.continuous:  # before the tanh, which cancels in the ratio of two probabilities
        mean, log_std = distributions.compute_gaussian_params(outputs)
        noise = (batch.raw_actions - mean) * jnp.exp(-log_std)
        return distributions.compute_gaussian_log_prob(
            noise, log_std
        ), -distributions.compute_gaussian_log_prob(1.0, log_std)
    log_probs = distributions.compute_log_probs(outputs, batch.masks)
    return distributions.gather_action_values(
        log_probs, batch.raw_actions
    ), distributions.compute_entropy(log_probs)


def _compute_loss(
    spec: PpoSpec, batch: Samples, weights: dict[str, Weights]
) -> tuple[Tensor, Metrics]:
    log_probs, entropies = _evaluate_actions(spec, weights["policy"], batch)
    policy_loss, metrics = compute_ppo_loss(
        log_probs - batch.log_probs,
        batch.advantages,
        entropies,
        lambda terms: compute_masked_mean(terms, batch.has_choice),
        spec.settings.clip,
        spec.settings.entropy_bonus,
    )
    values = apply_network(spec.critic, weights["critic"], batch.observations)[:, 0]
    value_loss = ((values - batch.returns) ** 2).mean()
    return policy_loss + value_loss / 2, metrics | {"value_loss": value_loss}
