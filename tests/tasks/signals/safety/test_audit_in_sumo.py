"""The audit on a scenario's files and a running SUMO, and its faults in the results."""

import gzip
from contextlib import closing
from dataclasses import replace
from xml.etree.ElementTree import parse

import pytest
from scenario_fixtures import BUSY_FLOWS, build_crossroads, find_public_scenario

from rightofway import evaluate
from rightofway.reporting.exports import build_result_tables
from rightofway.reporting.tables import build_faults_table
from rightofway.scenario.config import read_config
from rightofway.scenario.launch import SumoSimulation
from rightofway.tasks.signals.safety.audit import WAIT_FAULT_KINDS, Audit
from rightofway.tasks.signals.safety.audit.files import read_definitions

GREENS = "GGgrrrGGgrrr", "rrrGGgrrrGGg"
YELLOWS = "yyyrrryyyrrr", "rrryyyrrryyy"


def format_program(program_id, yellow_s, green_s=20.0, attributes='type="static"'):
    phases = "".join(
        f'<phase duration="{green_s}" state="{green}"/>'
        f'<phase duration="{yellow_s}" state="{yellow}"/>'
        for green, yellow in zip(GREENS, YELLOWS, strict=True)
    )
    return f'<tlLogic id="c" programID="{program_id}" {attributes}>{phases}</tlLogic>'


def format_schedule(switch_s, attributes=""):
    """Yellows last 3 s until `switch_s`, and then 6 s."""
    return (
        format_program("day", 3)
        + format_program("night", 6, green_s=17)
        + f'<WAUT id="w" startProg="day" {attributes}><wautSwitch time="0" to="day"/>'
        f'<wautSwitch time="{switch_s}" to="night"/></WAUT>'
        '<wautJunction wautID="w" junctionID="c"/>'
    )


def create_config(directory, additionals, options=""):
    """`additionals` go in a compressed file that the scenario includes."""
    options += '<additional-files value="outer.add.xml"/>'
    path = build_crossroads(directory, {"we": 200}, seconds=400, config=options)
    content = gzip.compress(f"<additional>{additionals}</additional>".encode())
    (directory / "inner.add.xml.gz").write_bytes(content)
    include = '<additional><include href="inner.add.xml.gz"/></additional>'
    (directory / "outer.add.xml").write_text(include)
    return read_config(path)


def run_audit(config, get_state=None):
    with closing(SumoSimulation(config, 1)) as run:
        audit = Audit(run.sumo, config.get_input_files("net-file", "additional-files"))
        while (time_s := run.sumo.simulation.getTime()) < config.end_s:
            if get_state:
                run.sumo.trafficlight.setRedYellowGreenState("c", get_state(time_s))
            run.sumo.simulationStep()
            audit.check_step(time_s)
    return audit.faults.events


@pytest.mark.parametrize("step_s", [1, 0.5, 0.2])
@pytest.mark.parametrize("program_type", ["static", "actuated", "delay_based"])
def test_sumos_rounding_of_a_plan_is_no_fault(tmp_path, step_s, program_type):
    program = format_program("mine", 3.3, 10.4, f'type="{program_type}" offset="11"')
    assert run_audit(create_config(tmp_path, program, f'<step-length value="{step_s}"/>')) == []


@pytest.mark.parametrize("program_type", ["static", "actuated"])
def test_a_plan_that_is_joined_by_next_has_no_fault(tmp_path, program_type):
    phases = "".join(
        f'<phase duration="{duration_s}" state="{state}" next="{successor}"/>'
        for state, duration_s, successor in zip(
            GREENS + YELLOWS, (20, 20, 3, 3), (2, 3, 1, 0), strict=True
        )
    )
    program = f'<tlLogic id="c" programID="mine" type="{program_type}">{phases}</tlLogic>'
    assert run_audit(create_config(tmp_path, program)) == []


@pytest.mark.parametrize("switch_s", [93, 100, 113, 114, 130])
def test_sumos_own_jump_to_another_program_is_no_fault(tmp_path, switch_s):
    assert run_audit(create_config(tmp_path, format_schedule(switch_s))) == []


@pytest.mark.parametrize(
    ("attributes", "expected_s"),
    [
        ("", list(range(120, 400, 20))),
        ('period="210"', [120, 140, 160, 180, 200, 320, 340, 360, 380]),
    ],
)
def test_a_controller_is_held_to_the_program_in_force(
    tmp_path, monkeypatch, attributes, expected_s
):
    monkeypatch.setattr("rightofway.tasks.base.faults.MAX_EVENTS_PER_KIND", 1000)

    def get_state(time_s):
        return (GREENS if time_s % 20 < 17 else YELLOWS)[int(time_s // 20) % 2]

    events = run_audit(create_config(tmp_path, format_schedule(98.5, attributes)), get_state)
    assert sorted({item.time_s for item in events if item.kind == "short yellow"}) == expected_s


@pytest.mark.parametrize(("yellow_s", "expected"), [(4, set()), (3, {"short yellow"})])
def test_a_program_from_an_override_is_held_to_the_scenarios_own(tmp_path, yellow_s, expected):
    config = create_config(tmp_path, format_program("city", 4))
    path = tmp_path / "retimed.add.xml"
    path.write_text(f"<additional>{format_program('retimed', yellow_s, 9)}</additional>")
    paths = ",".join(map(str, [*config.get_input_files("additional-files"), path]))
    events = run_audit(replace(config, overrides={"additional-files": paths}))
    assert {event.kind for event in events} - {"short clearance"} == expected


def test_a_signal_that_is_switched_off_has_no_fault(tmp_path):
    assert run_audit(create_config(tmp_path, "", '<tls.all-off value="true"/>')) == []


@pytest.mark.parametrize(("options", "direction"), [((), "l"), (("--lefthand",), "r")])
def test_the_opposed_turns_are_those_across_traffic(tmp_path, options, direction):
    options += "--sidewalks.guess", "--crossings.guess"
    path = build_crossroads(tmp_path, BUSY_FLOWS, netconvert=options).with_name("city.net.xml")
    geometry = read_definitions([path])["c"].geometry
    connections = {
        int(item.get("linkIndex")): item
        for item in parse(path).iter("connection")
        if item.get("tl")
    }
    turns = {link for link, item in connections.items() if item.get("dir") == direction}
    assert {turn for turn, _ in geometry.opposed_turns} == turns
    assert {connections[link].get("dir") for _, link in geometry.opposed_turns} == {"s"}
    assert len(geometry.crossing_links) == 4
    assert len(geometry.crossed_links) == 4 * 6  # three links enter by each arm, and three leave


@pytest.mark.parametrize("name", ["acosta", "cologne8", "doerpfeldstr", "ingolstadt7"])
def test_a_real_plan_has_no_sequence_fault(name):
    events = run_audit(read_config(find_public_scenario(name), seconds=200))
    assert {event.kind for event in events} <= WAIT_FAULT_KINDS


def test_the_results_list_each_fault_by_seed(tmp_path):
    config = create_config(tmp_path, format_program("slow", 3, green_s=300))
    results = evaluate(config.path, "plan", seeds=[1, 2])
    assert results["faults"] == {"plan": {"long wait at red": 2}}
    assert results["controllers"]["plan"]["audit_faults"] == [1, 1]
    rows = build_result_tables(results)["faults"]
    assert [(row["seed"], row["kind"], row["signal"]) for row in rows] == [
        (seed, "long wait at red", "c") for seed in (1, 2)
    ]
    assert all(120 < row["time_s"] < 300 for row in rows)
    assert [row[-1] for row in build_faults_table(results).rows] == [row["detail"] for row in rows]
