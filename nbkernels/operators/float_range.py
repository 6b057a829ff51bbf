"""Whether a formula can be trusted to stay within the range of its float type on some rows.

Tiles do not check for overflow or underflow, so that is foreseen here, from the extreme rows.
"""

import numpy as np

from nbkernels._compile.arithmetic import add_in_any_order
from nbkernels._compile.faults import InputError
from nbkernels._compile.formula.routines import Program
from nbkernels._compile.options import jit, jitable
from nbkernels._compile.pointers import call
from nbkernels._compile.record_layout import borrowed
from nbkernels._inputs.arrays import Doubles
from nbkernels._inputs.rows import Rows

OUT_OF_RANGE = (
    "kernel: a value for row {} of X is beyond the range of float{}. Scale the columns of X."
)
# Limits for float32, with room for a product of two such numbers and a sum over the columns.
_LEAST_ENTRY, _MOST_ENTRY = 1e-12, 1e12
_LEAST_CONSTANT, _MOST_CONSTANT = 1e-20, 1e20
_MOST_VALUE = 1e30
_MOST_DOUBLE_ENTRY, _MOST_DOUBLE_VALUE = 1e150, 1e300


@jitable
def _has_extreme_constant(program: Program) -> bool:
    found = False
    for constant in program.constants:
        found |= 0 < abs(constant) < _LEAST_CONSTANT or abs(constant) > _MOST_CONSTANT
    return found


@jitable
def _has_extreme_row(program: Program, X: Rows) -> bool:
    single = program.itemsize == 4
    least = _LEAST_ENTRY if single else 0.0
    most = _MOST_ENTRY if single else _MOST_DOUBLE_ENTRY
    rows = borrowed(X)
    longest = 0
    greatest = 0.0
    for i in range(X.count):
        squares = 0.0
        for value in rows.entries(i)[1]:
            squares = add_in_any_order(squares, np.float64(value) ** 2)
        if 0 < squares < least**2 or squares > most**2:
            return True
        if squares > greatest:
            longest = i
            greatest = squares
    if X.count == 0:
        return False
    # No value of a kernel exceeds its largest on the diagonal, which is usually the longest row's.
    row, own = np.zeros(X.width), np.zeros(1)
    support = np.empty(X.width, np.int64)
    X.load(longest, row)
    found = X.support(longest, support, 0)
    call(program.value, (program.constants, row, row, X.width, support, found, own))
    return bool(abs(own[0]) > (_MOST_VALUE if single else _MOST_DOUBLE_VALUE))


@jit
def may_leave_range(program: Program, X: Rows, Y: Rows) -> bool:
    """Whether the program's values between these rows need float64, and a check."""
    if program.itemsize == 4 and _has_extreme_constant(program):
        return True
    if program.is_stationary:
        return False
    return _has_extreme_row(program, X) or _has_extreme_row(program, Y)


@jit
def refuse_out_of_range(values: Doubles, itemsize: int) -> None:
    """Refuse values, with a column for each row of X, that a float of this size cannot hold."""
    largest = np.finfo(np.float32).max if itemsize == 4 else np.finfo(np.float64).max
    for i in range(values.shape[1]):
        for t in range(len(values)):
            if not abs(values[t, i]) <= largest:
                raise InputError(OUT_OF_RANGE, i, 8 * itemsize)
