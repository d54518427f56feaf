"""The controller, and the control loop that runs it in the twin and in SUMO."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from rightofway.engine.base import Engine
from rightofway.engine.sumo.engine import SumoEngine
from rightofway.jit.records import Array
from rightofway.scenario.network import ROAD, Network
from rightofway.storage.schema import Schema
from rightofway.tasks.base.control_loop import EngineControlLoop
from rightofway.tasks.base.controller import Controller, Shapes
from rightofway.tasks.base.task_spec import LEARNED, PLAN
from rightofway.tasks.base.traci_adapter import TraciAdapter

from speed_harmonisation.config import TASK_SPEC, HarmonisationConfig

DECISION_INTERVAL_S = 30.0
DEFAULT_MARGIN_M_S = 5.0
WEIGHT_COUNT = 2


@dataclass(frozen=True)
class HarmonisationController(Controller):
    spec = TASK_SPEC
    config_schema = Schema(HarmonisationConfig, "min_limit_m_s")

    config: HarmonisationConfig = HarmonisationConfig()  # noqa: RUF009

    def get_parameter_shapes(self) -> Shapes:
        return {"weights": (WEIGHT_COUNT,)} if self.kind == LEARNED else {}

    def compute_limits_m_s(self, speeds_m_s: Array, densities_veh_m: Array) -> Array:
        """Return each lane's mean speed plus a margin. Zero weights give the baseline's margin."""
        bias, density_weight = self.parameters.get("weights", np.zeros(WEIGHT_COUNT))
        margins_m_s = DEFAULT_MARGIN_M_S * np.exp(bias + 10 * density_weight * densities_veh_m)
        return np.maximum(speeds_m_s + margins_m_s, self.config.min_limit_m_s)


class HarmonisationLoop(EngineControlLoop):
    """Each road lane is an agent. An empty lane has an infinite speed, and so its static limit."""

    def __init__(
        self, engine: Engine, network: Network, controller: HarmonisationController
    ) -> None:
        super().__init__(engine)
        self._network, self._controller = network, controller
        self._lanes = np.flatnonzero(network.lanes["kind"] == ROAD)
        self._limits_m_s = np.full(len(self._lanes), np.inf)
        self._next_decision_s = engine.time_s

    def update_sensors(self) -> None:
        self.time_s = self.engine.time_s
        if self.is_decision_due():
            self.detections = self.engine.observe()

    def is_decision_due(self) -> bool:
        return self._controller.kind != PLAN and self.time_s >= self._next_decision_s

    def write_observations(self) -> None:
        lanes, lane_count = self.detections["lane"], len(self._network.lanes)
        counts = np.bincount(lanes, minlength=lane_count)[self._lanes]
        totals_m_s = np.bincount(lanes, self.detections["speed_m_s"], lane_count)[self._lanes]
        speeds_m_s = np.where(counts, totals_m_s / np.maximum(counts, 1), np.inf)
        self.observation_buffers = speeds_m_s, counts / self._network.lanes["length_m"][self._lanes]

    def query_policy(self) -> None:
        if self.is_decision_due():
            self.write_observations()
            self.set_requests(self._controller.compute_limits_m_s(*self.observation_buffers))

    def set_requests(self, requests: Array) -> None:
        self._limits_m_s, self._next_decision_s = requests, self.time_s + DECISION_INTERVAL_S

    def apply_actions(self) -> None:
        self.engine.set_speed_limits(self._lanes, self._limits_m_s)


class HarmonisationAdapter(TraciAdapter):
    def __init__(self, controller: HarmonisationController, sumo: Any) -> None:
        super().__init__(sumo)
        self._controller = controller
        self._start_control()

    def _start_control(self) -> None:
        self._engine = SumoEngine(self._sumo, self._network, programs=[])
        self._loop = HarmonisationLoop(self._engine, self._network, self._controller)

    def _has_lost_control(self) -> bool:
        return False  # speed limits stay in force when SUMO loads a state

    def _restart_control(self) -> None:
        self._release_control()
        self._start_control()

    def _step_control(self) -> None:
        self._loop.step()

    def _release_control(self) -> None:
        self._engine.release_control()
