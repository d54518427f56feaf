"""The commands and their options. Each imports its slow dependencies only when it runs."""

import json as json_format
import re
import tomllib
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from threading import Thread
from typing import Annotated, Any, Literal

from cyclopts import App, Parameter

import rightofway
from rightofway.cli.build import Flat, build
from rightofway.cli.driving import film, race
from rightofway.errors import InputError
from rightofway.studies.config import ScenarioSettings, Settings
from rightofway.tasks.base.task_spec import LEARNED
from rightofway.tasks.registry import TaskConfigs

app = App(
    name="rightofway",
    help="Learn traffic control in a compiled twin of a SUMO network, and prove it in SUMO.",
    help_format="plaintext",
    default_parameter=Parameter(negative=()),
)
app.command(build)
app.command(film, sort_key=5)
app.command(race, sort_key=6)


@dataclass(frozen=True, kw_only=True)
class RunOptions(Settings):
    out: Path | None = None
    """Directory for the controller and the run's other files. By default a new one under runs/."""
    overwrite: bool = False
    """Replace earlier results in that directory, once this run has finished."""
    resume: bool = False
    """Resume from the last checkpoint in that directory."""
    config: Path | None = None
    """A TOML file of settings. Options given here override it."""
    preset: Literal["paper", "image"] | None = None
    """A named set of settings."""
    ray: str | None = None
    """Address of a Ray cluster to distribute the work over."""

    def __new__(cls, **options: Any) -> Any:
        """Return a dict of the explicit options, so that no default overrides the config file."""
        if "learner" in options:
            options["learner"] = {
                name: _parse_value(text) for name, text in options["learner"].items()
            }
        return options


@dataclass(frozen=True, kw_only=True)
class ConfigOverrides(TaskConfigs):
    def __new__(cls, **options: Any) -> Any:
        """Return a dict of the explicit options, so that no default overrides a stored config."""
        return options


def _parse_value(text: str) -> Any:
    """Parse `text` as a TOML value, or else return it as a string."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text


@app.command(sort_key=0)
def study(scenario: str, /, *, run: Annotated[RunOptions | None, Flat] = None) -> None:
    """Train a controller, select it in SUMO, and compare it there with the network's own plan.

    Args:
        scenario: A .sumocfg, or a built-in such as grid, motorway, highway or town.
    """
    from rightofway.cli import display

    options: Any = run or {}
    with display.ProgressBars() as bars:
        results = rightofway.study(scenario, progress=bars, **options)
    display.print_study(results)


@app.command(sort_key=1)
def train(
    scenario: str, /, *, run: Annotated[RunOptions | None, Flat] = None, seeds: str | None = None
) -> None:
    """Train a controller and select it in SUMO, with no final evaluation.

    Args:
        scenario: A .sumocfg, or a built-in such as grid, motorway, highway or town.
        seeds: Train once for each of these seeds, such as 0-4, into directories seed-N.
    """
    from rightofway.cli import display
    from rightofway.reporting.filenames import REJECTED_FILENAME
    from rightofway.reporting.summary import format_rejections, format_trainer_notes
    from rightofway.tasks.api import load_controller

    options: Any = run or {}
    if seeds is not None:
        for controller_path in rightofway.sweep(scenario, parse_seeds(seeds), **options):
            print(f"Wrote {controller_path} ({load_controller(controller_path).kind}).")
            if (rejected_path := controller_path.with_name(REJECTED_FILENAME)).exists():
                print(f"Its learned policy lost the selection, and is kept as {rejected_path}.")
        return
    with display.ProgressBars() as bars:
        trained = rightofway.train(scenario, progress=bars, **options)
    for note in format_trainer_notes(trained.record) + format_rejections(trained.record):
        print(note)
    print(f"Wrote {trained.folder.controller} ({trained.controller.kind}).")


@app.command(sort_key=2)
def evaluate(
    scenario: str,
    /,
    *,
    controller: list[str] | None = None,
    engine: Literal["sumo", "twin", "carla"] = "sumo",
    seeds: str | None = None,
    fallback: str | None = None,
    no_fallback: bool = False,
    json: bool = False,
    gui: bool = False,
    out: Path | None = None,
    overwrite: bool = False,
    ray: str | None = None,
    scenario_settings: Annotated[ScenarioSettings, Flat] = ScenarioSettings(),
    task_settings: Annotated[ConfigOverrides | None, Flat] = None,
) -> None:
    """Compare controllers on the same seeds.

    Args:
        scenario: A .sumocfg, or a built-in such as grid, motorway, highway or town.
        controller: A controller file, or a name such as plan, pretrained, actuated, max-pressure,
            alinea or follower-stopper. Repeat it for several. By default, the task's baselines.
        engine: The simulator. The twin only approximates SUMO.
        seeds: Numbers and ranges, such as 1,2,5-8. By default 101-110.
        fallback: A classical controller for learned ones to fall back on, in place of their own.
        no_fallback: Run learned controllers with no fallback and no monitor.
        json: Print only JSON, with each metric for each seed.
        gui: Show the runs in sumo-gui, one after another. By default only seed 101 is run.
        out: Directory for the output files that the scenario itself names. By default they are
            discarded.
        overwrite: Replace earlier results in that directory.
        ray: Address of a Ray cluster to distribute the runs over.
    """
    from rightofway.cli import display
    from rightofway.studies.output_directory import OutputDirectory, lock_directory

    seed_values, loaded_scenario, outputs = (
        parse_seeds(("101" if gui else "101-110") if seeds is None else seeds),
        rightofway.load_scenario(scenario, scenario_settings.seconds, scenario_settings.scale),
        None,
    )
    overrides: Any = task_settings or {}
    with ExitStack() as stack, display.ProgressBars() as bars:
        if out:
            stack.enter_context(lock_directory(out, loaded_scenario.config))
            directory = OutputDirectory(out, loaded_scenario.config, overwrite)
            outputs = stack.enter_context(directory.stage_sumo_outputs())
        results = rightofway.evaluate(
            loaded_scenario,
            {
                name: _apply_fallback_options(name, fallback, no_fallback)
                for name in controller or ()
            },
            task=scenario_settings.task,
            engine=engine,
            seeds=seed_values,
            outputs=outputs,
            ray=ray,
            gui=gui,
            progress=bars,
            **overrides,
        )
    if json:
        print(json_format.dumps(results))
    else:
        display.print_comparison(results)


@app.command(sort_key=3)
def falsify(
    scenario: str,
    /,
    *,
    controller: str,
    fallback: str | None = None,
    minutes: float = 1.0,
    seed: int = 0,
    out: Path | None = None,
    overwrite: bool = False,
    scenario_settings: Annotated[ScenarioSettings, Flat] = ScenarioSettings(),
) -> None:
    """Search for traffic and faults under which a controller loses to its fallback.

    Args:
        scenario: A .sumocfg, or a built-in such as grid, motorway, highway or town.
        controller: A controller file, or a classical controller's name.
        fallback: A classical controller to compare it with, in place of its own fallback.
        minutes: Wall time for the search in the twin and the confirmation in SUMO.
        seed: Seed of the search.
        out: Directory for the cases. By default a new one under runs/.
        overwrite: Replace earlier cases in that directory.
    """
    from rightofway.cli import display

    controller_source = rightofway.with_fallback(controller, fallback) if fallback else controller
    with display.ProgressBars() as bars:
        findings = rightofway.falsify(
            scenario,
            controller_source,
            out,
            task=scenario_settings.task,
            minutes=minutes,
            seed=seed,
            seconds=scenario_settings.seconds,
            scale=scenario_settings.scale,
            overwrite=overwrite,
            progress=bars,
        )
    display.print_findings(findings)


@app.command(sort_key=4)
def view(
    source: str | None = None,
    /,
    *,
    controller: str | None = None,
    port: int = 8642,
    no_browser: bool = False,
    out: Path | None = None,
    scenario_settings: Annotated[ScenarioSettings, Flat] = ScenarioSettings(),
) -> None:
    """Watch a controller in SUMO, perturb the traffic, and train one, on a local web page.

    Args:
        source: A .sumocfg, a built-in, or the --out of a study. By default, grid.
        controller: A controller file, or a classical controller's name, to start with.
        port: The port on 127.0.0.1. 0 takes any free one.
        no_browser: Only print the page's address.
        out: Parent directory of the training runs that the page starts. By default runs/.
    """
    import webbrowser

    from rightofway.viewer.options import read_viewer_options
    from rightofway.viewer.server import open_server

    viewer_options = read_viewer_options(source, controller, scenario_settings, out)
    with open_server(viewer_options, port) as (server, session):
        if not viewer_options.scenario:
            print("The study's scenario file is missing, so only its report is shown.")
        address = f"http://{server.host}:{server.port}/"
        print(f"The viewer is at {address} until Ctrl-C.", flush=True)
        if not no_browser:
            Thread(target=webbrowser.open, args=[address], daemon=True).start()
        server.serve_forever()
        if training_directory := session.stop_training():
            print(
                "Stopped the training. Its best controller and checkpoint are in "
                f"{training_directory}."
            )


def _apply_fallback_options(name: str, fallback: str | None, no_fallback: bool) -> Any:
    from rightofway.tasks.api import load_controller

    if fallback and no_fallback:
        raise InputError("give --fallback or --no-fallback, not both")
    controller = load_controller(name)
    needs_change = controller.fallback if no_fallback else fallback and controller.kind == LEARNED
    return rightofway.with_fallback(controller, fallback) if needs_change else name


def parse_seeds(text: str) -> list[int]:
    from rightofway.studies.evaluation import MAX_SEEDS

    seeds: list[int] = []
    for part in text.split(","):
        match = re.fullmatch(r"\s*(\d{1,10})\s*(?:-\s*(\d{1,10})\s*)?", part)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not span or len(seeds) + len(span) > MAX_SEEDS:
            raise InputError(
                f"seeds is {text!r}; give at most {MAX_SEEDS:,} numbers or ranges, such as 1,2,5-8"
            )
        seeds += span
    return list(dict.fromkeys(seeds))
