"""Writes a simulation's detections, backlog counts and priority requests for controllers."""

from rightofway.engine.base import (
    EMERGENCY_CLASS,
    MAX_PRIORITY_REQUESTS,
    PEDESTRIAN_CLASS,
    PRIORITY_CLASS_MASK,
    PRIORITY_REQUEST_RANGE_M,
)
from rightofway.engine.twin.lane_routes import DEAD_END
from rightofway.engine.twin.network_model import NetworkModel
from rightofway.engine.twin.state import SimulationState
from rightofway.jit.decorators import jit_entry, jit_kernel
from rightofway.jit.records import NONE, Array, Row, Table


@jit_entry
def write_detections(model: NetworkModel, state: SimulationState, detections: Table) -> int:
    """Write a `DETECTION` row per vehicle and per pedestrian at a kerb. Return the row count."""
    counters = state.counters[0]
    for slot in range(counters.running_count):
        vehicle, detection = state.vehicles[state.running_vehicles[slot]], detections[slot]
        detection.position_m, detection.speed_m_s = vehicle.position_m, vehicle.speed_m_s
        detection.lane, detection.vehicle_class = vehicle.lane, vehicle.vehicle_class
        detection.waiting_s, detection.track = vehicle.waiting_s, vehicle.track
        detection.accel_m_s2 = vehicle.speed_change_m_s / model.step_s
    count = counters.running_count
    for slot in range(counters.active_pedestrian_count):
        pedestrian = state.pedestrians[state.active_pedestrians[slot]]
        if pedestrian.due_s <= counters.time_s:
            detection = detections[count]
            detection.position_m = detection.speed_m_s = detection.waiting_s = 0.0
            detection.lane = model.links[model.walks[pedestrian.walk].link].to_lane
            detection.vehicle_class = PEDESTRIAN_CLASS
            detection.track = state.active_pedestrians[slot]
            count += 1
    return count


@jit_entry
def count_backlogs(state: SimulationState, edges: Array, counts: Array) -> None:
    for slot in range(len(edges)):
        index, counts[slot] = state.edges[edges[slot]].first_pending, 0
        while index != NONE:
            index = state.vehicles[index].next_pending
            counts[slot] += 1


@jit_entry
def write_priority_requests(model: NetworkModel, state: SimulationState, requests: Table) -> None:
    count = 0
    for slot in range(state.counters[0].running_count if model.has_priority_vehicles else 0):
        vehicle = state.vehicles[state.running_vehicles[slot]]
        if PRIORITY_CLASS_MASK >> vehicle.vehicle_class & 1 and count + MAX_PRIORITY_REQUESTS < len(
            requests
        ):
            count = _write_vehicle_requests(model, state, vehicle, requests, count)
    requests[count].head = NONE


@jit_kernel
def _write_vehicle_requests(
    model: NetworkModel, state: SimulationState, vehicle: Row, requests: Table, first: int
) -> int:
    """Write requests for the next heads of `vehicle` from row `first`. Return the end row."""
    index, count, stop = vehicle.lane_route, first, vehicle.stop
    distance_m, dwell_s, now_s = -vehicle.position_m, 0.0, state.counters[0].time_s
    while count < first + MAX_PRIORITY_REQUESTS:
        if model.lane_routes[index].link == DEAD_END:
            index += model.lane_routes[index].best_lane_offset
        lane_route = model.lane_routes[index]
        distance_m += model.lanes[lane_route.lane].length_m
        if lane_route.link < 0 or distance_m > PRIORITY_REQUEST_RANGE_M:
            break
        if stop < vehicle.end_stop and model.stops[stop].edge == model.lanes[lane_route.lane].edge:
            departure_s = max(now_s + model.stops[stop].duration_s, model.stops[stop].until_s)
            is_dwelling = stop == vehicle.stop and vehicle.dwell_until_s > 0
            dwell_s += (vehicle.dwell_until_s if is_dwelling else departure_s) - now_s
            stop += 1
        if model.links[lane_route.link].aspect < model.signals[len(model.signals) - 1].end_head:
            request = requests[count]
            request.head = model.links[lane_route.link].aspect
            request.distance_m = distance_m
            request.dwell_s = dwell_s
            request.speed_m_s, request.desired_speed_m_s = vehicle.speed_m_s, vehicle.desired_m_s
            request.person_count = vehicle.person_count
            request.is_urgent = vehicle.vehicle_class == EMERGENCY_CLASS
            count += 1
        index = lane_route.next
    return count
