"""SUMO's `actuated` logic: green extension by gaps, and the choice among `next` phases."""

from rightofway.engine.twin.network_model import NetworkModel
from rightofway.engine.twin.signal_programs.records import MS_PER_SECOND
from rightofway.engine.twin.state import INFINITY, SimulationState
from rightofway.jit.decorators import jit_kernel
from rightofway.jit.records import NONE, Row

_SERVED_PRIORITY, _UNSERVED_PRIORITY, _PEDESTRIAN_PRIORITY = 10, 1, 100


@jit_kernel
def compute_gap_extension_ms(
    model: NetworkModel, state: SimulationState, program: Row, phase: Row, elapsed_ms: int
) -> int:
    """Return the time until the next decision, or 0 if the green gaps out or maxes out."""
    gap_s = INFINITY
    for reference in range(phase.first_reference, phase.end_reference):
        gap_s = min(gap_s, _get_active_gap_s(model, state, model.detector_references[reference]))
    if gap_s == INFINITY or elapsed_ms >= phase.max_ms:
        return 0
    passage_ms = round((program.detector_gap_s - gap_s) * MS_PER_SECOND)
    extension_ms = max(phase.min_ms - elapsed_ms, passage_ms, 1)
    if extension_ms % MS_PER_SECOND:  # the green then ends on a whole second
        extension_ms += MS_PER_SECOND - (elapsed_ms + extension_ms) % MS_PER_SECOND
    return min(extension_ms, phase.max_ms - elapsed_ms)


@jit_kernel
def select_branch(
    model: NetworkModel, state: SimulationState, program: Row, index: int, elapsed_ms: int
) -> int:
    """Return the successor of phase `index` with the most demand, or `index` to extend it."""
    phase = model.phases[index]
    can_extend = elapsed_ms < phase.max_ms
    selected, max_priority = phase.successor, 0
    for branch in range(phase.first_branch - can_extend, phase.end_branch):
        candidate, first, end = index, phase.first_reference, phase.end_reference
        if branch >= phase.first_branch:
            row = model.branches[branch]
            candidate, first, end = row.successor, row.first_reference, row.end_reference
        priority = 0
        for reference in range(first, end):
            detector = model.detector_references[reference]
            priority += _compute_priority(model, state, program, phase, detector, can_extend)
        if priority > max_priority:
            selected, max_priority = candidate, priority
    return selected


@jit_kernel
def mark_served(model: NetworkModel, state: SimulationState, phase: Row) -> None:
    for reference in range(phase.first_reference, phase.end_reference):
        state.detectors[model.detector_references[reference]].served_s = state.counters[0].time_s


@jit_kernel
def _get_active_gap_s(model: NetworkModel, state: SimulationState, index: int) -> float:
    """The time since the last detection, or `INFINITY` if above `max_gap_s` or jammed."""
    detector = model.detectors[index]
    detector_state = state.detectors[index]
    now_s = state.counters[0].time_s
    is_jammed = (
        detector_state.occupant != NONE
        and 0 < detector.jam_threshold_s <= now_s - detector_state.entered_s
    )
    gap_s = now_s - detector_state.detected_s
    return INFINITY if is_jammed or gap_s >= detector.max_gap_s else gap_s


@jit_kernel
def _compute_priority(
    model: NetworkModel,
    state: SimulationState,
    program: Row,
    phase: Row,
    index: int,
    can_extend: bool,
) -> int:
    """The weight of detector `index` while `phase` is current."""
    detector = model.detectors[index]
    detector_state = state.detectors[index]
    now_s = state.counters[0].time_s
    if detector.is_push_button:
        return _PEDESTRIAN_PRIORITY * (state.lanes[detector.lane].called_until_s > now_s)
    if (
        detector_state.detected_s <= detector_state.served_s
        and _get_active_gap_s(model, state, index) == INFINITY
    ):
        return 0
    if now_s - detector_state.served_s > program.inactive_threshold_s:
        return int(now_s - detector_state.served_s)
    for reference in range(phase.first_reference, phase.end_reference):
        if model.detector_references[reference] == index:
            return _SERVED_PRIORITY * can_extend
    return _UNSERVED_PRIORITY
