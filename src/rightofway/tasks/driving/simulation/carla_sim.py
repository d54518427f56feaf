"""The driving backend on CARLA: its physics move the ego, and its Traffic Manager the traffic.

CARLA's frame is the network's with y negated, so its angles are negated too.
"""

import cmath
import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np

from rightofway.errors import InputError, SimulatorError
from rightofway.jit.records import NONE, Array, Table
from rightofway.tasks.driving.config import DrivingConfig
from rightofway.tasks.driving.simulation.backend import (
    DrivingBackend,
    DrivingMap,
    SlotAllocator,
    TripRequest,
)
from rightofway.tasks.driving.simulation.carla_map import (
    CarlaMapIndex,
    get_actor_pose,
    to_carla_location,
)
from rightofway.tasks.driving.simulation.scene import (
    MAX_NEARBY_VEHICLES,
    PHYSICS_SUBSTEPS,
    SENSING_RANGE_M,
    STEP_S,
    UNLIMITED_M_S,
)
from rightofway.tasks.driving.simulation.step import DrivingStepOptions

AMBULANCE_BLUEPRINT = "vehicle.ford.ambulance"
CONNECT_TIMEOUT_S, REQUEST_TIMEOUT_S = 4.0, 30.0

_STATE_CHARACTERS = {"Red": ord("r"), "Yellow": ord("y"), "Green": ord("G")}
_OFF = ord("o")
_NO_COMMAND = UNLIMITED_M_S, 0.0, False
_WARMUP_TICKS, _SETTLING_TICKS, _SPAWN_ATTEMPTS = 100, 5, 50
_DROP_M, _SPAWN_CLEARANCE_M = 0.3, 15.0


def connect_to_carla(config: DrivingConfig) -> tuple[Any, Any]:
    """Return the `carla` module and a connected client."""
    if config.host is None or config.port is None:
        raise InputError("the engine carla needs the server's host and port; give both")
    try:
        import carla
    except ImportError:
        raise InputError(
            "the engine carla needs CARLA's client; install the carla extra, on Python 3.12"
        ) from None
    with _translate_errors(config):
        client = carla.Client(config.host, config.port)
        client.set_timeout(CONNECT_TIMEOUT_S)
        client.get_world()
        client.set_timeout(REQUEST_TIMEOUT_S)
    return carla, client


@contextmanager
def _translate_errors(config: DrivingConfig) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise SimulatorError(f"CARLA at {config.host}:{config.port}: {error}") from None


class CarlaDrivingBackend(DrivingBackend):
    """Requires the map to be loaded on the server. `close` restores the server's state."""

    def __init__(
        self, driving_map: DrivingMap, options: DrivingStepOptions, car_count: int
    ) -> None:
        self._carla, client = connect_to_carla(driving_map.config)
        super().__init__(driving_map, options._replace(has_physics=False), 1, SlotAllocator.SIZE)
        self._target_car_count = car_count
        self._cars: dict[int, Any] = {}
        self._ego_actors: list[Any] = []  # the ambulance, and its collision sensor
        self._slot_allocator, self._slots = SlotAllocator[int](), dict[int, int]()
        self._commands: dict[int, tuple[float, float, bool]] = {}
        with _translate_errors(self.driving_map.config), ExitStack() as cleanup:
            self._world = world = client.get_world()
            self._map, self._blueprints = world.get_map(), world.get_blueprint_library()
            self._map_index = CarlaMapIndex(driving_map, self._map)
            self._traffic_manager = client.get_trafficmanager(
                driving_map.config.traffic_manager_port
            )
            cleanup.callback(world.apply_settings, world.get_settings())
            settings = world.get_settings()
            settings.synchronous_mode, settings.fixed_delta_seconds = (
                True,
                STEP_S / PHYSICS_SUBSTEPS,
            )
            world.apply_settings(settings)
            cleanup.callback(self._traffic_manager.set_synchronous_mode, False)
            self._traffic_manager.set_synchronous_mode(True)
            cleanup.callback(self._destroy_actors, include_traffic=True)
            self._advance_world(1)  # a client lists no actors before its first tick
            lights = world.get_actors().filter("traffic.traffic_light")
            self._traffic_lights = [
                (light, self._map_index.find_heads(light.get_stop_waypoints())) for light in lights
            ]
            self._cleanup = cleanup.pop_all()

    def close(self) -> None:
        with suppress(RuntimeError):  # a disconnected server has no state to restore
            self._cleanup.close()

    def _init_traffic(
        self, index: int, request: TripRequest, legs: Table, rng: np.random.Generator
    ) -> None:
        with _translate_errors(self.driving_map.config):
            self._rng = rng
            self._destroy_actors(include_traffic=not request.trip_index)
            if not request.trip_index:
                self._traffic_manager.set_random_device_seed(request.seed)
                self._world.reset_all_traffic_lights()
            self._spawn_traffic()
            self._advance_world(_WARMUP_TICKS * (not request.trip_index))
            self._spawn_ambulance()

    def _destroy_actors(self, include_traffic: bool) -> None:
        for sensor in self._ego_actors[1:]:
            sensor.stop()
        while self._ego_actors:
            self._ego_actors.pop().destroy()
        for actor_id in list(self._cars) if include_traffic else ():
            self._destroy_car(actor_id)

    def _destroy_car(self, actor_id: int) -> None:
        self._commands.pop(actor_id, None)
        self._cars.pop(actor_id).destroy()

    def _spawn_traffic(self) -> None:
        """Spawn cars up to the target count, at spawn points away from the ego's origin."""
        blueprints = [
            blueprint
            for blueprint in sorted(
                self._blueprints.filter("vehicle.*"), key=lambda blueprint: blueprint.id
            )
            if blueprint.has_attribute("base_type")
            and blueprint.get_attribute("base_type").as_str() == "car"
        ]
        points = self._map.get_spawn_points()
        for index in self._rng.permutation(len(points)):
            if (
                len(self._cars) < self._target_car_count
                and self._compute_ego_distance_m(points[index]) > _SPAWN_CLEARANCE_M
            ):
                blueprint = blueprints[self._rng.integers(len(blueprints))]
                if car := self._world.try_spawn_actor(blueprint, points[index]):
                    self._cars[car.id] = car
                    car.set_autopilot(True, self._traffic_manager.get_port())

    def _spawn_ambulance(self) -> None:
        carla, ego = self._carla, self.egos[0]
        location = to_carla_location(carla, ego["x"], ego["y"])
        location.z = self._map.get_waypoint(location).transform.location.z + _DROP_M
        start = carla.Transform(location, carla.Rotation(yaw=-math.degrees(ego["heading"])))
        for _ in range(_SPAWN_ATTEMPTS):
            self._advance_world(1)  # a new car's location is zero until the next tick
            for actor_id, car in list(self._cars.items()):
                if self._compute_ego_distance_m(car.get_transform()) < _SPAWN_CLEARANCE_M:
                    self._destroy_car(actor_id)
            if ambulance := self._world.try_spawn_actor(
                self._blueprints.find(AMBULANCE_BLUEPRINT), start
            ):
                break
        else:
            raise RuntimeError(f"the ambulance could not be spawned at {location}")
        self._ego_actors = [ambulance]  # now, so that it is destroyed if the sensor fails
        blueprint = self._blueprints.find("sensor.other.collision")
        self._ego_actors.append(
            self._world.spawn_actor(blueprint, carla.Transform(), attach_to=ambulance)
        )
        self._collisions: list[Any] = []
        self._ego_actors[1].listen(self._collisions.append)
        physics = ambulance.get_physics_control()
        self._full_lock = math.radians(physics.wheels[0].max_steer_angle)
        self._lock_by_km_h = np.array([(point.x, point.y) for point in physics.steering_curve]).T
        # The automatic gearbox would ignore the throttle for the first two seconds.
        ambulance.apply_control(carla.VehicleControl(brake=1.0, manual_gear_shift=True, gear=1))
        self._advance_world(_SETTLING_TICKS)
        self._collisions.clear()  # with the ground
        self._slots = {}

    def _step_traffic(self, indices: Array) -> None:
        ego = self.egos[0]
        lock = self._full_lock * np.interp(3.6 * abs(ego["speed_m_s"]), *self._lock_by_km_h)
        control = self._carla.VehicleControl(
            throttle=float(ego["throttle"]),
            steer=float(np.clip(-ego["wheel"] / lock, -1, 1)),
            brake=float(ego["brake"]),
            hand_brake=bool(ego["handbrake"]),
            reverse=bool(ego["reverse"]),
        )
        with _translate_errors(self.driving_map.config):
            self._ego_actors[0].apply_control(control)
            for actor_id in self._commands.keys() - self._slots.keys():
                self._send_command(actor_id, *_NO_COMMAND)
            for actor_id, slot in self._slots.items():
                cap_m_s, shift_m, *_, keeps_lane, _ = self.scenes.drivers[0, slot].item()
                self._send_command(actor_id, cap_m_s, shift_m, keeps_lane)
            self._advance_world(PHYSICS_SUBSTEPS)
        ego["vehicle_s"] += len(self._cars) * STEP_S

    def _send_command(
        self, actor_id: int, cap_m_s: float, shift_m: float, keeps_lane: bool
    ) -> None:
        if self._commands.get(actor_id, _NO_COMMAND) != (cap_m_s, shift_m, keeps_lane):
            self._commands[actor_id], car = (cap_m_s, shift_m, keeps_lane), self._cars[actor_id]
            if 3.6 * cap_m_s < car.get_speed_limit():
                self._traffic_manager.set_desired_speed(car, 3.6 * cap_m_s)
            else:
                self._traffic_manager.vehicle_percentage_speed_difference(car, 0.0)
            self._traffic_manager.vehicle_lane_offset(car, -shift_m)
            self._traffic_manager.auto_lane_change(car, not keeps_lane)

    def _detect_traffic(self, indices: Array) -> None:
        ego = self.egos[0]
        with _translate_errors(self.driving_map.config):
            snapshot = self._world.get_snapshot()
            if not (ego_snapshot := snapshot.find(self._ego_actors[0].id)):
                raise RuntimeError("the ambulance has been destroyed")
            centre, direction, ego["speed_m_s"] = get_actor_pose(
                ego_snapshot, self._ego_actors[0].bounding_box
            )
            self.scenes.aspects[0] = _OFF
            for light, heads in self._traffic_lights:
                self.scenes.aspects[0, heads] = _STATE_CHARACTERS.get(light.get_state().name, _OFF)
        ego["x"], ego["y"], ego["cos"], ego["sin"] = (
            centre.real,
            centre.imag,
            direction.real,
            direction.imag,
        )
        ego["heading"], ego["has_collided"] = cmath.phase(direction), bool(self._collisions)
        for actor_id in [actor_id for actor_id in self._cars if not snapshot.find(actor_id)]:
            del self._cars[actor_id]  # the Traffic Manager destroys those that are stuck
            self._commands.pop(actor_id, None)
        poses = {
            actor_id: get_actor_pose(snapshot.find(actor_id), car.bounding_box)
            for actor_id, car in self._cars.items()
        }
        nearby_ids = [
            actor_id for actor_id, pose in poses.items() if abs(pose[0] - centre) < SENSING_RANGE_M
        ]
        self._slots = self._slot_allocator.assign_slots(
            nearby_ids[:MAX_NEARBY_VEHICLES], self.scenes.drivers[0]
        )
        rows = []
        for actor_id, slot in self._slots.items():
            (position, direction, speed), extent = (
                poses[actor_id],
                self._cars[actor_id].bounding_box.extent,
            )
            lane, position_m = self._map_index.find_lane(position + direction * extent.x, direction)
            body = (
                position.real,
                position.imag,
                direction.real,
                direction.imag,
                max(speed, 0.0),
                2 * extent.x,
                2 * extent.y,
            )
            rows.append((*body, position_m, lane, NONE, slot))
        self.set_other_vehicles(rows)

    def _advance_world(self, tick_count: int) -> None:
        for _ in range(tick_count):
            self._world.tick()

    def _compute_ego_distance_m(self, transform: Any) -> float:
        ego, location = self.egos[0], transform.location
        return math.hypot(location.x - ego["x"], -location.y - ego["y"])
