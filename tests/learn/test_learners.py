"""Each learner on small problems whose answers are known."""

import numpy as np
import pytest
from toy_envs import (
    LongestQueueEnv,
    MaskedActionEnv,
    PixelQuadrantEnv,
    PointMassEnv,
    SingleActionEnv,
    SingleStepEnv,
    WindyGridEnv,
    ZeroMeanRewardEnv,
    compute_mean_return,
    create_learner,
    train_learner,
)

from rightofway.learn.common import networks
from rightofway.learn.settings import SacSettings

SHORTEST_PATH = 15


def compute_q_values(learner, observations):
    policy = learner.get_policy()
    return networks.run_inference(
        policy.network, policy.weights, np.array(observations, np.float32)
    )


def test_q_learning_solves_the_windy_grid():
    learner, _ = train_learner("q", WindyGridEnv(), 30_000, learning_rate=0.5, discount=1)
    assert compute_mean_return(learner.get_policy(), WindyGridEnv()) == -SHORTEST_PATH
    assert learner.get_policy().weights["values"][30].max() == pytest.approx(
        -SHORTEST_PATH, abs=0.01
    )


@pytest.mark.parametrize("algo", ["dqn", "ppo"])
def test_networks_solve_the_windy_grid(algo):
    env = WindyGridEnv(one_hot=True)
    settings = (
        {"return_steps": 1, "epsilon_share": 0.8, "discount": 0.95}
        if algo == "dqn"
        else {"entropy_bonus": 0.05}
    )
    learner, _ = train_learner(algo, env, 250_000, network="mlp", hidden=[32], **settings)
    assert compute_mean_return(learner.get_policy(), env) == -SHORTEST_PATH


def test_double_dqn_overestimates_less_than_dqn():
    states = np.random.default_rng(0).standard_normal((1000, 8))
    settings = {"network": "mlp", "batch": 32, "return_steps": 1, "updates_per_step": 0.25}
    bias = {
        algo: compute_q_values(
            train_learner(algo, ZeroMeanRewardEnv(), 20_000, anneal=0, **settings)[0], states
        )
        .max(1)
        .mean()
        for algo in ("dqn", "ddqn")
    }
    assert bias["dqn"] > 1  # the true value is 0
    assert abs(bias["ddqn"]) < 0.7 * bias["dqn"]


# Settings under which an algorithm's logged estimate is a plain discounted return.
ESTIMATORS = [
    ("q", "q", {}),
    ("dqn", "q", {"network": "mlp", "target_network": False, "loss": "squared"}),
    ("ddqn", "q", {"network": "mlp", "target_updates": 20}),
    ("sac", "q", {"network": "mlp", "temperature": 1e-6, "temperature_rate": 0}),
    ("ppo", "value", {"network": "mlp"}),
]


@pytest.mark.parametrize(("algo", "estimate", "settings"), ESTIMATORS)
def test_truncation_bootstraps_and_termination_does_not(algo, estimate, settings):
    for terminates, expected in (True, 1), (False, 2):
        _, metrics = train_learner(
            algo, SingleStepEnv(terminates), 40_000, discount=0.5, **settings
        )
        assert metrics[estimate] == pytest.approx(expected, abs=0.1)


@pytest.mark.parametrize(("algo", "estimate", "settings"), ESTIMATORS[:-1])
def test_a_masked_action_is_never_bootstrapped_from(algo, estimate, settings):
    _, metrics = train_learner(algo, MaskedActionEnv(), 40_000, discount=0.5, **settings)
    # Every episode has two steps worth 0 or one worth 5. Ignoring masks would give 10 / 3.
    assert metrics[estimate] == pytest.approx(5 / 3, abs=0.15)


@pytest.mark.parametrize("algo", ["ppo", "sac"])
def test_single_action_steps_do_not_change_the_policy_or_temperature(algo):
    learner = create_learner(algo, SingleActionEnv(), network="mlp", discount=0.5)
    before = learner.get_policy().weights
    metrics = learner.train_iteration(0)
    assert metrics["entropy"] == metrics["policy_loss"] == 0
    np.testing.assert_equal(learner.get_policy().weights, before)
    if algo == "sac":
        assert metrics["temperature"] == pytest.approx(SacSettings.temperature)


@pytest.mark.parametrize("algo", ["dqn", "ppo", "sac", "es"])
def test_the_scorer_runs_on_more_rows_than_it_trained_on(algo):
    """The environment asserts that no masked action is taken, in training or evaluation."""
    learner, _ = train_learner(algo, LongestQueueEnv(3), 3000 if algo == "es" else 20_000)
    policy, wider_env = learner.get_policy(), LongestQueueEnv(7, size=500)
    assert policy.supports_spaces(wider_env.spaces)
    assert compute_mean_return(policy, wider_env) > -0.03  # a random choice gives about -0.65


@pytest.mark.parametrize(("algo", "steps"), [("ppo", 40_000), ("sac", 60_000), ("es", 60_000)])
def test_continuous_control(algo, steps):
    learner, _ = train_learner(algo, PointMassEnv(), steps, network="mlp")
    # The best policy gives -0.25, and standing still -10.
    assert compute_mean_return(learner.get_policy(), PointMassEnv(500)) > -1


def test_the_cnn_locates_a_pixel():
    learner, _ = train_learner(
        "dqn",
        PixelQuadrantEnv(),
        25_000,
        network="cnn",
        convolutions=[[8, 3, 2], [8, 3, 1]],
        batch=32,
        learning_rate=0.002,
    )
    assert compute_mean_return(learner.get_policy(), PixelQuadrantEnv(500)) == 1
