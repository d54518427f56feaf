"""Formats results as tables and notes, for both the terminal and the report."""

from collections.abc import Callable, Mapping, Sequence
from itertools import chain, combinations
from statistics import fmean, stdev
from typing import Any

from scipy.special import stdtrit

from rightofway.engine.metrics import COST_METRIC
from rightofway.scenario.modes import MODES
from rightofway.tasks.base.task_spec import LEARNED, PLAN, MetricSpec, ReportSpec, TaskSpec
from rightofway.tasks.registry import get_task_spec

_AGGREGATIONS: dict[str, Callable[[Sequence[float]], float]] = {
    "mean": fmean,
    "sum": sum,
    "max": max,
}


def get_report_spec(results: dict[str, Any]) -> ReportSpec:
    return get_task_spec_for(results).report


def get_task_spec_for(results: dict[str, Any]) -> TaskSpec:
    """Return the spec of the task in `results`. The earliest results name none: signals."""
    return get_task_spec(results.get("task", "signals"))


def compute_ci_half_width(values: Sequence[float]) -> float:
    """Half the width of the 95% confidence interval of the mean, by Student's t."""
    return float(stdtrit(len(values) - 1, 0.975) * stdev(values) / len(values) ** 0.5)


def build_main_table(results: dict[str, Any]) -> tuple[list[str], list[list[str]]]:
    """Return headings and rows. A metric that the engine does not report has an empty cell."""
    report_spec, controllers = get_report_spec(results), results["controllers"]
    primary, plan = report_spec.primary_metric, controllers.get(PLAN)
    worst = min if primary.higher_is_better else max
    headings = ["Controller", primary.heading, "Against plan", "Worst"]
    return headings + [column.heading for column in report_spec.columns], [
        [
            name,
            format_mean(metrics[primary.metric], primary.format_spec),
            format_change_from_plan(primary, metrics, plan) if plan and name != PLAN else "",
            format(worst(metrics[primary.metric]), primary.format_spec),
            *(
                format(
                    _AGGREGATIONS[column.aggregation](metrics[column.metric]), column.format_spec
                )
                if column.metric in metrics
                else ""
                for column in report_spec.columns
            ),
        ]
        for name, metrics in controllers.items()
    ]


def get_candidate(results: dict[str, Any]) -> str:
    """The name of the selection's winner. Results that lack `candidate` delivered it."""
    return results.get("candidate", results["delivered"])


def get_subject(results: dict[str, Any]) -> str:
    """The controller whose change against the plan the report describes.

    It is the selection's winner or, if that is the plan, the learned policy that lost to it.
    """
    candidate = get_candidate(results)
    return LEARNED if candidate == PLAN and LEARNED in results["controllers"] else candidate


def get_comparison_pair(results: dict[str, Any]) -> list[str]:
    """Return the plan and the report's subject or, if that is the plan, the last controller."""
    subject = get_subject(results)
    other = subject if subject != PLAN else [*results["controllers"]][-1]
    return list(dict.fromkeys([PLAN, other]))


def list_modes(results: dict[str, Any]) -> list[str]:
    controllers = results["controllers"].values()
    return [mode for mode in MODES if all(f"delay_{mode}_s" in metrics for metrics in controllers)]


def build_mode_table(results: dict[str, Any]) -> tuple[list[str], list[list[str]]]:
    """Return headings and rows of delay by mode. Both are empty if there is only one mode."""
    controllers, modes = results["controllers"], list_modes(results)
    if len(modes) < 2:
        return [], []
    metric_names = [COST_METRIC, *(f"delay_{mode}_s" for mode in modes)]
    rows = [
        [name, *(format_mean(metrics[key]) for key in metric_names)]
        for name, metrics in controllers.items()
    ]
    return ["Delay (s)", "Per person", *map(str.capitalize, modes)], rows


def format_caption(results: dict[str, Any]) -> str:
    seeds, engine = results["seeds"], results["engine"].upper().replace("TWIN", "The twin")
    seed_list = format_seeds(seeds, " to ", ", ")
    return (
        f"{engine}, seeds {seed_list}. Means over the seeds; ± is the 95% interval; "
        "Worst is by seed."
    )


def format_seeds(seeds: list[int], range_separator: str, list_separator: str) -> str:
    is_consecutive = len(seeds) > 1 and seeds == list(range(seeds[0], seeds[0] + len(seeds)))
    return (
        f"{seeds[0]}{range_separator}{seeds[-1]}"
        if is_consecutive
        else list_separator.join(map(str, seeds))
    )


def format_trip_notes(results: dict[str, Any]) -> list[str]:
    """Compare each pair of controllers on the trips that both completed."""
    notes, (_, label, unit, format_spec, *_) = [], get_report_spec(results).primary_metric
    for (first, first_trips), (second, second_trips) in combinations(
        results.get("trips", {}).items(), 2
    ):
        pairs = chain(*map(zip, second_trips, first_trips))
        if completed := [pair for pair in pairs if None not in pair]:
            second_mean, first_mean = map(fmean, zip(*completed, strict=True))
            changes = [100 * (a - b) / first_mean for a, b in completed]
            notes.append(
                f"On the {len(completed)} trips that both completed, the {label} of {second} is "
                f"{second_mean:{format_spec}} {unit} and that of {first} "
                f"{first_mean:{format_spec}} {unit} "
                f"({format_mean(changes, '.1f', '+', '%')})."
            )
    return notes


def format_monitor_notes(results: dict[str, Any]) -> list[str]:
    notes = []
    for name, fallback in results["fallbacks"].items():
        switches = [switch for run in results["switches"][name] for switch in run]
        share = fmean(results["controllers"][name]["fallback_share"])
        notes.append(
            f"{name} spent {share:.1%} of the time on its fallback, {fallback}, in {len(switches)} "
            f"switch{'es' * (len(switches) > 1)}. The first, at {switches[0]['time_s']:g} s: "
            f"{switches[0]['reason']}."
            if switches
            else f"{name} never needed its fallback, {fallback}."
        )
    return notes


def format_faults(faults: Mapping[str, int]) -> str:
    return ", ".join(f"{kind} ({count})" for kind, count in faults.items())


def format_trainer_notes(results: dict[str, Any]) -> list[str]:
    """Return a sentence that names the trainer, if `results` record one."""
    return [f"Trained with {trainer}."] if (trainer := results.get("trainer")) else []


def format_rejections(results: dict[str, Any]) -> list[str]:
    """One sentence for each rejected controller, with its file and the reason."""
    return [
        f"Rejected {name}, which is kept as {rejection['file']}: {rejection['reason']}."
        for name, rejection in results.get("rejected", {}).items()
    ]


def format_fault_notes(results: dict[str, Any]) -> list[str]:
    return [
        f"Audit of {name}: {format_faults(faults)}."
        for name, faults in results["faults"].items()
        if faults
    ]


def format_mean(
    values: Sequence[float], format_spec: str = ".1f", sign: str = "", unit: str = ""
) -> str:
    interval = f" ± {compute_ci_half_width(values):{format_spec}}" if len(values) > 1 else ""
    return f"{fmean(values):{sign}{format_spec}}{interval}{unit}"


def format_change_from_plan(
    spec: MetricSpec, metrics: dict[str, list[float]], plan: dict[str, list[float]]
) -> str:
    """Format the mean paired difference per seed, as a percentage of the plan's mean."""
    plan_mean = fmean(plan[spec.metric]) or 1.0
    pairs = zip(metrics[spec.metric], plan[spec.metric], strict=True)
    return format_mean(
        [100 * (value - plan_value) / plan_mean for value, plan_value in pairs], ".1f", "+", "%"
    )
