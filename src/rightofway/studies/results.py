"""Reading of a study's stored results, from this release or an earlier one."""

import gzip
import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

from jinja2 import UndefinedError

from rightofway.errors import InputError
from rightofway.reporting.filenames import CONTROLLER_FILENAME, RECORDING_FILENAME, RESULTS_FILENAME
from rightofway.reporting.page import render_report
from rightofway.storage.migrations import upgrade_results

RESULTS_VERSION = 1
MAX_BYTES = 256 << 20
_MALFORMED_CONTENT_ERRORS = (
    ArithmeticError,
    AttributeError,
    LookupError,
    RecursionError,
    TypeError,
    ValueError,
)


def read_results(directory: Path) -> dict[str, Any]:
    """Return the upgraded results in `directory`. They are validated by rendering a report."""
    path = directory / RESULTS_FILENAME
    if not path.is_file():
        advice = (
            "for its controller, give the scenario and "
            f"--controller {directory / CONTROLLER_FILENAME}"
            if (directory / CONTROLLER_FILENAME).is_file()
            else "give the --out of a study, a .sumocfg or a built-in"
        )
        raise InputError(f"{directory}: it holds no {RESULTS_FILENAME}; {advice}")
    with _translate_errors(path), path.open("rb") as stream:
        results = _parse_json(stream.read(MAX_BYTES + 1))
        if results["format_version"] > RESULTS_VERSION:
            raise InputError(f"{path}: it is from a later release; upgrade rightofway to read it")
        results = upgrade_results(results) | {"folder": str(directory)}
        render_report(results)
    return results


def render_stored_report(directory: Path) -> str:
    """Render the report again, so that results from an earlier release get the current page."""
    results, path = read_results(directory), directory / RECORDING_FILENAME
    if not path.is_file():
        return render_report(results)
    with _translate_errors(path), gzip.open(path) as stream:
        return render_report(results, _parse_json(stream.read(MAX_BYTES + 1)))


def _parse_json(content: bytes) -> Any:
    def reject_constant(constant: str) -> NoReturn:
        raise ValueError(f"{constant} is not a number")

    if len(content) > MAX_BYTES:
        raise ValueError(f"it is larger than the limit of {MAX_BYTES >> 20} MiB")
    return json.loads(content, parse_constant=reject_constant)


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    """Raise any error from malformed content as an `InputError` that names `path`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {str(error).removeprefix(f'{path}: ')}") from None
    except (
        *_MALFORMED_CONTENT_ERRORS,
        UndefinedError,
        EOFError,
        gzip.BadGzipFile,
        zlib.error,
    ) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{path}: damaged, or not written by a study: {cause}") from None
