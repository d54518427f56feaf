import json
from statistics import fmean

import gymnasium
import numpy as np
import pytest
import traci
from gymnasium.utils.env_checker import check_env
from hypothesis import given, settings
from hypothesis import strategies as st
from pettingzoo.test import parallel_api_test
from scenario_fixtures import BUSY_FLOWS, build_crossroads, find_public_scenario

import rightofway
from rightofway import InputError
from rightofway.cli import main
from rightofway.cluster.local_pool import Pool
from rightofway.engine.fleet import is_selected
from rightofway.scenario.builders import Highway, Ring, build
from rightofway.scenario.tools import SUMO_HOME
from rightofway.tasks.api import load_controller
from rightofway.tasks.base.task_spec import TrainingConfig
from rightofway.tasks.vehicles.config import FleetConfig
from rightofway.tasks.vehicles.controller import DEFAULT_BASELINE_PARAMS, FleetController
from rightofway.tasks.vehicles.policy import list_initial_weights
from rightofway.tasks.vehicles.task import FleetTask

GREEDY = FleetController("greedy", metadata={"law": DEFAULT_BASELINE_PARAMS})


def compute_mean_speeds(scenario, controllers, **options):
    results = rightofway.evaluate(scenario, controllers, **{"seeds": [1, 2]} | options)
    assert not any(any(metrics["collided"]) for metrics in results["controllers"].values())
    return [fmean(metrics["speed_m_s"]) for metrics in results["controllers"].values()]


def create_random_controller(seed):
    rng = np.random.default_rng(seed)
    return rightofway.wrap_policy(
        lambda *_: rng.choice([-9, -1, 0, 1, 1, 1, 9, np.nan], 2), task="vehicles", fallback=None
    )


def test_built_in_highway_equals_the_reference_scenario():
    reference, built_in = map(
        rightofway.load_scenario, (find_public_scenario("highway"), "highway")
    )
    assert (reference.network.lanes["length_m"] == built_in.network.lanes["length_m"]).all()
    for name in ("trips", "types", "route_edges"):
        assert (getattr(reference.demand, name) == getattr(built_in.demand, name)).all()


@pytest.mark.parametrize(("scenario", "expected_speed"), [("ring", 3.29), ("highway", 20.1)])
def test_both_engines_give_the_known_speed_of_human_drivers(scenario, expected_speed):
    twin, sumo = (
        compute_mean_speeds(scenario, ["plan", GREEDY], engine=engine)
        for engine in ("twin", "sumo")
    )
    assert sumo[0] == pytest.approx(expected_speed, rel=0.03)
    assert twin == pytest.approx(sumo, rel=0.05)


def test_one_vehicle_damps_the_waves_on_rings_of_two_lengths(tmp_path):
    trained = rightofway.train("ring", tmp_path / "out", steps=3_000_000, no_fallback=True)
    for length_m in (230, 260):
        ring = build(Ring(length_m=length_m), tmp_path / str(length_m))
        equilibrium_speed = length_m / 22 - 7  # the gap beyond the minimum, over a headway of 1 s
        assert (
            compute_mean_speeds(ring, trained.folder.controller, seeds=[1])[0]
            > 0.97 * equilibrium_speed
        )


def test_run_shorter_than_the_warm_up_is_measured_in_full():
    ring = rightofway.load_scenario("ring", seconds=60)
    metrics = rightofway.evaluate(ring, "plan", engine="twin", seeds=[1])["controllers"]["plan"]
    assert metrics["flow_veh_h"][0] == pytest.approx(
        metrics["speed_m_s"][0] * 3600 * 22 / 260, rel=0.1
    )


def test_tuned_baselines_raise_the_speed_on_the_ring():
    plan, *baseline_speeds = compute_mean_speeds(
        "ring", ["plan", "follower-stopper", "pi-saturation"], engine="twin"
    )
    assert min(baseline_speeds) > 1.25 * plan


@settings(max_examples=5)
@given(seed=st.integers(0, 1000), vehicles=st.sampled_from([40, 150]))
def test_no_action_causes_a_collision_in_the_twin(seed, vehicles, tmp_path_factory):
    config_path = build(
        Highway(vehicles=vehicles, lanes=3, seconds=60), tmp_path_factory.mktemp("road")
    )
    assert (
        compute_mean_speeds(
            config_path, create_random_controller(seed), engine="twin", seeds=[seed], share=0.7
        )[0]
        > 0
    )


def test_no_action_causes_a_collision_in_sumo():
    assert (
        compute_mean_speeds(rightofway.load_scenario("highway", 120), create_random_controller(0))[
            0
        ]
        > 0
    )


def test_fleet_with_departures_and_arrivals_obeys_signals(tmp_path):
    scenario_path = build_crossroads(tmp_path, BUSY_FLOWS, lanes=2, seconds=200)
    controller = FleetController("learned", {"weights": list_initial_weights()[1]})
    twin, sumo = (
        rightofway.evaluate(scenario_path, controller, engine=engine, seeds=[1], share=0.5)[
            "controllers"
        ]["learned"]
        for engine in ("twin", "sumo")
    )
    assert sumo["fleet"][0] == pytest.approx(sumo["vehicles"][0] / 2, abs=2)
    assert (sumo["collided"], sumo["stops"][0] > 0.2) == ([0], True)
    assert twin["speed_m_s"] == pytest.approx(sumo["speed_m_s"], rel=0.15)
    env = rightofway.parallel_env(scenario_path, task="vehicles", share=0.5)
    env.reset(seed=1)
    arrived, observed_agents = set(), set(env.agents)
    while env.agents:
        _, _, terminated, _, _ = env.step(dict.fromkeys(env.agents, (1, 0)))
        arrived |= {name for name, has_ended in terminated.items() if has_ended}
        observed_agents |= set(terminated)
        assert not arrived & set(env.agents)
    assert 20 < len(arrived) < len(observed_agents) <= len(env.possible_agents)


@given(share=st.floats(0, 1), count=st.integers(1, 500))
def test_selected_count_is_the_nearest_to_the_share(share, count):
    assert abs(is_selected(np.arange(count), share).sum() - share * count) <= 0.5 + 1e-9


def test_a_type_is_controlled_over_traci_and_the_rest_are_not():
    config = rightofway.load_scenario("highway").config.path
    traci.start([str(SUMO_HOME / "bin" / "sumo"), "-c", str(config), "--no-step-log"])
    try:
        braking_controller = rightofway.wrap_policy(
            lambda *_: (-0.1, 0), task="vehicles", fallback=None
        )
        control = rightofway.attach(braking_controller, traci, vehicle_type="lorry")
        for _ in range(20):
            control.step()
            traci.simulationStep()
        controlled_ids = [
            name for name in traci.vehicle.getIDList() if traci.vehicle.getSpeedMode(name) != 31
        ]
        assert {traci.vehicle.getTypeID(name) for name in controlled_ids} == {"lorry"}
        assert len(controlled_ids) == 6
        assert max(map(traci.vehicle.getSpeed, controlled_ids)) < 15
    finally:
        traci.close()


@pytest.mark.parametrize(
    ("policy", "reason"), [(lambda *_: (-1, 0), "stalled"), (lambda *_: 1 / 0, "raised")]
)
def test_monitor_switches_a_failing_policy_to_the_fallback(policy, reason):
    wrapped = rightofway.wrap_policy(policy, task="vehicles", fallback=GREEDY, share=0.05)
    results = rightofway.evaluate("highway", wrapped, engine="twin", seeds=[1])
    assert reason in results["switches"]["learned"][0][0]["reason"]
    assert results["controllers"]["learned"]["speed_m_s"][0] > 14


@pytest.mark.parametrize("algo", ["q", "ddqn"])
def test_paper_preset_trains_and_runs_in_sumo(algo, tmp_path):
    rightofway.train("highway", tmp_path, preset="paper", algo=algo, steps=5000, seconds=30)
    agent = load_controller(tmp_path / "controller.safetensors").agent
    assert (agent.env_config.actions, agent.env_config.reward) == ("paper", "speed")
    assert agent.act.is_table or agent.act.network[:4] == ("mlp", (7,), 4, (36, 36, 36))


def test_the_papers_observation_alone_does_not_drop_the_fallback(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "rightofway.studies.study._run_training", lambda task, settings, *_: settings
    )
    settings = rightofway.train("highway", tmp_path, algo="ppo", observation="paper")
    assert (settings.observation, settings.no_fallback) == ("paper", False)


def test_q_learning_is_faster_than_human_drivers():
    task = FleetTask(scenario := rightofway.load_scenario("highway"), FleetConfig())
    trainer = task.create_trainer(
        TrainingConfig(algo="q", **task.get_preset(scenario, None, "q")), Pool()
    )
    while trainer.steps < 300_000:
        trainer.train_iteration(trainer.steps / 300_000)
    human_speed, table_speed = compute_mean_speeds(
        scenario, ["plan", trainer.get_controller()], engine="twin"
    )
    assert table_speed > human_speed


def test_environments_conform_to_their_apis():
    check_env(
        gymnasium.make("rightofway/Highway-v0", seconds=30, render_mode="rgb_array").unwrapped
    )
    parallel_api_test(rightofway.parallel_env("highway", seconds=20), 30)
    envs = gymnasium.make_vec("rightofway/Highway-v0", num_envs=120, share=1, seconds=30)
    envs.reset(seed=0)
    actions = np.repeat([[1, 0], [-1, 0]], 60, axis=0)
    observations, rewards, *_ = [envs.step(actions) for _ in range(15)][-1]
    assert observations[:60, 0].min() > 0.5
    assert observations[60:, 0].max() == 0
    assert rewards[:60].min() > rewards[60:].max()
    env = gymnasium.make("rightofway/Highway-v0", scenario="ring", engine="sumo", seconds=5)
    env.reset(seed=1)
    assert [env.step([1, 0]) for _ in range(5)][-1][4]["metrics"]["fleet"] == 1
    env.close()


def test_a_sweep_covers_each_density_and_share(capsys):
    options = ["--densities", "0.5,1.5", "--shares", "0,1", "--engine", "twin", "--seeds", "1"]
    with pytest.raises(SystemExit, match="0"):
        main(["sweep", "highway", *options, "--json"])
    points = {
        (point["density"], point["share"]): point["controllers"]
        for point in json.loads(capsys.readouterr().out)
    }
    assert [metrics["plan"]["vehicles"] for metrics in points.values()] == [[30], [30], [90], [90]]
    assert points[1.5, 0]["greedy"]["speed_m_s"] == points[1.5, 0]["plan"]["speed_m_s"]
    assert points[0.5, 1]["greedy"]["speed_m_s"] > points[1.5, 1]["greedy"]["speed_m_s"]


def test_input_errors_state_the_allowed_values():
    for call, message in [
        (lambda: Highway(vehicles=500), "vehicles is 500, but at most 204 fit"),
        (lambda: Ring(length_m=120), "vehicles is 22, but at most 16 fit"),
        (lambda: Highway(learning_share=2), "learning_share is 2: .* from 0 to 1"),
        (lambda: rightofway.train("highway", share=-0.1), "share is -0.1: .* from 0 to 1"),
        (lambda: rightofway.evaluate("highway", vehicle_type="bus"), "'bus', .* only lorry, car"),
        (lambda: rightofway.train("highway", init="greedy"), "is greedy, and not learned"),
        (lambda: rightofway.parallel_env("highway", share=0), "leaves no vehicle"),
        (lambda: rightofway.parallel_env("highway", decision_s=0.5), "multiple of .* 1 s"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


def test_environment_without_departures_is_rejected(tmp_path):
    path = build_crossroads(tmp_path, {}, seconds=10)
    flow = '<flow id="rare" from="wc" to="ce" probability="0.0001"/>'
    path.with_name("city.rou.xml").write_text(f"<routes>{flow}</routes>")
    with pytest.raises(InputError, match="no vehicle"):
        gymnasium.make("rightofway/Highway-v0", scenario=path)


def test_falsify_rejects_unsupported_tasks_before_writing(tmp_path):
    for scenario, controller, task in (
        ("ring", "greedy", "vehicles"),
        ("grid", "rule-based", "driving"),
    ):
        with pytest.raises(InputError, match=f"does not cover the {task} task"):
            rightofway.falsify(scenario, controller, tmp_path / "out", seconds=60)
    assert not (tmp_path / "out").exists()
