"""The public functions that load, wrap and attach controllers of any task."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from rightofway.errors import InputError
from rightofway.jit.records import Array
from rightofway.tasks.base.controller import Controller
from rightofway.tasks.base.loading import read_controller
from rightofway.tasks.base.task_spec import LEARNED, PLAN
from rightofway.tasks.base.traci_adapter import get_net_file
from rightofway.tasks.registry import get_task_class, get_task_name

ControllerSpec = str | Path | Controller


def load_controller(source: ControllerSpec, task_name: str | None = None) -> Any:
    """Resolve a baseline name, a file or a controller object to a controller.

    Args:
        source: The name, path or controller.
        task_name: The task that it must belong to. By default its own, or signals for the plan.

    Returns:
        The controller.

    Raises:
        InputError: `source` is unknown or damaged, or belongs to a task other than `task_name`.
    """
    source_task = get_task_name(source) or task_name or "signals"
    if isinstance(source, str | Path) and task_name not in (None, source_task):
        raise InputError(f"{source}: made for the {source_task} task, not for {task_name}")
    return read_controller(get_task_class(task_name or source_task), source)


def attach(controller: ControllerSpec, sumo: Any, **options: Any) -> Any:
    """Give a controller control of a running SUMO simulation.

    Args:
        controller: A controller, the path of a controller file, or a baseline's name.
        sumo: `libsumo`, `traci` or a TraCI connection, already started.
        **options: The options of the controller's task.

    Returns:
        An adapter. Call its `step` before each `simulationStep`, and its `detach` to end control.

    Raises:
        InputError: `sumo` is not started, an option is invalid, or `controller` cannot be loaded
            or does not fit the network.
    """
    try:
        get_net_file(sumo)
    except Exception as error:  # libsumo and TraCI have no base class in common
        raise InputError(
            f"attach takes a controller, then libsumo or traci once it has been started ({error})"
        ) from None
    loaded_controller = load_controller(controller)
    return get_task_class(loaded_controller.task).attach(loaded_controller, sumo, **options)


def with_fallback(controller: ControllerSpec, fallback: ControllerSpec | None) -> Any:
    """Return a copy of a controller with another fallback.

    Args:
        controller: A controller, the path of a controller file, or a baseline's name.
        fallback: A baseline, a learned controller whose own fallback is used, or None to run
            with no fallback and no monitor.

    Returns:
        The new controller.

    Raises:
        InputError: An argument cannot be loaded, the two belong to different tasks, or `fallback`
            is learned and has no fallback.
    """
    loaded_controller = load_controller(controller)
    if fallback is None:
        return loaded_controller.without_fallback()
    task_class = get_task_class(loaded_controller.task)
    fallback_controller = load_controller(fallback, loaded_controller.task)
    if fallback_controller.kind == LEARNED:
        if not fallback_controller.fallback:
            raise InputError(
                f"{fallback_controller.source}: it is learned and has no fallback to use"
            )
        fallback_controller = fallback_controller.fallback
    return task_class.with_fallback(loaded_controller, fallback_controller)


def wrap_policy(
    policy: Callable[[Array, Array], Any],
    *,
    task: str = "signals",
    fallback: ControllerSpec | None = PLAN,
    **options: Any,
) -> Any:
    """Create a controller from a Python function, behind the task's safety layer and monitor.

    Args:
        policy: Maps one agent's observation and action mask to its action.
        task: The name of the task.
        fallback: As for `with_fallback`.
        **options: The options of the environment that `policy` was trained in, such as
            `observation` and `decision_s`. `deadline_s` is the timeout of each call. For signals,
            the lookahead also calls `policy` on forecast traffic, so pass `lookahead=False` if it
            is stateful.

    Returns:
        A controller for `evaluate`, `falsify` and `attach`.

    Raises:
        InputError: `task`, `fallback` or an option is invalid.
    """

    def apply_policy(observations: Array, masks: Array) -> Array:
        agent_inputs = zip(observations, masks, strict=True)
        return np.array([np.squeeze(np.asarray(policy(*inputs), float)) for inputs in agent_inputs])

    return with_fallback(get_task_class(task).wrap_policy(apply_policy, **options), fallback)
