"""Builds streets and four-arm signals in plain XML, and compiles them with netconvert."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element

from rightofway.scenario.sumo_files import create_element, write_network, write_xml

ARMS = "NESW"
ARM_VECTORS = {"N": (0, 1), "E": (1, 0), "S": (0, -1), "W": (-1, 0)}
SPEED_M_S = 13.89


def get_exit_arm(arm: str, turn: str) -> str:
    """Return the exit arm for `turn` from `arm`: left (L), through (T), right (R) or U-turn (U)."""
    return ARMS[(ARMS.index(arm) + 1 + "LTRU".index(turn)) % 4]


class Arm(NamedTuple):
    """One arm of a signal: its incoming and outgoing edges, and their through lanes.

    The approach also has an exclusive left-turn lane, to the left of `through_lanes`.
    """

    approach: str
    exit: str
    through_lanes: range
    exit_lanes: range


class Phase(NamedTuple):
    """A duration and the aspect of each movement. Movements not in `aspects` are red.

    A movement is its arm and its turn, such as `NL`. `NX` is the crossing over the north arm.
    """

    duration_s: int
    aspects: Mapping[str, str]


def map_aspects(aspect: str, arms: str, turns: str) -> dict[str, str]:
    return {arm + turn: aspect for arm in arms for turn in turns}


class NetworkLayout:
    """A network in netconvert's plain XML."""

    def __init__(self) -> None:
        self._files: defaultdict[str, list[Element]] = defaultdict(list)

    def add_node(
        self, name: str, x_m: float, y_m: float, kind: str = "priority", **attributes: object
    ) -> None:
        self._files["node"].append(
            create_element("node", id=name, x=x_m, y=y_m, type=kind, **attributes)
        )

    def add_edge(
        self, name: str, start: str, end: str, lanes: int, *children: Element, **attributes: object
    ) -> None:
        attributes = {"speed": SPEED_M_S} | attributes
        self._files["edge"].append(
            create_element(
                "edge", *children, id=name, from_=start, to=end, numLanes=lanes, **attributes
            )
        )

    def add_connection(self, start: str, start_lane: int, end: str, end_lane: int) -> Element:
        link = create_element(
            "connection", from_=start, to=end, fromLane=start_lane, toLane=end_lane
        )
        self._files["connection"].append(link)
        return link

    def add_signal(
        self, node: str, arms: Mapping[str, Arm], plan: Sequence[Phase], offset_s: int = 0
    ) -> None:
        """Connect the arms of `node`, and add its program and the crossings that `plan` uses."""
        movements: list[str] = []  # by link index
        links = []
        for name, arm in arms.items():
            for turn in "RTL":
                target = arms[get_exit_arm(name, turn)]
                for lane, exit_lane in _get_lane_pairs(arm, turn, target):
                    links.append(self.add_connection(arm.approach, lane, target.exit, exit_lane))
                    movements.append(name + turn)
        for name, arm in arms.items():
            if any(name + "X" in phase.aspects for phase in plan):
                edges = [arm.approach, arm.exit]
                crossing = create_element(
                    "crossing", node=node, edges=edges, linkIndex=len(movements)
                )
                self._files["connection"].append(crossing)
                movements.append(name + "X")
        self.add_program(node, links, movements, plan, offset_s)

    def add_program(
        self,
        node: str,
        links: Sequence[Element],
        movements: Sequence[str],
        plan: Sequence[Phase],
        offset_s: int = 0,
    ) -> None:
        """Add a program to `node`. `movements` names each of `links`, then each crossing."""
        indexed_links = [
            create_element("connection", **link.attrib, tl=node, linkIndex=index)
            for index, link in enumerate(links)
        ]
        phases = [
            create_element(
                "phase",
                duration=duration_s,
                state="".join(aspects.get(movement, "r") for movement in movements),
            )
            for duration_s, aspects in plan
        ]
        program = create_element(
            "tlLogic", *phases, id=node, type="static", programID=0, offset=offset_s
        )
        self._files["tllogic"] += [program, *indexed_links]

    def write_network(self, directory: Path, *netconvert_options: str) -> None:
        arguments: list[str | Path] = [*netconvert_options]
        for kind, elements in self._files.items():
            path = directory / f"plain.{kind}.xml"
            write_xml(path, "tlLogics" if kind == "tllogic" else f"{kind}s", elements)
            arguments += [f"--{kind}-files", path]
        write_network(directory, "netconvert", *arguments)


def _get_lane_pairs(arm: Arm, turn: str, target: Arm) -> list[tuple[int, int]]:
    """Return the (approach lane, exit lane) pairs of a movement. Turns use the nearest lane."""
    if turn == "R":
        return [(arm.through_lanes[0], target.exit_lanes[0])]
    if turn == "L":
        return [(arm.through_lanes[-1] + 1, target.exit_lanes[-1])]
    return list(zip(arm.through_lanes, target.exit_lanes, strict=False))
