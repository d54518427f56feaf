"""The geometry is checked against the real `carla.Map`, and the client against a mock server."""

import socket
from statistics import fmean

import gymnasium
import numpy as np
import pytest
from town_fixtures import get_shared_file, load_town02

import rightofway
from rightofway import InputError
from rightofway.errors import SimulatorError
from rightofway.tasks.driving.config import DrivingConfig
from rightofway.tasks.driving.runtime.baselines import DriverParams
from rightofway.tasks.driving.runtime.control_loop import DrivingController
from rightofway.tasks.driving.simulation import carla_sim
from rightofway.tasks.driving.simulation.carla_map import (
    CarlaMapIndex,
    to_carla_location,
    to_network_frame,
)
from rightofway.tasks.driving.task import DrivingTask

carla = pytest.importorskip("carla")
carla_mock = pytest.importorskip("carla_mock")

SERVER = {"host": "stand-in", "port": 2000}


def load_carla_map(name):
    return carla.Map(name, get_shared_file(f"maps/{name}.xodr").read_text())


@pytest.fixture(scope="module")
def driving_map():
    return DrivingTask(load_town02(), DrivingConfig()).driving_map


@pytest.fixture
def world(monkeypatch):
    world = carla_mock.World(load_carla_map("Town02"))
    monkeypatch.setattr(carla, "Client", lambda host, port: carla_mock.Client(world))
    return world


def make_env(**options):
    arguments = {"scenario": load_town02(), "engine": "carla", **SERVER} | options
    return gymnasium.make("rightofway/Emergency-v0", **arguments).unwrapped


def test_lane_geometry_matches_carlas_map(driving_map):
    geometry, carla_map = driving_map.lane_geometry, load_carla_map("Town02")
    lanes = geometry.lanes[geometry.stations["lane"]]
    errors_m = []
    for station in geometry.stations[~lanes["is_in_junction"] & (lanes["length_m"] > 20)][::7]:
        waypoint = carla_map.get_waypoint(to_carla_location(carla, station["x"], station["y"]))
        position, direction = to_network_frame(waypoint.transform)
        errors_m.append(abs(((complex(station["x"], station["y"]) - position) / direction).imag))
        assert abs(direction - complex(station["cos"], station["sin"])) < 0.1
        assert geometry.lanes["width_m"][station["lane"]] == pytest.approx(waypoint.lane_width)
    assert len(errors_m) > 200 and max(errors_m) < 0.05


def test_each_head_belongs_to_one_of_carlas_stop_lines(driving_map, world):
    map_index = CarlaMapIndex(driving_map, world.map)
    heads = [
        head for light in world.lights for head in map_index.find_heads(light.get_stop_waypoints())
    ]
    assert sorted(heads) == list(range(8 * 6))


def test_initial_road_features_match_the_twins(world):
    with make_env() as carla_env, make_env(engine="twin") as twin_env:
        assert carla_env.observation_space == twin_env.observation_space
        carla_observation, twin_observation = carla_env.reset(seed=4)[0], twin_env.reset(seed=4)[0]
    road_features = [*range(8), *range(10, 33)]
    assert carla_observation[road_features] == pytest.approx(
        twin_observation[road_features], abs=1e-3
    )


def test_the_ego_arrives_cars_pull_over_and_the_server_is_restored(world):
    controller = DrivingController("rule-based", metadata=DriverParams()._asdict())
    results = rightofway.evaluate(
        load_town02(), [controller], engine="carla", seeds=[1], trips=3, **SERVER
    )
    metrics = results["controllers"]["rule-based"]
    assert results["engine"] == "carla" and fmean(metrics["arrived"]) > 0.6
    assert fmean(metrics["off_road_share"]) < 0.01 and fmean(metrics["density_veh_km"]) > 8
    assert world.manager.max_offset_m > 1 and world.manager.seed == 1
    assert not (world.actors or world.settings.synchronous_mode or world.manager.is_synchronous)


def test_the_throttle_acts_immediately_and_positive_steer_is_right(world):
    with make_env(no_brake_guard=True) as env:
        env.reset(seed=4)
        (ambulance,) = world.actors.filter("*ambulance")
        yaw = ambulance.yaw
        for _ in range(4):
            observation = env.step([1, 0.5])[0]
        assert ambulance.speed > 2 and ambulance.yaw > yaw and observation[3] < 0


def test_a_collision_ends_the_trip_and_signal_states_are_observed(world):
    with make_env() as env:
        assert env.reset(seed=4)[0][33] > 0
        for light in world.lights:
            light.state = carla.TrafficLightState.Green
        assert env.step([0, 0])[0][33] == 0
        (ambulance,) = world.actors.filter("*ambulance")
        world.spawn_actor(carla_mock.Blueprint(id="vehicle.wall"), ambulance.get_transform())
        _, _, terminated, _, info = env.step([0, 0])
    assert terminated and info["metrics"]["collided"] == 1 and info["reward_collision"] < 0


def test_a_learner_trains_through_the_client(world):
    from rightofway.cluster.local_pool import Pool
    from rightofway.tasks.base.task_spec import TrainingConfig

    task = DrivingTask(load_town02(), DrivingConfig(**SERVER))
    task.driver_params = DriverParams()
    learner = {"network": "mlp", "hidden": [8], "warmup_steps": 8, "batch": 8}
    trainer = task.create_trainer(
        TrainingConfig(algo="sac", engine="carla", learner=learner), Pool()
    )
    before = trainer.get_controller().agent.act.weights["head.weight"]
    assert np.isfinite(trainer.train_iteration(0.0)["q_loss"])
    trainer.close()
    assert not np.array_equal(before, trainer.get_controller().agent.act.weights["head.weight"])


def test_a_privileged_traffic_manager_port_is_rejected():
    with pytest.raises(InputError, match=r"traffic_manager_port is 80: .* 1,?024"):
        DrivingConfig(traffic_manager_port=80)


def test_a_different_map_on_the_server_is_rejected(world):
    world.map = load_carla_map("Town01")
    with pytest.raises(InputError, match="loaded Town01, which is not the map of"):
        make_env()
    assert not world.settings.synchronous_mode


def test_a_server_failure_raises_simulator_error(world):
    with make_env() as env:
        env.reset(seed=1)
        world.is_up = False
        with pytest.raises(SimulatorError, match="CARLA at stand-in:2000: time-out"):
            env.step([0, 0])


def test_the_real_client_times_out_on_an_unresponsive_port(monkeypatch):
    monkeypatch.setattr(carla_sim, "CONNECT_TIMEOUT_S", 0.3)
    with socket.create_server(("127.0.0.1", 0)) as silent_server:
        port = silent_server.getsockname()[1]
        with pytest.raises(SimulatorError, match=f"CARLA at 127.0.0.1:{port}: time-out"):
            make_env(host="127.0.0.1", port=port)
