"""The twin and SUMO backends of `SignalBatchEnv`."""

from functools import partial
from typing import Any

import numpy as np

from rightofway.engine.sumo.engine import SumoEngine
from rightofway.engine.twin.simulator import Twin
from rightofway.jit.records import Table, copy_arrays
from rightofway.scenario.loader import Scenario
from rightofway.tasks.base.sim_batch import SumoBackend, TwinBackend
from rightofway.tasks.signals.runtime.control_loop import SignalControlLoop
from rightofway.tasks.signals.runtime.observation_buffer import (
    DecisionSchedule,
    create_observation_buffer,
)
from rightofway.tasks.signals.runtime.observations import EnvConfig, ObservationBuilder
from rightofway.tasks.signals.runtime.signal_system import REQUESTED, ControllerState, SignalSystem
from rightofway.tasks.signals.runtime.twin_episode import start_episode, step_batch
from rightofway.tasks.signals.sensing.sensors import CAMERAS, filter_detections

_SIGNAL_STEP_S = 1e-6  # approximate CPU time per signal and step


class SignalTwinBackend(TwinBackend):
    def __init__(
        self,
        twin: Twin,
        signals: SignalSystem,
        decision_schedule: DecisionSchedule,
        num_envs: int,
        vary: bool,
    ) -> None:
        self._sensors = signals.tables.sensors
        super().__init__(
            twin,
            partial(start_episode, signals),
            create_observation_buffer(signals),
            step_batch,
            (
                twin.network_model,
                signals.tables,
                signals.build_params(REQUESTED),
                decision_schedule,
            ),
            num_envs=num_envs,
            vary=vary,
            cpu_s_per_decision=len(signals.programs)
            * decision_schedule.decision_s
            / twin.network_model.step_s
            * _SIGNAL_STEP_S,
            request_indices=signals.controlled,
            extra_detection_count=len(self._sensors.outages),
        )

    def get_snapshot(self, index: int) -> tuple[ControllerState, Table]:
        """Return the controller state, and the detections that the sensors report."""
        (controller_state, detections), sensors = super().get_snapshot(index), self._sensors
        if sensors.kind != CAMERAS or len(sensors.outages):
            rows = np.resize(detections, len(detections) + len(sensors.outages))
            now_s = self.episodes[index].state.time_s
            detections = rows[
                : filter_detections(
                    sensors, copy_arrays(controller_state.readings), rows, len(detections), now_s
                )
            ]
        return controller_state, detections


def create_sumo_backend(
    scenario: Scenario, signals: SignalSystem, env_config: EnvConfig, num_envs: int
) -> SumoBackend:
    timing_config = EnvConfig(
        decision_s=env_config.decision_s, wait_for_green=env_config.wait_for_green
    )
    create_loop = partial(_create_control_loop, signals, timing_config)
    return SumoBackend(scenario.config, create_loop, create_observation_buffer(signals), num_envs)


def _create_control_loop(
    signals: SignalSystem, env_config: EnvConfig, sumo: Any
) -> SignalControlLoop:
    engine = SumoEngine(sumo, signals.network, signals.programs)
    observation_builder = ObservationBuilder(signals, env_config)
    return SignalControlLoop(engine, signals, signals.build_params(REQUESTED), observation_builder)
