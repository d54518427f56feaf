"""The time that a staged program leaves between one head's green and each conflicting green."""

from itertools import permutations

import numpy as np

from rightofway.jit.records import Array
from rightofway.tasks.signals.timing.geometry import Geometry
from rightofway.tasks.signals.timing.phase_graph import Edge, PhaseGraph, find_gains
from rightofway.tasks.signals.timing.rules import (
    NO_CONFLICT,
    PERMITTED_GREEN,
    PROTECTED_GREEN,
    create_pair_mask,
    find_conflicts,
    get_aspect_level,
)

_SLOW_WALK_M_S, _SLOW_CYCLING_M_S = 1.07, 4.0
# A longer gap between two greens, if a third starts within it, spans a stage and is no clearance.
_MAX_ALL_RED_S, _MAX_WALK_CLEARANCE_S = 4.0, 25.0


def derive_intergreens_s(graph: PhaseGraph, geometry: Geometry, yellow_s: Array) -> Array:
    """Return the intergreens as [ending head, level, starting head], with NOT_GREEN left unset.

    A pair that the program runs back to back gets the program's shortest time. Any other pair gets
    the ending head's longest clearance, and between vehicles also the all-red that the program
    always leaves before the starting head. Where other greens start within a crossing's clearance,
    it is cut to what a slow walker needs, but never below its shortest before a foe.
    """
    head_count = len(yellow_s)
    conflicts = find_conflicts(graph.states, geometry)
    foes = create_pair_mask(geometry.foes, head_count)
    gains_s = np.full((*yellow_s.shape, 3, head_count), np.inf)
    for edge in graph.edges:
        for head, (old, new) in enumerate(zip(edge.from_state, edge.to_state, strict=True)):
            if (level := get_aspect_level(old)) and not get_aspect_level(new):
                ending_s = _find_direct_gains_s(graph, geometry, edge, head)
                gains_s[head, level] = np.minimum(gains_s[head, level], ending_s)
    direct_s, (at_red_s, adjacent_s) = gains_s[:, :, 0], gains_s.min(1)[:, 1:].swapaxes(0, 1)
    for level, other in permutations((PERMITTED_GREEN, PROTECTED_GREEN)):
        never_ends = np.isinf(direct_s[:, level]).all(1)
        direct_s[never_ends, level] = direct_s[never_ends, other]
    is_direct = np.isfinite(direct_s) & conflicts[:, None]
    is_vehicle = ~np.isin(np.arange(head_count), list(geometry.crossing_lengths_m))
    vehicle_foes = (foes & is_vehicle & is_vehicle[:, None])[:, None]
    all_red_s = np.where(is_direct & vehicle_foes, direct_s - yellow_s[..., None], np.inf)
    all_red_s = np.nan_to_num(all_red_s.min((0, 1)), posinf=0.0)

    known_s = np.where(is_direct, direct_s, 0.0)
    longest_s = np.maximum(known_s.max(2), np.nan_to_num(direct_s.min(2), posinf=0.0))
    indirect_s = np.maximum(longest_s[..., None], known_s.max(1, keepdims=True))
    indirect_s = np.maximum(indirect_s, (yellow_s[..., None] + all_red_s) * vehicle_foes)
    intergreen_s = np.where(is_direct, direct_s, indirect_s)
    for head, length_m in geometry.crossing_lengths_m.items():
        for level in (PERMITTED_GREEN, PROTECTED_GREEN):
            times_s = intergreen_s[head, level]
            before_foes_s = min(times_s[foes[head]].tolist(), default=longest_s[head, level])
            limit_s = max(length_m / _SLOW_WALK_M_S, before_foes_s)
            np.minimum(times_s, limit_s, out=times_s, where=np.isinf(adjacent_s[head]))
    # A turn that the program resumes as permitted may have a shorter clearance than one that stops.
    before_foe_s = np.where(foes, at_red_s, np.inf).min(1)
    stopping_s = np.nan_to_num(
        np.where(np.isinf(before_foe_s), at_red_s.min(1), before_foe_s), posinf=0.0
    )
    intergreen_s = np.maximum(intergreen_s, (foes * stopping_s[:, None])[:, None])
    return np.where(conflicts[:, None], np.maximum(intergreen_s, yellow_s[..., None]), NO_CONFLICT)


def _find_direct_gains_s(graph: PhaseGraph, geometry: Geometry, end: Edge, head: int) -> Array:
    """How soon after `head` ends at `end` each head gains right of way, with no stage between.

    The three rows count every such gain, those while `head` is not green, and those that no other
    gain precedes.

    At a wide junction a walk may start behind the last vehicle long before the next traffic. That
    walk does not count as a stage while a slow cyclist could still be crossing.
    """
    yellow_s = graph.get_run_s(end, lambda state: state[head] in "yY")
    max_clearance_s = yellow_s + _MAX_ALL_RED_S if yellow_s else _MAX_WALK_CLEARANCE_S
    cycling_s = geometry.widths_m.get(head, 0.0) / _SLOW_CYCLING_M_S
    gains_s = np.full((3, len(end.to_state)), np.inf)
    # By the id of an edge: the first gain on the path to it, by any head and by a vehicle head.
    first_gains_s: dict[int, tuple[Edge, float, float]] = {}
    for edge in graph.iter_edges_from(end, lambda state: not get_aspect_level(state[head])):
        _, any_s, vehicle_s = first_gains_s.get(id(edge.previous), (edge, np.inf, np.inf))
        # What starts together with the same green of `head` is not waiting for its clearance.
        restarts = get_aspect_level(edge.to_state[head]) >= get_aspect_level(end.from_state[head])
        gains = [] if restarts else find_gains(edge.from_state, edge.to_state)
        if gains:
            any_s = min(any_s, edge.time_s)
        if set(gains) - geometry.crossing_lengths_m.keys():
            vehicle_s = min(vehicle_s, edge.time_s)
        first_gains_s[id(edge)] = edge, any_s, vehicle_s
        next_stage_s = vehicle_s if vehicle_s <= cycling_s else any_s
        if edge.time_s <= max(max_clearance_s, next_stage_s + _MAX_ALL_RED_S):
            is_adjacent = edge.time_s <= max(any_s, yellow_s and max_clearance_s)
            rows = np.flatnonzero([True, not get_aspect_level(edge.to_state[head]), is_adjacent])
            cells = np.ix_(rows, np.array(gains, int))
            gains_s[cells] = np.minimum(gains_s[cells], edge.time_s)
    return gains_s
