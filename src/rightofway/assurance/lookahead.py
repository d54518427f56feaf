"""Twin states that continue from the current detections, with no knowledge of the demand.

The arrivals of the last minute are replayed. Vehicles turn at random, by the estimated turning
ratios, and are removed where they leave detector coverage.
"""

import numpy as np

from rightofway.assurance.demand_estimation import (
    DemandEstimator,
    DemandTables,
    is_leaving_coverage,
)
from rightofway.engine.base import DETECTION, PEDESTRIAN_CLASS, PRIORITY_CLASS_MASK, Engine
from rightofway.engine.twin import step
from rightofway.engine.twin.demand_sampling import sample_drivers
from rightofway.engine.twin.lane_routes import (
    LANE_ROUTE,
    NetworkTopology,
    build_topology,
    write_internal_routes,
    write_leg_routes,
)
from rightofway.engine.twin.network_model import ROUTE, NetworkModel, build_network_model
from rightofway.engine.twin.signal_programs.program_set import ProgramSet
from rightofway.engine.twin.state import (
    PEDESTRIAN_STATE,
    VEHICLE,
    SimulationState,
    create_simulation_state,
    sample_uniform,
)
from rightofway.jit.decorators import jit_entry, jit_kernel
from rightofway.jit.records import NONE, Array, Row, Table, create_table
from rightofway.scenario.demand import VEHICLE_TYPE, WALK
from rightofway.scenario.modes import get_person_count
from rightofway.scenario.network import INTERNAL, VEHICLE_CLASSES, Network
from rightofway.scenario.signal_programs.program import Program

_DEFAULT_PERSON_COUNTS = np.array([get_person_count(name, 0) for name in VEHICLE_CLASSES])
_MAX_EDGES = 64  # of a sampled route
_ROUTE_MARGIN_M = 150.0  # of route beyond a vehicle's reach, so that it still chooses its lane
_LANE_CHOICE_M = 100.0  # this near a junction, most drivers are in the lane for their turn


class StateForecaster:
    """Samples lookahead states. `programs` must be positioned at `engine`'s current time."""

    def __init__(
        self, engine: Engine, network: Network, programs: list[Program], estimator: DemandEstimator
    ) -> None:
        self._engine, self._estimator, self._topology = engine, estimator, build_topology(network)
        self._programs = ProgramSet(network, programs, engine.time_s)
        self._model = build_network_model(network, self._programs, engine.step_s)
        self._types = np.zeros(len(VEHICLE_CLASSES), VEHICLE_TYPE)
        self._lane_routes = np.zeros(4 * self._topology.leg_size, LANE_ROUTE)
        self._entry_links = np.zeros(len(network.lanes), int)  # for crossings, which have one
        self._entry_links[network.links["to_lane"]] = np.arange(len(network.links))
        self._rng = np.random.default_rng(0)

    def sample_state(self, horizon_s: float) -> tuple[NetworkModel, SimulationState]:
        """Sample a state for a lookahead of `horizon_s` seconds. The next call invalidates it."""
        now_s, present = self._engine.time_s, self._estimator.detections
        present = present.compress(present["vehicle_class"] != PEDESTRIAN_CLASS)
        self._record_types(present)
        arrivals, delays_s = self._replay_arrivals(horizon_s)
        walks, pedestrians = self._create_pedestrians(arrivals, now_s + delays_s)
        is_known = self._types["length_m"][arrivals["vehicle_class"]] > 0  # False for pedestrians
        arriving, delays_s = arrivals.compress(is_known), delays_s[is_known]
        detections = _concatenate_detections([present, arriving])
        vehicles = np.zeros(len(detections), VEHICLE)
        sample_drivers(vehicles, self._types, detections["vehicle_class"], self._rng)
        for field in ("lane", "position_m", "speed_m_s", "waiting_s"):
            vehicles[field] = detections[field]
        vehicles["person_count"] = _DEFAULT_PERSON_COUNTS[detections["vehicle_class"]]
        has_priority_vehicles = bool(
            (PRIORITY_CLASS_MASK >> detections["vehicle_class"].astype(int) & 1).any()
        )
        vehicles["depart_s"] = vehicles["departed_s"] = now_s
        vehicles["depart_s"][len(present) :] += delays_s

        routes, edges = np.zeros(len(vehicles), ROUTE), np.empty(_MAX_EDGES, np.int32)
        arguments = self._estimator.counts, vehicles, len(present), routes, edges, now_s + horizon_s
        while not _route_vehicles(self._topology, self._lane_routes, *arguments):
            self._lane_routes = np.zeros(4 * len(self._lane_routes), LANE_ROUTE)
        model = self._model._replace(
            lane_routes=self._lane_routes,
            routes=routes,
            walks=walks,
            has_priority_vehicles=has_priority_vehicles,
        )
        state = create_simulation_state(model, self._programs, vehicles, pedestrians, now_s)
        step.insert_initial_vehicles(model, state, len(present))
        return model, state

    def _record_types(self, present: Table) -> None:
        """Record a vehicle type for each new class, from its first detected vehicle."""
        for vehicle in present.compress(self._types["length_m"][present["vehicle_class"]] == 0):
            if not self._types["length_m"][vehicle["vehicle_class"]]:
                vehicle_type = self._engine.get_vehicle_type(int(vehicle["track"]))
                self._types[vehicle["vehicle_class"]] = create_table(VEHICLE_TYPE, [vehicle_type])[
                    0
                ]

    def _replay_arrivals(self, horizon_s: float) -> tuple[Table, Array]:
        """Return the recent arrivals, rotated to a random start, and their delays in seconds."""
        recent = list(self._estimator.recent_arrivals) or [self._estimator.detections[:0]]
        start = int(self._rng.integers(len(recent)))
        groups = [recent[(start + second) % len(recent)] for second in range(int(horizon_s))]
        return _concatenate_detections(groups), np.arange(len(groups)).repeat(
            [len(group) for group in groups]
        )

    def _create_pedestrians(self, arrivals: Table, due_s: Array) -> tuple[Table, Table]:
        """Return walks and states for waiting and arriving pedestrians, with one crossing each."""
        detections = self._estimator.detections
        is_pedestrian = arrivals["vehicle_class"] == PEDESTRIAN_CLASS
        waiting_lanes = detections["lane"][detections["vehicle_class"] == PEDESTRIAN_CLASS]
        count = len(waiting_lanes) + is_pedestrian.sum()
        walks, pedestrians = np.zeros(count, WALK), np.zeros(count, PEDESTRIAN_STATE)
        walks["link"] = self._entry_links[
            np.concatenate([waiting_lanes, arrivals["lane"][is_pedestrian]])
        ]
        walks["is_first"], pedestrians["walk"] = True, np.arange(count)
        pedestrians["due_s"][len(waiting_lanes) :] = due_s[is_pedestrian]
        return walks, pedestrians


def _concatenate_detections(tables: list[Table]) -> Table:
    """Concatenate as bytes, since NumPy would first compare the tables' fields one by one."""
    return np.frombuffer(b"".join([table.tobytes() for table in tables]), DETECTION)


@jit_entry
def _route_vehicles(
    topology: NetworkTopology,
    lane_routes: Table,
    counts: DemandTables,
    vehicles: Table,
    present_count: int,
    routes: Table,
    edges: Array,
    end_s: float,
) -> bool:
    """Route the first `present_count` vehicles, and define trips for the rest.

    Returns False if `lane_routes` is too small.
    """
    row_count = 0
    for index in range(len(vehicles)):
        vehicle, leg_start = vehicles[index], NONE
        edge_count = _sample_route(topology, counts, vehicle, edges, end_s - vehicle.depart_s)
        if row_count + (edge_count + 1) * topology.leg_size > len(lane_routes):
            return False
        for leg in range(edge_count - 1, -1, -1):
            next_leg_start, leg_start = leg_start, row_count
            row_count = write_leg_routes(
                topology,
                lane_routes,
                leg_start,
                edges[leg],
                next_leg_start,
                vehicle.vehicle_class,
                NONE,
            )
        lane = topology.lanes[vehicle.lane]
        is_internal = lane.kind == INTERNAL
        offset = (
            topology.links[lane.first_link].to_lane if is_internal else vehicle.lane
        ) - lane_routes[leg_start].lane
        if index >= present_count:
            routes[index].lane_route, vehicle.first_route, vehicle.end_route = (
                leg_start,
                index,
                index + 1,
            )
            vehicle.depart_lane, vehicle.depart_speed_m_s = offset, vehicle.speed_m_s
            vehicle.depart_position_m = 0.0 if is_internal else vehicle.position_m
            continue
        vehicle.lane_route, vehicle.lookahead_speed_m_s = leg_start + offset, vehicle.speed_m_s
        if is_internal:
            vehicle.lane_route, vehicle.entered_s = (
                row_count,
                vehicle.depart_s - vehicle.position_m / 10,
            )
            row_count = write_internal_routes(
                topology, lane_routes, row_count, vehicle.lane, leg_start + offset
            )
    return True


@jit_kernel
def _sample_route(
    topology: NetworkTopology, counts: DemandTables, vehicle: Row, edges: Array, remaining_s: float
) -> int:
    """Sample a route into `edges`, and return its edge count."""
    edge, edge_count = counts.fields_of_view[vehicle.lane].edge, 0
    is_leaving = is_leaving_coverage(counts, vehicle.lane, vehicle.position_m)
    lane = vehicle.lane if topology.lanes[vehicle.lane].edge == edge else NONE
    passed_m = vehicle.position_m if lane != NONE else 0.0
    while True:
        edges[edge_count] = edge
        edge_count += 1
        vehicle.arrival_position_m = counts.edges[edge].view_exit_m if is_leaving else NONE
        first_lane = topology.lanes[topology.edges[edge].first_lane]
        remaining_m = first_lane.length_m - passed_m
        remaining_s -= remaining_m / first_lane.speed_m_s
        if (
            is_leaving
            or edge_count == len(edges)
            or remaining_s * first_lane.speed_m_s < -_ROUTE_MARGIN_M
        ):
            return edge_count
        edge = _sample_turn(topology, counts, vehicle, edge, lane, remaining_m)
        if edge == NONE:
            return edge_count
        is_leaving, lane, passed_m = counts.edges[edge].view_exit_m != NONE, NONE, 0.0


@jit_kernel
def _sample_turn(
    topology: NetworkTopology,
    counts: DemandTables,
    vehicle: Row,
    edge: int,
    lane: int,
    remaining_m: float,
) -> int:
    """Return the next edge, or NONE to end the trip. `lane` is the detected lane, or NONE."""
    estimate = counts.edges[edge]
    next_edge, total_weight = NONE, estimate.trip_end_count
    for turn in counts.turns[estimate.first_turn : estimate.end_turn]:
        weight = (turn.count + turn.prior) * (turn.allowed_classes >> vehicle.vehicle_class & 1)
        if lane != NONE and not _has_link_to(topology, lane, turn.to_edge):
            weight *= min(remaining_m / _LANE_CHOICE_M, 1.0) ** 2
        total_weight += weight
        if sample_uniform(vehicle) * total_weight < weight:
            next_edge = turn.to_edge
    return next_edge


@jit_kernel
def _has_link_to(topology: NetworkTopology, lane: int, edge: int) -> bool:
    has_link = False
    for link in topology.links[topology.lanes[lane].first_link : topology.lanes[lane].end_link]:
        has_link |= topology.lanes[link.to_lane].edge == edge
    return has_link
