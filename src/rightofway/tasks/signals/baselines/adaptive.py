"""Classical rules that score stages from the same detectors as the learned policy."""

from rightofway.jit.decorators import jit_kernel
from rightofway.tasks.signals.sensing.detectors import Detectors
from rightofway.tasks.signals.sensing.measurements import ARRIVING_OFFSET, QUEUED_OFFSET, Readings
from rightofway.tasks.signals.timing.rule_tables import (
    RuleTables,
    get_green_level,
    get_stage_aspect,
)
from rightofway.tasks.signals.timing.signal_state import SignalState

MIN_HOLD_S = 10.0  # pressure and queue scores ignore lost time, and would oscillate without it
MAX_GREEN_S = 50.0
_MIN_PRESENCE_VEH = 0.3  # a vehicle may be shared between approaches


@jit_kernel
def count_waiting_pedestrians(
    rules: RuleTables, signal_state: SignalState, index: int, stage: int
) -> float:
    """Return the number of pedestrians waiting at the red crossings that `stage` serves."""
    signal, total = rules.signals[index], 0.0
    for head in range(signal.first_head, signal.end_head):
        if get_green_level(get_stage_aspect(rules, stage, head)) and not get_green_level(
            signal_state.aspects[head]
        ):
            total += signal_state.heads[head].pedestrian_count
    return total


@jit_kernel
def compute_pressure(
    rules: RuleTables, detectors: Detectors, readings: Readings, index: int, stage: int
) -> float:
    """Return the vehicles upstream of the greens of `stage`, less the queues downstream."""
    total = 0.0
    for approach_index in range(
        detectors.sites[index].first_approach, detectors.sites[index].end_approach
    ):
        approach = detectors.approaches[approach_index]
        for movement in detectors.movements[approach.first_movement : approach.end_movement]:
            if get_green_level(get_stage_aspect(rules, stage, movement.head)):
                excess = (
                    readings.approaches[approach_index].vehicles
                    - readings.exits[movement.exit].queued
                )
                total += movement.share * excess
    return total


@jit_kernel
def score_longest_queue(
    rules: RuleTables, detectors: Detectors, readings: Readings, index: int, stage: int
) -> float:
    """Return the longest queue that `stage` serves. The other queues break ties."""
    longest = total = 0.0
    for approach_index in range(
        detectors.sites[index].first_approach, detectors.sites[index].end_approach
    ):
        approach, served = detectors.approaches[approach_index], 0.0
        for movement in detectors.movements[approach.first_movement : approach.end_movement]:
            if get_green_level(get_stage_aspect(rules, stage, movement.head)):
                served += movement.share * readings.approaches[approach_index].queued
        longest, total = max(longest, served), total + served
    return longest + total / 100


@jit_kernel
def score_gap_out(
    rules: RuleTables,
    signal_state: SignalState,
    detectors: Detectors,
    readings: Readings,
    index: int,
    stage: int,
    now_s: float,
) -> float:
    """Score the current stage highest until it gaps out, and then the next stage with a call."""
    signal, state, site = rules.signals[index], signal_state.signals[index], detectors.sites[index]
    is_extended, is_called = False, count_waiting_pedestrians(rules, signal_state, index, stage) > 0
    for approach_index in range(site.first_approach, site.end_approach):
        approach, counts = detectors.approaches[approach_index], readings.counts[approach_index]
        flowing_share = gaining_share = 0.0
        for movement_index in range(approach.first_movement, approach.end_movement):
            movement = detectors.movements[movement_index]
            level = get_green_level(get_stage_aspect(rules, state.stage, movement.head))
            flowing_share += movement.share * (
                level > readings.movements[movement_index].stalled_green_level
            )
            is_waiting = not level or readings.approaches[approach_index].is_standing_at_line
            gaining_share += movement.share * (
                is_waiting
                and get_green_level(get_stage_aspect(rules, stage, movement.head)) > level
            )
        near_veh = (
            counts[QUEUED_OFFSET]
            + counts[ARRIVING_OFFSET]
            + counts[ARRIVING_OFFSET + 1]
            + counts[ARRIVING_OFFSET + 2] / 2
        )
        is_extended |= flowing_share > 0.5 and near_veh > _MIN_PRESENCE_VEH
        is_called |= (
            gaining_share > 0
            and near_veh + counts[QUEUED_OFFSET + 1] + counts[ARRIVING_OFFSET + 2]
            > _MIN_PRESENCE_VEH
        )
    if stage == state.stage:
        return 1.0 * (is_extended and now_s - state.transition_end_s < MAX_GREEN_S)
    return (
        1 / (1 + (stage - state.stage) % (signal.end_stage - signal.first_stage))
        if is_called
        else -1
    )
