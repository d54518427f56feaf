"""Finds the carriageways, on-ramps and meters of a network from its topology."""

from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rightofway.jit.records import NONE, Array, Table
from rightofway.scenario.network import CLASS_INDEX, MIN_MOTORWAY_SPEED_M_S, ROAD, Network
from rightofway.scenario.signal_programs.program import Program

NO_RAMP_MESSAGE = "no edge of the network is an on-ramp to a road of 80 km/h or more"
JAM_SPACING_M = 7.5  # per vehicle in a stopped queue
MIN_RAMP_STORAGE_VEH = 4  # a ramp with less storage cannot be metered
_ENTRY_CLEARANCE_M = 15.0  # kept clear at the upstream end of a ramp
_MAX_METER_DISTANCE_M, _MAX_RAMP_LENGTH_M = 600.0, 2000.0
_MIN_SINGLE_LANE_SPEED_M_S = 100 / 3.6 - 0.01  # for one lane to count as a motorway
_MIN_MERGE_COSINE = 0.5  # of the angle at which a ramp joins
_NOT_ON_RAMP = (
    f"a meter is an on-ramp's last signal, within {_MAX_METER_DISTANCE_M:g} m of the merge, "
    "and stops no other traffic"
)
_STOPS_CARRIAGEWAY = "the program also stops the carriageway"
_SHARES_LANE = "the ramp has no acceleration lane, so a green would conflict with the carriageway"


class OnRamp(NamedTuple):
    edges: list[int]  # from the upstream end to the merge
    merge_edge: int  # the carriageway's edge that it leads into
    meter: str | None  # the id of a signal that stops only this ramp
    storage_edge_count: int  # the number of `edges` upstream of the meter


@dataclass(frozen=True)
class Motorways:
    carriageways: list[list[int]]  # edges, in the direction of travel
    ramps: list[OnRamp]  # by carriageway, upstream first
    rejected_signals: dict[str, str]  # by id: why a signal at a merge is not a meter


def compute_storage_veh(lane_m: float, lanes: int) -> int:
    return int((lane_m - _ENTRY_CLEARANCE_M * lanes) // JAM_SPACING_M)


def find_motorways(network: Network, programs: Iterable[Program] = ()) -> Motorways:
    """A signal at a merge is not a meter if one of `programs` stops the carriageway there."""
    graph = _RoadGraph(network, programs)
    merges = [
        (ramp, edge) for edge in list(graph.predecessors) for ramp in graph.find_ramps_into(edge)
    ]
    carriageways: list[list[int]] = []
    visited: set[int] = set()
    for _, edge in merges:
        if edge not in visited:
            carriageways.append(graph.find_carriageway(edge, visited))
    order = {
        edge: index for index, edge in enumerate(item for path in carriageways for item in path)
    }
    ramps = [
        graph.trace_ramp(ramp, edge, visited)
        for ramp, edge in sorted(merges, key=lambda merge: order[merge[1]])
        if ramp not in visited
    ]
    return Motorways(carriageways, ramps, graph.rejected_signals)


def describe_other_signals(motorways: Motorways, programs: Iterable[Program]) -> list[str]:
    """Return sentences that name each signal of `programs` that is not a meter, with the reason."""
    signals_by_reason = defaultdict[str, list[str]](list)
    meters = {ramp.meter for ramp in motorways.ramps}
    for signal in sorted({program.signal for program in programs} - meters):
        signals_by_reason[motorways.rejected_signals.get(signal, _NOT_ON_RAMP)].append(signal)
    return [
        f"Not taken as a meter, because {reason}: signal{'s' * (len(signals) > 1)} "
        f"{', '.join(signals)}."
        for reason, signals in signals_by_reason.items()
    ]


def _is_always_green(program: Program, heads: Array) -> bool:
    programs = program, *(switch.program for switch in program.switches if switch.program)
    states = {phase.state for item in programs for phase in item.phases}
    return all(state[head] in "GgO" for state in states for head in heads[heads != NONE])


class _RoadGraph:
    """The graph of the edges that passenger cars may use."""

    def __init__(self, network: Network, programs: Iterable[Program]) -> None:
        self._network, lanes = network, network.lanes
        usable = (lanes["kind"] == ROAD) & (
            lanes["allowed_classes"] >> CLASS_INDEX["passenger"] & 1 > 0
        )
        self._lane_counts = np.bincount(lanes["edge"][usable], minlength=len(network.edges))
        self._speeds_m_s = np.maximum.reduceat(lanes["speed_m_s"], network.edges["first_lane"])
        self._lengths_m = lanes["length_m"][network.edges["first_lane"]]
        links = network.links[usable[network.links["from_lane"]] & usable[network.links["to_lane"]]]
        links = links[links["turn"] != ord("t")]
        self.predecessors: dict[int, set[int]] = defaultdict(set)
        self._successors: dict[int, set[int]] = defaultdict(set)
        self._signals: dict[tuple[int, int], int] = {}
        turns: dict[int, set[tuple[int, int]]] = defaultdict(set)
        ends = (lanes["edge"][links[end]].tolist() for end in ("from_lane", "to_lane"))
        for start, end, signal in zip(*ends, links["signal"].tolist(), strict=True):
            self._successors[start].add(end)
            self.predecessors[end].add(start)
            self._signals[start, end] = signal
            turns[signal].add((start, end))
        other_link_counts = (
            np.bincount(network.links["signal"] + 1)
            - np.bincount(
                links["signal"] + 1, minlength=network.links["signal"].max(initial=0) + 2
            )[: network.links["signal"].max(initial=NONE) + 2]
        )  # links that cars may not use, such as crossings
        turns = {
            signal: signal_turns
            for signal, signal_turns in turns.items()
            if signal != NONE
            and not other_link_counts[signal + 1]
            and len({end for _, end in signal_turns}) == 1
        }
        program_by_signal = {program.signal: program for program in programs}
        self._stopped_turns = {
            turn
            for signal, signal_turns in turns.items()
            if len(signal_turns) == 2
            and (program := program_by_signal.get(network.signal_ids[signal]))
            for turn in signal_turns
            if not _is_always_green(program, self._get_links(*turn)["head"])
        }
        self._meters = {signal for signal, signal_turns in turns.items() if len(signal_turns) == 1}
        self.rejected_signals: dict[str, str] = {}
        self._merge_meters: set[int] = set()
        for signal, signal_turns in turns.items():
            self._classify_merge_signal(signal, signal_turns)

    def _classify_merge_signal(self, signal: int, turns: set[tuple[int, int]]) -> None:
        """If `signal` is at a merge, add it to `_merge_meters` or to `rejected_signals`."""
        network, (edge,) = self._network, {end for _, end in turns}
        if len(self.predecessors[edge]) != 2:
            return
        main = self._select_main_predecessor(edge)
        (ramp,) = self.predecessors[edge] - {main}
        if (ramp, edge) not in turns or not self._is_merge(main, ramp, edge):
            return
        if (main, edge) in self._stopped_turns:
            self.rejected_signals[network.signal_ids[signal]] = _STOPS_CARRIAGEWAY
            return
        self._signals[main, edge] = NONE
        ramp_lanes, main_lanes = (self._get_links(start, edge)["to_lane"] for start in (ramp, main))
        if np.isin(ramp_lanes, main_lanes).any():
            self.rejected_signals[network.signal_ids[signal]] = _SHARES_LANE
        else:
            self._merge_meters.add(signal)

    def find_ramps_into(self, edge: int) -> list[int]:
        main = self._select_main_predecessor(edge)
        if not self._is_mainline_link(main, edge):
            return []
        ramps = sorted(self.predecessors[edge] - {main})
        return [ramp for ramp in ramps if self._is_merge(main, ramp, edge)]

    def _is_merge(self, main: int, ramp: int, edge: int) -> bool:
        """Return whether `ramp` joins the motorway from `main` to `edge`, ignoring its signals."""
        return bool(
            min(self._speeds_m_s[main], self._speeds_m_s[edge]) >= MIN_MOTORWAY_SPEED_M_S
            and (
                self._lane_counts[main] > 1 or self._speeds_m_s[main] >= _MIN_SINGLE_LANE_SPEED_M_S
            )
            and self._successors[ramp] == {edge}
            and self._get_merge_rank(ramp, edge) < self._get_merge_rank(main, edge)
            and self._compute_heading(ramp) @ self._compute_heading(main) > _MIN_MERGE_COSINE
        )

    def find_carriageway(self, edge: int, visited: set[int]) -> list[int]:
        edges = deque([edge])
        visited.add(edge)
        while (
            upstream := self._select_main_predecessor(edges[0])
        ) not in visited and self._is_mainline_link(upstream, edges[0]):
            edges.appendleft(upstream)
            visited.add(upstream)
        while (
            downstream := self._select_main_successor(edges[-1])
        ) not in visited and self._is_mainline_link(edges[-1], downstream):
            edges.append(downstream)
            visited.add(downstream)
        return list(edges)

    def trace_ramp(self, last_edge: int, merge: int, mainline: set[int]) -> OnRamp:
        """Trace upstream from `merge` to the nearest meter, then on until another road joins."""
        edges, meter, paths = [last_edge], None, deque([[last_edge]])
        if is_metered_at_merge := self._signals[last_edge, merge] in self._merge_meters:
            meter = self._network.signal_ids[self._signals[last_edge, merge]]
        while paths and not meter:
            path = paths.popleft()
            for upstream in sorted(self.predecessors[path[0]] - mainline - set(path)):
                signal = self._signals[upstream, path[0]]
                if signal in self._meters:
                    edges, meter = [upstream, *path], self._network.signal_ids[signal]
                elif (
                    signal == NONE
                    and self._lengths_m[[upstream, *path]].sum() < _MAX_METER_DISTANCE_M
                ):
                    paths.append([upstream, *path])
        unmetered_count = 0 if is_metered_at_merge else len(edges) - 1
        while (
            len(self.predecessors[edges[0]]) == 1
            and self._lengths_m[edges].sum() < _MAX_RAMP_LENGTH_M
        ):
            (upstream,) = self.predecessors[edges[0]]
            is_exclusive = (
                len(self._successors[upstream]) == 1 and self._signals[upstream, edges[0]] == NONE
            )
            if not is_exclusive or upstream in mainline or upstream in edges:
                break
            edges.insert(0, upstream)
        return OnRamp(edges, merge, meter, len(edges) - unmetered_count)

    def _is_mainline_link(self, start: int, end: int) -> bool:
        return (
            NONE not in (start, end)
            and min(self._speeds_m_s[start], self._speeds_m_s[end]) >= MIN_MOTORWAY_SPEED_M_S
            and self._signals[start, end] == NONE
        )

    def _select_main_predecessor(self, edge: int) -> int:
        if len(predecessors := sorted(self.predecessors[edge])) < 2:
            return predecessors[0] if predecessors else NONE
        return max(predecessors, key=lambda start: self._get_merge_rank(start, edge))

    def _select_main_successor(self, edge: int) -> int:
        return max(
            sorted(self._successors[edge]),
            key=lambda end: (self._lane_counts[end], self._speeds_m_s[end]),
            default=NONE,
        )

    def _get_merge_rank(self, start: int, end: int) -> tuple[int, bool, bool, float]:
        """Of two equally wide, fast edges into `end`, one with a meter ranks lower."""
        speed_m_s = self._speeds_m_s[start]
        is_fast = speed_m_s >= MIN_MOTORWAY_SPEED_M_S
        return self._lane_counts[start], is_fast, not self._has_meter(start, end), speed_m_s

    def _has_meter(self, start: int, end: int) -> bool:
        """Return whether the link from `start` to `end`, or the road before it, has a meter."""
        distance_m = 0.0
        while self._signals[start, end] == NONE:
            distance_m += max(self._lengths_m[start], 1.0)
            if len(self.predecessors[start]) != 1 or distance_m >= _MAX_METER_DISTANCE_M:
                return False
            (start,), end = self.predecessors[start], start
        signal = self._signals[start, end]
        return signal in self._meters or (start, end) in self._stopped_turns

    def _get_links(self, start: int, end: int) -> Table:
        links, lane_edges = self._network.links, self._network.lanes["edge"]
        return links[
            (lane_edges[links["from_lane"]] == start) & (lane_edges[links["to_lane"]] == end)
        ]

    def _compute_heading(self, edge: int) -> np.ndarray:
        before, end = self._network.get_lane_shape(self._network.edges["first_lane"][edge])[-2:]
        return (end - before) / max(float(np.linalg.norm(end - before)), 1e-9)
