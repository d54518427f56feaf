"""Progress bars on standard error, and results on standard output."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from rich import box, progress
from rich.console import Console
from rich.table import Column, Table

from rightofway.reporting import summary, verdict
from rightofway.reporting.filenames import CONTROLLER_FILENAME
from rightofway.studies.progress import Progress


def _create_console(stderr: bool = False) -> Console:
    """Create a console that never interprets markup, since names come from users' files."""
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)
    if not console.is_terminal:
        console.width = 200
    return console


class ProgressBars(Progress):
    """Shows progress bars on a terminal. In a log, it prints one line as each stage starts."""

    def __init__(self) -> None:
        self._console = _create_console(stderr=True)
        self._bars = progress.Progress(
            "{task.description}",
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeElapsedColumn(),
            "{task.fields[note]}",
            console=self._console,
            refresh_per_second=4,
        )
        self._task_ids: dict[str, progress.TaskID] = {}

    def __enter__(self) -> "ProgressBars":
        return self

    def __exit__(self, *_: object) -> None:
        if self._bars.live.is_started:
            self._bars.stop()

    def show_message(self, text: str) -> None:
        self._console.print(text)

    def update_progress(self, description: str, share: float, note: str = "") -> None:
        if description not in self._task_ids:
            self._task_ids[description] = self._bars.add_task(description, total=1.0, note=note)
            if self._console.is_terminal:
                self._bars.start()
            else:
                self.show_message(f"{description}...")
        self._bars.update(self._task_ids[description], completed=share, note=note)


def _build_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    first_heading, *other_headings = headings
    columns = [
        Column(first_heading, overflow="fold"),
        *(Column(heading, justify="right") for heading in other_headings),
    ]
    table = Table(
        *columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True
    )
    for row in rows:
        table.add_row(*row)
    return table


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    _create_console().print(_build_table(headings, rows), soft_wrap=False)


def print_comparison(results: dict[str, Any]) -> None:
    console, (headings, mode_rows) = _create_console(), summary.build_mode_table(results)
    console.print(_build_table(*summary.build_main_table(results)), soft_wrap=False)
    if mode_rows:
        console.print("", _build_table(headings, mode_rows), soft_wrap=False)
    console.print(
        summary.format_caption(results),
        *summary.format_trip_notes(results),
        *summary.format_fault_notes(results),
        *summary.format_monitor_notes(results),
        sep="\n",
    )


def print_study(results: dict[str, Any]) -> None:
    print_comparison(results)
    directory = Path(results["folder"])
    notes = summary.format_trainer_notes(results) + summary.format_rejections(results)
    print(*notes, verdict.format_verdict(results), sep="\n")
    print(
        f"Wrote {directory / CONTROLLER_FILENAME} ({results['delivered']}), results.json, "
        "report.html and exports/."
    )


def print_findings(findings: dict[str, Any]) -> None:
    fallback, directory = findings["fallback"], Path(findings["folder"])
    metric_spec = summary.get_report_spec(findings).primary_metric
    lines = [f"Tried {findings['tried']} cases in the twin, against {fallback}."]
    for case in findings["cases"]:
        if case["confirmed"]:
            means = {
                name: f"{fmean(values):{metric_spec.format_spec}} {metric_spec.unit}"
                for name, values in case[metric_spec.metric].items()
            }
            lines += [
                f"Loses with {case['description']}.",
                f"  {metric_spec.label.capitalize()} in SUMO: {means['policy']} alone, "
                f"{means['guarded']} with the monitor, {means['fallback']} under {fallback}.",
                f"  Saved as {directory / case['scenario']}.",
            ]
        else:
            reason = "no time was left for SUMO" if case["confirmed"] is None else "not in SUMO"
            lines.append(f"Lost in the twin, but {reason}: {case['description']}.")
    if not any(case["confirmed"] for case in findings["cases"]):
        lines.append("No losing case was confirmed. That does not prove that there is none.")
    _create_console().print(*lines, f"Wrote {directory / 'cases.json'}.", sep="\n")
