"""Reads a CSV file or a workbook as numbered rows of text."""

import csv
import datetime
import io
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from rightofway.errors import InputError
from rightofway.scenario.builders.sources import check_file, check_size, sanitize_text

MAX_MB = 200
MAX_ROWS = 2_000_000
MAX_COLUMNS = 1000
MAX_HEADER_ROWS = 100  # the header must be within this many rows

Row = tuple[int, list[str]]


class Sheet(NamedTuple):
    name: str
    rows: Iterator[Row]
    separator: str = ""  # of a CSV file


@contextmanager
def open_sheets(path: Path, encoding: str) -> Iterator[list[Sheet]]:
    check_file(path, MAX_MB)
    if path.suffix.lower() in (".ods", ".numbers", ".pdf"):
        raise InputError(f"{path}: save it as .xlsx or CSV")
    if path.suffix.lower() == ".xls":
        yield _open_xls_workbook(path)
        return
    with ExitStack() as stack:
        if path.suffix.lower() in (".xlsx", ".xlsm"):
            yield _open_workbook(path, stack)
            return
        try:
            lines = stack.enter_context(path.open(encoding=encoding, newline=""))
        except LookupError:
            raise InputError(f"encoding is {encoding!r}: give one such as cp1252") from None
        try:
            first_lines = list(islice(lines, MAX_HEADER_ROWS))
            separator = max(",;\t|", key="".join(first_lines).count)
            rows = csv.reader(chain(first_lines, lines), delimiter=separator, skipinitialspace=True)
            yield [Sheet("", _iter_numbered_rows(path, rows), separator)]
        except UnicodeError:
            raise InputError(
                f"{path}: not text in {encoding.removesuffix('-sig')}; save it as CSV UTF-8, "
                "or give its --encoding, such as cp1252 or utf-16"
            ) from None
        except csv.Error as error:
            raise InputError(f"{path}, row {rows.line_num}: not CSV ({error})") from None


def _iter_numbered_rows(path: Path, rows: Iterator[list[str]]) -> Iterator[Row]:
    """Yield the non-empty rows, with their 1-based row numbers."""
    for row_number, row in enumerate(rows, 1):
        if row_number > MAX_ROWS or any(row[MAX_COLUMNS:]):
            raise InputError(
                f"{path}, row {row_number}: exceeds the limit of {MAX_ROWS:,} rows "
                f"and {MAX_COLUMNS:,} columns"
            )
        cells = [cell if cell.isalnum() else sanitize_text(cell) for cell in row[:MAX_COLUMNS]]
        if any(cells):
            yield row_number, cells


def _open_workbook(path: Path, stack: ExitStack) -> list[Sheet]:
    import openpyxl  # it loads NumPy

    stack.enter_context(warnings.catch_warnings(action="ignore"))  # about styles and extensions
    with _translate_errors(path):
        with zipfile.ZipFile(path) as archive:
            check_size(path, sum(part.file_size for part in archive.infolist()), MAX_MB)
        values, formulas = (
            stack.enter_context(closing(openpyxl.load_workbook(path, True, data_only=data_only)))
            for data_only in (True, False)
        )
    return [
        Sheet(
            sanitize_text(sheet.title),
            _iter_numbered_rows(path, _iter_sheet_rows(path, sheet, formulas[sheet.title])),
        )
        for sheet in values.worksheets
    ]


def _iter_sheet_rows(path: Path, values: Any, formulas: Any) -> Iterator[list[str]]:
    """Yield rows of text. An unevaluated formula yields its source instead of a blank."""
    with _translate_errors(path):
        for sheet in (values, formulas):
            sheet.reset_dimensions()  # many writers store incorrect dimensions
        for row, formula_row in zip(values.values, formulas.values, strict=True):
            yield [
                _format_cell(formula if value is None else value)
                for value, formula in zip(row, formula_row, strict=True)
            ]


def _open_xls_workbook(path: Path) -> list[Sheet]:
    import xlrd

    with _translate_errors(path):
        book = xlrd.open_workbook(path, logfile=io.StringIO(), ragged_rows=True)
    return [
        Sheet(sanitize_text(sheet.name), _iter_numbered_rows(path, _iter_xls_rows(path, sheet)))
        for sheet in book.sheets()
    ]


def _iter_xls_rows(path: Path, sheet: Any) -> Iterator[list[str]]:
    import xlrd

    def convert_cell(cell: Any) -> object:
        if cell.ctype == xlrd.XL_CELL_ERROR:
            return xlrd.error_text_from_code[cell.value]
        if cell.ctype == xlrd.XL_CELL_BOOLEAN:
            return bool(cell.value)
        if cell.ctype != xlrd.XL_CELL_DATE:
            return cell.value
        if cell.value < 2:  # a time with no date, where 1 is 24:00
            return datetime.timedelta(days=cell.value)
        return xlrd.xldate_as_datetime(cell.value, sheet.book.datemode)

    with _translate_errors(path):
        for row in sheet.get_rows():
            yield [_format_cell(convert_cell(cell)) for cell in row]


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # a corrupt file has no specific exception
        raise InputError(f"{path}: not a readable workbook ({sanitize_text(str(error))})") from None


def _format_cell(value: object) -> str:
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(datetime.date.min, value) - datetime.datetime.min
    # Auto-filled times drift by fractions of a second, so round to the minute.
    if isinstance(value, datetime.timedelta):
        return "{}:{:02}".format(*divmod(round(value.total_seconds() / 60), 60))
    if isinstance(value, datetime.datetime):
        return f"{value + datetime.timedelta(seconds=30):%Y-%m-%d %H:%M}"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value)
