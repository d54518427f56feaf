"""The entry points `train`, `study` and `sweep`."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from rightofway.cluster import open_pool
from rightofway.cluster.local_pool import Pool
from rightofway.errors import InputError, RightOfWayError
from rightofway.reporting.filenames import CONFIG_FILENAME
from rightofway.scenario.config import ScenarioConfig
from rightofway.scenario.loader import Scenario, compile_scenario, load_scenario
from rightofway.storage.files import write_atomically
from rightofway.studies.checkpoint import Checkpoint, InputDigests, check_resumable, hash_inputs
from rightofway.studies.config import Settings, read_scenario_settings, read_settings
from rightofway.studies.evaluation import get_warnings
from rightofway.studies.falsification import read_perturbations
from rightofway.studies.finalization import Trained, finalize_study
from rightofway.studies.output_directory import (
    CHECKPOINT_FILENAME,
    OutputDirectory,
    check_outside_scenario,
    find_resumable_directory,
    find_unused_path,
    open_output_directory,
)
from rightofway.studies.progress import Progress
from rightofway.studies.selection import FIRST_SELECTION_SEED
from rightofway.studies.training import TrainingRun
from rightofway.tasks.base.task import Task, create_baseline
from rightofway.tasks.base.task_spec import DEFAULT_INIT, PLAN, RANDOM_INIT, check_one_of
from rightofway.tasks.registry import choose_task, describe_task_choice, get_task_class


def train(
    scenario: str | Path,
    out: str | Path | None = None,
    *,
    overwrite: bool = False,
    resume: bool = False,
    ray: str | None = None,
    progress: Progress | None = None,
    **settings: Any,
) -> Trained:
    """Train a policy, select a controller in SUMO, and write it to `out/controller.safetensors`.

    During training, that file holds the best controller so far. A learned policy that loses the
    selection is written to `out/rejected.safetensors`.

    Args:
        scenario: The path of a .sumocfg, or the name of a built-in scenario.
        out: The output directory. By default, a new one under `runs/`.
        overwrite: Whether to replace earlier results in `out`, once this run has finished.
        resume: Whether to continue from the checkpoint in `out`.
        ray: The address of a Ray cluster. By default, only this machine is used.
        progress: Receives progress updates and messages. By default they are discarded.
        **settings: Fields of `Settings`, and optionally `config` (a TOML file) and `preset`.

    Returns:
        The selected controller, the output paths and a record of the run.

    Raises:
        InputError: The scenario or a setting is invalid, or `out` is in use or holds results.
        DivergedError: Training diverged. The last valid checkpoint is kept.
        WorkerError: A worker process exited.
    """
    progress = progress or Progress()
    task, run_settings, input_digests = _prepare_run(scenario, out, resume, settings)
    with _open_run(task, out, overwrite, resume, ray, progress) as (output_directory, pool):
        return _run_training(task, run_settings, input_digests, output_directory, pool, progress)


def study(
    scenario: str | Path,
    out: str | Path | None = None,
    *,
    overwrite: bool = False,
    resume: bool = False,
    ray: str | None = None,
    progress: Progress | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Run `train`, then compare its winner with the baselines in SUMO on held-out seeds.

    Afterwards `out/controller.safetensors` holds what the verdict recommends: the winner or the
    plan. It also writes `out/results.json`, `out/report.html` and `out/exports`.

    Args:
        scenario: The path of a .sumocfg, or the name of a built-in scenario.
        out: The output directory. By default, a new one under `runs/`.
        overwrite: Whether to replace earlier results in `out`, once this run has finished.
        resume: Whether to continue from the checkpoint in `out`.
        ray: The address of a Ray cluster. By default, only this machine is used.
        progress: Receives progress updates and messages. By default they are discarded.
        **settings: Fields of `Settings`, and optionally `config` (a TOML file) and `preset`.

    Returns:
        The content of `out/results.json`.

    Raises:
        InputError: The scenario or a setting is invalid, or `out` is in use or holds results.
        DivergedError: Training diverged. The last valid checkpoint is kept.
        WorkerError: A worker process exited.
    """
    progress = progress or Progress()
    task, run_settings, input_digests = _prepare_run(scenario, out, resume, settings)
    with _open_run(task, out, overwrite, resume, ray, progress) as (output_directory, pool):
        trained = _run_training(task, run_settings, input_digests, output_directory, pool, progress)
        return finalize_study(str(scenario), task, trained, pool, progress)


def sweep(
    scenario: str | Path,
    seeds: Iterable[int],
    out: str | Path | None = None,
    *,
    overwrite: bool = False,
    ray: str | None = None,
    **settings: Any,
) -> list[Path]:
    """Run `train` once for each seed. On a Ray cluster the runs are concurrent.

    Args:
        scenario: The path of a .sumocfg, or the name of a built-in scenario.
        seeds: The training seeds. The run with seed N writes to `out/seed-N`.
        out: The output directory. By default, a new one under `runs/`.
        overwrite: Whether to replace earlier results in those directories.
        ray: The address of a Ray cluster. By default, only this machine is used.
        **settings: As for `train`. With `ray`, `init` and `cases` cannot be files.

    Returns:
        The path of each seed's controller file.

    Raises:
        InputError: The scenario or a setting is invalid, or `out` is in use or holds results.
        DivergedError: Training diverged. The last valid checkpoint is kept.
        WorkerError: A worker process exited.
    """
    task, run_settings, input_digests = _prepare_run(scenario, out, False, settings)
    named_inits = DEFAULT_INIT, RANDOM_INIT, *task.spec.bundled_controllers
    if ray and (run_settings.cases or run_settings.init not in named_inits):
        raise InputError("init or cases is a file, which a sweep does not send to a cluster")
    config, seeds = task.scenario.config, list(dict.fromkeys(seeds))
    root = Path(out) if out else find_unused_path(config, config.name)
    check_outside_scenario(root, config)
    with ExitStack() as stack:
        directories = [
            stack.enter_context(open_output_directory(root / f"seed-{seed}", config, overwrite))
            for seed in seeds
        ]
        jobs = [
            ((replace(run_settings, seed=seed), input_digests), directory.path)
            for seed, directory in zip(seeds, directories, strict=True)
        ]
        with open_pool(ray) as pool, pool.cancel_on_error():
            for directory in directories if ray else ():  # a Ray node cannot delete them
                directory.remove_previous_outputs()
            pool.sweep(
                _train_in_worker, config, jobs, lambda index: directories[index].publish_outputs()
            )
    return [directory.controller for directory in directories]


def _train_in_worker(config: ScenarioConfig, job: tuple[Settings, InputDigests], out: Path) -> None:
    task = _create_task(compile_scenario(config), job[0])
    _run_training(task, *job, OutputDirectory(out, config, overwrite=True), Pool(), Progress())


def _create_task(scenario: Scenario, settings: Settings) -> Task[Any]:
    cases = read_perturbations(settings.cases, scenario) if settings.cases else ()
    return get_task_class(str(settings.task))(scenario, settings.task_config, cases)


def _prepare_run(
    scenario_argument: str | Path, out: str | Path | None, resume: bool, options: dict[str, Any]
) -> tuple[Task[Any], Settings, InputDigests]:
    """Validate the scenario and all settings, before any file is written."""
    preset = options.pop("preset", None)
    if resume:
        if out is None:
            raise InputError("resume is set, so out must be the directory of the run to resume")
        saved_config_path = find_resumable_directory(Path(out)) / CONFIG_FILENAME
        options.setdefault("config", saved_config_path)
    scenario_settings = read_scenario_settings(**options)
    scenario = load_scenario(scenario_argument, scenario_settings.seconds, scenario_settings.scale)
    task_class = choose_task(scenario, scenario_settings.task)
    source_config, scenario = scenario.config, task_class.prepare_scenario(scenario)
    check_one_of("preset", preset, (None, *task_class.spec.presets))
    # An observation implies the preset of the same name, except `paper`, which has no fallback.
    if (
        preset is None
        and (observation := options.get("observation")) in task_class.spec.presets
        and observation != "paper"
    ):
        preset = observation
    get_defaults = None if resume else partial(task_class.get_preset, scenario, preset)
    settings = read_settings(get_defaults=get_defaults, **options | {"task": task_class.spec.name})
    check_one_of("engine", settings.engine, task_class.spec.engines)
    if resume:
        check_resumable(read_settings(saved_config_path), settings, saved_config_path)
    task = _create_task(scenario, settings)
    input_digests = hash_inputs(source_config, settings.cases, task.cases)
    if resume:
        checkpoint = Checkpoint.load(saved_config_path.with_name(CHECKPOINT_FILENAME), task)
        checkpoint.check_inputs(input_digests)
    return task, settings, input_digests


@contextmanager
def _open_run(
    task: Task[Any],
    out: str | Path | None,
    overwrite: bool,
    resume: bool,
    ray: str | None,
    progress: Progress,
) -> Iterator[tuple[OutputDirectory, Pool]]:
    """Lock the output directory and open the pool. Publish the outputs if the block succeeds."""
    with open_output_directory(out, task.scenario.config, overwrite, resume) as directory:
        if directory.path != directory.destination:
            progress.show_message(
                f"The earlier results in {directory.destination} are kept until this run has "
                f"finished. Until then its files are in {directory.path}."
            )
        with open_pool(ray) as pool, pool.cancel_on_error():
            yield directory, pool
        directory.publish_outputs()


def _run_training(
    task: Task[Any],
    settings: Settings,
    input_digests: InputDigests,
    output_directory: OutputDirectory,
    pool: Pool,
    progress: Progress,
) -> Trained:
    checkpoint = (
        Checkpoint.load(output_directory.checkpoint, task) if output_directory.is_resumed else None
    )
    progress.show_message(describe_task_choice(task.scenario, task.spec.name))
    notes = get_warnings(task, uses_twin=settings.engine == "twin")
    for note in notes:
        progress.show_message(note)
    if task.skip_reason:
        return _deliver_plan(task, settings, output_directory, notes, progress)
    training = TrainingRun(task, settings, input_digests, output_directory, pool, progress)
    try:
        controller, record = training.run(checkpoint)
    except (KeyboardInterrupt, RightOfWayError):
        if training.candidates:
            progress.show_message(
                f"Stopped. The best controller so far is {output_directory.controller}, "
                "not yet selected in SUMO. "
                f"The last valid checkpoint is {output_directory.checkpoint}."
            )
        raise
    record["notes"] = [*notes, *record["notes"]]
    return Trained(
        controller,
        output_directory,
        record,
        training.comparison_baselines,
        training.ranked_baselines,
        training.rejected,
    )


def _deliver_plan(
    task: Task[Any],
    settings: Settings,
    output_directory: OutputDirectory,
    notes: list[str],
    progress: Progress,
) -> Trained:
    """Write the plan as the controller, for a task whose `skip_reason` rules out training."""
    notes.append(f"{task.skip_reason}, so nothing was trained.")
    progress.show_message(notes[-1])
    output_directory.save_controllers(create_baseline(task, PLAN))
    write_atomically(output_directory.config, settings.as_toml())
    selection: dict[str, Any] = {
        "winner": PLAN,
        "best_classical": PLAN,
        "fallback": None,
        "faults": {},
        task.spec.report.cost_metric.metric: {},
    }
    record = {
        "delivered": PLAN,
        "rejected": {},
        "trainer": None,
        "settings": settings.as_dict(),
        "training": [],
        "notes": notes,
    }
    return Trained(
        create_baseline(task, PLAN),
        output_directory,
        record | {"selection": selection | {"first_seed": FIRST_SELECTION_SEED}},
        {},
    )
