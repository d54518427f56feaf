"""Aggregates vehicle detections into a motorway's detector readings, once a second."""

from rightofway.engine.base import HARD_BRAKING_M_S2
from rightofway.jit.decorators import jit_kernel
from rightofway.jit.records import NONE, Row, Table
from rightofway.tasks.ramps.runtime.meter_system import (
    CELL_M,
    KERB,
    MERGING,
    RUN_UP,
    STORAGE,
    MeterTables,
)
from rightofway.tasks.ramps.runtime.state import (
    MAX_QUEUED_VEHICLES,
    SENSING_INTERVAL_S,
    ControllerState,
)

CAR_LENGTH_M = 5.0
NO_VEHICLE_DISTANCE_M = 1e4
_STUCK_TRACK = -2  # the track id that a stuck detector reports
_MERGE_CELLS, _UPSTREAM_CELLS = 3, 8
_RECENT_S, _SUSTAINED_S, _DEMAND_S = 10.0, 60.0, 180.0


@jit_kernel
def update_readings(
    tables: MeterTables,
    controller_state: ControllerState,
    detections: Table,
    detection_count: int,
    now_s: float,
) -> None:
    _reset_readings(controller_state)
    _apply_outages(tables, controller_state, now_s)
    for detection_index in range(detection_count):
        detection = detections[detection_index]
        role = tables.lanes[detection.lane].role
        if role >= STORAGE:
            _accumulate_ramp_metrics(tables, controller_state, detection)
        elif role:
            _accumulate_mainline_metrics(tables, controller_state, detection)
        if role and not controller_state.is_lane_failed[detection.lane]:
            _record_detection(
                tables,
                controller_state,
                detection.lane,
                detection.position_m,
                detection.speed_m_s,
                detection.track,
            )
    for entry in range(len(tables.entry_edges)):
        entry_meter, pending_count = tables.entry_meters[entry], controller_state.backlogs[entry]
        reading = controller_state.readings[max(entry_meter, -1 - entry_meter)]
        reading.time_loss_s += pending_count * SENSING_INTERVAL_S
        reading.queue_veh += pending_count * (entry_meter >= 0)
        reading.true_veh += pending_count * (entry_meter >= 0)
    for index in range(len(tables.meters)):
        _update_queue(tables, controller_state, index, now_s)
        _update_merge_reading(tables, controller_state, index)


@jit_kernel
def measure_traffic(
    tables: MeterTables, controller_state: ControllerState, first_cell: int, end_cell: int
) -> tuple[float, float, float]:
    """Return the density in veh/lane-km, the mean speed and the speed limit over a cell range."""
    vehicles = speed_sum = lanes = free_m_s = 0.0
    for cell in range(first_cell, end_cell):
        vehicles += controller_state.counts[cell].total_veh
        speed_sum += controller_state.counts[cell].speed_sum_m_s
        lanes += tables.cells[cell].lanes
        free_m_s += tables.cells[cell].lanes * tables.cells[cell].free_m_s
    if lanes == 0:
        return 0.0, 1.0, 1.0
    free_m_s /= lanes
    return (
        vehicles / lanes * (1000 / CELL_M),
        speed_sum / vehicles if vehicles else free_m_s,
        free_m_s,
    )


@jit_kernel
def get_merge_cell(meter: Row) -> int:
    return int(meter.merge_m / CELL_M + 0.5)


@jit_kernel
def _reset_readings(controller_state: ControllerState) -> None:
    for cell in range(len(controller_state.counts)):
        cell_reading = controller_state.counts[cell]
        cell_reading.total_veh = cell_reading.speed_sum_m_s = cell_reading.kerb_lane_veh = (
            cell_reading.merging
        ) = 0.0
    for index in range(len(controller_state.readings)):
        reading = controller_state.readings[index]
        reading.queue_veh = reading.run_up_veh = reading.true_veh = 0.0
    for head in range(len(controller_state.stop_lines)):
        stop_line = controller_state.stop_lines[head]
        # A front vehicle that could reach the stop line has crossed it, unless it is detected
        # again.
        stop_line.leaving_track = (
            stop_line.true_front
            if stop_line.true_m < stop_line.true_m_s * SENSING_INTERVAL_S + 5
            else NONE
        )
        stop_line.front_m = stop_line.second_m = stop_line.true_m = NO_VEHICLE_DISTANCE_M
        stop_line.front_m_s = stop_line.second_m_s = 0.0
        stop_line.front_track = stop_line.true_front = NONE


@jit_kernel
def _apply_outages(tables: MeterTables, controller_state: ControllerState, now_s: float) -> None:
    for index in range(len(tables.outages)):
        controller_state.is_lane_failed[tables.outages[index].lane] = False
    for index in range(len(tables.outages)):
        outage = tables.outages[index]
        if outage.begin_s <= now_s < outage.end_s:
            controller_state.is_lane_failed[outage.lane] = True
            if outage.is_stuck and tables.lanes[outage.lane].role:
                _record_detection(
                    tables, controller_state, outage.lane, outage.length_m - 1, 0.0, _STUCK_TRACK
                )


@jit_kernel
def _accumulate_mainline_metrics(
    tables: MeterTables, controller_state: ControllerState, detection: Row
) -> None:
    cell = tables.cells[int((tables.lanes[detection.lane].start_m + detection.position_m) / CELL_M)]
    totals = controller_state.totals[0]
    totals.mainline_m += detection.speed_m_s * SENSING_INTERVAL_S
    totals.mainline_s += SENSING_INTERVAL_S
    totals.hard_brakes += cell.is_merge & (detection.accel_m_s2 < -HARD_BRAKING_M_S2)
    controller_state.readings[cell.meter].time_loss_s += SENSING_INTERVAL_S * (
        1 - detection.speed_m_s / max(cell.free_m_s, 25.0)
    )


@jit_kernel
def _accumulate_ramp_metrics(
    tables: MeterTables, controller_state: ControllerState, detection: Row
) -> None:
    lane = tables.lanes[detection.lane]
    stop_line, reading = (
        controller_state.stop_lines[lane.head],
        controller_state.readings[tables.heads[lane.head].meter],
    )
    reading.time_loss_s += SENSING_INTERVAL_S
    if lane.role == STORAGE:
        reading.true_veh += 1
        distance_m = -lane.start_m - detection.position_m
        if distance_m < stop_line.true_m:
            stop_line.true_m, stop_line.true_m_s, stop_line.true_front = (
                distance_m,
                detection.speed_m_s,
                detection.track,
            )


@jit_kernel
def _record_detection(
    tables: MeterTables,
    controller_state: ControllerState,
    lane_index: int,
    position_m: float,
    speed: float,
    track: int,
) -> None:
    lane = tables.lanes[lane_index]
    axis_m = lane.start_m + position_m
    if lane.role < STORAGE:
        cell_reading = controller_state.counts[int(axis_m / CELL_M)]
        cell_reading.total_veh += 1
        cell_reading.speed_sum_m_s += speed
        cell_reading.kerb_lane_veh += lane.role == KERB
        cell_reading.merging += lane.role == MERGING
        return
    stop_line, reading = (
        controller_state.stop_lines[lane.head],
        controller_state.readings[tables.heads[lane.head].meter],
    )
    if lane.role == RUN_UP:
        reading.run_up_veh += 1
        return
    reading.queue_veh += 1
    if -axis_m < stop_line.front_m:
        stop_line.second_m, stop_line.second_m_s = stop_line.front_m, stop_line.front_m_s
        stop_line.front_m, stop_line.front_m_s, stop_line.front_track = -axis_m, speed, track
    elif -axis_m < stop_line.second_m:
        stop_line.second_m, stop_line.second_m_s = -axis_m, speed


@jit_kernel
def _update_queue(
    tables: MeterTables, controller_state: ControllerState, index: int, now_s: float
) -> None:
    """Update the queue statistics. A ramp is FIFO, so cumulative counts give the waits."""
    meter, reading, arrivals_s = (
        tables.meters[index],
        controller_state.readings[index],
        controller_state.arrival_times_s,
    )
    crossed_count = 0
    for head in range(meter.first_head, meter.end_head):
        stop_line = controller_state.stop_lines[head]
        crossed_count += (
            stop_line.leaving_track != NONE and stop_line.leaving_track != stop_line.true_front
        )
    reading.departure_count = max(
        reading.departure_count + crossed_count, reading.arrival_count - int(reading.true_veh)
    )
    new_count = reading.departure_count + int(reading.true_veh) - reading.arrival_count
    for vehicle in range(reading.arrival_count, reading.arrival_count + new_count):
        arrivals_s[index, vehicle % MAX_QUEUED_VEHICLES] = now_s
    reading.arrival_count += new_count
    if reading.true_veh:
        oldest = max(reading.departure_count, reading.arrival_count - MAX_QUEUED_VEHICLES)
        waited_s = (
            now_s
            + SENSING_INTERVAL_S
            - arrivals_s[index, oldest % MAX_QUEUED_VEHICLES]
            - meter.free_flow_s
        )
        reading.max_wait_s = max(reading.max_wait_s, waited_s)
    reading.max_queue_veh = max(reading.max_queue_veh, reading.true_veh)
    reading.demand_veh_h += (
        new_count * 3600 - reading.demand_veh_h * SENSING_INTERVAL_S
    ) / _DEMAND_S
    reading.released_veh_h += (
        crossed_count * 3600 - reading.released_veh_h * SENSING_INTERVAL_S
    ) / _SUSTAINED_S


@jit_kernel
def _update_merge_reading(
    tables: MeterTables, controller_state: ControllerState, index: int
) -> None:
    reading, merge_cell = controller_state.readings[index], get_merge_cell(tables.meters[index])
    density, speed, free_m_s = measure_traffic(
        tables, controller_state, merge_cell, merge_cell + _MERGE_CELLS
    )
    reading.occupancy, reading.slowing = density * CAR_LENGTH_M / 10, max(1 - speed / free_m_s, 0.0)
    reading.recent_occupancy += (
        (reading.occupancy - reading.recent_occupancy) * SENSING_INTERVAL_S / _RECENT_S
    )
    reading.recent_slowing += (
        (reading.slowing - reading.recent_slowing) * SENSING_INTERVAL_S / _RECENT_S
    )
    reading.sustained_slowing += (
        (reading.slowing - reading.sustained_slowing) * SENSING_INTERVAL_S / _SUSTAINED_S
    )
    density, speed, _ = measure_traffic(
        tables, controller_state, merge_cell - _UPSTREAM_CELLS, merge_cell
    )
    reading.upstream_veh_h += (
        (density * speed * 3.6 - reading.upstream_veh_h) * SENSING_INTERVAL_S / _SUSTAINED_S
    )
