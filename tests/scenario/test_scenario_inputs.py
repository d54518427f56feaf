"""Valid SUMO input that is easy to misread: each case loads correctly or is rejected by name."""

from itertools import pairwise

import pytest
from report_fixtures import create_report
from scenario_fixtures import build_crossroads

import rightofway
from rightofway import InputError, evaluate, load_scenario
from rightofway.scenario.config import read_config
from rightofway.scenario.diagnostics import route_files
from rightofway.scenario.diagnostics.sumo_warnings import summarize_warnings
from rightofway.scenario.diagnostics.twin_omissions import find_twin_omissions
from rightofway.scenario.launch import build_sumo_command, import_libsumo
from rightofway.scenario.tools import run_tool
from rightofway.studies.progress import Progress

FLOW = '<flow id="f" from="wc" to="ce" begin="0" end="60" period="6"/>'
UNSORTED_FLOWS = (
    '<flow id="late" from="nc" to="cs" begin="900" end="1000" period="5"/>'
    '<flow id="cross" from="wc" to="ce" end="1000" period="10"/>'
)


class MessageLog(Progress):
    def __init__(self):
        self.messages = []

    def show_message(self, text):
        self.messages.append(text)


def build_scenario(directory, routes=FLOW, additional="", options="", seconds=60):
    config = f'<additional-files value="city.add.xml"/>{options}'
    path = build_crossroads(directory, {}, seconds=seconds, config=config)
    path.with_name("city.rou.xml").write_text(f"<routes>{routes}</routes>")
    path.with_name("city.add.xml").write_text(f"<additional>{additional}</additional>")
    return path


@pytest.mark.parametrize("seconds", [60, 1000])  # within 60 s, SUMO itself does not warn
def test_unsorted_route_file_is_rejected_with_the_flow_id(seconds, tmp_path):
    path = build_scenario(tmp_path, FLOW + UNSORTED_FLOWS, seconds=seconds)
    with pytest.raises(InputError, match=r"city\.rou\.xml: .* flow 'cross', .* after 'late'"):
        load_scenario(path)


def test_unsorted_intervals_are_rejected_from_sumos_warning(tmp_path):
    routes = "".join(
        f'<interval begin="{begin_s}" end="60">'
        f'<flow id="from{begin_s}" from="wc" to="ce" period="6"/></interval>'
        for begin_s in (30, 0)
    )
    with pytest.raises(InputError, match=r"city\.rou\.xml: SUMO ignores 'from0'"):
        load_scenario(build_scenario(tmp_path, routes))


def test_additional_files_and_public_transport_lines_need_no_sorting(tmp_path):
    bus = '<trip id="bus" line="7" depart="30" from="ec" to="cw"/>'
    scenario = load_scenario(build_scenario(tmp_path, bus + FLOW, UNSORTED_FLOWS))
    assert len(scenario.demand.trips) == 1 + 10 + 6
    assert scenario.warnings == []


def test_sumos_warnings_are_shown_and_cached(tmp_path):
    path = build_scenario(tmp_path, FLOW.replace("/>", ' departPos="900"/>'))
    (warning,) = load_scenario(path).warnings
    assert warning.startswith("SUMO warns: Invalid departPos 900")
    assert warning.endswith("(10 warnings of this kind)")
    evaluate(path, "plan", seeds=[1], progress=(log := MessageLog()))
    assert warning in log.messages


def test_warnings_that_change_neither_demand_nor_network_are_dropped(grid):
    lines = [
        "Warning: Missing yellow phase in tlLogic 'c', program '0' for tl-index 1.\n",
        "Warning: Vehicle 'a' performs emergency braking on lane 'wc_0', time=3.00.\n",
        "Warning: No route for vehicle 'collision' found.\n",
    ]
    assert summarize_warnings(lines, grid.config) == [
        "SUMO warns: No route for vehicle 'collision' found."
    ]


def test_included_routes_equal_inline_routes_and_invalidate_the_cache(tmp_path):
    routes = '<vType id="t" carFollowModel="IDM" startupDelay="2"/>' + FLOW.replace(
        "/>", ' type="t" departSpeed="0" departPos="100" personNumber="3"/>'
    )
    inline = load_scenario(build_scenario(tmp_path / "inline", routes)).demand
    path = build_scenario(tmp_path / "included", '<include href="parts/outer.xml"/>')
    (parts := path.with_name("parts")).mkdir()
    (parts / "outer.xml").write_text('<routes><include href="inner.xml"/></routes>')
    (parts / "inner.xml").write_text(f"<routes>{routes}</routes>")
    included = load_scenario(path).demand
    assert included.trips.tolist() == inline.trips.tolist()
    assert included.types.tolist() == inline.types.tolist()
    assert (included.types["startup_s"][0], included.trips["depart_position_m"][0]) == (2, 100)
    (parts / "inner.xml").write_text(f"<routes>{FLOW.replace('"6"', '"3"')}</routes>")
    assert len(load_scenario(path).demand.trips) == 20


def test_calibrator_vehicles_are_part_of_the_demand(tmp_path):
    calibrator = (
        '<route id="r" edges="wc ce"/><calibrator id="c" edge="wc" pos="10">'
        '<flow begin="0" end="60" route="r" vehsPerHour="1200" speed="10"/></calibrator>'
    )
    path = build_scenario(tmp_path, additional=calibrator)
    demand = load_scenario(path).demand
    assert len(demand.trips) == pytest.approx(20, abs=2)  # the flow has 10
    assert demand.approximations == [
        "these are not modelled: the speeds and removals of calibrators"
    ]
    assert evaluate(path, "max-pressure", seeds=[1])["faults"]["max-pressure"] == {}


def test_attach_reads_a_file_list_with_a_space_after_the_comma(tmp_path):
    path = build_scenario(tmp_path)
    path.write_text(path.read_text().replace("city.add.xml", "city.add.xml, loop.add.xml"))
    loop = '<inductionLoop id="d" lane="wc_0" pos="150" file="NUL"/>'
    path.with_name("loop.add.xml").write_text(f"<additional>{loop}</additional>")
    assert load_scenario(path).additionals.loops == (("wc_0", 150),)
    sumo = import_libsumo()
    sumo.start(["sumo", "-c", str(path), "--no-step-log"])
    try:
        control = rightofway.attach("max-pressure", sumo)
        for _ in range(10):
            control.step()
            sumo.simulationStep()
        assert sumo.trafficlight.getProgram("c") == "online"
    finally:
        sumo.close()


def test_remote_port_is_ignored(tmp_path):
    path = build_scenario(tmp_path, options='<remote-port value="8813"/>')
    config, saved_path = read_config(path), tmp_path / "effective.sumocfg"
    arguments = build_sumo_command(config, 1, tmp_path)[1:]
    run_tool("sumo", *arguments, "--save-configuration", saved_path, source=path)
    assert '<remote-port value="0"/>' in saved_path.read_text()  # or else loading would hang
    assert "remote-port" not in config.options
    assert len(load_scenario(path).demand.trips) == 10


@pytest.mark.parametrize("name", ["RETIMED", "${HOME}"])
def test_output_directory_may_contain_sumos_placeholders(name, tmp_path):
    path = build_scenario(tmp_path / "city", options='<summary-output value="summary.xml"/>')
    results = evaluate(path, "plan", seeds=[1], outputs=tmp_path / name)
    assert results["controllers"] == evaluate(path, "plan", seeds=[1])["controllers"]
    assert "<step " in (tmp_path / name / "plan" / "seed-1" / "summary.xml").read_text()


@pytest.mark.parametrize(
    "rate", ['number="2500000"', 'period="0.001"', 'vehsPerHour="2.5e6"', 'period="exp(700)"']
)
def test_flow_over_the_vehicle_limit_is_rejected_before_sumo_runs(rate, tmp_path):
    path = build_scenario(tmp_path, FLOW.replace('"60" period="6"', f'"3600" {rate}'), seconds=3600)
    with pytest.raises(InputError, match=r"city\.sumocfg: more than the limit of 2,000,000"):
        route_files.check_route_files(read_config(path))
    route_files.check_route_files(read_config(path, seconds=600))


def test_backlog_is_loaded_with_its_departure_times_and_routes(tmp_path):
    path = build_scenario(tmp_path, FLOW.replace('period="6"', 'number="3000"'), seconds=70)
    scenario = load_scenario(path)
    demand = scenario.demand
    assert demand.trips["depart_s"].tolist() == pytest.approx([n / 50 for n in range(3000)])
    assert scenario.warnings == []


def test_trips_in_a_backlog_have_connected_routes(tmp_path):
    run_tool("netgenerate", "--grid", "--grid.number=4", "-o", tmp_path / "n.xml", source=tmp_path)
    (tmp_path / "r.xml").write_text(
        '<routes><flow id="f" from="A0B0" to="C3D3" end="10" number="100"/></routes>'
    )
    (path := tmp_path / "grid.sumocfg").write_text(
        '<configuration><net-file value="n.xml"/><route-files value="r.xml"/></configuration>'
    )
    scenario = load_scenario(path, seconds=15)
    assert len(scenario.demand.trips) == 100
    for route in set(scenario.demand.trips["route"]):
        edges = [scenario.network.edge_ids[edge] for edge in scenario.demand.get_route(route)]
        assert all(first[2:] == second[:2] for first, second in pairwise(edges))


def test_features_that_the_twin_omits_are_named(tmp_path):
    options = '<step-method.ballistic value="false"/><time-to-impatience value="180.0"/>'
    path = build_scenario(tmp_path, '<vType id="t" lcAssertive="2"/>', options=options)
    assert find_twin_omissions(read_config(path)) == set()
    path = build_scenario(
        tmp_path,
        '<vType id="t" jmDriveAfterRedTime="3">'
        '<param key="has.glosa.device" value="true"/></vType>',
        '<variableSpeedSign id="v" lanes="wc_0"/><include href="works.xml"/>',
        '<load-state value="works.xml"/><step-method.ballistic value="true"/>',
    )
    path.with_name("works.xml").write_text(
        '<additional><rerouter id="r" edges="wc"><interval begin="0" end="9">'
        '<closingLaneReroute id="wc_0"/></interval></rerouter></additional>'
    )
    assert find_twin_omissions(read_config(path)) == {
        "these are not modelled: lane closures, the glosa device, the option "
        "step-method.ballistic, the traffic of load-state, vType.jmDriveAfterRedTime, "
        "variable speed signs"
    }


@pytest.mark.parametrize(("speed_m_s", "note_count"), [(3, 1), (13.89, 0)])
def test_report_warns_if_the_twin_is_far_from_sumo(speed_m_s, note_count, tmp_path):
    sign = (
        f'<variableSpeedSign id="v" lanes="wc_0 ce_0"><step time="0" speed="{speed_m_s}"/>'
        "</variableSpeedSign>"
    )
    flow = '<flow id="f" from="wc" to="ce" period="6" departSpeed="max"/>'
    path = build_scenario(tmp_path / "city", flow, sign, seconds=400)
    notes = create_report(path, "plan", tmp_path / "out", [1])["notes"]
    warning = "The twin is more than 25% from SUMO: under the plan, delay is"
    assert sum(note.startswith(warning) for note in notes) == note_count
    assert (tmp_path / "out" / "report.html").read_text().count(warning) == note_count
