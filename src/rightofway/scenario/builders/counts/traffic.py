"""Generates trips that reproduce the counted movements."""

import random
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

from rightofway.scenario.builders.counts.matching import (
    Edges,
    compute_angle_difference_deg,
    compute_heading_deg,
)
from rightofway.scenario.builders.counts.window import CountWindow, MovementCounts
from rightofway.scenario.sumo_files import ROUTES_FILE, create_element, write_xml
from rightofway.scenario.tools import run_script
from rightofway.scenario.xml import iter_elements

APPROACH_LENGTH_M = 400  # of road before a trip's first counted junction, and after its last
MAX_JUNCTION_SPACING_M = 1500  # no route links counted junctions that are further apart
CANDIDATE_ROUTE_COUNT = 20  # routes sampled through each movement
SINGLE_MOVEMENT_WEIGHT = 1e-4  # the weight of a route that makes only one movement


class MatchedMovement(NamedTuple):
    movement_count: MovementCounts
    edges: Edges


class Trip(NamedTuple):
    depart_s: float
    vehicle_class: str
    edges: Edges


def write_trips(directory: Path, trips: list[Trip]) -> None:
    classes = sorted({trip.vehicle_class for trip in trips})
    routes = {
        edges: f"route{index}" for index, edges in enumerate(sorted({trip.edges for trip in trips}))
    }
    demand = [create_element("vType", id=name, vClass=name) for name in classes]
    demand += [
        create_element("route", id=name, edges=list(edges)) for edges, name in routes.items()
    ]
    demand += [
        create_element(
            "vehicle",
            id=vehicle_id,
            type=trip.vehicle_class,
            route=routes[trip.edges],
            depart=f"{trip.depart_s:.1f}",
            departLane="best",
            departSpeed="max",
        )
        for vehicle_id, trip in enumerate(sorted(trips))
    ]
    write_xml(directory / ROUTES_FILE, "routes", demand)


def create_counted_trips(
    turns: list[MatchedMovement], window: CountWindow, seed: int
) -> list[Trip]:
    """Create one trip per counted vehicle, at a uniformly random time in its interval."""
    rng = random.Random(int(seed))
    return [
        Trip(
            (interval + rng.random()) * window.interval_s, movement_count.flow.vehicle_class, edges
        )
        # Sorted, so that the result is independent of the column order.
        for movement_count, edges in sorted(turns)
        for interval, count in enumerate(movement_count.counts)
        for _ in range(count)
    ]


def sample_trips(
    turns: list[MatchedMovement],
    window: CountWindow,
    seed: int,
    net: Any,
    counted_nodes: set[Any],
    directory: Path,
    source: Path,
) -> list[Trip]:
    """Sample trips through `counted_nodes` with routeSampler, so that they match the counts."""
    trips = []
    for vehicle_class in sorted({turn.movement_count.flow.vehicle_class for turn in turns}):
        class_turns = sorted(
            turn for turn in turns if turn.movement_count.flow.vehicle_class == vehicle_class
        )
        weights = _RouteSampler(
            net, counted_nodes, class_turns, random.Random(int(seed))
        ).sample_candidates()
        routes = (
            create_element("route", id=index, edges=list(edges), probability=weight)
            for index, (edges, weight) in enumerate(weights.items())
        )
        write_xml(directory / "candidates.xml", "routes", routes)
        write_xml(directory / "turns.xml", "data", _iter_count_intervals(class_turns, window))
        arguments = ["-r", "candidates.xml", "-t", "turns.xml", "-o", "sampled.xml", "--weighted"]
        run_script(
            "routeSampler.py", *arguments, f"--seed={seed}", directory=directory, source=source
        )
        trips += [
            Trip(
                float(vehicle.attrib["depart"]),
                vehicle_class,
                tuple(vehicle[0].attrib["edges"].split()),
            )
            for vehicle in iter_elements(directory / "sampled.xml", {"vehicle"})
        ]
    return trips


def _iter_count_intervals(turns: list[MatchedMovement], window: CountWindow) -> Iterator[Element]:
    for index, begin_s in enumerate(range(0, window.duration_s, window.interval_s)):
        relations = (
            create_element(
                "edgeRelation",
                from_=edges[0],
                to=edges[-1],
                count=movement_count.counts[index],
                **({"via": list(edges[1:-1])} if len(edges) > 2 else {}),
            )
            for movement_count, edges in turns
        )
        yield create_element(
            "interval", *relations, id=index, begin=begin_s, end=begin_s + window.interval_s
        )


class _RouteSampler:
    """Samples routes that turn in the counted proportions, and go straight elsewhere."""

    def __init__(
        self, net: Any, counted_nodes: set[Any], turns: list[MatchedMovement], rng: random.Random
    ) -> None:
        self.net, self.counted_nodes, self.turns, self.rng = net, counted_nodes, turns, rng
        self.vehicle_class = turns[0].movement_count.flow.vehicle_class
        # Keyed by (edge, True) for turns from the edge, and (edge, False) for turns into it.
        self.turns_by_edge: defaultdict[tuple[str, bool], list[MatchedMovement]] = defaultdict(list)
        for turn in turns:
            self.turns_by_edge[turn.edges[0], True].append(turn)
            self.turns_by_edge[turn.edges[-1], False].append(turn)
        self.straight_segments: dict[tuple[str, bool], list[str]] = {}

    def sample_candidates(self) -> dict[Edges, float]:
        """Return weighted routes. Single-movement routes absorb imbalances between junctions."""
        weights: defaultdict[Edges, float] = defaultdict(float)
        for movement_count, edges in self.turns:
            for sample_index in range(CANDIDATE_ROUTE_COUNT + 1):
                route, turn_count = list(edges), 1
                for is_forward in (True, False):
                    turn_count += self._extend_route(route, is_forward, may_turn=sample_index > 0)
                    route.reverse()
                # A route is sampled once per movement that it contains.
                weights[tuple(route)] += (
                    sum(movement_count.counts) / turn_count
                    if sample_index
                    else SINGLE_MOVEMENT_WEIGHT
                )
        return weights

    def _extend_route(self, route: list[str], is_forward: bool, may_turn: bool) -> int:
        """Extend `route` in place without repeating an edge. Return the movements added."""
        turn_count = 0
        while True:
            segment = self._get_straight_segment(route[-1], is_forward)
            choices = self.turns_by_edge[[route[-1], *segment][-1], is_forward] if may_turn else []
            if choices:
                (turn,) = self.rng.choices(
                    choices, [sum(choice.movement_count.counts) for choice in choices]
                )
                extension = [*segment, *turn.edges[:: 1 if is_forward else -1][1:]]
                if not set(extension) & set(route):
                    route += extension
                    turn_count += 1
                    continue
            approach_m = self.net.getEdge(route[-1]).getLength()
            for edge in segment:
                if approach_m >= APPROACH_LENGTH_M or edge in route:
                    break
                route.append(edge)
                approach_m += self.net.getEdge(edge).getLength()
            return turn_count

    def _get_straight_segment(self, start: str, is_forward: bool) -> list[str]:
        """Return the edges straight ahead of `start`, up to a counted junction."""
        if (start, is_forward) not in self.straight_segments:
            edges, length_m = [self.net.getEdge(start)], 0.0
            while length_m < MAX_JUNCTION_SPACING_M and (
                edge := self._find_straightest_edge(edges[-1], is_forward)
            ):
                if edge in edges:
                    break
                edges.append(edge)
                length_m += edge.getLength()
            self.straight_segments[start, is_forward] = [edge.getID() for edge in edges[1:]]
        return self.straight_segments[start, is_forward]

    def _find_straightest_edge(self, edge: Any, is_forward: bool) -> Any:
        if (edge.getToNode() if is_forward else edge.getFromNode()) in self.counted_nodes:
            return None
        angles_deg = {}
        for other in edge.getOutgoing() if is_forward else edge.getIncoming():
            before, after = (edge, other) if is_forward else (other, edge)
            angle_deg = compute_angle_difference_deg(
                compute_heading_deg(before, at_end=True), compute_heading_deg(after)
            )
            if after in before.getAllowedOutgoing(self.vehicle_class) and angle_deg < 135:
                angles_deg[other] = angle_deg
        return min(angles_deg, key=angles_deg.__getitem__, default=None)
