"""The control loop of ramp meters, on either engine.

The fallback's law runs all the time, so a switch is at most a change of rate. Metering pays off
only minutes later, beyond the horizon of a lookahead, so the invariants alone decide.
"""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from rightofway.assurance.monitor import Violation
from rightofway.assurance.runtime_assurance import RuntimeAssurance
from rightofway.assurance.watchdog import PolicyError
from rightofway.engine.base import Engine
from rightofway.jit.decorators import get_unchecked_overload
from rightofway.jit.records import Array, allocate_batch
from rightofway.tasks.base.control_loop import EngineControlLoop
from rightofway.tasks.base.sim_batch import TIME_TOLERANCE_S
from rightofway.tasks.base.task_spec import LEARNED
from rightofway.tasks.ramps.runtime import control_step, invariants
from rightofway.tasks.ramps.runtime.controller import RampController
from rightofway.tasks.ramps.runtime.meter_system import MeterSystem
from rightofway.tasks.ramps.runtime.observations import ObservationBuilder
from rightofway.tasks.ramps.runtime.state import (
    SENSING_INTERVAL_S,
    ControllerParams,
    create_controller_state,
)


class RampControlLoop(EngineControlLoop):
    """With an `observation_builder`, `policy` or the caller of `set_requests` requests rates."""

    def __init__(
        self,
        engine: Engine,
        meters: MeterSystem,
        params: ControllerParams,
        observation_builder: ObservationBuilder | None = None,
        policy: Callable[[Array, Array], Any] | None = None,
    ) -> None:
        super().__init__(engine)
        self.meters = meters
        self.params = params
        self._observation_builder = observation_builder
        self._policy = policy
        self.controller_state = create_controller_state(meters, params, engine.time_s)
        self.observation_buffers = allocate_batch(
            control_step.create_observation_buffer(len(meters.names)), 1
        )
        self._primary_and_fallback_kinds = (params.kinds[0], params.law["kind"][0])
        self._acted_s = -np.inf
        self._violation_codes = np.zeros(len(meters.names), np.int8)
        arguments = meters.tables, params, self.controller_state
        self._update_sensors = get_unchecked_overload(
            control_step.update_sensors, *arguments, self.detections, 0, 0.0
        )
        self._apply_control = get_unchecked_overload(control_step.apply_control, *arguments)
        self._check_invariants = get_unchecked_overload(
            invariants.check_invariants, *arguments, self._violation_codes
        )

    @classmethod
    def from_controller(
        cls, engine: Engine, meters: MeterSystem, controller: RampController
    ) -> Self:
        """Create the loop of `controller`, supervised if it is learned and has a fallback."""
        agent, fallback = controller.agent, controller.get_fallback_for(meters)
        params = controller.build_params(meters)
        observation_builder = ObservationBuilder(meters, agent.env_config) if agent else None
        policy = (
            controller.wrap_with_timeout(observation_builder.spaces)
            if observation_builder
            else None
        )
        loop = cls(engine, meters, params, observation_builder, policy)
        if fallback and controller.kind == LEARNED:
            loop.assurance = RuntimeAssurance([[name] for name in meters.names], fallback.kind)
        return loop

    def update_sensors(self) -> None:
        self.time_s, tables, state = self.engine.time_s, self.meters.tables, self.controller_state
        if self.time_s >= self.sensed_s + SENSING_INTERVAL_S - TIME_TOLERANCE_S:
            self.sensed_s, self.detections = self.time_s, self.engine.observe()
            self.engine.count_backlogs(tables.entry_edges, state.backlogs)
            self._update_sensors(
                tables, self.params, state, self.detections, len(self.detections), self.time_s
            )

    def is_decision_due(self) -> bool:
        if not self._observation_builder:
            return False
        self.update_sensors()
        decision_s = self._observation_builder.env_config.decision_s
        return self.time_s - self._decided_s >= decision_s - TIME_TOLERANCE_S

    def write_observations(self) -> None:
        self.update_sensors()
        control_step.write_observations(
            self.controller_state, self.time_s, self.observation_buffers, 0
        )

    def query_policy(self) -> None:
        observation_builder = self._observation_builder
        if (
            observation_builder
            and self._policy
            and self.sensed_s > self._acted_s
            and self.is_decision_due()
        ):
            self.write_observations()
            actions = self._policy(
                *observation_builder.build_observations(self.observation_buffers)
            )
            requests = observation_builder.decode_actions(
                actions, self.controller_state.requests[None]
            )
            self.set_requests(requests[0])

    def set_requests(self, requests: Array) -> None:
        self.controller_state.requests[:], self._decided_s = requests, self.engine.time_s

    def check_invariants(self) -> dict[int, Violation]:
        codes = self._violation_codes
        if not self._check_invariants(
            self.meters.tables, self.params, self.controller_state, codes
        ):
            return {}
        if invariants.NAN_OUTPUT in codes:
            raise PolicyError("gave NaN")
        return {
            index: Violation(invariants.VIOLATION_MESSAGES[codes[index]])
            for index in np.flatnonzero(codes).tolist()
        }

    def switch_controllers(self, is_fallback_active: Array) -> float:
        self.params.kinds[:] = np.take(self._primary_and_fallback_kinds, is_fallback_active * 1)
        return float(is_fallback_active.mean())

    def apply_actions(self) -> None:
        if self.sensed_s > self._acted_s:  # meters act once per sensing interval
            self._acted_s, tables, state = self.sensed_s, self.meters.tables, self.controller_state
            self._apply_control(tables, self.params, state)
            self.engine.set_signal_states(state.aspects)
            if tables.has_speed_limits:
                self.engine.set_speed_limits(tables.signs, state.limits_m_s)
