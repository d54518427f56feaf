"""Car following by the Krauss model or the IDM, with one speed update per step."""

import math

import numpy as np

from rightofway.engine.base import HALTING_SPEED_M_S
from rightofway.engine.twin.state import INFINITY, sample_uniform
from rightofway.jit.decorators import jit_kernel
from rightofway.jit.records import Row

_IDM_STEP_S = 0.25  # a longer step is integrated in substeps


@jit_kernel
def compute_desired_speed(vehicle: Row, lane: Row) -> float:
    return min(
        min(lane.speed_m_s, vehicle.cruise_m_s) * vehicle.speed_factor, vehicle.max_speed_m_s
    )


@jit_kernel
def compute_braking_distance(speed: float, decel: float, step_s: float) -> float:
    step_count = np.floor(speed * (1 / (decel * step_s)))
    return step_s * step_count * (speed - decel * step_s * (step_count + 1) / 2)


@jit_kernel
def compute_safe_speed(gap_m: float, decel: float, headway_s: float, step_s: float) -> float:
    """Return the maximum speed that allows `headway_s` of reaction and a stop within `gap_m`."""
    gap_m = max(gap_m - 1e-3, 0.0)
    decel_per_step = decel * step_s
    headway_steps = headway_s / step_s - 0.5
    step_count = np.floor(
        math.sqrt(headway_steps * headway_steps + gap_m * (2 / (decel_per_step * step_s)))
        - headway_steps
    )
    covered_m = step_count * decel_per_step * (0.5 * (step_count - 1) * step_s + headway_s)
    return step_count * decel_per_step + (gap_m - covered_m) / (step_count * step_s + headway_s)


@jit_kernel
def compute_stopping_speed(vehicle: Row, gap_m: float, step_s: float) -> float:
    return compute_safe_speed(gap_m, vehicle.decel_m_s2, step_s, step_s)


@jit_kernel
def compute_krauss_speed(
    vehicle: Row, leader: Row, gap_m: float, leader_speed: float, step_s: float
) -> float:
    """Return the Krauss safe speed. Here and in all kernels, `gap_m` excludes `min_gap_m`."""
    decel = max(vehicle.decel_m_s2, leader.decel_m_s2)
    available_m = (gap_m >= 0) * (gap_m + compute_braking_distance(leader_speed, decel, step_s))
    return compute_safe_speed(available_m, vehicle.decel_m_s2, vehicle.headway_s, step_s)


@jit_kernel
def compute_following_speed(vehicle: Row, leader: Row, gap_m: float, step_s: float) -> float:
    """Return the safe speed by the vehicle's model. Lane changes and insertion use Krauss."""
    if vehicle.follows_idm:
        return _compute_idm_speed(vehicle, leader.speed_m_s, gap_m + vehicle.min_gap_m, step_s)
    return compute_krauss_speed(vehicle, leader, gap_m, leader.speed_m_s, step_s)


@jit_kernel
def _compute_idm_speed(
    vehicle: Row, leader_speed: float, bumper_gap_m: float, step_s: float
) -> float:
    speed, accel = vehicle.speed_m_s, vehicle.accel_m_s2
    substep_count = max(int(step_s / _IDM_STEP_S + 0.5), 1)
    for _ in range(substep_count):
        approach_term_s = (speed - leader_speed) / (2 * math.sqrt(accel * vehicle.decel_m_s2))
        desired_gap_m = max(speed * (vehicle.headway_s + approach_term_s), 0.0) + vehicle.min_gap_m
        braking_term = (speed / vehicle.desired_m_s) ** 4 + (
            desired_gap_m / max(bumper_gap_m, 1e-3)
        ) ** 2
        speed = max(speed + accel * (1 - braking_term) * step_s / substep_count, 0.0)
        bumper_gap_m -= max(speed - leader_speed, 0.0) * step_s / substep_count
    return speed


@jit_kernel
def compute_secure_gap(
    vehicle: Row, speed: float, leader: Row, leader_speed: float, step_s: float
) -> float:
    """Return the minimum gap at which `vehicle` can stop if `leader` brakes to a halt."""
    stopping_distance_m = (
        compute_braking_distance(speed, vehicle.decel_m_s2, step_s) + speed * vehicle.headway_s
    )
    decel = max(vehicle.decel_m_s2, leader.decel_m_s2)
    return max(stopping_distance_m - compute_braking_distance(leader_speed, decel, step_s), 0.0)


@jit_kernel
def compute_approach_speed(vehicle: Row, gap_m: float, target_speed: float, step_s: float) -> float:
    """Return the maximum speed from which `vehicle` can brake to `target_speed` within `gap_m`."""
    step_distance_m, decrement_m = target_speed * step_s, vehicle.decel_m_s2 * step_s * step_s
    if gap_m < step_distance_m:
        return target_speed
    root = math.sqrt((decrement_m + 2 * step_distance_m) ** 2 + 8 * decrement_m * gap_m)
    step_count = np.floor(max(((root - decrement_m) / 2 - step_distance_m) / decrement_m, 0.0))
    covered_m = (step_count + 1) * (step_count * decrement_m / 2 + step_distance_m)
    return (
        target_speed
        + (step_count * decrement_m + max(gap_m - covered_m, 0.0) / (step_count + 1)) / step_s
    )


@jit_kernel
def compute_speed_after_distance(vehicle: Row, speed: float, distance_m: float) -> float:
    """Return the speed after full acceleration from `speed` over `distance_m`."""
    return math.sqrt(speed * speed + 2 * vehicle.accel_m_s2 * distance_m)


@jit_kernel
def finalize_speed(vehicle: Row, safe_speed: float, step_s: float) -> float:
    """Apply dawdling, speed advice, commands, startup delay and braking limits to `safe_speed`."""
    min_comfortable_speed = vehicle.speed_m_s - vehicle.decel_m_s2 * step_s
    min_emergency_speed = vehicle.speed_m_s - vehicle.emergency_decel_m_s2 * step_s
    dawdle = (
        vehicle.imperfection
        * min(safe_speed, vehicle.accel_m_s2)
        * step_s
        * sample_uniform(vehicle)
    )
    advised_speed = vehicle.advised_m_s
    speed = min(
        safe_speed
        - dawdle * (0.5 if vehicle.is_dawdle_reduced and advised_speed > safe_speed else 1.0),
        advised_speed,
    )
    vehicle.advised_m_s, vehicle.is_dawdle_reduced = INFINITY, False
    if vehicle.is_controlled:
        speed = min(safe_speed, vehicle.commanded_m_s)
    elif vehicle.startup_s > 0:
        is_starting = vehicle.speed_m_s <= HALTING_SPEED_M_S < safe_speed
        vehicle.startup_elapsed_s = (vehicle.startup_elapsed_s + step_s) * is_starting
        if is_starting:
            speed *= min(max((vehicle.startup_elapsed_s - vehicle.startup_s) / step_s, 0.0), 1.0)
    return max(speed, min(min_comfortable_speed, max(safe_speed, min_emergency_speed)), 0.0)
