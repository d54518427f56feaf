"""The settings of the driving task. The command line imports this, so it must stay light."""

from dataclasses import dataclass, fields, replace
from typing import Annotated, Any, Literal

from msgspec import Meta

from rightofway.errors import InputError
from rightofway.tasks.base.task_spec import (
    PLAN,
    ComparisonSpec,
    MetricSpec,
    ReportSpec,
    SelectionSpec,
    TaskSpec,
    reject_unknown_settings,
    split_options,
)
from rightofway.validation import Share, Validated

RULE_BASED = "rule-based"
MAX_TRIP_M = 1500

ControlMode = Literal["guided", "continuous", "full", "paper", "paper-brake"]


@dataclass(frozen=True, kw_only=True)
class DrivingConfig(Validated):
    trips: Annotated[int, Meta(ge=1, le=1000)] = 50
    """Number of trips for each seed, 1 to 1000."""
    shortest_trip_m: Annotated[float, Meta(ge=20, le=1000)] = 200.0
    """Minimum distance by road from an origin to its target, 20 to 1000."""
    origin: str | None = None
    """Where every trip starts: an edge's id, or x,y. By default it is random."""
    target: str | None = None
    """Where every trip ends: an edge's id, or x,y. By default it is random."""
    controls: ControlMode = "continuous"
    """A learned driver's actions. By default guided, or for dqn paper-brake."""
    image_px: Annotated[int, Meta(ge=16, le=300)] = 300
    """Side of the bird's-eye image, 16 to 300. It always shows 30 m."""
    imitation_share: Share = 0.0
    """Initial share of the training spent imitating the rule-based driver, 0 to 1."""
    no_brake_guard: bool = False
    """Do not brake for a learned driver that is about to collide or cross a red light too fast."""
    pre_emption: bool = False
    """Signals turn green for the ambulance. In SUMO only."""
    signal_controller: str | None = None
    """A signal controller's name or file, to run the signals. In SUMO only."""
    host: str | None = None
    """The CARLA server, for the engine carla."""
    port: Annotated[int, Meta(ge=1, le=65_535)] | None = None
    """The CARLA server's port, 1 to 65535."""
    traffic_manager_port: Annotated[int, Meta(ge=1024, le=65_535)] = 8000
    """The port on which CARLA's client runs its Traffic Manager, 1024 to 65535."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.imitation_share and self.controls != "continuous":
            raise InputError(
                f"imitation_share is set, but controls is {self.controls}, not continuous"
            )


def apply_options(config: DrivingConfig, options: dict[str, Any]) -> DrivingConfig:
    """Return `config` updated with `options`. An unknown option raises `InputError`."""
    reject_unknown_settings(
        options, [field.name for field in fields(DrivingConfig)], " of the driving task"
    )
    return replace(config, **split_options(DrivingConfig, options)[0])


TASK_SPEC = TaskSpec(
    name="driving",
    entry_point="rightofway.tasks.driving.task:DrivingTask",
    config_class=DrivingConfig,
    objective="response_s",
    report=ReportSpec(
        title="Emergency driving study",
        primary_metric=MetricSpec("trip_s", "trip time", "s"),
        cost_metric=MetricSpec("response_s", "response time", "s"),
        columns=(
            MetricSpec("arrived", "arrived", format_spec=".1%", higher_is_better=True),
            MetricSpec("collided", "collided", format_spec=".1%"),
            MetricSpec("off_road_share", "off road", format_spec=".2%"),
            MetricSpec("density_veh_km", "traffic", "veh/km"),
        ),
    ),
    # One collision dominates the cost of 50 trips, so the selection needs many more trips.
    selection=SelectionSpec(validation_seed_count=20, twin_weight=20.0, sumo_slowdown=25.0),
    comparison=ComparisonSpec(
        default_baselines=(PLAN, RULE_BASED),
        study_baselines=(PLAN, RULE_BASED),
        is_config_shared=True,
        common_settings=("trips", "shortest_trip_m", "origin", "target"),
    ),
    baseline_names=(PLAN, RULE_BASED),
    environments={"Emergency-v0": "town"},
    engines=("twin", "sumo", "carla"),
    presets=("paper", "image"),
)
