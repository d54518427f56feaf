"""Priority requests of buses, trams and emergency vehicles. Emergency vehicles pre-empt a stage."""

from rightofway.engine.base import HALTING_SPEED_M_S
from rightofway.jit.decorators import jit_kernel
from rightofway.jit.records import NONE, Row
from rightofway.tasks.signals.sensing.detectors import Detectors
from rightofway.tasks.signals.sensing.measurements import Readings, estimate_travel_s
from rightofway.tasks.signals.timing.rule_tables import (
    RuleTables,
    get_green_level,
    get_stage_aspect,
)
from rightofway.tasks.signals.timing.signal_state import SignalState

_HEADWAY_S = 2.0  # per vehicle ahead that has to clear
_MARGIN_S = 4.0
_REQUEST_TIMEOUT_S = 60.0  # of green, after which a standing vehicle's request is ignored


@jit_kernel
def estimate_arrival_s(request: Row) -> float:
    return request.dwell_s + estimate_travel_s(
        request.distance_m, request.speed_m_s, max(request.desired_speed_m_s, request.speed_m_s)
    )


@jit_kernel
def find_preemption_stage(
    rules: RuleTables,
    signal_state: SignalState,
    detectors: Detectors,
    readings: Readings,
    index: int,
    now_s: float,
) -> int:
    """Return the stage for the earliest emergency vehicle that is due, or NONE.

    It is due once there is only just time for two transitions and for the queue to clear.
    """
    signal, earliest_row, earliest_s = rules.signals[index], NONE, 1e9
    for row, request in enumerate(readings.priority_requests):
        if request.head == NONE:
            break
        if request.is_urgent and signal.first_head <= request.head < signal.end_head:
            is_green = get_green_level(signal_state.aspects[request.head]) > 0
            is_long_green = (
                is_green and now_s - signal_state.heads[request.head].since_s > _REQUEST_TIMEOUT_S
            )
            is_stuck = is_long_green and request.speed_m_s < HALTING_SPEED_M_S
            if estimate_arrival_s(request) < earliest_s and not is_stuck:
                earliest_row, earliest_s = row, estimate_arrival_s(request)
    if earliest_row == NONE:
        return NONE
    head, site, ahead_veh = (
        readings.priority_requests[earliest_row].head,
        detectors.sites[index],
        0.0,
    )
    for approach_index in range(site.first_approach, site.end_approach):
        if _has_head(detectors, detectors.approaches[approach_index], head):
            ahead_veh = max(ahead_veh, readings.approaches[approach_index].vehicles)
    if (
        earliest_s
        > signal.max_transition_s + signal.max_service_s + _HEADWAY_S * ahead_veh + _MARGIN_S
    ):
        return NONE
    return _select_stage(rules, signal_state, detectors, index, head)


@jit_kernel
def _has_head(detectors: Detectors, approach: Row, head: int) -> bool:
    has_head = False
    for movement in detectors.movements[approach.first_movement : approach.end_movement]:
        has_head |= movement.head == head
    return has_head


@jit_kernel
def _select_stage(
    rules: RuleTables, signal_state: SignalState, detectors: Detectors, index: int, head: int
) -> int:
    """Return the stage that serves `head` and the most of the other movements of its lanes."""
    signal, site, best_stage, best_score = rules.signals[index], detectors.sites[index], NONE, 0.0
    for stage in range(signal.first_stage, signal.end_stage):
        score = get_green_level(get_stage_aspect(rules, stage, head)) + 0.5 * (
            stage == signal_state.signals[index].stage
        )
        for approach in detectors.approaches[site.first_approach : site.end_approach]:
            if _has_head(detectors, approach, head):
                for movement in detectors.movements[
                    approach.first_movement : approach.end_movement
                ]:
                    score += (
                        2
                        * movement.share
                        * (get_green_level(get_stage_aspect(rules, stage, movement.head)) > 0)
                    )
        if get_green_level(get_stage_aspect(rules, stage, head)) and score > best_score:
            best_stage, best_score = stage, score
    return best_stage
