"""The phases of a static or actuated `<tlLogic>`, and the shortest times between their changes."""

from collections.abc import Callable, Iterator
from heapq import heappop, heappush
from typing import NamedTuple
from xml.etree.ElementTree import Element

from rightofway.tasks.signals.safety.audit.files import parse_time_s

type ChangeFilter = Callable[[str, str], bool]  # takes the states before and after a change


class Phase(NamedTuple):
    state: str
    duration_s: float
    shortest_s: float
    stated_min_s: float  # `minDur`, or 0 if there is none
    successors: tuple[int, ...]


class PhaseGraph:
    """`phases` has those that recur after `start_index`, by index.

    With `include_transient`, it also has those that run only once on the way there.
    """

    def __init__(self, logic: Element, start_index: int, include_transient: bool) -> None:
        phases = _parse_phases(logic)
        indices = {start_index}
        while not (successors := _find_successors(phases, indices)) <= indices:
            indices |= successors
        while not include_transient and (entered := _find_successors(phases, indices)) != indices:
            indices = entered
        self.phases = {index: phases[index] for index in sorted(indices)}
        self._changes = [
            (phase.state, phases[index].state, index)
            for phase in self.phases.values()
            for index in phase.successors
        ]

    def list_changes(self) -> list[tuple[str, str]]:
        return [(previous, state) for previous, state, _ in self._changes]

    def trace_changes(
        self, is_start: ChangeFilter, is_end: ChangeFilter
    ) -> Iterator[tuple[str, str, float]]:
        """Yield (previous, state, elapsed_s) for each change from a start up to the next end.

        Both are included, and each change is yielded with its shortest time since a start.
        """
        queue: list[tuple[float, str, str, int]] = []
        for change in self._changes:
            if is_start(change[0], change[1]):
                heappush(queue, (0.0, *change))
        visited = set()
        while queue:
            elapsed_s, previous, state, index = heappop(queue)
            yield previous, state, elapsed_s
            if index not in visited and not is_end(previous, state):
                visited.add(index)
                end_s = elapsed_s + self.phases[index].shortest_s
                for successor in self.phases[index].successors:
                    heappush(queue, (end_s, state, self.phases[successor].state, successor))


def _find_successors(phases: list[Phase], indices: set[int]) -> set[int]:
    return {successor for index in indices for successor in phases[index].successors}


def _parse_phases(logic: Element) -> list[Phase]:
    elements, phases = logic.findall("phase"), []
    is_static = logic.get("type", "static") == "static"
    for index, element in enumerate(elements):
        duration_s = parse_time_s(element.attrib["duration"])
        min_s = parse_time_s(element.get("minDur", "-1"))
        stated = [value for value in map(int, element.get("next", "").split()) if value >= 0]
        successors = tuple(stated) or ((index + 1) % len(elements),)
        if is_static:
            shortest_s = min(min_s, duration_s) if min_s > 0 else duration_s
            successors = successors[:1]
        else:
            shortest_s = min_s if min_s >= 0 else duration_s
        phases.append(
            Phase(element.attrib["state"], duration_s, shortest_s, max(min_s, 0.0), successors)
        )
    return phases
