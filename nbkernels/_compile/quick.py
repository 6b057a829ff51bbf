"""Stand-ins for `min`, `max`, `np.empty` and `np.zeros`, which generate their code in place.

Numba writes these four in Python, and compiles a whole function for each combination of types that
it meets. That was a fifth of a first fit's time. So our functions are compiled as copies in which
those names mean the stand-ins. The results are the same, except that every new array starts on a
cache line. An unusual call goes to the original.
"""

import functools
import operator
import types as python_types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin

from nbkernels._compile.internals import type_calls, typing_context

_ALIGNMENT = 64  # In bytes: a cache line, so that no vector straddles two. Numba's own is 32.


def _stand_in(
    original: Callable[..., Any],
    result_type: Callable[[Sequence[Any]], Any],
    generate: Callable[..., Any],
) -> Callable[..., Any]:
    """Make a function that compiles by `generate`, wherever `result_type` does not give None."""

    def stand_in(*args: Any) -> Any:
        raise TypeError("only compiled code can call this")

    def resolve(args: Any, kws: Any) -> Any:
        result = None if kws else result_type(args)
        if result is not None:
            return result(*args)
        function = typing_context.resolve_value_type(original)
        return function.get_call_type(typing_context, args, kws)

    @lower_builtin(stand_in, types.VarArg(types.Any))
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if result_type(signature.args) is not None:
            return generate(context, builder, signature, args)
        function = typing_context.resolve_value_type(original)
        return context.get_function(function, signature)(builder, args)

    type_calls(stand_in, resolve)
    return stand_in


def _common_number_type(args: Sequence[Any]) -> Any:
    if len(args) > 1 and all(isinstance(kind, types.Integer | types.Float) for kind in args):
        return typing_context.unify_types(*args)
    return None


def _extreme(beats: Any, context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Generate Python's algorithm, which keeps the earlier of two numbers if either is NaN."""
    kind = signature.return_type
    compare = context.get_function(beats, types.boolean(kind, kind))
    best, *others = [
        context.cast(builder, value, given, kind)
        for value, given in zip(args, signature.args, strict=True)
    ]
    for other in others:
        best = builder.select(compare(builder, [other, best]), other, best)
    return best


def _new_array_type(args: Sequence[Any]) -> Any:
    """The type of `np.empty(shape, dtype)`, if its lengths are integers and its items numbers."""
    if len(args) not in (1, 2):
        return None
    lengths = list(args[0]) if isinstance(args[0], types.BaseTuple) else [args[0]]
    if not lengths or not all(isinstance(length, types.Integer) for length in lengths):
        return None
    if len(args) == 1:
        return types.Array(types.float64, len(lengths), "C")
    if isinstance(args[1], types.DTypeSpec) and isinstance(args[1].dtype, types.Number):
        return types.Array(args[1].dtype, len(lengths), "C")
    return None


def new_array(context: Any, builder: Any, kind: Any, shape: Sequence[Any]) -> Any:
    """Generate an uninitialised C-ordered array, and return Numba's view of its members."""
    item_type = context.get_data_type(kind.dtype)
    itemsize = cgutils.intp_t(context.get_abi_sizeof(item_type))
    strides: list[Any] = []
    size = itemsize
    is_impossible = cgutils.false_bit
    for length in reversed(shape):
        strides.insert(0, size)
        size, has_overflowed = cgutils.unpack_tuple(
            builder, builder.smul_with_overflow(size, length), 2
        )
        is_impossible = builder.or_(is_impossible, has_overflowed)
        is_impossible = builder.or_(is_impossible, cgutils.is_neg_int(builder, length))
    with cgutils.if_unlikely(builder, is_impossible):
        context.call_conv.return_user_exc(builder, ValueError, ("no array can have this shape",))

    meminfo = context.nrt.meminfo_alloc_aligned(builder, size, _ALIGNMENT)
    data = builder.bitcast(context.nrt.meminfo_data(builder, meminfo), item_type.as_pointer())
    array = context.make_array(kind)(context, builder)
    context.populate_array(
        array, data=data, shape=list(shape), strides=strides, itemsize=itemsize, meminfo=meminfo
    )
    return array


def _allocate(is_zeroed: bool, context: Any, builder: Any, signature: Any, args: Any) -> Any:
    shape_type = signature.args[0]
    if isinstance(shape_type, types.BaseTuple):
        lengths = list(zip(cgutils.unpack_tuple(builder, args[0]), shape_type, strict=True))
    else:
        lengths = [(args[0], shape_type)]
    shape = [context.cast(builder, length, kind, types.intp) for length, kind in lengths]
    array = new_array(context, builder, signature.return_type, shape)
    if is_zeroed:
        cgutils.memset(builder, array.data, builder.mul(array.nitems, array.itemsize), 0)
    return array._getvalue()


_BUILTINS = {
    "min": _stand_in(min, _common_number_type, functools.partial(_extreme, operator.lt)),
    "max": _stand_in(max, _common_number_type, functools.partial(_extreme, operator.gt)),
}

# Numba's cache finds a module again by its name, so this one takes NumPy's.
_NUMPY = python_types.ModuleType("numpy")
vars(_NUMPY).update(
    __getattr__=functools.partial(getattr, np),
    empty=_stand_in(np.empty, _new_array_type, functools.partial(_allocate, False)),
    zeros=_stand_in(np.zeros, _new_array_type, functools.partial(_allocate, True)),
)


def with_stand_ins(function: Any) -> Any:
    """A copy of one of our functions, in which those four names mean the stand-ins."""
    scope = {**_BUILTINS, **function.__globals__}
    if scope.get("np") is np:
        scope["np"] = _NUMPY
    copy = python_types.FunctionType(
        function.__code__, scope, function.__name__, function.__defaults__, function.__closure__
    )
    copy.__qualname__ = function.__qualname__
    return copy
