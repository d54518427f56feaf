"""The twin's execution of signal programs, against SUMO's state strings step by step."""

from itertools import groupby

import numpy as np
import pytest
from scenario_fixtures import build_crossroads

from rightofway import load_scenario
from rightofway.cluster import local_pool
from rightofway.engine.twin.simulator import Twin
from rightofway.engine.twin.step import advance_simulation
from rightofway.scenario.launch import SumoSimulation
from rightofway.scenario.signal_programs.program import ACTUATED, NEMA, STATIC, Phase, Program

# The links are right, straight and left, from the north, east, south and west.
NORTH_SOUTH, EAST_WEST, ALL_RED = "GGgrrrGGgrrr", "rrrGGgrrrGGg", "rrrrrrrrrrrr"
NEMA_STATES = {
    1: "rrrrrGrrrrrr",
    2: "rrrrrrrrrGGg",
    3: "rrGrrrrrrrrr",
    4: "rrrrrrGGgrrr",
    5: "rrrrrrrrrrrG",
    6: "rrrGGgrrrrrr",
    7: "rrrrrrrrGrrr",
    8: "GGgrrrrrrrrr",
}
THROUGH_FLOWS = {"we": 350, "ew": 250, "ns": 120, "sn": 60}
SECONDS = 600


def format_logic(phases, kind="static", program_id="test", offset=0, parameters=None):
    children = "".join(
        f'<param key="{key}" value="{value}"/>' for key, value in (parameters or {}).items()
    )
    return (
        f'<tlLogic id="c" type="{kind}" programID="{program_id}" offset="{offset}">'
        f"{''.join(phases)}{children}</tlLogic>"
    )


def format_phase(state, duration, **attributes):
    extra = "".join(f' {key}="{value}"' for key, value in attributes.items())
    return f'<phase state="{state}" duration="{duration}"{extra}/>'


def to_yellow(state):
    return state.replace("G", "y").replace("g", "y")


def format_two_stages(green_s, yellow_s=3, **attributes):
    return [
        phase
        for state in (NORTH_SOUTH, EAST_WEST)
        for phase in (
            format_phase(state, green_s, **attributes),
            format_phase(to_yellow(state), yellow_s),
        )
    ]


def format_nema(offset=0, program_id="test", **parameters):
    """Eight phases whose splits add up to a cycle of 80 s."""
    phases = [
        format_phase(
            state,
            9,
            name=number,
            minDur=5,
            maxDur=7 if number % 2 else 23,
            vehext=2,
            yellow=3,
            red=2,
        )
        for number, state in NEMA_STATES.items()
    ]
    defaults = {
        "ring1": "1,2,3,4",
        "ring2": "5,6,7,8",
        "barrierPhases": "4,8",
        "barrier2Phases": "2,6",
        "minRecall": "2,6",
        "total-cycle-length": 80,
    }
    return format_logic(phases, "NEMA", program_id, offset, defaults | parameters)


def format_schedule(start, *switches, procedure=""):
    children = "".join(f'<wautSwitch time="{time_s}" to="{to}"/>' for time_s, to in switches)
    attribute = f' procedure="{procedure}"' if procedure else ""
    return (
        f'<WAUT id="w" refTime="0" startProg="{start}">{children}</WAUT>'
        f'<wautJunction wautID="w" junctionID="c"{attribute}/>'
    )


def create_scenario(directory, additional, flows=THROUGH_FLOWS):
    """The drivers are deterministic, so that both engines' detectors see the same traffic."""
    path = build_crossroads(
        directory, flows, seconds=SECONDS, config='<additional-files value="plan.add.xml"/>'
    )
    vehicle_type = '<vType id="DEFAULT_VEHTYPE" sigma="0" speedDev="0"/>'
    (directory / "plan.add.xml").write_text(f"<additional>{vehicle_type}{additional}</additional>")
    return load_scenario(path)


def record_sumo_states(config, outputs):
    simulation, states = SumoSimulation(config, 1, outputs), []
    for _ in range(SECONDS):
        simulation.sumo.simulationStep()
        states.append(simulation.sumo.trafficlight.getRedYellowGreenState("c"))
    simulation.close()
    return states


def record_twin_states(scenario, begin_s=0):
    twin, states = Twin(scenario), []
    state = twin.create_state(1, (begin_s, SECONDS))
    for _ in range(begin_s, SECONDS):
        advance_simulation(twin.network_model, state, 1)
        states.append(state.aspects[: len(ALL_RED)].tobytes().decode())
    return states


def record_both_engines(scenario):
    expected = local_pool.Pool().submit(record_sumo_states, scenario.config).result()
    return record_twin_states(scenario), expected


def get_durations(states, state):
    return [len(list(run)) for shown, run in groupby(states) if shown == state]


DAY_AND_NIGHT = format_logic(format_two_stages(20), program_id="day", offset=7) + format_logic(
    format_two_stages(31, 6), program_id="night", offset=-11
)
FIXED_TIME_PROGRAMS = {
    "next order": format_logic(
        [
            format_phase(NORTH_SOUTH, 20, next=3),
            format_phase(EAST_WEST, 25, next=4),
            format_phase(ALL_RED, 9),
            format_phase(to_yellow(NORTH_SOUTH), 4, next=1),
            format_phase(to_yellow(EAST_WEST), 4, next=0),
        ],
        offset=13,
    ),
    "fractional times": format_logic(format_two_stages(20.4, 3.3)),
    "time of day": DAY_AND_NIGHT + format_schedule("day", (100, "night"), (333, "day")),
    "switched off": DAY_AND_NIGHT + format_schedule("day", (100, "off"), (400, "night")),
}


@pytest.mark.parametrize("name", FIXED_TIME_PROGRAMS)
def test_fixed_time_programs_match_sumo_from_any_begin_time(name, tmp_path):
    scenario = create_scenario(tmp_path, FIXED_TIME_PROGRAMS[name])
    actual, expected = record_both_engines(scenario)
    assert actual == expected
    for begin_s in (57, 100, 101, 450):
        assert record_twin_states(scenario, begin_s) == expected[begin_s:]
    assert scenario.demand.approximations == []


COORDINATED = {"coordinate-mode": "true"}
NEMA_PROGRAMS = {
    "free": format_nema(),
    "free with all recalls": format_nema(minRecall="1,2,3,4,5,6,7,8"),
    "free with no recall": format_nema(minRecall=""),
    "maximum recall": format_nema(maxRecall="4"),
    "latching": format_nema(latchingDetectors="3,4,7,8"),
    "cross-phase switching": format_nema(**{"crossPhaseSwitching:2": 5}),
    "split phasing": format_nema(ring1="1,2,8,4", ring2="5,6,8,4", barrierPhases="4,4"),
    "floating force-off": format_nema(17, **COORDINATED),
    "fixed force-off": format_nema(17, fixForceOff="true", **COORDINATED),
    "type 170": format_nema(30, controllerType="Type 170", **COORDINATED),
    "lead-lag": format_nema(ring1="2,1,3,4", coordinatePhases="2,6", **COORDINATED),
}


@pytest.mark.parametrize("name", NEMA_PROGRAMS)
def test_nema_programs_match_sumo(name, tmp_path):
    actual, expected = record_both_engines(create_scenario(tmp_path, NEMA_PROGRAMS[name]))
    assert len(set(expected)) > 4
    assert np.mean(np.array(actual) == expected) > 0.97


def test_a_coordinated_program_keeps_its_offset_from_a_later_begin_time(tmp_path):
    logic = format_nema(17, maxRecall="1,3,4,5,7,8", **COORDINATED)
    scenario = create_scenario(tmp_path, logic)
    _, expected = record_both_engines(scenario)
    for begin_s in (200, 225, 250, 262):
        assert record_twin_states(scenario, begin_s)[80:] == expected[begin_s + 80 :]


BRANCHING_PHASES = [
    format_phase(EAST_WEST, 20, minDur=6, maxDur=30),
    format_phase(to_yellow(EAST_WEST), 3, next="2 4"),
    format_phase("GGGrrrrrrrrr", 20, minDur=5, maxDur=20),
    format_phase("yyyrrrrrrrrr", 3, next="0 4"),
    format_phase("rrrrrrGGGrrr", 20, minDur=5, maxDur=20, next="5 4"),
    format_phase("rrrrrryyyrrr", 3),
]
VARIABLE_STAGES = format_two_stages(20, minDur=5, maxDur=40)
RESPONSIVE_PROGRAMS = {
    "default gaps": format_logic(VARIABLE_STAGES, "actuated"),
    "stated gaps": format_logic(
        VARIABLE_STAGES, "actuated", parameters={"max-gap": 6, "detector-gap": 0.8}
    ),
    "lane parameters": format_logic(
        VARIABLE_STAGES, "actuated", parameters={"wc_0": "NO_DETECTOR", "max-gap:ec_0": 8}
    ),
    "branching": format_logic(BRANCHING_PHASES, "actuated"),
    "delay-based": format_logic(VARIABLE_STAGES, "delay_based"),
}


@pytest.mark.parametrize("name", RESPONSIVE_PROGRAMS)
def test_responsive_programs_match_sumo(name, tmp_path):
    """One detection that differs by a step shifts all later phases, so this compares totals."""
    actual, expected = record_both_engines(create_scenario(tmp_path, RESPONSIVE_PROGRAMS[name]))
    assert len(set(get_durations(expected, EAST_WEST))) > 2
    assert actual[:60] == expected[:60]
    for state in set(expected):
        assert actual.count(state) == pytest.approx(expected.count(state), rel=0.1, abs=10)


@pytest.mark.parametrize(
    ("additional", "expected"),
    [
        (DAY_AND_NIGHT + format_schedule("day", (100, "night"), procedure="GSP"), "GSP"),
        (
            format_logic(format_two_stages(20, minDur=5, maxDur=40, latestEnd=30), "actuated"),
            "latestEnd",
        ),
        (format_logic(VARIABLE_STAGES, "actuated", parameters={"linkMaxDur:1": 9}), "linkMaxDur"),
    ],
    ids=["gradual switch", "latest end", "link duration"],
)
def test_unmodelled_features_are_named(additional, expected, tmp_path):
    (note,) = create_scenario(tmp_path, additional).demand.approximations
    assert expected in note


def test_a_nema_program_without_rings_serves_each_phase_in_turn(tmp_path):
    twin = Twin(create_scenario(tmp_path, ""))
    phases = tuple(Phase(state, 90, 5, 20) for state in (NORTH_SOUTH, EAST_WEST))
    states = record_twin_states(twin.with_programs([Program("c", NEMA, phases)]).scenario)
    expected = [NORTH_SOUTH, to_yellow(NORTH_SOUTH), EAST_WEST, to_yellow(EAST_WEST)] * 2
    assert [state for state, _ in groupby(states)][:8] == expected


@pytest.mark.parametrize("kind", [STATIC, ACTUATED])
def test_advance_by_skips_whole_cycles_after_a_transient_phase(kind):
    phases = Phase("r", 7, 7, 7), Phase("G", 20, 20, 20), Phase("y", 4, 4, 4, (1,))
    program = stepped = Program("c", kind, phases, remaining_s=7)
    for seconds in range(1, 200):
        stepped = stepped.advance_by(1)
        assert program.advance_by(seconds) == stepped
    assert program.advance_by(199 + 24 * 10**12) == stepped
