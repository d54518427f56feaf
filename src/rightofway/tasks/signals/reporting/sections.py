"""The signal task's report tables and charts, by junction and by movement."""

from bisect import bisect_left
from collections import defaultdict
from typing import Any

import numpy as np

from rightofway.engine.trajectory import Trajectories
from rightofway.jit.records import Array
from rightofway.scenario.loader import Scenario
from rightofway.tasks.base.report_sections import (
    Axis,
    Chart,
    ChartGroup,
    Column,
    ReportSections,
    ReportTable,
    Series,
    round_metric,
)
from rightofway.tasks.signals.reporting.event_log import EventLogBuilder
from rightofway.tasks.signals.reporting.movements import (
    MAX_APPROACH_LENGTH_M,
    Passages,
    find_constant_runs,
    find_movements,
    to_colour_codes,
)
from rightofway.tasks.signals.reporting.time_space import build_time_space_charts

_LOS_LIMITS_S = 10, 20, 35, 55, 80  # maximum delay of each level of service from A to E
_MIN_COMPARED_VEHICLES = 10  # with fewer, the mean delay is too noisy to compare
_GREEN_BINS_S = np.append(np.arange(0, 95, 5), np.inf)
_JUNCTION, _MOVEMENT = Column("junction", "Junction"), Column("movement", "Movement")
_FROM_EDGE = Column("from_edge", "From edge")
_DELAY_COLUMNS = (
    Column("vehicles", "Vehicles", ",.0f"),
    Column("delay_s", "Delay (s)", ".1f"),
    Column("los", "LOS"),
)
TableRows = list[dict[str, Any]]


def get_level_of_service(delay_s: float) -> str:
    return "ABCDEF"[bisect_left(_LOS_LIMITS_S, delay_s)]


def build_report_sections(
    scenario: Scenario, trajectories_by_controller: dict[str, Trajectories]
) -> ReportSections:
    network = scenario.network
    movements = find_movements(network, scenario.programs)
    passages_by_controller = {
        name: Passages(trajectories, movements)
        for name, trajectories in trajectories_by_controller.items()
    }
    measurements = {
        name: (*passages.compute_delays(), passages.compute_queue_p95_m())
        for name, passages in passages_by_controller.items()
    }
    used_movements = np.flatnonzero(
        sum(vehicle_counts for vehicle_counts, *_ in measurements.values())
    ).tolist()
    rows = TableRows()
    green_rows = TableRows()
    green_times_s = {name: [np.zeros(0)] for name in passages_by_controller}
    for index in used_movements:
        movement = movements[index]
        edges = [network.edge_ids[edge] for edge in movement.edges]
        label = {"junction": movement.signal, "movement": movement.name}
        label |= {"from_edge": edges[0], "to_edge": edges[1]}
        for name, (vehicle_counts, total_delay_s, queues_m) in measurements.items():
            queue = {
                "storage_m": round_metric(movement.storage_m),
                "queue_95_m": round_metric(queues_m[index]),
            }
            queue["storage_share"] = round_metric(queues_m[index] / movement.storage_m)
            row = label | {"controller": name}
            rows.append(
                row | _compute_delay_fields(vehicle_counts[index], total_delay_s[index]) | queue
            )
            greens_s, reds_s = _measure_greens_and_reds_s(
                trajectories_by_controller[name], movement.heads[0]
            )
            green_rows.append(row | _compute_green_fields(greens_s, reds_s))
            green_times_s[name].append(greens_s)
    tables = [
        _build_junction_table(rows),
        _build_movement_table(rows),
        _build_green_table(green_rows),
    ]
    files = EventLogBuilder(scenario, movements).build_files(passages_by_controller)
    return ReportSections(
        tables,
        [*build_time_space_charts(passages_by_controller), _build_green_histogram(green_times_s)],
        files,
    )


def _compute_delay_fields(vehicle_count: int, total_delay_s: float) -> dict[str, Any]:
    if not vehicle_count:
        return {"vehicles": 0}
    delay_s = round_metric(total_delay_s / vehicle_count)
    return {
        "vehicles": int(vehicle_count),
        "delay_s": delay_s,
        "los": get_level_of_service(delay_s),
    }


def _build_junction_table(movement_rows: TableRows) -> ReportTable:
    groups = defaultdict(list)
    for row in movement_rows:
        groups[row["junction"], row["controller"]].append(row)
    rows = [
        {"junction": junction, "controller": name}
        | _compute_delay_fields(
            sum(row["vehicles"] for row in group),
            sum(row["vehicles"] * row.get("delay_s", 0) for row in group),
        )
        | {key: max(row[key] for row in group) for key in ("queue_95_m", "storage_share")}
        for (junction, name), group in groups.items()
    ]
    limits = ", ".join(
        f"{level} up to {limit_s}" for level, limit_s in zip("ABCDE", _LOS_LIMITS_S, strict=True)
    )
    return ReportTable(
        "junctions",
        "By junction",
        f"Delay is the time lost in the junction and on the {MAX_APPROACH_LENGTH_M:g} m before "
        "it, or since the "
        f"upstream signal. Level of service (LOS) by delay in seconds: {limits}, and F above. "
        "Queues are those of the worst movement.",
        [_JUNCTION],
        [*_DELAY_COLUMNS, Column("queue_95_m", "95% queue (m)", ".0f"), _STORAGE_SHARE],
        rows,
    )


_STORAGE_SHARE = Column("storage_share", "Queue / storage", ".0%")


def _build_movement_table(rows: TableRows) -> ReportTable:
    return ReportTable(
        "movements",
        "By movement",
        "The queue is the 95th percentile of each minute's furthest back of queue. Storage runs "
        "back to the upstream signal or the start of the turning bay, up to "
        f"{MAX_APPROACH_LENGTH_M:g} m. "
        "Vehicles that never entered the network count only in the network-wide results.",
        [_JUNCTION, _MOVEMENT, _FROM_EDGE, Column("storage_m", "Storage (m)", ".0f")],
        [*_DELAY_COLUMNS, Column("queue_95_m", "95% queue (m)", ".0f"), _STORAGE_SHARE],
        rows,
        _describe_los_regressions(rows),
    )


def _describe_los_regressions(rows: TableRows) -> str:
    pairs = defaultdict(list)
    for row in (row for row in rows if row["vehicles"] >= _MIN_COMPARED_VEHICLES):
        pairs[row["junction"], row["from_edge"], row["to_edge"]].append(row)
    compared = [pair for pair in pairs.values() if len(pair) == 2]
    scope = f"{len(compared)} movements with {_MIN_COMPARED_VEHICLES} vehicles or more"
    regressions = [(plan, other) for plan, other in compared if other["los"] > plan["los"]]
    if not regressions:
        return f"none of the {scope} drops a level of service." * bool(compared)
    plan, candidate = max(regressions, key=lambda pair: pair[1]["delay_s"] - pair[0]["delay_s"])
    return (
        f"the level of service drops for {len(regressions)} of the {scope}. "
        "The largest rise in delay is "
        f"for {candidate['movement']} at {candidate['junction']}, from {plan['delay_s']:.1f} s "
        f"({plan['los']}) to {candidate['delay_s']:.1f} s ({candidate['los']})."
    )


def _measure_greens_and_reds_s(trajectories: Trajectories, head: int) -> tuple[Array, Array]:
    """Return the durations of the greens and reds of `head`. Truncated greens are excluded."""
    colours = to_colour_codes(trajectories.aspects[:, head])
    starts, ends = find_constant_runs(colours)
    durations_s = (ends - starts) * trajectories.frame_s
    is_complete = (starts > 0) & (ends < len(colours))
    is_green, is_red = colours[starts] == ord("G"), colours[starts] == ord("r")
    return durations_s[is_complete & is_green], durations_s[is_red]


def _compute_green_fields(greens_s: Array, reds_s: Array) -> dict[str, float]:
    fields = {"greens": len(greens_s), "longest_red_s": round_metric(reds_s.max(initial=0))}
    if not len(greens_s):
        return fields
    statistics = {"shortest": greens_s.min(), "mean": greens_s.mean(), "longest": greens_s.max()}
    return fields | {f"{name}_green_s": round_metric(value) for name, value in statistics.items()}


def _build_green_table(rows: TableRows) -> ReportTable:
    columns = [
        Column("greens", "Greens", ".0f"),
        Column("shortest_green_s", "Shortest (s)", ".0f"),
        Column("mean_green_s", "Mean (s)", ".1f"),
        Column("longest_green_s", "Longest (s)", ".0f"),
        Column("longest_red_s", "Longest red (s)", ".0f"),
    ]
    note = "Protected and permitted greens both count. A long red may have had no demand."
    return ReportTable(
        "greens", "Green times", note, [_JUNCTION, _MOVEMENT, _FROM_EDGE], columns, rows
    )


def _build_green_histogram(green_times_s: dict[str, list[Array]]) -> ChartGroup:
    bars = []
    for name, durations_s in green_times_s.items():
        counts = np.histogram(np.concatenate(durations_s), _GREEN_BINS_S)[0]
        shares = 100 * counts / max(int(counts.sum()), 1)
        bars.append(Series("bars", _GREEN_BINS_S[:-1] + 2.5, shares, name))
    chart = Chart("", Axis("Length of green (s)"), Axis("Share of greens (%)"), bars)
    return ChartGroup(
        "Distribution of green times", "All movements. The last bar is 90 s or more.", [chart]
    )
