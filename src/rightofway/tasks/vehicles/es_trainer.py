"""Trains the fleet's default policy by the evolution strategy."""

from typing import Any, NamedTuple

import numpy as np

from rightofway.cluster.local_pool import Pool
from rightofway.engine.twin.simulator import Twin, compute_state_metrics
from rightofway.jit.records import Array, copy_arrays
from rightofway.tasks.base.batch_env import sample_seeds
from rightofway.tasks.base.es_trainer import EsTrainer
from rightofway.tasks.base.sim_batch import EpisodeState
from rightofway.tasks.base.task import Task
from rightofway.tasks.base.task_spec import LEARNED, TrainingConfig
from rightofway.tasks.vehicles.controller import FleetController
from rightofway.tasks.vehicles.evaluation import start_episode
from rightofway.tasks.vehicles.fleet_selection import FleetSelector
from rightofway.tasks.vehicles.observations import ACCEL_PENALTY_WEIGHT
from rightofway.tasks.vehicles.policy import SPEED_FEATURE_COUNT, WEIGHT_COUNT, WEIGHT_SCALES
from rightofway.tasks.vehicles.state import compute_metrics
from rightofway.tasks.vehicles.twin_episode import run_episode

ES_DEFAULTS = {"noise": 0.3, "learning_rate": 0.08}
_TRIAL_S = 900.0
# An offset to every vehicle's length varies the density, as changing the road's length would.
_LENGTH_OFFSET_RANGE_M, _LENGTH_OFFSET_PROBABILITY = (-1.0, 2.0), 0.6


class _TrialContext(NamedTuple):
    twin: Twin
    selector: FleetSelector
    duration_s: float


def _run_trial(context: _TrialContext, trial: tuple[EpisodeState, Array]) -> tuple[None, float]:
    """Return the pace of all traffic in s/km, with a penalty for the fleet's accelerations."""
    (twin, selector, duration_s), (initial_episode, weights) = context, trial
    state, controller_state = episode = copy_arrays(initial_episode)
    controller = FleetController(LEARNED, {"weights": weights})
    params = controller.build_params(twin.network_model.step_s, state.time_s + selector.warm_up_s)
    run_episode(twin.network_model, params, episode, duration_s)
    metrics = compute_metrics(
        controller_state,
        selector.lane_m,
        selector.warm_up_s > 0,
        compute_state_metrics(twin, state),
    )
    mean_squared_accel = controller_state.totals["squared_accel_sum"][0] / max(
        metrics["time_spent_veh_h"] * 3600, 1.0
    )
    return None, 1000 / max(metrics["speed_m_s"] - ACCEL_PENALTY_WEIGHT * mean_squared_accel, 0.01)


class FleetEsTrainer(EsTrainer):
    def __init__(
        self,
        task: Task[Any],
        selector: FleetSelector,
        initial_weights: Array,
        training_config: TrainingConfig,
        pool: Pool,
    ) -> None:
        config, self._initial_weights = task.scenario.config, initial_weights
        edges = task.scenario.network.edges
        is_multilane = (edges["end_lane"] - edges["first_lane"]).max() > 1
        rates = ((np.arange(WEIGHT_COUNT) < SPEED_FEATURE_COUNT) | is_multilane) * 1.0
        super().__init__(task, training_config, pool, 1, rates, np.zeros(WEIGHT_COUNT))
        duration_s = min(config.end_s - config.begin_s, max(_TRIAL_S, 2 * selector.warm_up_s))
        self._context = _TrialContext(task.twin, selector, duration_s)

    def _evaluate_in_twin(self, trials: Array) -> Array:
        start_episodes = [self._sample_episode() for _ in trials]
        return self._run_twin_trials(
            _run_trial, self._context, start_episodes, trials, self._build_weights
        )[1]

    def _build_weights(self, parameters: Array) -> Array:
        return self._initial_weights + WEIGHT_SCALES * parameters[0]

    def _sample_episode(self) -> EpisodeState:
        (twin, selector, duration_s), rng = self._context, self._rng
        config, departures_s = twin.scenario.config, twin.scenario.demand.trips["depart_s"]
        begin_s = float(
            np.clip(
                rng.choice(departures_s) - duration_s / 2, config.begin_s, config.end_s - duration_s
            )
        )
        state = twin.create_state(sample_seeds(rng, 1)[0], (begin_s // 1, begin_s + duration_s))
        if not self._config.exact_demand and rng.random() < _LENGTH_OFFSET_PROBABILITY:
            lengths_m = state.vehicles["length_m"]
            lengths_m[:] = np.maximum(
                lengths_m + rng.uniform(*_LENGTH_OFFSET_RANGE_M), lengths_m / 2
            )
        return start_episode(twin, selector, state)

    def _build_controller(self, parameters: Array) -> FleetController:
        weights = self._build_weights(parameters)
        return FleetController(LEARNED, {"weights": weights}, config=self._task.config)
