"""Train a signal with Stable-Baselines3, then evaluate it in SUMO beside the network's own plan.

pip install stable-baselines3
python examples/sb3_signals.py --algo ppo
"""

import argparse

import gymnasium
import numpy as np
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.env_util import make_vec_env

import rightofway

ALGORITHMS = {
    "dqn": (
        DQN,
        {
            "learning_rate": 1e-3,
            "batch_size": 128,
            "target_update_interval": 1000,
            "gradient_steps": 4,
        },
    ),
    "ppo": (PPO, {"learning_rate": 1e-3, "batch_size": 256, "n_steps": 128}),
    "sac": (
        SAC,
        {"learning_rate": 1e-3, "ent_coef": 0.01, "policy_kwargs": {"net_arch": [64, 64]}},
    ),
}


def wrap_with_score_actions(env: gymnasium.Env) -> gymnasium.Env:
    """Give SB3's continuous SAC one score per stage as its action. The argmax is the stage."""
    scores = gymnasium.spaces.Box(-1.0, 1.0, (env.action_space.n,))
    return gymnasium.wrappers.TransformAction(env, np.argmax, scores)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--algo", choices=ALGORITHMS, default="ppo")
    parser.add_argument("--scenario", default="junction")
    parser.add_argument("--steps", type=int, default=60_000)
    arguments = parser.parse_args()
    continuous = arguments.algo == "sac"
    # Short episodes avoid the jam that DQN's initial random actions cause.
    steps = 100 if arguments.algo == "dqn" else None

    def make_env() -> gymnasium.Env:
        env = gymnasium.make("rightofway/Signal-v0", steps, scenario=arguments.scenario, vary=True)
        return wrap_with_score_actions(env) if continuous else env

    envs = make_vec_env(make_env, n_envs=8, seed=0)
    algorithm, settings = ALGORITHMS[arguments.algo]
    model = algorithm("MlpPolicy", envs, gamma=0.9, seed=0, **settings).learn(arguments.steps)
    network = model.policy  # the policy alone is sent to the processes that run SUMO

    def choose_action(observation: np.ndarray, mask: np.ndarray) -> int:
        action = network.predict(observation, deterministic=True)[0]
        return action.argmax() if continuous else action

    policy = rightofway.wrap_policy(
        choose_action, signals=envs.get_attr("signal")[:1], fallback=None
    )
    results = rightofway.evaluate(arguments.scenario, {"plan": "plan", arguments.algo: policy})
    for name, metrics in results["controllers"].items():
        delay_s, faults = np.mean(metrics["delay_s"]), sum(metrics["audit_faults"])
        print(f"{name}: {delay_s:.1f} s of delay, {faults} faults")


if __name__ == "__main__":
    main()
