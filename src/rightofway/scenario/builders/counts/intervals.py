"""Converts one junction's rows to intervals of equal length."""

from typing import NamedTuple

from rightofway.scenario.builders.counts.cells import (
    MINUTES_PER_DAY,
    MINUTES_PER_HOUR,
    format_clock_time,
)
from rightofway.scenario.builders.counts.reading import (
    DEFAULT_JUNCTION_NAME,
    CountRecord,
    CountSurvey,
    StatedRate,
)
from rightofway.scenario.builders.counts.timeline import infer_length_min, resolve_meridiems

IntervalStart = tuple[str, int]  # a date, and minutes after its midnight


class CountIntervals(NamedTuple):
    length_min: int
    is_assumed: bool  # the file does not determine `length_min`
    records: dict[IntervalStart, CountRecord]

    def compute_totals(self, interval_count: int) -> dict[IntervalStart, int]:
        """Return the vehicle total of each run of `interval_count` intervals, by its start."""
        runs: dict[IntervalStart, list[int]] = {}  # running totals, shared along a run
        totals = {}
        for (date, minute), record in sorted(self.records.items()):
            run = runs[date, minute] = runs.get((date, minute - self.length_min), [0])
            run.append(run[-1] + sum(filter(None, record.counts)))
            if len(run) > interval_count:
                totals[date, minute - (interval_count - 1) * self.length_min] = (
                    run[-1] - run[-1 - interval_count]
                )
        return totals


def build_intervals(survey: CountSurvey, junction: str) -> CountIntervals:
    records = resolve_meridiems(survey, survey.junctions[junction])
    length_min = infer_length_min(survey, records)
    intervals = CountIntervals(length_min or MINUTES_PER_HOUR, not length_min, {})
    for record in records:
        date, minute = record.timestamp.date, record.timestamp.begin_min
        start = (
            date,
            (minute - (intervals.length_min if survey.has_end_times else 0)) % MINUTES_PER_DAY,
        )
        existing = intervals.records.setdefault(start, record)
        if existing is not record:
            cause = (
                f"at {format_clock_time(minute)} again"
                if survey.is_timed
                else "again, with no Time column"
            )
            cause = f"it counts {junction!r} {cause}, after row {existing.row}"
            if junction == DEFAULT_JUNCTION_NAME:
                cause += "; if it is another, name each in an Intersection column"
            raise survey.create_row_error(record.row, cause)
    if survey.rate and survey.rate.unit.period_min != intervals.length_min:
        return _convert_rates(survey, survey.rate, intervals)
    return intervals


def _convert_rates(
    survey: CountSurvey, rate: StatedRate, intervals: CountIntervals
) -> CountIntervals:
    """Convert rates to counts per interval. Rounding is cumulative, so totals are preserved."""
    if not rate.covers_all_flows:
        raise survey.create_row_error(
            rate.row,
            f"it mentions {rate.unit.text!r}, but the intervals last {intervals.length_min} "
            "minutes; if the values are rates, put the unit in every movement's heading, as in "
            "'NBT (veh/h)', and otherwise remove it",
        )
    period_min, records = rate.unit.period_min, {}
    remainders = [period_min // 2] * len(survey.flows)
    for start, record in sorted(intervals.records.items()):
        counts = list(record.counts)
        for index, value in enumerate(record.counts):
            if value is not None:
                counts[index], remainders[index] = divmod(
                    value * intervals.length_min + remainders[index], period_min
                )
        records[start] = record._replace(counts=tuple(counts))
    return intervals._replace(records=records)
