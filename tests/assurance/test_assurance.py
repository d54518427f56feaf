import json
import logging
import threading
from statistics import fmean

import libsumo
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scenario_fixtures import BUSY_FLOWS, build_crossroads, find_public_scenario

import rightofway
from rightofway import InputError, evaluate, load_scenario, with_fallback, wrap_policy
from rightofway.assurance.monitor import Monitor, Violation
from rightofway.assurance.watchdog import PolicyError, Watchdog
from rightofway.cli import main
from rightofway.engine.twin.simulator import Twin, TwinEngine, compute_lane_delays_s
from rightofway.scenario.additionals import Outage
from rightofway.scenario.builders import Grid, build
from rightofway.scenario.perturbation_files import write_perturbed_scenario
from rightofway.scenario.perturbations import Perturbation
from rightofway.scenario.sumo_files import write_xml
from rightofway.scenario.tools import run_tool
from rightofway.scenario.xml import read_root
from rightofway.studies.falsification import read_perturbations
from rightofway.tasks.api import load_controller
from rightofway.tasks.signals.evaluation import create_evaluator
from rightofway.tasks.signals.policy.buffers import FEATURE_COUNT
from rightofway.tasks.signals.policy.features import STAGE_CHANGE, WAIT_TIME, create_initial_weights
from rightofway.tasks.signals.runtime.controller import SignalController, create_learned_controller
from rightofway.tasks.signals.runtime.signal_system import SignalSystem

UNTRAINED = create_learned_controller(create_initial_weights())


def create_slow_controller():
    """Return a policy that changes stage only for a long queue, and so is poor in light traffic."""
    weights = create_initial_weights()
    weights[STAGE_CHANGE], weights[WAIT_TIME] = -3.0, 0.0
    return create_learned_controller(weights)


def get_mean_delays_s(results):
    return {name: fmean(metrics["delay_s"]) for name, metrics in results["controllers"].items()}


def run_monitor(excesses, violations=None):
    """Return the switches of one area whose policy costs `1 + excesses[second]` of its fallback."""
    now_s = 0
    monitor = Monitor([["a"]], "safe", lambda: ([1000 * (1 + excesses[now_s])], [1000.0]))
    for now_s in range(len(excesses)):
        monitor.update(now_s, violations or {})
    return monitor.switches


def test_the_monitor_falls_back_within_seconds_and_returns():
    to_fallback, to_policy = run_monitor([-0.3] * 100 + [0.8] * 200 + [-0.3] * 200)
    assert (to_fallback.to, to_policy.to, to_fallback.area) == ("safe", "policy", ["a"])
    assert 100 < to_fallback.time_s <= 115
    assert 300 < to_policy.time_s <= 320
    assert "1800 s of delay under the policy and 1000 s under safe" in to_fallback.reason


def test_one_outlier_causes_no_switch():
    assert run_monitor([-0.2] * 100 + [50.0] + [-0.2] * 100) == []


def test_a_violation_lowers_the_evidence_needed_to_switch():
    assert run_monitor([0.03] * 600) == []
    assert "queue" in run_monitor([0.03] * 600, {0: Violation("queue")})[0].reason
    assert run_monitor([-0.3] * 600, {0: Violation("queue")}) == []
    assert run_monitor([-0.3] * 5, {0: Violation("locked", is_critical=True)})[0].time_s == 0


def test_without_lookahead_an_ineffective_fallback_returns_to_the_policy():
    monitor = Monitor([["a"]], "safe", lambda: None)
    for now_s in range(700):
        monitor.update(now_s, {0: Violation("queue")})
    assert [(switch.time_s, switch.to) for switch in monitor.switches] == [
        (0, "safe"),
        (200, "policy"),
    ]


@given(st.lists(st.tuples(st.floats(-0.9, 3), st.integers(1, 60)), min_size=1, max_size=40))
def test_no_pattern_of_costs_makes_it_oscillate(segments):
    seconds = [excess for excess, length in segments for _ in range(length)]
    switches = run_monitor((seconds * 3600)[:3600])
    assert [switch.to for switch in switches] == (["safe", "policy"] * 99)[: len(switches)]
    dwells = zip(switches[::2], switches[1::2], strict=False)
    assert all(to_policy.time_s - to_fallback.time_s >= 20 for to_fallback, to_policy in dwells)
    assert len(switches) <= 2 * 3600 / 120 + 2


def test_the_watchdog_reports_timeouts_exceptions_and_nan():
    released = threading.Event()
    hanging = Watchdog(lambda hang: hang and released.wait(), 0.01)
    assert hanging(False) == 0
    for message in ("missed its deadline of 0.01 s", "still not answered"):
        with pytest.raises(PolicyError, match=message):
            hanging(True)
    released.set()
    for policy, message in ((lambda: 1 / 0, "ZeroDivisionError"), (lambda: [np.nan], "NaN")):
        with pytest.raises(PolicyError, match=message):
            Watchdog(policy, 5)()


def run_supervised_loop(scenario, seconds, seed=1):
    twin = Twin(scenario)
    engine = TwinEngine(twin.network_model, twin.create_state(seed))
    controller = with_fallback(UNTRAINED, "gap-out")
    loop = controller.create_control_loop(
        engine, scenario.network, scenario.programs, scenario.additionals
    )
    for _ in range(seconds):
        loop.step()
        engine.step()
    return loop, engine


def test_turning_ratios_are_estimated_from_detections(tmp_path):
    scenario = load_scenario(build_crossroads(tmp_path, {"we": 450, "ws": 150}))
    counts, edges = (
        run_supervised_loop(scenario, 1800)[0].demand_estimator.counts,
        scenario.network.edge_ids,
    )
    estimate = counts.edges[edges.index("wc")]
    turns = counts.turns[estimate["first_turn"] : estimate["end_turn"]]
    shares = {edges[turn["to_edge"]]: turn["count"] / turns["count"].sum() for turn in turns}
    assert shares == pytest.approx({"ce": 0.75, "cs": 0.25, "cn": 0}, abs=0.08)


@pytest.mark.parametrize("name", ["grid", "cologne8"])
def test_the_lookahead_approximates_the_actual_delay(name):
    loop, engine = run_supervised_loop(load_scenario(find_public_scenario(name)), 300)
    is_covered = loop.demand_estimator.counts.fields_of_view["from_m"] < np.inf
    forecast_s, actual_s = (
        0.0,
        -compute_lane_delays_s(engine.network_model, engine.state)[is_covered].sum(),
    )
    for _ in range(15):
        forecast_s += loop.run_lookahead()[0].sum()
        for _ in range(60):
            loop.step()
            engine.step()
    actual_s += compute_lane_delays_s(engine.network_model, engine.state)[is_covered].sum()
    assert forecast_s == pytest.approx(actual_s, rel=0.35)


def test_broken_policies_end_near_their_fallback_in_sumo():
    rng = np.random.default_rng(0)

    def raise_error(*_):
        raise RuntimeError("no model")

    policies = {
        "random": lambda *_: rng.integers(2),
        "frozen": lambda *_: 0,
        "raising": raise_error,
        "nan": lambda *_: np.nan,
    }
    controllers = {
        name: wrap_policy(policy, fallback="gap-out") for name, policy in policies.items()
    }
    controllers["nan weights"] = with_fallback(
        create_learned_controller(np.full(FEATURE_COUNT, np.nan)), "gap-out"
    )
    controllers |= {"gap-out": "gap-out", "alone": controllers["frozen"].without_fallback()}
    results = evaluate(load_scenario("grid", 1200), controllers, seeds=[1])
    delays_s = get_mean_delays_s(results)
    assert delays_s.pop("alone") > 3 * delays_s["gap-out"]
    assert max(delays_s.values()) < 1.2 * delays_s["gap-out"]
    assert not any(results["faults"].values())
    reasons = {name: runs[0][0]["reason"] for name, runs in results["switches"].items()}
    assert "RuntimeError: no model" in reasons["raising"]
    assert "NaN" in reasons["nan"]
    assert "NaN" in reasons["nan weights"]
    assert "lookahead" in reasons["frozen"]


def test_a_policy_with_lookahead_disabled_gets_only_real_observations(grid):
    times = []
    policy = wrap_policy(
        lambda observation, _: times.append(observation[0]) or 0,
        observation=lambda view: [view.time_s],
        lookahead=False,
        fallback="gap-out",
    )
    results = evaluate(grid, policy, engine="twin", seeds=[1])
    assert times == sorted(times)
    assert [switch["to"] for switch in results["switches"]["learned"][0][:2]] == [
        "gap-out",
        "policy",
    ]


def test_attach_falls_back_in_low_demand_and_returns(tmp_path, caplog):
    lull = Grid(lull_veh_h=100, lull_begin_s=300, lull_end_s=600, seconds=900)
    libsumo.start(["sumo", "-c", str(build(lull, tmp_path)), "--no-step-log"])
    with caplog.at_level(logging.INFO, "rightofway"):
        control = rightofway.attach(with_fallback(create_slow_controller(), "gap-out"), libsumo)
        for _ in range(900):
            control.step()
            libsumo.simulationStep()
    libsumo.close()
    to_fallback, to_policy = control.switches[0], control.switches[-1]
    assert (to_fallback.to, to_policy.to) == ("gap-out", "policy")
    assert 300 < to_fallback.time_s < 380 < 600 < to_policy.time_s < 700
    assert to_fallback.reason in caplog.text


def build_outage_scenario(directory, kind, flows):
    path = build_crossroads(
        directory, flows, seconds=1200, config='<additional-files value="out.xml"/>'
    )
    write_xml(directory / "out.xml", "additional", [Outage("nc_0", kind, 100, 700).as_element()])
    return path


@pytest.mark.parametrize("kind", ["dead", "stuck"])
def test_a_failed_detector_is_reported_and_causes_no_starvation(kind, tmp_path):
    path = build_outage_scenario(tmp_path, kind, {"we": 500, "ns": 300})
    controllers = {"guarded": with_fallback(UNTRAINED, "gap-out"), "alone": UNTRAINED}
    results = evaluate(path, controllers, seeds=[1])
    switches = [
        switch for switch in results["switches"]["guarded"][0] if "detector" in switch["reason"]
    ]
    assert [switch["to"] == "fixed time" for switch in switches] == [True, False]
    assert "nc_0" in switches[0]["reason"]
    assert 100 < switches[0]["time_s"] < 260 < 700 < switches[1]["time_s"] < 800
    assert results["faults"]["guarded"] == {}
    assert bool(results["faults"]["alone"]) == (kind == "dead")


def test_an_unknown_kind_of_outage_is_refused(tmp_path):
    path = build_outage_scenario(tmp_path, "asleep", BUSY_FLOWS)
    with pytest.raises(InputError, match=r"out\.xml.*'asleep'.*dead or stuck"):
        evaluate(path, "max-pressure", seeds=[1])


def test_a_fallback_is_stored_and_on_another_network_is_its_plan(tmp_path):
    trained = rightofway.train("grid", tmp_path, steps=1, seconds=300, portable=True)
    stored = load_controller(trained.folder.controller)
    assert stored.fallback.kind == trained.record["selection"]["fallback"] != "plan"
    other = build_crossroads(tmp_path / "other", BUSY_FLOWS, seconds=60)
    assert evaluate(other, stored, seeds=[1])["fallbacks"] == {stored.kind: "plan"}
    alone = rightofway.train("grid", tmp_path / "alone", steps=1, seconds=300, no_fallback=True)
    assert load_controller(alone.folder.controller).fallback is None


@pytest.fixture(scope="module")
def falsified(tmp_path_factory):
    output_directory, controller_path = (
        tmp_path_factory.mktemp("cases"),
        tmp_path_factory.mktemp("in") / "narrow",
    )
    with_fallback(create_slow_controller(), "gap-out").save(controller_path)
    options = [
        "--controller",
        str(controller_path),
        "--seconds",
        "900",
        "--minutes",
        "0.2",
        "--out",
        str(output_directory),
    ]
    with pytest.raises(SystemExit, match="0"):
        main(["falsify", "grid", *options])
    return (
        output_directory,
        controller_path,
        json.loads((output_directory / "cases.json").read_text()),
    )


def test_the_falsifier_saves_a_losing_case_that_runs_again(falsified):
    output_directory, controller_path, findings = falsified
    case = next(entry for entry in findings["cases"] if entry["confirmed"])
    controllers = {
        "alone": with_fallback(controller_path, None),
        "guarded": controller_path,
        "gap-out": "gap-out",
    }
    rerun_delays_s = get_mean_delays_s(
        evaluate(output_directory / case["scenario"], controllers, seeds=[1])
    )
    assert rerun_delays_s["alone"] > 1.2 * rerun_delays_s["gap-out"]
    assert rerun_delays_s["guarded"] < rerun_delays_s["alone"]
    with pytest.raises(InputError, match="holds earlier results"):
        rightofway.falsify("grid", controller_path, output_directory)


def test_training_on_counterexamples_reduces_their_delay(falsified, tmp_path):
    output_directory, controller_path, findings = falsified
    settings = {"seconds": 900, "steps": 1_500_000, "no_fallback": True}
    hardened = rightofway.train(
        "grid", tmp_path, init=controller_path, cases=output_directory, **settings
    ).controller
    case = (
        output_directory
        / next(entry for entry in findings["cases"] if entry["confirmed"])["scenario"]
    )
    delays_s = get_mean_delays_s(
        evaluate(case, {"new": hardened, "old": with_fallback(controller_path, None)}, seeds=[1])
    )
    assert delays_s["new"] < 0.7 * delays_s["old"]


def test_damaged_cases_are_refused(falsified, grid, tmp_path):
    text = (falsified[0] / "cases.json").read_text()
    for damaged in (text[:200], "[]", text.replace('"level": ', '"level": -')):
        (tmp_path / "cases.json").write_text(damaged)
        with pytest.raises(InputError, match=r"cases\.json: damaged"):
            read_perturbations(tmp_path, grid)


@pytest.mark.parametrize("name", ["cologne1", "corridor"])
def test_a_saved_case_has_the_traffic_that_the_twin_ran(name, tmp_path):
    scenario = load_scenario(name if name == "corridor" else find_public_scenario(name), 600)
    lanes = SignalSystem(scenario.network, scenario.programs).approach_lanes
    lane = scenario.network.lane_ids[lanes[scenario.network.lanes["length_m"][lanes].argmax()]]
    case = Perturbation(
        kind="closure", level=0.6, begin_s=scenario.config.begin_s + 60, closed_lane=lane
    )
    path = write_perturbed_scenario(scenario, case, 7, tmp_path / "case")
    stops = [stop.attrib for stop in read_root(path.with_name("case.rou.xml")).iter("stop")]
    assert [stop["lane"] for stop in stops if stop["duration"] == "300"] == [lane]
    sumo = evaluate(path, "plan", seeds=[1])["controllers"]["plan"]
    twin = create_evaluator(Twin(scenario, [case]), SignalController("plan"))([7], case)[0].metrics
    assert twin["vehicles"] == pytest.approx(sumo["vehicles"][0], abs=2)
    assert twin["delay_s"] == pytest.approx(sumo["delay_s"][0], rel=0.3)


def test_a_saved_case_writes_its_outputs_beside_itself(tmp_path):
    path = build_crossroads(
        tmp_path / "city", BUSY_FLOWS, seconds=60, config='<summary-output value="s.xml"/>'
    )
    saved = write_perturbed_scenario(
        load_scenario(path), Perturbation(kind="level", level=2), 1, tmp_path / "a" / "b"
    )
    run_tool("sumo", "-c", saved, source=saved)
    assert saved.with_name("s.xml").exists()
    assert not path.with_name("s.xml").exists()


@pytest.mark.parametrize("kind", ["priority", "traffic_light"])
def test_pretrained_falls_back_during_spillback_over_an_unsignalised_junction(kind, tmp_path):
    path = build_crossroads(tmp_path, {}, seconds=1500)
    (tmp_path / "more.nod.xml").write_text(
        f'<nodes><node id="n" x="0" y="60" type="{kind}"/><node id="far" x="0" y="400"/>'
        '<node id="side" x="200" y="60"/></nodes>'
    )
    (tmp_path / "more.edg.xml").write_text(
        '<edges><edge id="in" from="far" to="n"/><edge id="off" from="n" to="side"/></edges>'
    )
    nodes, edges = (
        f"{tmp_path}/{stem}.xml,{tmp_path}/more.{stem[:3]}.xml" for stem in ("nodes", "edges")
    )
    files = "-n", nodes, "-e", edges, "-o", tmp_path / "city.net.xml"
    run_tool("netconvert", *files, "--no-turnarounds", source=tmp_path)
    (tmp_path / "city.rou.xml").write_text(
        '<routes><flow id="a" from="in" to="cs" end="500" vehsPerHour="1400"/>'
        '<flow id="b" from="wc" to="ce" end="500" vehsPerHour="1800" departSpeed="max"/></routes>'
    )
    (run,) = create_evaluator(Twin(load_scenario(path)), load_controller("pretrained"))([1], None)
    switches = [switch for switch in run.switches if "with no signal" in switch.reason]
    assert [switch.to for switch in switches] == ["gap-out", "policy"] * (kind == "priority")
