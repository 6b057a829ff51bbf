"""The gradients of a predictor's scores with respect to the point, in float64.

A thread keeps everything in one array, `work`. For data of d columns it holds, in order:

    the point (d doubles), one score (1), that score's gradient (d), the predictor's scratch.

Cost: for each score, about twice that of a prediction on one thread.
"""

import numpy as np

from nbkernels._compile import (
    FAULT_KINDS,
    STACK_DOUBLES,
    InputError,
    KernelInputError,
    Queue,
    borrowed,
    jitable,
    keep_alive,
    njit,
    run_in_slices,
    stack_doubles,
    worker,
)
from nbkernels._inputs import Doubles, Floats, Rows, check_point, refuse_integers
from nbkernels.prediction.predictor import Predictor

_ROWS_PER_TASK = 16  # Few, so that a small batch still spreads over the threads: rows are costly.
_FIRST_SLICE_TASKS = 2  # Few, so that Ctrl-C is answered before the cost of a task is known.


@jitable
def _work_size(predictor: Predictor) -> int:
    return 2 * predictor.width + 1 + predictor.gradient_scratch()


@jitable
def _write_point_gradients(predictor: Predictor, routine: int, work: Doubles, out: Floats) -> int:
    """Write each score's gradient at the point in `work` to `out`, one after another.

    The first score is left in `work`. Return a fault, or 0.
    """
    d = predictor.width
    x = work[:d]
    sums = work[d : 2 * d + 1]
    scratch = work[2 * d + 1 :]
    for output in range(predictor.outputs - 1, -1, -1):  # Backwards, to end with the first score.
        for k in range(d + 1):
            sums[k] = 0.0
        fault = predictor.add_gradient(routine, x, output, scratch, sums)
        if fault:
            return fault
        for k in range(d):
            out.flat[output * d + k] = sums[1 + k]
    return 0


@njit
def gradient_at(predictor: Predictor, routine: int, x: Floats, out: Floats) -> float:
    """Check x, write each score's gradient there to a row of `out`, and return the first score.

    The predictor must be differentiable. `routine` is the address of its `gradient_code`.
    """
    check_point(x, predictor.width, predictor.takes_gaps())
    refuse_integers(out)
    if out.shape[-1] != len(x) or out.size != predictor.outputs * len(x):
        raise InputError("out must be as long as x, with a row for each of several scores")
    needed = _work_size(predictor)
    work = stack_doubles(STACK_DOUBLES) if needed <= STACK_DOUBLES else np.empty(needed)
    for k in range(len(x)):
        work[k] = x[k]
    fault = _write_point_gradients(predictor, routine, work, out)
    keep_alive(predictor)
    if fault:
        raise KernelInputError("x", fault, False)
    return work[len(x)]


@worker
def _gradient_tasks(
    queue: Queue, shared_predictor: Predictor, routine: int, X: Rows, out: Floats, values: Doubles
) -> int:
    """Write the gradients at each task's rows. Return a fault together with its row, or 0."""
    predictor = borrowed(shared_predictor)
    rows = borrowed(X)
    work = np.zeros(_work_size(predictor))
    for task in queue:
        start = task * _ROWS_PER_TASK
        stop = min(start + _ROWS_PER_TASK, rows.count)
        for i in range(start, stop):
            rows.load(i, work)
            fault = _write_point_gradients(predictor, routine, work, out[i])
            rows.unload(i, work)
            values[i] = work[rows.width]
            if fault:
                return i * FAULT_KINDS + fault
    return 0


@jitable(cache=True)
def write_gradients(
    predictor: Predictor, routine: int, X: Rows, out: Floats, parallel: bool
) -> Doubles:
    """Write the gradients of all the scores at each row of X, end to end, to that row of `out`.

    Returns the first score at each row.
    """
    values = np.empty(X.count)
    n_tasks = (X.count + _ROWS_PER_TASK - 1) // _ROWS_PER_TASK
    job = predictor, routine, X, out, values
    fault = run_in_slices(_gradient_tasks, n_tasks, _FIRST_SLICE_TASKS, job, parallel)
    if fault:
        raise KernelInputError("X", fault, True)
    return values
