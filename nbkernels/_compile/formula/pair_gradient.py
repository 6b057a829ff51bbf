"""A formula's value on one pair of points, and its gradient in the first.

The gradient is exact, unless the formula has foreign code. It then comes from central differences
of the fourth order, at the cost of four values for each coordinate.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbkernels._compile.decorators import by_type, jitable, njit
from nbkernels._compile.faults import InputError, KernelInputError
from nbkernels._compile.formula.adjoints import is_differentiable
from nbkernels._compile.formula.gradient_code import one_pair
from nbkernels._compile.formula.routines import Formula, pair_value
from nbkernels._compile.pointers import call, keep_alive, stack_doubles
from nbkernels._compile.records import field_of
from nbkernels._compile.static import emit, request

Vector = NDArray[np.float64]

# The step of a difference, as a share of its coordinate's scale. A longer step has more truncation
# error, and a shorter one more rounding error.
RELATIVE_STEP = 1e-4
STENCIL = (-2.0, 1 / 12), (-1.0, -8 / 12), (1.0, 8 / 12), (2.0, -1 / 12)  # (Steps, weight).
_STACK_WORK = 3072  # The doubles for two points and a gradient. Any more go on the heap.


def _by_differences(formula: Formula, x: Vector, y: Vector, gradient: Vector) -> float:
    """Each step is a share of the distance in its coordinate, the only scale that is known."""
    for k in range(len(x)):
        original = x[k]
        scale = abs(original - y[k])
        if scale == 0:
            scale = min(abs(original), 1.0) if original != 0 else 1.0
        # A power of two is added to a coordinate without rounding.
        step = 2.0 ** math.ceil(
            math.log2(max(RELATIVE_STEP * scale, 4 * np.spacing(abs(original))))
        )
        for offset, weight in STENCIL:
            x[k] = original + offset * step
            gradient[k] += weight * pair_value(formula, x, y) / step
        x[k] = original
    return pair_value(formula, x, y)


@by_type
def _add_gradient(formula: Any, x: Vector, y: Vector, gradient: Vector) -> Callable[..., float]:
    """Add the gradient to `gradient`, and return the value. x may be moved, and is put back."""
    root = field_of(formula, "graph").value
    if not is_differentiable(root):
        return _by_differences
    wanted = request((one_pair, root))

    def exactly(formula: Formula, x: Vector, y: Vector, gradient: Vector) -> float:
        weight = stack_doubles(1)
        weight[0] = 1.0
        value = stack_doubles(1)
        value[0] = 0.0
        fault = call(emit(wanted)[0], (formula.constants, x, y, len(x), weight, value, gradient))
        keep_alive((formula, x, y))
        if fault:
            raise KernelInputError("x or z", fault, False)
        return value[0]

    return exactly


@jitable
def value_and_gradient(
    formula: Formula, x: NDArray[Any], y: NDArray[Any], out: NDArray[Any]
) -> float:
    """Overwrite `out` with the gradient in x, and return the value. For compiled code."""
    d = len(x)
    if d == 0 or len(y) != d or len(out) != d:
        raise InputError("x, z and out must have the same length, of at least 1")
    # Copies serve any layout and float type, and let `out` be one of the points.
    work = stack_doubles(_STACK_WORK) if 3 * d <= _STACK_WORK else np.empty(3 * d)
    for k in range(d):
        work[k] = x[k]
        work[d + k] = y[k]
        work[2 * d + k] = 0.0
    value = _add_gradient(formula, work[:d], work[d : 2 * d], work[2 * d : 3 * d])
    for k in range(d):
        out[k] = work[2 * d + k]
    return value


@njit
def value_and_gradient_from_python(formula: Formula, x: Vector, y: Vector, out: Vector) -> float:
    """`value_and_gradient`, with a way in for Python."""
    return value_and_gradient(formula, x, y, out)
