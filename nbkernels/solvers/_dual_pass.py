"""One pass of dual coordinate steps over explicit features, which keeps the weights up to date.

It is all of linear SDCA's work, and kernel SDCA's on its low-rank model of the kernel. The
prediction for row i is

    x_i . w + offset_i + damping_i c_i + b + stiffness sum(c),

where the last two terms are an augmented Lagrangian for the intercept's constraint, sum(c) = 0.
"""

from typing import Any, NamedTuple

import numpy as np

from nbkernels._compile.options import inlined, jit, jitable, shared
from nbkernels._compile.record_layout import borrowed
from nbkernels._compile.threads import Queue, spread, worker
from nbkernels._inputs.arrays import Doubles, Integers
from nbkernels.losses.base import Loss
from nbkernels.solvers._design import (
    LOOKAHEAD,
    Design,
    pieces,
)


class DualState(NamedTuple):
    """Arrays have a row, or an entry, for each target. `offsets` and `damping` may be empty."""

    y: Doubles
    C: Doubles
    c: Doubles
    tallies: Doubles
    b: Doubles
    stiffness: float
    offsets: Doubles
    damping: Doubles
    awake: Any  # Whether each variable is still visited.
    margin: Doubles  # A variable that so large a change in f would not move is put to sleep.
    violation: Doubles  # The most that a step has changed its own prediction,
    movement: Doubles  # and the sum of step^2 (curvature + 1 / C), over the last pass.


@jitable
@inlined
def is_stuck(loss: Loss, y: float, f: float, dual: float, q: float, margin: float) -> bool:
    """Whether no prediction within the margin of f would move this dual variable."""
    below, above = loss.dual_step(y, f - margin, dual, q), loss.dual_step(y, f + margin, dual, q)
    return below == dual and above == dual


@jitable
def _steps(X: Design, loss: Loss, state: DualState, t: int, order: Integers) -> None:
    y, C, c, tally, awake = state.y[t], state.C, state.c[t], state.tallies[t], state.awake[t]
    offsets, damping, stiffness = state.offsets[t], state.damping, state.stiffness
    b, margin = state.b[t], state.margin[t]
    violation, movement = state.violation[t], state.movement[t]
    visits, count = np.empty(len(order), np.int64), 0
    for k, i in enumerate(order):
        visits[count] = k
        count += awake[i]
    for k in range(count):
        i, row = order[visits[k]], X.place(order, visits[k])
        X.prefetch(X.place(order, visits[min(k + LOOKAHEAD, count - 1)]))
        f, curvature = X.dot(row, tally) + b + stiffness * X.total(tally), X.norms[i] + stiffness
        if len(damping):
            f, curvature = f + offsets[i] + damping[i] * c[i], curvature + damping[i]
        dual, q = c[i] / C[i], C[i] * curvature
        new = loss.dual_step(y[i], f, dual, q)
        if new != dual:
            change, c[i] = C[i] * new - c[i], C[i] * new
            X.add(row, change, tally)
            violation = max(violation, abs(change) * curvature)
            movement += change * change * (curvature + 1 / C[i])
        elif margin < np.inf:
            awake[i] = not is_stuck(loss, y[i], f, dual, q, margin)
    state.violation[t], state.movement[t] = violation, movement


@worker
def _tasks(
    queue: Queue, X: Design, loss: Loss, state: DualState, targets: Integers, order: Integers
) -> int:
    for task in queue:
        _steps(borrowed(X), borrowed(loss), state, targets[task], order)
    return 0


@jit
def _slice(
    X: Design, loss: Loss, state: DualState, targets: Integers, order: Integers, parallel: bool
) -> None:
    threaded = X.is_threaded(len(targets) * len(order), parallel)
    spread(_tasks, 0, len(targets), (X, loss, state, targets, order), threaded)


@shared
def dual_pass(
    X: Design, loss: Loss, state: DualState, targets: Integers, order: Integers, parallel: bool
) -> None:
    """Step at these rows in turn for each of these targets, and then update their intercepts."""
    for t in targets:
        state.violation[t] = state.movement[t] = 0.0
    for chosen in pieces(X.rows, order, len(targets)):
        _slice(X.window(chosen, parallel), loss, state, targets, chosen, parallel)
    for t in targets:
        shift = state.stiffness * state.tallies[t, X.rows.width]
        state.b[t] += shift
        state.violation[t] = max(state.violation[t], abs(shift))


@jitable
def dual_state(
    y: Doubles,
    C: Doubles,
    c: Doubles,
    tallies: Doubles,
    b: Doubles,
    stiffness: float,
    offsets: Doubles,
    damping: Doubles,
) -> DualState:
    """A state in which every variable is awake, and none will be put to sleep."""
    awake, margin = np.ones(c.shape, np.bool_), np.full(len(c), np.inf)
    measures = np.zeros(len(c)), np.zeros(len(c))
    return DualState(
        y, C, c, tallies, b, stiffness, offsets, damping, awake, margin, measures[0], measures[1]
    )
