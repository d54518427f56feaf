import pytest

import rightofway
from rightofway import InputError
from rightofway.scenario.motorways import find_motorways
from rightofway.scenario.tools import run_tool
from rightofway.tasks.ramps.config import RampConfig
from rightofway.tasks.ramps.runtime.controller import RampController
from rightofway.tasks.ramps.task import RampTask
from rightofway.tasks.registry import choose_task, describe_task_choice

FIXED_RATE = RampController("fixed-rate", metadata={"law": {"rate_veh_h": 300, "start_share": 0}})
RAMP_CHOICE = "The task is ramps. The network has on-ramps, and no signals other than their meters."


def load_merge(directory, states_by_signal, ramp_lanes=1, merge_lanes=None):
    """A ramp through the nodes `feeder` and `meter` joins two lanes at `merge`, all at 30 m/s."""
    positions = {"a": (0, 0), "merge": (900, 0), "drop": (1150, 0), "z": (1500, 0)}
    positions |= {"r": (0, -180), "feeder": (200, -140), "meter": (750, -30)}
    nodes = "".join(
        f'<node id="{name}" x="{x}" y="{y}" '
        f'type="{"traffic_light" if name in states_by_signal else "priority"}"/>'
        for name, (x, y) in positions.items()
    )
    edges = "".join(
        f'<edge id="{name}" from="{start}" to="{end}" numLanes="{lane_count}" speed="30"/>'
        for name, start, end, lane_count in [
            ("up", "a", "merge", 2),
            ("weave", "merge", "drop", merge_lanes or 2 + ramp_lanes),
            ("down", "drop", "z", 2),
            ("entry", "r", "feeder", ramp_lanes),
            ("storage", "feeder", "meter", ramp_lanes),
            ("slip", "meter", "merge", ramp_lanes),
        ]
    )
    programs = "".join(
        f'<tlLogic id="{signal}" type="static" programID="own">'
        + "".join(f'<phase duration="10" state="{state}"/>' for state in states)
        + "</tlLogic>"
        for signal, states in states_by_signal.items()
    )
    files = {
        "nodes.xml": f"<nodes>{nodes}</nodes>",
        "edges.xml": f"<edges>{edges}</edges>",
        "add.xml": f"<additional>{programs}</additional>",
        "rou.xml": '<routes><flow id="m" from="up" to="down" period="3" departSpeed="max"/>'
        '<flow id="r" from="entry" to="down" period="4" departLane="free"/></routes>',
        "merge.sumocfg": '<configuration><net-file value="net.xml"/><route-files value="rou.xml"/>'
        '<additional-files value="add.xml"/><end value="200"/></configuration>',
    }
    for name, text in files.items():
        (directory / name).write_text(text)
    nodes_path, edges_path, net_path = (
        directory / f"{name}.xml" for name in ("nodes", "edges", "net")
    )
    run_tool("netconvert", "-n", nodes_path, "-e", edges_path, "-o", net_path, source=directory)
    return rightofway.load_scenario(directory / "merge.sumocfg")


def describe_default_task(scenario):
    return describe_task_choice(scenario, choose_task(scenario).spec.name)


def test_ramp_as_wide_and_fast_as_the_carriageway_is_metered(tmp_path):
    scenario = load_merge(tmp_path, {"meter": ["GG", "rr"]}, ramp_lanes=2)
    assert describe_default_task(scenario) == RAMP_CHOICE
    motorways = find_motorways(scenario.network, scenario.programs)
    (carriageway,), (ramp,) = motorways.carriageways, motorways.ramps
    assert [scenario.network.edge_ids[edge] for edge in carriageway] == ["up", "weave", "down"]
    assert ramp.meter == "meter"
    results = rightofway.evaluate(scenario, FIXED_RATE, seeds=[1])
    assert results["faults"]["fixed-rate"] == {}
    assert results["controllers"]["fixed-rate"]["max_queue_veh"][0] > 15


def test_two_equal_motorways_that_merge_have_no_ramp(tmp_path):
    assert find_motorways(load_merge(tmp_path, {}, ramp_lanes=2).network).ramps == []


@pytest.mark.parametrize("states", [["GGG", "rGG"], ["GGGG", "rrGG"]])
def test_signal_at_the_merge_meters_the_ramp_and_not_the_carriageway(states, tmp_path):
    scenario = load_merge(tmp_path, {"merge": states}, ramp_lanes=len(states[0]) - 2)
    assert describe_default_task(scenario) == RAMP_CHOICE
    for engine in ("sumo", "twin"):
        results = rightofway.evaluate(scenario, FIXED_RATE, seeds=[1], engine=engine)
        metrics = results["controllers"]["fixed-rate"]
        assert not results["faults"].get("fixed-rate")
        assert metrics["max_queue_merge_veh"][0] > 20
        assert metrics["mainline_speed_m_s"][0] > 23


def test_signal_that_stops_the_carriageway_is_named(tmp_path):
    scenario = load_merge(tmp_path, {"merge": ["rGG", "Grr"]})
    reason = "because the program also stops the carriageway: signal merge."
    assert describe_default_task(scenario).startswith("The task is signals.")
    assert describe_default_task(scenario).endswith(reason)
    with pytest.raises(InputError, match=reason):
        RampTask(scenario, RampConfig())


def test_signal_at_a_merge_with_no_acceleration_lane_is_named(tmp_path):
    scenario = load_merge(tmp_path, {"merge": ["gGG", "rGG"]}, merge_lanes=2)
    assert "no acceleration lane" in describe_default_task(scenario)


def test_signal_far_from_the_merge_is_named_under_both_tasks(tmp_path):
    scenario = load_merge(tmp_path, {"meter": ["G", "r"], "feeder": ["G", "r"]})
    note = (
        "Not taken as a meter, because a meter is an on-ramp's last signal, within 600 m of the "
        "merge, and stops no other traffic: signal feeder."
    )
    assert describe_default_task(scenario) == (
        f"The task is signals. The network has traffic signals. {note} "
        "To meter its on-ramps instead, give --task ramps."
    )
    assert describe_task_choice(scenario, "ramps").endswith("by --task or by the controllers.")
    assert RampTask(scenario, RampConfig()).get_warnings() == [note]
