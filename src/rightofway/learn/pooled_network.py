"""A permutation-invariant network for an agent with any number of parts and options.

One layer embeds each part. An option is scored from four sums of the embeddings: over the parts
that it would start serving, stop serving, leave unserved and continue serving.
"""

import jax
import jax.numpy as jnp
import numpy as np

from rightofway.learn.common.networks import Tensor, Weights
from rightofway.learn.common.rollout_buffer import (
    INPUT_BOUND,
    PRIVILEGED_FEATURE_COUNT,
    RolloutBuffer,
)

_CRITIC_WIDTH = 48


def compute_scores(weights: Weights, batch: RolloutBuffer) -> Tensor:
    """Return scores [row, option]. Weights named `own.*` are specific to one set of agents."""
    embedded = _embed_parts(weights, batch)
    current_shares, next_shares = batch.shares[:, :1], batch.shares[:, 1:]
    continued = jnp.minimum(current_shares, next_shares)
    shares = jnp.stack(
        [
            next_shares - continued,
            current_shares - continued,
            1 - jnp.maximum(current_shares, next_shares),
            continued,
        ],
        2,
    )
    pools = _sum_embeddings(shares.reshape(len(shares), -1, shares.shape[-1]), embedded)
    pools = pools.reshape(-1, 4 * embedded.shape[-1])
    features = _compress_features(batch.features).reshape(len(pools), -1)
    second_layer, split = weights["second"], pools.shape[1]
    hidden = (
        pools @ second_layer[:split] + features @ second_layer[split : split + features.shape[1]]
    )
    scores = (jax.nn.relu(hidden) @ weights["head"]).reshape(len(shares), -1)
    linear = weights["linear"]
    if "own.linear" in weights:
        linear = (linear + weights["own.linear"][batch.agents])[:, None]
    scores = jnp.pad(scores + (batch.features * linear).sum(-1), ((0, 0), (1, 0)))
    return scores + weights["own.options"][batch.options] if "own.options" in weights else scores


def compute_values(weights: Weights, batch: RolloutBuffer) -> Tensor:
    """Return the critic's value estimates, [row]."""
    served = batch.shares[:, 0]
    pools = _sum_embeddings(jnp.stack([served, 1 - served], 1), _embed_parts(weights, batch))
    features = jnp.concatenate([pools.reshape(len(pools), -1), batch.critic_features], -1)
    hidden = jax.nn.relu(features @ weights["second"] + weights["second.bias"])
    return hidden @ weights["head"] + features @ weights["linear"]


def init_critic_params(input_count: int, rng: np.random.Generator) -> Weights:
    feature_count = 2 * _CRITIC_WIDTH + PRIVILEGED_FEATURE_COUNT
    return {
        "first": rng.normal(0, input_count**-0.5, (input_count, _CRITIC_WIDTH)),
        "first.bias": np.zeros(_CRITIC_WIDTH),
        "second": rng.normal(0, 0.5 * feature_count**-0.5, (feature_count, 2 * _CRITIC_WIDTH)),
        "second.bias": np.zeros(2 * _CRITIC_WIDTH),
        "head": np.zeros(2 * _CRITIC_WIDTH),
        "linear": np.zeros(feature_count),
    }


def add_part_embeddings(critic: Weights, part_count: int) -> Weights:
    """Return `critic` with a trainable bias for each of the `part_count` parts of all agents."""
    return critic | {"own.parts": np.zeros((part_count, len(critic["first.bias"])))}


def _embed_parts(weights: Weights, batch: RolloutBuffer) -> Tensor:
    row_count, part_count, _ = batch.inputs.shape
    preactivations = (
        batch.inputs.reshape(row_count * part_count, -1) @ weights["first"] + weights["first.bias"]
    )
    preactivations = preactivations.reshape(row_count, part_count, -1)
    part_indices = jnp.arange(part_count)
    if "own.parts" in weights:
        part_biases = weights["own.parts"]
        preactivations += part_biases[
            jnp.minimum(jnp.arange(len(part_biases))[:, None] + part_indices, len(part_biases) - 1)
        ][batch.part_offsets]
    return jax.nn.relu(preactivations) * (part_indices < batch.part_counts[:, None])[..., None]


def _sum_embeddings(shares: Tensor, embedded: Tensor) -> Tensor:
    return jnp.einsum("rsp,rpw->rsw", shares, embedded)


def _compress_features(features: Tensor) -> Tensor:
    return features / (1 + jnp.abs(features) / INPUT_BOUND)
