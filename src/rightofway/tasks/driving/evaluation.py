"""Runs a controller's trips on any backend, and computes their metrics."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import numpy as np

from rightofway.assurance.monitor import SwitchEvent
from rightofway.jit.records import Table
from rightofway.scenario.config import ScenarioConfig
from rightofway.scenario.network import Network
from rightofway.scenario.signal_programs.program import Program
from rightofway.tasks.base.task import EpisodeResult
from rightofway.tasks.driving.config import DrivingConfig
from rightofway.tasks.driving.runtime.control_loop import DrivingController, DrivingControlLoop
from rightofway.tasks.driving.simulation.backend import DrivingBackend, DrivingMap, TripRequest
from rightofway.tasks.driving.simulation.scene import ARRIVED, COLLIDED, DRIVING, EGO, TIME_LIMIT_S
from rightofway.tasks.driving.simulation.sumo_sim import SumoDrivingBackend
from rightofway.tasks.driving.trip_recorder import TripRecorder

COST_METRIC = "response_s"
_SUMMED_FIELDS: tuple[str, ...] = (
    "time_s",
    "driven_m",
    "off_road_m",
    "route_m",
    "shield_active_s",
    "vehicle_s",
)
_SUMMED_FIELDS += "red_light_violations", "removed_vehicle_count", "reward"
_OFF_ROAD_S_PER_M = 1.0  # a penalty, so that a shortcut cannot win a tuning or a selection


def run_trips(
    backend: DrivingBackend,
    controller: DrivingController,
    seeds: list[int],
    on_step: Callable[[DrivingBackend], None] | None = None,
) -> list[EpisodeResult]:
    """Return a result for each seed, distributing the trips over the egos of `backend`.

    `on_step` is called with `backend` after each start of trips and each step.
    """
    trips_per_seed = controller.config.trips
    requests = [
        TripRequest(seed, trip_index) for seed in seeds for trip_index in range(trips_per_seed)
    ]
    trips, control_loop = np.zeros(len(requests), EGO), DrivingControlLoop(controller, backend)
    switches: list[list[SwitchEvent]] = [[] for _ in requests]
    pending, active = list(range(len(requests)))[::-1], dict[int, int]()
    outcomes, free_indices = backend.egos["outcome"], list(range(backend.num_envs))
    while pending or active:
        if pending and free_indices:
            started = {index: pending.pop() for index in free_indices[: len(pending)]}
            backend.start_trips({index: requests[trip] for index, trip in started.items()})
            active |= started
        else:
            control_loop.step()
            backend.advance_trips(control_loop.controls)
        if on_step:
            on_step(backend)
        free_indices = []
        if np.count_nonzero(outcomes == DRIVING) < len(active):
            free_indices = [
                index for index in np.flatnonzero(outcomes != DRIVING).tolist() if index in active
            ]
        for index in free_indices:
            trip = active.pop(index)
            trips[trip], switches[trip] = backend.egos[index], control_loop.switches[index]
            control_loop.switches[index] = []
    return [
        _build_result(
            trips[first : first + trips_per_seed],
            switches[first : first + trips_per_seed],
            controller,
            backend.driving_map,
        )
        for first in range(0, len(requests), trips_per_seed)
    ]


def compute_metrics(trips: Table, driving_map: DrivingMap) -> dict[str, float]:
    """Aggregate `trips`. In `response_s`, the selection's cost, a failure counts `TIME_LIMIT_S`."""
    count, outcomes = len(trips), trips["outcome"].tolist()
    totals = {
        name: sum(trips[name].tolist()) for name in _SUMMED_FIELDS
    }  # faster than NumPy for one row
    times_s = [time_s for time_s in _get_arrival_times_s(trips) if time_s is not None]
    penalty_s = TIME_LIMIT_S * (count - len(times_s)) + _OFF_ROAD_S_PER_M * totals["off_road_m"]
    return {
        "trip_s": fmean(times_s or [TIME_LIMIT_S]),
        "arrived": len(times_s) / count,
        "collided": outcomes.count(COLLIDED) / count,
        "off_road_share": totals["off_road_m"] / max(totals["driven_m"], 1e-9),
        COST_METRIC: (sum(times_s) + penalty_s) / count,
        "speed_m_s": totals["driven_m"] / totals["time_s"],
        "route_m": totals["route_m"] / count,
        "rushed_reds": totals["red_light_violations"] / count,
        "removed_veh": totals["removed_vehicle_count"] / count,
        "guard_share": totals["shield_active_s"] / totals["time_s"],
        "density_veh_km": totals["vehicle_s"] / totals["time_s"] / driving_map.lane_km,
        "trip_reward": totals["reward"] / count,
    }


def _get_arrival_times_s(trips: Table) -> list[float | None]:
    pairs = zip(trips["time_s"].tolist(), trips["outcome"].tolist(), strict=True)
    return [round(time_s, 1) if outcome == ARRIVED else None for time_s, outcome in pairs]


def _build_result(
    trips: Table,
    switches: list[list[SwitchEvent]],
    controller: DrivingController,
    driving_map: DrivingMap,
) -> EpisodeResult:
    metrics, times_s = compute_metrics(trips, driving_map), _get_arrival_times_s(trips)
    if not (controller.fallback and controller.agent):
        return EpisodeResult(metrics, trips=times_s)
    events = [
        switch._replace(area=[f"trip {trip_index}"])
        for trip_index, trip_switches in enumerate(switches)
        for switch in trip_switches
    ]
    metrics["fallback_share"] = float(trips["rule_based_s"].sum() / trips["time_s"].sum())
    return EpisodeResult(
        metrics | {"switches": len(events)}, {}, controller.fallback.kind, events, times_s
    )


def create_driving_map(
    config: ScenarioConfig, network: Network, programs: list[Program], driving_config: DrivingConfig
) -> DrivingMap:
    return DrivingMap(network, programs, config.get_input_files("net-file")[0], driving_config)


def run_in_sumo(
    config: ScenarioConfig,
    network: Network,
    programs: list[Program],
    controller: DrivingController,
    seed: int,
    outputs: Path | None,
) -> EpisodeResult:
    """Run one seed's trips in SUMO. Call it in a worker process."""
    driving_map = create_driving_map(config, network, programs, controller.config)
    with closing(
        SumoDrivingBackend(driving_map, controller.step_options, config, outputs)
    ) as backend:
        recorder = TripRecorder(backend)
        (result,) = run_trips(
            backend, controller, [seed], recorder.record_step if config.is_recorded else None
        )
        return replace(result, trajectories=recorder.trajectories)
