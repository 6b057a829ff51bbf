"""Small steps on vectors held as the rows of an array.

Each step is defined by an array expression, which is what runs on a GPU's arrays. NumPy's arrays
take the loop beside it, which makes no temporary array, wakes none of BLAS's threads, and compiles
far faster than the expression would. Solvers are written in these steps and those of `dense`, so
the same code runs wherever its vectors lie.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from nbkernels._compile import REORDER_SUMS, Function, compile_like, jitable, njit
from nbkernels._inputs import Doubles, Floats, Integers, backend_for, fetch, is_on_gpu

_BAND_ENTRIES = 1 << 24  # Bounds the temporary arrays of an expression.
_SMALL_ENTRIES = 1 << 13  # Up to this size, temporary arrays cost Python only microseconds.


def array_expression(
    for_numpy: Callable[..., Any], overwrites: int | None = None, elementwise: bool = False
) -> Callable[[Function], Function]:
    """Decorate an expression for any library's arrays, given the faster code for NumPy's.

    If any argument is on a GPU, the other arrays are copied there. The argument at the position
    `overwrites` is then copied back, if it came from this process.

    An `elementwise` expression gives the very bits of the faster code. So Python uses it for small
    arrays too, and has nothing to compile.
    """

    def decorate(expression: Function) -> Function:
        @functools.wraps(expression)
        def evaluate(*args: Any) -> Any:
            if not any(map(is_on_gpu, args)):
                if elementwise and args[overwrites or 0].size <= _SMALL_ENTRIES:
                    with np.errstate(all="ignore"):  # Like the loop, it never warns.
                        return expression(*args)
                return for_numpy(*args)
            backend = backend_for(*args)
            placed = [backend.place(arg) if isinstance(arg, np.ndarray) else arg for arg in args]
            result = expression(*placed)
            if overwrites is not None and placed[overwrites] is not args[overwrites]:
                args[overwrites][...] = backend.fetch(placed[overwrites])
            return result

        compile_like(evaluate, for_numpy)
        return cast(Function, evaluate)

    return decorate


def bands(a: Floats) -> list[slice]:
    """Cut the rows of `a` into runs that each make a temporary array of modest size."""
    height = max(_BAND_ENTRIES // max(a.shape[1], 1), 1)
    return [slice(top, top + height) for top in range(0, len(a), height)]


@njit(fastmath=REORDER_SUMS)
def _dots(a: Doubles, b: Doubles) -> Doubles:
    out = np.empty(len(a))
    for r in range(len(a)):
        other = b[r if len(b) > 1 else 0]
        total = 0.0
        for i in range(a.shape[1]):
            total += a[r, i] * other[i]
        out[r] = total
    return out


@array_expression(_dots)
def dots(a: Doubles, b: Doubles) -> Doubles:
    """The inner product of each row of `a` with that row of `b`, or with its only row.

    The result is always NumPy's array, since solvers branch on it.
    """
    return fetch(a @ b[0] if len(b) == 1 else (a * b).sum(axis=1))


@njit
def _combine(keep: float, a: Doubles, factor: float, b: Floats) -> None:
    for r in range(len(a)):
        for i in range(a.shape[1]):
            a[r, i] = keep * a[r, i] + factor * b[r, i]


@array_expression(_combine, overwrites=1, elementwise=True)
def combine(keep: float, a: Doubles, factor: float, b: Floats) -> None:
    """Overwrite `a` with `keep * a + factor * b`."""
    a[...] = keep * a + factor * b


@njit
def _add_rows(a: Doubles, factors: Doubles, b: Doubles) -> None:
    for r in range(len(a)):
        factor = factors[r]
        if factor != 0:
            for i in range(a.shape[1]):
                a[r, i] += factor * b[r, i]


@array_expression(_add_rows, overwrites=0, elementwise=True)
def add_rows(a: Doubles, factors: Doubles, b: Doubles) -> None:
    """Add `factors[r] * b[r]` to each row `a[r]`. A factor of 0 adds nothing, whatever b holds."""
    a += np.where(factors[:, None] != 0, factors[:, None] * b, 0.0)


@njit
def _scale_and_add_rows(a: Doubles, keeps: Doubles, b: Doubles) -> None:
    for r in range(len(a)):
        keep = keeps[r]
        for i in range(a.shape[1]):
            a[r, i] = keep * a[r, i] + b[r, i]


@array_expression(_scale_and_add_rows, overwrites=0, elementwise=True)
def scale_and_add_rows(a: Doubles, keeps: Doubles, b: Doubles) -> None:
    """Overwrite each row `a[r]` with `keeps[r] * a[r] + b[r]`."""
    a[...] = keeps[:, None] * a + b


@njit
def _scale_columns(a: Floats, scales: Doubles) -> None:
    for r in range(len(a)):
        for j in range(a.shape[1]):
            a[r, j] *= scales[j]


@array_expression(_scale_columns, overwrites=0, elementwise=True)
def scale_columns(a: Floats, scales: Doubles) -> None:
    """Multiply column j by `scales[j]`, in place."""
    a *= scales


@njit(fastmath=REORDER_SUMS)
def _scale_both_ways(a: Floats, row_scales: Doubles, column_scales: Doubles) -> None:
    columns_are_unscaled = True
    for scale in column_scales:
        columns_are_unscaled &= scale == 1
    for i in range(len(row_scales)):
        if columns_are_unscaled and row_scales[i] == 1:  # The usual case: there are no weights.
            continue
        for j in range(len(column_scales)):
            a[i, j] *= row_scales[i] * column_scales[j]


@array_expression(_scale_both_ways, overwrites=0)
def scale_both_ways(a: Floats, row_scales: Doubles, column_scales: Doubles) -> None:
    """Multiply entry [i, j] by `row_scales[i] * column_scales[j]`, in place."""
    a *= row_scales[:, None]
    a *= column_scales


@njit(fastmath=REORDER_SUMS)
def _project_out(a: Floats, direction: Doubles) -> None:
    for r in range(len(a)):
        along = 0.0
        for j in range(a.shape[1]):
            along += a[r, j] * direction[j]
        for j in range(a.shape[1]):
            a[r, j] -= along * direction[j]


@array_expression(_project_out, overwrites=0)
def project_out(a: Floats, direction: Doubles) -> None:
    """Remove from each row, in place, its part along a unit vector. A zero vector removes none."""
    for band in bands(a):
        a[band] -= (a[band] @ direction)[:, None] * direction


@njit
def _subtract_outer(a: Floats, u: Doubles, v: Doubles) -> None:
    for i in range(len(a)):
        for j in range(len(v)):
            a[i, j] -= u[i] * v[j]


@array_expression(_subtract_outer, overwrites=0)
def subtract_outer(a: Floats, u: Doubles, v: Doubles) -> None:
    """Subtract u v' from `a`, in place."""
    for band in bands(a):
        a[band] -= u[band, None] * v


@njit(fastmath=REORDER_SUMS)
def _update_symmetric(a: Doubles, u: Doubles, v: Doubles, shift: float) -> None:
    for i in range(len(a)):
        for j in range(i + 1):
            a[i, j] -= u[i] * v[j] + v[i] * u[j]
        a[i, i] += shift


@array_expression(_update_symmetric, overwrites=0)
def update_symmetric(a: Doubles, u: Doubles, v: Doubles, shift: float) -> None:
    """Add `shift I - u v' - v u'` to a C-ordered matrix. Only its lower triangle is then valid."""
    for band in bands(a):
        a[band] -= u[band, None] * v + v[band, None] * u
    a.reshape(-1)[:: len(a) + 1] += shift


@njit
def _negate_and_shift(a: Floats, shift: float) -> Doubles:
    out = np.zeros(a.shape)
    for i in range(len(out)):
        for j in range(i + 1):
            out[i, j] = -a[i, j]
        out[i, i] += shift
    return out


@array_expression(_negate_and_shift)
def negate_and_shift(a: Floats, shift: float) -> Doubles:
    """Return the lower triangle of `shift I - a`, in float64."""
    out = -np.tril(a).astype(np.float64)
    out.reshape(-1)[:: len(a) + 1] += shift
    return out


@njit(fastmath=REORDER_SUMS)
def _subtract_squares(totals: Doubles, a: Floats) -> float:
    removed = 0.0
    for r in range(len(a)):
        row = a[r]
        for j in range(len(row)):
            entry = np.float64(row[j])
            totals[j] -= entry * entry
            removed += entry * entry
    return removed


@array_expression(_subtract_squares, overwrites=0)
def subtract_squares(totals: Doubles, a: Floats) -> float:
    """Subtract each column's sum of squares from `totals`, in place. Returns the sum of all."""
    squares: Any = sum((a[band].astype(np.float64) ** 2).sum(axis=0) for band in bands(a))
    totals -= squares
    return float(squares.sum())


@njit(hot=False)
def _normalize_rows(b: Doubles, x: Doubles) -> Doubles:
    norms = np.zeros(len(b))
    for r in range(len(b)):
        largest = 0.0
        for value in b[r]:
            largest = max(largest, abs(value))
        if largest == 0:
            for i in range(x.shape[1]):
                x[r, i] = 0.0
            continue
        squares = 0.0
        for value in b[r]:
            ratio = value / largest
            squares += ratio * ratio
        norms[r] = largest * math.sqrt(squares)
        for i in range(b.shape[1]):
            b[r, i] /= norms[r]
            x[r, i] /= norms[r]
    return norms


@array_expression(_normalize_rows)
def normalize_rows(b: Doubles, x: Doubles) -> Doubles:
    """Divide each row of b, and that of x, by the norm of b's. Returns the norms.

    Where b's row is zero, x's becomes zero. No norm overflows on the way. Both arrays are changed
    in place, and must lie in the same memory.
    """
    largest = np.abs(b).max(axis=1, keepdims=True)
    is_zero = largest == 0
    norms = largest * np.sqrt(((b / (largest + is_zero)) ** 2).sum(axis=1, keepdims=True))
    b /= norms + is_zero
    x[...] = np.where(is_zero, 0.0, x / (norms + is_zero))
    return fetch(norms[:, 0])


@njit
def _gathered(a: Floats, columns: Integers) -> Floats:
    out = np.empty((len(a), len(columns)), a.dtype)
    for r in range(len(a)):
        for k in range(len(columns)):
            out[r, k] = a[r, columns[k]]
    return out


@array_expression(_gathered)
def gathered(a: Floats, columns: Integers) -> Floats:
    """Return `a[:, columns]`."""
    return a[:, columns]


@jitable
def _zeros_beside(a: Floats, shape: tuple[int, int]) -> Floats:
    return np.zeros(shape, a.dtype)


@array_expression(_zeros_beside)
def zeros_beside(a: Floats, shape: tuple[int, int]) -> Floats:
    """Return zeros of this shape, of the float type of `a` and in the same memory."""
    return np.zeros_like(a, shape=shape, order="C")


@jitable
def _in_type(a: Floats, dtype: Any) -> Floats:
    return np.asarray(a, dtype)


@array_expression(_in_type)
def in_type(a: Floats, dtype: Any) -> Floats:
    """Return `a` in this float type. It is copied only if it has another."""
    return a.astype(dtype, copy=False)


@jitable(cache=True)
def worst_norm(r: Doubles, norms: Doubles) -> float:
    """Write the norm of each row to `norms`. Returns the largest, or infinity if any is NaN."""
    squares = dots(r, r)
    worst = 0.0
    for row in range(len(squares)):
        norms[row] = math.sqrt(squares[row])
        worst = max(worst, float(norms[row])) if math.isfinite(squares[row]) else math.inf
    return worst


# These two serve only arrays in this process.


@njit
def scattered(a: Doubles, columns: Integers, width: int) -> Doubles:
    """Undo `gathered`: return rows of this width, with zeros in the other columns."""
    out = np.zeros((len(a), width))
    for r in range(len(a)):
        for k in range(len(columns)):
            out[r, columns[k]] = a[r, k]
    return out


@njit
def put(target: Doubles, places: Integers, values: Doubles) -> None:
    """`target[places] = values`, on one vector. Numba would compile that for seconds."""
    for k in range(len(places)):
        target[places[k]] = values[k]
