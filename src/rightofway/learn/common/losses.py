"""Losses that several learners share."""

from collections.abc import Callable

import jax.numpy as jnp

from rightofway.learn.common.networks import Tensor
from rightofway.learn.common.optimizer import Metrics


def compute_ppo_loss(
    log_ratios: Tensor,
    advantages: Tensor,
    entropies: Tensor,
    compute_mean: Callable[[Tensor], Tensor],
    clip: float,
    entropy_bonus: Tensor,
) -> tuple[Tensor, Metrics]:
    """Compute PPO's clipped surrogate loss, less the entropy bonus.

    Args:
        log_ratios: By sample, log(new probability / old probability) of the action taken.
        advantages: By sample, the advantage of that action.
        entropies: By sample, the entropy of the new policy.
        compute_mean: Reduces over the samples, with the caller's mask or importance weights.
        clip: Probability ratios are clipped to [1 - clip, 1 + clip].
        entropy_bonus: The weight of the mean entropy.

    Returns:
        The loss, and the metrics `policy_loss`, `entropy` and `kl`.
    """
    ratios = jnp.exp(log_ratios)
    surrogates = jnp.minimum(ratios * advantages, ratios.clip(1 - clip, 1 + clip) * advantages)
    metrics = {
        "policy_loss": -compute_mean(surrogates),
        "entropy": compute_mean(entropies),
        "kl": compute_mean(ratios - 1 - log_ratios),
    }
    return metrics["policy_loss"] - entropy_bonus * metrics["entropy"], metrics
