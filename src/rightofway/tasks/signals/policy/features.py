"""The default policy's features: the traffic that would gain and lose by a stage change.

The features are sums over approaches, so one set of weights fits any junction.
"""

import numpy as np

from rightofway.engine.base import NO_OVERRIDE
from rightofway.jit.decorators import jit_kernel
from rightofway.jit.records import NONE, Array
from rightofway.tasks.signals.policy.buffers import FEATURE_COUNT, PolicyBuffers
from rightofway.tasks.signals.safety.preemption import estimate_arrival_s
from rightofway.tasks.signals.sensing.detectors import Detectors
from rightofway.tasks.signals.sensing.measurements import (
    ARRIVING_OFFSET,
    COARSE_BIN_COUNT,
    HELD_UPSTREAM,
    QUEUED_OFFSET,
    Readings,
)
from rightofway.tasks.signals.timing.rule_tables import (
    RuleTables,
    get_green_level,
    get_stage_aspect,
)
from rightofway.tasks.signals.timing.signal_state import SignalState, get_clearance_s, get_wait_s

# An approach's features after its count bins.
WAIT_TIME, ANY_QUEUE, MEAN_FLOW, WAITING_INSIDE, RED_AHEAD, QUEUE_AHEAD = range(
    COARSE_BIN_COUNT, COARSE_BIN_COUNT + 6
)
APPROACH_FEATURE_COUNT = COARSE_BIN_COUNT + 6
# A stage's features: those of the approaches that gain, those that lose, and its own.
GAINING_OFFSET, LOSING_OFFSET = 0, APPROACH_FEATURE_COUNT
STAGE_CHANGE, GREEN_AGE, RECENT_GREEN, EXIT_JAM = range(
    2 * APPROACH_FEATURE_COUNT, 2 * APPROACH_FEATURE_COUNT + 4
)
TRAFFIC_FEATURE_COUNT = 2 * APPROACH_FEATURE_COUNT + 4
# Then priority passengers due soon and later who gain and lose, pedestrians, and the clearance.
GAINING_LOAD, LOSING_LOAD, PEDESTRIANS, CLEARANCE_TIME = (
    TRAFFIC_FEATURE_COUNT + offset for offset in (0, 2, 4, 5)
)
_LOAD_KNOTS_S, _LOAD_UNIT = (0.0, 15.0, 45.0), 10.0

_PERMITTED_CAPACITY_SHARE = 0.7  # of a protected green
_STALLED_PROBABILITY = (
    0.03  # probability that a vehicle stalled at a protected green is bound for it
)


def create_initial_weights(gain_factor: float = 1.0) -> Array:
    """Return hand-tuned weights that serve queues, but first let imminent arrivals pass."""
    weights = np.zeros(FEATURE_COUNT)
    gaining, losing = weights[GAINING_OFFSET:LOSING_OFFSET], weights[LOSING_OFFSET:STAGE_CHANGE]
    gaining[QUEUED_OFFSET:ARRIVING_OFFSET], losing[QUEUED_OFFSET:ARRIVING_OFFSET] = (
        (0.8, 0.6, 0.3),
        (-3.0, -2.0, -0.5),
    )
    gaining[ARRIVING_OFFSET:HELD_UPSTREAM] = 0.8, 0.8, 0.8, 0.6, 0.2, 0.0
    losing[ARRIVING_OFFSET:HELD_UPSTREAM] = -1.0, -4.0, -3.0, -1.2, -0.4, -0.1
    gaining[[WAIT_TIME, ANY_QUEUE, WAITING_INSIDE]] = 1.0, 0.5, 0.5
    losing[[ANY_QUEUE, WAITING_INSIDE]] = -0.5
    gaining *= gain_factor
    weights[STAGE_CHANGE] = -0.3
    weights[GAINING_LOAD:PEDESTRIANS] = 3.0, 2.0, -6.0, -4.0
    return weights


@jit_kernel
def compute_stage_features(
    rules: RuleTables,
    signal_state: SignalState,
    detectors: Detectors,
    readings: Readings,
    index: int,
    now_s: float,
    buffers: PolicyBuffers,
    includes_current: bool,
) -> None:
    """Write the features and service shares of each stage of signal `index` to `buffers`.

    The current stage's features are zero unless `includes_current`, which a value function needs.
    They then sum the approaches that it holds, and those that it serves.
    """
    signal, site, state = rules.signals[index], detectors.sites[index], signal_state.signals[index]
    age_s, features = now_s - state.transition_end_s, buffers.features
    for stage in range(signal.first_stage, signal.end_stage):
        for feature in range(FEATURE_COUNT):
            features[stage, feature] = 0.0
        if stage != state.stage:
            features[stage, STAGE_CHANGE] = 1.0
            features[stage, GREEN_AGE] = min(age_s / 30, 2.0)
            features[stage, RECENT_GREEN] = max(1 - age_s / 12, 0.0)
    if includes_current:
        features[state.stage, STAGE_CHANGE] = -1.0
        features[state.stage, RECENT_GREEN] = 4.0 * state.is_in_transition
    for local_index, approach in enumerate(range(site.first_approach, site.end_approach)):
        inputs = buffers.inputs[approach]
        jam = _write_approach_features(signal_state, detectors, readings, approach, now_s, inputs)
        current_share = _compute_service_share(rules, detectors, readings, approach, state.stage)
        buffers.service_shares[state.stage, local_index] = current_share
        if includes_current:
            for offset, share in (
                (GAINING_OFFSET, 1 - current_share),
                (LOSING_OFFSET, current_share),
            ):
                add_scaled(
                    features[state.stage, offset:],
                    np.float32(share),
                    inputs[:APPROACH_FEATURE_COUNT],
                )
        for stage in range(signal.first_stage, signal.end_stage):
            if stage != state.stage:
                stage_share = _compute_service_share(rules, detectors, readings, approach, stage)
                buffers.service_shares[stage, local_index], gain = (
                    stage_share,
                    stage_share - current_share,
                )
                offset, weight = (
                    GAINING_OFFSET if gain > 0 else LOSING_OFFSET,
                    np.float32(abs(gain)),
                )
                if weight:
                    add_scaled(features[stage, offset:], weight, inputs[:APPROACH_FEATURE_COUNT])
                features[stage, EXIT_JAM] += gain * jam
    if signal.has_crossings:
        _add_crossing_features(rules, signal_state, index, now_s, features)
    _add_priority_features(rules, signal_state, readings, index, features)


@jit_kernel
def _add_crossing_features(
    rules: RuleTables, signal_state: SignalState, index: int, now_s: float, features: Array
) -> None:
    """Waiting pedestrians count as a queue at the stop line."""
    signal, current_stage = rules.signals[index], signal_state.signals[index].stage
    for stage in range(signal.first_stage, signal.end_stage):
        if stage == current_stage:
            continue
        features[stage, CLEARANCE_TIME] = (
            get_clearance_s(rules, signal_state, index, stage, now_s) / 10
        )
        for head in range(signal.first_head, signal.end_head):
            pedestrian_count = signal_state.heads[head].pedestrian_count
            if pedestrian_count and get_green_level(
                get_stage_aspect(rules, stage, head)
            ) > get_green_level(get_stage_aspect(rules, current_stage, head)):
                features[stage, GAINING_OFFSET + QUEUED_OFFSET] += pedestrian_count
                features[stage, GAINING_OFFSET + WAIT_TIME] += (
                    get_wait_s(signal_state, head, now_s) / 40
                ) ** 2
                features[stage, PEDESTRIANS] += pedestrian_count


@jit_kernel
def _add_priority_features(
    rules: RuleTables, signal_state: SignalState, readings: Readings, index: int, features: Array
) -> None:
    signal, current_stage = rules.signals[index], signal_state.signals[index].stage
    for request in readings.priority_requests:
        if request.head == NONE:
            break
        if not signal.first_head <= request.head < signal.end_head:
            continue
        arrival_s, is_green = (
            estimate_arrival_s(request),
            get_green_level(get_stage_aspect(rules, current_stage, request.head)) > 0,
        )
        soon_weight = max(1 - arrival_s / _LOAD_KNOTS_S[1], 0.0)
        later_weight = min(
            1 - soon_weight, (_LOAD_KNOTS_S[2] - arrival_s) / (_LOAD_KNOTS_S[2] - _LOAD_KNOTS_S[1])
        )
        offset = LOSING_LOAD if is_green else GAINING_LOAD
        for stage in range(signal.first_stage, signal.end_stage):
            if (
                later_weight >= 0
                and (get_green_level(get_stage_aspect(rules, stage, request.head)) > 0) != is_green
            ):
                features[stage, offset] += soon_weight * request.person_count / _LOAD_UNIT
                features[stage, offset + 1] += later_weight * request.person_count / _LOAD_UNIT


@jit_kernel
def _write_approach_features(
    signal_state: SignalState,
    detectors: Detectors,
    readings: Readings,
    index: int,
    now_s: float,
    inputs: Array,
) -> float:
    """Write the features of approach `index` to `inputs`, and return its weighted exit jam."""
    approach, reading = detectors.approaches[index], readings.approaches[index]
    max_wait_s = waiting_inside = red_ahead = queue_ahead = jam = 0.0
    for movement_index in range(approach.first_movement, approach.end_movement):
        movement = detectors.movements[movement_index]
        max_wait_s = max(
            max_wait_s,
            get_wait_s(signal_state, movement.head, now_s) * min(4 * movement.share, 1.0),
        )
        waiting_inside += readings.movements[movement_index].waiting_inside
        queue_ahead += movement.share * readings.exits[movement.exit].queued
        jam += movement.share * min(readings.exits[movement.exit].jam, 1.0)
        for row in range(movement.first_downstream_head, movement.end_downstream_head):
            aspect = signal_state.aspects[detectors.downstream_heads[row].head]
            if aspect != NO_OVERRIDE and not get_green_level(aspect):
                red_ahead += movement.share * detectors.downstream_heads[row].weight
    for bin_index in range(COARSE_BIN_COUNT):
        inputs[bin_index] = readings.counts[index, bin_index]
    demand = min(reading.vehicles, 3.0)
    inputs[WAIT_TIME], inputs[ANY_QUEUE] = (max_wait_s / 40) ** 2, min(reading.queued, 1.0)
    inputs[MEAN_FLOW], inputs[WAITING_INSIDE] = 10 * approach.flow_veh_s, waiting_inside
    inputs[RED_AHEAD], inputs[QUEUE_AHEAD] = demand * red_ahead, demand * min(queue_ahead / 10, 1.0)
    return demand * jam


@jit_kernel
def _compute_service_share(
    rules: RuleTables, detectors: Detectors, readings: Readings, index: int, stage: int
) -> float:
    """Return the share of the capacity of approach `index` that `stage` gives, from 0 to 1."""
    approach = detectors.approaches[index]
    total_share = green_share = flowing_share = 0.0
    for movement_index in range(approach.first_movement, approach.end_movement):
        movement, reading = detectors.movements[movement_index], readings.movements[movement_index]
        share = movement.share * (_STALLED_PROBABILITY if reading.stalled_green_level == 2 else 1.0)
        level = get_green_level(get_stage_aspect(rules, stage, movement.head))
        total_share += share
        if level > reading.stalled_green_level:
            capacity_share = (
                1.0 if level == 2 else _PERMITTED_CAPACITY_SHARE / (1 + reading.waiting_inside)
            )
            green_share += share
            flowing_share += (
                share * capacity_share * max(1 - readings.exits[movement.exit].jam, 0.0)
            )
    # On a shared lane, the first vehicle that has a red blocks all those behind it.
    return flowing_share * green_share / (total_share * total_share)


@jit_kernel
def compute_dot_product(first: Array, second: Array) -> float:
    total = np.float32(0.0)
    for index in range(len(first)):
        total += first[index] * second[index]
    return total  # type: ignore[return-value]


@jit_kernel
def add_scaled(total: Array, scale: np.float32, values: Array) -> None:
    for index in range(len(values)):
        total[index] += scale * values[index]
