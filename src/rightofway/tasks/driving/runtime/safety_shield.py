"""Last-moment braking for any driver, for traffic ahead and for red lights."""

from rightofway.jit.decorators import jit_kernel
from rightofway.jit.records import Row, Table
from rightofway.tasks.driving.geometry.lane_geometry import LaneGeometry
from rightofway.tasks.driving.geometry.route import project_onto_route
from rightofway.tasks.driving.runtime.baselines import DriverParams, compute_steering
from rightofway.tasks.driving.runtime.speed_limits import (
    SafetyMargins,
    compute_red_light_speed_limit,
    compute_traffic_speed_limit,
)
from rightofway.tasks.driving.simulation.dynamics import (
    BRAKE_M_S2,
    HALF_LENGTH_M,
    compute_clearance_m,
    compute_pedal,
    get_pose,
    integrate_dynamics,
    is_within_margin,
    set_pedal,
)
from rightofway.tasks.driving.simulation.scene import PHYSICS_SUBSTEPS, STEP_S, SceneBatch

_SHIELD_MARGINS = SafetyMargins(6.3, STEP_S, 0.8, -0.1, 80.0, 0.3, 0.4, 5.0)
_LEADER_DECEL_M_S2 = 4.5
_NEAR_M, _MAX_SUBSTEPS = 12.0, 16  # limits of the lookahead


@jit_kernel
def apply_safety_shield(
    geometry: LaneGeometry,
    scenes: SceneBatch,
    index: int,
    params: DriverParams,
    target_offset_m: float,
) -> None:
    """Limit the ego's pedal if braking cannot be deferred. The steering is never changed.

    `target_offset_m` is the estimated offset from the route that the driver is steering towards.
    """
    ego, aspects = scenes.egos[index], scenes.aspects[index]
    route, others = scenes.routes[index][: ego.stations], scenes.others[index][: ego.other_count]
    max_pedal = 1.0
    if not _can_stop_safely(ego, route, others, scenes.ego_copies[index], params, target_offset_m):
        max_pedal = -1.0
    elif ego.speed_m_s > 0 or not ego.reverse:
        speed = min(
            compute_traffic_speed_limit(ego, others, target_offset_m, _SHIELD_MARGINS),
            compute_red_light_speed_limit(
                geometry, ego, route, aspects, _SHIELD_MARGINS.braking_m_s2
            ),
        )
        max_pedal = compute_pedal(ego.speed_m_s, (speed - ego.speed_m_s) / STEP_S)
    if ego.throttle - ego.brake > max_pedal:
        set_pedal(ego, max_pedal)
        ego.shield_active_s += STEP_S


@jit_kernel
def _can_stop_safely(
    ego: Row,
    route: Table,
    others: Table,
    ego_copies: Table,
    params: DriverParams,
    target_offset_m: float,
) -> bool:
    """Simulate one step under the current controls, and then a full stop along the route."""
    speed, near_count = abs(ego.speed_m_s) + 1, 0
    reach_m = min(speed * (STEP_S + speed / (2 * BRAKE_M_S2)), _NEAR_M)
    for other in others:
        near_count += _is_near(ego, other, reach_m)
    if not near_count:
        return True
    ego_copies[0], substep_s, travelled_m = ego, STEP_S / PHYSICS_SUBSTEPS, 0.0
    ego_copy = ego_copies[0]
    for substep in range(1, _MAX_SUBSTEPS + 1):
        if substep > PHYSICS_SUBSTEPS and substep % PHYSICS_SUBSTEPS == 1:
            set_pedal(ego_copy, -1.0)
            if ego_copy.speed_m_s > 0:
                ego_copy.along_m = project_onto_route(
                    route, ego_copy.x, ego_copy.y, ego.along_m + travelled_m
                )[0]
                ego_copy.steer = compute_steering(ego_copy, route, params, target_offset_m)
        integrate_dynamics(ego_copy, substep_s)
        travelled_m += abs(ego_copy.speed_m_s) * substep_s
        for other in others:
            poses = (
                get_pose(ego_copy, 0.0),
                get_pose(other, _compute_worst_case_travel_m(other, substep * substep_s)),
            )
            if _is_near(ego, other, reach_m) and is_within_margin(
                *poses, other, compute_clearance_m(ego, other)
            ):
                return False
        if travelled_m > _NEAR_M or (substep >= PHYSICS_SUBSTEPS and ego_copy.speed_m_s == 0):
            break
    return True


@jit_kernel
def _compute_worst_case_travel_m(other: Row, seconds: float) -> float:
    """Return the travel of `other` in `seconds`: a leader brakes, any other keeps its speed."""
    if other.longitudinal_speed_m_s <= 0:
        return other.speed_m_s * seconds
    seconds = min(seconds, other.speed_m_s / _LEADER_DECEL_M_S2)
    return seconds * (other.speed_m_s - _LEADER_DECEL_M_S2 * seconds / 2)


@jit_kernel
def _is_near(ego: Row, other: Row, reach_m: float) -> bool:
    """Return whether `other` is within reach. Vehicles behind are ignored: braking cannot help."""
    is_behind = other.far_m < -1 and ego.speed_m_s >= 0 and not ego.reverse
    near_m = reach_m + HALF_LENGTH_M + other.length_m / 2 + other.speed_m_s + 1
    return not is_behind and (other.x - ego.x) ** 2 + (other.y - ego.y) ** 2 < near_m**2
