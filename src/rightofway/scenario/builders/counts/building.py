"""Builds a scenario from a file of turning-movement counts."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from rightofway.errors import InputError
from rightofway.scenario.builders.counts import fit, traffic
from rightofway.scenario.builders.counts.crossroads import JunctionDesign
from rightofway.scenario.builders.counts.matching import Edges, JunctionMatcher, read_network
from rightofway.scenario.builders.counts.programs import (
    NetworkFiles,
    copy_programs,
    resolve_network_files,
)
from rightofway.scenario.builders.counts.reading import CountSurvey, read_survey
from rightofway.scenario.builders.counts.traffic import MatchedMovement
from rightofway.scenario.builders.counts.window import (
    CountWindow,
    MovementCounts,
    choose_junctions,
    choose_window,
    compute_peak_flows_veh_h,
)
from rightofway.scenario.builders.options import Counts
from rightofway.scenario.builders.output_files import (
    BuildResult,
    check_output_directory,
    create_staging_directory,
    publish_scenario,
)
from rightofway.scenario.sumo_files import NETWORK_FILE, ROUTES_FILE, write_config


def build_counts(
    source: Path, out: Path, options: Counts | None = None, overwrite: bool = False
) -> BuildResult:
    """Write a scenario that reproduces turning-movement counts, and its fit as geh.csv.

    Args:
        source: The CSV, .xlsx or .xls file of counts.
        out: The output directory.
        options: The junction, time window and network to use, by default `Counts()`.
        overwrite: Whether to replace existing files in `out`.

    Returns:
        The path of the .sumocfg, and the build report.

    Raises:
        InputError: `source` is invalid or does not match the network, or `out` cannot be used.
    """
    options = options or Counts()
    sources, network_files = [source], None
    if options.network:
        network_files = resolve_network_files(options.network, options.additional_files)
        sources += [options.network, network_files.network, *network_files.additional_files]
    check_output_directory(out, (NETWORK_FILE, ROUTES_FILE, fit.GEH_FILE), overwrite, sources)
    survey = read_survey(source, options.sheet, options.encoding)
    report = list(survey.notes)
    junctions = choose_junctions(survey, options, report)
    window = choose_window(survey, junctions, options, report)
    with create_staging_directory() as staging_directory:
        builder = _CountsBuilder(survey, window, options, staging_directory, report)
        if network_files:
            movements = builder.build_on_network(network_files, junctions)
        else:
            movements = builder.build_on_new_junction(junctions[0])
        file_names = write_config(staging_directory, window.duration_s)
        fits = fit.measure_fit(staging_directory, movements, window.duration_s, source)
        fit.write_geh_table(staging_directory, fits)
        config = publish_scenario(staging_directory, [*file_names, fit.GEH_FILE], out, overwrite)
    return BuildResult(config, report + fit.describe_fit(fits))


@dataclass(frozen=True)
class _CountsBuilder:
    """Writes the network and routes into `draft_directory`, and appends to `report`."""

    survey: CountSurvey
    window: CountWindow
    options: Counts
    draft_directory: Path
    report: list[str]

    def build_on_new_junction(self, junction: str) -> list[MatchedMovement]:
        peaks_veh_h = compute_peak_flows_veh_h(self.survey, junction)
        design = JunctionDesign(peaks_veh_h, self.options.left_hand, self.options.speed_km_h / 3.6)
        paths: dict[str, Edges] = {
            movement: design.get_movement_edges(movement) for movement in design.lanes
        }
        movements = self._match_movements(
            lambda movement_count: paths, "at a junction of four arms"
        )
        flows_veh_h: Counter[str] = Counter()
        for movement_count, _ in movements:
            flows_veh_h[movement_count.flow.movement] += math.ceil(
                sum(movement_count.counts) * 3600 / self.window.duration_s
            )
        self.report.extend(design.write_network(self.draft_directory, flows_veh_h))
        traffic.write_trips(
            self.draft_directory,
            traffic.create_counted_trips(movements, self.window, self.options.seed),
        )
        return movements

    def build_on_network(self, files: NetworkFiles, junctions: list[str]) -> list[MatchedMovement]:
        network = files.network
        net = read_network(network, self.draft_directory)
        self.report.extend(copy_programs(files.additional_files, self.window, self.draft_directory))
        matcher = JunctionMatcher(net, network)
        matched = matcher.match_junctions(self.survey, junctions, self.options.match)
        self.report.extend(f"Matched {name!r} to {node_id!r}." for name, node_id in matched.items())
        paths = cache(matcher.find_movement_paths)
        movements = self._match_movements(
            lambda movement_count: paths(
                matched[movement_count.junction], movement_count.flow.vehicle_class
            ),
            f"in {network.name}",
        )
        counted_nodes = {node for node_id in matched.values() for node in matcher.nodes[node_id]}
        trips = traffic.sample_trips(
            movements,
            self.window,
            self.options.seed,
            net,
            counted_nodes,
            self.draft_directory,
            self.survey.path,
        )
        traffic.write_trips(self.draft_directory, trips)
        return movements

    def _match_movements(
        self, get_paths: Callable[[MovementCounts], dict[str, Edges]], location: str
    ) -> list[MatchedMovement]:
        movements = []
        for movement_count in self.window.movement_counts:
            paths, (movement, vehicle_class) = get_paths(movement_count), movement_count.flow
            junction, total = movement_count.junction, sum(movement_count.counts)
            description = f"{movement} at {junction!r} ({total:,} {vehicle_class})"
            if movement in paths:
                movements.append(MatchedMovement(movement_count, paths[movement]))
            elif self.options.skip_missing_turns:
                self.report.append(
                    f"Not used: {description}, since there is no such turn {location}."
                )
            else:
                raise self.survey.create_row_error(
                    movement_count.row,
                    f"it counts {description}, but there is no such turn {location}, only "
                    f"{' '.join(paths) or 'none'}; --skip-missing-turns leaves such counts out",
                )
        if not movements:
            raise InputError(f"{self.survey.path}: none of its counted turns exists {location}")
        return movements
