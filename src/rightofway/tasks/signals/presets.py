"""The settings of the signal control papers."""

from typing import Any

from rightofway.tasks.base.task_spec import RANDOM_INIT

# One preset for a single junction, and one for networks of several.
PAPER_PRESETS: dict[str, dict[str, Any]] = {
    # 100 episodes of about 450 decisions, with 800 batches per episode.
    "junction": {
        "algo": "dqn",
        "steps": 45_000,
        "init": RANDOM_INIT,
        "no_fallback": True,
        "observation": "cells",
        "reward": "waiting",
        "decision_s": 10,
        "wait_for_green": True,
        "worlds": 1,
        "learner": {
            "network": "mlp",
            "hidden": [400] * 5,
            "learning_rate": 0.001,
            "anneal": 0,
            "max_gradient": 0,
            "discount": 0.75,
            "batch": 100,
            "replay": 50_000,
            "warmup_steps": 600,
            "updates_per_step": 800 / 450,
            "return_steps": 1,
            "target_network": False,
            "loss": "squared",
            "epsilon_end": 0,
            "epsilon_share": 1,
        },
    },
    "grid": {
        "algo": "ppo",
        "steps": 1_000_000,
        "init": RANDOM_INIT,
        "no_fallback": True,
        "observation": "nearest",
        "decision_s": 2,
        "exact_demand": True,
        "learner": {"network": "mlp"},
    },
}
