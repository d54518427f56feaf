"""The names of the files in an output directory, which studies write and reports refer to."""

from rightofway.tasks.base.task_spec import LEARNED

CONFIG_FILENAME = "config.toml"
CONTROLLER_FILENAME = "controller.safetensors"
CURVE_FILENAME = "curve.csv"
EXPORTS_DIRNAME = "exports"
FINDINGS_FILENAME = "cases.json"
RECORDING_FILENAME = "recording.json.gz"
REJECTED_BASELINE_FILENAME = "rejected-classical.safetensors"
REJECTED_FILENAME = "rejected.safetensors"
RESULTS_FILENAME = "results.json"
RETIMED_FILENAME = "retimed.add.xml"


def get_rejected_filename(kind: str) -> str:
    """A study rejects at most one learned policy and one classical controller."""
    return REJECTED_FILENAME if kind == LEARNED else REJECTED_BASELINE_FILENAME
