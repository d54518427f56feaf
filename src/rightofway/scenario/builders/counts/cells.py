"""Parses counts, times and dates in the formats that survey files use."""

import datetime
import re
from functools import lru_cache
from typing import NamedTuple

MINUTES_PER_HOUR = 60
MINUTES_PER_HALF_DAY = 12 * MINUTES_PER_HOUR
MINUTES_PER_DAY = 24 * MINUTES_PER_HOUR
MAX_COUNT = 100_000

_CLOCK = r"(\d{1,2})(?:[:.h]?(\d\d)(?:[:.](\d\d)(?:\.\d+)?)?)? ?(?:([ap])\.? ?m?\.?|h|hrs|uhr)?"
_DATE = (
    r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d{1,2}[- ][a-z]{3,9}[- ]\d{2,4}|[a-z]{3,9} \d{1,2},? \d{4}"
)
_TIMESTAMP = re.compile(
    rf"({_DATE})(?:t|,? )(.+?)(?:(?<=:\d\d) ?(?:z|utc|(?<=:\d\d:\d\d)[+-][\d:]+))?"
)
_TIME_RANGE = re.compile(rf"{_CLOCK}(?: ?(?:-|\u2013|to) ?{_CLOCK})?")


class TimeInterval(NamedTuple):
    date: str  # empty where none is given
    begin_min: int  # after midnight
    end_min: int | None
    has_meridiem: bool = False  # the text has AM or PM

    @property
    def is_half_day_ambiguous(self) -> bool:
        """Whether `begin_min` is also a valid time on a 12-hour clock with no AM or PM."""
        return not self.has_meridiem and 1 <= self.begin_min // MINUTES_PER_HOUR <= 12


@lru_cache(maxsize=4096)
def parse_count(text: str, separator: str = "") -> int | None:
    """Parse a count: 0 if blank or a dash, None if missing. Raise `ValueError` if invalid."""
    text = strip_quotes(text).lower()
    if text in ("", "-", "\u2013", "\u2014"):
        return 0
    if text in ("*", "na", "n/a", "#n/a", "nan", "null"):
        return None
    if re.fullmatch(r"[-\u2212] ?[\d.,]+|\([\d.,]+\)", text):
        raise ValueError("a count cannot be negative")
    # In a comma-separated file, a comma inside a number is not a decimal separator.
    group_separators = "[ ',]" if separator == "," else "[ ']"
    if re.fullmatch(rf"[1-9]\d{{0,2}}({group_separators}\d{{3}})+(\.0+)?", text):
        text = re.sub(group_separators, "", text)
    elif re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", text):
        raise ValueError("it could be thousands or a fraction; write it with digits only")
    if re.fullmatch(r"\d(\.\d+)?e\+?0?\d", text):
        text = f"{float(text):f}"
    integer_match = re.fullmatch(r"\+?(\d{1,20})(?:[.,]0+)?", text)
    if not integer_match or int(integer_match[1]) > MAX_COUNT:
        raise ValueError(
            f"a count is a whole number up to {MAX_COUNT:,}, blank for 0 or * if missing"
        )
    return int(integer_match[1])


@lru_cache(maxsize=4096)
def parse_time(text: str) -> TimeInterval | None:
    """Parse a time such as 7:15, 0715 or 7:15 AM, with an optional date and end time."""
    text, date = strip_quotes(text).lower(), ""
    if timestamp := _TIMESTAMP.fullmatch(text):
        date, text = parse_date(timestamp[1]), timestamp[2]
    span = _TIME_RANGE.fullmatch(text.zfill(4) if text.isdigit() else text)
    if not span:
        return None
    begin = _parse_clock(date, *span.group(1, 2, 3, 4))
    if not begin or not span[5]:
        return begin
    end = _parse_clock(date, *span.group(5, 6, 7, 8))
    return join_times(begin, end) if end else None


def _parse_clock(
    date: str, hour: str, minute: str | None, second: str | None, meridiem: str | None
) -> TimeInterval | None:
    """Return the time rounded to the minute, or None if a field is out of range."""
    hours, minutes, seconds = int(hour), int(minute or 0), int(second or 0)
    if meridiem and hours <= 12:
        hours = hours % 12 + (12 if meridiem == "p" else 0)
    total_min = MINUTES_PER_HOUR * hours + minutes + (seconds >= 30)
    if max(minutes, seconds) >= 60 or total_min > MINUTES_PER_DAY:
        return None
    return TimeInterval(date, total_min, None, bool(meridiem))


def join_times(begin: TimeInterval, end: TimeInterval) -> TimeInterval:
    """Return the interval from `begin` to `end`. AM or PM on either one determines the other."""
    begin_min, end_min = begin.begin_min, end.begin_min
    length_min = (end_min - begin_min) % MINUTES_PER_HALF_DAY or MINUTES_PER_HALF_DAY
    if end.has_meridiem and begin.is_half_day_ambiguous:
        begin_min = (end_min - length_min) % MINUTES_PER_DAY
    elif begin.has_meridiem and end.is_half_day_ambiguous:
        end_min = (begin_min + length_min) % MINUTES_PER_DAY
    return TimeInterval(begin.date, begin_min, end_min, begin.has_meridiem or end.has_meridiem)


def parse_date(text: str) -> str:
    """Normalize a date. It is only compared, so the order of day and month is irrelevant."""
    day = re.sub(r"[ t]0?0:00(:00)?$", "", strip_quotes(text).lower())
    if re.fullmatch(r"[3-6]\d{4}(\.0+)?", day):  # a spreadsheet serial date
        return str(datetime.date(1899, 12, 30) + datetime.timedelta(float(day)))
    return re.sub(r"\b\d\b", r"0\g<0>", day)


def strip_quotes(text: str) -> str:
    """Remove the quoting that makes a spreadsheet preserve leading zeros."""
    return text[2:-1] if text.startswith('="') and text.endswith('"') else text.removeprefix("'")


def format_clock_time(minutes: int) -> str:
    return f"{minutes // 60:02}:{minutes % 60:02}"
