"""The `actuated` baseline: SUMO's gap-actuated logic on the phases of each static program."""

import math
from itertools import groupby
from typing import Any

import numpy as np

from rightofway.scenario.network import Network
from rightofway.scenario.signal_programs.program import ACTUATED, STATIC, Program
from rightofway.scenario.signal_programs.reader import PROGRAM_ID_PREFIX, create_claim
from rightofway.tasks.signals.baselines.adaptive import MAX_GREEN_S
from rightofway.tasks.signals.timing.derivation import derive_rules
from rightofway.tasks.signals.timing.geometry import Geometry, find_geometries
from rightofway.tasks.signals.timing.rules import (
    MIN_GREEN_S,
    NOT_GREEN,
    SignalRules,
    UncontrollableError,
    get_state_levels,
)


def make_actuated(
    network: Network, programs: list[Program], signal_ids: list[str] | None, step_s: float
) -> list[Program]:
    """Return `programs`, with the static ones of `signal_ids` (None: all) made actuated.

    A program that is already adaptive is the city's own logic, and stays as it is.
    """
    geometries = find_geometries(network)
    return [
        _make_program_actuated(program, geometries[program.signal], step_s)
        if program.kind == STATIC and (signal_ids is None or program.signal in signal_ids)
        else program
        for program in programs
    ]


def install_actuated(sumo: Any, program: Program) -> None:
    """Make SUMO run `program`, a result of `make_actuated`, from the signal's current phase."""
    traffic_lights = sumo.trafficlight
    phases = [
        traffic_lights.Phase(phase.duration_s, phase.state, phase.min_s, phase.max_s, phase.next)
        for phase in program.phases
    ]
    program_id = f"{PROGRAM_ID_PREFIX}actuated-{program.program_id}"
    phase_index = traffic_lights.getPhase(program.signal)
    claim = create_claim(sumo, program.program_id)
    if any(
        logic.programID == program_id
        for logic in traffic_lights.getAllProgramLogics(program.signal)
    ):
        traffic_lights.setProgram(program.signal, program_id)
        traffic_lights.setPhase(program.signal, phase_index)
    else:
        logic = traffic_lights.Logic(program_id, ACTUATED, phase_index, phases)
        traffic_lights.setProgramLogic(program.signal, logic)
    for key, value in claim.items():
        traffic_lights.setParameter(program.signal, key, value)


def _make_program_actuated(program: Program, geometry: Geometry, step_s: float) -> Program:
    """Stages and placeholder reds vary, over a stated range or MIN_GREEN_S to MAX_GREEN_S."""
    try:
        rules = derive_rules(program._replace(switches=()), geometry)
    except UncontrollableError:
        return program
    # SUMO rounds each change to a step, which would cut a clearance that is given in tenths.
    durations_s = [
        math.ceil(round(phase.duration_s / step_s, 6)) * step_s for phase in program.phases
    ]
    phases = [
        phase._replace(duration_s=seconds, min_s=seconds, max_s=seconds, next=phase.next[:1])
        for phase, seconds in zip(program.phases, durations_s, strict=True)
    ]
    for index, phase in enumerate(program.phases):
        if phase.state not in rules.stages and phase.duration_s <= rules.wait_limit_s:
            continue
        if phase.is_min_stated:
            min_s, max_s = phase.min_s, max(phase.max_s, phase.min_s)
        elif phase.duration_s > MIN_GREEN_S:
            min_s, max_s = MIN_GREEN_S, max(MAX_GREEN_S, phase.duration_s)
        else:
            continue
        phases[index] = phases[index]._replace(min_s=min_s, max_s=max_s)
    actuated = program._replace(kind=ACTUATED, phases=tuple(phases))
    limits = zip(
        _find_extensions_s(actuated, rules), _limit_max_greens_s(actuated, rules), strict=True
    )
    for index, (extension_s, max_s) in enumerate(limits):
        min_s = phases[index].min_s + extension_s
        phases[index] = phases[index]._replace(min_s=min_s, max_s=max(max_s, min_s))
    return actuated._replace(phases=tuple(phases))


def _limit_max_greens_s(program: Program, rules: SignalRules) -> list[float]:
    """By phase: its `max_s`, cut towards its duration until no red outlasts the longest wait."""
    order = program.find_recurrent_phases()
    is_red = get_state_levels([phase.state for phase in program.phases]) == NOT_GREEN
    max_s = np.array([phase.max_s for phase in program.phases])
    is_placeholder = program.cycle_s > rules.wait_limit_s  # its own durations are too long
    base_s = np.minimum(
        max_s, [phase.min_s if is_placeholder else phase.duration_s for phase in program.phases]
    )
    if is_placeholder:
        max_s = np.minimum(max_s, np.maximum(base_s, MAX_GREEN_S))
    for column in is_red.T[~is_red[order].all(0)]:
        for is_red_run, indices in groupby(order * 2, column.__getitem__):
            run = list(indices)
            excess_s, spare_s = max_s[run].sum() - rules.wait_limit_s, (max_s - base_s)[run]
            if is_red_run and excess_s > 0 and spare_s.any():
                max_s[run] = base_s[run] + np.floor(spare_s * max(1 - excess_s / spare_s.sum(), 0))
    return max_s.tolist()


def _find_extensions_s(program: Program, rules: SignalRules) -> list[float]:
    """By phase: how much its `min_s` must grow to keep the minimum greens, intergreens and leads.

    It simulates the cycle at its minimums, and adds each shortfall to the latest shortened phase.
    """
    order = program.find_recurrent_phases()
    levels = get_state_levels([phase.state for phase in program.phases])
    extensions_s, heads = [0.0] * len(levels), np.arange(levels.shape[1])
    since_start_s, since_end_s = np.full((2, len(heads)), np.inf)
    ended_levels, latest = np.full(len(heads), NOT_GREEN), order[0]
    for index, following in zip(order * 3, (order[1:] + order[:1]) * 3, strict=True):
        phase, before, after = program.phases[index], levels[index], levels[following]
        latest = index if phase.min_s < phase.duration_s else latest
        ends = (before > NOT_GREEN) & (after == NOT_GREEN)
        starts = (before == NOT_GREEN) & (after > NOT_GREEN)
        required_s = max(
            (rules.min_green_s[heads, before] - since_start_s)[ends].max(initial=0.0),
            (rules.lead_s - since_start_s[:, None])[before > NOT_GREEN][:, starts].max(initial=0.0),
            (rules.intergreen_s[heads, ended_levels] - since_end_s[:, None])[:, after > before].max(
                initial=0.0
            ),
        )
        shown_s = phase.min_s + extensions_s[index]
        max_extension_s = program.phases[latest].duration_s - program.phases[latest].min_s
        shortfall_s = max(min(required_s - shown_s, max_extension_s - extensions_s[latest]), 0.0)
        extensions_s[latest] += float(shortfall_s)
        since_start_s = np.where(starts, 0.0, since_start_s + shown_s + shortfall_s)
        since_end_s = np.where(ends, 0.0, since_end_s + shown_s + shortfall_s)
        ended_levels = np.where(ends, before, ended_levels)
    return extensions_s
