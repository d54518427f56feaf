"""Small tasks with known solutions, as Gymnasium vector environments."""

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from gymnasium.vector import AutoresetMode, VectorEnv

from rightofway.learn.base import Spaces
from rightofway.learn.common.env_adapter import EnvAdapter
from rightofway.learn.learners import make_learner
from rightofway.learn.settings import SETTINGS


class ToyEnv(VectorEnv):
    """A subclass defines `spaces`, the initial states, the observations and the dynamics."""

    agents_per_env = 1
    limit = 1  # steps until truncation

    def __init__(self, size=32):
        self.num_envs = size

    @property
    def metadata(self):
        return {"autoreset_mode": AutoresetMode.SAME_STEP, "agents_per_env": self.agents_per_env}

    @property
    def single_observation_space(self):
        levels = self.spaces.levels
        return MultiDiscrete(levels) if levels else Box(-np.inf, np.inf, self.spaces.observation)

    @property
    def single_action_space(self):
        count = self.spaces.actions
        return Box(-1, 1, (count,)) if self.spaces.continuous else Discrete(count)

    def reset(self, *, seed=None, options=None):
        group_size = self.agents_per_env * (options or {}).get("envs_per_seed", 1)
        self.rng = np.random.default_rng(seed)
        self.states = np.repeat(self.sample_states(self.num_envs // group_size), group_size, 0)
        self.ages = np.zeros(self.num_envs, int)
        return self.build_observations()

    def step(self, actions):
        if self.spaces.continuous:
            assert (np.abs(actions) <= 1).all()
        else:
            assert self.get_masks()[np.arange(self.num_envs), actions].all(), (
                "a masked action was taken"
            )
        rewards, terminated = self.apply_actions(actions)
        terminated = np.full(self.num_envs, terminated)
        self.ages += 1
        truncated = (self.ages >= self.limit) & ~terminated
        (final_observations, final_info), done = self.build_observations(), terminated | truncated
        self.states[done], self.ages[done] = self.sample_states(done.sum()), 0
        observations, info = self.build_observations()
        info |= {"final_obs": final_observations, "_final_obs": done, "final_info": final_info}
        return observations, np.full(self.num_envs, rewards), terminated, truncated, info

    def build_observations(self):
        return np.array(self.encode_states(), np.float32), {"action_mask": self.get_masks()}

    def sample_states(self, count):
        return np.ones((count, 1), int)

    def encode_states(self):
        return self.states

    def get_masks(self):
        return np.ones((self.num_envs, self.spaces.actions), bool)


class WindyGridEnv(ToyEnv):
    """Sutton and Barto's example 6.5. The shortest path has 15 steps."""

    limit = 100
    WIND = np.array([0, 0, 0, 1, 1, 1, 2, 2, 1, 0])
    MOVES = np.array([[-1, 0], [1, 0], [0, -1], [0, 1]])

    def __init__(self, size=32, one_hot=False):
        self.num_envs, self.one_hot = size, one_hot
        self.spaces = Spaces((70,), 4) if one_hot else Spaces((2,), 4, levels=(7, 10))

    def sample_states(self, count):
        return np.tile([3, 0], (count, 1))

    def encode_states(self):
        return np.eye(70)[self.states @ [10, 1]] if self.one_hot else self.states

    def apply_actions(self, actions):
        moved = self.states + self.MOVES[actions]
        moved[:, 0] -= self.WIND[self.states[:, 1]]
        self.states = moved.clip(0, [6, 9])
        return -1, (self.states == [3, 7]).all(1)


class ZeroMeanRewardEnv(ToyEnv):
    """Every action has a noisy reward of mean 0, so every true value is 0."""

    spaces = Spaces((8,), 10)
    limit = 50

    def sample_states(self, count):
        return self.rng.standard_normal((count, 8))

    def apply_actions(self, actions):
        self.states = self.sample_states(self.num_envs)
        return self.rng.standard_normal(self.num_envs), False


class SingleStepEnv(ToyEnv):
    """Every step has reward 1 and ends the episode.

    So at a discount of 0.5 every value is 1 if the end is termination, and 2 if it is truncation.
    """

    spaces = Spaces((1,), 2, levels=(2,))

    def __init__(self, terminates):
        self.num_envs, self.terminates = 32, terminates

    def apply_actions(self, actions):
        return 1, self.terminates


class MaskedActionEnv(ToyEnv):
    """Action 1 has reward 5 and terminates, but is allowed only at the start of half the episodes.

    In the others both steps are forced and have reward 0. All observations are equal, so a target
    that ignored the mask would bootstrap from the 5. The value of a forced action 0 is 0.
    """

    spaces = Spaces((1,), 2, levels=(2,))
    limit = 2

    def sample_states(self, count):
        return self.rng.integers(2, size=(count, 1))

    def encode_states(self):
        return np.ones((self.num_envs, 1))

    def get_masks(self):
        return self.states == [0, 1]

    def apply_actions(self, actions):
        return 5 * actions, actions == 1


class SingleActionEnv(ToyEnv):
    """The mask always allows exactly one action."""

    spaces = Spaces((1,), 2)

    def sample_states(self, count):
        return self.rng.integers(2, size=(count, 1))

    def get_masks(self):
        return self.states == [0, 1]

    def apply_actions(self, actions):
        return actions, False


class PointMassEnv(ToyEnv):
    """A point in a plane, moved up to 0.5 a step along each axis. The reward is highest at 0."""

    spaces = Spaces((2,), 2, continuous=True)
    limit = 10

    def sample_states(self, count):
        return self.rng.uniform(-1, 1, (count, 2))

    def apply_actions(self, actions):
        self.states = (self.states + actions / 2).clip(-2, 2)
        return -np.abs(self.states).sum(1), False


class PixelQuadrantEnv(ToyEnv):
    """Select the quadrant of an image that holds its one bright pixel."""

    spaces = Spaces((6, 6, 1), 4)

    def sample_states(self, count):
        return self.rng.integers(6, size=(count, 2))

    def encode_states(self):
        return np.eye(36)[self.states @ [6, 1]].reshape(-1, 6, 6, 1)

    def apply_actions(self, actions):
        return actions == self.states // 3 @ [2, 1], True


class LongestQueueEnv(ToyEnv):
    """Pick the longest queue among those allowed. A row is its length, a mask bit and a 1."""

    def __init__(self, rows, size=32):
        self.num_envs, self.spaces = size, Spaces((rows, 3), rows)

    def sample_states(self, count):
        states = np.ones((count, *self.spaces.observation))
        states[..., 0] = self.rng.uniform(-1, 1, states.shape[:2])
        states[:, 1:, 1] = self.rng.random((count, self.spaces.actions - 1)) < 0.7
        return states

    def get_masks(self):
        return self.states[..., 1] > 0

    def apply_actions(self, actions):
        """The reward is the selected queue's length minus the longest allowed one's."""
        lengths = np.where(self.get_masks(), self.states[..., 0], -np.inf)
        return lengths[np.arange(self.num_envs), actions] - lengths.max(1), True


def create_learner(algo, env, seed=0, start=None, **settings):
    return make_learner(algo, env, SETTINGS[algo](**settings), seed, start)


def train_learner(algo, env, steps, seed=0, **settings):
    """Return the trained learner and the metrics of its last iteration."""
    learner = create_learner(algo, env, seed, **settings)
    while learner.steps < steps:
        metrics = learner.train_iteration(learner.steps / steps)
    return learner, metrics


def compute_mean_return(policy, env):
    """Return the mean return of each agent's first episode."""
    env = EnvAdapter(env)
    observation, returns, running = (
        env.reset(1),
        np.zeros(env.num_agents),
        np.ones(env.num_agents, bool),
    )
    while running.any():
        step = env.step(policy(*observation))
        returns += running * step.rewards
        running &= ~(step.terminated | step.truncated)
        observation = step.autoreset_observation
    return returns.mean()
