"""Resolves a baseline name or a file to a controller of one task."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from rightofway.errors import InputError
from rightofway.scenario.loader import load_scenario
from rightofway.storage import formats
from rightofway.tasks.base.controller import Controller
from rightofway.tasks.base.task import Task
from rightofway.tasks.base.task_spec import DEFAULT_INIT, LEARNED, RANDOM_INIT, TrainingConfig


def check_controller_file(path: str | Path, controller_names: Iterable[str]) -> None:
    """Raise `InputError` unless `path` is a file. The message suggests `controller_names`."""
    if Path(path).is_dir():
        raise InputError(f"{path}: a directory; give a file, such as its controller.safetensors")
    if not Path(path).is_file():
        names = ", ".join(controller_names)
        raise InputError(f"{path}: no such file; give a controller file or one of {names}")


def read_controller[C: Controller](task_class: type[Task[C]], source: str | Path | C) -> C:
    """Return the baseline or bundled controller named `source`, or else read that file.

    A controller object is returned unchanged if it belongs to the task.
    """
    spec = task_class.spec
    if not isinstance(source, str | Path):
        if source.task != spec.name:
            raise InputError(f"{source.kind}: made for the {source.task} task, not for {spec.name}")
        return source
    if source in spec.baseline_names:
        return task_class.controller_class(source)
    path = spec.bundled_controllers.get(source, source) if isinstance(source, str) else source
    check_controller_file(path, spec.controller_names)
    return task_class.controller_class.deserialize(
        *formats.load_tensors(Path(path), spec.name), Path(source)
    )


def load_initial_controller[C: Controller](
    task: Task[C], training_config: TrainingConfig
) -> C | None:
    """Return the learned controller that `training_config.init` names, or None if it names none."""
    init, algo = training_config.init, training_config.algo
    if init in (DEFAULT_INIT, RANDOM_INIT):
        return None
    controller: Any = read_controller(type(task), init)
    if controller.kind != LEARNED:
        raise InputError(f"init is {init}, which is {controller.kind}, and not learned")
    if bool(controller.agent) == training_config.is_default_policy:
        learner = f"algo {algo}" if algo else "the default learner"
        advice = (
            "give the algo that made it, and any learner.network"
            if controller.agent
            else "to train it further, give no algo and no learner.network"
        )
        raise InputError(f"init is {init}, whose policy is not one that {learner} trains; {advice}")
    return controller


def load_task_from_sumo[T: Task[Any]](task_class: type[T], sumo: Any, controller: Any) -> T:
    """Return the task on the scenario that `sumo` is running, in order to tune `controller`."""
    if not (config_path := sumo.simulation.getOption("configuration-file")):
        kind = (controller.fallback or controller).kind
        raise InputError(f"{kind} is fitted to a scenario's demand; start SUMO with a .sumocfg")
    return task_class(load_scenario(config_path), controller.config)
