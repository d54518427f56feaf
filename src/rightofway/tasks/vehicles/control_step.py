"""One step of a fleet's control, on either engine."""

import math

from rightofway.engine.base import HARD_BRAKING_M_S2
from rightofway.engine.fleet import AHEAD, LEFT_AHEAD, NO_SPEED_COMMAND, RIGHT_AHEAD, SENSOR_RANGE_M
from rightofway.jit.decorators import jit_entry, jit_kernel
from rightofway.jit.records import NONE, Row, Table
from rightofway.tasks.vehicles import baselines
from rightofway.tasks.vehicles.policy import choose_side, compute_target_speed
from rightofway.tasks.vehicles.safety import compute_max_safe_speed, set_safe_command
from rightofway.tasks.vehicles.state import (
    ACCEL,
    FOLLOWER_STOPPER,
    LEARNED,
    PI_SATURATION,
    REQUESTED,
    SIDE,
    UNCONTROLLED,
    ControllerParams,
    ControllerState,
)

STATISTICS_INTERVAL_S = 1.0  # between samples of all the traffic
_RECENT_WINDOW_S, _ADJACENT_LANE_WINDOW_S = 8.0, 20.0
_STALL_SPEED_RATIO, _MIN_FREE_SPEED_M_S = 0.2, 5.0


@jit_entry
def update_statistics(
    params: ControllerParams,
    controller_state: ControllerState,
    detections: Table,
    detection_count: int,
    now_s: float,
) -> None:
    totals, speed_sum, speed_square_sum, hard_brake_count = controller_state.totals[0], 0.0, 0.0, 0
    for index in range(detection_count):
        speed_sum += detections[index].speed_m_s
        speed_square_sum += detections[index].speed_m_s ** 2
        hard_brake_count += detections[index].accel_m_s2 < -HARD_BRAKING_M_S2
    totals.last_count_s, totals.mean_m_s = now_s, speed_sum / max(detection_count, 1)
    if now_s > params.warm_up_end_s:
        totals.measured_s += STATISTICS_INTERVAL_S
        totals.vehicle_s += detection_count * STATISTICS_INTERVAL_S
        totals.distance_m += speed_sum * STATISTICS_INTERVAL_S
        totals.speed_square_sum += speed_square_sum * STATISTICS_INTERVAL_S
        totals.hard_brakes += hard_brake_count * STATISTICS_INTERVAL_S


@jit_entry
def update_vehicle_states(
    params: ControllerParams, controller_state: ControllerState, now_s: float
) -> None:
    """Update each vehicle's running means and collision flag. Call it after a sensor update."""
    totals, step_s = controller_state.totals[0], params.step_s
    totals.last_update_s = now_s
    for slot in range(controller_state.slots.counters[0]):
        vehicle, vehicle_state, neighbours = (
            controller_state.slots.vehicles[slot],
            controller_state.vehicle_states[slot],
            controller_state.slots.neighbours[slot],
        )
        if vehicle.agent_id == NONE:
            continue
        speed = vehicle.speed_m_s
        if vehicle.is_new:
            _init_vehicle_state(vehicle, vehicle_state)
            controller_state.requests[slot, ACCEL] = controller_state.requests[slot, SIDE] = 0.0
        vehicle_state.accel_m_s2, vehicle_state.speed_m_s = (
            (speed - vehicle_state.speed_m_s) / step_s,
            speed,
        )
        vehicle_state.squared_accel_sum += vehicle_state.accel_m_s2**2 * step_s
        totals.squared_accel_sum += vehicle_state.accel_m_s2**2 * step_s
        vehicle_state.recent_m_s += (speed - vehicle_state.recent_m_s) * step_s / _RECENT_WINDOW_S
        vehicle_state.long_term_m_s += (
            (speed - vehicle_state.long_term_m_s) * step_s / params.law[0].memory_s
        )
        vehicle_state.right_m_s += _compute_mean_speed_update(
            neighbours[RIGHT_AHEAD], vehicle_state.right_m_s, step_s
        )
        vehicle_state.left_m_s += _compute_mean_speed_update(
            neighbours[LEFT_AHEAD], vehicle_state.left_m_s, step_s
        )
        vehicle_state.since_lane_change_s += step_s
        if neighbours[AHEAD].gap_m < -vehicle.min_gap_m and not vehicle_state.has_collided:
            vehicle_state.has_collided, totals.collided = True, totals.collided + 1


@jit_entry
def apply_control(params: ControllerParams, controller_state: ControllerState) -> None:
    kind, baseline_params, step_s = params.kind[0], params.law[0], params.step_s
    for slot in range(controller_state.slots.counters[0]):
        vehicle, vehicle_state, neighbours = (
            controller_state.slots.vehicles[slot],
            controller_state.vehicle_states[slot],
            controller_state.slots.neighbours[slot],
        )
        if vehicle.agent_id == NONE or kind == UNCONTROLLED:
            (
                vehicle.command_m_s,
                vehicle.lane_change_request,
                vehicle.turn_signal,
                vehicle_state.stalled_s,
            ) = (
                NO_SPEED_COMMAND,
                0,
                0,
                0.0,
            )
            continue
        if kind == LEARNED:
            side = choose_side(params.weights, vehicle, vehicle_state, neighbours, step_s)
            target_speed = compute_target_speed(
                params.weights, vehicle, vehicle_state, neighbours, side, step_s
            )
        elif kind == REQUESTED:
            accel_fraction, side = (
                controller_state.requests[slot, ACCEL],
                int(controller_state.requests[slot, SIDE]),
            )
            target_speed = (
                vehicle.speed_m_s
                + accel_fraction
                * (vehicle.accel_m_s2 if accel_fraction > 0 else vehicle.decel_m_s2)
                * step_s
            )
        else:
            target_speed, side = (
                _compute_baseline_speed(kind, baseline_params, vehicle, vehicle_state, neighbours),
                baselines.choose_greedy_side(
                    baseline_params, vehicle, vehicle_state, neighbours, step_s
                ),
            )
        controller_state.totals[0].has_nan_output |= math.isnan(target_speed)
        set_safe_command(vehicle, vehicle_state, neighbours, target_speed, side, step_s)
        safe_speed = compute_max_safe_speed(vehicle, neighbours[AHEAD], step_s)
        is_stalled = (
            safe_speed > _MIN_FREE_SPEED_M_S and vehicle.speed_m_s < _STALL_SPEED_RATIO * safe_speed
        )
        is_stalled = is_stalled and target_speed <= vehicle.speed_m_s
        vehicle_state.stalled_s = max(
            vehicle_state.stalled_s + (step_s if is_stalled else -step_s), 0.0
        )
        if vehicle.lane_change_request:
            controller_state.requests[slot, SIDE] = 0.0


@jit_kernel
def _compute_baseline_speed(
    kind: int, baseline_params: Row, vehicle: Row, vehicle_state: Row, neighbours: Table
) -> float:
    if kind == FOLLOWER_STOPPER:
        return baselines.compute_follower_stopper_speed(baseline_params, vehicle, neighbours[AHEAD])
    return (
        baselines.compute_pi_saturation_speed(
            baseline_params, vehicle, vehicle_state, neighbours[AHEAD]
        )
        if kind == PI_SATURATION
        else vehicle.desired_speed_m_s
    )


@jit_kernel
def _init_vehicle_state(vehicle: Row, vehicle_state: Row) -> None:
    vehicle_state.speed_m_s = vehicle_state.recent_m_s = vehicle_state.long_term_m_s = (
        vehicle.speed_m_s
    )
    vehicle_state.right_m_s = vehicle_state.left_m_s = vehicle.speed_m_s
    vehicle_state.since_lane_change_s = vehicle_state.stalled_s = (
        vehicle_state.squared_accel_sum
    ) = 0.0
    vehicle.is_new = vehicle_state.has_collided = False


@jit_kernel
def _compute_mean_speed_update(leader: Row, mean_speed: float, step_s: float) -> float:
    return (
        (leader.gap_m < SENSOR_RANGE_M)
        * (leader.speed_m_s - mean_speed)
        * step_s
        / _ADJACENT_LANE_WINDOW_S
    )
