"""Matches counted junctions and their movements to the user's network."""

import html
import math
import re
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from itertools import product
from pathlib import Path
from typing import Any

from rightofway.errors import InputError
from rightofway.scenario.builders.counts.reading import CountSurvey
from rightofway.scenario.builders.counts.window import find_junction
from rightofway.scenario.builders.sources import copy_decompressed, format_names, sanitize_text
from rightofway.scenario.sumo_files import NETWORK_FILE
from rightofway.scenario.tools import run_tool

MAX_MB = 300
# Degrees anticlockwise: headings from east, and turn angles from straight ahead.
HEADINGS_DEG = {"EB": 0.0, "NB": 90.0, "WB": 180.0, "SB": 270.0}
TURN_ANGLES_DEG = {"T": 0.0, "L": 90.0, "R": -90.0, "U": 180.0}
MAX_SKEW_DEG = 60
HEADING_DISTANCE_M = 30  # the length of edge over which a heading is measured
_STREET_SUFFIXES = (
    "st|street|rd|road|ave?|avenue|dr|drive|blvd|boulevard|ln|lane|pkwy|parkway|hwy|highway"
)

Edges = tuple[str, ...]


def read_network(source: Path, directory: Path) -> Any:
    """Copy the network into `directory`, and return it as a sumolib network."""
    import sumolib

    copy_path = directory / NETWORK_FILE
    copy_decompressed(source, copy_path, MAX_MB)
    try:  # SUMO gives a useful error message for an invalid network, and sumolib does not
        run_tool("sumo", "--net-file", copy_path, "--end=0", "--no-warnings", source=source)
    except InputError as error:
        raise InputError(sanitize_text(str(error)).replace(str(copy_path), source.name)) from None
    net = sumolib.net.readNet(str(copy_path))
    if not net.getTrafficLights():
        raise InputError(f"{source}: the network has no traffic signals")
    return net


class JunctionMatcher:
    """Finds junctions in a network. A site is one node, or all the nodes of one signal."""

    def __init__(self, net: Any, source: Path) -> None:
        self.source = source
        self.signals = {
            signal.getID(): {lane.getEdge().getToNode() for lane, _, _ in signal.getConnections()}
            for signal in net.getTrafficLights()
        }
        self.nodes = {node.getID(): {node} for node in net.getNodes()} | self.signals
        self.junctions_by_street: defaultdict[str, set[str]] = defaultdict(set)
        signal_by_node = {node: name for name, nodes in self.signals.items() for node in nodes}
        for edge in net.getEdges():
            for node in (edge.getFromNode(), edge.getToNode()) if edge.getName() else ():
                self.junctions_by_street[_normalize_street_name(edge.getName())].add(
                    signal_by_node.get(node, node.getID())
                )

    def match_junctions(
        self, survey: CountSurvey, junctions: list[str], pairs: tuple[str, ...]
    ) -> dict[str, str]:
        """Return each junction's site id, from the NAME=ID `pairs`, its name or its streets."""
        explicit_sites = {}
        for pair in pairs:
            name, is_pair, site = (part.strip() for part in pair.rpartition("="))
            if not is_pair:
                raise InputError(f"match is {pair!r}: it must be NAME=ID")
            if site not in self.nodes:
                raise InputError(
                    f"{self.source}: no junction or signal {site!r}; "
                    f"its signals are {format_names(self.signals)}"
                )
            explicit_sites[find_junction(survey, name)] = site
        sites = {name: explicit_sites.get(name) or self._find_by_name(name) for name in junctions}
        if len(survey.junctions) == len(self.signals) == 1:
            sites = {name: site or next(iter(self.signals)) for name, site in sites.items()}
        if unmatched := [name for name, site in sites.items() if not site]:
            raise InputError(
                f"{survey.path}: {self.source.name} has no unique junction with the id or the "
                f"street names of {format_names(unmatched)}. Give --match 'NAME=ID' for each, or "
                f"choose others with --junction. Its signals are {format_names(self.signals)}"
            )
        owner_by_node: dict[Any, str] = {}
        for name, site in sites.items():
            for node in self.nodes[site]:
                if owner_by_node.setdefault(node, name) != name:
                    raise InputError(
                        f"{survey.path}: {owner_by_node[node]!r} and {name!r} both match {site!r}"
                    )
        return sites

    def _find_by_name(self, name: str) -> str:
        if name in self.nodes:
            return name
        streets = {
            _normalize_street_name(part)
            # GridSmart starts a name with the site's number, as in "0412) Oak Ave & Main St".
            for part in re.split(r"^\d+\)|[&/@+]| and | at ", name, flags=re.I)
            if part
        }
        street_counts: defaultdict[str, int] = defaultdict(int)
        for street in streets:
            for site in self.junctions_by_street.get(street, ()):
                street_counts[site] += 1
        max_count = max([2, *street_counts.values()])
        candidates = [site for site, count in street_counts.items() if count == max_count]
        return candidates[0] if len(candidates) == 1 else ""

    def find_movement_paths(self, site: str, vehicle_class: str) -> dict[str, Edges]:
        """Return the edges, from approach to exit, of each movement open to `vehicle_class`."""
        nodes = self.nodes[site]
        approaches = {
            edge: compute_heading_deg(edge, at_end=True)
            for node in sorted(nodes, key=lambda node: node.getID())
            for edge in node.getIncoming()
            if edge.getFromNode() not in nodes and (edge.allows("passenger") or edge.allows("bus"))
        }
        paths = {}
        for direction, approach in _match_angles(approaches, HEADINGS_DEG).items():
            turn_angles = {
                path: compute_heading_deg(path[-1]) - approaches[approach]
                for path in _iter_exit_paths(approach, nodes, vehicle_class)
            }
            for turn, path in _match_angles(turn_angles, TURN_ANGLES_DEG).items():
                paths[direction + turn] = tuple(edge.getID() for edge in path)
        return paths


def _normalize_street_name(name: str) -> str:
    """Normalize `name`, so that Main St., MAIN STREET and Main are equal."""
    words = re.findall(r"\w+", html.unescape(name).casefold())  # netconvert escapes names twice
    return "".join(
        words[:-1] if len(words) > 1 and re.fullmatch(_STREET_SUFFIXES, words[-1]) else words
    )


def _iter_exit_paths(
    approach: Any, nodes: set[Any], vehicle_class: str
) -> Iterator[tuple[Any, ...]]:
    """Yield the path with the fewest edges to each exit."""
    queue: deque[tuple[Any, ...]] = deque([(approach,)])
    visited = {approach}
    while queue:
        path = queue.popleft()
        if path[-1].getToNode() not in nodes:
            yield path
            continue
        successors = [
            edge for edge in path[-1].getAllowedOutgoing(vehicle_class) if edge not in visited
        ]
        visited.update(successors)
        queue += [(*path, edge) for edge in successors]


def compute_heading_deg(edge: Any, at_end: bool = False) -> float:
    shape = edge.getShape()[::-1] if at_end else edge.getShape()
    far_point = next(
        (point for point in shape if math.dist(point, shape[0]) > HEADING_DISTANCE_M), shape[-1]
    )
    return (
        math.degrees(math.atan2(far_point[1] - shape[0][1], far_point[0] - shape[0][0]))
        + 180 * at_end
    )


def compute_angle_difference_deg(first: float, second: float) -> float:
    return abs((first - second + 180) % 360 - 180)


def _match_angles(angles: Mapping[Any, float], targets: Mapping[str, float]) -> dict[str, Any]:
    """Assign keys of `angles` to the names in `targets`, minimizing the total deviation."""
    candidates = (
        [
            None,
            *(
                key
                for key in angles
                if compute_angle_difference_deg(angles[key], target) <= MAX_SKEW_DEG
            ),
        ]
        for target in targets.values()
    )
    pairings = (
        {name: key for name, key in zip(targets, choice, strict=True) if key is not None}
        for choice in product(*candidates)
    )
    return max(
        (pairs for pairs in pairings if len(set(pairs.values())) == len(pairs)),
        key=lambda pairs: sum(
            90 - compute_angle_difference_deg(angles[pairs[name]], targets[name]) for name in pairs
        ),
    )
