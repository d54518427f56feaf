"""The batched fleet environment. Each simulation has slots, which vehicles enter and leave."""

from functools import cached_property, partial
from typing import Any

import numpy as np

from rightofway.engine.twin.simulator import Twin
from rightofway.engine.twin.state import SimulationState
from rightofway.engine.twin.step import advance_simulation
from rightofway.errors import InputError
from rightofway.jit.records import NONE, Array
from rightofway.learn.base import ObservationBatch
from rightofway.scenario.flows import estimate_max_trips
from rightofway.scenario.network import Network
from rightofway.tasks.base.batch_env import StepResult
from rightofway.tasks.base.controller import ExternalPolicy
from rightofway.tasks.base.rendering import TopDownRenderer
from rightofway.tasks.base.sim_batch import (
    TIME_TOLERANCE_S,
    ControlBatchEnv,
    EpisodeState,
    SumoBackend,
    TwinBackend,
)
from rightofway.tasks.base.task_spec import LEARNED
from rightofway.tasks.vehicles import observations
from rightofway.tasks.vehicles.control_loop import FleetControlLoop
from rightofway.tasks.vehicles.controller import FleetController
from rightofway.tasks.vehicles.fleet_selection import FleetSelector
from rightofway.tasks.vehicles.observations import EnvConfig, create_observation_buffer
from rightofway.tasks.vehicles.state import compute_metrics, create_controller_state
from rightofway.tasks.vehicles.twin_episode import step_batch

_CPU_S_PER_VEHICLE_STEP = 2e-7  # approximate
_SAMPLE_INTERVAL_S = 10.0


def estimate_slot_count(twin: Twin, selector: FleetSelector) -> int:
    """Return 1.5 times the fleet's peak size under human drivers, up to its total size."""
    state = twin.create_state(0)
    member_count = selector.mark_controlled_vehicles(state, twin.scenario.demand.type_ids)
    vehicles = state.vehicles
    if not member_count:
        raise InputError(f"share is {selector.share:g}, which leaves no vehicle to control")
    peak_count = 0
    while state.time_s < twin.scenario.config.end_s and peak_count < member_count:
        advance_simulation(
            twin.network_model, state, twin.network_model.count_steps(_SAMPLE_INTERVAL_S)
        )
        peak_count = max(
            peak_count,
            vehicles["is_fleet_member"][
                state.running_vehicles[: state.counters["running_count"][0]]
            ].sum(),
        )
    return min(member_count, int(1.5 * peak_count) + 1)


class FleetBatchEnv(ControlBatchEnv):
    agent_type, observation_bounds = (
        "vehicle",
        (-observations.FEATURE_BOUND, observations.FEATURE_BOUND),
    )

    def __init__(
        self,
        twin: Twin,
        engine: str,
        selector: FleetSelector,
        env_config: EnvConfig,
        slot_count: int,
        num_envs: int,
        vary: bool,
    ) -> None:
        super().__init__(
            [f"vehicle_{slot}" for slot in range(slot_count)],
            num_envs,
            engine,
            twin.scenario.config.end_s,
        )
        self.spaces, self.exploration = env_config.spaces, env_config.exploration
        self._twin, self._selector, self._env_config = twin, selector, env_config
        config, model = twin.scenario.config, twin.network_model
        if (
            abs(model.count_steps(env_config.decision_s) * model.step_s - env_config.decision_s)
            > TIME_TOLERANCE_S
        ):
            raise InputError(
                f"decision_s is {env_config.decision_s:g}; it must be a multiple of the scenario's "
                f"step, {model.step_s:g} s"
            )
        controller = FleetController(LEARNED, agent=ExternalPolicy(None, env_config))
        buffer = create_observation_buffer(slot_count)
        params = controller.build_params(model.step_s, config.begin_s + selector.warm_up_s)
        vehicle_count = slot_count / max(selector.share, 0.01)
        self._backend = (
            TwinBackend(
                twin,
                self._start_episode,
                buffer,
                step_batch,
                (model, params, params.rest_s),
                num_envs=num_envs,
                vary=vary,
                cpu_s_per_decision=vehicle_count
                * model.count_steps(env_config.decision_s)
                * _CPU_S_PER_VEHICLE_STEP,
            )
            if engine == "twin"
            else SumoBackend(
                config,
                partial(_create_sumo_loop, twin.scenario.network, controller, selector, slot_count),
                buffer,
                num_envs,
            )
        )

    @cached_property
    def possible_agents(self) -> list[str]:
        demand = self._twin.scenario.demand
        max_agent_count = int(
            estimate_max_trips(demand.trips, demand.flows) * self._selector.share + 0.5
        )
        return [
            f"vehicle_{agent_id}" for agent_id in range(max(max_agent_count, self.agents_per_env))
        ]

    def get_active_agents(self, index: int) -> dict[str, int]:
        agent_ids = self._backend.observation_buffers.agent_ids[index].tolist()
        return {
            f"vehicle_{agent_id}": slot
            for slot, agent_id in enumerate(agent_ids)
            if agent_id != NONE
        }

    def reset_envs(self, seeds: dict[int, int]) -> ObservationBatch:
        self._backend.start_episodes(seeds)
        self._skip_empty_decisions()
        return self._build_observations()

    def step(self, actions: Array) -> StepResult:
        buffers = self._backend.observation_buffers
        previous_ids = buffers.agent_ids.copy()
        self._backend.run_to_decision(
            observations.decode_actions(self._env_config, buffers, actions)
        )
        rewards = buffers.rewards[:, int(self._env_config.reward == "speed")].flatten()
        terminated = (buffers.agent_ids != previous_ids) | (previous_ids == NONE)
        self._skip_empty_decisions()
        return StepResult(self._build_observations(), rewards, terminated.ravel(), self._get_done())

    def get_metrics(self, index: int) -> dict[str, float]:
        controller_state, selector = self._backend.get_snapshot(index)[0], self._selector
        return compute_metrics(
            controller_state,
            selector.lane_m,
            selector.warm_up_s > 0,
            self._backend.get_metrics(index),
        )

    def render_frame(self, index: int) -> Array:
        return self._renderer.render_frame(self._backend.get_snapshot(index)[1])

    def _build_observations(self) -> ObservationBatch:
        begin_s = self._twin.scenario.config.begin_s
        return observations.build_observations(
            self._env_config, self._backend.observation_buffers, begin_s, self.exploration
        )

    def _skip_empty_decisions(self) -> None:
        """With a single simulation, advance until a slot is occupied or the episode ends."""
        while (
            self.num_envs == 1
            and (self._backend.observation_buffers.agent_ids == NONE).all()
            and not self._get_done()[0]
        ):
            self._backend.run_to_decision(np.zeros((1, self.agents_per_env, 2)))

    def _start_episode(self, state: SimulationState) -> EpisodeState:
        self._selector.mark_controlled_vehicles(state, self._twin.scenario.demand.type_ids)
        advance_simulation(self._twin.network_model, state, 1)  # inserts the first vehicles
        return EpisodeState(state, create_controller_state(self.agents_per_env))

    @cached_property
    def _renderer(self) -> TopDownRenderer:
        return TopDownRenderer(self._twin.scenario.network, np.zeros(0, int))


def _create_sumo_loop(
    network: Network,
    controller: FleetController,
    selector: FleetSelector,
    slot_count: int,
    sumo: Any,
) -> FleetControlLoop:
    loop = FleetControlLoop.from_sumo(sumo, network, controller, selector, slot_count)
    sumo.simulationStep()
    return loop
