"""The controller's state in one simulation, and its parameters as kernel arrays."""

from typing import NamedTuple

import numpy as np

from rightofway.engine.base import PROTECTED, compute_head_offsets
from rightofway.jit.decorators import jit_kernel
from rightofway.jit.records import NONE, Array, Table, define_record
from rightofway.tasks.ramps.baselines.metanet import PLAN_INTERVAL_COUNT, SEGMENT_STATE
from rightofway.tasks.ramps.runtime.meter_system import MeterSystem

SENSING_INTERVAL_S = 1.0  # between sensor updates, and between aspect changes
REST_RATE_VEH_H = 1e9  # the rate that means no metering
NO_LIMIT_M_S = 1e9
MAX_QUEUED_VEHICLES = 1024  # capacity of each ramp's ring buffer of arrival times
UNCONTROLLED, UNMETERED, FIXED_RATE, ALINEA, METALINE, HERO, AMOC, LEARNED, REQUESTED = range(9)

CELL_READING = define_record(
    total_veh="f8", speed_sum_m_s="f8", kerb_lane_veh="f8", merging="f8"
)  # instantaneous, for one cell
METER_READING = define_record(
    queue_veh="f8",  # on the ramp, and waiting to enter it
    run_up_veh="f8",
    occupancy="f8",  # of the merge, in per cent
    slowing="f8",  # the speed drop at the merge, from 0 to 1
    recent_occupancy="f8",
    recent_slowing="f8",
    sustained_slowing="f8",
    upstream_veh_h="f8",  # per lane; this and the next two are running means
    demand_veh_h="f8",
    released_veh_h="f8",
    # For metrics and rewards, so unaffected by detector outages.
    true_veh="f8",
    time_loss_s="f8",  # on the ramp and the nearest part of the motorway, since the start
    max_queue_veh="f8",
    max_wait_s="f8",
    arrival_count="i8",
    departure_count="i8",
)
STOP_LINE_STATE = define_record(  # at one head
    front_m="f8",  # distance to the stop line
    front_m_s="f8",
    second_m="f8",
    second_m_s="f8",
    front_track="i8",
    true_m="f8",
    true_m_s="f8",
    true_front="i8",
    leaving_track="i8",
    released_track="i8",  # the vehicle for which the current green was given
    since_s="f8",
    aspect="u1",
)
METER_STATE = define_record(  # of one meter
    rate_veh_h="f8",  # the requested rate
    law_veh_h="f8",  # the baseline's rate, always computed so that it can take over
    regulated_veh_h="f8",
    occupancy_sum="f8",
    occupancy="f8",  # over the law's last period
    occupancy_change="f8",  # since the period before
    target="f8",
    due_s="f8",  # when the last green was due
    mode_since_s="f8",  # when it last switched between resting and metering
    last_detected_s="f8",  # when a vehicle was last detected on the ramp
    limit_m_s="f8",  # the requested speed limit
    sign_s="f8",
    over_metering_s="f8",  # how long each invariant has been violated
    under_metering_s="f8",
    is_resting="?",
    was_resting="?",  # in the previous step
    is_master="?",
    has_nan_output="?",
)
TOTALS = define_record(
    last_step_s="f8",
    step_count="i8",
    mainline_m="f8",
    mainline_s="f8",
    hard_brakes="f8",
    has_acted="?",
)
BASELINE_PARAMS = define_record(
    target="f8",  # occupancy, in per cent
    gain="f8",  # veh/h per percentage point
    proportional="f8",
    period_s="f8",
    queue_share="f8",  # the target queue, as a fraction of the usable storage
    start_share="f8",  # fraction of `target` below which a meter at its maximum rate rests
    rate_veh_h="f8",
    recruit_share="f8",
    kind="i8",
)


class ControllerParams(NamedTuple):
    kinds: Array  # by meter: the active controller
    needs_features: bool  # whether any controller reads the features
    law: Table  # one row
    gains: Array  # METALINE's, as [meter, peer, proportional or integral]
    physics: Table  # AMOC's model
    segments: Table
    weights: Array  # [meter, output, feature]


class ControllerState(NamedTuple):
    totals: Table  # one row
    counts: Table
    readings: Table
    stop_lines: Table
    states: Table
    arrival_times_s: Array  # [meter, vehicle], a ring buffer
    is_lane_failed: Array  # by lane
    backlogs: Array  # by entry
    aspects: Array
    limits_m_s: Array  # by signed lane
    features: Array  # [meter, feature]
    requests: Array  # by meter: the rate that an external policy requests
    traffic: Table  # AMOC's model state, [current or predicted, segment]
    plans_veh_h: Array  # [segment, plan interval]


def create_controller_state(
    meters: MeterSystem, params: ControllerParams, now_s: float
) -> ControllerState:
    tables, meter_count = meters.tables, len(meters.names)
    totals = np.zeros(1, TOTALS)
    stop_lines = np.zeros(len(tables.heads), STOP_LINE_STATE)
    states = np.zeros(meter_count, METER_STATE)
    totals["last_step_s"] = stop_lines["since_s"] = states["due_s"] = states["mode_since_s"] = (
        now_s - 1e3
    )
    stop_lines["front_track"] = stop_lines["true_front"] = NONE
    stop_lines["aspect"], states["is_resting"] = ord("G"), True
    states["regulated_veh_h"] = tables.max_rate_veh_h * np.bincount(tables.heads["meter"])
    states["law_veh_h"], states["limit_m_s"] = REST_RATE_VEH_H, NO_LIMIT_M_S
    aspects = np.zeros(compute_head_offsets(meters.programs)[-1], np.uint8)
    if params.kinds[0] != UNCONTROLLED:
        aspects[meters.mainline_aspects] = PROTECTED
    return ControllerState(
        totals,
        np.zeros(len(tables.cells), CELL_READING),
        np.zeros(meter_count, METER_READING),
        stop_lines,
        states,
        np.zeros((meter_count, MAX_QUEUED_VEHICLES), np.float32),
        np.zeros(len(tables.lanes), bool),
        np.zeros(len(tables.entry_edges)),
        aspects,
        np.full(len(tables.signs), NO_LIMIT_M_S),
        np.zeros((meter_count, params.weights.shape[2])),
        np.full(meter_count, REST_RATE_VEH_H),
        np.zeros((2, len(params.segments)), SEGMENT_STATE),
        params.segments["ramp_veh_h"].repeat(PLAN_INTERVAL_COUNT).reshape(-1, PLAN_INTERVAL_COUNT),
    )


@jit_kernel
def get_controller_state(batch: ControllerState, index: int) -> ControllerState:
    return ControllerState(
        batch.totals[index],
        batch.counts[index],
        batch.readings[index],
        batch.stop_lines[index],
        batch.states[index],
        batch.arrival_times_s[index],
        batch.is_lane_failed[index],
        batch.backlogs[index],
        batch.aspects[index],
        batch.limits_m_s[index],
        batch.features[index],
        batch.requests[index],
        batch.traffic[index],
        batch.plans_veh_h[index],
    )


def compute_metrics(meters: MeterSystem, controller_state: ControllerState) -> dict[str, float]:
    totals, readings = controller_state.totals[0], controller_state.readings
    by_ramp = {
        f"max_{quantity}_{name}_{unit}": float(readings[f"max_{quantity}_{unit}"][index])
        for quantity, unit in (("queue", "veh"), ("wait", "s"))
        for index, name in enumerate(meters.names)
    }
    return {
        "mainline_speed_m_s": float(totals["mainline_m"] / max(totals["mainline_s"], 1.0)),
        "hard_brakes": float(totals["hard_brakes"]),
        "max_queue_veh": float(readings["max_queue_veh"].max()),
        "max_wait_s": float(readings["max_wait_s"].max()),
        **by_ramp,
    }
