"""A parsed .sumocfg, with the time window and demand scale of a run."""

import math
import os
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote
from xml.etree.ElementTree import parse

from rightofway.errors import InputError
from rightofway.scenario.builders.registry import BUILT_INS, get_built_in_path
from rightofway.scenario.bundle import ScenarioBundle, pack_scenario
from rightofway.scenario.sumo_files import INPUT_OPTIONS, parse_file_options
from rightofway.scenario.tools import run_tool
from rightofway.scenario.xml import iter_elements

DEFAULT_SECONDS = 3600.0
MAX_SECONDS = 7 * 86400.0
MAX_SCALE = 100.0
MAX_FILE_BYTES = 2 << 30
_SERVER_OPTIONS = "remote-port", "num-clients"  # dropped, so that no copy waits for a client


@dataclass(frozen=True)
class ScenarioConfig:
    path: Path
    options: dict[str, str]  # keyed by SUMO's full option names
    begin_s: float
    end_s: float
    scale: float  # multiplies the file's `scale` option
    original: Path | None = None  # the source .sumocfg, if this one is a modified copy
    overrides: dict[str, str] = field(default_factory=dict)  # SUMO options for one run
    has_gui: bool = False
    is_recorded: bool = False
    has_emissions: bool = False

    @property
    def name(self) -> str:
        """The file's stem, or its directory's name if the stem is "scenario"."""
        return self.path.parent.name if self.path.stem == "scenario" else self.path.stem

    def get_input_files(self, *options: str) -> list[Path]:
        """Return the files listed in `options`, by default all input files."""
        return parse_file_options(self.options, *options)

    @property
    def bundle_key(self) -> str:
        return repr((self.path, self.options))

    def pack_files(self) -> tuple[ScenarioBundle, bytes]:
        """Archive the input files, for a node of a cluster."""
        return pack_scenario(self.path, self.options)


def read_config(
    scenario: str | Path, seconds: float | None = None, scale: float = 1.0
) -> ScenarioConfig:
    """Read the .sumocfg at the path `scenario`, or the built-in with that name."""
    if seconds is not None and not 0 < seconds <= MAX_SECONDS:
        raise InputError(f"seconds is {seconds:g}; it must be above 0 and at most {MAX_SECONDS:g}")
    if not 0 < scale <= MAX_SCALE:
        raise InputError(f"scale is {scale:g}; it must be above 0 and at most {MAX_SCALE:g}")
    path = (
        get_built_in_path(scenario)
        if isinstance(scenario, str) and scenario in BUILT_INS
        else Path(scenario)
    )
    if not path.is_file():
        cause = "is a directory" if path.is_dir() else "no such file"
        raise InputError(f"{path}: {cause}; give a .sumocfg or one of {', '.join(BUILT_INS)}")
    options = _read_options(path)
    begin_s, end_s = (
        _parse_time_option(path, name, options.get(name, "-1")) for name in ("begin", "end")
    )
    begin_s = max(begin_s, 0.0)
    if end_s < 0:
        end_s = begin_s + (seconds or DEFAULT_SECONDS)
    end_s = min(end_s, begin_s + (seconds or math.inf))
    if not 0 < end_s - begin_s <= MAX_SECONDS:
        raise InputError(
            f"{path}: it runs from {begin_s:g} s to {end_s:g} s; a run must last more than 0 "
            f"and at most {MAX_SECONDS:g} s (--seconds shortens it)"
        )
    config = ScenarioConfig(path.absolute(), options, begin_s, end_s, scale)
    _check_files(config)
    return config


def _read_options(path: Path) -> dict[str, str]:
    """Have SUMO save the configuration, which resolves synonyms, variables and relative paths."""
    if next(iter_elements(path, {"lane", "trip", "vehicle", "flow", "tlLogic"}), None) is not None:
        raise InputError(f"{path}: not a SUMO configuration; give the .sumocfg that names it")
    if "," in str(config_directory := path.absolute().parent):
        raise InputError(f"{path}: SUMO splits paths at commas; move it to a directory with none")
    with tempfile.TemporaryDirectory() as temp_directory:
        saved_path = Path(temp_directory, "saved.sumocfg")
        run_tool("sumo", "-c", path.absolute(), "--save-configuration", saved_path, source=path)
        options = {
            element.tag: element.attrib["value"]
            for element in parse(saved_path).iter()
            if "value" in element.attrib and element.tag not in _SERVER_OPTIONS
        }
    for name in set(INPUT_OPTIONS) & set(options):
        # SUMO accepts "a.xml, b.xml", but saves the second file as "directory/ b.xml".
        saved_names = (unquote(item) for item in options[name].split(","))
        files = [item.removeprefix(f"{config_directory}{os.sep}").strip() for item in saved_names]
        if not all(files):
            raise InputError(f"{path}: {name} has a comma with no file name next to it")
        options[name] = ",".join(str((config_directory / file).resolve()) for file in files)
    return options


def parse_seconds(text: str) -> float:
    """Parse a time given in seconds or as [days:]hours:minutes:seconds."""
    parts = [float(part) for part in reversed(text.split(":"))]
    return sum(part * unit for part, unit in zip(parts, (1, 60, 3600, 86400), strict=False))


def _parse_time_option(path: Path, option: str, text: str) -> float:
    if text.count(":") in (0, 2, 3):  # as in SUMO: 07:00 could be hours or minutes
        with suppress(ValueError):
            return parse_seconds(text)
    raise InputError(
        f"{path}: {option} is {text!r}, which is not a time; give seconds or hours:minutes:seconds"
    )


def _check_files(config: ScenarioConfig) -> None:
    if not config.get_input_files("net-file"):
        raise InputError(f"{config.path}: it has no net-file option")
    for file in config.get_input_files():
        if not file.is_file():
            raise InputError(f"{file}: no such file, but {config.path.name} refers to it")
        if file.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{file}: larger than the limit of {MAX_FILE_BYTES >> 30} GiB")
