"""Stages a scenario in a temporary directory, and publishes it only when it is complete."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from rightofway.errors import InputError
from rightofway.scenario.sumo_files import CONFIG_FILE
from rightofway.storage.files import write_atomically


class BuildResult(NamedTuple):
    """The path of a scenario built from the user's data, and the build report."""

    config: Path
    report: list[str]  # lines that describe what was selected, ignored and measured


@contextmanager
def create_staging_directory() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="rightofway-") as name:
        yield Path(name)


def check_output_directory(
    out: Path, file_names: Iterable[str], overwrite: bool, sources: Iterable[Path] = ()
) -> None:
    """Reject `out` if it contains one of `sources`, or existing files without `overwrite`."""
    for source in sources:
        if out.resolve() in (source.parent.resolve(), source.resolve().parent):
            raise InputError(
                f"{out} is the directory of {source.name}: give --out another directory"
            )
    existing = [name for name in (*file_names, CONFIG_FILE) if (out / name).exists()]
    if existing and not overwrite:
        raise InputError(
            f"{out} already contains {', '.join(existing)}: "
            "choose another directory or use --overwrite"
        )


def publish_scenario(
    staging_directory: Path, file_names: list[str], out: Path, overwrite: bool
) -> Path:
    """Copy `file_names` to `out`, then the .sumocfg, whose presence marks completion."""
    try:
        check_output_directory(out, file_names, overwrite)
        for name in (*file_names, CONFIG_FILE):
            write_atomically(out / name, (staging_directory / name).read_bytes())
    except OSError as error:
        raise InputError(f"{out}: cannot write the scenario there ({error.strerror})") from error
    return out / CONFIG_FILE
