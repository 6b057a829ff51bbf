"""Calls that give a marked result, in place of raising, inside a user's `prange` loop.

An exception there would skip the rest of its thread's iterations. The loop is recognised as it
runs, since Numba releases the GIL for it. A caller that holds the GIL gets the exception as usual.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from llvmlite import ir
from numba import types
from numba.core import cgutils

from nbkernels._compile.lost_errors import COURIER
from nbkernels._compile.record_layout import RecordType

Function = TypeVar("Function", bound=Callable[..., Any])

FALLBACKS: dict[Callable[..., Any], Callable[..., Any]] = {}
_MAY_BE_RETURNED = "out", "start"  # The names of arguments that a result can refer to.


def on_failure(fallback: Callable[..., Any]) -> Callable[[Function], Function]:
    """Decorate a function or a method that only users call from compiled code.

    `fallback` makes the marked result, and must not raise. It takes any of the function's
    arguments, by their names, and may take `reason`: the message of the error.
    """

    def register(function: Function) -> Function:
        FALLBACKS[function] = fallback
        return function

    return register


def _message_of(kind: type[BaseException], error: BaseException | tuple[Any, ...]) -> str:
    """Python may hold a pending exception as its class and its arguments."""
    COURIER.withdraw()
    return str(kind(*error) if isinstance(error, tuple) else error)


def _reason(context: Any, builder: Any, status: Any) -> Any:
    """The message of a failed call's exception, which only Python can format."""
    api = context.get_python_api(builder)
    gil = api.gil_ensure()
    context.call_conv.raise_error(builder, api, status)
    kind, error, traceback = (cgutils.alloca_once(builder, api.pyobj) for _ in range(3))
    api.err_fetch(kind, error, traceback)
    describe = api.unserialize(api.serialize_object(_message_of))
    message = api.call_function_objargs(describe, [builder.load(kind), builder.load(error)])
    reason = api.to_native_value(types.unicode_type, message).value
    for reference in describe, message, *map(builder.load, (kind, error, traceback)):
        api.decref(reference)
    api.gil_release(gil)
    return reason


def _holds_gil(builder: Any) -> Any:
    prototype = ir.FunctionType(cgutils.int32_t, [])
    check = cgutils.get_or_insert_function(builder.module, prototype, "PyGILState_Check")
    return cgutils.is_not_null(builder, builder.call(check, []))


def _uncounted(builder: Any, name: str, kind: Any, value: Any) -> Any:
    """The argument as a borrowed reference, since a function that raises leaks counted ones."""
    if name in _MAY_BE_RETURNED or not isinstance(kind, types.Array | RecordType):
        return value
    return builder.insert_value(value, builder.extract_value(value, 0).type(None), 0)


def call_or_fall_back(
    context: Any,
    builder: Any,
    function: Callable[..., Any],
    compiler_of: Callable[..., Any],
    kinds: Sequence[Any],
    values: Sequence[Any],
) -> Any:
    """Generate a call to a function that has a fallback, with arguments of these Numba types."""
    names = list(inspect.signature(function).parameters)
    arguments = list(zip(names, kinds, values, strict=True))
    body = compiler_of(function).compile(kinds)
    lent = [_uncounted(builder, *argument) for argument in arguments]
    status, value = context.call_internal_no_propagate(builder, body.fndesc, body.signature, lent)
    result = cgutils.alloca_once_value(builder, value)

    with cgutils.if_unlikely(builder, status.is_error):
        with builder.if_then(_holds_gil(builder)):
            context.call_conv.return_status_propagate(builder, status)
        wanted = inspect.signature(FALLBACKS[function]).parameters
        available = {name: (kind, value) for name, kind, value in arguments}
        if "reason" in wanted:
            available["reason"] = types.unicode_type, _reason(context, builder, status)
        fallback = compiler_of(FALLBACKS[function]).compile([available[name][0] for name in wanted])
        given = [available[name][1] for name in wanted]
        marked = context.call_internal(builder, fallback.fndesc, fallback.signature, given)
        returned = fallback.signature.return_type, body.signature.return_type
        builder.store(context.cast(builder, marked, *returned), result)
        if "reason" in wanted:
            context.nrt.decref(builder, *available["reason"])
    context.add_linking_libs([body.library, fallback.library])
    return builder.load(result)
