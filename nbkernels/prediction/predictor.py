"""`Predictor`: a model's coefficients, packed so as to score a batch of rows or a single point.

A predictor has one or more outputs, such as one for each target or class, and gives a float64 score
for each. The scores of a batch are held with a row for each output and a column for each point.

The methods for a single point run only in compiled code, and allocate nothing: the caller lends
them `scratch`. In place of raising they return a `Fault`, which is 0 on success.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nbkernels._compile import (
    PYTHON_ONLY,
    STACK_DOUBLES,
    InputError,
    KernelInputError,
    Record,
    Static,
    jitable,
    keep_alive,
    njit,
    overload,
    stack_doubles,
)
from nbkernels._compile.formula.gradient_code import NO_GRADIENT_CODE, gradient_routine
from nbkernels._inputs import (
    Doubles,
    Floats,
    Rows,
    as_vector,
    as_wide_row,
    check_point,
    refuse_integers,
    widened,
)

_NAN_CAUSES = "the kernel is not defined there, or overflows, or the fit failed inside prange"
_NAN_SCORE = "X has a score of NaN in row {}: " + _NAN_CAUSES
_NAN_POINT_SCORE = "x has a score of NaN: " + _NAN_CAUSES


class Predictor(Record):
    """A subclass supplies these fields, `score_rows` and `score_point`, and may supply a gradient.

    Attributes:
        width: The number of columns of the data.
        outputs: The number of scores of each point.
        scratch: The number of doubles that `score_point` needs to work in.
    """

    width: int
    outputs: int
    scratch: int

    def score_rows(self, X: Rows, parallel: bool) -> Doubles:
        """Return the scores of the rows of X, as an array of the shape (outputs, X.count)."""
        raise TypeError(f"{type(self).__name__} has no scores")

    def score_point(self, x: Floats, scratch: Doubles, scores: Doubles) -> int:
        """Overwrite `scores` with those of x. Return a fault, or 0."""
        raise TypeError(f"{type(self).__name__} has no scores")

    def takes_gaps(self) -> bool:
        """Return whether a point may hold NaN."""
        return False

    def concrete(self) -> Any:
        """Return what to pass to a late call that needs this predictor's own class."""
        return self

    def gradient_routine(self) -> int:
        """Return the address of the routine that `gradient_code` names, or 0. Python only."""
        return gradient_routine(getattr(self, "gradient_code", NO_GRADIENT_CODE))

    def gradient_scratch(self) -> int:
        """Return the number of doubles that `add_gradient` needs to work in."""
        return 0

    def add_gradient(
        self, routine: int, x: Doubles, output: int, scratch: Doubles, sums: Doubles
    ) -> int:
        """Add one output's score at x to `sums[0]`, and its gradient to `sums[1:]`.

        `routine` is the result of `gradient_routine`. Return a fault, or 0.
        """
        return 0

    def check_differentiable(self) -> None:
        """Raise if the scores have no gradient."""

    def check_width(self, X: Rows) -> None:
        """Refuse rows that do not have the columns of the training data."""
        if X.width != self.width:
            raise InputError(
                "X has {} columns, and the model was fitted for {}", X.width, self.width
            )

    def evaluate(self, X: Rows, parallel: bool) -> Doubles:
        """Check the width of X, and return its scores in the shape (outputs, X.count)."""
        self.check_width(X)
        return self.score_rows(X, parallel)


def add_intercepts(scores: Doubles, intercept: Doubles) -> Doubles:
    """Add each output's intercept to its row of `scores`, in place, and return `scores`."""
    scores += intercept[:, np.newaxis]
    return scores


@overload(add_intercepts)
def _add_intercepts_by_loops(scores: Any, intercept: Any) -> Any:
    def add(scores: Doubles, intercept: Doubles) -> Doubles:
        for output in range(len(scores)):
            for i in range(scores.shape[1]):
                scores[output, i] += intercept[output]
        return scores

    return add


@njit
def refuse_nan_scores(scores: Doubles) -> None:
    """Refuse a batch with a score of NaN, from which no class can be chosen. Name the first row."""
    for i in range(scores.shape[1]):
        for output in range(len(scores)):
            if math.isnan(scores[output, i]):
                raise InputError(_NAN_SCORE, i)


@jitable
def chosen_class(scores: Doubles) -> int:
    """Return the index of the class that a point's scores choose. None of them may be NaN.

    Two classes share one score, which is positive for the second. Otherwise the highest wins.
    """
    if len(scores) == 1:
        return int(scores[0] > 0)
    return int(scores.argmax())


@njit
def evaluate_point(predictor: Predictor, x: Floats, out: Floats | None) -> tuple[float, int]:
    """Check x, and write its scores to `out` unless that is None.

    Return the first score and the index of the chosen class, which is -1 if a score is NaN.
    """
    check_point(x, predictor.width, predictor.takes_gaps())
    refuse_integers(out)
    needed = predictor.scratch + predictor.outputs
    work = stack_doubles(STACK_DOUBLES) if needed <= STACK_DOUBLES else np.empty(needed)
    scores = work[predictor.scratch : needed]
    fault = predictor.score_point(x, work, scores)
    keep_alive(predictor)
    if fault:
        raise KernelInputError("x", fault, False)
    if out is not None:
        if len(out) != len(scores):
            raise InputError("out must have one entry for each target or class")
        for output in range(len(scores)):
            out[output] = scores[output]
    for output in range(len(scores)):
        if math.isnan(scores[output]):
            return scores[0], -1
    return scores[0], chosen_class(scores)


def evaluate_any_point(predictor: Predictor, x: Any, out: Floats | None) -> tuple[float, int]:
    """Do as `evaluate_point`. In Python, x may be any kind of point."""
    row = as_wide_row(x, predictor.width)
    if row is None:
        return evaluate_point(predictor, widened(as_vector(x, predictor.width)), out)
    scores = predictor.evaluate(row, parallel=False)[:, 0]
    if out is not None:
        out[:] = scores
    return float(scores[0]), -1 if np.isnan(scores).any() else chosen_class(scores)


@overload(evaluate_any_point)
def _evaluate_vector(predictor: Any, x: Any, out: Any) -> Any:
    return lambda predictor, x, out: evaluate_point(predictor, x, out)


@jitable
def class_of_point(predictor: Predictor, x: Any) -> int:
    """Return the index of the class or the cluster that the scores of any kind of point choose."""
    _, index = evaluate_any_point(predictor, x, None)
    if index < 0:
        raise InputError(_NAN_POINT_SCORE)
    return index


@dataclass(frozen=True, eq=False)
class Summed(Predictor):
    """The sum of two predictors' scores. Only the first may have a `gradient_code`."""

    width: int
    outputs: int
    scratch: int
    first: Predictor
    second: Predictor
    gradient_code: Static = field(metadata=PYTHON_ONLY)

    def score_rows(self, X: Rows, parallel: bool) -> Doubles:
        return self.first.score_rows(X, parallel) + self.second.score_rows(X, parallel)

    def score_point(self, x: Floats, scratch: Doubles, scores: Doubles) -> int:
        second_scores = scratch[self.scratch - self.outputs : self.scratch]
        fault = self.first.score_point(x, scratch, scores)
        if not fault:
            fault = self.second.score_point(x, scratch, second_scores)
        for output in range(len(scores)):
            scores[output] += second_scores[output]
        return fault

    def check_differentiable(self) -> None:
        self.first.check_differentiable()
        self.second.check_differentiable()

    def gradient_scratch(self) -> int:
        return max(self.first.gradient_scratch(), self.second.gradient_scratch())

    def add_gradient(
        self, routine: int, x: Doubles, output: int, scratch: Doubles, sums: Doubles
    ) -> int:
        fault = self.first.add_gradient(routine, x, output, scratch, sums)
        if fault:
            return fault
        no_routine = 0
        return self.second.add_gradient(no_routine, x, output, scratch, sums)


def summed(first: Any, second: Predictor) -> Summed:
    """Return the predictor whose scores are the sum of these two predictors' scores."""
    # The two take turns in the same scratch. The second's scores are kept after it.
    scratch = max(first.scratch, second.scratch) + first.outputs
    gradient_code = getattr(first, "gradient_code", NO_GRADIENT_CODE)
    return Summed(first.width, first.outputs, scratch, first, second, gradient_code)
