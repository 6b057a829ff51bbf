"""How every model turns scores into predictions.

Each method has one body, for Python and for compiled code. A method for a single point reads the
model through `borrowed`, so that threads which share a model do not contend for its reference
count, and calls `keep_alive` once it has finished with it.
"""

import math
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from nbkernels._compile import (
    TAKES_SHORTCUTS,
    InputError,
    RecordType,
    borrowed,
    field_of,
    is_array,
    is_number,
    jitable,
    keep_alive,
    njit,
    overload,
    shortcut,
    tries_first,
)
from nbkernels._compile.formula.gradient_code import NO_GRADIENT_CODE
from nbkernels._inputs import (
    Doubles,
    Fitted,
    FittedToTargets,
    Floats,
    Integers,
    Rows,
    as_doubles,
    as_rows,
    as_vector,
    buffered,
    by_name,
    class_labels,
    filled_with_nan,
    float_type,
    flush_buffer,
    given_or_new,
    nan_for_each_row,
    nan_or_out,
    no_class,
    no_value_or_gradient,
    on_any_backend,
    require_memory,
    scores_or_out,
    unchecked_floats,
    unchecked_shape,
    unstacked,
    widened,
)
from nbkernels.prediction.any_predictor import (
    AnyPredictor,
    any_predictor,
    score_each_row,
    scores_of_few,
)
from nbkernels.prediction.gradient import gradient_at, write_gradients
from nbkernels.prediction.predictor import (
    chosen_class,
    class_of_point,
    evaluate_any_point,
    refuse_nan_scores,
)

# Packed centres take several times their own size, which a fit on a tight memory budget must not
# spend. So centres with more entries than this are packed only for the first prediction.
_MAX_ENTRIES_PACKED_AT_FIT = 1 << 21

_MOST_SHORTCUT_ROWS = 64  # With more, the usual checks of X cost little beside the scores.

_FITTED_AS_TWO = (
    "this model has more than two classes, which compiled code could not know as it fitted: "
    "use decision_one or gradient_one with out, or return the model to Python"
)


# What a call gives in place of an error inside `prange`


def _no_scores(self: "Model", X: Any) -> Floats:
    dtype = self._score_type(unchecked_floats(X))
    return filled_with_nan(np.empty((unchecked_shape(X)[0],) + self.coef.shape[1:], dtype))


def _no_gradients(self: "Model", X: Any) -> Floats:
    return nan_for_each_row(X, self._gradient_shape())


def _no_probabilities(self: "Classifier", X: Any) -> Floats:
    return nan_for_each_row(X, (max(self._predictor.outputs, 2),))


def _no_classes(X: Any) -> Integers:
    return np.full(unchecked_shape(X)[0], -1)


def _no_gradient(self: "Model", out: Floats | None) -> Floats:
    return filled_with_nan(given_or_new(out, self._gradient_shape(), np.float64))


# Shortcuts from Python, which leave nothing but the arithmetic to be done


@shortcut(_MOST_SHORTCUT_ROWS, self=lambda _: True, X=is_array(2), parallel=is_number)
def _scores_at_once(self: "Model", X: Any) -> Any:
    if X.dtype.char == "f":  # Then the result's type needs more thought.
        return None
    scores = score_each_row(self._any_predictor, as_doubles(X))
    if len(scores) == 0:
        return None
    return scores[0] if self.coef.ndim == 1 else scores.T.copy()


@shortcut(_MOST_SHORTCUT_ROWS, self=lambda _: True, x=is_array(1))
def _score_at_once(self: "Model", x: Any) -> Any:
    scores = score_each_row(self._any_predictor, as_doubles(x)[np.newaxis])
    if len(scores) == 0:
        return None
    return scores.item() if self.coef.ndim == 1 else scores[:, 0]


class Model(Fitted):
    """A fitted model that gives one or more scores for each point, and their gradients.

    A subclass supplies `coef` and `_predictor`.

    Attributes:
        coef: The coefficients: a vector if there is one score, and otherwise a matrix.
    """

    coef: Doubles
    _predictor: Any
    _derived: ClassVar[tuple[str, ...]] = ("_predictor",)

    @cached_property
    def _any_predictor(self) -> AnyPredictor:
        """What compiled code has as `_predictor`."""
        gradient_code = getattr(self._predictor, "gradient_code", NO_GRADIENT_CODE)
        return any_predictor(self._predictor, gradient_code, self.coef.size)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        state.pop("_any_predictor", None)
        return state

    def _compiled_fields(self) -> dict[str, Any]:
        return super()._compiled_fields() | {"_predictor": self._any_predictor}

    @by_name
    @on_any_backend
    @jitable(on_failure=_no_gradients)
    def gradient(self, X: Any, *, parallel: bool = True) -> Floats:
        """Compute the gradient of each score with respect to the point, at each row of X.

        A regressor's scores are its predictions. A classifier's are its `decision_function`.

        Args:
            X: The n points, as the rows of a dense or sparse matrix, or of a frame. With
                `Precomputed()`, a row holds a point's kernel values against the training rows. A
                Dask collection gives a lazy Dask array.
            parallel: Whether to use several threads.
            device: Must be "cpu". This method refuses "cuda", and an X that is on a GPU.

        Returns:
            An array of the shape (n, d), or (n, scores, d) if y had columns or more than two
            classes. It has X's float type.
        """
        rows = self._checked_rows(X)
        predictor = self._predictor
        predictor.check_differentiable()
        predictor.check_width(rows)
        self._check_outputs()
        row_length = predictor.outputs * rows.width
        n_bytes = float(rows.values.itemsize) * rows.count * row_length
        require_memory(n_bytes, "The gradient", "Use fewer rows at a time.")
        out = np.empty((rows.count,) + self._gradient_shape(), float_type(rows, rows, rows))
        routine = predictor.gradient_routine()
        write_gradients(predictor, routine, rows, out.reshape(rows.count, row_length), parallel)
        return out

    @by_name
    @jitable(on_failure=_no_gradient)
    def gradient_one(self, x: Any, out: Floats | None = None) -> Floats:
        """Compute the gradient of each score at one point, on one thread.

        In compiled code, with `out`, it allocates nothing.

        Args:
            x: The point, as a vector of the d columns that a row of X has.
            out: A float array of the result's shape, to be overwritten with it.

        Returns:
            `out`, or a new float64 array. Its shape is (d,), or (scores, d) if y had columns or
            more than two classes. Inside `prange`, an error fills it with NaN instead of raising.
        """
        result = given_or_new(out, self._gradient_shape(), np.float64)
        self._write_gradient(x, result)
        return result

    @by_name
    @jitable(on_failure=no_value_or_gradient)
    def value_and_gradient(self, x: Any, out: Floats) -> float:
        """Compute the score of one point and its gradient there, in one pass on one thread.

        The model must have only one score. In compiled code it allocates nothing.

        Args:
            x: The point, as a vector of the d columns that a row of X has.
            out: A float array of the shape that `gradient_one` returns, to be overwritten with the
                gradient.

        Returns:
            The score. Inside `prange`, an error gives NaN, in `out` too, instead of raising.
        """
        if borrowed(self)._predictor.outputs != 1:
            raise InputError("the model has several targets or classes: use gradient_one")
        return self._write_gradient(x, out)

    def _gradient_shape(self) -> tuple[int, ...]:
        model = borrowed(self)
        return model.coef.shape[1:] + (model._predictor.width,)

    def _write_gradient(self, x: Any, out: Floats) -> float:
        """Overwrite `out` with the gradient of each score at x, and return the first score."""
        model = borrowed(self)
        predictor = model._predictor
        predictor.check_differentiable()
        buffer, destination = buffered(out, model._gradient_shape())
        point = widened(as_vector(x, predictor.width))
        score = gradient_at(predictor, predictor.gradient_routine(), point, buffer)
        keep_alive(self)
        flush_buffer(buffer, destination)
        return score

    def _checked_rows(self, X: Any) -> Rows:
        return as_rows(X, "X")

    def _scores(self, X: Any, parallel: bool) -> Floats:
        """Return the scores of the rows of X: a vector if `coef` is one, and else a matrix."""
        rows = self._checked_rows(X)
        self._check_outputs()
        scores = _fastest_scores(self, rows, parallel)
        return unstacked(scores, self.coef, self._score_type(rows))

    def _check_outputs(self) -> None:
        """Refuse to give several scores as one. See `Classifier._fields_as`."""
        if self.coef.ndim == 1 and self._predictor.outputs > 1:
            raise InputError(_FITTED_AS_TWO)

    def _structured_scores(self, rows: Rows, parallel: bool) -> Doubles | None:
        """Return what the predictor would for these rows, if there is a faster way. Python only."""
        return None

    def _score_type(self, rows: Rows) -> Any:
        return float_type(rows, rows, rows)

    def _scores_of_point(self, x: Any, out: Floats | None) -> Any:
        """Return the score of x, or a vector of several. If `out` is given, fill and return it."""
        model = borrowed(self)
        predictor = model._predictor
        buffer, destination = buffered(out, (predictor.outputs,))
        first, _ = evaluate_any_point(predictor, x, buffer)
        several = model.coef.ndim > 1
        keep_alive(self)
        return scores_or_out(first, buffer, destination, several)


def _fastest_scores(model: Model, rows: Rows, parallel: bool) -> Doubles:
    """Return a row of scores for each output, by way of a structured matrix where that is faster.

    The search for structure is Python code, so compiled code always uses the predictor.
    """
    if TAKES_SHORTCUTS.get() and len(few := scores_of_few(model._any_predictor, rows)):
        return few
    scores = model._structured_scores(rows, parallel)
    return model._predictor.evaluate(rows, parallel) if scores is None else scores


@overload(_fastest_scores)
def _scores_by_predictor(model: Any, rows: Any, parallel: Any) -> Any:
    return lambda model, rows, parallel: model._predictor.evaluate(rows, parallel)


class Regressor(Model, FittedToTargets):
    """A model whose scores are its predictions of the targets."""

    _derived = (*Model._derived, "_like_targets")

    def _score_type(self, rows: Rows) -> Any:
        return float_type(rows, rows, self._like_targets)

    @tries_first(_scores_at_once)
    @by_name
    @on_any_backend
    @jitable(on_failure=_no_scores)
    def predict(self, X: Any, *, parallel: bool = True) -> Floats:
        """Predict the targets of each row of X.

        Args:
            X: The n points, as the rows of a dense or sparse matrix, or of a frame. With
                `Precomputed()`, a row holds a point's kernel values against the training rows. A
                Dask collection gives a lazy Dask array.
            parallel: Whether to use several threads.
            device: "cpu", or "cuda" to compute on a GPU, which an X that is already there implies.

        Returns:
            A vector of n predictions, or a matrix with a column for each of y's. It is float32 if
            both X and the fitted y are, and otherwise float64.
        """
        return self._scores(X, parallel)

    @tries_first(_score_at_once)
    @by_name
    @jitable(on_failure=nan_or_out)
    def predict_one(self, x: Any, out: Floats | None = None) -> Any:
        """Predict the targets of one point, on one thread. In compiled code it allocates nothing.

        Args:
            x: The point, as a vector of the d columns that a row of X has.
            out: A float vector with an entry for each target, to be overwritten. Compiled code
                must give it if there are several targets.

        Returns:
            `out`, if it is given. Otherwise a number, or in Python a vector if y had columns.
            Inside `prange`, an error gives NaN instead of raising.
        """
        return self._scores_of_point(x, out)


class Classifier(Model):
    """A model whose scores choose a class.

    Attributes:
        classes: The sorted labels. Compiled code predicts indices into them.
        has_probabilities: Whether `predict_proba` works, which needs the logistic loss.
        is_multinomial: Whether the probabilities are the softmax of the scores. Otherwise each
            class was fitted against the rest.
    """

    classes: Any
    has_probabilities: bool
    is_multinomial: bool

    def _compiled_fields(self) -> dict[str, Any]:
        fields = super()._compiled_fields()
        if is_array(1)(self.classes[:0]):
            fields["classes"] = self.classes
        return fields

    def _fields_as(self, kind: RecordType | None = None) -> dict[str, Any]:
        """A fit in compiled code gives the type for two classes, since only y tells their number.

        With more, compiled code does not see the coefficients. It can predict all the same.
        """
        fields = super()._fields_as(kind)
        if kind is not None and field_of(kind, "coef").ndim < self.coef.ndim:
            fields.update(coef=np.empty(0), intercept=math.nan)
        return fields

    @tries_first(_scores_at_once)
    @by_name
    @on_any_backend
    @jitable(on_failure=_no_scores)
    def decision_function(self, X: Any, *, parallel: bool = True) -> Floats:
        """Compute the scores from which the class of each row of X is chosen.

        Args:
            X: The n points, as the rows of a dense or sparse matrix, or of a frame. With
                `Precomputed()`, a row holds a point's kernel values against the training rows. A
                Dask collection gives a lazy Dask array.
            parallel: Whether to use several threads.
            device: "cpu", or "cuda" to compute on a GPU, which an X that is already there implies.

        Returns:
            For two classes, a vector of n scores that are positive for the second class. For more,
            a matrix with a column for each class, of which the highest wins. It has X's float type.
        """
        return self._scores(X, parallel)

    @tries_first(_score_at_once)
    @by_name
    @jitable(on_failure=nan_or_out)
    def decision_one(self, x: Any, out: Floats | None = None) -> Any:
        """Compute the scores of one point, on one thread. In compiled code it allocates nothing.

        Args:
            x: The point, as a vector of the d columns that a row of X has.
            out: A float vector to be overwritten, with one entry for two classes, and otherwise
                one for each class. Compiled code must give it for more than two classes.

        Returns:
            `out`, if it is given. Otherwise, for two classes, a number that is positive for the
            second, and for more, a vector with each class's score. Inside `prange`, an error gives
            NaN instead of raising.
        """
        return self._scores_of_point(x, out)

    @by_name
    @on_any_backend
    @jitable(on_failure=_no_classes)
    def predict(self, X: Any, *, parallel: bool = True) -> Any:
        """Predict the class of each row of X.

        Args:
            X: The n points, as the rows of a dense or sparse matrix, or of a frame. With
                `Precomputed()`, a row holds a point's kernel values against the training rows. A
                Dask collection gives a lazy Dask array.
            parallel: Whether to use several threads.
            device: "cpu", or "cuda" to compute on a GPU, which an X that is already there implies.

        Returns:
            A vector of n labels from `classes`. Compiled code gets their indices instead.
        """
        scores = _fastest_scores(self, self._checked_rows(X), parallel)
        return class_labels(self, _chosen_classes(scores))

    @by_name
    @jitable(on_failure=no_class)
    def predict_one(self, x: Any) -> Any:
        """Predict the class of one point, on one thread. In compiled code it allocates nothing.

        Args:
            x: The point, as a vector of the d columns that a row of X has.

        Returns:
            A label from `classes`. Compiled code gets its index instead, and inside `prange` an
            error gives -1 instead of raising.
        """
        model = borrowed(self)
        label = class_labels(model, class_of_point(model._predictor, x))
        keep_alive(self)
        return label

    @by_name
    @on_any_backend
    @jitable(on_failure=_no_probabilities)
    def predict_proba(self, X: Any, *, parallel: bool = True) -> Floats:
        """Estimate the probability of each class for each row of X. It needs the logistic loss.

        Args:
            X: The n points, as the rows of a dense or sparse matrix, or of a frame. With
                `Precomputed()`, a row holds a point's kernel values against the training rows. A
                Dask collection gives a lazy Dask array.
            parallel: Whether to use several threads.
            device: "cpu", or "cuda" to compute on a GPU, which an X that is already there implies.

        Returns:
            A matrix of X's float type, with a column for each of `classes`. Each row sums to 1, and
            is highest for the class that `predict` chooses.
        """
        if not self.has_probabilities:
            raise InputError('predict_proba needs a model fitted with loss="logistic"')
        rows = self._checked_rows(X)
        scores = _fastest_scores(self, rows, parallel)
        n_classes = max(len(scores), 2)  # Two classes share one score.
        out = np.empty((rows.count, n_classes), float_type(rows, rows, rows))
        write_probabilities(scores, self.is_multinomial, out)
        return out


@njit
def _chosen_classes(scores: Doubles) -> Integers:
    """Return the index of the class that each column of scores chooses."""
    refuse_nan_scores(scores)
    indices = np.empty(scores.shape[1], np.int64)
    for i in range(len(indices)):
        indices[i] = chosen_class(scores[:, i])
    return indices


@njit
def write_probabilities(scores: Doubles, is_multinomial: bool, out: Floats) -> None:
    """Overwrite each row i of `out` with the class probabilities for column i of `scores`.

    A class's probability is its odds, divided by the sum of all classes' odds. Those are exp(score)
    in a multinomial model, and otherwise the sigmoid of the score. Two classes with the one score s
    have the scores -s and s.
    """
    refuse_nan_scores(scores)
    n_classes = out.shape[1]
    odds = np.empty(n_classes)
    for i, row in enumerate(out):
        best = chosen_class(scores[:, i])
        # Take logarithms, and scale by the largest: all the odds themselves may underflow.
        for k in range(n_classes):
            if len(scores) > 1:
                score = scores[k, i]
            elif k == 1:
                score = scores[0, i]
            else:
                score = -scores[0, i]
            log_sigmoid = min(score, 0.0) - math.log1p(math.exp(-abs(score)))
            odds[k] = score if is_multinomial else log_sigmoid
        largest_log = odds[best]
        total = 0.0
        for k in range(n_classes):
            odds[k] = math.exp(odds[k] - largest_log)
            total += odds[k]
        for k in range(n_classes):
            row[k] = odds[k] / total
        if row.argmax() != best:  # Rounding made a tie, and the chosen class must stay ahead.
            row[best] = row.max() * (1 + np.finfo(out.dtype).eps)


def pack_unless_large(model: Any) -> Any:
    """Build the predictor of a kernel solver's model, unless it is large, and return the model.

    A kernel with a user's code is packed at once whatever the size, since that code may change.
    """
    is_large = model.centers is not None and model.centers.size > _MAX_ENTRIES_PACKED_AT_FIT
    if is_large and not model.kernel._formula.has_user_code:
        return model
    return model._with_derived_fields()
