"""A linear classifier with few non-zero weights, by coordinate descent (Yuan and others, 2010).

Minimise  sum_i C_i max(0, 1 - y_i x_i . w)^2 + |w|_1,  for y of -1 or +1.

Step: for one weight, take the Newton step on the losses, soft-thresholded for the penalty. Halve it
until the objective falls by enough. Weights at zero are skipped until the rest are solved.

Stop: when the least subgradient, summed over all weights, is at most tol times that at w = 0,
times the rarer class's share of the rows.

Cost: a few passes over the non-zeros of the columns for each epoch.
"""

import math

import numpy as np

from nbkernels._compile import njit
from nbkernels._inputs import Doubles, SparseRows
from nbkernels._iteration import (
    CONVERGED,
    RUNNING,
    Control,
    Result,
    new_result,
    new_stream,
    shuffle,
)

_ENOUGH = 0.01  # Of the gain that the step's linear model promises.
_MOST_HALVINGS = 40
_LEAST_CURVATURE = 1e-12
_PARTIAL_PASSES = 50  # The most passes over the non-zero weights, between two over all of them.
_PARTIAL_GAIN = 10  # They end once the violation has fallen by this factor, or is well within tol.


@njit
def _step(columns: SparseRows, j: int, y: Doubles, C: Doubles, w: Doubles, slack: Doubles) -> float:
    """Update w_j and the rows' slacks 1 - y x . w. Returns the size of its subgradient before."""
    rows, values = columns.entries(j)
    slope = 0.0
    curvature = _LEAST_CURVATURE
    for k, i in enumerate(rows):
        if slack[i] > 0:
            slope -= 2 * C[i] * y[i] * values[k] * slack[i]
            curvature += 2 * C[i] * values[k] * values[k]
    violation = abs(slope + math.copysign(1.0, w[j])) if w[j] else max(abs(slope) - 1, 0.0)
    unpenalised = w[j] - slope / curvature
    change = math.copysign(max(abs(unpenalised) - 1 / curvature, 0.0), unpenalised) - w[j]
    if change == 0:
        return violation

    for _ in range(_MOST_HALVINGS):
        penalty_rise = abs(w[j] + change) - abs(w[j])
        rise = penalty_rise
        for k, i in enumerate(rows):
            before = max(slack[i], 0.0)
            after = max(slack[i] - change * y[i] * values[k], 0.0)
            rise += C[i] * (after - before) * (after + before)
        if rise <= _ENOUGH * (slope * change + penalty_rise):
            w[j] += change
            for k, i in enumerate(rows):
                slack[i] -= change * y[i] * values[k]
            break
        change /= 2
    return violation


@njit
def _sweep(
    columns: SparseRows, order: np.ndarray, y: Doubles, C: Doubles, w: Doubles, slack: Doubles
) -> float:
    total = 0.0
    for j in order:
        total += _step(columns, j, y, C, w, slack)
    return total


def l1_descent(columns: SparseRows, y: Doubles, C: Doubles, control: Control) -> Result:
    """Solve from zero. `columns` has the columns of X as its rows."""
    w = np.zeros(columns.count)
    slack = np.ones(len(y))
    stream = new_stream(control.seed)
    first = np.maximum(np.abs(2 * (columns.matrix() @ (C * y))) - 1, 0.0).sum()
    first *= max(min(int(np.sum(y > 0)), int(np.sum(y < 0))), 1) / len(y)
    epochs = 0
    residual = 0.0
    stop = RUNNING if first else CONVERGED
    while stop == RUNNING:
        order = np.arange(len(w))
        shuffle(stream, order)
        residual = _sweep(columns, order, y, C, w, slack) / first
        epochs += 1
        stop = CONVERGED if residual <= control.tol else control.after_iteration(epochs, residual)
        if stop != RUNNING:
            break
        active = np.flatnonzero(w)
        goal = max(residual / _PARTIAL_GAIN, control.tol / 2)
        for _ in range(_PARTIAL_PASSES):
            shuffle(stream, active)
            if _sweep(columns, active, y, C, w, slack) / first <= goal:
                break
    return new_result(w[np.newaxis], stop, epochs, residual)
