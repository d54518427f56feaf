"""The batched environment in which each controlled signal is an agent."""

from functools import cached_property

import numpy as np

from rightofway.engine.twin.simulator import Twin
from rightofway.errors import InputError
from rightofway.jit.records import Array
from rightofway.learn.base import ObservationBatch
from rightofway.scenario.loader import Scenario
from rightofway.tasks.base.batch_env import StepResult
from rightofway.tasks.base.rendering import TopDownRenderer
from rightofway.tasks.base.sim_batch import ControlBatchEnv
from rightofway.tasks.signals.config import SignalConfig
from rightofway.tasks.signals.runtime.observations import (
    ActionStages,
    EnvConfig,
    ObservationBuilder,
)
from rightofway.tasks.signals.runtime.signal_system import SignalSystem
from rightofway.tasks.signals.runtime.view import (
    RewardFunction,
    View,
    compute_queue_reward,
    compute_waiting_reward,
)
from rightofway.tasks.signals.sim_batch import SignalTwinBackend, create_sumo_backend

REWARD_FUNCTIONS: dict[str, RewardFunction | None] = {
    "delay": None,
    "waiting": compute_waiting_reward,
    "queue": compute_queue_reward,
}
_DELAY_REWARD_SCALE_S = 100.0  # keeps the delay reward near 1


class SignalBatchEnv(ControlBatchEnv):
    """`source` is a twin, or a scenario to run in SUMO. `vary` randomizes the twin's demand."""

    agent_type = "signal"

    def __init__(
        self,
        source: Twin | Scenario,
        env_config: EnvConfig,
        signal_config: SignalConfig,
        reward: str | RewardFunction = "delay",
        num_envs: int = 1,
        vary: bool = False,
        action_stages: ActionStages = None,
    ) -> None:
        self.scenario, engine = (
            (source.scenario, "twin") if isinstance(source, Twin) else (source, "sumo")
        )
        if not callable(reward) and reward not in REWARD_FUNCTIONS:
            raise InputError(
                f"reward is {reward!r}; it must be a function or one of "
                f"{', '.join(REWARD_FUNCTIONS)}"
            )
        network, programs = self.scenario.network, self.scenario.programs
        self.signals = SignalSystem(
            network, programs, None, signal_config, self.scenario.additionals
        )
        self._observation_builder = ObservationBuilder(self.signals, env_config, action_stages)
        self._reward_function = reward if callable(reward) else REWARD_FUNCTIONS[reward]
        super().__init__(
            list(self.signals.rules_by_signal), num_envs, engine, self.scenario.config.end_s
        )
        self.spaces = self._observation_builder.spaces
        if callable(env_config.observation):
            self.observation_bounds = (
                float(np.finfo(np.float32).min),
                float(np.finfo(np.float32).max),
            )
        self._backend = (
            SignalTwinBackend(
                source, self.signals, self._observation_builder.decision_schedule, num_envs, vary
            )
            if isinstance(source, Twin)
            else create_sumo_backend(source, self.signals, env_config, num_envs)
        )
        self._views: list[View] = []

    def reset_envs(self, seeds: dict[int, int]) -> ObservationBatch:
        self._backend.start_episodes(seeds)
        return self._build_observations()

    def step(self, actions: Array) -> StepResult:
        buffers, previous_views = self._backend.observation_buffers, self._views
        previous_time_loss_s = buffers.time_loss_s.copy()
        self._backend.run_to_decision(
            self._observation_builder.decode_actions(
                np.reshape(actions, previous_time_loss_s.shape)
            )
        )
        observations = self._build_observations()
        if self._reward_function:
            rewards = np.array(
                [
                    self._reward_function(*pair)
                    for pair in zip(previous_views, self._views, strict=True)
                ]
            )
        else:
            rewards = (previous_time_loss_s - buffers.time_loss_s).ravel() / _DELAY_REWARD_SCALE_S
        is_truncated = self._get_done()
        return StepResult(
            observations, rewards.astype(np.float32), np.zeros(self.num_agents, bool), is_truncated
        )

    def render_frame(self, index: int) -> Array:
        (renderer, heads), (controller_state, detections) = (
            self._renderer_and_heads,
            self._backend.get_snapshot(index),
        )
        return renderer.render_frame(
            detections, controller_state.signal_state.aspects[heads].tobytes()
        )

    @cached_property
    def _renderer_and_heads(self) -> tuple[TopDownRenderer, Array]:
        movements = self.signals.tables.detectors.movements
        signalled_movements = movements[
            self.signals.create_controller_state(0.0).signal_state.aspects[movements["head"]] != 0
        ]
        return TopDownRenderer(
            self.signals.network, signalled_movements["link"]
        ), signalled_movements["head"]

    def _build_observations(self) -> ObservationBatch:
        buffers = self._backend.observation_buffers
        if self._reward_function or self._observation_builder.needs_views:
            self._views = [
                view
                for index, now_s in enumerate(buffers.time_s[:, 0].tolist())
                for view in self._observation_builder.view_builder.build_views(
                    *self._backend.get_snapshot(index), now_s
                )
            ]
        return self._observation_builder.build_observations(buffers, self._views)
