"""The driving backend on SUMO. The ego is moved with `moveToXY`, and SUMO moves the traffic."""

import math
from dataclasses import replace
from itertools import count, pairwise
from pathlib import Path
from typing import Any

import numpy as np
from traci import constants

from rightofway.engine.base import compute_head_offsets
from rightofway.errors import InputError
from rightofway.jit.records import NONE, Array, Table
from rightofway.scenario.config import ScenarioConfig
from rightofway.scenario.launch import SumoSimulation
from rightofway.scenario.network import ROAD
from rightofway.tasks.base.loading import read_controller
from rightofway.tasks.driving.simulation import dynamics
from rightofway.tasks.driving.simulation.backend import (
    DrivingBackend,
    DrivingMap,
    SlotAllocator,
    TripRequest,
    sample_warmup_s,
)
from rightofway.tasks.driving.simulation.scene import (
    IDLE,
    LATE,
    MAX_NEARBY_VEHICLES,
    SENSING_RANGE_M,
    STEP_S,
)
from rightofway.tasks.driving.simulation.step import DrivingStepOptions

_VARIABLES = _POSITION, _ANGLE, _SPEED, _LANE, _ALONG, _LENGTH, _WIDTH = (
    constants.VAR_POSITION,
    constants.VAR_ANGLE,
    constants.VAR_SPEED,
    constants.VAR_LANE_ID,
    constants.VAR_LANEPOSITION,
    constants.VAR_LENGTH,
    constants.VAR_WIDTH,
)
_TYPE_ID = "rightofway.ambulance"
_KEEP_ROUTE = 1  # how SUMO is to match a position to a lane
_MAX_GAIN_M_S = 1.0  # per step; a cap further above the current speed has no effect
_RECOVERY_S, _LAST_START_S = 10.0, 60.0  # between trips, and before the scenario's end
_INDICATING_M = 40.0  # before a junction
_NO_COMMAND = -1, 0.0, None
_EGO_COUNTER = count()


class AttachedSumoDrivingBackend(DrivingBackend):
    """Runs in a simulation that the caller starts and steps."""

    def __init__(self, driving_map: DrivingMap, options: DrivingStepOptions, sumo: Any) -> None:
        super().__init__(driving_map, options, 1, SlotAllocator.SIZE)
        self.sumo, self.name = sumo, ""
        self._lanes = {lane_id: index for index, lane_id in enumerate(driving_map.network.lane_ids)}
        lanes = driving_map.lane_geometry.lanes
        from_m = np.where(lanes["has_stop_line"], lanes["length_m"] - _INDICATING_M, np.inf)
        self._indicating_m = dict(zip(self._lanes, from_m.tolist(), strict=True))
        spans = pairwise(compute_head_offsets(driving_map.programs).tolist())
        self._signals = [
            (program.signal, slice(*span))
            for program, span in zip(driving_map.programs, spans, strict=True)
        ]
        self._slot_allocator = SlotAllocator[str]()
        self._commands: dict[
            str, tuple[float, float, int | None]
        ] = {}  # cap, shift, mode to restore

    def send_commands(self) -> None:
        """Move the ego and send the nearby drivers' commands. Call it before SUMO's step."""
        ego, vehicles = self.egos[0], self.sumo.vehicle
        x, y = (
            ego[axis] + dynamics.HALF_LENGTH_M * ego[component]
            for axis, component in (("x", "cos"), ("y", "sin"))
        )
        vehicles.moveToXY(self.name, "", -1, x, y, 90 - math.degrees(ego["heading"]), _KEEP_ROUTE)
        drivers = self.scenes.drivers[0]
        for vehicle_id, (slot, speed) in self._detected.items():
            cap_m_s, shift_m, *_, keeps_lane, is_removed = drivers[slot].item()
            if is_removed:
                self._commands.pop(vehicle_id, None)
                vehicles.remove(vehicle_id)
            else:
                cap_m_s = cap_m_s if cap_m_s < speed + _MAX_GAIN_M_S else -1
                self._send_command(vehicle_id, cap_m_s, shift_m * self._lateral_sign, keeps_lane)
        self._release_vehicles(self._commands.keys() - self._detected.keys())

    def remove_ego(self) -> None:
        """Remove the ego from SUMO, and cancel all commands to other drivers."""
        self._release_vehicles(set(self._commands))
        if self.name:
            self.sumo.vehicle.unsubscribeContext(
                self.name, constants.CMD_GET_VEHICLE_VARIABLE, SENSING_RANGE_M
            )
            self.sumo.vehicle.remove(self.name)
        self.name = ""

    def _send_command(
        self, vehicle_id: str, cap_m_s: float, shift_m: float, keeps_lane: bool
    ) -> None:
        vehicles, (previous_cap_m_s, previous_shift_m, mode) = (
            self.sumo.vehicle,
            self._commands.get(vehicle_id, _NO_COMMAND),
        )
        if cap_m_s != previous_cap_m_s:
            vehicles.setSpeed(vehicle_id, cap_m_s)  # SUMO still enforces a safe speed
        if shift_m != previous_shift_m:
            vehicles.setLateralLanePosition(vehicle_id, shift_m)
        if keeps_lane and mode is None:
            mode = vehicles.getLaneChangeMode(vehicle_id)
            vehicles.setLaneChangeMode(vehicle_id, 0)
        elif mode is not None and not keeps_lane:
            vehicles.setLaneChangeMode(vehicle_id, mode)
            mode = None
        if (cap_m_s, shift_m, mode) == _NO_COMMAND:
            self._commands.pop(vehicle_id, None)
        else:
            self._commands[vehicle_id] = cap_m_s, shift_m, mode

    def _release_vehicles(self, vehicle_ids: set[str]) -> None:
        for vehicle_id in sorted(vehicle_ids and vehicle_ids & set(self.sumo.vehicle.getIDList())):
            self._send_command(vehicle_id, -1, 0.0, False)
        for vehicle_id in vehicle_ids:
            self._commands.pop(vehicle_id, None)

    def _init_traffic(
        self, index: int, request: TripRequest, legs: Table, rng: np.random.Generator
    ) -> None:
        self.remove_ego()
        sumo, network = self.sumo, self.driving_map.network
        if abs(sumo.simulation.getDeltaT() - STEP_S) > 1e-6:
            raise InputError(
                f"the driving task requires SUMO to be started with --step-length {STEP_S}"
            )
        if _TYPE_ID not in sumo.vehicletype.getIDList():
            _add_type(sumo.vehicletype)
        lanes = network.lanes[legs["first_lane"]]
        edges = [network.edge_ids[edge] for edge in lanes["edge"][lanes["kind"] == ROAD]]
        self.name = f"ambulance.{next(_EGO_COUNTER)}"
        sumo.route.add(self.name, edges)
        sumo.vehicle.add(self.name, self.name, _TYPE_ID)
        self._detected: dict[str, tuple[int, float]] = {}  # slot and speed, by vehicle id
        self._lateral_sign = -1 if self.driving_map.lane_geometry.is_lefthand else 1
        self._step_traffic(np.zeros(1, int))

    def _step_traffic(self, indices: Array) -> None:
        self.send_commands()

    def _detect_traffic(self, indices: Array) -> None:
        sumo, ego = self.sumo, self.egos[0]
        if not ego["step"]:
            sumo.vehicle.subscribeContext(
                self.name, constants.CMD_GET_VEHICLE_VARIABLE, SENSING_RANGE_M, _VARIABLES
            )
        results = sumo.vehicle.getContextSubscriptionResults(self.name)
        vehicle_ids = [
            vehicle_id
            for vehicle_id, values in results.items()
            if values[_LANE] and vehicle_id != self.name
        ]
        slots = self._slot_allocator.assign_slots(
            vehicle_ids[:MAX_NEARBY_VEHICLES], self.scenes.drivers[0]
        )
        rows = []
        for vehicle_id, slot in slots.items():
            values = results[vehicle_id]
            (x, y), angle, half_length_m = (
                values[_POSITION],
                math.radians(values[_ANGLE]),
                values[_LENGTH] / 2,
            )
            cos, sin = math.sin(angle), math.cos(angle)  # SUMO's angles are compass bearings
            body = x - half_length_m * cos, y - half_length_m * sin, cos, sin, values[_SPEED]
            lanes = (
                self._lanes[values[_LANE]],
                self._get_next_lane(vehicle_id, values[_LANE], values[_ALONG]),
            )
            rows.append((*body, values[_LENGTH], values[_WIDTH], values[_ALONG], *lanes, slot))
        self.set_other_vehicles(rows)
        self._detected = {
            vehicle_id: (slot, results[vehicle_id][_SPEED]) for vehicle_id, slot in slots.items()
        }
        for signal, heads in self._signals:
            state = sumo.trafficlight.getRedYellowGreenState(signal)
            self.scenes.aspects[0, heads].data[:] = state.encode()
        ego["vehicle_s"] += (sumo.vehicle.getIDCount() - 1) * STEP_S * (ego["step"] > 0)

    def _get_next_lane(self, vehicle_id: str, lane: str, position_m: float) -> int:
        if position_m < self._indicating_m[lane] or not (
            links := self.sumo.vehicle.getNextLinks(vehicle_id)
        ):
            return NONE
        to_lane, _, _, _, via_lane, *_ = links[0]
        return self._lanes[via_lane or to_lane]


def _add_type(types: Any) -> None:
    types.copy("DEFAULT_VEHTYPE", _TYPE_ID)
    types.setVehicleClass(_TYPE_ID, "emergency")
    types.setShapeClass(_TYPE_ID, "emergency")
    types.setLength(_TYPE_ID, dynamics.LENGTH_M)
    types.setWidth(_TYPE_ID, dynamics.WIDTH_M)
    types.setMaxSpeed(_TYPE_ID, dynamics.MAX_SPEED_M_S)
    types.setSpeedFactor(_TYPE_ID, 1.3)  # from which signals estimate its arrival
    types.setSpeedDeviation(_TYPE_ID, 0.0)


class SumoDrivingBackend(AttachedSumoDrivingBackend):
    """Starts SUMO itself, so create it in a worker process. A seed's trips share one run."""

    def __init__(
        self,
        driving_map: DrivingMap,
        options: DrivingStepOptions,
        config: ScenarioConfig,
        outputs: Path | None = None,
    ) -> None:
        super().__init__(driving_map, options, None)
        self._config, self._outputs = config, outputs
        self._simulation: SumoSimulation | None = None
        self._signal_adapter: Any = None

    def close(self) -> None:
        if self._simulation:
            self._simulation.close()

    def start_trip(self, index: int, request: TripRequest) -> None:
        # A trip that timed out may have caused gridlock, which the next must not inherit.
        self._needs_restart = not request.trip_index or (
            self.egos["outcome"][0] in (IDLE, LATE)
            or self.sumo.simulation.getTime() > self._config.end_s - _LAST_START_S
        )
        super().start_trip(index, request)

    def _init_traffic(
        self, index: int, request: TripRequest, legs: Table, rng: np.random.Generator
    ) -> None:
        if self._needs_restart:
            self._launch_sumo((request.seed + request.trip_index * 2**20) % 2**31)
            self._run_for(sample_warmup_s(self._config, rng))
        else:
            self.remove_ego()
            self._run_for(_RECOVERY_S)
        super()._init_traffic(index, request, legs, rng)

    def _step_traffic(self, indices: Array) -> None:
        self.send_commands()
        self._run_for(STEP_S)

    def _launch_sumo(self, seed: int) -> None:
        self.close()
        # SUMO's collision check is by lane, so it would report the ego passing a car.
        options = ["--step-length", str(STEP_S), "--collision.action", "none"]
        self._simulation = SumoSimulation(self._config, seed, self._outputs, options)
        self.sumo, self.name, self._commands = self._simulation.sumo, "", {}
        self._signal_adapter = attach_signals(self.driving_map, self.sumo)

    def _run_for(self, seconds: float) -> None:
        assert self._simulation
        with self._simulation.translate_errors():
            for _ in range(round(seconds / STEP_S)):
                if self._signal_adapter:
                    self._signal_adapter.step()
                self.sumo.simulationStep()


def attach_signals(driving_map: DrivingMap, sumo: Any) -> Any:
    """Attach a signal controller if the config requires one. Its interlock does the pre-emption."""
    config = driving_map.config
    if not driving_map.programs or not (config.pre_emption or config.signal_controller):
        return None
    from rightofway.tasks.signals.config import FIXED_CYCLE
    from rightofway.tasks.signals.runtime.signal_system import SignalSystem
    from rightofway.tasks.signals.task import SignalTask
    from rightofway.tasks.signals.timing.timing_plan import derive_timing_plan

    controller = read_controller(SignalTask, config.signal_controller or "plan")
    if controller.kind == "plan":
        rules_by_signal = SignalSystem(driving_map.network, driving_map.programs).rules_by_signal
        timing_plan = derive_timing_plan(
            driving_map.programs, rules_by_signal, sumo.simulation.getTime()
        )
        controller = read_controller(SignalTask, FIXED_CYCLE).with_timing_plan(timing_plan)
    if config.pre_emption and not controller.is_stage_based:
        raise InputError(f"pre_emption is set, but {controller.kind} is run by SUMO itself")
    signal_config = replace(controller.config, no_priority=not config.pre_emption)
    return SignalTask.attach(replace(controller, config=signal_config), sumo)
