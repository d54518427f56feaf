"""Derives the `RING_PHASE` rows of a NEMA program, and its initial phases."""

from itertools import product
from typing import Any

from rightofway.engine.twin.signal_programs.records import (
    GREEN,
    GREEN_REST,
    MS_PER_SECOND,
    to_ms,
)
from rightofway.jit.records import NONE, Row, Table
from rightofway.scenario.signal_programs.program import Program
from rightofway.scenario.signal_programs.ring_barrier import (
    MAX_RECALL,
    NO_RECALL,
    RingBarrier,
    parse_numbers,
)

_ASPECT_PRECEDENCE = "rsOugG"


def is_type_170(program: Program) -> bool:
    return "170" in dict(program.parameters).get("controllerType", "TS2")


def create_ring_rows(program: Program, rings: RingBarrier, base: int) -> list[dict[str, Any]]:
    """The rows of ring 1 and then of ring 2, indexed from `base`.

    Each has its `ring` and its `phase`, an index into `rings.phases`, besides the record's fields.
    """
    parameters = dict(program.parameters)
    main = parse_numbers(parameters.get("coordinatePhases", parameters.get("barrier2Phases", "")))
    at_barrier = main + parse_numbers(parameters.get("barrierPhases", ""))
    latching = parse_numbers(parameters.get("latchingDetectors", ""))
    has_recalls = any(phase.recall != NO_RECALL for phase in rings.phases)
    rows: list[dict[str, Any]] = []
    for ring, sides in enumerate(rings.rings):
        order = [(side, index) for side, indices in enumerate(sides) for index in indices]
        phases, first = [rings.phases[index] for _, index in order], base + len(rows)
        recalled = [phase.number for phase in phases if phase.recall != NO_RECALL]
        dual_entries = [
            first
            + max(
                (slot for slot in range(len(order)) if order[slot][0] == side),
                key=lambda slot: (phases[slot].number in at_barrier, slot),
            )
            for side in range(2)
        ]
        for slot, ((side, index), phase) in enumerate(zip(order, phases, strict=True)):
            rows.append(
                {
                    "ring": ring,
                    "phase": index,
                    "number": phase.number,
                    "min_ms": to_ms(phase.min_green_s),
                    "max_ms": to_ms(phase.max_green_s),
                    "extension_ms": to_ms(phase.extension_s),
                    "yellow_ms": to_ms(phase.yellow_s),
                    "red_ms": to_ms(phase.red_s),
                    "successor": first + (slot + 1) % len(order),
                    "predecessor": first + (slot - 1) % len(order),
                    "side": side,
                    "near_dual_entry": dual_entries[side],
                    "far_dual_entry": dual_entries[1 - side],
                    "recall": phase.recall,
                    "is_at_barrier": phase.number in at_barrier,
                    "is_coordinated": rings.cycle_s > 0 and phase.number in main,
                    "rests_in_green": recalled == [phase.number] or not has_recalls,
                    "latches_calls": phase.number in latching,
                    "extended_phase": NONE,
                    "extending_phase": NONE,
                }
            )
    _set_cross_phases(rows, parameters, base)
    if rings.cycle_s > 0:
        _set_force_offs(rows, to_ms(rings.cycle_s), is_type_170(program))
    return rows


def _set_cross_phases(rows: list[dict[str, Any]], parameters: dict[str, str], base: int) -> None:
    """`crossPhaseSwitching:2` = 5 lets the detectors of phase 5 extend phase 2."""
    numbers = [row["number"] for row in rows]
    for extended in numbers:
        extending = int(parameters.get(f"crossPhaseSwitching:{extended}", 0))
        for row in rows if extending in numbers else ():
            if row["number"] in (extended, extending):
                row["extended_phase"] = base + numbers.index(extended)
                row["extending_phase"] = base + numbers.index(extending)


def _set_force_offs(rows: list[dict[str, Any]], cycle_ms: int, is_170: bool) -> None:
    """Cycle time 0 is the end of the first coordinated split (170), or a coordinated start (TS2).

    For TS2, SUMO takes the start that is earliest once the force-offs are relative to that end.
    Under lead-lag phasing this can be the start of the lagging phase, and a force-off can then
    exceed `cycle_ms`, which affects when a resting phase restarts.
    """
    elapsed_ms, split_ends_ms = [0, 0], []
    for row in rows:
        row["force_off_ms"] = elapsed_ms[row["ring"]] + row["max_ms"]
        elapsed_ms[row["ring"]] = row["force_off_ms"] + row["yellow_ms"] + row["red_ms"]
        if row["is_coordinated"]:
            split_ends_ms.append(elapsed_ms[row["ring"]])
    for row in rows:
        row["force_off_ms"] = (row["force_off_ms"] - min(split_ends_ms, default=0)) % cycle_ms
    if is_170:
        return
    starts_ms = [row["force_off_ms"] - row["max_ms"] for row in rows if row["is_coordinated"]]
    for row in rows:
        force_off_ms = row["force_off_ms"] - min(starts_ms, default=0)
        row["force_off_ms"] = force_off_ms + cycle_ms * (force_off_ms < 0)


def find_shown_phases(
    rings: RingBarrier, rows: list[dict[str, Any]], state: str
) -> tuple[int, int] | None:
    """The indices into `rows` of the two concurrent phases whose greens make up `state`."""
    for first, second in product(range(len(rows)), repeat=2):
        if (
            rows[first]["ring"] < rows[second]["ring"]
            and rows[first]["side"] == rows[second]["side"]
        ):
            states = (rings.phases[rows[index]["phase"]].state for index in (first, second))
            if merge_green_states(*states) == state:
                return first, second
    return None


def find_scheduled_phases(rows: list[dict[str, Any]], program: Row, now_ms: int) -> tuple[int, int]:
    """The concurrent phases with the next force-offs, or in free operation the first ones."""
    cycle_ms = int(program["cycle_ms"])
    rings = [[index for index, row in enumerate(rows) if row["ring"] == ring] for ring in range(2)]
    for time_ms in range(now_ms, now_ms + cycle_ms, MS_PER_SECOND):
        cycle_time_ms = time_ms - int(program["offset_ms"])
        first, second = (
            min(ring, key=lambda index: (rows[index]["force_off_ms"] - cycle_time_ms) % cycle_ms)
            for ring in rings
        )
        if rows[first]["side"] == rows[second]["side"]:
            return first, second
    return rings[0][0], rings[1][0]


def merge_green_states(first: str, second: str) -> str:
    """The state while two phases are green together."""
    return "".join(
        max("r", *aspects, key=_ASPECT_PRECEDENCE.find)
        for aspects in zip(first, second, strict=True)
    )


def init_green(states: Table, phases: Table, index: int, program: Row, now_ms: int) -> None:
    """Set `states[index]` to a green that starts at `now_ms`."""
    phase, state = phases[index], states[index]
    state["started_ms"], state["green_ms"], state["interval"] = now_ms, phase["min_ms"], GREEN
    if program["cycle_ms"]:
        force_off_ms = (phase["force_off_ms"] + program["offset_ms"] - now_ms) % program["cycle_ms"]
        if phase["is_coordinated"]:
            state["green_ms"] = force_off_ms
        elif program["has_fixed_force_off"] or force_off_ms < phase["max_ms"]:
            state["max_ms"] = force_off_ms
    elif phase["rests_in_green"]:
        state["interval"], state["rest_timer_ms"] = GREEN_REST, phase["max_ms"]
    if phase["recall"] == MAX_RECALL and not phase["is_coordinated"]:
        state["green_ms"] = state["max_ms"]
