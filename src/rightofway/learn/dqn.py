"""Deep Q-learning (Mnih et al., 2015) and Double DQN (van Hasselt et al., 2016).

They differ in one line of `_compute_targets`.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from rightofway.jit.records import Array
from rightofway.learn.base import ObservationBatch
from rightofway.learn.common import networks, work_budget
from rightofway.learn.common.distributions import (
    compute_epsilon,
    gather_action_values,
    mask_logits,
    sample_epsilon_greedy,
)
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
from rightofway.learn.settings import DoubleDqnSettings, DqnSettings


class DqnState(NamedTuple):
    weights: Weights
    target: Weights  # empty where there is no target network
    moments: PyTree


class Dqn:
    def __init__(
        self, env: EnvAdapter, settings: DqnSettings, seed: int, start: FrozenPolicy | None
    ) -> None:
        self._spaces, self._settings = env.spaces, settings
        self._rng = np.random.default_rng(seed)
        self._network = networks.create_policy_network(settings, env.spaces)
        weights = get_initial_weights(self._network, start, self._rng)
        target = copy_as_float32(weights) if settings.target_network else {}
        self._state = jax.device_put(DqnState(weights, target, init_optimizer_state(weights)))
        update_s = work_budget.estimate_update_s(self._network, env, settings.batch, passes=4)
        self._replay = ReplayLoop(env, settings, update_s, self._rng)
        self.steps = 0

    def train_iteration(self, progress: float) -> dict[str, float]:
        network, settings = self._network, self._settings
        epsilon = compute_epsilon(settings, progress)

        def select_actions(batch: ObservationBatch) -> Array:
            values = networks.run_inference(network, self._state.weights, batch.observations)
            return sample_epsilon_greedy(values, batch.masks, epsilon, self._rng)

        metrics_history = []
        for batches in self._replay.iter_batches(select_actions):
            self._state, metrics = _run_updates(network, settings, self._state, batches, progress)
            metrics_history.append(reduce_metrics(metrics))
        self.steps = self._replay.steps
        return {
            "reward": self._replay.reward,
            **average_metrics(metrics_history),
            "epsilon": epsilon,
        }

    def get_policy(self) -> FrozenPolicy:
        return create_network_policy(self._network, self._state.weights, self._spaces)

    def state_dict(self) -> dict[str, Array]:
        return serialize_state(self._state, self.steps, self._rng)

    def load_state_dict(self, state: dict[str, Array]) -> None:
        tree, self.steps = deserialize_state(state, self._state, self._rng)
        self._state, self._replay.steps = jax.device_put(tree), self.steps


@partial(jax.jit, static_argnums=(0, 1), donate_argnums=2)
def _run_updates(
    network: Network, settings: DqnSettings, state: DqnState, batches: Batch, progress: float
) -> tuple[DqnState, Metrics]:
    learning_rate = compute_learning_rate(settings, progress)
    return jax.lax.scan(partial(_update_step, network, settings, learning_rate), state, batches)


def _update_step(
    network: Network, settings: DqnSettings, learning_rate: Tensor, state: DqnState, batch: Batch
) -> tuple[DqnState, Metrics]:
    targets = _compute_targets(network, settings, state, batch)

    def compute_loss(weights: Weights) -> tuple[Tensor, Metrics]:
        values = gather_action_values(
            apply_network(network, weights, batch.observations), batch.raw_actions
        )
        loss_function = optax.huber_loss if settings.loss == "huber" else optax.squared_error
        q_loss = loss_function(values, targets).mean()
        return q_loss, {"q_loss": q_loss, "q": values.mean()}

    weights, optimizer_state, metrics = apply_gradients(
        compute_loss, state.weights, state.moments, learning_rate, settings.max_gradient
    )
    target = state.target
    if settings.target_network:
        is_sync_due = optimizer_state.count % settings.target_updates == 0
        target = jax.tree.map(partial(jnp.where, is_sync_due), weights, target)
    return DqnState(weights, target, optimizer_state), metrics


def _compute_targets(
    network: Network, settings: DqnSettings, state: DqnState, batch: Batch
) -> Tensor:
    values = apply_network(network, state.target or state.weights, batch.next_observations)
    is_double = isinstance(settings, DoubleDqnSettings)
    scores = apply_network(network, state.weights, batch.next_observations) if is_double else values
    next_values = gather_action_values(values, mask_logits(scores, batch.next_masks).argmax(-1))
    return batch.returns + batch.discounts * next_values
