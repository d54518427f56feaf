"""The work buffers of the default policy, with the inputs and scores of its last decisions."""

from typing import NamedTuple

import numpy as np

from rightofway.jit.decorators import jit_kernel
from rightofway.jit.records import Array

FEATURE_COUNT = 42  # of a stage
INPUT_COUNT = 48  # of an approach
HIDDEN_SIZE = 32  # of each of the network's layers
POOL_COUNT = 4  # the approaches that a stage change would start, stop, keep red and keep green
POOLED_SIZE = POOL_COUNT * HIDDEN_SIZE + INPUT_COUNT  # the second layer's input: pools and features


class PolicyBuffers(NamedTuple):
    inputs: Array  # [approach, INPUT_COUNT]
    service_shares: Array  # [stage, approach of its signal]: the share served, from 0 to 1
    features: Array  # [stage, FEATURE_COUNT]
    noise: Array  # [stage], added to its score while the policy explores
    scores: Array  # [stage]; -inf for a stage that cannot be entered
    decided_s: Array  # [signal]
    embeddings: Array  # [approach of one signal, HIDDEN_SIZE]
    pooled: Array
    hidden: Array


def create_policy_buffers(approach_counts: Array, stage_count: int) -> PolicyBuffers:
    """`approach_counts` is by signal."""
    max_approach_count = approach_counts.max(initial=0)
    return PolicyBuffers(
        np.zeros((approach_counts.sum(), INPUT_COUNT), np.float32),
        np.zeros((stage_count, max_approach_count), np.float32),
        np.zeros((stage_count, FEATURE_COUNT), np.float32),
        np.zeros(stage_count, np.float32),
        np.zeros(stage_count, np.float32),
        np.full(len(approach_counts), -np.inf),
        np.zeros((max_approach_count, HIDDEN_SIZE), np.float32),
        np.zeros(POOLED_SIZE, np.float32),
        np.zeros(HIDDEN_SIZE, np.float32),
    )


@jit_kernel
def get_policy_buffers(batch: PolicyBuffers, index: int) -> PolicyBuffers:
    return PolicyBuffers(
        batch.inputs[index],
        batch.service_shares[index],
        batch.features[index],
        batch.noise[index],
        batch.scores[index],
        batch.decided_s[index],
        batch.embeddings[index],
        batch.pooled[index],
        batch.hidden[index],
    )
