"""A `BatchEnv` as a Gymnasium vector environment."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete, Space
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from rightofway.errors import InputError
from rightofway.jit.records import Array
from rightofway.learn.base import ObservationBatch
from rightofway.tasks.base.batch_env import BatchEnv, sample_seeds

METADATA: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": 4}

type Info = dict[str, Any]


class BatchVectorEnv(VectorEnv[Array, Array, Array]):
    """Each sub-environment is one agent. The agents of one simulation are consecutive.

    Args:
        batch_env: The simulations. Closing this environment closes them.
        is_training: Use same-step autoreset, and leave the metrics and reward terms out of `info`.
            Otherwise a simulation is reset on the step after its last.
    """

    def __init__(self, batch_env: BatchEnv, is_training: bool = False) -> None:
        self.batch_env, self.num_envs = batch_env, batch_env.num_agents
        self.metadata = METADATA | {
            "autoreset_mode": AutoresetMode.SAME_STEP if is_training else AutoresetMode.NEXT_STEP,
            "agents_per_env": batch_env.agents_per_env,
            "observation_levels": batch_env.spaces.levels,
        }
        self.single_observation_space = create_observation_space(batch_env)
        self.single_action_space = create_action_space(batch_env)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self._is_training, self._is_started = is_training, False
        self._done = np.zeros(batch_env.num_envs, bool)

    def reset(
        self,
        *,
        seed: int | Sequence[int | None] | None = None,
        options: dict[str, Any] | None = None,
    ) -> tuple[Array, Info]:
        """Reset the simulations.

        Args:
            seed: Simulation `i` gets `seed + i`, or from a list the seed of its first agent.
            options: `reset_mask` limits the reset to the simulations of the agents that it marks.
                With `envs_per_seed`, the seeds are sampled from a generator that `seed`
                initializes, and that many consecutive simulations share each.

        Returns:
            The observations, and an `info` with the `action_mask`.

        Raises:
            InputError: `reset_mask` or a list of seeds does not have `num_envs` items.
        """
        options, count = options or {}, self.batch_env.num_envs
        is_list = isinstance(seed, Sequence | np.ndarray)
        requested: Any = seed
        reset_mask = np.asarray(options.get("reset_mask", [True] * self.num_envs))
        if reset_mask.shape != (self.num_envs,) or (is_list and len(requested) != self.num_envs):
            raise InputError(f"a reset_mask, or a list of seeds, must have {self.num_envs} items")
        first_seed = requested[0] if is_list else requested
        super().reset(seed=None if first_seed is None else int(first_seed))
        if seed is None or is_list or "envs_per_seed" in options:
            sampled = sample_seeds(self.np_random, count)
            seeds = [sampled[index // options.get("envs_per_seed", 1)] for index in range(count)]
            for index, value in enumerate(requested[:: self.num_envs // count] if is_list else ()):
                seeds[index] = seeds[index] if value is None else int(value)
        else:
            seeds = list(range(requested, requested + count))
        selected = reset_mask.reshape(count, -1).any(1) | (not self._is_started)
        self._done[selected], self._is_started = False, True
        return self._unpack_batch(self._reset_selected(selected, seeds))

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array, Info]:
        env = self.batch_env
        batch, rewards, terminated, done = env.step(np.asarray(actions))
        info: Info = {} if self._is_training else env.get_step_info()
        if self._is_training and done.any():
            info["final_obs"], info["final_info"] = self._unpack_batch(batch)
            info["_final_obs"] = info["_final_info"] = done.repeat(env.agents_per_env)
            batch = self._reset_selected(done, sample_seeds(self.np_random, env.num_envs))
        elif indices := np.flatnonzero(self._done).tolist():
            seeds = sample_seeds(self.np_random, len(indices))
            batch = env.reset_envs(dict(zip(indices, seeds, strict=True)))
            done[indices] = terminated.reshape(env.num_envs, -1)[indices] = False
            rewards.reshape(env.num_envs, -1)[indices] = 0.0
        if not self._is_training:
            self._done = done
            for index in np.flatnonzero(done).tolist():
                metrics = {"metrics": env.get_metrics(index)}
                for agent in range(index * env.agents_per_env, (index + 1) * env.agents_per_env):
                    info = self._add_info(info, metrics, agent)
        observations, mask_info = self._unpack_batch(batch)
        truncated = done.repeat(env.agents_per_env) & ~terminated
        return observations, rewards, terminated, truncated, mask_info | info

    def action_masks(self) -> Array:
        """Return the latest masks, [agent, action], true where the action is allowed."""
        return self._masks

    def render(self) -> Any:
        if not self.render_mode:
            return None
        frames = map(self.batch_env.render_frame, range(self.batch_env.num_envs))
        return tuple(frame for frame in frames for _ in range(self.batch_env.agents_per_env))

    def close_extras(self, **kwargs: Any) -> None:
        self.batch_env.close()

    def _reset_selected(self, selected: Array, seeds: list[int]) -> ObservationBatch:
        indices = np.flatnonzero(selected).tolist()
        return self.batch_env.reset_envs({index: seeds[index] for index in indices})

    def _unpack_batch(self, batch: ObservationBatch) -> tuple[Array, Info]:
        self._masks = batch.masks
        return batch.observations, {
            "action_mask": batch.masks.astype(np.int8),
            "_action_mask": np.ones(self.num_envs, bool),
        }


def create_observation_space(env: BatchEnv) -> Box:
    """Return the observation space of one agent."""
    shape, levels = env.spaces.observation, env.spaces.levels
    if env.spaces.is_image:
        return Box(0, 255, shape, np.uint8)
    if levels:
        return Box(0.0, np.array(levels, np.float32) - 1, shape)
    return Box(*env.observation_bounds, shape)


def create_action_space(env: BatchEnv) -> Space[Any]:
    """Return the action space of one agent."""
    count = env.spaces.actions
    return Box(-1.0, 1.0, (count,)) if env.spaces.continuous else Discrete(count)
