"""The `Engine` protocol for SUMO, through libsumo or a TraCI connection."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, compress, pairwise
from operator import itemgetter
from types import ModuleType
from typing import Any
from zlib import crc32

import numpy as np
from traci import constants

from rightofway.engine.base import (
    DETECTION,
    MAX_PRIORITY_REQUESTS,
    NO_OVERRIDE,
    PEDESTRIAN_CLASS,
    PRIORITY_CLASS_MASK,
    PRIORITY_REQUEST_RANGE_M,
    compute_head_offsets,
)
from rightofway.engine.sumo.signal_writer import SignalWriter
from rightofway.jit.records import NONE, Array, Table
from rightofway.scenario.demand_reader import read_vehicle_type
from rightofway.scenario.modes import get_person_count
from rightofway.scenario.network import CLASS_INDEX, CROSSING, Network
from rightofway.scenario.signal_programs.program import Program

# The TraCI variable and getter of each `DETECTION` field.
_VARIABLES = {
    "lane": (constants.VAR_LANE_ID, "getLaneID"),
    "position_m": (constants.VAR_LANEPOSITION, "getLanePosition"),
    "speed_m_s": (constants.VAR_SPEED, "getSpeed"),
    "waiting_s": (constants.VAR_ACCUMULATED_WAITING_TIME, "getAccumulatedWaitingTime"),
    "accel_m_s2": (constants.VAR_ACCELERATION, "getAcceleration"),
}
_DEFAULT_CAR: dict[str, float] = {
    **{"length_m": 5.0, "min_gap_m": 2.5, "accel_m_s2": 2.6, "decel_m_s2": 4.5, "headway_s": 1.0},
    **{"emergency_decel_m_s2": 9.0, "imperfection": 0.5, "max_speed_m_s": 55.6, "cruise_m_s": 55.6},
    **dict.fromkeys(
        ("speed_factor", "assertiveness", "speed_gain_eagerness", "keep_right_eagerness"), 1.0
    ),
    "vehicle_class": CLASS_INDEX["passenger"],
}
_UNLIMITED_RANGE_M = 1e9
_CLASS_BITS = 8


class _TrackAndClassCache(dict[str, int]):
    """Packs each vehicle's track and class into one integer. The class is queried on a miss."""

    def __init__(self, get_class: Callable[[str], str]) -> None:
        self._get_class = get_class

    def __missing__(self, vehicle_id: str) -> int:
        self[vehicle_id] = crc32(vehicle_id.encode()) << _CLASS_BITS | CLASS_INDEX.get(
            self._get_class(vehicle_id), 0
        )
        return self[vehicle_id]


class SumoEngine:
    """Adapts a running SUMO simulation. The caller starts and closes it.

    `extra_field` selects which of the fields `waiting_s` and `accel_m_s2` is fetched.
    """

    def __init__(
        self, sumo: Any, network: Network, programs: list[Program], extra_field: str = "waiting_s"
    ) -> None:
        self._network, self._speed_limits_m_s = network, network.lanes["speed_m_s"].copy()
        self._detection_fields = ["lane", "position_m", "speed_m_s", extra_field]
        self._tracks_and_classes = _TrackAndClassCache(sumo.vehicle.getVehicleClass)
        self._getters = _get_direct_getters(sumo)
        # A mask by lane. Its additional last element, at index NONE, excludes parked vehicles.
        self._is_observed = np.arange(len(network.lanes) + 1) < len(network.lanes)
        self.sumo, self.step_s = sumo, sumo.simulation.getDeltaT()
        self._lane_index_by_id = {
            lane_id: index for index, lane_id in enumerate(network.lane_ids)
        } | {"": NONE}
        spans = pairwise(compute_head_offsets(programs).tolist())
        self._head_slices = [
            (program.signal, slice(*span)) for program, span in zip(programs, spans, strict=True)
        ]
        self._first_heads = {signal: heads.start for signal, heads in self._head_slices}
        self._last_aspects = b""
        self._subscribed_s = -np.inf
        self._vehicles: dict[str, dict[int, Any]] = {}
        self._priority_vehicle_ids: list[str] = []
        self._walking_areas = _find_walking_areas(network)
        self.writer = SignalWriter(sumo)

    @property
    def time_s(self) -> float:
        return self.sumo.simulation.getTime()

    def set_observed_lanes(self, lane_mask: Array, with_extra_field: bool) -> None:
        """Restrict `observe` to `lane_mask`. Priority requests still cover all lanes."""
        self._is_observed[:NONE] = lane_mask
        self._detection_fields = self._detection_fields[: None if with_extra_field else 3]

    def observe(self) -> Table:
        vehicle_ids, read_field = self._fetch_vehicles()
        count = len(vehicle_ids)
        tracks_and_classes = self._tracks_and_classes
        pedestrians = self._detect_pedestrians()
        if len(tracks_and_classes) > 4 * count + 100:
            for vehicle_id in tracks_and_classes.keys() - vehicle_ids:
                del tracks_and_classes[vehicle_id]
        lanes = np.fromiter(
            map(self._lane_index_by_id.__getitem__, read_field("lane", vehicle_ids)), int, count
        )
        packed = np.fromiter(map(tracks_and_classes.__getitem__, vehicle_ids), int, count)
        classes, is_observed = packed & (1 << _CLASS_BITS) - 1, self._is_observed[lanes]
        priority_indices = (PRIORITY_CLASS_MASK >> classes & 1).nonzero()[0].tolist()
        self._priority_vehicle_ids = [
            vehicle_ids[index] for index in priority_indices if lanes[index] != NONE
        ]
        if np.count_nonzero(is_observed) < count:
            vehicle_ids = list(compress(vehicle_ids, is_observed.tolist()))
            lanes, packed, classes = lanes[is_observed], packed[is_observed], classes[is_observed]
        detections = np.zeros(len(vehicle_ids) + len(pedestrians), DETECTION)
        vehicles = detections[: len(vehicle_ids)]
        vehicles["lane"], vehicles["vehicle_class"] = lanes, classes
        vehicles["track"] = packed >> _CLASS_BITS
        for field in self._detection_fields[1:]:
            vehicles[field] = np.fromiter(read_field(field, vehicle_ids), float, len(vehicle_ids))
        if pedestrians:
            detections[len(vehicle_ids) :] = pedestrians
        return detections

    def _fetch_vehicles(
        self,
    ) -> tuple[Sequence[str], Callable[[str, Sequence[str]], Iterable[Any]]]:
        """Return the vehicle ids, and a function that reads one field for a subset of them."""
        if getters := self._getters:
            return self.sumo.vehicle.getIDList(), lambda field, vehicle_ids: map(
                getters[field], vehicle_ids
            )
        if (now_s := self.time_s) != self._subscribed_s:
            self._subscribed_s, self._vehicles = now_s, self._query_vehicles(now_s)
        results = self._vehicles
        return list(results), lambda field, vehicle_ids: map(
            itemgetter(_VARIABLES[field][0]), map(results.__getitem__, vehicle_ids)
        )

    def _query_vehicles(self, now_s: float) -> dict[str, dict[int, Any]]:
        """Fetch every vehicle in one message, with a subscription that expires immediately.

        TraCI merges all of the simulation's context subscriptions, so the user's results are saved
        and restored.
        """
        simulation = self.sumo.simulation
        variables = [_VARIABLES[field][0] for field in self._detection_fields]
        results = simulation.getContextSubscriptionResults("")
        user_results = dict(results)
        results.clear()
        simulation.subscribeContext(
            "", constants.CMD_GET_VEHICLE_VARIABLE, _UNLIMITED_RANGE_M, variables, now_s, now_s
        )
        results = simulation.getContextSubscriptionResults("")
        vehicles = dict(results)
        results.clear()
        results.update(user_results)
        return vehicles

    def _detect_pedestrians(self) -> list[tuple[float, float, float, int, int, int, float]]:
        """Return a `DETECTION` tuple for each pedestrian waiting for a signalled crossing."""
        persons = self.sumo.person
        return [
            (0.0, 0.0, 0.0, crc32(person_id.encode()), crossings[edge], PEDESTRIAN_CLASS, 0.0)
            for walking_area, crossings in (
                self._walking_areas if self._walking_areas and persons.getIDCount() else ()
            )
            for person_id in self.sumo.edge.getLastStepPersonIDs(walking_area)
            if (edge := persons.getNextEdge(person_id)) in crossings
        ]

    def get_priority_requests(self, requests: Table) -> None:
        rows = [
            row
            for vehicle_id in self._priority_vehicle_ids
            for row in self._get_vehicle_requests(vehicle_id)
        ][: len(requests) - 1]
        for index, row in enumerate(rows):
            requests[index] = row
        requests["head"][len(rows)] = NONE

    def _get_vehicle_requests(
        self, vehicle_id: str
    ) -> list[tuple[float, float, float, float, float, int, bool]]:
        vehicles = self.sumo.vehicle
        next_heads = [
            (self._first_heads[signal] + head, distance_m)
            for signal, head, distance_m, _ in vehicles.getNextTLS(vehicle_id)[
                :MAX_PRIORITY_REQUESTS
            ]
            if distance_m <= PRIORITY_REQUEST_RANGE_M and signal in self._first_heads
        ]
        if not next_heads:
            return []
        speeds = vehicles.getSpeed(vehicle_id), vehicles.getAllowedSpeed(vehicle_id)
        vehicle_class = vehicles.getVehicleClass(vehicle_id)
        stops = list(self._iter_stops(vehicle_id))
        person_count = get_person_count(vehicle_class, vehicles.getPersonNumber(vehicle_id))
        return [
            (
                distance_m,
                *speeds,
                sum(dwell_s for stop_distance_m, dwell_s in stops if stop_distance_m <= distance_m),
                person_count,
                head,
                vehicle_class == "emergency",
            )
            for head, distance_m in next_heads
        ]

    def _iter_stops(self, vehicle_id: str) -> Iterator[tuple[float, float]]:
        """Yield the distance and the dwell time of each of the vehicle's next stops."""
        vehicles = self.sumo.vehicle
        for stop in vehicles.getStops(vehicle_id, MAX_PRIORITY_REQUESTS):
            edge = stop.lane.rpartition("_")[0]
            stop_distance_m = (
                0.0
                if stop.arrival >= 0
                else vehicles.getDrivingDistance(vehicle_id, edge, stop.endPos)
            )
            if stop_distance_m >= 0:
                yield stop_distance_m, max(stop.duration, stop.until - self.time_s, 0.0)

    def get_vehicle_type(self, track: int) -> dict[str, float]:
        """Return the type of `track`. A stuck detector's track matches no vehicle: use a car."""
        vehicles = self.sumo.vehicle
        vehicle_ids = vehicles.getIDList()
        matching_ids = (
            vehicle_id for vehicle_id in vehicle_ids if crc32(vehicle_id.encode()) == track
        )
        car_ids = (
            vehicle_id
            for vehicle_id in vehicle_ids
            if vehicles.getVehicleClass(vehicle_id) == "passenger"
        )
        vehicle_id = next(chain(matching_ids, car_ids), None)
        return read_vehicle_type(self.sumo, vehicle_id) if vehicle_id else _DEFAULT_CAR

    def set_signal_states(self, aspects: Array) -> None:
        """Send the state string of each signal whose aspects have changed, through `writer`."""
        previous, self._last_aspects = self._last_aspects, aspects.tobytes()
        if self._last_aspects != previous:
            for signal, heads in self._head_slices:
                state = self._last_aspects[heads]
                if state != previous[heads] and state[0] != NO_OVERRIDE:
                    self.writer.set_state(signal, state.decode())

    def count_backlogs(self, edges: Array, counts: Array) -> None:
        get_pending, edge_ids = self.sumo.edge.getPendingVehicles, self._network.edge_ids
        counts[:] = [len(get_pending(edge_ids[edge])) for edge in edges.tolist()]

    def set_speed_limits(self, lanes: Array, speeds_m_s: Array) -> None:
        limits_m_s = np.minimum(speeds_m_s, self._network.lanes["speed_m_s"][lanes])
        for index in np.flatnonzero(limits_m_s != self._speed_limits_m_s[lanes]):
            self.sumo.lane.setMaxSpeed(self._network.lane_ids[lanes[index]], limits_m_s[index])
        self._speed_limits_m_s[lanes] = limits_m_s

    def release_control(self) -> None:
        """Restore every signal's program and every lane's static speed limit."""
        self.writer.release_signals()
        self.set_speed_limits(
            np.arange(len(self._speed_limits_m_s)), np.full(len(self._speed_limits_m_s), np.inf)
        )

    def step(self) -> None:
        self.sumo.simulationStep()


def _get_direct_getters(sumo: Any) -> dict[str, Callable[[str], Any]]:
    """Return libsumo's getter per field, which is faster than subscribing. Empty for TraCI."""
    if getattr(sumo, "__name__", "") != "libsumo":
        return {}
    # Bypass libsumo's Python wrappers (a third of each call), but never a caller's proxy object.
    owner, prefix = (sumo._libsumo, "vehicle_") if type(sumo) is ModuleType else (sumo.vehicle, "")
    return {field: getattr(owner, prefix + getter) for field, (_, getter) in _VARIABLES.items()}


def _find_walking_areas(network: Network) -> list[tuple[str, dict[str, int]]]:
    """Return each walking area at a signalled crossing, with the crossings' lanes by edge id."""
    lanes, links, edge_ids = network.lanes, network.links, network.edge_ids
    crossing_lanes = links["to_lane"][
        (links["head"] >= 0) & (lanes["kind"][links["to_lane"]] == CROSSING)
    ]
    walking_areas: dict[str, dict[str, int]] = defaultdict(dict)
    for crossing_field, area_field in (("to_lane", "from_lane"), ("from_lane", "to_lane")):
        for link in links[np.isin(links[crossing_field], crossing_lanes)]:
            walking_area, crossing = (
                edge_ids[lanes["edge"][link[field]]] for field in (area_field, crossing_field)
            )
            walking_areas[walking_area][crossing] = int(link[crossing_field])
    return list(walking_areas.items())
