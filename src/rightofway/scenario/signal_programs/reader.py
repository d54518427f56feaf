"""Reads the signal programs of a running SUMO: the active ones, and those due by time of day."""

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

from rightofway.scenario.additionals import get_additional_files
from rightofway.scenario.config import MAX_SECONDS, parse_seconds
from rightofway.scenario.signal_programs.program import (
    NEMA,
    RAILWAY,
    STATIC,
    Phase,
    Program,
    ProgramSwitch,
    parse_program,
)
from rightofway.scenario.xml import find_included_files, iter_elements

# The programs that `attach` installs. Each holds a claim in its parameters.
ONLINE_PROGRAM_ID = "online"  # SUMO's own name for a state that is set directly
PROGRAM_ID_PREFIX = "rightofway-"
_ORIGINAL_PROGRAM_KEY, _CLAIM_TIME_KEY = "rightofway.program", "rightofway.since"

# The other tags are listed so that the parser discards them as it streams.
_TAGS = {"tlLogic", "WAUT", "wautJunction", "edge", "junction", "connection", "vehicle", "trip"}


class _Schedule(NamedTuple):
    """A WAUT. `switches` are (time_s, program_id), and repeat if `period_s` is positive."""

    period_s: float
    switches: list[tuple[float, str]]
    is_immediate: bool = True

    def iter_switches(self, begin_s: float, end_s: float) -> Iterator[tuple[float, str]]:
        """Yield the switches in [`begin_s`, `end_s`), in no particular order."""
        for time_s, program_id in self.switches:
            first_s = begin_s + (time_s - begin_s) % self.period_s if self.period_s > 0 else time_s
            for repeat_s in count(first_s, self.period_s) if self.period_s > 0 else [time_s]:
                if not begin_s <= repeat_s < end_s:
                    break
                yield repeat_s, program_id


class _Definitions(NamedTuple):
    """The programs and schedules in the network and additional files, by signal."""

    programs: dict[str, dict[str, Program]]  # by program id, in load order
    schedules: dict[str, list[_Schedule]]


def read_programs(sumo: Any) -> list[Program]:
    """Return each road signal's original program. `sumo` is libsumo or a TraCI connection.

    For a signal that `attach` has claimed, that is the program which would be active without it.
    """
    signal_api, now_s = sumo.trafficlight, sumo.simulation.getTime()
    end_s = sumo.simulation.getEndTime()
    end_s = end_s if end_s >= 0 else now_s + MAX_SECONDS
    definitions, programs = _load_definitions(sumo), []
    for signal in signal_api.getIDList():
        defined = definitions.programs.get(signal, {})
        schedules = definitions.schedules.get(signal, [])
        loaded = {
            logic.programID: _merge_logic(signal, logic, defined.get(logic.programID))
            for logic in signal_api.getAllProgramLogics(signal)
        }
        original_id = get_home_program_id(sumo, signal)
        program = loaded.get(original_id)
        if program is None or program.kind in RAILWAY:
            continue
        if program.kind != NEMA and original_id == signal_api.getProgram(signal):
            program = program._replace(remaining_s=signal_api.getNextSwitch(signal) - now_s)
        else:
            program = program._replace(state_override=signal_api.getRedYellowGreenState(signal))
            if program.kind == STATIC:  # it advances while inactive; SUMO reports only its phase
                program = program.seek_offset(now_s)
        switches = [
            ProgramSwitch(time_s, loaded.get(program_id), schedule.is_immediate)
            for schedule in schedules
            for time_s, program_id in schedule.iter_switches(now_s, end_s)
        ]
        programs.append(
            program._replace(switches=tuple(sorted(switches, key=lambda item: item.time_s)))
        )
    return programs


def create_claim(sumo: Any, program_id: str) -> dict[str, str]:
    """Return the parameters that mark a program as replacing `program_id` from now on."""
    return {_ORIGINAL_PROGRAM_KEY: program_id, _CLAIM_TIME_KEY: repr(sumo.simulation.getTime())}


def is_claimed(sumo: Any, signal: str) -> bool:
    """Whether the active program of `signal` is one that `attach` installed."""
    signal_api = sumo.trafficlight
    is_installed = signal_api.getProgram(signal).startswith((ONLINE_PROGRAM_ID, PROGRAM_ID_PREFIX))
    return is_installed and bool(signal_api.getParameter(signal, _ORIGINAL_PROGRAM_KEY))


def get_home_program_id(sumo: Any, signal: str) -> str:
    """Return the id of the program that `signal` would run if `attach` had not claimed it."""
    signal_api = sumo.trafficlight
    if not is_claimed(sumo, signal):
        return signal_api.getProgram(signal)
    now_s = sumo.simulation.getTime()
    claim_s = float(signal_api.getParameter(signal, _CLAIM_TIME_KEY))
    missed = [
        switch
        for schedule in _load_definitions(sumo).schedules.get(signal, ())
        for switch in schedule.iter_switches(claim_s if claim_s <= now_s else 0.0, now_s)
    ]
    return max(missed)[1] if missed else signal_api.getParameter(signal, _ORIGINAL_PROGRAM_KEY)


def _merge_logic(signal: str, logic: Any, defined: Program | None) -> Program:
    """Combine SUMO's `logic` with what only its file states, unless TraCI has since changed it."""
    if defined and defined.kind == NEMA:
        return defined
    phases = [
        Phase(
            phase.state,
            phase.duration,
            phase.minDur if phase.minDur > 0 else phase.duration,
            phase.maxDur if phase.maxDur > 0 else phase.duration,
            tuple(index for index in phase.next if index >= 0),
            is_min_stated=phase.minDur > 0 and not phase.minDur == phase.maxDur == phase.duration,
        )
        for phase in logic.phases
    ]
    if defined and [phase[:2] for phase in defined.phases] == [phase[:2] for phase in phases]:
        phases = [
            phase._replace(min_s=stated.min_s, is_min_stated=True)
            if stated.is_min_stated
            else phase
            for phase, stated in zip(phases, defined.phases, strict=True)
        ]
    return Program(
        signal,
        logic.type,
        tuple(phases),
        logic.currentPhaseIndex,
        program_id=logic.programID,
        offset_s=defined.offset_s if defined else 0.0,
        parameters=tuple(sorted(dict(logic.subParameter).items())),
        model_error="its NEMA timings are in no file" if logic.type == NEMA else "",
    )


def _load_definitions(sumo: Any) -> _Definitions:
    additionals = get_additional_files(sumo)
    files = [*map(Path, sumo.simulation.getOption("net-file").split(",")), *additionals]
    stats = (file.stat() for file in (*files, *find_included_files(additionals)))
    versions = tuple((stat.st_mtime_ns, stat.st_size) for stat in stats)
    begin_s = parse_seconds(sumo.simulation.getOption("begin"))
    return _parse_definitions(tuple(files), begin_s, versions)


@lru_cache(1)
def _parse_definitions(
    files: tuple[Path, ...], begin_s: float, versions: tuple[Any, ...]
) -> _Definitions:
    """`versions` only invalidates the cache when a file changes."""
    definitions, wauts = _Definitions(defaultdict(dict), defaultdict(list)), {}
    for item in (item for file in files for item in iter_elements(file, _TAGS)):
        if item.tag == "tlLogic":
            program = parse_program(item, begin_s)
            programs = definitions.programs[program.signal]
            if program.phases:
                programs[program.program_id] = program
            elif base := programs.get(program.program_id):  # with no phases, it amends a program
                programs[program.program_id] = base._replace(offset_s=program.offset_s)
        elif item.tag == "WAUT":
            wauts[item.get("id")] = _parse_schedule(item)
        elif item.tag == "wautJunction":
            is_immediate = item.get("procedure", "").lower() not in ("gsp", "stretch")
            schedule = wauts[item.get("wautID")]._replace(is_immediate=is_immediate)
            definitions.schedules[item.attrib["junctionID"]].append(schedule)
    return definitions


def _parse_schedule(waut: Element) -> _Schedule:
    reference_s, period_s = (parse_seconds(waut.get(key, "0")) for key in ("refTime", "period"))
    switches = [
        (reference_s + parse_seconds(switch.attrib["time"]), switch.attrib["to"])
        for switch in waut.iter("wautSwitch")
    ]
    return _Schedule(period_s, switches)
