"""One agent of any task, as a Gymnasium environment."""

from typing import Any

import gymnasium
import numpy as np

from rightofway.envs.base import create_batch_env
from rightofway.jit.records import Array
from rightofway.learn.base import ObservationBatch
from rightofway.tasks.base.batch_env import sample_seeds
from rightofway.tasks.base.vector_adapter import (
    METADATA,
    create_action_space,
    create_observation_space,
)


class TrafficEnv(gymnasium.Env[Array, Any]):
    """The entry point of the registered environments. For `options`, see `create_batch_env`."""

    metadata = METADATA

    def __init__(self, **options: Any) -> None:
        self._batch_env = create_batch_env(1, **options)
        self.render_mode = options.get("render_mode")
        setattr(self, self._batch_env.agent_type, self._batch_env.names[0])  # as in `env.signal`
        self.observation_space = create_observation_space(self._batch_env)
        self.action_space, self._needs_reset = create_action_space(self._batch_env), True

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        """Start an episode.

        Args:
            seed: The simulation's seed. If None, it is sampled from `np_random`.
            options: Unused.

        Returns:
            The observation, and an `info` with the `action_mask`.
        """
        super().reset(seed=seed)
        self._needs_reset = False
        return self._unpack_batch(
            self._batch_env.reset_envs(
                {0: sample_seeds(self.np_random, 1)[0] if seed is None else seed}
            )
        )

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        """Apply an action, and run to the next decision.

        Args:
            action: An element of `action_space`.

        Returns:
            The observation, reward, terminated, truncated and `info`. `info` has the `action_mask`,
                any reward terms and, at the end of the simulation, `metrics`.

        Raises:
            gymnasium.error.ResetNeeded: No episode is in progress.
        """
        if self._needs_reset:
            raise gymnasium.error.ResetNeeded("no episode is in progress; call reset")
        batch, rewards, terminated, done = self._batch_env.step(np.asarray(action)[None])
        observation, info = self._unpack_batch(batch)
        info |= {name: float(values[0]) for name, values in self._batch_env.get_step_info().items()}
        if done[0]:
            info["metrics"] = self._batch_env.get_metrics(0)
        self._needs_reset, is_terminated = done[0] or terminated[0], bool(terminated[0])
        return (
            observation,
            float(rewards[0]),
            is_terminated,
            bool(done[0]) and not is_terminated,
            info,
        )

    def action_masks(self) -> Array:
        """Return which actions would take effect now. A masked action is safe to request."""
        return self._mask

    def render(self) -> Any:
        return self._batch_env.render_frame(0) if self.render_mode else None

    def close(self) -> None:
        self._batch_env.close()

    def _unpack_batch(self, batch: ObservationBatch) -> tuple[Array, dict[str, Any]]:
        self._mask = batch.masks[0]
        return batch.observations[0], {"action_mask": self._mask.astype(np.int8)}
