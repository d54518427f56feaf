import xml.etree.ElementTree as ET
from dataclasses import replace
from itertools import count
from statistics import fmean

import gymnasium
import numpy as np
import pytest
from PIL import Image
from scenario_fixtures import BUSY_FLOWS, build_crossroads
from town_fixtures import get_shared_file, load_small_town, load_town02

import rightofway
from rightofway import InputError
from rightofway.cluster.local_pool import Pool
from rightofway.reporting.verdict import format_verdict
from rightofway.scenario.builders import OpenDrive, build_opendrive
from rightofway.scenario.launch import SumoSimulation
from rightofway.scenario.tools import run_tool
from rightofway.tasks.base.loading import read_controller
from rightofway.tasks.base.task_spec import TrainingConfig
from rightofway.tasks.driving.config import DrivingConfig
from rightofway.tasks.driving.film import film
from rightofway.tasks.driving.runtime.baselines import DriverParams
from rightofway.tasks.driving.runtime.control_loop import DrivingController
from rightofway.tasks.driving.task import DrivingTask

# It has parameters, so it is not tuned.
RULE_BASED_CONTROLLER = DrivingController("rule-based", metadata=DriverParams()._asdict())


def compute_means(results, metric):
    return {name: fmean(values[metric]) for name, values in results["controllers"].items()}


def evaluate_controllers(controllers, engine, scenario=None, seeds=(1, 2), **options):
    options = {"trips": 8} | options
    return rightofway.evaluate(
        scenario or load_small_town(), controllers, engine=engine, seeds=seeds, **options
    )


@pytest.fixture(scope="module")
def twin_results():
    return evaluate_controllers(["plan", RULE_BASED_CONTROLLER], "twin")


@pytest.fixture(scope="module")
def sumo_results(twin_results):  # after the twin, so that the workers find the kernels compiled
    return evaluate_controllers(["plan", RULE_BASED_CONTROLLER], "sumo")


def test_the_siren_cuts_trip_time_by_30_percent_in_sumo(sumo_results):
    trip_s = compute_means(sumo_results, "trip_s")
    assert trip_s["rule-based"] < 0.7 * trip_s["plan"]
    assert min(compute_means(sumo_results, "arrived").values()) > 0.9
    assert max(compute_means(sumo_results, "off_road_share").values()) < 0.01
    assert min(compute_means(sumo_results, "density_veh_km").values()) > 10
    assert max(compute_means(sumo_results, "rushed_reds").values()) == 0


def test_trip_times_agree_between_the_twin_and_sumo(twin_results, sumo_results):
    assert compute_means(twin_results, "route_m") == compute_means(sumo_results, "route_m")
    for name, tolerance in (("rule-based", 0.1), ("plan", 0.3)):
        assert compute_means(twin_results, "trip_s")[name] == pytest.approx(
            compute_means(sumo_results, "trip_s")[name], rel=tolerance
        )


def test_controllers_with_different_trip_settings_are_compared_on_the_same_trips():
    far = replace(RULE_BASED_CONTROLLER, config=DrivingConfig(trips=2, shortest_trip_m=300))
    near = replace(RULE_BASED_CONTROLLER, config=DrivingConfig(trips=3, shortest_trip_m=20))
    controllers = {"plan": "plan", "far": far, "near": near}
    results = rightofway.evaluate(load_small_town(), controllers, engine="twin", seeds=[1])
    assert [len(values[0]) for values in results["trips"].values()] == [2, 2, 2]
    (route_m,) = set(compute_means(results, "route_m").values())
    assert route_m >= 300


def test_the_verdict_rejects_a_fast_driver_with_collisions():
    plan = {"trip_s": [80, 81], "response_s": [80, 81], "collided": [0, 0]}
    values = {"trip_s": [20, 21], "response_s": [260, 262], "collided": [0.8, 0.8]}
    results = {"task": "driving", "delivered": "learned"}
    assert format_verdict(results | {"controllers": {"plan": plan, "learned": values}}).endswith(
        "but raises response time. Collisions rise from 0.0% to 80.0%. Keep the plan."
    )


def test_pre_emption_reduces_trip_time(sumo_results):
    results = evaluate_controllers(["plan"], "sumo", pre_emption=True)
    assert (
        compute_means(results, "trip_s")["plan"]
        < 0.85 * compute_means(sumo_results, "trip_s")["plan"]
    )


@pytest.mark.parametrize("netconvert", [(), ("--lefthand",)])
def test_the_ego_arrives_in_right_hand_and_left_hand_networks(tmp_path, netconvert):
    config = build_crossroads(tmp_path, BUSY_FLOWS, lanes=2, seconds=600, netconvert=netconvert)
    for engine in ("twin", "sumo"):
        results = evaluate_controllers([RULE_BASED_CONTROLLER], engine, config)
        assert compute_means(results, "arrived")["rule-based"] > 0.8
        assert compute_means(results, "trip_s")["rule-based"] < 40


@pytest.mark.parametrize(
    ("policy", "reason"),
    [(lambda *_: 1 / 0, "raised ZeroDivisionError"), (lambda *_: [-1, 0], "stalled")],
)
def test_the_fallback_takes_over_from_a_policy_that_fails(policy, reason):
    results = evaluate_controllers(
        {"policy": rightofway.wrap_policy(policy, task="driving")}, "twin", seeds=[3], trips=2
    )
    assert compute_means(results, "arrived")["policy"] == 1
    assert reason in results["switches"]["policy"][0][0]["reason"]


def test_a_study_writes_a_trained_controller_and_its_report(tmp_path):
    options = {"steps": 8000, "seconds": 150, "trips": 1, "worlds": 64, "no_fallback": True}
    results = rightofway.study(load_small_town().config.path, tmp_path, **options)
    assert results["engine"] == "sumo" and compute_means(results, "arrived")["learned"] >= 0.8
    assert (
        compute_means(results, "trip_s")["learned"] < 0.8 * compute_means(results, "trip_s")["plan"]
    )
    assert "trips that both completed" in (tmp_path / "report.html").read_text()
    assert "reward_progress" in (tmp_path / "curve.csv").read_text()
    assert read_controller(DrivingTask, tmp_path / "controller.safetensors").env_config.is_guided


def test_imitation_from_images_reduces_the_error_and_can_be_resumed():
    config = DrivingConfig(image_px=16, imitation_share=0.5, trips=2)
    task = DrivingTask(load_small_town(), config)
    task.driver_params = DriverParams()
    learner = {"network": "cnn", "convolutions": [[8, 4, 4]], "hidden": [32]}
    training_config = TrainingConfig(algo="ppo", observation="image", worlds=32, learner=learner)
    trainer = task.create_trainer(training_config, Pool())
    errors = [
        trainer.train_iteration(iteration / 100)["imitation_error"] for iteration in range(30)
    ]
    assert errors[-1] < 0.7 * errors[0]
    resumed = task.create_trainer(training_config, Pool())
    resumed.load_state_dict(trainer.state_dict())
    assert resumed.steps == trainer.steps
    weights, resumed_weights = (
        instance.get_controller().agent.act.weights for instance in (trainer, resumed)
    )
    assert all(np.array_equal(weights[name], resumed_weights[name]) for name in weights)


def test_the_environment_runs_in_sumo():
    options = {"scenario": load_small_town(), "engine": "sumo", "controls": "guided"}
    with gymnasium.make("rightofway/Emergency-v0", **options) as env:
        env.reset(seed=1)
        while not any((step := env.step(np.zeros(2, np.float32)))[2:4]):
            assert step[0] in env.observation_space
    assert step[4]["metrics"]["arrived"] == 1


def _run_attached(config, outputs):
    simulation = SumoSimulation(config, 1, outputs)
    sumo, max_offset_m = simulation.sumo, 0.0
    control = rightofway.attach(RULE_BASED_CONTROLLER, sumo, trips=2)
    while len(control.trips) < 2:
        control.step()
        sumo.simulationStep()
        max_offset_m = max(
            [
                max_offset_m,
                *map(abs, map(sumo.vehicle.getLateralLanePosition, _list_other_vehicles(sumo))),
            ]
        )
    simulation.close()
    return control.trips, max_offset_m


def _run_with_reload(config, outputs):
    simulation = SumoSimulation(config, 1, outputs)
    sumo, control = (
        simulation.sumo,
        rightofway.attach(RULE_BASED_CONTROLLER, simulation.sumo, trips=1),
    )
    for step in count():
        if step == 20:
            sumo.load(["-c", str(config.path)])
        control.step()
        sumo.simulationStep()
        if control.trips:
            break
    simulation.close()
    return control.trips


def test_a_trip_restarts_when_sumo_is_reloaded():
    assert Pool().submit(_run_with_reload, load_small_town().config).result()[0]["arrived"] == 1


def _list_other_vehicles(sumo):
    return [name for name in sumo.vehicle.getIDList() if "ambulance" not in name]


def test_an_attached_ego_arrives_and_other_vehicles_pull_over():
    trips, max_offset_m = Pool().submit(_run_attached, load_small_town().config).result()
    assert [trip["arrived"] for trip in trips] == [1, 1]
    assert max_offset_m == pytest.approx(1.4)


def test_a_film_has_a_frame_for_each_step_and_is_not_overwritten(tmp_path):
    (trip,) = film(
        load_small_town(),
        RULE_BASED_CONTROLLER,
        gif := tmp_path / "run.gif",
        shortest_trip_m=20,
        seed=3,
    )
    assert Image.open(gif).n_frames == len(trip.time_s) == len(trip.others) == len(trip.aspects)
    assert trip.outcome == "arrived"
    assert np.hypot(*(trip.route[-1] - (trip.x[-1], trip.y[-1]))) < 6
    with pytest.raises(InputError, match="--overwrite"):
        film(load_small_town(), RULE_BASED_CONTROLLER, gif)


def test_town02_has_a_signal_at_each_of_its_eight_junctions():
    assert len(load_town02().programs) == 8
    assert load_town02().additionals.get_setting("task") == "driving"


def test_a_map_with_no_drivable_lanes_is_rejected(tmp_path):
    tree = ET.parse(get_shared_file("maps/Town02.xodr"))
    for lane in tree.iter("lane"):
        lane.set("type", "sidewalk")
    tree.write(tmp_path / "paths.xodr")
    with pytest.raises(InputError, match=r"paths\.xodr: the map has no lanes"):
        build_opendrive(tmp_path / "paths.xodr", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_map_may_declare_a_namespace(tmp_path):
    grid, path = tmp_path / "grid.net.xml", tmp_path / "map.xodr"
    run_tool("netgenerate", "--grid", "--grid.number", "3", "-o", grid, source=path)
    run_tool("netconvert", "-s", grid, "--opendrive-output", path, source=path)
    path.write_text(path.read_text().replace("<OpenDRIVE", '<OpenDRIVE xmlns="urn:opendrive"'))
    build_opendrive(path, tmp_path / "out", OpenDrive(seconds=60))
    assert (tmp_path / "out/scenario.sumocfg").exists()


@pytest.mark.parametrize(
    "text",
    ["", "<osm/>", "<OpenDRIVE><road>", "<OpenDRIVE/>", '<?xml version="1.0" encoding="GBK"?><a/>'],
)
def test_an_invalid_map_file_is_rejected(tmp_path, text):
    (tmp_path / "map.xodr").write_text(text)
    with pytest.raises(InputError, match=r"map\.xodr: "):
        build_opendrive(tmp_path / "map.xodr", tmp_path / "out")
