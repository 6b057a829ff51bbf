"""A user's compiled function from a vector to a vector, as an address.

Numba gives each compiled function a type of its own, for which a solver would be compiled again,
and never cached. So the caller wraps the function in a C function, and passes its address.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, errors

from nbkernels._compile.decorators import inner
from nbkernels._compile.faults import Fault, TypingError
from nbkernels._compile.pointers import INT, read_real, write_real
from nbkernels._compile.record_layout import pinned
from nbkernels._compile.records import VectorFunction

_VECTOR = types.Array(types.float64, 1, "C")


def _apply(function: Any, source: int, target: int, length: int) -> int:
    vector = np.empty(length)  # A copy, since the function may change it.
    for i in range(length):
        vector[i] = read_real(source + 8 * i, 8)
    result = function(vector)
    if len(result) != length:
        return Fault.WIDTHS.value
    for i in range(length):
        write_real(target + 8 * i, 8, result[i])
    return 0


def check(name: str, kind: Any) -> None:
    """Refuse a compiled function, given as the argument `name`, unless it maps vector to vector."""
    wanted = f"{name} must take one vector and return another"
    try:
        result = kind.get_call_type(kind.dispatcher.typingctx, (_VECTOR,), {}).return_type
    except (errors.TypingError, TypeError, AttributeError) as error:
        raise TypingError(f"{wanted}: {error}") from None
    if not (isinstance(result, types.Array) and result.ndim == 1):
        raise TypingError(f"{wanted}, not {result}")


def generate(context: Any, builder: Any, kind: Any) -> tuple[Any, Any]:
    """Generate the `VectorFunction` of a compiled function's type. Return its type and value."""
    compiled = inner(_apply).compile((kind, types.int64, types.int64, types.int64))
    context.add_linking_libs([compiled.library])
    module = builder.module
    entry = ir.Function(module, ir.FunctionType(INT, [INT] * 3), module.get_unique_name("product"))
    entry.linkage = "internal"
    within = ir.IRBuilder(entry.append_basic_block())
    arguments = [context.get_dummy_value(), *entry.args]
    status, fault = context.call_internal_no_propagate(
        within, compiled.fndesc, compiled.signature, arguments
    )
    within.ret(within.select(status.is_error, INT(int(Fault.RAISED)), fault))

    fields = cgutils.alloca_once_value(builder, builder.ptrtoint(entry, INT))
    record = pinned(builder, builder.ptrtoint(fields, INT))
    return numba.typeof(VectorFunction(0)), record
