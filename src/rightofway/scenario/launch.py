"""Starts SUMO on a scenario, with the options under which all metrics are measured."""

import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from rightofway.errors import InputError, SimulatorError
from rightofway.scenario.config import ScenarioConfig
from rightofway.scenario.tools import SUMO_HOME, extract_first_error

SYSTEM_LIBRARIES = "libgl1 libx11-6 libxext6 libxrender1 libatomic1"
_PREFIX_PLACEHOLDERS = "TIME", "${"  # SUMO expands these in `output-prefix`, with no escape
_GUI_OPTIONS = {"start": "true", "quit-on-end": "true", "delay": 50, "window-size": "1200,800"}


def build_sumo_command(config: ScenarioConfig, seed: int, outputs: Path) -> list[str]:
    """Return SUMO's command line. All output files are redirected to the directory `outputs`."""
    # SUMO inserts the prefix between a file's directory and name, so it must ascend to the root.
    prefix = "../" * 64 + outputs.absolute().relative_to(outputs.absolute().anchor).as_posix() + "/"
    options = {
        "configuration-file": config.path,
        "seed": seed,
        "random": "false",
        "end": config.end_s,
        "scale": float(config.options.get("scale", 1)) * config.scale,
        "time-to-teleport": -1,  # teleporting would hide the delay of a jam
        # Excludes `bidi`, which resolves head-on deadlocks that no controller can affect.
        **{f"time-to-teleport.{cause}": -1 for cause in ("highways", "disconnected")},
        "max-depart-delay": -1,  # discarding blocked departures would hide their delay
        "mesosim": "false",  # it has no lane detectors, and ignores signals by default
        "emissions.volumetric-fuel": "false",
        "output.format": "xml",  # another format would also apply to files named .xml
        "output-prefix": prefix,
        "output-suffix": "",
        "human-readable-time": "false",
        "verbose": "false",
        "no-warnings": "true",
        "no-step-log": "true",
        "duration-log.disable": "true",
        "duration-log.statistics": "false",
        "num-clients": 1,
        # With a port, SUMO would wait for a client. Under sumo-gui, TraCI chooses its own port.
        **(_GUI_OPTIONS if config.has_gui else {"remote-port": 0}),
        **config.overrides,
    }
    arguments = (item for name, value in options.items() for item in (f"--{name}", str(value)))
    return [str(SUMO_HOME / "bin" / ("sumo-gui" if config.has_gui else "sumo")), *arguments]


def check_display() -> None:
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        raise InputError("sumo-gui needs a display, and DISPLAY is not set; try `rightofway view`")


def import_libsumo() -> Any:
    try:
        with redirect_stdout(sys.stderr):
            import libsumo
    except ImportError as error:
        raise SimulatorError(
            f"SUMO could not be loaded ({error}). It needs libGL, libX11, libXext, libXrender and "
            f"libatomic; on Debian or Ubuntu: apt-get install {SYSTEM_LIBRARIES}"
        ) from None
    return libsumo


class SumoSimulation:
    """A running SUMO. libsumo allows one per process, so create it in a worker."""

    def __init__(
        self,
        config: ScenarioConfig,
        seed: int,
        outputs: Path | None = None,
        extra_arguments: Sequence[str] = (),
    ) -> None:
        # libsumo's GUI is experimental, so sumo-gui is controlled through TraCI.
        self.sumo: Any = import_module("traci") if config.has_gui else import_libsumo()
        self.config, self._exit_stack = config, ExitStack()
        self.outputs = outputs or Path(
            self._exit_stack.enter_context(tempfile.TemporaryDirectory())
        )
        self.outputs.mkdir(parents=True, exist_ok=True)
        command = build_sumo_command(config, seed, self._resolve_prefix_directory())
        self._log = self._exit_stack.enter_context(_capture_output())
        self._exit_stack.callback(self._stop_sumo)
        with self.translate_errors():
            self.sumo.start([*command, *extra_arguments])

    def iter_log_lines(self) -> Iterator[str]:
        """Yield the lines that SUMO has printed so far."""
        self._log.seek(0)
        return (line.decode(errors="replace") for line in self._log)

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """On a SUMO error, close and raise `InputError`, or `SimulatorError` under sumo-gui."""
        try:
            yield
        except (self.sumo.TraCIException, self.sumo.FatalTraCIError) as error:
            lines = (line for line in self.iter_log_lines() if not line.startswith("Warning: "))
            cause = extract_first_error(f"{''.join(lines)} Error: {error}")
            self.close()
            if self.config.has_gui:
                raise SimulatorError(f"sumo-gui ended before the run did: {cause}") from None
            raise InputError(f"{self.config.path}: SUMO cannot run it: {cause}") from None

    def close(self) -> None:
        self._exit_stack.close()

    def _resolve_prefix_directory(self) -> Path:
        """Return `outputs`, or a link to it if SUMO would expand a placeholder in its path."""
        if not _has_placeholder(self.outputs):
            return self.outputs
        link = Path(self._exit_stack.enter_context(tempfile.TemporaryDirectory()), "outputs")
        if _has_placeholder(link):
            self.close()
            raise InputError(
                f"{tempfile.gettempdir()}: SUMO cannot write under a path that contains "
                f"{' or '.join(_PREFIX_PLACEHOLDERS)}; set TMPDIR to another directory"
            )
        link.symlink_to(self.outputs.absolute(), target_is_directory=True)
        return link

    def _stop_sumo(self) -> None:
        with suppress(self.sumo.FatalTraCIError):  # the user has closed the window
            if self.sumo.isLoaded():
                self.sumo.close()


def _has_placeholder(path: Path) -> bool:
    return any(placeholder in str(path.absolute()) for placeholder in _PREFIX_PLACEHOLDERS)


@contextmanager
def _capture_output() -> Iterator[Any]:
    """Redirect descriptors 1 and 2, since SUMO's C++ code bypasses `sys.stdout`."""
    saved_descriptors = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    with tempfile.TemporaryFile() as log:
        try:
            for descriptor in saved_descriptors:
                os.dup2(log.fileno(), descriptor)
            yield log
        finally:
            for descriptor, original in saved_descriptors.items():
                os.dup2(original, descriptor)
                os.close(original)
