"""Arithmetic that grants the compiler one liberty, where a whole function should not."""

from typing import Any

from numba import types
from numba.extending import intrinsic


@intrinsic
def add_in_any_order(_: Any, total: Any, term: Any) -> Any:
    """`total + term`, in a sum that may be reordered so that it vectorises."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fadd(*args, flags=["reassoc"])

    return types.float64(types.float64, types.float64), codegen
