"""The gradients of a predictor's scores with respect to the point, in float64.

Cost: for each score, about twice that of a prediction on one thread.
"""

import numpy as np

from nbkernels._compile.faults import FAULT_KINDS, InputError, KernelInputError
from nbkernels._compile.options import jit, jitable, shared
from nbkernels._compile.pointers import STACK_DOUBLES, keep_alive, stack_doubles
from nbkernels._compile.record_layout import borrowed
from nbkernels._compile.slices import run_in_slices
from nbkernels._compile.threads import Queue, worker
from nbkernels._inputs.arrays import Doubles, Floats
from nbkernels._inputs.points import check_point, refuse_integers
from nbkernels._inputs.rows import Rows
from nbkernels.operators.predictor import Predictor

_ROWS_PER_TASK = 16


@jitable
def _work_size(predictor: Predictor) -> int:
    return 2 * predictor.width + 1 + predictor.gradient_scratch()


@jitable
def _write(predictor: Predictor, routine: int, work: Doubles, out: Floats) -> int:
    """`work` starts with the point; the first score is left after it. Returns a fault, or 0."""
    d = predictor.width
    x, sums, scratch = work[:d], work[d : 2 * d + 1], work[2 * d + 1 :]
    for t in range(predictor.outputs - 1, -1, -1):
        for k in range(d + 1):
            sums[k] = 0.0
        fault = predictor.add_gradient(routine, x, t, scratch, sums)
        if fault:
            return fault
        for k in range(d):
            out.flat[t * d + k] = sums[1 + k]
    return 0


@jit
def gradient_at(predictor: Predictor, routine: int, x: Floats, out: Floats) -> float:
    """Write each score's gradient at x to a row of `out`, and return the first score."""
    predictor.check_differentiable()
    check_point(x, predictor.width)
    refuse_integers(out)
    if out.shape[-1] != len(x) or out.size != predictor.outputs * len(x):
        raise InputError("out must be as long as x, with a row for each of several scores")
    needed = _work_size(predictor)
    work = stack_doubles(STACK_DOUBLES) if needed <= STACK_DOUBLES else np.empty(needed)
    for k in range(len(x)):
        work[k] = x[k]
    fault = _write(predictor, routine, work, out)
    keep_alive(predictor)
    if fault:
        raise KernelInputError("x", fault, False)
    return work[len(x)]


@worker
def _tasks(queue: Queue, shared_predictor: Predictor, routine: int, X: Rows, out: Floats) -> int:
    predictor, rows = borrowed(shared_predictor), borrowed(X)
    work = np.zeros(_work_size(predictor))
    for task in queue:
        for i in range(task * _ROWS_PER_TASK, min((task + 1) * _ROWS_PER_TASK, rows.count)):
            rows.load(i, work)
            fault = _write(predictor, routine, work, out[i])
            rows.unload(i, work)
            if fault:
                return i * FAULT_KINDS + fault
    return 0


@shared
def write_gradients(
    predictor: Predictor, routine: int, X: Rows, out: Floats, parallel: bool
) -> None:
    """`gradient_at` for each row of X, into that row of `out`."""
    job = predictor, routine, X, out
    fault = run_in_slices(_tasks, -(-X.count // _ROWS_PER_TASK), 2, job, parallel)
    if fault:
        raise KernelInputError("X", fault, True)
