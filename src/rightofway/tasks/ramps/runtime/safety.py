"""The safety layer of every meter. For any requested rate:

- a green releases one vehicle, and a red lasts at least the minimum;
- greens never exceed the maximum rate, nor fall below the minimum while a vehicle waits;
- a meter may rest in green instead, and resumes metering only through yellow;
- it rests once its ramp is nearly full, or its detectors have reported no vehicle for 45 s.
"""

import math

from rightofway.engine.base import PROTECTED, RED, YELLOW
from rightofway.jit.decorators import jit_kernel
from rightofway.jit.records import Row
from rightofway.tasks.base.sim_batch import TIME_TOLERANCE_S
from rightofway.tasks.ramps.runtime.meter_system import MeterTables
from rightofway.tasks.ramps.runtime.sensing import get_merge_cell
from rightofway.tasks.ramps.runtime.state import (
    NO_LIMIT_M_S,
    REST_RATE_VEH_H,
    SENSING_INTERVAL_S,
    ControllerState,
)

YELLOW_S = 3.0
MIN_REST_S = 15.0
SIGN_HOLD_S, SIGN_STEP_M_S, MIN_SPEED_LIMIT_M_S = 30.0, 20 / 3.6, 60 / 3.6
_MIN_METERING_S = 15.0  # unless the ramp is full
_DETECTOR_TIMEOUT_S, _DETECTION_RANGE_M = 45.0, 300.0
_DISCHARGE_VEH_H = 1000.0  # per lane from a standing queue, for the slowest drivers
_OVERFLOW_LOG_ODDS = 8.5  # against an overflow, each time a ramp is nearly full
# A stalled merge can block its ramp.
_JAMMED_SPEED_DROP, _STALLED_SPEED_DROP, _BLOCKED_S = 0.55, 0.8, 120.0
_CALL_M, _CALL_S = 12.0, 2.5  # a vehicle within this distance plus headway calls a green
_LOW_SPEED_M_S, _COMFORTABLE_DECEL_M_S2 = 5.0, 4.5


@jit_kernel
def get_usable_storage_veh(meter: Row, reading: Row) -> float:
    """Return the queue at which a meter must rest. Random arrivals can still lengthen it."""
    lane_count = meter.end_head - meter.first_head
    capacity_ratio = _DISCHARGE_VEH_H * lane_count / max(reading.demand_veh_h, 1.0)
    reserve_veh = _OVERFLOW_LOG_ODDS / max(2 * math.log(capacity_ratio), 0.01)
    reserve_veh = min(max(reserve_veh, 2.0), 0.3 * meter.limit_veh + 1)
    stall_fraction = min(
        max(
            (reading.sustained_slowing - _JAMMED_SPEED_DROP)
            / (_STALLED_SPEED_DROP - _JAMMED_SPEED_DROP),
            0.0,
        ),
        1.0,
    )
    reserve_veh += stall_fraction * reading.demand_veh_h * _BLOCKED_S / 3600
    return meter.limit_veh - min(reserve_veh, 0.7 * meter.limit_veh)


@jit_kernel
def step_meter(
    tables: MeterTables, controller_state: ControllerState, index: int, now_s: float
) -> None:
    meter, state = tables.meters[index], controller_state.states[index]
    has_detection = False
    for head in range(meter.first_head, meter.end_head):
        has_detection |= controller_state.stop_lines[head].front_m < _DETECTION_RANGE_M
    _update_mode(meter, state, controller_state.readings[index], has_detection, now_s)
    lane_count = meter.end_head - meter.first_head
    rate_veh_h = min(
        max(state.rate_veh_h, tables.min_rate_veh_h * lane_count),
        tables.max_rate_veh_h * lane_count,
    )
    due_s = state.due_s + 3600 / rate_veh_h
    first_head = meter.first_head  # lanes are served round-robin
    for head in range(meter.first_head + 1, meter.end_head):
        first_head = (
            head
            if controller_state.stop_lines[head].since_s
            < controller_state.stop_lines[first_head].since_s
            else first_head
        )
    for offset in range(lane_count):
        head = meter.first_head + (first_head - meter.first_head + offset) % lane_count
        stop_line = controller_state.stop_lines[head]
        aspect = _get_next_aspect(
            tables, state, stop_line, now_s >= due_s - TIME_TOLERANCE_S, now_s
        )
        if aspect != stop_line.aspect:
            if aspect == PROTECTED:
                # Carry over the fraction of a step by which the green is late, so the mean rate is
                # exact.
                state.due_s = due_s if 0 <= now_s - due_s < SENSING_INTERVAL_S else now_s
                due_s, stop_line.released_track = REST_RATE_VEH_H, stop_line.front_track
            stop_line.aspect, stop_line.since_s = aspect, now_s
        for index_in_table in range(tables.heads[head].first_aspect, tables.heads[head].end_aspect):
            controller_state.aspects[tables.aspects[index_in_table]] = aspect


@jit_kernel
def _update_mode(meter: Row, state: Row, reading: Row, has_detection: bool, now_s: float) -> None:
    if has_detection:
        state.last_detected_s = now_s
    must_rest = (
        reading.queue_veh >= get_usable_storage_veh(meter, reading)
        or now_s - state.last_detected_s > _DETECTOR_TIMEOUT_S
    )
    elapsed_s, is_rest_requested = (
        now_s - state.mode_since_s + TIME_TOLERANCE_S,
        state.rate_veh_h >= REST_RATE_VEH_H,
    )
    if state.is_resting:
        should_switch = not (must_rest or is_rest_requested) and elapsed_s >= MIN_REST_S
    else:
        should_switch = must_rest or (is_rest_requested and elapsed_s >= _MIN_METERING_S)
    if should_switch:
        state.is_resting, state.mode_since_s = not state.is_resting, now_s
    state.was_resting = state.is_resting or (state.was_resting and should_switch)


@jit_kernel
def _get_next_aspect(
    tables: MeterTables, state: Row, stop_line: Row, is_due: bool, now_s: float
) -> int:
    elapsed_s = now_s - stop_line.since_s + TIME_TOLERANCE_S
    if stop_line.aspect == YELLOW:
        return RED if elapsed_s >= YELLOW_S else YELLOW
    if stop_line.aspect == RED:
        can_release = state.is_resting or (is_due and _can_release_one(stop_line))
        return PROTECTED if can_release and elapsed_s >= tables.min_red_s else RED
    if state.is_resting:
        return PROTECTED
    if state.was_resting:
        return YELLOW
    return PROTECTED if stop_line.front_track == stop_line.released_track else RED


@jit_kernel
def _can_release_one(stop_line: Row) -> bool:
    """Return whether a vehicle is at or near the stop line, and its follower can still stop."""
    if stop_line.front_m > _CALL_M + _CALL_S * stop_line.front_m_s:
        return False
    if stop_line.front_m_s < _LOW_SPEED_M_S:
        return True
    red_in_s, speed = (
        stop_line.front_m / stop_line.front_m_s + SENSING_INTERVAL_S,
        stop_line.second_m_s,
    )
    return stop_line.second_m - speed * red_in_s >= speed * speed / (2 * _COMFORTABLE_DECEL_M_S2)


@jit_kernel
def step_speed_sign(
    tables: MeterTables, controller_state: ControllerState, index: int, now_s: float
) -> None:
    """Move the limit towards the request by `SIGN_STEP_M_S`, at most once per `SIGN_HOLD_S`."""
    meter, state = tables.meters[index], controller_state.states[index]
    if now_s - state.sign_s + TIME_TOLERANCE_S < SIGN_HOLD_S:
        return
    free_m_s = tables.cells[get_merge_cell(meter) - 1].free_m_s
    displayed_m_s, requested_m_s = (
        min(controller_state.limits_m_s[meter.first_sign], free_m_s),
        min(state.limit_m_s, free_m_s),
    )
    if (
        abs(requested_m_s - displayed_m_s) >= SIGN_STEP_M_S / 2
        or displayed_m_s < requested_m_s == free_m_s
    ):
        displayed_m_s = max(
            displayed_m_s + math.copysign(SIGN_STEP_M_S, requested_m_s - displayed_m_s),
            MIN_SPEED_LIMIT_M_S,
        )
        state.sign_s = now_s
        for sign in range(meter.first_sign, meter.end_sign):
            controller_state.limits_m_s[sign] = (
                displayed_m_s if displayed_m_s < free_m_s - 0.1 else NO_LIMIT_M_S
            )
