"""The distance that a kernel induces: that between the points' images in its feature space."""

import math
from typing import Any

from nbkernels._compile.options import jit, jitable
from nbkernels._inputs.arrays import Doubles, Floats
from nbkernels._inputs.rows import as_rows, is_same
from nbkernels.kernels.base import Kernel
from nbkernels.operators._blocks import program_for
from nbkernels.operators.gram import diagonal, gram


@jit
def _to_distances(values: Floats, left: Doubles, right: Doubles, symmetric: bool) -> None:
    for i in range(len(values)):
        for j in range(values.shape[1]):
            values[i, j] = math.sqrt(max(left[i] + right[j] - 2.0 * values[i, j], 0.0))
        if symmetric:
            values[i, i] = 0.0


@jitable
def kernel_distances(kernel: Kernel, X: Any, Y: Any = None, *, parallel: bool = True) -> Floats:
    """The matrix of sqrt(k(x, x) + k(y, y) - 2 k(x, y)), for X against Y or against itself.

    Being a root of a difference, a distance near 0 keeps only half of the float type's digits.
    """
    left = as_rows(X, "X")
    right = left if Y is None else as_rows(Y, "Y")
    values = gram(kernel, X, Y, parallel=parallel)
    norms = diagonal(program_for(kernel, left, values.dtype), left, "X")
    other_norms = (
        norms if Y is None else diagonal(program_for(kernel, right, values.dtype), right, "Y")
    )
    _to_distances(values, norms, other_norms, Y is None or is_same(X, Y))
    return values
