"""Action distributions: masking, exploration, log probabilities and entropy.

A continuous action is the tanh of a Gaussian sample. Learners store the sample, as the raw action.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np

from rightofway.jit.records import Array
from rightofway.learn.common.networks import Tensor
from rightofway.learn.settings import DqnSettings, QSettings

_MASKED_LOGIT = -1e30  # finite, so that a probability of 0 times its logarithm is 0 and not NaN


def compute_masked_argmax(scores: Array, masks: Array) -> Array:
    return np.where(masks, scores, -np.inf).argmax(-1)


def select_greedy_actions(outputs: Array, masks: Array, continuous: bool) -> Array:
    """Return the deterministic policy's actions for the network's `outputs`."""
    return (
        np.tanh(outputs[:, : outputs.shape[1] // 2])
        if continuous
        else compute_masked_argmax(outputs, masks)
    )


def compute_epsilon(settings: QSettings | DqnSettings, progress: float) -> float:
    decay_fraction = min(progress / settings.epsilon_share, 1) if settings.epsilon_share else 1
    return float(
        settings.epsilon_start + decay_fraction * (settings.epsilon_end - settings.epsilon_start)
    )


def sample_epsilon_greedy(
    values: Array, masks: Array, epsilon: float, rng: np.random.Generator
) -> Array:
    is_exploring = rng.random((len(values), 1)) < epsilon
    return compute_masked_argmax(np.where(is_exploring, rng.random(values.shape), values), masks)


def sample_actions(
    outputs: Array, masks: Array, continuous: bool, rng: np.random.Generator
) -> Array:
    """Return raw actions sampled from the policy whose network gave `outputs`."""
    if not continuous:
        return compute_masked_argmax(outputs + rng.gumbel(size=outputs.shape), masks)
    mean, log_std = compute_gaussian_params(outputs)
    return mean + np.exp(log_std) * rng.standard_normal(mean.shape, np.float32)


def mask_logits(scores: Tensor, masks: Tensor) -> Tensor:
    return jnp.where(masks, scores, _MASKED_LOGIT)


def gather_action_values(values: Tensor, raw_actions: Tensor) -> Tensor:
    """Return each row's value for its action. On a CPU the gradient is cheaper than a gather's."""
    return jnp.where(raw_actions[:, None] == jnp.arange(values.shape[1]), values, 0).sum(-1)


def compute_log_probs(scores: Tensor, masks: Tensor) -> Tensor:
    return jax.nn.log_softmax(mask_logits(scores, masks))


def compute_entropy(log_probs: Tensor) -> Tensor:
    return -(jnp.exp(log_probs) * log_probs).sum(-1)


def compute_masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """Return the mean of `values` where `mask` is true, or 0 if it is true nowhere."""
    return jnp.where(mask, values, 0).sum() / jnp.maximum(mask.sum(), 1)


def compute_gaussian_params(outputs: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean and log std. The std is 0.55 for an output of 0, and from 0.007 to 2.7."""
    action_count = outputs.shape[1] // 2
    tanh = np.tanh if isinstance(outputs, np.ndarray) else jnp.tanh
    return outputs[:, :action_count], 3 * tanh((outputs[:, action_count:] + 1) / 2) - 2


def compute_gaussian_log_prob(noise: Tensor, log_std: Tensor) -> Tensor:
    """Return the log density of the sample that is `noise` standard deviations from the mean."""
    return -(noise**2 / 2 + log_std + math.log(2 * math.pi) / 2).sum(-1)
