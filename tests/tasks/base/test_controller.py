import re

import numpy as np
import pytest

from rightofway import InputError
from rightofway.learn.base import Spaces
from rightofway.learn.common import networks
from rightofway.learn.frozen_policy import create_network_policy
from rightofway.learn.settings import NetworkSettings
from rightofway.storage import formats
from rightofway.tasks.api import load_controller
from rightofway.tasks.base.controller import ExternalPolicy
from rightofway.tasks.driving.runtime.control_loop import DrivingController
from rightofway.tasks.racing.env import RacingBatchEnv
from rightofway.tasks.racing.race import load_racer
from rightofway.tasks.ramps.runtime.controller import RampController
from rightofway.tasks.signals.runtime.controller import SignalController
from rightofway.tasks.vehicles.controller import FleetController

TUNED_TO_SIGNAL = {"stages": {"c": ["Gr", "rG"]}, "links": ["a_0 b_0"], "lanes": ["a_0"]}
CONTROLLERS = {
    "signals": SignalController("learned", {"net/head": np.zeros(0)}, TUNED_TO_SIGNAL),
    "ramps": RampController("learned", {}, {"meters": ["m", "n"]}),
    "metaline": RampController("metaline", {}, {"law": {}, "meters": ["m", "n"]}),
    "vehicles": FleetController("learned"),
}
CONTROLLER_CLASSES = SignalController, RampController, FleetController, DrivingController


def fill_parameters(controller):
    shapes = controller.get_parameter_shapes()
    return controller.with_parameters({name: np.ones(shape) for name, shape in shapes.items()})


def create_policy(spaces):
    network = networks.create_policy_network(NetworkSettings(network="mlp"), spaces)
    weights = networks.init_params(network, np.random.default_rng(0))
    return create_network_policy(network, weights, spaces)


def assert_load_fails(load, path, message):
    with pytest.raises(InputError, match=f"^{re.escape(str(path))}: {message}"):
        load(path)


@pytest.mark.parametrize("name", CONTROLLERS)
def test_every_parameter_shape_is_checked_on_load(name, tmp_path):
    controller, path = fill_parameters(CONTROLLERS[name]), tmp_path / "controller"
    controller.save(path)
    assert controller.parameters
    np.testing.assert_equal(load_controller(path).parameters, controller.parameters)
    for key, values in controller.parameters.items():
        controller.with_parameters({key: np.zeros(3)}).save(path)
        message = f"the parameter {key!r} has shape (3,); expected {values.shape}"
        assert_load_fails(load_controller, path, re.escape(message))


def test_missing_parameter_is_rejected(tmp_path):
    FleetController("learned").save(path := tmp_path / "controller")
    assert_load_fails(load_controller, path, "the parameter 'weights', of shape .* is missing")


@pytest.mark.parametrize("controller_class", CONTROLLER_CLASSES)
def test_undeclared_parameter_is_rejected(controller_class, tmp_path):
    controller = fill_parameters(controller_class("learned")).with_parameters({"x": np.zeros(3)})
    controller.save(path := tmp_path / "controller")
    assert_load_fails(load_controller, path, "'x' is not a parameter of a learned")


def test_fallback_parameter_shapes_are_checked(tmp_path):
    fallback = CONTROLLERS["metaline"].with_parameters({"gains": np.zeros(3)})
    fill_parameters(RampController("learned", fallback=fallback)).save(path := tmp_path / "c")
    assert_load_fails(load_controller, path, "the parameter 'gains' has shape")


@pytest.mark.parametrize("controller_class", CONTROLLER_CLASSES)
def test_agent_weight_shapes_are_checked_on_load(controller_class, tmp_path):
    env_config = controller_class.env_config_schema.decode({})
    agent = ExternalPolicy(create_policy(Spaces((4,), 2)), env_config)
    controller_class("learned", agent=agent).save(path := tmp_path / "controller")
    assert load_controller(path).agent.env_config == env_config
    agent.act.weights["head.bias"] = np.zeros(3)
    controller_class("learned", agent=agent).save(path)
    assert_load_fails(load_controller, path, "the policy's weights do not match")


def test_racer_shapes_are_checked_on_load(tmp_path):
    path, spaces = tmp_path / "policy", RacingBatchEnv.spaces
    policy = create_policy(spaces)
    formats.save_tensors(path, "racing", {"actor": policy.metadata}, policy.weights)
    assert load_racer(path)(np.zeros(spaces.observation)).shape == (2,)
    truncated = policy.weights | {"head.bias": np.zeros(3)}
    formats.save_tensors(path, "racing", {"actor": policy.metadata}, truncated)
    assert_load_fails(load_racer, path, "the policy's weights do not match")
    policy = create_policy(Spaces((3,), 2, continuous=True))
    formats.save_tensors(path, "racing", {"actor": policy.metadata}, policy.weights)
    assert_load_fails(load_racer, path, ".*expected observations of shape")
