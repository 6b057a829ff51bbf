"""`KernelRidge`."""

import contextlib
import dataclasses
from typing import Any, Self

import numpy as np
import scipy.linalg
from sklearn.base import MultiOutputMixin, RegressorMixin

from nbkernels._compile.faults import IndefiniteError, InputError, warn
from nbkernels._inputs.arrays import Doubles, Floats, as_finite
from nbkernels._inputs.rows import as_rows
from nbkernels.kernels.base import Kernel, Precomputed
from nbkernels.kernels.indefinite import Indefinite
from nbkernels.linalg.report import CONVERGED, STALLED, Report, new_report
from nbkernels.sklearn._common import warn_unless_converged, weights_of
from nbkernels.sklearn._kernels import KernelEstimator, dense_matrix
from nbkernels.solvers._ridge_structure import Request
from nbkernels.solvers._ridge_trends import Split, large_trends, solve_in_parts
from nbkernels.solvers.linear_models import LinearRegressor
from nbkernels.solvers.ridge import solve_ridge
from nbkernels.solvers.ridge_model import RidgeFit, ridge_fit, ridge_model

_TOL = 1e-6
_MOST_REDONE = 4000  # Rows for which a pivoted factorisation takes over from a solver that stalled.


def _solve_symmetric(
    K: Doubles, y: Doubles, lam: float, weights: Doubles
) -> tuple[Doubles, Report]:
    """By a factorisation that allows any symmetric matrix; by least squares if it is singular."""
    roots = np.sqrt(weights)[:, None]
    K *= roots
    K *= roots.T
    K.flat[:: len(K) + 1] += lam
    b, lapack = roots * y, scipy.linalg.lapack
    work = int(lapack.dsysv_lwork(len(K))[0])
    factor, pivots, u, singular = lapack.dsysv(K, b, lwork=work)
    # With a penalty the solution is unique, and least squares would only cut parts of it off.
    if singular or (lam == 0 and lapack.dsycon(factor, pivots, np.linalg.norm(K, 1))[0] < 1e-15):
        warn("The kernel matrix is singular: using a least-squares solution.")
        u, singular = scipy.linalg.lstsq(K, b, cond=1e-15 * len(K))[0], True
    errors = np.linalg.norm(K @ u - b, axis=0) / np.maximum(np.linalg.norm(b, axis=0), 1e-300)
    stop = CONVERGED if singular or errors.max() <= _TOL else STALLED
    return roots * u, new_report(
        stop, 0, float(errors.max()), "least squares" if singular else "ldl"
    )


def _solve(
    data: Any,
    y: Doubles,
    kernel: Kernel | Precomputed,
    split: Split | None,
    lam: float,
    weights: Doubles,
) -> tuple[Doubles, Report, tuple[LinearRegressor, ...]]:
    """The coefficients, the report and any trends, as in `RidgeModel`."""

    def solve(request: Request, method: str) -> RidgeFit:
        given = request.X, request.y, request.kernel
        return solve_ridge(*given, lam, False, weights, request.tol, method=method)

    if lam > 0 and not isinstance(kernel, Indefinite):
        with contextlib.suppress(IndefiniteError):
            request = Request(as_rows(data, "X"), y, kernel, weights, False, _TOL, None, True)
            fit, trends = solve_in_parts(request, split, lam, solve)
            if fit.converged or trends or len(y) > _MOST_REDONE:
                return fit.coef, fit.report, trends
    return *_solve_symmetric(dense_matrix(kernel, data, 3), y, lam, weights), ()


def _joined_trends(parts: list[tuple[Any, Any]], like: Floats) -> tuple[LinearRegressor, ...]:
    """One model for each trend, from pairs of a mask of y's columns and those columns' trends."""
    joined = []
    for k, first in enumerate(parts[0][1]):
        coef = np.empty((len(first.coef), len(parts[0][0])))
        for chosen, trends in parts:
            coef[:, chosen] = trends[k].coef
        fit = ridge_fit(coef.T, np.zeros(coef.shape[1]), like, first.report)
        joined.append(dataclasses.replace(first, coef=fit.coef, intercept=fit.intercept))
    return tuple(joined)


class KernelRidge(MultiOutputMixin, RegressorMixin, KernelEstimator):
    """scikit-learn's `KernelRidge`, by `fit_ridge` without an intercept.

    `kernel` may also be a `Kernel`. `model_` is the `RidgeModel`, for compiled code and `save`.
    """

    def __init__(
        self,
        alpha: Any = 1,
        *,
        kernel: Any = "linear",
        gamma: Any = None,
        degree: float = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
    ) -> None:
        self.alpha = alpha
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.kernel_params = kernel_params

    def _penalties(self, targets: int) -> Doubles:
        alpha = as_finite(self.alpha, "alpha").astype(np.float64)
        if alpha.shape not in ((), (1,), (targets,)) or alpha.min() < 0:
            raise InputError(
                f"alpha must be 0 or more, for all {targets} targets or each; not {self.alpha!r}"
            )
        return np.broadcast_to(alpha, targets)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit one target, or several as the columns of y."""
        X, y = self._validated(X, y, multi_output=True, y_numeric=True)
        weights, columns = weights_of(sample_weight, len(y)), as_finite(y, "y").reshape(len(y), -1)
        lams, kernel = self._penalties(columns.shape[1]), self._resolved(X, weights)
        data, coef, reports = self._for_fitting(X), np.empty(columns.shape), []
        # One predictor serves every target, so they all have trends, or none has.
        split = large_trends(kernel, as_rows(data, "X"), lams.min(), weights, None)
        parts = []
        for lam in np.unique(lams).tolist():
            chosen = lams == lam
            coef[:, chosen], report, trends = _solve(
                data, columns[:, chosen], kernel, split, lam, weights
            )
            reports.append(report)
            parts.append((chosen, trends))
        worst = max(reports, key=lambda report: (not report.converged, report.residual))
        warn_unless_converged(worst)
        intercept = np.zeros(y.shape[1]) if y.ndim > 1 else 0.0
        fit = RidgeFit(coef.reshape(y.shape), intercept, worst.converged, worst)
        centers = None if isinstance(kernel, Precomputed) else as_rows(X, "X").matrix().copy()
        lam = np.nan if np.ptp(lams) else lams[0]
        self._keep(ridge_model(kernel, centers, lam, fit, None, _joined_trends(parts, y)), y)
        self.dual_coef_, self.X_fit_ = self.model_.coef, X
        return self

    def predict(self, X: Any) -> Floats:
        """The prediction for each row."""
        data = self._for_predicting(X)
        return self.model_.predict(data)
