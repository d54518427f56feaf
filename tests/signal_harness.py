"""Runs the interlock on one signal, with no simulator."""

from itertools import groupby
from xml.etree.ElementTree import fromstring

import numpy as np

from rightofway.jit.decorators import jit_entry
from rightofway.scenario.signal_programs.program import parse_program
from rightofway.tasks.signals.safety.interlock import step_signal
from rightofway.tasks.signals.safety.max_wait import get_worst_wait_s
from rightofway.tasks.signals.timing.derivation import derive_rules
from rightofway.tasks.signals.timing.geometry import Geometry
from rightofway.tasks.signals.timing.rule_tables import build_rule_tables
from rightofway.tasks.signals.timing.signal_state import create_signal_state


def format_logic(*phases, kind="static", signal="c", program_id="city", parameters=()):
    """Each phase is (state, duration_s), and then optionally a dict of further attributes."""
    children = [f'<param key="{key}" value="{value}"/>' for key, value in dict(parameters).items()]
    for state, duration_s, *attributes in phases:
        extra = "".join(f' {key}="{value}"' for key, value in dict(*attributes).items())
        children.append(f'<phase state="{state}" duration="{duration_s}"{extra}/>')
    start = f'<tlLogic id="{signal}" type="{kind}" programID="{program_id}">'
    return f"{start}{''.join(children)}</tlLogic>"


def create_program(*phases, **options):
    return parse_program(fromstring(format_logic(*phases, **options)))


def create_geometry(foes=(), opposed_turns=(), crossing_lengths_m=(), widths_m=()):
    """`foes` may list a pair in one order, and need not repeat `opposed_turns`."""
    pairs = {*foes, *opposed_turns}
    pairs |= {(second, first) for first, second in pairs}
    return Geometry(pairs, set(opposed_turns), dict(crossing_lengths_m), dict(widths_m))


@jit_entry
def _run_steps(rules, signal_state, requests, queues, occupied, step_s, aspects):
    for step in range(len(requests)):
        for head in range(len(signal_state.heads)):
            signal_state.heads[head].has_queue = queues[step, head]
            signal_state.heads[head].occupied = occupied[step, head]
        step_signal(rules, signal_state, 0, requests[step], step * step_s)
        for head in range(len(signal_state.heads)):
            aspects[step, head] = signal_state.aspects[head]


class InterlockHarness:
    """Starts from `program.state`, which the program's `phase` or `state_override` determines."""

    def __init__(self, program, geometry):
        self.program, self.rules = program, derive_rules(program, geometry)
        self._rules = {program.signal: self.rules}
        self._tables = build_rule_tables([program], self._rules, {program.signal: geometry})
        self.worst_wait_s = get_worst_wait_s(self._tables, 0)

    def run(self, requests, step_s=1.0, queues=False, occupied=False):
        """Return the state at each step. `queues` and `occupied` broadcast to [step, head]."""
        aspects = np.zeros((len(requests), len(self._tables.heads)), np.uint8)
        detections = (np.full(aspects.shape, values, bool) for values in (queues, occupied))
        signal_state = create_signal_state(self._tables, [self.program], self._rules, 0.0)
        _run_steps(
            self._tables, signal_state, np.array(requests, int), *detections, float(step_s), aspects
        )
        return [row.tobytes().decode() for row in aspects]


def count_runs(states, step_s=1.0):
    """Return (state, seconds) for each run of equal states."""
    return [(state, round(len(list(run)) * step_s, 3)) for state, run in groupby(states)]
