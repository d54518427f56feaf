"""Every agent of one simulation, as a PettingZoo parallel environment."""

from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from rightofway.envs.base import create_batch_env
from rightofway.jit.records import Array
from rightofway.learn.base import ObservationBatch
from rightofway.scenario.loader import Scenario
from rightofway.tasks.base.batch_env import sample_seeds
from rightofway.tasks.base.vector_adapter import (
    METADATA,
    create_action_space,
    create_observation_space,
)

Infos = dict[str, dict[str, Any]]


class TrafficParallelEnv(ParallelEnv):  # type: ignore[misc]
    """All agents have equal spaces, so they can share a policy. Vehicles join and leave."""

    metadata = METADATA | {"name": "rightofway_v0"}

    def __init__(self, **options: Any) -> None:
        self._batch_env = batch_env = create_batch_env(None, **options)
        self.possible_agents = batch_env.possible_agents
        self.render_mode = options.get("render_mode")
        self.observation_spaces = dict.fromkeys(
            batch_env.possible_agents, create_observation_space(batch_env)
        )
        self.action_spaces = {
            name: create_action_space(batch_env) for name in batch_env.possible_agents
        }
        self._slots: dict[str, int] = {}
        self._rng = np.random.default_rng()

    @property
    def agents(self) -> list[str]:
        return list(self._slots)

    def observation_space(self, agent: str) -> spaces.Box:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space[Any]:
        return self.action_spaces[agent]

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Array], Infos]:
        """Start an episode.

        Args:
            seed: The simulation's seed. If None, it is sampled.
            options: Unused.

        Returns:
            The observations and the infos, by agent. With discrete actions, each info has an
                `action_mask`.
        """
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        batch = self._batch_env.reset_envs(
            {0: sample_seeds(self._rng, 1)[0] if seed is None else seed}
        )
        self._slots = self._batch_env.get_active_agents(0)
        return self._unpack_batch(batch, self._slots)

    def step(
        self, actions: dict[str, Any]
    ) -> tuple[dict[str, Array], dict[str, float], dict[str, bool], dict[str, bool], Infos]:
        """Apply the actions, and run to the next decision.

        Args:
            actions: By agent. An agent that has none continues unchanged.

        Returns:
            The observations, rewards, terminations, truncations and infos, by agent. At the end of
                the simulation, each info has `metrics`.
        """
        batch_env, previous_slots = self._batch_env, self._slots
        if not previous_slots:
            return {}, {}, {}, {}, {}
        shape = (
            (batch_env.num_agents, batch_env.spaces.actions)
            if batch_env.spaces.continuous
            else batch_env.num_agents
        )
        action_array = np.full(shape, np.nan if batch_env.spaces.continuous else -1)
        for name in previous_slots.keys() & actions.keys():
            action_array[previous_slots[name]] = actions[name]
        batch, rewards, terminated, (done,) = batch_env.step(action_array)
        self._slots = {} if done else batch_env.get_active_agents(0)
        slots = previous_slots | self._slots
        observations, infos = self._unpack_batch(batch, slots)
        if done:
            metrics = batch_env.get_metrics(0)
            for info in infos.values():
                info["metrics"] = metrics
        terminations = {
            name: name in previous_slots and bool(terminated[slot]) for name, slot in slots.items()
        }
        return (
            observations,
            {name: float(rewards[slot]) * (name in previous_slots) for name, slot in slots.items()},
            terminations,
            {name: bool(done) and not terminations[name] for name in slots},
            infos,
        )

    def render(self) -> Array | None:
        return self._batch_env.render_frame(0) if self.render_mode else None

    def close(self) -> None:
        self._batch_env.close()

    def _unpack_batch(
        self, batch: ObservationBatch, slots: dict[str, int]
    ) -> tuple[dict[str, Array], Infos]:
        masks, is_discrete = batch.masks.astype(np.int8), not self._batch_env.spaces.continuous
        return (
            {name: batch.observations[slot] for name, slot in slots.items()},
            {
                name: {"action_mask": masks[slot]} if is_discrete else {}
                for name, slot in slots.items()
            },
        )


def parallel_env(scenario: str | Path | Scenario, **options: Any) -> TrafficParallelEnv:
    """Create a PettingZoo parallel environment with every agent of a scenario.

    Args:
        scenario: A built-in scenario's name, a path, or a loaded scenario.
        **options: The options of the task's Gymnasium environment.

    Returns:
        The environment, not yet reset.

    Raises:
        InputError: The scenario or an option is invalid.
    """
    return TrafficParallelEnv(scenario=scenario, **options)
