"""The tuned baselines of one scenario, their ranking, and the choice of a fallback."""

from collections.abc import Container, Iterable, Sequence
from statistics import fmean
from typing import Any

from rightofway.tasks.base.capabilities import HasRedundantBaselines
from rightofway.tasks.base.task import EpisodeResult, Task, create_baseline
from rightofway.tasks.base.task_spec import LEARNED

FIRST_VALIDATION_SEED = 2001
_TWIN_COST_PENALTY = 1.25  # factor on the cost of a baseline that has not run in SUMO


class BaselineRanking:
    """The baselines `names`. The constructor tunes them, and measures `costs` in the twin."""

    def __init__(self, task: Task[Any], names: Iterable[str]) -> None:
        self.controllers = {name: create_baseline(task, name) for name in names}
        # If twin costs count in the selection, baselines run on the same seeds as the policy.
        seeds = get_validation_seeds(
            task.validation_seed_count if task.spec.selection.twin_weight else 2
        )
        self.costs = {
            name: compute_mean_cost(task, task.create_evaluator(controller)(seeds, None))
            for name, controller in self.controllers.items()
        }
        self.update_ranking({})

    def update_ranking(self, sumo_costs: dict[str, float]) -> None:
        """Sort by `sumo_costs`, or for a baseline that is not in it, by its penalised twin cost."""
        self.ranking = sorted(
            self.controllers,
            key=lambda name: sumo_costs.get(name, _TWIN_COST_PENALTY * self.costs[name]),
        )

    @property
    def ranked_baselines(self) -> list[Any]:
        return [self.controllers[name] for name in self.ranking]

    def list_eligible(self, excluded: Container[str]) -> list[Any]:
        """Return the controllers whose names are not in `excluded`, best first."""
        return [self.controllers[name] for name in self.ranking if name not in excluded]


def filter_distinct_baselines(task: Task[Any], kinds: Iterable[str]) -> list[str]:
    """Return `kinds` without the baselines that duplicate the plan in the task's scenario."""
    if isinstance(task, HasRedundantBaselines):
        return [kind for kind in kinds if not task.duplicates_plan(kind)]
    return list(kinds)


def add_fallback(task: Task[Any], controller: Any, ranked_baselines: Sequence[Any]) -> Any:
    """Return `controller` with a fallback from `ranked_baselines`, if its kind is monitored."""
    monitored_kinds = task.spec.selection.monitored_baselines
    if controller.kind in monitored_kinds:
        ranked_baselines = [
            baseline for baseline in ranked_baselines if baseline.kind not in monitored_kinds
        ]
    elif controller.kind != LEARNED:
        return controller
    return task.with_fallback(controller, task.select_fallback(ranked_baselines))


def get_validation_seeds(count: int) -> list[int]:
    return list(range(FIRST_VALIDATION_SEED, FIRST_VALIDATION_SEED + count))


def compute_mean_cost(task: Task[Any], runs: Iterable[EpisodeResult]) -> float:
    return fmean(run.metrics[task.spec.objective] for run in runs)
