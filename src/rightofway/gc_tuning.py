"""Garbage collector settings for the CLI and its worker processes."""

import atexit
import gc


def tune_garbage_collector() -> None:
    """Collect less often, and not at exit.

    Numba, SciPy and JAX create many permanent objects on import. Scanning those for cycles is a
    large part of a short command's run time.
    """
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
