"""Rows less their mean, without a copy, so that sparse rows stay sparse.

With a free intercept, centring changes nothing but the conditioning, which it can improve by orders
of magnitude. A weight vector sum_i a_i (x_i - centre) is held as a *tally*: the d numbers of
z = sum_i a_i x_i, then sum_i a_i, then centre . z. Tallies add and scale as the weights do.
"""

from dataclasses import dataclass

import numpy as np

from nbkernels._compile.faults import InputError
from nbkernels._compile.options import inlined, jit, jit_sums, jitable, shared
from nbkernels._compile.pointers import keep_alive
from nbkernels._compile.record_layout import borrowed
from nbkernels._compile.records import Record
from nbkernels._compile.slices import slices
from nbkernels._compile.threads import Queue, spread, worker
from nbkernels._inputs.arrays import Doubles, first_not_finite
from nbkernels._inputs.rows import Rows, add_row, column_at, row_dot

LOOKAHEAD = 2  # Rows in a random order are prefetched this many steps before they are read.
_THREADED_ENTRIES = 1 << 15
_SLICE_ENTRIES = 1 << 25


@dataclass(frozen=True, eq=False)
class Design(Record):
    """The centred rows. `dot` and `add` are for compiled code."""

    rows: Rows
    centre: Doubles
    centre_norm: float  # Squared, as are `norms`.
    along: Doubles  # centre . (x_i - centre)
    norms: Doubles

    @inlined
    def dot(self, i: int, tally: Doubles) -> float:
        """Centred row i times the weights."""
        d = np.uint64(self.rows.width)
        return row_dot(self.rows, i, tally) - tally[d] * self.along[i] - tally[d + np.uint64(1)]

    @inlined
    def add(self, i: int, factor: float, tally: Doubles) -> None:
        """Add a multiple of centred row i to the weights."""
        d = np.uint64(self.rows.width)
        add_row(self.rows, i, factor, tally)
        tally[d] += factor
        tally[d + np.uint64(1)] += factor * (self.along[i] + self.centre_norm)

    @inlined
    def total(self, tally: Doubles) -> float:
        """The sum of the factors added so far."""
        return tally[np.uint64(self.rows.width)]

    def zeros(self, targets: int) -> Doubles:
        """A tally for each target, padded so that no two share a cache line."""
        return np.zeros((targets, self.rows.width + 18))

    def is_threaded(self, visits: int, parallel: bool) -> bool:
        """Whether so many visits to a row are worth waking the threads."""
        return (
            parallel and visits * (8 + self.rows.values.size / self.rows.count) > _THREADED_ENTRIES
        )

    def first_slice(self, targets: int) -> int:
        """How many rows to visit before Python first has a chance to answer Ctrl-C."""
        return int(_SLICE_ENTRIES / targets / (30 + self.rows.values.size / self.rows.count)) + 1


@jit
def _add_to_mean(X: Rows, weights: Doubles, first: int, last: int, mean: Doubles) -> None:
    rows = borrowed(X)
    for i in range(first, last):
        add_row(rows, i, weights[i], mean)
    keep_alive(X)


@shared
def mean_row(X: Rows, C: Doubles, wanted: bool) -> Doubles:
    """The weighted mean of the rows; zeros if it is not wanted."""
    mean, weights = np.zeros(X.width), C / C.sum()
    for first, last in slices(X.count if wanted else 0, 4096):
        _add_to_mean(X, weights, first, last, mean)
    return mean


@jit_sums
def _measure(
    X: Rows, centre: Doubles, first: int, last: int, along: Doubles, norms: Doubles
) -> float:
    rows, centre_norm = borrowed(X), 0.0
    for value in centre:
        centre_norm += value * value
    for i in range(first, last):
        inside = across = covered = 0.0
        columns, values = rows.entries(i)
        for k in range(len(values)):
            column, value = column_at(columns, k), values[k]
            inside += (value - centre[column]) ** 2
            across += (value - centre[column]) * centre[column]
            covered += centre[column] ** 2
        elsewhere = max(centre_norm - covered, 0.0) if len(values) < rows.width else 0.0
        along[i], norms[i] = across - elsewhere, inside + elsewhere
    keep_alive(X)
    return centre_norm


@shared
def design(X: Rows, centre: Doubles) -> Design:
    """X about this centre."""
    along, norms, centre_norm = np.empty(X.count), np.empty(X.count), 0.0
    for first, last in slices(X.count, 4096):
        centre_norm = _measure(X, centre, first, last, along, norms)
    row = first_not_finite(norms)
    if row >= 0:
        raise InputError("X: the square of row {} overflows. Scale the columns of X.", row)
    return Design(X, centre, centre_norm, along, norms)


@worker
def _predict_tasks(
    queue: Queue, X: Design, tallies: Doubles, first: int, last: int, f: Doubles
) -> int:
    rows = borrowed(X)
    for t in queue:
        tally = tallies[t]
        for i in range(first, last):
            f[t, i] = rows.dot(i, tally)
    return 0


@worker
def _tally_tasks(
    queue: Queue, X: Design, c: Doubles, first: int, last: int, tallies: Doubles
) -> int:
    rows = borrowed(X)
    for t in queue:
        tally = tallies[t]
        for i in range(first, last):
            if c[t, i] != 0:
                rows.add(i, c[t, i], tally)
    return 0


@jit
def _pass(
    X: Design, forward: bool, given: Doubles, first: int, last: int, out: Doubles, parallel: bool
) -> None:
    job, threaded = (X, given, first, last, out), X.is_threaded(len(out) * (last - first), parallel)
    if forward:
        spread(_predict_tasks, 0, len(out), job, threaded)
    else:
        spread(_tally_tasks, 0, len(out), job, threaded)


@shared
def predictions(X: Design, tallies: Doubles, parallel: bool) -> Doubles:
    """The centred rows times each target's weights."""
    f = np.empty((len(tallies), X.rows.count))
    for first, last in slices(X.rows.count, X.first_slice(len(f))):
        _pass(X, True, tallies, first, last, f, parallel)
    return f


@shared
def tallies_of(X: Design, c: Doubles, parallel: bool) -> Doubles:
    """For each target, sum_i c_i (x_i - centre)."""
    tallies = X.zeros(len(c))
    for first, last in slices(X.rows.count, X.first_slice(len(c))):
        _pass(X, False, c, first, last, tallies, parallel)
    return tallies


@jit
def weights_of(X: Design, tallies: Doubles) -> Doubles:
    """The weights that the tallies stand for."""
    w = np.empty((len(tallies), X.rows.width))
    for t in range(len(w)):
        total = X.total(tallies[t])
        for k, centre in enumerate(X.centre):
            w[t, k] = tallies[t, k] - total * centre
    return w


@jit
def as_tallies(X: Design, w: Doubles) -> Doubles:
    """Tallies that stand for these weights."""
    tallies, d = X.zeros(len(w)), X.rows.width
    for t in range(len(w)):
        for k, centre in enumerate(X.centre):
            tallies[t, k] = w[t, k]
            tallies[t, d + 1] += centre * w[t, k]
    return tallies


@jitable
def centred(X: Rows, C: Doubles, fit_intercept: bool) -> Design:
    """X about its weighted mean, if an intercept is there to make up for that."""
    return design(X, mean_row(X, C, fit_intercept))
