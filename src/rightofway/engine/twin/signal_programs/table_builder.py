"""Compiles signal programs into the tables of `NetworkModel`."""

from typing import Any

import numpy as np

from rightofway.engine.twin.signal_programs import detector_layout, records
from rightofway.engine.twin.signal_programs.approaches import Approaches
from rightofway.engine.twin.signal_programs.branches import assign_targets, is_green_state
from rightofway.engine.twin.signal_programs.detector_layout import DetectorLayout
from rightofway.engine.twin.signal_programs.nema_timing import create_ring_rows, is_type_170
from rightofway.engine.twin.signal_programs.records import to_ms
from rightofway.engine.twin.signal_programs.substitutes import create_off_program, make_executable
from rightofway.jit.records import create_table
from rightofway.scenario.config import parse_seconds
from rightofway.scenario.network import Network
from rightofway.scenario.signal_programs.program import ACTUATED, DELAY_BASED, STATIC, Program
from rightofway.scenario.signal_programs.ring_barrier import RingBarrier, parse_boolean

_RECORDS = {
    "signals": records.SIGNAL,
    "switches": records.SWITCH,
    "programs": records.PROGRAM,
    "phases": records.PHASE,
    "branches": records.BRANCH,
    "ring_phases": records.RING_PHASE,
    "detectors": records.DETECTOR,
}


class TableBuilder:
    """`programs[i]` is the source of row `i` of the table of programs, positioned at `read_s`."""

    def __init__(self, network: Network, read_s: float) -> None:
        self.programs: list[Program] = []
        self.rows: dict[str, list[dict[str, Any]]] = {name: [] for name in _RECORDS}
        self._approaches, self._read_s = Approaches(network), read_s
        self._aspects, self._references, self._head_count = bytearray(), list[int](), 0

    def add_signal(self, active: Program) -> None:
        """Add the `active` program of a signal, and each program that it later switches to."""
        first_program, switches = len(self.programs), self.rows["switches"]
        first_switch, first_head = len(switches), self._head_count
        indices = {_get_identity(active): self._add_program(make_executable(active))}
        for switch in active.switches:
            program = switch.program or create_off_program(self._approaches, active)
            if (identity := _get_identity(program)) not in indices:
                positioned = make_executable(program).seek_offset(self._read_s)
                indices[identity] = self._add_program(positioned)
            switches.append({"time_ms": to_ms(switch.time_s), "program": indices[identity]})
        self._head_count += len(active.phases[0].state)
        self.rows["signals"].append(
            {
                "first_head": first_head,
                "end_head": self._head_count,
                "first_program": first_program,
                "end_program": len(self.programs),
                "first_switch": first_switch,
                "end_switch": len(switches),
            }
        )

    def build_tables(self) -> dict[str, Any]:
        """The fields of `NetworkModel` that describe the programs."""
        return {name: create_table(dtype, self.rows[name]) for name, dtype in _RECORDS.items()} | {
            "phase_aspects": np.array(self._aspects, np.uint8),
            "detector_references": np.array(self._references, np.int32),
        }

    def _add_program(self, program: Program) -> int:
        parameters = dict(program.parameters)
        row: dict[str, Any] = {"kind": program.kind, "offset_ms": to_ms(program.offset_s)}
        ranges = {"phase": "phases", "ring_phase": "ring_phases", "detector": "detectors"}
        row |= {f"first_{name}": len(self.rows[key]) for name, key in ranges.items()}
        layout = detector_layout.create_empty_layout()
        if rings := program.ring_barrier:
            states = [phase.state for phase in rings.phases]
            layout = detector_layout.build_nema_layout(self._approaches, program, states)
            row["cycle_ms"], row["is_type_170"] = to_ms(rings.cycle_s), is_type_170(program)
            row["has_fixed_force_off"] = parse_boolean(parameters.get("fixForceOff", ""))
        elif program.kind == ACTUATED:
            layout = detector_layout.build_actuated_layout(self._approaches, program)
            row["detector_gap_s"] = float(parameters.get("detector-gap", 2.0))
            row["inactive_threshold_s"] = parse_seconds(parameters.get("inactive-threshold", "180"))
        elif program.kind == DELAY_BASED:
            layout = detector_layout.build_delay_based_layout(self._approaches, program)
            row["min_time_loss_s"] = float(parameters.get("minTimeloss", 1.0))
            row["extends_max"] = parse_boolean(parameters.get("extendMaxDur", ""))
        if rings:
            self._add_ring_phases(program, rings, layout)
        else:
            self._add_phases(program, layout)
        self.rows["detectors"] += layout.rows
        row |= {f"end_{name}": len(self.rows[key]) for name, key in ranges.items()}
        self.rows["programs"].append(row)
        self.programs.append(program)
        return len(self.programs) - 1

    def _add_phases(self, program: Program, layout: DetectorLayout) -> None:
        base, branches = len(self.rows["phases"]), self.rows["branches"]
        is_static = program.kind == STATIC
        for index, phase in enumerate(program.phases):
            successors, first_branch = program.get_successors(index), len(branches)
            if program.kind == ACTUATED and len(successors) > 1:
                for successor, targets in assign_targets(program, index).items():
                    detectors = [item for target in targets for item in layout.served[target]]
                    references = self._add_references("reference", detectors)
                    branches.append({"successor": base + successor} | references)
            self.rows["phases"].append(
                {
                    "min_ms": max(to_ms(phase.duration_s if is_static else phase.min_s), 1),
                    "max_ms": to_ms(phase.duration_s if is_static else phase.max_s),
                    "successor": base + successors[0],
                    "first_aspect": self._add_state(phase.state),
                    "first_branch": first_branch,
                    "end_branch": len(branches),
                    "is_green": is_green_state(phase.state),
                }
                | self._add_references("reference", layout.served[index])
                | self._add_references("unserved", layout.unserved[index])
            )

    def _add_ring_phases(
        self, program: Program, rings: RingBarrier, layout: DetectorLayout
    ) -> None:
        for row in create_ring_rows(program, rings, len(self.rows["ring_phases"])):
            row["first_aspect"] = self._add_state(rings.phases[row["phase"]].state)
            row |= self._add_references("reference", layout.served[row["phase"]])
            self.rows["ring_phases"].append(row)

    def _add_state(self, state: str) -> int:
        self._aspects += state.encode()
        return len(self._aspects) - len(state)

    def _add_references(self, name: str, detectors: list[int]) -> dict[str, int]:
        """`detectors` index the layout of the program that is being added."""
        first, base = len(self._references), len(self.rows["detectors"])
        self._references += [base + detector for detector in detectors]
        return {f"first_{name}": first, f"end_{name}": len(self._references)}


def _get_identity(program: Program) -> tuple[Any, ...]:
    return program.program_id, program.kind, program.ring_barrier or program.phases
