"""A dense layer for kernels. Numba's own loops keep the accumulators in memory, and are slower."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from rightofway.tasks.signals.policy.buffers import HIDDEN_SIZE

_ROW_TYPE = ir.VectorType(ir.FloatType(), HIDDEN_SIZE)
_ACCUMULATOR_COUNT = (
    4  # independent, to hide the latency of an addition; it must divide the input size
)
_FMA_FLAGS = ("contract",)


@intrinsic  # type: ignore[untyped-decorator]
def apply_dense_relu(context: Any, outputs: Any, biases: Any, inputs: Any, weights: Any) -> Any:
    """`outputs[:] = relu(biases + inputs @ weights)`, in float32. `biases` may be None."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def get_array(argument_index: int) -> Any:
            return context.make_array(signature.args[argument_index])(
                context, builder, arguments[argument_index]
            )

        def get_row_pointer(argument_index: int, index: Any) -> Any:
            return builder.gep(
                builder.bitcast(get_array(argument_index).data, _ROW_TYPE.as_pointer()), [index]
            )

        zero_index, zeros = cgutils.intp_t(0), _ROW_TYPE(None)
        total = (
            zeros if biases == types.none else builder.load(get_row_pointer(1, zero_index), align=4)
        )
        accumulators = [
            cgutils.alloca_once_value(builder, zeros) for _ in range(_ACCUMULATOR_COUNT)
        ]
        span = zero_index, get_array(2).nitems, cgutils.intp_t(_ACCUMULATOR_COUNT)
        with cgutils.for_range_slice(builder, *span) as (start, _):
            for offset, accumulator in enumerate(accumulators):
                index = builder.add(start, cgutils.intp_t(offset))
                value = _fill_vector(builder, builder.load(builder.gep(get_array(2).data, [index])))
                term = builder.fmul(
                    value, builder.load(get_row_pointer(3, index), align=4), flags=_FMA_FLAGS
                )
                builder.store(
                    builder.fadd(builder.load(accumulator), term, flags=_FMA_FLAGS), accumulator
                )
        for accumulator in accumulators:
            total = builder.fadd(total, builder.load(accumulator))
        is_negative = builder.fcmp_ordered("<", total, zeros)
        builder.store(
            builder.select(is_negative, zeros, total), get_row_pointer(0, zero_index), align=4
        )

    return types.void(outputs, biases, inputs, weights), generate_code


def _fill_vector(builder: Any, value: Any) -> Any:
    """Return a vector with `value` in every element."""
    row = builder.insert_element(_ROW_TYPE(None), value, cgutils.int32_t(0))
    return builder.shuffle_vector(row, row, ir.VectorType(cgutils.int32_t, HIDDEN_SIZE)(None))
