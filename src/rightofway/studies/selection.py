"""Selection among candidate controllers in SUMO, on seeds that no reported metric uses."""

import time
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from rightofway.cluster.local_pool import Pool
from rightofway.reporting.summary import format_faults
from rightofway.studies.progress import Progress
from rightofway.tasks.base.task import EpisodeResult, Task, submit_sumo_run
from rightofway.tasks.base.task_spec import LEARNED, PLAN

FIRST_SELECTION_SEED = 1001
# After each round, the highest ratio of a candidate's cost to the best that is not eliminated.
_ELIMINATION_RATIOS = 1.25, 1.1, 1.05, 1.03, 1.02, 1.0


class CandidateFaultLog:
    """The audit faults that disqualify candidates, by candidate name. The plan is exempt."""

    def __init__(self, on_fault: Callable[[], None] = lambda: None) -> None:
        self.counts: dict[str, dict[str, int]] = {}
        self._on_fault = on_fault

    def __contains__(self, name: object) -> bool:
        return name in self.counts

    def record_runs(self, name: str, runs: Iterable[EpisodeResult]) -> None:
        """Add the faults of `runs`, and call `on_fault` if there are any."""
        faults = sum((Counter(run.faults) for run in runs), Counter[str]())
        if faults and name != PLAN:
            self.counts[name] = dict(faults + Counter(self.counts.get(name, {})))
            self._on_fault()


class ModelSelection:
    """Each round runs the remaining candidates on one more seed, and eliminates the worst.

    A candidate's entry in `validation_costs` counts as `twin_weight` additional runs.
    `controllers` must include the plan, which wins if every other candidate has an audit fault.
    With `prefers_learned`, that is the only way in which it wins.
    """

    def __init__(
        self,
        task: Task[Any],
        controllers: dict[str, Any],
        validation_costs: dict[str, float],
        pool: Pool,
        faults: CandidateFaultLog,
        prefers_learned: bool = False,
    ) -> None:
        self._task, self._controllers, self._validation_costs, self._pool = (
            task,
            controllers,
            validation_costs,
            pool,
        )
        self._faults, self._prefers_learned = faults, prefers_learned
        self._runs: dict[str, list[EpisodeResult]] = {name: [] for name in controllers}

    def rank_candidates(self, deadline_s: float, progress: Progress) -> list[str]:
        """Return every candidate's name, the winner first and those with a fault last.

        The first round is always run. Later ones start only if they should end by `deadline_s`.
        """
        names, eliminated, pool = list(self._controllers), list[str](), self._pool
        for round_index, max_ratio in enumerate(_ELIMINATION_RATIOS):
            progress.update_progress(
                "Selecting in SUMO",
                round_index / len(_ELIMINATION_RATIOS),
                f"{len(names)} candidates",
            )
            start_s = time.monotonic()
            futures = [
                submit_sumo_run(
                    self._task, pool, self._controllers[name], FIRST_SELECTION_SEED + round_index
                )
                for name in names
            ]
            for name, future in zip(names, futures, strict=True):
                self._runs[name].append(future.result())
                self._faults.record_runs(name, [future.result()])
            batch_s = (time.monotonic() - start_s) / pool.count_batches(len(names))
            names.sort(key=self._get_sort_key)
            tier, best_cost = self._get_sort_key(names[0])
            survivor_count = sum(
                self._get_sort_key(name) <= (tier, best_cost * max_ratio) for name in names
            )
            names, eliminated = names[:survivor_count], names[survivor_count:] + eliminated
            if (
                len(names) <= 1
                or names[0] in self._faults
                or time.monotonic() + batch_s * pool.count_batches(len(names)) > deadline_s
            ):
                break
        # If every survivor has a fault, the fault-free candidate that was eliminated last wins.
        ranking = sorted(names + eliminated, key=self._get_tier)
        progress.update_progress("Selecting in SUMO", 1.0, ranking[0])
        return ranking

    def explain_loss(self, name: str, winner: str) -> str:
        """Return a clause that says why the candidate `name` lost to `winner`."""
        if name in self._faults:
            faults = format_faults(self._faults.counts[name])
            return f"the audit found faults before the final evaluation: {faults}"
        round_count = min(len(self._runs[name]), len(self._runs[winner]))
        _, label, unit, format_spec, *_ = self._task.spec.report.cost_metric
        reason = (
            f"it lost the selection to {winner}, with an estimated {label} of "
            f"{self.estimate_cost(name, round_count):{format_spec}} {unit} against "
            f"{self.estimate_cost(winner, round_count):{format_spec}} {unit}"
        )
        if winner == PLAN and (min_gain := self._task.spec.selection.min_gain):
            reason += f", where a controller must beat the plan by {min_gain:.0%}"
        return reason

    def get_costs(self) -> dict[str, list[float]]:
        """Return each candidate's costs, on consecutive seeds from `FIRST_SELECTION_SEED`."""
        objective = self._task.spec.objective
        return {name: [run.metrics[objective] for run in runs] for name, runs in self._runs.items()}

    def estimate_cost(self, name: str, round_count: int | None = None) -> float:
        """Return the weighted mean of the validation cost and the first `round_count` runs."""
        costs, twin_weight = (
            self.get_costs()[name][:round_count],
            self._task.spec.selection.twin_weight,
        )
        return (sum(costs) + twin_weight * self._validation_costs[name]) / (
            len(costs) + twin_weight
        )

    def _get_tier(self, name: str) -> tuple[bool, bool]:
        """A candidate in a lower tier ranks first, whatever its cost."""
        is_deprioritized = self._prefers_learned and self._controllers[name].kind != LEARNED
        return name in self._faults, is_deprioritized

    def _get_sort_key(self, name: str) -> tuple[tuple[bool, bool], float]:
        discount = self._task.spec.selection.min_gain if name == PLAN else 0.0
        return self._get_tier(name), self.estimate_cost(name) * (1 - discount)
