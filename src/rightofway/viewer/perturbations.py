"""The viewer's changes to a running SUMO: demand, added vehicles and lane closures."""

import random
from contextlib import suppress
from itertools import count
from typing import Any

from rightofway.errors import InputError

MAX_VEHICLES = 20_000  # running plus pending; none are added above this
_ID_PREFIX, _AMBULANCE_TYPE = "rightofway.viewer.", "rightofway.viewer.ambulance"
_BREAKDOWN_DURATION_S, _MIN_CLOSURE_LENGTH_M, _BRAKING_M_S2 = 1e7, 15.0, 3.0


class TrafficPerturber:
    """Call `step` between the controller's step and SUMO's, when removing a vehicle is safe."""

    def __init__(self, sumo: Any, seed: int) -> None:
        self.demand_scale = 1.0
        self.closed_lanes: dict[str, str | None] = {}  # by lane id: the blocking vehicle's id
        self._sumo = sumo
        self._rng = random.Random(seed)
        self._id_counter = count()
        self._pending_removal_count = 0

    def step(self) -> None:
        vehicles = self._sumo.vehicle
        if self.demand_scale != 1:
            for vehicle_id in filter(
                self._is_perturbable, self._sumo.simulation.getDepartedIDList()
            ):
                copy_count = (
                    1
                    if vehicle_id.startswith(_ID_PREFIX)
                    else int(self.demand_scale + self._rng.random())
                )
                for _ in range(copy_count - 1):
                    self._clone_vehicle(vehicle_id)
                if not copy_count:
                    vehicles.remove(vehicle_id)
        if self._pending_removal_count:
            for vehicle_id in self._shuffle_perturbable_ids()[: self._pending_removal_count]:
                vehicles.remove(vehicle_id)
            self._pending_removal_count = 0
        for lane, vehicle_id in self.closed_lanes.items():
            if vehicle_id not in self._sumo.lane.getLastStepVehicleIDs(lane):
                self._resume_vehicle(vehicle_id)
                self.closed_lanes[lane] = self._stop_vehicle_on_lane(lane)

    def add_vehicles(self, vehicle_count: int) -> None:
        """Clone `vehicle_count` random running vehicles, or remove that many if it is negative."""
        self._pending_removal_count += max(-vehicle_count, 0)
        for vehicle_id in self._rng.choices(self._list_template_ids(), k=max(vehicle_count, 0)):
            self._clone_vehicle(vehicle_id, position="random_free")

    def toggle_closure(self, lane: str) -> None:
        """Close `lane` by stopping a vehicle on it, or reopen it.

        Disallowing it would break routes.
        """
        if lane in self.closed_lanes:
            self._resume_vehicle(self.closed_lanes.pop(lane))
        elif self._sumo.lane.getLength(lane) < _MIN_CLOSURE_LENGTH_M:
            raise InputError(
                f"lane {lane} is shorter than {_MIN_CLOSURE_LENGTH_M:g} m; close a longer lane"
            )
        else:
            self.closed_lanes[lane] = None

    def send_ambulance(self) -> None:
        """Insert an ambulance on the longest remaining route of any car."""
        types, vehicles = self._sumo.vehicletype, self._sumo.vehicle
        if _AMBULANCE_TYPE not in types.getIDList():
            types.copy("DEFAULT_VEHTYPE", _AMBULANCE_TYPE)
            types.setVehicleClass(_AMBULANCE_TYPE, "emergency")
            types.setLength(_AMBULANCE_TYPE, 6.4)
            types.setSpeedFactor(_AMBULANCE_TYPE, 1.3)
        template_id = max(
            self._list_template_ids(),
            key=lambda vehicle_id: (
                vehicles.getVehicleClass(vehicle_id) == "passenger",
                len(self._get_remaining_route(vehicle_id)),
            ),
        )
        if not self._clone_vehicle(template_id, _AMBULANCE_TYPE):
            raise InputError("cannot add an ambulance: too many vehicles, or no route allows it")

    def _is_perturbable(self, vehicle_id: str) -> bool:
        vehicles = self._sumo.vehicle
        with suppress(self._sumo.TraCIException):  # the vehicle has left the simulation
            return (
                not vehicles.getStops(vehicle_id, 1)
                and vehicles.getVehicleClass(vehicle_id) != "emergency"
            )
        return False

    def _shuffle_perturbable_ids(self) -> list[str]:
        vehicle_ids = list(filter(self._is_perturbable, self._sumo.vehicle.getIDList()))
        return self._rng.sample(vehicle_ids, len(vehicle_ids))

    def _list_template_ids(self) -> list[str]:
        if not (vehicle_ids := self._shuffle_perturbable_ids()):
            raise InputError("no vehicle is running to copy a route from; wait for traffic")
        return vehicle_ids

    def _get_remaining_route(self, vehicle_id: str) -> list[str]:
        vehicles = self._sumo.vehicle
        return vehicles.getRoute(vehicle_id)[vehicles.getRouteIndex(vehicle_id) :]

    def _clone_vehicle(
        self, template_id: str, type_id: str | None = None, position: str = "free"
    ) -> bool:
        sumo, vehicle_id = self._sumo, f"{_ID_PREFIX}{next(self._id_counter)}"
        if sumo.vehicle.getIDCount() + len(sumo.simulation.getPendingVehicles()) < MAX_VEHICLES:
            with suppress(sumo.TraCIException):
                sumo.route.add(vehicle_id, self._get_remaining_route(template_id))
                type_id = type_id or sumo.vehicle.getTypeID(template_id).partition("@")[0]
                depart_options = {"departLane": "best", "departPos": position, "departSpeed": "max"}
                sumo.vehicle.add(vehicle_id, vehicle_id, type_id, **depart_options)
                return True
        return False

    def _stop_vehicle_on_lane(self, lane: str) -> str | None:
        sumo, (edge, _, index) = self._sumo, lane.rpartition("_")
        vehicles, length_m = sumo.vehicle, sumo.lane.getLength(lane)
        for vehicle_id in filter(self._is_perturbable, sumo.lane.getLastStepVehicleIDs(lane)):
            speed = vehicles.getSpeed(vehicle_id)
            stop_position_m = (
                vehicles.getLanePosition(vehicle_id) + speed + speed**2 / (2 * _BRAKING_M_S2) + 1
            )
            with suppress(sumo.TraCIException):  # the vehicle cannot brake in time
                if stop_position_m < length_m:
                    vehicles.setStop(
                        vehicle_id,
                        edge,
                        max(stop_position_m, length_m / 2),
                        int(index),
                        _BREAKDOWN_DURATION_S,
                    )
                    return vehicle_id
        return None

    def _resume_vehicle(self, vehicle_id: str | None) -> None:
        with suppress(self._sumo.TraCIException):
            if vehicle_id and self._sumo.vehicle.isStopped(vehicle_id):
                self._sumo.vehicle.resume(vehicle_id)
            elif vehicle_id:
                self._sumo.vehicle.replaceStop(vehicle_id, 0, "")
