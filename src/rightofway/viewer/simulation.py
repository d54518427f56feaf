"""The viewer's simulation. It runs in its own process, because libsumo is a singleton."""

from dataclasses import replace
from typing import Any

import numpy as np

from rightofway.assurance.monitor import SWITCH_SCHEMA
from rightofway.engine.trajectory import QUEUE_SPEED_M_S, TrajectorySampler
from rightofway.errors import InputError
from rightofway.scenario.additionals import Outage
from rightofway.scenario.launch import SumoSimulation
from rightofway.scenario.loader import Scenario
from rightofway.tasks.base.report_sections import KM_H_PER_M_S
from rightofway.tasks.registry import get_task_class
from rightofway.viewer.perturbations import TrafficPerturber

_HISTORY_LENGTH, _MAX_LISTED_SWITCHES = 360, 30


class LiveRunHost:
    """Holds one run at a time, so that a restart reuses the process."""

    def __init__(self) -> None:
        self._run: LiveRun | None = None

    def start(self, scenario: Scenario, controller: Any, seed: int) -> None:
        self.close()
        config = scenario.config
        # A perturbation may cause a collision, which must stay visible and not teleport.
        options = {"step-length": str(scenario.step_s), "collision.action": "none"}
        simulation = SumoSimulation(replace(config, overrides=options), seed)
        try:
            with simulation.translate_errors():
                self._run = LiveRun(simulation, scenario, controller, seed)
        except BaseException:
            simulation.close()
            raise

    def call_live_run(self, method: str, *arguments: Any) -> Any:
        if not (self._run and self._run.simulation.sumo.isLoaded()):
            raise InputError("no simulation is running; press Restart")
        with self._run.simulation.translate_errors():
            return getattr(self._run, method)(*arguments)

    def close(self) -> None:
        if self._run:
            self._run.simulation.close()
        self._run = None


class LiveRun:
    def __init__(
        self, simulation: SumoSimulation, scenario: Scenario, controller: Any, seed: int
    ) -> None:
        self.simulation, self._scenario, sumo = simulation, scenario, simulation.sumo
        self._task, self._perturber = get_task_class(controller.task), TrafficPerturber(sumo, seed)
        self._sampler = TrajectorySampler(sumo, scenario.network, scenario.programs)
        self._attachment = self._task.attach(controller, sumo)
        self._outages: dict[str, Outage] = {}
        self._samples, self._sampled_s = self._sampler.sample_frame(), scenario.config.begin_s
        self._time_loss_s: dict[int, float] = {}  # by road user
        self._backlog_s, self._backlog_count = 0.0, 0  # of the vehicles waiting for insertion
        self._history: list[dict[str, float]] = []

    def advance_simulation(self, seconds: float) -> dict[str, Any]:
        """Advance by `seconds`, or to the end of the scenario, and return the resulting frame."""
        sumo, scenario = self.simulation.sumo, self._scenario
        for _ in range(round(seconds / scenario.step_s)):
            if sumo.simulation.getTime() >= scenario.config.end_s:
                break
            self._attachment.step()
            self._perturber.step()
            sumo.simulationStep()
            if sumo.simulation.getTime() - self._sampled_s > 0.999:
                self._sample_frame()
        if sumo.simulation.getTime() > self._sampled_s:
            self._sample_frame()
        samples = self._samples
        road_users = self._sampler.road_users
        lane_ids = scenario.network.lane_ids
        poses = np.column_stack(
            [samples[field] for field in ("body", "x", "y", "bearing", "speed_m_s")]
        )
        attributes = np.array([road_users[index] for index in samples["body"].tolist()]).reshape(
            -1, 4
        )
        return {
            "time_s": self._sampled_s,
            "has_ended": self._sampled_s >= scenario.config.end_s,
            "road_users": np.column_stack([poses, attributes[:, [0, 1, 3]]]).round(1).tolist(),
            "aspects": self._sampler.get_aspects(),
            "metrics": self._compute_metrics(),
            "demand": self._perturber.demand_scale,
            "closed": list(map(lane_ids.index, self._perturber.closed_lanes)),
            "failed": list(map(lane_ids.index, self._outages)),
        }

    def get_history(self) -> dict[str, Any]:
        """Return the metric history and the latest fallback switches."""
        switches = self._attachment.switches[-_MAX_LISTED_SWITCHES:]
        return {
            "history": self._history,
            "switches": [SWITCH_SCHEMA.encode(switch) for switch in switches],
        }

    def set_demand(self, scale: float) -> None:
        self._perturber.demand_scale = scale

    def add_vehicles(self, count: int) -> None:
        self._perturber.add_vehicles(count)

    def toggle_closure(self, lane: str) -> None:
        self._perturber.toggle_closure(lane)

    def send_ambulance(self) -> None:
        self._perturber.send_ambulance()

    def toggle_outage(self, lane: str, kind: str) -> None:
        if not hasattr(self._attachment, "set_outages"):
            raise InputError(f"the {self._task.spec.name} task has no roadside detectors")
        outages = dict(self._outages)
        if not outages.pop(lane, None):
            outages[lane] = Outage(lane, kind, self._sampled_s, np.inf)
        scenario_outages = self._scenario.additionals.outages
        self._attachment.set_outages([*scenario_outages, *outages.values()])
        self._outages = outages

    def _sample_frame(self) -> None:
        simulation, config = self.simulation.sumo.simulation, self._scenario.config
        self._samples = self._sampler.sample_frame()
        self._backlog_count = len(simulation.getPendingVehicles())
        self._backlog_s += self._backlog_count * (simulation.getTime() - self._sampled_s)
        self._sampled_s, vehicles = simulation.getTime(), self._samples[self._samples["lane"] >= 0]
        self._time_loss_s.update(
            zip(vehicles["body"].tolist(), vehicles["loss_s"].tolist(), strict=True)
        )
        period_s = max((config.end_s - config.begin_s) / _HISTORY_LENGTH, 2.0)
        if self._sampled_s - config.begin_s >= period_s * len(self._history):
            self._history.append(self._compute_metrics())

    def _compute_metrics(self) -> dict[str, float]:
        speeds = self._samples["speed_m_s"][self._samples["lane"] >= 0]
        vehicle_count = max(len(self._time_loss_s) + self._backlog_count, 1)
        metrics = {
            "minutes": (self._sampled_s - self._scenario.config.begin_s) / 60,
            "vehicles": len(speeds),
            "queued": np.count_nonzero(speeds < QUEUE_SPEED_M_S) + self._backlog_count,
            "speed_km_h": KM_H_PER_M_S * speeds.sum() / max(len(speeds), 1),
            "delay_s": (sum(self._time_loss_s.values()) + self._backlog_s) / vehicle_count,
        }
        return {name: round(float(value), 2) for name, value in metrics.items()}
