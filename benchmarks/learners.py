"""Our DQN and PPO against Stable-Baselines3's, in agent steps a CPU-second on CartPole.

python benchmarks/learners.py [--seconds S] [--envs N]

It needs `stable-baselines3`, which rightofway does not depend on. Both sides step the same
environments serially, and have two ReLU layers of 64 and the same batch size and updates per step.
Each is timed after its first updates, which excludes compilation; ours is reported separately.

With `--paper` it gives instead the wall time of the signal paper's updates, and needs no PyTorch.
Nor does `--network scorer|image|paper`, which gives each learner's updates a second of wall time on
JAX's default device. `JAX_PLATFORMS=cpu` gives the CPU's on a machine with a GPU.
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import VectorEnv

from rightofway.jit.records import Array
from rightofway.learn.common.env_adapter import AnyVectorEnv
from rightofway.learn.learners import make_learner
from rightofway.learn.settings import SETTINGS, DqnSettings, LearnerSettings, PpoSettings
from rightofway.tasks.driving.presets import get_preset_settings

HIDDEN = 64, 64

# Batch sizes and update ratios are Stable-Baselines3's defaults.
DQN = DqnSettings(
    network="mlp",
    hidden=HIDDEN,
    learning_rate=1e-4,
    discount=0.99,
    batch=32,
    replay=100_000,
    updates_per_step=0.25,
    return_steps=1,
)
PPO = PpoSettings(
    network="mlp",
    hidden=HIDDEN,
    learning_rate=3e-4,
    discount=0.99,
    batch=64,
    epochs=10,
    rollout_steps=128,
)
PAPER = DqnSettings(
    network="mlp",
    hidden=(400,) * 5,
    learning_rate=0.001,
    anneal=0,
    max_gradient=0,
    discount=0.75,
    batch=100,
    replay=50_000,
    warmup_steps=0,
    updates_per_step=2,
    return_steps=1,
    target_network=False,
    loss="squared",
    epsilon_end=0,
    epsilon_share=1,
)
PAPER_UPDATES = 80_000
SPACES = {  # the observation space and the action count
    "scorer": (Box(0, 1, (4, 36)), 4),
    "image": (Box(0, 255, (48, 48, 3), np.uint8), 29),
    "paper": (Box(0, 255, (300, 300, 3), np.uint8), 28),
}

type Info = dict[str, Any]


class RandomEnv(VectorEnv[Array, Array, Array]):
    """Random rewards and one random observation, so that all the time is the learner's."""

    def __init__(self, observation_space: Box, action_count: int, num_envs: int) -> None:
        self.single_observation_space, self.num_envs = observation_space, num_envs
        self.single_action_space = Discrete(action_count)
        observation_space.seed(0)
        self._observations = np.array([observation_space.sample() for _ in range(num_envs)])

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Array, Info]:
        super().reset(seed=seed)
        return self._observations, {}

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array, Info]:
        count_updates = np.zeros(self.num_envs, bool)
        return (
            self._observations,
            self.np_random.standard_normal(self.num_envs),
            count_updates,
            count_updates,
            {},
        )


class CellsEnv(RandomEnv):
    """Random occupancy in the paper's 80 cells, sampled at each step."""

    def __init__(self) -> None:
        super().__init__(Box(0, 1, (80,)), 4, 1)

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array, Info]:
        self._observations = (self.np_random.random((1, 80)) < 0.2).astype(np.float32)
        return super().step(actions)


def measure_update_rate(network: str, algo: str, seconds: float) -> str:
    """Measure with the default settings, or those of the driving preset for `network`."""
    preset = (
        get_preset_settings(network, algo) if network != "scorer" else {"worlds": 64, "learner": {}}
    )
    env = RandomEnv(*SPACES[network], preset["worlds"])
    settings = SETTINGS[algo](**preset["learner"])
    learner = make_learner(algo, env, settings, seed=0)

    def count_updates() -> float:
        """Adam counts its own steps. The evolution strategy's update is a generation."""
        if algo == "es":
            return learner.steps / (env.num_envs * settings.trial_steps)
        return max(
            values[0] for name, values in learner.state_dict().items() if name.endswith("count")
        )

    warmup_start_s = time.perf_counter()
    learner.train_iteration(0.5)
    warmup_s, initial_update_count, initial_steps = (
        time.perf_counter() - warmup_start_s,
        count_updates(),
        learner.steps,
    )
    start_s = time.perf_counter()
    while (elapsed_s := time.perf_counter() - start_s) < seconds:
        learner.train_iteration(0.5)
    return (
        f"{algo} on {jax.default_backend()}: "
        f"{(count_updates() - initial_update_count) / elapsed_s:,.1f} updates and "
        f"{(learner.steps - initial_steps) / elapsed_s:,.0f} steps a second, after {warmup_s:.1f} "
        "s to start"
    )


def measure_step_rate(
    run_iteration: Callable[[], int], seconds: float, clock: Callable[[], float] = time.process_time
) -> tuple[float, float]:
    """Return steps per second and the warm-up time. `run_iteration` returns the total steps."""
    warmup_start_s = clock()
    initial_steps = steps = run_iteration()
    start_s = clock()
    while clock() - start_s < seconds:
        steps = run_iteration()
    return (steps - initial_steps) / (clock() - start_s), start_s - warmup_start_s


def create_rightofway_iteration(
    algo: str, env: AnyVectorEnv, settings: LearnerSettings
) -> Callable[[], int]:
    learner = make_learner(algo, env, settings, seed=0)

    def run_iteration() -> int:
        learner.train_iteration(0.5)
        return learner.steps

    return run_iteration


def create_sb3_iteration(algo: str, num_envs: int) -> Callable[[], int]:
    import stable_baselines3 as sb3
    import torch
    from stable_baselines3.common.env_util import make_vec_env

    torch.set_num_threads(1)  # more threads only slow down a network of this size
    network = {"net_arch": list(HIDDEN), "activation_fn": torch.nn.ReLU}
    shared = {"policy_kwargs": network, "seed": 0, "device": "cpu"}
    env = make_vec_env("CartPole-v1", num_envs)
    if algo == "dqn":
        model = sb3.DQN(
            "MlpPolicy",
            env,
            batch_size=DQN.batch,
            buffer_size=DQN.replay,
            train_freq=8,
            gradient_steps=round(8 * num_envs * DQN.updates_per_step),
            **shared,
        )
    else:
        model = sb3.PPO(
            "MlpPolicy",
            env,
            batch_size=PPO.batch,
            n_epochs=PPO.epochs,
            n_steps=PPO.rollout_steps,
            **shared,
        )

    def run_iteration() -> int:
        return model.learn(PPO.rollout_steps * num_envs, reset_num_timesteps=False).num_timesteps

    return run_iteration


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--envs", type=int, default=16)
    parser.add_argument("--paper", action="store_true")
    parser.add_argument("--network", choices=SPACES)
    parser.add_argument("--algos", nargs="+", default=["dqn", "ddqn", "ppo", "sac", "es"])
    arguments = parser.parse_args()
    if arguments.network:
        for algo in arguments.algos:
            print(measure_update_rate(arguments.network, algo, arguments.seconds), flush=True)
        return
    if arguments.paper:
        rate, _ = measure_step_rate(
            create_rightofway_iteration("dqn", CellsEnv(), PAPER),
            arguments.seconds,
            time.perf_counter,
        )
        update_s = 1 / (rate * PAPER.updates_per_step)
        minutes = PAPER_UPDATES * update_s / 60
        print(f"{update_s * 1e3:.2f} ms an update: {minutes:.1f} minutes for {PAPER_UPDATES:,}")
        return
    for algo, settings in ("dqn", DQN), ("ppo", PPO):
        run_iteration = create_rightofway_iteration(
            algo, gymnasium.make_vec("CartPole-v1", arguments.envs, "sync"), settings
        )
        rate, warmup_s = measure_step_rate(run_iteration, arguments.seconds)
        sb3_rate, _ = measure_step_rate(
            create_sb3_iteration(algo, arguments.envs), arguments.seconds
        )
        print(
            f"{algo}: ours {rate:,.0f} steps a CPU-second after {warmup_s:.1f} s to compile, "
            f"Stable-Baselines3 {sb3_rate:,.0f}: {rate / sb3_rate:.1f} times"
        )


if __name__ == "__main__":
    main()
