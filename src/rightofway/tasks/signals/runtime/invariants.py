"""The invariants of each signal: its traffic is being served, and its detectors work."""

from typing import NamedTuple

import numpy as np

from rightofway.jit.decorators import jit_entry, jit_kernel
from rightofway.jit.records import NONE, Array, Row, Table, define_record
from rightofway.tasks.signals.runtime.signal_system import (
    ControllerState,
    SignalSystem,
    SignalTables,
)
from rightofway.tasks.signals.sensing.detectors import Detectors
from rightofway.tasks.signals.sensing.measurements import QUEUE_SPACING_M, SENSING_INTERVAL_S
from rightofway.tasks.signals.timing.rule_tables import get_green_level
from rightofway.tasks.signals.timing.signal_state import get_wait_s

# In order of severity. Those before LONG_WAIT need detection of the whole queue.
NO_VIOLATION, LOW_SPEED, STORAGE_FULL, EXIT_BLOCKED, LONG_WAIT, STANDSTILL, NAN_OUTPUT = range(7)
VIOLATION_MESSAGES = {
    LONG_WAIT: "a vehicle has waited long at red",
    LOW_SPEED: "traffic has slowed to a crawl",
    STORAGE_FULL: "a queue fills its storage",
    EXIT_BLOCKED: "an exit is blocked",
    STANDSTILL: "nothing has crossed for longer than the longest wait",
}
DETECTOR_OK, DETECTOR_STUCK_OFF, DETECTOR_STUCK_ON = range(3)
DETECTOR_FAULT_MESSAGES = {
    DETECTOR_STUCK_OFF: "misses the vehicles that cross",
    DETECTOR_STUCK_ON: "shows a vehicle that never moves",
}

_LONG_WAIT_SHARE = 0.75  # of the wait limit
_LOW_SPEED_SHARE, _SPEED_AVERAGING_S, _MIN_VEHICLES = 0.1, 60.0, 4.0  # of the speed limit
_FULL_SHARE, _MIN_STORAGE_M = 0.9, 40.0  # shorter lanes fill in every cycle
_VIOLATION_TIMEOUT_S = 30.0  # of a full queue or a blocked exit, before it is a violation
_FILL_AVERAGING_S, _SPILLBACK_FILL, _CLEARED_FILL = 120.0, 0.4, 0.15
_MAX_MISSED_VEH = 3  # consecutive
_STUCK_GREEN_S = 45.0

SIGNAL_CHECK = define_record(
    vehicles="f8",  # running means, over its approaches
    time_loss_rate="f8",
    full_s="f8",  # the durations of these three conditions
    blocked_s="f8",
    standstill_s="f8",
    violation="i4",
    failed_approach="i4",  # an approach with a failed detector, or NONE
    has_spillback="?",  # a queue has long stood across a junction that has no signal
)
APPROACH_CHECK = define_record(
    storage_veh="f8",
    time_loss_s="f8",
    idle_green_s="f8",
    fill_ratio="f8",  # a running mean of the queue as a share of the storage
    missed_count="i4",
    detector_status="i4",
    has_crossed="?",
    can_spill="?",
)


class InvariantState(NamedTuple):
    signals: Table
    approaches: Table


def create_invariant_state(signals: SignalSystem, checks_spillback: bool = False) -> InvariantState:
    detectors = signals.tables.detectors
    zones, lanes = detectors.zones, detectors.lanes
    length_m = np.repeat(signals.network.lanes["length_m"], lanes["end_zone"] - lanes["first_zone"])
    in_range_m = length_m - np.maximum(zones["distance_m"] - detectors.range_m, 0)
    zone_storage_m = in_range_m * zones["share"] * (zones["gate"] == NONE)
    storage_m = np.bincount(zones["target"], zone_storage_m, len(detectors.approaches))
    approaches = np.zeros(len(storage_m), APPROACH_CHECK)
    approaches["storage_veh"] = np.where(
        storage_m < _MIN_STORAGE_M, np.inf, storage_m / QUEUE_SPACING_M
    )
    if checks_spillback:
        approaches["can_spill"][_find_spillback_approaches(signals)] = True
    checks = np.zeros(len(detectors.sites), SIGNAL_CHECK)
    checks["failed_approach"] = NONE
    return InvariantState(checks, approaches)


def _find_spillback_approaches(signals: SignalSystem) -> Array:
    """Return the approaches whose queue, within range, can block traffic bound elsewhere."""
    network, detectors = signals.network, signals.tables.detectors
    zones, lanes, links = detectors.zones, detectors.lanes, network.links
    turns = np.unique([links["from_lane"], network.lanes["edge"][links["to_lane"]]], axis=1)
    is_fork = np.bincount(turns[0], minlength=len(lanes)) > 1
    lane = np.repeat(np.arange(len(lanes)), lanes["end_zone"] - lanes["first_zone"])
    is_upstream = (lanes["approach"][lane] != zones["target"]) & (zones["gate"] == NONE)
    is_in_range = zones["distance_m"] - network.lanes["length_m"][lane] < detectors.range_m
    return zones["target"][is_fork[lane] & is_upstream & is_in_range]


@jit_entry
def check_invariants(
    tables: SignalTables,
    controller_state: ControllerState,
    checks: InvariantState,
    detections: Table,
    previous_lanes: Array,
    now_s: float,
) -> bool:
    """Update `checks` from the tracked `detections`, and return whether any check has failed."""
    _count_crossings(tables.detectors, checks, detections, previous_lanes)
    has_findings = False
    for index in range(len(checks.signals)):
        check, signal = checks.signals[index], tables.rules.signals[index]
        if signal.end_stage > signal.first_stage:
            _check_detectors(tables.detectors, controller_state, checks, index)
            check.violation = _find_violation(tables, controller_state, checks, index, now_s)
            has_findings |= (
                check.violation != NO_VIOLATION
                or check.failed_approach != NONE
                or check.has_spillback
            )
    return has_findings


@jit_kernel
def _count_crossings(
    detectors: Detectors, checks: InvariantState, detections: Table, previous_lanes: Array
) -> None:
    """A track that first appears inside the junction was missed on its approach."""
    for index in range(len(checks.approaches)):
        checks.approaches[index].has_crossed = False
    for row in range(len(detections)):
        movement, previous_lane = (
            detectors.lanes[detections[row].lane].movement,
            previous_lanes[row],
        )
        if movement != NONE and (
            previous_lane == NONE or detectors.lanes[previous_lane].movement != movement
        ):
            check = checks.approaches[detectors.movements[movement].approach]
            check.has_crossed = True
            check.missed_count = (
                min(check.missed_count + 1, _MAX_MISSED_VEH) if previous_lane == NONE else 0
            )


@jit_kernel
def _check_detectors(
    detectors: Detectors, controller_state: ControllerState, checks: InvariantState, index: int
) -> None:
    checks.signals[index].failed_approach = NONE
    for approach_index in range(
        detectors.sites[index].first_approach, detectors.sites[index].end_approach
    ):
        approach, check = detectors.approaches[approach_index], checks.approaches[approach_index]
        can_move = False
        for movement in detectors.movements[approach.first_movement : approach.end_movement]:
            is_free = controller_state.readings.exits[movement.exit].jam == 0
            can_move |= (
                is_free
                and get_green_level(controller_state.signal_state.aspects[movement.head]) == 2
            )
        is_standing = controller_state.readings.approaches[approach_index].is_standing_at_line
        check.idle_green_s = (check.idle_green_s + can_move * SENSING_INTERVAL_S) * is_standing
        check.detector_status = (
            DETECTOR_STUCK_ON
            if is_standing
            and (check.idle_green_s > _STUCK_GREEN_S or check.missed_count == _MAX_MISSED_VEH)
            else DETECTOR_STUCK_OFF if check.missed_count == _MAX_MISSED_VEH
            else DETECTOR_OK
        )  # fmt: skip
        if check.detector_status != DETECTOR_OK:
            checks.signals[index].failed_approach = approach_index


@jit_kernel
def _find_violation(
    tables: SignalTables,
    controller_state: ControllerState,
    checks: InvariantState,
    index: int,
    now_s: float,
) -> int:
    check, signal = checks.signals[index], tables.rules.signals[index]
    _update_statistics(tables.detectors, controller_state, checks, check, index)
    max_wait_s = 0.0
    for head in range(signal.first_head, signal.end_head):
        if controller_state.signal_state.heads[head].has_queue:
            max_wait_s = max(max_wait_s, get_wait_s(controller_state.signal_state, head, now_s))
    has_nan_output, controller_state.signal_state.signals[index].has_nan_output = (
        controller_state.signal_state.signals[index].has_nan_output,
        False,
    )
    return max(
        NAN_OUTPUT * has_nan_output,
        STANDSTILL * (check.standstill_s > signal.wait_limit_s),
        EXIT_BLOCKED * (check.blocked_s > _VIOLATION_TIMEOUT_S),
        STORAGE_FULL * (check.full_s > _VIOLATION_TIMEOUT_S),
        LOW_SPEED
        * (check.time_loss_rate > (1 - _LOW_SPEED_SHARE) * max(check.vehicles, _MIN_VEHICLES)),
        LONG_WAIT * (max_wait_s > _LONG_WAIT_SHARE * signal.wait_limit_s),
    )


@jit_kernel
def _update_statistics(
    detectors: Detectors,
    controller_state: ControllerState,
    checks: InvariantState,
    check: Row,
    index: int,
) -> None:
    vehicles = queued = time_loss_rate = max_fill_ratio = 0.0
    is_full = is_blocked = has_crossed = False
    for approach_index in range(
        detectors.sites[index].first_approach, detectors.sites[index].end_approach
    ):
        approach, approach_check = (
            detectors.approaches[approach_index],
            checks.approaches[approach_index],
        )
        reading = controller_state.readings.approaches[approach_index]
        vehicles, queued = vehicles + reading.vehicles, queued + reading.queued
        time_loss_rate, approach_check.time_loss_s = (
            time_loss_rate
            + (reading.time_loss_s - approach_check.time_loss_s) / SENSING_INTERVAL_S,
            reading.time_loss_s,
        )
        is_full |= (
            reading.queue_veh + reading.unobserved_queue > _FULL_SHARE * approach_check.storage_veh
        )
        fill_ratio = (
            min(reading.queue_veh / approach_check.storage_veh, 1.0) * approach_check.can_spill
        )
        approach_check.fill_ratio += (
            (fill_ratio - approach_check.fill_ratio) * SENSING_INTERVAL_S / _FILL_AVERAGING_S
        )
        max_fill_ratio = max(max_fill_ratio, approach_check.fill_ratio)
        has_crossed |= (
            approach_check.has_crossed
            or reading.discharged_veh > 0
            or (reading.vehicles > reading.queued + 0.5 and not reading.has_call)
        )
        for movement in detectors.movements[approach.first_movement : approach.end_movement]:
            is_blocked |= (
                reading.has_call and controller_state.readings.exits[movement.exit].jam >= 1
            )
    check.vehicles += (vehicles - check.vehicles) * SENSING_INTERVAL_S / _SPEED_AVERAGING_S
    check.time_loss_rate += (
        (time_loss_rate - check.time_loss_rate) * SENSING_INTERVAL_S / _SPEED_AVERAGING_S
    )
    check.has_spillback = max_fill_ratio > (
        _CLEARED_FILL if check.has_spillback else _SPILLBACK_FILL
    )
    check.full_s = (check.full_s + SENSING_INTERVAL_S) * is_full
    check.blocked_s = (check.blocked_s + SENSING_INTERVAL_S) * is_blocked
    check.standstill_s = (check.standstill_s + SENSING_INTERVAL_S) * (
        queued >= _MIN_VEHICLES and not has_crossed
    )
