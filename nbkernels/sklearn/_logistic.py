"""`KernelLogisticRegression`: `fit_sdca` with the multinomial loss, as a scikit-learn estimator.

It adds two things to that solver. A small problem is finished by Newton's method. And an indefinite
Gram matrix, whose objective has no minimum, has the signs of its negative eigenvalues flipped.
"""

import contextlib
import dataclasses
from typing import Any, Self

import numpy as np
from scipy.special import expit, log_softmax, softmax
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_consistent_length

from nbkernels._compile import IndefiniteError
from nbkernels._inputs import Doubles, Floats, Rows, as_rows, check_positive
from nbkernels.kernels.base import Kernel, Precomputed
from nbkernels.kernels.indefinite import Indefinite
from nbkernels.sklearn._common import (
    check_flag,
    encode_classes,
    fit_and_warn,
    iteration_limit,
    shows_progress,
    weights_of,
)
from nbkernels.sklearn._kernels import KernelEstimator, dense_gram
from nbkernels.solvers._task import NEVER_PREDICTED
from nbkernels.solvers.sdca import fit_sdca

_MOST_POLISHED = 200  # Rows for which Newton's method costs less than the fit itself.
_MOST_POLISHED_COEFFICIENTS = 1000  # The same, for the rows times the classes.
_NEWTON_STEPS = 4  # Each about doubles the correct digits, and SDCA has supplied the first few.


def _newton_step(
    K: Doubles, y: Doubles, C: Doubles, c: Doubles, b: Doubles, fit_intercept: bool
) -> tuple[Floats, Floats]:
    """Return Newton's step for c = C (y - p), and with an intercept sum(c) = 0, in c and in b.

    y indicates each row's class, and p holds the probabilities. They and c have a row for each
    class, or one row for two classes.
    """
    k, n = c.shape
    scores = c @ K + b[:, None]
    p = expit(scores) if k == 1 else softmax(scores, axis=0)
    H = C * p[:, None] * (np.eye(k)[:, :, None] - p)  # H[s, t, i] joins two classes of row i.
    in_c = np.eye(k * n) + np.einsum("sti,ij->sitj", H, K).reshape(k * n, k * n)
    in_b = H.transpose(0, 2, 1).reshape(k * n, k)
    residual = (C * (y - p) - c).ravel()
    if not fit_intercept:
        return np.linalg.solve(in_c, residual).reshape(k, n), np.zeros(k)
    common = np.full((k, k), float(k > 1))  # Fixes the shift that several classes could all share.
    jacobian = np.block([[in_c, in_b], [np.kron(np.eye(k), np.ones(n)), common]])
    step = np.linalg.solve(jacobian, np.append(residual, -c.sum(axis=1)))
    return step[:-k].reshape(k, n), step[-k:]


def _newton_coef(
    model: Any,
    X: Rows,
    y: Any,
    kernel: Kernel | Precomputed,
    weights: Doubles,
    fit_intercept: bool,
) -> Doubles:
    """Return a copy of the model's coefficients, after a few Newton steps."""
    support = model.support
    K = dense_gram(kernel, X.matrix(), copies=2)[np.ix_(support, support)]
    C = weights[support] / model.lam
    coef = np.array(model.coef).reshape(len(support), -1)
    labels = model.classes[-coef.shape[1] :]  # Two classes have one column, for the second.
    present = np.atleast_1d(model.intercept) != NEVER_PREDICTED
    indicators = (labels[present, None] == y[support]).astype(np.float64)
    c = coef[:, present].T
    b = np.atleast_1d(model.intercept)[present]
    with contextlib.suppress(np.linalg.LinAlgError):
        for _ in range(_NEWTON_STEPS):
            dc, db = _newton_step(K, indicators, C, c, b, fit_intercept)
            c = c + dc
            b = b + db
    coef[:, present] = c.T
    return coef.reshape(model.coef.shape)


def _fit_definite(X: Rows, y: Any, kernel: Kernel | Precomputed, **options: Any) -> Any:
    """Call `fit_sdca` with these options, and polish a small problem unless `tol` was given.

    The duality gap bounds only the square of the error, so SDCA alone leaves few correct digits.
    """
    model: Any = fit_sdca(X, y, kernel, **options)
    is_small = X.count <= _MOST_POLISHED and model.coef.size <= _MOST_POLISHED_COEFFICIENTS
    if options["tol"] is not None or not is_small or not model.report.converged:
        return model
    if len(model.support) == 0:  # Only one class has a weight.
        return model
    coef = _newton_coef(model, X, y, kernel, options["sample_weight"], options["fit_intercept"])

    # A fit from there makes them feasible, and finds their intercept and their duality gap.
    options["progress"] = False
    polished = fit_sdca(X, y, kernel, start=dataclasses.replace(model, coef=coef), **options)
    report = dataclasses.replace(polished.report, iterations=model.report.iterations)
    return dataclasses.replace(polished, report=report) if polished.gap < model.gap else model


def _fit_flipped(X: Rows, y: Any, kernel: Kernel | Precomputed, **options: Any) -> Any:
    """Fit on |K|, which has the absolute values of K's eigenvalues, and return a model of K.

    With S = diag(sqrt(weights)) and S K S = Q E Q', |K| is inv(S) Q |E| Q' inv(S). The weights take
    part so that a weight has the same effect as repeating a row.
    """
    weights = options["sample_weight"]
    weighted = np.flatnonzero(weights)
    if isinstance(kernel, Precomputed):
        data = X.matrix()[np.ix_(weighted, weighted)]
        centers = None
    else:
        data = X.matrix()[weighted]
        centers = data
    scales = np.sqrt(weights[weighted])[:, None]
    eigenvalues, Q = np.linalg.eigh(scales * dense_gram(kernel, data, copies=5) * scales.T)
    factor = np.zeros((X.count, len(weighted)))
    factor[weighted] = Q / scales * np.sqrt(np.abs(eigenvalues))
    model = _fit_definite(as_rows(factor @ factor.T, "X"), y, Precomputed(), **options)

    # |K| c = K S Q sign(E) Q' inv(S) c, so that is the same model on the training rows.
    c = np.zeros((X.count, np.size(model.intercept)))
    c[model.support] = model.coef.reshape(-1, c.shape[1])
    rotated = Q.T @ (c[weighted] / scales)
    coef = (scales * (Q * np.sign(eigenvalues))) @ rotated
    return dataclasses.replace(
        model,
        kernel=kernel,
        centers=centers,
        support=weighted,
        n_rows=X.count,
        coef=coef.reshape(-1, *model.coef.shape[1:]),
        gap=np.nan,
    )


def _fit_any_kernel(X: Rows, y: Any, kernel: Kernel | Precomputed, **options: Any) -> Any:
    """Fit on the Gram matrix itself, unless it is known or found to be indefinite."""
    if not isinstance(kernel, Indefinite):
        with contextlib.suppress(IndefiniteError):
            return _fit_definite(X, y, kernel, **options)
    return _fit_flipped(X, y, kernel, **options)


class KernelLogisticRegression(ClassifierMixin, KernelEstimator):
    """Exact kernel logistic regression, by `fit_sdca`. scikit-learn has no such estimator.

    More than two classes are fitted together, by the multinomial loss. An indefinite Gram matrix is
    stored, and the signs of its negative eigenvalues are flipped.

    Args:
        C: The weight of the loss against the penalty, which is 1 / lam.
        kernel: A name that `pairwise_kernels` knows, "precomputed", a callable of two matrices, or
            a `Kernel`, whose fields become parameters such as `kernel__gamma`.
        degree: The power of the "poly" kernel.
        gamma: For a kernel given by name: a number, "scale" for 1 / (columns * variance of X), or
            "auto" for 1 / columns. The variance counts each row by its weight.
        coef0: The constant in the "poly" and "sigmoid" kernels.
        fit_intercept: Whether to fit an unpenalised constant.
        tol: The relative duality gap to reach. By default 1e-5, and a problem of up to 200 rows and
            five classes is then solved to rounding error.
        class_weight: A mapping from labels to weights, or "balanced".
        verbose: Whether to draw a progress bar.
        max_iter: The most iterations. -1 stands for 10,000 + 2 n.

    Attributes:
        classes_: The sorted labels.
        support_: The indices of the rows that have coefficients.
        dual_coef_: Those coefficients, with a row for each class, or one row for two classes.
        intercept_: The constant for each row of `dual_coef_`.
        n_iter_: The solver's iterations.
        model_: The fitted `KernelClassifier`, for compiled code and `save`.
        n_features_in_: The number of columns of X.
        feature_names_in_: Their names, if X was a frame with text as its names.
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
        """Fit the classifier.

        Args:
            X: The rows, dense or sparse. With a precomputed kernel, their Gram matrix.
            y: A label for each row.
            sample_weight: A weight, not negative, for each row; or one number for all.

        Returns:
            The estimator itself.
        """
        X, y = self._check_input(X, y)
        check_consistent_length(X, y)
        weights = weights_of(sample_weight, len(y))
        classes, indices, class_weights = encode_classes(y, self.class_weight, weights)
        kernel = self._make_kernel(X, weights)
        model = fit_and_warn(
            _fit_any_kernel,
            as_rows(self._solver_input(X), "X"),
            classes[indices],
            kernel,
            loss="multinomial",
            lam=1 / check_positive(self.C, "C"),
            fit_intercept=check_flag(self.fit_intercept, "fit_intercept"),
            sample_weight=weights * class_weights[indices],
            tol=self.tol,
            max_iter=iteration_limit(self.max_iter),
            progress=shows_progress(self.verbose),
        )
        self._set_model(model)
        self.classes_ = classes
        self.support_ = model.support
        self.dual_coef_ = np.atleast_2d(model.coef.T)
        self.intercept_ = np.atleast_1d(model.intercept)
        self.n_iter_ = model.report.iterations
        return self

    def decision_function(self, X: Any) -> Floats:
        """Compute the log-odds.

        Args:
            X: New rows. With a precomputed kernel, their kernel values against the training rows.

        Returns:
            For two classes, a vector with those of the second. For more, a column for each
            class, whose softmax is `predict_proba`.
        """
        data = self._model_input(X)
        return self.model_.decision_function(data)

    def predict(self, X: Any) -> Any:
        """Classify rows.

        Args:
            X: New rows. With a precomputed kernel, their kernel values against the training rows.

        Returns:
            The likeliest label of each row.
        """
        data = self._model_input(X)
        return self.model_.predict(data)

    def predict_proba(self, X: Any) -> Floats:
        """Compute the probability of each class.

        Args:
            X: New rows. With a precomputed kernel, their kernel values against the training rows.

        Returns:
            An array with a column for each of `classes_`. Each row sums to 1.
        """
        data = self._model_input(X)
        return self.model_.predict_proba(data)

    def predict_log_proba(self, X: Any) -> Doubles:
        """Compute the logarithms of `predict_proba`, without underflow.

        Args:
            X: New rows. With a precomputed kernel, their kernel values against the training rows.

        Returns:
            An array with a column for each of `classes_`.
        """
        scores = self.decision_function(X)
        if scores.ndim == 1:
            scores = np.column_stack([np.zeros_like(scores), scores])
        return log_softmax(scores, axis=1)
