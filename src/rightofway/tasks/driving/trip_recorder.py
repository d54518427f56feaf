"""Records the trajectories of a seed's first trips in SUMO, one recording for each trip."""

from dataclasses import replace

import numpy as np

from rightofway.engine.trajectory import (
    ROAD_USER,
    SAMPLE,
    Trajectories,
    TrajectoryRecorder,
    TrajectorySampler,
)
from rightofway.jit.records import NONE, Table
from rightofway.scenario.modes import MODES
from rightofway.tasks.driving.simulation import dynamics
from rightofway.tasks.driving.simulation.backend import DrivingBackend
from rightofway.tasks.driving.simulation.scene import DRIVING, OUTCOMES, STEP_S
from rightofway.tasks.driving.simulation.sumo_sim import SumoDrivingBackend

_MAX_TRIPS, _STEPS_PER_FRAME, _NEAR_M = 6, 2, 200.0


class TripRecorder:
    def __init__(self, backend: SumoDrivingBackend) -> None:
        self.trajectories: list[Trajectories] = []
        self._backend, self._egos = backend, list[Table]()

    def record_step(self, _: DrivingBackend) -> None:
        """Call this at the start of a trip, and after each step."""
        backend, driving_map = self._backend, self._backend.driving_map
        if len(self.trajectories) == _MAX_TRIPS:
            return
        if not self._egos:
            # SUMO snaps the ego to a lane, so its pose is taken from the bicycle model.
            sampler = TrajectorySampler(
                backend.sumo, driving_map.network, driving_map.programs, hidden_id=backend.name
            )
            self._recorder = TrajectoryRecorder(backend.sumo, sampler, _STEPS_PER_FRAME * STEP_S)
        self._recorder.record_step()
        self._egos.append(backend.egos.copy())
        if (ego := backend.egos[0])["outcome"] != DRIVING:
            egos, self._egos = np.concatenate(self._egos), []
            route = backend.scenes.routes[0, : ego["stations"]]
            self.trajectories += [
                replace(
                    _insert_ego(recording, egos[_STEPS_PER_FRAME - 1 :: _STEPS_PER_FRAME]),
                    begin_s=STEP_S,
                    title=f"Trip {len(self.trajectories)}",
                    route=np.column_stack([route["x"], route["y"]]),
                    outcome=f"{OUTCOMES[ego['outcome']]} after {ego['time_s']:.1f} s",
                )
                for recording in self._recorder.get_trajectories()
            ]


def _insert_ego(recording: Trajectories, egos: Table) -> Trajectories:
    """Add the ego as road user 0, and drop the samples further than `_NEAR_M` from it."""
    egos, ego_samples = egos[: len(recording.aspects)], np.zeros(len(recording.aspects), SAMPLE)
    for axis, component in (("x", "cos"), ("y", "sin")):
        ego_samples[axis] = egos[axis] + dynamics.HALF_LENGTH_M * egos[component]
    ego_samples["bearing"], ego_samples["speed_m_s"] = (
        (90 - np.degrees(egos["heading"])) % 360,
        egos["speed_m_s"],
    )
    ego_samples["odometer_m"], ego_samples["frame"] = egos["along_m"], np.arange(len(ego_samples))
    ego_samples["lane"] = ego_samples["head"] = NONE
    distances_m = np.hypot(
        *(recording.samples[axis] - ego_samples[axis][recording.samples["frame"]] for axis in "xy")
    )
    others = recording.samples[distances_m < _NEAR_M]
    others["body"] += 1
    ego_row = np.array(
        [(dynamics.LENGTH_M, dynamics.WIDTH_M, 0, MODES.index("emergency"))], ROAD_USER
    )
    return replace(
        recording,
        samples=np.append(ego_samples, others),
        road_users=np.append(ego_row, recording.road_users),
    )
