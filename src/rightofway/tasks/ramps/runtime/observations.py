"""The observations, actions and rewards of meters under an external policy."""

from dataclasses import dataclass

import numpy as np

from rightofway.errors import InputError
from rightofway.jit.records import NONE, Array
from rightofway.learn.base import ObservationBatch, Spaces
from rightofway.tasks.base.task_spec import check_one_of
from rightofway.tasks.ramps.config import CENTRAL, NEIGHBOURS
from rightofway.tasks.ramps.runtime import policy
from rightofway.tasks.ramps.runtime.control_step import ObservationBuffer
from rightofway.tasks.ramps.runtime.meter_system import MeterSystem
from rightofway.tasks.ramps.runtime.state import REST_RATE_VEH_H, SENSING_INTERVAL_S

ACTION_COUNT = 5  # four rates from the minimum to the maximum, and resting in green
FEATURE_BOUND = 4.0  # features are clipped to this magnitude
_REST_THRESHOLD = 0.6  # a continuous action above this rests the meter in green
_MAX_JOINT_METERS = 4  # for a central agent with discrete actions
_REWARD_SCALE = 50.0  # time loss per second that gives a reward of -1
_OCCUPANCY_BINS, _QUEUE_BINS, _FLOW_BINS = (-0.4, 0.5, 1.4), (0.3, 0.7), (-0.6, 0.0)


@dataclass(frozen=True, kw_only=True)
class EnvConfig:
    observation: str = "features"
    actions: str = "levels"
    reward: str = "delay"
    decision_s: float = 30.0

    def __post_init__(self) -> None:
        check_one_of("observation", self.observation, ("features", "levels"))
        check_one_of("actions", self.actions, ("levels", "continuous"))
        check_one_of("reward", self.reward, ("delay", "total"))
        if not (1 <= self.decision_s <= 900 and self.decision_s % SENSING_INTERVAL_S == 0):
            raise InputError(
                f"decision_s is {self.decision_s}; it must be an integer from 1 to 900"
            )


class ObservationBuilder:
    """Converts between kernel arrays and agents: one for each meter, or one central agent."""

    def __init__(self, meters: MeterSystem, env_config: EnvConfig) -> None:
        self.env_config, self._meters, self._meter_table = env_config, meters, meters.tables.meters
        self._is_central = meters.config.coordination == CENTRAL
        self._meters_per_agent = len(meters.names) if self._is_central else 1
        self.names = ["+".join(meters.names)] if self._is_central else meters.names
        continuous = env_config.actions == "continuous"
        if not continuous and self._meters_per_agent > _MAX_JOINT_METERS:
            raise InputError(
                f"coordination is central, but one agent can choose the levels of at most "
                f"{_MAX_JOINT_METERS} meters, not {self._meters_per_agent}; use continuous "
                "actions, with ppo or sac"
            )
        bins = [(policy.OCCUPANCY, _OCCUPANCY_BINS), (policy.QUEUE, _QUEUE_BINS)]
        bins += [] if self._is_central else [(policy.UPSTREAM_FLOW, _FLOW_BINS)]
        if meters.config.coordination == NEIGHBOURS:
            bins += [
                (policy.NEXT_OCCUPANCY, _OCCUPANCY_BINS[1:]),
                (policy.NEXT_QUEUE, _QUEUE_BINS[:1]),
            ]
        self._bins = bins if env_config.observation == "levels" else []
        levels = tuple(len(bounds) + 1 for _, bounds in self._bins) * self._meters_per_agent
        self.spaces = Spaces(
            (len(levels) or policy.LOCAL_FEATURE_COUNT * self._meters_per_agent,),
            self._meters_per_agent if continuous else ACTION_COUNT**self._meters_per_agent,
            continuous,
            levels or None,
        )

    def build_observations(self, buffers: ObservationBuffer) -> ObservationBatch:
        observations = buffers.features.clip(-FEATURE_BOUND, FEATURE_BOUND)
        if self._bins:
            levels = [
                np.searchsorted(bounds, observations[..., feature])
                for feature, bounds in self._bins
            ]
            observations = np.stack(levels, -1).astype(np.float32)
        observations = observations.reshape(-1, *self.spaces.observation)
        return ObservationBatch(
            observations, np.ones((len(observations), self.spaces.actions), bool)
        )

    def decode_actions(self, actions: Array, previous_rates: Array) -> Array:
        """Return rates [env, meter]. An invalid action keeps the value in `previous_rates`."""
        actions, config = np.asarray(actions, float), self._meters.config
        if self.spaces.continuous:
            fractions = (actions.reshape(previous_rates.shape).clip(-1, 1) + 1) / (
                1 + _REST_THRESHOLD
            )
        else:
            is_valid = (actions >= 0) & (actions < self.spaces.actions)
            digits = np.where(is_valid, actions, np.nan).reshape(
                -1, 1
            ) // ACTION_COUNT ** np.arange(self._meters_per_agent)
            fractions = (digits % ACTION_COUNT / (ACTION_COUNT - 2)).reshape(previous_rates.shape)
        lane_counts = self._meter_table["end_head"] - self._meter_table["first_head"]
        rates = lane_counts * (
            config.min_rate_veh_h + fractions * (config.max_rate_veh_h - config.min_rate_veh_h)
        )
        return np.where(
            np.isnan(fractions), previous_rates, np.where(fractions > 1, REST_RATE_VEH_H, rates)
        )

    def compute_rewards(self, time_loss_s: Array) -> Array:
        """Return rewards from a step's `time_loss_s`, [env, meter], at the meters an agent
        observes.
        """
        if self._is_central or self.env_config.reward == "total":
            time_loss_s = time_loss_s.mean(1).repeat(len(self.names))
        elif self._meters.config.coordination == NEIGHBOURS:
            neighbours = [self._meter_table[side] for side in ("upstream", "downstream")]
            time_loss_s = (
                time_loss_s
                + sum(time_loss_s[:, indices] * (indices != NONE) for indices in neighbours)
            ) / 3
        return (time_loss_s.ravel() / (-_REWARD_SCALE * self.env_config.decision_s)).astype(
            np.float32
        )
