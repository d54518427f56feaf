"""A study's tables as CSV."""

import csv
import io
from collections.abc import Sequence
from typing import Any

Rows = Sequence[dict[str, Any]]
_FORMULA_PREFIXES = "=", "+", "-", "@", "\t", "\r", "\n"


def build_result_tables(results: dict[str, Any]) -> dict[str, Rows]:
    """Return the rows of each CSV file, by file stem."""
    runs = [
        {"controller": name, "seed": seed}
        | {metric: values[index] for metric, values in metrics.items()}
        for name, metrics in results["controllers"].items()
        for index, seed in enumerate(results["seeds"])
    ]
    detail_tables = {
        table["name"]: table["rows"] for table in results.get("details", {}).get("sheets", [])
    }
    return {
        "results": runs,
        "switches": list_switch_rows(results),
        "faults": list_fault_rows(results),
    } | detail_tables


def list_switch_rows(results: dict[str, Any]) -> Rows:
    return [
        {"controller": name, "seed": seed} | switch | {"area": ", ".join(switch["area"])}
        for name, runs in results["switches"].items()
        for seed, switches in zip(results["seeds"], runs, strict=True)
        for switch in switches
    ]


def list_fault_rows(results: dict[str, Any]) -> Rows:
    """Return one row for each stored fault event."""
    return [
        {"controller": name, "seed": seed} | event
        for name, runs in results.get("fault_events", {}).items()
        for seed, events in zip(results["seeds"], runs, strict=True)
        for event in events
    ]


def format_csv(rows: Rows) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(key for row in rows for key in row)))
    writer.writeheader()
    writer.writerows({key: _escape_formula(value) for key, value in row.items()} for row in rows)
    return text.getvalue()


def _escape_formula(value: Any) -> Any:
    """Prefix an apostrophe to a string such as =A1 or -edge, which a spreadsheet would evaluate."""
    is_formula = isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_PREFIXES)
    return f"'{value}" if is_formula else value
