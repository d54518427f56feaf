"""Signal control with a fallback: its invariants, its lookahead and how it switches.

Policy and fallback request stages of the same interlock, so a switch is at most a stage change.
"""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from rightofway.assurance.demand_estimation import DemandEstimator
from rightofway.assurance.lookahead import StateForecaster
from rightofway.assurance.monitor import POLICY, SwitchEvent, Violation
from rightofway.assurance.runtime_assurance import RuntimeAssurance
from rightofway.assurance.watchdog import PolicyError
from rightofway.engine.base import Engine
from rightofway.engine.twin.network_model import NetworkModel
from rightofway.engine.twin.simulator import TwinEngine, compute_lane_delays_s
from rightofway.engine.twin.state import SimulationState
from rightofway.jit.decorators import get_unchecked_overload
from rightofway.jit.records import NONE, Array
from rightofway.tasks.base.sim_batch import EpisodeState
from rightofway.tasks.signals.config import CAMERAS, LOOPS
from rightofway.tasks.signals.runtime import invariants
from rightofway.tasks.signals.runtime.control_loop import SignalControlLoop
from rightofway.tasks.signals.runtime.observations import ObservationBuilder
from rightofway.tasks.signals.runtime.signal_system import (
    REQUESTED,
    TIMED,
    ControllerParams,
    SignalSystem,
)
from rightofway.tasks.signals.runtime.twin_episode import run_episode
from rightofway.tasks.signals.sensing.lane_assignment import (
    assign_lanes,
    compute_field_of_view_m,
    find_signal_clusters,
)
from rightofway.validation import Validated

LOOKAHEAD_HORIZON_S = 60.0
FIXED_TIME = "fixed time"  # the controller of a signal with a failed detector


@dataclass(frozen=True, kw_only=True)
class MonitorConfig(Validated):
    # The timeout of each call of a Python policy, and of all its calls in one lookahead.
    deadline_s: Annotated[float, Meta(ge=1e-3, le=3600)] = 1.0
    lookahead: bool = True  # False for a stateful policy, whose state forecasts would corrupt
    # Whether a signal switches to the fallback while its queue blocks an unsignalised junction.
    spillback: bool = False  # True for a policy that was trained with no unsignalised junction


class SupervisedSignalLoop(SignalControlLoop):
    """A `SignalControlLoop` that is also the `SupervisedLoop` of its own `RuntimeAssurance`.

    An area is a cluster of signals that the monitor switches together. A single signal also leaves
    the policy if a detector fails (for a fixed plan) or its queue spills back (for the fallback).
    """

    assurance: RuntimeAssurance

    def __init__(
        self,
        engine: Engine,
        signals: SignalSystem,
        params: ControllerParams,
        observation_builder: ObservationBuilder | None,
        policy: Callable[[Array, Array], Any] | None,
        *,
        fallback_name: str,
        fallback_kind: int,
        monitor_config: MonitorConfig,
    ) -> None:
        super().__init__(engine, signals, params, observation_builder, policy)
        self._monitor_config = monitor_config
        self._policy_kind, self._fallback_kind = int(params.kinds[0]), fallback_kind
        # Loops and connected vehicles detect too little to measure a queue or start a lookahead.
        self._has_cameras = signals.config.sensing == CAMERAS
        self._signal_ids = [program.signal for program in signals.programs]
        assignment = assign_lanes(signals)
        self._signal_areas = find_signal_clusters(signals, assignment.centres)
        self._lane_areas = self._signal_areas[assignment.lane_to_signal]
        areas: list[list[str]] = [[] for _ in range(self._signal_areas.max() + 1)]
        for index in signals.controlled:
            areas[self._signal_areas[index]].append(self._signal_ids[index])
        self.assurance = RuntimeAssurance(areas, fallback_name, self.run_lookahead)

        self.demand_estimator = estimator = DemandEstimator(
            signals.network, *compute_field_of_view_m(signals), signals.road_graph.flow_veh_h
        )
        self._forecaster = StateForecaster(engine, signals.network, signals.programs, estimator)
        self._invariant_state = invariants.create_invariant_state(
            signals, monitor_config.spillback and self._has_cameras
        )
        self._failed_signals, self._spillback_signals = set[int](), set[int]()
        self._check_invariants = get_unchecked_overload(
            invariants.check_invariants,
            self.tables,
            self.controller_state,
            self._invariant_state,
            estimator.detections,
            estimator.previous_lanes,
            0.0,
        )
        self.controller_state.signal_state.signals["recalls"] = True
        # This compiles the lookahead now, and not during a step.
        self._simulate_delays(*self._forecaster.sample_state(1.0), TIMED, 0.0)

    def check_invariants(self) -> dict[int, Violation]:
        """It also logs the switches that failed detectors and spillback force on single signals."""
        estimator = self.demand_estimator
        estimator.update(self.detections)
        tracked_count = 0 if self.signals.config.sensing == LOOPS else None  # loops cannot track
        has_findings = self._check_invariants(
            self.tables,
            self.controller_state,
            self._invariant_state,
            estimator.detections[:tracked_count],
            estimator.previous_lanes[:tracked_count],
            self.time_s,
        )
        if has_findings or self._failed_signals:
            self._update_failed_signals()
        if self._monitor_config.spillback and (has_findings or self._spillback_signals):
            self._update_spillback_signals()
        return self._collect_violations() if has_findings else {}

    def switch_controllers(self, is_fallback_active: Array) -> float:
        is_on_fallback = self._get_fallback_mask(is_fallback_active)
        kinds = np.where(is_on_fallback, self._fallback_kind, self._policy_kind)
        self.params.kinds[:] = self._replace_failed_kinds(kinds)
        is_on_fallback[list(self._failed_signals)] = True
        return float(is_on_fallback[self.signals.controlled].mean())

    def run_lookahead(self) -> tuple[Array, Array] | None:
        """Return each area's forecast delay under the policy and the fallback, if available."""
        if not (self._monitor_config.lookahead and self._has_cameras):
            return None
        model, state = self._forecaster.sample_state(LOOKAHEAD_HORIZON_S)
        policy = self._simulate_delays(model, state.copy(), self._policy_kind, LOOKAHEAD_HORIZON_S)
        fallback = self._simulate_delays(model, state, self._fallback_kind, LOOKAHEAD_HORIZON_S)
        return None if policy is None or fallback is None else (policy, fallback)

    def _collect_violations(self) -> dict[int, Violation]:
        codes = self._invariant_state.signals["violation"]
        min_code = invariants.LOW_SPEED if self._has_cameras else invariants.LONG_WAIT
        indices = set((codes >= min_code).nonzero()[0].tolist()) - self._failed_signals
        if any(codes[index] == invariants.NAN_OUTPUT for index in indices):
            raise PolicyError("gave NaN")
        return {  # in order of severity, so that an area's most severe violation is written last
            self._signal_areas[index]: Violation(
                f"{invariants.VIOLATION_MESSAGES[codes[index]]} at {self._signal_ids[index]}",
                codes[index] == invariants.STANDSTILL,
            )
            for index in sorted(indices, key=codes.__getitem__)
        }

    def _update_failed_signals(self) -> None:
        approaches = self._invariant_state.signals["failed_approach"]
        previous = self._failed_signals
        self._failed_signals = set(np.flatnonzero(approaches != NONE).tolist())
        for index in sorted(self._failed_signals - previous):
            lane_id = self.signals.network.lane_ids[self.signals.approach_lanes[approaches[index]]]
            status = self._invariant_state.approaches["detector_status"][approaches[index]]
            reason = f"the detector on {lane_id} {invariants.DETECTOR_FAULT_MESSAGES[status]}"
            self._record_switch(index, reason, logging.WARNING)
        for index in sorted(previous - self._failed_signals):
            self._record_switch(index, "its detectors work again")

    def _update_spillback_signals(self) -> None:
        """The lookahead is not consulted, since spillback costs delay beyond the detectors."""
        previous = self._spillback_signals
        self._spillback_signals = set(self._invariant_state.signals["has_spillback"].nonzero()[0])
        for index in sorted(previous ^ self._spillback_signals):
            change = "stands across" if index in self._spillback_signals else "has cleared"
            self._record_switch(index, f"its queue {change} a junction with no signal")

    def _record_switch(self, index: int, reason: str, level: int = logging.INFO) -> None:
        monitor = self.assurance.monitor
        if index in self._failed_signals:
            controller = FIXED_TIME
        elif self._get_fallback_mask(monitor.is_fallback_active)[index]:
            controller = self.assurance.fallback
        else:
            controller = POLICY
        switch = SwitchEvent(self.time_s, [self._signal_ids[index]], controller, reason)
        monitor.record_switch(switch, level)

    def _get_fallback_mask(self, is_fallback_active: Array) -> Array:
        """Expand a mask by area to a mask by signal, which includes signals with spillback."""
        mask = is_fallback_active[self._signal_areas]
        mask[list(self._spillback_signals)] = True
        return mask

    def _replace_failed_kinds(self, kinds: Array | int) -> Array:
        """Return `kinds` by signal, with TIMED at each signal that has a failed detector."""
        kinds = np.full_like(self.params.kinds, kinds)
        kinds[list(self._failed_signals)] = TIMED
        return kinds

    def _simulate_delays(
        self, model: NetworkModel, state: SimulationState, kind: int, horizon_s: float
    ) -> Array | None:
        """Return each area's delay under the controller `kind`, or None on timeout."""
        engine = TwinEngine(model, state)
        loop = self.clone_for_engine(engine, self._replace_failed_kinds(kind))
        if kind == REQUESTED:
            deadline_s = time.monotonic() + self._monitor_config.deadline_s
            for _ in range(model.count_steps(horizon_s)):
                loop.step()
                engine.step()
                if time.monotonic() > deadline_s:
                    return None
        else:
            episode = EpisodeState(state, loop.controller_state)
            run_episode(model, loop.tables, episode, loop.params, horizon_s)
        delays_s = compute_lane_delays_s(model, state)
        return np.bincount(self._lane_areas, delays_s, self._signal_areas.max() + 1)
