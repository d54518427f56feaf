"""Train one signal with RLlib in the twin, then compare it with the plan in SUMO.

pip install torch "ray[rllib]"
python examples/rllib_signals.py city.sumocfg --algo ppo --train-s 60
"""

import argparse
import time
from statistics import fmean

import gymnasium
import torch
from gymnasium.wrappers import FlattenObservation
from ray.rllib.algorithms import DQNConfig, PPOConfig, SACConfig
from ray.rllib.core import Columns
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.tune import register_env

import rightofway
from rightofway.cluster import ray_pool

ENVS = 8
DECISION_S = 10
EPISODE_STEPS = 40  # short, since the jam that an untrained policy causes has little to teach
OFF_POLICY = {
    "n_step": 2,
    "train_batch_size_per_learner": 128,
    "num_steps_sampled_before_learning_starts": 500,
    "replay_buffer_config": {"type": "EpisodeReplayBuffer", "capacity": 50_000},
}


def create_config(algo):
    if algo == "ppo":
        return PPOConfig().training(
            lr=3e-3, lambda_=0.8, train_batch_size_per_learner=512, num_epochs=4, vf_clip_param=1e3
        )
    if algo == "dqn":
        return DQNConfig().training(
            lr=3e-3, epsilon=[(0, 1.0), (3000, 0.05)], target_network_update_freq=200, **OFF_POLICY
        )
    return SACConfig().training(
        actor_lr=1e-3,
        critic_lr=3e-3,
        alpha_lr=3e-3,
        initial_alpha=0.5,  # keeps the entropy high until the critic is trained
        target_entropy=0.7,
        tau=0.05,
        **OFF_POLICY,
    )


def make_env(options):
    # RLlib's default networks take flat observations. They train without the action mask, which
    # is safe: asking for a masked stage has no effect.
    env = gymnasium.make("rightofway/Signal-v0", EPISODE_STEPS, decision_s=DECISION_S, **options)
    return FlattenObservation(env)


def train_module(scenario, algo, train_s):
    register_env("signal", make_env)
    config = (
        create_config(algo)
        .environment("signal", env_config={"scenario": scenario})
        .env_runners(num_env_runners=0, num_envs_per_env_runner=ENVS)
        .rl_module(model_config=DefaultModelConfig(fcnet_hiddens=[64, 64], vf_share_layers=False))
        .training(gamma=0.8)
        .debugging(seed=0)
    )
    algorithm = config.build_algo()
    end_s, steps = time.monotonic() + train_s, 0
    while time.monotonic() < end_s:
        steps = algorithm.train()["num_env_steps_sampled_lifetime"]
    print(f"{algo} trained for {steps:,.0f} steps")
    module = algorithm.get_module()
    algorithm.stop()
    return module


def create_greedy_policy(module, algo):
    def choose_action(observation, mask):
        batch = {Columns.OBS: torch.tensor(observation).reshape(1, -1)}
        with torch.no_grad():
            if algo != "dqn":
                scores = module.forward_inference(batch)[Columns.ACTION_DIST_INPUTS]
            else:
                scores = module.compute_q_values(batch)["qf_preds"]
        return scores[0].masked_fill(torch.tensor(mask == 0), -torch.inf).argmax().item()

    return choose_action


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scenario", nargs="?", default="junction", help="a .sumocfg or a built-in")
    parser.add_argument("--algo", choices=["dqn", "sac", "ppo"], default="ppo")
    parser.add_argument("--train-s", type=float, default=60, help="wall time to train for")
    arguments = parser.parse_args()

    torch.set_num_threads(1)  # the networks are too small to gain from more
    with make_env({"scenario": arguments.scenario}) as env:
        signal = env.unwrapped.signal
    with ray_pool("local"):  # or RLlib would start a Ray that listens on the network
        module = train_module(arguments.scenario, arguments.algo, arguments.train_s)

    policy = rightofway.wrap_policy(
        create_greedy_policy(module, arguments.algo),
        signals=[signal],
        decision_s=DECISION_S,
        fallback=None,
    )
    results = rightofway.evaluate(
        arguments.scenario, {"plan": "plan", "rllib": policy}, seeds=[1, 2]
    )
    for name, metrics in results["controllers"].items():
        print(f"{name}: {fmean(metrics['delay_s']):.1f} s of delay in SUMO")


if __name__ == "__main__":
    main()
