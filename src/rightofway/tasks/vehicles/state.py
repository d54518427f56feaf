"""The controller state and the kernel parameters of a fleet in one simulation."""

from typing import NamedTuple

import numpy as np

from rightofway.engine.fleet import AgentSlots, create_agent_slots
from rightofway.jit.decorators import jit_kernel
from rightofway.jit.records import Array, Table, define_record

UNCONTROLLED, GREEDY, FOLLOWER_STOPPER, PI_SATURATION, LEARNED, REQUESTED = range(6)
ACCEL, SIDE = range(2)  # the columns of a request

VEHICLE_STATE = define_record(
    speed_m_s="f8",  # at the last update
    accel_m_s2="f8",
    recent_m_s="f8",  # this and `long_term_m_s` are running means of its speed
    long_term_m_s="f8",
    right_m_s="f8",  # this and `left_m_s` are those of the adjacent lanes' leaders
    left_m_s="f8",
    since_lane_change_s="f8",  # since its last lane-change request
    stalled_s="f8",  # time spent far below the safe speed on a free road
    squared_accel_sum="f8",  # integrated over time since the last decision
    has_collided="?",
)
TOTALS = define_record(
    last_update_s="f8",
    last_count_s="f8",  # when all the traffic was last sampled
    mean_m_s="f8",  # mean speed at `last_count_s`
    measured_s="f8",  # this and the next four exclude the warm-up
    vehicle_s="f8",
    distance_m="f8",
    speed_square_sum="f8",
    hard_brakes="f8",
    squared_accel_sum="f8",
    collided="i8",
    has_nan_output="?",
)
BASELINE_PARAMS = define_record(
    gain_m_s="f8",  # the minimum speed gain for a lane change
    keep_right_m_s="f8",  # reduces that minimum to the right, and raises it to the left
    cruise_m_s="f8",  # FollowerStopper's desired speed
    catch_m_s="f8",  # the PI controller's maximum catch-up speed
    far_m="f8",
    memory_s="f8",
)


class ControllerParams(NamedTuple):
    kind: Array  # one element, which the monitor may change
    law: Table  # one row
    weights: Array
    step_s: float
    rest_s: float  # the decision interval, for which a vacated slot stays empty
    warm_up_end_s: float


class ControllerState(NamedTuple):
    totals: Table  # one row
    slots: AgentSlots
    vehicle_states: Table
    requests: Array  # [slot, ACCEL or SIDE]: a fraction of its limit, and -1, 0 or 1


def create_controller_state(slot_count: int) -> ControllerState:
    totals = np.zeros(1, TOTALS)
    totals["last_update_s"] = totals["last_count_s"] = -np.inf
    return ControllerState(
        totals,
        create_agent_slots(slot_count),
        np.zeros(slot_count, VEHICLE_STATE),
        np.zeros((slot_count, 2)),
    )


@jit_kernel
def get_controller_state(batch: ControllerState, index: int) -> ControllerState:
    vehicles, neighbours, counters = batch.slots
    slots = AgentSlots(vehicles[index], neighbours[index], counters[index])
    return ControllerState(
        batch.totals[index], slots, batch.vehicle_states[index], batch.requests[index]
    )


def compute_metrics(
    controller_state: ControllerState,
    lane_m: float,
    has_warm_up: bool,
    trip_metrics: dict[str, float],
) -> dict[str, float]:
    """Return the engine's `trip_metrics`, with the metrics that are sampled every second."""
    totals = controller_state.totals[0]
    vehicle_s = max(float(totals["vehicle_s"]), 1.0)
    mean_speed = float(totals["distance_m"]) / vehicle_s
    speed = mean_speed if has_warm_up and totals["measured_s"] else trip_metrics["speed_m_s"]
    return trip_metrics | {
        "speed_m_s": speed,
        "pace_s_km": 1000 / max(speed, 0.01),
        "flow_veh_h": float(totals["distance_m"] / max(totals["measured_s"], 1.0)) * 3600 / lane_m,
        "speed_spread_m_s": max(float(totals["speed_square_sum"]) / vehicle_s - mean_speed**2, 0.0)
        ** 0.5,
        "hard_brakes": float(totals["hard_brakes"]),
        "fleet": float(controller_state.slots.counters[1]),
        "collided": float(totals["collided"] / max(trip_metrics["vehicles"], 1.0)),
    }
