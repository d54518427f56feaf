"""The control loop of a fleet, on either engine."""

from typing import Any, Self

import numpy as np

from rightofway.assurance.monitor import Violation
from rightofway.assurance.runtime_assurance import RuntimeAssurance
from rightofway.assurance.watchdog import PolicyError
from rightofway.engine.base import Engine
from rightofway.engine.fleet import FleetEngine
from rightofway.engine.sumo.engine import SumoEngine
from rightofway.engine.sumo.fleet import SumoFleet
from rightofway.jit.decorators import get_unchecked_overload
from rightofway.jit.records import NONE, Array, allocate_batch
from rightofway.scenario.network import Network
from rightofway.tasks.base.control_loop import EngineControlLoop
from rightofway.tasks.base.sim_batch import TIME_TOLERANCE_S
from rightofway.tasks.base.task_spec import LEARNED, PLAN
from rightofway.tasks.vehicles import control_step, observations
from rightofway.tasks.vehicles.controller import KERNEL_KINDS, FleetController
from rightofway.tasks.vehicles.fleet_selection import FleetSelector
from rightofway.tasks.vehicles.observations import EnvConfig, create_observation_buffer
from rightofway.tasks.vehicles.state import create_controller_state

_STALL_TIMEOUT_S = 20.0
_STALL_VIOLATION = Violation("a vehicle has stalled on a free road")


class FleetControlLoop(EngineControlLoop):
    """The whole fleet is one area of the monitor."""

    def __init__(
        self,
        engine: Engine,
        fleet: FleetEngine,
        controller: FleetController,
        selector: FleetSelector,
        slot_count: int,
    ) -> None:
        super().__init__(engine)
        agent, fallback = controller.agent, controller.fallback
        self.fleet, self._begin_s = fleet, engine.time_s
        self.params = controller.build_params(engine.step_s, engine.time_s + selector.warm_up_s)
        self.controller_state = create_controller_state(slot_count)
        self.observation_buffers = allocate_batch(
            create_observation_buffer(slot_count if agent else 0), 1
        )
        self._env_config = agent.env_config if agent else EnvConfig()
        self._policy = (
            controller.wrap_with_timeout(self._env_config.spaces) if agent and agent.act else None
        )
        self._is_jax_policy = hasattr(agent and agent.act, "metadata")
        if fallback and controller.kind == LEARNED:
            self.assurance = RuntimeAssurance([["the fleet"]], fallback.kind)
            self._kinds = self.params.kind[0], KERNEL_KINDS[fallback.kind]
        self._update_vehicle_states = get_unchecked_overload(
            control_step.update_vehicle_states, self.params, self.controller_state, 0.0
        )
        self._apply_control = get_unchecked_overload(
            control_step.apply_control, self.params, self.controller_state
        )

    @classmethod
    def from_sumo(
        cls,
        sumo: Any,
        network: Network,
        controller: FleetController,
        selector: FleetSelector,
        slot_count: int,
    ) -> Self:
        share = 0.0 if controller.kind == PLAN else selector.share
        fleet = SumoFleet(sumo, network, share, selector.vehicle_type)
        engine = SumoEngine(sumo, network, [], "accel_m_s2")
        return cls(engine, fleet, controller, selector, slot_count)

    def update_sensors(self) -> None:
        now_s, params, state = self.engine.time_s, self.params, self.controller_state
        if now_s > self.time_s:
            self.time_s = now_s
            self.fleet.update_sensors(state.slots, params.rest_s)
            self._update_vehicle_states(params, state, now_s)
        if now_s >= self.sensed_s + control_step.STATISTICS_INTERVAL_S - TIME_TOLERANCE_S:
            self.sensed_s, self.detections = now_s, self.engine.observe()
            control_step.update_statistics(
                params, state, self.detections, len(self.detections), now_s
            )

    def is_decision_due(self) -> bool:
        self.update_sensors()
        return self.time_s - self._decided_s >= self.params.rest_s - TIME_TOLERANCE_S

    def write_observations(self) -> None:
        self.update_sensors()
        observations.write_observations(
            self.controller_state, self.params.rest_s, self.observation_buffers, 0
        )

    def query_policy(self) -> None:
        if not (self._policy and self.is_decision_due()):
            return
        self.write_observations()
        config = self._env_config
        spaces = self._env_config.spaces
        buffers = self.observation_buffers
        batch = observations.build_observations(config, buffers, self._begin_s, config.exploration)
        actions = np.full((len(batch.masks), spaces.actions if spaces.continuous else 1), np.nan)
        if len(slots := np.flatnonzero(buffers.agent_ids[0] != NONE)):
            if self._is_jax_policy:  # pad to a power of two, since each batch size is compiled
                slots = np.resize(slots, 1 << (len(slots) - 1).bit_length())
            actions[slots] = self._policy(batch.observations[slots], batch.masks[slots])
        self.set_requests(observations.decode_actions(config, buffers, actions)[0])

    def set_requests(self, requests: Array) -> None:
        self.controller_state.requests[:], self._decided_s = requests, self.engine.time_s

    def check_invariants(self) -> dict[int, Violation]:
        state = self.controller_state
        if state.totals["has_nan_output"][0]:
            state.totals["has_nan_output"] = False
            raise PolicyError("gave NaN")
        stalled_s = state.vehicle_states["stalled_s"][: state.slots.counters[0]]
        return {0: _STALL_VIOLATION} if stalled_s.max(initial=0.0) > _STALL_TIMEOUT_S else {}

    def switch_controllers(self, is_fallback_active: Array) -> float:
        self.params.kind[0] = self._kinds[int(is_fallback_active[0])]
        return float(is_fallback_active[0])

    def apply_actions(self) -> None:
        self._apply_control(self.params, self.controller_state)
        self.fleet.apply_commands(self.controller_state.slots)
