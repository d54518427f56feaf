"""Lists the features of a scenario's signal programs that the twin does not model."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from xml.etree.ElementTree import Element

from rightofway.scenario.signal_programs.program import (
    ACTUATED,
    DELAY_BASED,
    NEMA,
    NO_DETECTOR,
    STATIC,
    Program,
)
from rightofway.scenario.xml import iter_elements

# The other tags are listed so that the parser discards them as it streams.
_TAGS = {"tlLogic", "edge", "junction", "connection", "vehicle", "trip"}
_RULE_TAGS = {"condition", "assignment", "function"}
_RULE_ATTRIBUTES = {"earlyTarget", "finalTarget", "earliestEnd", "latestEnd"}


def find_program_approximations(
    active_programs: list[Program], lane_ids: Iterable[str], files: Iterable[Path]
) -> set[str]:
    """Return clauses that complete "In the twin, ...". `files` may define the programs."""
    switches = [switch for program in active_programs for switch in program.switches]
    programs = {
        (program.signal, program.program_id): program
        for program in (*active_programs, *(switch.program for switch in switches))
        if program and program.kind != STATIC
    }
    lanes = set(lane_ids)
    notes = {note for program in programs.values() for note in _iter_notes(program, lanes)}
    if not all(switch.is_immediate for switch in switches):
        notes.add("time-of-day plans switch at once, without the GSP or stretch procedure")
    if any(program.kind == ACTUATED for program in programs.values()) and any(
        element.tag == "tlLogic"
        and (element.get("id"), element.get("programID", "<unknown>")) in programs
        and _has_switching_rules(element)
        for file in files
        for element in iter_elements(file, _TAGS)
    ):
        notes.add("actuated programs ignore custom switching rules, earliestEnd and latestEnd")
    return notes


def _iter_notes(program: Program, lanes: set[str]) -> Iterator[str]:
    if program.kind == NEMA and program.ring_barrier is None:
        yield "NEMA programs whose rings cannot be modelled serve one phase at a time"
    elif program.kind not in (ACTUATED, DELAY_BASED, NEMA):
        yield "self-organising signal programs run as gap-actuated ones"
    for key, value in program.parameters:
        if key in lanes and value != NO_DETECTOR:
            yield "the custom detectors of signal programs lie at SUMO's default positions"
        elif key == "vTypes" and value:
            yield "the detectors of signal programs detect all vehicle types"
        elif key.startswith(("linkMinDur:", "linkMaxDur:")):
            yield "actuated programs ignore linkMinDur and linkMaxDur"


def _has_switching_rules(logic: Element) -> bool:
    return any(child.tag in _RULE_TAGS or _RULE_ATTRIBUTES & child.attrib.keys() for child in logic)
