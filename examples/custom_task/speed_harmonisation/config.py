"""The task's settings and description. The command line imports this module at start-up."""

from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta
from rightofway.tasks.base.task_spec import PLAN, ComparisonSpec, MetricSpec, ReportSpec, TaskSpec
from rightofway.validation import Validated

FIXED_MARGIN = "fixed-margin"
TIME_SPENT = MetricSpec("time_spent_veh_h", "time spent", "veh·h", ".2f")


@dataclass(frozen=True, kw_only=True)
class HarmonisationConfig(Validated):
    min_limit_m_s: Annotated[float, Meta(ge=1, le=40)] = 15.0
    """The lowest speed limit that is set, 1 to 40."""


TASK_SPEC = TaskSpec(
    name="harmonisation",
    entry_point="speed_harmonisation.task:HarmonisationTask",
    config_class=HarmonisationConfig,
    objective=TIME_SPENT.metric,
    baseline_names=(PLAN, FIXED_MARGIN),
    comparison=ComparisonSpec(
        default_baselines=(PLAN, FIXED_MARGIN), study_baselines=(PLAN, FIXED_MARGIN)
    ),
    report=ReportSpec(
        title="Speed harmonisation study",
        primary_metric=TIME_SPENT,
        cost_metric=TIME_SPENT,
        columns=(MetricSpec("throughput_veh_h", "veh/h", format_spec=",.0f"),),
    ),
)
