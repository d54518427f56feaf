"""Derives a signal's rules from its active program and those that it will switch to."""

from dataclasses import replace

from rightofway.scenario.signal_programs.program import ACTUATED, DELAY_BASED, STATIC, Program
from rightofway.tasks.signals.timing.geometry import Geometry
from rightofway.tasks.signals.timing.ring_barrier import derive_ring_barrier_rules
from rightofway.tasks.signals.timing.rules import NOT_GREEN, SignalRules, UncontrollableError
from rightofway.tasks.signals.timing.staged_rules import derive_staged_rules

MAX_STAGES = 60
_STAGED_KINDS = STATIC, ACTUATED, DELAY_BASED


def derive_rules(program: Program, geometry: Geometry) -> SignalRules:
    """Derive rules that satisfy `program` and each program in its `switches`.

    Raises:
        UncontrollableError: The signal must keep its program; the message is the reason.
    """
    rules = _derive_program_rules(program, geometry)
    for later, is_immediate in dict.fromkeys(switch[1:] for switch in program.switches):
        try:
            is_staged = later is not None and later.kind in _STAGED_KINDS and is_immediate
            later_rules = _derive_program_rules(later, geometry) if later and is_staged else None
        except UncontrollableError:
            later_rules = None
        if not later_rules or set(later_rules.stages) != set(rules.stages):
            raise UncontrollableError(
                "by the time of day it changes to other stages or to NEMA, or changes gradually"
            )
        rules = rules.combine_with(later_rules)
    by_level = {
        name: getattr(rules, name).copy() for name in ("min_green_s", "yellow_s", "intergreen_s")
    }
    for values in by_level.values():
        values[:, NOT_GREEN] = values.max(1)
    return replace(rules, **by_level)


def _derive_program_rules(program: Program, geometry: Geometry) -> SignalRules:
    if program.model_error:
        raise UncontrollableError(program.model_error)
    if len(program.phases) < 2:
        raise UncontrollableError("it is switched off, or never changes")
    if program.ring_barrier:
        rules = derive_ring_barrier_rules(program.ring_barrier, geometry)
    elif program.kind in _STAGED_KINDS:
        rules = derive_staged_rules(program, geometry)
    else:
        raise UncontrollableError("its kind of program does not list its yellows and clearances")
    if len(rules.stages) > MAX_STAGES:
        raise UncontrollableError(f"its program has more than {MAX_STAGES} stages")
    return rules
