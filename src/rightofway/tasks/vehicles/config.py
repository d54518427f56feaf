"""The vehicles task's settings and description. The CLI imports this, so it must load fast."""

from dataclasses import dataclass

from rightofway.tasks.base.task_spec import (
    PLAN,
    ComparisonSpec,
    MetricSpec,
    ReportSpec,
    SelectionSpec,
    TaskSpec,
)
from rightofway.validation import Share, Validated

BASELINES = GREEDY, FOLLOWER_STOPPER, PI_SATURATION = "greedy", "follower-stopper", "pi-saturation"


@dataclass(frozen=True, kw_only=True)
class FleetConfig(Validated):
    share: Share | None = None
    """Fraction of the vehicles to control, 0 to 1. By default the scenario's setting, or 1."""
    vehicle_type: str | None = None
    """Control only vehicles of this type."""


TASK_SPEC = TaskSpec(
    name="vehicles",
    entry_point="rightofway.tasks.vehicles.task:FleetTask",
    config_class=FleetConfig,
    objective="pace_s_km",
    report=ReportSpec(
        title="Fleet study",
        primary_metric=MetricSpec("speed_m_s", "mean speed", "m/s", ".2f", higher_is_better=True),
        cost_metric=MetricSpec("pace_s_km", "pace", "s/km"),
        columns=(
            MetricSpec("flow_veh_h", "veh/h/lane", format_spec=",.0f"),
            MetricSpec("speed_spread_m_s", "spread", "m/s", ".2f"),
            MetricSpec("hard_brakes", "hard braking", "s", ".0f"),
            MetricSpec("fuel_g_km", "fuel", "g/km"),
            MetricSpec("co2_g_km", "CO₂", "g/km", ".0f"),
            MetricSpec("collided", "collided", format_spec=".1%"),
        ),
        keep_plan_message="Nothing beat the human drivers, so they are left to drive.",
    ),
    selection=SelectionSpec(validation_seed_count=16, twin_weight=2.0, sumo_slowdown=150.0),
    comparison=ComparisonSpec(
        default_baselines=(PLAN, GREEDY), study_baselines=(PLAN, GREEDY), is_config_shared=True
    ),
    baseline_names=(PLAN, *BASELINES),
    environments={"Highway-v0": "highway"},
    presets=("paper",),
)
