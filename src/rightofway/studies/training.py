"""A training run within a budget, with validation, checkpoints and the selection in SUMO."""

import math
import time
from contextlib import closing
from itertools import zip_longest
from statistics import geometric_mean
from typing import Any

from rightofway.cluster.local_pool import Pool
from rightofway.reporting.filenames import get_rejected_filename
from rightofway.storage.files import write_atomically
from rightofway.studies.baselines import (
    BaselineRanking,
    add_fallback,
    compute_mean_cost,
    filter_distinct_baselines,
    get_validation_seeds,
)
from rightofway.studies.checkpoint import Candidate, Checkpoint, InputDigests
from rightofway.studies.config import Settings
from rightofway.studies.learning_curves import CurveLogger
from rightofway.studies.output_directory import OutputDirectory
from rightofway.studies.progress import Progress
from rightofway.studies.selection import FIRST_SELECTION_SEED, CandidateFaultLog, ModelSelection
from rightofway.tasks.base.task import EpisodeResult, Task, create_baseline, submit_sumo_run
from rightofway.tasks.base.task_spec import LEARNED, PLAN

_VALIDATION_COUNTS = {"twin": 10, "sumo": 4, "carla": 4}  # per training run, by engine
_MAX_VALIDATION_SHARE = 0.12  # of the training time, under a time budget
_CURVE_ROW_COUNT = 100
_CHECKPOINT_INTERVAL_S = 30.0  # the longest time between checkpoints, plus one iteration
_FINALIST_COUNT = 3
_MIN_CANDIDATE_COUNT = 3  # the best learned policy, the plan and the best other baseline
_SELECTION_RUN_COUNT = 16
_DEFAULT_SELECTION_SHARE, _MAX_SELECTION_SHARE = 0.25, 0.6
_SUMO_STARTUP_S = 0.5


class TrainingRun:
    """Tunes the baselines, trains the policy, and selects the winner in SUMO.

    Until the selection ends, the controller file holds a provisional controller: the best of
    `candidates`, which are the validated snapshots of the policy.
    """

    def __init__(
        self,
        task: Task[Any],
        settings: Settings,
        input_digests: InputDigests,
        output_directory: OutputDirectory,
        pool: Pool,
        progress: Progress,
    ) -> None:
        self.candidates: list[Candidate] = []
        self.comparison_baselines: dict[str, Any] = {}
        self.ranked_baselines: list[Any] = []  # best first
        self.rejected: dict[str, Any] = {}  # the best learned policy, if it lost the selection
        self._faults = CandidateFaultLog(self._replace_faulty_provisional)
        self._provisional_names: list[str] = []  # the controller on disk, and its fallback
        self._task, self._settings, self._output_directory = task, settings, output_directory
        self._pool, self._progress, self._validation_s = pool, progress, 0.0
        self._input_digests = input_digests

    def run(self, checkpoint: Checkpoint | None) -> tuple[Any, dict[str, Any]]:
        """Return the winner and a record of the run. The budget excludes compiling the twin."""
        settings, task = self._settings, self._task
        self._progress.update_progress("Preparing the twin", 0.0, "the first run compiles it")
        self._trainer = task.create_trainer(settings, self._pool)
        for note in self._trainer.notes:
            self._progress.show_message(note)
        self._curve_logger = CurveLogger(
            self._output_directory, checkpoint.curve if checkpoint else []
        )
        with closing(self._trainer), closing(self._curve_logger):
            self._measure_episode_s()  # a warm-up, which compiles the evaluation kernels
            self._progress.update_progress("Preparing the twin", 1.0)
            self._start_s = self._saved_s = time.monotonic() - (
                checkpoint.wall_s if checkpoint else 0.0
            )
            budget_s = math.inf if settings.steps else 60 * settings.minutes
            selection_s, max_candidate_count = self._plan_selection(budget_s)
            baseline_names = (
                task.spec.comparison.default_baselines
                if settings.no_fallback
                else task.spec.baseline_names
            )
            self._progress.update_progress("Tuning the classical controllers", 0.0)
            self._baselines = BaselineRanking(task, filter_distinct_baselines(task, baseline_names))
            self._progress.update_progress("Tuning the classical controllers", 1.0)
            if checkpoint:
                self._trainer.load_state_dict(checkpoint.trainer_state)
                self.candidates.append(checkpoint.best)
                self._provisional_names = [_format_candidate_name(checkpoint.best)]
            self._train_policy(budget_s - selection_s)
        return self._select_controller(self._start_s + budget_s, max_candidate_count)

    def _select_controller(
        self, deadline_s: float, max_candidate_count: int | None
    ) -> tuple[Any, dict[str, Any]]:
        """Rank the candidates in SUMO, save the winner, and return it with the run's record."""
        baselines, controllers = (
            self._baselines,
            dict(self._list_selection_candidates()[:max_candidate_count]),
        )
        validation_costs = baselines.costs | {
            _format_candidate_name(candidate): candidate.cost for candidate in self.candidates
        }
        task, no_fallback = self._task, self._settings.no_fallback
        selection = ModelSelection(
            task,
            controllers,
            validation_costs,
            self._pool,
            self._faults,
            prefers_learned=no_fallback,
        )
        ranking = selection.rank_candidates(deadline_s, self._progress)
        winner, best_learned = (
            ranking[0],
            next(name for name in ranking if controllers[name].kind == LEARNED),
        )
        baselines.update_ranking({name: selection.estimate_cost(name, 1) for name in controllers})
        controller, rejections = (
            self._add_audited_fallback(controllers[winner], set(controllers)),
            {},
        )
        if winner != best_learned:
            self.rejected = {LEARNED: self._add_fallback(controllers[best_learned])}
            rejections[LEARNED] = {
                "file": get_rejected_filename(LEARNED),
                "stage": "selection",
                "reason": selection.explain_loss(best_learned, winner),
            }
        self._output_directory.save_controllers(controller, self.rejected)
        if self.rejected:
            self._progress.show_message(f"No learned policy beat {winner} in the selection.")
        elif winner == f"{LEARNED} at step 0":
            self._progress.show_message("Training did not improve on its starting policy.")
        self.ranked_baselines = baselines.ranked_baselines
        best_baseline = baselines.list_eligible(self._faults)[0].kind
        fallback = controller.fallback and controller.fallback.kind
        self.comparison_baselines = {
            name: baselines.controllers[name] for name in (best_baseline, fallback) if name
        }
        cost_metric = task.spec.report.cost_metric.metric
        return controller, {
            "delivered": controller.kind,
            "rejected": rejections,
            "trainer": self._trainer.name,
            "notes": list(self._trainer.notes),
            "settings": self._settings.as_dict(),
            "training": [row for row in self._curve_logger.rows if cost_metric in row],
            "selection": {
                "winner": winner,
                "best_classical": best_baseline,
                "fallback": fallback,
                "first_seed": FIRST_SELECTION_SEED,
                "faults": self._faults.counts,
                cost_metric: selection.get_costs(),
            },
        }

    def _add_fallback(self, controller: Any) -> Any:
        """Return `controller` with the best fallback that has no known audit fault."""
        if self._settings.no_fallback:
            return controller
        return add_fallback(self._task, controller, self._baselines.list_eligible(self._faults))

    def _add_audited_fallback(self, controller: Any, audited: set[str]) -> Any:
        """As `_add_fallback`, but a fallback that is not in `audited` is first run in SUMO."""
        while True:
            monitored = self._add_fallback(controller)
            if not monitored.fallback or (name := monitored.fallback.kind) in audited:
                return monitored
            run = submit_sumo_run(
                self._task, self._pool, self._baselines.controllers[name], FIRST_SELECTION_SEED
            )
            self._faults.record_runs(name, [run.result()])
            audited = audited | {name}

    def _save_provisional(self) -> None:
        """Write the best candidate so far that has no known fault, or else the plan."""
        if (
            self.candidates
            and (name := _format_candidate_name(best := self._get_best_candidate()))
            not in self._faults
        ):
            controller = self._add_fallback(best.controller)
        else:
            name, controller = PLAN, self._baselines.controllers[PLAN]
        self._output_directory.save_controllers(controller)
        self._provisional_names = [
            name,
            *([controller.fallback.kind] if controller.fallback else []),
        ]

    def _replace_faulty_provisional(self) -> None:
        if any(name in self._faults for name in self._provisional_names):
            self._save_provisional()

    def _plan_selection(self, budget_s: float) -> tuple[float, int | None]:
        """Return the time to reserve for the selection, and the maximum candidate count.

        Shortened episodes would favour a controller that only postpones congestion. So where SUMO
        is slow the candidate count is reduced instead, though never below `_MIN_CANDIDATE_COUNT`.
        """
        run_s = (
            self._measure_episode_s() * self._task.spec.selection.sumo_slowdown + _SUMO_STARTUP_S
        )
        run_count = (
            _SELECTION_RUN_COUNT // 2 if self._settings.no_fallback else _SELECTION_RUN_COUNT
        )
        first_round_s = run_s * self._pool.count_batches(_MIN_CANDIDATE_COUNT)
        selection_s = min(
            run_s * self._pool.count_batches(run_count),
            max(_DEFAULT_SELECTION_SHARE * budget_s, first_round_s),
        )
        max_candidate_count = max(
            int(selection_s / run_s * self._pool.worker_count * 0.6), _MIN_CANDIDATE_COUNT
        )
        return min(
            selection_s, _MAX_SELECTION_SHARE * budget_s
        ), None if self._settings.steps else max_candidate_count

    def _measure_episode_s(self) -> float:
        evaluate = self._task.create_evaluator(
            create_baseline(self._task, self._task.spec.selection.timing_baseline)
        )
        start_s = time.monotonic()
        evaluate([0], None)
        return time.monotonic() - start_s

    def _list_selection_candidates(self) -> list[tuple[str, Any]]:
        """Return the best learned policy, the plan, and then the other candidates, best first."""
        # SUMO is not always deterministic, so under `steps` it must not break a near tie.
        finalist_count = 1 if self._settings.steps else _FINALIST_COUNT
        best = sorted(self.candidates, key=self._get_sort_key)[:finalist_count]
        learned = [(_format_candidate_name(candidate), candidate.controller) for candidate in best]
        ranking, names = self._baselines.ranking, [PLAN]
        if not self._settings.no_fallback:
            study_baselines = filter_distinct_baselines(
                self._task, self._task.spec.comparison.study_baselines
            )
            names += [ranking[0], *study_baselines, *ranking[:_FINALIST_COUNT]]
        baselines = [(name, self._baselines.controllers[name]) for name in dict.fromkeys(names)]
        remaining = [
            entry for pair in zip_longest(baselines[1:], learned[1:]) for entry in pair if entry
        ]
        return [learned[0], baselines[0], *remaining]

    def _train_policy(self, budget_s: float) -> None:
        trainer, steps, engine = self._trainer, self._settings.steps, self._settings.engine
        description = f"Training in {'the twin' if engine == 'twin' else engine.upper()}"
        self._progress.update_progress(description, 0.0)

        def get_budget_share() -> float:
            return min(trainer.steps / steps if steps else self._get_elapsed_s() / budget_s, 1.0)

        if not self.candidates:
            self._validate_policy()
        write_atomically(self._output_directory.config, self._settings.as_toml())
        share = get_budget_share()
        while share < 1:
            self._progress.update_progress(description, share, self._format_best_cost())
            self._curve_logger.accumulate_metrics(trainer.train_iteration(share))
            previous_share, share = share, get_budget_share()
            has_validation_time = (
                steps or self._validation_s < _MAX_VALIDATION_SHARE * share * budget_s
            )
            is_due = int(share * _VALIDATION_COUNTS[engine]) > int(
                previous_share * _VALIDATION_COUNTS[engine]
            )
            if is_due and (has_validation_time or share == 1):
                self._validate_policy()
            elif int(share * _CURVE_ROW_COUNT) > int(previous_share * _CURVE_ROW_COUNT):
                self._curve_logger.add_row(trainer.steps, self._get_elapsed_s())
            if time.monotonic() - self._saved_s > _CHECKPOINT_INTERVAL_S:
                self._save_checkpoint()
        self._progress.update_progress(description, 1.0, self._format_best_cost())

    def _validate_policy(self) -> None:
        """Measure the current policy's cost, add it to `candidates`, and save a checkpoint."""
        controller, steps = self._trainer.get_controller(), self._trainer.steps
        start_s = time.monotonic()
        cost, runs = self._measure_cost(controller)
        self._validation_s += time.monotonic() - start_s
        self.candidates.append(candidate := Candidate(controller, steps, cost))
        self._faults.record_runs(_format_candidate_name(candidate), runs)
        if self._get_best_candidate() is candidate:
            self._save_provisional()
        self._curve_logger.accumulate_metrics({self._task.spec.report.cost_metric.metric: cost})
        self._curve_logger.add_row(steps, self._get_elapsed_s())
        self._save_checkpoint()

    def _save_checkpoint(self) -> None:
        checkpoint = Checkpoint(
            self._get_best_candidate(),
            self._get_elapsed_s(),
            self._curve_logger.rows,
            self._trainer.state_dict(),
            self._input_digests,
        )
        checkpoint.save(self._output_directory.checkpoint, self._task)
        self._curve_logger.write_csv()
        self._saved_s = time.monotonic()

    def _measure_cost(self, controller: Any) -> tuple[float, list[EpisodeResult]]:
        """Return the validation cost, and the SUMO runs, if any, that measured it.

        With perturbations it is a geometric mean, in which the unperturbed scenario has weight 0.5.
        """
        task = self._task
        if self._settings.engine == "twin":
            evaluate, seeds = (
                task.create_evaluator(controller),
                get_validation_seeds(task.validation_seed_count),
            )
            nominal_cost = compute_mean_cost(task, evaluate(seeds, None))
            perturbed_costs = [
                compute_mean_cost(task, evaluate(seeds[: len(seeds) // 2], case))
                for case in task.cases
            ]
            return (
                math.sqrt(nominal_cost * geometric_mean(perturbed_costs))
                if perturbed_costs
                else nominal_cost
            ), []
        futures = [
            submit_sumo_run(task, self._pool, controller, seed) for seed in get_validation_seeds(2)
        ]
        runs = [future.result() for future in futures]
        return compute_mean_cost(task, runs), runs

    def _format_best_cost(self) -> str:
        cost_metric = self._task.spec.report.cost_metric
        cost = self._get_best_candidate().cost
        return f"{cost_metric.label} {cost:{cost_metric.format_spec}} {cost_metric.unit}"

    def _get_best_candidate(self) -> Candidate:
        return min(self.candidates, key=self._get_sort_key)

    def _get_sort_key(self, candidate: Candidate) -> tuple[bool, float]:
        return _format_candidate_name(candidate) in self._faults, candidate.cost

    def _get_elapsed_s(self) -> float:
        return time.monotonic() - self._start_s


def _format_candidate_name(candidate: Candidate) -> str:
    return f"{LEARNED} at step {candidate.steps}"
