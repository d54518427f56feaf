"""The batched multi-agent environment that learners and the Gymnasium adapters step."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np

from rightofway.cluster.local_pool import get_cpu_count
from rightofway.errors import InputError
from rightofway.jit.records import Array
from rightofway.learn.base import ObservationBatch, Spaces
from rightofway.tasks.base.task_spec import TrainingConfig

MAX_ENVS = {"twin": 4096, "sumo": 64, "carla": 1}
_EVALUATION_BATCH_SIZE = 32  # simulations
_DEFAULT_AGENT_COUNT = 64  # over all simulations, unless `worlds` is set
_MIN_SAMPLED_SEED = 1 << 20  # far above any evaluation seed


class StepResult(NamedTuple):
    observation: ObservationBatch
    rewards: Array  # [agent]
    terminated: Array  # [agent]: it has arrived or collided
    done: Array  # [env]: the simulation must be reset


class BatchEnv(ABC):
    """`num_envs` simulations, each with the same agents. Agent arrays are ordered by simulation.

    Args:
        names: The names of one simulation's agents, or of its slots if agents enter and leave.
        num_envs: The number of simulations.
        engine: A key of `MAX_ENVS`.

    Raises:
        InputError: `num_envs` is not from 1 to `MAX_ENVS[engine]`.
    """

    agent_type: ClassVar[str]  # what an agent is, for messages
    spaces: Spaces
    exploration = 0.0  # the learner's epsilon, which observations may include
    observation_bounds: tuple[float, float] = -1.0, 1.0

    def __init__(self, names: list[str], num_envs: int, engine: str) -> None:
        if not 1 <= num_envs <= MAX_ENVS[engine]:
            raise InputError(
                f"worlds is {num_envs}; on {engine} it must be from 1 to {MAX_ENVS[engine]}"
            )
        self.names, self.num_envs = names, num_envs
        self.agents_per_env, self.num_agents = len(names), num_envs * len(names)

    @abstractmethod
    def reset_envs(self, seeds: dict[int, int]) -> ObservationBatch:
        """Start a new episode in some of the simulations.

        Args:
            seeds: The seed of each simulation to reset, by index.

        Returns:
            The observations of all agents, in all simulations.
        """

    @abstractmethod
    def step(self, actions: Array) -> StepResult:
        """Advance to the next decision. A finished simulation stays finished until it is reset.

        Args:
            actions: One action for each agent.

        Returns:
            The observations, rewards and end-of-episode flags.
        """

    @abstractmethod
    def get_metrics(self, index: int) -> dict[str, float]:
        """Return the episode metrics of the finished simulation `index`."""

    @abstractmethod
    def render_frame(self, index: int) -> Array:
        """Return an RGB image of the simulation `index`."""

    @abstractmethod
    def close(self) -> None:
        """Release the simulators and their processes."""

    @property
    def possible_agents(self) -> list[str]:
        """The name of every agent that may ever occupy a slot."""
        return self.names

    def get_active_agents(self, index: int) -> dict[str, int]:
        """Return the slot of each agent that is now in the simulation `index`, by name."""
        return {name: slot for slot, name in enumerate(self.names)}

    def get_step_info(self) -> dict[str, Array]:
        """Return per-agent values of the last step, such as reward terms. By default, none."""
        return {}

    def pop_training_metrics(self) -> dict[str, float]:
        """Return metrics for the learning curves since the last call. By default, none."""
        return {}

    def get_expert_actions(self) -> Array:
        """Return a baseline's actions now, for imitation. By default, raise `InputError`."""
        raise InputError(f"there is no {self.agent_type} to imitate")


def evaluate_policy(
    create_env: Callable[[int], BatchEnv], act: Callable[[Array, Array], Any], seeds: list[int]
) -> list[dict[str, float]]:
    """Return the metrics of one episode for each of `seeds`, calling `act` on batches of them."""
    metrics: list[dict[str, float]] = []
    for offset in range(0, len(seeds), _EVALUATION_BATCH_SIZE):
        batch_seeds = seeds[offset : offset + _EVALUATION_BATCH_SIZE]
        env = create_env(len(batch_seeds))
        observation, done = env.reset_envs(dict(enumerate(batch_seeds))), np.zeros(1, bool)
        while not done.all():
            observation, _, _, done = env.step(act(*observation))
        metrics += map(env.get_metrics, range(env.num_envs))
    return metrics


def get_default_num_envs(training_config: TrainingConfig, agents_per_env: int) -> int:
    """Return `worlds` if it is set, or else an even count, as the evolution strategy runs pairs."""
    default_count = (
        get_cpu_count()
        if training_config.engine == "sumo"
        else _DEFAULT_AGENT_COUNT // agents_per_env
    )
    return training_config.worlds or max(default_count + default_count % 2, 2)


def compute_num_envs(agents: int | None, agents_per_env: int, agent_label: str) -> int:
    num_envs, remainder = divmod(agents or agents_per_env, agents_per_env or 1)
    if remainder:
        raise InputError(
            f"{agents_per_env} {agent_label} cannot be divided among {agents} environment(s); "
            f"use rightofway.parallel_env, or a num_envs that is a multiple of {agents_per_env}"
        )
    return num_envs


def sample_seeds(rng: np.random.Generator, count: int) -> list[int]:
    return rng.integers(_MIN_SAMPLED_SEED, 2**31, count).tolist()
