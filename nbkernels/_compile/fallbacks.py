"""Calls that give a marked result, in place of raising, inside a user's `prange` loop.

An exception there would skip the rest of its thread's iterations. The loop is recognised as it
runs, since Numba releases the GIL for it. A caller that holds the GIL gets the exception as usual.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from numba import types
from numba.core import cgutils

from nbkernels._compile.faults import LOST_ERRORS, holds_gil
from nbkernels._compile.record_layout import MEMINFO, RecordType

# For a function that only users call from compiled code: the fallback that makes its marked result.
# A fallback must not raise. Its parameters are any of the function's, matched by name, and may
# include `reason`, which receives the exception's message.
FALLBACKS: dict[Callable[..., Any], Callable[..., Any]] = {}
_MAY_BE_RETURNED = "out", "start", "kernel"  # The names of arguments that a result can refer to.


def _take_message(kind: type[BaseException], error: BaseException | tuple[Any, ...]) -> str:
    """The message of an exception, which now counts as handled."""
    LOST_ERRORS.withdraw()
    if isinstance(error, tuple):  # Python may hold a pending exception as its class and arguments.
        error = kind(*error)
    return str(error)


def _reason(context: Any, builder: Any, status: Any) -> Any:
    """Generate the message of a failed call's exception, which only Python can format."""
    api = context.get_python_api(builder)
    gil = api.gil_ensure()
    context.call_conv.raise_error(builder, api, status)
    slots = [cgutils.alloca_once(builder, api.pyobj) for _ in range(3)]
    api.err_fetch(*slots)
    kind, error, traceback = [builder.load(slot) for slot in slots]
    take_message = api.unserialize(api.serialize_object(_take_message))
    message = api.call_function_objargs(take_message, [kind, error])
    reason = api.to_native_value(types.unicode_type, message).value
    for reference in take_message, message, kind, error, traceback:
        api.decref(reference)
    api.gil_release(gil)
    return reason


def borrowed_argument(builder: Any, name: str, kind: Any, value: Any) -> Any:
    """The argument as a borrowed reference, since a function that raises leaks counted ones."""
    if name in _MAY_BE_RETURNED or not isinstance(kind, types.Array | RecordType):
        return value
    meminfo = builder.extract_value(value, MEMINFO)
    return builder.insert_value(value, meminfo.type(None), MEMINFO)


def call_or_fall_back(
    context: Any,
    builder: Any,
    function: Callable[..., Any],
    compiler_of: Callable[..., Any],
    kinds: Sequence[Any],
    values: Sequence[Any],
) -> Any:
    """Generate a call to a function in `FALLBACKS`, and return the LLVM value of its result.

    `compiler_of` gives a function's `DeferredFunction`. The arguments have the Numba types `kinds`
    and the LLVM values `values`.
    """
    names = list(inspect.signature(function).parameters)
    kind_of = dict(zip(names, kinds, strict=True))
    value_of = dict(zip(names, values, strict=True))
    body = compiler_of(function).compile(kinds)
    args = [borrowed_argument(builder, name, kind_of[name], value_of[name]) for name in names]
    status, value = context.call_internal_no_propagate(builder, body.fndesc, body.signature, args)
    result = cgutils.alloca_once_value(builder, value)

    with cgutils.if_unlikely(builder, status.is_error):
        with builder.if_then(holds_gil(builder)):
            context.call_conv.return_status_propagate(builder, status)
        wanted = inspect.signature(FALLBACKS[function]).parameters
        if "reason" in wanted:
            kind_of["reason"] = types.unicode_type
            value_of["reason"] = _reason(context, builder, status)
        fallback = compiler_of(FALLBACKS[function]).compile([kind_of[name] for name in wanted])
        args = [value_of[name] for name in wanted]
        marked = context.call_internal(builder, fallback.fndesc, fallback.signature, args)
        marked_type = fallback.signature.return_type
        result_type = body.signature.return_type
        builder.store(context.cast(builder, marked, marked_type, result_type), result)
        if "reason" in wanted:
            context.nrt.decref(builder, types.unicode_type, value_of["reason"])
    context.add_linking_libs([body.library, fallback.library])
    return builder.load(result)
