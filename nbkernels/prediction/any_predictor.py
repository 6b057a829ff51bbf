"""`AnyPredictor`: what a model has in compiled code, in place of a predictor of some class.

That class may depend on the data: on the number of classes, for instance. A compiled caller must
know a model's type before it has any. So the predictor is `Hidden`, and each method is a late call,
which is compiled for a class when it first meets one.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._compile import (
    STACK_DOUBLES,
    Hidden,
    Record,
    Static,
    all_finite,
    by_type,
    hide,
    is_a,
    jitable,
    keep_alive,
    njit,
    stack_doubles,
)
from nbkernels._compile.formula.gradient_code import gradient_routine
from nbkernels._inputs import DenseRows, Doubles, Floats, Rows, as_doubles
from nbkernels.prediction.predictor import Predictor

# A batch is scored point by point up to this cost, which is about that of planning it for threads.
# A coefficient costs one for each column, and a constant for the rest of the kernel's formula.
_MOST_COST_BY_POINTS = 1 << 22
_COEFFICIENT_COST = 16
_SCORES = np.empty((0, 0))


@dataclass(frozen=True, eq=False)
class GradientCode(Record):
    """Which gradient routine to compile. It is hidden, since its type depends on the kernel."""

    wanted: Static


@dataclass(frozen=True, eq=False)
class AnyPredictor(Predictor):
    """A predictor with one Numba type, whatever its class and its kernel.

    Attributes:
        few_rows: The most rows that are best scored one after another.
        has_gaps: The answer to `takes_gaps`.
        hidden: The predictor.
        gradient_code: Its `GradientCode`.
    """

    width: int
    outputs: int
    scratch: int
    few_rows: int
    has_gaps: bool
    hidden: Hidden
    gradient_code: Hidden

    def takes_gaps(self) -> bool:
        return self.has_gaps

    def concrete(self) -> Any:
        return self.hidden

    def score_rows(self, X: Rows, parallel: bool) -> Doubles:
        scores = scores_of_few(self, X)
        return scores if len(scores) else _score_rows(self.hidden, X, parallel)

    def score_point(self, x: Floats, scratch: Doubles, scores: Doubles) -> int:
        return _score_point(self.hidden, x, scratch, scores)

    def gradient_routine(self) -> int:
        return _gradient_routine(self.gradient_code)

    def gradient_scratch(self) -> int:
        return _gradient_scratch(self.hidden)

    def add_gradient(
        self, routine: int, x: Doubles, output: int, scratch: Doubles, sums: Doubles
    ) -> int:
        return _add_gradient(self.hidden, routine, x, output, scratch, sums)

    def check_differentiable(self) -> None:
        _check_differentiable(self.hidden)


@jitable
def any_predictor(predictor: Predictor, gradient_code: Static, n_coefficients: int) -> AnyPredictor:
    """Hide a predictor, of a model with so many coefficients."""
    row_cost = n_coefficients * (predictor.width + _COEFFICIENT_COST) + 1
    return AnyPredictor(
        predictor.width,
        predictor.outputs,
        predictor.scratch,
        _MOST_COST_BY_POINTS // row_cost,
        predictor.takes_gaps(),
        hide(predictor),
        hide(GradientCode(gradient_code)),
    )


@njit(hot=False)
def score_each_row(predictor: AnyPredictor, X: Doubles) -> Doubles:
    """Return the scores of a few rows, on one thread.

    The result has no rows if they are too many, or if one is not sound. The general path then
    scores them, or raises the error.
    """
    n, width = X.shape
    if n > predictor.few_rows or width != predictor.width or not all_finite(X):
        return np.empty((0, 0))
    needed = predictor.scratch + predictor.outputs
    work = stack_doubles(STACK_DOUBLES) if needed <= STACK_DOUBLES else np.empty(needed)
    of_point = work[predictor.scratch : needed]
    scores = np.empty((predictor.outputs, n))
    for i in range(n):
        if predictor.score_point(X[i], work, of_point):
            return np.empty((0, 0))
        for output in range(len(scores)):
            scores[output, i] = of_point[output]
    keep_alive(predictor)
    return scores


@by_type
def scores_of_few(predictor: AnyPredictor, X: Rows) -> Callable[..., Doubles]:
    """Do as `score_each_row` does, for checked rows."""
    return _of_dense if is_a(X, DenseRows) else lambda predictor, X: np.empty((0, 0))


def _of_dense(predictor: AnyPredictor, X: DenseRows) -> Doubles:
    if X.count > predictor.few_rows:  # Before any copy is made.
        return np.empty((0, 0))
    return score_each_row(predictor, as_doubles(X.values))


# The late calls. Each receives the predictor itself.


@jitable(late_returns=_SCORES)
def _score_rows(predictor: Any, X: Rows, parallel: bool) -> Doubles:
    return predictor.score_rows(X, parallel)


@jitable(late_returns=0)
def _score_point(predictor: Any, x: Floats, scratch: Doubles, scores: Doubles) -> int:
    return predictor.score_point(x, scratch, scores)


@jitable(late_returns=0)
def _gradient_routine(code: Any) -> int:
    return gradient_routine(code.wanted)


@jitable(late_returns=0)
def _gradient_scratch(predictor: Any) -> int:
    return predictor.gradient_scratch()


@jitable(late_returns=0)
def _add_gradient(
    predictor: Any, routine: int, x: Doubles, output: int, scratch: Doubles, sums: Doubles
) -> int:
    return predictor.add_gradient(routine, x, output, scratch, sums)


@jitable(late_returns=None)
def _check_differentiable(predictor: Any) -> None:
    predictor.check_differentiable()
