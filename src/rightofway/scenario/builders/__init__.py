"""Generates scenarios as SUMO files: the built-ins, and those from a map or from counts.

The command line imports this package for `--help`, so it must not import NumPy or sumolib.
"""

from rightofway.scenario.builders.counts.building import build_counts
from rightofway.scenario.builders.opendrive import build_opendrive
from rightofway.scenario.builders.options import Corridor, Counts, Grid, Junction, Osm
from rightofway.scenario.builders.osm.building import build_osm
from rightofway.scenario.builders.output_files import BuildResult
from rightofway.scenario.builders.registry import BUILT_INS, build, get_built_in_path
from rightofway.scenario.builders.road_options import Highway, Motorway, Ring
from rightofway.scenario.builders.town_options import OpenDrive, Town

__all__ = [
    "BUILT_INS",
    "BuildResult",
    "Corridor",
    "Counts",
    "Grid",
    "Highway",
    "Junction",
    "Motorway",
    "OpenDrive",
    "Osm",
    "Ring",
    "Town",
    "build",
    "build_counts",
    "build_opendrive",
    "build_osm",
    "get_built_in_path",
]
