"""PPO for the pooled network, on decisions recorded by compiled rollouts."""

from collections.abc import Sequence
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rightofway.jit.records import NONE, Array
from rightofway.learn import pooled_network
from rightofway.learn.common import advantages as estimation
from rightofway.learn.common import distributions
from rightofway.learn.common.losses import compute_ppo_loss
from rightofway.learn.common.networks import Tensor, Weights
from rightofway.learn.common.optimizer import (
    Metrics,
    PyTree,
    apply_gradients,
    init_optimizer_state,
    reduce_metrics,
)
from rightofway.learn.common.rollout_buffer import RolloutBuffer, Segment, select_rows
from rightofway.learn.common.serialization import deserialize_state, serialize_state
from rightofway.learn.settings import PooledPpoSettings

_CRITIC_BATCH_SIZE = 384
_VALUE_SCALE_S = 30.0  # the critic's output is in units of this
_MIN_ADVANTAGE_STD_S = 2.0  # the floor of an agent's advantage std
_LINEAR_RATE_SCALE = 2.0  # linear weights are larger than a layer's, so they need larger steps
_WARMUP_ITERATIONS = 20  # over which the policy's rate rises from 0, so the critic converges first
_MIN_RATE_SCALE = 0.03


class _Minibatches(NamedTuple):
    """Buffer rows and their training targets. Each field is [update, sample]."""

    policy_rows: Tensor
    importance_weights: Tensor  # correct the bias of sampling `policy_rows` non-uniformly
    advantages: Tensor
    critic_rows: Tensor
    returns: Tensor
    critic_weights: Tensor


class PooledPpo:
    def __init__(
        self, policy: Weights, critic: Weights, settings: PooledPpoSettings, seed: int
    ) -> None:
        self.config, self._rng, self._iteration_count = settings, np.random.default_rng(seed), 0
        weights = jax.tree.map(np.float32, {"policy": policy, "critic": critic})
        self._state = (
            weights,
            {name: init_optimizer_state(params) for name, params in weights.items()},
        )

    def get_weights(self, name: str = "policy") -> Weights:
        return jax.tree.map(np.array, self._state[0][name])

    def compile_kernels(self, buffer: RolloutBuffer, segment: Segment) -> None:
        """Compile the kernels that `update_parameters` calls, by running them on zero rows."""
        empty_buffer = select_rows(buffer, slice(0))
        latest_rows = np.empty(len(segment.neighbours), int)
        next_rows, values, advantages = np.empty(0, int), np.empty(0, np.float32), np.empty(0)
        estimation.link_decisions(empty_buffer, self.config.discount, latest_rows, next_rows)
        estimation.compute_gae(
            empty_buffer,
            next_rows,
            values,
            self.config.discount,
            float(self.config.gae_lambda),
            advantages,
        )
        estimation.add_neighbour_advantages(
            empty_buffer,
            segment.neighbours,
            segment.neighbour_weights,
            advantages,
            latest_rows,
            advantages,
        )

    def update_parameters(
        self, buffer: RolloutBuffer, segments: Sequence[Segment], progress: float
    ) -> Metrics:
        """Update on the rows of `buffer` that `segments` cover, and return the metrics."""
        next_rows = np.full(len(buffer.selected_options), NONE)
        for rows, neighbours, _ in segments:
            latest_rows = np.empty(len(neighbours), int)
            estimation.link_decisions(
                select_rows(buffer, rows), self.config.discount, latest_rows, next_rows[rows]
            )
        if (next_rows == NONE).all():  # no agent decided twice, so no outcome is known
            return {}
        unused: dict[str, Any] = dict.fromkeys(("times_s", "time_loss_s", "cumulative_arrivals"))
        batch = jax.device_put(buffer._replace(**unused))
        values = np.array(_compute_values_s(self._state[0]["critic"], batch))
        minibatches = self._build_minibatches(buffer, segments, next_rows, values)
        rate_scale = max(1 - self.config.anneal * progress, _MIN_RATE_SCALE)
        policy_rate_scale = min(self._iteration_count / _WARMUP_ITERATIONS, 1.0)
        policy_rate_scale *= (
            min(self.config.lr_decay_start / (self._iteration_count + 1), 1.0) ** 0.5
        )
        self._state, metrics = _run_updates(
            self.config, self._state, batch, minibatches, rate_scale, policy_rate_scale
        )
        self._iteration_count += 1
        return reduce_metrics(metrics)

    def _build_minibatches(
        self, buffer: RolloutBuffer, segments: Sequence[Segment], next_rows: Array, values: Array
    ) -> _Minibatches:
        settings, has_outcome = self.config, next_rows != NONE
        local_advantages, combined_advantages, stds = np.zeros((3, len(values)))
        for rows, neighbours, neighbour_weights in segments:
            segment_buffer, latest_rows = select_rows(buffer, rows), np.empty(len(neighbours), int)
            estimation.compute_gae(
                segment_buffer,
                next_rows[rows],
                values[rows],
                settings.discount,
                float(settings.gae_lambda),
                local_advantages[rows],
            )
            estimation.add_neighbour_advantages(
                segment_buffer,
                neighbours,
                neighbour_weights,
                local_advantages[rows],
                latest_rows,
                combined_advantages[rows],
            )
            squares = np.bincount(segment_buffer.agents, combined_advantages[rows] ** 2)
            stds[rows] = (squares / np.bincount(segment_buffer.agents).clip(1))[
                segment_buffer.agents
            ]
        # Normalise by agent, so that a busy agent's variance does not dominate the others.
        stds = np.sqrt(stds + _MIN_ADVANTAGE_STD_S**2)
        advantages = (
            combined_advantages / stds - np.average(combined_advantages / stds, weights=has_outcome)
        ) * has_outcome
        precisions = has_outcome / np.sqrt(stds * stds.mean())
        update_count = max(len(values) // (2 * settings.batch), 1)
        policy_rows, importance_weights = self._sample_policy_rows(
            buffer, has_outcome, update_count * settings.batch
        )
        critic_rows = self._rng.integers(len(values), size=update_count * _CRITIC_BATCH_SIZE)
        fields = (
            policy_rows,
            importance_weights,
            (advantages / (advantages.std() + 1e-9))[policy_rows],
        )
        fields += critic_rows, (values + local_advantages)[critic_rows], precisions[critic_rows]  # type: ignore[assignment]
        return _Minibatches(*(field.reshape(update_count, -1) for field in fields))

    def _sample_policy_rows(
        self, buffer: RolloutBuffer, has_outcome: Array, count: int
    ) -> tuple[Array, Array]:
        """Return `count` rows and their importance weights.

        Sampling favours decisions where another option was probable; the rest have almost no
        gradient.
        """
        exp_scores = np.exp(
            (buffer.scores - buffer.scores.max(1, keepdims=True)) / self.config.temperature
        )
        other_probabilities = 1 - exp_scores[
            np.arange(len(exp_scores)), buffer.selected_options
        ] / exp_scores.sum(1, dtype=float)
        probabilities = (other_probabilities + 0.003) ** 0.7 * has_outcome
        probabilities /= probabilities.sum()
        quantiles = (np.arange(count) + self._rng.uniform(0.01, 0.99)) / count
        rows = self._rng.permutation(probabilities.cumsum().searchsorted(quantiles))
        return rows, 1 / (len(probabilities) * probabilities[rows])

    def state_dict(self) -> dict[str, Array]:
        return serialize_state(self._state, self._iteration_count, self._rng)

    def load_state_dict(self, state: dict[str, Array]) -> None:
        self._state, self._iteration_count = deserialize_state(state, self._state, self._rng)


@jax.jit
def _compute_values_s(critic: Weights, batch: RolloutBuffer) -> Tensor:
    return _VALUE_SCALE_S * pooled_network.compute_values(critic, batch)


@partial(jax.jit, static_argnums=0)
def _run_updates(
    settings: PooledPpoSettings,
    state: PyTree,
    buffer: RolloutBuffer,
    minibatches: _Minibatches,
    rate_scale: float,
    policy_rate_scale: float,
) -> tuple[PyTree, Metrics]:
    def update_step(state: PyTree, minibatch: _Minibatches) -> tuple[PyTree, Metrics]:
        weights, optimizer_state = state
        policy_batch, critic_batch = (
            jax.tree.map(itemgetter(rows), buffer)
            for rows in (minibatch.policy_rows, minibatch.critic_rows)
        )
        compute_loss = partial(
            _compute_policy_loss,
            settings,
            settings.entropy_bonus * rate_scale,
            policy_batch,
            minibatch,
        )
        policy, policy_optimizer_state, policy_metrics = apply_gradients(
            compute_loss,
            weights["policy"],
            optimizer_state["policy"],
            settings.learning_rate * rate_scale * policy_rate_scale,
            settings.max_gradient,
        )
        for name in policy.keys() & {"linear", "own.options"}:
            policy[name] += (_LINEAR_RATE_SCALE - 1) * (policy[name] - weights["policy"][name])
        critic, critic_optimizer_state, critic_metrics = apply_gradients(
            partial(_compute_critic_loss, critic_batch, minibatch),
            weights["critic"],
            optimizer_state["critic"],
            settings.critic_learning_rate * rate_scale,
            10.0,
        )
        state = (
            {"policy": policy, "critic": critic},
            {"policy": policy_optimizer_state, "critic": critic_optimizer_state},
        )
        return state, critic_metrics | policy_metrics

    return jax.lax.scan(update_step, state, minibatches)


def _compute_policy_loss(
    settings: PooledPpoSettings,
    entropy_bonus: Tensor,
    batch: RolloutBuffer,
    minibatch: _Minibatches,
    weights: Weights,
) -> tuple[Tensor, Metrics]:
    masks = jnp.isfinite(batch.scores)
    log_probs, old_log_probs = (
        distributions.compute_log_probs(scores / settings.temperature, masks)
        for scores in (pooled_network.compute_scores(weights, batch), batch.scores)
    )
    return compute_ppo_loss(
        distributions.gather_action_values(log_probs - old_log_probs, batch.selected_options),
        minibatch.advantages,
        distributions.compute_entropy(log_probs),
        lambda terms: (minibatch.importance_weights * terms).mean(),
        settings.clip,
        entropy_bonus,
    )


def _compute_critic_loss(
    batch: RolloutBuffer, minibatch: _Minibatches, weights: Weights
) -> tuple[Tensor, Metrics]:
    loss = (
        ((_compute_values_s(weights, batch) - minibatch.returns) * minibatch.critic_weights) ** 2
    ).mean()
    return loss, {"value_loss": loss}
