"""The programs of all signals: their tables, and their initial state."""

from bisect import bisect_left
from typing import Any

import numpy as np

from rightofway.engine.twin.signal_programs import nema_timing, records
from rightofway.engine.twin.signal_programs.records import MAX_TIME_MS, to_ms
from rightofway.engine.twin.signal_programs.table_builder import TableBuilder
from rightofway.jit.records import NONE, Array, Table
from rightofway.scenario.network import Network
from rightofway.scenario.signal_programs.program import STATIC, Program
from rightofway.scenario.signal_programs.ring_barrier import RingBarrier

_UNSIGNALLED_ASPECTS = bytes(range(128))  # an unsignalled link indexes its constant aspect here


class ProgramSet:
    """`programs` are the active ones, at their positions at time `read_s`."""

    def __init__(self, network: Network, programs: list[Program], read_s: float) -> None:
        builder = TableBuilder(network, read_s)
        for program in programs:
            builder.add_signal(program)
        self.active_programs, self.tables = programs, builder.build_tables()
        self._programs, self._rows, self._read_s = builder.programs, builder.rows, read_s

    def create_state(self, time_s: float) -> dict[str, Array]:
        """The program fields of `SimulationState`, at any `time_s` from `read_s` on.

        A static program is exact. The others are assumed to have run their nominal timings.
        """
        ring_phases = np.zeros(len(self._rows["ring_phases"]), records.RING_PHASE_STATE)
        ring_phases["max_ms"], ring_phases["target"] = self.tables["ring_phases"]["max_ms"], NONE
        detectors = np.zeros(len(self._rows["detectors"]), records.DETECTOR_STATE)
        detectors["detected_s"], detectors["served_s"] = -MAX_TIME_MS, time_s
        detectors["occupant"] = NONE
        started = [
            self._start_rings(index, program.ring_barrier, time_s, ring_phases)
            if program.ring_barrier
            else self._start_sequence(index, time_s)
            for index, program in enumerate(self._programs)
        ]
        signals = [self._start_signal(row, to_ms(time_s)) for row in self._rows["signals"]]
        aspects = "".join(started[program][1] for _, program, _ in signals).encode()
        return {
            "signals": np.array(signals, records.SIGNAL_STATE),
            "programs": np.array([position for position, _ in started], records.PROGRAM_STATE),
            "ring_phases": ring_phases,
            "detectors": detectors,
            "aspects": np.frombuffer(aspects + _UNSIGNALLED_ASPECTS, np.uint8).copy(),
        }

    def _start_signal(self, row: dict[str, Any], now_ms: int) -> tuple[int, int, int]:
        """A `SIGNAL_STATE` row, with the switches before `now_ms` applied."""
        switches, first = self._rows["switches"], row["first_switch"]
        index = bisect_left(
            switches, now_ms, first, row["end_switch"], key=lambda switch: switch["time_ms"]
        )
        program = switches[index - 1]["program"] if index > first else row["first_program"]
        return now_ms, program, index

    def _start_sequence(self, index: int, time_s: float) -> tuple[tuple[int, ...], str]:
        """A `PROGRAM_STATE` row, and the state string."""
        program = self._programs[index].advance_by(time_s - self._read_s)
        phase = self._rows["programs"][index]["first_phase"] + program.phase
        min_ms, remaining_ms = self._rows["phases"][phase]["min_ms"], to_ms(program.remaining_s)
        if program.kind != STATIC:
            remaining_ms = min(remaining_ms, min_ms)
        due_ms = to_ms(time_s) + remaining_ms
        return (due_ms, due_ms - min_ms, phase, NONE), program.phases[program.phase].state

    def _start_rings(
        self, index: int, rings: RingBarrier, time_s: float, states: Table
    ) -> tuple[tuple[int, ...], str]:
        """As `_start_sequence`, and start the active phases in `states`."""
        program, now_ms = self.tables["programs"][index], to_ms(time_s)
        base = int(program["first_ring_phase"])
        rows, active = self._rows["ring_phases"][base : program["end_ring_phase"]], None
        if time_s == self._read_s:
            active = nema_timing.find_shown_phases(
                rings, rows, self._programs[index].state_override
            )
        first, second = active or nema_timing.find_scheduled_phases(rows, program, now_ms)
        for row in (first, second):
            nema_timing.init_green(states, self.tables["ring_phases"], base + row, program, now_ms)
        greens = (rings.phases[rows[row]["phase"]].state for row in (first, second))
        return (now_ms, now_ms, base + first, base + second), nema_timing.merge_green_states(
            *greens
        )
