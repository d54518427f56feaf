"""Online estimates of arrivals and turning ratios, from detections."""

from collections import defaultdict, deque
from typing import Any, NamedTuple

import numpy as np

from rightofway.engine.base import DETECTION
from rightofway.jit.decorators import get_unchecked_overload, jit_entry, jit_kernel
from rightofway.jit.records import NONE, Array, Table, assign_spans, create_table, define_record
from rightofway.scenario.network import INTERNAL, ROAD, Network

ARRIVAL_HISTORY_S = 60  # of vehicles entering detector coverage
_TURN_DECAY_S = 600.0  # time constant of the exponential decay of turn counts
_PRIOR_VEH = 3.0  # weight of an edge's prior turning ratios, in counted vehicles
_MAX_SKIPPED_M, _MAX_SKIPPED_EDGES = 30.0, 4  # bounds on the edges passed between two detections

# A lane is covered up to `until_m`, and from `from_m` to its end. `edge` is the lane's edge or,
# for an internal lane, the edge that it leads to.
LANE_COVERAGE = define_record(until_m="f8", from_m="f8", edge="i4")
# `view_exit_m` is where a vehicle that enters the edge leaves coverage, or NONE if it does not.
EDGE_ESTIMATE = define_record(
    trip_end_count="f8",
    view_exit_m="f8",
    first_turn="i4",
    end_turn="i4",
    first_hop="i4",
    end_hop="i4",
)
TURN_COUNT = define_record(count="f8", prior="f8", allowed_classes="i8", to_edge="i4")
# A node of a chain of turns. `previous` is relative to the edge's `first_hop`.
TURN_CHAIN_NODE = define_record(turn="i4", previous="i4")


class DemandTables(NamedTuple):
    fields_of_view: Table  # by lane
    edges: Table  # by edge
    turns: Table
    hops: Table


class DemandEstimator:
    """Call `update` once a second. `prior_veh_h`, by link, gives the prior turning ratios."""

    def __init__(self, network: Network, until_m: Array, from_m: Array, prior_veh_h: Array) -> None:
        self.counts = _create_tables(network, until_m, from_m, prior_veh_h)
        self.detections = np.zeros(0, DETECTION)
        self.previous_lanes = np.zeros(0, np.int32)  # by detection: its last lane, or NONE
        self.recent_arrivals = deque[Table](maxlen=ARRIVAL_HISTORY_S)  # by second, oldest first
        self._is_first_update, self._since_decay_s = True, 0
        order = np.zeros(0, np.intp)
        self._match_tracks = get_unchecked_overload(
            _match_tracks,
            self.counts,
            self.detections,
            self.detections,
            order,
            self.detections,
            self.previous_lanes,
        )

    def update(self, detections: Table) -> None:
        covered = np.empty(len(detections), DETECTION)
        previous_lanes = np.empty(len(detections), np.int32)
        order = detections["track"].argsort()
        count = self._match_tracks(
            self.counts, self.detections, detections, order, covered, previous_lanes
        )
        self.detections, self.previous_lanes = covered[:count], previous_lanes[:count]
        if not self._is_first_update:  # in which every track is new, but none is an arrival
            self.recent_arrivals.append(self.detections.compress(self.previous_lanes == NONE))
        self._is_first_update = False
        self._since_decay_s += 1
        if self._since_decay_s == ARRIVAL_HISTORY_S:
            self._since_decay_s = 0
            self.counts.turns["count"] *= np.exp(-ARRIVAL_HISTORY_S / _TURN_DECAY_S)
            self.counts.edges["trip_end_count"] *= np.exp(-ARRIVAL_HISTORY_S / _TURN_DECAY_S)


def _create_tables(
    network: Network, until_m: Array, from_m: Array, prior_veh_h: Array
) -> DemandTables:
    lanes, links = network.lanes, network.links
    coverage = np.zeros(len(lanes), LANE_COVERAGE)
    coverage["until_m"], coverage["from_m"], coverage["edge"] = until_m, from_m, lanes["edge"]
    is_internal = lanes["kind"] == INTERNAL
    coverage["edge"][is_internal] = lanes["edge"][
        links["to_lane"][lanes["first_link"][is_internal]]
    ]

    edges, first_lanes = np.zeros(len(network.edges), EDGE_ESTIMATE), network.edges["first_lane"]
    furthest_m = np.maximum.reduceat(until_m, first_lanes)
    nearest_m = np.minimum.reduceat(from_m, first_lanes)
    is_covered = (nearest_m <= np.maximum(furthest_m, 0)) | (
        furthest_m >= lanes["length_m"][first_lanes]
    )
    edges["view_exit_m"] = np.where(is_covered, NONE, np.maximum(furthest_m, 1.0))

    turns_by_edge: list[dict[int, dict[str, Any]]] = [
        defaultdict(lambda: {"prior": 0.0, "allowed_classes": 0}) for _ in edges
    ]
    link_lanes = lanes[links["from_lane"]], lanes[links["to_lane"]]
    for link in np.flatnonzero((link_lanes[0]["kind"] == ROAD) & (link_lanes[1]["kind"] == ROAD)):
        from_lane, to_lane = link_lanes[0][link], link_lanes[1][link]
        turn = turns_by_edge[from_lane["edge"]][to_lane["edge"]]
        turn["to_edge"] = to_lane["edge"]
        turn["prior"] += prior_veh_h[link]
        turn["allowed_classes"] |= from_lane["allowed_classes"] & to_lane["allowed_classes"]
    turns = create_table(
        TURN_COUNT,
        assign_spans(edges, "turn", [list(edge_turns.values()) for edge_turns in turns_by_edge]),
    )
    from_edges = np.repeat(np.arange(len(edges)), edges["end_turn"] - edges["first_turn"])
    turns["prior"] *= _PRIOR_VEH / np.bincount(from_edges, turns["prior"] + 1e-9)[from_edges]
    graph = edges[["first_turn", "end_turn"]].tolist(), turns["to_edge"].tolist()
    length_m = lanes["length_m"][first_lanes].tolist()
    hops = assign_spans(
        edges, "hop", [_list_turn_chains(*graph, length_m, edge) for edge in range(len(edges))]
    )
    return DemandTables(coverage, edges, turns, np.array(hops, TURN_CHAIN_NODE))


def _list_turn_chains(
    turn_spans: list[tuple[int, int]], to_edges: list[int], length_m: list[float], edge: int
) -> list[tuple[int, int]]:
    """Return the chains of turns that a vehicle on `edge` can make in a second, shortest first."""
    hops: list[tuple[int, int]] = []
    frontier = [(edge, NONE, 0.0, 0)]
    for current_edge, previous, skipped_m, skipped_count in frontier:
        for turn in range(*turn_spans[current_edge]):
            hops.append((turn, previous))
            total_skipped_m = skipped_m + length_m[to_edges[turn]]
            if total_skipped_m < _MAX_SKIPPED_M and skipped_count < _MAX_SKIPPED_EDGES:
                frontier.append((to_edges[turn], len(hops) - 1, total_skipped_m, skipped_count + 1))
    return hops


@jit_entry
def _match_tracks(
    counts: DemandTables,
    previous: Table,
    detections: Table,
    order: Array,
    covered: Table,
    previous_lanes: Array,
) -> int:
    """Copy the covered `detections` to `covered` by track, and match them with `previous`.

    Returns their count.
    """
    count = previous_index = 0
    for index in order:
        vehicle = detections[index]
        coverage = counts.fields_of_view[vehicle.lane]
        if coverage.until_m < vehicle.position_m < coverage.from_m:
            continue
        while previous_index < len(previous) and previous[previous_index].track < vehicle.track:
            _count_trip_end(
                counts, previous[previous_index].lane, previous[previous_index].position_m
            )
            previous_index += 1
        covered[count], previous_lanes[count] = vehicle, NONE
        if previous_index < len(previous) and previous[previous_index].track == vehicle.track:
            previous_lanes[count] = previous[previous_index].lane
            _count_turns(counts, counts.fields_of_view[previous_lanes[count]].edge, coverage.edge)
            previous_index += 1
        count += 1
    for index in range(previous_index, len(previous)):
        _count_trip_end(counts, previous[index].lane, previous[index].position_m)
    return count


@jit_kernel
def is_leaving_coverage(counts: DemandTables, lane: int, position_m: float) -> bool:
    """Return whether a vehicle at `position_m` leaves coverage before the end of its edge."""
    coverage = counts.fields_of_view[lane]
    return counts.edges[coverage.edge].view_exit_m != NONE and position_m <= coverage.until_m


@jit_kernel
def _count_trip_end(counts: DemandTables, lane: int, position_m: float) -> None:
    if not is_leaving_coverage(counts, lane, position_m):
        counts.edges[counts.fields_of_view[lane].edge].trip_end_count += 1


@jit_kernel
def _count_turns(counts: DemandTables, edge: int, to_edge: int) -> None:
    first_hop = counts.edges[edge].first_hop
    for hop in range(counts.edges[edge].end_hop - first_hop if to_edge != edge else 0):
        if counts.turns[counts.hops[first_hop + hop].turn].to_edge == to_edge:
            while hop != NONE:
                counts.turns[counts.hops[first_hop + hop].turn].count += 1
                hop = counts.hops[first_hop + hop].previous
            return
