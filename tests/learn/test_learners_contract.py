"""The learner contract: reproducibility, saved state, frozen policies and input validation."""

import dataclasses
import json
import pickle
import subprocess
import sys

import jax
import numpy as np
import pytest
from toy_envs import (
    LongestQueueEnv,
    PointMassEnv,
    WindyGridEnv,
    compute_mean_return,
    create_learner,
    train_learner,
)

from rightofway.errors import DivergedError, InputError
from rightofway.learn.base import Spaces
from rightofway.learn.common import networks
from rightofway.learn.common.env_adapter import EnvAdapter
from rightofway.learn.common.experience import Collector, Experience
from rightofway.learn.common.replay_buffer import ReplayBuffer
from rightofway.learn.frozen_policy import FrozenPolicy
from rightofway.learn.learners import check_compatibility
from rightofway.learn.settings import SETTINGS, DqnSettings, EvolutionSettings, PooledPpoSettings

every_learner = pytest.mark.parametrize("algo", ["q", "dqn", "ppo", "sac", "es"])


def create_env(algo):
    return WindyGridEnv() if algo == "q" else LongestQueueEnv(3)


def convert_to_float64(arrays):
    return {name: np.ascontiguousarray(values, np.float64) for name, values in arrays.items()}


@every_learner
def test_a_seed_repeats_exactly(algo):
    first, repeated, other = (
        train_learner(algo, create_env(algo), 1, seed)[0].state_dict() for seed in (1, 1, 2)
    )
    np.testing.assert_equal(repeated, first)
    del first["generator"]
    assert any((other[name] != values).any() for name, values in first.items())


@every_learner
def test_a_restored_learner_resumes_from_the_saved_state(algo):
    learner, _ = train_learner(algo, create_env(algo), 1)
    saved = convert_to_float64(learner.state_dict())
    copies = [create_learner(algo, create_env(algo), seed) for seed in (1, 2)]
    for copy in copies:
        copy.load_state_dict(saved)
        np.testing.assert_equal(copy.state_dict(), learner.state_dict())
        np.testing.assert_equal(copy.get_policy().weights, learner.get_policy().weights)
        copy.train_iteration(0.5)
        assert copy.steps > learner.steps
    np.testing.assert_equal(copies[0].state_dict(), copies[1].state_dict())


def test_the_state_of_another_network_is_rejected():
    state = create_learner("dqn", LongestQueueEnv(3), hidden=[8, 8]).state_dict()
    with pytest.raises(InputError, match="another learner, network or task"):
        create_learner("dqn", LongestQueueEnv(3)).load_state_dict(state)


@every_learner
def test_a_policy_is_frozen_and_survives_serialization(algo):
    learner, _ = train_learner(algo, create_env(algo), 1)
    policy, batch = learner.get_policy(), EnvAdapter(create_env(algo)).reset(0)
    weights, actions = convert_to_float64(policy.weights), policy(*batch)
    learner.train_iteration(0)
    np.testing.assert_equal(policy.weights, weights)
    for copy in (
        FrozenPolicy(json.loads(json.dumps(policy.metadata)), weights),
        pickle.loads(pickle.dumps(policy)),
    ):
        assert copy.supports_spaces(create_env(algo).spaces)
        assert not copy.supports_spaces(PointMassEnv.spaces)
        np.testing.assert_equal(copy(*batch), actions)


def test_a_policy_with_inconsistent_metadata_is_rejected():
    policy = create_learner("es", LongestQueueEnv(3)).get_policy()
    for metadata in {}, policy.metadata | {"hidden": [3, 3]}, policy.metadata | {"network": "lstm"}:
        with pytest.raises(InputError, match="do not match"):
            FrozenPolicy(metadata, policy.weights)


@every_learner
def test_a_nan_loss_raises_diverged_error(algo):
    env = create_env(algo)
    env.apply_actions = lambda actions: (np.nan, True)
    with pytest.raises(DivergedError, match="_loss is nan"):
        create_learner(algo, env).train_iteration(0)


@pytest.mark.parametrize("algo", ["dqn", "ppo", "sac", "es"])
def test_fine_tuning_starts_from_the_initial_policy(algo):
    start = train_learner("es", LongestQueueEnv(5), 2000, hidden=[32, 32])[0].get_policy()
    learner = create_learner(algo, LongestQueueEnv(3), start=start, hidden=[32, 32])
    np.testing.assert_equal(learner.get_policy().weights, start.weights)
    if algo == "sac":  # its policy waits for its critics
        learner.train_iteration(0)
        np.testing.assert_equal(learner.get_policy().weights, start.weights)


def test_an_incompatible_initial_policy_is_rejected():
    start = create_learner("es", LongestQueueEnv(3), hidden=[8, 8]).get_policy()
    with pytest.raises(InputError, match=r"hidden is \(32, 32\): .* must be \[8, 8\]"):
        create_learner("ppo", LongestQueueEnv(3), start=start)
    with pytest.raises(InputError, match="does not fit"):
        create_learner("ppo", PointMassEnv(), start=start, network="mlp")
    with pytest.raises(InputError, match="must be 'q'"):
        create_learner(
            "dqn",
            WindyGridEnv(),
            start=create_learner("q", WindyGridEnv()).get_policy(),
            network="mlp",
        )


def test_es_runs_one_trial_per_simulation():
    env = LongestQueueEnv(3, size=64)
    env.agents_per_env = 2
    assert (
        compute_mean_return(
            train_learner("es", env, 6000)[0].get_policy(), LongestQueueEnv(3, size=500)
        )
        > -0.01
    )
    with pytest.raises(InputError, match="worlds is 3"):
        create_learner("es", LongestQueueEnv(3, size=3))


def test_padding_rows_do_not_change_the_scores():
    policy, rows = (
        create_learner("es", LongestQueueEnv(3)).get_policy(),
        LongestQueueEnv(3).reset(seed=0)[0],
    )
    scores = networks.run_inference(policy.network, policy.weights, rows)
    padded = networks.run_inference(
        policy.network, policy.weights, np.pad(rows, [(0, 0), (0, 2), (0, 0)])
    )
    np.testing.assert_allclose(padded[:, :3], scores, atol=1e-6)


@pytest.mark.parametrize(("kernel", "stride"), [(4, 2), (1, 3)])
@jax.default_matmul_precision("highest")  # a GPU would round each product to ten bits
def test_the_cnn_convolves_as_jax_does(kernel, stride):
    rng, layout = np.random.default_rng(0), ("NHWC", "HWIO", "NHWC")
    network = networks.Network("cnn", (7, 6, 2), 1, (), ((3, kernel, stride),))
    weights, images = networks.init_params(network, rng), rng.random((5, 7, 6, 2), np.float32)
    features = jax.lax.conv_general_dilated(
        images, weights["convolution0.weight"], (stride, stride), "SAME", dimension_numbers=layout
    )
    expected = np.maximum(features, 0).reshape(5, -1) @ weights["head.weight"]
    np.testing.assert_allclose(
        networks.run_inference(network, weights, images), expected, atol=1e-6
    )


def test_replayed_returns_stop_at_an_episodes_end_and_at_the_newest_step():
    """Two agents take 6 steps with reward 1. A buffer of 10 keeps the last 5 of each."""
    steps = np.arange(12.0).reshape(6, 2)
    terminated, truncated = steps == 4, steps == 7
    buffer = ReplayBuffer(DqnSettings(replay=10, discount=0.5, return_steps=3), agent_count=2)
    ones = np.ones((6, 2))
    buffer.add_experience(
        Experience(steps, ones, ones, ones, steps, ones, terminated, terminated | truncated)
    )
    batch = buffer.sample(1, np.random.default_rng(0))
    fields = batch.observations, batch.next_observations, batch.returns, batch.discounts
    assert set(zip(*(field[0].tolist() for field in fields), strict=True)) == {
        (2, 4, 1.5, 0),
        (4, 4, 1, 0),
        (6, 10, 1.75, 0.125),
        (8, 10, 1.5, 0.25),
        (10, 10, 1, 0.5),
        (3, 7, 1.75, 0.125),
        (5, 7, 1.5, 0.25),
        (7, 7, 1, 0.5),
        (9, 11, 1.5, 0.25),
        (11, 11, 1, 0.5),
    }


def test_a_fully_masked_final_state_has_a_value():
    env = LongestQueueEnv(3)
    step = env.step

    def step_with_empty_mask(actions):
        *result, info = step(actions)
        info["final_info"]["action_mask"][:] = False
        return *result, info

    env.step = step_with_empty_mask
    collector = Collector(EnvAdapter(env), np.random.default_rng(0))
    assert collector.collect_experience(lambda batch: batch.masks.argmax(1), 1).next_masks.all()


def test_update_count_follows_updates_per_step():
    learner, _ = train_learner("dqn", LongestQueueEnv(3), 10_000)
    settings = DqnSettings()
    expected_count = (learner.steps - settings.warmup_steps) * settings.updates_per_step
    assert learner.state_dict()["moments/count"][0] == pytest.approx(expected_count, abs=16)


@pytest.mark.parametrize(
    ("algo", "settings", "spaces", "message"),
    [
        ("dqn", {}, PointMassEnv.spaces, "algo is 'dqn'.*'ppo', 'sac' or 'es'"),
        ("q", {}, Spaces((3,), 2), "algo is 'q'.*integers"),
        ("q", {}, Spaces((80,), 4, levels=(2,) * 80), "at most 10,000,000 values"),
        ("ppo", {}, Spaces((80,), 4), "network is 'scorer'.*must be 'mlp'$"),
        ("sac", {}, Spaces((2, 5), 2, continuous=True), "network is 'scorer'"),
        ("es", {"network": "cnn"}, Spaces((4, 36), 4), "must be 'mlp' or 'scorer'"),
        ("dqn", {"network": "cnn"}, Spaces((256, 256, 3), 4), "replay is 30000.*at most 5461"),
    ],
)
def test_an_incompatible_learner_is_rejected(algo, settings, spaces, message):
    with pytest.raises(InputError, match=message):
        check_compatibility(algo, SETTINGS[algo](**settings), spaces)


@pytest.mark.parametrize(
    "settings_class", [*SETTINGS.values(), EvolutionSettings, PooledPpoSettings]
)
def test_every_setting_rejects_invalid_values_by_name(settings_class):
    for field in dataclasses.fields(settings_class):
        for value in float("nan"), float("inf"), -5, "fast", None, [0, 0], [[1]], {}:
            with pytest.raises(InputError, match=f"^{field.name} is .*: .*must be"):
                settings_class(**{field.name: value})


def test_settings_take_lists_and_import_without_jax():
    assert hash(DqnSettings(hidden=[32, 32], convolutions=[[8, 3, 1]]))
    code = "import sys, rightofway.learn.settings; sys.exit('jax' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(("initial_value", "expected"), [(None, "false"), ("true", "true")])
def test_gpu_memory_is_not_preallocated_by_default(monkeypatch, initial_value, expected):
    name = "XLA_PYTHON_CLIENT_PREALLOCATE"
    monkeypatch.setenv(name, initial_value) if initial_value else monkeypatch.delenv(name)
    code = f"import os, rightofway.learn; assert os.environ[{name!r}] == {expected!r}"
    subprocess.run([sys.executable, "-c", code], check=True)
