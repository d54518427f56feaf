"""Decisions of agents that have parts (a signal's approaches) and options (its stages)."""

from typing import NamedTuple

import numpy as np

from rightofway.jit.records import Array

PRIVILEGED_FEATURE_COUNT = 4  # columns of `critic_features`
FIRST_HINDSIGHT_FEATURE = 2  # the first column that the learner writes
INPUT_BOUND = 8.0  # the limit to which an input's magnitude is squashed


class RolloutBuffer(NamedTuple):
    """One row for each decision, in time order. Option 0 keeps the current state."""

    agents: Array
    times_s: Array
    time_loss_s: Array  # since the agent's previous decision, discounted to the time of that one
    cumulative_arrivals: Array  # at the agent so far, which its actions do not affect
    part_offsets: Array  # index of the agent's first part, among the parts of all agents
    part_counts: Array
    inputs: Array  # [row, part, input]
    critic_features: Array  # [row, feature]: privileged inputs, which the policy does not receive
    options: Array  # [row, option]: index among the options of all agents, or -1
    shares: Array  # [row, option, part]: the fraction of the part that the option serves
    features: Array  # [row, option after the first, feature]
    scores: Array  # [row, option]: -inf for a masked option
    selected_options: Array


class Segment(NamedTuple):
    """Consecutive rows from one episode."""

    rows: slice
    neighbours: Array  # [agent, neighbour]: agent indices
    neighbour_weights: Array  # [agent, neighbour]: the weight of that neighbour's advantage


def select_rows(buffer: RolloutBuffer, rows: slice) -> RolloutBuffer:
    return RolloutBuffer(*(field[rows] for field in buffer))


def create_rollout_buffer(
    row_count: int, part_count: int, input_count: int, option_count: int, feature_count: int
) -> RolloutBuffer:
    def allocate_aligned(*shape: int, dtype: type = np.float32) -> Array:
        # JAX avoids a copy only if the array is aligned to a cache line.
        byte_count = row_count * int(np.prod(shape)) * np.dtype(dtype).itemsize
        storage = np.zeros(byte_count + 64, np.uint8)
        return (
            storage[-storage.ctypes.data % 64 :][:byte_count].view(dtype).reshape(row_count, *shape)
        )

    return RolloutBuffer(
        allocate_aligned(dtype=np.int32),
        allocate_aligned(dtype=np.float64),
        allocate_aligned(dtype=np.float64),
        allocate_aligned(dtype=np.float64),
        allocate_aligned(dtype=np.int32),
        allocate_aligned(dtype=np.int32),
        allocate_aligned(part_count, input_count),
        allocate_aligned(PRIVILEGED_FEATURE_COUNT),
        allocate_aligned(option_count, dtype=np.int32),
        allocate_aligned(option_count, part_count),
        allocate_aligned(option_count - 1, feature_count),
        allocate_aligned(option_count),
        allocate_aligned(dtype=np.int32),
    )
