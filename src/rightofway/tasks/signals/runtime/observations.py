"""The environment options, observations and action decoding of policies outside the kernels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rightofway.engine.base import DETECTION
from rightofway.errors import InputError
from rightofway.jit.records import NONE, Array
from rightofway.learn.base import ObservationBatch, Spaces
from rightofway.tasks.signals.policy import features as scorer
from rightofway.tasks.signals.policy.buffers import FEATURE_COUNT
from rightofway.tasks.signals.runtime.observation_buffer import (
    FEATURE_HALF_SATURATION,
    DecisionSchedule,
    ObservationBuffer,
)
from rightofway.tasks.signals.runtime.signal_system import SignalSystem
from rightofway.tasks.signals.runtime.view import (
    ObservationFunction,
    View,
    ViewBuilder,
    observe_cells,
    observe_nearest_vehicles,
)
from rightofway.tasks.signals.sensing import measurements

OBSERVATION_NAMES = "stages", "priority", "levels", "cells", "nearest"
_VIEW_OBSERVATIONS: dict[Any, ObservationFunction] = {
    "cells": observe_cells,
    "nearest": observe_nearest_vehicles,
}
_LEVELS_VEH = (0.5, 2.5, 6.0)
# By signal, the stage that each action stands for, where that is not its list of legal stages.
type ActionStages = dict[str, list[str]] | None
# The bins of vehicles that are queued, or due within about nine seconds.
_NEAR_BINS = slice(measurements.QUEUED_OFFSET, measurements.ARRIVING_OFFSET + 4)


@dataclass(frozen=True, kw_only=True)
class EnvConfig:
    observation: str | ObservationFunction = "stages"
    decision_s: float = 5.0
    wait_for_green: bool = False

    def __post_init__(self) -> None:
        if not callable(self.observation) and self.observation not in OBSERVATION_NAMES:
            raise InputError(
                f"observation is {self.observation!r}; "
                f"it must be a function or one of {', '.join(OBSERVATION_NAMES)}"
            )
        if not (
            1 <= self.decision_s <= 120 and self.decision_s % measurements.SENSING_INTERVAL_S == 0
        ):
            raise InputError(
                f"decision_s is {self.decision_s}; it must be a whole number from 1 to 120"
            )


class ObservationBuilder:
    """Converts observation buffers or views to the observations that an `EnvConfig` selects."""

    def __init__(
        self, signals: SignalSystem, env_config: EnvConfig, action_stages: ActionStages = None
    ) -> None:
        if not signals.rules_by_signal:
            raise InputError("none of the network's signals can be controlled")
        if env_config.wait_for_green and len(signals.rules_by_signal) > 1:
            raise InputError(
                f"wait_for_green paces one signal, but there are {len(signals.rules_by_signal)}"
            )
        legal_stages = {
            signal_id: rules.stages for signal_id, rules in signals.rules_by_signal.items()
        }
        stages_by_action = {
            signal_id: (action_stages or {}).get(signal_id, legal_stages[signal_id])
            for signal_id in legal_stages
        }
        self.view_builder = ViewBuilder(signals, stages_by_action)
        self._is_reindexed = stages_by_action != legal_stages
        self.decision_schedule = DecisionSchedule(
            signals.controlled, float(env_config.decision_s), bool(env_config.wait_for_green)
        )
        self._observation = _VIEW_OBSERVATIONS.get(env_config.observation, env_config.observation)
        rules = signals.tables.rules.signals[signals.controlled]
        self._first_stages = rules["first_stage"]
        action_count = max(map(len, stages_by_action.values()))
        self._stage_indices = np.full((len(legal_stages), action_count), NONE)  # [agent, action]
        for row, signal_id in zip(self._stage_indices, legal_stages, strict=True):
            for action, stage in enumerate(stages_by_action[signal_id]):
                row[action] = (
                    legal_stages[signal_id].index(stage)
                    if stage in legal_stages[signal_id]
                    else NONE
                )
        if callable(self._observation):
            empty_views = self.view_builder.build_views(
                signals.create_controller_state(0.0), np.zeros(0, DETECTION), 0.0
            )
            shapes = [np.shape(self._observation(view)) or (1,) for view in empty_views]
            self.spaces = Spaces(tuple(np.max(shapes, axis=0).tolist()), action_count)
        elif self._observation == "levels":
            levels = (action_count, *[len(_LEVELS_VEH) + 1] * action_count)
            self.spaces = Spaces((len(levels),), action_count, levels=levels)
        else:
            width = (
                FEATURE_COUNT if self._observation == "priority" else scorer.TRAFFIC_FEATURE_COUNT
            )
            self.spaces = Spaces((action_count, width), action_count)

    @property
    def needs_views(self) -> bool:
        return callable(self._observation)

    def build_observations(
        self, buffers: ObservationBuffer, views: Sequence[View]
    ) -> ObservationBatch:
        """Return a row for each agent of each environment in `buffers`, in that order."""
        features, masks = buffers.features, buffers.masks
        if self._is_reindexed:  # an action whose stage is illegal is masked, and shows zeros
            agents, indices = np.arange(masks.shape[1])[:, None], self._stage_indices
            features = features[:, agents, indices] * (indices != NONE)[..., None]
            masks = masks[:, agents, indices] & (indices != NONE)
        features = features.reshape(-1, *features.shape[2:])
        if callable(self._observation):
            observations = np.zeros((len(views), *self.spaces.observation), np.float32)
            for row, view in zip(observations, views, strict=True):
                values = np.atleast_1d(self._observation(view))
                row[tuple(map(slice, values.shape))] = (
                    values  # smaller junctions are padded with zeros
                )
        else:
            observations = (
                _discretize_features(features)
                if self._observation == "levels"
                else features[..., : self.spaces.observation[1]].copy()
            )
        return ObservationBatch(observations, masks.reshape(len(features), -1).copy())

    def decode_actions(self, actions: Any) -> Array:
        """Return the stages for `actions` of shape [..., agent]; NONE for an invalid action."""
        actions = np.asarray(actions)
        is_valid = (actions >= 0) & (actions < self.spaces.actions)
        if self._is_reindexed:
            agents = np.arange(len(self._stage_indices))
            actions = self._stage_indices[agents, np.where(is_valid, actions, 0).astype(int)]
            is_valid &= actions != NONE
        return np.where(is_valid, self._first_stages + actions, NONE)


def _discretize_features(features: Array) -> Array:
    """Return the current stage, and the discretized nearby traffic of each stage."""
    vehicles = FEATURE_HALF_SATURATION * features / (1 - np.abs(features))
    is_current = features[..., scorer.STAGE_CHANGE] < 0
    gaining, losing = (
        vehicles[..., offset:][..., _NEAR_BINS].sum(-1)
        for offset in (scorer.GAINING_OFFSET, scorer.LOSING_OFFSET)
    )
    levels = np.searchsorted(_LEVELS_VEH, np.where(is_current, losing, gaining))
    return np.column_stack([is_current.argmax(1), levels]).astype(np.float32)
