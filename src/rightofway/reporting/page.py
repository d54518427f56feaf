"""Renders the report from a study's results and its optional recording."""

import shlex
from pathlib import Path
from statistics import fmean
from typing import Any

from rightofway.reporting import summary, tables, verdict
from rightofway.reporting.charts import serialize_chart_group
from rightofway.reporting.filenames import CONFIG_FILENAME, get_rejected_filename
from rightofway.reporting.tables import Table
from rightofway.reporting.templates import render_template
from rightofway.tasks.base.faults import MAX_EVENTS_PER_KIND
from rightofway.tasks.base.report_sections import Axis, Chart, ChartGroup, Series
from rightofway.tasks.base.task_spec import PLAN


def render_report(results: dict[str, Any], recording: dict[str, Any] | None = None) -> str:
    report_spec, details = summary.get_report_spec(results), results.get("details", {})
    detail_tables = details.get("sheets", [])
    chart_groups = {
        "seeds": _build_seed_chart(results),
        "modes": _build_mode_chart(results),
        "curve": _build_learning_curve(results),
    }
    return render_template(
        "rightofway.reporting",
        "report.html",
        results=results,
        summary=summary,
        verdict=verdict,
        tables=tables,
        title=f"{report_spec.title}: {results['name']}",
        key_metrics=_list_key_metrics(results),
        main_table=Table(*summary.build_main_table(results)),
        mode_table=Table(*summary.build_mode_table(results)),
        max_fault_events=MAX_EVENTS_PER_KIND,
        seed=details.get("seed"),
        detail_tables=[(table, tables.build_detail_table(table)) for table in detail_tables],
        chart_groups={name: serialize_chart_group(group) for name, group in chart_groups.items()},
        recording=recording,
        commands=_format_commands(results),
    )


def _list_key_metrics(results: dict[str, Any]) -> list[tuple[str, str, str]]:
    """Return (label, formatted value, unit) for each headline metric."""
    spec, name = summary.get_report_spec(results).primary_metric, summary.get_subject(results)
    subject, plan = results["controllers"][name], results["controllers"][PLAN]
    label = spec._replace(unit="").heading
    key_metrics = [
        (
            f"{label} under {controller}",
            summary.format_mean(metrics[spec.metric], spec.format_spec),
            spec.unit,
        )
        for controller, metrics in {"today's plan": plan, name: subject}.items()
        if controller != PLAN
    ]
    change = (
        "Change, with its 95% interval",
        summary.format_change_from_plan(spec, subject, plan),
        "",
    )
    return key_metrics + [change] * (name != PLAN)


def _build_seed_chart(results: dict[str, Any]) -> ChartGroup:
    spec = summary.get_report_spec(results).primary_metric
    seeds = list(map(str, results["seeds"]))
    dots = [
        Series("dots", seeds, results["controllers"][name][spec.metric], name)
        for name in summary.get_comparison_pair(results)
    ]
    return ChartGroup("", "", [Chart("", Axis("Seed"), Axis(spec.heading), dots)])


def _build_mode_chart(results: dict[str, Any]) -> ChartGroup:
    modes, bars = summary.list_modes(results), []
    for name in summary.get_comparison_pair(results):
        delays_s = [results["controllers"][name][f"delay_{mode}_s"] for mode in modes]
        errors = [summary.compute_ci_half_width(values) for values in delays_s if len(values) > 1]
        bars.append(Series("bars", modes, list(map(fmean, delays_s)), name, error=errors))
    return ChartGroup("", "", [Chart("", Axis("Mode"), Axis("Delay (s)"), bars)] * (len(modes) > 1))


def _build_learning_curve(results: dict[str, Any]) -> ChartGroup:
    spec, rows = summary.get_report_spec(results).cost_metric, results["training"]
    costs = [row[spec.metric] for row in rows]
    span = 0.9 * min(costs, default=0), 1.05 * max(costs, default=0)
    line = Series("line", [row["steps"] for row in rows], costs)
    chart = Chart("", Axis("Training (steps)"), Axis(spec.heading, span), [line])
    return ChartGroup("", "", [chart] * bool(rows))


def _format_commands(results: dict[str, Any]) -> dict[str, str]:
    scenario, output_directory = results.get("given", results["scenario"]), Path(results["folder"])
    window_options = [
        argument
        for name in ("seconds", "scale")
        if (value := results["settings"].get(name)) not in (None, 1)
        for argument in (f"--{name}", f"{value:g}")
    ]
    files = ["controller.safetensors", *map(get_rejected_filename, results.get("rejected", {}))]
    controllers = ["--controller", PLAN]
    controllers += [
        argument for name in files for argument in ("--controller", str(output_directory / name))
    ]
    seeds = "--seeds", summary.format_seeds(results["seeds"], "-", ",")
    commands = {
        "Train and evaluate again": [
            "study",
            scenario,
            "--config",
            output_directory / CONFIG_FILENAME,
        ],
        "Reproduce the results": ["evaluate", scenario, *controllers, *seeds, *window_options],
        "Watch it in the viewer, and inject incidents": ["view", output_directory],
    }
    return {
        description: shlex.join(map(str, ["rightofway", *arguments]))
        for description, arguments in commands.items()
    }
