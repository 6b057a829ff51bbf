"""`KernelLogisticRegression`."""

import contextlib
import dataclasses
from typing import Any, Self

import numpy as np
from scipy.special import expit, log_expit, logsumexp
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_consistent_length

from nbkernels._compile.faults import IndefiniteError
from nbkernels._inputs.arrays import Doubles, Floats
from nbkernels._inputs.parameters import positive
from nbkernels._inputs.rows import as_rows
from nbkernels.kernels.base import Kernel, Precomputed
from nbkernels.kernels.indefinite import Indefinite
from nbkernels.sklearn import _common
from nbkernels.sklearn._kernels import KernelEstimator, dense_matrix
from nbkernels.solvers._task import NEVER_PREDICTED
from nbkernels.solvers.sdca import fit_sdca

_MOST_POLISHED = 200  # Rows for which Newton's method costs less than the fit itself.
_NEWTON_STEPS = 4


def _newton_step(K: Doubles, y: Doubles, C: Doubles, c: Doubles, b: float, free: bool) -> Floats:
    """The step in c and then in b, towards c = C y sigmoid(-y (K c + b)); with a free b, sum 0."""
    doubt = expit(-y * (K @ c + b))
    curvature, system = C * doubt * (1 - doubt), np.eye(len(c) + 1)
    system[:-1] += curvature[:, None] * np.column_stack([K, np.ones(len(c))])
    if free:
        system[-1] = 1 - system[-1]
    return np.linalg.solve(system, np.append(C * y * doubt - c, -c.sum() * free))


def _fit_definite(data: Any, y: Any, kernel: Kernel | Precomputed, **options: Any) -> Any:
    """A gap bounds only the square of the error, so a small problem is finished by Newton."""
    model: Any = fit_sdca(data, y, kernel, **options)
    if options["tol"] is not None or len(y) > _MOST_POLISHED or not model.report.converged:
        return model
    if len(model.support) == 0:  # Only one class has a weight.
        return model
    rows, coef = model.support, np.array(model.coef).reshape(len(model.support), -1)
    K = dense_matrix(kernel, as_rows(data, "X").matrix(), 2)[np.ix_(rows, rows)]
    C, positives = options["sample_weight"][rows] / model.lam, model.classes[-coef.shape[1] :]
    for c, b, label in zip(coef.T, np.atleast_1d(model.intercept), positives, strict=True):
        if b == NEVER_PREDICTED:
            continue
        signs = np.where(y[rows] == label, 1.0, -1.0)
        with contextlib.suppress(np.linalg.LinAlgError):
            for _ in range(_NEWTON_STEPS):
                step = _newton_step(K, signs, C, c, b, options["fit_intercept"])
                c[:], b = c + step[:-1], b + step[-1]
    start = dataclasses.replace(model, coef=coef.reshape(model.coef.shape))
    options["progress"] = False
    polished = fit_sdca(data, y, kernel, start=start, **options)
    report = dataclasses.replace(polished.report, iterations=model.report.iterations)
    return dataclasses.replace(polished, report=report) if polished.gap < model.gap else model


def _fit_flipped(data: Any, y: Any, kernel: Kernel | Precomputed, **options: Any) -> Any:
    """Fit on |K|, since K's objective has no minimum; then rewrite the model in terms of K."""
    rows = np.flatnonzero(options["sample_weight"])
    is_matrix = isinstance(kernel, Precomputed)
    part = data[np.ix_(rows, rows)] if is_matrix else as_rows(data, "X").matrix()[rows]
    # So that a weight is the same as repeating a row.
    roots = np.sqrt(options["sample_weight"][rows])[:, None]
    values, vectors = np.linalg.eigh(roots * dense_matrix(kernel, part, 5) * roots.T)
    half = np.zeros((len(y), len(rows)))
    half[rows] = vectors / roots * np.sqrt(np.abs(values))
    model = _fit_definite(half @ half.T, y, Precomputed(), **options)
    coef = np.zeros((len(y), np.size(model.intercept)))
    coef[model.support] = model.coef.reshape(-1, coef.shape[1])
    coef = roots * (vectors * np.sign(values)) @ (vectors.T @ (coef[rows] / roots))
    return dataclasses.replace(
        model,
        kernel=kernel,
        centers=None if is_matrix else part,
        support=rows,
        n_rows=len(y),
        coef=coef.reshape(-1, *model.coef.shape[1:]),
        gap=np.nan,
    )


def _fit(data: Any, y: Any, kernel: Kernel | Precomputed, **options: Any) -> Any:
    if not isinstance(kernel, Indefinite):
        with contextlib.suppress(IndefiniteError):
            return _fit_definite(data, y, kernel, **options)
    return _fit_flipped(data, y, kernel, **options)


class KernelLogisticRegression(ClassifierMixin, KernelEstimator):
    """Exact kernel logistic regression, by `fit_sdca`. Several classes are each against the rest.

    The parameters are `SVC`'s, but `tol` is a relative duality gap. The fitted attributes are
    `classes_`, `support_`, `dual_coef_`, `intercept_`, `n_iter_` and `model_`.
    """

    _callable_takes_matrices = True

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: Any = "scale",
        coef0: float = 0.0,
        fit_intercept: bool = True,
        tol: float | None = None,
        class_weight: Any = None,
        verbose: Any = False,
        max_iter: int = -1,
    ) -> None:
        self.C = C
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.fit_intercept = fit_intercept
        self.tol = tol
        self.class_weight = class_weight
        self.verbose = verbose
        self.max_iter = max_iter

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit labels of any type."""
        X, y = self._validated(X, y)
        check_consistent_length(X, y)
        weights = _common.weights_of(sample_weight, len(y))
        classes, labels, factors = _common.encoded_classes(y, self.class_weight, weights)
        kernel = self._resolved(X, weights)
        model = _common.solved(
            _fit,
            self._for_fitting(X),
            classes[labels],
            kernel,
            loss="logistic",
            lam=1 / positive(self.C, "C"),
            fit_intercept=_common.flag(self.fit_intercept, "fit_intercept"),
            sample_weight=weights * factors[labels],
            tol=self.tol,
            max_iter=_common.iteration_limit(self.max_iter),
            progress=_common.progress(self.verbose),
        )
        self._keep(model)
        self.classes_, self.support_, self.n_iter_ = classes, model.support, model.report.iterations
        self.dual_coef_ = np.atleast_2d(model.coef.T)
        self.intercept_ = np.atleast_1d(model.intercept)
        return self

    def decision_function(self, X: Any) -> Floats:
        """For two classes, the log-odds of the second. For more, those of each against the rest."""
        data = self._for_predicting(X)
        return self.model_.decision_function(data)

    def predict(self, X: Any) -> Any:
        """The likeliest class of each row."""
        data = self._for_predicting(X)
        return self.model_.predict(data)

    def predict_proba(self, X: Any) -> Floats:
        """A column for each class."""
        data = self._for_predicting(X)
        return self.model_.predict_proba(data)

    def predict_log_proba(self, X: Any) -> Doubles:
        """The logarithms of `predict_proba`, which do not underflow."""
        scores = self.decision_function(X)
        logs = log_expit(scores if scores.ndim > 1 else np.column_stack([-scores, scores]))
        return logs - logsumexp(logs, axis=1, keepdims=True)
