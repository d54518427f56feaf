"""The ramp report's table and charts, built from recorded trajectories."""

from collections import Counter
from typing import Any

import numpy as np

from rightofway.engine.trajectory import Trajectories
from rightofway.jit.records import NONE, Array
from rightofway.scenario.motorways import find_motorways
from rightofway.tasks.base.report_sections import (
    ChartGroup,
    Column,
    ReportSections,
    ReportTable,
    round_metric,
)
from rightofway.tasks.base.traffic_flow_charts import (
    Carriageway,
    create_time_chart,
    create_time_series,
)
from rightofway.tasks.ramps.runtime.meter_system import STORAGE, MeterSystem

_MAX_CHARTED_METERS = 6
_QUEUE_SPEED_M_S = 5.0  # a metered queue moves slowly, and rarely stands
_RATE_PERIOD_S, _QUEUE_PERIOD_S, _MIN_REPORTED_RISE_S = 120.0, 30.0, 5.0


def build_report_sections(
    meters: MeterSystem, trajectories_by_name: dict[str, Trajectories]
) -> ReportSections:
    motorways = find_motorways(meters.network, meters.programs)
    merges = {ramp.merge_edge for ramp in motorways.ramps if ramp.meter in meters.names}
    edges = max(
        motorways.carriageways, key=lambda carriageway: len(merges.intersection(carriageway))
    )
    sample_meters = {
        name: _assign_samples_to_meters(meters, trajectories)
        for name, trajectories in trajectories_by_name.items()
    }
    rows, charts = [], []
    for index, meter in enumerate(meters.names):
        rates, queues = [], []
        for name, trajectories in trajectories_by_name.items():
            is_stored = sample_meters[name] == index
            is_queued = is_stored & (trajectories.samples["speed_m_s"] < _QUEUE_SPEED_M_S)
            is_released = is_stored & ~np.roll(is_stored | trajectories.is_segment_start, -1)
            rates.append(
                create_time_series(
                    name, trajectories, is_released * 3600 / trajectories.frame_s, _RATE_PERIOD_S
                )
            )
            queues.append(create_time_series(name, trajectories, is_queued, _QUEUE_PERIOD_S))
            row = {"meter": meter, "limit_veh": int(meters.tables.meters["limit_veh"][index])}
            rows.append(
                row
                | {"controller": name}
                | _compute_meter_metrics(trajectories, is_stored, is_queued, is_released)
            )
        max_veh = max(
            meters.tables.meters["limit_veh"][index], *(max(series.y) for series in queues)
        )
        queue = create_time_chart(f"Queue at {meter}", "Queue (veh)", queues)
        charts += [
            create_time_chart(f"Rate at {meter}", "Released (veh/h)", rates),
            queue._replace(y=queue.y._replace(span=(0, max_veh))),
        ]
    table = ReportTable(
        "meters",
        "Meters",
        "Delay is the time lost on the ramp before the meter, and in waiting to get onto it.",
        [Column("meter", "Meter"), Column("limit_veh", "Room (veh)", ".0f")],
        [
            Column("released_veh_h", "Released (veh/h)", ",.0f"),
            Column("delay_s", "Delay (s)", ".1f"),
            Column("queue_95_veh", "95% queue (veh)", ".0f"),
        ],
        rows,
        _describe_delay_rises(rows),
    )
    note = f"At the first {_MAX_CHARTED_METERS} meters." * (len(meters.names) > _MAX_CHARTED_METERS)
    rate_charts = ChartGroup("Rates and queues", note, charts[: 2 * _MAX_CHARTED_METERS])
    return ReportSections(
        [table],
        [*Carriageway(meters.network, edges).build_chart_groups(trajectories_by_name), rate_charts],
    )


def _assign_samples_to_meters(meters: MeterSystem, trajectories: Trajectories) -> Array:
    """Return, for each sample, the meter in whose storage it lies, or NONE."""
    lanes, heads = meters.tables.lanes, meters.tables.heads
    lane_to_meter = np.where(lanes["role"] == STORAGE, heads["meter"][lanes["head"]], NONE)
    return np.append(lane_to_meter, NONE)[trajectories.samples["lane"]]


def _compute_meter_metrics(
    trajectories: Trajectories, is_stored: Array, is_queued: Array, is_released: Array
) -> dict[str, float]:
    samples = trajectories.samples
    time_loss_s = np.where(
        trajectories.is_segment_start,
        trajectories.road_users["depart_delay_s"][samples["body"]],
        np.diff(samples["loss_s"], prepend=0),
    )
    queues = np.bincount(samples["frame"][is_queued], minlength=len(trajectories.aspects))
    return {
        "released_veh_h": round_metric(is_released.sum() * 3600 / trajectories.duration_s),
        "delay_s": round_metric(
            time_loss_s[is_stored].sum() / max(len(np.unique(samples["body"][is_stored])), 1)
        ),
        "queue_95_veh": round_metric(np.percentile(queues, 95)),
    }


def _describe_delay_rises(rows: list[dict[str, Any]]) -> str:
    plan_delays_s, rises = dict[str, float](), Counter[str]()
    for row in rows:
        rises[row["meter"]] = row["delay_s"] - plan_delays_s.setdefault(
            row["meter"], row["delay_s"]
        )
    if not (
        large_rises := [item for item in rises.most_common() if item[1] > _MIN_REPORTED_RISE_S]
    ):
        return f"no ramp's delay rises by more than {_MIN_REPORTED_RISE_S:g} s."
    (meter, rise_s), *_ = large_rises
    return (
        f"drivers wait longer on {len(large_rises)} of {len(plan_delays_s)} ramps. The largest "
        f"rise is at {meter}, from {plan_delays_s[meter]:.1f} s to "
        f"{plan_delays_s[meter] + rise_s:.1f} s."
    )
