"""The task registry, and task detection. Importing it loads only the tasks' config modules."""

import pkgutil
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields
from importlib.metadata import entry_points
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rightofway.errors import InputError
from rightofway.tasks.base.task_spec import PLAN, TaskSpec
from rightofway.tasks.driving import config as driving
from rightofway.tasks.ramps import config as ramps
from rightofway.tasks.signals import config as signals
from rightofway.tasks.vehicles import config as vehicles

if TYPE_CHECKING:
    from rightofway.scenario.loader import Scenario
    from rightofway.tasks.base.controller import Controller
    from rightofway.tasks.base.task import Task


ENTRY_POINT_GROUP = "rightofway.tasks"


def _load_task_specs() -> dict[str, TaskSpec]:
    """Return the built-in tasks and then the installed ones. An invalid one is skipped."""
    built_in = signals, ramps, vehicles, driving
    specs = {module.TASK_SPEC.name: module.TASK_SPEC for module in built_in}
    for entry_point in sorted(entry_points(group=ENTRY_POINT_GROUP), key=attrgetter("name")):
        try:
            spec = entry_point.load()
            _check_unique_names(spec, specs.values())
        except Exception as error:  # another package's error must not disable the other tasks
            warnings.warn(f"the task {entry_point.value} is skipped: {error!r}", stacklevel=1)
        else:
            specs[spec.name] = spec
    return specs


def _check_unique_names(spec: TaskSpec, registered_specs: Iterable[TaskSpec]) -> None:
    for other in registered_specs:
        if duplicates := _get_reserved_names(spec) & _get_reserved_names(other):
            raise ValueError(f"the {other.name} task already has {', '.join(sorted(duplicates))}")


def _get_reserved_names(spec: TaskSpec) -> set[str]:
    return {
        f"the name {spec.name}",
        *(f"the setting {field.name}" for field in fields(spec.config_class)),
        *(f"the controller {name}" for name in spec.controller_names if name != PLAN),
        *(f"the environment {name}" for name in spec.environments),
    }


TASK_SPECS = _load_task_specs()


@dataclass(frozen=True, kw_only=True)
class TaskConfigs(*(spec.config_class for spec in reversed(TASK_SPECS.values()))):  # type: ignore[misc]
    """The union of all tasks' settings."""


def get_task_spec(name: str) -> TaskSpec:
    if name not in TASK_SPECS:
        raise InputError(f"task is {name!r}; it must be one of {', '.join(TASK_SPECS)}")
    return TASK_SPECS[name]


def get_task_class(name: str) -> type["Task[Any]"]:
    return pkgutil.resolve_name(get_task_spec(name).entry_point)


def get_task_name(source: "str | Path | Controller") -> str | None:
    """Return the task of a controller, file or name, or None for the plan, which all tasks have."""
    from rightofway.storage import formats
    from rightofway.tasks.base.loading import check_controller_file

    if not isinstance(source, str | Path):
        return source.task
    if source == PLAN:
        return None
    for name, spec in TASK_SPECS.items():
        if source in spec.controller_names:
            return name
    names = dict.fromkeys(name for spec in TASK_SPECS.values() for name in spec.controller_names)
    check_controller_file(source, names)
    if (task := formats.read_task_name(Path(source))) not in TASK_SPECS:
        raise InputError(f"{source}: made for the {task} task, which is not installed")
    return task


def choose_task(
    scenario: "Scenario",
    task_name: str | None = None,
    controllers: Iterable["str | Path | Controller"] = (),
) -> type["Task[Any]"]:
    """Return the task `task_name`, or else that of `controllers`, or else that of `scenario`."""
    task_name = task_name or next(filter(None, map(get_task_name, controllers)), None)
    if task_name := task_name or scenario.additionals.get_setting("task"):
        return get_task_class(task_name)
    for task_class in _iter_tasks_in_detection_order():
        if task_class.supports_scenario(scenario):
            return task_class
    raise InputError(
        f"{scenario.config.path}: its network "
        f"{scenario.config.get_input_files('net-file')[0].name} has no "
        "traffic signals and no on-ramp; to control its vehicles, give --task vehicles"
    )


def describe_task_choice(scenario: "Scenario", task_name: str) -> str:
    """Return sentences that say why `choose_task` gave the task `task_name` for `scenario`."""
    if stored_name := scenario.additionals.get_setting("task"):
        if stored_name == task_name:
            return f"The task is {task_name}, as set in the scenario's additional files."
    else:
        reasons: list[str] = []
        for task_class in _iter_tasks_in_detection_order():
            reasons.insert(0, task_class.describe_detection(scenario))
            if task_class.supports_scenario(scenario):
                if task_class.spec.name == task_name:
                    return " ".join([f"The task is {task_name}.", *filter(None, reasons)])
                break
    return f"The task is {task_name}, as set by --task or by the controllers."


def _iter_tasks_in_detection_order() -> Iterator[type["Task[Any]"]]:
    names = sorted(TASK_SPECS, key=lambda name: not TASK_SPECS[name].has_detection_priority)
    return map(get_task_class, names)


def filter_task_settings(task: str, values: dict[str, Any]) -> dict[str, Any]:
    """Return `values` without other tasks' settings. Raise `InputError` if one is not default."""
    settings = dict(values)
    for other_task in TASK_SPECS.keys() - {task}:
        for field in fields(TASK_SPECS[other_task].config_class):
            if settings.pop(field.name, field.default) != field.default:
                raise InputError(
                    f"{field.name} is set, but it is for the {other_task} task, not {task}"
                )
    return settings
