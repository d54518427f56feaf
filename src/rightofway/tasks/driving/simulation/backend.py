"""The base of the driving backends: a batch of ego vehicles, each in its own traffic."""

from collections.abc import Callable
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rightofway.cluster.local_pool import get_cpu_count, map_in_threads
from rightofway.engine.base import compute_head_offsets
from rightofway.jit.decorators import get_unchecked_overload
from rightofway.jit.records import NONE, Array, Table
from rightofway.scenario.config import ScenarioConfig
from rightofway.scenario.network import ROAD, Network
from rightofway.scenario.signal_programs.program import Program
from rightofway.tasks.driving.config import DrivingConfig
from rightofway.tasks.driving.geometry.dispatch import LEG, RouteSampler
from rightofway.tasks.driving.geometry.lane_geometry import build_lane_geometry
from rightofway.tasks.driving.geometry.route import init_trip
from rightofway.tasks.driving.runtime import birdseye
from rightofway.tasks.driving.runtime.env_config import CONTROL_COUNT, IMAGE, EnvConfig
from rightofway.tasks.driving.runtime.sensing import FEATURE_COUNT
from rightofway.tasks.driving.simulation import step
from rightofway.tasks.driving.simulation.rewards import MAX_REWARD_TERMS
from rightofway.tasks.driving.simulation.scene import (
    DRIVING,
    MAX_NEARBY_VEHICLES,
    NEARBY_VEHICLE,
    SceneBatch,
    create_scene_batch,
)
from rightofway.tasks.driving.simulation.step import GUIDANCE_FEATURE_COUNT, DrivingStepOptions

# Simulated before a trip starts. It is random, so that the signals may be in any stage.
WARMUP_RANGE_S = 180.0, 270.0
_VEHICLE_FIELD_COUNT = len(NEARBY_VEHICLE.names or ())
_MIN_EGOS_PER_THREAD = 32


class TripRequest(NamedTuple):
    """Identifies an origin and a target, which are equal on every engine and for every driver."""

    seed: int
    trip_index: int = 0


class DrivingMap:
    """The static data that all egos in one network share."""

    def __init__(
        self, network: Network, programs: list[Program], net_file: Path, config: DrivingConfig
    ) -> None:
        self.network = network
        self.programs = programs
        self.net_file = net_file
        self.config = config
        self.lane_geometry = build_lane_geometry(network, programs, net_file)
        self.dispatcher = RouteSampler(network, self.lane_geometry, config, net_file)
        lanes = self.lane_geometry.lanes
        is_street = lanes["is_drivable"] & (network.lanes["kind"] == ROAD)
        self.lane_km = float(lanes["length_m"][is_street].sum()) / 1000


class SlotAllocator[Name]:
    """Assigns each vehicle id a row of `drivers`, for as long as the vehicle is in range."""

    SIZE = 8 * MAX_NEARBY_VEHICLES

    def __init__(self) -> None:
        self._slots: dict[Name, int] = {}
        self._candidates = cycle(range(self.SIZE))

    def assign_slots(self, names: list[Name], drivers: Table) -> dict[Name, int]:
        occupied = set(self._slots.values())
        for name in names:
            if name not in self._slots:
                self._slots[name] = next(slot for slot in self._candidates if slot not in occupied)
                drivers["last_detected_step"][self._slots[name]] = NONE
        self._slots = {name: self._slots[name] for name in names}
        return self._slots


class DrivingBackend:
    """Simulates empty roads. A subclass adds an engine's traffic through the `_*_traffic` hooks."""

    def __init__(
        self, driving_map: DrivingMap, options: DrivingStepOptions, num_envs: int, driver_count: int
    ) -> None:
        self.driving_map, self.step_options, self.num_envs = driving_map, options, num_envs
        head_count = compute_head_offsets(driving_map.programs)[-1]
        feature_count = FEATURE_COUNT + GUIDANCE_FEATURE_COUNT * options.is_guided
        self.scenes = create_scene_batch(
            num_envs, driver_count, head_count, MAX_REWARD_TERMS, feature_count
        )
        self.egos = self.scenes.egos
        common_arguments, indices = (driving_map.lane_geometry, self.scenes), np.arange(num_envs)
        self._init_trip = get_unchecked_overload(init_trip, *common_arguments, 0, np.zeros(0, LEG))
        self._apply_actions = get_unchecked_overload(
            step.apply_actions, *common_arguments, options, indices, np.zeros((1, CONTROL_COUNT))
        )
        self._finalize_step = get_unchecked_overload(
            step.finalize_step, *common_arguments, options, indices
        )
        self._ego_bytes = self.egos.view(np.uint8).reshape(num_envs, -1)
        self._detected_steps, self._outcomes = (
            self.scenes.drivers["last_detected_step"],
            self.egos["outcome"],
        )

    def start_trips(self, requests: dict[int, TripRequest]) -> None:
        """Start a trip for each ego index in `requests`."""
        for index, request in requests.items():
            self.start_trip(index, request)
        self.update_statistics(np.fromiter(requests, int))

    def advance_trips(self, controls: Array) -> None:
        """Apply `controls` for one step. An ego whose trip has ended is unchanged."""

        def advance_chunk(indices: Array) -> None:
            self.apply_controls(controls, indices)
            self.update_statistics(indices)

        self.scenes.terms[:] = 0
        _run_in_chunks(
            advance_chunk, np.flatnonzero(self._outcomes == DRIVING), _MIN_EGOS_PER_THREAD
        )

    def start_trip(self, index: int, request: TripRequest) -> None:
        rng = np.random.default_rng(request)
        legs = self.driving_map.dispatcher.sample_route(rng)
        self._ego_bytes[index], self._detected_steps[index] = 0, NONE
        self._init_trip(self.driving_map.lane_geometry, self.scenes, index, legs)
        self._init_traffic(index, request, legs, rng)

    def apply_controls(self, controls: Array, indices: Array) -> None:
        self._apply_actions(
            self.driving_map.lane_geometry, self.scenes, self.step_options, indices, controls
        )
        self._step_traffic(indices)

    def update_statistics(self, indices: Array) -> None:
        self._detect_traffic(indices)
        self._finalize_step(self.driving_map.lane_geometry, self.scenes, self.step_options, indices)

    def observe(self, env_config: EnvConfig, indices: Array | None = None) -> Array:
        """Return a new array of observations. Images are drawn only for `indices`."""
        if env_config.observation == IMAGE:
            return self.render_frames(env_config.image_px, birdseye.VIEW_M, indices)
        return self.scenes.observations.copy()

    def render_frames(self, size_px: int, view_m: float, indices: Array | None = None) -> Array:
        """Return an image for each ego, which is black if it has not started a trip."""
        images = np.zeros((self.num_envs, size_px, size_px, 3), np.uint8)
        _run_in_chunks(
            lambda chunk: birdseye.render_birdseye(
                self.driving_map.lane_geometry, self.scenes, chunk, view_m, images
            ),
            np.flatnonzero(self.egos["stations"]) if indices is None else indices,
            max(100_000 // size_px**2, 1),
        )
        return images

    def render_frame(self, index: int, size_px: int, view_m: float) -> Array:
        image = np.zeros((1, size_px, size_px, 3), np.uint8)
        scene = SceneBatch(*(field[index : index + 1] for field in self.scenes))
        birdseye.render_birdseye(
            self.driving_map.lane_geometry,
            scene,
            np.flatnonzero(scene.egos["stations"]),
            view_m,
            image,
        )
        return image[0]

    def close(self) -> None:
        """Release the engine's resources."""

    def _init_traffic(
        self, index: int, request: TripRequest, legs: Table, rng: np.random.Generator
    ) -> None:
        """Initialize the traffic around the ego at `index`, which is at its origin."""

    def _step_traffic(self, indices: Array) -> None:
        """Advance the traffic by one step, under the commands in `scenes.drivers`."""

    def _detect_traffic(self, indices: Array) -> None:
        """Write the signal states and the vehicles in range to `scenes`."""

    def set_other_vehicles(self, rows: list[tuple[Any, ...]]) -> None:
        """Set the vehicles near ego 0. Each row has the `NEARBY_VEHICLE` fields up to `driver`."""
        self.egos["other_count"][0] = len(rows)
        self.scenes.others[0, : len(rows)] = [
            row + (0,) * (_VEHICLE_FIELD_COUNT - len(row)) for row in rows
        ]


def sample_warmup_s(config: ScenarioConfig, rng: np.random.Generator) -> float:
    return min(rng.uniform(*WARMUP_RANGE_S), (config.end_s - config.begin_s) / 2)


def _run_in_chunks(function: Callable[[Array], None], indices: Array, min_chunk_size: int) -> None:
    if (chunk_count := min(len(indices) // min_chunk_size, get_cpu_count())) > 1:
        map_in_threads(function, np.array_split(indices, chunk_count))
    elif len(indices):
        function(indices)
