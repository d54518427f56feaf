"""Summarises the warnings that SUMO logs while it loads a scenario."""

import re
from collections import Counter
from collections.abc import Iterable

from rightofway.errors import InputError
from rightofway.scenario.config import ScenarioConfig
from rightofway.scenario.diagnostics.route_files import SORTING_ADVICE

WARNING_OPTIONS = {"no-warnings": "false", "aggregate-warnings": "-1", "language": "C"}
_PREFIX = "Warning: "
_UNSORTED = re.compile(r"sorted by departure time, ignoring ('.*')")
_VALUE = re.compile(r"'[^']*'|-?\d[\d.,:]*")
# Any other warning is reported, so that a new one in a later SUMO is not lost.
_IGNORED_PATTERNS = (
    # Signal programs, which the audit checks.
    "tlLogic",
    # Events of the loader's own run, which removes vehicles and sets crossings all green.
    "collision|emergency (braking|stop)|teleporting|is jammed|clearing jam|skips stop on lane",
    # The input's syntax, the installation, and outputs.
    "deprecated|SUMO_HOME|XML validation|geo projection|visualization|polygon",
)
_IGNORED = re.compile("|".join(_IGNORED_PATTERNS), re.IGNORECASE)


def summarize_warnings(log_lines: Iterable[str], config: ScenarioConfig) -> list[str]:
    """Return one note for each kind of warning that may change the demand or the network.

    Raises:
        InputError: SUMO ignored a departure because its route file is unsorted.
    """
    first_messages, counts = dict[str, str](), Counter[str]()
    for line in log_lines:
        if not line.startswith(_PREFIX):
            continue
        message = line.removeprefix(_PREFIX).strip()
        if match := _UNSORTED.search(message):
            files = " or ".join(map(str, config.get_input_files("route-files")))
            raise InputError(
                f"{files}: SUMO ignores {match[1]}, which is listed after a later departure; "
                f"{SORTING_ADVICE}"
            )
        if not _IGNORED.search(template := _VALUE.sub("", message)):
            first_messages.setdefault(template, message)
            counts[template] += 1
    return [
        f"SUMO warns: {message}"
        + (f" ({counts[template]:,} warnings of this kind)" if counts[template] > 1 else "")
        for template, message in first_messages.items()
    ]
