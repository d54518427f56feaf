"""Imitation by dataset aggregation (Ross et al., 2011), followed by reinforcement learning.

The policy soon takes over from the expert, which then labels the states that its errors lead to.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax

from rightofway.jit.records import Array
from rightofway.learn.base import ObservationBatch
from rightofway.learn.common import distributions, networks
from rightofway.learn.common.env_adapter import EnvAdapter
from rightofway.learn.common.experience import sample_episode_seed
from rightofway.learn.common.networks import Network, Tensor, Weights
from rightofway.learn.common.optimizer import (
    Metrics,
    PyTree,
    apply_gradients,
    init_optimizer_state,
    reduce_metrics,
)
from rightofway.learn.common.serialization import deserialize_state, serialize_state
from rightofway.learn.frozen_policy import FrozenPolicy, create_network_policy
from rightofway.learn.learner_protocol import Learner
from rightofway.learn.settings import NetworkSettings

_LEARNING_RATE_SCHEDULE = optax.linear_schedule(0.00204, 0.00004, transition_steps=1)
_BATCH_SIZE, _UPDATES_PER_ITERATION = 128, 16
_SAMPLE_REUSE = 2  # the mean number of updates that use a sample
_MAX_DATASET_BYTES, _MAX_SAMPLES = 2**29, 200_000
_EXPERT_DECAY_FRACTION = 0.2  # of the imitation phase, over which expert control decays to 0
_TARGET_LOG_STD = -1.9  # the policy's exploration noise, which the next learner inherits


class DaggerLearner:
    """A `Learner` for continuous actions, which first imitates an expert.

    `get_expert_actions` labels the current state of `env`. After `imitation_share` of the run,
    `create_learner` receives the imitating policy, and its learner continues the training.
    """

    def __init__(
        self,
        env: EnvAdapter,
        get_expert_actions: Callable[[], Array],
        imitation_share: float,
        create_learner: Callable[[FrozenPolicy], Learner],
        settings: NetworkSettings,
        seed: int,
    ) -> None:
        self._env = env
        self._get_expert_actions = get_expert_actions
        self._imitation_share = imitation_share
        self._create_learner, self._rng = create_learner, np.random.default_rng(seed)
        self._network = networks.create_policy_network(settings, env.spaces)
        weights = networks.init_params(self._network, self._rng)
        self._state = jax.device_put((weights, init_optimizer_state(weights)))
        shape, dtype = env.spaces.observation, env.spaces.dtype
        capacity = min(_MAX_DATASET_BYTES // np.zeros(shape, dtype).nbytes, _MAX_SAMPLES)
        self._observations: Array = np.zeros((capacity, *shape), dtype)
        self._labels = np.zeros((capacity, env.spaces.actions), np.float32)
        self._imitation_steps = self._written_count = 0
        self._batch: ObservationBatch | None = None
        self._learner: Learner | None = None

    @property
    def steps(self) -> int:
        return self._imitation_steps + (self._learner.steps if self._learner else 0)

    def train_iteration(self, progress: float) -> dict[str, float]:
        if self._learner is None and progress >= self._imitation_share:
            self._learner = self._create_learner(self.get_policy())
        if self._learner:
            return self._learner.train_iteration(
                max(progress - self._imitation_share, 0) / (1 - self._imitation_share + 1e-9)
            )
        imitation_progress = progress / self._imitation_share
        step_count = -(
            -_BATCH_SIZE * _UPDATES_PER_ITERATION // (_SAMPLE_REUSE * self._env.num_agents)
        )
        rewards = [
            self._collect_step(1 - imitation_progress / _EXPERT_DECAY_FRACTION)
            for _ in range(step_count)
        ]
        indices = self._rng.integers(
            min(self._written_count, len(self._labels)), size=(_UPDATES_PER_ITERATION, _BATCH_SIZE)
        )
        batches = self._observations[indices], self._labels[indices]
        self._state, metrics = _run_updates(self._network, self._state, batches, imitation_progress)
        return reduce_metrics(metrics | {"reward": np.array(rewards)})

    def _collect_step(self, expert_probability: float) -> float:
        env, rng = self._env, self._rng
        batch = env.reset(sample_episode_seed(rng)) if self._batch is None else self._batch
        labels = self._get_expert_actions()
        indices = np.arange(env.num_agents) + self._written_count
        self._observations[indices % len(self._labels)] = batch.observations
        self._labels[indices % len(self._labels)] = labels
        self._written_count, self._imitation_steps = (
            self._written_count + env.num_agents,
            self._imitation_steps + env.num_agents,
        )
        outputs = networks.run_inference(self._network, self._state[0], batch.observations)
        policy_actions = np.tanh(distributions.sample_actions(outputs, batch.masks, True, rng))
        step = env.step(
            np.where(rng.random((env.num_agents, 1)) < expert_probability, labels, policy_actions)
        )
        self._batch = step.autoreset_observation
        return float(step.rewards.mean())

    def get_policy(self) -> FrozenPolicy:
        if self._learner:
            return self._learner.get_policy()
        return create_network_policy(self._network, self._state[0], self._env.spaces)

    def state_dict(self) -> dict[str, Array]:
        if self._learner:
            return self._learner.state_dict() | {"lessons": np.array(self._imitation_steps)}
        return serialize_state(self._state, self._imitation_steps, self._rng)

    def load_state_dict(self, state: dict[str, Array]) -> None:
        if "lessons" in state:
            self._learner = self._create_learner(self.get_policy())
            self._imitation_steps = int(state["lessons"])
            self._learner.load_state_dict(
                {name: values for name, values in state.items() if name != "lessons"}
            )
        else:
            tree, self._imitation_steps = deserialize_state(state, self._state, self._rng)
            self._state = jax.device_put(tree)


@partial(jax.jit, static_argnums=0, donate_argnums=1)
def _run_updates(
    network: Network, state: PyTree, batches: tuple[Tensor, Tensor], progress: float
) -> tuple[PyTree, Metrics]:
    learning_rate = _LEARNING_RATE_SCHEDULE(progress)

    def update_step(state: PyTree, batch: tuple[Tensor, Tensor]) -> tuple[PyTree, Metrics]:
        compute_loss = partial(_compute_loss, network, *batch)
        weights, optimizer_state, metrics = apply_gradients(
            compute_loss, state[0], state[1], learning_rate, 1.0
        )
        return (weights, optimizer_state), metrics

    return jax.lax.scan(update_step, state, batches)


def _compute_loss(
    network: Network, observations: Tensor, labels: Tensor, weights: Weights
) -> tuple[Tensor, Metrics]:
    mean, log_std = distributions.compute_gaussian_params(
        networks.apply_network(network, weights, observations)
    )
    # Labels stop short of ±1, where a saturated tanh would leave the next learner no gradient.
    error = jnp.abs(jnp.tanh(mean) - labels.clip(-0.95, 0.95)).mean()
    return error + 0.1 * ((log_std - _TARGET_LOG_STD) ** 2).mean(), {"imitation_error": error}
