"""Prefetches rows into the CPU cache.

Hundreds of simulations exceed the cache, and a step is so short that memory latency would dominate.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from rightofway.jit.decorators import jit_kernel
from rightofway.jit.records import Array

_LINE_BYTES = 64
_READ, _TO_SECOND_LEVEL, _DATA = 0, 2, 1


@intrinsic  # type: ignore[untyped-decorator]
def _prefetch_address(context: Any, address: Any) -> Any:
    def emit_call(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        options = map(cgutils.int32_t, (_READ, _TO_SECOND_LEVEL, _DATA))
        builder.call(function, [builder.inttoptr(arguments[0], cgutils.voidptr_t), *options])

    return types.void(types.intp), emit_call


@jit_kernel
def prefetch_rows(rows: Array, first: int, end: int) -> None:
    """Prefetch `rows[first:end]`. A prefetch is only a hint, so out-of-range indices are safe."""
    start = types.intp(rows.ctypes.data)
    for address in range(start + first * rows.itemsize, start + end * rows.itemsize, _LINE_BYTES):
        _prefetch_address(address)
