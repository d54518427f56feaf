"""Runs `rightofway study` as a subprocess, which continues if the page is closed."""

import csv
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from rightofway.reporting.filenames import CONTROLLER_FILENAME, CURVE_FILENAME
from rightofway.tasks.base.task_spec import MetricSpec

LOG_FILENAME = "study.log"
_STOP_TIMEOUT_S = 20


class StudyProcess:
    def __init__(
        self, scenario: str, options: Sequence[str], out: Path, cost_metric: MetricSpec
    ) -> None:
        self.scenario, self.directory, self.controller = scenario, out, out / CONTROLLER_FILENAME
        self._cost_metric, self._was_stopped = cost_metric, False
        out.mkdir(parents=True)
        command = [sys.executable, "-m", "rightofway", "study", f"--out={out}", *options]
        with (out / LOG_FILENAME).open("wb") as log:
            self._process = subprocess.Popen(
                [*command, "--", scenario],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,  # so that a Ctrl-C reaches it only once, through `stop`
            )

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    @property
    def has_succeeded(self) -> bool:
        return self._process.poll() == 0

    @property
    def version(self) -> str:
        """The modification time of the best controller so far, or "" if there is none yet."""
        with suppress(OSError):
            return str(self.controller.stat().st_mtime_ns)
        return ""

    def get_state(self) -> dict[str, Any]:
        is_running, lines, rows = self.is_running, [], []
        with suppress(OSError):
            lines = (self.directory / LOG_FILENAME).read_text(errors="replace").splitlines()
            rows = list(csv.DictReader((self.directory / CURVE_FILENAME).read_text().splitlines()))
        validations = [row for row in rows if row.get(self._cost_metric.metric)]
        status = lines[-2 if self.has_succeeded else -1] if lines else "Starting..."
        return {
            "scenario": self.scenario,
            "directory": str(self.directory),
            "is_running": is_running,
            "status": "Stopped. The best controller is saved." if self._was_stopped else status,
            "version": self.version,
            "cost_heading": self._cost_metric.heading,
            "steps": [int(row["steps"]) for row in validations],
            "costs": [float(row[self._cost_metric.metric]) for row in validations],
        }

    def stop(self) -> None:
        """Interrupt the study. Its best controller and checkpoint are already saved."""
        if self.is_running:
            self._was_stopped = True
            self._process.send_signal(signal.SIGINT if os.name == "posix" else signal.SIGTERM)
            try:
                self._process.wait(_STOP_TIMEOUT_S)
            except subprocess.TimeoutExpired:
                self._process.terminate()
                self._process.wait()
