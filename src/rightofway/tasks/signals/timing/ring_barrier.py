"""Derives the stages, the rules and the nominal cycle of a NEMA program from its rings."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, chain, product

import numpy as np

from rightofway.jit.records import Array
from rightofway.scenario.signal_programs.ring_barrier import (
    NO_RECALL,
    RingBarrier,
    RingPhase,
    parse_numbers,
)
from rightofway.tasks.signals.timing.geometry import Geometry
from rightofway.tasks.signals.timing.rules import (
    LEVELS,
    MIN_RED_S,
    NO_CONFLICT,
    NOT_GREEN,
    PERMITTED_GREEN,
    PROTECTED_GREEN,
    SignalRules,
    create_pair_mask,
    find_conflicts,
    get_state_levels,
    get_wait_limit_s,
)

_ASPECT_ORDER = "rsgG"  # a head shows the best aspect that a running phase gives it
_FREE_GREEN_SHARE = 1 / 3  # of the maximum green, as the nominal green in free operation
_SNAP_S = 6.0  # phases of two rings that end this close together end together in the nominal cycle

type PhaseSet = tuple[int, ...]


def derive_ring_barrier_rules(rings: RingBarrier, geometry: Geometry) -> SignalRules:
    """Derive the rules of a NEMA program. Each set of compatible phases is a stage."""
    phase_sets = {_compose_state(rings, phases): phases for phases in _iter_phase_sets(rings)}
    stages = list(phase_sets)
    levels = get_state_levels([phase.state for phase in rings.phases])
    levels[list(set(range(len(levels))).difference(*phase_sets.values()))] = NOT_GREEN
    head_count = levels.shape[1]
    min_green_s, yellow_s, red_s = np.array(
        [(phase.min_green_s, phase.yellow_s, phase.red_s) for phase in rings.phases]
    ).T
    # [phase, head, level]: the phases whose timings end that green.
    is_ended_by = (levels[..., None] == np.array(LEVELS)) & (levels > NOT_GREEN)[..., None]

    def get_longest_s(times_s: Array) -> Array:
        return (is_ended_by * times_s[:, None, None]).max(0)

    is_vehicle = ~np.isin(np.arange(head_count), list(geometry.crossing_lengths_m))
    is_best = (levels == levels.max(0)) & (levels > NOT_GREEN)
    # A head that only one phase gives its best green times that phase's minimum.
    is_timed_by_head = (is_best & (is_best.sum(0) == 1) & is_vehicle).any(1)
    head_min_s = np.zeros((head_count, len(LEVELS)))
    for level in (PERMITTED_GREEN, PROTECTED_GREEN):
        serving_s = np.where(levels >= level, min_green_s[:, None], np.inf)
        head_min_s[:, level] = np.nan_to_num(serving_s.min(0), posinf=0.0)
    longest_yellow_s, longest_red_s = get_longest_s(yellow_s), get_longest_s(red_s)
    # In ring order a protected turn reaches a barrier as a permitted one, so it clears as long.
    side_greens = np.array(
        [levels[list(chain(*side))].any(0) for side in zip(*rings.rings, strict=True)]
    )
    clearance_s = get_longest_s(yellow_s + red_s)
    intergreen_s = clearance_s[..., None].repeat(head_count, 2)
    intergreen_s[:, PROTECTED_GREEN] = np.where(
        side_greens.T @ side_greens, intergreen_s[:, PROTECTED_GREEN], clearance_s.max(1)[:, None]
    )
    has_recall = np.array([phase.recall != NO_RECALL for phase in rings.phases])
    return SignalRules(
        stages=stages,
        cycle_stages=list(dict.fromkeys(stage for stage, _ in get_nominal_slots(rings))),
        min_stage_s=np.array(
            [
                (min_green_s * ~is_timed_by_head)[list(phases)].max()
                for phases in phase_sets.values()
            ]
        ),
        min_green_s=head_min_s,
        # A level that no phase gives a head takes the yellow of the other.
        yellow_s=np.where(is_ended_by.any(0), longest_yellow_s, longest_yellow_s.max(1)[:, None]),
        intergreen_s=np.where(find_conflicts(stages, geometry)[:, None], intergreen_s, NO_CONFLICT),
        min_red_s=np.maximum(longest_red_s.max(1), MIN_RED_S),
        red_amber_s=np.zeros(head_count),
        lead_s=np.zeros((head_count, head_count)),
        yellow_traps=create_pair_mask(geometry.opposed_turns, head_count),
        needs_yellow=np.ones(head_count, bool),
        needs_red=longest_red_s[:, PROTECTED_GREEN] > 0,
        is_recalled=is_best[has_recall].any(0) & is_vehicle,
        wait_limit_s=get_wait_limit_s(rings.cycle_s),
    )


def get_nominal_slots(rings: RingBarrier) -> list[tuple[str, float]]:
    """Return (stage, seconds) in ring order, with every phase served at its nominal split."""
    slots: list[tuple[PhaseSet, float]] = []
    for side in zip(*rings.rings, strict=True):
        concurrent, exclusive = _partition_side(side)
        paired = list(_slice_rings(rings, concurrent))
        alone = [((phase,), _get_split_s(rings, rings.phases[phase])) for phase in exclusive]
        slots += alone + paired if side[0][0] in exclusive else paired + alone
    return [(_compose_state(rings, phases), seconds) for phases, seconds in slots]


def get_reference_s(rings: RingBarrier, parameters: dict[str, str]) -> float:
    """Return the time in the nominal cycle to which the offset refers.

    That is the start of the first coordinated green (TS2), or of the first coordinated yellow
    (Type 170). The cycle begins with the clearance before its first slot.
    """
    is_yellow_referenced = "170" in parameters.get("controllerType", "")
    numbers = parse_numbers(
        parameters.get("barrier2Phases", parameters.get("coordinatePhases", ""))
    )
    times_s = []
    for ring in rings.rings:
        phases = [rings.phases[index] for index in ring[0]]
        coordinated = next((phase for phase in phases if phase.number in numbers), phases[-1])
        start_s = sum(_get_split_s(rings, phase) for phase in phases[: phases.index(coordinated)])
        times_s.append(start_s + is_yellow_referenced * coordinated.max_green_s)
    last_phases = (rings.phases[ring[1][-1]] for ring in rings.rings)
    return min(times_s) + max(phase.yellow_s + phase.red_s for phase in last_phases)


def _partition_side(side: Sequence[Sequence[int]]) -> tuple[list[list[int]], list[int]]:
    """Split a side of the barrier into each ring's own phases, and those that both rings list."""
    exclusive = [phase for phase in side[0] if phase in side[1]]
    concurrent = [[phase for phase in ring if phase not in exclusive] for ring in side]
    return [ring for ring in concurrent if ring], exclusive


def _iter_phase_sets(rings: RingBarrier) -> Iterator[PhaseSet]:
    for side in zip(*rings.rings, strict=True):
        concurrent, exclusive = _partition_side(side)
        yield from product(*concurrent) if concurrent else ()
        yield from ((phase,) for phase in exclusive)


def _compose_state(rings: RingBarrier, phases: PhaseSet) -> str:
    columns = zip(*(rings.phases[phase].state for phase in phases), strict=True)
    return "".join(max(aspects, key=_ASPECT_ORDER.find) for aspects in columns)


def _get_split_s(rings: RingBarrier, phase: RingPhase) -> float:
    green_s = phase.max_green_s * (1.0 if rings.cycle_s else _FREE_GREEN_SHARE)
    return max(green_s, phase.min_green_s) + phase.yellow_s + phase.red_s


def _slice_rings(rings: RingBarrier, sides: list[list[int]]) -> Iterator[tuple[PhaseSet, float]]:
    """Yield the phases that run together, and for how long, until both rings reach the barrier."""
    if not sides:
        return
    queues = [
        list(zip(side, accumulate(_get_split_s(rings, rings.phases[i]) for i in side), strict=True))
        for side in sides
    ]
    start_s = 0.0
    while pending := [queue for queue in queues if len(queue) > 1]:
        first_end_s = min(queue[0][1] for queue in pending)
        ending = [queue for queue in pending if queue[0][1] <= first_end_s + _SNAP_S]
        end_s = max(queue[0][1] for queue in ending)
        yield tuple(queue[0][0] for queue in queues), end_s - start_s
        start_s = end_s
        for queue in ending:
            queue.pop(0)
    yield tuple(queue[0][0] for queue in queues), max(queue[0][1] for queue in queues) - start_s
