"""Estimates the vehicles that loops and connected vehicles miss, with a queue model by approach.

Vehicles advance one cell a second, and join a queue at the stop line. Loops count them in and out.
With connected vehicles, unobserved ones arrive at the mean flow or from the upstream signal, and
leave at saturation flow. A detected standing vehicle sets a lower bound on the queue.
"""

import numpy as np

from rightofway.jit.decorators import jit_kernel
from rightofway.jit.records import NONE, Row, Table, define_record
from rightofway.tasks.signals.sensing.detectors import Detectors
from rightofway.tasks.signals.sensing.measurements import (
    ARRIVAL_KNOTS_S,
    ARRIVING_OFFSET,
    BIN_COUNT,
    CELL_COUNT,
    FINE_ARRIVAL_BIN_COUNT,
    FINE_ARRIVAL_OFFSET,
    QUEUE_KNOTS_M,
    QUEUE_SPACING_M,
    QUEUED_OFFSET,
    SENSING_INTERVAL_S,
    Readings,
    add_interpolated,
)
from rightofway.tasks.signals.sensing.sensors import LOOPS, Sensors
from rightofway.tasks.signals.timing.rule_tables import get_green_level
from rightofway.tasks.signals.timing.signal_state import SignalState

# An upstream approach that sends `share` of its traffic to `target` while `head` is green.
FEEDER = define_record(share="f8", cell="i4", source="i4", target="i4", head="i4")

_SATURATION_VEH_S, _PERMITTED_CAPACITY_SHARE = 0.5, 0.6
_QUEUE_DECAY = 0.75  # per second, of a queue that the stop-line loop does not confirm
_EARLY_CELLS = 4  # by which a vehicle may reach the stop line earlier than modelled
_MAX_GROWTH_VEH = 1.0  # per second, since a standing vehicle may only be departing
_MAX_QUEUE_VEH = 27.0


def find_feeders(detectors: Detectors, length_m: np.ndarray) -> Table:
    feeders = []
    for lane in np.flatnonzero(detectors.lanes["approach"] != NONE):
        detector_lane = detectors.lanes[lane]
        source = detectors.approaches[detector_lane["approach"]]
        heads = detectors.movements["head"][source["first_movement"] : source["end_movement"]]
        for zone in detectors.zones[detector_lane["first_zone"] : detector_lane["end_zone"]]:
            if zone["gate"] in heads and zone["next_gate"] == NONE:
                speed_m_s = detectors.approaches["speed_m_s"][zone["target"]]
                cell = min(
                    int((zone["distance_m"] - length_m[lane]) / speed_m_s) + 1, CELL_COUNT - 1
                )
                feeders.append(
                    (zone["share"], cell, detector_lane["approach"], zone["target"], zone["gate"])
                )
    return np.array(feeders, FEEDER)


@jit_kernel
def estimate_queues(
    sensors: Sensors,
    feeders: Table,
    detectors: Detectors,
    readings: Readings,
    signal_state: SignalState,
    now_s: float,
) -> None:
    for index in range(len(readings.approaches)):
        reading, cells = readings.approaches[index], readings.cells[index]
        reading.unobserved_queue += cells[0]
        reading.discharged_veh = 0.0
        for cell in range(CELL_COUNT - 1):
            cells[cell] = cells[cell + 1]
        cells[CELL_COUNT - 1] = 0.0
    if sensors.kind == LOOPS:
        _update_from_loops(sensors, detectors, readings, now_s)
    else:
        _update_from_flows(1 - sensors.share, feeders, detectors, readings, signal_state)
    for index in range(len(readings.approaches)):
        _add_modelled_vehicles(readings, index)


@jit_kernel
def _update_from_loops(
    sensors: Sensors, detectors: Detectors, readings: Readings, now_s: float
) -> None:
    for index, loop in enumerate(sensors.loops):
        reading, count = readings.approaches[loop.approach], readings.loop_counts[index]
        readings.loop_counts[index] = 0
        if loop.to_line_m > 0:
            cell = int(
                loop.to_line_m / detectors.approaches[loop.approach].speed_m_s / SENSING_INTERVAL_S
            )
            readings.cells[loop.approach, min(cell, CELL_COUNT - 1)] += count * loop.share
        elif count:
            reading.discharged_veh, reading.last_detection_s = count, now_s
    for index in range(len(readings.approaches)):
        reading, cells = readings.approaches[index], readings.cells[index]
        reading.unobserved_queue -= reading.discharged_veh
        for cell in range(_EARLY_CELLS):
            early_veh = min(max(-reading.unobserved_queue, 0.0), cells[cell])
            reading.unobserved_queue, cells[cell] = (
                reading.unobserved_queue + early_veh,
                cells[cell] - early_veh,
            )
        if reading.last_detection_s < now_s:
            reading.unobserved_queue *= _QUEUE_DECAY
        reading.unobserved_queue = max(
            reading.unobserved_queue,
            min(reading.queue_extent_veh, reading.unobserved_queue + _MAX_GROWTH_VEH),
            1.0 * reading.is_at_line,
        )
        # The model already includes the vehicles on the loops.
        reading.vehicles = reading.queued = 0.0
        for bin_index in range(BIN_COUNT):
            readings.counts[index, bin_index] = 0.0


@jit_kernel
def _update_from_flows(
    unobserved_share: float,
    feeders: Table,
    detectors: Detectors,
    readings: Readings,
    signal_state: SignalState,
) -> None:
    for index in range(len(readings.approaches)):
        approach, reading = detectors.approaches[index], readings.approaches[index]
        green_share = _compute_green_share(detectors, signal_state, approach)
        reading.discharged_veh = min(
            reading.unobserved_queue,
            _SATURATION_VEH_S * SENSING_INTERVAL_S * unobserved_share * green_share**2,
        )
        remaining_veh = (
            0.0 if reading.is_free_flowing else reading.unobserved_queue - reading.discharged_veh
        )
        reading.unobserved_queue = max(
            remaining_veh,
            min(reading.queue_extent_veh - reading.queued, remaining_veh + _MAX_GROWTH_VEH),
        )
        reading.has_call |= reading.unobserved_queue > 0.5
        readings.cells[index, CELL_COUNT - 1] = (
            unobserved_share * approach.flow_veh_s * SENSING_INTERVAL_S
        )
    for feeder in feeders:
        source, cells = detectors.approaches[feeder.source], readings.cells[feeder.target]
        mean_veh = unobserved_share * source.flow_veh_s * SENSING_INTERVAL_S * feeder.share
        cells[CELL_COUNT - 1] = max(cells[CELL_COUNT - 1] - mean_veh, 0.0)
        if get_green_level(signal_state.aspects[feeder.head]):
            share = min(
                feeder.share / max(_compute_green_share(detectors, signal_state, source), 0.1), 1.0
            )
            cells[min(feeder.cell, CELL_COUNT - 2)] += (
                readings.approaches[feeder.source].discharged_veh * share
            )


@jit_kernel
def _compute_green_share(detectors: Detectors, signal_state: SignalState, approach: Row) -> float:
    green_share = 0.0
    for movement in detectors.movements[approach.first_movement : approach.end_movement]:
        level = get_green_level(signal_state.aspects[movement.head])
        green_share += movement.share * (1.0 if level == 2 else _PERMITTED_CAPACITY_SHARE * level)
    return green_share


@jit_kernel
def _add_modelled_vehicles(readings: Readings, index: int) -> None:
    """Add the modelled vehicles of approach `index` to the detected ones."""
    reading, counts, cells = (
        readings.approaches[index],
        readings.counts[index],
        readings.cells[index],
    )
    reading.unobserved_queue = min(reading.unobserved_queue, _MAX_QUEUE_VEH)
    for position in range(int(np.ceil(reading.unobserved_queue - 0.01))):
        add_interpolated(
            counts,
            QUEUED_OFFSET,
            QUEUE_KNOTS_M,
            position * QUEUE_SPACING_M,
            min(reading.unobserved_queue - position, 1.0),
        )
    for cell in range(CELL_COUNT):
        if cells[cell] > 0:
            add_interpolated(
                counts,
                ARRIVING_OFFSET,
                ARRIVAL_KNOTS_S,
                (cell + 1) * SENSING_INTERVAL_S,
                cells[cell],
            )
            reading.vehicles += cells[cell]
            if cell + 1 < FINE_ARRIVAL_BIN_COUNT:
                counts[FINE_ARRIVAL_OFFSET + cell + 1] += cells[cell]
    reading.queued += reading.unobserved_queue
    reading.vehicles += reading.unobserved_queue
    reading.time_loss_s += reading.unobserved_queue * SENSING_INTERVAL_S
