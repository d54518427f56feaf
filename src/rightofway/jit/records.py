"""Record arrays, in which compiled kernels take networks, traffic and signals."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type Table = NDArray[Any]  # an array of records, whose rows kernels read by attribute
type Row = Any

NONE = -1  # the null index


def define_record(**fields: Any) -> np.dtype[Any]:
    return np.dtype(list(fields.items()), align=True)


def create_table(dtype: np.dtype[Any], rows: Iterable[dict[str, Any]]) -> Table:
    """Return a record array from dicts of field values. Missing fields are zero."""
    names = dtype.names or ()
    return np.array([tuple([row.get(name, 0) for name in names]) for row in rows], dtype)


def compute_offsets(groups: Sequence[Sequence[Any]]) -> Array:
    """Return the start of each group in their concatenation, followed by the total length."""
    return np.cumsum([0, *map(len, groups)], dtype=np.int32)


def assign_spans(rows: Table, name: str, groups: Sequence[Sequence[Any]]) -> list[Any]:
    """Concatenate `groups`, one per row, and set each row's `first_<name>` and `end_<name>`."""
    bounds = compute_offsets(groups)
    rows[f"first_{name}"], rows[f"end_{name}"] = bounds[:-1], bounds[1:]
    return [item for group in groups for item in group]


def copy_arrays[T](state: T) -> T:
    """Return a deep copy of an array, or of a named tuple of arrays."""
    if isinstance(state, np.ndarray):  # as bytes, since NumPy copies records field by field
        return state.view(np.uint8).copy().view(state.dtype)  # type: ignore[return-value]
    return type(state)(*map(copy_arrays, state))  # type: ignore[call-overload]


def allocate_batch[T](state: T, count: int) -> T:
    """Return zeroed arrays like those of `state`, with a leading batch axis of length `count`."""
    if isinstance(state, np.ndarray):
        return np.zeros((count, *state.shape), state.dtype)  # type: ignore[return-value]
    return type(state)(*(allocate_batch(array, count) for array in state))  # type: ignore[attr-defined]


def add_batch_axis[T](state: T) -> T:
    """Return a view of `state` as a batch of one."""
    if isinstance(state, np.ndarray):
        return state[None]  # type: ignore[return-value]
    return type(state)(*map(add_batch_axis, state))  # type: ignore[call-overload]


def get_batch_item[T](batch: T, index: int) -> T:
    """Return a view of the item `index` of `batch`."""
    if isinstance(batch, np.ndarray):
        return batch[index]
    return type(batch)(*(get_batch_item(array, index) for array in batch))  # type: ignore[attr-defined]


def copy_into(target: Any, source: Any) -> None:
    """Copy `source`, an array or a named tuple of arrays, into `target`."""
    if isinstance(target, np.ndarray):
        target.view(np.uint8)[...] = source.view(np.uint8)
    else:
        for pair in zip(target, source, strict=True):
            copy_into(*pair)
