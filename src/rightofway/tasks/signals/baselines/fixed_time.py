"""Fixed-time plans from turning counts: a common cycle, Webster's method, and a green wave."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from scipy.optimize import linprog
from scipy.sparse import block_diag, coo_array

from rightofway.jit.records import NONE, Array
from rightofway.tasks.signals.runtime.signal_system import SignalSystem
from rightofway.tasks.signals.timing.rules import SignalRules, get_aspect_level
from rightofway.tasks.signals.timing.timing_plan import Cycle, TimingPlan

SATURATION_VEH_H = 1800.0
MAX_CYCLE_S = 120.0
_PERMITTED_CAPACITY_SHARE = 0.5  # of a protected green
_MAX_FLOW_RATIO = 0.95  # Webster's formula diverges at 1
_MAX_PLATOON_DISTANCE_M, _MIN_PLATOON_VEH_H = 1000.0, 10.0
_CRUISE_SHARE = 0.85  # of the speed limit, for a platoon that starts from a queue
_SWEEP_COUNT = 20


class _Stages:
    """One signal's stages, in the order of its program."""

    def __init__(self, signal_rules: SignalRules) -> None:
        self.states = signal_rules.cycle_stages
        changes = list(pairwise([self.states[-1], *self.states]))
        self.transitions_s = np.ceil([signal_rules.get_transition_s(*change) for change in changes])
        self.min_duration_s = np.ceil(
            [signal_rules.get_min_duration_s(*change) for change in changes]
        )
        self.shortest_cycle_s = float((self.transitions_s + self.min_duration_s).sum())
        self.flow_ratios = np.ones(len(changes))  # each stage's critical flow, over saturation flow

    def build_cycle(self, cycle_s: float, weights: Array) -> Cycle:
        """Return whole-second greens in proportion to `weights`, with none below its minimum."""
        spare_s = max(round(cycle_s), self.shortest_cycle_s) - self.transitions_s.sum()
        weights, is_short = weights + 1e-9, np.zeros(len(weights), bool)
        for _ in weights:
            unit_s = (spare_s - self.min_duration_s[is_short].sum()) / (
                weights[~is_short].sum() + 1e-12
            )
            green_s = np.where(is_short, self.min_duration_s, weights * unit_s)
            is_short |= green_s < self.min_duration_s
        lengths_s = np.diff(np.floor(np.cumsum(self.transitions_s + green_s) + 0.5), prepend=0)
        return Cycle(0.0, list(zip(self.states, lengths_s.tolist(), strict=True)))


class FixedTimePlanner:
    """Builds timing plans for `signals`, which must have turning counts."""

    def __init__(self, signals: SignalSystem) -> None:
        self._signals = signals
        self._stages = {
            signal_id: _Stages(signal_rules)
            for signal_id, signal_rules in signals.rules_by_signal.items()
        }
        self.shortest_cycle_s = max(stages.shortest_cycle_s for stages in self._stages.values())
        self._solve_flow_ratios()
        self._platoons = list(self._iter_platoons())

    def build_fixed_cycle(self, cycle_s: float) -> TimingPlan:
        """Return a plan with equal greens and no offsets."""
        return {
            signal_id: stages.build_cycle(cycle_s, np.ones(len(stages.states)))
            for signal_id, stages in self._stages.items()
        }

    def build_webster(self, stretch: float = 1.0) -> TimingPlan:
        """Return a plan with each signal on its own cycle of (1.5 L + 5) / (1 - Y) * `stretch`."""
        timing_plan = {}
        for signal_id, stages in self._stages.items():
            cycle_s = (1.5 * stages.transitions_s.sum() + 5) / (
                1 - min(stages.flow_ratios.sum(), _MAX_FLOW_RATIO)
            )
            timing_plan[signal_id] = stages.build_cycle(
                min(cycle_s * stretch, MAX_CYCLE_S), stages.flow_ratios
            )
        return timing_plan

    def build_green_wave(self, cycle_s: float) -> TimingPlan:
        """Return Webster's splits on one cycle, with offsets that maximize arrivals on green.

        A time in the cycle is a phase angle, and offsets are optimized by coordinate ascent.
        Opposite directions are weighted by their flows.
        """
        cycle_s = round(max(cycle_s, self.shortest_cycle_s))
        cycles = {
            signal_id: stages.build_cycle(cycle_s, stages.flow_ratios)
            for signal_id, stages in self._stages.items()
        }
        couplings: dict[str, dict[str, complex]] = defaultdict(lambda: defaultdict(complex))
        for start, end, veh_h, travel_s in self._platoons:
            start_phasor, end_phasor = (
                self._compute_green_phasor(cycles[signal_id], signal_id, head)
                for signal_id, head in (start, end)
            )
            coupling = (
                veh_h
                * start_phasor
                * np.exp(2j * np.pi * travel_s / cycle_s)
                * end_phasor.conjugate()
            )
            couplings[end[0]][start[0]] += coupling
            couplings[start[0]][end[0]] += coupling.conjugate()
        offsets = dict.fromkeys(cycles, 0j)
        for signal_id in list(cycles) * _SWEEP_COUNT:
            total = sum(
                coupling * offsets[other] for other, coupling in couplings[signal_id].items()
            )
            offsets[signal_id] = total / abs(total) if total else 1
        return {
            signal_id: cycle._replace(
                offset_s=round(np.angle(offsets[signal_id]) / (2 * np.pi) * cycle_s)
            )
            for signal_id, cycle in cycles.items()
        }

    def _compute_green_phasor(self, cycle: Cycle, signal_id: str, head: int) -> complex:
        """Return the phasor of the green of `head`. A longer green has a smaller magnitude."""
        lengths_s = np.array([seconds for _, seconds in cycle.slots])
        green_s = (lengths_s - self._stages[signal_id].transitions_s) * [
            get_aspect_level(stage[head]) > 0 for stage, _ in cycle.slots
        ]
        angles = 2j * np.pi * (lengths_s.cumsum() - green_s / 2) / lengths_s.sum()
        return complex(
            green_s @ np.exp(angles) / green_s.sum() * (1 - green_s.sum() / lengths_s.sum())
        )

    def _solve_flow_ratios(self) -> None:
        """Set `flow_ratios` to the minimum time shares that serve every lane and movement."""
        signals, detectors = self._signals, self._signals.tables.detectors
        capacities, demands = [], []
        for index, stages in zip(signals.controlled, self._stages.values(), strict=True):
            levels = np.array(
                [[get_aspect_level(aspect) for aspect in state] for state in stages.states]
            ).T
            head_capacities, rows = np.array([0, _PERMITTED_CAPACITY_SHARE, 1])[levels], []
            for approach in detectors.approaches[slice(*detectors.sites[index].tolist())]:
                movements = detectors.movements[
                    approach["first_movement"] : approach["end_movement"]
                ]
                capacity = head_capacities[
                    movements["head"] - signals.tables.rules.signals["first_head"][index]
                ]
                load = approach["flow_veh_s"] * 3600 / SATURATION_VEH_H
                rows += [
                    (movements["share"] @ capacity, load),
                    *zip(capacity, load * movements["share"], strict=True),
                ]
            rows = [row for row in rows if row[0].any()]
            capacities.append(np.array([row for row, _ in rows]).reshape(-1, len(stages.states)))
            demands += [load for _, load in rows]
        matrix = block_diag([coo_array(capacity) for capacity in capacities])
        loads = linprog(np.ones(matrix.shape[1]), -matrix, -np.array(demands)).x
        ends = np.cumsum([len(stages.states) for stages in self._stages.values()])
        for stages, flow_ratios in zip(
            self._stages.values(), np.split(loads, ends[:-1]), strict=True
        ):
            stages.flow_ratios = flow_ratios

    def _iter_platoons(self) -> Iterator[tuple[tuple[str, int], tuple[str, int], float, float]]:
        """Yield (upstream head, downstream head, flow, travel time) for pairs of signals."""
        network, graph = self._signals.network, self._signals.road_graph
        cruise_s = network.lanes["length_m"] / network.lanes["speed_m_s"] / _CRUISE_SHARE

        def get_head(link: int) -> tuple[str, int]:
            return network.signal_ids[network.links["signal"][link]], network.links["head"][link]

        def is_timed(link: int) -> bool:
            signal_id, index = get_head(link)
            return signal_id in self._stages and any(
                get_aspect_level(state[index]) for state in self._stages[signal_id].states
            )

        for start in filter(is_timed, self._signals.tables.detectors.movements["link"]):
            frontier = [(graph.next_lane[start], graph.flow_veh_h[start], 0.0, 0.0)]
            for lane, veh_h, distance_m, travel_s in frontier:
                distance_m, travel_s = distance_m + graph.length_m[lane], travel_s + cruise_s[lane]
                for link in graph.links_from[lane] if distance_m < _MAX_PLATOON_DISTANCE_M else ():
                    link_veh_h = veh_h * graph.share[link]
                    if link_veh_h < _MIN_PLATOON_VEH_H:
                        continue
                    if graph.head[link] == NONE:
                        frontier.append((graph.next_lane[link], link_veh_h, distance_m, travel_s))
                    elif is_timed(link) and get_head(link)[0] != get_head(start)[0]:
                        yield get_head(start), get_head(link), link_veh_h, travel_s
