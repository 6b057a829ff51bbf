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
from nbkernels._compile.internals import typing_context
from nbkernels._compile.pointers import INT, read_real, write_real
from nbkernels._compile.record_layout import pinned
from nbkernels._compile.records import VectorFunction

_VECTOR = types.Array(types.float64, 1, "C")


def _apply(function: Any, args: Any, source: int, target: int, length: int) -> int:
    vector = np.empty(length)  # A copy, since the function may change it.
    for i in range(length):
        vector[i] = read_real(source + 8 * i, 8)
    result = function(vector, *args)
    if len(result) != length:
        return Fault.WIDTHS.value
    for i in range(length):
        write_real(target + 8 * i, 8, result[i])
    return 0


def check(name: str, kind: Any, args_type: Any) -> None:
    """Refuse a compiled function, given as the argument `name`, unless it maps vector to vector."""
    if not isinstance(args_type, types.BaseTuple):
        raise TypingError("args must be a tuple")
    wanted = f"{name} must take a vector and then any args, and return a vector"
    try:
        result = kind.get_call_type(typing_context, (_VECTOR, *args_type), {}).return_type
    except (errors.TypingError, TypeError, AttributeError) as error:
        raise TypingError(f"{wanted}: {error}") from None
    if not (isinstance(result, types.Array) and result.ndim == 1):
        raise TypingError(f"{wanted}, not {result}")


def generate(context: Any, builder: Any, kind: Any, args_type: Any, args: Any) -> tuple[Any, Any]:
    """Generate the `VectorFunction` of a compiled function, with a tuple of further arguments.

    Returns its type and its value, which lives on the caller's stack.
    """
    compiled = inner(_apply).compile((kind, args_type, types.int64, types.int64, types.int64))
    context.add_linking_libs([compiled.library])
    module = builder.module
    entry = ir.Function(module, ir.FunctionType(INT, [INT] * 4), module.get_unique_name("product"))
    entry.linkage = "internal"
    within = ir.IRBuilder(entry.append_basic_block())
    args_address, *vectors = entry.args
    loaded = within.load(within.inttoptr(args_address, args.type.as_pointer()))
    status, fault = context.call_internal_no_propagate(
        within, compiled.fndesc, compiled.signature, [context.get_dummy_value(), loaded, *vectors]
    )
    within.ret(within.select(status.is_error, INT(int(Fault.RAISED)), fault))

    pointers = entry, cgutils.alloca_once_value(builder, args)
    fields = cgutils.pack_array(builder, [builder.ptrtoint(pointer, INT) for pointer in pointers])
    record = pinned(builder, builder.ptrtoint(cgutils.alloca_once_value(builder, fields), INT))
    return numba.typeof(VectorFunction(0, 0)), record
