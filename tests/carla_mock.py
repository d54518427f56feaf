"""A mock of a CARLA server's documented behaviour, with the real client's value types and map.

It reproduces these pitfalls: only `tick` in synchronous mode advances time, a new actor's transform
is zero until then, spawning onto another actor returns None, and the throttle has no effect for 2 s
unless first gear is forced. Its cars follow the real map's waypoints. Its ambulance dynamics differ
from the twin's.
"""

import math
from fnmatch import fnmatch
from itertools import count
from types import SimpleNamespace

import carla

_IDS = count(1)


class Blueprint(SimpleNamespace):
    def has_attribute(self, name):
        return name == "base_type"

    def get_attribute(self, name):
        return SimpleNamespace(as_str=lambda: "car" if "audi" in self.id else "van")


class FilterableList(list):
    def filter(self, pattern):
        return FilterableList(
            item for item in self if fnmatch(getattr(item, "type_id", item.id), pattern)
        )

    def find(self, item_id):
        return next((item for item in self if item.id == item_id), None)


class Actor:
    def __init__(self, world, type_id, transform):
        self.world, self.type_id, self.id, self.age_s = world, type_id, next(_IDS), 0.0
        self.x, self.y, self.yaw = (
            transform.location.x,
            transform.location.y,
            transform.rotation.yaw,
        )
        half_extents = (3.185, 1.175) if "ambulance" in type_id else (2.1, 0.95)
        self.bounding_box = carla.BoundingBox(carla.Location(), carla.Vector3D(*half_extents, 1))
        self.speed, self.control, self.in_gear = 0.0, carla.VehicleControl(), False
        self.waypoint, self.desired_km_h, self.offset_m, self.listener = None, None, 0.0, None

    def get_transform(self):
        pose = carla.Transform(carla.Location(self.x, self.y), carla.Rotation(yaw=self.yaw))
        return pose if self.age_s else carla.Transform()

    def get_velocity(self):
        return self.get_transform().get_forward_vector() * self.speed

    def get_speed_limit(self):
        return 30.0

    def get_physics_control(self):
        curve = [carla.Vector2D(0, 1), carla.Vector2D(120, 0.7)]
        return SimpleNamespace(wheels=[SimpleNamespace(max_steer_angle=70.0)], steering_curve=curve)

    def apply_control(self, control):
        assert abs(control.steer) <= 1 and min(control.throttle, control.brake) >= 0
        self.control = control
        self.in_gear |= control.manual_gear_shift and control.gear == 1

    def set_autopilot(self, enabled, port):
        assert enabled and port == self.world.manager.port
        self.waypoint = self.world.map.get_waypoint(carla.Location(self.x, self.y))

    def listen(self, callback):
        self.listener = callback

    def stop(self):
        self.listener = None

    def destroy(self):
        self.world.actors.remove(self)

    def advance_time(self, seconds):
        self.age_s += seconds
        if self.waypoint:
            target_speed = (30 if self.desired_km_h is None else self.desired_km_h) / 3.6
            self.speed += min(max(target_speed - self.speed, -6 * seconds), 2 * seconds)
            if self.speed * seconds > 1e-3:
                self.waypoint = self.waypoint.next(self.speed * seconds)[0]
            transform = self.waypoint.transform
            pose = transform.location + transform.get_right_vector() * self.offset_m
            self.x, self.y, self.yaw = pose.x, pose.y, transform.rotation.yaw
            return
        control = self.control
        accel = 4 * control.throttle * (self.in_gear or self.age_s > 2)
        self.speed += seconds * (-accel if control.reverse else accel)
        speed_loss = seconds * (0.6 + 7 * control.brake)
        self.speed -= min(max(self.speed, -speed_loss), speed_loss)
        steer_angle = math.radians(70 * control.steer * (1 - 0.3 * 3.6 * abs(self.speed) / 120))
        slip = math.atan(math.tan(steer_angle) / 2)
        self.yaw += math.degrees(self.speed * seconds * math.sin(slip) / 1.9)
        self.x += self.speed * seconds * math.cos(math.radians(self.yaw) + slip)
        self.y += self.speed * seconds * math.sin(math.radians(self.yaw) + slip)


class TrafficLight:
    type_id, id = "traffic.traffic_light", 0

    def __init__(self, waypoint):
        self.waypoint, self.state = waypoint, carla.TrafficLightState.Red

    def get_stop_waypoints(self):
        return [self.waypoint]

    def get_state(self):
        return self.state


class TrafficManager:
    port, is_synchronous, seed, max_offset_m = None, False, None, 0.0

    def get_port(self):
        return self.port

    def set_synchronous_mode(self, mode):
        self.is_synchronous = mode

    def set_random_device_seed(self, seed):
        self.seed = seed

    def set_desired_speed(self, vehicle, km_h):
        vehicle.desired_km_h = km_h

    def vehicle_percentage_speed_difference(self, vehicle, percentage):
        vehicle.desired_km_h = None

    def vehicle_lane_offset(self, vehicle, right_m):
        vehicle.offset_m, self.max_offset_m = right_m, max(self.max_offset_m, right_m)

    def auto_lane_change(self, vehicle, enabled):
        assert vehicle in vehicle.world.actors


class World:
    def __init__(self, real_map):
        self.map, self.actors, self.manager = real_map, FilterableList(), TrafficManager()
        self.settings, self.is_up, self.has_ticked = carla.WorldSettings(), True, False
        entries = {
            (end.road_id, end.lane_id): end
            for start, _ in real_map.get_topology()
            if start.is_junction
            for end in start.previous(3.0)
        }
        self.lights = [TrafficLight(item) for item in entries.values()]

    def get_map(self):
        points = [
            item.transform for item in self.map.generate_waypoints(25) if not item.is_junction
        ]
        methods = {name: getattr(self.map, name) for name in ("generate_waypoints", "get_waypoint")}
        return SimpleNamespace(name=self.map.name, get_spawn_points=lambda: points, **methods)

    def get_blueprint_library(self):
        names = "vehicle.audi.a2", "vehicle.ford.ambulance", "sensor.other.collision"
        return FilterableList(Blueprint(id=name) for name in names)

    def get_actors(self):
        """Return the actors as of the last tick, as a real client does."""
        return FilterableList([*self.actors, *self.lights] * self.has_ticked)

    get_snapshot = get_actors

    def get_settings(self):
        settings = self.settings
        return carla.WorldSettings(
            settings.synchronous_mode, False, settings.fixed_delta_seconds or 0.0
        )

    def apply_settings(self, settings):
        self.settings = settings

    def reset_all_traffic_lights(self):
        pass

    def try_spawn_actor(self, blueprint, transform):
        if self._find_vehicles_near(transform.location.x, transform.location.y, 6.0):
            return None
        return self.spawn_actor(blueprint, transform)

    def spawn_actor(self, blueprint, transform, attach_to=None):
        self.actors.append(actor := Actor(self, blueprint.id, transform))
        actor.parent = attach_to
        return actor

    def tick(self):
        if not self.is_up:
            raise RuntimeError("time-out of 30000ms while waiting for the simulator")
        assert self.settings.synchronous_mode and self.manager.is_synchronous
        assert self.settings.fixed_delta_seconds <= 0.1
        self.has_ticked = True
        for actor in self.actors.filter("vehicle.*"):
            actor.advance_time(self.settings.fixed_delta_seconds)
        for sensor in (item for item in self.actors if item.listener):
            for other in self._find_vehicles_near(sensor.parent.x, sensor.parent.y, 2.0):
                if other is not sensor.parent:
                    sensor.listener(SimpleNamespace(other_actor=other))

    def _find_vehicles_near(self, x, y, radius_m):
        return [
            actor
            for actor in self.actors.filter("vehicle.*")
            if math.hypot(actor.x - x, actor.y - y) < radius_m
        ]


class Client:
    def __init__(self, world):
        self.world = world

    def set_timeout(self, seconds):
        pass

    def get_world(self):
        return self.world

    def get_trafficmanager(self, port):
        self.world.manager.port = port
        return self.world.manager
