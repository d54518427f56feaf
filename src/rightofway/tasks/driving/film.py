"""Records a controller's trips in SUMO as arrays, or as a GIF."""

import io
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from rightofway.cluster.local_pool import Pool
from rightofway.errors import InputError
from rightofway.jit.records import Array, Table
from rightofway.scenario.config import ScenarioConfig
from rightofway.scenario.loader import Scenario, load_scenario
from rightofway.scenario.network import Network
from rightofway.scenario.signal_programs.program import Program
from rightofway.storage.files import write_atomically
from rightofway.tasks.base.loading import read_controller
from rightofway.tasks.driving.config import apply_options
from rightofway.tasks.driving.evaluation import create_driving_map, run_trips
from rightofway.tasks.driving.runtime.birdseye import WIDE_PX, WIDE_VIEW_M
from rightofway.tasks.driving.runtime.control_loop import DrivingController
from rightofway.tasks.driving.simulation.backend import DrivingBackend, TripRequest
from rightofway.tasks.driving.simulation.scene import DRIVING, OUTCOMES, STEP_S
from rightofway.tasks.driving.simulation.sumo_sim import SumoDrivingBackend
from rightofway.tasks.driving.task import DrivingTask

MAX_FILMED_TRIPS = 10
_SPEED_UP, _PAUSE_MS = 2, 1500
_EGO_FIELDS = "time_s", "x", "y", "heading", "speed_m_s", "wheel", "along_m"


class Trip(NamedTuple):
    """Positions are in the network's frame, and headings in radians anticlockwise from east."""

    outcome: str  # arrived, collided, strayed, idle or late
    route: Array  # [point, x and y], a metre apart
    time_s: Array  # [step], as are the fields below; from the start of the trip
    x: Array  # of the ambulance's centre
    y: Array
    heading: Array
    speed_m_s: Array
    wheel: Array  # the angle of its front wheels
    along_m: Array  # distance along the route
    others: Array  # [step, vehicle in range, x y heading speed length width], padded with NaN
    aspects: Array  # [step, head]: SUMO's state characters, concatenated over the programs


def record(
    scenario: str | Path | Scenario,
    controller: str | Path | DrivingController,
    seed: int = 1,
    **overrides: Any,
) -> list[Trip]:
    """Run a controller on one seed's trips in SUMO.

    Args:
        scenario: A built-in scenario's name, a path, or a loaded scenario.
        controller: A baseline's name, a controller file, or a controller.
        seed: Determines the origins, the targets and the traffic; 0 to 2**31 - 1.
        **overrides: Fields of `DrivingConfig`, such as `trips`.

    Returns:
        The recorded trips, in order.

    Raises:
        InputError: An argument or a setting is invalid.
    """
    return _record_trips(*_prepare_task(scenario, controller, overrides), seed)


def film(
    scenario: str | Path | Scenario,
    controller: str | Path | DrivingController,
    out: str | Path,
    seed: int = 1,
    overwrite: bool = False,
    **overrides: Any,
) -> list[Trip]:
    """Write a GIF of a seed's first trips in SUMO, at twice real time.

    Args:
        scenario: A built-in scenario's name, a path, or a loaded scenario.
        controller: A baseline's name, a controller file, or a controller.
        out: The path of the GIF, outside the scenario's directory.
        seed: Determines the origins, the targets and the traffic; 0 to 2**31 - 1.
        overwrite: Whether to replace an existing `out`.
        **overrides: Fields of `DrivingConfig`. `trips` defaults to 1, and is at most 10.

    Returns:
        The recorded trips, in order.

    Raises:
        InputError: An argument or a setting is invalid, or `out` exists without `overwrite`.
    """
    task, prepared_controller = _prepare_task(scenario, controller, {"trips": 1} | overrides)
    path, trips = Path(out), prepared_controller.config.trips
    if path.suffix.lower() != ".gif":
        raise InputError(f"{path}: the film is a GIF, so its name must end in .gif")
    if path.parent.resolve() == task.scenario.config.path.parent.resolve():
        raise InputError(f"{path}: it is in the scenario's directory; choose another --out")
    if path.exists() and not overwrite:
        raise InputError(f"{path}: it exists; choose another --out, or pass --overwrite")
    if trips > MAX_FILMED_TRIPS:
        raise InputError(f"trips is {trips}; a film has at most {MAX_FILMED_TRIPS}")
    recorded_trips, stream = _record_trips(task, prepared_controller, seed), io.BytesIO()
    backend = DrivingBackend(task.driving_map, prepared_controller.step_options, 1, 0)
    frames_by_trip = [
        _render_trip(backend, TripRequest(seed, trip_index), trip, prepared_controller.kind)
        for trip_index, trip in enumerate(recorded_trips)
    ]
    frame_ms = round(1000 * STEP_S / _SPEED_UP)
    durations = [
        ms for frames in frames_by_trip for ms in [frame_ms] * (len(frames) - 1) + [_PAUSE_MS]
    ]
    first, *rest = (frame for frames in frames_by_trip for frame in frames)
    first.save(stream, "GIF", save_all=True, append_images=rest, duration=durations, loop=0)
    write_atomically(path, stream.getvalue())
    return recorded_trips


def _prepare_task(
    scenario: str | Path | Scenario,
    controller: str | Path | DrivingController,
    overrides: dict[str, Any],
) -> tuple[DrivingTask, DrivingController]:
    loaded_controller = read_controller(DrivingTask, controller)
    loaded_scenario = scenario if isinstance(scenario, Scenario) else load_scenario(scenario)
    config = apply_options(loaded_controller.config, overrides)
    # Tuning uses the controller's own trip count, regardless of how many are recorded.
    task = DrivingTask(loaded_scenario, replace(config, trips=loaded_controller.config.trips))
    return task, replace(task.prepare_controller(loaded_controller), config=config)


def _record_trips(task: DrivingTask, controller: DrivingController, seed: int) -> list[Trip]:
    if not 0 <= seed < 2**31:
        raise InputError(f"seed is {seed}; it must be from 0 to {2**31 - 1}")
    arguments = task.scenario.network, task.scenario.programs, controller, seed
    with (pool := Pool()).cancel_on_error():
        return pool.submit(_record_in_sumo, task.scenario.config, *arguments).result()


def _record_in_sumo(
    config: ScenarioConfig,
    network: Network,
    programs: list[Program],
    controller: DrivingController,
    seed: int,
    outputs: Path | None,
) -> list[Trip]:
    trips: list[Trip] = []
    steps: list[tuple[Table, Table, Array]] = []

    def record_step(backend: DrivingBackend) -> None:
        ego, scenes = backend.egos[0], backend.scenes
        others = scenes.others[0, : ego["other_count"]]
        steps.append((backend.egos.copy(), others.copy(), scenes.aspects[0].copy()))
        if ego["outcome"] != DRIVING:
            trips.append(_build_trip(steps, scenes.routes[0, : ego["stations"]]))
            steps.clear()

    driving_map = create_driving_map(config, network, programs, controller.config)
    with closing(
        SumoDrivingBackend(driving_map, controller.step_options, config, outputs)
    ) as backend:
        run_trips(backend, controller, [seed], record_step)
    return trips


def _build_trip(steps: list[tuple[Table, Table, Array]], route: Table) -> Trip:
    egos = np.concatenate([ego for ego, _, _ in steps])
    others = np.full((len(steps), egos["other_count"].max(), 6), np.nan)
    for rows, (_, vehicles, _) in zip(others, steps, strict=True):
        heading = np.arctan2(vehicles["sin"], vehicles["cos"])
        sizes = (vehicles["length_m"], vehicles["width_m"])
        rows[: len(vehicles)] = np.column_stack(
            [vehicles["x"], vehicles["y"], heading, vehicles["speed_m_s"], *sizes]
        )
    return Trip(
        outcome=OUTCOMES[egos["outcome"][-1]],
        route=np.column_stack([route["x"], route["y"]]),
        others=others,
        aspects=np.array([aspects for _, _, aspects in steps]),
        **{name: egos[name].copy() for name in _EGO_FIELDS},
    )


def _render_trip(
    backend: DrivingBackend, request: TripRequest, trip: Trip, name: str
) -> list[Image.Image]:
    backend.start_trip(0, request)
    ego, frames = backend.egos[0], []
    for step, vehicles in enumerate(trip.others):
        for field in _EGO_FIELDS:
            ego[field] = getattr(trip, field)[step]
        ego["cos"], ego["sin"] = np.cos(ego["heading"]), np.sin(ego["heading"])
        x, y, heading, *rest = vehicles[np.isfinite(vehicles[:, 0])].T
        backend.set_other_vehicles(
            list(zip(x, y, np.cos(heading), np.sin(heading), *rest, strict=True))
        )
        backend.scenes.aspects[0] = trip.aspects[step]
        frame = Image.fromarray(backend.render_frame(0, WIDE_PX, WIDE_VIEW_M))
        state = trip.outcome if step == len(trip.x) - 1 else f"{3.6 * ego['speed_m_s']:.0f} km/h"
        caption = f"{name} in SUMO   {ego['time_s']:.1f} s   {state}"
        ImageDraw.Draw(frame).text((8, 6), caption, "white", font_size=16)
        frames.append(frame.quantize(64, Image.Quantize.FASTOCTREE))
    return frames
