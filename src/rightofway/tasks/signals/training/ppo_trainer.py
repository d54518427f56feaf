"""Trains the default policy by PPO, on rollouts in the twin."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from rightofway.cluster.local_pool import map_in_threads
from rightofway.jit.records import Array
from rightofway.learn import pooled_network
from rightofway.learn.common.networks import Weights
from rightofway.learn.common.rollout_buffer import Segment
from rightofway.learn.pooled_ppo import PooledPpo
from rightofway.learn.settings import PooledPpoSettings
from rightofway.storage.formats import add_key_prefix
from rightofway.tasks.base.task_spec import TrainingConfig
from rightofway.tasks.base.trainer import DEFAULT_ES, DEFAULT_PPO
from rightofway.tasks.signals.policy.buffers import HIDDEN_SIZE, INPUT_COUNT, POOLED_SIZE
from rightofway.tasks.signals.policy.network import LAYER_SHAPES, build_mlp_params
from rightofway.tasks.signals.runtime import signal_system
from rightofway.tasks.signals.runtime.controller import (
    SignalController,
    create_learned_controller,
)
from rightofway.tasks.signals.runtime.signal_system import ControllerParams, SignalSystem
from rightofway.tasks.signals.training.episode_sampler import EpisodeSampler
from rightofway.tasks.signals.training.rollout_worker import (
    RewardAssignment,
    RolloutWorker,
    allocate_rollout_buffer,
)

_MIN_ROWS, _ROWS_PER_SIGNAL = 1024, 64  # per worker and iteration; 64 rows are about two minutes
_MAX_WORKERS, _MAX_ROWS, _MIN_ROWS_PER_SIGNAL = 8, 32_768, 16
_MAX_SIGNALS_WITH_OFFSETS = 100  # above this, a signal has too few decisions to learn its offsets
_PEDESTRIAN_WEIGHT_INTERVAL = 30
# Above this mean delay, queues persist and reach other signals, so costs use a longer horizon and a
# wider neighbourhood. Below it, that would only add variance.
_CONGESTED_DELAY_S, _CONGESTED_NEIGHBOUR_SCALE_M = 40.0, 300.0
_CONGESTED_SETTINGS = PooledPpoSettings(discount=0.985, gae_lambda=0.92, lr_decay_start=30)


class PpoTrainingLoop:
    """Collects each iteration's rollouts while the learner updates on the previous ones."""

    def __init__(
        self, learner: PooledPpo, samplers: Sequence[EpisodeSampler], row_count: int
    ) -> None:
        self.learner, self.steps = learner, 0
        self._buffers = [allocate_rollout_buffer(samplers, row_count) for _ in range(2)]
        self._segments: list[Segment] = []
        self._update_executor = ThreadPoolExecutor(1)

    def run_iteration(self, workers: Sequence[RolloutWorker], progress: float) -> dict[str, float]:
        weights, settings, (full_buffer, free_buffer) = (
            self.learner.get_weights(),
            self.learner.config,
            self._buffers,
        )
        update_future = self._segments and self._update_executor.submit(
            self.learner.update_parameters, full_buffer, self._segments, progress
        )
        row_count = len(free_buffer.selected_options) // len(workers)

        def run_worker(index: int) -> tuple[list[Segment], int]:
            params = build_controller_params(workers[index].sampler.signals, weights)
            rows = slice(index * row_count, (index + 1) * row_count)
            return workers[index].collect_rollout(
                params, settings.temperature, settings.discount, free_buffer, rows
            )

        rollouts = map_in_threads(run_worker, range(len(workers)))
        self.steps += sum(steps for _, steps in rollouts)
        self._segments = [segment for segments, _ in rollouts for segment in segments]
        self._buffers = [free_buffer, full_buffer]
        return update_future.result() if update_future else {}

    def close(self) -> None:
        self._update_executor.shutdown()


class SignalPpoTrainer:
    """A `Trainer` that fine-tunes `initial_controller`, with a pretrained `critic`.

    `baseline_delay_s` is the mean delay under `gap-out`, which selects the default settings.
    """

    name = DEFAULT_PPO

    def __init__(
        self,
        sampler: EpisodeSampler,
        initial_controller: SignalController,
        critic: Weights,
        baseline_delay_s: float,
        config: TrainingConfig,
    ) -> None:
        seed = config.seed
        self._sampler, self._rng, self._iteration_count = sampler, np.random.default_rng(seed), 0
        signals, signal_count = sampler.signals, len(sampler.signals.controlled)
        policy_weights = extract_shared_weights(initial_controller, self._rng)
        if sampler.flows_veh_h is not None and (
            signal_count <= _MAX_SIGNALS_WITH_OFFSETS or initial_controller.tuned_stages
        ):
            policy_weights |= _extract_signal_offsets(
                initial_controller.with_parameters(
                    add_key_prefix("net", {name: policy_weights[name] for name in LAYER_SHAPES})
                ),
                signals,
            )
            critic = pooled_network.add_part_embeddings(critic, len(signals.approach_lanes))
        row_count = max(
            _MIN_ROWS,
            min(_ROWS_PER_SIGNAL * signal_count, _MAX_ROWS * 2),
            _MIN_ROWS_PER_SIGNAL * signal_count,
        )
        worker_count = min(max(_MAX_ROWS // row_count // 2 * 2, 2), _MAX_WORKERS)
        is_congested = baseline_delay_s > _CONGESTED_DELAY_S
        reward_assignment = (
            RewardAssignment(sampler, _CONGESTED_NEIGHBOUR_SCALE_M, 1.0)
            if is_congested
            else RewardAssignment(sampler)
        )
        settings = _CONGESTED_SETTINGS if is_congested else PooledPpoSettings()
        self.notes = []
        if config.configures_default_ppo:
            settings = replace(settings, **config.learner)
        else:  # the evolution strategy's settings, all at their defaults
            self.notes = [
                f"learner.{name} is at its default for {DEFAULT_ES}, so it does not select that "
                f"trainer, and {self.name} ignores it."
                for name in config.learner
            ]
        self._seed, self._reward_assignment = seed, reward_assignment
        self._workers = self._create_workers(worker_count)
        self._loop = PpoTrainingLoop(
            PooledPpo(policy_weights, critic, settings, seed), [sampler], worker_count * row_count
        )
        self.close: Callable[[], None] = self._loop.close
        self._compile_kernels(reward_assignment)

    def _create_workers(self, count: int, *seed_suffix: int) -> list[RolloutWorker]:
        return [
            RolloutWorker(
                self._reward_assignment, (self._seed, index, *seed_suffix), index / count / 2
            )
            for index in range(count)
        ]

    def _compile_kernels(self, reward_assignment: RewardAssignment) -> None:
        """Compile before the budget starts, with a scratch worker, so training is unaffected."""
        signals, learner = self._sampler.signals, self._loop.learner
        row_count, settings = len(signals.controlled), learner.config
        buffer = allocate_rollout_buffer([self._sampler], row_count)
        params = build_controller_params(signals, learner.get_weights())
        scratch_worker = RolloutWorker(reward_assignment, [0], 0.0)
        segments, _ = scratch_worker.collect_rollout(
            params, settings.temperature, settings.discount, buffer, slice(0, row_count)
        )
        learner.compile_kernels(buffer, segments[0])

    @property
    def steps(self) -> int:
        return self._loop.steps

    def train_iteration(self, progress: float) -> dict[str, float]:
        self._iteration_count += 1
        if self._iteration_count % _PEDESTRIAN_WEIGHT_INTERVAL == 0:
            self._sampler.update_pedestrian_weight(self.get_controller(), self._rng)
        return self._loop.run_iteration(self._workers, progress)

    def get_controller(self) -> SignalController:
        weights, sampler = self._loop.learner.get_weights(), self._sampler
        shared = replace(build_controller(weights), config=sampler.signals.config)
        if sampler.flows_veh_h is None:
            return shared
        params = build_controller_params(sampler.signals, weights)
        return shared.with_network_tuning(sampler.signals, params, sampler.flows_veh_h)

    def state_dict(self) -> dict[str, Array]:
        scalars = {"twin_steps": self.steps, "walker_weight": self._sampler.pedestrian_weight}
        return self._loop.learner.state_dict() | {
            name: np.array(value) for name, value in scalars.items()
        }

    def load_state_dict(self, state: dict[str, Array]) -> None:
        state = dict(state)
        self._loop.steps = int(state.pop("twin_steps"))
        self._sampler.pedestrian_weight = float(state.pop("walker_weight"))
        self._loop.learner.load_state_dict(state)
        # New seeds, so that a resumed run does not repeat its first episodes.
        self._workers = self._create_workers(len(self._workers), self.steps)


def extract_shared_weights(
    initial_controller: SignalController, rng: np.random.Generator
) -> Weights:
    """Return the weights that all signals share. A missing network is created with zero output."""
    mlp_layers = initial_controller.mlp_layers or {
        "first": rng.normal(0, 0.2, (INPUT_COUNT, HIDDEN_SIZE)),
        "first.bias": np.zeros(HIDDEN_SIZE),
        "second": rng.normal(0, 0.07, (POOLED_SIZE, HIDDEN_SIZE)),
        "head": np.zeros(HIDDEN_SIZE),
    }
    return mlp_layers | {"linear": initial_controller.weights}


def build_controller(weights: Weights) -> SignalController:
    return create_learned_controller(
        weights["linear"], {name: weights[name] for name in LAYER_SHAPES}
    )


def _extract_signal_offsets(initial_controller: SignalController, signals: SignalSystem) -> Weights:
    assert initial_controller.mlp_layers
    _, params = initial_controller.bind_network(signals.network, signals.programs)
    return {
        "own.linear": params.weights - initial_controller.weights,
        "own.options": params.biases,
        "own.parts": params.net.approach_biases - initial_controller.mlp_layers["first.bias"],
    }


def build_controller_params(signals: SignalSystem, weights: Weights) -> ControllerParams:
    return signals.build_params(
        signal_system.LEARNED,
        weights["linear"] + weights.get("own.linear", 0.0),
        weights.get("own.options", 0.0),
        net=build_mlp_params(weights, len(signals.approach_lanes), weights.get("own.parts", 0.0)),
    )
