"""Conversions between CARLA's map and the SUMO network built from the same OpenDRIVE file."""

import cmath
import math
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from rightofway.errors import InputError
from rightofway.jit.records import NONE
from rightofway.tasks.driving.simulation.backend import DrivingMap

_METRES_PER_RADIAN = 4.0  # the weight of the heading in matching a vehicle to a lane
_SAMPLE_M, _MAX_MISMATCH_M, _MAX_MISMATCH_SHARE = 10.0, 1.0, 0.1
_MAX_LANES_TO_STOP_LINE = 8


def to_carla_location(carla: Any, x: float, y: float) -> Any:
    return carla.Location(x=float(x), y=-float(y))


def to_network_frame(transform: Any) -> tuple[complex, complex]:
    """Return the position and direction of `transform` in the network's frame."""
    direction = cmath.rect(1, -math.radians(transform.rotation.yaw))
    return complex(transform.location.x, -transform.location.y), direction


def get_actor_pose(snapshot: Any, box: Any) -> tuple[complex, complex, float]:
    """Return an actor's footprint centre, direction and longitudinal speed."""
    (origin, direction), velocity = (
        to_network_frame(snapshot.get_transform()),
        snapshot.get_velocity(),
    )
    centre = origin + direction * complex(box.location.x, -box.location.y)
    return centre, direction, (complex(velocity.x, -velocity.y) / direction).real


class CarlaMapIndex:
    """Matches CARLA poses to lanes. Raises `InputError` if `carla_map` differs from the network."""

    def __init__(self, driving_map: DrivingMap, carla_map: Any) -> None:
        self._driving_map, stations = driving_map, driving_map.lane_geometry.stations
        columns = (
            stations["x"],
            stations["y"],
            _METRES_PER_RADIAN * stations["cos"],
            _METRES_PER_RADIAN * stations["sin"],
        )
        self._tree = KDTree(np.column_stack(columns))
        waypoints = carla_map.generate_waypoints(_SAMPLE_M)
        mismatches = [
            self._find_nearest_station(*to_network_frame(waypoint.transform))[0] > _MAX_MISMATCH_M
            for waypoint in waypoints
            if not waypoint.is_junction
        ]
        if not mismatches or np.mean(mismatches) > _MAX_MISMATCH_SHARE:
            raise InputError(
                f"CARLA has loaded {carla_map.name}, which is not the map of "
                f"{driving_map.net_file}; load the town that the scenario was built from"
            )

    def find_lane(self, position: complex, direction: complex) -> tuple[int, float]:
        """Return the lane that matches `position` and `direction`, and the distance along it."""
        geometry = self._driving_map.lane_geometry
        index = self._find_nearest_station(position, direction)[1]
        station = geometry.stations[index]
        lane = geometry.lanes[station["lane"]]
        position_m = (index - lane["first_station"]) / lane["stations_per_m"]
        local_offset = (position - complex(station["x"], station["y"])) / complex(
            station["cos"], station["sin"]
        )
        return int(station["lane"]), float(position_m + local_offset.real)

    def find_heads(self, stop_waypoints: list[Any]) -> list[int]:
        """Return the heads of one CARLA traffic light: the next ones on each stopped lane."""
        (lanes, _, links, *_), heads = self._driving_map.lane_geometry, list[int]()
        for waypoint in stop_waypoints:
            position, direction = to_network_frame(waypoint.transform)
            lane = self.find_lane(position - 2 * direction, direction)[0]  # 2 m before the junction
            for _ in range(_MAX_LANES_TO_STOP_LINE):
                if lanes["has_stop_line"][lane] or lanes["next_lane"][lane] == NONE:
                    break
                lane = int(lanes["next_lane"][lane])
            heads += links["head"][self._driving_map.network.get_links_from(lane)].tolist()
        return [head for head in heads if head != NONE]

    def _find_nearest_station(self, position: complex, direction: complex) -> tuple[float, int]:
        return self._tree.query(
            [
                position.real,
                position.imag,
                _METRES_PER_RADIAN * direction.real,
                _METRES_PER_RADIAN * direction.imag,
            ]
        )
