"""An immutable trained policy, which can be stored and sent to other processes."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, get_args

import jax
import numpy as np

from rightofway.errors import DivergedError, InputError
from rightofway.jit.records import Array
from rightofway.learn.base import Spaces, scale_actions
from rightofway.learn.common import networks
from rightofway.learn.common.distributions import compute_masked_argmax, select_greedy_actions
from rightofway.learn.common.networks import Network, Weights
from rightofway.learn.settings import NetworkKind

TABLE = "table"  # the value of `metadata["network"]` for tabular Q-learning


@dataclass(frozen=True, eq=False)
class FrozenPolicy:
    """A deterministic policy: a network or a table of action values.

    Raises:
        InputError: On construction, if `weights` do not have the shapes that `metadata` describes.
    """

    metadata: dict[str, Any]  # the architecture, in JSON types
    weights: dict[str, Array]

    def __post_init__(self) -> None:
        try:
            if self.is_table:
                expected = {
                    "values": (math.prod(self.metadata["levels"]), self.metadata["actions"])
                }
                is_valid = self._get_shapes() == expected
            else:
                is_valid = self._get_shapes() == networks.get_weight_shapes(self.network)
                is_valid &= self.network.kind in get_args(NetworkKind)
                is_valid &= isinstance(self.metadata["continuous"], bool)
        except (KeyError, IndexError, TypeError, ValueError, ZeroDivisionError):
            is_valid = False
        if not is_valid:
            raise InputError(f"the policy's weights do not match its metadata, {self.metadata}")

    def __call__(self, observations: Array, masks: Array | None = None) -> Array:
        """Select the greedy action of each agent.

        Args:
            observations: Of shape [agent, ...].
            masks: Of shape [agent, action], true where allowed. By default all are allowed.

        Returns:
            By agent, an action index or a continuous action within the action space's bounds.

        Raises:
            DivergedError: The network's output is not finite.
            InputError: An observation is outside a table's levels.
        """
        if masks is None:
            masks = np.ones((len(observations), 1), bool)
        if self.is_table:
            rows = compute_table_indices(observations, self.metadata["levels"])
            return compute_masked_argmax(self.weights["values"][rows], masks)
        inputs = np.asarray(observations)
        inputs = inputs if inputs.dtype == np.uint8 else inputs.astype(np.float32, copy=False)
        outputs = networks.run_inference(self.network, self._device_weights, inputs)
        if not np.isfinite(outputs).all():
            raise DivergedError("the policy's network gave NaN")
        actions = select_greedy_actions(outputs, masks, self.metadata["continuous"])
        return scale_actions(actions, self.metadata.get("action_bounds"))

    def supports_spaces(self, spaces: Spaces) -> bool:
        """Return whether the policy's inputs and outputs match `spaces`."""
        metadata, observation = self.metadata, tuple(spaces.observation)
        if self.is_table:
            has_same_levels = tuple(metadata["levels"]) == tuple(spaces.levels or ())
            return (
                has_same_levels and metadata["actions"] == spaces.actions and not spaces.continuous
            )
        network = self.network
        if metadata["continuous"] != spaces.continuous:
            return False
        if network.kind == "scorer":
            return observation == (spaces.actions, *network.inputs)
        outputs = spaces.actions * (2 if spaces.continuous else 1)
        return observation == network.inputs and outputs == network.outputs

    @property
    def is_table(self) -> bool:
        return self.metadata["network"] == TABLE

    @cached_property
    def network(self) -> Network:
        metadata = self.metadata
        return Network(
            metadata["network"],
            tuple(metadata["inputs"]),
            metadata["outputs"],
            tuple(metadata["hidden"]),
            tuple(map(tuple, metadata["convolutions"])),
        )

    @cached_property
    def _device_weights(self) -> Weights:
        return jax.device_put(copy_as_float32(self.weights))

    def _get_shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: np.shape(values) for name, values in self.weights.items()}

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenPolicy, (self.metadata, self.weights)  # without the copy on the device


def create_network_policy(network: Network, weights: Weights, spaces: Spaces) -> FrozenPolicy:
    metadata = {
        "network": network.kind,
        "inputs": list(map(int, network.inputs)),
        "outputs": int(network.outputs),
        "hidden": list(network.hidden),
        "convolutions": list(map(list, network.convolutions)),
        "continuous": bool(spaces.continuous),
    }
    if spaces.action_bounds:
        metadata["action_bounds"] = list(map(list, spaces.action_bounds))
    return FrozenPolicy(metadata, copy_as_float32(weights))


def create_table_policy(values: Array, levels: tuple[int, ...]) -> FrozenPolicy:
    metadata = {"network": TABLE, "levels": list(map(int, levels)), "actions": values.shape[1]}
    return FrozenPolicy(metadata, {"values": values.copy()})


def get_initial_weights(
    network: Network, start: FrozenPolicy | None, rng: np.random.Generator
) -> Weights:
    return copy_as_float32(start.weights) if start else networks.init_params(network, rng)


def copy_as_float32(weights: Weights) -> dict[str, Array]:
    """Return a copy, because a learner's next update donates the buffers of `weights`."""
    return {name: np.array(values, np.float32) for name, values in weights.items()}


def compute_table_indices(observations: Array, levels: tuple[int, ...]) -> Array:
    """Return each observation as a mixed-radix integer, whose digit i has radix `levels[i]`."""
    digits = np.reshape(observations, (len(observations), -1))
    is_valid = (digits >= 0) & (digits < levels) & (digits == np.rint(digits))
    if not is_valid.all():
        raise InputError(
            f"an observation is {digits[~is_valid.all(1)][0].tolist()}: a table needs integers "
            f"from 0 to below {list(levels)}"
        )
    strides = np.cumprod([1, *levels[:0:-1]])[::-1]
    return digits.astype(np.int64) @ strides
