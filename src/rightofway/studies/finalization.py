"""Turn the result of a training into a verdict, a delivered controller and `results.json`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any

from rightofway.cluster.local_pool import Pool
from rightofway.errors import RightOfWayError
from rightofway.reporting.filenames import get_rejected_filename
from rightofway.reporting.summary import format_faults
from rightofway.reporting.verdict import recommend_controller
from rightofway.studies.baselines import add_fallback, filter_distinct_baselines
from rightofway.studies.evaluation import FINAL_SEEDS, tabulate_results
from rightofway.studies.final_evaluation import (
    build_final_evaluation,
    run_final_evaluation,
    write_study_outputs,
)
from rightofway.studies.output_directory import (
    OutputDirectory,
)
from rightofway.studies.progress import Progress
from rightofway.studies.results import RESULTS_VERSION
from rightofway.studies.selection import CandidateFaultLog
from rightofway.tasks.base.task import EpisodeResult, Task, create_baseline
from rightofway.tasks.base.task_spec import PLAN

_VERSIONED_PACKAGES = "rightofway", "eclipse-sumo", "numba", "jax"


@dataclass(frozen=True)
class Trained:
    """The result of `train`.

    Attributes:
        controller: The winner of the selection, with its fallback.
        folder: The paths of the run's output files.
        record: The settings, learning curve and selection, under their keys in `results.json`.
        comparison_baselines: The best baseline and the fallback, as tuned, by kind.
        baselines: All tuned baselines, best first.
        rejected: The controllers that lost the selection, by kind.
    """

    controller: Any
    folder: OutputDirectory
    record: dict[str, Any]
    comparison_baselines: dict[str, Any]
    baselines: Sequence[Any] = ()
    rejected: dict[str, Any] = field(default_factory=dict)


def finalize_study(
    scenario_argument: str,
    task: Task[Any],
    trained: Trained,
    pool: Pool,
    progress: Progress,
    seeds: Iterable[int] = FINAL_SEEDS,
) -> dict[str, Any]:
    """Evaluate the selection's winner, save the recommended controller, and write the results.

    `scenario_argument` is the scenario's name or path as the user passed it.
    """
    output_directory, candidate, seeds = trained.folder, trained.controller.kind, list(seeds)
    controllers = {
        name: create_baseline(task, name)
        for name in filter_distinct_baselines(task, task.spec.comparison.study_baselines)
    }
    controllers |= trained.comparison_baselines | {candidate: trained.controller} | trained.rejected
    record: dict[str, Any] = {"rejected": {}} | trained.record | {"candidate": candidate}
    status = (
        f"{output_directory.controller} holds the selection's winner, which has no verdict yet."
    )
    try:
        runs = run_final_evaluation(
            task, controllers, candidate, pool, output_directory.sumo_outputs, progress, seeds
        )
        recommendation = recommend_controller(tabulate_results(task, runs, "sumo", seeds) | record)
        note = _describe_faulty_fallback(trained.controller, runs)
        if note and recommendation.selected == candidate:
            # The plan is the only substitute, so the final seeds do not choose a fallback.
            controllers[candidate] = add_fallback(
                task, trained.controller.without_fallback(), [controllers[PLAN]]
            )
            output_directory.save_controllers(controllers[candidate])
            record["notes"] = [*record["notes"], note]
            record["selection"] = record["selection"] | {"fallback": PLAN}
            progress.show_message(note)
            changed_controllers = {candidate: controllers[candidate]}
            runs |= run_final_evaluation(
                task,
                changed_controllers,
                candidate,
                pool,
                output_directory.sumo_outputs,
                progress,
                seeds,
            )
            recommendation = recommend_controller(
                tabulate_results(task, runs, "sumo", seeds) | record
            )
        record["delivered"] = recommendation.selected
        if recommendation.selected != candidate:
            output_directory.save_controllers(
                controllers[recommendation.selected], {candidate: controllers[candidate]}
            )
            record["rejected"] = record["rejected"] | {
                candidate: {
                    "file": get_rejected_filename(candidate),
                    "stage": "evaluation",
                    "reason": recommendation.veto_reason,
                }
            }
        status = (
            f"{recommendation.verdict} "
            f"{output_directory.controller} holds {recommendation.selected}."
        )
        evaluation = build_final_evaluation(
            task, controllers, runs, trained.baselines, progress, seeds
        )
        results = {
            "format_version": RESULTS_VERSION,
            "name": task.scenario.config.name,
            "given": scenario_argument,
            **evaluation.results,
            **record,
            "folder": str(output_directory.destination),
            "versions": {name: version(name) for name in _VERSIONED_PACKAGES},
        }
        write_study_outputs(task, results, evaluation, output_directory)
    except (KeyboardInterrupt, RightOfWayError):
        progress.show_message(f"Stopped. {status}")
        raise
    return results


def _describe_faulty_fallback(controller: Any, runs: dict[str, list[EpisodeResult]]) -> str:
    """Return a note if the fallback of `controller` has an audit fault in `runs`, or else ""."""
    if not controller.fallback:
        return ""
    name, faults = controller.fallback.kind, CandidateFaultLog()
    faults.record_runs(name, runs.get(name, []))
    if name not in faults:
        return ""
    return (
        f"The selected fallback, {name}, fails the audit with "
        f"{format_faults(faults.counts[name])}, so {controller.kind} was evaluated again with the "
        "plan as its fallback."
    )
