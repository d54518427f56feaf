"""The static tables of a scenario, shared by all its simulations and read by the kernels."""

from collections import defaultdict
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from rightofway.engine.base import PRIORITY_CLASS_MASK, compute_head_offsets
from rightofway.engine.twin.conflicts import CONFLICT, find_conflicts
from rightofway.engine.twin.feeders import FEEDER, find_feeders
from rightofway.engine.twin.lane_routes import LANE_ROUTE, LaneRouteBuilder, build_topology
from rightofway.engine.twin.route_choice import Route, compute_turn_times_s, find_alternative_routes
from rightofway.engine.twin.signal_programs.program_set import ProgramSet
from rightofway.jit.records import NONE, Array, Table, assign_spans, create_table, define_record
from rightofway.scenario.demand import STOP, WALK, Demand
from rightofway.scenario.network import INTERNAL, MIN_MOTORWAY_SPEED_M_S, ROAD, Network
from rightofway.scenario.signal_programs.program import Program

LANE = define_record(
    length_m="f8",
    speed_m_s="f8",
    junction_bit="u8",  # an internal lane's bit in `SimulationState.junctions`
    foe_bits="u8",
    junction="i4",
    edge="i4",
    first_conflict="i4",
    end_conflict="i4",
    first_feeder="i4",
    end_feeder="i4",
    is_internal="?",
    is_motorway="?",  # selects the motorway lane-change behaviour
)
LINK = define_record(
    visibility_m="f8",
    length_m="f4",  # for gap acceptance: the internal lane's length, else the straight distance
    aspect="i4",  # index into `SimulationState.aspects`; constant for an unsignalled link
    entry_aspect="i4",  # `aspect` of the stop line, for a link that starts inside the junction
    to_lane="i4",
    first_priority_link="i4",
    end_priority_link="i4",
    has_waiting_point="?",
    keep_clear="?",
    has_yielding_links="?",
)
EDGE = define_record(first_lane="i4", end_lane="i4")
# A candidate route. A trip that is routed on departure has several.
ROUTE = define_record(turn_cost_s="f8", lane_route="i4", first_edge="i4", end_edge="i4")


class NetworkModel(NamedTuple):
    step_s: float
    has_dynamic_routes: bool
    has_priority_vehicles: bool
    edges: Table
    lanes: Table
    links: Table
    priority_links: Array
    conflicts: Table
    feeders: Table
    lane_routes: Table
    routes: Table
    route_edges: Array
    stops: Table
    walks: Table
    signals: Table
    switches: Table
    programs: Table
    phases: Table
    branches: Table
    ring_phases: Table
    detectors: Table
    phase_aspects: Array  # the phases' state strings
    detector_references: Array

    def count_steps(self, seconds: float) -> int:
        return int(np.ceil(seconds / self.step_s - 1e-6))


def build_network_model(network: Network, programs: ProgramSet, step_s: float) -> NetworkModel:
    """Build a model of `network` with empty route tables. See `add_routes`."""
    lanes, conflicts = _build_lane_tables(network)
    links, priority_links = _build_link_tables(network, programs.active_programs)
    return NetworkModel(
        step_s=step_s,
        has_dynamic_routes=False,
        has_priority_vehicles=False,
        edges=_project_table(network.edges, EDGE),
        lanes=lanes,
        links=links,
        priority_links=priority_links,
        conflicts=conflicts,
        feeders=create_table(FEEDER, assign_spans(lanes, "feeder", find_feeders(network))),
        lane_routes=np.zeros(0, LANE_ROUTE),
        routes=np.zeros(0, ROUTE),
        route_edges=np.zeros(0, np.int32),
        stops=np.zeros(0, STOP),
        walks=np.zeros(0, WALK),
        **programs.tables,
    )


def add_routes(model: NetworkModel, network: Network, demand: Demand) -> tuple[NetworkModel, Array]:
    """Return `model` with the routes of `demand`, and each trip's [first, end) range of routes."""
    lane_routes, routes, route_edges, route_ranges = _build_route_tables(network, demand)
    routed_model = model._replace(
        has_dynamic_routes=bool((np.diff(route_ranges) > 1).any()),
        lane_routes=lane_routes,
        routes=routes,
        route_edges=route_edges,
        stops=demand.stops.astype(STOP),  # the cache drops its alignment
        walks=demand.walks.astype(WALK),
        has_priority_vehicles=any(
            PRIORITY_CLASS_MASK >> vehicle_class & 1
            for vehicle_class in demand.types["vehicle_class"].tolist()
        )
        and len(model.signals) > 0,
    )
    return routed_model, route_ranges


def _project_table(rows: Table, dtype: np.dtype[Any]) -> Table:
    """Return a table of `dtype` with the fields that it shares with `rows` copied."""
    projected = np.zeros(len(rows), dtype)
    for name in set(dtype.names or ()) & set(rows.dtype.names or ()):
        projected[name] = rows[name]
    return projected


def _build_lane_tables(network: Network) -> tuple[Table, Table]:
    lanes = _project_table(network.lanes, LANE)
    lanes["is_internal"] = network.lanes["kind"] == INTERNAL
    lanes["is_motorway"] = lanes["speed_m_s"] >= MIN_MOTORWAY_SPEED_M_S
    # Lanes whose indices differ by 64 share a bit, which only costs a redundant conflict check.
    lanes["junction_bit"] = (
        lanes["is_internal"].astype(np.uint64) << np.arange(len(lanes), dtype=np.uint64) % 64
    )
    conflicts = create_table(CONFLICT, assign_spans(lanes, "conflict", find_conflicts(network)))
    conflict_lanes = np.repeat(
        np.arange(len(lanes)), lanes["end_conflict"] - lanes["first_conflict"]
    )
    np.bitwise_or.at(
        lanes["foe_bits"], conflict_lanes, lanes["junction_bit"][conflicts["foe_lane"]]
    )
    return lanes, conflicts


def _build_link_tables(network: Network, programs: list[Program]) -> tuple[Table, Array]:
    source_links = network.links
    links = _project_table(source_links, LINK)
    links["length_m"] = _compute_link_lengths_m(network)
    head_offsets = compute_head_offsets(programs)
    first_head_by_signal = {
        program.signal: head_offsets[index] for index, program in enumerate(programs)
    }
    first_heads = np.array(
        [first_head_by_signal.get(name, NONE) for name in network.signal_ids] + [NONE]
    )
    is_signalled = first_heads[source_links["signal"]] != NONE
    # Rail signals and level crossings have no program here, and stay open.
    default_aspects = np.where(source_links["signal"] == NONE, source_links["priority"], ord("M"))
    links["aspect"] = np.where(
        is_signalled,
        first_heads[source_links["signal"]] + source_links["head"],
        head_offsets[-1] + default_aspects,
    )
    links["entry_aspect"] = links["aspect"]
    waiting_links = np.flatnonzero(source_links["has_waiting_point"])
    inner_links = network.lanes["first_link"][source_links["next_lane"][waiting_links]]
    links["entry_aspect"][inner_links] = links["aspect"][waiting_links]
    from_lanes = network.lanes[source_links["from_lane"]]
    links["keep_clear"] &= (from_lanes["kind"] == ROAD) & ~network.edges["roundabout"][
        from_lanes["edge"]
    ]
    links["keep_clear"] &= (network.lanes["kind"] == INTERNAL).any()  # as in SUMO
    links["keep_clear"][inner_links] = links["keep_clear"][waiting_links]
    priority_links: list[list[int]] = [[] for _ in links]
    for link, priority_link in network.yield_pairs.tolist():
        priority_links[link].append(priority_link)
    links["has_yielding_links"][network.yield_pairs[:, 1]] = True
    return links, np.array(assign_spans(links, "priority_link", priority_links), np.int32)


def _compute_link_lengths_m(network: Network) -> Array:
    from_lanes, next_lanes = (
        network.lanes[network.links[key]] for key in ("from_lane", "next_lane")
    )
    offsets_m = (
        network.points[next_lanes["first_point"]] - network.points[from_lanes["end_point"] - 1]
    )
    is_internal = next_lanes["kind"] == INTERNAL
    return np.where(is_internal, next_lanes["length_m"], np.linalg.norm(offsets_m, axis=1))


def _build_route_tables(network: Network, demand: Demand) -> tuple[Table, Table, Array, Array]:
    trips = demand.trips
    default_routes = [demand.get_route(index) for index in range(len(demand.route_starts) - 1)]
    classes = demand.types["vehicle_class"][trips["type"]].tolist()
    dynamic_routes: dict[int, set[Route]] = defaultdict(set)
    for trip in np.flatnonzero(trips["has_dynamic_route"]):
        dynamic_routes[classes[trip]].add(default_routes[trips["route"][trip]])
    turn_times_s = {
        vehicle_class: compute_turn_times_s(network, vehicle_class)
        for vehicle_class in dynamic_routes
    }
    alternatives = {
        vehicle_class: find_alternative_routes(
            network, turn_times_s[vehicle_class], dynamic_routes[vehicle_class]
        )
        for vehicle_class in dynamic_routes
    }

    builder = LaneRouteBuilder(build_topology(network))
    rows: list[dict[str, Any]] = []
    edge_sequences: list[Route] = []
    range_by_key: dict[tuple[Any, ...], tuple[int, int]] = {}
    route_ranges = []
    columns = (
        trips[name].tolist() for name in ("route", "has_dynamic_route", "first_stop", "end_stop")
    )
    for vehicle_class, index, is_dynamic, first, end in zip(classes, *columns, strict=True):
        stops = tuple(demand.stops[["edge", "lane"]][first:end].tolist()) if end > first else ()
        key = vehicle_class, index, is_dynamic, stops
        if key not in range_by_key:
            candidates = [
                default_routes[index],
                *(alternatives[vehicle_class].get(default_routes[index], []) if is_dynamic else []),
            ]
            range_by_key[key] = len(rows), len(rows) + len(candidates)
            for route in candidates:
                class_turn_times_s = turn_times_s.get(vehicle_class, {})
                turn_cost_s = sum(class_turn_times_s.get(turn, 0.0) for turn in pairwise(route))
                rows.append(
                    {
                        "lane_route": builder.add_route(route, vehicle_class, dict(stops)),
                        "turn_cost_s": turn_cost_s,
                    }
                )
            edge_sequences += candidates
        route_ranges.append(range_by_key[key])
    routes = create_table(ROUTE, rows)
    route_edges = np.array(assign_spans(routes, "edge", edge_sequences), np.int32)
    return builder.build_table(), routes, route_edges, np.array(route_ranges, np.int32)
