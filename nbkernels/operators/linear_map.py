"""Scores that are linear in the columns of X, be they features or given kernel values."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._compile.arithmetic import add_in_any_order
from nbkernels._compile.faults import InputError
from nbkernels._compile.options import by_type, jit
from nbkernels._compile.record_layout import borrowed
from nbkernels._compile.records import is_a
from nbkernels._compile.threads import Queue, spread, worker
from nbkernels._inputs.arrays import Doubles, Floats, stacked
from nbkernels._inputs.rows import DenseRows, Rows, row_dot
from nbkernels.linalg import stored
from nbkernels.operators.predictor import Predictor, add_intercepts

_ROWS_PER_TASK = 1024


@dataclass(frozen=True, eq=False)
class LinearMap(Predictor):
    """`coef @ x + intercept`."""

    width: int
    outputs: int
    scratch: int
    coef: Doubles
    intercept: Doubles

    def sum_rows(self, X: Rows, parallel: bool) -> Doubles:
        return add_intercepts(products(X, self.coef, parallel), self.intercept)

    def sum_one(self, x: Floats, scratch: Doubles, scores: Doubles) -> int:
        coef = self.coef
        for t in range(len(scores)):
            total = 0.0
            for k in range(len(x)):
                total = add_in_any_order(total, coef[t, k] * x[k])
            scores[t] = total + self.intercept[t]
        return 0

    def add_gradient(
        self, routine: int, x: Doubles, t: int, scratch: Doubles, sums: Doubles
    ) -> int:
        sums[0] += self.intercept[t]
        for k, weight in enumerate(self.coef[t]):
            sums[0] += weight * x[k]
            sums[1 + k] += weight
        return 0


@by_type
def products(X: Any, coef: Doubles, parallel: bool) -> Callable[..., Doubles]:
    """X times each row of `coef`, by the fastest way for its format."""
    return _dense if is_a(X, DenseRows) else _sparse


def _dense(X: DenseRows, coef: Doubles, parallel: bool) -> Doubles:
    return stored.multiply(stored.stored(X.values), False, coef, parallel)


def _sparse(X: Rows, coef: Doubles, parallel: bool) -> Doubles:
    return row_products(X, coef, parallel)


@worker
def _tasks(queue: Queue, X: Rows, coef: Doubles, out: Doubles) -> int:
    rows = borrowed(X)
    for task in queue:
        for t, weights in enumerate(coef):
            for i in range(task * _ROWS_PER_TASK, min((task + 1) * _ROWS_PER_TASK, rows.count)):
                out[t, i] = row_dot(rows, i, weights)
    return 0


@jit
def row_products(X: Rows, coef: Doubles, parallel: bool) -> Doubles:
    """X times each row of `coef`."""
    out = np.empty((len(coef), X.count))
    spread(_tasks, 0, -(-X.count // _ROWS_PER_TASK), (X, coef, out), parallel)
    return out


def as_rows_of_coef(coef: Any, intercept: Any) -> tuple[Doubles, Doubles]:
    """A model's coefficients with a row for each output, and its intercepts, which must match."""
    weights = stacked(np.asarray(coef, np.float64))
    offsets = np.array(intercept, np.float64).reshape(-1)
    if len(offsets) != len(weights) or not len(weights):
        raise InputError("coef needs a column for each intercept")
    return weights, offsets


def linear_map(coef: Doubles, intercept: Any) -> LinearMap:
    """The map for a vector of coefficients, or for a column of them for each output."""
    weights, offsets = as_rows_of_coef(coef, intercept)
    return LinearMap(weights.shape[1], len(weights), 0, weights, offsets)
