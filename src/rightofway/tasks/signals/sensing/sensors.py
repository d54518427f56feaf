"""Filters the engine's detections to those that cameras, loops or connected vehicles report."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from rightofway.engine.base import PEDESTRIAN_CLASS, PRIORITY_CLASS_MASK
from rightofway.jit.decorators import jit_entry, jit_kernel
from rightofway.jit.records import NONE, Row, Table, assign_spans, create_table, define_record
from rightofway.scenario.additionals import STUCK, Additionals
from rightofway.scenario.network import CLASS_INDEX, Network
from rightofway.tasks.signals import config
from rightofway.tasks.signals.sensing.detectors import Detectors, RoadGraph
from rightofway.tasks.signals.sensing.measurements import SENSING_INTERVAL_S, Readings

CAMERAS, LOOPS, CONNECTED = range(3)
_KINDS = {config.CAMERAS: CAMERAS, config.LOOPS: LOOPS, config.CONNECTED: CONNECTED}
_CAR = CLASS_INDEX["passenger"]

_STOP_LOOP_M = 8.0  # its length, back from the line
_ADVANCE_S = 6.0  # at the speed limit, from an advance loop to the line
_MIN_ADVANCE_M = 15.0  # a loop nearer the stop line is a stop-line loop
_OVER_LOOP_M = 6.0  # a vehicle covers an advance loop until its front is this far past it
_MAX_STEP_DISTANCE_M = 25.0  # the maximum distance travelled between two detections

OUTAGE = define_record(begin_s="f8", end_s="f8", line_m="f8", lane="i4", is_stuck="?")
# A loop of one approach, which gets `share` of its traffic. A stop-line loop has `to_line_m` 0.
LOOP = define_record(to_line_m="f8", share="f8", approach="i4")
# A lane near a loop. Its start lies `past_m` beyond the loop.
LOOP_ZONE = define_record(past_m="f8", loop="i4")
LOOP_SPAN = define_record(first_zone="i4", end_zone="i4")


class Sensors(NamedTuple):
    kind: int
    share: float  # of vehicles that are connected
    is_priority_enabled: bool
    outages: Table
    loops: Table
    loop_lanes: Table
    loop_zones: Table


def build_sensors(
    graph: RoadGraph,
    detectors: Detectors,
    signal_config: config.SignalConfig,
    additionals: Additionals,
) -> Sensors:
    network, rows = graph.network, list[dict[str, Any]]()
    zones: list[list[tuple[float, int]]] = [[] for _ in network.lanes]
    declared_loops = (
        {(network.lane_ids.index(lane), at_m) for lane, at_m in additionals.loops}
        if signal_config.sensing == config.LOOPS
        else set()
    )
    for lane in (
        np.flatnonzero(detectors.lanes["approach"] != NONE)
        if signal_config.sensing == config.LOOPS
        else ()
    ):
        for row, nearby_lanes in _iter_loops(graph, int(lane), declared_loops):
            for nearby_lane, past_m in nearby_lanes:
                zones[nearby_lane].append((past_m, len(rows)))
            rows.append(row | {"approach": detectors.lanes["approach"][lane]})
    lanes = np.zeros(len(zones), LOOP_SPAN)
    return Sensors(
        _KINDS[signal_config.sensing],
        float(signal_config.connected_share),
        not signal_config.no_priority,
        build_outage_table(network, additionals),
        create_table(LOOP, rows),
        lanes,
        np.array(assign_spans(lanes, "zone", zones), LOOP_ZONE),
    )


def build_outage_table(network: Network, additionals: Additionals) -> Table:
    rows = []
    for outage in additionals.outages:
        lane = network.lane_ids.index(outage.lane)
        line_m = network.lanes["length_m"][lane]
        rows.append((outage.begin_s, outage.end_s, line_m, lane, outage.kind == STUCK))
    return np.array(rows, OUTAGE)


def _iter_loops(
    graph: RoadGraph, stop_lane: int, declared_loops: set[tuple[int, float]]
) -> Iterator[tuple[dict[str, float], list[tuple[int, float]]]]:
    """Yield an approach's loops with their nearby lanes. `declared_loops` are the scenario's."""
    upstream = {lane: zone for lane, zone in graph.iter_upstream(stop_lane) if zone["gate"] == NONE}
    upstream_zones = [
        (lane, -zone["distance_m"])
        for lane, zone in upstream.items()
        if lane != stop_lane and zone["distance_m"] - graph.length_m[lane] < _STOP_LOOP_M
    ]
    yield (
        {"share": 1.0},
        [*upstream_zones, *_list_lanes_after(graph, stop_lane, graph.length_m[stop_lane])],
    )

    setbacks_m = [
        upstream[lane]["distance_m"] - at_m for lane, at_m in declared_loops if lane in upstream
    ]
    default_m = _ADVANCE_S * graph.network.lanes["speed_m_s"][stop_lane]
    setback_m = max(
        (distance_m for distance_m in setbacks_m if _MIN_ADVANCE_M <= distance_m <= graph.range_m),
        default=default_m,
    )
    for lane, zone in upstream.items():
        at_m = zone["distance_m"] - setback_m
        is_furthest = not any(graph.from_lane[link] in upstream for link in graph.links_into[lane])
        if is_furthest:  # vehicles are inserted a car's length into the lane
            at_m = max(at_m, min(_OVER_LOOP_M, graph.length_m[lane] / 2))
        if 0 <= at_m < graph.length_m[lane] and zone["distance_m"] - at_m > _STOP_LOOP_M:
            loop = {"to_line_m": zone["distance_m"] - at_m, "share": zone["share"]}
            yield loop, _list_lanes_after(graph, lane, at_m)


def _list_lanes_after(graph: RoadGraph, lane: int, at_m: float) -> list[tuple[int, float]]:
    """Return the lanes just after a loop, up to a merge, where a vehicle's origin is ambiguous."""
    zones = [(lane, -at_m)]
    for lane, past_m in zones:
        end_m = past_m + graph.length_m[lane]
        next_lanes = (
            graph.next_lane[link] for link in graph.links_from[lane] if end_m < _MAX_STEP_DISTANCE_M
        )
        zones += [
            (next_lane, end_m) for next_lane in next_lanes if len(graph.links_into[next_lane]) == 1
        ]
    return zones


@jit_entry
def filter_detections(
    sensors: Sensors, readings: Readings, detections: Table, count: int, now_s: float
) -> int:
    """Keep the reported `detections`, and return their count. Each outage needs a spare row."""
    for index in range(len(sensors.outages)):
        if sensors.outages[index].begin_s <= now_s < sensors.outages[index].end_s:
            count = _apply_outage(sensors.outages[index], -1 - index, detections, count)
    if sensors.kind == CAMERAS:
        return count
    reported_count = 0
    for row in range(count):
        vehicle = detections[row]
        if vehicle.vehicle_class == PEDESTRIAN_CLASS:  # there is always a push button
            is_reported = True
        elif sensors.kind == LOOPS:
            is_reported = _is_on_loop(sensors, readings, vehicle)
        else:
            track_hash = vehicle.track * 2654435761 >> 8 & 0xFFFF
            is_reported = (
                track_hash < sensors.share * 0x10000
                or PRIORITY_CLASS_MASK >> vehicle.vehicle_class & 1 != 0
            )
        detections[reported_count] = vehicle
        reported_count += is_reported
    return reported_count


@jit_kernel
def _apply_outage(outage: Row, track: int, detections: Table, count: int) -> int:
    reported_count = 0
    for row in range(count):
        detections[reported_count] = detections[row]
        reported_count += detections[row].lane != outage.lane
    false_detection = detections[reported_count]
    false_detection.lane, false_detection.position_m = outage.lane, max(outage.line_m - 1, 0.0)
    false_detection.speed_m_s = false_detection.waiting_s = 0.0
    false_detection.track, false_detection.vehicle_class = track, _CAR
    return reported_count + outage.is_stuck


@jit_kernel
def _is_on_loop(sensors: Sensors, readings: Readings, vehicle: Row) -> bool:
    """Also count `vehicle` at each loop that it has passed since the last update."""
    span, is_on = sensors.loop_lanes[vehicle.lane], False
    for zone in sensors.loop_zones[span.first_zone : span.end_zone]:
        past_m, at_line = zone.past_m + vehicle.position_m, sensors.loops[zone.loop].to_line_m == 0
        readings.loop_counts[zone.loop] += 0 < past_m <= vehicle.speed_m_s * SENSING_INTERVAL_S
        is_on |= -_STOP_LOOP_M <= past_m <= 0 if at_line else 0 <= past_m <= _OVER_LOOP_M
    return is_on
