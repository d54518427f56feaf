"""The report's table and charts of the recorded trips."""

import numpy as np

from rightofway.engine.trajectory import Trajectories
from rightofway.jit.records import Array, Table
from rightofway.scenario.network import ROAD, Network
from rightofway.tasks.base.report_sections import (
    KM_H_PER_M_S,
    Axis,
    Chart,
    ChartGroup,
    Column,
    ReportSections,
    ReportTable,
    Series,
    TrajectoriesByController,
    round_metric,
)

_MARGIN_M, _MAX_LANES = 40.0, 2000


def build_report_sections(
    network: Network, trajectories_by_controller: TrajectoriesByController
) -> ReportSections:
    rows, charts = [], []
    for recordings in zip(*trajectories_by_controller.values(), strict=False):
        title, route = recordings[0].title, np.asarray(recordings[0].route)
        ego_samples = {
            name: _get_ego_samples(recording)
            for name, recording in zip(trajectories_by_controller, recordings, strict=True)
        }
        label = {"trip": title, "route_m": round_metric(np.hypot(*np.diff(route, axis=0).T).sum())}
        for (name, samples), recording in zip(ego_samples.items(), recordings, strict=True):
            top_km_h = round_metric(KM_H_PER_M_S * samples["speed_m_s"].max())
            rows.append(
                label | {"controller": name, "outcome": recording.outcome, "top_km_h": top_km_h}
            )
        speeds = [
            Series("line", samples["odometer_m"], KM_H_PER_M_S * samples["speed_m_s"], name)
            for name, samples in ego_samples.items()
        ]
        charts += [
            _build_route_chart(f"{title}: route", network, route, ego_samples),
            Chart(f"{title}: speed", Axis("Along the route (m)"), Axis("Speed (km/h)"), speeds),
        ]
    table = ReportTable(
        "trips",
        "The first trips",
        "The results above cover all trips on all seeds.",
        [Column("trip", "Trip"), Column("route_m", "Route (m)", ".0f")],
        [Column("outcome", "Outcome"), Column("top_km_h", "Top speed (km/h)", ".0f")],
        rows,
    )
    note = "A trip has the same start and target under both drivers, but meets other traffic."
    return ReportSections([table], [ChartGroup("Routes and speed profiles", note, charts)])


def _get_ego_samples(recording: Trajectories) -> Table:
    return recording.samples[recording.samples["body"] == 0]


def _build_route_chart(
    title: str, network: Network, route: Array, ego_samples: dict[str, Table]
) -> Chart:
    lanes, low, high = network.lanes, route.min(0) - _MARGIN_M, route.max(0) + _MARGIN_M
    roads = np.flatnonzero(lanes["kind"] == ROAD)
    distances_m = np.hypot(*(network.points[lanes["first_point"][roads]] - (low + high) / 2).T)
    shapes = (network.get_lane_shape(lane) for lane in roads[np.argsort(distances_m)[:_MAX_LANES]])
    lane_points = np.vstack([part for shape in shapes for part in (shape, [np.nan, np.nan])])
    series = [
        Series("ground", lane_points[:, 0], lane_points[:, 1]),
        *(
            Series("line", samples["x"], samples["y"], name)
            for name, samples in ego_samples.items()
        ),
        Series("labels", route[[0, -1], 0], route[[0, -1], 1], texts=["start", "target"]),
    ]
    east, north = Axis("East (m)", (low[0], high[0])), Axis("North (m)", (low[1], high[1]))
    return Chart(title, east, north, series, is_map=True)
