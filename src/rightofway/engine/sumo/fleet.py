"""The `FleetEngine` protocol for SUMO."""

from functools import cache, partial
from operator import itemgetter
from typing import Any

import numpy as np

from rightofway.engine.fleet import NEIGHBOUR, SENSOR_RANGE_M, AgentSlots, is_selected
from rightofway.jit.records import NONE
from rightofway.scenario.network import CLASS_INDEX, ROAD, Network

# (speed mode, lane-change mode). Under control, SUMO enforces the safe speed with no deceleration
# limit, and changes lanes only for the route or on a command with safe gaps.
_CONTROLLED_MODES, _DEFAULT_MODES = (0b11011, 0b11_00_00_00_10), (0b11111, 0b01_10_01_01_01_01)
_RIGHT, _LEFT = (0b11, 0b01), (0b10, 0b00)  # `getNeighbors` modes for (leader, follower)
_get_gap_m = itemgetter(1)

Neighbour = tuple[str, float] | None  # vehicle id and gap


class SumoFleet:
    """Controls a `share` of all vehicles, or of those of `vehicle_type`."""

    def __init__(self, sumo: Any, network: Network, share: float, vehicle_type: str | None) -> None:
        self._sumo, self._share, self._type = sumo, share, vehicle_type
        self._lanes = {lane_id: index for index, lane_id in enumerate(network.lane_ids)}
        self._get_allowed_sides = cache(partial(_get_allowed_sides, network))
        self._departure_count = 0
        self._types: dict[str, tuple[float, float]] = {}  # deceleration and headway, by vehicle
        self._vehicle_by_slot: dict[int, str] = {}
        self._classes: dict[int, int] = {}
        self._turn_signals: dict[str, int] = {}
        self._controlled_ids: set[str] = set()

    def update_sensors(self, slots: AgentSlots, cooldown_s: float) -> None:
        vehicles, now_s = self._sumo.vehicle, self._sumo.simulation.getTime()
        running_ids = set(vehicle_ids := vehicles.getIDList())
        if new_ids := running_ids - self._types.keys():
            self._types = {
                vehicle_id: parameters
                for vehicle_id, parameters in self._types.items()
                if vehicle_id in running_ids
            }
            for vehicle_id in dict.fromkeys(
                (*self._sumo.simulation.getDepartedIDList(), *vehicle_ids)
            ):
                if vehicle_id in new_ids:
                    self._register_vehicle(vehicle_id, slots, now_s - cooldown_s)
        on_road = []
        for slot_index, vehicle_id in list(self._vehicle_by_slot.items()):
            if vehicle_id in running_ids and (lane := vehicles.getLaneID(vehicle_id)):
                on_road.append(
                    (
                        slot_index,
                        vehicle_id,
                        self._get_allowed_sides(self._lanes[lane], self._classes[slot_index]),
                    )
                )
            elif vehicle_id not in running_ids:
                del self._vehicle_by_slot[slot_index]
                if (
                    vehicle_id in self._controlled_ids
                    and vehicle_id in vehicles.getTeleportingIDList()
                ):
                    self._set_controlled(vehicle_id, False)  # else the last command stays in effect
                    vehicles.setSpeed(vehicle_id, -1)
                self._controlled_ids.discard(vehicle_id)
                slots.vehicles["agent_id"][slot_index] = NONE
                slots.vehicles["vacated_s"][slot_index] = now_s
        if on_road:
            self._read_sensors(slots, on_road)

    def apply_commands(self, slots: AgentSlots) -> None:
        vehicles, slot_rows = self._sumo.vehicle, slots.vehicles[: slots.counters[0]]
        speeds, sides = slot_rows["command_m_s"].tolist(), slot_rows["lane_change_request"].tolist()
        turn_signals = slot_rows["turn_signal"].tolist()
        self._turn_signals = {
            vehicle_id: turn_signals[slot_index]
            for slot_index, vehicle_id in self._vehicle_by_slot.items()
        }
        for slot_index, vehicle_id in self._vehicle_by_slot.items():
            if (is_controlled := speeds[slot_index] >= 0) != (vehicle_id in self._controlled_ids):
                self._set_controlled(vehicle_id, is_controlled)
            vehicles.setSpeed(vehicle_id, speeds[slot_index])
            if sides[slot_index]:
                vehicles.changeLaneRelative(vehicle_id, sides[slot_index], 0)

    def has_lost_vehicles(self) -> bool:
        """Return whether a controlled vehicle's speed mode was reset, as by loading a state."""
        vehicles = self._sumo.vehicle
        names = self._controlled_ids.intersection(vehicles.getIDList())
        return any(vehicles.getSpeedMode(name) != _CONTROLLED_MODES[0] for name in names)

    def release_control(self) -> None:
        """Return every controlled vehicle that is still running to SUMO's driver model."""
        vehicles = self._sumo.vehicle
        for vehicle_id in self._controlled_ids & {
            *vehicles.getIDList(),
            *vehicles.getTeleportingIDList(),
        }:
            self._set_controlled(vehicle_id, False)
            vehicles.setSpeed(vehicle_id, -1)

    def _set_controlled(self, vehicle_id: str, is_controlled: bool) -> None:
        self._controlled_ids ^= {vehicle_id}
        speed_mode, lane_mode = _CONTROLLED_MODES if is_controlled else _DEFAULT_MODES
        self._sumo.vehicle.setSpeedMode(vehicle_id, speed_mode)
        self._sumo.vehicle.setLaneChangeMode(vehicle_id, lane_mode)

    def _register_vehicle(
        self, vehicle_id: str, slots: AgentSlots, vacated_before_s: float
    ) -> None:
        vehicles, (slot_rows, _, counters) = self._sumo.vehicle, slots
        decel, headway_s = self._types[vehicle_id] = (
            vehicles.getDecel(vehicle_id),
            vehicles.getTau(vehicle_id),
        )
        if self._type not in (None, vehicles.getTypeID(vehicle_id).partition("@")[0]):
            return
        self._departure_count += 1
        if not is_selected(self._departure_count - 1, self._share):
            return
        candidates = slot_rows[: counters[0] + 1]
        if (
            is_free := (candidates["agent_id"] == NONE)
            & (candidates["vacated_s"] < vacated_before_s)
        ).any():
            slot = slot_rows[slot_index := int(is_free.argmax())]
            slot["agent_id"] = counters[1]
            slot["is_new"] = True
            self._vehicle_by_slot[slot_index] = vehicle_id
            slot["accel_m_s2"], slot["decel_m_s2"] = vehicles.getAccel(vehicle_id), decel
            slot["headway_s"], slot["min_gap_m"] = headway_s, vehicles.getMinGap(vehicle_id)
            self._classes[slot_index] = CLASS_INDEX.get(vehicles.getVehicleClass(vehicle_id), 0)
            counters[:] = max(counters[0], slot_index + 1), counters[1] + 1

    def _read_sensors(
        self, slots: AgentSlots, on_road: list[tuple[int, str, tuple[bool, ...]]]
    ) -> None:
        """Fill `slots` by column, because per-record writes cost more than the SUMO queries."""
        vehicles, types, turn_signals = self._sumo.vehicle, self._types, self._turn_signals
        speeds = _SpeedCache(vehicles)
        ego_values: list[float] = []
        neighbour_values: list[float] = []
        for _, vehicle_id, (can_change_right, can_change_left) in on_road:
            speed = speeds[vehicle_id]
            desired_speed = min(
                vehicles.getAllowedSpeed(vehicle_id), vehicles.getMaxSpeed(vehicle_id)
            )
            ego_values += speed, desired_speed, can_change_right, can_change_left
            no_neighbour = SENSOR_RANGE_M, speed, *types[vehicle_id], 0
            for neighbour in (
                *(
                    self._get_side_neighbours(vehicle_id, _RIGHT)
                    if can_change_right
                    else (None, None)
                ),
                vehicles.getLeader(vehicle_id, SENSOR_RANGE_M),
                vehicles.getFollower(vehicle_id, SENSOR_RANGE_M),
                *(
                    self._get_side_neighbours(vehicle_id, _LEFT)
                    if can_change_left
                    else (None, None)
                ),
            ):
                if (
                    neighbour
                    and neighbour[1] < SENSOR_RANGE_M
                    and (neighbour_id := neighbour[0]) in types
                    and neighbour_id != vehicle_id
                ):
                    neighbour_values += (
                        neighbour[1],
                        speeds[neighbour_id],
                        *types[neighbour_id],
                        turn_signals.get(neighbour_id, 0),
                    )
                else:
                    neighbour_values += no_neighbour
        rows = np.array([slot_index for slot_index, _, _ in on_road])
        for table, fields, values in (
            (
                slots.vehicles,
                ("speed_m_s", "desired_speed_m_s", "can_change_right", "can_change_left"),
                ego_values,
            ),
            (slots.neighbours, NEIGHBOUR.names or (), neighbour_values),
        ):
            columns = np.fromiter(values, float).reshape(len(rows), *table.shape[1:], -1)
            for index, field in enumerate(fields):
                table[field][rows] = columns[..., index]

    def _get_side_neighbours(self, vehicle_id: str, modes: tuple[int, int]) -> list[Neighbour]:
        results = [self._sumo.vehicle.getNeighbors(vehicle_id, mode) for mode in modes]
        return [min(neighbours, key=_get_gap_m) if neighbours else None for neighbours in results]


class _SpeedCache(dict[str, float]):
    """Caches speeds for one step, since a vehicle can be the neighbour of several others."""

    def __init__(self, vehicles: Any) -> None:
        self._get_speed = vehicles.getSpeed

    def __missing__(self, vehicle_id: str) -> float:
        speed = self[vehicle_id] = self._get_speed(vehicle_id)
        return speed


def _get_allowed_sides(network: Network, lane: int, vehicle_class: int) -> tuple[bool, ...]:
    """Return whether `vehicle_class` may change from `lane` to the right, and to the left."""
    lanes = network.lanes
    return tuple(
        bool(
            0 <= other < len(lanes)
            and lanes["edge"][other] == lanes["edge"][lane]
            and lanes["kind"][lane] == ROAD
            and lanes["allowed_classes"][other] >> vehicle_class & 1
        )
        for other in (lane - 1, lane + 1)
    )
