"""Programs that the twin runs in place of those that it has no logic for."""

from rightofway.engine.twin.signal_programs.approaches import Approaches
from rightofway.engine.twin.signal_programs.branches import is_green_state
from rightofway.scenario.config import MAX_SECONDS
from rightofway.scenario.signal_programs.program import (
    ACTUATED,
    DELAY_BASED,
    NEMA,
    STATIC,
    Phase,
    Program,
)

_YELLOW_S = 3.0
_TO_YELLOW = str.maketrans("Gg", "yy")


def make_executable(program: Program) -> Program:
    """Return `program`, or an actuated one with its phases if its logic is not modelled."""
    if program.kind in (STATIC, ACTUATED, DELAY_BASED) or program.ring_barrier:
        return program
    if program.kind != NEMA:
        return program._replace(kind=ACTUATED)
    phases: list[Phase] = []
    for green in [phase for phase in program.phases if is_green_state(phase.state)]:
        yellow = Phase(green.state.translate(_TO_YELLOW), _YELLOW_S, _YELLOW_S, _YELLOW_S)
        phases += green._replace(next=()), yellow
    return Program(
        program.signal,
        ACTUATED,
        tuple(phases) or program.phases,
        remaining_s=(phases or program.phases)[0].min_s,
        program_id=program.program_id,
    )


def create_off_program(approaches: Approaches, program: Program) -> Program:
    """The signal of `program` switched off: each link has its unsignalled right of way."""
    state = bytearray(b"o" * len(program.phases[0].state))
    for link in approaches.network.links[approaches.get_links(program.signal)]:
        state[link["head"]] = link["priority"]
    phase = Phase(state.decode(), MAX_SECONDS, MAX_SECONDS, MAX_SECONDS)
    return Program(program.signal, STATIC, (phase,), program_id="off")
