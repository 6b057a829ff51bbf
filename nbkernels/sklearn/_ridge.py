"""`KernelRidge`: scikit-learn's estimator, on the solvers of `fit_ridge`.

scikit-learn also allows a penalty of 0, an indefinite kernel, and a penalty for each target. The
first two go to a dense symmetric factorisation, and the last takes a solve for each distinct value.
"""

import contextlib
import dataclasses
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.linalg
from sklearn.base import MultiOutputMixin, RegressorMixin

from nbkernels._compile import IndefiniteError, InputError, warn
from nbkernels._inputs import (
    Doubles,
    Floats,
    Rows,
    as_finite,
    as_rows,
    as_targets,
    backend_for,
    budget_bytes,
)
from nbkernels._iteration import CONVERGED, STALLED, Control, Report, new_control, new_report
from nbkernels.kernels.base import Kernel, Precomputed
from nbkernels.kernels.indefinite import Indefinite
from nbkernels.models.linear import LinearRegressor
from nbkernels.sklearn._common import warn_if_stopped_early, weights_of
from nbkernels.sklearn._kernels import KernelEstimator, dense_gram
from nbkernels.solvers._ridge_trends import Trends, large_trends
from nbkernels.solvers.ridge import RidgeProblem, fit_with_trends, fit_without_trends
from nbkernels.solvers.ridge_model import RidgeFit, ridge_fit, ridge_model

# The estimator has no parameters for these two, so they are the defaults of `fit_ridge`.
_TOL = 1e-6
_MAX_ITER = 1000
_MOST_REDONE = 4000  # Rows for which a pivoted factorisation takes over from a solver that stalled.
_SINGULAR = 1e-15  # A reciprocal condition number below this leaves no correct digit.
_TINY_NORM = 1e-300  # Stands for the norm of a target that is all zeros, to divide by.


class _Solution(NamedTuple):
    """The fit of those columns of y that share a penalty."""

    coef: Doubles
    report: Report
    trends: tuple[LinearRegressor, ...] = ()  # As in `RidgeModel`.


def _solve_symmetric(K: Doubles, problem: RidgeProblem) -> _Solution:
    """Solve for any symmetric K by LDL', or by least squares if it is singular. Overwrites K.

    With S = diag(sqrt(weights)), the system is (S K S + lam I) u = S y, and coef = S u.
    """
    n = len(K)
    scales = np.sqrt(problem.weights)[:, None]
    K *= scales
    K *= scales.T
    K.flat[:: n + 1] += problem.lam
    b = scales * problem.targets

    lapack = scipy.linalg.lapack
    work_size = int(lapack.dsysv_lwork(n)[0])
    factor, pivots, u, info = lapack.dsysv(K, b, lwork=work_size)
    is_singular = info != 0
    # With a penalty the solution is unique, and least squares would only cut parts of it off.
    if not is_singular and problem.lam == 0:
        is_singular = lapack.dsycon(factor, pivots, np.linalg.norm(K, 1))[0] < _SINGULAR
    if is_singular:
        warn("The kernel matrix is singular: using a least-squares solution.")
        u = scipy.linalg.lstsq(K, b, cond=_SINGULAR * n)[0]

    b_norms = np.maximum(np.linalg.norm(b, axis=0), _TINY_NORM)
    residual = float((np.linalg.norm(K @ u - b, axis=0) / b_norms).max())
    stop = CONVERGED if is_singular or residual <= _TOL else STALLED
    method = "least squares" if is_singular else "ldl"
    return _Solution(scales * u, new_report(stop, iterations=0, residual=residual, method=method))


def _solve(
    kernel: Kernel | Precomputed,
    trends: Trends | None,
    X: Rows,
    problem: RidgeProblem,
    control: Control,
) -> _Solution:
    """Solve as `fit_ridge` does, if that applies and succeeds; otherwise on the dense matrix."""
    if problem.lam > 0 and not isinstance(kernel, Indefinite):
        with contextlib.suppress(IndefiniteError):
            if trends is not None:  # The dense matrix would lose the rest of the kernel.
                fit, linear_parts = fit_with_trends(trends, X, problem, control)
                return _Solution(fit.coef, fit.report, linear_parts)
            backend = backend_for(X)
            fit = fit_without_trends(
                backend, kernel, X, problem, method="auto", store=None, control=control
            )
            if fit.converged or X.count > _MOST_REDONE:
                return _Solution(fit.coef, fit.report)
    return _solve_symmetric(dense_gram(kernel, X.matrix(), copies=3), problem)


def _join_trends(
    solutions: list[_Solution], masks: list[Any], y: Floats
) -> tuple[LinearRegressor, ...]:
    """Make one model of each trend for all of y. Each solution has the columns in its mask."""
    n_targets = len(masks[0])
    joined = []
    for k, first in enumerate(solutions[0].trends):
        coef = np.empty((len(first.coef), n_targets))
        for solution, mask in zip(solutions, masks, strict=True):
            coef[:, mask] = solution.trends[k].coef
        fit = ridge_fit(coef.T, np.zeros(n_targets), y, first.report)
        joined.append(dataclasses.replace(first, coef=fit.coef, intercept=fit.intercept))
    return tuple(joined)


def _fit_targets(
    kernel: Kernel | Precomputed, X: Rows, y: Floats, lams: Doubles, weights: Doubles
) -> tuple[RidgeFit, tuple[LinearRegressor, ...]]:
    """Fit each column of y with its own lam. Returns the fit and its trends.

    The fit's report is the worst of those of the solves.
    """
    control = new_control(tol=_TOL, max_iter=_MAX_ITER, budget=budget_bytes(None))
    # One predictor serves every target, so they all have trends, or none has.
    trends = large_trends(kernel, X, lams.min(), weights, control.budget)
    targets = y.reshape(X.count, -1)
    coef = np.empty(targets.shape)
    solutions = []
    masks = []
    for lam in np.unique(lams).tolist():
        mask = lams == lam
        columns = as_targets(targets[:, mask], X.count)
        problem = RidgeProblem(columns, weights, lam, False, start=np.empty((0, len(weights))))
        solution = _solve(kernel, trends, X, problem, control)
        coef[:, mask] = solution.coef
        solutions.append(solution)
        masks.append(mask)

    reports = [solution.report for solution in solutions]
    worst = max(reports, key=lambda report: (not report.converged, report.residual))
    intercept = np.zeros(y.shape[1]) if y.ndim > 1 else 0.0
    fit = RidgeFit(coef.reshape(y.shape), intercept, worst.converged, worst)
    return fit, _join_trends(solutions, masks, y)


class KernelRidge(MultiOutputMixin, RegressorMixin, KernelEstimator):
    """Kernel ridge regression without an intercept, as in scikit-learn.

    Where scikit-learn's always factors the Gram matrix, this takes the fastest exact method, as
    `fit_ridge` does, to a relative residual of 1e-6. Only for an alpha of 0 or an indefinite kernel
    must it store the matrix. It also uses `kernel_params` with a kernel given by name.

    Args:
        alpha: The penalty, which is lam: one number, or one for each column of y.
        kernel: A name that `pairwise_kernels` knows, "precomputed", a callable of two rows, or a
            `Kernel`, whose fields become parameters such as `kernel__gamma`.
        gamma: For a kernel given by name: a number, or "scale" for 1 / (columns * variance of X).
            By default 1 / columns, or 1 for "chi2".
        degree: The power of the "poly" kernel.
        coef0: The constant in the "poly" and "sigmoid" kernels.
        kernel_params: Keywords for a callable kernel; or gamma, degree or coef0 for a named one.

    Attributes:
        dual_coef_: A coefficient for each training row, with y's columns. It is always float64.
        X_fit_: The training rows.
        model_: The fitted `RidgeModel`, for compiled code and `save`. Its `lam` is NaN if the
            targets have different penalties.
        n_features_in_: The number of columns of X.
        feature_names_in_: Their names, if X was a frame with text as its names.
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

    def _penalties(self, n_targets: int) -> Doubles:
        """Check `alpha`, and return a lam for each target."""
        alpha = as_finite(self.alpha, "alpha").astype(np.float64)
        if alpha.shape not in ((), (1,), (n_targets,)) or alpha.min() < 0:
            raise InputError(
                f"alpha must be 0 or more, for all {n_targets} targets or each; not {self.alpha!r}"
            )
        return np.broadcast_to(alpha, n_targets)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the regression.

        Args:
            X: The rows, dense or sparse. With a precomputed kernel, their Gram matrix.
            y: A target for each row, or several as columns.
            sample_weight: A weight, not negative, for each row; or one number for all.

        Returns:
            The estimator itself.
        """
        X, y = self._check_input(X, y, multi_output=True, y_numeric=True)
        weights = weights_of(sample_weight, len(y))
        targets = as_finite(y, "y")
        lams = self._penalties(targets.size // len(targets))
        kernel = self._make_kernel(X, weights)
        rows = as_rows(self._solver_input(X), "X")
        fit, trends = _fit_targets(kernel, rows, targets, lams, weights)
        warn_if_stopped_early(fit.report)

        centers = None if isinstance(kernel, Precomputed) else rows.matrix().copy()
        lam = lams[0] if np.ptp(lams) == 0 else np.nan
        self._set_model(ridge_model(kernel, centers, lam, fit, trends=trends), y)
        self.dual_coef_ = self.model_.coef
        self.X_fit_ = X
        return self

    def predict(self, X: Any) -> Floats:
        """Predict the targets.

        Args:
            X: New rows. With a precomputed kernel, their kernel values against the training rows.

        Returns:
            A prediction for each row, with y's columns.
        """
        data = self._model_input(X)
        return self.model_.predict(data)
