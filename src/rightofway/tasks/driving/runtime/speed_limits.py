"""The ego's speed limits for traffic and red lights.

The rule-based drivers plan with them. The safety shield uses them with narrower margins.
"""

import math
from typing import NamedTuple

from rightofway.engine.twin.junctions import is_red, is_yellow
from rightofway.jit.decorators import jit_kernel
from rightofway.jit.records import NONE, Array, Row, Table
from rightofway.tasks.driving.geometry.lane_geometry import LaneGeometry
from rightofway.tasks.driving.geometry.route import find_next_stop_line, get_stop_line_aspect
from rightofway.tasks.driving.runtime.sensing import is_relevant
from rightofway.tasks.driving.simulation.dynamics import HALF_LENGTH_M, HALF_WIDTH_M, clip_scalar
from rightofway.tasks.driving.simulation.scene import SENSING_RANGE_M, STEP_S, UNLIMITED_M_S

MAX_RED_LIGHT_SPEED_M_S = 30 / 3.6  # the maximum speed across a red light
_CREEP_M_S = 2.0


class SafetyMargins(NamedTuple):
    braking_m_s2: float
    headway_s: float
    standoff_m: float  # gap behind an obstacle that cannot be passed
    clearance_m: float  # minimum lateral gap when passing
    passing_per_s: float  # passing speed for each additional metre of lateral gap
    foresight_s: float  # horizon over which lateral motion is extrapolated
    swerve_s: float  # time to reach a new offset
    swing_m2: float  # times the curvature: the extra swept width in a curve


@jit_kernel
def compute_safe_speed(distance_m: float, end_m_s: float, decel: float, lag_s: float) -> float:
    """Return the highest speed that can be reduced to `end_m_s` within `distance_m`."""
    lag_m_s = decel * lag_s
    return max(
        math.sqrt(lag_m_s**2 + end_m_s**2 + 2 * decel * max(distance_m, 0.0)) - lag_m_s, end_m_s
    )


@jit_kernel
def compute_traffic_speed_limit(
    ego: Row, others: Table, target_offset_m: float, margins: SafetyMargins
) -> float:
    """Return the highest speed at which the ego can move to `target_offset_m` and stay there."""
    speed = UNLIMITED_M_S
    for other in others:
        if is_relevant(other):
            speed = min(speed, _compute_vehicle_speed_limit(ego, other, target_offset_m, margins))
        if other.swept_near_m < SENSING_RANGE_M:
            gap_m = other.swept_near_m - HALF_LENGTH_M
            sides = other.swept_right_m, other.swept_left_m
            spare_m = _compute_spare_width_m(
                ego, target_offset_m, gap_m, sides, other.curvature, margins
            )
            speed = min(speed, _compute_obstacle_speed_limit(gap_m, spare_m, 0.0, margins))
    return speed


@jit_kernel
def _compute_vehicle_speed_limit(
    ego: Row, other: Row, target_offset_m: float, margins: SafetyMargins
) -> float:
    gap_m, ego_m_s = other.near_m - HALF_LENGTH_M, max(ego.speed_m_s, _CREEP_M_S)
    meeting_s = max(gap_m, 0.0) / max(ego_m_s - other.longitudinal_speed_m_s, _CREEP_M_S)
    drift_m = other.lateral_speed_m_s * min(meeting_s + 0.5, margins.foresight_s)
    sides = other.right_m + min(drift_m, 0.0), other.left_m + max(drift_m, 0.0)
    spare_m = _compute_spare_width_m(
        ego, target_offset_m, meeting_s * ego_m_s, sides, other.curvature, margins
    )
    if gap_m < -1 and spare_m <= 0:  # already alongside and too close: only creeping forward helps
        return _CREEP_M_S * (1 + max(spare_m, -1.0) / 2)
    return _compute_obstacle_speed_limit(gap_m, spare_m, other.longitudinal_speed_m_s, margins)


@jit_kernel
def _compute_spare_width_m(
    ego: Row,
    target_offset_m: float,
    meeting_m: float,
    sides: tuple[float, float],
    curvature: float,
    margins: SafetyMargins,
) -> float:
    """Return the spare lateral gap to an obstacle, at the offset reached after `meeting_m`."""
    fraction = clip_scalar(
        (meeting_m + 1) / (4 + margins.swerve_s * max(ego.speed_m_s, 0.0)), 0.0, 1.0
    )
    reached_m = ego.offset_m + (target_offset_m - ego.offset_m) * fraction
    separation_m = max(
        sides[0] - max(reached_m, target_offset_m), min(reached_m, target_offset_m) - sides[1]
    )
    return separation_m - HALF_WIDTH_M - margins.swing_m2 * curvature - margins.clearance_m


@jit_kernel
def _compute_obstacle_speed_limit(
    gap_m: float, spare_m: float, obstacle_m_s: float, margins: SafetyMargins
) -> float:
    """Return the speed at which the ego can stop before an obstacle or, if `spare_m` > 0, pass."""
    # The obstacle may brake at 5 m/s2 or, if oncoming, approach for that stopping distance.
    distance_m = gap_m - margins.standoff_m + obstacle_m_s * abs(obstacle_m_s) / 10
    speed = compute_safe_speed(distance_m, 0.0, margins.braking_m_s2, margins.headway_s)
    if spare_m <= 0:
        return speed
    passing_m_s = _CREEP_M_S + spare_m * margins.passing_per_s + max(obstacle_m_s, 0.0)
    return max(speed, compute_safe_speed(gap_m, passing_m_s, margins.braking_m_s2, STEP_S))


@jit_kernel
def compute_red_light_speed_limit(
    geometry: LaneGeometry, ego: Row, route: Table, aspects: Array, decel: float
) -> float:
    front_m = ego.along_m + HALF_LENGTH_M
    line = find_next_stop_line(route, front_m)
    while line != NONE and line < front_m + SENSING_RANGE_M:
        aspect = get_stop_line_aspect(geometry, aspects, route[line])
        if is_red(aspect) or is_yellow(aspect):
            return compute_safe_speed(line - front_m, MAX_RED_LIGHT_SPEED_M_S, decel, STEP_S)
        line = find_next_stop_line(route, line)
    return UNLIMITED_M_S
