"""What the estimators share: checks of parameters and data, seeds, and warnings."""

import numbers
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse
import sklearn
from sklearn import exceptions
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from nbkernels._compile.faults import InputError, warn
from nbkernels._inputs.arrays import Doubles, Integers, as_floats
from nbkernels._inputs.fitted import remember_table
from nbkernels._inputs.frames import is_frame, refuse_times
from nbkernels._inputs.parameters import whole
from nbkernels._inputs.rows import DenseRows, as_rows, is_sparse
from nbkernels._inputs.targets import sample_weights
from nbkernels.kernels.base import Precomputed
from nbkernels.linalg import report

FLOATS = [np.float64, np.float32]
_ADVICE = {
    "iteration limit": "Raise any penalty or max_iter, or scale the columns of X.",
    "stalled": "Rounding allows no more: raise any penalty or tol, or scale the columns of X.",
}


class ConvergenceWarning(exceptions.ConvergenceWarning, report.ConvergenceWarning):
    """A filter on either package's warning applies to this one."""


def solved(fit: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """The result of a `fit_*` function, with its warning in scikit-learn's terms."""
    token = report.CALLER_WARNS.set(True)
    try:
        model = fit(*args, **options)
    finally:
        report.CALLER_WARNS.reset(token)
    warn_unless_converged(model.report)
    return model


def warn_unless_converged(outcome: report.Report) -> None:
    """Say that a solver stopped short, if it did."""
    if not outcome.converged:
        message = (
            f"Solver terminated early ({outcome.reason}), at a residual of {outcome.residual:.2g}."
        )
        warn(f"{message} {_ADVICE[outcome.reason]}", ConvergenceWarning)


def validated(estimator: Any, X: Any, *y: Any, **checks: Any) -> Any:
    """`validate_data`, which here also says where X has something other than a finite number."""
    if is_frame(X):
        refuse_times(X, "X")
    try:
        return validate_data(estimator, X, *y, **checks)
    except (TypeError, ValueError) as error:
        if not is_frame(X) and not str(error).startswith("Input X contains"):
            raise
        try:
            as_rows(X, "X")
        except InputError as own:
            raise InputError(f"{own}. {error}") from None
        raise


def scanned(X: Any) -> Any:
    """What `validated` gave, as rows that need not be searched for NaN again."""
    return X if is_sparse(X) else DenseRows(as_floats(X, "X"), *X.shape)


def flag(value: Any, name: str) -> bool:
    """True or False."""
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def iteration_limit(max_iter: Any) -> int | None:
    """None for -1, which asks for the solver's own limit."""
    return None if whole(max_iter, "max_iter", -1) == -1 else int(max_iter)


def is_parallel(n_jobs: Any) -> bool:
    """Whether to use threads."""
    if n_jobs is not None and whole(n_jobs, "n_jobs", -sys.maxsize) == 0:
        raise InputError("n_jobs must not be 0")
    return bool(n_jobs != 1)


def progress(verbose: Any) -> bool:
    """Whether to draw a bar."""
    return bool(verbose if isinstance(verbose, bool | np.bool_) else whole(verbose, "verbose", 0))


def generator_of(random_state: Any) -> Any:
    """The `RandomState` that scikit-learn makes of it."""
    try:
        return check_random_state(random_state)
    except ValueError as error:
        raise InputError(f"random_state: {error}") from None


def seed_of(random_state: Any) -> int:
    """A whole number is the seed itself. None draws one from NumPy's global state."""
    if isinstance(random_state, numbers.Integral):
        return whole(random_state, "random_state", 0)
    return int(generator_of(random_state).randint(2**31 - 1))


def weights_of(sample_weight: Any, count: int) -> Doubles:
    """A weight for each row. One number stands for them all."""
    is_number = isinstance(sample_weight, numbers.Real)
    return sample_weights(np.full(count, sample_weight) if is_number else sample_weight, count)


def encoded_classes(
    y: Any, class_weight: Any, weights: Any = None
) -> tuple[Any, Integers, Doubles]:
    """The sorted classes, each row's index among them, and each class's weight."""
    y = column_or_1d(y, warn=True)
    check_classification_targets(y)
    classes, indices = np.unique(y, return_inverse=True)
    if len(classes) < 2:
        raise InputError("The number of classes has to be greater than one; got 1 class")
    if class_weight is None:
        return classes, indices, np.ones(len(classes))
    with np.errstate(divide="ignore"):  # "balanced" divides by each class's weight.
        factors = compute_class_weight(class_weight, classes=classes, y=y, sample_weight=weights)
    if isinstance(class_weight, str):
        present = np.isfinite(factors)
        factors = np.where(present, factors, 0.0) / present.mean()
    if not (factors >= 0).all():
        raise InputError(f"class_weight must not be negative, and is {class_weight!r}")
    return classes, indices, factors


def as_sparse(*parts: Any, **options: Any) -> Any:
    """A CSR matrix or array, as scikit-learn is configured."""
    arrays = sklearn.get_config().get("sparse_interface") == "sparray"
    return (scipy.sparse.csr_array if arrays else scipy.sparse.csr_matrix)(*parts, **options)


class Estimator(BaseEstimator):
    """An estimator that is fitted once it has a `model_`, and not by a fit that failed."""

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def _keep(self, model: Any, y: Any = None) -> None:
        """Set `model_`. It gets the names of X's columns, unless it takes a kernel's values."""
        names = getattr(self, "feature_names_in_", None)
        takes_rows = not isinstance(getattr(model, "kernel", None), Precomputed)
        remember_table(model, tuple(names) if takes_rows and names is not None else None, y)
        self.model_ = model


class Transformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """An estimator that keeps float32, and takes sparse rows."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _rows_of(self, X: Any, reset: bool) -> Any:
        if not reset:
            check_is_fitted(self)
        return validated(self, X, accept_sparse="csr", dtype=FLOATS, reset=reset)
