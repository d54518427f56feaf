"""Measures a scenario's turning counts, and tunes cycle lengths and initial weights in the twin."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from rightofway.cluster.local_pool import map_in_threads
from rightofway.engine.metrics import COST_METRIC
from rightofway.engine.twin.simulator import (
    Twin,
    collect_trip_results,
    compute_lane_delays_s,
    compute_state_metrics,
)
from rightofway.engine.twin.state import SimulationState
from rightofway.jit.records import Array
from rightofway.tasks.base.sim_batch import EpisodeState
from rightofway.tasks.base.tuning import FIRST_TUNING_SEED, Tuner
from rightofway.tasks.signals.baselines.fixed_time import MAX_CYCLE_S, FixedTimePlanner
from rightofway.tasks.signals.config import FIXED_CYCLE, GREEN_WAVE, WEBSTER, SignalConfig
from rightofway.tasks.signals.policy.buffers import FEATURE_COUNT
from rightofway.tasks.signals.policy.features import STAGE_CHANGE, create_initial_weights
from rightofway.tasks.signals.runtime import signal_system
from rightofway.tasks.signals.runtime.controller import SignalController
from rightofway.tasks.signals.runtime.signal_system import ControllerParams, SignalSystem
from rightofway.tasks.signals.runtime.twin_episode import run_episode, start_episode
from rightofway.tasks.signals.sensing.lane_assignment import assign_lanes
from rightofway.tasks.signals.timing.timing_plan import TimingPlan

# Multiples of the shortest cycle.
_CYCLE_SCALES = 1.0, 1.12, 1.25, 1.4, 1.6, 1.9, 2.3, 2.8, 3.5, 4.5, 6.0
_WEBSTER_SCALES = 0.6, 0.8, 1.0, 1.25, 1.6, 2.0
_SATURATED_DELAY_RATIO, _INITIAL_WEIGHT_SCALES = 0.3, (1.0, 0.3, 0.1)
_STAGE_CHANGE_PENALTIES = 0.0, 4.0, 10.0, 20.0
_STOP_RATIO = 1.3  # two consecutive cycles this much worse than a shorter one end the search
_MAX_TRIPS, _MIN_WINDOW_S = 10_000, 600.0  # a larger scenario is tuned on an initial window


class SignalTuner:
    """Measures a scenario under `gap-out`, and defines the signal task's searches for `Tuner`."""

    def __init__(self, twin: Twin, config: SignalConfig = SignalConfig()) -> None:
        self._twin, self.config, scenario = twin, config, twin.scenario
        self._signals = SignalSystem(
            scenario.network, scenario.programs, None, SignalConfig(signals=config.signals)
        )
        begin_s, depart_s = scenario.config.begin_s, scenario.demand.trips["depart_s"]
        cutoff_s = depart_s[_MAX_TRIPS] if len(depart_s) > _MAX_TRIPS else np.inf
        self._window_s = begin_s, min(max(cutoff_s, begin_s + _MIN_WINDOW_S), scenario.config.end_s)

    def tune_baseline(self, controller: SignalController) -> SignalController:
        """Return `controller`, with a tuned timing plan for itself or its fallback if needed."""
        if controller.fallback and controller.needs_tuning:
            return replace(controller, fallback=self.tune_baseline(controller.fallback))
        if not controller.needs_tuning:
            return controller
        planner = self._planner
        shortest_s = planner.shortest_cycle_s
        cycles_s = [shortest_s * scale for scale in _CYCLE_SCALES]
        cycles_s = [cycle_s for cycle_s in cycles_s if cycle_s <= max(MAX_CYCLE_S, shortest_s)]
        searches: dict[str, tuple[Callable[[float], TimingPlan], Iterable[float]]] = {
            FIXED_CYCLE: (planner.build_fixed_cycle, cycles_s),
            GREEN_WAVE: (planner.build_green_wave, cycles_s),
            WEBSTER: (planner.build_webster, _WEBSTER_SCALES),
        }
        tuner = self._create_tuner(
            lambda plan: self._signals.build_params(signal_system.TIMED, timing_plan=plan)
        )
        best_plan = tuner.select_best(map(*searches[controller.kind]), stop_ratio=_STOP_RATIO)
        return controller.with_timing_plan(best_plan)

    @cached_property
    def flows_veh_h(self) -> Array:
        """The turning counts, by link."""
        duration_s = self._window_s[1] - self._window_s[0]
        entry_counts = self._gap_out_state.lanes["entry_count"]
        return entry_counts[self._signals.network.links["next_lane"]] * 3600 / duration_s

    @cached_property
    def bottlenecks(self) -> list[int]:
        """The signals with the most delay if the network is saturated, or else an empty list."""
        trips = collect_trip_results(self._gap_out_state)
        if trips["depart_delay_s"].sum() <= _SATURATED_DELAY_RATIO * trips["time_loss_s"].sum():
            return []
        lane_to_signal = assign_lanes(self._signals).lane_to_signal
        delays_s = np.bincount(
            lane_to_signal, compute_lane_delays_s(self._twin.network_model, self._gap_out_state)
        )
        return np.flatnonzero(delays_s >= delays_s.max() / 2).tolist()

    @cached_property
    def baseline_delay_s(self) -> float:
        return compute_state_metrics(self._twin, self._gap_out_state)[COST_METRIC]

    def select_initial_controller(self, pretrained: SignalController) -> SignalController:
        """Return `pretrained` with the best stage-change penalty, for a saturated network."""
        candidates = [
            pretrained.with_parameters(
                {
                    "weights": pretrained.weights
                    - penalty * (np.arange(FEATURE_COUNT) == STAGE_CHANGE)
                }
            )
            for penalty in _STAGE_CHANGE_PENALTIES
        ]
        scenario, config = self._twin.scenario, self._signals.config
        return self._create_tuner(
            lambda candidate: replace(candidate, config=config).bind_network(
                scenario.network, scenario.programs
            )[1]
        ).select_best(candidates)

    def select_initial_weights(self) -> Array:
        """Return the hand-set weights, tuned to hold stages longer if there are bottlenecks."""
        candidates = [
            create_initial_weights(scale)
            for scale in _INITIAL_WEIGHT_SCALES[: None if self.bottlenecks else 1]
        ]
        if len(candidates) == 1:
            return candidates[0]
        return self._create_tuner(
            lambda weights: self._signals.build_params(signal_system.LEARNED, weights)
        ).select_best(candidates)

    @cached_property
    def _gap_out_state(self) -> SimulationState:
        return self._run_episode(
            self._signals.build_params(signal_system.GAP_OUT), FIRST_TUNING_SEED
        ).state

    @cached_property
    def _planner(self) -> FixedTimePlanner:
        return FixedTimePlanner(
            SignalSystem(
                self._signals.network,
                self._signals.programs,
                self.flows_veh_h,
                self._signals.config,
            )
        )

    def _create_tuner(self, build_params: Callable[[Any], ControllerParams]) -> Tuner[Any]:
        def compute_delays_s(candidate: Any, seeds: list[int]) -> list[float]:
            episodes = map_in_threads(partial(self._run_episode, build_params(candidate)), seeds)
            return [
                compute_state_metrics(self._twin, episode.state)[COST_METRIC]
                for episode in episodes
            ]

        return Tuner(compute_delays_s)

    def _run_episode(self, params: ControllerParams, seed: int) -> EpisodeState:
        begin_s, end_s = self._window_s
        episode = start_episode(self._signals, self._twin.create_state(seed, self._window_s))
        run_episode(
            self._twin.network_model, self._signals.tables, episode, params, end_s - begin_s
        )
        return episode
