"""Maps the options of each built-in scenario to the function that writes it."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from rightofway.errors import InputError
from rightofway.scenario.builders.corridor import write_corridor
from rightofway.scenario.builders.grid import write_grid
from rightofway.scenario.builders.junction import write_junction
from rightofway.scenario.builders.loops import write_highway, write_ring
from rightofway.scenario.builders.motorway import write_motorway
from rightofway.scenario.builders.options import Corridor, Grid, Junction
from rightofway.scenario.builders.output_files import create_staging_directory, publish_scenario
from rightofway.scenario.builders.road_options import Highway, Motorway, Ring
from rightofway.scenario.builders.town import write_town
from rightofway.scenario.builders.town_options import Town
from rightofway.scenario.sumo_files import CONFIG_FILE, write_config
from rightofway.storage.cache import hash_package_sources
from rightofway.storage.files import get_cache_directory

# Each writer returns the SUMO processing options that its files need, if any.
WRITERS: dict[type, Callable[[Any, Path], Mapping[str, object] | None]] = {
    Junction: write_junction,
    Corridor: write_corridor,
    Grid: write_grid,
    Motorway: write_motorway,
    Highway: write_highway,
    Ring: write_ring,
    Town: write_town,
}
BUILT_INS: dict[str, type] = {
    options_type.__name__.lower(): options_type for options_type in WRITERS
}


def build(options: Any, out: Path, overwrite: bool = False) -> Path:
    """Write a built-in scenario as SUMO files.

    Args:
        options: An instance of one of `BUILT_INS`, such as `Grid(rows=3)`.
        out: The output directory.
        overwrite: Whether to replace existing files in `out`.

    Returns:
        The path of the .sumocfg.

    Raises:
        InputError: `out` is not writable, or contains a scenario and `overwrite` is false.
    """
    with create_staging_directory() as staging_directory:
        processing = WRITERS[type(options)](options, staging_directory)
        file_names = write_config(staging_directory, options.seconds, processing)
        return publish_scenario(staging_directory, file_names, out, overwrite)


def get_built_in_path(name: str) -> Path:
    """Return the cached .sumocfg of a built-in with default options, building it on first use."""
    if name not in BUILT_INS:
        raise InputError(f"{name!r} is not a built-in scenario: choose from {', '.join(BUILT_INS)}")
    directory = get_cache_directory("built-ins", hash_package_sources(), name)
    if not (directory / CONFIG_FILE).exists():
        # Concurrent processes write identical bytes, and each file is written atomically.
        build(BUILT_INS[name](), directory, overwrite=True)
    return directory / CONFIG_FILE
