"""Builds a scenario from an OpenStreetMap extract."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rightofway.scenario.builders.options import Osm
from rightofway.scenario.builders.osm.streets import write_osm_network
from rightofway.scenario.builders.osm.trips import HOUR_S, TripGenerator
from rightofway.scenario.builders.output_files import (
    BuildResult,
    check_output_directory,
    create_staging_directory,
    publish_scenario,
)
from rightofway.scenario.sumo_files import (
    CONFIG_FILE,
    NETWORK_FILE,
    ROUTES_FILE,
    write_config,
)

ATTRIBUTION = (
    "Map data (c) OpenStreetMap contributors, under the Open Database License (ODbL): "
    "https://www.openstreetmap.org/copyright"
)
DEMAND_MARGIN = 1.25  # the default demand must not jam at this scale, to allow for other seeds
DEMAND_REDUCTION_FACTOR = 0.75
MAX_TRIALS = 6

ProgressCallback = Callable[[str, float], None]


def build_osm(
    source: Path,
    out: Path,
    options: Osm | None = None,
    overwrite: bool = False,
    on_progress: ProgressCallback | None = None,
) -> BuildResult:
    """Write a scenario with the streets of an OpenStreetMap extract and random trips.

    Args:
        source: The OSM XML file, optionally gzipped.
        out: The output directory.
        options: The demand and signal settings, by default `Osm()`.
        overwrite: Whether to replace existing files in `out`.
        on_progress: Called with each stage's description, and 0 at its start or 1 at its end.

    Returns:
        The path of the .sumocfg, and the build report.

    Raises:
        InputError: `source` is invalid, too large or has no usable signal, or `out` cannot be used.
    """
    options = options or Osm()
    check_output_directory(out, (NETWORK_FILE, ROUTES_FILE), overwrite, [source])
    report: list[str] = []
    with create_staging_directory() as staging_directory:
        with _report_stage(on_progress, "Converting the map"):
            streets = write_osm_network(source, options, staging_directory, report)
        generator = TripGenerator(source, options, streets, staging_directory)
        report += _write_demand(generator, options, on_progress)
        file_names = write_config(staging_directory, options.seconds)
        for name in (NETWORK_FILE, CONFIG_FILE):
            _add_attribution(staging_directory / name)
        return BuildResult(
            publish_scenario(staging_directory, file_names, out, overwrite), [*report, ATTRIBUTION]
        )


@contextmanager
def _report_stage(on_progress: ProgressCallback | None, description: str) -> Iterator[None]:
    if on_progress:
        on_progress(description, 0.0)
    yield
    if on_progress:
        on_progress(description, 1.0)


def _write_demand(
    generator: TripGenerator, options: Osm, on_progress: ProgressCallback | None
) -> list[str]:
    vehicles_h = options.vehicles_h or _find_uncongested_veh_h(generator, on_progress)
    with _report_stage(on_progress, f"Routing {vehicles_h:,.0f} veh/h"):
        trip_counts = generator.write_routes(vehicles_h, options.seconds)
    with _report_stage(on_progress, "Checking the scenario in SUMO"):
        trial = generator.run_trial(min(options.seconds, HOUR_S))
    counts_text = ", ".join(f"{count:,} {kind}" for kind, count in trip_counts.items())
    outcome = f"the delay is {trial.delay_s:.1f} s a vehicle."
    if trial.is_jammed:
        outcome = "TRAFFIC JAMS. Lower --vehicles-h, or correct the network in netedit."
    return [
        f"Random trips, not real demand, at --vehicles-h {vehicles_h:.0f}: {counts_text}.",
        f"In SUMO under those plans, {outcome}",
    ]


def _find_uncongested_veh_h(
    generator: TripGenerator, on_progress: ProgressCallback | None
) -> float:
    """Reduce the estimated capacity until an hour at `DEMAND_MARGIN` times it does not jam."""
    with _report_stage(on_progress, "Searching for a demand (--vehicles-h skips this)"):
        vehicles_h = round(generator.estimate_capacity_veh_h())
    for trial_number in range(1, MAX_TRIALS + 1):
        description = f"Trial {trial_number} of at most {MAX_TRIALS}, at {vehicles_h:,} veh/h"
        with _report_stage(on_progress, description):
            generator.write_routes(vehicles_h, HOUR_S)
            trial = generator.run_trial(HOUR_S, DEMAND_MARGIN)
        if not trial.is_jammed:
            break
        vehicles_h = round(vehicles_h * DEMAND_REDUCTION_FACTOR)
    return vehicles_h


def _add_attribution(path: Path) -> None:
    """Insert `ATTRIBUTION` as a comment, which must follow any XML declaration."""
    content = path.read_bytes()
    offset = content.index(b"\n") + 1 if content.startswith(b"<?xml") else 0
    path.write_bytes(content[:offset] + f"<!-- {ATTRIBUTION} -->\n".encode() + content[offset:])
