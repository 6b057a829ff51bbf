"""Values that live in a Numba type, and the addresses of generated routines."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import NativeValue, box, intrinsic, models, register_model, unbox

from nbkernels._compile.cache import PACKAGE_HASH, PER_PROCESS, digest
from nbkernels._compile.decorators import njit
from nbkernels._compile.pointers import INT


class StaticType(types.Dummy):
    """The Numba type of a `Static`. Each value has a type of its own, which holds it."""

    def __init__(self, value: Any, identity: str) -> None:
        self.value = value
        super().__init__(f"Static#{identity}")


class Static:
    """A value known at compile time. `identity`, if given, stands for it in cache keys."""

    def __init__(self, value: Any, identity: object = None) -> None:
        self.value = value
        key = value if identity is None else identity
        # Numba's dispatcher reads this private attribute in C. With the public `typeof_impl`, it
        # would go back into Python on every call.
        suffix = PER_PROCESS if PER_PROCESS in repr(key) else ""
        self._numba_type_ = StaticType(value, digest(PACKAGE_HASH, key) + suffix)


# Nothing is passed at run time: the type says it all.
register_model(StaticType)(models.OpaqueModel)
unbox(StaticType)(lambda kind, obj, c: NativeValue(c.context.get_dummy_value()))


def _static_of(kind: StaticType) -> Static:
    static = object.__new__(Static)
    static.value = kind.value
    static._numba_type_ = kind
    return static


@box(StaticType)
def _box(kind: StaticType, value: Any, c: Any) -> Any:
    make = c.pyapi.unserialize(c.pyapi.serialize_object(functools.partial(_static_of, kind)))
    static = c.pyapi.call_function_objargs(make, [])
    c.pyapi.decref(make)
    return static


def request(*routines: tuple[Callable[..., Any], object]) -> Static:
    """Name generated routines, each with its settings, for `emit` or `addresses`."""
    names = [(define.__module__, define.__name__, settings) for define, settings in routines]
    return Static(routines, names)


@intrinsic
def emit(_: Any, wanted: Any) -> Any:
    """Generate the routines of a `request` within the compiled caller; return their addresses."""
    result = types.UniTuple(types.int64, len(wanted.value))

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        functions = [define(builder.module, settings) for define, settings in wanted.value]
        pointers = [builder.ptrtoint(function, INT) for function in functions]
        return context.make_tuple(builder, result, pointers)

    return result(wanted), codegen


@njit
def addresses(wanted: Static) -> tuple[int, ...]:
    """The addresses of the routines of a `request`, which are compiled once and cached on disk."""
    return emit(wanted)


def itemsize_of(dtype: Any) -> int:
    """The bytes in a float type, given as NumPy's type or as any of its Numba types."""
    if isinstance(dtype, types.Type):
        number = getattr(dtype, "dtype", dtype)  # Numba wraps `np.float64` and `array.dtype`.
        return int(number.bitwidth) // 8
    return int(np.dtype(dtype).itemsize)
