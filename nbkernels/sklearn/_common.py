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

from nbkernels._compile import CALLER_WARNS, InputError, setting, warn
from nbkernels._inputs import (
    DenseRows,
    Doubles,
    Integers,
    as_floats,
    as_rows,
    check_integer,
    is_frame,
    is_sparse,
    refuse_times,
    remember_table,
    sample_weights,
)
from nbkernels._iteration import report
from nbkernels.kernels.base import Precomputed

FLOATS = [np.float64, np.float32]  # scikit-learn keeps these, and converts others to the first.
NO_Y = "no_validation"  # What `validate_data` takes as y when there is none.
_FEW_ENTRIES = 1 << 15
_SEED_LIMIT = 2**31 - 1  # A seed that is drawn at random lies below this, to fit any C long.
_ADVICE = {
    "iteration limit": "Raise any penalty or max_iter, or scale the columns of X.",
    "stalled": "It can get no further: raise any penalty, nu or tol, or scale the columns of X.",
}


# Warnings


class ConvergenceWarning(exceptions.ConvergenceWarning, report.ConvergenceWarning):
    """A solver stopped short. A filter on either package's warning applies to this one."""


def warn_if_stopped_early(outcome: report.Report) -> None:
    """Warn if the solver stopped short, with advice in terms of an estimator's parameters."""
    if outcome.converged:
        return
    warn(
        f"Solver terminated early ({outcome.reason}), at a residual of {outcome.residual:.2g}. "
        f"{_ADVICE[outcome.reason]}",
        ConvergenceWarning,
    )


def fit_and_warn(fit: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """Call a `fit_*` function, with `warn_if_stopped_early` in place of its own warning."""
    with setting(CALLER_WARNS, True):
        model = fit(*args, **options)
    warn_if_stopped_early(model.report)
    return model


# Parameters


def is_word(parameter: Any, word: str) -> bool:
    """Whether a parameter is this string. `==` alone would not do, since it may be an array."""
    return isinstance(parameter, str) and parameter == word


def check_flag(value: Any, name: str) -> bool:
    """Return the value as a bool, if it is True or False."""
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def iteration_limit(max_iter: Any) -> int | None:
    """Return `max_iter` as an int; or None for -1, which asks for the solver's own limit."""
    limit = check_integer(max_iter, "max_iter", -1)
    return None if limit == -1 else limit


def uses_threads(n_jobs: Any) -> bool:
    """Whether to use Numba's threads, as any `n_jobs` but 1 does."""
    if n_jobs is not None and check_integer(n_jobs, "n_jobs", -sys.maxsize) == 0:
        raise InputError("n_jobs must not be 0")
    return bool(n_jobs != 1)


def shows_progress(verbose: Any) -> bool:
    """Whether to draw a progress bar, for a `verbose` that is a flag or a level."""
    if isinstance(verbose, bool | np.bool_):
        return bool(verbose)
    return check_integer(verbose, "verbose", 0) > 0


def generator_of(random_state: Any) -> Any:
    """Return the `RandomState` that scikit-learn makes of this parameter."""
    try:
        return check_random_state(random_state)
    except ValueError as error:
        raise InputError(f"random_state: {error}") from None


def seed_of(random_state: Any) -> int:
    """Return a whole number itself, or else draw a seed. None draws from NumPy's global state."""
    if isinstance(random_state, numbers.Integral):
        return check_integer(random_state, "random_state", 0)
    return int(generator_of(random_state).randint(_SEED_LIMIT))


# Data


def note_column_names(estimator: Any, X: Any) -> None:
    """Keep a frame's names for `model_`. scikit-learn 1.7 does not read a polars frame's."""
    is_named = is_frame(X) and all(isinstance(label, str) for label in X.columns)
    estimator._column_names = tuple(X.columns) if is_named else None


def validate(estimator: Any, X: Any, y: Any = NO_Y, **checks: Any) -> Any:
    """Call `validate_data`. If X has anything but finite numbers, the error also says where."""
    if is_frame(X):
        refuse_times(X, "X")
    if checks.get("reset", True):
        note_column_names(estimator, X)
    try:
        return validate_data(estimator, X, y, **checks)
    except (TypeError, ValueError) as error:
        if not is_frame(X) and not str(error).startswith("Input X contains"):
            raise
        try:
            as_rows(X, "X")
        except InputError as our_error:
            raise InputError(f"{our_error}. {error}") from None
        raise


def without_recheck(X: Any) -> Any:
    """Wrap a dense X from `validate` as checked rows, so that it is not searched for NaN again."""
    if is_sparse(X):
        return X
    count, width = X.shape
    return DenseRows(as_floats(X, "X"), count, width)


def weights_of(sample_weight: Any, count: int) -> Doubles:
    """Return a checked weight for each row. As in scikit-learn, one number stands for them all."""
    if isinstance(sample_weight, numbers.Real):
        sample_weight = np.full(count, sample_weight)
    return sample_weights(sample_weight, count)


def encode_classes(
    y: Any, class_weight: Any, weights: Doubles | None = None
) -> tuple[Any, Integers, Doubles]:
    """Return the sorted classes, each row's index among them, and each class's weight.

    "balanced" evens out the classes' sums of `weights`, or without those their numbers of rows.
    """
    y = column_or_1d(y, warn=True)
    check_classification_targets(y)
    classes, indices = np.unique(y, return_inverse=True)
    if len(classes) < 2:
        raise InputError("The number of classes has to be greater than one; got 1 class")
    if class_weight is None:
        return classes, indices, np.ones(len(classes))
    with np.errstate(divide="ignore"):  # "balanced" divides by each class's weight.
        factors = compute_class_weight(class_weight, classes=classes, y=y, sample_weight=weights)
    if isinstance(class_weight, str):  # Balance as if the classes without weight did not exist.
        present = np.isfinite(factors)
        factors = np.where(present, factors, 0.0) / present.mean()
    if not (factors >= 0).all():
        raise InputError(f"class_weight must not be negative, and is {class_weight!r}")
    return classes, indices, factors


def is_small(X: Any) -> bool:
    """Whether a sparse X should be made dense, so that both forms give the very same model."""
    return bool(X.shape[0] * X.shape[1] <= _FEW_ENTRIES)


def as_csr(contents: Any, shape: Any = None) -> Any:
    """Make a CSR matrix; or a CSR array, if scikit-learn is configured for those."""
    if sklearn.get_config().get("sparse_interface") == "sparray":
        return scipy.sparse.csr_array(contents, shape=shape)
    return scipy.sparse.csr_matrix(contents, shape=shape)


# Base classes


class Estimator(BaseEstimator):
    """An estimator that is fitted once it has a `model_`, and not by a fit that failed."""

    _column_names: tuple[str, ...] | None = None

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def _set_model(self, model: Any, y: Any = None) -> None:
        """Set `model_`. It gets the names of X's columns, unless it takes a kernel's values."""
        takes_rows = not isinstance(getattr(model, "kernel", None), Precomputed)
        column_names = self._column_names if takes_rows else None
        remember_table(model, column_names, y)
        self.model_ = model


class Transformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """An estimator that keeps float32, and takes sparse rows."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _check_rows(self, X: Any, *, reset: bool) -> Any:
        """Validate X: for a fit if `reset`, and otherwise against the columns of the last fit."""
        if not reset:
            check_is_fitted(self)
        return validate(self, X, accept_sparse="csr", dtype=FLOATS, reset=reset)
