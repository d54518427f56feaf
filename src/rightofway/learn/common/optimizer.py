"""The Adam update, its learning rate schedule, and the reduction of training metrics."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import optax

from rightofway.learn.common.networks import Tensor
from rightofway.learn.errors import check_finite
from rightofway.learn.settings import GradientSettings

type PyTree = Any  # arrays, nested in dicts and tuples
type Metrics = dict[str, Tensor]

_ADAM = optax.scale_by_adam()


def init_optimizer_state(weights: PyTree) -> PyTree:
    """Return Adam's initial state as NumPy arrays, to avoid compilation."""
    shapes = jax.eval_shape(_ADAM.init, weights)
    return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)


def compute_learning_rate(settings: GradientSettings, progress: Tensor) -> Tensor:
    """Return the annealed rate at `progress`, from 0 to 1. Call it inside a jitted function."""
    final_rate = settings.learning_rate * (1 - settings.anneal)
    return optax.linear_schedule(settings.learning_rate, final_rate, transition_steps=1)(progress)


def apply_gradients(
    compute_loss: Callable[[PyTree], tuple[Tensor, Metrics]],
    weights: PyTree,
    optimizer_state: PyTree,
    learning_rate: Tensor,
    max_gradient: float,
) -> tuple[PyTree, PyTree, Metrics]:
    """Take one Adam step, with the gradient's norm clipped at `max_gradient` unless that is 0."""
    gradient, metrics = jax.grad(compute_loss, has_aux=True)(weights)
    norm = optax.tree.norm(gradient)
    if max_gradient:  # not chained with Adam, which would change the keys of the stored state
        gradient, _ = optax.clip_by_global_norm(max_gradient).update(gradient, optax.EmptyState())
    directions, optimizer_state = _ADAM.update(gradient, optimizer_state)
    weights = optax.apply_updates(weights, optax.tree.scale(-learning_rate, directions))
    return weights, optimizer_state, metrics | {"gradient_norm": norm}


def reduce_metrics(metrics: Metrics) -> dict[str, float]:
    """Return the mean of each metric. Raises `DivergedError` if one is not finite."""
    with np.errstate(all="ignore"):
        return check_finite(
            {name: float(np.asarray(values).mean()) for name, values in metrics.items()}
        )


def average_metrics(metrics_history: list[dict[str, float]]) -> dict[str, float]:
    return {
        name: sum(metrics[name] for metrics in metrics_history) / len(metrics_history)
        for name in metrics_history[0]
    }
