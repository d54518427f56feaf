"""The search for perturbations under which a controller is worse than its fallback."""

import json
import shutil
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from rightofway.assurance.falsifier import Counterexample, PerturbationSpace, search_counterexamples
from rightofway.cluster.local_pool import Pool
from rightofway.errors import InputError
from rightofway.reporting.filenames import FINDINGS_FILENAME
from rightofway.scenario.additionals import Outage
from rightofway.scenario.config import read_config
from rightofway.scenario.loader import Scenario, load_scenario
from rightofway.scenario.perturbation_files import write_perturbed_scenario
from rightofway.scenario.perturbations import Perturbation
from rightofway.storage.files import write_atomically
from rightofway.storage.schema import Schema
from rightofway.studies.baselines import BaselineRanking
from rightofway.studies.config import Settings
from rightofway.studies.output_directory import (
    FalsificationDirectory,
    find_unused_path,
    lock_directory,
)
from rightofway.studies.progress import Progress
from rightofway.tasks.api import ControllerSpec, load_controller
from rightofway.tasks.base.capabilities import SupportsFalsification
from rightofway.tasks.base.task import Task, submit_sumo_run
from rightofway.tasks.registry import choose_task

FINDINGS_VERSION = 1
CASE_SCHEMA = Schema(
    Perturbation,
    "kind",
    "level",
    "begin_s",
    "end_s",
    "entries",
    "factor",
    "others",
    "closed_lane",
    "outage",
)
FALSIFICATION_SEEDS = [4001, 4002, 4003]
LOSS_MARGIN = 0.05  # a controller loses when its cost is this much above its fallback's
_SEARCH_SHARE = 0.5


def falsify(
    scenario: str | Path,
    controller: ControllerSpec,
    out: str | Path | None = None,
    *,
    task: str | None = None,
    minutes: float = 1.0,
    seed: int = 0,
    seconds: float | None = None,
    scale: float = 1.0,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """Search the twin for cases in which `controller` loses to its fallback; confirm them in SUMO.

    The search runs the policy without its monitor, in order to find the policy's weaknesses. SUMO
    also runs it with the monitor. Each confirmed case is saved as a scenario under `out/cases`.

    Args:
        scenario: The path of a .sumocfg, or the name of a built-in scenario.
        controller: A baseline name, a controller file or a controller object. If it has no
            fallback, it is compared with the best baseline.
        out: The output directory. By default, a new one under `runs/`.
        task: The task. By default that of the controller, or else of the scenario.
        minutes: The wall time for the search and the confirmation.
        seed: The seed of the search.
        seconds: The duration to simulate. By default, the whole scenario.
        scale: The factor on the demand.
        overwrite: Whether to replace earlier cases in `out`.
        progress: Receives progress updates and messages. By default they are discarded.

    Returns:
        The content of `out/cases.json`.

    Raises:
        InputError: An argument is invalid, or the task or the controller cannot be falsified.
        WorkerError: A worker process exited.
    """
    progress, budget = progress or Progress(), Settings(minutes=minutes, seed=seed)
    loaded_scenario = load_scenario(scenario, seconds, scale)
    task_class = choose_task(loaded_scenario, task, [controller])
    loaded_controller, loaded_scenario, metric = (
        load_controller(controller, task_class.spec.name),
        task_class.prepare_scenario(loaded_scenario),
        task_class.spec.report.primary_metric.metric,
    )
    unperturbed_task = task_class(loaded_scenario, loaded_controller.config)
    if not isinstance(unperturbed_task, SupportsFalsification):
        raise InputError(
            f"falsify does not cover the {task_class.spec.name} task; try `evaluate --scale`"
        )
    space = PerturbationSpace(
        loaded_scenario, unperturbed_task.get_detector_lanes(loaded_controller)
    )
    config = loaded_scenario.config
    output_path = Path(out) if out else find_unused_path(config, f"{config.name}-cases")
    with lock_directory(output_path, config):
        output_directory = FalsificationDirectory(output_path, loaded_scenario.config, overwrite)

        progress.update_progress("Preparing the twin", 0.0, "the first run compiles it")
        perturbed_task = task_class(
            loaded_scenario, loaded_controller.config, space.list_closures()
        )
        monitored_controller = perturbed_task.prepare_controller(loaded_controller)
        fallback = unperturbed_task.resolve_fallback(
            monitored_controller
        ) or perturbed_task.select_fallback(
            BaselineRanking(perturbed_task, task_class.spec.baseline_names).ranked_baselines
        )
        monitored_controller = replace(monitored_controller, fallback=fallback)
        evaluators = (
            perturbed_task.create_evaluator(monitored_controller.without_fallback()),
            perturbed_task.create_evaluator(fallback),
        )
        progress.update_progress("Preparing the twin", 1.0)

        def compute_loss(case: Perturbation, seed: int) -> float:
            return _compute_relative_loss(
                *(evaluate([seed], case)[0].metrics[metric] for evaluate in evaluators)
            )

        start_s, budget_s = time.monotonic(), 60 * budget.minutes
        for trial_count, worst_by_kind in enumerate(
            search_counterexamples(space, compute_loss, np.random.default_rng(seed)), 1
        ):
            share = (time.monotonic() - start_s) / (budget_s * _SEARCH_SHARE)
            progress.update_progress(
                "Searching in the twin", min(share, 1.0), f"{trial_count} cases"
            )
            if share >= 1 and len(worst_by_kind) == len(space.kinds):
                break
        counterexamples = sorted(
            (
                counterexample
                for counterexample in worst_by_kind.values()
                if counterexample.loss > LOSS_MARGIN
            ),
            key=lambda counterexample: -counterexample.loss,
        )

        with tempfile.TemporaryDirectory() as temporary_directory:
            cases: list[dict[str, Any]] = []
            for index, counterexample in enumerate(counterexamples):
                progress.update_progress(
                    "Confirming in SUMO", index / len(counterexamples), counterexample.case.kind
                )
                # After the budget is spent, continue only until one case is confirmed.
                if time.monotonic() - start_s > budget_s and any(
                    entry["confirmed"] for entry in cases
                ):
                    cases.append(_serialize_counterexample(counterexample))
                else:
                    cases.append(
                        _confirm_in_sumo(
                            perturbed_task,
                            monitored_controller,
                            counterexample,
                            seed,
                            Path(temporary_directory, counterexample.case.kind),
                        )
                    )
            progress.update_progress("Confirming in SUMO", 1.0)
            output_directory.remove_previous_outputs()
            for entry in (entry for entry in cases if entry["confirmed"]):
                shutil.copytree(
                    Path(temporary_directory, entry["case"]["kind"]),
                    output_directory.cases / entry["case"]["kind"],
                )
                entry["scenario"] = (
                    f"{output_directory.cases.name}/{entry['case']['kind']}/scenario.sumocfg"
                )
        findings = {
            "format_version": FINDINGS_VERSION,
            "task": task_class.spec.name,
            "scenario": str(loaded_scenario.config.path),
            "folder": str(output_directory.path),
            "fallback": fallback.kind,
            "tried": trial_count,
            "seeds": FALSIFICATION_SEEDS,
            "cases": cases,
        }
        write_atomically(output_directory.findings, json.dumps(findings, indent=1))
    return findings


def read_perturbations(source: str | Path, scenario: Scenario) -> list[Perturbation]:
    """Return the confirmed cases in `source`: the output directory of `falsify`, or its JSON."""
    path = Path(source, FINDINGS_FILENAME) if Path(source).is_dir() else Path(source)
    try:
        findings = json.loads(path.read_bytes())
        if findings["format_version"] > FINDINGS_VERSION:
            raise InputError(f"{path}: from a later release; upgrade rightofway")
        cases = [_decode_case(entry["case"]) for entry in findings["cases"] if entry["confirmed"]]
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; give the --out of a falsify run") from None
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path}: damaged, or not a file that falsify wrote") from None
    known_ids = {None, *scenario.network.edge_ids, *scenario.network.lane_ids}
    for name in {name for case in cases for name in (*case.entries, case.closed_lane)} - known_ids:
        raise InputError(f"{path}: its cases belong to another network, which has {name!r}")
    if not cases:
        raise InputError(f"{path}: it holds no confirmed case")
    return cases


def _decode_case(stored: dict[str, Any]) -> Perturbation:
    numeric_keys = stored.keys() - {"entries", "outage", "kind", "closed_lane"}
    if not all(0 <= stored[key] < 1e9 for key in numeric_keys):
        raise ValueError(stored)
    outage = Outage(*stored["outage"]) if stored["outage"] else None
    return CASE_SCHEMA.decode(stored | {"entries": tuple(stored["entries"]), "outage": outage})


def _compute_relative_loss(policy_cost: float, fallback_cost: float) -> float:
    return (policy_cost - fallback_cost) / max(fallback_cost, 1.0)


def _serialize_counterexample(counterexample: Counterexample) -> dict[str, Any]:
    return {
        "case": CASE_SCHEMA.encode(counterexample.case),
        "description": counterexample.case.format_description(),
        "loss_in_twin": counterexample.loss,
        "confirmed": None,  # until SUMO has run it
    }


def _confirm_in_sumo(
    task: Task[Any],
    monitored_controller: Any,
    counterexample: Counterexample,
    seed: int,
    case_directory: Path,
) -> dict[str, Any]:
    config, pool = (
        read_config(
            write_perturbed_scenario(task.scenario, counterexample.case, seed, case_directory)
        ),
        Pool(),
    )
    controllers = {
        "guarded": monitored_controller,
        "policy": monitored_controller.without_fallback(),
        "fallback": monitored_controller.fallback,
    }
    with pool.cancel_on_error():
        futures_by_name = {
            name: [
                submit_sumo_run(task, pool, controller, seed, config=config)
                for seed in FALSIFICATION_SEEDS
            ]
            for name, controller in controllers.items()
        }
        costs = {
            name: [
                future.result().metrics[task.spec.report.primary_metric.metric]
                for future in futures
            ]
            for name, futures in futures_by_name.items()
        }
    losses = list(map(_compute_relative_loss, costs["policy"], costs["fallback"]))
    is_confirmed = fmean(losses) > LOSS_MARGIN and float(np.median(losses)) > 0
    return _serialize_counterexample(counterexample) | {
        "confirmed": is_confirmed,
        task.spec.report.primary_metric.metric: costs,
    }
