"""Reads signal programs, time-of-day schedules and geometry from a scenario's files."""

import gzip
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, iterparse

from rightofway.tasks.signals.safety.audit.geometry import Geometry, GeometryBuilder

_GZIP_MAGIC = b"\x1f\x8b"
_RETAINED_TAGS = {"tlLogic", "WAUT", "wautJunction", "include"}


class Schedule(NamedTuple):
    """A WAUT. `switches` are (time_s, program_id), and repeat if `period_s` is positive."""

    start_program_id: str
    period_s: float
    switches: list[tuple[float, str]]

    def list_latest_switches(self, time_s: float) -> list[tuple[float, str]]:
        """Return the latest occurrence of each switch that has occurred by `time_s`."""
        switches = self.switches
        if self.period_s > 0:
            switches = [(time_s - (time_s - at_s) % self.period_s, to) for at_s, to in switches]
        return [(at_s, to) for at_s, to in switches if 0 <= at_s <= time_s]


@dataclass
class SignalDefinition:
    programs: dict[str, Element] = field(default_factory=dict)  # by program id, in load order
    schedules: list[Schedule] = field(default_factory=list)
    geometry: Geometry = field(default_factory=Geometry)


def parse_time_s(text: str) -> float:
    """Parse seconds, or [days:]hours:minutes:seconds."""
    fields = zip(reversed(text.split(":")), (1, 60, 3600, 86400), strict=False)
    return sum(float(value) * unit_s for value, unit_s in fields)


def read_definitions(paths: Iterable[Path]) -> dict[str, SignalDefinition]:
    """Return the signals that have a program, by id. `paths` are in SUMO's load order."""
    definitions: dict[str, SignalDefinition] = defaultdict(SignalDefinition)
    schedules: dict[str, Schedule] = {}
    for item in (item for path in paths for item in _iter_items(path.resolve(), ())):
        if isinstance(item, dict):
            for signal_id, geometry in item.items():
                definitions[signal_id].geometry = geometry
        elif item.tag == "WAUT":
            schedules[item.attrib["id"]] = _parse_schedule(item)
        elif item.tag == "wautJunction":
            schedule = schedules[item.attrib["wautID"]]
            definitions[item.attrib["junctionID"]].schedules.append(schedule)
        elif item.find("phase") is not None:  # a tlLogic with no phases only amends an offset
            definitions[item.attrib["id"]].programs[item.get("programID", "<unknown>")] = item
    return {signal_id: item for signal_id, item in definitions.items() if item.programs}


def _parse_schedule(waut: Element) -> Schedule:
    reference_s = parse_time_s(waut.get("refTime", "0"))
    switches = [
        (reference_s + parse_time_s(switch.attrib["time"]), switch.attrib["to"])
        for switch in waut.iter("wautSwitch")
    ]
    return Schedule(waut.get("startProg", ""), parse_time_s(waut.get("period", "0")), switches)


def _iter_items(path: Path, parents: tuple[Path, ...]) -> Iterator[Element | dict[str, Geometry]]:
    """Yield the file's geometries and retained elements, with each `<include>` expanded."""
    stat = path.stat()
    elements, geometries = _parse_file(path, stat.st_mtime_ns, stat.st_size)
    yield geometries
    for element in elements:
        if element.tag != "include":
            yield element
        elif (included := (path.parent / element.attrib["href"]).resolve()) not in parents:
            yield from _iter_items(included, (*parents, path))


@lru_cache(64)
def _parse_file(path: Path, mtime_ns: int, size: int) -> tuple[list[Element], dict[str, Geometry]]:
    """`mtime_ns` and `size` only invalidate the cache."""
    with path.open("rb") as stream:
        is_compressed = stream.read(2) == _GZIP_MAGIC
    with gzip.open(path) if is_compressed else path.open("rb") as stream:
        events = iterparse(stream, ("start", "end"))
        root, retained, depth = next(events)[1], [], 0
        builder = GeometryBuilder(root.get("lefthand", "").lower() in ("true", "1"))
        for event, element in events:
            depth += 1 if event == "start" else -1
            if event == "end" and element.tag in _RETAINED_TAGS:
                retained.append(element)
            elif depth == 0 and root.tag == "net":
                builder.add_element(element)
            if depth == 0 and root.tag not in _RETAINED_TAGS:
                root.clear()
    return retained, builder.build_geometries()
