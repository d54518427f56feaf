"""The detection zones of each signal, derived from the network alone.

An approach is a lane that ends at a stop line, and a movement is one link from it. An approach's
zones extend upstream across short lanes, and a movement's extend into its exit. Routes are unknown,
so a vehicle counts towards each approach by the share of its lane's traffic that goes there.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from rightofway.engine.base import compute_head_offsets
from rightofway.jit.records import NONE, Array, Table, assign_spans, create_table, define_record
from rightofway.scenario.network import CROSSING, WALKING_AREA, Network
from rightofway.scenario.signal_programs.program import Program
from rightofway.tasks.signals.config import MAX_CAMERA_RANGE_M

_MIN_SHARE = 0.03
_PRIOR_VEH_H = 1.0  # gives a turn with no counted vehicles a positive share
_DEFAULT_VEH_H = {"s": 150.0, "t": 2.0, "T": 2.0}  # by turn direction, without counts
_DEFAULT_TURNING_VEH_H = 45.0
# A low-flow lane often has no detections, and serving it on each timeout would add too much delay.
_SILENT_HEADWAYS, _TYPICAL_RED_S, _MAX_SILENCE_TIMEOUT_S = 3.0, 90.0, 180.0

APPROACH_SPAN = define_record(first_approach="i4", end_approach="i4")
# After `silence_timeout_s` with no detection, an approach counts as having a call.
APPROACH = define_record(
    flow_veh_s="f8",
    silence_timeout_s="f8",
    speed_m_s="f8",
    unobserved_share="f4",  # of the maximum range, in which there is no road
    mixed_share="f4",  # of its traffic, that does not take its busiest movement
    turning_share="f4",
    first_movement="i4",
    end_movement="i4",
)
MOVEMENT = define_record(
    share="f8",
    link="i4",
    next_lane="i4",
    approach="i4",
    head="i4",
    exit="i4",
    first_downstream_head="i4",
    end_downstream_head="i4",
)
# The stop line that an exit's traffic meets next, at a neighbouring signal.
DOWNSTREAM_STOP_LINE = define_record(weight="f8", head="i4")
# `movement` is the one that an internal lane belongs to, and `approach` the lane's own, or NONE.
DETECTOR_LANE = define_record(
    first_zone="i4",
    end_zone="i4",
    first_exit="i4",
    end_exit="i4",
    movement="i4",
    approach="i4",
    first_button="i4",
    end_button="i4",
)
# A lane as part of an approach, or of an exit. `distance_m` is from its start to the stop line,
# or from the exit's start to its own. `gate` is a neighbour's head that lies between, and
# `next_gate` one after that.
DETECTION_ZONE = define_record(distance_m="f8", share="f8", target="i4", gate="i4", next_gate="i4")
# A push button calls each head of its crossing. That of an unused crossing never times out.
PUSH_BUTTON = define_record(silence_timeout_s="f8", head="i4")


class Detectors(NamedTuple):
    range_m: float
    sites: Table  # by signal
    approaches: Table
    movements: Table
    downstream_heads: Table
    lanes: Table
    zones: Table
    exit_zones: Table
    buttons: Table


class RoadGraph:
    """The network as a graph with turning shares. `flows_veh_h` are counts by link, if any."""

    def __init__(
        self, network: Network, programs: list[Program], flows_veh_h: Array | None, range_m: float
    ) -> None:
        lanes, links = network.lanes, network.links
        self.network, self.length_m = network, lanes["length_m"].tolist()
        self.range_m = range_m
        self.from_lane, self.next_lane = links["from_lane"].tolist(), links["next_lane"].tolist()
        is_pedestrian_lane = np.isin(lanes["kind"], (CROSSING, WALKING_AREA))
        self.is_vehicle_link = (
            ~is_pedestrian_lane[links["from_lane"]] & ~is_pedestrian_lane[links["to_lane"]]
        )
        if flows_veh_h is None:
            flows_veh_h = np.array(
                [_DEFAULT_VEH_H.get(chr(turn), _DEFAULT_TURNING_VEH_H) for turn in links["turn"]]
            )
        self.is_used = flows_veh_h > 0
        self.flow_veh_h = (flows_veh_h + _PRIOR_VEH_H) * self.is_vehicle_link
        self.lane_veh_h = np.bincount(links["from_lane"], self.flow_veh_h, len(lanes))
        self.share = (
            self.flow_veh_h / np.maximum(self.lane_veh_h[links["from_lane"]], 1e-9)
        ).tolist()
        first_heads = dict(
            zip(
                (program.signal for program in programs),
                compute_head_offsets(programs).tolist(),
                strict=False,
            )
        )
        self.head = [
            first_heads[network.signal_ids[signal]] + head
            if head >= 0 and network.signal_ids[signal] in first_heads
            else NONE
            for signal, head in links[["signal", "head"]].tolist()
        ]
        self.links_into, self.links_from = defaultdict(list), defaultdict(list)
        for link in np.flatnonzero(self.is_vehicle_link).tolist():
            self.links_into[self.next_lane[link]].append(link)
            self.links_from[self.from_lane[link]].append(link)

    def iter_upstream(self, lane: int) -> Iterator[tuple[int, dict[str, Any]]]:
        """Yield each lane in range of the stop line of `lane`, with its zone, nearest first."""
        frontier, visited = [(self.length_m[lane], lane, 1.0, NONE, NONE)], {lane}
        while frontier:
            frontier.sort(reverse=True)
            distance_m, lane, share, gate, next_gate = frontier.pop()
            yield (
                lane,
                {"distance_m": distance_m, "share": share, "gate": gate, "next_gate": next_gate},
            )
            for link in self.links_into[lane] if distance_m < self.range_m else ():
                upstream_lane, upstream_share = self.from_lane[link], share * self.share[link]
                if upstream_lane not in visited and upstream_share >= _MIN_SHARE:
                    visited.add(upstream_lane)
                    gates = (
                        (self.head[link], gate) if self.head[link] != NONE else (gate, next_gate)
                    )
                    frontier.append(
                        (
                            distance_m + self.length_m[upstream_lane],
                            upstream_lane,
                            upstream_share,
                            *gates,
                        )
                    )

    def trace_downstream(
        self, lane: int
    ) -> tuple[list[tuple[int, dict[str, Any]]], list[dict[str, Any]]]:
        """Return the zones from exit `lane` as far as the next signals, and their heads."""
        frontier, zones, stop_lines = [(lane, 0.0, 1.0)], [], []
        for lane, distance_m, share in frontier:
            zones.append((lane, {"distance_m": distance_m, "share": share}))
            end_m = distance_m + self.length_m[lane]
            for link in self.links_from[lane] if end_m < self.range_m else ():
                link_share = share * self.share[link]
                if self.head[link] != NONE:
                    stop_lines.append(
                        {
                            "head": self.head[link],
                            "weight": link_share * (1 - end_m / MAX_CAMERA_RANGE_M),
                        }
                    )
                elif link_share >= _MIN_SHARE:
                    frontier.append((self.next_lane[link], end_m, link_share))
        return zones, stop_lines


def build_detectors(graph: RoadGraph, programs: list[Program]) -> Detectors:
    network = graph.network
    signal_of_head = np.repeat(np.arange(len(programs)), np.diff(compute_head_offsets(programs)))
    links_by_signal: list[dict[int, list[int]]] = [defaultdict(list) for _ in programs]
    for link in np.flatnonzero(graph.is_vehicle_link).tolist():
        if graph.head[link] != NONE:
            links_by_signal[signal_of_head[graph.head[link]]][graph.from_lane[link]].append(link)
    sites = np.zeros(len(programs), APPROACH_SPAN)
    stop_lines = assign_spans(sites, "approach", [list(item.items()) for item in links_by_signal])
    approach_lanes = [lane for lane, _ in stop_lines]
    approaches = np.zeros(len(stop_lines), APPROACH)
    approaches["flow_veh_s"] = graph.lane_veh_h[approach_lanes] / 3600
    approaches["silence_timeout_s"] = np.clip(
        _SILENT_HEADWAYS / approaches["flow_veh_s"] - _TYPICAL_RED_S, 0, _MAX_SILENCE_TIMEOUT_S
    )
    approaches["speed_m_s"] = network.lanes["speed_m_s"][approach_lanes]
    links = assign_spans(approaches, "movement", [links for _, links in stop_lines])

    exit_lanes, exits = np.unique(network.links["to_lane"][links], return_inverse=True)
    exit_traces = [graph.trace_downstream(lane) for lane in exit_lanes.tolist()]
    movements = create_table(
        MOVEMENT, ({"share": graph.share[link], "head": graph.head[link]} for link in links)
    )
    movements["approach"] = [
        index for index, (_, lane_links) in enumerate(stop_lines) for _ in lane_links
    ]
    movements["link"], movements["exit"] = links, exits
    movements["next_lane"] = network.links["next_lane"][links]
    downstream_heads = create_table(
        DOWNSTREAM_STOP_LINE,
        assign_spans(movements, "downstream_head", [exit_traces[item][1] for item in exits]),
    )

    lanes = np.zeros(len(network.lanes), DETECTOR_LANE)
    lanes["movement"] = lanes["approach"] = NONE
    lanes["approach"][approach_lanes] = np.arange(len(approach_lanes))
    for movement, link in enumerate(links):
        lanes["movement"][network.get_internal_lanes(link)] = movement
    zones = _group_zones_by_lane(
        lanes, "zone", [list(graph.iter_upstream(lane)) for lane in approach_lanes]
    )
    _fill_approach_shares(approaches, movements, zones, network.links["turn"][links], graph.range_m)
    exit_zones = _group_zones_by_lane(lanes, "exit", [zones for zones, _ in exit_traces])
    buttons = create_table(PUSH_BUTTON, assign_spans(lanes, "button", _list_buttons(graph)))
    return Detectors(
        float(graph.range_m),
        sites,
        approaches,
        movements,
        downstream_heads,
        lanes,
        zones,
        exit_zones,
        buttons,
    )


def _fill_approach_shares(
    approaches: Table, movements: Table, zones: Table, turns: Array, range_m: float
) -> None:
    covered_m, max_shares = np.zeros((2, len(approaches)))
    np.maximum.at(covered_m, zones["target"], np.minimum(zones["distance_m"], range_m))
    np.maximum.at(max_shares, movements["approach"], movements["share"])
    approaches["unobserved_share"], approaches["mixed_share"] = (
        1 - covered_m / MAX_CAMERA_RANGE_M,
        1 - max_shares,
    )
    np.add.at(
        approaches["turning_share"], movements["approach"], movements["share"] * (turns != ord("s"))
    )


def _list_buttons(graph: RoadGraph) -> list[list[dict[str, Any]]]:
    """Return the buttons by lane. A crossing has a head for its entry link, and maybe a second."""
    kinds = graph.network.lanes["kind"]
    buttons: list[list[dict[str, Any]]] = [[] for _ in kinds]
    used_lanes = {graph.next_lane[link] for link in np.flatnonzero(graph.is_used)}
    for link in np.flatnonzero(~graph.is_vehicle_link).tolist():
        for lane in (graph.next_lane[link], graph.from_lane[link]):
            if kinds[lane] == CROSSING and graph.head[link] != NONE:
                timeout_s = _MAX_SILENCE_TIMEOUT_S if lane in used_lanes else np.inf
                buttons[lane].append({"head": graph.head[link], "silence_timeout_s": timeout_s})
    return buttons


def _group_zones_by_lane(
    lanes: Table, span_name: str, zones_by_target: list[list[tuple[int, dict[str, Any]]]]
) -> Table:
    groups: list[list[dict[str, Any]]] = [[] for _ in lanes]
    for target, zones in enumerate(zones_by_target):
        for lane, zone in zones:
            groups[lane].append(zone | {"target": target})
    return create_table(DETECTION_ZONE, assign_spans(lanes, span_name, groups))
