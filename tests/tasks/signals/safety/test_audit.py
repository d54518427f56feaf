"""Each rule of the audit, broken on purpose. No SUMO runs here."""

import ast
from pathlib import Path
from xml.etree.ElementTree import fromstring

import pytest

from rightofway.tasks.base import faults
from rightofway.tasks.base.faults import MAX_EVENTS_PER_KIND, FaultEvent, FaultLog
from rightofway.tasks.signals.safety import audit
from rightofway.tasks.signals.safety.audit import Geometry, SignalMonitor, derive_rules

# The links are a left turn, its opposing through, a side street and a crossing.
GEOMETRY = Geometry(
    foes={(0, 1), (0, 2), (1, 2), (3, 0), (3, 2)},
    opposed_turns={(0, 1)},
    crossed_links={(3, 0)},
    crossings={3},
)
TWO_STAGES = "gGrr 20, yyrr 4, rrrr 2, rrur 1, rrGr 20, rryr 3, rrrr 2"
LEADING_LEFT = "Grrr 9, yrrr 4, rrrr 2, gGrr 20, yyrr 3, rrrr 1, rrGr 20, rryr 3, rrrr 1"
LAGGING_LEFT = "gGrr 20, gyrr 3, Grrr 9, yrrr 3, rrGr 20, rryr 3"
YELLOW_TO_PERMITTED = "Grrr 9, yrrr 3, gGrr 20, yyrr 4, rrGr 20, rryr 3"
STATED_MINIMUM = "gGrr 20 minDur=15, yyrr 3, Grrr 9 minDur=8, yrrr 3, rrGr 3, rryr 3"
WALK_LEAD = "rrrG 7, gGrG 20, gGrr 10, yyrr 3, rrGr 20, rryr 3"
STAGGERED = "Grrr 9, yrrr 3, rGrr 2, rGGr 20, ryyr 3"
BRANCHING = (
    "gGrr 30 minDur=8 next=2;5, rrGr 30 minDur=8 next=4, yyrr 4, rrrr 2 next=1, "
    "rryr 3 next=0, gyrr 3, Grrr 9, yrrr 5 next=1, yyrr 1 next=1"
)
NEMA_PHASES = (
    "Grrr 99 name=1 minDur=4 yellow=3 red=1, rGrr 99 name=2 minDur=15 yellow=4 red=2, "
    "grrr 99 name=6 minDur=12 yellow=4 red=2, rrGr 99 name=3 minDur=6 yellow=3 red=2, "
    "rrrG 99 name=4 minDur=6 yellow=3 red=2"
)
NEMA_RINGS = {
    "ring1": "1,2,3,4",
    "ring2": "0,6,3,4",
    "barrierPhases": "4,4",
    "barrier2Phases": "2,6",
}


def create_rules(phases, program_type="static", parameters=None, start_index=0):
    """Each of `phases` is a state, a duration and attributes, with `;` for a space."""
    children = [
        f'<param key="{key}" value="{value}"/>' for key, value in (parameters or {}).items()
    ]
    for state, duration_s, *options in map(str.split, phases.split(",")):
        attributes = " ".join('{}="{}"'.format(*item.split("=")) for item in options)
        children.append(f'<phase state="{state}" duration="{duration_s}" {attributes}/>')
    text = f'<tlLogic type="{program_type}">{"".join(children)}</tlLogic>'.replace(";", " ")
    return derive_rules(fromstring(text), GEOMETRY, start_index)


def run_sequence(monitor, sequence, time_s=0.0, **options):
    events = []
    for state, duration_s, *_ in map(str.split, sequence.split(",")):
        events += monitor.check_state(state, time_s, **options)
        time_s += float(duration_s)
    return events


def find_kinds(rules, sequence, **options):
    events = run_sequence(SignalMonitor("C", rules, 1.0), sequence, **options)
    return {event.kind for event in events}


@pytest.mark.parametrize(
    "program",
    [TWO_STAGES, LEADING_LEFT, LAGGING_LEFT, YELLOW_TO_PERMITTED, STATED_MINIMUM, WALK_LEAD],
)
def test_a_program_has_no_fault_against_itself(program):
    assert find_kinds(create_rules(program), ",".join([program] * 3)) == set()


@pytest.mark.parametrize(
    ("program", "sequence", "expected"),
    [
        (TWO_STAGES, "gGrr 9, gGur 1, gGGr 9", "conflicting greens"),
        (LEADING_LEFT, "gGrr 9, GGrr 9", "conflicting greens"),
        (WALK_LEAD.replace("gGrG", "grrG"), "rrrG 9, rGrG 9", "conflicting greens"),
        (TWO_STAGES, "gGrr 9, gGor 9", "aspect not in the program"),
        (TWO_STAGES, "grrr 9, Grrr 9", "aspect not in the program"),
        ("GGrr 9, Gyrr 3, Grrr 9", "Grrr 9, yrrr 9", "aspect not in the program"),
        (TWO_STAGES, "rrrr 9, gGrr 4, yyrr 4", "short green"),
        (STATED_MINIMUM, "rrrr 9, gGrr 14, yyrr 3", "short green"),
        (STATED_MINIMUM, "rrrr 9, grrr 30, Grrr 7, yrrr 3", "short green"),
        (STATED_MINIMUM, "rrrr 9, rrGr 2, rryr 3", "short green"),
        (TWO_STAGES, "gGrr 9, yyrr 3, rrrr 9", "short yellow"),
        (TWO_STAGES, "gGrr 9, rrrr 9", "short yellow"),
        (LEADING_LEFT, "Grrr 9, yrrr 3, rrrr 9", "short yellow"),
        (YELLOW_TO_PERMITTED, "Grrr 9, yrrr 2, grrr 9", "short yellow"),
        (YELLOW_TO_PERMITTED, "Grrr 9, yrrr 3, rrrr 9", "short yellow"),
        (TWO_STAGES, "rrrr 9, rrGr 9", "short red-amber"),
        (TWO_STAGES, "rrrr 9, rrur 1, rrrr 9, rrGr 9", "short red-amber"),
        (TWO_STAGES, "gGrr 9, yyrr 4, rrrr 1, rrur 1, rrGr 9", "short clearance"),
        (LEADING_LEFT, "Grrr 9, yrrr 4, gGrr 9", "short clearance"),
        (STAGGERED, "Grrr 9, yrrr 3, rGGr 9", "short clearance"),
        (WALK_LEAD, "gGrG 9, gGrr 9, yyrr 3, rrGr 9", "short clearance"),
        (TWO_STAGES, "gGrr 9, yGrr 4", "yellow trap"),
        (LEADING_LEFT, "Grrr 9, grrr 9", "protected green ends without yellow"),
        (WALK_LEAD, "rrrr 9, rrrG 6, gGrG 9", "short pedestrian lead"),
        (WALK_LEAD, "gGrr 9, gGrG 9", "short pedestrian lead"),
    ],
)
def test_a_broken_rule_is_a_fault_of_its_kind(program, sequence, expected):
    assert find_kinds(create_rules(program), sequence) == {expected}


@pytest.mark.parametrize(
    ("program", "sequence"),
    [
        (TWO_STAGES, "gGrr 1, yyrr 4, rrrr 9, gGrr 5, yyrr 4"),  # the first green began earlier
        (TWO_STAGES, "yyrr 1, rrrr 1, rrur 1, rrGr 9"),
        (LEADING_LEFT, "gGrr 9, yyrr 3, rrrr 9"),  # the permitted green's own yellow
        (LAGGING_LEFT, "rrGr 9, rryr 3, Grrr 9"),
        ("rGrG 9, ryrG 3, rrrG 9", "rGrG 9, rGrr 9"),
        (WALK_LEAD, "rrrr 9, gGrr 9"),  # nobody called the crossing
        (WALK_LEAD.replace("rrrG 7", "rrrG 11"), "rrrr 9, gGrG 9"),  # a stage, not a lead
        ("gGrr 9, yGrr 3, rGrr 9, ryrr 3", "gGrr 9, yGrr 3"),
        ("Grrr 9, grrr 3, gGrr 9, yyrr 3", "Grrr 9, grrr 3"),
    ],
)
def test_a_legal_sequence_has_no_fault(program, sequence):
    assert find_kinds(create_rules(program), sequence) == set()


def test_a_fault_has_its_signal_time_and_detail():
    monitor = SignalMonitor("C", create_rules(TWO_STAGES), 1.0)
    assert run_sequence(monitor, "rrGr 9, rryr 2, rrrr 9", time_s=100) == [
        FaultEvent("short yellow", "C", 111, "link 2 had 2 of 3 s; rryr to rrrr")
    ]


def test_every_branch_of_next_counts_and_an_unreachable_phase_does_not():
    rules = create_rules(BRANCHING, "actuated")
    assert not find_kinds(rules, "rrrr 1, gGrr 8, gyrr 3, Grrr 9, yrrr 5, rrGr 8, rryr 3")
    assert find_kinds(rules, "gGrr 8, yyrr 1, rrrr 9") == {"short yellow"}


def test_a_static_program_takes_only_the_first_branch():
    assert find_kinds(create_rules(BRANCHING), "grrr 9, Grrr 9") == {"aspect not in the program"}


def test_a_phase_that_runs_once_is_allowed_only_at_the_start():
    rules = create_rules("gGrr 9, yyrr 1, rrGr 9, rryr 3, gGrr 9, yyrr 4 next=2")
    startup = "gGrr 9, yyrr 1, rrGr 9, rryr 3, gGrr 9"
    assert not find_kinds(rules, startup)
    assert find_kinds(rules, startup + ", yyrr 1, rrrr 9") == {"short yellow"}


def test_only_sumos_own_timing_is_rounded_down_to_steps():
    rules = create_rules("gGrr 20, yyrr 3.6, rrGr 20, rryr 3")
    assert not find_kinds(rules, "gGrr 9, yyrr 3, rrGr 9", is_program_driven=True)
    assert "short yellow" in find_kinds(rules, "gGrr 9, yyrr 2, rrGr 9", is_program_driven=True)
    assert "short yellow" in find_kinds(rules, "gGrr 9, yyrr 3, rrGr 9")


@pytest.mark.parametrize(
    ("sequence", "expected"),
    [
        ("rrrr 1, Grrr 4, yrrr 3, rrrr 1, gGrr 15, yyrr 4, rrrr 2, rrGr 6, rryr 3", None),
        ("rrrr 1, gGrr 15, gyrr 4, grrr 2, Grrr 4, yrrr 3, rrrr 1, rrrG 6", None),
        ("rrGr 9, rrGG 9", "conflicting greens"),  # both rings list phases 3 and 4
        ("rGrr 9, GGrr 9", "conflicting greens"),  # one ring
        ("rGrr 9, rGrG 9", "conflicting greens"),  # across the barrier
        ("rrrr 1, gGrr 14, yyrr 4", "short green"),
        ("grrr 30, Grrr 3, yrrr 3", "short green"),
        ("gGrr 20, yyrr 3, rrrr 9", "short yellow"),
        ("grrr 20, yrrr 4, rrrr 1, rrGr 9", "short clearance"),
        ("Grrr 9, yrrr 3, gGrr 9", "short clearance"),
        ("gGrr 20, yGrr 4", "yellow trap"),
        ("Grrr 9, grrr 9", "protected green ends without yellow"),
    ],
)
def test_nema_rules_come_from_the_rings_and_each_phase(sequence, expected):
    rules = create_rules(NEMA_PHASES, "NEMA", NEMA_RINGS)
    assert find_kinds(rules, sequence) == {expected} - {None}


@pytest.mark.parametrize("yellows_s", [(3, 6), (6, 3)])
def test_a_transition_that_straddles_a_switch_gets_the_laxer_program(yellows_s):
    old, new = (create_rules(f"gGrr 9, yyrr {item}, rrGr 9, rryr {item}") for item in yellows_s)
    monitor = SignalMonitor("C", old, 1.0)
    assert not run_sequence(monitor, "gGrr 9, yyrr 3")
    monitor.switch_rules(new)
    assert not run_sequence(monitor, "rrGr 9", time_s=12)
    assert bool(run_sequence(monitor, "rryr 3, gGrr 9", time_s=21)) == (yellows_s[1] == 6)


@pytest.mark.parametrize(("green_s", "max_wait_s"), [(20, 120), (72, 150), (500, 120)])
def test_a_wait_counts_from_the_end_of_the_green(green_s, max_wait_s):
    rules = create_rules(f"gGrr {green_s}, yyrr 3, rrGr {green_s}, rryr 3")
    monitor = SignalMonitor("C", rules, 1.0)
    run_sequence(monitor, "gGrr 50, yyrr 3, rrGr 500")
    deadline_s = 50 + max_wait_s
    assert monitor.find_wait_deadline_s(range(3), 60) == deadline_s
    assert monitor.check_wait(1, 999, deadline_s) is None
    assert monitor.check_wait(1, max_wait_s, 999) is None
    assert monitor.check_wait(2, 999, 999) is None
    assert monitor.check_wait(1, 999, deadline_s + 1).kind == "long wait at red"
    assert monitor.check_wait(3, 999, deadline_s, is_on_foot=True).kind == "long wait on foot"


def test_the_log_counts_every_fault_and_bounds_the_events_of_each_kind():
    log = FaultLog()
    for time_s, kind in enumerate(["short green"] * 500 + ["yellow trap"]):
        log.add_event(FaultEvent(kind, "C", time_s, ""))
    assert log.counts == {"short green": 500, "yellow trap": 1}
    assert [event.time_s for event in log.events] == [*range(MAX_EVENTS_PER_KIND), 500]


def test_the_audit_imports_no_parsing_or_timing_code_from_the_rest_of_the_project():
    paths = [*Path(audit.__file__).parent.glob("*.py"), Path(faults.__file__)]
    modules = set()
    for node in (node for path in paths for node in ast.walk(ast.parse(path.read_text()))):
        if isinstance(node, ast.Import):
            modules |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            modules.add("." * node.level + (node.module or ""))
    internal = {name for name in modules if name.startswith(("rightofway", "."))}
    external = {name for name in internal if not name.startswith(audit.__name__)}
    assert external == {faults.__name__, "rightofway.storage.schema"}  # the faults' stored keys
