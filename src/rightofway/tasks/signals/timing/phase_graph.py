"""A staged program as a directed graph of its recurrent phases, with shortest times along it."""

import heapq
from collections.abc import Callable, Iterator
from typing import NamedTuple

from rightofway.scenario.signal_programs.program import STATIC, Phase, Program
from rightofway.tasks.signals.timing.rules import MIN_GREEN_S, get_aspect_level

type StatePredicate = Callable[[str], object]


class Edge(NamedTuple):
    """A change of phase, on a path that begins with another."""

    time_s: float  # since the path's first change, with each phase at its shortest
    from_state: str
    to_state: str
    to_phase: int
    previous: "Edge | None" = None


def find_gains(before: str, after: str) -> list[int]:
    """Return the heads whose green level is higher in `after` than in `before`."""
    pairs = enumerate(zip(before, after, strict=True))
    return [head for head, (old, new) in pairs if get_aspect_level(new) > get_aspect_level(old)]


def _is_steady(state: str) -> bool:
    return set(state).isdisjoint("yYu")


class PhaseGraph:
    def __init__(self, program: Program) -> None:
        self._program = program
        self.phases = {index: program.phases[index] for index in program.find_recurrent_phases()}
        self.states = list(dict.fromkeys(phase.state for phase in self.phases.values()))
        self.edges = [
            Edge(0.0, phase.state, self.phases[after].state, after)
            for index, phase in self.phases.items()
            for after in program.get_successors(index)
            if phase.state != self.phases[after].state
        ]

    def get_shortest_s(self, phase: Phase) -> float:
        """A static program shows a clearance for its duration, whatever its `minDur`."""
        if self._program.kind != STATIC:
            return phase.min_s
        is_green = _is_steady(phase.state) and any(map(get_aspect_level, phase.state))
        return min(phase.min_s, phase.duration_s) if is_green else phase.duration_s

    def iter_edges_from(
        self,
        start: Edge,
        continues: StatePredicate,
        get_duration_s: Callable[[Phase], float] | None = None,
    ) -> Iterator[Edge]:
        """Yield `start` and the edges after it, earliest first, by Dijkstra's algorithm.

        A path ends at the first state for which `continues` is false.
        """
        get_duration_s = get_duration_s or self.get_shortest_s
        heap, visited, edge_count = [(0.0, 0, start)], set(), 0
        while heap:
            *_, edge = heapq.heappop(heap)
            yield edge
            if edge.to_phase in visited or not continues(edge.to_state):
                continue
            visited.add(edge.to_phase)
            time_s = edge.time_s + get_duration_s(self.phases[edge.to_phase])
            for index in self._program.get_successors(edge.to_phase):
                edge_count += 1
                successor = Edge(time_s, edge.to_state, self.phases[index].state, index, edge)
                heapq.heappush(heap, (time_s, edge_count, successor))

    def get_run_s(
        self,
        start: Edge,
        holds: StatePredicate,
        get_duration_s: Callable[[Phase], float] | None = None,
    ) -> float:
        """Return the shortest time that `holds` stays true after `start`; 0 if for ever."""
        edges = self.iter_edges_from(start, holds, get_duration_s)
        return next((edge.time_s for edge in edges if not holds(edge.to_state)), 0.0)

    def get_aspect_run_s(self, head: int, aspects: str, after_aspects: str = "") -> float:
        """Return the shortest unbroken time for which `head` shows `aspects`; 0 if it never does.

        If `after_aspects` is given, only the runs that follow one of those count.
        """
        runs_s = (
            self.get_run_s(edge, lambda state: state[head] in aspects)
            for edge in self.edges
            if edge.to_state[head] in aspects
            and edge.from_state[head] not in aspects
            and (not after_aspects or edge.from_state[head] in after_aspects)
        )
        return min(filter(None, runs_s), default=0.0)

    def find_stages(self) -> list[str]:
        """Return the steady states that give a head new right of way, in service order.

        The other steady states are pedestrian clearances, all-reds and early starts.
        """
        entries = {
            edge.to_phase
            for exit_edge in self.edges
            if _is_steady(exit_edge.from_state)
            for edge in self._iter_next_steady(exit_edge)
            if find_gains(exit_edge.from_state, edge.to_state) and not self._is_early_start(edge)
        }
        return list(dict.fromkeys(self.phases[i].state for i in self.phases if i in entries))

    def get_stage_run_s(self, stage: str, get_duration_s: Callable[[Phase], float]) -> float:
        """Return the shortest total of `get_duration_s` over a run of phases that show `stage`."""
        entries = (edge for edge in self.edges if edge.to_state == stage)
        return min(self.get_run_s(edge, stage.__eq__, get_duration_s) for edge in entries)

    def _iter_next_steady(self, start: Edge) -> Iterator[Edge]:
        edges = self.iter_edges_from(start, lambda state: not _is_steady(state))
        return (edge for edge in edges if _is_steady(edge.to_state))

    def _is_early_start(self, entry: Edge) -> bool:
        """Whether the state is brief, and the next steady state only adds to it."""
        state, entry = entry.to_state, entry._replace(time_s=0.0)
        exits = [
            edge for edge in self.iter_edges_from(entry, state.__eq__) if edge.to_state != state
        ]
        return (
            bool(exits)
            and exits[0].time_s < MIN_GREEN_S
            and all(
                edge.to_state != state and not find_gains(edge.to_state, state)
                for exit_edge in exits
                for edge in self._iter_next_steady(exit_edge)
            )
        )
