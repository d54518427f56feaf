"""Classifies the columns of a count sheet by their headings."""

import re
from typing import NamedTuple

from rightofway.scenario.builders.counts.units import RateUnit, find_rate_unit, remove_rate_units

ARM_BY_DIRECTION = {
    "NB": "S",
    "EB": "W",
    "SB": "N",
    "WB": "E",
}  # the approach arm of each travel direction
TURNS = "LTRU"
MOVEMENTS = [direction + turn for direction in ARM_BY_DIRECTION for turn in TURNS]

_TURNS = {"L": "l|lt|left", "T": "t|th|thru|through|straight|ahead", "R": "r|rt|right", "U": "u|ut"}
_TURN = re.compile("|".join(_TURNS.values()), re.IGNORECASE)
_CLASSES = {
    "passenger": "cars?|lights?|veh|vehicles?",
    "truck": "trucks?|heavy|hgv",
    "bus": "bus|buses",
}
_SIDE = "n|e|s|w|north|east|south|west"
_DIRECTION = (
    rf"(?P<bound>{_SIDE})(?:b|bound)|(?P<diagonal>(?:n|s|north|south)(?:e|w|east|west))(?:b|bound)?"
)
_ORIGIN = rf"from(?P<from>{_SIDE})|(?P<arm>{_SIDE})(?:appr|approach|arm|leg)"
_CLASS = "|".join(_CLASSES.values())
_MOVEMENT = re.compile(
    rf"(?:{_DIRECTION}|{_ORIGIN})(?P<kind>{_CLASS})?(?P<turn>{'|'.join(_TURNS.values())})"
    rf"(?:turns?)?(?P<second>2)?(?P<kind_after>{_CLASS})?"
)
_LOCATION = "intersection|junction|location|site|node|int"
# The heading patterns of each label, most specific first.
_LABELS = {
    "junction": (f"({_LOCATION})name", _LOCATION, f"({_LOCATION})(id|no|number)", "name", "id"),
    "begin": (
        "(time|interval|period)?(start|begin)(s|ing|ning)?(time)?",
        "(date)?time(stamp|ofday|period|interval)?",
        "interval|period|from",
    ),
    "end": ("(time|interval|period)?end(s|ing)?(time)?", "to"),
    "date": ("(count|survey|start)?date", "day"),
}


class FlowKey(NamedTuple):
    movement: str  # such as NBL
    vehicle_class: str


class Columns(NamedTuple):
    headings: list[str]
    flows: dict[int, FlowKey]  # by column
    labels: dict[str, int]  # the columns of the junction, begin, end and date
    rate_units: dict[int, RateUnit]  # by column, for movements whose heading has one

    def list_unused_columns(self) -> list[int]:
        used = {*self.flows, *self.labels.values()}
        return [column for column in range(len(self.headings)) if column not in used]


def parse_header(cells: list[str], above: list[list[str]]) -> Columns | None:
    """Return the columns if `cells` names movements, alone or under a row of directions."""
    for upper_row in ([], *above[::-1]):
        upper_row = (upper_row + [""] * len(cells))[: len(cells)]
        headings, flows, rate_units, group = [], {}, {}, ""
        for column, (upper_cell, cell) in enumerate(zip(upper_row, cells, strict=True)):
            # A merged cell has its text in the first column, perhaps with the street's name.
            group = upper_cell or group
            match = re.search(rf"\b({_SIDE})bound\b", group, re.IGNORECASE)
            heading = f"{match[0] if match else group} {cell}".strip()
            if (cell or upper_cell) and (flow := _parse_flow_key(heading)):
                flows[column] = flow
                if rate_unit := find_rate_unit(cell) or find_rate_unit(group):
                    rate_units[column] = rate_unit
            is_grouped = column in flows or _TURN.fullmatch(cell)
            headings.append(heading if is_grouped else cell or upper_cell)
        if flows:
            return Columns(headings, flows, _find_label_columns(headings), rate_units)
    return None


def parse_title_labels(title_rows: list[list[str]]) -> dict[str, str]:
    """Return the values, by label, of title rows that have only a heading and its value."""
    pairs = [cells for row in title_rows if len(cells := list(filter(None, row))) == 2]
    indexes = _find_label_columns([heading for heading, _ in pairs])
    return {label: pairs[index][1] for label, index in indexes.items()}


def _normalize_heading(heading: str) -> str:
    """Return the lowercase letters and digits of `heading`, without its unit."""
    text = remove_rate_units(heading).lower()
    return re.sub(r"[(\[](veh\w*(/interval)?|hh:?mm|local)[)\]]|[\W_]", "", text)


def _parse_flow_key(heading: str) -> FlowKey | None:
    match = _MOVEMENT.fullmatch(_normalize_heading(heading))
    if not match:
        return None
    if match["diagonal"]:
        direction = re.sub("orth|outh|ast|est", "", match["diagonal"]).upper()
    elif match["bound"]:
        direction = match["bound"][0].upper() + "B"
    else:
        arm = (match["from"] or match["arm"])[0].upper()
        direction = next(name for name in ARM_BY_DIRECTION if ARM_BY_DIRECTION[name] == arm)
    class_word = match["kind"] or match["kind_after"] or "car"
    return FlowKey(
        direction + _find_canonical_name(match["turn"], _TURNS) + (match["second"] or ""),
        _find_canonical_name(class_word, _CLASSES),
    )


def _find_canonical_name(word: str, spellings: dict[str, str]) -> str:
    return next(name for name, pattern in spellings.items() if re.fullmatch(pattern, word))


def _find_label_columns(headings: list[str]) -> dict[str, int]:
    keys, labels = [_normalize_heading(heading) for heading in headings], {}
    for label, patterns in _LABELS.items():
        columns = [
            column
            for pattern in patterns
            for column, key in enumerate(keys)
            if re.fullmatch(pattern, key)
        ]
        if columns:
            labels[label] = columns[0]
    return labels
