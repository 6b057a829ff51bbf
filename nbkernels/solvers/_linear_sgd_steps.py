"""The inner loop of `linear_sgd`, which states the method.

The weights are held as scale z, and their weighted sum as lag z + rest. The penalty and the mean
then change two numbers a step, and not every weight.
"""

import math
from typing import NamedTuple

from nbkernels._compile.options import jit
from nbkernels._compile.record_layout import borrowed
from nbkernels._compile.threads import Queue, spread, worker
from nbkernels._inputs.arrays import Doubles, Integers
from nbkernels.losses.base import Loss
from nbkernels.solvers._design import (
    LOOKAHEAD,
    Design,
)
from nbkernels.solvers._problem import (
    Problem,
)

_LEAST_SCALE = 1e-4  # Below this, lag z + rest would cancel.


class Run(NamedTuple):
    """One call's working state. `scalars` holds b, the sum of b, scale and lag for each target."""

    z: Doubles
    rest: Doubles
    scalars: Doubles
    dual: Doubles
    first_step: float
    intercept_step: float
    penalty: float  # Each row's share.
    patience: float


@jit
def settle(z: Doubles, rest: Doubles, scale: float, lag: float) -> None:
    """Make z the weights, and `rest` their sum."""
    for k in range(len(z)):
        z[k], rest[k] = scale * z[k], rest[k] + lag * z[k]


@worker
def _tasks(
    queue: Queue,
    counted: Design,
    loss: Loss,
    problem: Problem,
    run: Run,
    order: Integers,
    done: int,
    newest: float,
) -> int:
    X, C, stepper = borrowed(counted), problem.C, borrowed(loss)
    for t in queue:
        y, z, rest, dual = problem.y[t], run.z[t], run.rest[t], run.dual[t]
        b, b_sum, scale, lag = run.scalars[t]
        for k, i in enumerate(order):
            row = X.place(order, k)
            X.prefetch(X.place(order, min(k + LOOKAHEAD, len(order) - 1)))
            count = done + k + 1.0
            slowing = math.sqrt(1 + count / run.patience)
            step = 1 / (slowing / run.first_step + count * run.penalty / 2)
            intercept_step, shrink = run.intercept_step / slowing, 1 / (1 + step * run.penalty)
            scale *= shrink
            q = C[i] * (step * shrink * X.norms[i] + intercept_step)
            pull = C[i] * stepper.dual_step(y[i], scale * X.dot(row, z) + b, 0.0, q)
            if pull != 0:
                change = step * shrink * pull / scale
                X.add(row, change, z)
                X.add(row, -lag * change, rest)
            b, dual[i] = b + intercept_step * pull, dual[i] + newest * (pull - dual[i])
            b_sum, lag = b_sum + count**2 * b, lag + count**2 * scale
            if scale < _LEAST_SCALE:
                settle(z, rest, scale, lag)
                scale, lag = 1.0, 0.0
        for k, value in enumerate((b, b_sum, scale, lag)):
            run.scalars[t, k] = value
    return 0


@jit
def take_steps(
    X: Design,
    loss: Loss,
    problem: Problem,
    run: Run,
    order: Integers,
    done: int,
    newest: float,
    parallel: bool,
) -> None:
    """Step at these rows, after `done` steps. `newest` is this epoch's share of the mean dual."""
    threaded = X.is_threaded(len(run.z) * len(order), parallel)
    spread(_tasks, 0, len(run.z), (X, loss, problem, run, order, done, newest), threaded)
