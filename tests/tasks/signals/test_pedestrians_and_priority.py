"""Pedestrians, passengers and emergency vehicles."""

from dataclasses import replace
from itertools import groupby
from statistics import fmean

import libsumo
import pytest
from scenario_fixtures import build_crossroads

from rightofway import attach, evaluate, load_scenario
from rightofway.reporting import summary
from rightofway.scenario.builders import Corridor, build
from rightofway.tasks.signals.config import SignalConfig
from rightofway.tasks.signals.policy.features import create_initial_weights
from rightofway.tasks.signals.runtime.controller import create_learned_controller
from rightofway.tasks.signals.timing.geometry import find_geometries

UNTRAINED = create_learned_controller(create_initial_weights())
WITHOUT_PRIORITY = replace(UNTRAINED, config=SignalConfig(no_priority=True))
CROSSINGS = "--sidewalks.guess", "--crossings.guess"


def add_demand(path, xml):
    routes = path.with_name("city.rou.xml")
    routes.write_text(routes.read_text().replace("<routes>", f"<routes>{xml}"))
    return path


def compute_means(results, metric):
    return {name: fmean(metrics[metric]) for name, metrics in results["controllers"].items()}


def test_a_crossing_is_green_only_on_demand_and_for_the_full_walk_time(tmp_path):
    path = build_crossroads(tmp_path, {"we": 900, "ew": 900}, seconds=400, netconvert=CROSSINGS)
    walk = '<walk from="wc" to="cw" arrivalPos="10"/>'
    people = f'<person id="p" depart="100" departPos="-10">{walk}</person>'
    path.with_name("people.xml").write_text(f"<routes>{people}</routes>")
    heads = find_geometries(load_scenario(path).network)["c"].crossing_lengths_m
    routes = f"{path.with_name('city.rou.xml')},{path.with_name('people.xml')}"
    libsumo.start(["sumo", "-c", str(path), "-r", routes, "--no-step-log"])
    control, walks, waited_s = attach(UNTRAINED, libsumo), [], 0
    for _ in range(400):
        control.step()
        libsumo.simulationStep()
        state = libsumo.trafficlight.getRedYellowGreenState("c")
        walks.append(sum(state[head] == "G" for head in heads))
        waited_s = max([waited_s, *map(libsumo.person.getWaitingTime, libsumo.person.getIDList())])
    assert libsumo.person.getIDCount() == 0
    libsumo.close()
    assert [(count, len(list(run))) for count, run in groupby(walks[20:]) if count] == [(1, 7)]
    assert 5 < waited_s < 120


def test_cross_traffic_waits_for_a_cyclist_who_is_still_inside(tmp_path):
    path = build_crossroads(tmp_path, {"we": 2000}, lanes=4, seconds=900)
    bikes = '<flow id="b" type="DEFAULT_BIKETYPE" end="900" period="4" from="nc" to="cs"/>'
    libsumo.start(["sumo", "-c", str(add_demand(path, bikes)), "--no-step-log"])
    head = libsumo.trafficlight.getControlledLanes("c").index("wc_1")
    control, was_green, cyclist_counts = attach(UNTRAINED, libsumo), True, []
    for _ in range(900):
        control.step()
        is_green = libsumo.trafficlight.getRedYellowGreenState("c")[head] == "G"
        if is_green and not was_green:
            cyclist_ids = [name for name in libsumo.vehicle.getIDList() if name.startswith("b")]
            cyclist_counts.append(
                sum(libsumo.vehicle.getLaneID(name)[0] == ":" for name in cyclist_ids)
            )
        was_green = is_green
        libsumo.simulationStep()
    libsumo.close()
    assert len(cyclist_counts) > 5
    assert not any(cyclist_counts)


def test_the_audit_detects_a_long_pedestrian_wait_and_the_interlock_prevents_it(tmp_path):
    options = *CROSSINGS, "--tls.green.time", "250"
    path = build_crossroads(tmp_path, {"we": 1200}, seconds=550, netconvert=options)
    walk = '<walk from="wc" to="cw" arrivalPos="10"/>'
    add_demand(
        path, f'<personFlow id="p" end="500" period="40" departPos="-10">{walk}</personFlow>'
    )
    faults = evaluate(path, ["plan", "max-pressure"], seeds=[1])["faults"]
    assert faults["plan"]["long wait on foot"] > 0
    assert faults["max-pressure"] == {}


@pytest.fixture(scope="module")
def corridor(tmp_path_factory):
    options = Corridor(signals=2, bus_headway_s=130, emergency_headway_s=290, seconds=1500)
    return load_scenario(build(options, tmp_path_factory.mktemp("corridor")))


@pytest.fixture(scope="module")
def sumo_results(corridor):
    return evaluate(
        corridor,
        {"plan": "plan", "priority": UNTRAINED, "no-priority": WITHOUT_PRIORITY},
        seeds=[1, 2],
    )


def test_priority_speeds_buses_and_emergency_vehicles_legally(sumo_results):
    assert not any(sumo_results["faults"].values())
    for metric, share in (("delay_bus_s", 0.85), ("delay_emergency_s", 0.85)):
        means = compute_means(sumo_results, metric)
        assert means["priority"] < share * means["no-priority"]


def test_the_twin_agrees_with_sumo_mode_by_mode(corridor, sumo_results):
    twin = evaluate(
        corridor, {"plan": "plan", "priority": UNTRAINED}, engine="twin", seeds=[1, 2, 3]
    )
    for metric in ("delay_car_s", "delay_pedestrian_s", "delay_per_person_s"):
        expected = compute_means(sumo_results, metric)
        for name, actual in compute_means(twin, metric).items():
            assert actual == pytest.approx(expected[name], rel=0.3)


def test_results_are_tabulated_by_mode(sumo_results):
    headings, rows = summary.build_mode_table(sumo_results)
    assert headings[1:] == ["Per person", "Car", "Bus", "Emergency", "Pedestrian"]
    assert [row[0] for row in rows] == ["plan", "priority", "no-priority"]


@pytest.mark.parametrize("engine", ["sumo", "twin"])
@pytest.mark.parametrize(("attribute", "person_count"), [('personNumber="4"', 4), ("", 20)])
def test_bus_delay_is_weighted_by_occupancy(engine, attribute, person_count, tmp_path):
    bus = (
        '<vType id="b" vClass="bus"/>'
        f'<trip id="b" type="b" depart="0" from="wc" to="ce" {attribute}/>'
    )
    path = add_demand(build_crossroads(tmp_path, {"ns": 120}, seconds=300), bus)
    metrics = {
        name: values[0]
        for name, values in evaluate(path, "plan", engine=engine, seeds=[1])["controllers"][
            "plan"
        ].items()
    }
    total_s = 10 * metrics["delay_car_s"] + person_count * metrics["delay_bus_s"]
    assert metrics["delay_per_person_s"] == pytest.approx(total_s / (10 + person_count))


def test_control_recovers_from_an_emergency_vehicle_that_never_moves(tmp_path):
    ambulance = (
        '<vType id="e" vClass="emergency"/><trip id="e" type="e" depart="0" from="wc" to="ce">'
        '<stop lane="wc_0" endPos="185" triggered="person"/></trip>'
    )
    path = add_demand(build_crossroads(tmp_path, {"ns": 400}, seconds=900), ambulance)
    results = evaluate(path, UNTRAINED, seeds=[1])
    assert results["faults"] == {"learned": {}}
    assert compute_means(results, "delay_car_s")["learned"] < 30


def test_bicycle_speed_in_the_twin_matches_sumo(tmp_path):
    bicycles = (
        '<vType id="b" vClass="bicycle"/><flow id="b" type="b" period="30" from="wc" to="ce"/>'
    )
    path = add_demand(build_crossroads(tmp_path, {"ns": 100}, seconds=600), bicycles)
    sumo, twin = (
        compute_means(evaluate(path, "plan", engine=engine, seeds=[1]), "speed_m_s")
        for engine in ("sumo", "twin")
    )
    assert twin == pytest.approx(sumo, rel=0.15)
