"""Expected sequences. A state with four heads has two throughs, each followed by its left."""

import numpy as np
import pytest
from signal_harness import InterlockHarness, count_runs, create_geometry, create_program

from rightofway.scenario.signal_programs.program import ProgramSwitch
from rightofway.tasks.signals.timing.rules import UncontrollableError

TWO_WAY = ("Gr", 30), ("yr", 4), ("rr", 2), ("ru", 1), ("rG", 30), ("ry", 3), ("rr", 1), ("ur", 1)
CROSSING_PATHS = create_geometry({(0, 1)})
# Head 4 is a side street.
MAIN_STREET = create_geometry({(head, 4) for head in range(4)}, {(1, 2), (3, 0)})


def run_stages(program, geometry, *holds, **options):
    """Request each (stage, seconds) in turn, and return the runs of states."""
    interlock = InterlockHarness(program, geometry)
    stages = interlock.rules.stages
    requests = [stages.index(stage) for stage, seconds in holds for _ in range(seconds)]
    return count_runs(interlock.run(requests, **options))


def create_nema(ring1, ring2, barrier_phases, phases, min_recall=""):
    """`phases` maps a number to (state, min_green_s, yellow_s, red_s)."""
    parameters = {"ring1": ring1, "ring2": ring2, "minRecall": min_recall}
    parameters |= {"barrier2Phases": "2,6", "barrierPhases": barrier_phases}
    rows = [
        (
            state,
            99,
            {"name": number, "minDur": min_s, "maxDur": 40, "yellow": yellow_s, "red": red_s},
        )
        for number, (state, min_s, yellow_s, red_s) in phases.items()
    ]
    return create_program(*rows, kind="NEMA", parameters=parameters)


NEMA_PHASES = {
    1: ("rrrGr", 4, 3, 3),
    2: ("Ggrrr", 15, 4, 1),
    4: ("rrrrG", 6, 3, 2),
    5: ("rGrrr", 4, 3, 3),
    6: ("rrGgr", 15, 4, 1),
}
NEMA = create_nema("1,2,0,4", "5,6,0,4", "4,4", NEMA_PHASES)


@pytest.mark.parametrize("step_s", [1.0, 0.5, 0.1])
def test_a_transition_takes_the_programs_times_at_any_step_length(step_s):
    states = InterlockHarness(create_program(*TWO_WAY), CROSSING_PATHS).run(
        [1] * round(20 / step_s), step_s
    )
    assert count_runs(states, step_s) == [("Gr", 5), ("yr", 4), ("rr", 2), ("ru", 1), ("rG", 8)]


@pytest.mark.parametrize(
    ("duration_s", "limits", "expected_s"),
    [
        (30, {"minDur": 12, "maxDur": 50}, 12),
        (20, {"minDur": 20, "maxDur": 20}, 20),
        (8, {"minDur": 15}, 15),
    ],
)
def test_a_stated_minimum_green_is_kept(duration_s, limits, expected_s):
    program = create_program(("Gr", duration_s, limits), *TWO_WAY[1:], kind="actuated")
    assert run_stages(program, CROSSING_PATHS, ("rG", 40))[0] == ("Gr", expected_s)


def test_a_stages_minimum_is_kept_when_all_its_heads_have_shorter_stages():
    program = create_program(
        ("GGrr", 30, {"minDur": 18}),
        ("Gyrr", 3),
        ("GrGr", 9),
        ("yryr", 3),
        ("rGrG", 9),
        ("rGry", 3),
    )
    assert run_stages(program, create_geometry(), ("GrGr", 30))[0] == ("GGrr", 18)


def test_next_gives_the_order_and_excludes_unreachable_phases():
    program = create_program(
        ("Gr", 30, {"next": 2}),
        ("rG", 30, {"next": 4}),
        ("yr", 5),
        ("rr", 3, {"next": 1}),
        ("ry", 5),
        ("rr", 3, {"next": 0}),
        *[("Gr", 6), ("yr", 2), ("rG", 6), ("ry", 2)],
    )
    runs = run_stages(program, CROSSING_PATHS, ("rG", 20))
    assert runs == [("Gr", 5), ("yr", 5), ("rr", 3), ("rG", 7)]


def test_an_early_start_after_a_long_yellow_is_not_a_stage():
    program = create_program(("Grr", 20), ("yrr", 5), ("rGr", 2), ("rGG", 20), ("ryy", 3))
    assert InterlockHarness(program, create_geometry()).rules.stages == ["Grr", "rGG"]


def test_a_protected_green_ends_with_its_yellow_before_it_is_permitted():
    program = create_program(("Gr", 10), ("yr", 4), ("rr", 2), ("gG", 30), ("yy", 4), ("rr", 2))
    runs = run_stages(program, create_geometry(opposed_turns={(0, 1)}), ("Gr", 10), ("gG", 10))
    assert runs == [("Gr", 10), ("yr", 4), ("rr", 2), ("gG", 4)]


@pytest.mark.parametrize(("between", "shown"), [("yr", "yr"), ("gr", "gr")])
def test_red_or_yellow_is_omitted_only_where_the_program_omits_it(between, shown):
    program = create_program(("Gr", 10), (between, 4), ("gG", 30), ("yy", 4))
    runs = run_stages(program, create_geometry(opposed_turns={(0, 1)}), ("Gr", 10), ("gG", 10))
    assert runs == [("Gr", 10), (shown, 4), ("gG", 6)]


def test_an_opposing_through_clears_before_a_lagging_protected_turn():
    program = create_program(
        *[("GGrrr", 10), ("Gyrrr", 3), ("Grrrr", 2), ("GgGgr", 30), ("yyyyr", 3), ("rrrrr", 2)],
        *[("rrrrG", 30), ("rrrry", 3), ("rrrrr", 2)],
    )._replace(phase=3)
    runs = run_stages(program, MAIN_STREET, ("GGrrr", 15))
    assert runs == [("GgGgr", 5), ("ygyyr", 3), ("rgrrr", 2), ("GGrrr", 5)]


def test_throughs_end_together_with_turns_that_have_a_longer_clearance():
    program = create_program(
        *[("GgGgr", 31), ("ygygr", 3), ("rGrGr", 6), ("ryryr", 3), ("rrrrr", 2)],
        *[("rrrrG", 31), ("rrrry", 3), ("rrrrr", 2)],
    )
    runs = run_stages(program, MAIN_STREET, ("rrrrG", 15))
    assert runs == [("GgGgr", 5), ("yyyyr", 3), ("rrrrr", 2), ("rrrrG", 5)]


def test_a_yellow_trap_that_the_program_shows_is_not_prevented():
    program = create_program(("gG", 20), ("yG", 3), ("rG", 2), ("ry", 3), ("Gr", 9), ("yr", 3))
    assert not InterlockHarness(
        program, create_geometry(opposed_turns={(0, 1)})
    ).rules.yellow_traps.any()


def test_a_skipped_stage_does_not_drop_the_all_red_before_the_next():
    program = create_program(
        ("Grr", 20), ("yrr", 3), ("rGr", 9), ("ryr", 3), ("rrr", 2), ("rrG", 20), ("rry", 3)
    )
    runs = run_stages(program, create_geometry({(0, 1), (0, 2), (1, 2)}), ("rrG", 15))
    assert runs == [("Grr", 5), ("yrr", 3), ("rrr", 2), ("rrG", 5)]


def test_a_crossing_clears_before_the_traffic_beside_it_ends():
    program = create_program(("GGr", 20), ("Grr", 9), ("yrr", 3), ("rrG", 20), ("rry", 3))
    geometry = create_geometry({(0, 2), (1, 2)}, crossing_lengths_m={1: 10.0})
    queues = np.arange(30)[:, None] < [0, 10, 0]
    runs = run_stages(program, geometry, ("GGr", 10), ("rrG", 20), queues=queues)
    assert runs == [("GGr", 10), ("Grr", 9), ("yrr", 3), ("rrG", 8)]


@pytest.mark.parametrize(("width_m", "red_s"), [(60.0, 6), (15.0, 0)])
def test_an_early_walk_does_not_hide_a_wide_junctions_clearance(width_m, red_s):
    program = create_program(("Grr", 20), ("yrr", 3), ("rGr", 6), ("rGG", 20), ("rry", 3))
    geometry = create_geometry(
        {(0, 1), (0, 2)}, crossing_lengths_m={1: 10.0}, widths_m={0: width_m}
    )
    assert InterlockHarness(program, geometry).rules.intergreen_s[0, 0, 1:].tolist() == [
        3,
        3 + red_s,
    ]


# A turn, the walk that it crosses, and a side street.
LEADING_WALK = create_program(
    ("rrG", 20), ("rry", 3), ("rGr", 4), ("gGr", 20), ("grr", 8), ("yrr", 3), ("rrr", 1)
)
TURN_ACROSS_WALK = create_geometry({(0, 1), (0, 2), (1, 2)}, crossing_lengths_m={1: 8.0})


@pytest.mark.parametrize(
    ("is_called", "expected"), [(True, [("rGr", 4), ("gGr", 8)]), (False, [("rrr", 4), ("grr", 8)])]
)
def test_a_called_walk_gets_its_lead(is_called, expected):
    runs = run_stages(LEADING_WALK, TURN_ACROSS_WALK, ("gGr", 20), queues=[False, is_called, False])
    assert runs == [("rrG", 5), ("rry", 3), *expected]


def test_a_late_call_waits_until_the_turn_has_been_stopped_for_it():
    queues = np.arange(60)[:, None] >= [99, 20, 99]
    runs = run_stages(LEADING_WALK, TURN_ACROSS_WALK, ("gGr", 60), queues=queues)
    assert runs[3:] == [("grr", 38), ("yrr", 3), ("rrr", 1), ("rGr", 4), ("gGr", 2)]


@pytest.mark.parametrize(("occupied_s", "red_s"), [(0, 2), (15, 6), (99, 23)])
def test_the_clearance_is_held_while_the_junction_is_occupied(occupied_s, red_s):
    occupied = np.arange(60)[:, None] < [occupied_s, 0]
    runs = run_stages(create_program(*TWO_WAY), CROSSING_PATHS, ("rG", 60), occupied=occupied)
    assert dict(runs)["rr"] == red_s


def test_an_empty_approach_is_not_served():
    assert run_stages(create_program(*TWO_WAY), CROSSING_PATHS, ("Gr", 400)) == [("Gr", 400)]


def test_nema_stages_pair_the_rings_and_run_a_shared_phase_alone():
    split = NEMA_PHASES | {3: ("rrrrrG", 6, 3, 2)}
    split = {number: (phase[0].ljust(6, "r"), *phase[1:]) for number, phase in split.items()}
    interlock = InterlockHarness(create_nema("1,2,3,4", "5,6,3,4", "4,4", split), create_geometry())
    assert interlock.rules.stages == ["rGrGrr", "rrGGrr", "GGrrrr", "GgGgrr", "rrrrrG", "rrrrGr"]


def test_each_nema_phase_has_its_own_minimum_yellow_and_red():
    runs = run_stages(
        NEMA._replace(state_override="rGrGr"), MAIN_STREET, ("GgGgr", 12), ("rrrrG", 22)
    )
    assert runs == [
        *[("rGrGr", 4), ("ryryr", 3), ("rrrrr", 3)],
        *[("GgGgr", 15), ("yyyyr", 4), ("rrrrr", 1), ("rrrrG", 4)],
    ]


def test_nema_never_traps_a_permitted_turn_when_it_backs_up():
    runs = run_stages(NEMA._replace(state_override="GgGgr"), MAIN_STREET, ("rrGGr", 25))
    assert runs == [("GgGgr", 15), ("yyygr", 4), ("rrrgr", 1), ("rrrGr", 1), ("rrGGr", 4)]


@pytest.mark.parametrize(("min_recall", "is_served"), [("4", True), ("", False)])
def test_a_nema_phase_on_recall_is_served_with_no_call(min_recall, is_served):
    program = create_nema("1,2,0,4", "5,6,0,4", "4,4", NEMA_PHASES, min_recall)
    runs = run_stages(program._replace(state_override="GgGgr"), MAIN_STREET, ("GgGgr", 121))
    assert ("rrrrG" in dict(runs)) == is_served


@pytest.mark.parametrize(("min_green_s", "is_met"), [(20, True), (70, False)])
def test_the_bound_on_the_wait_says_whether_the_limit_can_be_met(min_green_s, is_met):
    limits = {"minDur": min_green_s}
    program = create_program(
        *[
            ("Grr", 9, limits),
            ("yrr", 3),
            ("rGr", 9, limits),
            ("ryr", 3),
            ("rrG", 9, limits),
            ("rry", 3),
        ]
    )
    interlock = InterlockHarness(program, create_geometry())
    states = interlock.run([0] * 600, queues=True)
    longest_s = max(
        len(red) for column in zip(*states, strict=True) for red in "".join(column).split("G")
    )
    assert (interlock.worst_wait_s <= 120) == (longest_s <= 120) == is_met


@pytest.mark.parametrize(
    ("program", "reason"),
    [
        (create_program(("y", 3), ("r", 30)), "no stage"),
        (create_program(("Gr", 30), ("yr", 3), ("rG", 30), ("oy", 3)), "switches link 0 off"),
        (create_program(("Grr", 30), ("yrG", 3), ("rGr", 30), ("ryr", 3)), "link 2 is green only"),
        (
            create_program(*TWO_WAY)._replace(switches=(ProgramSwitch(60, None, True),)),
            "time of day",
        ),
        (create_nema("1,2,0,4", "5,6,7,4", "4,4", NEMA_PHASES), "ring2 lists phase 7"),
    ],
)
def test_a_program_that_cannot_be_modelled_gives_the_reason(program, reason):
    with pytest.raises(UncontrollableError, match=reason):
        InterlockHarness(program, create_geometry())
