"""Copies the signal programs of a user's additional files into a built scenario."""

import copy
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element

from rightofway.errors import InputError
from rightofway.scenario.builders.counts.cells import format_clock_time
from rightofway.scenario.builders.counts.window import CountWindow
from rightofway.scenario.builders.options import DAY_S
from rightofway.scenario.builders.sources import check_file, format_names, sanitize_text
from rightofway.scenario.sumo_files import ADDITIONAL_FILE, NETWORK_FILE, create_element, write_xml
from rightofway.scenario.tools import run_tool
from rightofway.scenario.xml import iter_elements

MAX_MB = 300
# An actuated program may refer to these by id.
_DETECTOR_TAGS = {"inductionLoop", "e1Detector", "laneAreaDetector", "e2Detector"}
_PROGRAM_TAGS = {"tlLogic", "WAUT", "wautJunction"}


class NetworkFiles(NamedTuple):
    network: Path
    additional_files: list[Path]


def resolve_network_files(source: Path, additional_files: tuple[Path, ...]) -> NetworkFiles:
    """Return the files of `source`, a network or a .sumocfg, followed by `additional_files`."""
    if source.suffix.lower() != ".sumocfg":
        return NetworkFiles(source, list(additional_files))
    from rightofway.scenario.config import read_config  # it imports the `builders` package

    config = read_config(source)
    return NetworkFiles(
        config.get_input_files("net-file")[0],
        [*config.get_input_files("additional-files"), *additional_files],
    )


def copy_programs(files: list[Path], window: CountWindow, directory: Path) -> list[str]:
    """Write the programs and detectors of `files` to `directory`, and return report lines."""
    elements: list[Element] = []
    report = []
    for file in files:
        check_file(file, MAX_MB)
        file_elements = list(_iter_program_elements(file, window))
        signals = sorted({item.get("id", "") for item in file_elements if item.tag == "tlLogic"})
        if file_elements:
            elements += file_elements
            write_xml(directory / ADDITIONAL_FILE, "additional", elements)
            _check_programs(directory, file)
        report.append(
            f"Signal programs from {sanitize_text(file.name)}: {format_names(signals) or 'none'}."
        )
    if any(element.tag == "WAUT" for element in elements):
        report.append(
            "WAUT switches are read as times of day, and shifted so that time 0 is "
            f"{format_clock_time(window.begin_s // 60)}."
        )
    if files:
        return [*report, "Not used: additional elements other than programs and detectors."]
    return ["Signal programs are the network's own; --additional-files gives others."]


def _iter_program_elements(file: Path, window: CountWindow) -> Iterator[Element]:
    for source_element in iter_elements(file, _PROGRAM_TAGS | _DETECTOR_TAGS):
        element = copy.deepcopy(source_element)
        if element.tag in _DETECTOR_TAGS:
            element.set("file", "NUL")
        for parameter in element.findall("param[@key='file']"):  # an actuated program's output
            element.remove(parameter)
        yield _shift_waut(element, window, file) if element.tag == "WAUT" else element


def _shift_waut(waut: Element, window: CountWindow, file: Path) -> Element:
    """Return `waut` with the switches in `window` only, at times relative to its start."""
    from rightofway.scenario.config import parse_seconds  # it imports the `builders` package

    try:
        reference_s, period_s = (parse_seconds(waut.get(key, "0")) for key in ("refTime", "period"))
        switches = [
            (reference_s + parse_seconds(switch.get("time", "")), switch.get("to", ""))
            for switch in waut.iter("wautSwitch")
        ]
        if period_s > 0:
            switches = [
                (time_s % period_s + cycle * period_s, program)
                for cycle in range(int(DAY_S // max(period_s, 1)) + 1)
                for time_s, program in switches
            ]
    except ValueError as error:
        raise InputError(f"{file}: WAUT {waut.get('id')!r} has an invalid time: {error}") from None
    shifted = create_element("WAUT", id=waut.get("id", ""), startProg=waut.get("startProg", ""))
    for time_s, program in sorted(switches, key=lambda switch: switch[0]):
        if time_s <= window.begin_s:
            shifted.set("startProg", program)
        elif time_s < window.begin_s + window.duration_s:
            shifted.append(create_element("wautSwitch", time=time_s - window.begin_s, to=program))
    return shifted


def _check_programs(directory: Path, source: Path) -> None:
    """Load the programs in SUMO, so that an error names `source` instead of the count file."""
    copy_path = directory / ADDITIONAL_FILE
    arguments = ["--net-file", str(directory / NETWORK_FILE), "--additional-files", str(copy_path)]
    try:
        run_tool("sumo", *arguments, "--end=0", "--no-warnings", source=source)
    except InputError as error:
        raise InputError(sanitize_text(str(error)).replace(str(copy_path), source.name)) from None
