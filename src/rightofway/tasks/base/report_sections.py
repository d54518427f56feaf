"""The tables, charts and files that a task adds to a report, independent of plotting libraries."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from rightofway.engine.trajectory import Trajectories
from rightofway.jit.records import Array
from rightofway.storage.schema import Schema

KM_H_PER_M_S = 3.6
TrajectoriesByController = Mapping[str, Sequence[Trajectories]]  # by controller, the plan first


class Column(NamedTuple):
    key: str  # in each row, and in the CSV
    heading: str
    format_spec: str = ""


@dataclass(frozen=True)
class ReportTable:
    """A table with one row per controller and label."""

    name: str
    title: str
    note: str
    labels: Sequence[Column]
    metric_columns: Sequence[Column]
    rows: list[dict[str, Any]]
    losers: str = ""  # the groups that are worse off; follows "On seed 101," in the verdict


TABLE_SCHEMA = Schema(
    ReportTable,
    "name",
    "title",
    "note",
    "labels",
    figures="metric_columns",
    rows="rows",
    losers="losers",
)


class Series(NamedTuple):
    """NaN breaks a line. The colour is that of the controller or the signal aspect in `name`."""

    kind: Literal["line", "traces", "aspect", "ground", "labels", "dots", "bars", "speeds"]
    x: Array | Sequence[Any]
    y: Array | Sequence[Any]
    name: str = ""
    z: Array | None = None  # [y, x] of speeds, in km/h
    error: Sequence[float] | None = None  # half-width of the error bars
    texts: Sequence[str] = ()  # of labels


class Axis(NamedTuple):
    title: str  # with its unit
    span: tuple[float, float] | None = None


class Chart(NamedTuple):
    title: str
    x: Axis
    y: Axis
    marks: Sequence[Series]
    is_map: bool = False


class ChartGroup(NamedTuple):
    title: str
    note: str
    charts: Sequence[Chart]


@dataclass(frozen=True)
class ReportSections:
    tables: Sequence[ReportTable] = ()
    chart_groups: Sequence[ChartGroup] = ()
    files: Mapping[str, Sequence[dict[str, Any]]] = field(default_factory=dict)  # rows of CSV


def truncate_to_shortest(trajectories: TrajectoriesByController) -> TrajectoriesByController:
    """If a recording was truncated, truncate all to its length, so that they are comparable."""
    frame_counts = [
        len(recording.aspects)
        for recordings in trajectories.values()
        for recording in recordings
        if recording.is_truncated
    ]
    if not frame_counts:
        return trajectories
    return {
        name: [recording.truncate_to(min(frame_counts)) for recording in recordings]
        for name, recordings in trajectories.items()
    }


def get_first_trajectories(trajectories: TrajectoriesByController) -> dict[str, Trajectories]:
    """Return each controller's first recording, for a task that has one per run."""
    return {name: recordings[0] for name, recordings in trajectories.items()}


def insert_line_breaks(values: Array, is_line_start: Array) -> Array:
    """Return `values` with NaN before each line start, so that one series draws many lines."""
    return np.insert(values.astype(float), np.flatnonzero(is_line_start)[1:], np.nan)


def round_metric(value: Any) -> float:
    return round(float(value), 3)
