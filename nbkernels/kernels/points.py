"""What a kernel's formula may do with its two points.

Each function works in three settings: on arrays in Python, on the symbols with which a formula is
traced, and in a user's compiled code.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from nbkernels._compile import InputError, jitable, overload
from nbkernels._compile.formula.symbols import Symbol

Point = Any  # A vector of numbers, or the `Symbol` that stands for one during tracing.


def as_point(x: Point) -> Point:
    """Return x as a float64 vector, or unchanged if it is a symbol."""
    if isinstance(x, Symbol):
        return x
    point = np.asarray(x, np.float64)
    if point.ndim != 1:
        raise InputError(f"a point must have 1 dimension, not {point.ndim}: use `gram` for many")
    return point


def _sum_over_coordinates(term: Callable[[Any, Any], Any], x: Point, y: Point) -> Any:
    """Return sum_k term(x_k, y_k), for arrays or symbols."""
    x = as_point(x)
    y = as_point(y)
    if isinstance(x, np.ndarray) and isinstance(y, np.ndarray) and len(x) != len(y):
        raise InputError(f"x has {len(x)} coordinates and y has {len(y)}")
    return term(x, y).sum()


def _compile_as_loop(function: Callable[..., Any], term: Callable[[Any, Any], Any]) -> None:
    """Make compiled calls to `function` sum the term in a loop, which allocates nothing."""

    def total(x: Point, y: Point) -> float:
        if len(x) != len(y):
            raise InputError("x and y must have the same length")
        result = 0.0
        for k in range(len(x)):
            result += term(np.float64(x[k]), np.float64(y[k]))
        return result

    # Machine code is linked by name, so each copy of the loop needs its own.
    total.__qualname__ = f"{function.__name__}.total"
    overload(function)(lambda x, y: total)


@jitable
def _product(a: Any, b: Any) -> Any:
    return a * b


@jitable
def _squared_difference(a: Any, b: Any) -> Any:
    return (a - b) ** 2


@jitable
def _absolute_difference(a: Any, b: Any) -> Any:
    return abs(a - b)


def dot(x: Point, y: Point) -> Any:
    """The inner product of two points, for use in a kernel's `value`.

    Args:
        x: A point, as a vector.
        y: Another point, of the same length.

    Returns:
        sum_k x_k y_k.
    """
    return _sum_over_coordinates(_product, x, y)


def squared_distance(x: Point, y: Point) -> Any:
    """The squared Euclidean distance between two points, for use in a kernel's `value`.

    Args:
        x: A point, as a vector.
        y: Another point, of the same length.

    Returns:
        sum_k (x_k - y_k)^2.
    """
    return _sum_over_coordinates(_squared_difference, x, y)


def l1_distance(x: Point, y: Point) -> Any:
    """The L1, or Manhattan, distance between two points, for use in a kernel's `value`.

    Args:
        x: A point, as a vector.
        y: Another point, of the same length.

    Returns:
        sum_k |x_k - y_k|.
    """
    return _sum_over_coordinates(_absolute_difference, x, y)


_compile_as_loop(dot, _product)
_compile_as_loop(squared_distance, _squared_difference)
_compile_as_loop(l1_distance, _absolute_difference)


def where(condition: Any, if_true: Any, if_false: Any) -> Any:
    """Choose between two values in a kernel's `value`, where an `if` would prevent vectorising.

    Both values are always computed. Each argument may be a number or a vector.

    Args:
        condition: A comparison, or several joined by `&`, `|` and `~`.
        if_true: The result where the condition holds.
        if_false: The result elsewhere.

    Returns:
        A number if all three arguments are numbers, and otherwise a vector.
    """
    chosen = np.where(condition, if_true, if_false)
    if isinstance(chosen, Symbol):
        return chosen
    return chosen[()]  # NumPy gives an array of no dimensions for a number; this unwraps it.


@overload(where)
def _compiled_where(condition: Any, if_true: Any, if_false: Any) -> Any:
    """Choose the compiled form of `where` from the Numba types, of which arrays have `ndim`."""
    if any(hasattr(argument, "ndim") for argument in (condition, if_true, if_false)):
        return lambda condition, if_true, if_false: np.where(condition, if_true, if_false)
    return lambda condition, if_true, if_false: if_true if condition else if_false
