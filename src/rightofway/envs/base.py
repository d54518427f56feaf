"""Creates the `BatchEnv` behind each Gymnasium and PettingZoo environment."""

import pkgutil
from pathlib import Path
from typing import Any

from rightofway.errors import InputError
from rightofway.scenario.loader import Scenario, load_scenario
from rightofway.tasks.base.batch_env import BatchEnv
from rightofway.tasks.base.task_spec import check_one_of
from rightofway.tasks.registry import choose_task


def create_batch_env(agents: int | None, *, maker: str | None = None, **options: Any) -> BatchEnv:
    """Create a `BatchEnv` from an environment's options.

    Args:
        agents: The total over all simulations, or None for every agent of one simulation.
        maker: The "module:function" factory of an environment that has no SUMO scenario.
        **options: `scenario`, `task`, `engine`, `vary`, `seconds`, `scale`, `render_mode`, and the
            task's options.

    Returns:
        The environment, not yet reset.

    Raises:
        InputError: An option is unknown or invalid.
    """
    return (pkgutil.resolve_name(maker) if maker else _create_scenario_env)(agents, **options)


def _create_scenario_env(
    agents: int | None,
    *,
    scenario: str | Path | Scenario,
    task: str | None = None,
    engine: str = "twin",
    vary: bool = False,
    seconds: float | None = None,
    scale: float = 1.0,
    render_mode: str | None = None,
    **options: Any,
) -> BatchEnv:
    check_one_of("render_mode", render_mode, (None, "rgb_array"))
    if vary and engine == "sumo":
        raise InputError("vary is set, but only the twin varies its demand")
    if not isinstance(scenario, Scenario):
        scenario = load_scenario(scenario, seconds, scale)
    task_class = choose_task(scenario, task)
    check_one_of("engine", engine, task_class.spec.engines)
    return task_class.create_env(
        task_class.prepare_scenario(scenario), engine, agents, vary, **options
    )
