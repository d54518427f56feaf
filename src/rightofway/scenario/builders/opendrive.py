"""Builds a scenario from an OpenDRIVE map, keeping its coordinates so that they match CARLA's."""

import xml.etree.ElementTree as ET
from pathlib import Path

from rightofway.errors import InputError
from rightofway.scenario.builders.circulating_traffic import (
    PROCESSING_OPTIONS,
    get_signal_options,
    write_traffic,
)
from rightofway.scenario.builders.output_files import (
    BuildResult,
    check_output_directory,
    create_staging_directory,
    publish_scenario,
)
from rightofway.scenario.builders.sources import copy_decompressed
from rightofway.scenario.builders.town_options import OpenDrive
from rightofway.scenario.sumo_files import (
    ADDITIONAL_FILE,
    NETWORK_FILE,
    ROUTES_FILE,
    create_element,
    write_config,
    write_network,
    write_xml,
)
from rightofway.scenario.xml import iter_elements

MAX_MB = 200
# The lane types on which netconvert allows cars.
_CAR_LANES = (
    "driving",
    "entry",
    "exit",
    "onramp",
    "offramp",
    "connectingramp",
    "mwyentry",
    "mwyexit",
)


def build_opendrive(
    source: Path, out: Path, options: OpenDrive | None = None, overwrite: bool = False
) -> BuildResult:
    """Write a scenario with the roads of an OpenDRIVE map and random traffic.

    Args:
        source: The .xodr file, optionally gzipped.
        out: The output directory.
        options: The traffic and signal settings, by default `OpenDrive()`.
        overwrite: Whether to replace existing files in `out`.

    Returns:
        The path of the .sumocfg, and the build report.

    Raises:
        InputError: `source` is invalid or has no drivable lane, or `out` cannot be used.
    """
    options = options or OpenDrive()
    check_output_directory(out, (NETWORK_FILE, ROUTES_FILE, ADDITIONAL_FILE), overwrite, [source])
    with create_staging_directory() as staging_directory:
        copy_decompressed(source, map_copy := staging_directory / "map.xodr", MAX_MB)
        _check_has_lanes(map_copy, source)
        arguments = [f"--opendrive-files={map_copy}", "--offset.disable-normalization"]
        arguments += get_signal_options(options)
        write_network(staging_directory, "netconvert", *arguments, source=source)
        signal_count, redundant = _find_redundant_signals(staging_directory / NETWORK_FILE)
        if redundant:  # passed in a file, as the list may exceed the command line limit
            unset = create_element("tls.unset", value=",".join(redundant))
            write_xml(settings := staging_directory / "signals.netccfg", "configuration", [unset])
            write_network(
                staging_directory, "netconvert", *arguments, "-c", settings, source=source
            )
        report = [
            f"Signals: {signal_count - len(redundant):,}, with greens of {options.green_s} s. "
            f"Left out {len(redundant):,} where no paths meet.",
            write_traffic(options, staging_directory, source),
        ]
        file_names = write_config(staging_directory, options.seconds, PROCESSING_OPTIONS)
        return BuildResult(publish_scenario(staging_directory, file_names, out, overwrite), report)


def _check_has_lanes(map_copy: Path, source: Path) -> None:
    lane_types, tag = set(), ""
    try:
        for _, element in ET.iterparse(map_copy):
            tag = element.tag.rpartition("}")[2]  # a map may declare a namespace
            if tag == "lane" and element.get("id") != "0":  # the centre line, which has no width
                lane_types.add(element.get("type", "").lower())
            element.clear()
    except (ET.ParseError, LookupError, ValueError) as error:
        raise InputError(f"{source}: cannot be read as an OpenDRIVE map: {error}") from None
    if tag != "OpenDRIVE":  # the root ends last
        raise InputError(f"{source}: not an OpenDRIVE map: its root element is {tag!r}")
    if lane_types.isdisjoint(_CAR_LANES):
        raise InputError(f"{source}: the map has no lanes that a car may drive on")


def _find_redundant_signals(network: Path) -> tuple[int, list[str]]:
    """Return the signal count, and the ids of signals at junctions with no conflicts."""
    has_foes = {
        junction.attrib["id"]: any(
            "1" in element.attrib["foes"] for element in junction.iter("request")
        )
        for junction in iter_elements(network, {"junction"})
        if junction.get("type") == "traffic_light"
    }
    return len(has_foes), [name for name, has_conflict in has_foes.items() if not has_conflict]
