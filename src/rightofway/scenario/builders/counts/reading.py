"""Reads and validates a file of turning-movement counts."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from rightofway.errors import InputError
from rightofway.scenario.builders.counts.cells import (
    TimeInterval,
    join_times,
    parse_count,
    parse_date,
    parse_time,
    strip_quotes,
)
from rightofway.scenario.builders.counts.columns import (
    Columns,
    FlowKey,
    parse_header,
    parse_title_labels,
)
from rightofway.scenario.builders.counts.sheets import MAX_HEADER_ROWS, Row, Sheet, open_sheets
from rightofway.scenario.builders.counts.units import RateUnit, find_rate_unit
from rightofway.scenario.builders.sources import format_names

DEFAULT_JUNCTION_NAME = "junction"

_SUMMARY = r"(grand |sub-?|hour(ly)? |daily )?(totals?|sum)|average|mean|phf"
_IS_SUMMARY = re.compile(rf"({_SUMMARY}):?", re.IGNORECASE).fullmatch
_HAS_SUMMARY = re.compile(rf"\b({_SUMMARY}|peak)\b|%", re.IGNORECASE).search


class CountRecord(NamedTuple):
    row: int
    timestamp: TimeInterval
    counts: tuple[int | None, ...]  # in the order of the survey's flows; None is missing


class StatedRate(NamedTuple):
    """A rate unit that the file mentions in `row`."""

    row: int
    unit: RateUnit
    covers_all_flows: bool  # every movement's column has this unit


@dataclass
class CountSurvey:
    path: Path
    flows: list[FlowKey]
    junctions: dict[str, list[CountRecord]] = field(default_factory=dict)
    stated_min: int | None = None  # the length of an interval, where the title gives it
    is_timed: bool = True
    has_end_times: bool = False  # the time column holds interval end times
    rate: StatedRate | None = None
    notes: list[str] = field(default_factory=list)

    def create_row_error(self, row: int, cause: str) -> InputError:
        return InputError(f"{self.path}, row {row}: {cause}")


def read_survey(
    path: Path, sheet_name: str | None = None, encoding: str = "utf-8-sig"
) -> CountSurvey:
    with open_sheets(path, encoding) as sheets:
        names = [sheet.name for sheet in sheets]
        if sheet_name is not None:
            sheets = [sheet for sheet in sheets if sheet.name.casefold() == sheet_name.casefold()]
            if not sheets:
                known_names = format_names(filter(None, names)) or "none"
                raise InputError(f"{path}: no sheet {sheet_name!r}; it has {known_names}")
        readers = [reader for sheet in sheets if (reader := _find_header(path, sheet))]
        if not readers:
            raise InputError(
                f"{path}: none of the first {MAX_HEADER_ROWS} rows is a header with a column for "
                "each movement, such as NBL, NBT, NBR or n_appr_cars_l"
            )
        if len(readers) > 1:
            sheet_names = format_names(reader.sheet.name for reader in readers)
            raise InputError(
                f"{path}: the sheets {sheet_names} all contain counts; choose one with --sheet"
            )
        survey = readers[0].read_rows()
        if unused_names := [name for name in names if name != readers[0].sheet.name]:
            survey.notes.append(f"Not used: the sheets {format_names(unused_names)}.")
        return survey


def _find_header(path: Path, sheet: Sheet) -> "_RowReader | None":
    previous_rows: list[Row] = []
    for row, cells in islice(sheet.rows, MAX_HEADER_ROWS):
        columns = parse_header(cells, [upper_cells for _, upper_cells in previous_rows[-2:]])
        # A title may name a movement, but is the only cell in its row.
        if columns and sum(map(bool, cells)) > 1:
            survey = CountSurvey(path, list(columns.flows.values()))
            if len(set(survey.flows)) < len(survey.flows):
                duplicate = next(flow for flow in survey.flows if survey.flows.count(flow) > 1)
                raise survey.create_row_error(row, f"two columns count {duplicate.movement}")
            return _RowReader(sheet, columns, survey, previous_rows, (row, cells))
        previous_rows.append((row, cells))
    return None


class _RowReader:
    """Reads the rows below a header into a `CountSurvey`."""

    def __init__(
        self, sheet: Sheet, columns: Columns, survey: CountSurvey, titles: list[Row], header: Row
    ) -> None:
        self.sheet, self.columns, self.survey = sheet, columns, survey
        self.header_rows = [cells for _, cells in (*titles[-2:], header)]
        self.junction, self.date = "", ""  # a blank cell repeats the one above
        self.names: dict[str, str] = {}  # the first spelling, by case-folded name
        self.first_row_by_time: dict[str, int] = {}
        self._read_titles(titles)
        self._record_column_units(header[0], columns.rate_units)
        self.rows = sheet.rows
        if not {"begin", "end"} & columns.labels.keys():
            self._find_unlabeled_time_column()
        labels = columns.labels
        self.time_label = next((label for label in ("begin", "end") if label in labels), None)
        survey.is_timed, survey.has_end_times = bool(self.time_label), self.time_label == "end"

    def _read_titles(self, titles: list[Row]) -> None:
        """Read the interval length, junction, date and unit from the rows above the header."""
        title = " ".join(cell for _, cells in titles for cell in cells)
        if match := re.search(r"\b([1-9]\d{0,2})[ -]minute counts", title, re.IGNORECASE):
            self.survey.stated_min = int(match[1])
        values = parse_title_labels([cells for _, cells in titles])
        self.junction, self.date = values.get("junction", ""), parse_date(values.get("date", ""))
        for row, cells in titles:
            self._record_mentioned_unit(row, cells)

    def _find_unlabeled_time_column(self) -> None:
        """Use a column with no heading as the time, if it has one in the first rows."""
        first_rows = list(islice(self.rows, 3))
        self.rows = chain(first_rows, self.rows)
        for _, cells in first_rows:
            for column, (heading, cell) in enumerate(
                zip(self.columns.headings, cells, strict=False)
            ):
                if not heading and ":" in cell and parse_time(cell):
                    self.columns.labels.setdefault("begin", column)

    def _record_column_units(self, row: int, units: dict[int, RateUnit]) -> None:
        """Record the rate `units`, by column, of the header or of a row of units."""
        if units:
            periods_min = {unit.period_min for unit in units.values()}
            if len(periods_min) > 1:
                names = format_names(dict.fromkeys(unit.text for unit in units.values()))
                raise self.survey.create_row_error(row, f"the units {names} differ; use one")
            covers_all_flows = units.keys() == self.columns.flows.keys()
            self.survey.rate = StatedRate(row, next(iter(units.values())), covers_all_flows)

    def _record_mentioned_unit(self, row: int, cells: list[str]) -> None:
        """Record a rate unit in a title, a remark or an unused column, where it is ambiguous."""
        if not self.survey.rate and (unit := next(filter(None, map(find_rate_unit, cells)), None)):
            self.survey.rate = StatedRate(row, unit, covers_all_flows=False)

    def _read_remark_units(self, row: int, cells: list[str]) -> None:
        units = {
            column: unit for column in self.columns.flows if (unit := find_rate_unit(cells[column]))
        }
        if units and not self.survey.junctions:
            self._record_column_units(row, units)
        elif not any(map(_HAS_SUMMARY, cells)):
            self._record_mentioned_unit(row, cells)

    def read_rows(self) -> CountSurvey:
        survey, headings = self.survey, self.columns.headings
        rows: defaultdict[str, list[int]] = defaultdict(list)  # row numbers, by report remark
        unused, nonempty = self.columns.list_unused_columns(), set[int]()
        for row, cells in self.rows:
            is_short = len(cells) <= max(self.columns.flows)
            is_header = cells in self.header_rows
            cells = cells + [""] * (len(headings) - len(cells))
            labels = {label: cells[column] for label, column in self.columns.labels.items()}
            if is_header or self._is_non_data_row(cells, labels):
                second_header = parse_header(cells, [])
                if (
                    second_header
                    and len(second_header.flows) > 1
                    and second_header.flows != self.columns.flows
                ):
                    raise survey.create_row_error(
                        row, "a second header names other columns than the first"
                    )
                if not is_header:
                    self._read_remark_units(row, cells)
                rows["Not used, as totals, headings or remarks"].append(row)
                continue
            if self.sheet.separator and any(cells[len(headings) :]):
                raise survey.create_row_error(row, "it has more cells than the header")
            if self.sheet.separator and is_short:
                rows["Shorter than the header, with the rest read as 0"].append(row)
            nonempty.update(column for column in unused if cells[column])
            if not survey.junctions:
                self._record_mentioned_unit(row, [cells[column] for column in unused])
            self._add_record(row, cells, labels)
        self._check_survey()
        if nonempty:
            names = format_names(headings[column] or column + 1 for column in sorted(nonempty))
            survey.notes.append(f"Not used: the columns {names}.")
        survey.notes += [
            f"{remark}: rows {format_names(row_numbers)}." for remark, row_numbers in rows.items()
        ]
        return survey

    def _is_non_data_row(self, cells: list[str], labels: dict[str, str]) -> bool:
        """Return whether the row is a total or a remark instead of an interval's counts."""
        if _IS_SUMMARY(labels.get("junction", "")):
            return True
        if parse_time(labels.get(self.time_label or "", "")):
            return False
        if not any(re.search(r"\d", cells[column]) for column in self.columns.flows):
            return True
        if not self.time_label:
            return bool(_IS_SUMMARY(cells[0]))
        # A junction may be named Peak Road, so check other cells only if the time is blank.
        return any(
            map(_HAS_SUMMARY, [labels[self.time_label]] if labels[self.time_label] else cells)
        )

    def _add_record(self, row: int, cells: list[str], labels: dict[str, str]) -> None:
        counts = []
        for column in self.columns.flows:
            try:
                counts.append(parse_count(cells[column], self.sheet.separator))
            except ValueError as error:
                cause = f"{self.columns.headings[column]} is {cells[column][:40]!r}: {error}"
                raise self.survey.create_row_error(row, cause) from None
        name = strip_quotes(labels.get("junction", ""))
        if name:
            self.junction = self.names.setdefault(name.casefold(), name)
        record = CountRecord(row, self._parse_timestamp(row, labels), tuple(counts))
        self.survey.junctions.setdefault(self.junction or DEFAULT_JUNCTION_NAME, []).append(record)

    def _parse_timestamp(self, row: int, labels: dict[str, str]) -> TimeInterval:
        timestamp = TimeInterval("", 0, None)
        if self.time_label:
            timestamp = self._parse_time_cell(row, labels[self.time_label])
            self.first_row_by_time.setdefault(strip_quotes(labels[self.time_label]), row)
        if self.time_label == "begin" and labels.get("end"):
            timestamp = join_times(timestamp, self._parse_time_cell(row, labels["end"]))
        self.date = parse_date(labels.get("date", "")) or timestamp.date or self.date
        return timestamp._replace(date=self.date)

    def _parse_time_cell(self, row: int, text: str) -> TimeInterval:
        timestamp = parse_time(text)
        if timestamp is None:
            cause = f"the time is {text[:40]!r}: write it as 16:15, 1615 or 4:15 PM"
            raise self.survey.create_row_error(row, cause)
        return timestamp

    def _check_survey(self) -> None:
        if not self.survey.junctions:
            raise InputError(f"{self.survey.path}: it has no counts under its header")
        # A spreadsheet stores 0015 as 15, so short numbers are valid among other HHMM numbers.
        times = self.first_row_by_time
        if all(map(str.isdecimal, times)) and any(
            len(text) > 2 or int(text) > 24 for text in times
        ):
            return
        for text, row in times.items():
            if len(text) <= 2 and text.isdecimal():
                cause = f"the time {text!r} could be hours or minutes; write it in the form 07:00"
                raise self.survey.create_row_error(row, cause)
