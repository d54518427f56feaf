"""The recommendation from the results, and the candidate's comparison with the plan."""

from collections.abc import Sequence
from itertools import chain
from statistics import fmean
from typing import Any, NamedTuple

from rightofway.engine.metrics import COST_METRIC
from rightofway.reporting.filenames import CONTROLLER_FILENAME
from rightofway.reporting.summary import (
    compute_ci_half_width,
    format_change_from_plan,
    format_faults,
    format_rejections,
    get_candidate,
    get_report_spec,
    get_subject,
    get_task_spec_for,
    list_modes,
)
from rightofway.scenario.modes import MODES
from rightofway.tasks.base.task_spec import LEARNED, PLAN


class Recommendation(NamedTuple):
    selected: str  # the name of the controller that belongs in controller.safetensors
    verdict: str
    veto_reason: str = ""  # why the selection's winner is not delivered, as a clause


def recommend_controller(results: dict[str, Any]) -> Recommendation:
    """Decide between the selection's winner and the plan, from the final evaluation.

    The final seeds can only veto the winner. They never promote another candidate, since its
    published figures would then come from the seeds that chose it.
    """
    name, controllers = get_candidate(results), results["controllers"]
    metrics, plan = controllers[name], controllers[PLAN]
    report_spec = get_report_spec(results)
    if name == PLAN:
        if results.get("selection", {}).get("faults"):
            return Recommendation(
                PLAN, "Nothing both passed the audit and beat the plan, so the plan is delivered."
            )
        return Recommendation(PLAN, report_spec.keep_plan_message)
    subject = (
        "The learned controller"
        if name == LEARNED
        else f"No learned policy won the selection. The winner, {name},"
    )
    metric, label, unit, format_spec, _, higher_is_better = report_spec.primary_metric
    mean, plan_mean = fmean(metrics[metric]), fmean(plan[metric])
    change = (
        f"from the plan's {plan_mean:{format_spec}} {unit} to {mean:{format_spec}} {unit} "
        f"({format_change_from_plan(report_spec.primary_metric, metrics, plan)})"
    )
    worse_modes = _find_worse_modes(metrics, plan)
    regressions = (
        f" Worse off than under the plan: {', '.join(worse_modes)}." if worse_modes else ""
    )
    regressions += _describe_collisions(metrics, plan)
    effect = f"{'raises' if mean > plan_mean else 'cuts'} {label} {change}"
    if mean == plan_mean:
        effect = f"makes no difference to the plan's {label} of {plan_mean:{format_spec}} {unit}"

    def create_veto(
        finding: str, advice: str = "Keep the plan.", remarks: str = ""
    ) -> Recommendation:
        reason = f"on the final seeds it {finding}"
        return Recommendation(PLAN, f"{subject} {finding}.{remarks} {advice}", reason)

    if faults := results.get("faults", {}).get(name):
        return create_veto(
            f"{effect}, and fails the audit with {format_faults(faults)}", remarks=regressions
        )
    if mean == plan_mean:
        return create_veto(effect)
    costs = [
        values.get(get_task_spec_for(results).objective, values[metric])
        for values in (metrics, plan)
    ]  # early results lack it
    if (mean > plan_mean) == higher_is_better:
        if _is_significantly_higher(*costs):  # as when a driver completes only its short trips
            return create_veto(
                f"{effect}, but raises {report_spec.cost_metric.label}", remarks=regressions
            )
        return Recommendation(name, f"{subject} {effect}.{regressions}")
    if fmean(costs[0]) < fmean(costs[1]):
        return Recommendation(
            name, f"{subject} cuts {report_spec.cost_metric.label}, but {effect}.{regressions}"
        )
    return create_veto(effect, "Keep the plan, or train for longer.")


def format_verdict(results: dict[str, Any]) -> str:
    return recommend_controller(results).verdict


def describe_delivery(results: dict[str, Any]) -> list[str]:
    """Sentences that say what each controller file holds."""
    delivered = results["delivered"]
    if delivered != recommend_controller(results).selected:
        return [
            f"An earlier release wrote {CONTROLLER_FILENAME}: it holds {delivered}, and not the "
            "plan."
        ]
    return [f"{CONTROLLER_FILENAME} holds {delivered}.", *format_rejections(results)]


def _describe_collisions(metrics: dict[str, list[float]], plan: dict[str, list[float]]) -> str:
    mean, plan_mean = (fmean(values.get("collided", [0.0])) for values in (metrics, plan))
    return f" Collisions rise from {plan_mean:.1%} to {mean:.1%}." if mean > plan_mean else ""


def is_inconclusive(results: dict[str, Any]) -> bool:
    """Whether the 95% interval of the primary metric's change includes zero."""
    metric = get_report_spec(results).primary_metric.metric
    values, plan_values = (
        results["controllers"][name][metric] for name in (get_subject(results), PLAN)
    )
    return not (
        _is_significantly_higher(values, plan_values)
        or _is_significantly_higher(plan_values, values)
    )


def describe_worst_seed(results: dict[str, Any]) -> str:
    """Describe the seed on which the report's subject is worst relative to the plan."""
    metric, label, unit, format_spec, _, higher_is_better = get_report_spec(results).primary_metric
    values, plan_values = (
        results["controllers"][name][metric] for name in (get_subject(results), PLAN)
    )
    losses = [
        (a - b) * (-1 if higher_is_better else 1) for a, b in zip(values, plan_values, strict=True)
    ]
    index, win_count = losses.index(max(losses)), sum(loss < 0 for loss in losses)
    return (
        f"It beats the plan on {win_count} of {len(losses)} seeds. It compares worst on seed "
        f"{results['seeds'][index]}, where {label} is {values[index]:{format_spec}} {unit} against "
        "the plan's "
        f"{plan_values[index]:{format_spec}} {unit}."
    )


def describe_regressions(results: dict[str, Any]) -> list[str]:
    """Describe regressions by mode over all seeds, and by location on the recorded seed."""
    metrics, plan = (results["controllers"][name] for name in (get_subject(results), PLAN))
    sentences = [
        f"Delay by {mode} rises from {fmean(plan[f'delay_{mode}_s']):.1f} s to "
        f"{fmean(metrics[f'delay_{mode}_s']):.1f} s."
        for mode in _find_worse_modes(metrics, plan)
    ]
    if list_modes(results) and not sentences:
        sentences.append("No mode of travel loses by more than the 95% interval.")
    sentences += _describe_trip_regressions(results)
    details = results.get("details", {"sheets": []})
    sentences += [
        f"On seed {details['seed']}, {table['losers']}"
        for table in details["sheets"]
        if table["losers"]
    ]
    return sentences or ["Not measured."]


def _describe_trip_regressions(results: dict[str, Any]) -> list[str]:
    if not (trips := results.get("trips")):
        return []
    pairs = chain(*map(zip, trips[get_subject(results)], trips[PLAN]))
    completed = [(trip_s, plan_s) for trip_s, plan_s in pairs if plan_s is not None]
    return [
        f"Of the {len(completed)} trips that the plan completes, "
        f"{sum(trip_s is not None and trip_s > plan_s for trip_s, plan_s in completed)} take "
        "longer and "
        f"{sum(trip_s is None for trip_s, _ in completed)} fail. The delay to other traffic is not "
        "measured."
    ]


def format_retiming_advice(results: dict[str, Any]) -> str:
    if reason := results["retimed"].get("rejection_reason"):
        return f"It is not exported: {reason}."
    metrics, plan = results["retimed"]["metrics"], results["controllers"][PLAN]
    if _is_significantly_higher(plan[COST_METRIC], metrics[COST_METRIC]):
        return "It lowers the delay per person."
    return "It does not clearly lower the delay per person, so keep today's plan rather than this."


def _find_worse_modes(metrics: dict[str, list[float]], plan: dict[str, list[float]]) -> list[str]:
    return [
        mode
        for mode in MODES
        if (metric := f"delay_{mode}_s") in metrics.keys() & plan.keys()
        and _is_significantly_higher(metrics[metric], plan[metric])
    ]


def _is_significantly_higher(values: Sequence[float], reference_values: Sequence[float]) -> bool:
    differences = [
        value - reference for value, reference in zip(values, reference_values, strict=True)
    ]
    return len(differences) > 1 and fmean(differences) > compute_ci_half_width(differences)
