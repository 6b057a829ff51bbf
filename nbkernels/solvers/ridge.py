"""Exact kernel ridge regression.

Minimise  sum_i w_i (y_i - f(x_i) - b)^2 / 2 + lam |f|^2 / 2,  where f = sum_i coef_i k(., x_i).

With the Gram matrix K, no weights and no intercept b, that is (K + lam I) coef = y. In general, let
S = diag(sqrt(w)). An intercept makes the coefficients sum to zero, so let P project out the
direction of sqrt(w); without one, P = I. Then coef = S u, where

    (P S K S P + lam I) u = P S y,

and b is the weighted mean of y - K coef. Call that matrix A + lam I.

Method: conjugate gradients (`linalg.cg`), in which each iteration takes n^2 / 2 kernel values. It
has one of three preconditioners, and `preconditioning.py` chooses between the last two.

- `_by_cholesky`, for few rows, many targets or a tiny lam: the exact inverse. It takes n^3 / 3
  operations and 8 n^2 bytes.
- `_by_low_rank`, for a smooth kernel: the inverse of a low-rank approximation of A. For the rank k,
  it takes n k^2 operations and 4 n k or 8 n k bytes.
- `_by_sparse_inverse`, for a rough or narrow kernel: a factor that joins each row to a few of its
  neighbours (`vecchia.py`). Its time and memory are about linear in n.

Stop: when the residual of that system, computed afresh in float64, is at most tol |P S y|.

Below a thousand rows, `small_ridge.py` solves the same problem directly, with no set-up.

Otherwise `fit_ridge` first looks for two special cases.

- A K with a *structure*, such as Toeplitz on evenly spaced rows, goes to that structure's faster
  solver (`_ridge_structure`). Rows that are even but for float32's rounding are first made so.
- A *trend* is a term of the kernel, such as `Linear` on Unix times, so large that its rounding
  error would hide the other terms. It is kept out of K, and its weights are found by block
  elimination (`_ridge_trends`).

With *gradients*, each derivative is one more equation. See `gradient_ridge.py`.

Vectors are the rows of an array, one for each target. `combine(a, u, b, v)` sets u = a u + b v.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nbkernels import kernels, linalg, models, pairwise, solvers, structured
from nbkernels._compile import (
    IndefiniteError,
    InputError,
    by_type,
    entry_point,
    is_a,
    jitable,
    njit,
    writable,
)
from nbkernels._inputs import (
    Access,
    Backend,
    DenseRows,
    Doubles,
    Floats,
    Rows,
    as_rows,
    as_start,
    as_targets,
    backend_for,
    budget_bytes,
    check_integer,
    check_nonnegative,
    fetch,
    fits_table,
    require_budget,
    sample_weights,
    stacked,
    unchecked_shape,
)
from nbkernels._iteration import (
    NO_RESULT,
    RUNNING,
    STALLED,
    Control,
    Monitor,
    Progress,
    Report,
    Result,
    new_control,
    new_report,
    new_result,
    warn_unless_converged,
)
from nbkernels.linalg import cholesky
from nbkernels.linalg.cg import conjugate_gradients
from nbkernels.linalg.matrix import KERNEL_MATRIX
from nbkernels.linalg.operator import GramOperator, Operator, with_entries
from nbkernels.linalg.refinement import Structured, refine
from nbkernels.linalg.vectors import combine, dots, project_out, scale_columns, update_symmetric
from nbkernels.linalg.weighted import WeightedGram, multiply_scaled
from nbkernels.solvers import small_ridge
from nbkernels.solvers.ridge_model import RidgeFit, failed_ridge_fit, ridge_fit, ridge_model

if TYPE_CHECKING:
    from nbkernels.kernels.base import Kernel, Precomputed
    from nbkernels.models.linear import LinearRegressor
    from nbkernels.models.ridge import RidgeModel
    from nbkernels.pairwise.dense_tiles import DenseTiledGram
    from nbkernels.pairwise.metric import Metric

_AUTO, _CHOLESKY, _CG = range(3)  # Codes for `method`, since compiled code is slow with strings.
_GENERAL_METHODS = "auto", "cholesky", "cg"

_ROWS_PER_TARGET = 200  # With more targets than this allows, one factorisation beats iterating.
_TINY_LAM = 1e-9  # Where lam / trace is below this, CG may need thousands of iterations.
_FLOAT32_LAM = 1e-7  # Where lam / trace is below this, a float32 preconditioner is too coarse.
_FLOAT32_RANGE = 1e15  # With a trace and a lam within this factor of 1, their squares fit float32.
_FLOAT32_ERROR = 0.05  # The norm of the error that float32 adds to K may be this share of lam.
# The jitter is a share of a typical eigenvalue. It starts at float64's rounding error and grows by
# a factor, up to the distance from definite that a matrix made in float32 may have.
_FIRST_JITTER = 1e-15
_JITTER_GROWTH = 100
_MOST_JITTER = 1e-3
_INDEFINITE = (
    1e-4  # Curvature below minus this share of the largest diagonal entry is not rounding.
)
_DIGITS = 6.0  # A preconditioner is sized for the default tolerance.
_LEAST_SPARSE_ROWS = 2000  # With fewer, a low-rank factor is cheap at any rank.


class RidgeProblem(NamedTuple):
    """What is to be fitted, checked."""

    targets: Floats  # y, as one vector or as columns.
    weights: Doubles
    lam: float
    fit_intercept: bool
    start: Doubles  # A first guess of coef, with a row for each target; or no rows.


# The linear system


@njit(hot=False)
def _overwrite(field: Doubles, row: Doubles) -> None:
    """Copy a row to a record's array, which compiled code otherwise sees as read-only."""
    target = writable(field)
    for j in range(row.shape[1]):
        target[0, j] = row[0, j]


@dataclass(frozen=True, eq=False)
class RidgeMatrix(Operator):
    """A = P S K S P, where S = diag(scales), and P removes the part along `direction`."""

    size: int
    K: Operator
    scales: Doubles
    direction: Doubles
    # S K S times the direction, as one row, from which the intercept follows. It is NaN until the
    # first exact product, which gets it for a tenth of what a product of its own would cost.
    image: Doubles

    def has_fast_product(self) -> bool:
        return self.K.has_fast_product()

    def multiply(self, vectors: Doubles, exact: bool) -> Doubles:
        projected = vectors.copy()
        project_out(projected, self.direction)
        if exact and math.isnan(self.image[0, 0]):
            both = np.concatenate((projected, self.direction.reshape(1, self.size)))
            product = multiply_scaled(self.K, self.scales, both, exact)
            _overwrite(self.image, fetch(product[-1:]))
            product = product[:-1]
        else:
            product = multiply_scaled(self.K, self.scales, projected, exact)
        project_out(product, self.direction)
        return product


class _System(NamedTuple):
    """(A + lam I) u = b, with a row of b and of u for each target. CG overwrites both."""

    SKS: WeightedGram
    A: RidgeMatrix
    lam: float
    direction: Doubles  # What P projects out.
    b: Doubles
    u: Doubles  # The first guess.


@jitable
def _right_hand_side(y: Doubles, scales: Doubles, n_with_intercept: int) -> tuple[Doubles, Doubles]:
    """Return P S y, and the unit vector that P projects out, or zeros. Overwrites y with S y.

    The intercept enters the first `n_with_intercept` equations.
    """
    direction = scales.copy()
    for i in range(n_with_intercept, len(direction)):
        direction[i] = 0.0
    as_row = direction.reshape(1, len(direction))
    direction = direction * (1 / math.sqrt(dots(as_row, as_row)[0]) if n_with_intercept else 0.0)
    scale_columns(y, scales)
    b = y.copy()
    project_out(b, direction)
    project_out(b, direction)  # Again, since the mean of y may dwarf the rest.
    return b, direction


@jitable
def _first_guess(start: Doubles, scales: Doubles, direction: Doubles, n_targets: int) -> Doubles:
    """Return the u that stands for the coefficients `start`; or zeros, if that has no rows."""
    if len(start) == 0:
        return np.zeros((n_targets, len(scales)))
    u = start / np.where(scales > 0, scales, math.inf)
    project_out(u, direction)
    return u


@jitable
def _coefficients(
    image: Doubles, scales: Doubles, direction: Doubles, scaled_y: Doubles, u: Doubles
) -> tuple[Doubles, Doubles]:
    """Turn the system's solution u into coef and the intercepts. Overwrites u.

    `image` is that of `RidgeMatrix`.
    """
    unit = direction.reshape(1, -1)
    norm_of_scales = dots(scales.reshape(1, -1), unit)[0]
    intercept = np.zeros(len(u))
    if norm_of_scales > 0:  # There is an intercept: the weighted mean of y - K coef.
        project_out(u, direction)
        intercept = (dots(scaled_y, unit) - dots(u, image)) / norm_of_scales
    scale_columns(u, scales)
    return u, intercept


# The three preconditioners


@jitable
def _cholesky_inverse(
    SKS: WeightedGram, direction: Doubles, lam: float, control: Control
) -> tuple[cholesky.CholeskyInverse, int]:
    """Return inv(A + lam I); and `RUNNING`, or the code with which the user interrupted it.

    If rounding makes the matrix indefinite, its diagonal is raised by a *jitter*, and CG makes up
    the difference.
    """
    n = SKS.size
    unit = direction.reshape(1, n)
    typical = dots(np.abs(SKS.diagonal()).reshape(1, n), np.ones((1, n)))[0] / n
    if typical == 0:
        typical = 1.0
    jitter = 0.0
    while jitter < _MOST_JITTER:
        # With d = direction and v = S K S d, P S K S P = S K S - d v' - v d' + (d . v) d d'. That
        # sends d to 0, so `typical` d d' is added, which lets lam be 0. Both terms in d d' are
        # folded into v, and `update_symmetric` then subtracts d v' + v d' and shifts the diagonal.
        matrix = SKS.dense()
        v = dots(matrix, unit).reshape(1, n)
        combine(1.0, v, -(dots(v, unit)[0] + typical) / 2, unit)
        update_symmetric(matrix, direction, v[0], lam + jitter * typical)
        stop = cholesky.factor(matrix, control)
        if stop != STALLED:
            return cholesky.CholeskyInverse(n, matrix), stop
        matrix = matrix[:0].copy()  # Frees it, so that there are never two.
        jitter = max(_JITTER_GROWTH * jitter, _FIRST_JITTER * math.sqrt(n))
    raise IndefiniteError(KERNEL_MATRIX)


@jitable(cache=True)
def _by_cholesky(system: _System, control: Control) -> Result:
    """Solve by CG with the exact inverse, so that its first guess is usually the answer."""
    inverse, stop = _cholesky_inverse(system.SKS, system.direction, system.lam, control)
    if stop != RUNNING:
        return new_result(np.zeros(system.b.shape), stop, 0, 1.0)
    u = inverse.multiply(system.b, True)
    return conjugate_gradients(system.A, inverse, system.lam, system.b, u, control)


@jitable(cache=True)
def _by_low_rank(
    system: _System, dtype: Any, stored_bytes: float, may_be_sparse: bool, control: Control
) -> tuple[Result, int]:
    """Solve by CG with inv(P F' F P + lam I), where F is a pivoted Cholesky factor of S K S.

    Returns the result and 0. If a sparse inverse factor would be faster, it solves nothing, and
    returns the number of pivots that such a factor should have.
    """
    SKS = system.SKS
    lam = system.lam
    itemsize = np.empty(0, dtype).itemsize
    most = solvers.most_rank(SKS.size, len(system.b), itemsize, stored_bytes, control.budget)
    F, shift, pivots = solvers.cheapest_factor(
        SKS, lam, _DIGITS, most, dtype, may_be_sparse, control
    )
    if pivots:
        return new_result(system.u, RUNNING, 0, 1.0), pivots
    project_out(F, system.direction)
    M = linalg.woodbury_inverse(F, shift, control.parallel)
    return conjugate_gradients(system.A, M, lam, system.b, system.u, control), 0


@jitable(late_returns=NO_RESULT)
def _by_sparse_inverse(
    system: _System, tiles: DenseTiledGram, metric: Metric, X: DenseRows, m: int, control: Control
) -> Result:
    """Solve by CG with a sparse inverse Cholesky factor of S K S + lam I, of m pivots a row."""
    covariance = solvers.Covariance(tiles, system.SKS.scales, system.SKS.diagonal() + system.lam)
    U = solvers.vecchia_factor(covariance, metric, X, m, control)
    M = solvers.vecchia_inverse(U, system.direction)
    return conjugate_gradients(system.A, M, system.lam, system.b, system.u, control)


def _with_neighbours(
    K: Any,
    kernel: Kernel,
    X: DenseRows,
    system: _System,
    dtype: Any,
    stored_bytes: float,
    control: Control,
) -> Result:
    may_be_sparse = K.size > _LEAST_SPARSE_ROWS
    result, m = _by_low_rank(system, dtype, stored_bytes, may_be_sparse, control)
    if m == 0:
        return result
    metric = pairwise.ranking_metric(kernel, X, np.float64)
    return _by_sparse_inverse(system, K.exact, metric, X, m, control)


def _without_neighbours(
    K: GramOperator,
    kernel: Any,
    X: Any,
    system: _System,
    dtype: Any,
    stored_bytes: float,
    control: Control,
) -> Result:
    return _by_low_rank(system, dtype, stored_bytes, False, control)[0]


@by_type
def _iterate(K: Any, kernel: Any, X: Any, *_: Any) -> Callable[..., Result]:
    """Solve by CG. Only a kernel's own tiles, on dense rows, can be searched for neighbours."""
    is_searchable = is_a(K, pairwise.KernelGram) and is_a(X, DenseRows)
    return _with_neighbours if is_searchable else _without_neighbours


# The solver


@jitable(cache=True)
def _system(K: GramOperator, y: Doubles, problem: RidgeProblem) -> _System:
    """Set up the system for the rows of y. Overwrites y with S y."""
    n = K.size
    scales = np.sqrt(problem.weights)
    b, direction = _right_hand_side(y, scales, K.n_with_intercept() if problem.fit_intercept else 0)
    image = np.full((1, n), math.nan if problem.fit_intercept else 0.0)
    return _System(
        SKS=WeightedGram(n, K, scales),
        A=RidgeMatrix(n, K, K.resident(scales), K.resident(direction), image),
        lam=problem.lam,
        direction=direction,
        b=K.resident(b),
        u=K.resident(_first_guess(problem.start, scales, direction, len(y))),
    )


@jitable(cache=True)
def _finish(
    system: _System, scaled_y: Doubles, result: Result, is_direct: bool
) -> tuple[Doubles, Doubles, Report]:
    """Return coef and the intercepts, with a row for each target, and the report."""
    SKS = system.SKS
    if result.curvature < 0 and result.curvature < -_INDEFINITE * SKS.diagonal().max():
        raise IndefiniteError(KERNEL_MATRIX)
    u = fetch(result.x)
    image = system.A.image
    if math.isnan(image[0, 0]):  # CG took no product.
        image = SKS.multiply(system.direction.reshape(1, SKS.size), True)
    coef, intercept = _coefficients(image, SKS.scales, system.direction, scaled_y, u)
    method = "cholesky" if is_direct else SKS.gram.method_name()
    return coef, intercept, new_report(result.stop, result.iterations, result.residual, method)


@jitable(cache=True)
def _choose(
    K: GramOperator, scales: Doubles, targets: int, lam: float, method: int, budget: float
) -> tuple[bool, float]:
    """Return whether to use Cholesky; and the error that a float32 entry of K may have, or 0."""
    n = K.size
    trace = WeightedGram(n, K, scales).trace()
    if not trace < 1e300:
        raise InputError("The weighted kernel matrix overflows: scale down X or sample_weight.")
    dense_bytes = 8.0 * n * n
    if method == _CHOLESKY:
        require_budget(dense_bytes, budget, 'method="cholesky"')
    is_faster = (
        n <= cholesky.FAST_UP_TO or n <= _ROWS_PER_TARGET * targets or lam < _TINY_LAM * trace
    )
    if method == _CHOLESKY or (method == _AUTO and is_faster and dense_bytes <= budget):
        return True, 0.0

    is_in_range = 1 / _FLOAT32_RANGE < trace < _FLOAT32_RANGE and lam < _FLOAT32_RANGE
    if not (is_in_range and lam >= _FLOAT32_LAM * trace):
        return False, 0.0
    # The norm of a matrix of random errors is about twice that of one of its rows.
    return False, _FLOAT32_ERROR * lam / (2 * scales.max() ** 2 * math.sqrt(n))


def _general_ridge(
    K: GramOperator,
    kernel: Kernel | Precomputed,
    X: Any,
    problem: RidgeProblem,
    method: int,
    store: bool | None,
    control: Control,
) -> RidgeFit:
    """Settle the method, the precision and the storage of K, and solve."""
    y = stacked(problem.targets)
    scales = np.sqrt(problem.weights)
    if store is not None and method == _AUTO:  # `store` is an option of CG.
        method = _CG
    K = with_entries(K)
    is_direct, most_error = _choose(K, scales, len(y), problem.lam, method, control.budget)
    K = pairwise.with_float32(K, kernel, X, most_error)
    must_store = not is_direct and bool(store)
    may_store = not is_direct and store is None
    K, stored_bytes = pairwise.with_storage(K, kernel, must_store, may_store, control.budget)
    system = _system(K, y, problem)
    if is_direct:
        result = _by_cholesky(system, control)
    elif most_error > 0 and K.has_float32_entries():
        result = _iterate(K, kernel, X, system, np.float32, stored_bytes, control)
    else:
        result = _iterate(K, kernel, X, system, np.float64, stored_bytes, control)
    coef, intercept, report = _finish(system, y, result, is_direct)
    return ridge_fit(coef, intercept, problem.targets, report)


@jitable(cache=True)
def _solve_structured(
    K: Structured,
    y: Doubles,
    start: Doubles,
    scales: Doubles,
    lam: float,
    fit_intercept: bool,
    control: Control,
) -> tuple[Doubles, Doubles, Report]:
    """As `_general_ridge`, by the matrix's own solver in place of CG."""
    b, direction = _right_hand_side(y, scales, K.size if fit_intercept else 0)
    u = _first_guess(start, scales, direction, len(y))
    result = refine(K, scales, direction, lam, b, u, control)
    unit = direction.reshape(1, K.size)
    image = multiply_scaled(K, scales, unit, True) if fit_intercept else unit
    coef, intercept = _coefficients(image, scales, direction, y, result.x)
    report = new_report(result.stop, result.iterations, result.residual, K.method_name())
    return coef, intercept, report


def _structured_ridge(
    K: Structured,
    kernel: Precomputed,
    X: Any,
    problem: RidgeProblem,
    method: int,
    store: bool | None,
    control: Control,
) -> RidgeFit:
    if method != _AUTO or store is not None:
        raise InputError("X is a structured operator, with its own solver: drop method and store")
    y = stacked(problem.targets)
    scales = np.sqrt(problem.weights)
    coef, intercept, report = _solve_structured(
        K, y, problem.start, scales, problem.lam, problem.fit_intercept, control
    )
    return ridge_fit(coef, intercept, problem.targets, report)


@by_type
def ridge(K: Any, *_: Any) -> Callable[..., RidgeFit]:
    """Fit ridge regression on the Gram operator K. The arguments are those of `_general_ridge`."""
    return _structured_ridge if is_a(K, Structured) else _general_ridge


# What users call


@jitable(cache=True)
def method_code(method: str) -> int:
    if method == "auto":
        return _AUTO
    if method == "cholesky":
        return _CHOLESKY
    if method == "cg":
        return _CG
    template = 'method must be "auto", "cholesky" or "cg", not {!r}'
    raise InputError(template, method)


def _checked_rows(X: Any) -> tuple[Rows, int]:
    rows = as_rows(X, "X")
    return rows, rows.count


@by_type
def _rows_or_operator(X: Any) -> Callable[..., tuple[Any, int]]:
    """Return X as checked rows, unless it is an operator; and its number of rows."""
    return (lambda X: (X, X.size)) if is_a(X, Operator) else _checked_rows


@jitable
def _checked_problem(
    count: int, y: Any, sample_weight: Any, lam: float, fit_intercept: bool, start: Any
) -> RidgeProblem:
    targets = as_targets(y, count)
    return RidgeProblem(
        targets=targets,
        weights=sample_weights(sample_weight, count),
        lam=check_nonnegative(lam, "lam"),
        fit_intercept=bool(fit_intercept),
        start=as_start(start, count, targets),
    )


def _failed(reason: str, X: Any, y: Floats) -> RidgeFit:
    return failed_ridge_fit(reason, unchecked_shape(X)[0], y)


@entry_point(_failed, small_ridge.core, is_compilable=True)
def solve_ridge(
    X: Any,
    y: Any,
    kernel: Kernel | Precomputed,
    lam: float,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    tol: float = 1e-6,
    max_iter: int = 1000,
    method: str = "auto",
    store: bool | None = None,
    memory_budget: float | None = None,
    parallel: bool = True,
    start: Any = None,
) -> RidgeFit:
    """Solve kernel ridge regression, from Python or from compiled code. It does not warn.

    Args:
        X: The rows: an array, or `sparse_rows`. With `Precomputed()`, their Gram matrix or an
            operator.
        y: A target for each row, or several as columns.
        kernel: Any kernel, or `Precomputed()`.
        lam: The penalty, as in `(K + lam I) coef = y`.
        fit_intercept: Whether to fit an unpenalised constant.
        sample_weight: A weight, not negative, for each row.
        tol: The relative residual to reach.
        max_iter: The most iterations of conjugate gradients.
        method: "cholesky", "cg", or "auto" to choose by size, lam and memory.
        store: Whether "cg" keeps the Gram matrix in memory. By default, where that is faster.
        memory_budget: Bytes for the solver's matrices. By default, half of the memory.
        parallel: Whether to use Numba's threads.
        start: Coefficients for conjugate gradients to start from, in the shape of y.

    Returns:
        A named tuple of `coef` and `intercept`, which have the columns of y, `converged`, and a
        `report`.
    """
    rows, count = _rows_or_operator(X)
    problem = _checked_problem(count, y, sample_weight, lam, fit_intercept, start)
    control = new_control(
        tol=check_nonnegative(tol, "tol"),
        max_iter=check_integer(max_iter, "max_iter", 0),
        budget=budget_bytes(memory_budget),
        parallel=parallel,
    )
    code = method_code(method)
    K = pairwise.as_gram(kernel, rows, control.parallel)
    return ridge(K, kernel, rows, problem, code, store, control)


def fit_without_trends(
    backend: Backend,
    kernel: Kernel | Precomputed,
    X: Any,
    problem: RidgeProblem,
    method: str,
    store: bool | None,
    control: Control,
) -> RidgeFit:
    """Fit checked rows through a structure, if one is named or is faster; otherwise by `ridge`."""
    attempt = None
    if store is None and method not in ("general", "cholesky", "cg"):
        attempt = solvers.find_structure(kernel, X, problem.weights, method, control)
    fits = []
    if attempt is not None:
        # A matrix that is fast only to multiply, as by the Gauss transform, must not be factored.
        code = _AUTO if isinstance(attempt.operator, Structured) else _CG
        fit = ridge(attempt.operator, kernels.Precomputed(), None, problem, code, None, control)
        fit = attempt.checked(fit, problem, control.tol)
        if method != "auto" or not attempt.should_redo(fit):
            return fit
        fits.append(fit)
        del attempt  # The general solver may need its memory.

    K, budget = backend.gram_operator(
        kernel, X, control.budget, parallel=control.parallel, access=Access.RESIDENT, store=store
    )
    code = method_code(method) if method in _GENERAL_METHODS else _AUTO
    fits.append(ridge(K, kernel, X, problem, code, store, control.within(budget)))
    return min(fits, key=lambda fit: fit.report.residual)


def fit_with_trends(
    trends: solvers.Trends, X: Rows, problem: RidgeProblem, control: Control
) -> tuple[RidgeFit, tuple[LinearRegressor, ...]]:
    """Fit a kernel that has trends. Returns the fit, and each trend as a linear model.

    The rest of the kernel is fitted to y and to an orthonormal basis of the trends' features, as
    extra targets. A small system in the trends' weights then says how to combine those fits.
    """
    basis = trends.basis(X, problem.weights, problem.fit_intercept, control.parallel)
    extended = problem._replace(targets=basis.beside(problem.targets), start=problem.start[:0])
    finer = control.until(basis.tolerance(control.tol), control.max_iter)
    if trends.rest is None:
        zeros = structured.Diagonal(np.zeros(X.count))
        rest = ridge(zeros, kernels.Precomputed(), None, extended, _AUTO, None, finer)
    else:
        rest = fit_without_trends(backend_for(X), trends.rest, X, extended, "auto", None, finer)
    return basis.eliminate(rest, rest.coef, problem.targets, problem.lam)


def _padded(model: Any, count: int) -> Doubles | None:
    """An earlier model's coefficients, with zeros for the rows that it did not have."""
    if model is None:
        return None
    if not isinstance(model, models.RidgeModel):
        raise TypeError(f"start must be a model from fit_ridge, not {type(model).__name__}")
    if model.gradient_coef is not None:
        raise InputError("start must not be a model of gradients")
    if len(model.coef) > count:
        raise InputError(f"start was fitted on {len(model.coef)} rows, and X has only {count}")
    coef = np.zeros((count, *model.coef.shape[1:]))
    coef[: len(model.coef)] = model.coef
    return coef


def _likeliest_scale(problem: RidgeProblem, fit: RidgeFit) -> Any:
    """For each target, the variance of the Gaussian process that makes y most likely.

    That is y' inv(K + lam / w) y over the degrees of freedom.
    """
    y = problem.targets.astype(np.float64)
    energy = ((y - fit.intercept) * fit.coef).sum(axis=0)
    freedom = np.count_nonzero(problem.weights) - (1 if problem.fit_intercept else 0)
    scale = np.maximum(energy, 0) / freedom if freedom else np.full_like(energy, np.inf)
    return scale if y.ndim > 1 else float(scale)


def _failed_model(reason: str, X: Any, y: Any, kernel: Any, variance: bool | int) -> RidgeModel:
    y = np.empty(0) if y is None else y
    return models.failed_ridge_model(reason, X, y, kernel, has_variance=bool(variance))


@entry_point(_failed_model, small_ridge.fit)
@fits_table
def fit_ridge(
    X: Any,
    y: Any,
    kernel: Kernel | Precomputed,
    *,
    lam: float,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    gradients: Any = None,
    variance: bool | int = False,
    tol: float = 1e-6,
    max_iter: int = 1000,
    method: str = "auto",
    start: RidgeModel | None = None,
    store: bool | None = None,
    memory_budget: float | None = None,
    parallel: bool = True,
    progress: bool | None = None,
    callback: Callable[[Progress], object] | None = None,
    time_limit: float | None = None,
    device: str = "cpu",
) -> RidgeModel:
    """Fit exact kernel ridge regression. It warns if the solver stops short of `tol`.

    Args:
        X: The rows: dense, sparse, a frame or Dask's. With `Precomputed()`, their Gram matrix or an
            operator.
        y: A target for each row, or several as columns. With `gradients`, it may be None.
        kernel: Any kernel, or `Precomputed()`.
        lam: The penalty, as in `(K + lam I) coef = y`. It is scikit-learn's `alpha`.
        fit_intercept: Whether to fit an unpenalised constant.
        sample_weight: A weight, not negative, for each row.
        gradients: The function's gradient at each row, in the shape of X, to be fitted too. Each
            derivative counts as one more target. The kernel must be twice differentiable.
        variance: Whether to prepare for error bars. They are exact if that fits the budget, and
            otherwise upper bounds. A number asks for bounds of that rank.
        tol: The relative residual to reach.
        max_iter: The most iterations of conjugate gradients; with `gradients`, d + 1 times this.
        method: "cholesky", "cg", a structure as in `structured_operator`, or "auto" to choose by
            structure, size, lam and memory.
        start: A model for conjugate gradients to start from, fitted on the same rows or on the
            first of them.
        store: Whether "cg" keeps the Gram matrix in memory. By default, where that is faster.
        memory_budget: Bytes for the solver's matrices. By default, half of the machine's memory
            or of its container's limit.
        parallel: Whether to use Numba's threads.
        progress: Whether to draw a progress bar. By default, at a terminal once two seconds have
            passed.
        callback: Receives a `Progress` after each step, and stops the fit by returning True.
        time_limit: Seconds after which the fit stops, at the end of the step under way.
        device: "cpu" or "cuda". An X that is on a GPU implies "cuda".

    Returns:
        A `RidgeModel`. Its `report` says which method ran, and whether that converged.
    """
    backend = backend_for(X, device=device)
    is_named_structure = not (isinstance(method, str) and method in _GENERAL_METHODS)
    backend.check_options(
        store=store,
        structure=is_named_structure,
        variance=variance,
        gradients=gradients is not None,
    )
    has_values = y is not None
    if gradients is not None:
        solvers.refuse_beside_gradients(kernel, variance, start, store)
        gradients = solvers.checked_gradients(gradients, X)
        y = y if has_values else np.zeros(len(gradients))
    elif not has_values:
        raise InputError("y is None, which it may be only beside gradients")
    X, y, sample_weight = backend.training_data(X, y, sample_weight)
    X, count = _rows_or_operator(X)
    problem = _checked_problem(count, y, sample_weight, lam, fit_intercept, _padded(start, count))
    if is_named_structure:
        solvers.check_structure_name(method, kernel, X, store)
    rank = 0
    if variance:
        kernels.as_kernel(kernel, "kernel, with variance,")
        rank = models.variance_rank(count, variance, budget_bytes(memory_budget))

    with Monitor(progress, callback, time_limit) as monitor:
        control = new_control(
            tol=check_nonnegative(tol, "tol"),
            max_iter=check_integer(max_iter, "max_iter", 0),
            budget=backend.budget(memory_budget),
            parallel=parallel,
            monitor=monitor,
        )
        if gradients is not None:
            model = solvers.fit_gradients(
                X, gradients, kernel, has_values, problem, method, control
            )
            warn_unless_converged(model.report, tol)
            return model
        method = backend.resolve_method(method)
        if store is None and method in ("auto", "toeplitz"):
            X = solvers.snapped_to_grid(kernel, X, method)
        trends = None
        if store is None and method == "auto" and not variance:
            trends = solvers.large_trends(kernel, X, problem.lam, problem.weights, control.budget)
        if trends is None:
            fit = fit_without_trends(backend, kernel, X, problem, method, store, control)
            linear_parts: tuple[LinearRegressor, ...] = ()
        else:
            fit, linear_parts = fit_with_trends(trends, X, problem, control)

    if not fit.converged and trends is None and not isinstance(X, Operator):
        kernels.check_linear_term(kernel, X)  # If that is the cause, it has the better message.
    warn_unless_converged(fit.report, tol)
    if isinstance(kernel, kernels.Precomputed):
        return ridge_model(kernel, None, lam, fit)
    error_bars = None
    if rank > 0:
        scale = _likeliest_scale(problem, fit)
        error_bars = models.fit_variance(
            X, kernel, lam, problem.weights, problem.fit_intercept, rank, scale, parallel
        )
    return ridge_model(kernel, X.matrix().copy(), lam, fit, error_bars, linear_parts)
