"""A time-space diagram of the busiest corridor of signals."""

from collections import defaultdict
from statistics import median

import numpy as np

from rightofway.jit.records import NONE
from rightofway.tasks.base.report_sections import (
    Axis,
    Chart,
    ChartGroup,
    Series,
    insert_line_breaks,
)
from rightofway.tasks.signals.reporting.movements import (
    Passages,
    find_constant_runs,
    to_colour_codes,
)

_WINDOW_S, _MAX_SIGNALS, _MAX_SAMPLES = 300.0, 8, 15_000
_APPROACH_M, _EXIT_MARGIN_M, _MAX_SIGNAL_SPACING_M = 150.0, 40.0, 1000.0
_COLOUR_NAMES = {"G": "green", "y": "yellow", "r": "red"}


def build_time_space_charts(passages_by_controller: dict[str, Passages]) -> list[ChartGroup]:
    plan = next(iter(passages_by_controller.values()))
    if not (plan.movement_indices != NONE).any():
        return []
    stop_lines_m = _find_busiest_corridor(plan)
    begin_s = max(plan.trajectories.duration_s - _WINDOW_S, 0) / 2
    span_s = begin_s, min(begin_s + _WINDOW_S, plan.trajectories.duration_s)
    distance_axis = Axis("Distance (m)", (0, max(stop_lines_m.values()) + _EXIT_MARGIN_M))
    charts = [
        Chart(
            name,
            Axis("Time (s)", span_s),
            distance_axis,
            _build_series(name, passages, stop_lines_m, span_s),
        )
        for name, passages in passages_by_controller.items()
    ]
    movements = (plan.movements[index] for index in stop_lines_m)
    movement_names = ", ".join(f"{movement.signal} ({movement.name})" for movement in movements)
    note = (
        f"The busiest route through the signals, from the bottom: {movement_names}. Each line is "
        "a vehicle, and is flat while the vehicle is stopped. A thick bar is a red signal."
    )
    return [ChartGroup("Time-space diagram", note, charts)]


def _find_busiest_corridor(passages: Passages) -> dict[int, float]:
    """Return the stop-line position along the corridor of each of its movements."""
    movement_indices, movements = passages.movement_indices, passages.movements
    last_samples = passages.trajectories.samples[passages.last_samples]
    gaps_m = np.diff(last_samples["line_m"])
    is_consecutive = (
        (np.diff(last_samples["body"]) == 0)
        & (movement_indices[:-1] != NONE)
        & (movement_indices[1:] != NONE)
    )
    gaps_by_successor: dict[int, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for index in np.flatnonzero(
        is_consecutive & (gaps_m > 0) & (gaps_m < _MAX_SIGNAL_SPACING_M)
    ).tolist():
        gaps_by_successor[movement_indices[index]][movement_indices[index + 1]].append(
            float(gaps_m[index])
        )
    volumes = np.bincount(movement_indices[movement_indices != NONE])

    def extend_corridor(start: int) -> tuple[float, dict[int, float]]:
        stop_lines_m, score, last = {start: _APPROACH_M}, 1e-3 * volumes[start], start
        while len(stop_lines_m) < _MAX_SIGNALS:
            visited_signals = {movements[index].signal for index in stop_lines_m}
            successors = {
                successor: distances_m
                for successor, distances_m in gaps_by_successor[last].items()
                if movements[successor].signal not in visited_signals
            }
            if not successors:
                break
            best = max(successors, key=lambda index: len(successors[index]))
            stop_lines_m[best], last = stop_lines_m[last] + median(successors[best]), best
            score += len(successors[best])
        return score, stop_lines_m

    return max(
        map(extend_corridor, np.flatnonzero(volumes).tolist()), key=lambda result: result[0]
    )[1]


def _build_series(
    name: str, passages: Passages, stop_lines_m: dict[int, float], span_s: tuple[float, float]
) -> list[Series]:
    trajectories, movements = passages.trajectories, passages.movements
    line_positions_m, starts_m = np.full((2, len(movements) + 1), np.nan)
    bars: dict[str, list[tuple[float, float]]] = {colour: [] for colour in _COLOUR_NAMES.values()}
    start_m = 0.0
    for index, line_m in stop_lines_m.items():
        line_positions_m[index], starts_m[index], start_m = line_m, start_m, line_m
        colours = to_colour_codes(trajectories.aspects[:, movements[index].heads[0]])
        for first, end in zip(*find_constant_runs(colours), strict=True):
            from_s, to_s = first * trajectories.frame_s, end * trajectories.frame_s
            if to_s > span_s[0] and from_s < span_s[1]:
                bar = (from_s, line_m), (to_s, line_m), (np.nan, np.nan)
                bars[_COLOUR_NAMES[chr(colours[first])]] += bar
    movement_indices = passages.expand_to_samples(passages.movement_indices)
    positions_m = line_positions_m[movement_indices] - passages.to_line_m
    times_s = trajectories.times_s
    is_visible = (
        (positions_m >= starts_m[movement_indices])
        & (times_s >= span_s[0])
        & (times_s <= span_s[1])
    )
    rows = np.flatnonzero(
        is_visible & (trajectories.samples["body"] % (is_visible.sum() // _MAX_SAMPLES + 1) == 0)
    )
    is_jump = np.abs(np.diff(positions_m[rows], prepend=0)) > _EXIT_MARGIN_M
    starts = trajectories.is_segment_start[rows] | (np.diff(rows, prepend=NONE) != 1) | is_jump
    return [
        Series(
            "traces",
            insert_line_breaks(times_s[rows], starts),
            insert_line_breaks(positions_m[rows], starts),
            name,
        ),
        *(
            Series("aspect", [x for x, _ in points], [y for _, y in points], aspect)
            for aspect, points in bars.items()
        ),
    ]
