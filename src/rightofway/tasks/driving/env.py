"""The driving task as a `BatchEnv`. An episode is one trip."""

from collections.abc import Callable

import numpy as np

from rightofway.jit.records import Array
from rightofway.learn.base import ObservationBatch
from rightofway.tasks.base.batch_env import BatchEnv, StepResult
from rightofway.tasks.driving.evaluation import compute_metrics
from rightofway.tasks.driving.runtime.birdseye import WIDE_PX, WIDE_VIEW_M
from rightofway.tasks.driving.runtime.env_config import EnvConfig
from rightofway.tasks.driving.simulation.backend import DrivingBackend, TripRequest
from rightofway.tasks.driving.simulation.rewards import REWARD_TERMS
from rightofway.tasks.driving.simulation.scene import DRIVING, LATE
from rightofway.tasks.driving.simulation.step import compute_expert_actions


class DrivingBatchEnv(BatchEnv):
    agent_type = "ambulance"

    def __init__(
        self,
        create_backend: Callable[[], DrivingBackend],
        env_config: EnvConfig,
        num_envs: int,
        engine: str,
    ) -> None:
        super().__init__(["ambulance"], num_envs, engine)
        self.backend = create_backend()
        self._env_config = env_config
        self.spaces = env_config.spaces
        self._term_names = REWARD_TERMS[
            "paper" if self.backend.step_options.uses_paper_rewards else "default"
        ]
        self._masks = np.ones((num_envs, self.spaces.actions), bool)
        self._observations: Array | None = None
        self._term_sums, self._step_count = np.zeros(self.backend.scenes.terms.shape), 0

    def reset_envs(self, seeds: dict[int, int]) -> ObservationBatch:
        self.backend.start_trips({index: TripRequest(seed) for index, seed in seeds.items()})
        if self._observations is None or not self.spaces.is_image:
            return self._build_observations()
        indices, self._observations = np.fromiter(seeds, int), self._observations.copy()
        self._observations[indices] = self.backend.observe(self._env_config, indices)[indices]
        return ObservationBatch(self._observations, self._masks.copy())

    def step(self, actions: Array) -> StepResult:
        backend = self.backend
        backend.advance_trips(self._env_config.as_controls(actions, self.num_envs))
        self._term_sums += backend.scenes.terms
        self._step_count += 1
        done = backend.egos["outcome"] != DRIVING
        # The paper penalizes lateness, so its time limit is a termination and not a truncation.
        terminated = done & (
            backend.step_options.uses_paper_rewards | (backend.egos["outcome"] != LATE)
        )
        return StepResult(self._build_observations(), backend.scenes.terms.sum(1), terminated, done)

    def pop_training_metrics(self) -> dict[str, float]:
        """Return the mean of each reward term since the previous call."""
        means = (
            self._term_sums.mean(0)[: len(self._term_names)] / max(self._step_count, 1)
        ).tolist()
        metrics = {
            f"reward_{name}": mean for name, mean in zip(self._term_names, means, strict=True)
        }
        self._term_sums[:], self._step_count = 0, 0
        return metrics

    def get_expert_actions(self) -> Array:
        actions = np.zeros((self.num_envs, 2))
        compute_expert_actions(
            self.backend.scenes, self.backend.step_options.driver_params, actions
        )
        return actions

    def get_step_info(self) -> dict[str, Array]:
        terms = self.backend.scenes.terms.T.copy()
        return {f"reward_{name}": terms[index] for index, name in enumerate(self._term_names)}

    def get_metrics(self, index: int) -> dict[str, float]:
        return compute_metrics(self.backend.egos[index : index + 1], self.backend.driving_map)

    def render_frame(self, index: int) -> Array:
        return self.backend.render_frame(index, WIDE_PX, WIDE_VIEW_M)

    def close(self) -> None:
        self.backend.close()

    def _build_observations(self) -> ObservationBatch:
        self._observations = self.backend.observe(self._env_config)
        return ObservationBatch(self._observations, self._masks.copy())
