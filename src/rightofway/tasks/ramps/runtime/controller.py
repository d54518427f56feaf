"""The ramp controller, and its conversion to kernel parameters."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from rightofway.errors import InputError
from rightofway.jit.records import create_table
from rightofway.storage.schema import Schema
from rightofway.tasks.base.controller import Controller, Shapes
from rightofway.tasks.base.task_spec import LEARNED, PLAN
from rightofway.tasks.ramps import config
from rightofway.tasks.ramps.baselines.metanet import METANET_PARAMS, SEGMENT
from rightofway.tasks.ramps.config import BASELINES, TASK_SPEC, RampConfig
from rightofway.tasks.ramps.runtime import state
from rightofway.tasks.ramps.runtime.meter_system import MAX_GROUP_SIZE, MeterSystem
from rightofway.tasks.ramps.runtime.observations import EnvConfig
from rightofway.tasks.ramps.runtime.policy import FEATURE_COUNT, OUTPUT_COUNT
from rightofway.tasks.ramps.runtime.state import BASELINE_PARAMS, ControllerParams

# The baselines' parameters before tuning.
DEFAULT_BASELINE_PARAMS = {
    "target": 16.0,
    "gain": 70.0,
    "proportional": 0.0,
    "period_s": 30.0,
    "queue_share": 0.9,
    "start_share": 0.8,
    "rate_veh_h": 900.0,
    "recruit_share": 0.3,
}
_KERNEL_KINDS = {
    PLAN: state.UNMETERED,
    config.FIXED_RATE: state.FIXED_RATE,
    config.ALINEA: state.ALINEA,
    config.PI_ALINEA: state.ALINEA,
    config.METALINE: state.METALINE,
    config.HERO: state.HERO,
    config.AMOC: state.AMOC,
}


@dataclass(frozen=True)
class RampController(Controller):
    """`metadata["meters"]` names the meters of its parameters. A portable controller lacks it."""

    spec = TASK_SPEC
    config_schema = Schema(
        RampConfig,
        "meters",
        "min_rate_veh_h",
        "max_rate_veh_h",
        "min_red_s",
        "max_queue_veh",
        "coordination",
        "speed_limits",
    )
    env_config_schema = Schema(EnvConfig, "observation", "actions", "reward", "decision_s")
    tunable_kinds: ClassVar[tuple[str, ...]] = BASELINES

    config: RampConfig = RampConfig()

    def get_parameter_shapes(self) -> Shapes:
        meter_count = len(self.metadata.get("meters", ()))
        if self.has_compiled_policy:
            shape = OUTPUT_COUNT, FEATURE_COUNT
            return {"weights": shape} | ({"offsets": (meter_count, *shape)} if meter_count else {})
        if self.kind == config.METALINE and meter_count:
            return {"gains": (meter_count, MAX_GROUP_SIZE, 2)}
        return {}

    def supports_meters(self, meters: MeterSystem) -> bool:
        cell_count = len(meters.tables.cells)
        return (
            self.metadata.get("meters", meters.names),
            self.metadata.get("cells", cell_count),
        ) == (
            meters.names,
            cell_count,
        )

    def get_fallback_for(self, meters: MeterSystem) -> "RampController | None":
        """Return the fallback, or `plan` if the fallback was tuned for other meters."""
        if self.fallback and not self.fallback.supports_meters(meters):
            return RampController(PLAN, config=self.config)
        return self.fallback

    def build_params(self, meters: MeterSystem) -> ControllerParams:
        if not self.supports_meters(meters):
            raise InputError(
                f"{self.source}: its parameters belong to another network, with the meters "
                f"{', '.join(self.metadata['meters'])}. Train on this network, or with --portable"
            )
        meter_count, is_learned = len(meters.names), self.kind == LEARNED
        baseline = (self.get_fallback_for(meters) or RampController(PLAN)) if is_learned else self
        law = (
            DEFAULT_BASELINE_PARAMS
            | baseline.metadata.get("law", {})
            | {"kind": _KERNEL_KINDS[baseline.kind]}
        )
        learned_kind = state.REQUESTED if self.agent else state.LEARNED
        kind = (
            learned_kind if is_learned else state.UNCONTROLLED if self.kind == PLAN else law["kind"]
        )
        weights = self.parameters.get("weights", 0.0) + self.parameters.get("offsets", 0.0)
        return ControllerParams(
            np.full(meter_count, kind, np.int64),
            is_learned,
            create_table(BASELINE_PARAMS, [law]),
            baseline.parameters.get("gains", np.zeros((meter_count, MAX_GROUP_SIZE, 2))),
            create_table(METANET_PARAMS, [baseline.metadata.get("physics", {})]),
            create_table(SEGMENT, baseline.metadata.get("segments", [])),
            np.zeros((meter_count, OUTPUT_COUNT, FEATURE_COUNT)) + weights,
        )
