"""Ridge with terms such as `Linear` on large columns, solved for by their features. Python only.

On Unix times x . y is 3e18, and its rounding error outweighs both lam and any other term of the
kernel. So such a term, a *trend*, is kept out of the Gram matrix. With its features F = Q R, the
rest of the kernel is fitted to y and to the columns of Q, which gives the coefficients c_y and C.
The trend's weights w then minimise

    (R w)' Q' C (R w) - 2 (R w)' Q' c_y + w' w,

and coef = c_y - C R w. That is the same model, by block elimination, and nothing in it cancels.

Cost: one solve with p more targets, and 2 n p^2 operations, for p features.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np
import scipy.linalg

from nbkernels._inputs.arrays import Doubles, stacked
from nbkernels._inputs.memory import budget_bytes
from nbkernels._inputs.rows import Rows, SparseRows
from nbkernels._inputs.targets import as_targets
from nbkernels.features._columns import Columns, unwrapped
from nbkernels.features.exact import ExactFeatures, exact_size, fit_exact_features
from nbkernels.kernels.base import Kernel, Precomputed
from nbkernels.kernels.polynomial import Polynomial
from nbkernels.kernels.table import Table
from nbkernels.losses.squared import Squared
from nbkernels.operators.diagonal import Diagonal
from nbkernels.solvers._ridge_structure import Request, Solve, solve_best
from nbkernels.solvers.linear_models import LinearRegressor, linear_model
from nbkernels.solvers.ridge_model import RidgeFit, ridge_fit
from nbkernels.structure._forms import terms
from nbkernels.structure._sums import inexact_part

_LEAST_TRACE = 1e9  # Over lam. Above it, the Gram matrix cannot give a residual of 1e-6.
_MOST_FEATURES = 2000
_MOST_EXTRA_TARGETS = 200  # For a rest that is not zero, where each costs a solve.
_BYTES_AN_ENTRY = 100  # Of F: it and the solver's vectors.
_SAMPLE = 64
_LEAST_EIGENVALUE = 1e-12  # Of the largest of Q' C. Smaller ones lie along the intercept.


class Split(NamedTuple):
    """A kernel as the features of its trends, and the rest; which is None if nothing is left."""

    maps: list[ExactFeatures]
    rest: Kernel | None


def _telling_rows(X: Rows) -> Any:
    """A sample in float64, and the rows that hold the greatest and the least entry."""
    entries = np.array([X.values.argmax(), X.values.argmin()])
    if isinstance(X, SparseRows):
        extremes = np.searchsorted(X.ends, entries, "right") - 1
    else:
        extremes = entries // X.width
    sample = np.arange(0, X.count, X.count // _SAMPLE + 1)
    return X.take(np.concatenate([sample, extremes])).matrix().astype(np.float64)


def _mean_diagonal(term: Kernel, sample: Any) -> float:
    """Of k(x, x), for a term with exact features. It is in NumPy, so that nothing is compiled."""
    inner: Any
    inner, columns, scale = unwrapped(term, Columns.every(sample.shape[1]))
    if type(inner) is Table:
        return scale * float(np.max(inner.values))
    squares = sample**2 @ columns.totals(2)
    if type(inner) is Polynomial:
        squares = (inner.gamma * squares + inner.coef0) ** inner.degree
    return scale * float(squares.mean())


def large_trends(
    kernel: Any, X: Any, lam: float, weights: Any, budget: float | None
) -> Split | None:
    """The kernel split up, if it has trends that would swamp lam, and few enough features."""
    if not isinstance(kernel, Kernel) or not isinstance(X, Rows) or not (X.values.size and lam > 0):
        return None
    sizes = [(term, exact_size(term, X.width)) for term in terms(kernel)]
    count = sum(size or 0 for _, size in sizes)
    most = _MOST_FEATURES if all(size for _, size in sizes) else _MOST_EXTRA_TARGETS
    if not 0 < count <= most or _BYTES_AN_ENTRY * count * X.count > budget_bytes(budget):
        return None
    trends = [term for term, size in sizes if size]
    sample = _telling_rows(X)
    with np.errstate(over="ignore"):
        trace = sum(_mean_diagonal(term, sample) for term in trends) * weights.sum()
    if not _LEAST_TRACE * lam < trace < math.inf:
        return None
    return Split([fit_exact_features(X, term) for term in trends], inexact_part(kernel, X.width))


def _trend_weights(R: Doubles, curvature: Doubles, pull: Doubles) -> Doubles:
    """The w that minimises (R w)' curvature (R w) - 2 (R w)' pull + w' w.

    It is solved as least squares by QR, which unlike the SVD is indifferent to the columns' scales.
    """
    values, vectors = scipy.linalg.eigh((curvature + curvature.T) / 2)
    kept = values > _LEAST_EIGENVALUE * values.max()
    roots = np.sqrt(values[kept])[:, None]
    design = np.vstack([roots * (vectors[:, kept].T @ R), np.eye(R.shape[1])])
    targets = vectors[:, kept].T @ pull / roots
    orthogonal, triangle = scipy.linalg.qr(design, mode="economic")
    return scipy.linalg.solve_triangular(triangle, orthogonal[: len(targets)].T @ targets)


def with_trends(
    split: Split,
    request: Request,
    lam: float,
    solve_rest: Callable[[Request], tuple[RidgeFit, Doubles]],
) -> tuple[RidgeFit, tuple[LinearRegressor, ...]]:
    """The fit, and each trend as a linear model.

    `solve_rest` fits the rest of the kernel, and also gives the dual coefficients of X's rows.
    """
    X, weights = request.X, request.weights
    targets = as_targets(request.y, X.count)
    y = stacked(targets).T
    rows = X.matrix().astype(np.float64, copy=False)
    F = np.hstack([features.transform(rows, parallel=request.parallel) for features in split.maps])
    mean = np.average(F, axis=0, weights=weights) * bool(request.fit_intercept)
    F -= mean
    F[weights == 0] = 0.0
    Q, R = scipy.linalg.qr(F, mode="economic", overwrite_a=True)

    # The residuals of all these targets add up in that of the whole.
    tol = request.tol / (1 + math.sqrt(len(R)))
    rest, duals = solve_rest(request._replace(y=np.hstack([y, Q]), tol=tol))
    count = y.shape[1]
    w = _trend_weights(R, Q.T @ duals[:, count:], Q.T @ duals[:, :count])
    # y less the trends is [y, Q] times this, and the fit is linear in its targets.
    shares = np.vstack([np.eye(count), -R @ w])
    coef = rest.coef @ shares
    if duals is rest.coef:  # Then F' coef is w, which that difference has kept only roughly.
        coef += Q @ scipy.linalg.lstsq(R.T, w - R.T @ (Q.T @ coef), cond=_LEAST_EIGENVALUE)[0]
    intercept = rest.intercept @ shares - mean @ w

    method = "low rank" if split.rest is None else f"{rest.report.method} + low rank"
    report = dataclasses.replace(rest.report, method=method)
    ends = np.cumsum([features.n_features for features in split.maps])
    trends = []
    for features, own in zip(split.maps, np.split(w, ends[:-1]), strict=True):
        part = ridge_fit(own.T, np.zeros(count), targets, report)
        trends.append(cast(LinearRegressor, linear_model(Squared(), None, features, lam, part)))
    return ridge_fit(coef.T, intercept, targets, report), tuple(trends)


def solve_in_parts(
    request: Request, split: Split | None, lam: float, solve: Solve
) -> tuple[RidgeFit, tuple[LinearRegressor, ...]]:
    """Exact ridge by the best method; `with_trends`, if there is a split."""
    if split is None:
        return solve_best(request, "auto", None, solve), ()

    def solve_rest(part: Request) -> tuple[RidgeFit, Doubles]:
        if split.rest is None:
            zeros = Diagonal(np.zeros(part.X.count))
            fit = solve(part._replace(X=zeros, kernel=Precomputed()), "auto")
        else:
            fit = solve_best(part._replace(kernel=split.rest), "auto", None, solve)
        return fit, fit.coef

    return with_trends(split, request, lam, solve_rest)
