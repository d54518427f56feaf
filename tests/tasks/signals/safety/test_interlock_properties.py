"""No requests and no detector readings make the interlock break a rule. The audit is the oracle."""

from itertools import combinations, groupby
from xml.etree.ElementTree import fromstring

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scenario_fixtures import find_public_scenario
from signal_harness import InterlockHarness, create_geometry, create_program, format_logic
from signal_programs import (
    CROSSED_LINKS,
    CROSSINGS,
    OPPOSED_TURNS,
    VEHICLE_FOES,
    nema_logics,
    staged_logics,
)

from rightofway import load_scenario
from rightofway.scenario.signal_programs.program import parse_program
from rightofway.tasks.signals.safety.audit import Geometry, SignalMonitor, derive_rules
from rightofway.tasks.signals.safety.audit.files import read_definitions
from rightofway.tasks.signals.timing.geometry import find_geometries

RUN_S = 600
STEPS_S = 1.0, 0.5, 0.2
FOES = VEHICLE_FOES | CROSSED_LINKS
AUDIT_GEOMETRY = Geometry(FOES, OPPOSED_TURNS, CROSSED_LINKS, crossings=set(CROSSINGS))
NETWORKS = [
    "acosta",
    "arterial4x4",
    "cologne1",
    "cologne8",
    "doerpfeldstr",
    "grid4x4",
    "ingolstadt7",
    "ingolstadt21",
    "shallowford",
]


def sample_inputs(rng, step_s, link_count, stage_count):
    """Return requests that flicker or stick, some for no stage, and detectors that do the same."""
    step_count = round(RUN_S / step_s)
    holds = rng.choice([1, 3, 20, 150, 900], step_count, p=[0.5, 0.25, 0.2, 0.04, 0.01])
    requests = np.repeat(rng.integers(-2, stage_count + 2, step_count), holds)[:step_count]

    def sample_detections():
        hold = round(rng.choice([1, 8, 40, 400]) / step_s)
        values = rng.random((step_count // hold + 1, link_count)) < rng.choice([0.1, 0.7, 1.0])
        return np.repeat(values, hold, 0)[:step_count]

    return requests, sample_detections(), sample_detections()


def run_program(program, rng):
    """Run `program` to a random point. Return it there, and the (state, time_s) that led to it."""
    index, history, time_s = program.phase, [], 0.0
    for _ in range(rng.integers(2 * len(program.phases))):
        phase = program.phases[index]
        history.append((phase.state, time_s))
        time_s += max(phase.duration_s, phase.min_s)
        index = int(rng.choice(program.get_successors(index)))
    phase = program.phases[index]
    history.append((phase.state, time_s))
    elapsed_s = rng.choice([0.0, 0.5, 0.99]) * phase.duration_s
    program = program._replace(
        phase=index, remaining_s=phase.duration_s - elapsed_s, state_override=""
    )
    return program, [(state, start_s - time_s - elapsed_s) for state, start_s in history]


def run_nema_program(program, geometry, rng):
    """NEMA lists no transitions, so the point of takeover is a random one of an earlier run."""
    program = program._replace(state_override=program.phases[0].state)
    interlock = InterlockHarness(program, geometry)
    stage_count = len(interlock.rules.stages)
    states = interlock.run(rng.integers(stage_count, size=rng.integers(1, 120)), queues=True)
    history = [(state, float(step - len(states))) for step, state in enumerate(states)]
    return program._replace(state_override=states[-1]), history


def find_longest_wait_s(states, is_queued, step_s):
    aspects = np.array(states, "S").view("S1").reshape(len(states), -1)
    is_waiting = is_queued & ~np.isin(aspects, [b"G", b"g"])
    steps = np.arange(len(states))[:, None]
    return (steps - np.maximum.accumulate(np.where(is_waiting, -1, steps))).max() * step_s


def run_audited(program, geometry, audit_rules, step_s, seed):
    """Assert that the sequence has no fault. Return how far a guaranteed wait was exceeded."""
    rng = np.random.default_rng(seed)
    if program.ring_barrier:
        program, history = run_nema_program(program, geometry, rng)
    else:
        program, history = run_program(program, rng)
    interlock = InterlockHarness(program, geometry)
    stages = interlock.rules.stages
    requests, queues, occupied = sample_inputs(rng, step_s, len(program.state), len(stages))
    states = interlock.run(requests, step_s, queues, occupied)
    history += [(state, step * step_s) for step, state in enumerate(states)]
    changes = [next(group) for _, group in groupby(history, lambda item: item[0])]
    monitor = SignalMonitor(program.signal, audit_rules, step_s)
    for index, (state, time_s) in enumerate(changes):
        events = monitor.check_state(state, time_s)
        assert not events, f"{events[0]} after {changes[max(index - 5, 0) : index]}"
    if interlock.worst_wait_s > monitor.max_wait_s:
        return 0.0
    is_served = [bool(audit_rules.aspects[link] & {"G", "g"}) for link in range(len(state))]
    longest_s = find_longest_wait_s(states, queues & is_served, step_s)
    return max(round(longest_s - monitor.max_wait_s, 3), 0.0)


def run_audited_logic(text, step_s, seed, length_m):
    logic = fromstring(text)
    lengths_m, widths_m = (dict.fromkeys(links, length_m) for links in (CROSSINGS, range(12)))
    geometry = create_geometry(FOES, OPPOSED_TURNS, lengths_m, widths_m)
    audit_rules = derive_rules(logic, AUDIT_GEOMETRY)
    program = parse_program(logic)
    return run_audited(program, geometry, audit_rules, step_s, seed)


@settings(max_examples=200, suppress_health_check=[HealthCheck.too_slow])
@given(staged_logics(), st.sampled_from(STEPS_S), st.integers(0, 999), st.sampled_from([6, 14, 40]))
def test_no_input_breaks_a_staged_program(text, step_s, seed, length_m):
    run_audited_logic(text, step_s, seed, length_m)


@settings(max_examples=100, suppress_health_check=[HealthCheck.too_slow])
@given(nema_logics(), st.sampled_from(STEPS_S), st.integers(0, 999))
def test_no_input_breaks_a_nema_program(text, step_s, seed):
    run_audited_logic(text, step_s, seed, 14)


@settings(max_examples=150, suppress_health_check=[HealthCheck.too_slow])
@given(staged_logics() | nema_logics(), st.sampled_from(STEPS_S), st.integers(0, 999))
def test_no_input_exceeds_a_guaranteed_wait(text, step_s, seed):
    assert run_audited_logic(text, step_s, seed, 6) == 0


@pytest.mark.parametrize("name", NETWORKS)
def test_no_input_breaks_a_real_program(name):
    scenario = load_scenario(find_public_scenario(name), seconds=60)
    geometries = find_geometries(scenario.network)
    definitions = read_definitions(scenario.config.get_input_files("net-file", "additional-files"))
    programs = [program for program in scenario.programs if len(program.phases) > 1]
    assert programs
    for index, program in enumerate(programs):
        definition = definitions[program.signal]
        audit_rules = derive_rules(definition.programs[program.program_id], definition.geometry)
        for seed, step_s in enumerate(STEPS_S * 2, 100 * index):
            assert run_audited(program, geometries[program.signal], audit_rules, step_s, seed) == 0


def find_fault_kinds(phases, foes, crossing_lengths_m, requested_states):
    """Request each stage of `requested_states` for 30 s, with a call at every link."""
    logic = fromstring(format_logic(*phases))
    interlock = InterlockHarness(
        parse_program(logic), create_geometry(foes, (), crossing_lengths_m)
    )
    requests = np.repeat([interlock.rules.stages.index(state) for state in requested_states], 30)
    monitor = SignalMonitor("c", derive_rules(logic, Geometry(foes)), 1.0)
    states = enumerate(interlock.run(requests, queues=True))
    return {event.kind for step, state in states for event in monitor.check_state(state, step)}


def test_a_yellow_before_red_is_no_shorter_than_the_programs_yellow_before_red():
    phases = ("gGr", 20), ("yyr", 3), ("Grr", 10), ("yrr", 4), ("rrG", 20), ("rry", 3)
    assert not find_fault_kinds(phases, {(0, 1), (0, 2), (1, 2)}, {}, ["gGr", "rrG"])


def test_a_crossing_keeps_its_clearance_before_each_foe_that_directly_follows_it():
    phases = [("Grr", 10), ("rrr", 6), ("rGr", 20), ("ryr", 3)]
    phases += [("Grr", 10), ("rrr", 12), ("rrG", 20), ("rry", 3)]
    assert not find_fault_kinds(phases, {(0, 1), (0, 2), (1, 2)}, {0: 6}, ["Grr", "rrG"])


def test_a_link_that_stays_red_gets_the_programs_clearance_for_that_case():
    phases = [("Grrr", 10), ("yrrr", 3), ("rrrr", 1), ("gGrr", 20), ("yyrr", 4), ("rrrr", 3)]
    phases += [("rrGr", 20), ("rryr", 3), ("rGrG", 20), ("ryry", 3)]
    assert not find_fault_kinds(phases, {(0, 1), (0, 2), (1, 2)}, {}, ["Grrr", "rGrG"])


def test_holds_and_a_pedestrian_lead_stay_within_the_longest_wait():
    phases = [("Grrrr", 11), ("yrrrr", 3), ("rrrGr", 11), ("rGrGr", 4), ("rGrrr", 5), ("ryrrr", 3)]
    phases += [("rrGrr", 8), ("rryrr", 4), ("rrrrG", 20), ("rrrry", 3)]
    geometry = create_geometry(combinations(range(5), 2), crossing_lengths_m={3: 6})
    interlock = InterlockHarness(create_program(*phases), geometry)
    states = interlock.run(np.resize(np.repeat([4, 2], 40), 400), queues=True, occupied=True)
    assert interlock.worst_wait_s > 120 or find_longest_wait_s(states, True, 1.0) <= 120


def test_a_nema_program_with_one_left_phase_stays_within_the_longest_wait():
    phases = [
        (state, 99, {"name": number, "minDur": min_s, "yellow": yellow_s, "red": red_s})
        for state, number, min_s, yellow_s, red_s in (
            ("GGrsrrsrrsrr", 2, 6.1, 5, 1.9),
            ("srrsrrGGgsrr", 6, 7.6, 3, 1.4),
            ("srGsrrsrrsrr", 5, 11.7, 3, 0.3),
            ("srrGGGsrrsrr", 3, 17.9, 5, 0),
            ("srrsrrsrrGGG", 4, 10.7, 5, 1.4),
        )
    ]
    parameters = {"ring1": "0,2,3,4", "ring2": "5,6,3,4", "minRecall": "2,6"}
    parameters |= {"barrier2Phases": "2,6", "barrierPhases": "4,4"}
    program = create_program(*phases, kind="NEMA", parameters=parameters)
    geometry = create_geometry(VEHICLE_FOES, OPPOSED_TURNS)
    interlock = InterlockHarness(program._replace(state_override=phases[0][0]), geometry)
    states = interlock.run(np.resize([0, 3], 500), queues=True)
    assert interlock.worst_wait_s > 120 or find_longest_wait_s(states, True, 1.0) <= 120
