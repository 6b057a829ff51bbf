"""Kernel ridge regression on a few hundred rows: the shortcut of `fit_ridge` and `solve_ridge`.

The problem is that of `ridge.py`. With A = K + diag(lam / w) and its Cholesky factor U'U = A,

    z = inv(U') y,    e = inv(U') 1,    b = e . z / e . e,    coef = inv(U) (z - b e).

That b is the intercept, with which the coefficients sum to zero. Without one, b = 0. y and a column
of ones are put beside A, so that z and e come out of the factorisation itself.

There is no plan, no thread, and no call of BLAS. Nor is there an error: if the input is not sound,
or the residual is above tol, the shortcut declines, and the general solver takes over.

Cost: n^2 / 2 kernel values, and n^3 / 3 operations.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nbkernels import kernels, linalg, models, pairwise
from nbkernels._compile import (
    NativeOnly,
    address,
    by_type,
    call,
    is_array,
    is_integer,
    is_number,
    is_one_of,
    is_real,
    jitable,
    literal_of,
    njit,
    present,
    shortcut,
)
from nbkernels._inputs import (
    Doubles,
    as_doubles,
    as_optional_doubles,
    copied_floats,
    empty_like_floats,
    one_for_each_target,
    usable_weights,
)
from nbkernels._iteration import CONVERGED, new_report
from nbkernels.solvers.ridge_model import RidgeFit

if TYPE_CHECKING:
    from nbkernels._compile.formula.routines import CompiledKernel
    from nbkernels._compile.simd.block_routines import BlockRoutines
    from nbkernels.kernels.base import Kernel

_ROUNDING = 2e-16  # The relative error of an entry of K.
_MOST_TARGETS = 64  # With more, BLAS is better at the substitutions.
_MOST_ROWS = 999  # With more, threads or a structure in K may well be faster.


class _Solution(NamedTuple):
    """The result, and the parts from which a model is made."""

    coef: Doubles  # In the shape of y.
    intercept: Doubles  # One for each target.
    residual: float  # The largest, relative to its target.
    coef_rows: Doubles  # With a row for each target.
    U: Doubles  # Its last column, after those of the targets, is e.
    weights: Doubles
    tiles: NativeOnly | None


@jitable
def _add_product(blocks: BlockRoutines, A: Doubles, n: int, v: Doubles, out: Doubles) -> None:
    """Add A[:n, :n] @ v to `out`, reading only what `fill_upper` writes."""
    stride = A.shape[1]
    for top in range(0, n, pairwise.SQUARE):
        bottom = min(top + pairwise.SQUARE, n)
        height = bottom - top
        square = address(A) + 8 * (top * stride + top)
        v_top = address(v) + 8 * top
        out_top = address(out) + 8 * top
        call(blocks.forward, (square, stride, height, height, v_top, out_top, 0, 0))
        # The block to the right of the square stands for the one below it too.
        right = square + 8 * height, stride, height, n - bottom
        call(blocks.both, right + (v_top + 8 * height, out_top, v_top, out_top + 8 * height))


@njit(hot=False)
def _solve(
    compiled: CompiledKernel,
    X: Doubles,
    y: Doubles,
    sample_weight: Doubles | None,
    lam: float,
    fit_intercept: bool,
    tol: float,
) -> _Solution | None:
    """Solve for y, which is one target or has several as columns. Returns None to decline."""
    n = len(y)
    n_targets = y.size // max(n, 1)
    weights = usable_weights(sample_weight, len(X))
    prepared = pairwise.tile_small(compiled, X, X)
    is_sound = n == len(weights) and n > 0 and 0 < n_targets <= _MOST_TARGETS
    if prepared is None or not (is_sound and 0 <= lam < math.inf and tol < math.inf):
        return None

    # The matrix [A, y - mean(y), 1]. Centring y first keeps a large mean from costing digits.
    ones = n + n_targets
    A = np.empty(linalg.padded_shape(n, ones + 1))
    if pairwise.fill_upper(present(prepared), A):
        return None
    trace = 0.0
    total_weight = 0.0
    for i in range(n):
        trace += weights[i] * A[i, i]
        total_weight += weights[i]
        A[i, i] += lam / weights[i]
        A[i, ones] = 1.0
    intercept = np.zeros(n_targets)
    for t in range(n_targets):
        mean = 0.0
        if fit_intercept:
            for i in range(n):
                mean += weights[i] * y.flat[i * n_targets + t]
            mean /= total_weight
        for i in range(n):
            A[i, n + t] = y.flat[i * n_targets + t] - mean
        intercept[t] = mean

    U = np.empty(A.shape)
    if not linalg.factor_small(A, U, n, ones + 1):
        return None

    coef = np.empty(y.shape)
    coef_rows = np.empty((n_targets, n))
    r = np.empty(n)
    residual = 0.0
    for t in range(n_targets):
        c = coef_rows[t]
        e_dot_z = 0.0
        e_dot_e = 0.0
        for i in range(n):
            e_dot_z += U[i, ones] * U[i, n + t]
            e_dot_e += U[i, ones] * U[i, ones]
        b = e_dot_z / e_dot_e if fit_intercept else 0.0
        intercept[t] += b
        for i in range(n):
            c[i] = U[i, n + t] - b * U[i, ones]
            r[i] = b - A[i, n + t]
        linalg.substitute_backward(compiled.blocks, U, n, c)

        # Check the answer, by r = A c + b - y.
        _add_product(compiled.blocks, A, n, c, r)
        errors = 0.0
        targets = 0.0
        squared_coef = 0.0
        is_zero = True
        for i in range(n):
            errors += weights[i] * r[i] * r[i]
            targets += weights[i] * A[i, n + t] * A[i, n + t]
            squared_coef += c[i] * c[i]
            is_zero &= A[i, n + t] == 0
            coef.flat[i * n_targets + t] = c[i]
        scale = 1.0 if is_zero else math.sqrt(targets)
        relative = math.sqrt(errors) / scale
        if not (relative <= tol and scale < math.inf):
            return None
        # r was computed with the rounded K. With a huge term, such as `Linear` on timestamps, the
        # true residual may be larger by K's rounding error times |c|, so that must be small too.
        entry_error = _ROUNDING * trace / total_weight
        unseen = entry_error * math.sqrt(squared_coef * total_weight) / scale
        if not (compiled.is_stationary or unseen <= tol):
            return None
        residual = max(residual, relative)
    return _Solution(
        coef, intercept, residual, coef_rows, U, weights, NativeOnly(present(prepared))
    )


@njit(hot=False)
def _variance_parts(
    solution: _Solution, y: Doubles, fit_intercept: bool
) -> tuple[Doubles, Doubles, Doubles, Doubles]:
    """Return the `scale` for each target, `factor`, `roots` and `ones` of an exact `Variance`."""
    n_targets, n = solution.coef_rows.shape
    U = solution.U
    factor = np.zeros((n, n))
    roots = np.empty(n)
    ones = np.empty(n if fit_intercept else 0)
    for i in range(n):
        roots[i] = math.sqrt(solution.weights[i])
        for j in range(i + 1):  # S U' is the lower factor of S A S = S K S + lam I.
            factor[i, j] = roots[i] * U[j, i]
    for i in range(len(ones)):
        ones[i] = U[i, n + n_targets]

    freedom = n - 1 if fit_intercept else n
    scale = np.empty(n_targets)
    for t in range(n_targets):
        energy = 0.0
        for i in range(n):
            energy += (y.flat[i * n_targets + t] - solution.intercept[t]) * solution.coef_rows[t, i]
        scale[t] = max(energy, 0.0) / freedom if freedom else math.inf
    return scale, factor, roots, ones


def _exact_variance(wanted: Any, solution: _Solution, y: Any, fit_intercept: bool) -> Any:
    scale, factor, roots, ones = _variance_parts(solution, as_doubles(y), fit_intercept)
    return models.Variance(True, len(y), one_for_each_target(scale, y), factor, roots, ones)


@by_type
def _variance(wanted: Any, *_: Any) -> Callable[..., Any]:
    return _exact_variance if literal_of(wanted) else lambda wanted, solution, y, intercept: None


@jitable
def _solve_any(
    X: Any, y: Any, kernel: Kernel, lam: float, fit_intercept: bool, sample_weight: Any, tol: float
) -> _Solution | None:
    """`_solve`, for arguments of any plain type."""
    weights = as_optional_doubles(sample_weight)
    compiled = pairwise.compile_small(kernel)
    return _solve(
        compiled, as_doubles(X), as_doubles(y), weights, float(lam), bool(fit_intercept), float(tol)
    )


@jitable
def _as_fit(solution: _Solution, y: Any) -> RidgeFit:
    report = new_report(CONVERGED, 0, solution.residual, "cholesky")
    return RidgeFit(solution.coef, one_for_each_target(solution.intercept, y), True, report)


_TAKES = {
    "X": is_array(2),
    "y": is_array(1, 2),
    "lam": is_real,
    "tol": is_real,
    "sample_weight": is_array(1, optional=True),
    "method": is_one_of("auto", "cholesky"),
    "max_iter": is_integer,
    "parallel": is_number,
}


@shortcut(
    _MOST_ROWS,
    kernel=lambda kernel: kernels.is_formula(kernel),
    start=is_array(1, 2, optional=True),
    **_TAKES,
)
def core(
    X: Any,
    y: Any,
    kernel: Kernel,
    lam: float,
    fit_intercept: bool,
    sample_weight: Any,
    tol: float,
    max_iter: int,
    start: Any,
) -> RidgeFit | None:
    """The shortcut of `solve_ridge`. A direct solve has no use for a start."""
    if max_iter < 0 or (start is not None and (len(start) != len(y) or start.size != y.size)):
        return None
    solution = _solve_any(X, y, kernel, lam, fit_intercept, sample_weight, tol)
    return None if solution is None else _as_fit(present(solution), y)


@shortcut(
    _MOST_ROWS,
    kernel=lambda kernel: kernels.has_gradient_code(kernel),
    variance=is_one_of(True, False),
    **_TAKES,
)
def fit(
    X: Any,
    y: Any,
    kernel: Kernel,
    lam: float,
    fit_intercept: bool,
    sample_weight: Any,
    variance: bool,
    tol: float,
    max_iter: int,
) -> Any:
    """The shortcut of `fit_ridge`."""
    found = _solve_any(X, y, kernel, lam, fit_intercept, sample_weight, tol)
    if found is None or max_iter < 0:
        return None
    solution = present(found)
    result = _as_fit(solution, y)
    parts = models.RidgeParts(
        kernel,
        copied_floats(X),
        result.coef,
        result.intercept,
        float(lam),
        result.report,
        _variance(variance, solution, y, bool(fit_intercept)),
        empty_like_floats(y),
    )
    return parts.model(solution.tiles, solution.coef_rows, solution.intercept)
