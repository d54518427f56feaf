"""Prevents a permanent deadlock between two close junctions.

At each, a turn waits for a gap in the oncoming stream, and that stream feeds the short lane behind
the other turn. If both turns wait at once, each queue spills back into the other junction and
blocks the other turn. No signal can resolve that, so once either lane is filling, the two junctions
may not both run the stage that allows it.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from rightofway.engine.base import PERMITTED, PROTECTED
from rightofway.jit.decorators import jit_kernel
from rightofway.jit.records import NONE, Row, Table, assign_spans, define_record
from rightofway.scenario.network import Network
from rightofway.tasks.signals.sensing.detectors import Detectors
from rightofway.tasks.signals.sensing.measurements import ARRIVING_OFFSET, QUEUE_SPACING_M, Readings
from rightofway.tasks.signals.timing.rule_tables import (
    RuleTables,
    get_green_level,
    get_stage_aspect,
)
from rightofway.tasks.signals.timing.signal_state import SignalState

_MAX_STORAGE_M = 50.0
_STOPPING_VEH = 2  # that may still enter once the stage is told to end
_IMMINENT_BIN_COUNT = 2  # the number of arrival bins that count towards the queue

# One junction's turn of a gridlock pair. `turn` is a movement.
GRIDLOCK_TURN = define_record(
    spare_veh="f8", signal="i4", approach="i4", turn="i4", head="i4", oncoming_head="i4"
)
GRIDLOCK_PAIR = define_record(local=GRIDLOCK_TURN, remote=GRIDLOCK_TURN)
GRIDLOCK_PAIR_SPAN = define_record(first_trap="i4", end_trap="i4")


class _Turn(NamedTuple):
    signal: int
    approach: int
    movement: int
    head: int
    oncoming_head: int


def find_gridlock_pairs(
    network: Network, detectors: Detectors, rules: RuleTables
) -> tuple[Table, Table]:
    """Return each signal's span of gridlock pairs, and the pairs."""
    storage_m = _find_storage_m(network, detectors)
    turns_by_exit = _group_turns_by_exit(network, detectors, rules, set(storage_m))
    pairs: list[dict[tuple[int, int], object]] = [{} for _ in detectors.sites]
    for exit_edge, turns in turns_by_exit.items():
        for turn in turns:
            for edge, length_m in storage_m[turn.approach].items():
                for other in turns_by_exit.get(edge, ()):
                    if other_length_m := storage_m[other.approach].get(exit_edge):
                        pair = (
                            (length_m / QUEUE_SPACING_M, *turn),
                            (other_length_m / QUEUE_SPACING_M, *other),
                        )
                        pairs[turn.signal][turn.movement, other.movement] = pair
    spans = np.zeros(len(pairs), GRIDLOCK_PAIR_SPAN)
    rows = assign_spans(spans, "trap", [list(signal_pairs.values()) for signal_pairs in pairs])
    return spans, np.array(rows, GRIDLOCK_PAIR)


def _find_storage_m(network: Network, detectors: Detectors) -> dict[int, dict[int, float]]:
    """Return by approach the distance to each edge that leaves a signal just upstream."""
    storage_m: dict[int, dict[int, float]] = defaultdict(dict)
    for lane in np.unique(network.links["to_lane"][detectors.movements["link"]]):
        detector_lane = detectors.lanes[lane]
        for zone in detectors.zones[detector_lane["first_zone"] : detector_lane["end_zone"]]:
            if zone["distance_m"] < _MAX_STORAGE_M and zone["gate"] == NONE:
                storage_m[zone["target"]][network.lanes["edge"][lane]] = zone["distance_m"]
    return storage_m


def _group_turns_by_exit(
    network: Network, detectors: Detectors, rules: RuleTables, approaches: set[int]
) -> dict[int, list[_Turn]]:
    """Return the turns of `approaches` that wait inside a junction, by the oncoming exit edge."""
    link_to_movement = {
        link: index for index, link in enumerate(detectors.movements["link"].tolist())
    }
    heads, turns = detectors.movements["head"], defaultdict(list)
    for link, oncoming in network.yield_pairs.tolist():
        if (
            link in link_to_movement
            and oncoming in link_to_movement
            and network.links["has_waiting_point"][link]
        ):
            movement = link_to_movement[link]
            approach = int(detectors.movements["approach"][movement])
            if approach not in approaches:
                continue
            signal = int(np.searchsorted(detectors.sites["end_approach"], approach, "right"))
            turn = _Turn(
                signal, approach, movement, heads[movement], heads[link_to_movement[oncoming]]
            )
            rule = rules.signals[signal]
            offsets = rules.stage_offsets[rule["first_stage"] : rule["end_stage"]]
            if rule["first_head"] <= turn.oncoming_head < rule["end_head"] and any(
                (rules.stage_aspects[offsets + turn.head] == PERMITTED)
                & np.isin(rules.stage_aspects[offsets + turn.oncoming_head], (PERMITTED, PROTECTED))
            ):
                turns[network.lanes["edge"][network.links["to_lane"][oncoming]]].append(turn)
    return turns


@jit_kernel
def can_cause_gridlock(
    rules: RuleTables, signal_state: SignalState, readings: Readings, pairs: Table, stage: int
) -> bool:
    """Return whether a signal with the gridlock `pairs` must not be in `stage` now."""
    for pair in pairs:
        local, remote = pair.local, pair.remote
        if remote.signal == local.signal:
            are_both_yielding = _is_yielding_in_stage(
                rules, local, stage
            ) and _is_yielding_in_stage(rules, remote, stage)
        else:
            are_both_yielding = _is_yielding_in_stage(rules, local, stage) and _is_yielding(
                rules, signal_state, readings, remote
            )
        if are_both_yielding and (_is_filling(readings, local) or _is_filling(readings, remote)):
            return True
    return False


@jit_kernel
def _is_yielding_in_stage(rules: RuleTables, turn: Row, stage: int) -> bool:
    is_permitted = get_stage_aspect(rules, stage, turn.head) == PERMITTED
    return is_permitted and get_green_level(get_stage_aspect(rules, stage, turn.oncoming_head)) > 0


@jit_kernel
def _is_yielding(
    rules: RuleTables, signal_state: SignalState, readings: Readings, turn: Row
) -> bool:
    """A junction that is leaving the stage still counts until its turn has cleared."""
    state = signal_state.signals[turn.signal]
    is_permitted = state.is_in_transition and signal_state.aspects[turn.head] == PERMITTED
    is_waiting = readings.movements[turn.turn].waiting_inside > 0
    return is_permitted or is_waiting or _is_yielding_in_stage(rules, turn, state.stage)


@jit_kernel
def _is_filling(readings: Readings, turn: Row) -> bool:
    waiting_veh = (
        readings.movements[turn.turn].waiting_inside + readings.approaches[turn.approach].queued
    )
    for bin_index in range(_IMMINENT_BIN_COUNT):
        waiting_veh += readings.counts[turn.approach, ARRIVING_OFFSET + bin_index]
    return waiting_veh >= max(turn.spare_veh - _STOPPING_VEH, 0.5)
