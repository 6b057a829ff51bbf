"""Small steps on vectors held as the rows of an array. None wakes BLAS's threads."""

import math
from typing import Any

import numpy as np

from nbkernels._compile.options import jit, jit_sums, replaceable
from nbkernels._inputs.arrays import Doubles, Floats, Integers


@jit_sums
def dots(a: Doubles, b: Doubles) -> Doubles:
    """The inner product of each row of `a` with that row of `b`, or with its only row."""
    out = np.empty(len(a))
    for r in range(len(a)):
        other, total = b[r if len(b) > 1 else 0], 0.0
        for i in range(a.shape[1]):
            total += a[r, i] * other[i]
        out[r] = total
    return out


@jit
def combine(keep: float, a: Doubles, factor: float, b: Doubles) -> None:
    """`a = keep * a + factor * b`."""
    for r in range(len(a)):
        for i in range(a.shape[1]):
            a[r, i] = keep * a[r, i] + factor * b[r, i]


@jit
def scale_columns(a: Floats, scales: Doubles) -> None:
    """Multiply column j by `scales[j]`."""
    for r in range(len(a)):
        for j in range(a.shape[1]):
            a[r, j] *= scales[j]


@jit_sums
def project_out(a: Floats, direction: Doubles) -> None:
    """Remove from each row its part along a unit vector. A zero vector removes nothing."""
    for r in range(len(a)):
        along = 0.0
        for j in range(a.shape[1]):
            along += a[r, j] * direction[j]
        for j in range(a.shape[1]):
            a[r, j] -= along * direction[j]


@jit
def gathered(a: Doubles, columns: Integers) -> Doubles:
    """`a[:, columns]`."""
    out = np.empty((len(a), len(columns)))
    for r in range(len(a)):
        for k in range(len(columns)):
            out[r, k] = a[r, columns[k]]
    return out


@jit
def scattered(a: Doubles, columns: Integers, width: int) -> Doubles:
    """Undo `gathered`, with zeros in the other columns."""
    out = np.zeros((len(a), width))
    for r in range(len(a)):
        for k in range(len(columns)):
            out[r, columns[k]] = a[r, k]
    return out


@jit
def put(target: Doubles, places: Integers, values: Doubles) -> None:
    """`target[places] = values`, on one vector."""
    for k in range(len(places)):
        target[places[k]] = values[k]


@jit_sums
def rescale(b: Doubles, x: Doubles, scales: Doubles) -> None:
    """Make each row of b a unit vector, or leave it zero. `scales` undoes that."""
    for row in range(len(b)):
        largest, squares = 0.0, 0.0
        for value in b[row]:
            largest = max(largest, abs(value))
        for value in b[row]:
            squares += (value / largest) ** 2 if largest else 0.0
        scales[row] = largest * math.sqrt(squares)
        for i in range(b.shape[1] if largest else 0):
            b[row, i] /= scales[row]
        for i in range(b.shape[1]):
            x[row, i] = x[row, i] / scales[row] if largest else 0.0


@jit_sums
def worst_norm(r: Doubles, norms: Doubles) -> float:
    """Fill in the norm of each row, and return the largest; infinity if any is not finite."""
    worst = 0.0
    for row in range(len(r)):
        squares = 0.0
        for i in range(r.shape[1]):
            squares += r[row, i] ** 2
        norms[row] = math.sqrt(squares)
        worst = max(worst, norms[row]) if math.isfinite(squares) else math.inf
    return worst


@replaceable
def zeros_beside(a: Floats, shape: tuple[int, int]) -> Floats:
    """Zeros of the float type of `a`, and on its device."""
    return np.zeros(shape, a.dtype)


@replaceable
def in_type(a: Floats, dtype: Any) -> Floats:
    """`a`, copied only if it has another float type."""
    return np.asarray(a, dtype)
