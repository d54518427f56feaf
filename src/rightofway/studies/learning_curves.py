"""Learning curves, as CSV and for TensorBoard."""

import csv
import io
from collections import defaultdict
from statistics import fmean

from tensorboardX import SummaryWriter

from rightofway.storage.files import write_atomically
from rightofway.studies.output_directory import OutputDirectory


class CurveLogger:
    """Accumulates metrics. Each row holds their means since the previous row."""

    def __init__(self, output_directory: OutputDirectory, rows: list[dict[str, float]]) -> None:
        self.rows, self._output_directory = rows, output_directory
        self._pending_values: dict[str, list[float]] = defaultdict(list)
        self._summary_writer: SummaryWriter | None = None

    def accumulate_metrics(self, metrics: dict[str, float]) -> None:
        for name, value in metrics.items():
            self._pending_values[name].append(value)

    def add_row(self, steps: int, wall_s: float) -> None:
        metrics = {name: fmean(values) for name, values in self._pending_values.items()}
        self._pending_values.clear()
        self.rows.append({"steps": steps, "wall_s": round(wall_s, 2), **metrics})
        # After a resume, TensorBoard drops what was logged beyond the checkpoint.
        self._summary_writer = self._summary_writer or SummaryWriter(
            str(self._output_directory.tensorboard), purge_step=steps
        )
        for name, value in metrics.items():
            self._summary_writer.add_scalar(name, value, steps)

    def write_csv(self) -> None:
        text = io.StringIO()
        writer = csv.DictWriter(
            text, list(dict.fromkeys(name for row in self.rows for name in row))
        )
        writer.writeheader()
        writer.writerows(self.rows)
        write_atomically(self._output_directory.curve, text.getvalue())
        if self._summary_writer:
            self._summary_writer.flush()

    def close(self) -> None:
        if self._summary_writer:
            self._summary_writer.close()
