"""Finds the green phases that each `next` of an actuated program leads to."""

import heapq

from rightofway.scenario.signal_programs.program import Program


def is_green_state(state: str) -> bool:
    return "g" in state.lower() and "y" not in state.lower()


def find_branch_targets(program: Program) -> set[int]:
    """The first green phase after each phase, or none if `program` has no branch."""
    successors = [program.get_successors(index) for index in range(len(program.phases))]
    if all(len(candidates) == 1 for candidates in successors):
        return set()
    return {_find_green(program, index)[0] for candidates in successors for index in candidates}


def assign_targets(program: Program, origin: int) -> dict[int, list[int]]:
    """Map each successor of `origin` to the green phases that it reaches in the least clearance."""
    successors = program.get_successors(origin)
    targets: dict[int, list[int]] = {successor: [] for successor in successors}
    queue: list[tuple[float, int, int]] = []
    visited = {origin}
    for successor in successors:
        green, clearance_s = _find_green(program, successor)
        heapq.heappush(queue, (clearance_s, successor, green))
    while queue:
        total_s, successor, green = heapq.heappop(queue)
        if green not in visited:
            visited.add(green)
            targets[successor].append(green)
            for index in program.get_successors(green):
                next_green, clearance_s = _find_green(program, index)
                heapq.heappush(queue, (total_s + clearance_s, successor, next_green))
    return targets


def _find_green(program: Program, index: int) -> tuple[int, float]:
    """The first green phase from `index` on, and the time until it. Phase 0 if there is none."""
    clearance_s = 0.0
    for _ in program.phases:
        if is_green_state(program.phases[index].state):
            return index, clearance_s
        clearance_s += program.phases[index].duration_s
        index = next((other for other in program.get_successors(index) if other != index), index)
    return 0, 0.0
