"""The invariants of a learned ramp controller, each checked against the fallback's rate."""

from rightofway.jit.decorators import jit_entry, jit_kernel
from rightofway.jit.records import NONE, Array, Row
from rightofway.tasks.ramps.runtime.meter_system import MeterTables
from rightofway.tasks.ramps.runtime.safety import get_usable_storage_veh
from rightofway.tasks.ramps.runtime.state import (
    REST_RATE_VEH_H,
    SENSING_INTERVAL_S,
    ControllerParams,
    ControllerState,
)

NO_VIOLATION, OVER_METERING, UNDER_METERING, NAN_OUTPUT = range(4)
VIOLATION_MESSAGES = {
    OVER_METERING: "a queue is held back from a quiet motorway",
    UNDER_METERING: "a crowded merge is fed from a ramp with room to spare",
}
_VIOLATION_TIMEOUT_S = 45.0
# Of the target occupancy, and of the usable storage.
_LOW_OCCUPANCY_FRACTION, _QUEUE_FRACTION = 0.6, 0.25


@jit_entry
def check_invariants(
    tables: MeterTables,
    params: ControllerParams,
    controller_state: ControllerState,
    violation_codes: Array,
) -> bool:
    """Write each meter's code to `violation_codes`, and return whether any is a violation."""
    has_violation = False
    for index in range(len(tables.meters)):
        meter, reading, state = (
            tables.meters[index],
            controller_state.readings[index],
            controller_state.states[index],
        )
        target, queue_fraction = (
            params.law[0].target,
            reading.queue_veh / get_usable_storage_veh(meter, reading),
        )
        is_over_metering = (
            queue_fraction > _QUEUE_FRACTION
            and state.law_veh_h >= REST_RATE_VEH_H
            and not state.is_resting
        )
        is_over_metering &= (
            _get_max_occupancy(tables, controller_state, meter, index)
            < _LOW_OCCUPANCY_FRACTION * target
        )
        is_under_metering = queue_fraction < _QUEUE_FRACTION and reading.recent_occupancy > target
        is_under_metering &= reading.released_veh_h > 1.5 * state.law_veh_h
        state.over_metering_s = (state.over_metering_s + SENSING_INTERVAL_S) * is_over_metering
        state.under_metering_s = (state.under_metering_s + SENSING_INTERVAL_S) * is_under_metering
        violation_codes[index] = max(
            OVER_METERING * (state.over_metering_s > _VIOLATION_TIMEOUT_S),
            UNDER_METERING * (state.under_metering_s > _VIOLATION_TIMEOUT_S),
            NAN_OUTPUT * state.has_nan_output,
        )
        state.has_nan_output, has_violation = (
            False,
            has_violation or violation_codes[index] != NO_VIOLATION,
        )
    return has_violation


@jit_kernel
def _get_max_occupancy(
    tables: MeterTables, controller_state: ControllerState, meter: Row, index: int
) -> float:
    """Return the highest occupancy at this merge and the next two downstream."""
    occupancy = controller_state.readings[index].recent_occupancy
    for _ in range(2):
        if meter.downstream != NONE:
            occupancy = max(occupancy, controller_state.readings[meter.downstream].recent_occupancy)
            meter = tables.meters[meter.downstream]
    return occupancy
