"""The policy's network, which corrects the linear score of a change of stage.

It is the compiled copy of the JAX forward pass, and a test checks that they agree. Loops run to
an array's length, because LLVM unrolls a loop of constant length and then fails to vectorise it.
"""

from typing import NamedTuple

import numpy as np

from rightofway.engine.base import NO_OVERRIDE
from rightofway.jit.decorators import jit_kernel
from rightofway.jit.records import Array, Row
from rightofway.learn.common.rollout_buffer import INPUT_BOUND
from rightofway.tasks.signals.policy.buffers import (
    HIDDEN_SIZE,
    INPUT_COUNT,
    POOL_COUNT,
    POOLED_SIZE,
    PolicyBuffers,
)
from rightofway.tasks.signals.policy.dense_layer import apply_dense_relu
from rightofway.tasks.signals.policy.features import (
    APPROACH_FEATURE_COUNT,
    add_scaled,
    compute_dot_product,
)
from rightofway.tasks.signals.sensing.detectors import Detectors
from rightofway.tasks.signals.sensing.measurements import BIN_COUNT, COARSE_BIN_COUNT, Readings
from rightofway.tasks.signals.timing.rule_tables import RuleTables, get_green_level
from rightofway.tasks.signals.timing.rules import PROTECTED_GREEN
from rightofway.tasks.signals.timing.signal_state import SignalState

_STATE_OFFSET = (
    APPROACH_FEATURE_COUNT + BIN_COUNT - COARSE_BIN_COUNT
)  # the first input after the counts
_ZERO, _ONE = np.float32(0), np.float32(1)


class MlpParams(NamedTuple):
    approach_weights: Array  # [INPUT_COUNT, HIDDEN_SIZE]
    approach_biases: Array  # [approach, HIDDEN_SIZE]
    stage_weights: Array  # [POOLED_SIZE, HIDDEN_SIZE]
    head: Array  # [HIDDEN_SIZE]; empty for a policy that has no network


EMPTY_MLP_PARAMS = MlpParams(*(np.zeros((0,) * axes, np.float32) for axes in (2, 2, 2, 1)))
LAYER_SHAPES = {
    "first": (INPUT_COUNT, HIDDEN_SIZE),
    "first.bias": (HIDDEN_SIZE,),
    "second": (POOLED_SIZE, HIDDEN_SIZE),
    "head": (HIDDEN_SIZE,),
}


def build_mlp_params(
    layers: dict[str, Array], approach_count: int, lane_biases: Array | float = 0.0
) -> MlpParams:
    biases = np.full((approach_count, HIDDEN_SIZE), layers["first.bias"] + lane_biases)
    arrays = layers["first"], biases, layers["second"], layers["head"]
    return MlpParams(*(np.array(array, np.float32) for array in arrays))


@jit_kernel
def embed_approaches(
    rules: RuleTables,
    signal_state: SignalState,
    detectors: Detectors,
    readings: Readings,
    net: MlpParams,
    index: int,
    now_s: float,
    buffers: PolicyBuffers,
) -> None:
    """Apply the first layer to signal `index`. Call it after `compute_stage_features`."""
    site, stage = detectors.sites[index], signal_state.signals[index].stage
    for local_index, approach in enumerate(range(site.first_approach, site.end_approach)):
        inputs = buffers.inputs[approach]
        for bin_index in range(COARSE_BIN_COUNT, BIN_COUNT):
            inputs[APPROACH_FEATURE_COUNT - COARSE_BIN_COUNT + bin_index] = readings.counts[
                approach, bin_index
            ]
        _write_state_inputs(
            rules, signal_state, detectors, readings, approach, now_s, inputs[_STATE_OFFSET:]
        )
        inputs[INPUT_COUNT - 1] = buffers.service_shares[stage, local_index]
        for column in range(len(inputs)):
            inputs[column] = _compress_input(inputs[column])
        apply_dense_relu(
            buffers.embeddings[local_index],
            net.approach_biases[approach],
            inputs,
            net.approach_weights,
        )


@jit_kernel
def compute_score_correction(
    net: MlpParams, site: Row, current_stage: int, stage: int, buffers: PolicyBuffers
) -> float:
    pooled, width = buffers.pooled, len(net.head)
    for column in range(len(pooled)):
        pooled[column] = _ZERO
    for local_index in range(site.end_approach - site.first_approach):
        before, after = (
            buffers.service_shares[current_stage, local_index],
            buffers.service_shares[stage, local_index],
        )
        common_share = min(before, after)
        shares = (
            after - common_share,
            before - common_share,
            _ONE - max(before, after),
            common_share,
        )
        for pool in range(POOL_COUNT):
            if shares[pool] > 0:
                add_scaled(pooled[pool * width :], shares[pool], buffers.embeddings[local_index])
    features, feature_inputs = buffers.features[stage], pooled[POOL_COUNT * width :]
    for column in range(len(features)):
        feature_inputs[column] = _compress_input(features[column])
    apply_dense_relu(buffers.hidden, None, pooled, net.stage_weights)
    return compute_dot_product(net.head, buffers.hidden)


@jit_kernel
def _compress_input(value: float) -> float:
    return value / (_ONE + abs(value) * np.float32(1 / INPUT_BOUND))  # type: ignore[return-value]


@jit_kernel
def _write_state_inputs(
    rules: RuleTables,
    signal_state: SignalState,
    detectors: Detectors,
    readings: Readings,
    index: int,
    now_s: float,
    inputs: Array,
) -> None:
    """Write the geometry, signal state and downstream state of approach `index` to `inputs`."""
    approach = detectors.approaches[index]
    protected = permitted = age_s = yellow_s = intergreen_s = stalled = jam = downstream_share = (
        downstream_green_share
    ) = 0.0
    for movement_index in range(approach.first_movement, approach.end_movement):
        movement = detectors.movements[movement_index]
        level, share = get_green_level(signal_state.aspects[movement.head]), movement.share
        protected += share * (level == 2)
        permitted += share * (level == 1)
        age_s += share * min(now_s - signal_state.heads[movement.head].since_s, 60.0)
        yellow_s += share * rules.heads[movement.head].yellow_s[PROTECTED_GREEN]
        intergreen_s += share * rules.heads[movement.head].intergreen_s
        stalled += share * (readings.movements[movement_index].stalled_green_level > 0)
        jam += share * min(readings.exits[movement.exit].jam, 2.0)
        for row in range(movement.first_downstream_head, movement.end_downstream_head):
            head, weight = (
                detectors.downstream_heads[row].head,
                detectors.downstream_heads[row].weight,
            )
            is_green = (
                signal_state.aspects[head] == NO_OVERRIDE
                or get_green_level(signal_state.aspects[head]) > 0
            )
            downstream_share += share * weight
            downstream_green_share += share * weight * is_green
    inputs[0], inputs[1], inputs[2], inputs[3] = protected, permitted, age_s / 30, yellow_s - 3
    inputs[4], inputs[5], inputs[6], inputs[7] = (
        stalled,
        jam,
        downstream_share,
        downstream_green_share,
    )
    inputs[8], inputs[9] = min(intergreen_s / 3 - 1, 3.0), approach.speed_m_s / 7 - 2
    inputs[10], inputs[11], inputs[12] = (
        approach.unobserved_share,
        approach.mixed_share,
        approach.turning_share,
    )
