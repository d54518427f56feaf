"""Learn traffic control in a compiled twin of a SUMO network, and prove it in SUMO."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import wrapt

from rightofway.errors import (
    DivergedError,
    InputError,
    RightOfWayError,
    SimulatorError,
    WorkerError,
)

if TYPE_CHECKING:
    from rightofway.envs.pettingzoo_env import parallel_env
    from rightofway.scenario.loader import load_scenario
    from rightofway.studies.evaluation import evaluate
    from rightofway.studies.falsification import falsify
    from rightofway.studies.fleet_sweep import sweep_fleet
    from rightofway.studies.study import study, sweep, train
    from rightofway.tasks.api import attach, with_fallback, wrap_policy

__all__ = [
    "DivergedError",
    "InputError",
    "RightOfWayError",
    "SimulatorError",
    "WorkerError",
    "attach",
    "evaluate",
    "falsify",
    "load_scenario",
    "parallel_env",
    "study",
    "sweep",
    "sweep_fleet",
    "train",
    "with_fallback",
    "wrap_policy",
]

# Imported on first use, so that the command line starts without Numba, JAX or SUMO.
_MODULE_BY_NAME = {
    "attach": "tasks.api",
    "evaluate": "studies.evaluation",
    "falsify": "studies.falsification",
    "load_scenario": "scenario.loader",
    "parallel_env": "envs.pettingzoo_env",
    "study": "studies.study",
    "sweep": "studies.study",
    "sweep_fleet": "studies.fleet_sweep",
    "train": "studies.study",
    "with_fallback": "tasks.api",
    "wrap_policy": "tasks.api",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'rightofway' has no attribute {name!r}")
    return getattr(import_module(f"rightofway.{_MODULE_BY_NAME[name]}"), name)


def _register_environments(gymnasium: Any) -> None:
    from rightofway.tasks.registry import TASK_SPECS

    environments = {
        name: {"task": task, "scenario": scenario}
        for task, spec in TASK_SPECS.items()
        for name, scenario in spec.environments.items()
    }
    environments["Racetrack-v0"] = {"maker": "rightofway.tasks.racing.env:create_racing_env"}
    for name, options in environments.items():
        gymnasium.register(
            f"rightofway/{name}",
            entry_point="rightofway.envs.gymnasium_env:TrafficEnv",
            vector_entry_point="rightofway.envs.vector_env:TrafficVectorEnv",
            kwargs=options,
        )


# The hook works in either import order, and keeps Gymnasium out of the CLI's start-up.
wrapt.register_post_import_hook(_register_environments, "gymnasium")
