"""Whether a formula can be trusted to stay within the range of its float type on some rows.

Tiles do not check for overflow or underflow. So it is predicted here, from the kernel's constants
and the norms of the rows. Where it may happen, callers compute in float64 and check the result.
"""

import numpy as np

from nbkernels._compile import InputError, add_in_any_order, borrowed, call, jitable, njit
from nbkernels._compile.formula.routines import CompiledKernel
from nbkernels._inputs import Doubles, Rows, compact_if_wide

OUT_OF_RANGE = (
    "kernel: a value for row {} of X is beyond the range of float{}. Scale the columns of X."
)
# Limits for float32. They leave room for products, and for a sum over the columns.
_LEAST_NORM_32 = 1e-12
_MOST_NORM_32 = 1e12
_LEAST_CONSTANT_32 = 1e-20
_MOST_CONSTANT_32 = 1e20
_MOST_VALUE_32 = 1e30
# Limits for float64. There is no wider type to fall back on, so underflow is not looked for.
_MOST_NORM_64 = 1e150
_MOST_VALUE_64 = 1e300


@jitable
def _has_extreme_constant(compiled: CompiledKernel) -> bool:
    """Return whether a constant of the formula is too small or too large for float32."""
    found = False
    for constant in compiled.constants:
        size = abs(constant)
        found |= 0 < size < _LEAST_CONSTANT_32 or size > _MOST_CONSTANT_32
    return found


@jitable(late_returns=False)
def _has_extreme_row(compiled: CompiledKernel, X: Rows) -> bool:
    """Return whether a row's norm, or the kernel's value on the longest row, is beyond a limit."""
    is_float32 = compiled.itemsize == 4
    least_norm = _LEAST_NORM_32 if is_float32 else 0.0
    most_norm = _MOST_NORM_32 if is_float32 else _MOST_NORM_64
    most_value = _MOST_VALUE_32 if is_float32 else _MOST_VALUE_64
    rows = borrowed(X)
    longest_row = 0
    largest_squared_norm = 0.0
    for i in range(X.count):
        squared_norm = 0.0
        for value in rows.entries(i)[1]:
            squared_norm = add_in_any_order(squared_norm, np.float64(value) ** 2)
        if 0 < squared_norm < least_norm**2 or squared_norm > most_norm**2:
            return True
        if squared_norm > largest_squared_norm:
            longest_row = i
            largest_squared_norm = squared_norm
    if X.count == 0:
        return False
    # No value of a kernel exceeds its largest on the diagonal, which is usually the longest row's.
    compact = compact_if_wide(X) if compiled.is_compactable else X
    width = compact.width
    row = np.zeros(width)
    on_diagonal = np.zeros(1)
    support = np.empty(width, np.int64)
    compact.load(longest_row, row)
    n_nonzero = compact.support(longest_row, support, 0)
    call(compiled.value, (compiled.constants, row, row, width, support, n_nonzero, on_diagonal))
    return bool(abs(on_diagonal[0]) > most_value)


@njit(hot=False)
def may_leave_range(compiled: CompiledKernel, X: Rows, Y: Rows) -> bool:
    """Return whether the values of K(X, Y) should be computed in float64, and checked."""
    if compiled.itemsize == 4 and _has_extreme_constant(compiled):
        return True
    if compiled.is_stationary:  # A function of x - y is not harmed by large points.
        return False
    return _has_extreme_row(compiled, X) or _has_extreme_row(compiled, Y)


@njit
def refuse_out_of_range(values: Doubles, itemsize: int) -> None:
    """Raise an error if a value is NaN, or too large for a float of `itemsize` bytes.

    `values` has a column for each row of X, and the error names the first such row.
    """
    largest = np.finfo(np.float32).max if itemsize == 4 else np.finfo(np.float64).max
    for i in range(values.shape[1]):
        for t in range(len(values)):
            if not abs(values[t, i]) <= largest:
                raise InputError(OUT_OF_RANGE, i, 8 * itemsize)
