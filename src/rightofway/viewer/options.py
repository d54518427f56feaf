"""The viewer's options. Only the command line supplies file paths; requests never do."""

from dataclasses import dataclass, field
from pathlib import Path

from rightofway.errors import InputError
from rightofway.reporting.filenames import CONTROLLER_FILENAME
from rightofway.scenario.builders import BUILT_INS
from rightofway.scenario.config import read_config
from rightofway.studies.config import ScenarioSettings
from rightofway.studies.results import read_results, render_stored_report
from rightofway.tasks.registry import get_task_name

DEFAULT_SCENARIO = "grid"


@dataclass(frozen=True)
class ViewerOptions:
    scenario: str | None  # None for a study whose scenario file no longer exists
    window: ScenarioSettings = field(default_factory=ScenarioSettings)
    controller: str | None = None
    study_directory: Path | None = None
    out: Path | None = None  # parent directory of the studies that the viewer starts

    @property
    def scenarios(self) -> list[str]:
        return list(dict.fromkeys([*filter(None, [self.scenario]), *BUILT_INS]))

    def get_window(self, scenario: str) -> ScenarioSettings:
        return self.window if scenario == self.scenario else ScenarioSettings()


def read_viewer_options(
    source: str | None, controller: str | None, window: ScenarioSettings, out: Path | None
) -> ViewerOptions:
    """Validate the arguments of `rightofway view`. `source` is a scenario or a study directory."""
    scenario, study_directory = source or DEFAULT_SCENARIO, None
    if scenario not in BUILT_INS and Path(scenario).is_dir():
        results = read_results(study_directory := Path(scenario))
        render_stored_report(study_directory)  # raises InputError for a damaged recording
        window = ScenarioSettings(
            seconds=window.seconds or results["end_s"] - results["begin_s"],
            scale=window.scale * results["scale"],
            task=window.task or results["task"],
        )
        # Prefer a built-in's name to its path, since the cache may have been cleared.
        candidates = [str(results["given"])] if results.get("given") in [*BUILT_INS] else []
        candidates += [str(results["scenario"])] * Path(str(results["scenario"])).is_file()
        if not candidates:
            return ViewerOptions(None, study_directory=study_directory, out=out)
        scenario, controller_path = candidates[0], study_directory / CONTROLLER_FILENAME
        controller = controller or (str(controller_path) if controller_path.is_file() else None)
    config = read_config(scenario, window.seconds, window.scale)
    if out and out.resolve() == config.path.parent.resolve():
        raise InputError(f"{out}: --out must not be the scenario's directory")
    if controller:
        get_task_name(controller)  # raises InputError for a missing or damaged file
    return ViewerOptions(scenario, window, controller, study_directory, out)
