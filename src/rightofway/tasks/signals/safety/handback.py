"""Returns signals to their own programs in SUMO, with no transition that breaks a rule."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from traci import StepListener

from rightofway.engine.sumo.signal_writer import SignalWriter
from rightofway.jit.records import NONE, copy_arrays
from rightofway.scenario.signal_programs.program import STATIC, Program
from rightofway.scenario.signal_programs.reader import PROGRAM_ID_PREFIX, create_claim
from rightofway.tasks.signals.safety.open_loop import get_state, render_cycle, step_open_loop
from rightofway.tasks.signals.timing.phase_graph import Edge, PhaseGraph, find_gains
from rightofway.tasks.signals.timing.rule_tables import RuleTables
from rightofway.tasks.signals.timing.rules import NOT_GREEN, SignalRules, get_state_levels
from rightofway.tasks.signals.timing.signal_state import SignalState
from rightofway.tasks.signals.timing.timing_plan import derive_timing_plan

# A signal follows SUMO's NEMA logic for this long. If that never holds a stage for long enough,
# the signal then waits as long in each stage, until the logic reaches that stage.
_NEMA_TIMEOUT_S = 100.0
_MAX_RESYNC_S = 10.0  # added to each stage until a static program is back on its offset
_TOLERANCE_S = 1e-6


@dataclass
class _Resync:
    """A static program that runs `lead_s` ahead of its offset."""

    program: Program
    stages: list[str]
    lead_s: float
    phase: int


class Handback(StepListener):  # type: ignore[misc]
    """Finishes by itself, as a step listener, whatever `start` cannot do at once.

    A staged program resumes in the phase whose state is showing. SUMO's NEMA logic cannot be
    positioned, so the signal follows that logic, which runs on inactive, until both show one stage.
    """

    def __init__(
        self,
        writer: SignalWriter,
        programs: list[Program],
        rules: dict[str, SignalRules],
        tables: RuleTables,
        signal_state: SignalState,
        on_resume: Callable[[Program], None] | None = None,
    ) -> None:
        """`programs` has every signal, and `rules` those to return."""
        self._writer, self._sumo, self._rules, self._tables = writer, writer.sumo, rules, tables
        self._signal_state, self._on_resume = copy_arrays(signal_state), on_resume
        self._pending = {
            index: program for index, program in enumerate(programs) if program.signal in rules
        }
        self._resyncs: list[_Resync] = []
        self._start_s = self._last_s = self._sumo.simulation.getTime()
        # With every walk called, the interlock reaches the exact state of a stage.
        self._signal_state.heads["has_queue"] = tables.heads["is_crossing"]
        for name in ("recalls", "is_timed", "is_preempted"):
            self._signal_state.signals[name] = False
        self._signal_state.heads["occupied"] = False

    def start(self) -> None:
        """Return each signal that can resume now, and leave the others to later steps."""
        self._resume_ready(self._start_s)
        if add_listener := getattr(self._sumo, "addStepListener", None):
            if self._pending or self._resyncs:
                add_listener(self)
        else:  # a wrapper that hides listeners, so no later step can be relied on
            for index, program in self._pending.items():
                self._install_bridge(index, program)

    def step(self, t: float = 0) -> bool:
        """Advance every signal that is still pending, and return whether work remains."""
        now_s = self._sumo.simulation.getTime()
        if now_s < self._last_s:  # a state has been loaded, so the interlock's timers are invalid
            self._writer.release_signals()
            return False
        self._last_s = now_s
        self._resyncs = [resync for resync in self._resyncs if self._extend_stage(resync)]
        # A listener acts before the caller reads the states, and so would seem to cut the running
        # interval by a step. The interlock's clock therefore runs one step behind.
        now_s -= self._sumo.simulation.getDeltaT()
        self._resume_ready(now_s)
        for index, program in self._pending.items():
            step_open_loop(
                self._tables, self._signal_state, index, self._get_request(index, now_s), now_s
            )
            self._writer.set_state(
                program.signal, get_state(self._tables, self._signal_state, index)
            )
        return bool(self._pending or self._resyncs)

    def _resume_ready(self, now_s: float) -> None:
        self._pending = {
            index: program
            for index, program in self._pending.items()
            if self._writer.is_owner(program.signal) and not self._try_resume(index, program, now_s)
        }

    def _try_resume(self, index: int, program: Program, now_s: float) -> bool:
        traffic_lights = self._sumo.trafficlight
        state = get_state(self._tables, self._signal_state, index)
        if program.ring_barrier:
            if (
                self._signal_state.signals["is_in_transition"][index]
                or self._read_inactive_state(index) != state
            ):
                return False
            if self._get_hold_s(index, 0.0, now_s) > _TOLERANCE_S:
                return False
            traffic_lights.setProgram(program.signal, program.program_id)
            return True
        if not (position := self._find_position(index, program, state, now_s)):
            return False
        phase, hold_s = position
        traffic_lights.setProgram(program.signal, program.program_id)
        scheduled = traffic_lights.getPhase(program.signal), self._get_remaining_s(program.signal)
        traffic_lights.setPhase(program.signal, phase)
        if self._on_resume:
            self._on_resume(program)
        traffic_lights.setPhaseDuration(program.signal, hold_s)
        if program.kind == STATIC:
            lead_s = _get_cycle_time_s(program, phase, hold_s) - _get_cycle_time_s(
                program, *scheduled
            )
            stages = self._rules[program.signal].stages
            resync = _Resync(program, stages, round(lead_s, 3) % program.cycle_s, NONE)
            self._resyncs += [resync] * self._extend_stage(resync)
        return True

    def _find_position(
        self, index: int, program: Program, state: str, now_s: float
    ) -> tuple[int, float] | None:
        """A phase from which `program` may go on, and how long that phase must still last."""
        graph, stages = PhaseGraph(program), self._rules[program.signal].stages
        signal, signal_row = self._tables.signals[index], self._signal_state.signals[index]
        target = stages[signal_row["stage"] - signal["first_stage"]]
        since_s = self._signal_state.heads["since_s"][
            signal["first_head"] : signal["end_head"]
        ].max()
        for phase_index, phase in graph.phases.items():
            if phase.state != state:
                continue
            start = Edge(0.0, state, state, phase_index)
            edges = list(
                graph.iter_edges_from(start, lambda shown: shown not in stages or shown == state)
            )
            reached = {edge.to_state for edge in edges if edge.to_state in stages}
            if signal_row["is_in_transition"] and state != target and reached - {state} != {target}:
                continue
            gains_s = [edge.time_s for edge in edges if find_gains(edge.from_state, edge.to_state)]
            shortest_s = graph.get_shortest_s(phase)
            hold_s = self._get_hold_s(index, min(gains_s, default=shortest_s) - shortest_s, now_s)
            remaining_s = (phase.duration_s if program.kind == STATIC else shortest_s) - (
                now_s - since_s
            )
            if set(state).isdisjoint("yYu") or hold_s <= remaining_s + _TOLERANCE_S:
                return phase_index, max(hold_s, remaining_s, 0.0)
        return None

    def _get_hold_s(self, index: int, gain_delay_s: float, now_s: float) -> float:
        """How long the state must stay, if the first green starts `gain_delay_s` after its end."""
        signal, rules = self._tables.signals[index], self._rules[self._pending[index].signal]
        heads = self._signal_state.heads[signal["first_head"] : signal["end_head"]]
        state = get_state(self._tables, self._signal_state, index)
        (levels,), rows = get_state_levels([state]), np.arange(len(state))
        minimums_s = np.select(
            [levels > NOT_GREEN, np.isin(list(state), ("y", "Y")), np.array(list(state)) == "u"],
            [
                np.maximum(rules.min_green_s[rows, levels], rules.lead_s.max(1)),
                rules.yellow_s[rows, heads["ended_level"]],
                rules.red_amber_s,
            ],
        )
        intergreens_s = rules.intergreen_s[rows, heads["ended_level"]].max(1)
        ends_s = [heads["since_s"] + minimums_s, heads["ended_s"] + intergreens_s - gain_delay_s]
        signal_row = self._signal_state.signals[index]
        stage_end_s = signal_row["transition_end_s"] + self._tables.min_stage_s[signal_row["stage"]]
        return float(
            max(np.max(ends_s), now_s if signal_row["is_in_transition"] else stage_end_s) - now_s
        )

    def _get_request(self, index: int, now_s: float) -> int:
        """Under NEMA, the stage that SUMO's logic shows, unless the signal is waiting for it."""
        program = self._pending[index]
        settled_s = self._signal_state.signals["transition_end_s"][index]
        is_dwelling = now_s - settled_s < _NEMA_TIMEOUT_S < settled_s - self._start_s
        stages = self._rules[program.signal].stages
        if (
            not program.ring_barrier
            or is_dwelling
            or (state := self._read_inactive_state(index)) not in stages
        ):
            return NONE
        return int(self._tables.signals["first_stage"][index]) + stages.index(state)

    def _read_inactive_state(self, index: int) -> str:
        """The state of the inactive program. No step passes, so no vehicle sees it."""
        traffic_lights, program = self._sumo.trafficlight, self._pending[index]
        traffic_lights.setProgram(program.signal, program.program_id)
        state = traffic_lights.getRedYellowGreenState(program.signal)
        traffic_lights.setRedYellowGreenState(
            program.signal, get_state(self._tables, self._signal_state, index)
        )
        return state

    def _extend_stage(self, resync: _Resync) -> bool:
        """Lengthen a stage that has just begun, and return whether the program is still ahead."""
        traffic_lights, program = self._sumo.trafficlight, resync.program
        if (
            program.signal not in traffic_lights.getIDList()
            or traffic_lights.getProgram(program.signal) != program.program_id
        ):
            return False
        phase = traffic_lights.getPhase(program.signal)
        if phase != resync.phase and program.phases[phase].state in resync.stages:
            extension_s = min(resync.lead_s, _MAX_RESYNC_S)
            remaining_s = self._get_remaining_s(program.signal)
            traffic_lights.setPhaseDuration(program.signal, remaining_s + extension_s)
            resync.lead_s -= extension_s
        resync.phase = phase
        return float(resync.lead_s) > _TOLERANCE_S

    def _get_remaining_s(self, signal: str) -> float:
        return self._sumo.trafficlight.getNextSwitch(signal) - self._sumo.simulation.getTime()

    def _install_bridge(self, index: int, program: Program) -> None:
        """Have SUMO finish the transition, and then run the nominal cycle as fixed time."""
        traffic_lights, now_s = self._sumo.trafficlight, self._start_s
        cycle = derive_timing_plan([program], self._rules, now_s)[program.signal]
        stages, step_s = self._rules[program.signal].stages, self._sumo.simulation.getDeltaT()
        start, repetition = render_cycle(
            self._tables, self._signal_state, index, cycle, stages, now_s, step_s
        )
        states = start + repetition
        phases = [
            traffic_lights.Phase(
                seconds, state, seconds, seconds, (len(start),) * (number == len(states))
            )
            for number, (state, seconds) in enumerate(states, 1)
        ]
        bridge_id = f"{PROGRAM_ID_PREFIX}bridge-{now_s:g}"
        traffic_lights.setProgramLogic(
            program.signal, traffic_lights.Logic(bridge_id, STATIC, 0, phases)
        )
        for key, value in create_claim(self._sumo, program.program_id).items():
            traffic_lights.setParameter(program.signal, key, value)


def _get_cycle_time_s(program: Program, phase: int, remaining_s: float) -> float:
    order = program.find_recurrent_phases()
    elapsed = order[: order.index(phase) + 1] if phase in order else []
    return sum(program.phases[index].duration_s for index in elapsed) - remaining_s
