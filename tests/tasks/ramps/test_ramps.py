import json
import re
import shlex
from itertools import groupby
from statistics import fmean

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given, settings
from hypothesis import strategies as st
from pettingzoo.test import parallel_api_test
from scenario_fixtures import BUSY_FLOWS, build_crossroads, find_public_scenario

import rightofway
from rightofway import InputError
from rightofway.cluster import local_pool
from rightofway.engine.sumo.episode import SumoRun
from rightofway.engine.twin.simulator import TwinEngine
from rightofway.jit.records import NONE, create_table
from rightofway.scenario.additionals import Outage
from rightofway.scenario.builders import Motorway, build
from rightofway.scenario.metering import build_meters
from rightofway.scenario.motorways import find_motorways
from rightofway.scenario.perturbations import Perturbation
from rightofway.scenario.tools import SUMO_HOME, run_tool
from rightofway.tasks.api import load_controller
from rightofway.tasks.ramps.baselines import metanet
from rightofway.tasks.ramps.baselines.model_fitting import compute_metaline_gains
from rightofway.tasks.ramps.config import BASELINES, RampConfig
from rightofway.tasks.ramps.runtime.control_loop import RampControlLoop
from rightofway.tasks.ramps.runtime.controller import DEFAULT_BASELINE_PARAMS, RampController
from rightofway.tasks.ramps.runtime.policy import create_initial_weights
from rightofway.tasks.ramps.runtime.state import REQUESTED, REST_RATE_VEH_H
from rightofway.tasks.ramps.task import RampTask

ALINEA = RampController("alinea", metadata={"law": {"target": 14}})
UNTRAINED = RampController("learned", {"weights": create_initial_weights()})


@pytest.fixture(scope="module")
def task():
    return RampTask(rightofway.load_scenario("motorway"), RampConfig())


@pytest.fixture(scope="module")
def short_scenario(tmp_path_factory):
    """One ramp for ten minutes, in which the merge becomes congested."""
    options = Motorway(ramps=1, lanes=2, mainline_veh_h=3500, ramp_veh_h=800, seconds=600)
    return build(options, tmp_path_factory.mktemp("short"))


def evaluate_time_spent(task, controller, seeds=range(8), perturbation=None):
    runs = task.create_evaluator(controller)(list(seeds), perturbation)
    return fmean(run.metrics["time_spent_veh_h"] for run in runs), runs


def build_slip_road(directory, ramp_m=400):
    """A two-lane motorway with one on-ramp, and no meter."""
    directory.mkdir()
    (directory / "n.xml").write_text(
        '<nodes><node id="a" x="0" y="0"/><node id="b" x="900" y="0"/><node id="c" x="1500" y="0"/>'
        f'<node id="r" x="{900 - ramp_m}" y="{-ramp_m / 6}"/></nodes>'
    )
    (directory / "e.xml").write_text(
        '<edges><edge id="up" from="a" to="b" numLanes="2" speed="33" priority="2"/>'
        '<edge id="down" from="b" to="c" numLanes="2" speed="33" priority="2"/>'
        '<edge id="slip" from="r" to="b" speed="20" priority="1"/></edges>'
    )
    files = "-n", directory / "n.xml", "-e", directory / "e.xml", "-o", directory / "road.net.xml"
    run_tool("netconvert", *files, "--junctions.endpoint-shape", source=directory)
    (directory / "road.rou.xml").write_text(
        '<routes><route id="on" edges="slip down"/><flow id="m" from="up" to="down" period="6"/>'
        '<flow id="r" route="on" period="15"/>'
        '<flow id="ends" from="slip" to="slip" period="90"/></routes>'
    )
    (directory / "road.sumocfg").write_text(
        '<configuration><net-file value="road.net.xml"/><route-files value="road.rou.xml"/>'
        '<end value="300"/></configuration>'
    )
    return directory / "road.sumocfg"


def test_the_built_in_matches_the_reference_scenario(task):
    reference, built_in = rightofway.load_scenario(find_public_scenario("motorway")), task.scenario
    assert reference.network.lane_ids == built_in.network.lane_ids
    assert (reference.network.lanes == built_in.network.lanes).all()
    assert (reference.demand.trips == built_in.demand.trips).all()
    assert (reference.demand.types == built_in.demand.types).all()
    assert task.meters.tables.meters["limit_veh"].tolist() == [60, 60, 60]


def run_hegyi_benchmark(is_metered):
    """Return the time spent in vehicle-hours and the ramp's longest queue, in Hegyi's benchmark."""
    physics = create_table(
        metanet.METANET_PARAMS,
        [
            dict(
                zip(
                    metanet.METANET_PARAMS.names,
                    (102, 33.5, 180, 1.867, 18, 60, 40, 0.0122),
                    strict=True,
                )
            )
        ],
    )
    segments = create_table(
        metanet.SEGMENT,
        [{"length_km": 1, "lanes": 2, "keeps": 1, "meter": NONE, "end_stretch": 6}] * 6,
    )
    segments["ramp_veh_h"][4], segments["meter"][4] = 2000, 0
    traffic, plans = (
        np.zeros((2, 6), metanet.SEGMENT_STATE),
        np.full((6, metanet.PLAN_INTERVAL_COUNT), 2000.0),
    )
    state, vehicles, queues = traffic[0], 0.0, []
    state["density"], state["speed_km_h"] = (22, 22, 22.5, 24, 30, 32), (80, 80, 78, 72.5, 66, 62)
    state["limit_veh"] = 98
    for step, hours in enumerate(np.arange(900) / 360):
        state["origin_veh_h"][0] = np.interp(hours, (2, 2.25), (3500, 1000))
        state["demand_veh_h"][4] = np.interp(hours, (0, 0.15, 0.35, 0.5), (500, 1500, 1500, 500))
        if is_metered and step % 6 == 0:
            metanet.optimize_plans(physics, segments, traffic, plans, 0, 0.0)
        state["rate_veh_h"] = plans[:, 0]
        vehicles += metanet.step_metanet(physics, segments, state, 0, 6)
        queues.append(state["queue_veh"][4])
    return vehicles / 360, max(queues)


def test_metanet_matches_hegyis_benchmark():
    assert run_hegyi_benchmark(False)[0] == pytest.approx(1438.3, abs=0.2)
    time_spent_veh_h, queue_veh = run_hegyi_benchmark(True)
    # The published optimum had perfect knowledge of future demand.
    assert time_spent_veh_h == pytest.approx(1365.7, rel=0.025)
    assert queue_veh <= 102


def test_metaline_uses_upstream_meters_for_a_downstream_merge(task):
    integral = compute_metaline_gains(task.meters, 30, 70, 2)[:, :3, 1]
    assert (np.diag(integral) > 0).all()
    assert integral[0, 2] > 0
    assert integral[1, 2] > abs(integral[2, 1])


def test_the_twin_breaks_down_and_metering_helps(task):
    unmetered, _ = evaluate_time_spent(task, RampController("plan"), range(16))
    assert 240 < unmetered < 330  # SUMO gives about 280, and free flow 151
    assert evaluate_time_spent(task, ALINEA)[0] < 0.95 * unmetered
    assert evaluate_time_spent(task, UNTRAINED)[0] < 0.9 * unmetered


@settings(max_examples=8)
@given(
    rates=st.lists(
        st.floats() | st.floats(0, 2000) | st.just(REST_RATE_VEH_H), min_size=3, max_size=40
    ),
    hold_s=st.integers(1, 60),
    min_red_s=st.sampled_from([2.0, 3.0]),
)
def test_no_request_violates_the_meter_rules(task, rates, hold_s, min_red_s):
    meters = RampTask(task.scenario, RampConfig(min_red_s=min_red_s, max_queue_veh=40)).meters
    params = UNTRAINED.build_params(meters)
    params.kinds[:] = REQUESTED
    sim_state = task.twin.create_state(1, (0, 900), case=Perturbation(kind="level", level=0.8))
    control, aspects, passed_counts = (
        RampControlLoop(TwinEngine(task.twin.network_model, sim_state), meters, params),
        "",
        [],
    )
    for second in range(900):
        control.set_requests(np.resize(np.roll(rates, second // hold_s), 3))
        control.step()
        aspects += chr(control.controller_state.aspects[0])
        passed_counts.append(
            sim_state.lanes["entry_count"][meters.network.lane_ids.index(":t0_0_0")]
        )
        control.engine.step()
    intervals = [(aspect, len(list(run))) for aspect, run in groupby(aspects)][:-1]
    assert all(seconds >= {"r": min_red_s, "y": 3, "G": 1}[aspect] for aspect, seconds in intervals)
    assert "yG" not in aspects
    assert "ry" not in aspects
    greens = list(re.finditer("(?<=r)G+(?=r)", aspects))
    assert all(passed_counts[green.end()] - passed_counts[green.start()] == 1 for green in greens)
    starts = np.array([green.start() for green in greens])
    assert (starts[5:] - starts[:-5] >= 5 * 4 - 1).all()
    assert control.controller_state.readings["max_queue_veh"].max() <= 40


@pytest.mark.parametrize("veh_h", [300, 500])
def test_a_meter_with_a_queue_releases_at_its_rate(task, veh_h):
    meters = RampTask(task.scenario, RampConfig(max_queue_veh=500)).meters
    law = {"rate_veh_h": veh_h, "start_share": 0}
    params = RampController("fixed-rate", metadata={"law": law}).build_params(meters)
    control = RampControlLoop(
        TwinEngine(task.twin.network_model, task.twin.create_state(0)), meters, params
    )
    counts = []
    for _ in range(1500):
        control.step()
        control.engine.step()
        counts.append(control.controller_state.readings["departure_count"][0])
    assert (counts[-1] - counts[600]) * 4 == pytest.approx(veh_h, rel=0.03)


def test_a_ramp_with_a_dead_detector_is_not_held(task):
    perturbation = Perturbation(kind="detector", outage=Outage("r1_0", "dead", 300, 5400))
    _, runs = evaluate_time_spent(task, ALINEA, [0], perturbation)
    assert runs[0].metrics["max_queue_t1_veh"] < 35 < runs[0].metrics["max_queue_t2_veh"]


@pytest.mark.parametrize(
    ("policy", "reason"),
    [(lambda *_: [-1, -1, -1], "quiet motorway"), (lambda *_: 1 / 0, "raised ZeroDivisionError")],
)
def test_the_monitor_switches_from_a_bad_policy_to_the_fallback(task, policy, reason):
    wrapped = rightofway.wrap_policy(policy, task="ramps", fallback=ALINEA)
    perturbation = Perturbation(kind="level", level=0.6)
    (unmonitored, _), (monitored, runs) = (
        evaluate_time_spent(task, controller, [0], perturbation)
        for controller in (
            rightofway.wrap_policy(lambda *_: [-1] * 3, task="ramps", fallback=None),
            wrapped,
        )
    )
    assert reason in runs[0].switches[0].reason
    assert monitored < 0.9 * unmonitored


def test_every_law_runs_in_sumo_with_no_fault_and_a_study_selects(short_scenario, tmp_path):
    results = rightofway.evaluate(short_scenario, ["plan", *BASELINES, UNTRAINED], seeds=[1])
    assert not any(results["faults"].values())
    queues = {name: metrics["max_queue_veh"][0] for name, metrics in results["controllers"].items()}
    assert max(queues.values()) <= 60
    trained = rightofway.train(
        short_scenario, tmp_path, steps=20_000, no_fallback=True, speed_limits=True
    )
    stored = load_controller(trained.folder.controller)
    assert (stored.config.speed_limits, stored.metadata) == (True, {"meters": ["t0"]})
    with pytest.raises(InputError, match="belong to another network"):
        rightofway.evaluate("motorway", trained.folder.controller)


def test_a_queue_past_its_limit_is_a_fault(short_scenario):
    scenario = rightofway.load_scenario(short_scenario, seconds=200, scale=3)
    results = rightofway.evaluate(scenario, ALINEA, seeds=[1], max_queue_veh=4)
    assert results["faults"]["alinea"] == {"queue over its limit": 1}


def test_where_metering_cannot_help_none_is_delivered(tmp_path):
    scenario_path = build_slip_road(tmp_path / "my road")
    results = rightofway.study(scenario_path, tmp_path / "out", steps=1)
    assert (results["task"], results["delivered"]) == ("ramps", "plan")
    assert "a copy with meters is run" in results["notes"][0]
    assert shlex.split(results["notes"][0].split("`")[1])[3:] == [
        str(scenario_path),
        "--out",
        "metered",
    ]
    assert "Metering cannot help" in (tmp_path / "out" / "report.html").read_text()


def test_the_papers_table_learns_and_is_stored(short_scenario, tmp_path):
    trained = rightofway.train(short_scenario, tmp_path, preset="paper", steps=100)
    agent = load_controller(trained.folder.controller).agent
    assert (agent.env_config.decision_s, agent.act.is_table) == (300, True)
    assert trained.record["training"][-1]["steps"] >= 100


def test_falsify_confirms_a_case_for_a_poor_policy(short_scenario, tmp_path):
    poor_controller = rightofway.with_fallback(
        RampController("learned", {"weights": -create_initial_weights()}), ALINEA
    )
    rightofway.falsify(short_scenario, poor_controller, tmp_path, minutes=0.01)
    findings = json.loads((tmp_path / "cases.json").read_text())
    confirmed = next(
        finding["time_spent_veh_h"] for finding in findings["cases"] if finding["confirmed"]
    )
    assert fmean(confirmed["policy"]) > fmean(confirmed["fallback"])


def run_online_learning(config, controller, outputs):
    run = SumoRun(config, 1, outputs)
    run.sumo.vehicletype.setTau("car", 1.6)
    control = rightofway.attach(controller, run.sumo, learn=True)
    for _ in range(400):
        control.step()
        run.sumo.simulationStep()
    run.close()
    return control.controller, control._online_learner._trainer.twin.scenario.demand.types[
        "headway_s"
    ]


def test_online_learning_calibrates_the_twin_to_observed_drivers(short_scenario):
    config, monitored = (
        rightofway.load_scenario(short_scenario).config,
        rightofway.with_fallback(UNTRAINED, ALINEA),
    )
    learned, headways_s = local_pool.Pool().submit(run_online_learning, config, monitored).result()
    assert headways_s[0] == pytest.approx(1.6, abs=0.2)
    assert (learned.parameters["weights"] != create_initial_weights()).any()
    assert learned.fallback.metadata == ALINEA.metadata


def test_the_environments_pass_the_api_checks(short_scenario):
    env = gymnasium.make("rightofway/RampMeter-v0", seconds=300, render_mode="rgb_array")
    assert env.action_space.shape == (3,)
    check_env(env.unwrapped)
    parallel_api_test(parallel_env := rightofway.parallel_env("motorway", seconds=120), 10)
    assert parallel_env.possible_agents == ["t0", "t1", "t2"]
    waits_s = {}
    for engine in ("twin", "sumo"):
        env = gymnasium.make(
            "rightofway/RampMeter-v0", scenario=short_scenario, engine=engine, decision_s=300
        )
        env.reset(seed=1)
        waits_s[engine] = [env.step([-1.0]) for _ in range(2)][-1][4]["metrics"]["max_wait_s"]
        env.close()
    assert waits_s["twin"] == pytest.approx(waits_s["sumo"], rel=0.5)
    assert min(waits_s.values()) > 120


def test_ramps_are_detected_in_sumos_game_scenarios(tmp_path):
    game = rightofway.load_scenario(SUMO_HOME / "tools/game/ramp.sumocfg", seconds=10)
    assert [ramp.meter for ramp in find_motorways(game.network).ramps] == ["gneJ16"]
    built = build_meters(SUMO_HOME / "tools/game/A10KW.sumocfg", tmp_path)
    results = rightofway.evaluate(
        rightofway.load_scenario(built.config, seconds=40), ALINEA, seeds=[1]
    )
    assert len([name for name in results["controllers"]["alinea"] if "queue_meter" in name]) == 2


def test_a_motorway_with_many_ramps_and_exits_keeps_flowing(tmp_path):
    scenario = rightofway.load_scenario(
        build(Motorway(ramps=7, seconds=900, incident_s=10), tmp_path)
    )
    task = RampTask(scenario, RampConfig())
    assert task.meters.tables.meters["first_peer"].tolist() == [0] * 4 + [4] * 3
    assert len(scenario.demand.stops) == 1
    metrics = task.create_evaluator(
        RampController("hero", metadata={"law": DEFAULT_BASELINE_PARAMS})
    )([0], None)[0].metrics
    assert metrics["arrived"] > 0.6


def test_invalid_input_is_named_in_the_error(tmp_path):
    city = build_crossroads(tmp_path / "city", BUSY_FLOWS, seconds=60)
    for call, message in [
        (lambda: rightofway.evaluate(city, "alinea"), r"city\.net\.xml: no edge .* on-ramp"),
        (
            lambda: rightofway.evaluate(build_slip_road(tmp_path / "a", 70), "alinea"),
            "edge 'slip' is too",
        ),
        (lambda: rightofway.train("motorway", min_rate_veh_h=950), "min_rate_veh_h is 950, above"),
        (lambda: rightofway.train("motorway", min_red_s=5), "min_red_s at 5 .* at most 600"),
        (lambda: rightofway.evaluate("motorway", meters="t9"), "'t9', but .* t0, t1, t2"),
        (lambda: rightofway.train("motorway", sensing="loops"), "for the signals task, not ramps"),
        (
            lambda: rightofway.evaluate("motorway", ["alinea", "webster"]),
            "webster: made for the sig",
        ),
    ]:
        with pytest.raises(InputError, match=message):
            call()
