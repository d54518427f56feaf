"""The learners on Gymnasium vector environments."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from toy_envs import compute_mean_return, create_learner, train_learner

from rightofway import InputError
from rightofway.learn.common.env_adapter import EnvAdapter
from rightofway.learn.common.experience import Collector


class CounterEnv(gymnasium.Env):
    """Counts its steps. Only the action equal to the count's parity is allowed."""

    observation_space, action_space = Discrete(5), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count, self.length = 0, self.np_random.integers(2, 5)
        return self.count, {"action_mask": np.array([1, 0], np.int8)}

    def step(self, action):
        assert action == self.count % 2
        self.count += 1
        info = {"action_mask": np.eye(2, dtype=np.int8)[self.count % 2]}
        done = self.count == self.length
        return (
            self.count,
            float(self.count),
            done and self.count == 2,
            done and self.count > 2,
            info,
        )


class TargetEnv(gymnasium.Env):
    """One step, whose reward is highest for the action 17."""

    observation_space, action_space = Box(0, 1, (1,)), Box(10, 20, (1,))

    def reset(self, *, seed=None, options=None):
        return np.ones(1, np.float32), {}

    def step(self, action):
        assert action in self.action_space
        return np.ones(1, np.float32), -abs(float(action[0]) - 17), True, False, {}


@pytest.mark.parametrize("num_envs", [1, 5])
@pytest.mark.parametrize("mode", AutoresetMode)
def test_every_autoreset_mode_gives_only_real_transitions(mode, num_envs):
    env = SyncVectorEnv([CounterEnv] * num_envs, copy=False, autoreset_mode=mode)
    collector = Collector(EnvAdapter(env), np.random.default_rng(0))
    experience = collector.collect_experience(lambda batch: batch.masks.argmax(1), 60)
    counts, next_counts = experience.observations[..., 0], experience.next_observations[..., 0]
    assert counts.shape == (60, num_envs)
    np.testing.assert_equal(next_counts, counts + 1)
    np.testing.assert_equal(experience.rewards, next_counts)
    np.testing.assert_equal(
        experience.next_masks, np.eye(2, dtype=bool)[next_counts.astype(int) % 2]
    )
    assert set(next_counts[experience.terminated]) == {2}
    assert experience.done[next_counts == 4].all()
    continues = ~experience.done[:-1]
    np.testing.assert_equal(counts[1:][continues], next_counts[:-1][continues])


def test_ppo_learns_cartpole():
    env = gymnasium.make_vec("CartPole-v1", 16)
    learner, _ = train_learner("ppo", env, 60_000, network="mlp", discount=0.99)
    assert compute_mean_return(learner.get_policy(), env) > 300  # a random policy gets about 22


def test_a_policy_acts_within_the_bounds_of_a_box():
    learner, _ = train_learner("es", SyncVectorEnv([TargetEnv] * 16), 1600, network="mlp")
    assert learner.get_policy()(np.ones((1, 1)))[0, 0] == pytest.approx(17, abs=0.5)


def test_q_learning_accepts_a_discrete_observation():
    learner, _ = train_learner("q", SyncVectorEnv([CounterEnv] * 4), 2000)
    assert learner.get_policy()(np.arange(4)).tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize("name", ["CartPole-v1", "rightofway/Racetrack-v0"])
def test_pairs_of_environments_share_a_seed(name):
    env = gymnasium.make_vec(name, 4, "sync" if name == "CartPole-v1" else None)
    observations = EnvAdapter(env).reset(1, envs_per_seed=2).observations
    np.testing.assert_equal(observations[::2], observations[1::2])
    assert (observations[0] != observations[2]).any()


def test_a_learner_trains_on_the_signal_vector_environment():
    env = gymnasium.make_vec("rightofway/Signal-v0", 8, scenario="grid", signals="all", seconds=100)
    learner = create_learner("ppo", env)
    initial_weights = learner.get_policy().weights
    assert learner.train_iteration(0)["reward"] < 0
    policy, (observations, info) = learner.get_policy(), env.reset(seed=0)
    assert any((policy.weights[name] != values).any() for name, values in initial_weights.items())
    assert info["action_mask"][np.arange(8), policy(observations, env.action_masks())].all()


@pytest.mark.parametrize(
    ("attribute", "space", "message"),
    [
        ("single_observation_space", Dict(x=Discrete(2)), "observation space is Dict.*Flatten"),
        ("single_action_space", MultiDiscrete([2, 2]), "action space is MultiDiscrete"),
        ("single_action_space", Discrete(2, start=1), "starts at 0"),
        ("single_action_space", Box(0, np.inf, (1,)), "bounded"),
    ],
)
def test_an_unsupported_space_is_rejected(attribute, space, message):
    env = SyncVectorEnv([CounterEnv])
    setattr(env, attribute, space)
    with pytest.raises(InputError, match=message):
        create_learner("ppo", env, network="mlp")


def test_a_single_environment_is_rejected():
    with pytest.raises(InputError, match=r"env is a CounterEnv.*make_vec"):
        create_learner("ppo", CounterEnv(), network="mlp")
