"""The driving controller and its control loop, with the rule-based driver as the fallback."""

from dataclasses import dataclass

import numpy as np

from rightofway.assurance.monitor import POLICY, SwitchEvent, Violation
from rightofway.assurance.watchdog import PolicyError, wrap_with_checks
from rightofway.errors import RightOfWayError
from rightofway.jit.records import Array
from rightofway.storage.schema import Schema
from rightofway.tasks.base.control_loop import ControlLoop
from rightofway.tasks.base.controller import Controller
from rightofway.tasks.base.task_spec import PLAN
from rightofway.tasks.driving.config import RULE_BASED, TASK_SPEC, DrivingConfig
from rightofway.tasks.driving.runtime.baselines import (
    DRIVER_PARAMS_SCHEMA,
    LAWFUL_PARAMS,
)
from rightofway.tasks.driving.runtime.env_config import CONTROL_COUNT, EnvConfig
from rightofway.tasks.driving.simulation.backend import DrivingBackend
from rightofway.tasks.driving.simulation.scene import DRIVING
from rightofway.tasks.driving.simulation.step import DrivingStepOptions

_STALL_TIMEOUT_S, _FALLBACK_DWELL_S = 3.0, 4.0
_STALLED, _OFF_ROAD = Violation("it has stalled"), Violation("a wheel is off the road")


@dataclass(frozen=True)
class DrivingController(Controller):
    """`metadata` holds the `DriverParams` of the rule-based driver, or of a policy's guide."""

    spec = TASK_SPEC
    config_schema = Schema(
        DrivingConfig,
        "trips",
        "shortest_trip_m",
        "origin",
        "target",
        "controls",
        "image_px",
        "imitation_share",
        "no_brake_guard",
        "pre_emption",
        "signal_controller",
        "host",
        "port",
        "traffic_manager_port",
    )
    env_config_schema = Schema(EnvConfig, "observation", "controls", "image_px")

    config: DrivingConfig = DrivingConfig()  # noqa: RUF009

    @property
    def env_config(self) -> EnvConfig:
        return self.agent.env_config if self.agent else EnvConfig()

    @property
    def step_options(self) -> DrivingStepOptions:
        if self.kind == PLAN:
            return DrivingStepOptions(LAWFUL_PARAMS, is_rule_compliant=True)
        return DrivingStepOptions(
            DRIVER_PARAMS_SCHEMA.decode(self.metadata or (self.fallback or self).metadata),
            is_guided=self.env_config.is_guided,
            needs_rule_based_plan=self.env_config.is_guided
            or bool(self.fallback)
            or not self.agent,
            has_safety_shield=not self.config.no_brake_guard,
        )


class DrivingControlLoop(ControlLoop):
    """Controls a batch of ambulances. After `step`, pass `controls` to the backend.

    The fallback takes over in the step in which the policy fails, stalls or leaves the road.
    `RuntimeAssurance` is too slow for that, and has one clock where each trip here has its own.
    """

    def __init__(self, controller: DrivingController, backend: DrivingBackend) -> None:
        self._controller = controller
        self._backend = backend
        self._env_config = controller.env_config
        self._masks = np.ones((backend.num_envs, self._env_config.spaces.actions), bool)
        self.controls = np.zeros((backend.num_envs, CONTROL_COUNT))
        self.switches: list[list[SwitchEvent]] = [[] for _ in range(backend.num_envs)]
        self._is_rule_based = np.full(backend.num_envs, not controller.agent)
        self._fallback_until_s = np.zeros(backend.num_envs)
        if (agent := controller.agent) and agent.act:
            spaces = self._env_config.spaces
            self._policy = wrap_with_checks(
                agent.act,
                (spaces.actions,) if spaces.continuous else (),
                agent.timeout_s if controller.fallback else None,
            )

    def step(self) -> None:
        if self.is_decision_due():
            self.update_sensors()
            if self._controller.fallback:
                self._supervise_step()
            else:
                self.query_policy()
        self.apply_actions()

    def update_sensors(self) -> None:
        """Select the trips in progress. The backend has read their sensors in its own step."""
        self._is_driving = self._backend.egos["outcome"] == DRIVING

    def is_decision_due(self) -> bool:
        return bool(self._controller.agent)

    def write_observations(self) -> None:
        indices = np.flatnonzero(self._is_driving)
        self.observation_buffers = self._backend.observe(self._env_config, indices)

    def query_policy(self) -> None:
        if self.is_decision_due():
            self.write_observations()
            actions = self._policy(self.observation_buffers, self._masks)
            self.set_requests(self._env_config.as_controls(actions, self._backend.num_envs))

    def set_requests(self, requests: Array) -> None:
        self.controls = requests

    def check_invariants(self) -> dict[int, Violation]:
        egos = self._backend.egos
        is_stalled = egos["idle_s"] > _STALL_TIMEOUT_S
        return {
            index: _STALLED if is_stalled[index] else _OFF_ROAD
            for index in np.flatnonzero(is_stalled | egos["is_off_road"]).tolist()
        }

    def apply_actions(self) -> None:
        """Mark the ambulances whose `controls` the rule-based driver overrides."""
        self._backend.egos["is_rule_based"] = self._is_rule_based

    def _supervise_step(self) -> None:
        egos, violations = self._backend.egos, self.check_invariants()
        try:
            self.query_policy()
        except (PolicyError, RightOfWayError) as error:
            self.set_requests(np.zeros_like(self.controls))
            violations = dict.fromkeys(range(len(egos)), Violation(f"the policy {error}"))
        now_s, indices = egos["time_s"], list(violations)
        self._fallback_until_s[now_s <= 0] = 0  # a new trip
        self._fallback_until_s[indices] = now_s[indices] + _FALLBACK_DWELL_S
        self._is_rule_based = now_s < self._fallback_until_s
        has_switched = (self._is_rule_based != egos["is_rule_based"]) & self._is_driving
        for index in np.flatnonzero(has_switched).tolist():
            controller, reason = (
                (RULE_BASED, violations.get(index, _OFF_ROAD).description)
                if self._is_rule_based[index]
                else (POLICY, "all is well")
            )
            switch = SwitchEvent(round(now_s[index], 1), ["ambulance"], controller, reason)
            self.switches[index].append(switch)
