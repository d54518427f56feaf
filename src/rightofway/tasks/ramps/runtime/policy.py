"""The default policy: linear scores, each second, over the traffic approaching the merge.

A meter's next green is due when the time since its last exceeds the headway of its rate. The rate
depends on the traffic that the front vehicle would meet, so vehicles are released into gaps.
"""

import math

import numpy as np

from rightofway.jit.decorators import jit_kernel
from rightofway.jit.records import NONE, Array, Row
from rightofway.tasks.ramps.runtime.meter_system import (
    CELL_M,
    MARGIN_CELLS,
    MAX_GROUP_SIZE,
    MeterTables,
)
from rightofway.tasks.ramps.runtime.safety import get_usable_storage_veh
from rightofway.tasks.ramps.runtime.sensing import get_merge_cell, measure_traffic
from rightofway.tasks.ramps.runtime.state import REST_RATE_VEH_H, ControllerParams, ControllerState

OUTPUT_COUNT = 3
RATE_OUTPUT, REST_OUTPUT, SPEED_LIMIT_OUTPUT = range(OUTPUT_COUNT)
_BAND_COUNT, _BAND_CELLS = 5, 2
(
    BIAS,
    QUEUE,
    NEARLY_FULL,
    DEMAND,
    UPSTREAM_FLOW,
    OCCUPANCY,
    RECENT_SPEED_DROP,
    JAMMED,
    IS_RESTING,
    NEXT_QUEUE,  # this and the next four describe the adjacent meters
    NEXT_OCCUPANCY,
    NEXT_SPEED_DROP,
    PREVIOUS_QUEUE,
    PREVIOUS_SPEED_DROP,
    SLOW_FEATURE_COUNT,
) = range(15)
(
    SPEED_DROP,
    UPSTREAM_SPEED_DROP,
    DOWNSTREAM_SPEED_DROP,
    DOWNSTREAM_DENSITY,
    MERGING,
    FRONT_VEHICLE_SPEED,
    KERB_DENSITY,
) = range(SLOW_FEATURE_COUNT, SLOW_FEATURE_COUNT + 7)
# Both densities have one feature for each band of cells around the front vehicle's merge position.
OUTER_DENSITY = KERB_DENSITY + _BAND_COUNT
LOCAL_FEATURE_COUNT = OUTER_DENSITY + _BAND_COUNT
FEATURE_COUNT = LOCAL_FEATURE_COUNT + 3 * MAX_GROUP_SIZE

_REFERENCE_DENSITY, _REFERENCE_FLOW_VEH_H = 20.0, 1600.0  # per lane
_RAMP_ACCEL_M_S2, _START_DELAY_S = 1.0, 2.0
_REFERENCE_RATE_VEH_H = 600.0


def create_initial_weights() -> Array:
    """Return weights that meter in dense traffic, into gaps, and faster as the queue grows."""
    weights = np.zeros((OUTPUT_COUNT, FEATURE_COUNT))
    weights[RATE_OUTPUT, [QUEUE, NEARLY_FULL, OCCUPANCY, RECENT_SPEED_DROP]] = 0.5, 0.7, -0.3, -0.3
    weights[RATE_OUTPUT, [NEXT_OCCUPANCY, NEXT_SPEED_DROP, NEXT_QUEUE]] = -0.2, -0.3, -0.2
    weights[RATE_OUTPUT, KERB_DENSITY : KERB_DENSITY + _BAND_COUNT] = weights[
        RATE_OUTPUT, OUTER_DENSITY : OUTER_DENSITY + _BAND_COUNT
    ] = -0.1
    weights[REST_OUTPUT, [BIAS, OCCUPANCY, UPSTREAM_FLOW, QUEUE]] = -0.2, -0.5, -0.5, -0.3
    weights[REST_OUTPUT, [NEXT_OCCUPANCY, NEXT_SPEED_DROP, NEXT_QUEUE]] = -0.3, -0.3, -0.5
    weights[SPEED_LIMIT_OUTPUT, [BIAS, RECENT_SPEED_DROP]] = 0.3, -0.2
    return weights


def create_trainable_mask(tables: MeterTables) -> Array:
    """Return which weights affect the policy under `tables`. Training perturbs only those."""
    mask = np.zeros((OUTPUT_COUNT, FEATURE_COUNT), bool)
    mask[RATE_OUTPUT, : FEATURE_COUNT if tables.has_group_features else LOCAL_FEATURE_COUNT] = True
    mask[REST_OUTPUT, :SLOW_FEATURE_COUNT], mask[SPEED_LIMIT_OUTPUT, :SLOW_FEATURE_COUNT] = (
        True,
        tables.has_speed_limits,
    )
    mask[:, NEXT_QUEUE:SLOW_FEATURE_COUNT] &= tables.has_neighbour_features
    return mask


@jit_kernel
def apply_policy(
    tables: MeterTables, params: ControllerParams, controller_state: ControllerState, index: int
) -> None:
    meter, state, features = (
        tables.meters[index],
        controller_state.states[index],
        controller_state.features[index],
    )
    rate_score = rest_score = limit_score = 0.0
    for feature in range(FEATURE_COUNT):
        rate_score += params.weights[index, RATE_OUTPUT, feature] * features[feature]
    for feature in range(SLOW_FEATURE_COUNT):
        rest_score += params.weights[index, REST_OUTPUT, feature] * features[feature]
        limit_score += params.weights[index, SPEED_LIMIT_OUTPUT, feature] * features[feature]
    lane_count, free_m_s = (
        meter.end_head - meter.first_head,
        tables.cells[get_merge_cell(meter)].free_m_s,
    )
    state.has_nan_output = not math.isfinite(rate_score + rest_score + limit_score)
    state.rate_veh_h = (
        REST_RATE_VEH_H
        if rest_score > 0
        else lane_count * _REFERENCE_RATE_VEH_H * math.exp(min(rate_score, 2.0))
    )
    state.limit_m_s = free_m_s * (1 + min(limit_score, 0.0))


@jit_kernel
def compute_features(tables: MeterTables, controller_state: ControllerState, index: int) -> None:
    """Write meter `index`'s features, which are near 0 in dense flowing traffic and of scale 1."""
    meter, reading, features = (
        tables.meters[index],
        controller_state.readings[index],
        controller_state.features[index],
    )
    lane_count, merge_cell = meter.end_head - meter.first_head, get_merge_cell(meter)
    features[BIAS], features[IS_RESTING] = 1.0, controller_state.states[index].is_resting
    features[QUEUE], features[OCCUPANCY], features[RECENT_SPEED_DROP] = _summarize_meter(
        tables, controller_state, index
    )
    features[NEARLY_FULL] = features[QUEUE] ** 6
    features[DEMAND] = reading.demand_veh_h / (lane_count * _REFERENCE_RATE_VEH_H) - 1
    features[UPSTREAM_FLOW] = 3 * (reading.upstream_veh_h / _REFERENCE_FLOW_VEH_H - 1)
    features[JAMMED] = min(max(4 * (reading.sustained_slowing - 0.35), 0.0), 1.0)
    features[SPEED_DROP] = _normalize_speed_drop(reading.slowing)
    density, speed, free_m_s = measure_traffic(
        tables, controller_state, merge_cell + 3, merge_cell + 10
    )
    features[DOWNSTREAM_DENSITY] = _normalize_density(density)
    features[DOWNSTREAM_SPEED_DROP] = _normalize_speed_drop(1 - speed / free_m_s)
    _, speed, free_m_s = measure_traffic(tables, controller_state, merge_cell - 8, merge_cell)
    features[UPSTREAM_SPEED_DROP] = _normalize_speed_drop(1 - speed / free_m_s)
    merging = reading.run_up_veh
    for cell in range(merge_cell, merge_cell + 6):
        merging += controller_state.counts[cell].merging
    features[MERGING] = min(merging / (2 * lane_count), 3.0) - 1
    _compute_gap_features(tables, controller_state, meter, features, speed)
    if tables.has_neighbour_features:
        queue, occupancy, speed_drop = _summarize_meter(tables, controller_state, meter.downstream)
        features[NEXT_QUEUE], features[NEXT_OCCUPANCY] = queue, occupancy
        features[NEXT_SPEED_DROP] = speed_drop
        features[PREVIOUS_QUEUE], _, features[PREVIOUS_SPEED_DROP] = _summarize_meter(
            tables, controller_state, meter.upstream
        )
    for peer in range(meter.first_peer, meter.end_peer if tables.has_group_features else 0):
        offset = LOCAL_FEATURE_COUNT + 3 * (peer - meter.first_peer)
        features[offset], features[offset + 1], features[offset + 2] = _summarize_meter(
            tables, controller_state, peer
        )


@jit_kernel
def _compute_gap_features(
    tables: MeterTables,
    controller_state: ControllerState,
    meter: Row,
    features: Array,
    speed: float,
) -> None:
    """Write the densities around the position where the front vehicle would merge if released."""
    stop_line = controller_state.stop_lines[meter.first_head]
    for head in range(meter.first_head + 1, meter.end_head):
        stop_line = (
            controller_state.stop_lines[head]
            if controller_state.stop_lines[head].front_m < stop_line.front_m
            else stop_line
        )
    front_m_s, distance_m = stop_line.front_m_s, min(stop_line.front_m, 100.0) + meter.run_up_m
    merge_m_s = math.sqrt(front_m_s * front_m_s + 2 * _RAMP_ACCEL_M_S2 * distance_m)
    travel_s = (merge_m_s - front_m_s) / _RAMP_ACCEL_M_S2 + _START_DELAY_S * (front_m_s < 0.1)
    features[FRONT_VEHICLE_SPEED] = min(front_m_s / 10, 2.0)
    cell_offset = min(
        int(speed * travel_s / CELL_M + 0.5) + _BAND_COUNT * _BAND_CELLS // 2, MARGIN_CELLS
    )
    for band in range(_BAND_COUNT):
        first_cell = get_merge_cell(meter) - cell_offset + band * _BAND_CELLS
        kerb_veh = outer_veh = lanes = 0.0
        for cell in range(first_cell, first_cell + _BAND_CELLS):
            cell_reading = controller_state.counts[cell]
            kerb_veh, outer_veh = (
                kerb_veh + cell_reading.kerb_lane_veh,
                outer_veh
                + cell_reading.total_veh
                - cell_reading.kerb_lane_veh
                - cell_reading.merging,
            )
            lanes += tables.cells[cell].lanes
        per_km = 1000 / CELL_M
        features[KERB_DENSITY + band] = (
            _normalize_density(kerb_veh * per_km / _BAND_CELLS) / 2 if lanes else 0.0
        )
        outer_lanes = lanes - _BAND_CELLS
        features[OUTER_DENSITY + band] = (
            _normalize_density(outer_veh * per_km / outer_lanes) if outer_lanes > 0 else 0.0
        )


@jit_kernel
def _summarize_meter(
    tables: MeterTables, controller_state: ControllerState, index: int
) -> tuple[float, float, float]:
    """Return a meter's normalised queue, and the occupancy and speed drop at its merge."""
    if index == NONE:
        return 0.0, 0.0, 0.0
    reading = controller_state.readings[index]
    return (
        min(reading.queue_veh / get_usable_storage_veh(tables.meters[index], reading), 1.1),
        _normalize_density(2 * reading.recent_occupancy),
        _normalize_speed_drop(reading.recent_slowing),
    )


@jit_kernel
def _normalize_density(density: float) -> float:
    return min(2 * (density / _REFERENCE_DENSITY - 1), 2.0)


@jit_kernel
def _normalize_speed_drop(fraction: float) -> float:
    return min(5 * (fraction - 0.15), 2.0)
