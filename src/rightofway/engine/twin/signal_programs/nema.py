"""SUMO's dual-ring NEMA logic: calls, green timers, clearances and the resulting aspects."""

from rightofway.engine.twin.network_model import NetworkModel
from rightofway.engine.twin.signal_programs.detectors import is_any_occupied
from rightofway.engine.twin.signal_programs.nema_sequence import (
    get_time_to_force_off_ms,
    has_call,
    select_targets,
)
from rightofway.engine.twin.signal_programs.records import (
    BARRIER_WAIT,
    GREEN,
    GREEN_REST,
    GREEN_TRANSFER,
    RED,
    YELLOW,
)
from rightofway.engine.twin.state import SimulationState
from rightofway.jit.decorators import jit_kernel
from rightofway.jit.records import NONE, Row
from rightofway.scenario.signal_programs.ring_barrier import MAX_RECALL

_PROTECTED, _PERMITTED, _YELLOW_ASPECT, _RED_ASPECT = b"Ggyr"
# For a link that neither active phase protects, a later aspect here overrides an earlier one.
_ASPECT_PRECEDENCE = tuple(b"sOuyg")


@jit_kernel
def step_rings(
    model: NetworkModel,
    state: SimulationState,
    program: Row,
    program_state: Row,
    now_ms: int,
    step_ms: int,
) -> bool:
    """Advance both rings by one step. Return whether an aspect may have changed."""
    for index in range(program.first_ring_phase, program.end_ring_phase):
        _update_call(model, state, index)
    for ring in range(2):
        index, other = _get_active_phases(program_state, ring)
        _update_green(model, state, program, index, other, now_ms, step_ms)
    first = state.ring_phases[program_state.phase]
    second = state.ring_phases[program_state.second_phase]
    if not (first.is_ready or second.is_ready):
        return False
    targets = select_targets(model, state, program, program_state, now_ms)
    for ring in range(2):
        index, other = _get_active_phases(program_state, ring)
        if not state.ring_phases[index].is_ready:
            continue
        if targets[ring] == index:
            _hold_green(model, state, index, other, targets[1 - ring] == other, now_ms)
        elif _run_clearance(model, state, index, targets[ring], now_ms):
            side = model.ring_phases[targets[ring]].side
            crosses = side != model.ring_phases[index].side
            if crosses and not (
                state.ring_phases[other].interval == BARRIER_WAIT
                and model.ring_phases[targets[1 - ring]].side == side
            ):
                state.ring_phases[index].interval = BARRIER_WAIT
                continue
            for entering in range(2):
                if crosses or entering == ring:
                    _activate_phase(state, program_state, entering, targets[entering])
                    _start_green(model, state, program, targets[entering], now_ms)
    return True


@jit_kernel
def set_ring_aspects(
    model: NetworkModel, state: SimulationState, signal: Row, program_state: Row
) -> None:
    """A link shows the aspect of the phase that protects it, or else the most permissive one."""
    for link in range(signal.end_head - signal.first_head):
        first, first_protects = _get_aspect(model, state, program_state.phase, link)
        second, second_protects = _get_aspect(model, state, program_state.second_phase, link)
        aspect = second if second_protects else first if first_protects else _RED_ASPECT
        if not (first_protects or second_protects):
            for candidate in _ASPECT_PRECEDENCE:
                if candidate in (first, second):
                    aspect = candidate
        state.aspects[signal.first_head + link] = aspect


@jit_kernel
def _get_aspect(
    model: NetworkModel, state: SimulationState, index: int, link: int
) -> tuple[int, bool]:
    """The aspect that phase `index` gives `link`, and whether its green there is protected."""
    aspect = int(model.phase_aspects[model.ring_phases[index].first_aspect + link])
    interval, is_protected = state.ring_phases[index].interval, aspect == _PROTECTED
    if interval < YELLOW:
        return _RED_ASPECT, is_protected
    if interval == YELLOW and (is_protected or aspect == _PERMITTED):
        return _YELLOW_ASPECT, is_protected
    return aspect, is_protected


@jit_kernel
def _get_active_phases(program_state: Row, ring: int) -> tuple[int, int]:
    """The active phase of `ring`, and that of the other ring."""
    if ring == 0:
        return program_state.phase, program_state.second_phase
    return program_state.second_phase, program_state.phase


@jit_kernel
def _activate_phase(state: SimulationState, program_state: Row, ring: int, index: int) -> None:
    state.ring_phases[_get_active_phases(program_state, ring)[0]].interval = RED
    if ring == 0:
        program_state.phase = index
    else:
        program_state.second_phase = index


@jit_kernel
def _update_call(model: NetworkModel, state: SimulationState, index: int) -> None:
    phase, phase_state = model.ring_phases[index], state.ring_phases[index]
    is_green = phase_state.interval >= GREEN
    if phase_state.is_detected and phase.latches_calls and not is_green:
        return
    phase_state.is_detected = is_any_occupied(
        model, state, phase.first_reference, phase.end_reference
    )
    if phase.extended_phase == NONE:
        return
    if not is_green:
        phase_state.is_detected &= state.ring_phases[phase.extended_phase].interval < GREEN
    elif state.ring_phases[phase.extending_phase].interval < GREEN:
        source = model.ring_phases[phase.extending_phase]
        phase_state.is_detected |= is_any_occupied(
            model, state, source.first_reference, source.end_reference
        )


@jit_kernel
def _start_green(
    model: NetworkModel, state: SimulationState, program: Row, index: int, now_ms: int
) -> None:
    phase, phase_state = model.ring_phases[index], state.ring_phases[index]
    phase_state.started_ms, phase_state.green_ms, phase_state.interval = now_ms, phase.min_ms, GREEN
    phase_state.is_ready, phase_state.target = False, NONE
    if program.cycle_ms:
        force_off_ms = get_time_to_force_off_ms(program, phase, now_ms)
        if phase.is_coordinated:
            phase_state.green_ms = force_off_ms
        elif program.has_fixed_force_off:
            phase_state.max_ms = force_off_ms
        else:
            phase_state.max_ms = min(force_off_ms, phase.max_ms)
    elif phase.rests_in_green:
        phase_state.interval, phase_state.rest_timer_ms = GREEN_REST, phase.max_ms
    if phase.recall == MAX_RECALL and not phase.is_coordinated:
        phase_state.green_ms = phase_state.max_ms


@jit_kernel
def _update_green(
    model: NetworkModel,
    state: SimulationState,
    program: Row,
    index: int,
    other: int,
    now_ms: int,
    step_ms: int,
) -> None:
    """Extend the green of phase `index`, and set `is_ready` once it may terminate."""
    phase, phase_state = model.ring_phases[index], state.ring_phases[index]
    if phase_state.interval < GREEN:
        phase_state.is_ready = True
        return
    elapsed_ms = now_ms - phase_state.started_ms
    is_extensible = phase_state.interval != GREEN_TRANSFER and not phase.is_coordinated
    if is_extensible and phase_state.is_detected and phase_state.green_ms < phase_state.max_ms:
        phase_state.green_ms = min(
            max(elapsed_ms + phase.extension_ms, phase.min_ms), phase_state.max_ms
        )
    if phase_state.interval == GREEN_REST:
        _update_rest(model, state, program, index, other, now_ms, step_ms)
        if phase.is_coordinated:
            cycle_time_ms = (now_ms - program.offset_ms) % program.cycle_ms
            if cycle_time_ms <= phase.force_off_ms - phase.max_ms + step_ms // 2:
                _start_green(model, state, program, index, now_ms)  # it rested for a whole cycle
    phase_state.is_ready |= elapsed_ms >= phase_state.green_ms


@jit_kernel
def _update_rest(
    model: NetworkModel,
    state: SimulationState,
    program: Row,
    index: int,
    other: int,
    now_ms: int,
    step_ms: int,
) -> None:
    """The maximum green of a resting phase counts from the first conflicting call."""
    phase, phase_state = model.ring_phases[index], state.ring_phases[index]
    has_conflicting_call = False
    for candidate in range(program.first_ring_phase, program.end_ring_phase):
        number = model.ring_phases[candidate].number
        if number != phase.number and number != model.ring_phases[other].number:
            has_conflicting_call |= has_call(model, state, candidate)
    elapsed_ms = now_ms - phase_state.started_ms
    if has_conflicting_call:
        if phase_state.rest_timer_ms >= phase.max_ms:
            phase_state.max_ms = phase.min_ms + phase.max_ms
        phase_state.rest_timer_ms -= step_ms
    else:
        phase_state.rest_timer_ms = phase.max_ms
        if elapsed_ms >= phase.min_ms:
            phase_state.started_ms = now_ms - phase.min_ms
            phase_state.max_ms = phase.min_ms + phase.max_ms
            phase_state.green_ms = phase.min_ms + max(phase_state.green_ms - elapsed_ms, 0)
    if phase_state.rest_timer_ms < step_ms:
        phase_state.is_ready = True
        state.ring_phases[other].is_ready |= state.ring_phases[other].interval > GREEN


@jit_kernel
def _hold_green(
    model: NetworkModel,
    state: SimulationState,
    index: int,
    other: int,
    other_holds: bool,
    now_ms: int,
) -> None:
    """Keep a ready phase green: at rest with the other ring, or until that ring is ready."""
    phase, phase_state = model.ring_phases[index], state.ring_phases[index]
    other_state = state.ring_phases[other]
    is_other_resting = (
        other_state.interval == GREEN_REST
        and other_state.rest_timer_ms >= model.ring_phases[other].max_ms
    )
    phase_state.is_ready = False
    if is_other_resting or (other_holds and other_state.is_ready):
        phase_state.interval = GREEN_REST
        phase_state.rest_timer_ms = phase.max_ms * phase.rests_in_green
        phase_state.started_ms, phase_state.green_ms = now_ms - phase.min_ms, phase.min_ms
    else:
        phase_state.interval = GREEN_TRANSFER
        if phase.is_at_barrier:
            phase_state.green_ms = (
                other_state.started_ms + other_state.green_ms - phase_state.started_ms
            )


@jit_kernel
def _run_clearance(
    model: NetworkModel, state: SimulationState, index: int, target: int, now_ms: int
) -> bool:
    """Start or continue the yellow and red of phase `index`. Return whether both have elapsed."""
    phase, phase_state = model.ring_phases[index], state.ring_phases[index]
    phase_state.target = target
    if phase_state.interval >= GREEN:
        phase_state.interval, phase_state.yellow_started_ms = YELLOW, now_ms
        return False
    elapsed_ms = now_ms - phase_state.yellow_started_ms
    if elapsed_ms >= phase.yellow_ms:
        phase_state.interval = RED
    return elapsed_ms >= phase.yellow_ms + phase.red_ms
