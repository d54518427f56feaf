"""Routes expanded per lane, so that a vehicle finds its next lane without a search.

A lane route is one lane of a route. It stores the link to take, the next lane route and the offset
to the best lane. A leg is the lane routes of one edge and of the junction after it.
"""

from typing import NamedTuple

import numpy as np

from rightofway.jit.decorators import get_unchecked_overload, jit_entry, jit_kernel
from rightofway.jit.records import NONE, Row, Table, define_record
from rightofway.scenario.network import EDGE, INTERNAL, LANE, LINK, Network

ARRIVAL, DEAD_END = -1, -2  # sentinel values of `link`
_MAX_CONTINUATION_M = 3000.0  # longer continuations rank equally
_MAX_ROWS_PER_LANE = 4  # the lane, and the internal lanes across its junction

LANE_ROUTE = define_record(
    continuation_m="f4",  # drivable distance from the lane start without a lane change
    lane="i4",
    link="i4",
    next="i4",
    best_lane_offset="i1",  # positive to the left, negative to the right
    can_change_right="?",  # the rows of one edge are contiguous, rightmost first
    can_change_left="?",
    is_allowed="?",
)


class NetworkTopology(NamedTuple):
    edges: Table
    lanes: Table
    links: Table
    leg_size: int  # maximum row count of one leg


def build_topology(network: Network) -> NetworkTopology:
    max_lane_count = int((network.edges["end_lane"] - network.edges["first_lane"]).max())
    return NetworkTopology(  # the cache drops the tables' alignment
        network.edges.astype(EDGE),
        network.lanes.astype(LANE),
        network.links.astype(LINK),
        max_lane_count * _MAX_ROWS_PER_LANE,
    )


class LaneRouteBuilder:
    """Builds the `LANE_ROUTE` table. Routes with a common suffix share its rows."""

    def __init__(self, topology: NetworkTopology) -> None:
        self._topology = topology
        self._lane_routes = np.zeros(topology.leg_size, LANE_ROUTE)
        self._row_count = 0
        self._legs: dict[tuple[int, int, int, int], int] = {}
        self._write_leg_routes = get_unchecked_overload(
            write_leg_routes, topology, self._lane_routes, 0, 0, 0, 0, 0
        )

    def add_route(
        self, route: tuple[int, ...], vehicle_class: int, stop_lanes: dict[int, int]
    ) -> int:
        """Add `route`, and return the row of the rightmost lane of its first edge."""
        next_leg = NONE
        for edge in reversed(route):
            key = edge, next_leg, vehicle_class, stop_lanes.get(edge, NONE)
            if key not in self._legs:
                if self._row_count + self._topology.leg_size > len(self._lane_routes):
                    self._lane_routes = np.concatenate(
                        [self._lane_routes, np.zeros_like(self._lane_routes)], dtype=LANE_ROUTE
                    )
                self._legs[key] = self._row_count
                self._row_count = self._write_leg_routes(
                    self._topology, self._lane_routes, self._row_count, *key
                )
            next_leg = self._legs[key]
        return next_leg

    def build_table(self) -> Table:
        return self._lane_routes[: self._row_count].copy()


@jit_entry
def write_leg_routes(
    topology: NetworkTopology,
    lane_routes: Table,
    first: int,
    edge: int,
    next_leg: int,
    vehicle_class: int,
    stop_lane: int,
) -> int:
    """Write the leg of `edge` from row `first`, and return the end row."""
    first_lane = topology.edges[edge].first_lane
    lane_count = topology.edges[edge].end_lane - first_lane
    max_score, has_stop = -1, False
    for index in range(lane_count):
        lane_route = lane_routes[first + index]
        lane_route.lane = first_lane + index
        lane_route.is_allowed = is_class_allowed(topology, lane_route.lane, vehicle_class)
        _select_link(topology, lane_routes, lane_route, next_leg, vehicle_class)
        if _score_lane_route(lane_routes, lane_route, stop_lane) > max_score:
            max_score = _score_lane_route(lane_routes, lane_route, stop_lane)
            has_stop = lane_route.lane == stop_lane
    for index in range(lane_count):
        lane_route, best_offset = lane_routes[first + index], lane_count
        for other in range(lane_count):
            is_best = (
                _score_lane_route(lane_routes, lane_routes[first + other], stop_lane) == max_score
            )
            if is_best and abs(other - index) < abs(best_offset):
                best_offset = other - index
        lane_route.best_lane_offset = best_offset
        lane_route.can_change_right = index > 0 and lane_routes[first + index - 1].is_allowed
        lane_route.can_change_left = (
            index + 1 < lane_count and lane_routes[first + index + 1].is_allowed
        )
    end = first + lane_count
    for index in range(lane_count):
        lane_route = lane_routes[first + index]
        if has_stop and lane_route.best_lane_offset != 0:
            lane_route.continuation_m = topology.lanes[lane_route.lane].length_m / 2
        if (
            lane_route.link >= 0
            and topology.lanes[topology.links[lane_route.link].next_lane].kind == INTERNAL
        ):
            exit_route, lane_route.next = lane_route.next, end
            end = write_internal_routes(
                topology, lane_routes, end, topology.links[lane_route.link].next_lane, exit_route
            )
    return end


@jit_kernel
def write_internal_routes(
    topology: NetworkTopology, lane_routes: Table, first: int, lane: int, exit_route: int
) -> int:
    """Write the rows from internal `lane` to row `exit_route`, and return the end row."""
    end = first
    while lane != lane_routes[exit_route].lane:
        lane_route = lane_routes[end]
        end += 1
        lane_route.continuation_m = _MAX_CONTINUATION_M
        lane_route.lane = lane
        lane_route.link = topology.lanes[lane].first_link
        lane_route.next = end
        lane_route.best_lane_offset = 0
        lane_route.can_change_right = False
        lane_route.can_change_left = False
        lane_route.is_allowed = True
        lane = topology.links[lane_route.link].next_lane
    lane_routes[end - 1].next = exit_route
    return end


@jit_kernel
def is_class_allowed(topology: NetworkTopology, lane: int, vehicle_class: int) -> bool:
    return topology.lanes[lane].allowed_classes >> vehicle_class & 1 != 0


@jit_kernel
def _select_link(
    topology: NetworkTopology,
    lane_routes: Table,
    lane_route: Row,
    next_leg: int,
    vehicle_class: int,
) -> None:
    """Select the link with the longest continuation. Set `next` to the row after the junction."""
    lane = topology.lanes[lane_route.lane]
    if next_leg == NONE:
        lane_route.continuation_m = _MAX_CONTINUATION_M
        lane_route.link = ARRIVAL
        lane_route.next = NONE
        return
    lane_route.continuation_m, lane_route.link, lane_route.next = lane.length_m, DEAD_END, NONE
    best_score, rightmost_lane = -1, lane_routes[next_leg].lane
    # SUMO changes lanes inside a roundabout's junctions. To model that, any lane may exit.
    edge = topology.edges[lane.edge]
    first_link = topology.lanes[edge.first_lane].first_link if edge.roundabout else lane.first_link
    for offset in range(lane.end_link - first_link):  # the lane's own links come first
        link = first_link + (lane.first_link - first_link + offset) % (lane.end_link - first_link)
        to_lane = topology.links[link].to_lane
        if link < lane.first_link and lane_route.link >= lane.first_link:
            break
        is_on_route = topology.lanes[to_lane].edge == topology.lanes[rightmost_lane].edge
        if is_on_route and lane_route.is_allowed and _is_passable(topology, link, vehicle_class):
            exit_route = next_leg + to_lane - rightmost_lane
            continuation_m = min(
                lane.length_m + lane_routes[exit_route].continuation_m, _MAX_CONTINUATION_M
            )
            if (
                _score_continuation(continuation_m, lane_routes[exit_route].best_lane_offset)
                > best_score
            ):
                best_score = _score_continuation(
                    continuation_m, lane_routes[exit_route].best_lane_offset
                )
                lane_route.continuation_m = continuation_m
                lane_route.link = link
                lane_route.next = exit_route


@jit_kernel
def _is_passable(topology: NetworkTopology, link: int, vehicle_class: int) -> bool:
    while is_class_allowed(topology, topology.links[link].next_lane, vehicle_class):
        if topology.links[link].next_lane == topology.links[link].to_lane:
            return True
        link = topology.lanes[topology.links[link].next_lane].first_link
    return False


@jit_kernel
def _score_continuation(continuation_m: float, next_lane_offset: int) -> int:
    """Rank by `continuation_m` in centimetres, then by fewer lane changes on the next edge."""
    return int(continuation_m * 100 + 0.5) * 32 + 31 - abs(next_lane_offset)


@jit_kernel
def _score_lane_route(lane_routes: Table, lane_route: Row, stop_lane: int) -> int:
    constraint_bits = (
        4 * lane_route.is_allowed
        + 2 * (lane_route.link != DEAD_END)
        + (lane_route.lane == stop_lane)
    )
    return (constraint_bits << 32) + _score_continuation(
        lane_route.continuation_m,
        lane_routes[lane_route.next].best_lane_offset if lane_route.link >= 0 else 0,
    )
