"""Resolves and validates the times of one junction's rows, and infers their interval length."""

from collections import Counter
from itertools import pairwise
from typing import NamedTuple

from rightofway.scenario.builders.counts.cells import (
    MINUTES_PER_DAY,
    MINUTES_PER_HALF_DAY,
    MINUTES_PER_HOUR,
    TimeInterval,
    format_clock_time,
)
from rightofway.scenario.builders.counts.reading import CountRecord, CountSurvey


class _Step(NamedTuple):
    """Two rows of one date that are consecutive in time."""

    previous: CountRecord
    record: CountRecord
    length_min: int

    def describe(self) -> str:
        previous_time, time = (
            format_clock_time(item.timestamp.begin_min) for item in (self.previous, self.record)
        )
        return (
            f"{time} is {self.length_min} minutes after {previous_time} in row {self.previous.row}"
        )


def resolve_meridiems(survey: CountSurvey, records: list[CountRecord]) -> list[CountRecord]:
    """Return `records` on a 24-hour clock, where only some of their times have AM or PM."""
    if not any(record.timestamp.has_meridiem for record in records):
        _check_24_hour_clock(survey, records)
        return records
    timestamps = [record.timestamp for record in records]
    forward = list(pairwise(range(len(records))))
    for neighbor, index in (*forward, *((second, first) for first, second in forward[::-1])):
        timestamps[index] = _infer_meridiem(timestamps[index], timestamps[neighbor])
    for record, timestamp in zip(records, timestamps, strict=True):
        if timestamp.is_half_day_ambiguous:
            time = format_clock_time(timestamp.begin_min)
            raise survey.create_row_error(
                record.row, f"{time} has no AM or PM, unlike other rows; add it"
            )
    return [
        record._replace(timestamp=timestamp)
        for record, timestamp in zip(records, timestamps, strict=True)
    ]


def _infer_meridiem(timestamp: TimeInterval, neighbor: TimeInterval) -> TimeInterval:
    """Resolve an ambiguous `timestamp` to the half of the day within an hour of `neighbor`."""
    if timestamp.is_half_day_ambiguous and not neighbor.is_half_day_ambiguous:
        for shift_min in (0, MINUTES_PER_HALF_DAY):
            begin_min = (timestamp.begin_min + shift_min) % MINUTES_PER_DAY
            if _is_within_hour(begin_min, neighbor.begin_min):
                end_min = None if timestamp.end_min is None else timestamp.end_min + shift_min
                return TimeInterval(timestamp.date, begin_min, end_min, has_meridiem=True)
    return timestamp


def _is_within_hour(first_min: int, second_min: int) -> bool:
    difference_min = (first_min - second_min) % MINUTES_PER_DAY
    return min(difference_min, MINUTES_PER_DAY - difference_min) <= MINUTES_PER_HOUR


def _check_24_hour_clock(survey: CountSurvey, records: list[CountRecord]) -> None:
    """Reject 12-hour times without AM or PM, which would be read as counts at night."""
    if all(record.timestamp.begin_min < 13 * MINUTES_PER_HOUR for record in records):
        for previous, record in pairwise(records):
            hours = [item.timestamp.begin_min // MINUTES_PER_HOUR for item in (previous, record)]
            if hours == [12, 1] and previous.timestamp.date == record.timestamp.date:
                raise survey.create_row_error(
                    record.row, "1 o'clock follows 12: add AM and PM, or write 13:00"
                )


def infer_length_min(survey: CountSurvey, records: list[CountRecord]) -> int | None:
    """Infer the interval length from end times, the title, or the most common step.

    Raises:
        InputError: A row's time is inconsistent with that length.
    """
    steps = _list_steps(records)
    if span_min := _find_common_span_min(survey, records):
        for step in steps:
            if step.length_min < span_min:
                cause = f"{step.describe()}, so their {span_min}-minute intervals overlap"
                raise survey.create_row_error(step.record.row, cause)
        return span_min
    # Rows that are more than an hour apart belong to separate survey periods.
    steps = [step for step in steps if step.length_min <= MINUTES_PER_HOUR]
    if not steps:
        return survey.stated_min
    length_min = survey.stated_min or _find_common_step_min(survey, steps)
    _check_steps(survey, steps, length_min)
    if length_min < MINUTES_PER_HOUR:
        _check_isolated_rows(survey, records, steps, length_min)
    return length_min


def _list_steps(records: list[CountRecord]) -> list[_Step]:
    ordered = sorted(
        records, key=lambda record: (record.timestamp.date, record.timestamp.begin_min)
    )
    return [
        _Step(previous, record, length_min)
        for previous, record in pairwise(ordered)
        if previous.timestamp.date == record.timestamp.date
        and (length_min := record.timestamp.begin_min - previous.timestamp.begin_min)
    ]


def _find_common_span_min(survey: CountSurvey, records: list[CountRecord]) -> int | None:
    """Return the length of the intervals that have an end time, if any."""
    span_by_row = {}
    for row, timestamp, _ in records:
        if timestamp.end_min is not None:
            span_min = (timestamp.end_min - timestamp.begin_min) % MINUTES_PER_DAY
            # An end time such as 07:14 is inclusive.
            span_by_row[row] = span_min + 1 if span_min % 5 == 4 else span_min or MINUTES_PER_DAY
    if not span_by_row:
        return None
    common_min = Counter(span_by_row.values()).most_common(1)[0][0]
    for row, span_min in span_by_row.items():
        if span_min != common_min:
            cause = f"its interval lasts {span_min} minutes, but others last {common_min}"
            raise survey.create_row_error(row, cause)
    return common_min


def _find_common_step_min(survey: CountSurvey, steps: list[_Step]) -> int:
    """Return the length of most `steps`, which must divide an hour."""
    frequencies = Counter(step.length_min for step in steps)
    common_min = max(sorted(frequencies), key=frequencies.__getitem__)
    other_count = len(steps) - frequencies[common_min]
    is_one_row_missing = other_count == frequencies[2 * common_min] == 1
    is_regular = frequencies[common_min] > other_count or is_one_row_missing
    if not is_regular or MINUTES_PER_HOUR % common_min:
        step = min(steps, key=lambda step: step.length_min)
        raise survey.create_row_error(
            step.record.row,
            f"{step.describe()}, and the rows have no regular step that divides an hour; "
            "correct the times, or write intervals such as 07:00-07:15",
        )
    return common_min


def _check_steps(survey: CountSurvey, steps: list[_Step], length_min: int) -> None:
    """Reject a step that is not a multiple of `length_min`, and hourly rows among shorter ones."""
    hourly_rows = set()
    for step in steps:
        is_hourly = length_min < step.length_min == MINUTES_PER_HOUR
        if step.length_min % length_min or (is_hourly and step.previous.row in hourly_rows):
            cause = f"{step.describe()}, but the intervals last {length_min} minutes"
            raise survey.create_row_error(step.record.row, cause)
        if is_hourly:
            hourly_rows.add(step.record.row)


def _check_isolated_rows(
    survey: CountSurvey, records: list[CountRecord], steps: list[_Step], length_min: int
) -> None:
    """Reject a row with no other within an hour, since its time or date is probably mistyped."""
    linked_starts = {
        (record.timestamp.date, record.timestamp.begin_min)
        for step in steps
        for record in (step.previous, step.record)
    }
    minutes = {record.timestamp.begin_min for record in records}
    for row, (date, minute, *_), _ in records:
        is_linked_over_midnight = (
            minute < length_min and minute + MINUTES_PER_DAY - length_min in minutes
        ) or minute + length_min - MINUTES_PER_DAY in minutes
        if (date, minute) not in linked_starts and not is_linked_over_midnight:
            start = format_clock_time(minute) + (f" on {date!r}" if date else "")
            raise survey.create_row_error(
                row,
                f"no other {length_min}-minute interval is within an hour of {start}; "
                "correct the row or remove it",
            )
