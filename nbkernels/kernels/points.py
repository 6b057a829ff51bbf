"""What a kernel's formula may do with its two points, in Python, on tiles and in compiled code."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types

from nbkernels._compile.faults import InputError
from nbkernels._compile.formula.symbols import Symbol
from nbkernels._compile.options import compiled_as, jitable

Point = Any  # A vector of numbers, or a stand-in for a whole tile of them.


def as_point(x: Point) -> Point:
    """A point on which arithmetic works, in float64."""
    if isinstance(x, Symbol):
        return x
    point = np.asarray(x, np.float64)
    if point.ndim != 1:
        raise InputError(f"a point must have 1 dimension, not {point.ndim}: use `gram` for many")
    return point


def _as_points(x: Point, y: Point) -> tuple[Point, Point]:
    x, y = as_point(x), as_point(y)
    if isinstance(x, np.ndarray) and isinstance(y, np.ndarray) and len(x) != len(y):
        raise InputError(f"x has {len(x)} coordinates and y has {len(y)}")
    return x, y


def _summed(term: Callable[[Any, Any], Any], function: Callable[..., Any]) -> None:
    """Give compiled code a loop for `function`, where NumPy's form would allocate."""
    compiled_term = jitable(term)

    def total(x: Point, y: Point) -> float:
        if len(x) != len(y):
            raise InputError("x and y must have the same length")
        result = 0.0
        for k in range(len(x)):
            result += compiled_term(np.float64(x[k]), np.float64(y[k]))
        return result

    # Machine code is linked by name, so each copy of the loop needs its own.
    total.__qualname__ = f"{function.__name__}.total"
    compiled_as(function)(lambda x, y: total)


def _product(a: Any, b: Any) -> Any:
    return a * b


def _squared_gap(a: Any, b: Any) -> Any:
    return (a - b) ** 2


def _absolute_gap(a: Any, b: Any) -> Any:
    return abs(a - b)


def dot(x: Point, y: Point) -> Any:
    """sum_k x_k y_k"""
    return _product(*_as_points(x, y)).sum()


def squared_distance(x: Point, y: Point) -> Any:
    """sum_k (x_k - y_k)^2"""
    return _squared_gap(*_as_points(x, y)).sum()


def l1_distance(x: Point, y: Point) -> Any:
    """sum_k |x_k - y_k|"""
    return _absolute_gap(*_as_points(x, y)).sum()


_summed(_product, dot)
_summed(_squared_gap, squared_distance)
_summed(_absolute_gap, l1_distance)


def where(condition: Any, if_true: Any, if_false: Any) -> Any:
    """A choice that keeps a formula on tiles, where `if` does not. Both sides are computed."""
    chosen = np.where(condition, if_true, if_false)
    return chosen if isinstance(chosen, Symbol) else chosen[()]


@compiled_as(where)
def _where(condition: Any, if_true: Any, if_false: Any) -> Any:
    if any(isinstance(argument, types.Array) for argument in (condition, if_true, if_false)):
        return lambda condition, if_true, if_false: np.where(condition, if_true, if_false)
    return lambda condition, if_true, if_false: if_true if condition else if_false
