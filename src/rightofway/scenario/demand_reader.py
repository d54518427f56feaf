"""Read a scenario's demand from SUMO, which expands its flows and routes its trips."""

import re
from collections import defaultdict
from typing import Any

import numpy as np

from rightofway.errors import InputError
from rightofway.jit.records import (
    NONE,
    compute_offsets,
    create_table,
)
from rightofway.scenario.config import ScenarioConfig, parse_seconds
from rightofway.scenario.demand import (
    DEPART_AVERAGE,
    DEPART_BASE,
    DEPART_BEST,
    EXTRAPOLATED,
    LANE_RULES,
    POSITION_RULES,
    SPEED_RULES,
    STOP,
    TRIP,
    UNCHECKED,
    VEHICLE_TYPE,
    WALK,
    Demand,
)
from rightofway.scenario.diagnostics.program_approximations import find_program_approximations
from rightofway.scenario.diagnostics.route_files import check_vehicle_count
from rightofway.scenario.diagnostics.twin_omissions import find_twin_omissions
from rightofway.scenario.flows import build_flow_table, parse_random_flow
from rightofway.scenario.modes import find_definition_id, get_person_count
from rightofway.scenario.network import CLASS_INDEX, CROSSING, Network
from rightofway.scenario.signal_programs.program import Program
from rightofway.scenario.xml import iter_elements

_MAX_PENDING_VEHICLES = 500  # SUMO tries to insert each of them in every step
_BICYCLE_M_S, _UNLIMITED_M_S = 20 / 3.6, 1e3
_MAX_NARROW_WIDTH_M, _NARROW_SPACE_FACTOR = 1.2, 0.45

_DEPARTURE_KEYS = (
    "departLane",
    "departPos",
    "departSpeed",
    "arrivalPos",
    "personNumber",
    "insertionChecks",
)

# Fields that TraCI does not expose: (<vType> attribute, default).
_FILE_ONLY_FIELDS = {
    "startup_s": ("startupDelay", 0.0),
    "assertiveness": ("lcAssertive", 1.0),
    "speed_gain_eagerness": ("lcSpeedGain", 1.0),
    "keep_right_eagerness": ("lcKeepRight", 1.0),
}


def read_demand(
    sumo: Any, config: ScenarioConfig, network: Network, programs: list[Program]
) -> Demand:
    """Simulate the time window in SUMO, recording and removing each vehicle as it departs.

    On empty roads this is fast, and SUMO itself interprets flows, distributions, trips and
    `--scale`. Pedestrians are simulated in full, with every crossing green.

    With a calibrator the vehicles drive on: it counts them, and SUMO crashes if one is removed.
    """
    reader = _DemandReader(sumo, config, network, programs)
    has_calibrator = sumo.calibrator.getIDCount() > 0
    while sumo.simulation.getTime() < config.end_s:
        sumo.simulationStep()
        arrived_ids = set(sumo.simulation.getArrivedIDList())  # a calibrator may remove one at once
        for vehicle in sumo.simulation.getDepartedIDList():
            if vehicle not in arrived_ids:
                reader.record_vehicle(vehicle)
                if not has_calibrator:
                    sumo.vehicle.remove(vehicle)
        reader.record_pedestrians()
        pending_count = int(sumo.simulation.getParameter("", "stats.vehicles.waiting"))
        check_vehicle_count(len(reader.trips) + len(reader.walks) + pending_count, config)
        if pending_count > _MAX_PENDING_VEHICLES:
            reader.record_pending_vehicles()
    reader.record_pending_vehicles()
    if not reader.trips:
        raise InputError(
            f"{config.path}: no vehicle departs between {config.begin_s:g} s and {config.end_s:g} s"
        )
    return reader.build_demand()


def read_vehicle_type(sumo: Any, vehicle: str) -> dict[str, float]:
    """Return the `VEHICLE_TYPE` fields of `vehicle`.

    With sublanes, narrow vehicles travel side by side. The twin keeps them in single file, so their
    length, gap and headway are scaled down.
    """
    types, name = sumo.vehicletype, sumo.vehicle.getTypeID(vehicle)
    space_factor = (
        _NARROW_SPACE_FACTOR
        if types.getWidth(name) <= _MAX_NARROW_WIDTH_M and _has_sublanes(sumo)
        else 1.0
    )
    return {
        "length_m": types.getLength(name) * space_factor,
        "min_gap_m": types.getMinGap(name) * space_factor,
        "accel_m_s2": types.getAccel(name),
        "decel_m_s2": types.getDecel(name),
        "emergency_decel_m_s2": types.getEmergencyDecel(name),
        "imperfection": max(types.getImperfection(name), 0.0),
        "headway_s": types.getTau(name) * space_factor,
        "max_speed_m_s": types.getMaxSpeed(name),
        "cruise_m_s": _infer_cruise_speed(sumo, vehicle),
        "speed_factor": types.getSpeedFactor(name),
        "speed_deviation": max(types.getSpeedDeviation(name), 0.0),
        "vehicle_class": CLASS_INDEX.get(types.getVehicleClass(name), 0),
        "follows_idm": False,
    } | {field: default for field, (_, default) in _FILE_ONLY_FIELDS.items()}


def _infer_cruise_speed(sumo: Any, vehicle_id: str) -> float:
    """Infer `desiredMaxSpeed`, which TraCI does not expose, if it is below the lane's limit."""
    vehicles, lane = sumo.vehicle, sumo.vehicle.getLaneID(vehicle_id)
    if lane and (allowed_m_s := vehicles.getAllowedSpeed(vehicle_id)) < vehicles.getMaxSpeed(
        vehicle_id
    ):
        cruise_m_s = allowed_m_s / vehicles.getSpeedFactor(vehicle_id)
        if cruise_m_s < sumo.lane.getMaxSpeed(lane) - 0.01:
            return cruise_m_s
    return _BICYCLE_M_S if vehicles.getVehicleClass(vehicle_id) == "bicycle" else _UNLIMITED_M_S


def _has_sublanes(sumo: Any) -> bool:
    return float(sumo.simulation.getOption("lateral-resolution")) > 0


def _parse_number_or_rule(text: str, rules: dict[str, int], default: int) -> float:
    return float(text) if re.fullmatch(r"\d+\.?\d*", text) else rules.get(text, default)


class _DemandReader:
    def __init__(
        self, sumo: Any, config: ScenarioConfig, network: Network, programs: list[Program]
    ) -> None:
        self.sumo, self.network = sumo, network
        self.edge_index = {name: index for index, name in enumerate(network.edge_ids)}
        self.lane_index = {name: index for index, name in enumerate(network.lane_ids)}
        self.trips: list[dict[str, Any]] = []
        self.stops: list[dict[str, Any]] = []
        self.types: dict[str, int] = {}
        self.type_rows: list[dict[str, Any]] = []
        self.routes: dict[tuple[int, ...], int] = {}
        self.approximations = find_program_approximations(
            programs, network.lane_ids, config.get_input_files("net-file", "additional-files")
        ) | find_twin_omissions(config)
        self.walks: dict[str, list[tuple[float, int]]] = defaultdict(list)
        self.crossings, self.last_pedestrian_scan_s = self.open_crossings(programs), -np.inf
        self.defaults = {
            "departLane": sumo.simulation.getOption("default.departlane"),
            "departSpeed": sumo.simulation.getOption("default.departspeed"),
        }
        # TraCI reports the actual departure on an empty road, so read the rules from the files.
        self.departure_attributes: dict[str, dict[str, str]] = {}
        self.stated_types: dict[str, dict[str, str]] = {}
        self.flows: list[dict[str, float]] = []
        self.flow_index: dict[str, int] = {}
        for file in config.get_input_files("route-files", "additional-files"):
            for element in iter_elements(file, {"vehicle", "trip", "flow", "vType"}):
                name, attributes = element.get("id", ""), element.attrib
                if element.tag == "vType":
                    self.stated_types[name] = dict(attributes)
                    continue
                self.departure_attributes[name] = {
                    key: attributes[key] for key in _DEPARTURE_KEYS if key in attributes
                }
                if element.tag == "flow" and (flow := parse_random_flow(attributes, config)):
                    self.flow_index[name] = len(self.flows)
                    self.flows.append(flow)
        self.default_model = sumo.simulation.getOption("default.carfollowmodel")
        self.extrapolates = sumo.simulation.getOption("extrapolate-departpos") == "true"
        if _has_sublanes(sumo):
            self.approximations.add("two-wheelers ride closer in line, in place of abreast")

    def open_crossings(self, programs: list[Program]) -> dict[str, int]:
        """Set signals with crossings to all green. Return the link into each crossing, by edge."""
        network = self.network
        link_counts = {
            program.signal: len(program.phases[0].state)
            for program in programs
            if len(program.phases) > 1
        }
        lanes, crossings = network.lanes[network.links["to_lane"]], {}
        for link in np.flatnonzero((lanes["kind"] == CROSSING) & (network.links["head"] >= 0)):
            if (signal := network.signal_ids[network.links["signal"][link]]) in link_counts:
                self.sumo.trafficlight.setRedYellowGreenState(signal, "G" * link_counts[signal])
                crossings[network.edge_ids[lanes["edge"][link]]] = int(link)
        return crossings

    def record_pedestrians(self) -> None:
        now_s = self.sumo.simulation.getTime()
        if now_s < self.last_pedestrian_scan_s + 1 or not self.sumo.person.getIDCount():
            return
        self.last_pedestrian_scan_s = now_s
        for person in () if self.crossings else self.sumo.person.getIDList():
            self.sumo.person.remove(person)
        for edge, link in self.crossings.items():
            for person in self.sumo.edge.getLastStepPersonIDs(edge):
                if not self.walks[person] or self.walks[person][-1][1] != link:
                    self.walks[person].append((now_s, link))

    def record_pending_vehicles(self) -> None:
        """Record the vehicles that wait for insertion, and remove them from SUMO."""
        vehicle = self.sumo.vehicle
        for vehicle_id in self.sumo.simulation.getPendingVehicles():
            if not vehicle.isRouteValid(vehicle_id):  # SUMO routes a trip only when it can enter
                vehicle.rerouteTraveltime(vehicle_id, False)
            self.record_vehicle(vehicle_id)
        self.sumo.simulation.clearPending()

    def record_vehicle(self, vehicle_id: str) -> None:
        vehicle = self.sumo.vehicle
        departed_s = vehicle.getDeparture(vehicle_id)
        now_s = departed_s if departed_s >= 0 else self.sumo.simulation.getTime()
        edges = vehicle.getRoute(vehicle_id)[max(vehicle.getRouteIndex(vehicle_id), 0) :]
        route = tuple(self.edge_index[edge] for edge in edges)
        definition = find_definition_id(vehicle_id, self.departure_attributes)
        attributes = self.defaults | self.departure_attributes.get(definition, {})
        first_stop = len(self.stops)
        self.record_stops(vehicle_id)
        self.trips.append(
            {
                "depart_s": now_s - vehicle.getDepartDelay(vehicle_id),
                "depart_lane": _parse_number_or_rule(
                    attributes["departLane"], LANE_RULES, DEPART_BEST
                ),
                "depart_speed_m_s": _parse_number_or_rule(
                    attributes["departSpeed"], SPEED_RULES, DEPART_AVERAGE
                ),
                "depart_position_m": _parse_number_or_rule(
                    attributes.get("departPos", ""), POSITION_RULES, DEPART_BASE
                ),
                "arrival_position_m": _parse_number_or_rule(
                    attributes.get("arrivalPos", ""), {}, NONE
                ),
                "person_count": get_person_count(
                    vehicle.getVehicleClass(vehicle_id), int(attributes.get("personNumber", 0))
                ),
                "type": self.get_type_index(vehicle_id),
                "route": self.routes.setdefault(route, len(self.routes)),
                "entry_rules": UNCHECKED * (attributes.get("insertionChecks") == "none")
                | EXTRAPOLATED * self.extrapolates,
                "flow": self.flow_index.get(definition, NONE),
                "first_stop": first_stop,
                "end_stop": len(self.stops),
                "has_dynamic_route": first_stop == len(self.stops)
                and vehicle.getParameter(vehicle_id, "has.rerouting.device") == "true",
            }
        )

    def record_stops(self, vehicle_id: str) -> None:
        for stop in self.sumo.vehicle.getStops(vehicle_id):
            if stop.stopFlags & 1:
                self.approximations.add("vehicles drive past their parking stops")
            elif stop.duration > 0 or stop.until > 0:
                lane = self.lane_index[stop.lane]
                self.stops.append(
                    {
                        "lane": lane,
                        "edge": self.network.lanes["edge"][lane],
                        "position_m": stop.endPos,
                        "duration_s": max(stop.duration, 0.0),
                        "until_s": stop.until,
                    }
                )

    def get_type_index(self, vehicle: str) -> int:
        name = self.sumo.vehicle.getTypeID(vehicle)
        if name not in self.types:
            self.types[name] = len(self.types)
            attributes = self.stated_types.get(name.partition("@")[0], {})
            row = read_vehicle_type(self.sumo, vehicle)
            row |= {
                key: parse_seconds(attributes[attribute])
                for key, (attribute, _) in _FILE_ONLY_FIELDS.items()
                if attribute in attributes
            }
            model = attributes.get("carFollowModel", self.default_model)
            if model == "IDM":
                row |= {"follows_idm": True, "imperfection": 0.0}
            elif model != "Krauss":
                self.approximations.add(f"the Krauss model stands in for {model}")
            self.type_rows.append(row)
        return self.types[name]

    def build_demand(self) -> Demand:
        trips = create_table(TRIP, self.trips)
        flows = build_flow_table(self.flows, trips)
        return Demand(
            type_ids=list(self.types),
            types=create_table(VEHICLE_TYPE, self.type_rows),
            trips=trips[np.argsort(trips["depart_s"], kind="stable")],
            flows=flows,
            stops=create_table(STOP, self.stops),
            walks=np.array(
                [
                    (time_s - legs[leg - 1][0] if leg else time_s, link, not leg)
                    for legs in self.walks.values()
                    for leg, (time_s, link) in enumerate(legs)
                ],
                WALK,
            ),
            route_edges=np.array([edge for route in self.routes for edge in route], np.int32),
            route_starts=compute_offsets(list(self.routes)),
            approximations=sorted(self.approximations),
        )
