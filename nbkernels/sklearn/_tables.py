"""`TableRegressor` and `TableClassifier`: `fit` on a raw table, as scikit-learn estimators."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from nbkernels._inputs import Doubles, Floats, is_frame
from nbkernels.sklearn._common import (
    Estimator,
    check_flag,
    encode_classes,
    seed_of,
    shows_progress,
    uses_threads,
)
from nbkernels.tables.automatic import fit

_ANY_VALUES: dict[str, Any] = {"accept_sparse": "csr", "dtype": None, "ensure_all_finite": False}


class _OnTable(Estimator):
    """What the two estimators share. The parameters are documented on those."""

    def __init__(
        self,
        *,
        exact: bool = False,
        time_limit: float | None = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
        verbose: Any = False,
    ) -> None:
        self.exact = exact
        self.time_limit = time_limit
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        return tags

    def _fit(self, X: Any, y: Any, task: str) -> None:
        self.model_ = fit(
            X,
            y,
            task=task,
            exact=check_flag(self.exact, "exact"),
            seed=seed_of(self.random_state),
            parallel=uses_threads(self.n_jobs),
            progress=shows_progress(self.verbose),
            time_limit=self.time_limit,
        )

    def _training_rows(self, X: Any, y: Any) -> Any:
        """A frame keeps its types, which scikit-learn's checks would take from it."""
        validate_data(
            self, X if is_frame(X) else check_array(X, **_ANY_VALUES), y, skip_check_array=True
        )
        return X

    def _new_rows(self, X: Any) -> Any:
        """A frame's columns go by name, in any order."""
        check_is_fitted(self)
        if is_frame(X):
            return X
        validate_data(self, X, reset=False, **_ANY_VALUES)
        return X

    @property
    def feature_importances_(self) -> Doubles:
        check_is_fitted(self)
        return np.array([self.model_.relevance[column.name] for column in self.model_.columns])


class TableRegressor(MultiOutputMixin, RegressorMixin, _OnTable):
    """Regression on a raw table, by `fit`, with a learned kernel. scikit-learn has no such class.

    Args:
        exact: If true, a long table too gets one exact fit, in place of local experts.
        time_limit: Seconds within which to finish, give or take a step.
        random_state: For the order of the rows, which decides those that are learned on.
        n_jobs: 1 to use no threads. Anything else uses Numba's.
        verbose: Whether to draw a progress bar.

    Attributes:
        model_: The fitted model, for error bars, plots, compiled code and `save`.
        feature_importances_: Each column's `relevance`.
        n_features_in_: The number of columns of X.
        feature_names_in_: Their names, if X was a frame with text as its names.
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Learn the kernel, and fit the regression.

        Args:
            X: A frame or a matrix, which may hold text, times and gaps.
            y: A target for each row, or several as columns.

        Returns:
            The estimator itself.
        """
        X = self._training_rows(X, y)
        self._fit(X, check_array(y, ensure_2d=False, input_name="y"), "regression")
        return self

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Predict the targets.

        Args:
            X: New rows.
            return_std: Whether to return the standard deviation of each row's y too.

        Returns:
            A prediction for each row, with y's columns; or those and their deviations.
        """
        X = self._new_rows(X)
        predictions = self.model_.predict(X)
        return (predictions, self.model_.predict_std(X)) if return_std else predictions


class TableClassifier(ClassifierMixin, _OnTable):
    """Classification of a raw table, by `fit`, with a learned kernel and calibrated probabilities.

    Args:
        exact: If true, a long table too gets one exact fit, in place of local experts.
        time_limit: Seconds within which to finish, give or take a step.
        random_state: For the order of the rows, which decides those that are learned on.
        n_jobs: 1 to use no threads. Anything else uses Numba's.
        verbose: Whether to draw a progress bar.

    Attributes:
        classes_: The sorted labels.
        model_: The fitted model, for plots, compiled code and `save`.
        feature_importances_: Each column's `relevance`.
        n_features_in_: The number of columns of X.
        feature_names_in_: Their names, if X was a frame with text as its names.
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Learn the kernel, and fit the classifier.

        Args:
            X: A frame or a matrix, which may hold text, times and gaps.
            y: A label for each row.

        Returns:
            The estimator itself.
        """
        X = self._training_rows(X, y)
        classes, indices, _ = encode_classes(y, None)
        self._fit(X, classes[indices], "classification")
        self.classes_ = classes
        return self

    def predict(self, X: Any) -> Any:
        """Predict the most probable class.

        Args:
            X: New rows.

        Returns:
            A label for each row.
        """
        X = self._new_rows(X)
        return self.model_.predict(X)

    def predict_proba(self, X: Any) -> Floats:
        """Estimate the probability of each class.

        Args:
            X: New rows.

        Returns:
            A row for each of X's, with a column for each of `classes_`.
        """
        X = self._new_rows(X)
        return self.model_.predict_proba(X)

    def decision_function(self, X: Any) -> Floats:
        """Compute the log odds.

        Args:
            X: New rows.

        Returns:
            For two classes, those of the second. For more, a column for each class.
        """
        X = self._new_rows(X)
        return self.model_.decision_function(X)
