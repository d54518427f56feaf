"""Searches for the perturbations under which a controller loses most against its fallback."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from statistics import fmean

import numpy as np

from rightofway.jit.records import Array
from rightofway.scenario.additionals import OUTAGE_KINDS, Outage
from rightofway.scenario.loader import Scenario
from rightofway.scenario.perturbations import CLOSURE_S, Perturbation, get_entry_edges

_PARAMETER_COUNT = 6  # numbers in [0, 1] that select a perturbation of one kind
_LEVEL_RANGE = 0.1, 2.5  # demand factor of a `level` perturbation
_BACKGROUND_LEVEL_RANGE = 0.6, 1.25  # demand factor during a surge, closure or outage
_EXPLORATION_ROUNDS, _MUTATION_STD = 3, 0.15
_MIN_CLOSURE_LENGTH_M = 30.0


@dataclass(frozen=True)
class Counterexample:
    case: Perturbation
    parameters: Array
    losses: list[float]  # one per seed evaluated

    @property
    def loss(self) -> float:
        return fmean(self.losses)


class PerturbationSpace:
    """Maps parameters to perturbations. `lanes` have detectors, and may be closed."""

    def __init__(self, scenario: Scenario, lanes: Sequence[int]) -> None:
        network, self._config = scenario.network, scenario.config
        entries, self._trip_counts = np.unique(get_entry_edges(scenario.demand), return_counts=True)
        self._entry_ids = np.array(network.edge_ids)[entries]
        entry_points = network.points[
            network.lanes["first_point"][network.edges["first_lane"][entries]]
        ]
        self._bearings = np.arctan2(*(entry_points - network.points.mean(0)).T) / (2 * np.pi)
        used_lanes = [
            lane for lane in lanes if network.lanes["edge"][lane] in scenario.demand.route_edges
        ]
        self._detector_lane_ids = [network.lane_ids[lane] for lane in used_lanes]
        self._closable_lane_ids = [
            network.lane_ids[lane]
            for lane in used_lanes
            if network.lanes["length_m"][lane] >= _MIN_CLOSURE_LENGTH_M
        ]
        self.kinds: dict[str, Callable[[Array], Perturbation]] = {
            "level": self._create_level,
            "direction": self._create_direction,
            "surge": self._create_surge,
        }
        self.kinds |= {"closure": self._create_closure} if self._closable_lane_ids else {}
        self.kinds |= {"detector": self._create_outage} if self._detector_lane_ids else {}

    def list_closures(self) -> list[Perturbation]:
        """Return every possible closure, which a `Twin` needs at construction."""
        return [Perturbation(kind="closure", closed_lane=lane) for lane in self._closable_lane_ids]

    def _create_level(self, parameters: Array) -> Perturbation:
        return Perturbation(kind="level", level=_interpolate_range(_LEVEL_RANGE, parameters[0]))

    def _create_direction(self, parameters: Array) -> Perturbation:
        return Perturbation(
            kind="direction",
            begin_s=self._config.begin_s,
            end_s=self._config.end_s,
            entries=self._select_entries(parameters[0], parameters[1] / 2),
            factor=_interpolate_range((1, 2.5), parameters[2]),
            others=_interpolate_range((0.05, 1), parameters[3]),
        )

    def _create_surge(self, parameters: Array) -> Perturbation:
        case = self._create_interval(
            "surge", parameters, _interpolate_range((120, 600), parameters[3])
        )
        entries = self._select_entries(parameters[2], parameters[4])
        return replace(case, entries=entries, factor=_interpolate_range((1.5, 4), parameters[5]))

    def _create_closure(self, parameters: Array) -> Perturbation:
        case = self._create_interval("closure", parameters, CLOSURE_S)
        return replace(case, closed_lane=_select_choice(self._closable_lane_ids, parameters[2]))

    def _create_outage(self, parameters: Array) -> Perturbation:
        case = self._create_interval(
            "detector", parameters, _interpolate_range((300, 3600), parameters[3])
        )
        lane = _select_choice(self._detector_lane_ids, parameters[2])
        kind = _select_choice(OUTAGE_KINDS, parameters[4])
        return replace(case, outage=Outage(lane, kind, case.begin_s, case.end_s))

    def _create_interval(self, kind: str, parameters: Array, duration_s: float) -> Perturbation:
        first_s, last_s = self._config.begin_s, self._config.end_s
        begin_s = float(
            round(first_s + parameters[1] * max(last_s - first_s - duration_s, 0) * 0.8)
        )
        level = _interpolate_range(_BACKGROUND_LEVEL_RANGE, parameters[0])
        return Perturbation(
            kind=kind, level=level, begin_s=begin_s, end_s=begin_s + round(duration_s)
        )

    def _select_entries(self, bearing: float, share: float) -> tuple[str, ...]:
        """Return the entry edges nearest `bearing`, which have about `share` of the trips."""
        order = np.abs((self._bearings - bearing + 0.5) % 1 - 0.5).argsort(kind="stable")
        count = 1 + np.searchsorted(
            self._trip_counts[order].cumsum(), share * self._trip_counts.sum()
        )
        return tuple(self._entry_ids[order[:count]].tolist())


def search_counterexamples(
    space: PerturbationSpace,
    compute_loss: Callable[[Perturbation, int], float],
    rng: np.random.Generator,
) -> Iterator[dict[str, Counterexample]]:
    """Yield the worst counterexample of each kind after every trial, without end.

    `compute_loss` takes a perturbation and a seed. Parameters are sampled uniformly, or near the
    worst of their kind. The loss is noisy, so a new worst case must hold over a second seed.
    """
    worst: dict[str, Counterexample] = {}
    for trial, kind in enumerate(cycle(space.kinds)):
        parameters = rng.random(_PARAMETER_COUNT)
        if trial >= _EXPLORATION_ROUNDS * len(space.kinds) and rng.random() < 0.5:
            parameters = (
                worst[kind].parameters + rng.normal(0, _MUTATION_STD, _PARAMETER_COUNT)
            ).clip(0, 1)
        candidate = Counterexample(space.kinds[kind](parameters), parameters, [])
        for seed in rng.integers(1 << 20, 1 << 31, 2).tolist():
            candidate.losses.append(compute_loss(candidate.case, seed))
            if kind in worst and candidate.loss <= worst[kind].loss:
                break
        else:
            worst[kind] = candidate
        yield worst


def _interpolate_range(bounds: tuple[float, float], fraction: float) -> float:
    """Interpolate geometrically within `bounds`, for `fraction` in [0, 1]."""
    return round(float(bounds[0] * (bounds[1] / bounds[0]) ** fraction), 2)


def _select_choice(choices: Sequence[str], fraction: float) -> str:
    return choices[min(int(fraction * len(choices)), len(choices) - 1)]
