"""The state of NumPy's default random generator, as an array for a checkpoint."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_WORD_COUNT = 4  # 32-bit words in each of the generator's two 128-bit integers


def encode_rng_state(rng: np.random.Generator) -> NDArray[Any]:
    state = rng.bit_generator.state
    numbers = state["state"]["state"], state["state"]["inc"]
    words = np.frombuffer(
        b"".join(number.to_bytes(4 * _WORD_COUNT, "little") for number in numbers), "<u4"
    )
    return np.array([*words, state["has_uint32"], state["uinteger"]], np.int64)


def restore_rng_state(rng: np.random.Generator, encoded_state: NDArray[Any]) -> None:
    """Set `rng` to `encoded_state`, a result of `encode_rng_state`."""
    *words, has_uint32, uinteger = map(int, encoded_state)
    position, increment = (
        int.from_bytes(half.tobytes(), "little") for half in np.array(words, "<u4").reshape(2, -1)
    )
    rng.bit_generator.state = dict(rng.bit_generator.state) | {
        "state": {"state": position, "inc": increment},
        "has_uint32": has_uint32,
        "uinteger": uinteger,
    }
