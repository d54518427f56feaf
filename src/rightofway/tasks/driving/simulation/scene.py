"""The arrays that describe an ego vehicle and its surroundings, on every engine.

Headings are anticlockwise from east, and lateral quantities are positive to the left.
"""

from typing import NamedTuple

import numpy as np

from rightofway.jit.records import Array, Table, define_record
from rightofway.tasks.driving.config import MAX_TRIP_M

STEP_S, PHYSICS_SUBSTEPS = 0.2, 2  # the decision interval, and its integration steps
TIME_LIMIT_S = 320.0
SENSING_RANGE_M, MAX_NEARBY_VEHICLES = 80.0, 96  # limits of the detected traffic
UNLIMITED_M_S = 1e3  # the value for no speed limit

OUTCOMES = "driving", "arrived", "collided", "strayed", "idle", "late"
DRIVING, ARRIVED, COLLIDED, STRAYED, IDLE, LATE = range(len(OUTCOMES))

KINEMATIC_FIELDS = {
    "x": "f8",
    "y": "f8",
    "cos": "f8",
    "sin": "f8",
    "speed_m_s": "f8",
}  # of the vehicle's centre
EGO = define_record(
    **KINEMATIC_FIELDS,
    heading="f8",
    wheel="f8",  # the angle of the front wheels
    last_x="f8",  # before the latest step
    last_y="f8",
    last_m_s="f8",
    # The controls, as CARLA has them: positive `steer` is to the right.
    throttle="f8",
    steer="f8",
    brake="f8",
    reverse="?",
    handbrake="?",
    # Route coordinates.
    along_m="f8",
    offset_m="f8",
    route_m="f8",
    reserved_distance_m="f8",  # the length of route ahead that other drivers keep clear
    stop_distance_m="f8",  # to the stop line at which the rules require a stop
    stations="i4",
    other_count="i4",
    is_off_road="?",
    has_collided="?",
    # The rule-based driver's plan, and whether that driver is in control.
    target_offset_m="f8",
    target_m_s="f8",
    reverse_until_s="f8",
    is_rule_based="?",
    # Totals.
    step="i4",
    time_s="f8",
    idle_s="f8",  # since it last moved
    driven_m="f8",
    off_road_m="f8",
    shield_active_s="f8",
    rule_based_s="f8",
    red_light_violations="i4",
    removed_vehicle_count="i4",  # vehicles inserted where a collision was unavoidable
    vehicle_s="f8",  # total time on the network of all other vehicles
    reward="f8",
    outcome="i4",
)
# A route has one station every metre.
STATION = define_record(
    x="f8",
    y="f8",
    cos="f4",
    sin="f4",
    curvature="f4",  # in 1/m
    left_m="f4",  # to the edges of the road
    right_m="f4",
    lane="i4",
    link="i4",  # the link that starts here, at a stop line
    next_line="i4",  # the first station from here on that has a `link`
)
NEARBY_VEHICLE = define_record(
    **KINEMATIC_FIELDS,
    length_m="f8",
    width_m="f8",
    position_m="f8",  # of its front, along its lane
    lane="i4",
    next_lane="i4",  # the lane that it will enter next, or NONE if not indicated
    driver="i4",
    # Extent and velocity in route coordinates, relative to the ego's centre.
    near_m="f8",
    far_m="f8",
    right_m="f8",
    left_m="f8",
    longitudinal_speed_m_s="f8",
    lateral_speed_m_s="f8",
    curvature="f8",  # of the route at the vehicle
    swept_near_m="f8",  # extent of the junction area that it covers before it can stop
    swept_right_m="f8",
    swept_left_m="f8",
)
# Another driver's reaction to the ego, and its commands for the next step.
DRIVER_STATE = define_record(
    speed_cap_m_s="f4",
    shift_m="f4",  # from the centre of its lane
    siren_heard_s="f4",
    proceed_until_s="f4",
    last_detected_step="i4",
    keeps_lane="?",
    is_removed="?",
)


class SceneBatch(NamedTuple):
    """Each field has a row for each ambulance."""

    egos: Table
    ego_copies: Table  # scratch copies for the safety shield's lookahead
    routes: Table
    others: Table
    drivers: Table
    aspects: Array
    terms: Array  # of the latest reward
    observations: Array


def create_scene_batch(
    num_envs: int, driver_count: int, head_count: int, term_count: int, feature_count: int
) -> SceneBatch:
    egos = np.zeros(num_envs, EGO)
    egos["outcome"] = IDLE  # until its first trip starts
    return SceneBatch(
        egos,
        np.zeros((num_envs, 1), EGO),
        np.zeros((num_envs, MAX_TRIP_M + 2), STATION),
        np.zeros((num_envs, MAX_NEARBY_VEHICLES), NEARBY_VEHICLE),
        np.zeros((num_envs, driver_count), DRIVER_STATE),
        np.zeros((num_envs, head_count), np.uint8),
        np.zeros((num_envs, term_count), np.float32),
        np.zeros((num_envs, feature_count), np.float32),
    )
