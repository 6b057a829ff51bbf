"""An SVM on a few hundred rows: the shortcut of `fit_sdca` and `solve_sdca`.

The problem and the steps are those of `smo.py`, for a piecewise linear loss. Here
all the rows are one working set, and the whole Gram matrix is its block, in float64. So there is no
cache, no shrinking, no thread, and nothing to plan.

Stop: when the violation of the KKT conditions, on a freshly computed f, is at most tol.

There is no error here. If the input is not sound, has more than two classes, or does not converge
in a few rounds, the shortcut declines, and the general solver takes over.

Cost: n^2 / 2 kernel values, and about n operations a step.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nbkernels import kernels, linalg, losses, models, pairwise, solvers
from nbkernels._compile import (
    NativeOnly,
    all_finite,
    by_type,
    call,
    is_a,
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
    Floats,
    Integers,
    as_doubles,
    as_floats,
    as_optional_doubles,
    empty_like_floats,
    usable_weights,
)
from nbkernels._iteration import CONVERGED, new_report
from nbkernels.solvers._dual import (
    SMALL_ROWS,
    Box,
    is_piecewise_linear,
    kkt_tolerance,
    kkt_violation,
    make_feasible,
)
from nbkernels.solvers._problem import LEAST_COST, MOST_COST, Fit
from nbkernels.solvers.duality import fenchel_young

if TYPE_CHECKING:
    from nbkernels._compile.formula.routines import CompiledKernel
    from nbkernels.kernels.base import Kernel
    from nbkernels.losses.base import Loss

_MOST_ROUNDS = 100  # A problem that needs more is left to the solver that can tell it has stalled.
_MOST_DIAGONAL = 1e9  # Above this, a `Linear` term may hide the data. See `kernels/resolution.py`.
_DEFINITE = 1e-7  # With this share added to its diagonal, K must have a Cholesky factor.


class _Solution(NamedTuple):
    """The coefficient of every row, and how the solver ended."""

    coef: Doubles
    intercept: float
    gap: float
    rounds: int
    violation: float
    tiles: NativeOnly | None


@jitable(late_returns=False)
def _is_definite(K: Doubles, largest: float) -> bool:
    n = len(K)
    A = np.empty(linalg.padded_shape(n, n))
    for i in range(n):
        for j in range(n):
            A[i, j] = K[i, j]
        A[i, i] += _DEFINITE * largest
    return linalg.factor_small(A, A, n, n)


@jitable
def _spread(y: Doubles) -> float:
    """Return the range of y. Unlike `np.ptp`, this does not raise if y is empty."""
    highest = -math.inf
    lowest = math.inf
    for i in range(len(y)):
        highest = max(highest, y[i])
        lowest = min(lowest, y[i])
    return highest - lowest


@njit(hot=False)
def _solve(
    compiled: CompiledKernel,
    is_trusted: bool,
    X: Doubles,
    y: Doubles,
    loss: Loss,
    sample_weight: Doubles | None,
    start: Doubles | None,
    lam: float,
    fit_intercept: bool,
    tol: float | None,
) -> _Solution | None:
    """Solve, or return None to decline. Unless the kernel `is_trusted`, K is tested first."""
    n = len(y)
    C = usable_weights(sample_weight, len(X))
    prepared = pairwise.tile_small(compiled, X, X)
    goal = kkt_tolerance(_spread(y)) if tol is None else tol
    if prepared is None or not (n == len(C) and n > 0 and all_finite(y) and 0 < goal < math.inf):
        return None
    K = np.empty((n, n))
    if pairwise.fill_symmetric(present(prepared), K) or not all_finite(K):
        return None

    work = np.zeros((4, n))
    low = work[0]
    high = work[1]
    f = work[2]
    c_before = work[3]
    epsilon, below, above = _shape_of(loss)
    box = Box(y, low, high, epsilon, False)
    classifies = loss.classifies
    largest = 0.0
    n_positive = 0
    for i in range(n):
        C[i] /= lam
        if not LEAST_COST < C[i] < MOST_COST or (classifies and abs(y[i]) != 1):
            return None
        low[i] = 0.0 if classifies and y[i] > 0 else below * C[i]
        high[i] = 0.0 if classifies and y[i] < 0 else above * C[i]
        largest = max(largest, K[i, i])
        n_positive += y[i] > 0
    if classifies and fit_intercept and (n_positive == 0 or n_positive == n):
        return None
    if not (compiled.is_stationary or largest <= _MOST_DIAGONAL):
        return None
    if not (is_trusted or _is_definite(K, largest)):
        return None

    c = np.zeros(n)
    if start is not None:
        if len(start) != n or not all_finite(start):
            return None
        for i in range(n):
            c[i] = start[i]
        make_feasible(loss, box, C, c, fit_intercept)
        call(compiled.blocks.forward, (K, n, n, n, c, f, 0, 0))

    for rounds in range(1, _MOST_ROUNDS + 1):
        for i in range(n):
            c_before[i] = c[i]
        if solvers.greedy_steps(box, K, c, f, fit_intercept, 0.0, solvers.MARGIN * goal):
            solvers.newton_steps(box, K, c, c_before, f, fit_intercept)
        for i in range(n):
            f[i] = 0.0
        call(compiled.blocks.forward, (K, n, n, n, c, f, 0, 0))  # f = K c
        violation, b = kkt_violation(box, c, f, fit_intercept)
        if violation <= goal:
            gap, _ = fenchel_young(loss, y, C, c, f, b)
            return _Solution(c, b, lam * gap, rounds, violation, NativeOnly(present(prepared)))
    return None


@by_type
def _shape_of(loss: Any) -> Callable[..., tuple[float, float, float]]:
    """Return the box's epsilon, and the widest bounds on a dual variable."""
    if is_a(loss, losses.Quantile):
        return lambda loss: (0.0, loss.quantile - 1.0, loss.quantile)
    if is_a(loss, losses.Hinge):
        return lambda loss: (0.0, -1.0, 1.0)
    return lambda loss: (loss.epsilon, -1.0, 1.0)


@by_type
def _is_trusted(kernel: Any) -> Callable[..., bool]:
    """Whether the kernel is ours, and so positive semi-definite by design."""
    return (lambda kernel: False) if kernels.has_user_code(kernel) else lambda kernel: True


@jitable
def _solve_any(
    X: Any,
    y: Any,
    kernel: Kernel,
    loss: Loss,
    lam: float,
    fit_intercept: bool,
    sample_weight: Any,
    tol: float | None,
    start: Any,
) -> _Solution | None:
    """`_solve`, for arguments of any plain type."""
    return _solve(
        pairwise.compile_small(kernel),
        _is_trusted(kernel),
        as_doubles(X),
        as_doubles(y),
        loss,
        as_optional_doubles(sample_weight),
        as_optional_doubles(start),
        float(lam),
        bool(fit_intercept),
        None if tol is None else float(tol),
    )


@jitable
def _are_ordinary(max_iter: int | None, seed: int) -> bool:
    """Whether these options change nothing here. A low `max_iter` is for the general solver."""
    return seed >= 0 and (max_iter is None or max_iter >= _MOST_ROUNDS)


def _is_definite_formula(kernel: Any) -> bool:
    return kernels.is_formula(kernel) and not is_a(kernel, kernels.Indefinite)


_TAKES = {
    "X": is_array(2),
    "y": is_array(1),
    "lam": is_real,
    "sample_weight": is_array(1, optional=True),
    "max_iter": lambda limit: is_integer(limit) or literal_of(limit) is None,
    "seed": is_integer,
    "shrinking": is_number,
    "parallel": is_number,
    "tol": lambda tol: is_real(tol) or literal_of(tol) is None,
}


@shortcut(
    SMALL_ROWS,
    kernel=_is_definite_formula,
    loss=is_piecewise_linear,
    start=is_array(1, optional=True),
    **_TAKES,
)
def core(
    X: Any,
    y: Any,
    kernel: Kernel,
    loss: Loss,
    lam: float,
    fit_intercept: bool,
    sample_weight: Any,
    tol: float | None,
    start: Any,
    max_iter: int | None,
    seed: int,
) -> Fit | None:
    """The shortcut of `solve_sdca`."""
    if not _are_ordinary(max_iter, seed):
        return None
    found = _solve_any(X, y, kernel, loss, lam, fit_intercept, sample_weight, tol, start)
    if found is None:
        return None
    solution = present(found)
    report = new_report(CONVERGED, solution.rounds, solution.violation, "sdca")
    return Fit(solution.coef, solution.intercept, True, solution.gap, report)


# From labels to signs, and from a solution to a model


@njit(hot=False)
def _signs(y: Doubles) -> tuple[int, int, Doubles]:
    """Return a row with the lowest label, one with the highest, and -1 or +1 for each row.

    Any other label gives 0, and so does one that float64 may have rounded. `_solve` declines those.
    """
    lowest = 0
    highest = 0
    for i in range(len(y)):
        lowest = i if y[i] < y[lowest] else lowest
        highest = i if y[i] > y[highest] else highest
    signs = np.zeros(len(y))
    for i in range(len(y)):
        if abs(y[i]) < 2.0**53 and y[lowest] != y[highest]:
            signs[i] = 1.0 if y[i] == y[highest] else -1.0 if y[i] == y[lowest] else 0.0
    return lowest, highest, signs


def _classes_and_signs(loss: Loss, y: Any) -> tuple[Any, Doubles]:
    lowest, highest, signs = _signs(as_doubles(y))
    classes = np.empty(2, y.dtype)
    if len(y):
        classes[0] = y[lowest]
        classes[1] = y[highest]
    return classes, signs


@njit(hot=False)
def _support_vectors(X: Floats, coef: Doubles) -> tuple[Floats, Integers, Doubles]:
    """Return the rows that have a coefficient, their indices, and those coefficients."""
    count = 0
    for i in range(len(coef)):
        count += coef[i] != 0
    centers = np.empty((count, X.shape[1]), X.dtype)
    support = np.empty(count, np.int64)
    kept = np.empty(count)
    k = 0
    for i in range(len(coef)):
        if coef[i] != 0:
            for j in range(X.shape[1]):
                centers[k, j] = X[i, j]
            support[k] = i
            kept[k] = coef[i]
            k += 1
    return centers, support, kept


@jitable
def _packed(tiles: Any, support: Integers) -> Any:
    return None if tiles is None else NativeOnly(pairwise.keep_columns(tiles.content, support))


@by_type
def _as_loss(loss: Any) -> Callable[..., Loss]:
    if literal_of(loss) == "hinge":
        return lambda loss: losses.Hinge()
    if literal_of(loss) == "epsilon_insensitive":
        return lambda loss: losses.EpsilonInsensitive()
    return lambda loss: loss


@by_type
def _labels_and_targets(loss: Any, y: Any) -> Callable[..., tuple[Any, Any]]:
    """Return a classifier's `classes` or a regressor's `like_targets`; and y for the solver."""
    if is_a(loss, losses.Hinge):
        return _classes_and_signs
    return lambda loss, y: (empty_like_floats(y), y)


@by_type
def _parts(loss: Any, fields: Any) -> Callable[..., Any]:
    if is_a(loss, losses.Hinge):
        return lambda loss, fields: models.ClassifierParts(*fields)
    return lambda loss, fields: models.RegressorParts(*fields)


_is_named = is_one_of("hinge", "epsilon_insensitive")


@shortcut(
    SMALL_ROWS,
    kernel=lambda kernel: _is_definite_formula(kernel) and kernels.has_gradient_code(kernel),
    loss=lambda loss: _is_named(loss) or is_piecewise_linear(loss),
    **_TAKES,
)
def fit(
    X: Any,
    y: Any,
    kernel: Kernel,
    loss: Any,
    lam: float,
    fit_intercept: bool,
    sample_weight: Any,
    tol: float | None,
    max_iter: int | None,
    seed: int,
) -> Any:
    """The shortcut of `fit_sdca`."""
    if not _are_ordinary(max_iter, seed):
        return None
    chosen = _as_loss(loss)
    labels, targets = _labels_and_targets(chosen, y)
    found = _solve_any(X, targets, kernel, chosen, lam, fit_intercept, sample_weight, tol, None)
    if found is None:
        return None
    solution = present(found)
    centers, support, coef = _support_vectors(as_floats(X, "X"), solution.coef)
    report = new_report(CONVERGED, solution.rounds, solution.violation, "sdca")
    expansion = kernel, chosen, centers, support, coef, solution.intercept
    parts = _parts(chosen, expansion + (len(X), float(lam), solution.gap, report, labels))
    intercept = np.empty(1)
    intercept[0] = solution.intercept
    return parts.model(_packed(solution.tiles, support), coef[np.newaxis], intercept)
