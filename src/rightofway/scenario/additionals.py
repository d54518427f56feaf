"""Detectors, detector outages and settings from a scenario's additional files."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

from rightofway.errors import InputError
from rightofway.scenario.network import Network
from rightofway.scenario.sumo_files import SETTINGS_POI_TYPE, create_element
from rightofway.scenario.xml import iter_elements

OUTAGE_KINDS = DEAD, STUCK = "dead", "stuck"
_LOOP_TAGS = "inductionLoop", "e1Detector"
_OUTAGE_POI_TYPE = "rightofway.outage"  # SUMO loads such a <poi> and otherwise ignores it


class Outage(NamedTuple):
    """A detector fault on `lane`: it reports no vehicle (dead) or a permanent one (stuck)."""

    lane: str
    kind: str
    begin_s: float
    end_s: float

    def as_element(self) -> Element:
        values = {"kind": self.kind, "begin": self.begin_s, "end": self.end_s}
        parameters = (
            create_element("param", key=key, value=value) for key, value in values.items()
        )
        name = f"outage.{self.lane}.{self.begin_s:g}"
        return create_element(
            "poi", *parameters, id=name, type=_OUTAGE_POI_TYPE, lane=self.lane, pos=0
        )


@dataclass(frozen=True)
class Additionals:
    outages: tuple[Outage, ...] = ()
    loops: tuple[tuple[str, float], ...] = ()  # (lane id, position_m) of each induction loop
    settings: tuple[tuple[str, str], ...] = ()  # (name, value) of run settings, such as the task

    def get_setting(self, name: str) -> str | None:
        return dict(self.settings).get(name)


def get_additional_files(sumo: Any) -> list[Path]:
    """Return the additional files of the running simulation `sumo`."""
    # SUMO reports the second file of "a.xml, b.xml" as "directory/ b.xml".
    directory = re.escape(f"{Path(sumo.simulation.getOption('configuration-file')).parent}{os.sep}")
    names = sumo.simulation.getOption("additional-files").split(",")
    return [Path(re.sub(rf"^({directory})\s+", r"\1", name).strip()) for name in names if name]


def read_additionals(files: Iterable[Path], network: Network) -> Additionals:
    """Parse `files`. SUMO has already loaded them, so its checks are not repeated."""
    outages, loops, settings = [], [], dict[str, str]()
    length_m = dict(zip(network.lane_ids, network.lanes["length_m"].tolist(), strict=True))
    for file in files:
        for element in iter_elements(file, {"poi", "poly", *_LOOP_TAGS}):
            if element.tag in _LOOP_TAGS:
                lane, position_m = element.attrib["lane"], float(element.attrib["pos"])
                loops.append(
                    (lane, min(position_m + length_m[lane] * (position_m < 0), length_m[lane]))
                )
            elif element.get("type") == _OUTAGE_POI_TYPE:
                outages.append(_parse_outage(file, element, network))
            elif element.get("type") == SETTINGS_POI_TYPE:
                settings |= _parse_parameters(element)
    return Additionals(tuple(outages), tuple(loops), tuple(settings.items()))


def _parse_parameters(poi: Element) -> dict[str, str]:
    return {
        parameter.get("key", "").lower(): parameter.get("value", "")
        for parameter in poi.iter("param")
    }


def _parse_outage(file: Path, poi: Element, network: Network) -> Outage:
    values = _parse_parameters(poi)
    lane, kind = poi.get("lane", ""), values.get("kind", DEAD).strip().lower()
    try:
        if lane not in network.lane_ids:
            raise ValueError(f"there is no lane {lane!r}")
        if kind not in OUTAGE_KINDS:
            raise ValueError(f"kind is {kind!r}; it must be {' or '.join(OUTAGE_KINDS)}")
        return Outage(lane, kind, float(values.get("begin", 0)), float(values.get("end", "inf")))
    except ValueError as error:
        raise InputError(f"{file}: outage {poi.get('id')!r}: {error}") from None
