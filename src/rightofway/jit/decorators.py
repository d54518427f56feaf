"""The decorators that compile kernels and cache their machine code."""

from collections.abc import Callable
from typing import Any

import numba

from rightofway.jit import passes
from rightofway.jit.kernel_cache import KernelCache
from rightofway.jit.passes import EntryPipeline, KernelPipeline, widen_integer_arguments

# Kernels never allocate, so they need no reference counts, which would cost more than the physics.
_OPTIONS = {
    "_nrt": False,
    "error_model": "numpy",
    "fastmath": {"nsz", "arcp", "contract", "reassoc"},
    "no_cfunc_wrapper": True,
}


def jit_kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that only other kernels call."""
    inline_options = {
        "forceinline": True,
        "no_cpython_wrapper": True,
        "pipeline_class": KernelPipeline,
    }
    return widen_integer_arguments(numba.njit(**inline_options, **_OPTIONS)(function))


def jit_entry[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that Python calls. It releases the GIL, and is cached on disk."""
    dispatcher = numba.njit(nogil=True, pipeline_class=EntryPipeline, **_OPTIONS)(function)
    dispatcher._cache = KernelCache(dispatcher.py_func, (__file__, passes.__file__))
    return widen_integer_arguments(dispatcher)


def get_unchecked_overload[F: Callable[..., Any]](function: F, *arguments: Any) -> F:
    """Return the overload for the types of `arguments`. It skips Numba's slow type dispatch."""
    signature = tuple(map(numba.typeof, arguments))
    dispatcher: Any = function
    dispatcher.compile(signature)
    return dispatcher.get_overload(signature)


def is_cached(function: Any) -> bool:
    """Return whether the disk cache has machine code for the current version of `function`."""
    return function._cache.has_entries()
