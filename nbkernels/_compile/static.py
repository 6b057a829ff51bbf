"""Values that live in a Numba type, and the addresses of generated routines."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.core.imputils import lower_constant
from numba.extending import NativeValue, intrinsic, models, register_model, unbox

from nbkernels._compile.cache import PACKAGE_HASH, digest
from nbkernels._compile.options import jit
from nbkernels._compile.pointers import INT


class StaticType(types.Dummy):
    """The type of a `Static`: one for each value."""

    def __init__(self, value: Any, identity: str) -> None:
        self.value = value
        super().__init__(f"Static#{identity}")


class Static:
    """A value known at compile time. `identity`, if given, stands for it in cache keys."""

    def __init__(self, value: Any, identity: object = None) -> None:
        self.value = value
        self._numba_type_ = StaticType(value, digest(PACKAGE_HASH, identity or value))


register_model(StaticType)(models.OpaqueModel)
unbox(StaticType)(lambda kind, obj, c: NativeValue(c.context.get_dummy_value()))
lower_constant(StaticType)(lambda context, *_: context.get_dummy_value())


def request(*routines: tuple[Callable[..., Any], object]) -> Static:
    """Name generated routines, each with its settings, for `emit` or `addresses`."""
    names = [(define.__module__, define.__name__, settings) for define, settings in routines]
    return Static(routines, names)


@intrinsic
def emit(_: Any, wanted: Any) -> Any:
    """Write the requested routines into the caller, and give their addresses."""
    result = types.UniTuple(types.int64, len(wanted.value))

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        functions = [define(builder.module, settings) for define, settings in wanted.value]
        return context.make_tuple(builder, result, [builder.ptrtoint(f, INT) for f in functions])

    return result(wanted), codegen


@jit
def addresses(wanted: Static) -> tuple[int, ...]:
    """`emit` for both worlds, through the disk cache."""
    return emit(wanted)


def itemsize_of(dtype: Any) -> int:
    """The size of a float type, given as a value or as any of its Numba types."""
    if isinstance(dtype, types.Type):
        return int(getattr(dtype, "dtype", dtype).bitwidth) // 8
    return int(np.dtype(dtype).itemsize)
