"""The models that `fit` returns when it learns the kernel."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from nbkernels._compile import PYTHON_ONLY, InputError, by_type, is_array_type
from nbkernels._inputs import (
    Doubles,
    Floats,
    Integers,
    Rows,
    as_rows,
    by_name,
    check_positive,
    dense_chunk,
    unstacked,
)
from nbkernels.gp.data import Data, dense_rows
from nbkernels.gp.posterior import Local
from nbkernels.models.base import Model
from nbkernels.prediction.predictor import Predictor
from nbkernels.tables import explaining
from nbkernels.tables.calibration import COVERAGES, Link, Spread, fit_spread
from nbkernels.tables.columns import GAP, Column, read_any
from nbkernels.tables.encoding import Encoding, encode_rows
from nbkernels.tables.predictor import on_table
from nbkernels.tuning.planned_fit import PlannedClassifier, PlannedRegressor

_NEIGHBOURS = 32  # For an error bar. The calibration makes up for those that are further.


@by_type
def _with_gaps_marked(X: Any) -> Callable[..., Any]:
    """Replace NaN by `GAP` in compiled code. From Python, `read_any` has done so already."""
    if is_array_type(X):
        return lambda X: np.where(np.isnan(X), GAP, X).astype(X.dtype)
    return lambda X: X


@dataclass(frozen=True, eq=False)
class _OfTable(Model):
    """What the two models share. The fields are documented on those."""

    columns: tuple[Column, ...] = field(metadata=PYTHON_ONLY, repr=False, kw_only=True)
    encoding: Encoding = field(metadata=PYTHON_ONLY, repr=False, kw_only=True)
    stretch: Doubles = field(metadata=PYTHON_ONLY, repr=False, kw_only=True)
    sample: Doubles = field(metadata=PYTHON_ONLY, repr=False, kw_only=True)
    n_rows: int = field(kw_only=True)
    error: float = field(kw_only=True)

    def __str__(self) -> str:
        return explaining.summary(self)

    def _in_own_columns(self, table: Any, argument: str) -> Any:
        return read_any(self.columns, super()._in_own_columns(table, argument))

    def _checked_rows(self, X: Any) -> Rows:
        return as_rows(_with_gaps_marked(X), "X")

    def _structured_scores(self, rows: Rows, parallel: bool) -> None:
        return None

    @by_name
    def as_numbers(self, X: Any) -> Doubles:
        """Turn a table into the rows of numbers that the model takes in compiled code.

        Args:
            X: Rows with the columns of the fit.

        Returns:
            A float64 matrix, in the order of `columns`. A time is its seconds since 1970, a
            category has its `Column.codes`, and a gap or an unseen level is NaN.
        """
        rows = as_rows(X, "X")
        self._predictor.check_width(rows)
        numbers = dense_chunk(rows, 0, rows.count)
        numbers[numbers == GAP] = np.nan
        return numbers

    def as_features(self, X: Any) -> Doubles:
        """Turn a table into the features to which `kernel` and `model` apply.

        Args:
            X: Rows with the columns of the fit.

        Returns:
            A float64 matrix. `encoding.sources` has the column from which each feature comes.
        """
        return encode_rows(self.encoding, self.as_numbers(X))

    @cached_property
    def relevance(self) -> dict[str, float]:
        """Each column's share in how much predictions change if it is shuffled, largest first."""
        return explaining.relevance(self)

    def effect(self, column: str | int) -> tuple[Any, Doubles]:
        """Compute the mean prediction over training rows, as one column is set to each value.

        Args:
            column: A column's name, or its position.

        Returns:
            The values, and a prediction for each. For classes, that is a row of probabilities.
        """
        return explaining.effect(self, column)

    def plot_relevance(self, axes: Any = None) -> Any:
        """Draw the largest shares of `relevance` as bars. It needs Matplotlib.

        Args:
            axes: Where to draw. By default, in a new figure.

        Returns:
            The axes.
        """
        return explaining.plot_relevance(self, axes)

    def plot_effect(self, column: str | int, axes: Any = None) -> Any:
        """Draw a column's `effect`. It needs Matplotlib.

        Args:
            column: A column's name, or its position.
            axes: Where to draw. By default, in a new figure.

        Returns:
            The axes.
        """
        return explaining.plot_effect(self, column, axes)


@dataclass(frozen=True, eq=False)
class TableRegressor(_OfTable, PlannedRegressor):
    """The regression model of a table, from `fit`. Printing it shows what it learned.

    Attributes:
        model: The solver's model, which takes `as_features(X)`.
        plan: The ways to fit that were considered, and the one that was taken.
        kernel: The learned kernel, which also takes those features. Its k(x, x) is 1.
        lam: The penalty of the fit.
        choice: The way that was taken, in words.
        exact: Whether one fit of the kernel itself took all the rows.
        report: How the solver ended.
        coef: The coefficients of `model`.
        columns: How each column is read.
        encoding: Turns a row of numbers into features.
        stretch: The factor on each feature by which near rows are found.
        sample: Some training rows as numbers, for `relevance` and `effect`.
        n_rows: The number of rows of the fit's X.
        error: An estimate of the root mean square error on new rows. It is NaN for a named loss.
        centers: The features of the training rows, for error bars.
        honest_rows: The rows of `centers` on which the error bars are calibrated.
        honest_predictions: Their predictions by a fit that lacked them, with a row for each target.
        honest_residuals: The errors of those.
        column_names: The column names of the fit's X if that was a frame, and otherwise None. The
            columns of a new frame are matched to them by name.
        float32_targets: Whether y was float32. Only then does float32 X give float32 predictions.
    """

    centers: Doubles = field(metadata=PYTHON_ONLY, repr=False)
    honest_rows: Integers = field(metadata=PYTHON_ONLY, repr=False)
    honest_predictions: Doubles = field(metadata=PYTHON_ONLY, repr=False)
    honest_residuals: Doubles = field(metadata=PYTHON_ONLY, repr=False)

    @cached_property
    def _predictor(self) -> Predictor:
        return on_table(self.encoding, self.model._predictor, None)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        state.pop("_error_model", None)
        return state

    @cached_property
    def _error_model(self) -> tuple[Predictor, Spread]:
        """The variance of the process given the nearest rows, and its calibration."""
        if len(self.honest_rows) == 0:
            raise InputError("error bars need a fit with the default loss and option")
        n = len(self.centers)
        data = Data(self.centers, np.zeros((1, n)), np.full(n, self.lam), False)
        local = Local(self.kernel, data, self.stretch, min(_NEIGHBOURS, n), 0.0)
        variances = local.left_out(self.honest_rows, _NEIGHBOURS, True).variances
        deviations = np.sqrt(np.maximum(variances, 0.0) + self.lam + np.finfo(float).eps)
        spread = fit_spread(self.honest_predictions, self.honest_residuals, deviations)
        return local.variance(0.0), spread

    def _bars(self, X: Any, noise: bool, parallel: bool) -> tuple[Doubles, Doubles]:
        """Return the predictions and their deviations, with a row for each target."""
        variance, spread = self._error_model
        numbers = self.as_numbers(X)
        features = dense_rows(encode_rows(self.encoding, numbers))
        predictions = self.model._predictor.evaluate(features, parallel)
        deviations = np.sqrt(variance.evaluate(features, parallel) + noise * self.lam)
        factors = list(map(np.interp, predictions, spread.knots, spread.factors))
        return predictions, np.hypot(deviations * factors, self._doubts_from_gaps(numbers))

    def _doubts_from_gaps(self, numbers: Doubles) -> Doubles:
        """Return the deviation that gaps add, in the columns where training saw next to none."""
        is_new = np.isnan(numbers) & ~np.isnan(self.sample).any(axis=0)
        doubts = np.zeros((self._predictor.outputs, len(numbers)))
        for column in np.flatnonzero(is_new.any(axis=0)).tolist():
            costs = explaining.cost_of_gap(self, column)
            doubts = np.hypot(doubts, costs[:, np.newaxis] * is_new[:, column])
        return doubts

    def predict_std(self, X: Any, noise: bool = True, *, parallel: bool = True) -> Floats:
        """Estimate the standard deviation of each row's y about its prediction.

        It is calibrated so that 95% of new rows lie within 1.96 times it.

        Args:
            X: Rows with the columns of the fit.
            noise: Whether to describe a new measurement. Otherwise it describes only the error in
                the function.
            parallel: Whether to use several threads.

        Returns:
            A float64 array in the shape of `predict(X)`.
        """
        _, deviations = self._bars(X, noise, parallel)
        return unstacked(deviations, self.coef, np.float64)

    def predict_interval(
        self, X: Any, coverage: float = 0.95, *, parallel: bool = True
    ) -> tuple[Floats, Floats]:
        """Compute an interval for each row's y, without assuming that errors are normal.

        Args:
            X: Rows with the columns of the fit.
            coverage: The share of new rows whose y should lie in their interval.
            parallel: Whether to use several threads.

        Returns:
            The lower ends and the upper ends, each in the shape of `predict(X)`.
        """
        if check_positive(coverage, "coverage") >= 1:
            raise InputError("coverage must be below 1, not {}", coverage)
        predictions, deviations = self._bars(X, True, parallel)
        _, spread = self._error_model
        widths = deviations * [[np.interp(coverage, COVERAGES, row)] for row in spread.widths]
        low = unstacked(predictions - widths, self.coef, np.float64)
        return low, unstacked(predictions + widths, self.coef, np.float64)


@dataclass(frozen=True, eq=False)
class TableClassifier(_OfTable, PlannedClassifier):
    """The classifier of a table, from `fit`. Printing it shows what it learned.

    Attributes:
        model: The solver's model, which takes `as_features(X)` and gives uncalibrated scores.
        plan: The ways to fit that were considered, and the one that was taken.
        kernel: The learned kernel, which also takes those features. Its k(x, x) is 1.
        lam: The penalty of the fit.
        choice: The way that was taken, in words.
        exact: Whether one fit of the kernel itself took all the rows.
        report: How the solver ended.
        coef: The coefficients of `model`.
        classes: The sorted labels.
        has_probabilities: Whether `predict_proba` works, as it does unless a loss was named.
        is_multinomial: Whether the probabilities are the softmax of the scores.
        columns: How each column is read.
        encoding: Turns a row of numbers into features.
        stretch: The factor on each feature by which near rows are found.
        sample: Some training rows as numbers, for `relevance` and `effect`.
        n_rows: The number of rows of the fit's X.
        error: An estimate of the log loss on new rows. It is NaN for a named loss.
        accuracy: An estimate of the share of new rows that get the right class, or NaN likewise.
        link: Turns the scores of `model` into log odds. It is None for a named loss.
        column_names: The column names of the fit's X if that was a frame, and otherwise None. The
            columns of a new frame are matched to them by name.
    """

    accuracy: float
    link: Link | None = field(metadata=PYTHON_ONLY, repr=False)

    @cached_property
    def _predictor(self) -> Predictor:
        return on_table(self.encoding, self.model._predictor, self.link)
