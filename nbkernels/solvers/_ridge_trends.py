"""Ridge with terms such as `Linear` on large columns, solved for by their features. Python only.

On Unix times, x . y is 3e18, and its rounding error outweighs both lam and any other term of the
kernel. So such a term, a *trend*, is kept out of the Gram matrix. Write its features as F = Q R.
The rest of the kernel is fitted to y and to the columns of Q, which gives the dual coefficients c
and C. The trend's weights w then minimise

    (R w)' Q' C (R w) - 2 (R w)' Q' c + w' w,

and coef = c - C R w. That is the same model, by block elimination, and nothing in it cancels.

Cost: one solve with p more targets, and 2 n p^2 operations, for p features.
"""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import scipy.linalg

from nbkernels._inputs import Doubles, Floats, Rows, SparseRows, stacked
from nbkernels.features.exact import ExactFeatures, exact_size, fit_exact_features
from nbkernels.kernels.base import Kernel
from nbkernels.kernels.columns import Columns, terms, unwrapped
from nbkernels.kernels.polynomial import Polynomial
from nbkernels.kernels.table import Table
from nbkernels.losses.squared import Squared
from nbkernels.models.linear import LinearRegressor, linear_model
from nbkernels.solvers.ridge_model import RidgeFit, ridge_fit
from nbkernels.structured._sums import terms_without_features

_LEAST_TRACE = 1e9  # Over lam. Above it, the Gram matrix cannot give a residual of 1e-6.
_MOST_FEATURES = 2000  # Their QR factorisation then costs about what Cholesky on few rows does.
_MOST_EXTRA_TARGETS = 200  # If there is a rest of the kernel, where each feature costs a solve.
_BYTES_AN_ENTRY = 100  # Of F: itself, and the solver's vectors for one more target.
_SAMPLE = 64  # Rows from which the trace is estimated. Only its order of magnitude matters.
_LEAST_EIGENVALUE = 1e-12  # Of the largest of Q' C. Smaller ones lie along the intercept.


@dataclass(frozen=True)
class Trends:
    """A kernel as the feature `maps` of its trends, and the `rest`, which is None if it is zero."""

    maps: list[ExactFeatures]
    rest: Kernel | None

    def basis(self, X: Rows, weights: Doubles, fit_intercept: bool, parallel: bool) -> "TrendBasis":
        """Factor the trends' features on these rows."""
        rows = X.matrix().astype(np.float64, copy=False)
        F = np.hstack([features.transform(rows, parallel=parallel) for features in self.maps])
        mean = np.average(F, axis=0, weights=weights) if fit_intercept else np.zeros(F.shape[1])
        F -= mean
        F[weights == 0] = 0.0
        Q, R = scipy.linalg.qr(F, mode="economic", overwrite_a=True)
        return TrendBasis(self, Q, R, mean)


@dataclass(frozen=True)
class TrendBasis:
    """The trends' features, less their `mean`, as Q R."""

    trends: Trends
    Q: Doubles
    R: Doubles
    mean: Doubles

    def beside(self, targets: Floats) -> Doubles:
        """The columns to which the rest of the kernel is to be fitted: those of y, and Q."""
        return np.hstack([stacked(targets).T, self.Q])

    def tolerance(self, tol: float) -> float:
        """The tolerance for that fit. The residuals of its columns add up in that of the whole."""
        return tol / (1 + math.sqrt(len(self.R)))

    def eliminate(
        self, rest: RidgeFit, duals: Doubles, targets: Floats, lam: float
    ) -> tuple[RidgeFit, tuple[LinearRegressor, ...]]:
        """From the fit of the rest, make that of the whole, and each trend as a linear model.

        `duals` are the rest's dual coefficients of the rows. For exact ridge, that is `rest.coef`.
        """
        Q = self.Q
        R = self.R
        count = duals.shape[1] - Q.shape[1]
        w = _trend_weights(R, Q.T @ duals[:, count:], Q.T @ duals[:, :count])
        # y less the trends is [y, Q] times this, and the fit is linear in its targets.
        shares = np.vstack([np.eye(count), -R @ w])
        coef = rest.coef @ shares
        if duals is rest.coef:  # Then F' coef is w, which that difference has kept only roughly.
            coef += Q @ scipy.linalg.lstsq(R.T, w - R.T @ (Q.T @ coef), cond=_LEAST_EIGENVALUE)[0]
        intercept = rest.intercept @ shares - self.mean @ w

        method = "low rank" if self.trends.rest is None else f"{rest.report.method} + low rank"
        report = dataclasses.replace(rest.report, method=method)
        ends = np.cumsum([features.n_features for features in self.trends.maps])
        parts = []
        for features, own in zip(self.trends.maps, np.split(w, ends[:-1]), strict=True):
            fit = ridge_fit(own.T, np.zeros(count), targets, report)
            parts.append(cast(LinearRegressor, linear_model(Squared(), None, features, lam, fit)))
        return ridge_fit(coef.T, intercept, targets, report), tuple(parts)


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


def _telling_rows(X: Rows) -> Any:
    """Return in float64 a sample of the rows, and those that hold the greatest and least entry."""
    entries = np.array([X.values.argmax(), X.values.argmin()])
    if isinstance(X, SparseRows):
        extremes = np.searchsorted(X.ends, entries, "right") - 1
    else:
        extremes = entries // X.width
    sample = np.arange(0, X.count, X.count // _SAMPLE + 1)
    return X.take(np.concatenate([sample, extremes])).matrix().astype(np.float64)


def _mean_diagonal(term: Kernel, sample: Any) -> float:
    """The mean of k(x, x), for a term with exact features. NumPy does it, so nothing compiles."""
    inner: Any
    inner, columns, scale = unwrapped(term, Columns.every(sample.shape[1]))
    if type(inner) is Table:
        return scale * float(np.max(inner.values))
    squares = sample**2 @ columns.totals(2)
    if type(inner) is Polynomial:
        squares = (inner.gamma * squares + inner.coef0) ** inner.degree
    return scale * float(squares.mean())


def large_trends(kernel: Any, X: Any, lam: float, weights: Doubles, budget: float) -> Trends | None:
    """Split the kernel, if it has trends that would swamp lam and have few enough features.

    Returns None otherwise, and for any X but checked rows in this process's memory.
    """
    if not isinstance(kernel, Kernel) or not isinstance(X, Rows):
        return None
    if X.values.size == 0 or lam == 0:
        return None
    sizes = [(term, exact_size(term, X.width)) for term in terms(kernel)]
    trends = [term for term, size in sizes if size]
    count = sum(size for _, size in sizes if size)
    most = _MOST_FEATURES if len(trends) == len(sizes) else _MOST_EXTRA_TARGETS
    if not 0 < count <= most or _BYTES_AN_ENTRY * count * X.count > budget:
        return None
    sample = _telling_rows(X)
    with np.errstate(over="ignore"):
        trace = sum(_mean_diagonal(term, sample) for term in trends) * weights.sum()
    if not _LEAST_TRACE * lam < trace < math.inf:
        return None
    return Trends(
        [fit_exact_features(X, term) for term in trends], terms_without_features(kernel, X.width)
    )
