"""Trains the default policy's linear weights by an evolution strategy that minimises delay."""

from typing import Any, NamedTuple

import numpy as np

from rightofway.cluster.local_pool import Pool
from rightofway.engine.twin.simulator import Twin, compute_lane_delays_s
from rightofway.engine.twin.state import ARRIVED
from rightofway.jit.records import Array, copy_arrays
from rightofway.scenario.network import CROSSING
from rightofway.tasks.base.es_trainer import EsTrainer
from rightofway.tasks.base.sim_batch import EpisodeState
from rightofway.tasks.base.task import Task
from rightofway.tasks.base.task_spec import TrainingConfig
from rightofway.tasks.signals.policy.buffers import FEATURE_COUNT
from rightofway.tasks.signals.runtime.controller import SignalController, create_learned_controller
from rightofway.tasks.signals.runtime.signal_system import ControllerParams, SignalSystem
from rightofway.tasks.signals.runtime.twin_episode import run_episode
from rightofway.tasks.signals.sensing.lane_assignment import assign_lanes
from rightofway.tasks.signals.training.episode_sampler import EpisodeSampler

_TRIAL_S = 600.0
_NEIGHBOURHOOD_M = 150.0  # the distance scale of a neighbour's weight in a signal's cost
_PEDESTRIAN_WEIGHT_INTERVAL = 10
_QUEUED_FRACTION = 0.5  # of a trial's unfinished vehicles; the rest are in normal transit
_BIAS_SCALE = 1.5
_PER_SIGNAL_RATE_SCALE = 0.5  # per-signal weights have fewer samples than shared ones


class _TrialContext(NamedTuple):
    """The data that all trials in the twin share."""

    twin: Twin
    signals: SignalSystem
    lane_to_signal: Array  # the signal to which each lane's delay is attributed
    neighbours: Array  # [signal, signal]: the weight of each signal's delay in another's cost
    duration_s: float
    bottlenecks: Array  # signal indices


def _run_trial(
    context: _TrialContext, trial: tuple[EpisodeState, tuple[ControllerParams, float]]
) -> tuple[EpisodeState, Array]:
    """Return the episode after the trial, and each signal's cost."""
    network_model, (start_episode, (params, pedestrian_weight)) = context.twin.network_model, trial
    episode = copy_arrays(start_episode)
    run_episode(
        network_model, context.signals.tables, episode, copy_arrays(params), context.duration_s
    )
    delay_s = compute_lane_delays_s(network_model, episode.state) - compute_lane_delays_s(
        network_model, start_episode.state
    )
    delay_s[context.signals.network.lanes["kind"] == CROSSING] *= pedestrian_weight
    costs_s = context.neighbours @ np.bincount(
        context.lane_to_signal, delay_s, len(context.neighbours)
    )
    if len(context.bottlenecks):  # each unfinished vehicle lengthens a queue until `end_s`
        sim_state, end_s = episode.state, context.twin.scenario.config.end_s
        unfinished_count = (
            sim_state.counters["released_count"][0]
            - (sim_state.vehicles["status"] == ARRIVED).sum()
        )
        costs_s[context.bottlenecks] += (
            _QUEUED_FRACTION * unfinished_count * max(end_s - sim_state.time_s, 0.0)
        )
    return episode, costs_s


class SignalEsTrainer(EsTrainer):
    """Trains from `start`: hand-set weights, random weights, or a controller to fine-tune.

    In the twin, each pair of trials continues the previous pair's episode, so that queues have time
    to form. A bottleneck's cost includes the delay of the whole network.
    """

    cost_metric = "trial_cost_s"

    def __init__(
        self,
        task: Task[Any],
        sampler: EpisodeSampler,
        start: SignalController,
        config: TrainingConfig,
        pool: Pool,
    ) -> None:
        self._sampler, self._twin = sampler, sampler.twin
        scenario = self._twin.scenario
        signals = sampler.signals
        is_portable = sampler.flows_veh_h is None
        self._shared_controller = create_learned_controller(
            start.weights, start.mlp_layers, signals.config
        )
        _, self._initial_params = (self._shared_controller if is_portable else start).bind_network(
            scenario.network, scenario.programs
        )
        duration_s = scenario.config.end_s - scenario.config.begin_s
        self._context = _TrialContext(
            self._twin,
            signals,
            *_assign_delay(signals, sampler.bottlenecks),
            min(_TRIAL_S, duration_s),
            np.array(sampler.bottlenecks, int),
        )

        rules = signals.tables.rules.signals
        stage_counts = rules["end_stage"] - rules["first_stage"]
        self._has_stage = np.arange(stage_counts.max()) < stage_counts[:, None]
        is_weight = np.arange(FEATURE_COUNT + stage_counts.max()) < FEATURE_COUNT
        self._scales = np.concatenate(
            [1 + np.abs(start.weights), np.full(stage_counts.max(), _BIAS_SCALE)]
        )
        per_signal_rates = np.where(is_weight, _PER_SIGNAL_RATE_SCALE, 1.0) * (not is_portable)
        super().__init__(task, config, pool, len(rules), is_weight * 1.0, per_signal_rates)
        self._generation_count = 0
        self._start_episodes()

    def train_iteration(self, progress: float) -> dict[str, float]:
        metrics = super().train_iteration(progress)
        self._generation_count += 1
        if self._generation_count % _PEDESTRIAN_WEIGHT_INTERVAL == 0:
            self._sampler.update_pedestrian_weight(self.get_controller(), self._rng)
        return metrics

    def state_dict(self) -> dict[str, Array]:
        return super().state_dict() | {
            "generations": np.array(self._generation_count),
            "walker_weight": np.array(self._sampler.pedestrian_weight),
        }

    def load_state_dict(self, state: dict[str, Array]) -> None:
        super().load_state_dict(state)
        self._generation_count = int(state["generations"])
        self._sampler.pedestrian_weight = float(state["walker_weight"])
        self._start_episodes()  # so that a resumed run does not repeat its first episodes

    def _start_episodes(self) -> None:
        self._episodes = [
            self._sampler.sample_episode(self._rng, pair / self._settings.pairs)
            for pair in range(self._settings.pairs)
        ]

    def _evaluate_in_twin(self, trials: Array) -> Array:
        last_start_s = self._twin.scenario.config.end_s - self._context.duration_s / 2
        start_episodes = [
            episode
            if episode.state.time_s < last_start_s
            else self._sampler.sample_episode(self._rng)
            for episode in self._episodes
        ]
        episodes, costs = self._run_twin_trials(
            _run_trial,
            self._context,
            start_episodes,
            trials,
            lambda parameters: (self._build_params(parameters), self._sampler.pedestrian_weight),
        )
        self._episodes = [
            episodes[2 * pair + side] for pair, side in enumerate(costs.sum(2).argmin(1))
        ]
        return costs

    def _build_params(self, parameters: Array) -> ControllerParams:
        changes = parameters * self._scales
        weights = self._initial_params.weights + changes[:, :FEATURE_COUNT]
        biases = self._initial_params.biases + changes[:, FEATURE_COUNT:][self._has_stage]
        return self._initial_params._replace(
            weights=weights.astype("f4"), biases=biases.astype("f4")
        )

    def _build_controller(self, parameters: Array) -> SignalController:
        params, sampler = self._build_params(parameters), self._sampler
        if sampler.flows_veh_h is None:
            return self._shared_controller.with_parameters(
                {"weights": params.weights[sampler.signals.controlled].mean(0)}
            )
        changes = (self._strategy.shared * self._scales)[:FEATURE_COUNT]
        shared = self._shared_controller.with_parameters(
            {"weights": self._shared_controller.weights + changes}
        )
        return shared.with_network_tuning(sampler.signals, params, sampler.flows_veh_h)


def _assign_delay(signals: SignalSystem, bottlenecks: list[int]) -> tuple[Array, Array]:
    """Return the signal nearest each lane's end, and the signal-by-signal cost weights."""
    centres, lane_to_signal = assign_lanes(signals)
    distances_m = np.linalg.norm(centres[:, None] - centres, axis=2)
    distances_m[bottlenecks] = 0.0
    return lane_to_signal, np.exp(-((distances_m / _NEIGHBOURHOOD_M) ** 2))
