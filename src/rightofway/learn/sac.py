"""Soft actor-critic: continuous (Haarnoja et al., 2018) and discrete (Christodoulou, 2019)."""

import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from rightofway.jit.records import Array
from rightofway.learn.base import ObservationBatch
from rightofway.learn.common import distributions, networks, work_budget
from rightofway.learn.common.distributions import compute_masked_mean
from rightofway.learn.common.env_adapter import EnvAdapter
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
from rightofway.learn.common.replay_buffer import Batch, ReplayLoop
from rightofway.learn.common.serialization import deserialize_state, serialize_state
from rightofway.learn.frozen_policy import (
    FrozenPolicy,
    copy_as_float32,
    create_network_policy,
    get_initial_weights,
)
from rightofway.learn.settings import SacSettings

_CRITIC_WARMUP_UPDATES = 500  # before a fine-tuned policy starts to change, as its critics are new
_LOG_TEMPERATURE_BOUNDS = math.log(1e-6), math.log(1000)


class SacSpec(NamedTuple):
    policy: Network
    critic: Network
    continuous: bool
    settings: SacSettings


class SacState(NamedTuple):
    policy: Weights
    critics: list[Weights]  # two, whose minimum is used
    targets: list[Weights]
    policy_moments: PyTree
    critic_moments: PyTree
    log_temperature: Tensor
    head_start: Tensor


class Sac:
    def __init__(
        self, env: EnvAdapter, settings: SacSettings, seed: int, start: FrozenPolicy | None
    ) -> None:
        self.steps = 0
        self._spaces = spaces = env.spaces
        self._rng = np.random.default_rng(seed)
        policy = networks.create_policy_network(settings, spaces)
        critic = (
            policy._replace(outputs=1, extra_input_count=spaces.actions)
            if spaces.continuous
            else policy
        )
        self._spec = SacSpec(policy, critic, spaces.continuous, settings)
        weights = get_initial_weights(policy, start, self._rng)
        critics = [networks.init_params(critic, self._rng) for _ in range(2)]
        state = SacState(
            policy=weights,
            critics=critics,
            targets=list(map(copy_as_float32, critics)),
            policy_moments=init_optimizer_state(weights),
            critic_moments=init_optimizer_state(critics),
            log_temperature=np.float32(math.log(settings.temperature)),
            head_start=np.int32(_CRITIC_WARMUP_UPDATES if start else 0),
        )
        self._state = jax.device_put(state)
        update_s = work_budget.estimate_update_s(policy, env, settings.batch, passes=12)
        self._replay = ReplayLoop(env, settings, update_s, self._rng)

    def train_iteration(self, progress: float) -> dict[str, float]:
        spec, metrics_history = self._spec, []
        noise_size = self._spaces.actions if spec.continuous else 0
        for batches in self._replay.iter_batches(self._sample_actions):
            update_count, batch_size = batches.returns.shape
            noise = self._rng.standard_normal((update_count, 2, batch_size, noise_size), np.float32)
            self._state, metrics = _run_updates(spec, self._state, batches, noise, progress)
            metrics_history.append(reduce_metrics(metrics))
        self.steps = self._replay.steps
        return {"reward": self._replay.reward, **average_metrics(metrics_history)}

    def _sample_actions(self, batch: ObservationBatch) -> Array:
        outputs = networks.run_inference(self._spec.policy, self._state.policy, batch.observations)
        return distributions.sample_actions(outputs, batch.masks, self._spec.continuous, self._rng)

    def get_policy(self) -> FrozenPolicy:
        return create_network_policy(self._spec.policy, self._state.policy, self._spaces)

    def state_dict(self) -> dict[str, Array]:
        return serialize_state(self._state, self.steps, self._rng)

    def load_state_dict(self, state: dict[str, Array]) -> None:
        tree, self.steps = deserialize_state(state, self._state, self._rng)
        self._state, self._replay.steps = jax.device_put(tree), self.steps


@partial(jax.jit, static_argnums=0, donate_argnums=1)
def _run_updates(
    spec: SacSpec, state: SacState, batches: Batch, noise: Tensor, progress: float
) -> tuple[SacState, Metrics]:
    learning_rate = compute_learning_rate(spec.settings, progress)
    return jax.lax.scan(partial(_update_step, spec, learning_rate), state, (batches, noise))


def _update_step(
    spec: SacSpec, learning_rate: Tensor, state: SacState, inputs: tuple[Batch, Tensor]
) -> tuple[SacState, Metrics]:
    settings, (batch, noise) = spec.settings, inputs
    temperature = jnp.exp(state.log_temperature)
    # A step with one allowed action gives the policy no information, so it trains only the critics.
    has_choice = (batch.masks.sum(-1) > 1) | spec.continuous
    next_values, next_entropies = _evaluate_policy(
        spec, state.policy, state.targets, batch.next_observations, batch.next_masks, noise[0]
    )
    targets = batch.returns + batch.discounts * (next_values + temperature * next_entropies)

    def compute_critic_loss(critics: list[Weights]) -> tuple[Tensor, Metrics]:
        q1, q2 = (_compute_action_values(spec, critic, batch) for critic in critics)
        q_loss = ((q1 - targets) ** 2 + (q2 - targets) ** 2).mean() / 2
        return q_loss, {"q_loss": q_loss, "q": q1.mean()}

    def compute_policy_loss(policy: Weights) -> tuple[Tensor, Metrics]:
        # Uses the critics from before this update, so discrete actions reuse their forward pass.
        values, entropies = _evaluate_policy(
            spec, policy, state.critics, batch.observations, batch.masks, noise[1]
        )
        loss = -compute_masked_mean(values + temperature * entropies, has_choice)
        return loss, {"policy_loss": loss, "entropy": compute_masked_mean(entropies, has_choice)}

    critics, critic_moments, critic_metrics = apply_gradients(
        compute_critic_loss,
        state.critics,
        state.critic_moments,
        learning_rate,
        settings.max_gradient,
    )
    is_critic_ready = critic_moments.count > state.head_start
    policy, policy_moments, metrics = apply_gradients(
        compute_policy_loss,
        state.policy,
        state.policy_moments,
        is_critic_ready * learning_rate,
        settings.max_gradient,
    )
    entropy_error = _compute_target_entropy(spec, batch.masks, has_choice) - metrics["entropy"]
    log_temperature = (
        state.log_temperature + is_critic_ready * settings.temperature_rate * entropy_error
    )
    state = SacState(
        policy=policy,
        critics=critics,
        targets=optax.incremental_update(critics, state.targets, settings.target_rate),
        policy_moments=policy_moments,
        critic_moments=critic_moments,
        log_temperature=log_temperature.clip(*_LOG_TEMPERATURE_BOUNDS),
        head_start=state.head_start,
    )
    norm = jnp.hypot(metrics["gradient_norm"], critic_metrics["gradient_norm"])
    return state, metrics | critic_metrics | {"gradient_norm": norm, "temperature": temperature}


def _compute_action_values(spec: SacSpec, critic: Weights, batch: Batch) -> Tensor:
    if spec.continuous:
        return apply_network(spec.critic, critic, batch.observations, jnp.tanh(batch.raw_actions))[
            :, 0
        ]
    return distributions.gather_action_values(
        apply_network(spec.critic, critic, batch.observations), batch.raw_actions
    )


def _evaluate_policy(
    spec: SacSpec,
    policy: Weights,
    critics: list[Weights],
    observations: Tensor,
    masks: Tensor,
    noise: Tensor,
) -> tuple[Tensor, Tensor]:
    """Return the policy's expected Q value and entropy: exact if discrete, else from one sample."""

    def compute_min_q(actions: Tensor = None) -> Tensor:
        return jnp.minimum(
            *(apply_network(spec.critic, critic, observations, actions) for critic in critics)
        )

    outputs = apply_network(spec.policy, policy, observations)
    if not spec.continuous:
        log_probs = distributions.compute_log_probs(outputs, masks)
        return (jnp.exp(log_probs) * compute_min_q()).sum(-1), distributions.compute_entropy(
            log_probs
        )
    mean, log_std = distributions.compute_gaussian_params(outputs)
    raw_actions = mean + jnp.exp(log_std) * noise
    # Of the tanh, in a numerically stable form.
    log_jacobian = 2 * (math.log(2) - raw_actions - jax.nn.softplus(-2 * raw_actions))
    entropies = log_jacobian.sum(-1) - distributions.compute_gaussian_log_prob(noise, log_std)
    return compute_min_q(jnp.tanh(raw_actions))[:, 0], entropies


def _compute_target_entropy(spec: SacSpec, masks: Tensor, has_choice: Tensor) -> Tensor:
    if spec.continuous:
        return spec.settings.entropy_per_action * masks.shape[-1]
    return spec.settings.entropy_share * compute_masked_mean(jnp.log(masks.sum(-1)), has_choice)
