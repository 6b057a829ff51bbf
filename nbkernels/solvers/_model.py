"""How every model turns scores into predictions."""

import math
from typing import Any, ClassVar

import numpy as np

from nbkernels._compile.fallbacks import on_failure
from nbkernels._compile.faults import InputError
from nbkernels._compile.formula.gradient_code import NO_GRADIENT_CODE, gradient_routine
from nbkernels._compile.options import jit
from nbkernels._compile.pointers import keep_alive
from nbkernels._compile.record_layout import borrowed
from nbkernels._compile.static import Static
from nbkernels._inputs.arrays import Doubles, Floats, Integers, unstacked
from nbkernels._inputs.fitted import Fitted, FittedToTargets, by_name
from nbkernels._inputs.memory import require_memory
from nbkernels._inputs.points import check_out, filled_with_nan, given_or_new, nan_or_out, no_class
from nbkernels._inputs.remote import row_by_row
from nbkernels._inputs.rows import Rows, as_rows, float_type
from nbkernels.operators.gradient import gradient_at, write_gradients
from nbkernels.operators.predictor import (
    chosen_class,
    class_of_point,
    refuse_nan_scores,
)

_MOST_PACKED_AT_ONCE = 1 << 21  # Entries of the centres.


def _no_scores(out: Floats | None) -> Any:
    return nan_or_out(out)


def _no_gradient(self: "Model", out: Floats | None) -> Floats:
    return filled_with_nan(given_or_new(out, self._gradient_shape(), np.float64))


def _no_value_or_gradient(out: Floats) -> float:
    filled_with_nan(out)
    return math.nan


class Model(Fitted):
    """A subclass supplies `coef`, which is a vector if there is one score, and `_predictor`."""

    coef: Doubles
    _predictor: Any
    _derived: ClassVar[tuple[str, ...]] = ("_predictor", "_gradient_code")

    @property
    def _gradient_code(self) -> Static:
        """Kept apart from the predictor, whose type must not depend on the kernel."""
        return getattr(self._predictor, "gradient_code", NO_GRADIENT_CODE)

    @by_name
    @row_by_row
    def gradient(self, X: Any, *, parallel: bool = True) -> Floats:
        """The gradient of the score at each row of X: n x d, or n x scores x d for several.

        A classifier's scores are its `decision_function`.
        """
        rows, predictor = as_rows(X, "X"), self._predictor
        predictor.check_differentiable()
        predictor.check_width(rows)
        size = float(rows.values.itemsize) * rows.count * predictor.outputs * rows.width
        require_memory(size, "The gradient", "Use fewer rows at a time.")
        out = np.empty((rows.count,) + self._gradient_shape(), float_type(rows, rows, rows))
        flat = out.reshape(rows.count, predictor.outputs * rows.width)
        write_gradients(predictor, gradient_routine(self._gradient_code), rows, flat, parallel)
        return out

    @by_name
    @on_failure(_no_gradient)
    def gradient_one(self, x: Any, out: Floats | None = None) -> Floats:
        """The same at one point, on one thread. Compiled, with `out`, it allocates nothing."""
        result = given_or_new(out, self._gradient_shape(), np.float64)
        self._gradient(x, result)
        return result

    @by_name
    @on_failure(_no_value_or_gradient)
    def value_and_gradient(self, x: Any, out: Floats) -> float:
        """Return the one score of x, and write its gradient to `out`, in one pass."""
        if self._score_count() != 1:
            raise InputError("the model has several targets or classes: use gradient_one")
        return self._gradient(x, out)

    def _score_count(self) -> int:
        return self._predictor.outputs

    def _compiled__score_count(self) -> int:
        return borrowed(self)._predictor.outputs

    def _gradient_shape(self) -> tuple[int, ...]:
        return self.coef.shape[1:] + (self._predictor.width,)

    def _compiled__gradient_shape(self) -> tuple[int, ...]:
        model = borrowed(self)
        return model.coef.shape[1:] + (model._predictor.width,)

    def _gradient(self, x: Any, out: Floats) -> float:
        predictor = self._predictor
        predictor.check_differentiable()
        check_out(out, self._gradient_shape())
        found = np.empty((predictor.outputs, predictor.width))
        routine = gradient_routine(self._gradient_code)
        score = gradient_at(predictor, routine, predictor.as_point(x), found)
        out[...] = found.reshape(out.shape)
        return score

    def _compiled__gradient(self, x: Floats, out: Floats) -> float:
        model = borrowed(self)
        score = gradient_at(model._predictor, gradient_routine(model._gradient_code), x, out)
        keep_alive(self)
        return score

    def _scores(self, X: Any, parallel: bool) -> Floats:
        rows = as_rows(X, "X")
        values = self._predictor.evaluate(rows, parallel)
        return unstacked(values, self.coef, self._score_type(rows))

    def _score_type(self, rows: Rows) -> Any:
        return float_type(rows, rows, rows)

    def _score(self, x: Any, out: Floats | None) -> Any:
        return self._predictor.evaluate_in_python(x, out, self.coef.ndim > 1)

    def _compiled__score(self, x: Floats, out: Floats | None) -> Any:
        result = borrowed(self)._predictor.evaluate_one(x, out)
        keep_alive(self)
        return result


class Regressor(Model, FittedToTargets):
    """A model that predicts its scores."""

    _derived = (*Model._derived, "_like_targets")

    def _score_type(self, rows: Rows) -> Any:
        return float_type(rows, rows, self._like_targets)

    @by_name
    @row_by_row
    def predict(self, X: Any, *, parallel: bool = True) -> Floats:
        """The prediction for each row of X; a column for each of y's.

        It is float32 if both X and the fitted y are, and otherwise float64.
        """
        return self._scores(X, parallel)

    @by_name
    @on_failure(_no_scores)
    def predict_one(self, x: Any, out: Floats | None = None) -> Any:
        """The prediction for one point, on one thread. Compiled, it allocates nothing.

        Several targets go to `out`, which compiled code must give; it is then returned.
        """
        return self._score(x, out)


class Classifier(Model):
    """A model that predicts one of the sorted `classes`; in compiled code, its index."""

    classes: Any
    has_probabilities: bool

    @by_name
    @row_by_row
    def decision_function(self, X: Any, *, parallel: bool = True) -> Floats:
        """For two classes, a score that is positive for the second. For more, one for each."""
        return self._scores(X, parallel)

    @by_name
    @on_failure(_no_scores)
    def decision_one(self, x: Any, out: Floats | None = None) -> Any:
        """The same for one point. In compiled code, more than two classes need `out`."""
        return self._score(x, out)

    @by_name
    @row_by_row
    def predict(self, X: Any, *, parallel: bool = True) -> Any:
        """The label of each row of X."""
        return self.classes[self._compiled_predict(X, parallel=parallel)]

    def _compiled_predict(self, X: Any, *, parallel: bool = True) -> Integers:
        return _chosen_classes(self._predictor.evaluate(as_rows(X, "X"), parallel))

    @by_name
    def predict_one(self, x: Any) -> Any:
        """The label of one point, on one thread. Compiled, it allocates nothing."""
        predictor = self._predictor
        return self.classes[class_of_point(predictor, predictor.as_point(x))]

    @on_failure(no_class)
    def _compiled_predict_one(self, x: Floats) -> int:
        index = class_of_point(borrowed(self)._predictor, x)
        keep_alive(self)
        return index

    @by_name
    @row_by_row
    def predict_proba(self, X: Any, *, parallel: bool = True) -> Floats:
        """The probability of each class for each row of X, with the logistic loss."""
        if not self.has_probabilities:
            raise InputError('predict_proba needs a model fitted with loss="logistic"')
        rows = as_rows(X, "X")
        scores = self._predictor.evaluate(rows, parallel)
        out = np.empty((rows.count, max(len(scores), 2)), float_type(rows, rows, rows))
        probabilities(scores, out)
        return out


@jit
def _chosen_classes(scores: Doubles) -> Integers:
    refuse_nan_scores(scores)
    indices = np.empty(scores.shape[1], np.int64)
    for i in range(len(indices)):
        indices[i] = chosen_class(scores[:, i])
    return indices


@jit
def probabilities(scores: Doubles, out: Floats) -> None:
    """Each score's sigmoid, over their sum. The chosen class stays ahead however they round."""
    refuse_nan_scores(scores)
    shares = np.empty(out.shape[1])
    for i, row in enumerate(out):
        best = chosen_class(scores[:, i])
        for k in range(len(row)):
            score = scores[k, i] if len(scores) > 1 else (2 * k - 1) * scores[0, i]
            shares[k] = min(score, 0.0) - math.log1p(math.exp(-abs(score)))
        highest, total = shares[best], 0.0
        for k in range(len(row)):
            shares[k] = math.exp(shares[k] - highest)
            total += shares[k]
        for k in range(len(row)):
            row[k] = shares[k] / total
        if row.argmax() != best:
            row[best] = row.max() * (1 + np.finfo(out.dtype).eps)


def packed_if_needed(model: Any) -> Any:
    """The model of a kernel solver, with its predictor built, unless that is large and can wait.

    A user's kernel cannot: its code may change. Packed centres take several times their own size,
    which a fit on a tight budget must not spend.
    """
    is_large = model.centers is not None and model.centers.size > _MOST_PACKED_AT_ONCE
    return model if is_large and not model.kernel._formula.has_user_code else model._packed()
