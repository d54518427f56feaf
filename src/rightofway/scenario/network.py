"""A SUMO network as tables of edges, lanes and links, with right-of-way relations."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rightofway.errors import InputError
from rightofway.jit.records import NONE, Array, Table, assign_spans, create_table, define_record
from rightofway.scenario.xml import iter_elements

VEHICLE_CLASSES = (
    "ignoring", "private", "emergency", "authority", "army", "vip", "pedestrian", "passenger",
    "hov", "taxi", "bus", "coach", "delivery", "truck", "trailer", "motorcycle", "moped",
    "bicycle", "evehicle", "tram", "rail_urban", "rail", "rail_electric", "rail_fast", "ship",
    "container", "cable_car", "subway", "aircraft", "wheelchair", "scooter", "drone", "custom1",
    "custom2",
)  # fmt: skip
CLASS_INDEX = {name: index for index, name in enumerate(VEHICLE_CLASSES)}
ALL_CLASSES_MASK = (1 << len(VEHICLE_CLASSES)) - 1

MAX_LANES, MAX_SIGNALS = 1_000_000, 5_000
MIN_MOTORWAY_SPEED_M_S = 80 / 3.6 - 0.01  # the lowest speed limit of a motorway

ROAD, INTERNAL, CROSSING, WALKING_AREA = range(4)
_KINDS = {"internal": INTERNAL, "crossing": CROSSING, "walkingarea": WALKING_AREA}

EDGE = define_record(first_lane="i4", end_lane="i4", roundabout="?")
LANE = define_record(
    length_m="f8",
    speed_m_s="f8",
    width_m="f8",
    allowed_classes="i8",  # one bit for each of VEHICLE_CLASSES
    edge="i4",
    kind="i4",
    junction="i4",  # the junction that contains the lane, or that it leads to
    first_link="i4",
    end_link="i4",
    first_point="i4",
    end_point="i4",
)
# A lane-to-lane step. A path across a junction has two links, or three with a waiting point.
LINK = define_record(
    from_lane="i4",
    next_lane="i4",
    to_lane="i4",  # the lane beyond the junction
    signal="i4",
    head="i4",  # its index in the signal's state string
    priority="u1",  # SUMO's link state character without a signal
    turn="u1",  # SUMO's direction character
    has_waiting_point="?",
    keep_clear="?",
    visibility_m="f8",
)


@dataclass(frozen=True, eq=False)
class Network:
    edge_ids: list[str]
    lane_ids: list[str]
    signal_ids: list[str]
    edges: Table
    lanes: Table
    links: Table
    points: Array  # the lanes' centre lines, in metres
    foes: Array  # pairs of links into one junction whose paths conflict
    yield_pairs: Array  # (link, link that it yields to)
    foe_lane_pairs: Array  # (internal lane, conflicting lane whose vehicles it must avoid)
    is_lefthand: bool = False

    def get_links_from(self, lane: int) -> range:
        return range(self.lanes["first_link"][lane], self.lanes["end_link"][lane])

    def get_lane_shape(self, lane: int) -> Array:
        return self.points[self.lanes["first_point"][lane] : self.lanes["end_point"][lane]]

    def get_internal_lanes(self, link: int) -> list[int]:
        """Return the internal lanes that `link` leads through."""
        lanes = []
        while (lane := int(self.links["next_lane"][link])) != self.links["to_lane"][link]:
            lanes.append(lane)
            link = self.lanes["first_link"][lane]
        return lanes


def read_network(path: Path) -> Network:
    reader = _NetworkReader()
    try:
        for element in iter_elements(path, {"edge", "junction", "connection", "roundabout", "net"}):
            getattr(reader, f"parse_{element.tag}")(element)
            if len(reader.lanes) > MAX_LANES or len(reader.signal_index) > MAX_SIGNALS:
                raise InputError(
                    f"{path}: larger than the limit of {MAX_LANES:,} lanes, including internal "
                    f"lanes, and {MAX_SIGNALS:,} signals; crop it with netconvert"
                )
        if not reader.lanes:
            raise InputError(f"{path}: not a SUMO network: it has no lanes")
        return reader.build_network()
    except InputError:
        raise
    except (KeyError, IndexError, ValueError) as error:
        raise InputError(f"{path}: not a valid SUMO network: missing or bad {error}") from None


def _parse_permissions(lane: Any) -> int:
    def parse_mask(names: str) -> int:
        indices = {CLASS_INDEX[name] for name in names.split() if name in CLASS_INDEX}
        return ALL_CLASSES_MASK if names == "all" else sum(1 << index for index in indices)

    allowed = parse_mask(lane.get("allow") or "all") & ~parse_mask(lane.get("disallow", ""))
    return allowed | 1 << CLASS_INDEX["ignoring"]


def _find_set_bits(text: str) -> list[int]:
    return [index for index, bit in enumerate(reversed(text)) if bit == "1"]


class _NetworkReader:
    def __init__(self) -> None:
        self.edge_index: dict[str, int] = {}
        self.lane_index: dict[str, int] = {}
        self.signal_index: dict[str, int] = {}
        self.edges: list[dict[str, Any]] = []
        self.lanes: list[dict[str, Any]] = []
        self.shapes: list[list[list[float]]] = []
        self.links_from: dict[int, list[dict[str, Any]]] = defaultdict(list)
        self.junctions: list[tuple[list[int], list[dict[str, str]]]] = []
        self.waiting_points: list[tuple[list[int], list[int]]] = []
        self.foes: list[tuple[int, int]] = []
        self.yield_pairs: set[tuple[int, int]] = set()
        self.foe_lane_pairs: set[tuple[int, int]] = set()
        self.is_lefthand = False

    def parse_net(self, net: Any) -> None:
        self.is_lefthand = net.get("lefthand") in ("true", "1")

    def parse_edge(self, edge: Any) -> None:
        first_lane = len(self.lanes)
        for lane in edge.iter("lane"):
            self.lane_index[lane.attrib["id"]] = len(self.lanes)
            self.lanes.append(
                {
                    "length_m": float(lane.attrib["length"]),
                    "speed_m_s": max(float(lane.attrib["speed"]), 0.1),
                    "width_m": float(lane.get("width", 3.2)),
                    "allowed_classes": _parse_permissions(lane),
                    "edge": len(self.edges),
                    "kind": _KINDS.get(edge.get("function"), ROAD),
                }
            )
            points = lane.attrib["shape"].split()
            self.shapes.append([[float(x) for x in point.split(",")[:2]] for point in points])
        self.edge_index[edge.attrib["id"]] = len(self.edges)
        self.edges.append({"first_lane": first_lane, "end_lane": len(self.lanes)})

    def parse_junction(self, junction: Any) -> None:
        incoming, internal_lanes = (
            [self.lane_index[lane] for lane in junction.get(key, "").split()]
            for key in ("incLanes", "intLanes")
        )
        if junction.get("type") == "internal":
            self.waiting_points.append((incoming, internal_lanes))
        else:
            self.junctions.append(
                (incoming, [dict(request.attrib) for request in junction.iter("request")])
            )

    def parse_connection(self, connection: Any) -> None:
        attributes = connection.attrib
        start, end = (
            self.edges[self.edge_index[attributes[side]]]["first_lane"]
            + int(attributes[f"{side}Lane"])
            for side in ("from", "to")
        )
        head = int(attributes.get("linkIndex", NONE)) if "tl" in attributes else NONE
        signals = self.signal_index
        self.links_from[start].append(
            {
                "from_lane": start,
                "next_lane": self.lane_index[attributes["via"]] if "via" in attributes else end,
                "to_lane": end,
                "signal": signals.setdefault(attributes["tl"], len(signals)) if head >= 0 else NONE,
                "head": head,
                "priority": ord(attributes["state"][0]),
                "turn": ord(attributes["dir"][0]),
                "keep_clear": attributes.get("keepClear") not in ("0", "false"),
                "visibility_m": float(attributes.get("visibility", 4.5)),
            }
        )

    def parse_roundabout(self, roundabout: Any) -> None:
        for edge in roundabout.attrib["edges"].split():
            self.edges[self.edge_index[edge]]["roundabout"] = True

    def build_network(self) -> Network:
        lanes = create_table(LANE, self.lanes)
        links = assign_spans(lanes, "link", [self.links_from[lane] for lane in range(len(lanes))])
        points = np.array(assign_spans(lanes, "point", self.shapes))
        names = list(self.edge_index), list(self.lane_index), list(self.signal_index)
        tables = create_table(EDGE, self.edges), lanes, create_table(LINK, links), points
        no_pairs = np.zeros((0, 2), np.int32)
        partial_network = Network(*names, *tables, no_pairs, no_pairs, no_pairs)
        for index, (incoming, requests) in enumerate(self.junctions):
            self.apply_requests(partial_network, index, incoming, requests)
        entries = {row["next_lane"]: link for link, row in enumerate(links)}
        for incoming, internal_lanes in self.waiting_points:
            self.apply_waiting_point(
                partial_network, entries[incoming[0]], incoming[1:], internal_lanes, entries
            )
        pairs = (sorted(rows) for rows in (self.foes, self.yield_pairs, self.foe_lane_pairs))
        foes, yield_pairs, foe_lane_pairs = (
            np.array(rows, np.int32).reshape(-1, 2) for rows in pairs
        )
        return Network(*names, *tables, foes, yield_pairs, foe_lane_pairs, self.is_lefthand)

    def apply_requests(
        self, network: Network, junction: int, incoming: list[int], requests: list[dict[str, str]]
    ) -> None:
        """Apply a junction's right-of-way matrix, whose rows are in the order of its links."""
        kinds, to_lanes = network.lanes["kind"], network.links["to_lane"]
        links = [
            link
            for lane in incoming
            for link in network.get_links_from(lane)
            if kinds[to_lanes[link]] == (CROSSING if kinds[lane] == WALKING_AREA else ROAD)
        ]
        paths = [network.get_internal_lanes(link) for link in links]
        network.lanes["junction"][incoming + [lane for path in paths for lane in path]] = junction
        rules = {int(request["index"]): request for request in requests}
        for index, (link, path) in enumerate(zip(links, paths, strict=True)):
            rule = rules.get(index, {"foes": "", "response": ""})
            foes, priority_foes = _find_set_bits(rule["foes"]), _find_set_bits(rule["response"])
            network.links["has_waiting_point"][link] = len(path) > 1
            network.links["keep_clear"][link] &= bool(foes)
            self.foes += [(link, links[foe]) for foe in foes]
            self.yield_pairs |= {(link, links[foe]) for foe in priority_foes}
            if len(path) == 1:
                for foe in foes:
                    foe_lanes = paths[foe] if foe in priority_foes else paths[foe][-1:]
                    self.foe_lane_pairs |= {(path[0], lane) for lane in foe_lanes}

    def apply_waiting_point(
        self,
        network: Network,
        entry: int,
        approaches: list[int],
        internal_lanes: list[int],
        entries: dict[int, int],
    ) -> None:
        """Make a turn with an internal waiting point yield there instead of at the stop line."""
        path = network.get_internal_lanes(entry)
        link = network.get_links_from(path[0])[0]
        for foe in (foe for lane in approaches for foe in network.get_links_from(lane)):
            if (entry, foe) in self.yield_pairs:
                next_links = [
                    network.get_links_from(lane)[0] for lane in network.get_internal_lanes(foe)[:-1]
                ]
                self.yield_pairs |= {(link, foe_link) for foe_link in (foe, *next_links)}
        for lane in (lane for lane in internal_lanes if network.lanes["kind"][lane] == INTERNAL):
            foe_lanes = network.get_internal_lanes(network.get_links_from(lane)[0])
            if not foe_lanes or (entry, entries[lane]) in self.yield_pairs:
                foe_lanes.append(lane)
            self.foe_lane_pairs |= {
                (path_lane, foe_lane) for path_lane in path for foe_lane in foe_lanes
            }
