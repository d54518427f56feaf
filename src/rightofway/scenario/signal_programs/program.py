"""An immutable signal program, and its parser."""

from bisect import bisect_right
from itertools import accumulate
from typing import NamedTuple
from xml.etree.ElementTree import Element

from rightofway.scenario.config import parse_seconds
from rightofway.scenario.signal_programs.ring_barrier import RingBarrier, parse_ring_barrier

# SUMO's codes for the type of a program.
STATIC, ACTUATED, NEMA, DELAY_BASED, OTHER = 0, 3, 4, 5, -1
RAILWAY = (1, 2)  # rail signals and level crossings
NO_DETECTOR = "NO_DETECTOR"  # as the value of a parameter that is named after a lane
_KINDS = {"static": STATIC, "actuated": ACTUATED, "NEMA": NEMA, "delay_based": DELAY_BASED}


class Phase(NamedTuple):
    state: str
    duration_s: float
    min_s: float  # `minDur`, or `duration_s` where none is stated
    max_s: float
    next: tuple[int, ...] = ()  # the stated successors; empty means the following phase
    is_min_stated: bool = False


class ProgramSwitch(NamedTuple):
    """A time-of-day switch to `program`, which is None if SUMO switches the signal off."""

    time_s: float
    program: "Program | None"
    is_immediate: bool  # false under the GSP and stretch procedures


class Program(NamedTuple):
    """One program of a signal, and its position at the time it was read."""

    signal: str
    kind: int
    phases: tuple[Phase, ...]
    phase: int = 0  # the index of the current phase
    remaining_s: float = 0.0  # until the current phase may end
    state_override: str = ""  # the current state, if it is not that of `phase`
    switches: tuple[ProgramSwitch, ...] = ()  # those due before the simulation ends
    program_id: str = "0"
    offset_s: float = 0.0
    parameters: tuple[tuple[str, str], ...] = ()
    ring_barrier: RingBarrier | None = None  # for NEMA, whose `phases` are not a sequence
    model_error: str = ""  # why the program cannot be modelled, if so

    @property
    def state(self) -> str:
        """The current state string."""
        return self.state_override or self.phases[self.phase].state

    @property
    def cycle_s(self) -> float:
        """The total duration of the recurrent phases, or a NEMA program's coordinated cycle."""
        if self.ring_barrier:
            return self.ring_barrier.cycle_s
        return sum(self.phases[index].duration_s for index in self.find_recurrent_phases())

    def get_successors(self, index: int) -> tuple[int, ...]:
        """Return the phases that may follow phase `index`. A static program uses only the first."""
        successors = self.phases[index].next or ((index + 1) % len(self.phases),)
        return successors[:1] if self.kind == STATIC else successors

    def find_recurrent_phases(self) -> list[int]:
        """Return the recurrent phases that are reachable from the current one, in service order."""
        reachable = self._find_reachable(self.phase)
        recurrent = set(reachable)
        while recurrent != (
            entered := {
                successor for index in recurrent for successor in self.get_successors(index)
            }
        ):
            recurrent = entered
        order = self._find_reachable(min(recurrent)) + reachable
        return [index for index in dict.fromkeys(order) if index in recurrent]

    def advance_by(self, seconds: float) -> "Program":
        """Advance by `seconds`, using each phase's `duration_s` and first successor."""
        phase, elapsed_s = self.phase, seconds - self.remaining_s
        elapsed_by_phase_s: dict[int, float] = {}
        while elapsed_s > 0:
            if phase in elapsed_by_phase_s:  # skip the whole cycles
                cycle_s = elapsed_by_phase_s[phase] - elapsed_s
                elapsed_s = elapsed_s % cycle_s or cycle_s
                elapsed_by_phase_s.clear()
            elapsed_by_phase_s[phase] = elapsed_s
            phase = self.get_successors(phase)[0]
            elapsed_s -= self.phases[phase].duration_s
        return self._replace(phase=phase, remaining_s=-elapsed_s)

    def seek_offset(self, time_s: float) -> "Program":
        """Return the position that SUMO derives from `offset_s` on loading it at `time_s`.

        SUMO counts through the phases in file order, whatever their `next`.
        """
        ends_s = list(accumulate(phase.duration_s for phase in self.phases))
        elapsed_s = (time_s - self.offset_s) % ends_s[-1]
        phase = min(bisect_right(ends_s, elapsed_s), len(ends_s) - 1)
        remaining_s = ends_s[phase] - elapsed_s if self.kind == STATIC else self.phases[phase].min_s
        return self._replace(phase=phase, remaining_s=remaining_s)

    def _find_reachable(self, start: int) -> list[int]:
        """Return the reachable phases in depth-first order, first successor first."""
        visited: dict[int, None] = {}
        stack = [start]
        while stack:
            if (index := stack.pop()) not in visited:
                visited[index] = None
                stack += reversed(self.get_successors(index))
        return list(visited)


def parse_program(logic: Element, begin_s: float = 0.0) -> Program:
    """Parse a `<tlLogic>` of a simulation that begins at `begin_s`, positioned at phase 0."""
    offset = logic.get("offset", "0")
    program = Program(
        logic.attrib["id"],
        _KINDS.get(logic.get("type", "static"), OTHER),
        tuple(map(_parse_phase, logic.iter("phase"))),
        program_id=logic.get("programID", "<unknown>"),
        offset_s=begin_s if offset == "begin" else parse_seconds(offset),
        parameters=tuple(
            (item.attrib["key"], item.get("value", "")) for item in logic.iter("param")
        ),
    )
    if program.kind != NEMA:
        return program
    try:
        return program._replace(ring_barrier=parse_ring_barrier(logic))
    except ValueError as error:
        return program._replace(model_error=f"its NEMA rings cannot be modelled: {error}")


def _parse_phase(phase: Element) -> Phase:
    duration_s = parse_seconds(phase.attrib["duration"])
    min_s, max_s = (parse_seconds(phase.get(key, "-1")) for key in ("minDur", "maxDur"))
    return Phase(
        phase.attrib["state"],
        duration_s,
        min_s if min_s > 0 else duration_s,
        max_s if max_s > 0 else duration_s,
        tuple(index for index in map(int, phase.get("next", "").split()) if index >= 0),
        is_min_stated=min_s > 0,
    )
