"""The relations between a signal's links, from the junction logic of a network file."""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import permutations
from typing import NamedTuple
from xml.etree.ElementTree import Element

type LinkPair = tuple[int, int]


@dataclass(eq=False)
class Geometry:
    """A link is an index into the signal's state string."""

    foes: set[LinkPair] = field(default_factory=set)  # links whose paths meet, in either order
    opposed_turns: set[LinkPair] = field(default_factory=set)  # (turn, opposing through)
    crossed_links: set[LinkPair] = field(default_factory=set)  # (crossing, vehicle link)
    crossing_links: dict[str, int] = field(default_factory=dict)  # by the crossing's edge id
    crossings: set[int] = field(default_factory=set)  # the links of both walking directions


class _Connection(NamedTuple):
    from_edge: str
    to_edge: str
    direction: str
    signal_id: str
    link: int  # negative if no signal controls it


class GeometryBuilder:
    """Receives the top-level elements of one network file, in file order."""

    def __init__(self, is_lefthand: bool) -> None:
        self._opposed_directions = ("r", "R", "T") if is_lefthand else ("l", "L", "t")
        self._crossings: set[str] = set()
        self._walking_areas: set[str] = set()
        self._crossing_links: list[tuple[str, int]] = []  # signal id, link
        self._junctions: list[tuple[list[str], dict[int, str]]] = []  # incoming lanes, foe bits
        self._connections: dict[str, list[_Connection]] = {}  # by incoming lane

    def add_element(self, element: Element) -> None:
        attributes = element.attrib
        if element.tag == "edge":
            if attributes.get("function") == "crossing":
                self._crossings.add(attributes["id"])
            elif attributes.get("function") == "walkingarea":
                self._walking_areas.add(attributes["id"])
        elif element.tag == "junction" and attributes.get("type", "").startswith("traffic_light"):
            lane_ids = attributes.get("incLanes", "").split()
            requests = (request.attrib for request in element.iter("request"))
            foe_bits = {int(request["index"]): request["foes"][::-1] for request in requests}
            self._junctions.append((lane_ids, foe_bits))
            self._connections |= {lane_id: [] for lane_id in lane_ids}
        elif element.tag == "connection":
            self._add_connection(attributes)

    def build_geometries(self) -> dict[str, Geometry]:
        """Return each signal's geometry, by signal id."""
        geometries: dict[str, Geometry] = defaultdict(Geometry)
        for signal_id, link in self._crossing_links:
            geometries[signal_id].crossings.add(link)
        for lane_ids, foe_bits in self._junctions:
            ordered = (
                connection for lane_id in lane_ids for connection in self._connections[lane_id]
            )
            controlled = [
                (index, connection)
                for index, connection in enumerate(ordered)
                if connection.link >= 0
            ]
            for _, connection in controlled:
                if connection.to_edge in self._crossings:
                    geometries[connection.signal_id].crossing_links[connection.to_edge] = (
                        connection.link
                    )
            for (index, connection), (foe_index, foe) in permutations(controlled, 2):
                if foe_bits.get(index, "")[foe_index : foe_index + 1] == "1":
                    self._add_foe(geometries[connection.signal_id], connection, foe)
                    self._add_foe(geometries[foe.signal_id], foe, connection)
        return dict(geometries)

    def _add_connection(self, attributes: dict[str, str]) -> None:
        from_edge, to_edge = attributes["from"], attributes["to"]
        connections = self._connections.get(f"{from_edge}_{attributes.get('fromLane')}")
        # Of the pedestrian connections, only the entry to a crossing has a <request>.
        has_request = to_edge in self._crossings or self._walking_areas.isdisjoint(
            (from_edge, to_edge)
        )
        signal_id = attributes.get("tl", "")
        link = int(attributes.get("linkIndex", -1)) if signal_id else -1
        if link >= 0 and not self._crossings.isdisjoint((from_edge, to_edge)):
            self._crossing_links.append((signal_id, link))
        if connections is not None and has_request:
            direction = attributes.get("dir", "")
            connections.append(_Connection(from_edge, to_edge, direction, signal_id, link))

    def _add_foe(self, geometry: Geometry, connection: _Connection, foe: _Connection) -> None:
        if (
            connection.signal_id != foe.signal_id
            or connection.link == foe.link
            or connection.from_edge == foe.from_edge
        ):
            return
        geometry.foes.add(pair := (connection.link, foe.link))
        if foe.to_edge in self._crossings:
            return
        if connection.to_edge in self._crossings:
            geometry.crossed_links.add(pair)
        elif connection.direction in self._opposed_directions and foe.direction == "s":
            geometry.opposed_turns.add(pair)
