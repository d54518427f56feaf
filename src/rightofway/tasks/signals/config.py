"""The settings and `TaskSpec` of the signals task. The command line imports this."""

from dataclasses import dataclass
from pathlib import Path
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
from rightofway.validation import Share, Validated

ACTUATED, GAP_OUT = "actuated", "gap-out"
FIXED_PLANS = FIXED_CYCLE, GREEN_WAVE, WEBSTER = "fixed-cycle", "green-wave", "webster"
DEFAULT_BASELINES = PLAN, ACTUATED, "max-pressure", "longest-queue"
ALL_BASELINES = *DEFAULT_BASELINES, GAP_OUT, *FIXED_PLANS
PRETRAINED = "pretrained"
PRETRAINED_FILE = Path(__file__).with_name("pretrained.safetensors")

SensingKind = Literal["cameras", "loops", "connected"]
CAMERAS, LOOPS, CONNECTED = get_args(SensingKind)
MAX_CAMERA_RANGE_M = 200.0


@dataclass(frozen=True, kw_only=True)
class SignalConfig(Validated):
    signals: str | None = None
    """Comma-separated ids of the signals to control. The others keep their programs."""
    sensing: SensingKind = "cameras"
    """The sensors: cameras, stop-line and advance loops, or connected vehicles."""
    camera_range_m: Annotated[float, Meta(ge=20, le=MAX_CAMERA_RANGE_M)] = MAX_CAMERA_RANGE_M
    """The range of the cameras along each approach and each exit, 20 to 200."""
    connected_share: Share = 0.2
    """With connected vehicles, the share that report their position, 0 to 1."""
    no_priority: bool = False
    """Ignore the priority requests of buses, trams and emergency vehicles."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, required_sensing in (("camera_range_m", CAMERAS), ("connected_share", CONNECTED)):
            if (
                getattr(self, name) != getattr(SignalConfig, name)
                and self.sensing != required_sensing
            ):
                raise InputError(
                    f"{name} is set, but sensing is {self.sensing}, not {required_sensing}"
                )
        if self.signal_ids == []:
            raise InputError("signals is empty; name at least one, or omit it to control all")

    @property
    def signal_ids(self) -> list[str] | None:
        """The ids in `signals`, or None for all signals."""
        return None if self.signals is None else self.signals.replace(",", " ").split()


TASK_SPEC = TaskSpec(
    name="signals",
    entry_point="rightofway.tasks.signals.task:SignalTask",
    config_class=SignalConfig,
    objective="delay_per_person_s",
    report=ReportSpec(
        title="Signal study",
        primary_metric=MetricSpec("delay_s", "delay", "s"),
        cost_metric=MetricSpec("delay_s", "delay per person", "s"),
        columns=(
            MetricSpec("waiting_s", "wait", "s"),
            MetricSpec("stops", "stops", format_spec=".2f"),
            MetricSpec("throughput_veh_h", "veh/h", format_spec=",.0f"),
            MetricSpec("collisions", "collisions", format_spec=",.0f", aggregation="sum"),
            MetricSpec(
                "emergency_braking", "emergency braking", format_spec=",.0f", aggregation="sum"
            ),
            MetricSpec("audit_faults", "faults", format_spec=".0f", aggregation="sum"),
        ),
    ),
    selection=SelectionSpec(
        timing_baseline="max-pressure",
        monitored_baselines=("max-pressure", "longest-queue", GAP_OUT),
    ),
    comparison=ComparisonSpec(
        default_baselines=DEFAULT_BASELINES, study_baselines=(PLAN, ACTUATED)
    ),
    baseline_names=ALL_BASELINES,
    bundled_controllers={PRETRAINED: PRETRAINED_FILE},
    environments={"Signal-v0": "junction"},
    presets=("paper",),
)
