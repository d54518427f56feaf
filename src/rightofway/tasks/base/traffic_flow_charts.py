"""Speed contours, fundamental diagrams and trajectories along one road."""

from collections import Counter
from itertools import pairwise

import numpy as np

from rightofway.engine.trajectory import Trajectories
from rightofway.jit.records import NONE, Array
from rightofway.scenario.network import ROAD, Network
from rightofway.tasks.base.report_sections import (
    KM_H_PER_M_S,
    Axis,
    Chart,
    ChartGroup,
    Series,
    insert_line_breaks,
)

_CONTOUR_CELLS, _MIN_CELL_M = (60, 120), 20.0  # along the road, and in time
_DIAGRAM_CELL_M, _DIAGRAM_CELL_S, _MAX_DIAGRAM_CELLS = 250.0, 30.0, (20, 90)
_TRACED_S, _MAX_TRACES, _MAX_TRACED_SAMPLES = 240.0, 80, 20_000
_TIME_AXIS_TITLE = "Time (min)"


class Carriageway:
    """A sequence of edges, with distances measured along it."""

    def __init__(self, network: Network, edges: list[int]) -> None:
        lanes, links = network.lanes, network.links
        self._starts_m = np.full(len(lanes) + 1, np.nan)  # the last is for a lane of NONE
        self._ends_m, self._lane_m = [0.0], [0.0]
        for edge, next_edge in pairwise([*edges, NONE]):
            edge_lanes = range(*network.edges[["first_lane", "end_lane"]][edge])
            self._starts_m[edge_lanes] = self._ends_m[-1]
            end_m = line_m = self._ends_m[-1] + lanes["length_m"][edge_lanes[0]]
            for link in (link for lane in edge_lanes for link in network.get_links_from(lane)):
                if lanes["edge"][links["to_lane"][link]] == next_edge:
                    end_m = line_m
                    for lane in network.get_internal_lanes(link):
                        self._starts_m[lane], end_m = end_m, end_m + lanes["length_m"][lane]
            self._lane_m.append(self._lane_m[-1] + len(edge_lanes) * (end_m - self._ends_m[-1]))
            self._ends_m.append(end_m)
        self.length_m = self._ends_m[-1]

    def build_chart_groups(
        self, trajectories_by_controller: dict[str, Trajectories]
    ) -> list[ChartGroup]:
        distances_m = {
            name: self._starts_m[trajectories.samples["lane"]] + trajectories.samples["position_m"]
            for name, trajectories in trajectories_by_controller.items()
        }
        road = Axis("Distance along the road (m)", (0, self.length_m))
        contours = {
            name: self._build_speed_contours(trajectories, distances_m[name])
            for name, trajectories in trajectories_by_controller.items()
        }
        dots = [
            self._build_fundamental_diagram(name, trajectories, distances_m[name])
            for name, trajectories in trajectories_by_controller.items()
        ]
        begin_s = _find_slowest_window_s(plan := next(iter(trajectories_by_controller.values())))
        traces = {
            name: _build_traces(trajectories, distances_m[name], begin_s, self.length_m)
            for name, trajectories in trajectories_by_controller.items()
        }
        window = Axis("Time (s)", (begin_s, min(begin_s + _TRACED_S, plan.duration_s)))
        diagram = Chart("", Axis("Density (veh/km/lane)"), Axis("Flow (veh/h/lane)"), dots)
        return [
            ChartGroup(
                "Speed contours",
                "Traffic moves up the chart. A dark band that leans to the left is a jam "
                "travelling upstream.",
                [
                    Chart(name, Axis(_TIME_AXIS_TITLE), road, [series])
                    for name, series in contours.items()
                ],
            ),
            ChartGroup(
                "Flow against density",
                "Each dot is one stretch of the road for a short time, by Edie's definitions.",
                [diagram],
            ),
            ChartGroup(
                "Trajectories",
                "When the plan's traffic is slowest. A line is a vehicle, and a flat one is "
                "standing. Dense traffic is thinned.",
                [Chart(name, window, road, [series]) for name, series in traces.items()],
            ),
        ]

    def _aggregate_cells(
        self, trajectories: Trajectories, distances_m: Array, counts: tuple[int, int]
    ) -> tuple[Array, ...]:
        """Return the cell bounds in space and time, and each cell's total time and distance."""
        cell_bounds_m = np.linspace(0, self.length_m, max(counts[0], 1) + 1)
        times_s = np.linspace(0, trajectories.duration_s, max(counts[1], 1) + 1)
        is_on_road = np.isfinite(distances_m)
        coordinates = (
            distances_m[is_on_road],
            trajectories.times_s[is_on_road] - trajectories.frame_s / 2,
        )
        spent_s, driven_m = (
            np.histogram2d(*coordinates, (cell_bounds_m, times_s), weights=weights)[0]
            * trajectories.frame_s
            for weights in (None, trajectories.samples["speed_m_s"][is_on_road])
        )
        return cell_bounds_m, times_s, spent_s, driven_m

    def _build_speed_contours(self, trajectories: Trajectories, distances_m: Array) -> Series:
        max_counts = int(self.length_m / _MIN_CELL_M), len(trajectories.aspects)
        counts = min(max_counts[0], _CONTOUR_CELLS[0]), min(max_counts[1], _CONTOUR_CELLS[1])
        cell_bounds_m, times_s, spent_s, driven_m = self._aggregate_cells(
            trajectories, distances_m, counts
        )
        speeds = KM_H_PER_M_S * driven_m / np.where(spent_s > 0, spent_s, np.nan)
        return Series("speeds", times_s / 60, cell_bounds_m, z=speeds)

    def _build_fundamental_diagram(
        self, name: str, trajectories: Trajectories, distances_m: Array
    ) -> Series:
        counts = (
            min(int(self.length_m / _DIAGRAM_CELL_M), _MAX_DIAGRAM_CELLS[0]),
            min(int(trajectories.duration_s / _DIAGRAM_CELL_S), _MAX_DIAGRAM_CELLS[1]),
        )
        cell_bounds_m, times_s, spent_s, driven_m = self._aggregate_cells(
            trajectories, distances_m, counts
        )
        areas = np.outer(
            np.diff(np.interp(cell_bounds_m, self._ends_m, self._lane_m)), np.diff(times_s)
        )
        is_occupied = spent_s > 0
        return Series(
            "dots",
            (1000 * spent_s / areas)[is_occupied],
            (3600 * driven_m / areas)[is_occupied],
            name,
        )


def find_busiest_road(network: Network, trajectories: Trajectories) -> list[int]:
    """Return the busiest edge, extended in both directions along the most frequent turns."""
    samples = trajectories.samples[["body", "lane"]][trajectories.samples["lane"] != NONE]
    samples = samples[network.lanes["kind"][samples["lane"]] == ROAD]
    edges = network.lanes["edge"][samples["lane"]]
    turns = np.flatnonzero((np.diff(samples["body"]) == 0) & (np.diff(edges) != 0))
    counts = Counter(zip(edges[turns].tolist(), edges[turns + 1].tolist(), strict=True))
    ranked = [pair for pair, _ in counts.most_common()[::-1]]  # in a dict, the most frequent wins
    road = [int(np.bincount(edges, minlength=1).argmax())]
    for successors in (dict(ranked), {after: before for before, after in ranked}):
        while successors.get(road[-1], road[0]) not in road:
            road.append(successors[road[-1]])
        road.reverse()
    return road


def _find_slowest_window_s(trajectories: Trajectories) -> float:
    """Return the start time of the window of `_TRACED_S` with the largest speed deficit."""
    windows = (trajectories.times_s // _TRACED_S).astype(int)
    speeds = trajectories.samples["speed_m_s"]
    speed_deficits = np.bincount(windows, speeds.max(initial=0) - speeds, 1)
    return max(
        min(float(speed_deficits.argmax()) * _TRACED_S, trajectories.duration_s - _TRACED_S), 0.0
    )


def _build_traces(
    trajectories: Trajectories, distances_m: Array, begin_s: float, length_m: float
) -> Series:
    times_s, road_users = trajectories.times_s, trajectories.samples["body"]
    is_visible = np.isfinite(distances_m) & (times_s >= begin_s) & (times_s <= begin_s + _TRACED_S)
    stride = (
        int(
            trajectories.samples["speed_m_s"][is_visible].sum()
            * trajectories.frame_s
            / length_m
            / _MAX_TRACES
        )
        + 1
    )
    stride = max(stride, int(is_visible.sum()) // _MAX_TRACED_SAMPLES + 1)
    rows = np.flatnonzero(is_visible & (road_users % stride == 0))
    is_new_lap = np.diff(distances_m[rows], prepend=0) < -_MIN_CELL_M
    starts = trajectories.is_segment_start[rows] | (np.diff(rows, prepend=NONE) != 1) | is_new_lap
    return Series(
        "traces",
        insert_line_breaks(times_s[rows], starts),
        insert_line_breaks(distances_m[rows], starts),
    )


def create_time_series(
    name: str, trajectories: Trajectories, values: Array, period_s: float = 60.0
) -> Series:
    """Sum `values`, one for each sample, by frame, and return a line of the mean in each period."""
    frames = max(round(period_s / trajectories.frame_s), 1)
    counts = np.bincount(np.arange(len(trajectories.aspects)) // frames)
    totals = np.bincount(trajectories.samples["frame"] // frames, values, len(counts))
    minutes = (counts.cumsum() - counts / 2) * trajectories.frame_s / 60
    return Series("line", minutes, totals / counts, name)


def create_time_chart(title: str, axis_title: str, lines: list[Series]) -> Chart:
    return Chart(title, Axis(_TIME_AXIS_TITLE), Axis(axis_title), lines)
