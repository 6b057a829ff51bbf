"""Products with a `Design`, and the passage between its tallies and plain weights."""

import numpy as np

from nbkernels._compile.options import jit, shared
from nbkernels._compile.record_layout import borrowed
from nbkernels._compile.threads import Queue, spread, worker
from nbkernels._inputs.arrays import Doubles, Integers
from nbkernels.solvers._design import Design, pieces


@worker
def _predict_tasks(queue: Queue, X: Design, tallies: Doubles, chosen: Integers, f: Doubles) -> int:
    rows = borrowed(X)
    for t in queue:
        tally = tallies[t]
        for k, i in enumerate(chosen):
            f[t, i] = rows.dot(rows.place(chosen, k), tally)
    return 0


@worker
def _tally_tasks(queue: Queue, X: Design, c: Doubles, chosen: Integers, tallies: Doubles) -> int:
    rows = borrowed(X)
    for t in queue:
        tally = tallies[t]
        for k, i in enumerate(chosen):
            if c[t, i] != 0:
                rows.add(rows.place(chosen, k), c[t, i], tally)
    return 0


@jit
def _pass(
    X: Design, forward: bool, given: Doubles, chosen: Integers, out: Doubles, parallel: bool
) -> None:
    job, threaded = (X, given, chosen, out), X.is_threaded(len(out) * len(chosen), parallel)
    if forward:
        spread(_predict_tasks, 0, len(out), job, threaded)
    else:
        spread(_tally_tasks, 0, len(out), job, threaded)


@shared
def predictions(X: Design, w: Doubles, parallel: bool) -> Doubles:
    """The centred rows times each target's weights."""
    f, tallies = np.empty((len(w), X.rows.count)), as_tallies(X, w)
    for chosen in pieces(X.rows, np.arange(X.rows.count), len(f)):
        _pass(X.window(chosen, parallel), True, tallies, chosen, f, parallel)
    return f


@shared
def tallies_of(X: Design, c: Doubles, parallel: bool) -> Doubles:
    """For each target, sum_i c_i (x_i - centre)."""
    tallies = X.zeros(len(c))
    for chosen in pieces(X.rows, np.arange(X.rows.count), len(c)):
        _pass(X.window(chosen, parallel), False, c, chosen, tallies, parallel)
    return tallies


@jit
def weights_of(X: Design, tallies: Doubles) -> Doubles:
    """The weights that the tallies stand for."""
    w = np.empty((len(tallies), X.rows.width))
    for t in range(len(w)):
        total = X.total(tallies[t])
        for k, centre in enumerate(X.deferred):
            w[t, k] = tallies[t, k] - total * centre
    return w


@jit
def as_tallies(X: Design, w: Doubles) -> Doubles:
    """Tallies that stand for these weights."""
    tallies, d = X.zeros(len(w)), X.rows.width
    for t in range(len(w)):
        for k, centre in enumerate(X.deferred):
            tallies[t, k] = w[t, k]
            tallies[t, d + 1] += centre * w[t, k]
    return tallies
