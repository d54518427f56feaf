"""Converts a learner's state to and from named arrays, which are exact in float64."""

from typing import Any

import jax
import numpy as np

from rightofway.errors import InputError
from rightofway.jit.records import Array
from rightofway.storage.rng_state import encode_rng_state, restore_rng_state


def serialize_state(tree: Any, steps: int, rng: np.random.Generator) -> dict[str, Array]:
    arrays = {
        jax.tree_util.keystr(path, simple=True, separator="/"): np.array(leaf, ndmin=1)
        for path, leaf in jax.tree.leaves_with_path(tree)
    }
    return arrays | {"steps": np.array([steps]), "generator": encode_rng_state(rng)}


def deserialize_state(
    state: dict[str, Array], template: Any, rng: np.random.Generator
) -> tuple[Any, int]:
    """Return the tree, shaped like `template`, and the step count in `state`. Restores `rng`."""
    expected = serialize_state(template, 0, rng)
    for name in sorted(expected.keys() | state.keys()):
        if (
            name not in expected
            or name not in state
            or np.shape(state[name]) != expected[name].shape
        ):
            raise InputError(
                f"the saved state is of another learner, network or task: {name} does not match"
            )
    restore_rng_state(rng, state["generator"])
    leaves, structure = jax.tree.flatten(template)
    restored_leaves = [
        np.array(state[name], leaf.dtype).reshape(leaf.shape)
        for name, leaf in zip(expected, leaves, strict=False)  # the tree's names come first
    ]
    return jax.tree.unflatten(structure, restored_leaves), int(state["steps"][0])
