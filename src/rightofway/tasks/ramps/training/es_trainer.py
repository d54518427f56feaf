"""Trains the default metering policy by an evolution strategy."""

from typing import Any, NamedTuple

import numpy as np

from rightofway.cluster.local_pool import Pool
from rightofway.engine.twin.simulator import Twin
from rightofway.jit.records import Array, copy_arrays
from rightofway.scenario.perturbations import Perturbation
from rightofway.tasks.base.batch_env import sample_seeds
from rightofway.tasks.base.es_trainer import EsTrainer
from rightofway.tasks.base.sim_batch import EpisodeState
from rightofway.tasks.base.task import Task
from rightofway.tasks.base.task_spec import LEARNED, TrainingConfig
from rightofway.tasks.ramps.runtime.control_step import run_episode
from rightofway.tasks.ramps.runtime.controller import RampController
from rightofway.tasks.ramps.runtime.meter_system import MeterSystem, MeterTables
from rightofway.tasks.ramps.runtime.policy import create_trainable_mask
from rightofway.tasks.ramps.runtime.state import ControllerParams, create_controller_state

TRIAL_S = 900.0
TERMINAL_COST_HORIZON_S = 600.0  # over which a trial's final rate of time loss is extrapolated
_TERMINAL_WINDOW_S = 60.0
_NEIGHBOUR_SCALE_M = 4000.0  # the distance scale of a neighbour's weight in a meter's cost
DEMAND_SCALES, _VARIED_DEMAND_PROBABILITY = (0.8, 1.2), 0.3  # so that the policy generalises
PER_METER_RATE_SCALE = 0.7
ES_DEFAULTS = {"noise": 0.15, "learning_rate": 0.02}


class _TrialContext(NamedTuple):
    twin: Twin
    tables: MeterTables
    cost_weights: Array  # [meter, meter]: the weight of each meter's loss in another's cost
    last_departure_s: float
    duration_s: float = TRIAL_S


def _run_trial(
    context: _TrialContext, trial: tuple[EpisodeState, ControllerParams]
) -> tuple[EpisodeState, Array]:
    """Return the episode after the trial, and each meter's cost, including a terminal cost."""
    (start_episode, params), network_model = trial, context.twin.network_model
    episode = copy_arrays(start_episode)
    time_loss_s = episode.controller_state.readings["time_loss_s"]
    run_episode(
        network_model, context.tables, params, episode, context.duration_s - _TERMINAL_WINDOW_S
    )
    earlier_loss_s = time_loss_s.copy()
    run_episode(network_model, context.tables, params, episode, _TERMINAL_WINDOW_S)
    horizon_s = np.clip(context.last_departure_s - episode.state.time_s, 0, TERMINAL_COST_HORIZON_S)
    total_s = (
        time_loss_s
        - start_episode.controller_state.readings["time_loss_s"]
        + (time_loss_s - earlier_loss_s) * horizon_s / _TERMINAL_WINDOW_S
    )
    return episode, context.cost_weights @ total_s


class RampEsTrainer(EsTrainer):
    """Each pair of trials continues the previous pair's episode, so that congestion can form."""

    def __init__(
        self,
        task: Task[Any],
        meters: MeterSystem,
        start: RampController,
        training_config: TrainingConfig,
        pool: Pool,
    ) -> None:
        self._meters, self._initial_params = meters, start.without_fallback().build_params(meters)
        self._trainable_mask, self.twin = create_trainable_mask(meters.tables), task.twin
        rates = np.ones(self._trainable_mask.sum())
        super().__init__(
            task,
            training_config,
            pool,
            len(meters.names),
            rates,
            rates * PER_METER_RATE_SCALE * (not training_config.portable),
        )
        merges_m = meters.tables.meters["merge_m"]
        cost_weights = np.exp(-(((merges_m[:, None] - merges_m) / _NEIGHBOUR_SCALE_M) ** 2))
        departures_s = task.scenario.demand.trips["depart_s"]
        self._context = _TrialContext(
            task.twin, meters.tables, cost_weights, float(departures_s.max())
        )
        self._episodes: list[EpisodeState] = []

    def _evaluate_in_twin(self, trials: Array) -> Array:
        last_start_s = self._context.last_departure_s - TRIAL_S / 2
        start_episodes = [
            episode for episode in self._episodes if episode.state.time_s < last_start_s
        ]
        is_first = not self._episodes
        start_episodes += [
            self._sample_episode(is_first * pair / len(trials))
            for pair in range(len(start_episodes), len(trials))
        ]
        episodes, costs = self._run_twin_trials(
            _run_trial,
            self._context._replace(twin=self.twin),
            start_episodes,
            trials,
            lambda parameters: self._initial_params._replace(
                weights=self._build_weights(parameters)
            ),
        )
        self._episodes = episodes[::2]
        return costs

    def _sample_episode(self, start_fraction: float) -> EpisodeState:
        config, perturbation, rng = self.twin.scenario.config, None, self._rng
        begin_s = (
            config.begin_s + (self._context.last_departure_s - config.begin_s) * start_fraction // 1
        )
        vary = not self._config.exact_demand and rng.random() < _VARIED_DEMAND_PROBABILITY
        if vary and not self.twin.cases:
            perturbation = Perturbation(kind="level", level=rng.uniform(*DEMAND_SCALES))
        sim_state = self.twin.create_state(
            sample_seeds(rng, 1)[0], (begin_s, config.end_s), vary, case=perturbation
        )
        return EpisodeState(
            sim_state, create_controller_state(self._meters, self._initial_params, begin_s)
        )

    def _build_weights(self, parameters: Array) -> Array:
        weights = self._initial_params.weights.copy()
        weights[:, self._trainable_mask] += parameters
        return weights

    def _build_controller(self, parameters: Array) -> RampController:
        weights, config = self._build_weights(parameters), self._meters.config
        shared = weights.mean(0)
        if self._config.portable:
            return RampController(LEARNED, {"weights": shared}, config=config)
        tensors = {"weights": shared, "offsets": weights - shared}
        return RampController(LEARNED, tensors, {"meters": self._meters.names}, config=config)
