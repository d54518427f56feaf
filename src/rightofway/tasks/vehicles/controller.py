"""The fleet controller and its conversion to kernel parameters. It runs on any network."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from rightofway.jit.records import create_table
from rightofway.storage.schema import Schema
from rightofway.tasks.base.controller import Controller, Shapes
from rightofway.tasks.base.task_spec import LEARNED, PLAN
from rightofway.tasks.vehicles import config, state
from rightofway.tasks.vehicles.config import BASELINES, TASK_SPEC, FleetConfig
from rightofway.tasks.vehicles.observations import EnvConfig
from rightofway.tasks.vehicles.policy import WEIGHT_COUNT
from rightofway.tasks.vehicles.state import BASELINE_PARAMS, ControllerParams

# The parameters of a baseline that has not been tuned.
DEFAULT_BASELINE_PARAMS = {
    "gain_m_s": 1.0,
    "keep_right_m_s": 0.0,
    "cruise_m_s": 30.0,
    "catch_m_s": 1.0,
    "far_m": 30.0,
    "memory_s": 38.0,
}
KERNEL_KINDS = {
    PLAN: state.UNCONTROLLED,
    config.GREEDY: state.GREEDY,
    config.FOLLOWER_STOPPER: state.FOLLOWER_STOPPER,
    config.PI_SATURATION: state.PI_SATURATION,
    LEARNED: state.LEARNED,
}


@dataclass(frozen=True)
class FleetController(Controller):
    spec = TASK_SPEC
    config_schema = Schema(FleetConfig, "share", "vehicle_type")
    env_config_schema = Schema(
        EnvConfig, "observation", "actions", "reward", "decision_s", "exploration", "episode_s"
    )
    tunable_kinds: ClassVar[tuple[str, ...]] = BASELINES

    config: FleetConfig = FleetConfig()

    def get_parameter_shapes(self) -> Shapes:
        return {"weights": (WEIGHT_COUNT,)} if self.has_compiled_policy else {}

    def build_params(self, step_s: float, warm_up_end_s: float) -> ControllerParams:
        baseline_params = DEFAULT_BASELINE_PARAMS | (self.fallback or self).metadata.get("law", {})
        if self.kind == LEARNED:  # it was trained with the default averaging window
            baseline_params["memory_s"] = DEFAULT_BASELINE_PARAMS["memory_s"]
        return ControllerParams(
            np.array([state.REQUESTED if self.agent else KERNEL_KINDS[self.kind]]),
            create_table(BASELINE_PARAMS, [baseline_params]),
            self.parameters.get("weights", np.zeros(WEIGHT_COUNT)).astype(float),
            float(step_s),
            float(self.agent.env_config.decision_s) if self.agent else 0.0,
            float(warm_up_end_s),
        )
