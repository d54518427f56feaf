"""`rightofway build`: one subcommand for each scenario builder."""

import sys
from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Parameter

from rightofway.scenario import builders
from rightofway.scenario.builders import BuildResult, Counts, OpenDrive, Osm

Flat = Parameter(name="*")  # makes each field of a dataclass parameter a top-level option

build = App(
    name="build", help="Write SUMO files for a built-in, a map or traffic counts.", sort_key=4
)


def _add_builder(name: str, options_class: Any) -> None:
    defaults = options_class()

    def run_builder(
        *, out: Path, overwrite: bool = False, options: Annotated[options_class, Flat] = defaults
    ) -> None:
        print(f"Wrote {builders.build(options, out, overwrite)}.")

    run_builder.__doc__ = f"""{options_class.__doc__.splitlines()[0]}

    Args:
        out: Directory for scenario.sumocfg and the files that it names.
        overwrite: Replace files that are already there.
    """
    build.command(run_builder, name=name)


for _name, _options_class in builders.BUILT_INS.items():
    _add_builder(_name, _options_class)


@build.command(name="osm")
def run_build_osm(
    file: Path,
    /,
    *,
    out: Path,
    overwrite: bool = False,
    options: Annotated[Osm | None, Flat] = None,
) -> None:
    """The streets and signals of an OpenStreetMap extract, with random trips.

    Args:
        file: An .osm file, plain or gzipped.
        out: Directory for scenario.sumocfg and the files that it names.
        overwrite: Replace files that are already there.
    """
    from rightofway.cli.display import ProgressBars

    with ProgressBars() as progress:
        result = builders.build_osm(file, out, options, overwrite, progress.update_progress)
    _print_build_result(result)


@build.command(name="opendrive")
def run_build_opendrive(
    file: Path,
    /,
    *,
    out: Path,
    overwrite: bool = False,
    options: Annotated[OpenDrive | None, Flat] = None,
) -> None:
    """The roads and signals of an OpenDRIVE map, with traffic for an ambulance to get through.

    Args:
        file: An .xodr file, plain or gzipped, such as one of CARLA's towns.
        out: Directory for scenario.sumocfg and the files that it names.
        overwrite: Replace files that are already there.
    """
    _print_build_result(builders.build_opendrive(file, out, options, overwrite))


@build.command(name="counts")
def run_build_counts(
    file: Path,
    /,
    *,
    out: Path,
    overwrite: bool = False,
    options: Annotated[Counts | None, Flat] = None,
) -> None:
    """Traffic from turning-movement counts, at a junction built to fit or on your network.

    Args:
        file: A CSV, .xlsx or .xls file with a column for each movement, such as NBL, NBT and NBR.
        out: Directory for scenario.sumocfg, the files that it names, and geh.csv.
        overwrite: Replace files that are already there.
    """
    _print_build_result(builders.build_counts(file, out, options, overwrite))


@build.command(name="meters")
def run_build_meters(scenario: Path, /, *, out: Path, overwrite: bool = False) -> None:
    """Your scenario, with a ramp meter on each on-ramp that has none.

    Args:
        scenario: A .sumocfg.
        out: Directory for scenario.sumocfg and the files that it names.
        overwrite: Replace files that are already there.
    """
    from rightofway.scenario.metering import build_meters

    _print_build_result(build_meters(scenario, out, overwrite))


def _print_build_result(result: BuildResult) -> None:
    text = "\n".join([*result.report, f"Wrote {result.config}."])
    encoding = sys.stdout.encoding or "utf-8"  # may not cover the characters of a street name
    print(text.encode(encoding, "backslashreplace").decode(encoding))
