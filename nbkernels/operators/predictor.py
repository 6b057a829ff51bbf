"""What a model predicts with: one or more scores, for a batch of rows or for a single point."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nbkernels._compile.faults import InputError, KernelInputError
from nbkernels._compile.options import by_type, jit, jitable
from nbkernels._compile.pointers import STACK_DOUBLES, keep_alive, stack_doubles
from nbkernels._compile.records import PYTHON_ONLY, Record
from nbkernels._compile.static import Static
from nbkernels._inputs.arrays import Doubles, Floats
from nbkernels._inputs.points import as_vector, check_out, check_point, refuse_integers
from nbkernels._inputs.rows import Rows

_NAN_SCORE = "X has a score of NaN in row {}: the kernel is not defined there, or overflows"


class Predictor(Record):
    """A subclass supplies these fields and the two sums. Scores are computed in float64."""

    width: int  # Of the data.
    outputs: int
    scratch: int  # Doubles that `sum_one` needs.

    def sum_rows(self, X: Rows, parallel: bool) -> Doubles:
        """The scores of the rows of X, with a row of results for each output."""
        raise TypeError(f"{type(self).__name__} has no scores")

    def sum_one(self, x: Floats, scratch: Doubles, scores: Doubles) -> int:
        """Write the scores of x, and return a fault or 0. For compiled code."""
        raise TypeError(f"{type(self).__name__} has no scores")

    def gradient_scratch(self) -> int:
        """Doubles that `add_gradient` needs."""
        return 0

    def add_gradient(
        self, routine: int, x: Doubles, t: int, scratch: Doubles, sums: Doubles
    ) -> int:
        """Add score t of x to `sums[0]`, and its gradient to the rest. Returns a fault, or 0.

        `routine` is the address of the predictor's `gradient_code`, if it has any.
        """
        return 0

    def check_differentiable(self) -> None:
        """Raise if there is no `add_gradient`."""

    def evaluate(self, X: Rows, parallel: bool) -> Doubles:
        """`sum_rows`, after a check."""
        self.check_width(X)
        return self.sum_rows(X, parallel)

    def check_width(self, X: Rows) -> None:
        if X.width != self.width:
            raise InputError(
                "X has {} columns, and the model was fitted for {}", X.width, self.width
            )

    def evaluate_one(self, x: Floats, out: Floats | None) -> Any:
        """The score of x as a number; or `out`, with every score in it."""
        if out is None and self.outputs != 1:
            raise InputError("out is needed, because the model has several targets or classes")
        return _number_or_out(evaluate_point(self, x, out)[0], out)

    def as_point(self, x: Any) -> Doubles:
        """Any kind of point as a vector. Python only."""
        return as_vector(x, self.width).astype(np.float64)

    def evaluate_in_python(self, x: Any, out: Floats | None, several: bool) -> Any:
        """`evaluate_one` for any kind of point, where several scores need no `out`."""
        scores = np.empty(self.outputs)
        evaluate_point(self, self.as_point(x), scores)
        if check_out(out, (self.outputs,)) is None:
            return scores if several else float(scores[0])
        assert out is not None
        out[:] = scores
        return out


@by_type
def _number_or_out(number: Any, out: Any) -> Callable[..., Any]:
    return _out if hasattr(out, "ndim") else _number


def _number(number: float, out: None) -> float:
    return number


def _out(number: float, out: Floats) -> Floats:
    return out


@jitable
def chosen_class(scores: Doubles) -> int:
    """The index of the highest score; of two classes, the second if the one score is positive.

    It is -1 if a score is NaN.
    """
    for score in scores:
        if math.isnan(score):
            return -1
    return int(scores[0] > 0) if len(scores) == 1 else int(scores.argmax())


@jit
def evaluate_point(predictor: Predictor, x: Floats, out: Floats | None) -> tuple[float, int]:
    """The first score of x, and the class that the scores choose. `out` receives them all."""
    check_point(x, predictor.width)
    refuse_integers(out)
    needed = predictor.scratch + predictor.outputs
    work = stack_doubles(STACK_DOUBLES) if needed <= STACK_DOUBLES else np.empty(needed)
    scores = work[predictor.scratch : needed]
    fault = predictor.sum_one(x, work, scores)
    keep_alive(predictor)
    if fault:
        raise KernelInputError("x", fault, False)
    if out is not None:
        if len(out) != len(scores):
            raise InputError("out must have one entry for each target or class")
        for k in range(len(scores)):
            out[k] = scores[k]
    return scores[0], chosen_class(scores)


@jitable
def class_of_point(predictor: Predictor, x: Floats) -> int:
    """The class or the cluster that the scores of x choose."""
    index = evaluate_point(predictor, x, None)[1]
    if index < 0:
        raise InputError("x has a score of NaN: the kernel is not defined there, or overflows")
    return index


@jit
def refuse_nan_scores(scores: Doubles) -> None:
    """No class can be chosen for a row of X, here a column, that has a score of NaN."""
    for i in range(scores.shape[1]):
        for t in range(len(scores)):
            if math.isnan(scores[t, i]):
                raise InputError(_NAN_SCORE, i)


@jit
def add_intercepts(scores: Doubles, intercept: Doubles) -> Doubles:
    """Add an intercept to each row, in place."""
    for t in range(len(scores)):
        for i in range(scores.shape[1]):
            scores[t, i] += intercept[t]
    return scores


@dataclass(frozen=True, eq=False)
class Summed(Predictor):
    """The sum of two predictors' scores. Only the first may have a `gradient_code`."""

    width: int
    outputs: int
    scratch: int
    first: Predictor
    second: Predictor
    gradient_code: Static = field(metadata=PYTHON_ONLY)

    def sum_rows(self, X: Rows, parallel: bool) -> Doubles:
        return self.first.sum_rows(X, parallel) + self.second.sum_rows(X, parallel)

    def sum_one(self, x: Floats, scratch: Doubles, scores: Doubles) -> int:
        others = scratch[self.scratch - self.outputs : self.scratch]
        fault = self.first.sum_one(x, scratch, scores) or self.second.sum_one(x, scratch, others)
        for t in range(len(scores)):
            scores[t] += others[t]
        return fault

    def gradient_scratch(self) -> int:
        return max(self.first.gradient_scratch(), self.second.gradient_scratch())

    def add_gradient(
        self, routine: int, x: Doubles, t: int, scratch: Doubles, sums: Doubles
    ) -> int:
        fault = self.first.add_gradient(routine, x, t, scratch, sums)
        return fault or self.second.add_gradient(0, x, t, scratch, sums)


def summed(first: Any, second: Predictor) -> Summed:
    """The predictor of the sum of two models' scores."""
    scratch = max(first.scratch, second.scratch) + first.outputs
    return Summed(first.width, first.outputs, scratch, first, second, first.gradient_code)
