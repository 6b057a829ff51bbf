"""One linear SVM for all classes (Crammer and Singer, 2001), by dual ascent on a row at a time.

Minimise  sum_i C_i max_k ([k is not y_i] + (w_k - w_(y_i)) . x_i) + sum_k |w_k|^2 / 2.

In the dual, w_k = sum_i c_ik x_i. A row's c sums to zero, and is at most C_i for its own class and
0 for the others.

Step: maximise the dual in one row's c, which is a projection on a simplex (Keerthi and others,
2008). A row that has no violation is skipped until the others are solved.

Stop: when no row violates the KKT conditions by more than tol.

Cost: a row's non-zeros times the number of classes, for each step.
"""

import numpy as np

from nbkernels._compile import njit
from nbkernels._inputs import Doubles, Integers, SparseRows
from nbkernels._iteration import (
    CONVERGED,
    RUNNING,
    Control,
    Result,
    new_result,
    new_stream,
    shuffle,
)

_PARTIAL_PASSES = 50  # The most passes over the violating rows, between two over all of them.
_PARTIAL_GAIN = 10  # They end once the violation has fallen by this factor, or is well within tol.


@njit
def _project(wanted: Doubles, total: float) -> None:
    """Replace a vector by the nearest one that is not negative and has this sum."""
    level = (wanted.sum() - total) / len(wanted)
    for _ in range(len(wanted)):  # Michelot's method: the level rises until no entry drops out.
        above = 0.0
        count = 0
        for value in wanted:
            if value > level:
                above += value
                count += 1
        if count == 0 or (above - total) / count <= level:
            break
        level = (above - total) / count
    for k in range(len(wanted)):
        wanted[k] = max(wanted[k] - level, 0.0)


@njit
def _sweep(
    X: SparseRows, labels: Integers, C: Doubles, order: Integers, room: Doubles, w: Doubles
) -> Doubles:
    """Step at these rows, and return the violation of each before its step.

    `room` is how far each c is below its bound, so its rows sum to C. w has a row for each column.
    """
    n_classes = w.shape[1]
    violations = np.zeros(len(order))
    slopes = np.empty(n_classes)
    wanted = np.empty(n_classes)
    for position, i in enumerate(order):
        columns, values = X.entries(i)
        slopes[:] = 1.0
        slopes[labels[i]] = 0.0
        squared_norm = 0.0
        for entry, j in enumerate(columns):
            squared_norm += values[entry] * values[entry]
            for k in range(n_classes):
                slopes[k] += w[j, k] * values[entry]
        highest = slopes.max()
        for k in range(n_classes):
            if room[i, k] > 0 and squared_norm > 0:
                violations[position] = max(violations[position], highest - slopes[k])
        if violations[position] == 0:
            continue
        for k in range(n_classes):
            wanted[k] = room[i, k] + (slopes[k] - highest) / squared_norm
        _project(wanted, C[i])
        for entry, j in enumerate(columns):
            for k in range(n_classes):
                w[j, k] += (room[i, k] - wanted[k]) * values[entry]
        room[i] = wanted
    return violations


def crammer_singer(
    X: SparseRows, labels: Integers, n_classes: int, C: Doubles, control: Control
) -> Result:
    """Solve from zero. The result has a row of weights for each class."""
    room = C[:, np.newaxis] * (labels[:, np.newaxis] == np.arange(n_classes))
    w = np.zeros((X.width, n_classes))
    stream = new_stream(control.seed)
    epochs = 0
    while True:
        order = np.flatnonzero(C)
        shuffle(stream, order)
        violations = _sweep(X, labels, C, order, room, w)
        worst = violations.max()
        epochs += 1
        stop = CONVERGED if worst <= control.tol else control.after_iteration(epochs, worst)
        if stop != RUNNING:
            return new_result(w.T.copy(), stop, epochs, worst)
        order = order[violations > 0]
        goal = max(worst / _PARTIAL_GAIN, control.tol / 2)
        for _ in range(_PARTIAL_PASSES):
            shuffle(stream, order)
            if _sweep(X, labels, C, order, room, w).max() <= goal:
                break
