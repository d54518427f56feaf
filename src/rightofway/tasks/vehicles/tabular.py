"""Defaults and initial values for tabular Q-learning of a fleet."""

import math
from typing import Any

import numpy as np

from rightofway.tasks.base.task_spec import TrainingConfig
from rightofway.tasks.vehicles.observations import EnvConfig

# Tabular Q-learning cannot assign credit for a reward that the whole fleet shares.
TABULAR_DEFAULTS = {"reward": "speed", "learner": {"discount": 0.9}}
_OPTIMISTIC_SPEED_FACTOR = 1.25  # times the human drivers' speed


def create_initial_q_table(
    env_config: EnvConfig, training_config: TrainingConfig, human_speed_m_s: float
) -> Any:
    """Return an optimistic table: each value is the return at a speed above `human_speed_m_s`.

    Rewards are positive, so a zero table would overvalue the most visited states. Those are the
    jams that random exploration causes, and the policy would learn to stay in them.
    """
    from rightofway.learn.frozen_policy import create_table_policy  # JAX is slow to import

    speed = _OPTIMISTIC_SPEED_FACTOR * human_speed_m_s
    levels = tuple(env_config.spaces.levels or ())
    reward = math.log2(1 + speed) / 5 if env_config.reward == "speed" else speed / 30
    inverse_horizon = max(
        1 - training_config.get_learner_settings().discount,
        env_config.decision_s / env_config.episode_s,
    )
    values = np.full((math.prod(levels), env_config.spaces.actions), reward / inverse_horizon)
    return create_table_policy(values, levels)
