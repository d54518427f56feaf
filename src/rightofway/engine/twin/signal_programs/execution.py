"""Runs each signal's programs for one step, and sets the aspects of the active one.

As in SUMO, the programs of a time-of-day schedule all run from the start, and a switch only selects
the one that is shown. An event takes effect in the step that contains its time.
"""

from rightofway.engine.twin.network_model import NetworkModel
from rightofway.engine.twin.signal_programs.actuated import (
    compute_gap_extension_ms,
    mark_served,
    select_branch,
)
from rightofway.engine.twin.signal_programs.delay_based import compute_delay_extension_ms
from rightofway.engine.twin.signal_programs.detectors import update_detectors
from rightofway.engine.twin.signal_programs.nema import set_ring_aspects, step_rings
from rightofway.engine.twin.signal_programs.records import MAX_TIME_MS, MS_PER_SECOND
from rightofway.engine.twin.state import SimulationState
from rightofway.jit.decorators import jit_kernel
from rightofway.jit.records import Row
from rightofway.scenario.signal_programs.program import ACTUATED, DELAY_BASED, NEMA


@jit_kernel
def run_programs(model: NetworkModel, state: SimulationState) -> None:
    now_ms = round(state.counters[0].time_s * MS_PER_SECOND)
    step_ms = round(model.step_s * MS_PER_SECOND)
    for index in range(len(model.signals)):
        if state.signals[index].due_ms < now_ms + step_ms:
            _step_signal(model, state, model.signals[index], state.signals[index], now_ms, step_ms)


@jit_kernel
def _step_signal(
    model: NetworkModel,
    state: SimulationState,
    signal: Row,
    signal_state: Row,
    now_ms: int,
    step_ms: int,
) -> None:
    has_changed, signal_state.due_ms = False, MAX_TIME_MS
    while signal_state.next_switch < signal.end_switch:
        switch = model.switches[signal_state.next_switch]
        if switch.time_ms >= now_ms + step_ms:
            signal_state.due_ms = switch.time_ms
            break
        signal_state.program, has_changed = switch.program, True
        signal_state.next_switch += 1
    for index in range(signal.first_program, signal.end_program):
        program, program_state = model.programs[index], state.programs[index]
        update_detectors(model, state, program)
        if program.kind == NEMA:
            has_changed |= step_rings(model, state, program, program_state, now_ms, step_ms)
        else:
            while program_state.due_ms < now_ms + step_ms:
                program_state.due_ms += _decide_phase(model, state, program, program_state, now_ms)
                has_changed = True
        has_detectors = program.first_detector < program.end_detector
        signal_state.due_ms = min(
            signal_state.due_ms, now_ms if has_detectors else program_state.due_ms
        )
    if has_changed:
        program_state = state.programs[signal_state.program]
        if model.programs[signal_state.program].kind == NEMA:
            set_ring_aspects(model, state, signal, program_state)
        else:
            offset = model.phases[program_state.phase].first_aspect - signal.first_head
            for head in range(signal.first_head, signal.end_head):
                state.aspects[head] = model.phase_aspects[offset + head]


@jit_kernel
def _decide_phase(
    model: NetworkModel, state: SimulationState, program: Row, program_state: Row, now_ms: int
) -> int:
    """Extend or end the current phase, and return the time until the next decision."""
    phase, elapsed_ms = model.phases[program_state.phase], now_ms - program_state.started_ms
    successor, extension_ms = phase.successor, 0
    if phase.first_branch < phase.end_branch:
        successor = select_branch(model, state, program, program_state.phase, elapsed_ms)
        if successor == program_state.phase:
            mark_served(model, state, phase)
            extension_ms = max(phase.min_ms - elapsed_ms, MS_PER_SECOND)
    elif phase.is_green and program.kind == ACTUATED:
        extension_ms = compute_gap_extension_ms(model, state, program, phase, elapsed_ms)
    elif phase.is_green and program.kind == DELAY_BASED:
        extension_ms = compute_delay_extension_ms(model, state, program, phase, elapsed_ms)
    if extension_ms > 0:
        return extension_ms
    program_state.phase, program_state.started_ms = successor, now_ms
    mark_served(model, state, model.phases[successor])
    return model.phases[successor].min_ms
