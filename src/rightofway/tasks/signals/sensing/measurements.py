"""Aggregates vehicle detections into readings by approach, movement and exit."""

import math
from typing import NamedTuple

import numpy as np

from rightofway.engine.base import NO_OVERRIDE, PRIORITY_REQUEST
from rightofway.jit.decorators import jit_kernel
from rightofway.jit.records import NONE, Array, Row, Table, define_record
from rightofway.scenario.network import VEHICLE_CLASSES
from rightofway.tasks.signals.sensing.detectors import Detectors
from rightofway.tasks.signals.timing.rule_tables import get_green_level
from rightofway.tasks.signals.timing.signal_state import SignalState

# A vehicle is interpolated between the two nearest knots, so that counts change smoothly.
QUEUE_KNOTS_M = (0.0, 30.0, 120.0)
ARRIVAL_KNOTS_S = (0.0, 2.0, 4.0, 7.0, 11.0, 17.0)
QUEUED_OFFSET, ARRIVING_OFFSET = 0, len(QUEUE_KNOTS_M)
HELD_UPSTREAM = ARRIVING_OFFSET + len(ARRIVAL_KNOTS_S)
COARSE_BIN_COUNT = HELD_UPSTREAM + 1
# Finer bins, for the policy's network: arrivals by second, and their speed deficit.
FINE_ARRIVAL_BIN_COUNT, _DEFICIT_BIN_COUNT, _DEFICIT_BIN_S = 12, 4, 3.0
FINE_ARRIVAL_OFFSET, _DEFICIT_OFFSET = COARSE_BIN_COUNT, COARSE_BIN_COUNT + FINE_ARRIVAL_BIN_COUNT
_COMMITTED, _HELD_NEAR, BIN_COUNT = range(
    _DEFICIT_OFFSET + _DEFICIT_BIN_COUNT, _DEFICIT_OFFSET + _DEFICIT_BIN_COUNT + 3
)

SENSING_INTERVAL_S = 1.0  # how often detectors report, and controllers may decide
CELL_COUNT = 17  # of the queue model, one per second of travel to the stop line
QUEUE_SPACING_M = 7.5  # of a queue, for a car
# Two-wheelers stand abreast, so they take less of a queue's length. Bicycles are also slow.
_LENGTH_VEH = np.array(
    [0.4 if name in ("motorcycle", "moped", "bicycle") else 1.0 for name in VEHICLE_CLASSES]
)
_MAX_SPEED_M_S = np.array([5.5 if name == "bicycle" else np.inf for name in VEHICLE_CLASSES])
_BICYCLE = VEHICLE_CLASSES.index("bicycle")
_FREE_FLOW_M_S = 8.0
_REQUESTS_PER_SIGNAL, _SPARE_REQUESTS = 16, 64
_QUEUING_M_S = 1.5
_MIN_CLEARING_M_S = 4.0  # a slower vehicle inside a junction may not clear it in time
_TYPICAL_ACCEL_M_S2, _TYPICAL_DECEL_M_S2 = 2.0, 4.5
_CALL_M, _AT_LINE_M, _JAM_M = 50.0, 8.0, 35.0
_STEP_DISTANCE_M = 15.0  # a shorter lane is often passed between two detections
_STALL_S, _STALL_EXPIRY_S = 2.0, 15.0

APPROACH_READING = define_record(
    queued="f8",
    vehicles="f8",
    time_loss_s="f8",  # cumulative
    last_detection_s="f8",  # of a vehicle on its own lane, or about to reach the stop line
    queue_veh="f8",  # the queue's length, in passenger cars
    queue_extent_veh="f8",  # the distance to the last queued vehicle, in passenger cars
    unobserved_queue="f8",  # estimated by the queue model
    discharged_veh="f8",  # since the last update, counted by loops or the queue model
    is_at_line="?",  # a vehicle is within a car's length of the stop line
    is_free_flowing="?",  # a vehicle near the stop line is too fast for there to be a queue
    has_call="?",
    is_standing_at_line="?",
)
MOVEMENT_READING = define_record(
    waiting_inside="f8",
    flowing_s="f8",  # when it last had no green, or no vehicle standing at its line
    stalled_s="f8",
    stalled_green_level="i4",  # of a green under which its lane recently did not move, or 0
)
EXIT_READING = define_record(jam="f8", queued="f8", vehicles="f8")


class Readings(NamedTuple):
    counts: Array  # [approach, BIN_COUNT]
    approaches: Table
    movements: Table
    exits: Table
    priority_requests: Table
    loop_counts: Array  # by loop, since the last update
    cells: Array  # [approach, CELL_COUNT]


def create_readings(detectors: Detectors, loop_count: int, now_s: float) -> Readings:
    movements = np.zeros(len(detectors.movements), MOVEMENT_READING)
    movements["flowing_s"] = now_s
    requests = np.zeros(
        _SPARE_REQUESTS + _REQUESTS_PER_SIGNAL * len(detectors.sites), PRIORITY_REQUEST
    )
    requests["head"] = NONE
    return Readings(
        np.zeros((len(detectors.approaches), BIN_COUNT), np.float32),
        np.zeros(len(detectors.approaches), APPROACH_READING),
        movements,
        np.zeros(detectors.movements["exit"].max(initial=0) + 1, EXIT_READING),
        requests,
        np.zeros(loop_count, np.int32),
        np.zeros((len(detectors.approaches), CELL_COUNT), np.float32),
    )


@jit_kernel
def update_readings(
    detectors: Detectors,
    readings: Readings,
    signal_state: SignalState,
    detections: Table,
    count: int,
    now_s: float,
) -> None:
    _clear_readings(readings, signal_state)
    for index in range(count):
        vehicle = detections[index]
        lane = detectors.lanes[vehicle.lane]
        for zone in range(lane.first_zone, lane.end_zone):
            _count_approaching(detectors, readings, signal_state, detectors.zones[zone], vehicle)
            target, to_line_m = detectors.zones[zone].target, detectors.zones[zone].distance_m
            if target == lane.approach or to_line_m - vehicle.position_m < _STEP_DISTANCE_M:
                readings.approaches[target].last_detection_s = now_s
        for zone in range(lane.first_exit, lane.end_exit):
            _count_leaving(readings, detectors.exit_zones[zone], vehicle, detectors.range_m)
        for button in range(lane.first_button, lane.end_button):
            signal_state.heads[detectors.buttons[button].head].pedestrian_count += 1
        if lane.movement != NONE:
            movement, is_slow = (
                detectors.movements[lane.movement],
                vehicle.speed_m_s < _MIN_CLEARING_M_S,
            )
            # A clearance that is timed for cars is too short for a bicycle at any speed.
            signal_state.heads[movement.head].occupied |= (
                is_slow or vehicle.vehicle_class == _BICYCLE
            )
            readings.movements[lane.movement].waiting_inside += vehicle.speed_m_s < _QUEUING_M_S
            readings.approaches[movement.approach].time_loss_s += SENSING_INTERVAL_S * is_slow


@jit_kernel
def update_interlock_inputs(
    detectors: Detectors,
    readings: Readings,
    signal_state: SignalState,
    has_silence_timeout: bool,
    now_s: float,
) -> None:
    for button in detectors.buttons:
        head_state = signal_state.heads[button.head]
        has_timed_out = (
            signal_state.signals[0].recalls
            and now_s - head_state.ended_s > button.silence_timeout_s
        )
        head_state.has_queue |= head_state.pedestrian_count > 0 or (
            has_timed_out and not get_green_level(signal_state.aspects[button.head])
        )
    for index in range(len(detectors.approaches)):
        approach, reading = detectors.approaches[index], readings.approaches[index]
        for movement in range(approach.first_movement, approach.end_movement):
            head = detectors.movements[movement].head
            head_state = signal_state.heads[head]
            head_state.has_queue |= reading.has_call
            silent_s = (
                max(reading.last_detection_s, head_state.ended_s) + approach.silence_timeout_s
            )
            head_state.undetected_since_s = min(
                head_state.undetected_since_s,
                silent_s if has_silence_timeout else head_state.ended_s,
            )
            _update_stall(
                readings.movements[movement],
                reading,
                get_green_level(signal_state.aspects[head]),
                now_s,
            )


@jit_kernel
def _clear_readings(readings: Readings, signal_state: SignalState) -> None:
    for index in range(len(readings.approaches)):
        approach = readings.approaches[index]
        approach.queued = approach.vehicles = approach.queue_veh = approach.queue_extent_veh = 0.0
        approach.has_call = approach.is_standing_at_line = approach.is_at_line = (
            approach.is_free_flowing
        ) = False
        for bin_index in range(BIN_COUNT):
            readings.counts[index, bin_index] = 0.0
    for index in range(len(readings.movements)):
        readings.movements[index].waiting_inside = 0.0
    for index in range(len(readings.exits)):
        exit_reading = readings.exits[index]
        exit_reading.jam = exit_reading.queued = exit_reading.vehicles = 0.0
    for head in range(len(signal_state.heads)):
        signal_state.heads[head].has_queue = signal_state.heads[head].occupied = False
        signal_state.heads[head].undetected_since_s, signal_state.heads[head].pedestrian_count = (
            np.inf,
            0.0,
        )


@jit_kernel
def _count_approaching(
    detectors: Detectors, readings: Readings, signal_state: SignalState, zone: Row, vehicle: Row
) -> None:
    distance_m, speed_m_s = max(zone.distance_m - vehicle.position_m, 0.0), vehicle.speed_m_s
    if distance_m > detectors.range_m:
        return
    reading, counts = readings.approaches[zone.target], readings.counts[zone.target]
    if (
        zone.gate != NONE
        and signal_state.aspects[zone.gate] != NO_OVERRIDE
        and not get_green_level(signal_state.aspects[zone.gate])
    ):
        counts[HELD_UPSTREAM] += zone.share
        counts[_HELD_NEAR] += zone.share * max(1 - distance_m / 100, 0.0)
        return
    limit_m_s = min(
        detectors.approaches[zone.target].speed_m_s, _MAX_SPEED_M_S[vehicle.vehicle_class]
    )
    limit_m_s, length_veh = max(limit_m_s, speed_m_s), _LENGTH_VEH[vehicle.vehicle_class]
    reading.is_at_line |= distance_m < _AT_LINE_M
    reading.is_free_flowing |= distance_m < _STEP_DISTANCE_M and speed_m_s > _FREE_FLOW_M_S
    reading.vehicles += zone.share
    reading.time_loss_s += zone.share * (1 - speed_m_s / limit_m_s) * SENSING_INTERVAL_S
    if speed_m_s < _QUEUING_M_S:
        reading.queued += zone.share
        reading.queue_veh += zone.share * length_veh
        reading.queue_extent_veh = max(
            reading.queue_extent_veh, zone.share * (1 + distance_m // QUEUE_SPACING_M)
        )
        reading.has_call |= distance_m < _CALL_M and zone.gate == NONE
        reading.is_standing_at_line |= distance_m < _AT_LINE_M and speed_m_s < 0.1
        add_interpolated(counts, QUEUED_OFFSET, QUEUE_KNOTS_M, distance_m, zone.share)
    else:
        arrival_s = estimate_travel_s(distance_m, speed_m_s, limit_m_s)
        add_interpolated(counts, ARRIVING_OFFSET, ARRIVAL_KNOTS_S, arrival_s, zone.share)
        _add_to_unit_bins(
            counts, FINE_ARRIVAL_OFFSET, FINE_ARRIVAL_BIN_COUNT, arrival_s, zone.share
        )
        speed_deficit = zone.share * (1 - speed_m_s / limit_m_s)
        _add_to_unit_bins(
            counts, _DEFICIT_OFFSET, _DEFICIT_BIN_COUNT, arrival_s / _DEFICIT_BIN_S, speed_deficit
        )
        braking_m = speed_m_s * (speed_m_s / (2 * _TYPICAL_DECEL_M_S2) - SENSING_INTERVAL_S / 2)
        counts[_COMMITTED] += zone.share * (distance_m < braking_m)


@jit_kernel
def _add_to_unit_bins(
    counts: Array, offset: int, knot_count: int, value: float, share: float
) -> None:
    """Interpolate `share` between knots at 0, 1, 2 and so on. It decays to 0 beyond the last."""
    knot = min(int(value), knot_count - 1)
    fraction = min(value - knot, 1.0)
    counts[offset + knot] += share * (1 - fraction)
    counts[offset + min(knot + 1, knot_count - 1)] += share * fraction * (knot + 1 < knot_count)


@jit_kernel
def estimate_travel_s(distance_m: float, speed_m_s: float, limit_m_s: float) -> float:
    final_m_s = min(
        math.sqrt(speed_m_s * speed_m_s + 2 * _TYPICAL_ACCEL_M_S2 * distance_m), limit_m_s
    )
    return 2 * distance_m / max(speed_m_s + final_m_s, 1e-3)


@jit_kernel
def add_interpolated(
    counts: Array, offset: int, knots: tuple[float, ...], value: float, share: float
) -> None:
    for knot in range(1, len(knots)):
        if value < knots[knot]:
            upper_share = share * (value - knots[knot - 1]) / (knots[knot] - knots[knot - 1])
            counts[offset + knot - 1] += share - upper_share
            counts[offset + knot] += upper_share
            return
    counts[offset + len(knots) - 1] += share


@jit_kernel
def _count_leaving(readings: Readings, zone: Row, vehicle: Row, range_m: float) -> None:
    distance_m, reading = zone.distance_m + vehicle.position_m, readings.exits[zone.target]
    if distance_m < range_m:
        reading.vehicles += zone.share
        if vehicle.speed_m_s < _QUEUING_M_S:
            reading.queued += zone.share * _LENGTH_VEH[vehicle.vehicle_class]
            reading.jam += (
                zone.share
                * _LENGTH_VEH[vehicle.vehicle_class]
                * max(1 - distance_m / _JAM_M, 0.0)
                / 1.5
            )


@jit_kernel
def _update_stall(movement: Row, approach: Row, green_level: int, now_s: float) -> None:
    """A vehicle that stands at a green needs another head or a higher level, or is blocked."""
    if not (green_level and approach.is_standing_at_line):
        movement.flowing_s = now_s
    elif now_s - movement.flowing_s >= _STALL_S:
        movement.stalled_green_level, movement.stalled_s = green_level, now_s
    if not approach.is_standing_at_line or now_s - movement.stalled_s > _STALL_EXPIRY_S:
        movement.stalled_green_level = 0
