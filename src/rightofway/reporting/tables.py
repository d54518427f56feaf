"""The report's tables. Every number in them comes from the results."""

from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from rightofway.reporting import summary
from rightofway.reporting.exports import list_fault_rows, list_switch_rows
from rightofway.tasks.base.task_spec import PLAN, MetricSpec

MAX_ROWS = 500
_EMISSIONS = MetricSpec("co2_g_km", "CO₂", "g/km"), MetricSpec("fuel_g_km", "fuel", "g/km")


class Table(NamedTuple):
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_column_count: int = 1  # left-aligned leading columns
    groups: Sequence[tuple[str, int]] = ()  # (heading, column span) of a top row
    omitted_row_count: int = 0


def build_detail_table(table: dict[str, Any]) -> Table:
    """Pivot a stored detail `table` so that the controllers are side by side."""
    names = list(dict.fromkeys(row["controller"] for row in table["rows"]))
    labels, columns, body = table["labels"], table["figures"], []
    for index in range(0, len(table["rows"]), len(names) or 1):
        controller_rows = table["rows"][index : index + len(names)]
        body.append(
            _format_cells(controller_rows[0], labels)
            + [cell for row in controller_rows for cell in _format_cells(row, columns)]
        )
    headings = [heading for _, heading, _ in (*labels, *columns * len(names))]
    groups = [("", len(labels)), *((name, len(columns)) for name in names)]
    text_column_count = sum(not format_spec for *_, format_spec in labels)
    return Table(headings, body[:MAX_ROWS], text_column_count, groups, max(len(body) - MAX_ROWS, 0))


def _format_cells(row: dict[str, Any], columns: list[list[str]]) -> list[str]:
    return [format(row[key], format_spec) if key in row else "" for key, _, format_spec in columns]


def build_emissions_table(results: dict[str, Any]) -> Table:
    controllers = {
        name: metrics for name, metrics in results["controllers"].items() if "co2_g_km" in metrics
    }
    headings, rows = ["Controller"], [[name] for name in controllers]
    for spec in _EMISSIONS:
        headings += [spec.heading, "Against plan"]
        for row, (name, metrics) in zip(rows, controllers.items(), strict=True):
            change = summary.format_change_from_plan(spec, metrics, controllers[PLAN])
            row += [summary.format_mean(metrics[spec.metric]), change * (name != PLAN)]
    return Table(headings, rows)


def build_retiming_table(results: dict[str, Any]) -> Table:
    plan = {PLAN: results["controllers"][PLAN]}
    retimed = {results["retimed"]["kind"]: results["retimed"]["metrics"]}
    headings, rows = summary.build_main_table(results | {"controllers": plan | retimed})
    filled_columns = [index for index, cell in enumerate(rows[-1]) if cell]
    return Table(
        [headings[index] for index in filled_columns],
        [[row[index] for index in filled_columns] for row in rows],
    )


def build_selection_table(results: dict[str, Any]) -> Table:
    spec = summary.get_report_spec(results).cost_metric
    rows = [
        [name, str(len(costs)), format(fmean(costs), spec.format_spec)]
        for name, costs in results["selection"][spec.metric].items()
    ]
    return Table(["Candidate", "Seeds run", spec.heading], rows)


def build_twin_fidelity_table(results: dict[str, Any]) -> Table:
    spec, rows = summary.get_report_spec(results).primary_metric, []
    for name, metrics in results.get("twin", {}).items():
        sumo_values = results["controllers"][name][spec.metric][: len(metrics[spec.metric])]
        sumo_mean, twin_mean = fmean(sumo_values), fmean(metrics[spec.metric])
        means = (format(mean, spec.format_spec) for mean in (sumo_mean, twin_mean))
        error = f"{twin_mean / sumo_mean - 1:+.1%}" if sumo_mean else ""
        rows.append([name, str(len(sumo_values)), *means, error])
    headings = [f"{spec.heading} in {engine}" for engine in ("SUMO", "the twin")]
    return Table(["Controller", "Seeds", *headings, "Difference"], rows)


def build_audit_table(results: dict[str, Any]) -> Table:
    rows = [
        [name, ", ".join(f"{kind} ({count})" for kind, count in faults.items()) or "none"]
        for name, faults in results["faults"].items()
    ]
    if "audit_faults" in results["controllers"][PLAN]:
        return Table(["Controller", "Faults"], rows, 2)
    if "collided" not in results["controllers"][PLAN]:
        rows = [[name, "not audited" if faults == "none" else faults] for name, faults in rows]
        return Table(["Controller", "Faults"], rows, 2)
    # The tasks that drive vehicles have no signals to audit.
    rows = [
        [name, f"{fmean(metrics['collided']):.1%}"]
        for name, metrics in results["controllers"].items()
    ]
    return Table(["Controller", "Collided"], rows)


def build_faults_table(results: dict[str, Any]) -> Table:
    headings_by_key = {"signal": "Signal", "kind": "Fault", "detail": "Detail"}
    return _build_event_table(list_fault_rows(results), headings_by_key)


def build_switches_table(results: dict[str, Any]) -> Table:
    headings_by_key = {"area": "Area", "to": "Switched to", "reason": "Reason"}
    return _build_event_table(list_switch_rows(results), headings_by_key)


def _build_event_table(events: Iterable[dict[str, Any]], headings_by_key: dict[str, str]) -> Table:
    """Return a table of each event's controller, seed and time, and then `headings_by_key`."""
    columns = {"controller": "Controller", "seed": "Seed", "time_s": "Time (s)"} | headings_by_key
    rows = [
        [format(event[key], ".9g" if key == "time_s" else "") for key in columns]
        for event in events
    ]
    headings = list(columns.values())
    return Table(headings, rows[:MAX_ROWS], len(headings), (), max(len(rows) - MAX_ROWS, 0))


def build_settings_table(results: dict[str, Any]) -> Table:
    settings = {name: results[name] for name in ("scenario", "begin_s", "end_s", "scale")}
    settings |= {
        name: value for name, value in results["settings"].items() if value not in (None, {})
    }
    return Table(["Setting", "Value"], [[name, str(value)] for name, value in settings.items()], 2)
