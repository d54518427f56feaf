"""Selects the phases that the two rings of a NEMA program serve next."""

from rightofway.engine.twin.network_model import NetworkModel
from rightofway.engine.twin.signal_programs.records import BARRIER_WAIT, GREEN, GREEN_REST
from rightofway.engine.twin.state import SimulationState
from rightofway.jit.decorators import jit_kernel
from rightofway.jit.records import NONE, Row
from rightofway.scenario.signal_programs.ring_barrier import NO_RECALL

_MAX_DISTANCE = 1 << 30


@jit_kernel
def has_call(model: NetworkModel, state: SimulationState, index: int) -> bool:
    return model.ring_phases[index].recall != NO_RECALL or state.ring_phases[index].is_detected


@jit_kernel
def get_time_to_force_off_ms(program: Row, phase: Row, now_ms: int) -> int:
    return (phase.force_off_ms + program.offset_ms - now_ms) % program.cycle_ms


@jit_kernel
def select_targets(
    model: NetworkModel, state: SimulationState, program: Row, program_state: Row, now_ms: int
) -> tuple[int, int]:
    """Return each ring's next phase. A ring's active phase means that it stays green.

    If the rings propose different sides of the barrier, the proposal that skips fewer phases wins,
    and the other ring follows by dual entry.
    """
    active = program_state.phase, program_state.second_phase
    first = second = NONE
    for ring in range(2):
        first = second
        second = _propose_target(model, state, program, active[ring], active[1 - ring], now_ms)
    proposals = selected = first, second
    if model.ring_phases[first].side == model.ring_phases[second].side:
        return selected
    min_distance = _MAX_DISTANCE
    for ring in range(2):
        leader, follower, target = active[ring], active[1 - ring], proposals[ring]
        side = model.ring_phases[target].side
        dual_entry = _get_dual_entry(model, state, follower, side)
        if state.ring_phases[leader].is_ready and model.ring_phases[dual_entry].side == side:
            distance = _compute_joint_distance(model, state, leader, target, follower, dual_entry)
            if distance < min_distance:
                min_distance = distance
                selected = (target, dual_entry) if ring == 0 else (dual_entry, target)
    return selected


@jit_kernel
def _propose_target(
    model: NetworkModel, state: SimulationState, program: Row, index: int, other: int, now_ms: int
) -> int:
    """The nearest phase in ring order that may follow. A clearance keeps its target's side."""
    phase_state, candidate = state.ring_phases[index], model.ring_phases[index].successor
    while phase_state.is_ready and candidate != index:
        is_on_target_side = (
            phase_state.target == NONE
            or model.ring_phases[candidate].side == model.ring_phases[phase_state.target].side
        )
        if is_on_target_side and _can_follow(
            model, state, program, index, other, candidate, now_ms
        ):
            return candidate
        candidate = model.ring_phases[candidate].successor
    return index if phase_state.target == NONE else phase_state.target


@jit_kernel
def _can_follow(
    model: NetworkModel,
    state: SimulationState,
    program: Row,
    index: int,
    other: int,
    candidate: int,
    now_ms: int,
) -> bool:
    phase, phase_state = model.ring_phases[index], state.ring_phases[index]
    target, crosses = model.ring_phases[candidate], model.ring_phases[candidate].side != phase.side
    if (crosses or phase.is_coordinated) and not state.ring_phases[other].is_ready:
        return False
    is_called, is_green = has_call(model, state, candidate), phase_state.interval >= GREEN
    if phase.is_at_barrier and not phase.is_coordinated:
        backs_up = is_green and not crosses
        return is_called and not (backs_up and _has_call_across_barrier(model, state, index))
    if not program.cycle_ms:
        return is_called
    clearance_ms = phase.yellow_ms + phase.red_ms
    if not is_green:
        clearance_ms = max(clearance_ms - (now_ms - phase_state.yellow_started_ms), 0)
    fits = target.min_ms + clearance_ms <= get_time_to_force_off_ms(program, target, now_ms)
    if not (target.is_coordinated or (is_called and fits)):
        return False
    is_clearing = not is_green and phase_state.interval != BARRIER_WAIT
    if not phase.is_coordinated or program.is_type_170 or is_clearing:
        return True
    # A TS2 controller yields to a phase only once the one before it can no longer be served.
    predecessor = model.ring_phases[target.predecessor]
    available_ms = get_time_to_force_off_ms(program, predecessor, now_ms)
    return not predecessor.min_ms + clearance_ms <= available_ms <= program.cycle_ms - phase.min_ms


@jit_kernel
def _has_call_across_barrier(model: NetworkModel, state: SimulationState, index: int) -> bool:
    candidate, is_called = model.ring_phases[index].successor, False
    while candidate != index:
        crosses = model.ring_phases[candidate].side != model.ring_phases[index].side
        is_called |= crosses and has_call(model, state, candidate)
        candidate = model.ring_phases[candidate].successor
    return is_called


@jit_kernel
def _get_dual_entry(model: NetworkModel, state: SimulationState, index: int, side: int) -> int:
    """The target of active phase `index` when the other ring selects `side`."""
    phase, phase_state = model.ring_phases[index], state.ring_phases[index]
    if not phase_state.is_ready or (phase.side == side and phase_state.interval >= GREEN):
        return index
    return phase.near_dual_entry if phase.side == side else phase.far_dual_entry


@jit_kernel
def _compute_joint_distance(
    model: NetworkModel,
    state: SimulationState,
    first: int,
    first_target: int,
    second: int,
    second_target: int,
) -> int:
    """The sum of both rings' distances. A ring that holds an unrested green takes the other's."""
    first_distance = _compute_distance(model, first, first_target)
    second_distance = _compute_distance(model, second, second_target)
    first_holds = first == first_target and GREEN <= state.ring_phases[first].interval < GREEN_REST
    second_holds = (
        second == second_target and GREEN <= state.ring_phases[second].interval < GREEN_REST
    )
    return (second_distance if first_holds else first_distance) + (
        first_distance if second_holds else second_distance
    )


@jit_kernel
def _compute_distance(model: NetworkModel, index: int, target: int) -> int:
    """The number of steps in ring order; the whole ring if `target` is `index`."""
    distance, candidate = 1, model.ring_phases[index].successor
    while candidate != target:
        distance, candidate = distance + 1, model.ring_phases[candidate].successor
    return distance
