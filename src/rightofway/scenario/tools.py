"""Runs the binaries and scripts that the `eclipse-sumo` package installs."""

import os
import subprocess
import sys
from pathlib import Path

import sumo

from rightofway.errors import InputError

SUMO_HOME = Path(sumo.SUMO_HOME)


def run_tool(name: str, *arguments: str | Path, source: str | Path) -> None:
    """Run the SUMO binary `name`. On failure, raise an `InputError` that names `source`."""
    process = subprocess.run(
        [SUMO_HOME / "bin" / name, *arguments], capture_output=True, text=True, errors="replace"
    )
    if process.returncode:
        raise InputError(f"{source}: {extract_first_error(process.stderr)}")


def run_script(name: str, *arguments: str | Path, directory: Path, source: str | Path) -> None:
    """Run the SUMO script `name` in `directory`, where it may write temporary files."""
    process = subprocess.run(
        [sys.executable, SUMO_HOME / "tools" / name, *arguments],
        capture_output=True,
        text=True,
        errors="replace",
        cwd=directory,
        # The user's SUMO_HOME may be another release, whose binaries the script would call.
        env=os.environ | {"SUMO_HOME": str(SUMO_HOME), "PYTHONHASHSEED": "0", "PYTHONUTF8": "1"},
    )
    if process.returncode:
        raise InputError(f"{source}: {name} failed: {extract_first_error(process.stderr)}")


def extract_first_error(stderr: str) -> str:
    """Return the first error message in `stderr`, as one line."""
    message = stderr.partition("Error: ")[2].partition("Error: ")[0] or stderr
    return " ".join(message.replace("Quitting (on error).", "").split())
