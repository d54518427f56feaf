"""Builds a copy of a scenario with a meter on each unmetered on-ramp."""

import hashlib
from functools import partial
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element

from rightofway.errors import InputError
from rightofway.scenario.builders.output_files import (
    BuildResult,
    check_output_directory,
    create_staging_directory,
    publish_scenario,
)
from rightofway.scenario.builders.sources import sanitize_text
from rightofway.scenario.config import ScenarioConfig, read_config
from rightofway.scenario.copying import copy_inputs, write_options
from rightofway.scenario.loader import compute_fingerprint
from rightofway.scenario.motorways import (
    MIN_RAMP_STORAGE_VEH,
    NO_RAMP_MESSAGE,
    OnRamp,
    compute_storage_veh,
    find_motorways,
)
from rightofway.scenario.network import Network, read_network
from rightofway.scenario.sumo_files import (
    CONFIG_FILE,
    NETWORK_FILE,
    create_element,
    write_network,
    write_xml,
)
from rightofway.storage.files import get_cache_directory

_ACCELERATION_M = 150.0  # from a meter to the merge
_MAX_ACCELERATION_SHARE = 0.4  # of the ramp's length
_MIN_SEGMENT_M = 5.0
_DOWNSTREAM_SUFFIX = ".metered"  # of the edge id, for the segment after the meter


class _EdgeSplit(NamedTuple):
    edge: str
    position_m: float
    lanes: int
    storage_veh: int  # queue capacity upstream of the split


def build_meters(source: str | Path, out: Path, overwrite: bool = False) -> BuildResult:
    """Write a copy of a scenario with a meter on each unmetered on-ramp.

    Args:
        source: The path of a .sumocfg, or the name of a built-in.
        out: The output directory.
        overwrite: Whether to replace existing files in `out`.

    Returns:
        The path of the new .sumocfg, and a report of the meters.

    Raises:
        InputError: `source` is invalid or has no ramp to meter, or `out` cannot be used.
    """
    config = read_config(source)
    check_output_directory(out, [NETWORK_FILE], overwrite, [config.path, *config.get_input_files()])
    return _build_metered_copy(config, out, overwrite)


def get_metered_copy(config: ScenarioConfig) -> Path:
    """Return the .sumocfg of the cached metered copy, building it on first use."""
    key = hashlib.sha256(compute_fingerprint(config).encode()).hexdigest()[:16]
    directory = get_cache_directory("metered", key, config.name)
    return (
        directory / CONFIG_FILE
        if (directory / CONFIG_FILE).exists()
        else _build_metered_copy(config, directory, True).config
    )


def _build_metered_copy(config: ScenarioConfig, out: Path, overwrite: bool) -> BuildResult:
    network = read_network(net_file := config.get_input_files("net-file")[0])
    if not (ramps := find_motorways(network).ramps):
        raise InputError(f"{net_file}: {NO_RAMP_MESSAGE}")
    candidates = [_locate_meter(network, ramp) for ramp in ramps if not ramp.meter]
    splits = {
        split.edge: split for split in candidates if split.storage_veh >= MIN_RAMP_STORAGE_VEH
    }
    short_ramps = [
        f"the ramp at edge {split.edge!r} is too short for a queue of {MIN_RAMP_STORAGE_VEH} cars"
        for split in candidates
        if split.edge not in splits
    ]
    if not splits:
        raise InputError(
            f"{net_file}: {'; '.join(short_ramps) or 'every on-ramp has a meter already'}"
        )
    with create_staging_directory() as staging_directory:
        options = copy_inputs(config, staging_directory, partial(_apply_splits, splits))
        _write_network(
            staging_directory,
            staging_directory / options["net-file"],
            list(splits.values()),
            net_file,
        )
        write_options(staging_directory, options | {"net-file": NETWORK_FILE})
        file_names = sorted(
            path.name for path in staging_directory.iterdir() if path.name != CONFIG_FILE
        )
        path = publish_scenario(staging_directory, file_names, out, overwrite)
    report = [
        f"Put a meter on edge {split.edge!r}, with room for {split.storage_veh} cars."
        for split in splits.values()
    ]
    return BuildResult(
        path,
        [
            sanitize_text(line)
            for line in (*report, *(f"No meter: {reason}." for reason in short_ramps))
        ],
    )


def _locate_meter(network: Network, ramp: OnRamp) -> _EdgeSplit:
    edges = network.edges[ramp.edges]
    lengths_m = network.lanes["length_m"][edges["first_lane"]]
    lanes = edges["end_lane"] - edges["first_lane"]
    ends_m = lengths_m.cumsum()
    target_m = ends_m[-1] - min(_ACCELERATION_M, _MAX_ACCELERATION_SHARE * ends_m[-1])
    positions_m = (target_m - ends_m + lengths_m).clip(_MIN_SEGMENT_M, lengths_m - _MIN_SEGMENT_M)
    errors_m = abs(ends_m - lengths_m + positions_m - target_m) + 1e6 * (
        positions_m < _MIN_SEGMENT_M
    )
    index = int(errors_m.argmin())
    storage_veh = compute_storage_veh(
        lengths_m[:index] @ lanes[:index] + positions_m[index] * lanes[index], lanes[index]
    )
    return _EdgeSplit(
        network.edge_ids[ramp.edges[index]],
        round(float(positions_m[index]), 1),
        int(lanes[index]),
        storage_veh,
    )


def _write_network(
    staging_directory: Path, network_copy: Path, splits: list[_EdgeSplit], source: Path
) -> None:
    edges, programs = [], []
    for edge, position_m, lanes, _ in splits:
        node = f"meter.{edge}"
        names = {"idBefore": edge, "idAfter": edge + _DOWNSTREAM_SUFFIX}
        edges.append(
            create_element(
                "edge",
                create_element("split", pos=position_m, id=node, type="traffic_light", **names),
                id=edge,
            )
        )
        green = create_element("phase", duration=3600, state="G" * lanes)
        programs.append(
            create_element("tlLogic", green, id=node, type="static", programID=0, offset=0)
        )
    files = [
        network_copy.replace(staging_directory / f"source.{network_copy.name}"),
        staging_directory / "cuts.xml",
        staging_directory / "programs.xml",
    ]
    write_xml(files[1], "edges", edges)
    write_xml(files[2], "tlLogics", programs)
    write_network(
        staging_directory,
        "netconvert",
        "-s",
        files[0],
        "-e",
        files[1],
        "-i",
        files[2],
        source=source,
    )
    for file in files:
        file.unlink()


def _apply_splits(splits: dict[str, _EdgeSplit], root: Element) -> Element:
    """Add both segments of a split edge to routes, and move downstream objects to the second."""
    for element in root.iter():
        if "edges" in element.attrib:
            edges = element.attrib["edges"].split()
            element.set(
                "edges",
                " ".join(
                    f"{edge_id} {edge_id}{_DOWNSTREAM_SUFFIX}" if edge_id in splits else edge_id
                    for edge_id in edges
                ),
            )
        edge, _, index = element.get("lane", "").rpartition("_")
        keys = element.attrib.keys() & {"pos", "startPos", "endPos"} if edge in splits else ()
        positions_m = {key: float(element.attrib[key]) for key in keys}
        if any(
            not 0 <= position_m <= splits[edge].position_m for position_m in positions_m.values()
        ):
            element.set("lane", f"{edge}{_DOWNSTREAM_SUFFIX}_{index}")
            for key, position_m in positions_m.items():
                shifted_m = max(position_m - splits[edge].position_m, 0)
                element.set(key, f"{position_m if position_m < 0 else shifted_m:.2f}")
            element.set("friendlyPos", "true")
    return root
