"""A test that a float64 array has no NaN and no infinity, for compiled code.

It is generated in place, and so is vectorised even in a caller that is only lightly optimised.
"""

from typing import Any

from numba import types
from numba.extending import intrinsic

from nbkernels._compile.pointers import as_integer
from nbkernels._compile.simd.assembler import DOUBLE, Code, Value, Variable, routine

_LANES = 16  # Two registers or more, so that additions overlap.


@routine
def _is_finite(code: Code, _: None, values: Value, size: Value) -> None:
    """Return 1 if all are finite, and otherwise 0. Any other value times zero is NaN."""
    values = values.pointer_to(DOUBLE)
    zeros = Variable(code.real(0, DOUBLE, _LANES))

    def add(start: Value, count: Value | None) -> None:
        zeros.value += (values + start).load(_LANES, count) * 0.0

    code.for_each_vector(add, _LANES, size.round_down(_LANES), size)
    code.result.value = zeros.value.sum().equals(0.0).select(code.integer(1), 0)


@intrinsic
def all_finite(_: Any, values: Any) -> Any:
    """Whether every entry of a C-ordered float64 array is finite."""
    if not (values.dtype == types.float64 and values.layout == "C"):
        return None

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        size = context.make_array(values)(context, builder, args[0]).nitems
        start = as_integer(context, builder, values, args[0])
        result = builder.call(_is_finite(builder.module, None), [start, size])
        return builder.icmp_signed("!=", result, result.type(0))

    return types.boolean(values), codegen
