"""The small steps of conjugate gradients and its preconditioners, for arrays on the GPU.

Each stands in for the step that it names, whenever an argument is there. Numbers that steer a
solver, and arrays that came from the host, stay on the host.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from cupyx import errstate
from cupyx.scipy.linalg import solve_triangular

from nbkernels._compile import lapack
from nbkernels._compile.options import STAND_INS
from nbkernels.cuda.arrays import Array, cupy, on_device, runs, to_host, write
from nbkernels.linalg import cg, cholesky, rpcholesky, stored, vectors, weighted, woodbury
from nbkernels.solvers import _ridge_system, _sketched, _tall_ridge


def _stands_for(step: Any, with_usual: bool = False) -> Callable[[Any], None]:
    def register(function: Callable[..., Any]) -> None:
        def choose(usual: Callable[..., Any], *args: Any) -> Any:
            arrays = (
                arg.rows if isinstance(arg, rpcholesky.Factorization) else arg for arg in args
            )
            if not any(isinstance(array, cupy.ndarray) for array in arrays):
                return usual(*args)
            return function(usual, *args) if with_usual else function(*args)

        STAND_INS[step.__wrapped__] = choose

    return register


def _column(values: Any) -> Array:
    return on_device(values)[:, None]


@_stands_for(vectors.dots)
def _dots(a: Any, b: Any) -> Any:
    return to_host((on_device(a) * on_device(b)).sum(axis=1))


@_stands_for(vectors.combine)
def _combine(keep: float, a: Array, factor: float, b: Array) -> None:
    a[...] = keep * a + factor * b


@_stands_for(vectors.scale_columns)
def _scale_columns(a: Any, scales: Any) -> None:
    write(a, on_device(a) * on_device(scales))


@_stands_for(vectors.project_out)
def _project_out(a: Any, direction: Any) -> None:
    unit = on_device(direction)
    for run in runs(*a.shape):
        rows = on_device(a[run])
        write(a[run], rows - (rows @ unit)[:, None] * unit)


@_stands_for(vectors.rescale)
def _rescale(b: Array, x: Array, scales: Any) -> None:
    largest = cupy.abs(b).max(axis=1, keepdims=True)
    norms = largest * cupy.sqrt(((b / (largest + (largest == 0))) ** 2).sum(axis=1, keepdims=True))
    write(scales, norms[:, 0])
    b /= norms + (norms == 0)
    x[...] = cupy.where(norms > 0, x / (norms + (norms == 0)), 0.0)


@_stands_for(vectors.worst_norm)
def _worst_norm(r: Array, norms: Any) -> float:
    norms[:] = np.sqrt(vectors.dots(r, r))
    return float(norms.max()) if np.isfinite(norms).all() else math.inf


_stands_for(vectors.zeros_beside)(lambda a, shape: cupy.zeros(shape, a.dtype))
_stands_for(vectors.in_type)(lambda a, dtype: a.astype(dtype, copy=False))
_stands_for(stored.stored)(lambda matrix: matrix)


@_stands_for(stored.multiply)
def _multiply(matrix: Array, transposed: bool, v: Array, parallel: bool) -> Array:
    out = cupy.zeros((len(v), matrix.shape[int(transposed)]))
    for run in runs(*matrix.shape):  # In float64, which Woodbury's subtraction needs.
        rows = matrix[run].astype(np.float64, copy=False)
        if transposed:
            out += v[:, run] @ rows
        else:
            out[:, run] = v @ rows.T
    return out


@_stands_for(cg._turn)
def _turn(p: Array, r: Array, z: Array, rho: Any, norms: Any, goal: float) -> None:
    new = np.where(norms > goal, vectors.dots(r, z), 0.0)
    beta = np.divide(new, rho, out=np.zeros(len(rho)), where=rho != 0)
    p[...], rho[:] = cupy.where(_column(new != 0), z + _column(beta) * p, 0.0), new


@_stands_for(cg._advance)
def _advance(x: Array, r: Array, p: Array, Ap: Array, lam: float, rho: Any) -> float:
    shifted = Ap + lam * p
    curvatures, squares, least = vectors.dots(p, shifted), vectors.dots(p, p), math.inf
    for row in map(int, np.flatnonzero(rho)):
        curvature = float(curvatures[row])
        least = min(least, curvature / squares[row] if math.isfinite(curvature) else 0.0)
        if 0 < curvature < math.inf:
            x[row] += float(rho[row]) / curvature * p[row]
            r[row] -= float(rho[row]) / curvature * shifted[row]
    return least


@_stands_for(lapack.subtract_product)
def _subtract_product(c: Any, a: Array, b: Array, turn_a: bool, turn_b: bool) -> None:
    write(c, on_device(c) - (a.T if turn_a else a) @ (b.T if turn_b else b))


@_stands_for(lapack.add_gram)
def _add_gram(c: Array, factor: float, a: Array) -> None:
    c += factor * (a @ a.T)


_stands_for(lapack.add_column_gram)(lambda c, a: lapack.add_gram(c, 1.0, a.T))


def _solved(lower: Any, b: Any, transposed: bool) -> Array:
    if b.size == 0:
        return on_device(b)
    upper = on_device(lower).T  # In Fortran's order, which saves a copy.
    return solve_triangular(upper, on_device(b), trans=int(not transposed), lower=False)


_stands_for(lapack.solve_from_left)(lambda lower, b: write(b, _solved(lower, b, False)))
_stands_for(lapack.solve_from_right)(lambda b, L, turned: write(b, _solved(L, b.T, not turned).T))
_stands_for(cholesky.substitute)(lambda L, v, turned: write(v, _solved(L, v.T, turned).T))


@_stands_for(lapack.factor_block)
def _factor_block(a: Array) -> bool:
    try:
        with errstate(linalg="raise"):
            a[...] = cupy.linalg.cholesky(cupy.tril(a) + cupy.tril(a, -1).T)
    except np.linalg.LinAlgError:
        return False
    return bool(cupy.isfinite(a).all() and (cupy.diag(a) > 0).all())


@_stands_for(weighted._scale)
def _scale(block: Array, scales: Any, rows: Any, columns: Any) -> None:
    block *= _column(scales[rows])
    block *= on_device(scales[columns])


_stands_for(rpcholesky._columns)(lambda rows, chosen: rows[:, chosen])


def _without_rows(usual: Callable[..., Any], *args: Any) -> Any:
    """For a step that reads no entry of the factor."""
    work = next(arg for arg in args if isinstance(arg, rpcholesky.Factorization))
    return usual(*(work._replace(rows=to_host(work.rows[:0])) if a is work else a for a in args))


_stands_for(rpcholesky._thin, True)(_without_rows)
_stands_for(rpcholesky.is_indefinite, True)(_without_rows)


@_stands_for(rpcholesky._deflate)
def _deflate(work: rpcholesky.Factorization, first: int, pivots: Any) -> float:
    new = work.rows[first : first + len(pivots)]
    squares = to_host(
        sum((new[run].astype(np.float64) ** 2).sum(axis=0) for run in runs(*new.shape))
    )
    work.remainder[:] -= squares
    work.remainder[pivots], work.pivots[first : first + len(pivots)] = 0.0, pivots
    return float(squares.sum())


def _add_to_diagonal(a: Array, shift: float) -> Array:
    a.reshape(-1)[:: len(a) + 1] += shift
    return a


_stands_for(woodbury._core)(lambda gram, shift: _add_to_diagonal(-gram.astype(np.float64), shift))


@_stands_for(_ridge_system._project_and_shift)
def _project_and_shift(a: Array, direction: Any, lam: float, jitter: float) -> None:
    u, typical = on_device(direction), float(cupy.abs(cupy.diag(a)).mean()) or 1.0
    along = a @ u
    along -= (float(along @ u) + typical) / 2 * u
    for run in runs(*a.shape):
        a[run] -= u[run, None] * along + along[run, None] * u
    _add_to_diagonal(a, lam + jitter * typical)


@_stands_for(_sketched._centre_rows)
def _centre_rows(rows: Array, ones: Array, mean: Array) -> None:
    for run in runs(*rows.shape):
        rows[run] -= ones[run, None] * mean


_stands_for(_tall_ridge._centred)(lambda sums, mean: sums[:, :-1] - sums[:, -1:] * mean)
