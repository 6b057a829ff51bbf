"""Rows less their mean, without a copy, for the linear solvers.

With a free intercept, centring changes nothing but the conditioning, which it can improve by orders
of magnitude. Dense rows are centred as they are read. For sparse rows that is deferred: the weights
sum_i a_i (x_i - centre) are held as a *tally*, which is the d numbers of z = sum_i a_i x_i, then
sum_i a_i, then centre . z. Tallies add and scale as the weights do.

Rows may also be features that are not stored. So solvers read them a `window` at a time.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._compile.arithmetic import add_in_any_order
from nbkernels._compile.faults import InputError
from nbkernels._compile.options import by_type, inlined, jit, jit_sums, jitable, shared
from nbkernels._compile.pointers import keep_alive
from nbkernels._compile.record_layout import borrowed
from nbkernels._compile.records import Record, is_a
from nbkernels._inputs.arrays import Doubles, Integers, first_not_finite
from nbkernels._inputs.rows import DenseRows, Rows, SparseRows, add_row, column_at, row_dot
from nbkernels.operators.feature_matrix import FeatureRows

Source = Rows | FeatureRows

LOOKAHEAD = 2  # Rows in a random order are prefetched this many steps before they are read.
_THREADED_ENTRIES = 1 << 15
_SLICE_ENTRIES = 1 << 26  # Between two chances for Python to answer Ctrl-C.
_MOST_OFFSET = 1e10  # Of a deferred centre's square, over the rows' spread. Beyond, tallies cancel.


@by_type
def _readable(X: Any, chosen: Integers, parallel: bool) -> Callable[..., tuple[Rows, bool]]:
    """Stored rows that include the chosen ones; and whether they are just those, in that order."""
    return _computed if is_a(X, FeatureRows) else _stored


def _computed(X: FeatureRows, chosen: Integers, parallel: bool) -> tuple[Rows, bool]:
    return X.window(chosen, parallel), True


def _stored(X: Rows, chosen: Integers, parallel: bool) -> tuple[Rows, bool]:
    return X, False


@by_type
def _extent(X: Any) -> Callable[..., tuple[float, int, bool]]:
    """The entries of a typical row, the most rows to read at a time, and whether X is sparse."""
    if is_a(X, FeatureRows):
        return _feature_extent
    return _sparse_extent if is_a(X, SparseRows) else _dense_extent


def _feature_extent(X: FeatureRows) -> tuple[float, int, bool]:
    return float(X.width), X.window_height(), False


def _sparse_extent(X: SparseRows) -> tuple[float, int, bool]:
    return X.entries_per_row(), 1 << 62, True


def _dense_extent(X: DenseRows) -> tuple[float, int, bool]:
    return float(X.width), 1 << 62, False


@jitable
def pieces(X: Source, order: Integers, targets: int) -> list[Integers]:
    """The rows to visit, cut into windows."""
    entries, most, _ = _extent(X)
    size = min(int(_SLICE_ENTRIES / targets / (60 + entries)) + 1, most)
    return [order[first : first + size] for first in range(0, len(order), size)]


@dataclass(frozen=True, eq=False)
class Design(Record):
    """The centred rows. The methods that take a row are for compiled code, and for a `window`."""

    rows: Source
    centre: Doubles
    deferred: Doubles  # The centre if the rows are sparse, and otherwise zeros.
    deferred_norm: float  # Squared, as are `norms`.
    along: Doubles  # centre . (x_i - centre)
    norms: Doubles
    in_order: bool

    def window(self, chosen: Integers, parallel: bool) -> "Design":
        """The same, with the chosen rows ready to be read."""
        rows, in_order = _readable(self.rows, chosen, parallel)
        parts = self.centre, self.deferred, self.deferred_norm, self.along, self.norms
        return Design(rows, *parts, in_order)

    @inlined
    def place(self, chosen: Integers, k: int) -> int:
        """Where the window holds the k-th of its rows."""
        return k if self.in_order else chosen[k]

    @inlined
    def dot(self, place: int, tally: Doubles) -> float:
        """A centred row times the weights."""
        return _dot(self.rows, self, place, tally)

    @inlined
    def add(self, place: int, factor: float, tally: Doubles) -> None:
        """Add a multiple of a centred row to the weights."""
        _add(self.rows, self, place, factor, tally)
        tally[np.uint64(self.rows.width)] += factor

    @inlined
    def prefetch(self, place: int) -> None:
        self.rows.prefetch(place)  # type: ignore[union-attr]

    @inlined
    def total(self, tally: Doubles) -> float:
        """The sum of the factors added so far."""
        return tally[np.uint64(self.rows.width)]

    def zeros(self, targets: int) -> Doubles:
        """A tally for each target, padded so that no two share a cache line."""
        return np.zeros((targets, self.rows.width + 18))

    def is_threaded(self, visits: int, parallel: bool) -> bool:
        """Whether so many visits to a row are worth waking the threads."""
        return parallel and visits * (8 + _extent(self.rows)[0]) > _THREADED_ENTRIES


@by_type
def _dot(rows: Any, *_: Any) -> Callable[..., float]:
    return _sparse_dot if is_a(rows, SparseRows) else _dense_dot


@by_type
def _add(rows: Any, *_: Any) -> Callable[..., None]:
    return _sparse_add if is_a(rows, SparseRows) else _dense_add


@inlined
def _dense_dot(rows: DenseRows, X: Design, i: int, tally: Doubles) -> float:
    values, centre, total = rows.values[i], X.centre, 0.0
    for k in range(len(values)):
        total = add_in_any_order(total, (values[k] - centre[k]) * tally[k])
    return total


@inlined
def _dense_add(rows: DenseRows, X: Design, i: int, factor: float, tally: Doubles) -> None:
    values, centre = rows.values[i], X.centre
    for k in range(len(values)):
        tally[k] += factor * (values[k] - centre[k])


@inlined
def _sparse_dot(rows: SparseRows, X: Design, i: int, tally: Doubles) -> float:
    return row_dot(rows, i, tally) - tally[rows.width] * X.along[i] - tally[rows.width + 1]


@inlined
def _sparse_add(rows: SparseRows, X: Design, i: int, factor: float, tally: Doubles) -> None:
    add_row(rows, i, factor, tally)
    tally[rows.width + 1] += factor * (X.along[i] + X.deferred_norm)


@jit
def _add_to_mean(
    X: Rows, in_order: bool, chosen: Integers, weights: Doubles, mean: Doubles
) -> None:
    rows = borrowed(X)
    for k, i in enumerate(chosen):
        add_row(rows, k if in_order else i, weights[i], mean)
    keep_alive(X)


@shared
def mean_row(X: Source, C: Doubles, wanted: bool, parallel: bool) -> Doubles:
    """The weighted mean of the rows; zeros if it is not wanted."""
    mean, weights = np.zeros(X.width), C / C.sum()
    for chosen in pieces(X, np.arange(X.count if wanted else 0), 1):
        rows, in_order = _readable(X, chosen, parallel)
        _add_to_mean(rows, in_order, chosen, weights, mean)
    return mean


@jit_sums
def _measure(X: Design, chosen: Integers, along: Doubles, norms: Doubles) -> None:
    rows, centre = borrowed(X).rows, X.centre
    for position, i in enumerate(chosen):
        inside = across = covered = 0.0
        columns, values = rows.entries(X.place(chosen, position))
        for k in range(len(values)):
            column, value = column_at(columns, k), values[k]
            inside += (value - centre[column]) ** 2
            across += (value - centre[column]) * centre[column]
            covered += centre[column] ** 2
        elsewhere = max(X.deferred_norm - covered, 0.0) if len(values) < rows.width else 0.0
        along[i], norms[i] = across - elsewhere, inside + elsewhere
    keep_alive(X)


@shared
def design(X: Source, centre: Doubles, parallel: bool) -> Design:
    """X about this centre."""
    along, norms, deferred = np.empty(X.count), np.empty(X.count), centre * _extent(X)[2]
    result = Design(X, centre, deferred, float((deferred * deferred).sum()), along, norms, False)
    for chosen in pieces(X, np.arange(X.count), 1):
        _measure(result.window(chosen, parallel), chosen, along, norms)
    row = first_not_finite(norms)
    if row >= 0:
        raise InputError("X: the square of row {} overflows. Scale the columns of X.", row)
    if result.deferred_norm > _MOST_OFFSET * norms.mean() > 1e-18 * result.deferred_norm:
        template = (
            "X is sparse, and the mean of its column {} dwarfs its spread: subtract that mean"
        )
        raise InputError(template, np.abs(deferred).argmax())
    return result


@jitable
def centred(X: Source, C: Doubles, fit_intercept: bool, parallel: bool) -> Design:
    """X about its weighted mean, if an intercept is there to make up for that."""
    return design(X, mean_row(X, C, fit_intercept, parallel), parallel)
