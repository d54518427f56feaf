"""Runs the ambulance in the user's TraCI loop."""

from typing import Any

import numpy as np

from rightofway.assurance.monitor import SwitchEvent
from rightofway.scenario.signal_programs.reader import read_programs
from rightofway.tasks.base.traci_adapter import TraciAdapter
from rightofway.tasks.driving.evaluation import compute_metrics
from rightofway.tasks.driving.runtime.control_loop import DrivingController, DrivingControlLoop
from rightofway.tasks.driving.simulation.backend import DrivingMap, TripRequest
from rightofway.tasks.driving.simulation.scene import DRIVING
from rightofway.tasks.driving.simulation.sumo_sim import AttachedSumoDrivingBackend, attach_signals


class DrivingTraciAdapter(TraciAdapter):
    """Runs the trips in sequence. Reloading the simulation restarts the current trip."""

    def __init__(self, controller: DrivingController, sumo: Any, seed: int) -> None:
        super().__init__(sumo)
        self.trips: list[dict[str, float]] = []
        """The metrics of each trip that has ended."""
        self._driving_map = DrivingMap(
            self._network, read_programs(sumo), self._net_file, controller.config
        )
        self._controller, self._seed = controller, seed
        self._start_control()

    @property
    def switches(self) -> list[SwitchEvent]:
        """The switches between the policy and the fallback, timed from the start of their trip."""
        return self._control_loop.switches[0]

    def _start_control(self) -> None:
        self._backend = AttachedSumoDrivingBackend(
            self._driving_map, self._controller.step_options, self._sumo
        )
        self._control_loop = DrivingControlLoop(self._controller, self._backend)
        self._signal_adapter = attach_signals(self._driving_map, self._sumo)

    def _has_lost_control(self) -> bool:
        return bool(self._backend.name) and self._backend.name not in self._sumo.vehicle.getIDList()

    def _restart_control(self) -> None:
        self._remove_loaded_ego()
        self._start_control()

    def _remove_loaded_ego(self) -> None:
        """Remove the ambulance if the state that SUMO has loaded contains it."""
        if self._backend.name in self._sumo.vehicle.getIDList():
            self._sumo.vehicle.remove(self._backend.name)

    def _release_control(self) -> None:
        if self._is_stale(self._sumo.simulation.getTime()):
            self._remove_loaded_ego()
        else:
            self._backend.remove_ego()
        if self._signal_adapter:
            self._signal_adapter.detach()

    def _step_control(self) -> None:
        backend, indices = self._backend, np.zeros(1, int)
        if backend.name:
            backend.update_statistics(indices)
            if backend.egos["outcome"][0] == DRIVING:
                self._control_loop.step()
                backend.apply_controls(self._control_loop.controls, indices)
            else:
                self.trips.append(compute_metrics(backend.egos, backend.driving_map))
                backend.remove_ego()
        elif len(self.trips) < backend.driving_map.config.trips:
            backend.start_trip(0, TripRequest(self._seed, len(self.trips)))
        if self._signal_adapter:
            self._signal_adapter.step()
