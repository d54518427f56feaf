"""Adapts a Gymnasium vector environment to the arrays that the learners use."""

from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from rightofway.errors import InputError
from rightofway.jit.records import Array
from rightofway.learn.base import ObservationBatch, Spaces, scale_actions

type AnyVectorEnv = VectorEnv[Any, Any, Any]


class BatchStep(NamedTuple):
    next_observation: ObservationBatch  # the result of the actions, before any reset
    rewards: Array  # [agent], float32
    terminated: Array  # [agent]: `next_observation` has no value
    truncated: Array  # [agent]: the episode has ended, but `next_observation` has a value
    autoreset_observation: ObservationBatch  # the input for the next actions
    is_valid: Array  # [agent]: false for a step that only performs a next-step autoreset


class EnvAdapter:
    """Hides the autoreset mode, and returns copies. Each sub-environment is one agent.

    This package's environments set `metadata["agents_per_env"]`, the number of consecutive agents
    that share a simulation. An environment that sets it accepts the reset option `envs_per_seed`.
    """

    def __init__(self, env: AnyVectorEnv) -> None:
        if not isinstance(env, VectorEnv):
            raise InputError(
                f"env is a {type(env).__name__}; it must be a gymnasium.vector.VectorEnv, such as "
                "gymnasium.make_vec returns"
            )
        mode = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._env, self._autoreset_mode = env, AutoresetMode(mode)
        self.spaces, self.num_agents = _convert_spaces(env), env.num_envs
        self.agents_per_env: int = env.metadata.get("agents_per_env", 1)
        self._is_valid = np.ones(self.num_agents, bool)

    def reset(self, seed: int, envs_per_seed: int = 1) -> ObservationBatch:
        """Reset every simulation. Groups of `envs_per_seed` share a seed, if `env` supports it."""
        env: Any = self._env
        self._is_valid = np.ones(self.num_agents, bool)
        if "agents_per_env" in env.metadata:
            result = env.reset(seed=seed, options={"envs_per_seed": envs_per_seed})
        elif isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv):
            result = env.reset(seed=[seed + i // envs_per_seed for i in range(self.num_agents)])
        else:
            result = env.reset(seed=seed)
        return self._convert_observations(*result)

    def step(self, actions: Array) -> BatchStep:
        """Apply `actions`: indices, or for continuous spaces values in [-1, 1]."""
        observations, rewards, terminated, truncated, info = self._env.step(
            scale_actions(actions, self.spaces.action_bounds)
        )
        rewards, is_valid = np.array(rewards, np.float32), self._is_valid
        terminated, truncated = np.array(terminated, bool), np.array(truncated, bool)
        final = current = self._convert_observations(observations, info)
        if self._autoreset_mode is AutoresetMode.NEXT_STEP:
            self._is_valid = ~((terminated | truncated) & is_valid)
        elif self._autoreset_mode is AutoresetMode.SAME_STEP:
            if "final_obs" in info:
                final = self._replace_rows(
                    current, info["_final_obs"], info["final_obs"], info.get("final_info", {})
                )
        elif (done := terminated | truncated).any():
            current = self._replace_rows(
                final, done, *self._env.reset(options={"reset_mask": done})
            )
        return BatchStep(final, rewards, terminated, truncated, current, is_valid)

    def _convert_observations(self, observations: Array, info: dict[str, Any]) -> ObservationBatch:
        spaces, count = self.spaces, self.num_agents
        converted: Array = np.array(observations, spaces.dtype)
        return ObservationBatch(
            converted.reshape(count, *spaces.observation), self._read_masks(info)
        )

    def _read_masks(self, info: dict[str, Any]) -> Array:
        """A sub-environment that reports no `action_mask` allows every action."""
        if "action_mask" not in info or self.spaces.continuous:
            return np.ones((self.num_agents, self.spaces.actions), bool)
        masks = np.array(info["action_mask"], bool)
        if "_action_mask" in info:
            masks[~info["_action_mask"]] = True
        return masks

    def _replace_rows(
        self, batch: ObservationBatch, rows: Array, observations: Array, info: dict[str, Any]
    ) -> ObservationBatch:
        """Return a copy of `batch` whose `rows` come from `observations` and `info`."""
        selected = observations[rows]
        selected = np.stack(list(selected)) if selected.dtype == object else selected
        result = batch.observations.copy()
        result[rows] = selected.reshape(-1, *self.spaces.observation)
        return ObservationBatch(
            result, np.where(rows[:, None], self._read_masks(info), batch.masks)
        )


def _convert_spaces(env: AnyVectorEnv) -> Spaces:
    observation, action = env.single_observation_space, env.single_action_space
    levels = env.metadata.get("observation_levels")
    if isinstance(observation, Discrete | MultiDiscrete) and not np.any(observation.start):
        sizes = observation.n if isinstance(observation, Discrete) else observation.nvec
        levels = tuple(np.ravel(sizes).tolist())
    elif not isinstance(observation, Box):
        raise InputError(
            f"the observation space is {observation}; it must be a Box, or a Discrete or "
            "MultiDiscrete that starts at 0: apply gymnasium.wrappers.vector.FlattenObservation"
        )
    shape = observation.shape or (1,)
    is_image = isinstance(observation, Box) and observation.dtype == np.uint8 and len(shape) == 3
    if isinstance(action, Discrete) and action.start == 0:
        return Spaces(shape, int(action.n), False, levels, is_image)
    if not (isinstance(action, Box) and len(action.shape) == 1 and action.is_bounded()):
        raise InputError(
            f"the action space is {action}; it must be a Discrete that starts at 0, or a bounded "
            "one-dimensional Box"
        )
    is_normalized = (action.low == -1).all() and (action.high == 1).all()
    bounds = None if is_normalized else (tuple(action.low.tolist()), tuple(action.high.tolist()))
    return Spaces(shape, action.shape[0], True, levels, is_image, bounds)
