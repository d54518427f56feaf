"""The MLP, the CNN and the stage scorer. `Network` is an architecture; `Weights` is a dict."""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rightofway.jit.records import Array
from rightofway.learn.base import Spaces
from rightofway.learn.settings import NetworkSettings

type Weights = dict[str, Any]  # of NumPy or JAX arrays
type Tensor = Any  # a NumPy or JAX array

OUTPUT_PER_ROW = 0  # as the scorer's `outputs`: one output for each input row


class Network(NamedTuple):
    kind: str
    inputs: tuple[int, ...]  # the shape of an observation or, for the scorer, of one row
    outputs: int
    hidden: tuple[int, ...]
    convolutions: tuple[tuple[int, int, int], ...] = ()
    extra_input_count: int = 0  # appended to the first dense layer's input: a critic's action


def create_policy_network(settings: NetworkSettings, spaces: Spaces) -> Network:
    """Return a network that outputs discrete actions' scores, or Gaussian means and log stds."""
    if settings.network == "scorer":
        return Network("scorer", tuple(spaces.observation[1:]), OUTPUT_PER_ROW, settings.hidden)
    outputs = spaces.actions * (2 if spaces.continuous else 1)
    convolutions = settings.convolutions if settings.network == "cnn" else ()
    return Network(
        settings.network, tuple(spaces.observation), outputs, settings.hidden, convolutions
    )


def apply_network(
    network: Network, weights: Weights, observations: Tensor, extra_inputs: Tensor = None
) -> Tensor:
    """Return outputs [batch, output] for `observations` [batch, ...]."""
    if network.kind == "scorer":
        return _apply_scorer(network, weights, observations)
    features = observations / np.float32(255) if observations.dtype == np.uint8 else observations
    for index, (_, _, stride) in enumerate(network.convolutions):
        features = _apply_convolution(weights, f"convolution{index}", features, stride)
    features = features.reshape(len(features), -1)
    if network.extra_input_count:
        features = jnp.concatenate([features, extra_inputs], -1)
    return _apply_dense_layers(network, weights, features, first_layer=0)


_compiled_apply = partial(jax.jit, static_argnums=0)(apply_network)


def run_inference(network: Network, weights: Weights, observations: Array) -> Array:
    """Run `apply_network` under `jax.jit`, and return a NumPy array."""
    return np.asarray(_compiled_apply(network, weights, observations))


def _apply_scorer(network: Network, weights: Weights, observations: Tensor) -> Tensor:
    batch_size, row_count, _ = observations.shape
    is_real_row = (observations != 0).any(-1, keepdims=True)
    embedded = jax.nn.relu(
        _apply_dense(weights, "dense0", observations.reshape(batch_size * row_count, -1))
    )
    context = (embedded.reshape(batch_size, row_count, -1) * is_real_row).sum(1) / jnp.maximum(
        is_real_row.sum(1), 1
    )
    if network.outputs != OUTPUT_PER_ROW:
        return _apply_dense_layers(network, weights, context, first_layer=1)
    # Equals a dense layer on each row concatenated with the context, whose term is computed once.
    row_features = _apply_dense(weights, "dense1", embedded).reshape(batch_size, row_count, -1)
    features = jax.nn.relu(row_features + (context @ weights["context.weight"])[:, None])
    scores = _apply_dense_layers(
        network, weights, features.reshape(batch_size * row_count, -1), first_layer=2
    )
    return scores.reshape(batch_size, row_count)


def _apply_dense_layers(
    network: Network, weights: Weights, features: Tensor, first_layer: int
) -> Tensor:
    for index in range(first_layer, len(network.hidden)):
        features = jax.nn.relu(_apply_dense(weights, f"dense{index}", features))
    return _apply_dense(weights, "head", features)


def _apply_dense(weights: Weights, layer: str, features: Tensor) -> Tensor:
    return features @ weights[f"{layer}.weight"] + weights[f"{layer}.bias"]


def _apply_convolution(weights: Weights, layer: str, images: Tensor, stride: int) -> Tensor:
    """Convolve by a matrix product with patches: in a scan, XLA's convolution is slow on a CPU."""
    kernel, _, _, channels = weights[f"{layer}.weight"].shape
    patches = _extract_patches(_extract_patches(images, 2, kernel, stride), 1, kernel, stride)
    features = patches.reshape(-1, patches.shape[-1]) @ weights[f"{layer}.weight"].reshape(
        -1, channels
    )
    return jax.nn.relu(features + weights[f"{layer}.bias"]).reshape(*patches.shape[:-1], channels)


def _extract_patches(images: Tensor, axis: int, kernel: int, stride: int) -> Tensor:
    """Return every `stride`th zero-padded window along `axis`, with its pixels as channels."""
    span = (images.shape[axis] - 1) // stride * stride + 1
    pad_size = max(span + kernel - 1 - images.shape[axis], 0)
    padding = [
        (pad_size // 2, pad_size - pad_size // 2) if dimension == axis else (0, 0)
        for dimension in range(4)
    ]
    padded = jnp.pad(images, padding)
    shifted = [
        jax.lax.slice_in_dim(padded, offset, offset + span, stride, axis)
        for offset in range(kernel)
    ]
    return jnp.concatenate(shifted, -1)


def get_weight_shapes(network: Network) -> dict[str, tuple[int, ...]]:
    """Return the shape of each weight array, by name."""
    layers: dict[str, tuple[int, ...]] = {}
    inputs = network.inputs
    for index, (channels, kernel, stride) in enumerate(network.convolutions):
        layers[f"convolution{index}"] = kernel, kernel, inputs[2], channels
        inputs = math.ceil(inputs[0] / stride), math.ceil(inputs[1] / stride), channels
    width = math.prod(inputs) + network.extra_input_count
    for index, next_width in enumerate(network.hidden):
        layers[f"dense{index}"] = width, next_width
        width = next_width
    layers["head"] = width, max(network.outputs, 1)
    shapes = {f"{layer}.weight": shape for layer, shape in layers.items()}
    if network.outputs == OUTPUT_PER_ROW:
        shapes["context.weight"] = layers["dense1"]
    return shapes | {f"{layer}.bias": shape[-1:] for layer, shape in layers.items()}


def compute_he_std(shape: tuple[int, ...]) -> float:
    """Return the weight std at which a ReLU layer preserves variance (He et al., 2015)."""
    return math.sqrt(2 / math.prod(shape[:-1]))


def init_params(network: Network, rng: np.random.Generator) -> Weights:
    """Sample weights in NumPy, to avoid compilation. A small head gives a near-uniform policy."""
    weights = {}
    for name, shape in get_weight_shapes(network).items():
        gain = 0.0 if name.endswith("bias") else 0.01 if name == "head.weight" else 1.0
        weights[name] = rng.normal(0, gain * compute_he_std(shape), shape).astype(np.float32)
    return weights


def count_multiplications(network: Network, spaces: Spaces) -> int:
    """Return the approximate multiplication count of a forward pass on one observation."""
    total, pixels = 0, math.prod(network.inputs[:2])
    strides = (stride for _, _, stride in network.convolutions)
    for name, shape in get_weight_shapes(network).items():
        if name.startswith("convolution") and name.endswith("weight"):
            pixels = math.ceil(pixels / next(strides) ** 2)
            total += pixels * math.prod(shape)
        else:
            total += math.prod(shape)
    return total * (spaces.actions if network.kind == "scorer" else 1)
