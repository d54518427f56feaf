"""A study's final evaluation in SUMO, and its output files."""

import gzip
import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

from rightofway.cluster.local_pool import Pool
from rightofway.errors import RightOfWayError
from rightofway.reporting import summary
from rightofway.reporting.charts import serialize_chart_group
from rightofway.reporting.exports import build_result_tables, format_csv
from rightofway.reporting.filenames import RETIMED_FILENAME
from rightofway.reporting.page import render_report
from rightofway.reporting.replay import pack_replay_scenes, serialize_road_map
from rightofway.scenario.sumo_files import write_xml
from rightofway.storage.files import write_atomically
from rightofway.studies.evaluation import group_by_metric, run_all_in_sumo, tabulate_results
from rightofway.studies.output_directory import OutputDirectory
from rightofway.studies.progress import Progress
from rightofway.tasks.base.capabilities import SupportsReportSections, SupportsRetiming
from rightofway.tasks.base.report_sections import (
    TABLE_SCHEMA,
    ReportSections,
    TrajectoriesByController,
    truncate_to_shortest,
)
from rightofway.tasks.base.task import EpisodeResult, Task, create_baseline
from rightofway.tasks.base.task_spec import LEARNED, PLAN, MetricSpec

_MAX_TWIN_ERROR = 0.25  # of the primary metric under the plan, relative to SUMO
_LONG_WAIT_PREFIX = "long wait"  # the prefix of the fault kinds that a retimed plan may have


@dataclass
class FinalEvaluation:
    results: dict[str, Any]  # entries of results.json
    trajectories_by_controller: TrajectoriesByController
    files: dict[str, str] = field(default_factory=dict)  # the text of each export, by filename
    notes: list[str] = field(default_factory=list)  # appended to the notes of results.json


def run_final_evaluation(
    task: Task[Any],
    controllers: dict[str, Any],
    candidate: str,
    pool: Pool,
    outputs: Path | None,
    progress: Progress,
    seeds: list[int],
) -> dict[str, list[EpisodeResult]]:
    """Run `controllers` in SUMO on `seeds`. `candidate` names the selection's winner.

    Trajectories are recorded for the plan, `candidate` and the learned policy.
    """
    pair = summary.get_comparison_pair({"controllers": controllers, "delivered": candidate})
    detailed = [*pair, LEARNED]
    return run_all_in_sumo(task, controllers, pool, seeds, outputs, progress, detailed=detailed)


def build_final_evaluation(
    task: Task[Any],
    controllers: dict[str, Any],
    runs: dict[str, list[EpisodeResult]],
    ranked_baselines: Sequence[Any],
    progress: Progress,
    seeds: list[int],
) -> FinalEvaluation:
    """Tabulate the final `runs`, then run `controllers` in the twin and the retimed plan in SUMO.

    The retimed plan is the best fixed-time baseline, exported as SUMO programs.
    """
    trajectories = {
        name: episodes[0].trajectories
        for name, episodes in runs.items()
        if episodes[0].trajectories
    }
    evaluation = FinalEvaluation(tabulate_results(task, runs, "sumo", seeds), trajectories)
    if not task.skip_reason:
        evaluation.results["twin"] = {
            name: group_by_metric(
                task.create_evaluator(controller.without_fallback())(
                    seeds[: task.validation_seed_count], None
                )
            )
            for name, controller in controllers.items()
        }
        if note := describe_twin_error(evaluation.results, task.spec.report.primary_metric):
            evaluation.notes.append(note)
            progress.show_message(note)
    if isinstance(task, SupportsRetiming) and (
        fixed_plan := task.build_fixed_plan(ranked_baselines)
    ):
        progress.update_progress("Checking the retimed plan in SUMO", 0.0)
        with TemporaryDirectory() as directory:
            write_xml(path := Path(directory, RETIMED_FILENAME), "additional", fixed_plan[1])
            try:
                retimed = {"kind": fixed_plan[0], **_evaluate_retimed(task, path, seeds)}
                evaluation.results["retimed"] = retimed
                if reason := retimed.get("rejection_reason"):
                    progress.show_message(f"No retimed plan is exported: {reason}.")
                else:
                    evaluation.files[RETIMED_FILENAME] = path.read_text("utf-8")
            except RightOfWayError as error:  # the study's other results are still written
                progress.show_message(f"No retimed plan is exported. {error}")
        progress.update_progress("Checking the retimed plan in SUMO", 1.0)
    return evaluation


def describe_twin_error(results: dict[str, Any], spec: MetricSpec) -> str:
    """Return a warning if the twin is over `_MAX_TWIN_ERROR` from SUMO under the plan, or ""."""
    if not (twin_values := results["twin"].get(PLAN, {}).get(spec.metric)):
        return ""
    twin_mean = fmean(twin_values)
    sumo_mean = fmean(results["controllers"][PLAN][spec.metric][: len(twin_values)])
    if not abs(twin_mean - sumo_mean) > _MAX_TWIN_ERROR * abs(sumo_mean):  # also if one is NaN
        return ""
    twin_text, sumo_text = (
        f"{mean:{spec.format_spec}} {spec.unit}".strip() for mean in (twin_mean, sumo_mean)
    )
    return (
        f"The twin is more than {_MAX_TWIN_ERROR:.0%} from SUMO: under the plan, {spec.label} is "
        f"{twin_text} in the twin and {sumo_text} in SUMO. The results are measured in SUMO, but "
        "controllers that were trained or tuned in the twin may suit this scenario poorly."
    )


def _evaluate_retimed(task: Task[Any], additional_path: Path, seeds: list[int]) -> dict[str, Any]:
    """Return the plan's `metrics` and `faults` with `additional_path` loaded.

    The runs are local, since a Ray node lacks that file. The result has a `rejection_reason` if the
    file must not be exported. A long wait is no such reason, since a fixed plan has no detectors.
    """
    config = task.scenario.config
    files = ",".join(map(str, [*config.get_input_files("additional-files"), additional_path]))
    config = replace(config, overrides={"additional-files": files})
    runs = run_all_in_sumo(
        task, {PLAN: create_baseline(task, PLAN)}, Pool(), seeds, None, Progress(), config
    )
    table = tabulate_results(task, runs, "sumo", seeds)
    faults = table["faults"][PLAN]
    retimed = {"metrics": table["controllers"][PLAN], "faults": faults}
    if unsafe_faults := {
        kind: count for kind, count in faults.items() if not kind.startswith(_LONG_WAIT_PREFIX)
    }:
        retimed["rejection_reason"] = (
            f"it fails the audit with {summary.format_faults(unsafe_faults)}"
        )
    return retimed


def _build_report_sections(
    task: Task[Any], trajectories: TrajectoriesByController, pair: list[str]
) -> ReportSections:
    """Return the sections for `pair`, then for the plan and a rejected policy not in `pair`."""
    if not isinstance(task, SupportsReportSections):
        return ReportSections()
    sections = task.build_report_sections(
        {name: trajectories[name] for name in pair if name in trajectories}
    )
    if LEARNED in pair or LEARNED not in trajectories:
        return sections
    rejected_sections = task.build_report_sections(
        {name: trajectories[name] for name in (PLAN, LEARNED) if name in trajectories}
    )
    suffix = " (rejected policy)"
    tables = [
        replace(table, name=f"rejected-{table.name}", title=table.title + suffix, losers="")
        for table in rejected_sections.tables
    ]
    chart_groups = [
        group._replace(title=group.title + suffix) for group in rejected_sections.chart_groups
    ]
    files = {f"rejected-{name}": rows for name, rows in rejected_sections.files.items()}
    return ReportSections(
        [*sections.tables, *tables],
        [*sections.chart_groups, *chart_groups],
        {**sections.files, **files},
    )


def write_study_outputs(
    task: Task[Any],
    results: dict[str, Any],
    evaluation: FinalEvaluation,
    output_directory: OutputDirectory,
) -> None:
    """Write the results, exports and report. Add `details`, `exports` and notes to `results`."""
    results["notes"] = [*results["notes"], *evaluation.notes]
    # A first copy, in case a later step fails.
    write_atomically(output_directory.results, json.dumps(results, indent=1))
    recording, tables = None, {}
    if trajectories := truncate_to_shortest(evaluation.trajectories_by_controller):
        sections, scenario = (
            _build_report_sections(task, trajectories, summary.get_comparison_pair(results)),
            task.scenario,
        )
        encoded_tables = [TABLE_SCHEMA.encode(table) for table in sections.tables if table.rows]
        recordings = [
            recorded
            for controller_recordings in trajectories.values()
            for recorded in controller_recordings
        ]
        details = {"seed": results["seeds"][0], "sheets": encoded_tables}
        if truncated_durations_s := [
            recorded.duration_s for recorded in recordings if recorded.is_truncated
        ]:
            details["taped_s"] = min(truncated_durations_s)
        results["details"] = json.loads(json.dumps(details))
        tables = dict(sections.files)
        recording = {
            "format_version": results["format_version"],
            "map": serialize_road_map(scenario.network, scenario.programs),
            "scenes": pack_replay_scenes(trajectories),
            "panels": [serialize_chart_group(group) for group in sections.chart_groups],
        }
        write_atomically(
            output_directory.recording, gzip.compress(json.dumps(recording).encode(), 3)
        )
    tables = build_result_tables(results) | tables
    files = {
        f"{name}.csv": format_csv(rows) for name, rows in tables.items() if rows
    } | evaluation.files
    for name, text in files.items():
        write_atomically(output_directory.exports / name, text)
    results["exports"] = list(files)
    write_atomically(output_directory.results, json.dumps(results, indent=1))
    write_atomically(output_directory.report, render_report(results, recording))
