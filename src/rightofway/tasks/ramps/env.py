"""The ramp meters of many simulations, as a `BatchEnv`."""

from functools import cached_property, partial
from typing import Any

import numpy as np

from rightofway.engine.sumo.engine import SumoEngine
from rightofway.engine.twin.simulator import Twin
from rightofway.jit.records import Array
from rightofway.learn.base import ObservationBatch
from rightofway.scenario.loader import Scenario
from rightofway.tasks.base.batch_env import StepResult
from rightofway.tasks.base.rendering import TopDownRenderer
from rightofway.tasks.base.sim_batch import (
    ControlBatchEnv,
    EpisodeState,
    SumoBackend,
    TwinBackend,
)
from rightofway.tasks.base.task_spec import LEARNED
from rightofway.tasks.ramps.runtime.control_loop import RampControlLoop
from rightofway.tasks.ramps.runtime.control_step import create_observation_buffer, step_batch
from rightofway.tasks.ramps.runtime.controller import RampController
from rightofway.tasks.ramps.runtime.meter_system import MeterSystem
from rightofway.tasks.ramps.runtime.observations import FEATURE_BOUND, ObservationBuilder
from rightofway.tasks.ramps.runtime.state import (
    REQUESTED,
    REST_RATE_VEH_H,
    ControllerParams,
    compute_metrics,
    create_controller_state,
)

_METER_STEP_S = 5e-6  # approximate compute time per meter and step


class RampBatchEnv(ControlBatchEnv):
    """`source` is a twin, or a scenario to run in SUMO."""

    agent_type, observation_bounds = "meter", (-FEATURE_BOUND, FEATURE_BOUND)

    def __init__(
        self,
        source: Twin | Scenario,
        meters: MeterSystem,
        observation_builder: ObservationBuilder,
        num_envs: int,
        vary: bool,
    ) -> None:
        scenario, engine = (
            (source.scenario, "twin") if isinstance(source, Twin) else (source, "sumo")
        )
        super().__init__(observation_builder.names, num_envs, engine, scenario.config.end_s)
        self.spaces = observation_builder.spaces
        self._meters = meters
        self._observation_builder = observation_builder
        params = RampController(LEARNED).build_params(meters)
        buffer = create_observation_buffer(len(meters.names))
        params.kinds[:], decision_s = REQUESTED, float(observation_builder.env_config.decision_s)
        self._requests = np.full((num_envs, len(meters.names)), REST_RATE_VEH_H)
        self._backend = (
            TwinBackend(
                source,
                lambda sim_state: EpisodeState(
                    sim_state, create_controller_state(meters, params, sim_state.time_s)
                ),
                buffer,
                step_batch,
                (source.network_model, meters.tables, params, decision_s),
                num_envs=num_envs,
                vary=vary,
                cpu_s_per_decision=len(meters.names) * decision_s * _METER_STEP_S,
            )
            if isinstance(source, Twin)
            else SumoBackend(
                source.config,
                partial(_create_control_loop, meters, params, observation_builder),
                buffer,
                num_envs,
            )
        )

    def reset_envs(self, seeds: dict[int, int]) -> ObservationBatch:
        self._backend.start_episodes(seeds)
        self._requests[list(seeds)] = REST_RATE_VEH_H
        return self._observation_builder.build_observations(self._backend.observation_buffers)

    def step(self, actions: Array) -> StepResult:
        buffers, observation_builder = self._backend.observation_buffers, self._observation_builder
        previous_loss_s = buffers.time_loss_s.copy()
        self._requests = observation_builder.decode_actions(actions, self._requests)
        self._backend.run_to_decision(self._requests)
        rewards = observation_builder.compute_rewards(buffers.time_loss_s - previous_loss_s)
        return StepResult(
            observation_builder.build_observations(buffers),
            rewards,
            np.zeros(self.num_agents, bool),
            self._get_done(),
        )

    def get_metrics(self, index: int) -> dict[str, float]:
        return self._backend.get_metrics(index) | compute_metrics(
            self._meters, self._backend.get_snapshot(index)[0]
        )

    def render_frame(self, index: int) -> Array:
        controller_state, detections = self._backend.get_snapshot(index)
        return self._renderer.render_frame(
            detections, controller_state.stop_lines["aspect"].tobytes()
        )

    @cached_property
    def _renderer(self) -> TopDownRenderer:
        return TopDownRenderer(
            self._meters.network, np.array([links[0] for links in self._meters.links])
        )


def _create_control_loop(
    meters: MeterSystem,
    params: ControllerParams,
    observation_builder: ObservationBuilder,
    sumo: Any,
) -> RampControlLoop:
    engine = SumoEngine(sumo, meters.network, meters.programs, "accel_m_s2")
    return RampControlLoop(engine, meters, params, observation_builder)
