"""The baseline control laws. Each sets a rate once per period, with queue control and resting."""

from rightofway.jit.decorators import jit_kernel
from rightofway.jit.records import NONE, Row
from rightofway.tasks.ramps.baselines import metanet
from rightofway.tasks.ramps.runtime.meter_system import MeterTables
from rightofway.tasks.ramps.runtime.safety import get_usable_storage_veh
from rightofway.tasks.ramps.runtime.sensing import CAR_LENGTH_M, measure_traffic
from rightofway.tasks.ramps.runtime.state import (
    AMOC,
    FIXED_RATE,
    HERO,
    METALINE,
    REST_RATE_VEH_H,
    SENSING_INTERVAL_S,
    ControllerParams,
    ControllerState,
)

_QUEUE_HORIZON_S = 60.0  # the time in which queue control reaches its target
_DEMAND_MARGIN = 1.1
_MAX_SLAVES = 4
_REPLAN_S = 120.0


@jit_kernel
def step_baseline(
    tables: MeterTables, params: ControllerParams, controller_state: ControllerState
) -> None:
    law, step_count = params.law[0], controller_state.totals[0].step_count
    period_steps = max(int(law.period_s / SENSING_INTERVAL_S), 1)
    for index in range(len(tables.meters)):
        state = controller_state.states[index]
        state.occupancy_sum += controller_state.readings[index].occupancy
        if step_count % period_steps == 0:
            mean, state.occupancy_sum = state.occupancy_sum / period_steps, 0.0
            state.occupancy, state.occupancy_change = mean, mean - state.occupancy
    if step_count % period_steps or law.kind < FIXED_RATE:
        return
    if law.kind == AMOC and step_count // period_steps % max(int(_REPLAN_S / law.period_s), 1) == 0:
        _update_amoc_plans(tables, params, controller_state)
    for index in range(len(tables.meters)):
        _apply_feedback(tables, params, controller_state, index)
    for index in range(len(tables.meters) if law.kind == HERO else 0):
        _apply_hero(tables, law, controller_state, index)
    for index in range(len(tables.meters)):
        _apply_queue_control(tables, law, controller_state, index)


@jit_kernel
def _apply_feedback(
    tables: MeterTables, params: ControllerParams, controller_state: ControllerState, index: int
) -> None:
    law, meter, state = params.law[0], tables.meters[index], controller_state.states[index]
    target = state.target if law.kind == AMOC and state.target > 0 else law.target
    rate_change = law.gain * (target - state.occupancy) - law.proportional * state.occupancy_change
    if law.kind == METALINE:
        rate_change = 0.0
        for peer in range(meter.first_peer, meter.end_peer):
            gains, peer_state = (
                params.gains[index, peer - meter.first_peer],
                controller_state.states[peer],
            )
            rate_change -= gains[0] * peer_state.occupancy_change + gains[1] * (
                peer_state.occupancy - target
            )
    lane_count = meter.end_head - meter.first_head
    rate = (
        law.rate_veh_h * lane_count
        if law.kind == FIXED_RATE
        else state.regulated_veh_h + rate_change
    )
    rate = min(max(rate, tables.min_rate_veh_h * lane_count), tables.max_rate_veh_h * lane_count)
    state.regulated_veh_h = state.law_veh_h = rate


@jit_kernel
def _apply_hero(
    tables: MeterTables, law: Row, controller_state: ControllerState, index: int
) -> None:
    """HERO: when a ramp's storage runs low, fill the upstream ramps to the same fraction."""
    state = controller_state.states[index]
    queue_veh, storage_veh = (
        controller_state.readings[index].queue_veh,
        tables.meters[index].limit_veh,
    )
    if queue_veh > law.recruit_share * storage_veh and state.occupancy > 0.9 * law.target:
        state.is_master = True
    elif queue_veh < law.recruit_share / 2 * storage_veh or state.occupancy < 0.8 * law.target:
        state.is_master = False
    slave = tables.meters[index].upstream
    for _ in range(_MAX_SLAVES if state.is_master else 0):
        if slave == NONE:
            break
        meter, reading, slave_state = (
            tables.meters[slave],
            controller_state.readings[slave],
            controller_state.states[slave],
        )
        queue_veh, storage_veh = queue_veh + reading.queue_veh, storage_veh + meter.limit_veh
        deficit_veh = queue_veh / storage_veh * meter.limit_veh - reading.queue_veh
        slave_state.law_veh_h = min(
            slave_state.law_veh_h, reading.demand_veh_h - deficit_veh * 3600 / _QUEUE_HORIZON_S
        )
        if queue_veh < law.recruit_share / 2 * storage_veh:
            break
        slave = meter.upstream


@jit_kernel
def _apply_queue_control(
    tables: MeterTables, law: Row, controller_state: ControllerState, index: int
) -> None:
    meter, state, reading = (
        tables.meters[index],
        controller_state.states[index],
        controller_state.readings[index],
    )
    excess_veh = reading.queue_veh - law.queue_share * get_usable_storage_veh(meter, reading)
    min_rate_veh_h = excess_veh * 3600 / _QUEUE_HORIZON_S + _DEMAND_MARGIN * reading.demand_veh_h
    is_at_max_rate = state.law_veh_h >= tables.max_rate_veh_h * (meter.end_head - meter.first_head)
    should_rest = (
        is_at_max_rate or law.kind == FIXED_RATE
    ) and state.occupancy < law.start_share * law.target
    state.law_veh_h = REST_RATE_VEH_H if should_rest else max(state.law_veh_h, min_rate_veh_h)


@jit_kernel
def update_metanet_state(
    tables: MeterTables, params: ControllerParams, controller_state: ControllerState
) -> None:
    """Update METANET's state from the detector readings."""
    for index in range(len(params.segments)):
        segment, segment_state = params.segments[index], controller_state.traffic[0, index]
        density, speed, _ = measure_traffic(
            tables, controller_state, segment.first_cell, segment.end_cell
        )
        segment_state.density += (
            (density - segment_state.density) * SENSING_INTERVAL_S / metanet.STEP_S
        )
        segment_state.speed_km_h += (
            (speed * 3.6 - segment_state.speed_km_h) * SENSING_INTERVAL_S / metanet.STEP_S
        )
        flow = density * speed * 3.6 * segment.lanes
        segment_state.origin_veh_h += (
            (flow - segment_state.origin_veh_h) * SENSING_INTERVAL_S / _REPLAN_S
        )
        if segment.meter != NONE:
            reading = controller_state.readings[segment.meter]
            segment_state.queue_veh, segment_state.demand_veh_h = (
                reading.queue_veh,
                reading.demand_veh_h,
            )
            segment_state.rate_veh_h = reading.released_veh_h
            segment_state.limit_veh = params.law[0].queue_share * get_usable_storage_veh(
                tables.meters[segment.meter], reading
            )


@jit_kernel
def _update_amoc_plans(
    tables: MeterTables, params: ControllerParams, controller_state: ControllerState
) -> None:
    """AMOC: optimise the plans, which set each meter's rate and its target occupancy for ALINEA."""
    model, segments, plans, first_segment = (
        params.physics,
        params.segments,
        controller_state.plans_veh_h,
        0,
    )
    min_rate_fraction = tables.min_rate_veh_h / tables.max_rate_veh_h
    while first_segment < len(segments):
        metanet.optimize_plans(
            model, segments, controller_state.traffic, plans, first_segment, min_rate_fraction
        )
        metanet.predict_cost(
            model,
            segments,
            controller_state.traffic,
            plans,
            first_segment,
            int(_REPLAN_S / metanet.STEP_S),
        )
        for index in range(first_segment, segments[first_segment].end_stretch):
            if segments[index].meter != NONE:
                state, rate = controller_state.states[segments[index].meter], plans[index, 0]
                predicted_occupancy = controller_state.traffic[1, index].density * CAR_LENGTH_M / 10
                is_metering = rate < segments[index].ramp_veh_h
                state.target = (
                    min(predicted_occupancy, params.law[0].target)
                    if is_metering
                    else params.law[0].target
                )
                state.regulated_veh_h = rate
        first_segment = segments[first_segment].end_stretch
