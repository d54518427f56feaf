"""The outcome of a trip, and the reward terms of each step."""

import math

from rightofway.jit.decorators import jit_kernel
from rightofway.jit.records import Array, Row, Table
from rightofway.tasks.driving.geometry.lane_geometry import LaneGeometry
from rightofway.tasks.driving.geometry.route import get_route_point, get_station_index
from rightofway.tasks.driving.runtime.sensing import compute_heading_error
from rightofway.tasks.driving.runtime.speed_limits import MAX_RED_LIGHT_SPEED_M_S
from rightofway.tasks.driving.simulation.scene import (
    ARRIVED,
    COLLIDED,
    DRIVING,
    IDLE,
    LATE,
    STEP_S,
    STRAYED,
    TIME_LIMIT_S,
)

ARRIVAL_M, ARRIVAL_M_S = 5.0, 2.0
REWARD_TERMS = {
    "default": ("progress", "time", "arrival", "off_road", "red_light", "collision", "failure"),
    "paper": ("distance", "speed", "lane", "deviation", "arrival", "fall", "idle", "late"),
}
MAX_REWARD_TERMS = max(map(len, REWARD_TERMS.values()))

_MAX_DEVIATION_M = 15.0  # from the route, or beyond its end
_IDLE_TIMEOUT_S, _PAPER_IDLE_TIMEOUT_S = 120.0, 30.0  # the first exceeds a long red light


@jit_kernel
def classify_outcome(ego: Row, route: Table, off_road_wheel_count: int, is_paper: bool) -> int:
    """Return an index into `OUTCOMES`. With `is_paper`, leaving the road does not end a trip."""
    x, y = get_route_point(route, ego.route_m, 0.0)
    if ego.has_collided:
        return COLLIDED
    is_at_target = (
        math.hypot(ego.x - x, ego.y - y) < ARRIVAL_M
        and ego.route_m - ego.along_m < _MAX_DEVIATION_M
    )
    if is_at_target and abs(ego.speed_m_s) < ARRIVAL_M_S:
        return ARRIVED
    is_off_route = (
        max(abs(ego.offset_m), ego.along_m - ego.route_m, -ego.along_m) > _MAX_DEVIATION_M
    )
    if is_off_route or (off_road_wheel_count == 4 and not is_paper):
        return STRAYED
    if ego.idle_s > (_PAPER_IDLE_TIMEOUT_S if is_paper else _IDLE_TIMEOUT_S):
        return IDLE
    return LATE if ego.time_s > TIME_LIMIT_S - STEP_S / 2 else DRIVING


@jit_kernel
def compute_default_reward_terms(
    ego: Row, from_m: float, moved_m: float, red_m_s: float, terms: Array
) -> None:
    """Write `terms`. A metre off the road earns no progress, and costs five metres of progress.

    `red_m_s` is the speed at which the ego crossed a red light in this step, or 0.
    """
    progress_m = abs(ego.route_m - from_m) - abs(ego.route_m - ego.along_m)
    terms[0] = 0.05 * (min(progress_m, 0.0) if ego.is_off_road else progress_m)
    terms[1] = -0.25 * STEP_S
    terms[2] = 5.0 * (ego.outcome == ARRIVED)
    terms[3] = -0.25 * moved_m * ego.is_off_road
    terms[4] = -0.5 * max(red_m_s - MAX_RED_LIGHT_SPEED_M_S, 0.0)
    terms[5] = -100.0 * (ego.outcome == COLLIDED)
    terms[6] = -100.0 * (ego.outcome in (STRAYED, IDLE))


@jit_kernel
def compute_paper_reward_terms(
    geometry: LaneGeometry, ego: Row, route: Table, moved_m: float, terms: Array
) -> None:
    lane = geometry.lanes[route[get_station_index(route, ego.along_m)].lane]
    km_h, is_out_of_lane = 3.6 * ego.speed_m_s, abs(ego.offset_m) > lane.width_m / 2
    heading_error = compute_heading_error(ego, route)
    terms[0] = moved_m * (ego.speed_m_s > 0)
    terms[1] = 0.05 * km_h * (ego.speed_m_s > ego.last_m_s and 0 < km_h < 20)
    terms[2] = -0.5 * is_out_of_lane
    terms[3] = -0.4 * (abs(heading_error) > 0.4 and ego.steer * heading_error < 0)
    terms[4] = (ego.outcome == ARRIVED) / ego.time_s
    terms[5] = -40.0 * (ego.outcome == STRAYED)
    terms[6] = -100.0 * (ego.outcome == IDLE)
    terms[7] = -100.0 * (ego.outcome == LATE)
