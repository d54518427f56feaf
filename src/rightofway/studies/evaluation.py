"""Comparison of controllers on the same seeds."""

import re
from collections import Counter
from collections.abc import Container, Iterable, Mapping
from concurrent.futures import Future
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from rightofway.assurance.monitor import SWITCH_SCHEMA
from rightofway.cluster import open_pool
from rightofway.cluster.local_pool import Pool
from rightofway.errors import InputError
from rightofway.scenario.config import ScenarioConfig
from rightofway.scenario.launch import check_display
from rightofway.scenario.loader import Scenario, load_scenario
from rightofway.studies.baselines import filter_distinct_baselines
from rightofway.studies.progress import Progress
from rightofway.tasks.api import ControllerSpec, load_controller
from rightofway.tasks.base.capabilities import SupportsOtherEngines
from rightofway.tasks.base.faults import FAULT_SCHEMA
from rightofway.tasks.base.task import EpisodeResult, Task, submit_sumo_run
from rightofway.tasks.base.task_spec import LEARNED, split_options
from rightofway.tasks.registry import choose_task, describe_task_choice, filter_task_settings

FINAL_SEEDS = range(101, 111)  # never used to train or to select
MAX_SEEDS, MAX_SEED_VALUE = 10_000, 2**31 - 1


def evaluate(
    scenario: str | Path | Scenario,
    controllers: Iterable[ControllerSpec] | Mapping[str, ControllerSpec] | None = None,
    *,
    task: str | None = None,
    engine: str = "sumo",
    seeds: Iterable[int] = FINAL_SEEDS,
    seconds: float | None = None,
    scale: float = 1.0,
    outputs: Path | None = None,
    ray: str | None = None,
    gui: bool = False,
    progress: Progress | None = None,
    **task_settings: Any,
) -> dict[str, Any]:
    """Run each controller on each seed.

    Args:
        scenario: The path of a .sumocfg, the name of a built-in scenario, or a loaded scenario.
        controllers: Baseline names, controller files or controller objects. A mapping also sets
            their names in the results. By default, the task's baselines.
        task: The task. By default that of the controllers, or else of the scenario.
        engine: The simulator: "sumo", "twin" or, for driving, "carla".
        seeds: The simulation seeds.
        seconds: The duration to simulate. By default, the whole scenario.
        scale: The factor on the demand.
        outputs: The directory for the files that the scenario writes. By default they are
            discarded.
        ray: The address of a Ray cluster. By default, only this machine is used.
        gui: Whether to show the runs in sumo-gui, one after another.
        progress: Receives progress updates and messages. By default they are discarded.
        **task_settings: Settings of the task, such as `sensing`, which override each controller's.

    Returns:
        The results, in which `["controllers"][name][metric]` has one value for each seed.

    Raises:
        InputError: An argument is invalid, or a controller does not fit the scenario.
        SimulatorError: The simulator failed.
        WorkerError: A worker process exited.
    """
    progress, seeds = progress or Progress(), list(seeds)
    if not 0 < len(seeds) <= MAX_SEEDS or not all(0 <= seed <= MAX_SEED_VALUE for seed in seeds):
        raise InputError(f"seeds must be 1 to {MAX_SEEDS:,} numbers from 0 to {MAX_SEED_VALUE}")
    if gui:
        if engine != "sumo" or ray:
            raise InputError("gui shows runs of SUMO on this machine; omit --engine and --ray")
        check_display()
    sources = {} if controllers is None else index_by_name(controllers)
    if not isinstance(scenario, Scenario):
        scenario = load_scenario(scenario, seconds, scale)
    elif (seconds, scale) != (None, 1):
        raise InputError("the scenario is loaded already; give seconds and scale to load_scenario")
    task_class = choose_task(scenario, task, sources.values())
    if engine not in task_class.spec.engines:
        raise InputError(
            f"engine is {engine!r}; it must be {' or '.join(sorted(task_class.spec.engines))}"
        )
    controllers_by_name = {
        name: load_controller(source, task_class.spec.name)
        for name, source in (
            sources or index_by_name(task_class.spec.comparison.default_baselines)
        ).items()
    }
    overrides, unknown_settings = split_options(
        task_class.spec.config_class, filter_task_settings(task_class.spec.name, task_settings)
    )
    for name in unknown_settings:
        raise InputError(f"{name} is not an option of evaluate")
    scenario = task_class.prepare_scenario(scenario)
    create_task = cache(lambda config: task_class(scenario, config))
    baseline_names = {
        name
        for name in controllers_by_name
        if sources.get(name, name) in task_class.spec.baseline_names
    }
    for name, config in _resolve_configs(task_class, controllers_by_name, baseline_names).items():
        config = replace(config, **overrides)  # validated before any run starts
        controllers_by_name[name] = (bound_task := create_task(config)).prepare_controller(
            replace(controllers_by_name[name], config=config)
        )
    if not sources:
        controllers_by_name = {
            name: controllers_by_name[name]
            for name in filter_distinct_baselines(bound_task, controllers_by_name)
        }
    progress.show_message(describe_task_choice(scenario, task_class.spec.name))
    for note in get_warnings(bound_task, uses_twin=engine == "twin"):
        progress.show_message(note)
    with open_pool(ray) as pool:
        return compare_controllers(
            bound_task,
            controllers_by_name,
            pool,
            engine,
            seeds,
            outputs=outputs,
            progress=progress,
            gui=gui,
        )


def _resolve_configs(
    task_class: type[Task[Any]], controllers_by_name: dict[str, Any], baseline_names: set[str]
) -> dict[str, Any]:
    """Return each controller's config.

    If the task shares configs, the first learned controller, or else the first stored one, gives
    its config to the named baselines and its `common_settings` to the other controllers.
    """
    stored_controllers = [
        controller for name, controller in controllers_by_name.items() if name not in baseline_names
    ]
    if not (stored_controllers and task_class.spec.comparison.is_config_shared):
        return {name: controller.config for name, controller in controllers_by_name.items()}
    reference_config = min(
        stored_controllers, key=lambda controller: controller.kind != LEARNED
    ).config
    common_values = {
        setting: getattr(reference_config, setting)
        for setting in task_class.spec.comparison.common_settings
    }
    return {
        name: reference_config
        if name in baseline_names
        else replace(controller.config, **common_values)
        for name, controller in controllers_by_name.items()
    }


def compare_controllers(
    task: Task[Any],
    controllers_by_name: dict[str, Any],
    pool: Pool,
    engine: str = "sumo",
    seeds: Iterable[int] = FINAL_SEEDS,
    *,
    outputs: Path | None,
    progress: Progress,
    gui: bool = False,
) -> dict[str, Any]:
    seeds = list(seeds)
    if engine == "sumo":
        config = replace(task.scenario.config, has_gui=gui)
        runs = run_all_in_sumo(task, controllers_by_name, pool, seeds, outputs, progress, config)
    elif isinstance(task, SupportsOtherEngines):
        runs = {
            name: task.run_on_engine(engine, controller, seeds)
            for name, controller in controllers_by_name.items()
        }
    else:
        runs = {
            name: task.create_evaluator(controller)(seeds, None)
            for name, controller in controllers_by_name.items()
        }
    return tabulate_results(task, runs, engine, seeds)


def group_by_metric(runs: list[EpisodeResult]) -> dict[str, list[float]]:
    return {
        metric: [run.metrics[metric] for run in runs]
        for metric in runs[0].metrics
        if all(metric in run.metrics for run in runs)
    }


def tabulate_results(
    task: Task[Any], runs: dict[str, list[EpisodeResult]], engine: str, seeds: list[int]
) -> dict[str, Any]:
    scenario = task.scenario
    return {
        "controllers": {name: group_by_metric(episodes) for name, episodes in runs.items()},
        "faults": {
            name: dict(sum((Counter(run.faults) for run in episodes), Counter()))
            for name, episodes in runs.items()
        },
        "fault_events": {
            name: [[FAULT_SCHEMA.encode(event) for event in run.fault_events] for run in episodes]
            for name, episodes in runs.items()
        },
        "fallbacks": {
            name: episodes[0].fallback for name, episodes in runs.items() if episodes[0].fallback
        },
        "switches": {
            name: [[SWITCH_SCHEMA.encode(switch) for switch in run.switches] for run in episodes]
            for name, episodes in runs.items()
            if episodes[0].fallback
        },
        "trips": {
            name: [run.trips for run in episodes]
            for name, episodes in runs.items()
            if episodes[0].trips
        },
        "task": task.spec.name,
        "scenario": str(scenario.config.path),
        "engine": engine,
        "seeds": seeds,
        "begin_s": scenario.config.begin_s,
        "end_s": scenario.config.end_s,
        "scale": scenario.config.scale,
    }


def get_warnings(task: Task[Any], uses_twin: bool) -> list[str]:
    """Return the task's and SUMO's warnings and, if `uses_twin`, the twin's approximations."""
    notes = [*task.get_warnings(), *task.scenario.warnings]
    if uses_twin and (approximations := task.scenario.demand.approximations):
        notes.append(f"In the twin, {'; '.join(approximations)}.")
    return notes


def index_by_name(
    controllers: ControllerSpec | Iterable[ControllerSpec] | Mapping[str, ControllerSpec],
) -> Mapping[str, ControllerSpec]:
    if isinstance(controllers, Mapping):
        return controllers
    is_single = isinstance(controllers, str) or not isinstance(controllers, Iterable)
    sources: Any = [controllers] if is_single else controllers
    return {
        str(source) if isinstance(source, str | Path) else source.kind: source for source in sources
    }


def run_all_in_sumo(
    task: Task[Any],
    controllers: dict[str, Any],
    pool: Pool,
    seeds: list[int],
    outputs: Path | None,
    progress: Progress,
    config: ScenarioConfig | None = None,
    detailed: Container[str] = (),
) -> dict[str, list[EpisodeResult]]:
    """Run every seed. For names in `detailed`, measure emissions and record the first seed."""
    base_config = config or task.scenario.config

    def submit_run(index: int, name: str, seed: int) -> Future[EpisodeResult]:
        label = name if re.fullmatch(r"[a-z-]+", name) else f"controller-{index + 1}"
        directory = outputs and outputs / label / f"seed-{seed}"
        run_config = replace(base_config, has_emissions=True, is_recorded=seed == seeds[0])
        run_config = run_config if name in detailed else base_config
        run = submit_sumo_run(task, pool, controllers[name], seed, directory, run_config)
        if run_config.has_gui:  # one window at a time
            run.result()
        return run

    with pool.cancel_on_error():
        futures_by_name = {
            name: [submit_run(index, name, seed) for seed in seeds]
            for index, name in enumerate(controllers)
        }
        all_futures = [future for futures in futures_by_name.values() for future in futures]
        for done_count, future in enumerate(all_futures):
            progress.update_progress("Evaluating in SUMO", done_count / len(all_futures))
            future.result()
    progress.update_progress("Evaluating in SUMO", 1.0)
    if outputs:
        _remove_empty_directories(outputs)
    return {
        name: [future.result() for future in futures] for name, futures in futures_by_name.items()
    }


def _remove_empty_directories(root: Path) -> None:
    for directory in (*root.glob("*/seed-*"), *root.glob("*"), root):
        if directory.is_dir() and not any(directory.iterdir()):
            directory.rmdir()
