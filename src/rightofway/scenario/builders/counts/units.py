"""Recognizes flow-rate units, such as veh/h, in the text of a count sheet."""

import re
from typing import NamedTuple

from rightofway.scenario.builders.counts.cells import MINUTES_PER_DAY, MINUTES_PER_HOUR

_RATE_UNIT = re.compile(
    r"(?<![a-z])veh(?:icles?|s|\.)?[ _]?(?:/|per)?[ _]?(?P<multiple>[1-9]\d{0,2})?[ _-]?"
    r"(?P<unit>h(?:ou)?rs?|h|min(?:ute)?s?|day)(?![a-z])"
    r"|v(?:ph|/hr?)(?![a-z])|(?<![a-z])(?:per hour|hourly (?:flow )?rates?|flow rates?)(?![a-z])",
    re.IGNORECASE,
)
_MINUTES_BY_INITIAL = {"m": 1, "h": MINUTES_PER_HOUR, "d": MINUTES_PER_DAY}


class RateUnit(NamedTuple):
    text: str  # as the file writes it
    period_min: int  # 60 for veh/h


def find_rate_unit(text: str) -> RateUnit | None:
    """Return the rate unit in `text`, unless it belongs to a number, as in "1,200 veh/h"."""
    match = _RATE_UNIT.search(text)
    if not match or re.search(r"\d\d ?(vehicles )?$", text[: match.start()]):
        return None
    unit_min = _MINUTES_BY_INITIAL[(match["unit"] or "h")[0].lower()]
    return RateUnit(match[0], int(match["multiple"] or 1) * unit_min)


def remove_rate_units(text: str) -> str:
    return _RATE_UNIT.sub("", text)
