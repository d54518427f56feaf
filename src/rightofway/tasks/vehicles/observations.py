"""The observations, actions and rewards of vehicles under an external policy."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rightofway.engine.fleet import AHEAD, BEHIND, LEFT_AHEAD, RIGHT_AHEAD, SENSOR_RANGE_M
from rightofway.errors import InputError
from rightofway.jit.decorators import jit_entry, jit_kernel
from rightofway.jit.records import NONE, Array, Row, Table
from rightofway.learn.base import ObservationBatch, Spaces
from rightofway.tasks.base.task_spec import check_one_of
from rightofway.tasks.vehicles.state import ACCEL, SIDE, ControllerState

FEATURE_BOUND = 4.0  # features are clipped to plus or minus this
ACCEL_PENALTY_WEIGHT = 0.1  # speed penalty in m/s per unit of squared acceleration
_SPEED_SCALE_M_S = 30.0  # normalises speeds
_EGO_FEATURE_COUNT, _FEATURE_COUNT = 9, 21
_LEADER_OFFSET, _FOLLOWER_OFFSET = (
    _EGO_FEATURE_COUNT + 2 * neighbour for neighbour in (AHEAD, BEHIND)
)
# Tabular bin edges: ego speed, then the gap and relative speed of the leader and the follower.
_BINS = (0.2, 0.4, 0.6, 0.7, 0.8, 0.9), *((0.1, 0.25, 0.5), (-0.1, 0.1)) * 2
_DISCRETE_ACCELS = np.array([1.0, -0.5, 0.0, 0.0])  # accelerate, decelerate, hold, change lane


@dataclass(frozen=True, kw_only=True)
class EnvConfig:
    observation: str = "lanes"
    actions: str = "continuous"
    reward: str = "flow"
    decision_s: float = 1.0
    exploration: float = 0.0  # `exploration` and `episode_s` enter the paper's observation
    episode_s: float = 900.0

    def __post_init__(self) -> None:
        check_one_of("observation", self.observation, ("lanes", "paper", "levels"))
        check_one_of("actions", self.actions, ("continuous", "paper"))
        check_one_of("reward", self.reward, ("flow", "speed"))
        if not 0 < self.decision_s <= 60:
            raise InputError(f"decision_s is {self.decision_s}; it must be above 0 and at most 60")

    @property
    def spaces(self) -> Spaces:
        levels = tuple(len(edges) + 1 for edges in _BINS) if self.observation == "levels" else None
        size = {"lanes": _FEATURE_COUNT, "paper": 7, "levels": len(_BINS)}[self.observation]
        is_continuous = self.actions == "continuous"
        return Spaces((size,), 2 if is_continuous else len(_DISCRETE_ACCELS), is_continuous, levels)


class ObservationBuffer(NamedTuple):
    features: Array  # [slot, feature]
    rewards: Array  # [flow or speed, slot]
    agent_ids: Array  # [slot]: its vehicle, or NONE
    sides: Array  # [slot]: the direction of the paper's lane-change action
    time_s: Array  # one element


def create_observation_buffer(slot_count: int) -> ObservationBuffer:
    return ObservationBuffer(
        np.zeros((slot_count, _FEATURE_COUNT), np.float32),
        np.zeros((2, slot_count), np.float32),
        np.full(slot_count, NONE, np.int32),
        np.zeros(slot_count, np.int8),
        np.zeros(1),
    )


def build_observations(
    env_config: EnvConfig, buffers: ObservationBuffer, begin_s: float, exploration: float
) -> ObservationBatch:
    observations = buffers.features.reshape(-1, _FEATURE_COUNT)
    ego_speeds = observations[:, 0]
    leader = observations[:, _LEADER_OFFSET : _LEADER_OFFSET + 2].T
    follower = observations[:, _FOLLOWER_OFFSET : _FOLLOWER_OFFSET + 2].T
    if env_config.observation == "paper":
        elapsed = np.minimum((buffers.time_s[:, 0] - begin_s) / env_config.episode_s, 1.0)
        times = elapsed.repeat(buffers.agent_ids.shape[1])
        speeds = (ego_speeds + relative_speed / 3 for relative_speed in (leader[1], follower[1]))
        columns = (
            ego_speeds,
            leader[0],
            next(speeds),
            follower[0],
            next(speeds),
            np.full_like(ego_speeds, exploration),
            times,
        )
        observations = np.column_stack(columns).astype(np.float32)
    elif env_config.observation == "levels":
        observations = np.column_stack(
            list(map(np.searchsorted, _BINS, (ego_speeds, *leader, *follower)))
        ).astype(np.float32)
    else:
        observations = observations.copy()
    return ObservationBatch(
        observations, np.ones((len(observations), env_config.spaces.actions), bool)
    )


def decode_actions(env_config: EnvConfig, buffers: ObservationBuffer, actions: Array) -> Array:
    """Return requests, [env, slot, ACCEL or SIDE]. An invalid action holds speed and lane."""
    requests = np.empty((*buffers.agent_ids.shape, 2))
    if env_config.actions == "continuous":
        values = np.asarray(actions, float).reshape(requests.shape)
        requests[..., ACCEL] = np.where(np.isnan(values[..., 0]), 0.0, values[..., 0]).clip(-1, 1)
        requests[..., SIDE] = (values[..., 1] > 0.5) * 1.0 - (values[..., 1] < -0.5)
    else:
        values = np.asarray(actions).reshape(buffers.agent_ids.shape)
        action_indices = np.where(
            (values >= 0) & (values < len(_DISCRETE_ACCELS)), values, 2
        ).astype(int)
        requests[..., ACCEL], requests[..., SIDE] = (
            _DISCRETE_ACCELS[action_indices],
            buffers.sides * (action_indices == 3),
        )
    return requests


@jit_entry
def write_observations(
    controller_state: ControllerState, decision_s: float, buffers: ObservationBuffer, env_index: int
) -> None:
    totals = controller_state.totals[0]
    buffers.time_s[env_index, 0] = totals.last_update_s
    for slot in range(buffers.agent_ids.shape[1]):
        vehicle, vehicle_state, neighbours = (
            controller_state.slots.vehicles[slot],
            controller_state.vehicle_states[slot],
            controller_state.slots.neighbours[slot],
        )
        buffers.agent_ids[env_index, slot], is_occupied = vehicle.agent_id, vehicle.agent_id != NONE
        _write_features(
            vehicle, vehicle_state, neighbours, buffers.features[env_index, slot], is_occupied
        )
        flow = (
            totals.mean_m_s - ACCEL_PENALTY_WEIGHT * vehicle_state.squared_accel_sum / decision_s
        ) / _SPEED_SCALE_M_S
        buffers.rewards[env_index, 0, slot] = is_occupied * flow
        buffers.rewards[env_index, 1, slot] = is_occupied * math.log2(1 + vehicle.speed_m_s) / 5
        has_longer_left_gap = neighbours[LEFT_AHEAD].gap_m > neighbours[RIGHT_AHEAD].gap_m
        buffers.sides[env_index, slot] = (
            1
            if vehicle.can_change_left and (has_longer_left_gap or not vehicle.can_change_right)
            else -1
        )
        vehicle_state.squared_accel_sum = 0.0


@jit_kernel
def _write_features(
    vehicle: Row, vehicle_state: Row, neighbours: Table, features: Array, is_occupied: bool
) -> None:
    features[0], features[1] = (
        vehicle.speed_m_s / _SPEED_SCALE_M_S,
        vehicle.desired_speed_m_s / _SPEED_SCALE_M_S,
    )
    features[2], features[3] = (
        vehicle_state.accel_m_s2 / 3,
        (vehicle_state.long_term_m_s - vehicle.speed_m_s) / 10,
    )
    features[4], features[5], features[6] = (
        vehicle.can_change_right,
        vehicle.can_change_left,
        min(vehicle_state.since_lane_change_s / 10, 1),
    )
    features[7], features[8] = (
        neighbours[RIGHT_AHEAD].turn_signal > 0,
        neighbours[LEFT_AHEAD].turn_signal < 0,
    )
    for neighbour in range(len(neighbours)):
        features[_EGO_FEATURE_COUNT + 2 * neighbour] = neighbours[neighbour].gap_m / SENSOR_RANGE_M
        features[_EGO_FEATURE_COUNT + 2 * neighbour + 1] = (
            neighbours[neighbour].speed_m_s - vehicle.speed_m_s
        ) / 10
    for index in range(_FEATURE_COUNT):
        features[index] = min(max(features[index], -FEATURE_BOUND), FEATURE_BOUND) * is_occupied
