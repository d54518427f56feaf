"""The ramp task's settings and `TaskSpec`. The CLI imports this module, so it must import fast."""

from dataclasses import dataclass
from typing import Annotated, Literal, get_args

from msgspec import Meta

from rightofway.errors import InputError
from rightofway.tasks.base.task_spec import (
    PLAN,
    ComparisonSpec,
    MetricSpec,
    ReportSpec,
    SelectionSpec,
    TaskSpec,
)
from rightofway.validation import Validated

BASELINES = FIXED_RATE, ALINEA, PI_ALINEA, METALINE, HERO, AMOC = (
    "fixed-rate",
    "alinea",
    "pi-alinea",
    "metaline",
    "hero",
    "amoc",
)
Coordination = Literal["independent", "neighbours", "central"]
INDEPENDENT, NEIGHBOURS, CENTRAL = get_args(Coordination)
MIN_GREEN_S = 1.0


@dataclass(frozen=True, kw_only=True)
class RampConfig(Validated):
    meters: str | None = None
    """Comma-separated ids of the ramp meters to control. The rest keep their programs."""
    min_rate_veh_h: Annotated[float, Meta(ge=60, le=1800)] = 240.0
    """Minimum release rate per lane, in vehicles per hour, 60 to 1800."""
    max_rate_veh_h: Annotated[float, Meta(ge=60, le=1800)] = 900.0
    """Maximum release rate per lane, except while resting in green, 60 to 1800."""
    min_red_s: Annotated[float, Meta(ge=1, le=30)] = 2.0
    """Minimum red between two vehicles, in seconds, 1 to 30."""
    max_queue_veh: Annotated[int, Meta(ge=4, le=1000)] | None = None
    """Maximum queue on a ramp, including vehicles waiting to enter it. By default, its storage."""
    coordination: Coordination = "neighbours"
    """What a learned meter observes: its merge, also its neighbours', or all as one agent."""
    speed_limits: bool = False
    """Let the default policy also set a speed limit upstream of each merge."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.min_rate_veh_h > self.max_rate_veh_h:
            raise InputError(
                f"min_rate_veh_h is {self.min_rate_veh_h:g}, above max_rate_veh_h, which is "
                f"{self.max_rate_veh_h:g}"
            )
        if self.max_rate_veh_h > (achievable_veh_h := 3600 / (self.min_red_s + MIN_GREEN_S)):
            raise InputError(
                f"max_rate_veh_h is {self.max_rate_veh_h:g}, but with min_red_s at "
                f"{self.min_red_s:g} a meter releases at most {achievable_veh_h:.0f} cars an hour"
            )
        if self.meters is not None and not self.meters.replace(",", " ").split():
            raise InputError("meters is empty; name at least one, or leave it out for all")


_TIME_SPENT = MetricSpec("time_spent_veh_h", "time spent", "veh·h")

TASK_SPEC = TaskSpec(
    name="ramps",
    entry_point="rightofway.tasks.ramps.task:RampTask",
    config_class=RampConfig,
    objective=_TIME_SPENT.metric,
    report=ReportSpec(
        title="Ramp metering study",
        primary_metric=_TIME_SPENT,
        cost_metric=_TIME_SPENT,
        columns=(
            MetricSpec("mainline_speed_m_s", "mainline", "m/s"),
            MetricSpec("throughput_veh_h", "veh/h", format_spec=",.0f"),
            MetricSpec("hard_brakes", "hard braking", "s", ",.0f"),
            MetricSpec("max_queue_veh", "longest queue", format_spec=".0f", aggregation="max"),
            MetricSpec("max_wait_s", "longest wait", "s", ".0f", "max"),
            MetricSpec("collisions", "collisions", format_spec=",.0f", aggregation="sum"),
            MetricSpec(
                "emergency_braking", "emergency braking", format_spec=",.0f", aggregation="sum"
            ),
            MetricSpec("audit_faults", "faults", format_spec=".0f", aggregation="sum"),
        ),
        keep_plan_message="Metering cannot help this scenario, so no metering is delivered.",
    ),
    selection=SelectionSpec(validation_seed_count=24, twin_weight=6.0, min_gain=0.02),
    comparison=ComparisonSpec(
        default_baselines=(PLAN, ALINEA), study_baselines=(PLAN, ALINEA), is_config_shared=True
    ),
    baseline_names=(PLAN, *BASELINES),
    environments={"RampMeter-v0": "motorway"},
    presets=("paper",),
    has_detection_priority=True,
)
