"""Selects the junctions and the time window: those in the options, or else the busiest."""

import math
import re
from collections import Counter
from typing import NamedTuple

from rightofway.errors import InputError
from rightofway.scenario.builders.counts.cells import (
    MINUTES_PER_DAY,
    MINUTES_PER_HOUR,
    format_clock_time,
    parse_date,
    parse_time,
)
from rightofway.scenario.builders.counts.columns import FlowKey
from rightofway.scenario.builders.counts.intervals import (
    CountIntervals,
    IntervalStart,
    build_intervals,
)
from rightofway.scenario.builders.counts.reading import CountRecord, CountSurvey
from rightofway.scenario.builders.options import Counts
from rightofway.scenario.builders.sources import MAX_TRIPS, format_names, sanitize_text

MAX_JUNCTIONS = 500


class MovementCounts(NamedTuple):
    """The counts of one vehicle class on one movement."""

    junction: str
    flow: FlowKey
    counts: list[int]  # by interval
    row: int  # the first row with a nonzero count


class CountWindow(NamedTuple):
    interval_s: int
    duration_s: int
    begin_s: int  # after midnight
    movement_counts: list[MovementCounts]  # only those with a nonzero count


def find_junction(survey: CountSurvey, query: str) -> str:
    normalized = sanitize_text(query).casefold()
    matches = [name for name in survey.junctions if name.casefold() == normalized]
    if not matches and not normalized.isdigit():  # "1" must not match "12"
        starts_word = re.compile(rf"(?<!\w){re.escape(normalized)}").search
        matches = [name for name in survey.junctions if starts_word(name.casefold())]
    if len(matches) != 1:
        cause = "several junctions match" if matches else "no junction matches"
        raise InputError(
            f"{survey.path}: {cause} {query!r}; choose from "
            f"{format_names(matches or survey.junctions)}"
        )
    return matches[0]


def choose_junctions(survey: CountSurvey, options: Counts, report: list[str]) -> list[str]:
    selected = list(dict.fromkeys(find_junction(survey, name) for name in options.junction))
    if not selected and (options.network or len(survey.junctions) == 1):
        selected = list(survey.junctions)
    elif not selected:
        selected = [max(survey.junctions, key=lambda name: _count_vehicles(survey.junctions[name]))]
        report.append("Took the junction with the most vehicles; --junction chooses another.")
    if len(selected) > MAX_JUNCTIONS:
        raise InputError(
            f"{survey.path}: more than the limit of {MAX_JUNCTIONS} junctions; "
            "choose with --junction"
        )
    report.append(f"Counts of {format_names(selected)}.")
    if unused := [name for name in survey.junctions if name not in selected]:
        report.append(f"Not used: the junctions {format_names(unused)}.")
    return selected


def _count_vehicles(records: list[CountRecord]) -> int:
    return sum(sum(filter(None, record.counts)) for record in records)


def choose_window(
    survey: CountSurvey, junctions: list[str], options: Counts, report: list[str]
) -> CountWindow:
    series = {name: build_intervals(survey, name) for name in junctions}
    length_min = _get_common_length_min(survey, series)
    if any(intervals.is_assumed for intervals in series.values()):
        report.append("The file gives no length of interval, so each row is read as one hour.")
    if survey.rate and survey.rate.unit.period_min != length_min:
        report.append(
            f"Converted the rates in {survey.rate.unit.text!r} to {length_min}-minute counts."
        )
    series = _filter_by_date(survey, series, options.date, report)
    (date, begin_min), interval_count = _find_peak_span(survey, list(series.values()), options)
    if survey.is_timed:
        end_min = begin_min + interval_count * length_min
        span = f"{format_clock_time(begin_min)} to {format_clock_time(end_min)}"
        span += f" on {date}" if date else ""
        if options.begin is None and options.end is None:
            peak = (
                "peak hour"
                if interval_count * length_min == MINUTES_PER_HOUR
                else "busiest unbroken counts"
            )
            report.append(f"Took the {peak}, {span}; --begin and --end choose another time.")
        else:
            report.append(
                f"Took {span}{', the busiest day then' if date and not options.date else ''}."
            )
    movement_counts: list[MovementCounts] = []
    for name, intervals in series.items():
        records = [
            intervals.records[date, begin_min + step * length_min] for step in range(interval_count)
        ]
        movement_counts += _collect_movement_counts(survey, name, records, report)
    vehicle_count = sum(sum(movement_count.counts) for movement_count in movement_counts)
    if not 0 < vehicle_count <= MAX_TRIPS:
        raise InputError(
            f"{survey.path}: {vehicle_count:,} vehicles are counted from "
            f"{format_clock_time(begin_min)}; "
            f"a scenario needs 1 to {MAX_TRIPS:,}"
        )
    return CountWindow(
        60 * length_min, 60 * length_min * interval_count, 60 * begin_min, movement_counts
    )


def _get_common_length_min(survey: CountSurvey, series: dict[str, CountIntervals]) -> int:
    junction_by_length = {intervals.length_min: name for name, intervals in series.items()}
    if len(junction_by_length) > 1:
        lengths_text = ", ".join(
            f"{length_min} minutes at {name!r} (row {survey.junctions[name][0].row})"
            for length_min, name in junction_by_length.items()
        )
        raise InputError(
            f"{survey.path}: intervals differ: {lengths_text}; check the names and times"
        )
    return next(iter(junction_by_length))


def _filter_by_date(
    survey: CountSurvey, series: dict[str, CountIntervals], date: str | None, report: list[str]
) -> dict[str, CountIntervals]:
    """Filter by `date`. Without one, merge the dates if each junction has only a single day."""
    days = {
        name: list(dict.fromkeys(day for day, _ in intervals.records))
        for name, intervals in series.items()
    }
    if date is not None:
        target_date = parse_date(date)
        for name in series:
            if target_date not in days[name]:
                known_dates = format_names(filter(None, days[name])) or "none"
                raise InputError(
                    f"{survey.path}: no counts of {name!r} on {date!r}; its dates: {known_dates}"
                )
        return {
            name: intervals._replace(
                records={
                    start: record
                    for start, record in intervals.records.items()
                    if start[0] == target_date
                }
            )
            for name, intervals in series.items()
        }
    all_days = sorted(set().union(*days.values()))
    if len(all_days) == 1 or any(len(dates) > 1 for dates in days.values()):
        return series
    report.append(f"The junctions were counted on different days: {format_names(all_days)}.")
    return {
        name: intervals._replace(
            records={("", start[1]): record for start, record in intervals.records.items()}
        )
        for name, intervals in series.items()
    }


def _find_peak_span(
    survey: CountSurvey, series: list[CountIntervals], options: Counts
) -> tuple[IntervalStart, int]:
    """Return the busiest start that `options` allow, and the number of intervals."""
    length_min = series[0].length_min
    begin_min = _parse_time_option("begin", options.begin)
    end_min = _parse_time_option("end", options.end)
    interval_count = max(MINUTES_PER_HOUR // length_min, 1)
    if not survey.is_timed and (begin_min, end_min) != (None, None):
        raise InputError(f"{survey.path}: it has no Time column for --begin and --end to choose by")
    if end_min is not None:
        end_min = end_min or MINUTES_PER_DAY
        begin_min = (
            max(end_min - interval_count * length_min, 0) if begin_min is None else begin_min
        )
        interval_count, remainder_min = divmod(end_min - begin_min, length_min)
        if interval_count < 1 or remainder_min:
            raise InputError(
                f"{survey.path}: --end must follow --begin on the same day, "
                f"by a whole number of its {length_min}-minute intervals"
            )
    # Without --begin, fall back to shorter windows if the survey is under an hour.
    for candidate_count in range(interval_count, 0, -1) if begin_min is None else [interval_count]:
        totals = [intervals.compute_totals(candidate_count) for intervals in series]
        starts = [
            start
            for start in totals[0]
            if begin_min in (None, start[1]) and all(start in total for total in totals)
        ]
        if starts:
            return max(
                starts, key=lambda start: sum(total[start] for total in totals)
            ), candidate_count
    if begin_min is None:
        raise InputError(f"{survey.path}: the junctions were never all counted at the same time")
    counted = set.intersection(
        *({minute for _, minute in intervals.records} for intervals in series)
    )
    required_starts = range(begin_min, begin_min + interval_count * length_min, length_min)
    missing_min = next((minute for minute in required_starts if minute not in counted), begin_min)
    raise InputError(
        f"{survey.path}: no unbroken counts from {format_clock_time(begin_min)} to "
        f"{format_clock_time(required_starts.stop)}: "
        f"a {length_min}-minute interval that starts at {format_clock_time(missing_min)} is missing"
    )


def _parse_time_option(option: str, text: str | None) -> int | None:
    if text is None:
        return None
    timestamp = parse_time(f"{text}:00" if text.isdigit() and len(text) <= 2 else text)
    if timestamp is None or timestamp.date or timestamp.end_min is not None:
        raise InputError(f"{option} is {text!r}: it must be a time of day, such as 16:30")
    return timestamp.begin_min


def _collect_movement_counts(
    survey: CountSurvey, junction: str, records: list[CountRecord], report: list[str]
) -> list[MovementCounts]:
    movement_counts, gaps, missing = [], list[str](), list[str]()
    for index, flow in enumerate(survey.flows):
        counts = [record.counts[index] for record in records]
        valid_counts = [count for count in counts if count is not None]
        if len(valid_counts) < len(counts):
            (gaps if valid_counts else missing).append(flow.movement)
        if any(valid_counts):
            mean = round(sum(valid_counts) / len(valid_counts))
            row = next(record.row for record in records if record.counts[index])
            movement_counts.append(
                MovementCounts(
                    junction, flow, [mean if count is None else count for count in counts], row
                )
            )
    if gaps:
        report.append(
            f"Gaps at {junction!r}, filled with the movement's mean: {format_names(gaps)}."
        )
    if missing:
        report.append(
            f"Missing throughout at {junction!r}, so given no traffic: {format_names(missing)}."
        )
    return movement_counts


def compute_peak_flows_veh_h(survey: CountSurvey, junction: str) -> Counter[str]:
    """Return each movement's flow in its peak hour, over the whole file."""
    series = build_intervals(survey, junction)
    interval_count = max(MINUTES_PER_HOUR // series.length_min, 1)
    peaks: Counter[str] = Counter()
    for date, minute in series.records:
        starts = ((date, minute + step * series.length_min) for step in range(interval_count))
        records = [series.records[start] for start in starts if start in series.records]
        counts: Counter[str] = Counter()
        for record in records:
            for flow, count in zip(survey.flows, record.counts, strict=True):
                counts[flow.movement] += count or 0
        # Extrapolate a partial hour only if the whole survey is shorter than an hour.
        span_min = min(interval_count, len(series.records)) * series.length_min
        peaks |= Counter(
            {name: math.ceil(count * MINUTES_PER_HOUR / span_min) for name, count in counts.items()}
        )
    return peaks
