"""The output directories of studies and of `falsify`."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from rightofway.errors import InputError
from rightofway.reporting.filenames import (
    CONFIG_FILENAME,
    CONTROLLER_FILENAME,
    CURVE_FILENAME,
    EXPORTS_DIRNAME,
    FINDINGS_FILENAME,
    RECORDING_FILENAME,
    REJECTED_BASELINE_FILENAME,
    REJECTED_FILENAME,
    RESULTS_FILENAME,
    get_rejected_filename,
)
from rightofway.scenario.config import ScenarioConfig
from rightofway.storage.files import write_atomically
from rightofway.storage.locks import hold_lock

CHECKPOINT_FILENAME = "checkpoint.safetensors"
STAGING_DIRNAME = "unfinished-run"  # holds a run until it replaces the results in its parent
_LOCK_FILENAME = ".rightofway.lock"


class _ManagedDirectory:
    """Earlier results are an error. With `overwrite`, they are kept until new ones are written."""

    path: Path

    def _check_writable(
        self, output_paths: list[Path], config: ScenarioConfig, overwrite: bool
    ) -> None:
        check_outside_scenario(self.path, config)
        self._previous_outputs = [path for path in output_paths if path.exists()]
        if self._previous_outputs and not overwrite:
            raise InputError(
                f"{self.path}: it holds earlier results ({self._previous_outputs[0].name}); "
                "choose another --out, or pass --overwrite"
            )

    def remove_previous_outputs(self, excluded_path: Path | None = None) -> None:
        """Delete the earlier results, except `excluded_path`, so that they are not taken as new."""
        _remove_paths([path for path in self._previous_outputs if path != excluded_path])
        self._previous_outputs = []


class OutputDirectory(_ManagedDirectory):
    """The paths of a run's files.

    Attributes:
        path: The directory that holds them now.
        destination: The directory that holds them after `publish_outputs`.
    """

    def __init__(
        self,
        out: str | Path,
        config: ScenarioConfig,
        overwrite: bool = False,
        is_resumed: bool = False,
    ) -> None:
        self.destination, self.is_resumed = Path(out), is_resumed
        self._set_path(self.destination)
        if is_resumed:  # the report is written last, so without it the evaluation is incomplete
            self._check_writable([self.report], config, overwrite)
            self._check_writable(self._list_verdict_paths(), config, overwrite=True)
        else:
            self._check_writable(self._list_output_paths(), config, overwrite)

    def _set_path(self, path: Path) -> None:
        self.path = path
        self.controller = self.path / CONTROLLER_FILENAME
        self.checkpoint = self.path / CHECKPOINT_FILENAME
        self.config, self.curve = self.path / CONFIG_FILENAME, self.path / CURVE_FILENAME
        self.tensorboard, self.sumo_outputs = self.path / "tensorboard", self.path / "sumo-outputs"
        self.results, self.report = self.path / RESULTS_FILENAME, self.path / "report.html"
        self.recording, self.exports = self.path / RECORDING_FILENAME, self.path / EXPORTS_DIRNAME

    def _list_verdict_paths(self) -> list[Path]:
        """Return the outputs that become stale when the controller changes."""
        rejected_paths = [self.path / REJECTED_FILENAME, self.path / REJECTED_BASELINE_FILENAME]
        return [
            self.results,
            self.report,
            self.sumo_outputs,
            self.recording,
            self.exports,
            *rejected_paths,
        ]

    def _list_training_paths(self) -> list[Path]:
        """Return the outputs that a resumed run continues. The config marks them as resumable."""
        return [self.config, self.checkpoint, self.curve, self.tensorboard]

    def _list_output_paths(self) -> list[Path]:
        return [*self._list_verdict_paths(), self.controller, *self._list_training_paths()]

    def stage_outputs(self, config: ScenarioConfig) -> None:
        """Redirect the run to the staging directory if it would replace earlier results."""
        staging_path = self.destination / STAGING_DIRNAME
        if self.is_resumed:
            has_results = self.results.exists() or self.report.exists()
        else:
            has_results = bool(self._previous_outputs) or staging_path.exists()
        if not has_results:
            return
        resumed_paths = [*self._list_training_paths(), self.controller] if self.is_resumed else []
        self._set_path(staging_path)
        self._check_writable(self._list_output_paths(), config, overwrite=True)
        if resumed_paths:
            self.remove_previous_outputs()
            for path in reversed(resumed_paths):
                _copy_path(path, staging_path)

    def publish_outputs(self) -> None:
        """Replace the earlier results in `destination` with the finished run, if it is staged.

        The order is safe against termination at any point: the two runs' results never coexist,
        and the staged run stays resumable until all its files are in `destination`.
        """
        if self.path == self.destination:
            return
        staging_path, controller_path = self.path, self.controller
        verdict_paths, training_paths = self._list_verdict_paths(), self._list_training_paths()
        self._set_path(self.destination)
        _remove_paths([*self._list_verdict_paths(), *self._list_training_paths()])
        for path in (controller_path, *reversed(training_paths), *reversed(verdict_paths)):
            if path in verdict_paths and path.is_dir():  # it may be large, and a resume rewrites it
                path.rename(self.destination / path.name)
            else:
                _copy_path(path, self.destination)
        _remove_paths([*training_paths, *verdict_paths, controller_path])
        with suppress(OSError):  # it may hold a user's files
            staging_path.rmdir()

    @contextmanager
    def stage_sumo_outputs(self) -> Iterator[Path]:
        """Yield a directory whose files replace `sumo_outputs` if the block raises nothing."""
        with TemporaryDirectory(prefix=".", dir=self.path) as directory:
            yield (staging_path := Path(directory, self.sumo_outputs.name))
            _remove_paths([self.sumo_outputs])
            if staging_path.exists():
                staging_path.rename(self.sumo_outputs)

    def save_controllers(self, delivered: Any, rejected: Mapping[str, Any] | None = None) -> None:
        """Write `delivered`, and the `rejected` controllers by kind.

        The order is safe against termination at any point: an earlier run's results never coexist
        with the new controller, and a rejected controller is never also in `self.controller`.
        """
        self.remove_previous_outputs(excluded_path=self.controller)
        delivered.save(self.controller)
        for kind, controller in (rejected or {}).items():
            controller.save(self.path / get_rejected_filename(kind))


class FalsificationDirectory(_ManagedDirectory):
    def __init__(self, path: Path, config: ScenarioConfig, overwrite: bool) -> None:
        self.path = path
        self.findings, self.cases = self.path / FINDINGS_FILENAME, self.path / "cases"
        if self.cases.exists() and not self.findings.exists():
            raise InputError(f"{self.cases}: falsify did not write it; choose another --out")
        if config.path.resolve().is_relative_to(self.cases.resolve()):
            raise InputError(f"{self.path}: the scenario is one of its cases; choose another --out")
        self._check_writable([self.findings, self.cases], config, overwrite)


@contextmanager
def open_output_directory(
    out: str | Path | None, config: ScenarioConfig, overwrite: bool = False, resume: bool = False
) -> Iterator[OutputDirectory]:
    """Lock `out` for one run, which calls `publish_outputs` when it has finished."""
    path = Path(out) if out else find_unused_path(config, config.name)
    with lock_directory(path, config):
        run_path = find_resumable_directory(path) if resume else path
        if run_path == path:
            directory = OutputDirectory(path, config, overwrite, resume)
            if not (overwrite or resume) and (path / STAGING_DIRNAME / CONFIG_FILENAME).exists():
                raise InputError(
                    f"{path}: it holds earlier results ({STAGING_DIRNAME}); "
                    "choose another --out, or pass --resume or --overwrite"
                )
            directory.stage_outputs(config)
        else:  # the staged run was started with `overwrite`
            directory = OutputDirectory(run_path, config, overwrite=True, is_resumed=True)
            directory.destination = path
        yield directory


def find_resumable_directory(path: Path) -> Path:
    """Return the staging directory of `path` if it holds an interrupted run, or else `path`."""
    staging_path = path / STAGING_DIRNAME
    return staging_path if (staging_path / CONFIG_FILENAME).exists() else path


def lock_directory(path: Path, config: ScenarioConfig) -> AbstractContextManager[None]:
    """Exclude other runs from the output directory `path` within a `with` block."""
    check_outside_scenario(path, config)
    return hold_lock(path / _LOCK_FILENAME, path)


def check_outside_scenario(path: Path, config: ScenarioConfig) -> None:
    if path.resolve() == config.path.parent.resolve():
        raise InputError(f"{path}: this is the scenario's own directory; choose another --out")


def _remove_paths(paths: list[Path]) -> None:
    for path in paths:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def _copy_path(path: Path, directory: Path) -> None:
    """Copy `path` into `directory`, if it exists. A file is copied atomically."""
    if path.is_dir():
        shutil.copytree(path, directory / path.name)
    elif path.exists():
        write_atomically(directory / path.name, path.read_bytes())


def find_unused_path(config: ScenarioConfig, name: str, root: Path | None = None) -> Path:
    is_in_scenario_directory = Path.cwd().resolve() == config.path.parent.resolve()
    root = root or (Path.home() / "rightofway-runs" if is_in_scenario_directory else Path("runs"))
    paths = (root / (name if number == 1 else f"{name}-{number}") for number in count(1))
    return next(path for path in paths if not path.exists())
