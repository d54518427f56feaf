"""The control loop of signals, on either engine."""

from collections.abc import Callable
from copy import copy
from typing import Any, Self

import numpy as np

from rightofway.engine.base import Engine
from rightofway.jit.decorators import get_unchecked_overload
from rightofway.jit.records import Array, allocate_batch, copy_arrays, get_batch_item
from rightofway.tasks.base.control_loop import EngineControlLoop
from rightofway.tasks.signals.runtime.control_step import apply_control, update_sensors
from rightofway.tasks.signals.runtime.observation_buffer import (
    create_observation_buffer,
    is_decision_due,
    write_observations,
)
from rightofway.tasks.signals.runtime.observations import ObservationBuilder
from rightofway.tasks.signals.runtime.signal_system import (
    ControllerParams,
    ControllerState,
    SignalSystem,
)
from rightofway.tasks.signals.sensing.measurements import SENSING_INTERVAL_S
from rightofway.tasks.signals.timing.signal_state import has_elapsed


class SignalControlLoop(EngineControlLoop):
    """Runs the signal kernels on one engine, with no monitor.

    A baseline or the default policy is compiled, so it decides within `apply_actions`. With an
    `observation_builder`, `policy` or the caller of `set_requests` requests the stages instead.
    """

    controller_state: ControllerState

    def __init__(
        self,
        engine: Engine,
        signals: SignalSystem,
        params: ControllerParams,
        observation_builder: ObservationBuilder | None = None,
        policy: Callable[[Array, Array], Any] | None = None,
    ) -> None:
        super().__init__(engine)
        self.signals, self.tables, self.params = signals, signals.tables, params
        self.controller_state = signals.create_controller_state(engine.time_s)
        self._observation_builder, self._policy = observation_builder, policy
        if observation_builder:
            self.observation_buffers = allocate_batch(create_observation_buffer(signals), 1)
        self._update_sensors = get_unchecked_overload(
            update_sensors, self.tables, self.controller_state, self.detections, 0, 0.0
        )
        self._apply_control = get_unchecked_overload(
            apply_control, self.tables, params, self.controller_state, 0.0
        )

    def update_sensors(self) -> None:
        self.time_s, state, sensors = self.engine.time_s, self.controller_state, self.tables.sensors
        if has_elapsed(state.sensed_s[0], SENSING_INTERVAL_S, self.time_s):
            rows = self.engine.observe()
            count = len(rows)
            if sensors.is_priority_enabled:
                self.engine.get_priority_requests(state.readings.priority_requests)
            if len(sensors.outages):  # a stuck detector adds a row
                rows = np.resize(rows, count + len(sensors.outages))
            count = self._update_sensors(self.tables, state, rows, count, self.time_s)
            self.detections, self.sensed_s = rows[:count], self.time_s

    def is_decision_due(self) -> bool:
        if not self._observation_builder:
            return False
        self.update_sensors()
        return self._decided_s == -np.inf or is_decision_due(
            self._observation_builder.decision_schedule,
            self.controller_state,
            self._decided_s,
            self.time_s,
        )

    def write_observations(self) -> None:
        assert self._observation_builder
        self.update_sensors()
        write_observations(
            self.tables,
            self._observation_builder.decision_schedule,
            self.controller_state,
            self.time_s,
            get_batch_item(self.observation_buffers, 0),
        )

    def query_policy(self) -> None:
        observation_builder, state = self._observation_builder, self.controller_state
        if observation_builder and self._policy and self.is_decision_due():
            self.write_observations()
            views = (
                observation_builder.view_builder.build_views(state, self.detections, self.time_s)
                if observation_builder.needs_views
                else []
            )
            actions = self._policy(
                *observation_builder.build_observations(self.observation_buffers, views)
            )
            self.set_requests(observation_builder.decode_actions(actions))

    def set_requests(self, requests: Array) -> None:
        self.controller_state.requests[self.signals.controlled] = requests
        self._decided_s = self.engine.time_s

    def apply_actions(self) -> None:
        self._apply_control(self.tables, self.params, self.controller_state, self.time_s)
        self.engine.set_signal_states(self.controller_state.signal_state.aspects)

    def clone_for_engine(self, engine: Engine, kinds: Array) -> Self:
        """Return an unsupervised copy with no outages, which runs `kinds` on `engine`."""
        clone = copy(self)
        clone.engine, clone.assurance = engine, None
        clone.controller_state = copy_arrays(self.controller_state)
        clone.params = self.params._replace(kinds=kinds)
        clone.tables = self.tables.with_outages(self.tables.sensors.outages[:0])
        return clone
