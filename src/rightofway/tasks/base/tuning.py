"""Tunes the parameters of any task's baseline controllers in the twin, and caches the result."""

import hashlib
import json
import math
from collections.abc import Callable, Iterable, Mapping
from statistics import fmean
from typing import Any

import numpy as np

from rightofway.jit.records import Array
from rightofway.scenario.loader import Scenario, compute_fingerprint
from rightofway.storage.cache import read_cache_entry, write_cache_entry

type ParameterValues = dict[str, float]
type ParameterRanges = Mapping[str, tuple[float, float]]

FIRST_TUNING_SEED = 3001
_GENERATION_COUNT, _PAIR_COUNT = 4, 4  # of the cross-entropy search
_RELATIVE_STD = 0.1  # of its samples, as a fraction of each parameter's range


class Tuner[Candidate]:
    """Minimises `compute_costs(candidate, seeds)`, which returns one cost for each seed.

    Every search is deterministic, and compares its candidates on common seeds.
    """

    def __init__(self, compute_costs: Callable[[Candidate, list[int]], list[float]]) -> None:
        self._compute_costs = compute_costs

    def select_best(
        self,
        candidates: Iterable[Candidate],
        seed_indices: range = range(2),
        stop_ratio: float = math.inf,
    ) -> Candidate:
        """Return the candidate with the lowest mean cost, or the first of them in a tie.

        Args:
            candidates: Evaluated lazily, in order.
            seed_indices: The seeds to use, counted from `FIRST_TUNING_SEED`.
            stop_ratio: Stop once two consecutive costs exceed the lowest by this factor.
        """
        evaluated, costs = [], []
        for candidate in candidates:
            evaluated.append(candidate)
            costs.append(fmean(self._evaluate_candidate(candidate, seed_indices)))
            if min(costs[-2:]) > stop_ratio * min(costs):
                break
        return evaluated[costs.index(min(costs))]

    def run_successive_halving(
        self: "Tuner[ParameterValues]",
        defaults: ParameterValues,
        ranges: ParameterRanges,
        candidate_count: int,
        seed_count: int,
    ) -> ParameterValues:
        """Search a few parameters. Each round keeps the better half, and doubles its seeds.

        Args:
            defaults: The first candidate, and the values of the parameters not in `ranges`.
            ranges: The bounds of a Sobol sample, which supplies the other candidates.
            candidate_count: Rounded down to a power of two.
            seed_count: The seeds for each candidate in the first round.
        """
        from scipy.stats import qmc  # slow to import, and only an uncached tuning needs it

        low, high = np.array(list(ranges.values())).T
        points = qmc.Sobol(len(ranges), seed=0).random_base2(int(np.log2(candidate_count)))[1:]
        samples = (low + points * (high - low)).round(2)
        candidates = [defaults, *(_override_values(defaults, ranges, row) for row in samples)]
        survivors: list[tuple[ParameterValues, list[float]]] = [(item, []) for item in candidates]
        seed_indices = range(seed_count)
        while len(survivors) > 1:
            for candidate, costs in survivors:
                costs.extend(self._evaluate_candidate(candidate, seed_indices))
            survivors = sorted(survivors, key=lambda item: fmean(item[1]))[: len(survivors) // 2]
            seed_indices = range(seed_indices.stop, 2 * seed_indices.stop)
        return survivors[0][0]

    def run_cross_entropy(
        self: "Tuner[ParameterValues]", defaults: ParameterValues, ranges: ParameterRanges
    ) -> ParameterValues:
        """Search many parameters, by moving to the mean of the better half of each generation.

        Each generation has its own seed, against overfitting.

        Args:
            defaults: The initial mean. It is returned unless the final mean beats it on new seeds.
            ranges: The bounds of the parameters to search.
        """
        rng, (low, high) = np.random.default_rng(0), np.array(list(ranges.values())).T
        mean = np.array([defaults[name] for name in ranges])
        for generation in range(_GENERATION_COUNT):
            noise = _RELATIVE_STD * (high - low) * rng.standard_normal((_PAIR_COUNT, len(mean)))
            samples = np.clip(mean + np.r_[noise, -noise], low, high)
            candidates = [_override_values(defaults, ranges, row) for row in samples.round(3)]
            costs = [self._evaluate_candidate(item, [generation])[0] for item in candidates]
            mean = samples[np.argsort(costs)[:_PAIR_COUNT]].mean(0)
        finalists = defaults, _override_values(defaults, ranges, mean.round(3))
        return self.select_best(finalists, range(_GENERATION_COUNT, _GENERATION_COUNT + 3))

    def _evaluate_candidate(self, candidate: Candidate, seed_indices: Iterable[int]) -> list[float]:
        return self._compute_costs(candidate, [FIRST_TUNING_SEED + index for index in seed_indices])


def _override_values(
    defaults: ParameterValues, names: Iterable[str], values: Array
) -> ParameterValues:
    return defaults | dict(zip(names, values.tolist(), strict=True))


def load_or_compute(scenario: Scenario, task: str, key: object, tune: Callable[[], Any]) -> Any:
    """Return the result of `tune`, cached on disk by scenario, package source, `task` and `key`."""
    name = hashlib.sha256(
        repr((compute_fingerprint(scenario.config), task, key)).encode()
    ).hexdigest()[:32]
    if (content := read_cache_entry("tunings", name)) is None:
        write_cache_entry("tunings", name, content := json.dumps(tune()).encode())
    return json.loads(content)
