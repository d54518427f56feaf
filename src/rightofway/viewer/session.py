"""The viewer's server-side state. It outlives the page, and all browser tabs share it."""

from collections import deque
from dataclasses import replace
from pathlib import Path
from threading import RLock
from typing import Any

import numpy as np

from rightofway.cluster.local_pool import ProcessActor
from rightofway.errors import InputError, RightOfWayError, SimulatorError, WorkerError
from rightofway.reporting.filenames import REJECTED_FILENAME
from rightofway.reporting.replay import serialize_road_map
from rightofway.scenario.loader import load_scenario
from rightofway.scenario.network import ROAD
from rightofway.studies.config import Settings
from rightofway.studies.output_directory import find_unused_path
from rightofway.tasks.api import load_controller
from rightofway.tasks.base.capabilities import SupportsFalsification
from rightofway.tasks.base.task import Task, create_baseline
from rightofway.tasks.base.task_spec import PLAN, check_one_of
from rightofway.tasks.registry import choose_task
from rightofway.viewer.options import ViewerOptions
from rightofway.viewer.simulation import LiveRunHost
from rightofway.viewer.training import StudyProcess

# Labels of the controllers that are listed in addition to the baselines.
FILE_CONTROLLER, TRAINING_CONTROLLER = "from the file", "from the training"
REJECTED_POLICY = "rejected by the study"
_MAX_PREVIOUS_RUNS = 3


class Session:
    def __init__(self, options: ViewerOptions) -> None:
        self.options, self._lock = options, RLock()
        self._actor: ProcessActor | None = None
        self._training: StudyProcess | None = None
        self._task: Task[Any] | None = None
        self._previous_runs = deque[dict[str, Any]](maxlen=_MAX_PREVIOUS_RUNS)
        self._run_info: dict[str, Any] = {"run_number": 0}
        self._detector_lanes: list[int] = []

    @property
    def task(self) -> Task[Any]:
        if not self._task:
            raise InputError("no simulation is running; press Restart")
        return self._task

    @property
    def study(self) -> Path | None:
        """The directory of the latest completed study."""
        training = self._training
        return (
            training.directory
            if training and training.has_succeeded
            else self.options.study_directory
        )

    def start(self, name: str, choice: str | None, seed: int, is_monitored: bool) -> None:
        """Start a run.

        `choice` defaults to the --controller option, or else the task's baseline.
        """
        check_one_of("scenario", name, self.options.scenarios)
        with self._lock:
            files, window = self._list_controller_files(name), self.options.get_window(name)
            option_controllers = [
                item for item in [self.options.controller] if name == self.options.scenario
            ]
            scenario = load_scenario(name, window.seconds, window.scale)
            task_class = choose_task(scenario, window.task, filter(None, option_controllers))
            baseline_names, names = task_class.spec.baseline_names, task_class.spec.controller_names
            default = (
                FILE_CONTROLLER
                if FILE_CONTROLLER in files
                else next(
                    filter(None, option_controllers), task_class.spec.selection.timing_baseline
                )
            )
            check_one_of("controller", choice := choice or default, [*names, *files])
            version = (
                self._training.version if self._training and choice == TRAINING_CONTROLLER else ""
            )
            controller = load_controller(files.get(choice, choice), task_class.spec.name)
            if (
                task_class.spec.comparison.is_config_shared
                and choice in baseline_names
                and FILE_CONTROLLER in files
            ):  # as in `evaluate`
                controller = replace(
                    controller,
                    config=load_controller(files[FILE_CONTROLLER], task_class.spec.name).config,
                )
            task = task_class(task_class.prepare_scenario(scenario), controller.config)
            if not is_monitored:
                controller = controller.without_fallback()
            elif not controller.fallback:
                controller = task_class.with_fallback(controller, create_baseline(task, PLAN))
            controller = task.prepare_controller(controller)
            self._archive_run(name)
            self._call_actor("start", task.scenario, controller, seed)
            self._task, self._detector_lanes = task, _get_detector_lanes(task, controller)
            self._run_info = {
                "run_number": self._run_info["run_number"] + 1,
                "scenario": name,
                "controller": choice,
                "names": names,
                "seed": seed,
                "is_monitored": is_monitored,
                "version": version,
                "step_s": task.scenario.step_s,
            }

    def call_live_run(self, method: str, *arguments: Any) -> Any:
        return self._call_actor("call_live_run", method, *arguments)

    def get_lane_id(self, index: int, needs_detector: bool = False) -> str:
        network = self.task.scenario.network
        if not (0 <= index < len(network.lanes) and network.lanes["kind"][index] == ROAD):
            raise InputError(f"there is no lane {index}; pick one on the map")
        if needs_detector and index not in self._detector_lanes:
            raise InputError(f"this controller has no detector on {network.lane_ids[index]}")
        return network.lane_ids[index]

    def get_map(self) -> dict[str, Any]:
        network = self.task.scenario.network
        road_map = serialize_road_map(network, self.task.scenario.programs)
        lane_ids = {
            lane: network.lane_ids[lane] for lane, kind, *_ in road_map["lanes"] if kind == ROAD
        }
        detector_lanes = np.intersect1d(self._detector_lanes, list(lane_ids)).astype(int).tolist()
        return road_map | {"lane_ids": lane_ids, "detector_lanes": detector_lanes}

    def get_state(self) -> dict[str, Any]:
        with self._lock:
            run_info = dict(self._run_info)
            if self._task:
                run_info["controllers"] = [
                    *self._list_controller_files(run_info["scenario"]),
                    *run_info["names"],
                ]
            return run_info | {
                "current_run": self._get_history(),
                "previous_runs": list(self._previous_runs),
                "training": self._training and self._training.get_state(),
                "has_report": bool(self.study),
            }

    def start_training(self, algo: Any, minutes: float, seed: int) -> None:
        with self._lock:
            if self._training and self._training.is_running:
                raise InputError("a training is running; stop it first")
            # raises InputError for an invalid value
            Settings(algo=algo, minutes=minutes, seed=seed)
            task, name = self.task, self._run_info["scenario"]
            settings = vars(self.options.get_window(name)) | {"task": task.spec.name}
            settings |= {"algo": algo, "minutes": minutes, "seed": seed}
            options = [f"--{key}={value}" for key, value in settings.items() if value is not None]
            config = task.scenario.config
            out = find_unused_path(config, config.name, self.options.out)
            self._training = StudyProcess(name, options, out, task.spec.report.cost_metric)

    def stop_training(self) -> Path | None:
        """Stop the running study and return its directory, or None if none is running."""
        if not (self._training and self._training.is_running):
            return None
        self._training.stop()
        return self._training.directory

    def close(self) -> None:
        self.stop_training()
        if self._actor:
            self._actor.close()

    def _list_controller_files(self, scenario: str) -> dict[str, str]:
        files, controller, training = {}, self.options.controller, self._training
        if controller and scenario == self.options.scenario and Path(controller).is_file():
            files[FILE_CONTROLLER] = controller
        if training and training.scenario == scenario and training.version:
            files[TRAINING_CONTROLLER] = str(training.controller)
        studied_scenario = self.options.scenario
        if training and training.has_succeeded:
            studied_scenario = training.scenario
        if (
            self.study
            and scenario == studied_scenario
            and (self.study / REJECTED_FILENAME).is_file()
        ):
            files[REJECTED_POLICY] = str(self.study / REJECTED_FILENAME)
        return files

    def _get_history(self) -> dict[str, Any]:
        try:
            return self.call_live_run("get_history")
        except RightOfWayError:
            return {"history": [], "switches": []}

    def _archive_run(self, scenario: str) -> None:
        if scenario != self._run_info.get("scenario"):
            self._previous_runs.clear()
        elif history := self._get_history()["history"]:
            run_number, controller = self._run_info["run_number"], self._run_info["controller"]
            self._previous_runs.append(
                {"run_number": run_number, "controller": controller, "history": history}
            )

    def _call_actor(self, method: str, *arguments: Any) -> Any:
        with self._lock:
            self._actor = self._actor or ProcessActor(LiveRunHost)
            try:
                return self._actor.call_method(method, *arguments).result()
            except WorkerError:
                self._actor = None
                raise SimulatorError("SUMO has crashed; press Restart") from None


def _get_detector_lanes(task: Task[Any], controller: Any) -> list[int]:
    try:
        return (
            task.get_detector_lanes(controller) if isinstance(task, SupportsFalsification) else []
        )
    except InputError:  # the task has no detectors
        return []
