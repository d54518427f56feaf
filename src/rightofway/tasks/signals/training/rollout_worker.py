"""Collects the default policy's rollouts from one simulation, which persists across iterations."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from rightofway.engine.base import DETECTION
from rightofway.jit.records import Array, Table
from rightofway.learn.common.rollout_buffer import (
    RolloutBuffer,
    Segment,
    create_rollout_buffer,
    select_rows,
)
from rightofway.tasks.signals.policy.buffers import FEATURE_COUNT, INPUT_COUNT
from rightofway.tasks.signals.runtime.signal_system import ControllerParams
from rightofway.tasks.signals.sensing.lane_assignment import assign_lanes
from rightofway.tasks.signals.training.episode_sampler import EpisodeSampler
from rightofway.tasks.signals.training.rollout_kernel import (
    REWARD_ACCUMULATOR,
    RNG_STATE,
    collect_rollout,
)

NEIGHBOUR_SCALE_M = 150.0
_MAX_ATTRIBUTION_DISTANCE_M = 250.0  # from a signal to the end of a lane
_NEIGHBOUR_COUNT = 4  # the nearest signals, whose delay also counts in a signal's reward
_MAX_BACKLOG_VEH = 150  # at one signal; above it, the episode is uninformative and restarts


class RewardAssignment:
    """Attributes each lane's delay to a signal. The index after the last signal means none."""

    def __init__(
        self,
        sampler: EpisodeSampler,
        neighbour_scale_m: float = NEIGHBOUR_SCALE_M,
        neighbour_weight: float = 0.7,
    ) -> None:
        self.sampler, network = sampler, sampler.signals.network
        self._neighbour_scale_m, self._neighbour_weight = neighbour_scale_m, neighbour_weight
        self._centres, lane_to_signal = assign_lanes(sampler.signals)
        lane_ends = network.points[network.lanes["end_point"] - 1]
        is_near = (
            np.linalg.norm(lane_ends - self._centres[lane_to_signal], axis=1)
            < _MAX_ATTRIBUTION_DISTANCE_M
        )
        self.lane_to_signal = np.where(is_near, lane_to_signal, len(self._centres))

    @cached_property
    def neighbours(self) -> tuple[Array, Array]:
        """The indices of each signal's nearest neighbours, and their weights in its reward."""
        signal_count = len(self._centres)
        distances_m, indices = KDTree(self._centres).query(
            self._centres, range(2, _NEIGHBOUR_COUNT + 2)
        )
        weights = self._neighbour_weight * np.exp(-((distances_m / self._neighbour_scale_m) ** 2))
        return np.minimum(indices, signal_count - 1), weights

    def create_accumulators(self) -> Table:
        return np.zeros(len(self._centres) + 1, REWARD_ACCUMULATOR)


class RolloutWorker:
    def __init__(
        self, reward_assignment: RewardAssignment, seed: Sequence[int], start_fraction: float
    ) -> None:
        self.sampler, self._reward_assignment = reward_assignment.sampler, reward_assignment
        self._rng = np.random.default_rng(seed)
        self._episode = self.sampler.sample_episode(self._rng, start_fraction)

    def collect_rollout(
        self,
        params: ControllerParams,
        temperature: float,
        discount: float,
        buffer: RolloutBuffer,
        rows: slice,
    ) -> tuple[list[Segment], int]:
        """Fill as many of `rows` as possible. Return their segments and the step count."""
        sampler, segments, first_row, steps = self.sampler, [], rows.start, 0
        tables, end_s = sampler.signals.tables, sampler.twin.scenario.config.end_s
        while rows.stop - first_row >= len(sampler.signals.controlled):
            sim_state, controller_state = self._episode
            accumulators = self._reward_assignment.create_accumulators()
            steps_before = int(sim_state.counters["step"][0])
            row_count = collect_rollout(
                sampler.twin.network_model,
                tables,
                params,
                sim_state,
                controller_state,
                np.empty(sim_state.max_detections + len(tables.sensors.outages), DETECTION),
                self._reward_assignment.lane_to_signal,
                accumulators,
                np.array([self._rng.integers(1 << 63)], RNG_STATE),
                float(temperature),  # an int would compile another specialisation
                discount,
                sampler.pedestrian_weight,
                end_s,
                select_rows(buffer, slice(first_row, rows.stop)),
            )
            segments.append(
                Segment(
                    slice(first_row, first_row + row_count), *self._reward_assignment.neighbours
                )
            )
            first_row = first_row + row_count
            steps = steps + int(sim_state.counters["step"][0]) - steps_before
            is_jammed = (
                accumulators["backlog_veh"][sampler.signals.controlled].max() > _MAX_BACKLOG_VEH
            )
            if sim_state.time_s >= end_s or is_jammed:
                self._episode = sampler.sample_episode(self._rng)
                if not (row_count or steps_before):  # a whole episode had no decision
                    break
        return segments, steps


def allocate_rollout_buffer(samplers: Sequence[EpisodeSampler], row_count: int) -> RolloutBuffer:
    sites = np.concatenate([sampler.signals.tables.detectors.sites for sampler in samplers])
    signals = np.concatenate([sampler.signals.tables.rules.signals for sampler in samplers])
    approach_count = (sites["end_approach"] - sites["first_approach"]).max()
    option_count = max((signals["end_stage"] - signals["first_stage"]).max(), 2)
    return create_rollout_buffer(
        row_count, approach_count, INPUT_COUNT, option_count, FEATURE_COUNT
    )
