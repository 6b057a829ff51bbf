"""The rows x_i - centre, as the linear solvers read them, without a copy of X.

With a free intercept, centring changes nothing but the conditioning, which it can improve by orders
of magnitude. Dense rows are centred as they are read. That would fill a sparse row's zeros, so for
sparse rows the centring is deferred, and the weights w = sum_i a_i (x_i - centre) are held as *lazy
weights*. Those are one array, whose entries are

    lazy[:d]      z = sum_i a_i x_i
    lazy[d]       s = sum_i a_i
    lazy[d + 1]   centre . z

Then w = z - s centre, and both steps that a solver needs touch only the row's non-zeros: adding a
multiple of a centred row, and the product

    (x_i - centre) . w = x_i . z - s centre . (x_i - centre) - centre . z.

Dense rows use the same layout with nothing deferred, so there z is w itself. Lazy weights add and
scale as the weights do.

The rows may also be features that are not stored. So a solver cuts the rows that it will visit into
`slices`, and reads each slice through a `window`, which computes its features if need be.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nbkernels._compile import (
    REORDER_SUMS,
    InputError,
    Queue,
    Record,
    add_in_any_order,
    borrowed,
    by_type,
    is_a,
    jitable,
    keep_alive,
    njit,
    parallel_for,
    worker,
)
from nbkernels._inputs import (
    DenseRows,
    Doubles,
    Integers,
    Rows,
    SparseRows,
    add_row,
    column_at,
    first_not_finite,
    row_dot,
)
from nbkernels.features.feature_matrix import FeatureRows

Source = Rows | FeatureRows

LOOKAHEAD = 2  # Rows in a random order are prefetched this many steps before they are read.
_PADDING = 16  # Entries after a target's lazy weights, so that threads share no cache line.
_ANY_HEIGHT = 1 << 62  # Stored rows put no limit on a window.

# Work is counted in entries of X that are read.
_THREADED_WORK = 1 << 15  # Less than this does not repay waking the threads.
_SLICE_WORK = 1 << 26  # A longer slice would answer Ctrl-C later, and a shorter make more calls.
_LEAST_ROW_WORK = 8  # What a visit costs beside the row's entries, at best,
_MOST_ROW_WORK = 60  # and with a cache miss or a costly loss.
_MOST_SHARES = 16  # Tasks enough for the threads of most machines.
_SHARE_WORK = 8  # A share is halved only if it reads so many times the entries of its sum.

# Limits on |centre|^2 over the mean of |x_i - centre|^2, where the centring is deferred.
_MOST_OFFSET = 1e10  # Beyond this, the terms of a product with lazy weights cancel too far.
_ROUNDING_OFFSET = 1e28  # Beyond this, the rows are equal but for rounding, which does no harm.


# Reading the rows a slice at a time.


class _Layout(NamedTuple):
    """What distinguishes dense rows, sparse rows and unstored features."""

    entries_per_row: float
    window_height: int  # The most rows to read at a time.
    is_sparse: bool


@by_type
def _layout(X: Any) -> Callable[..., _Layout]:
    if is_a(X, FeatureRows):
        return _feature_layout
    return _sparse_layout if is_a(X, SparseRows) else _dense_layout


def _feature_layout(X: FeatureRows) -> _Layout:
    return _Layout(float(X.width), X.window_height(), is_sparse=False)


def _sparse_layout(X: SparseRows) -> _Layout:
    return _Layout(X.entries_per_row(), _ANY_HEIGHT, is_sparse=True)


def _dense_layout(X: DenseRows) -> _Layout:
    return _Layout(float(X.width), _ANY_HEIGHT, is_sparse=False)


@jitable
def slices(X: Source, order: Integers, n_targets: int) -> list[Integers]:
    """Cut the rows to visit into runs that each take one compiled call, and fit one window."""
    layout = _layout(X)
    row_work = _MOST_ROW_WORK + layout.entries_per_row
    size = min(int(_SLICE_WORK / n_targets / row_work) + 1, layout.window_height)
    return [order[first : first + size] for first in range(0, len(order), size)]


@by_type
def _readable(X: Any, chosen: Integers, parallel: bool) -> Callable[..., tuple[Rows, bool]]:
    """Return stored rows that include the chosen ones, and whether they are just those in order."""
    return _compute_chosen if is_a(X, FeatureRows) else _already_stored


def _compute_chosen(X: FeatureRows, chosen: Integers, parallel: bool) -> tuple[Rows, bool]:
    return X.window(chosen, parallel), True


def _already_stored(X: Rows, chosen: Integers, parallel: bool) -> tuple[Rows, bool]:
    return X, False


# One centred row at a time.


@dataclass(frozen=True, eq=False)
class CenteredRows(Record):
    """Rows and their centre. `centred` and `centred_about` make one.

    The methods that take a `place` are for compiled code, and only for what `window` returns.

    Attributes:
        rows: The rows as they were given.
        centre: What is subtracted from each.
        deferred: The centre if the rows are sparse, and otherwise zeros.
        deferred_norm: |deferred|^2.
        centre_dots: centre . (x_i - centre), for each row.
        norms: |x_i - centre|^2, for each row.
        in_order: Whether `rows` holds only a window's chosen rows, in the order of their choice.
    """

    rows: Source
    centre: Doubles
    deferred: Doubles
    deferred_norm: float
    centre_dots: Doubles
    norms: Doubles
    in_order: bool

    def window(self, chosen: Integers, parallel: bool) -> "CenteredRows":
        """Return a view in which the chosen rows can be read, each at its `place`."""
        rows, in_order = _readable(self.rows, chosen, parallel)
        return CenteredRows(
            rows,
            self.centre,
            self.deferred,
            self.deferred_norm,
            self.centre_dots,
            self.norms,
            in_order,
        )

    @jitable(inline=True)
    def place(self, chosen: Integers, k: int) -> int:
        """Return where the window holds the row `chosen[k]`."""
        return k if self.in_order else chosen[k]

    @jitable(inline=True)
    def dot(self, place: int, lazy: Doubles) -> float:
        """Return a centred row times the weights."""
        return _dot(self.rows, self, place, lazy)

    @jitable(inline=True)
    def add(self, place: int, factor: float, lazy: Doubles) -> None:
        """Add a multiple of a centred row to the weights, in place."""
        _add(self.rows, self, place, factor, lazy)
        lazy[np.uint64(self.rows.width)] += factor

    @jitable(inline=True)
    def entries(self, place: int) -> tuple[Any, Any]:
        """Return a row's columns and values as they are stored, which is uncentred."""
        return self.rows.entries(place)  # type: ignore[union-attr]

    @jitable(inline=True)
    def prefetch(self, place: int) -> None:
        """Start to bring a row into the cache."""
        self.rows.prefetch(place)  # type: ignore[union-attr]

    @jitable(inline=True)
    def factor_sum(self, lazy: Doubles) -> float:
        """Return s, the sum of the factors with which rows were added to the weights."""
        return lazy[np.uint64(self.rows.width)]

    def layout(self) -> _Layout:
        """Return how long the rows are, and how they are stored."""
        return _layout(self.rows)

    def new_lazy_weights(self, n_targets: int) -> Doubles:
        """Return lazy weights of zero, with a row for each target."""
        return np.zeros((n_targets, self.rows.width + 2 + _PADDING))

    def is_threaded(self, n_visits: int, parallel: bool) -> bool:
        """Whether to use threads for so many visits to a row, given the user's `parallel`."""
        row_work = _LEAST_ROW_WORK + _layout(self.rows).entries_per_row
        return parallel and n_visits * row_work > _THREADED_WORK

    def share_count(self, n_rows: int, n_targets: int, sum_size: int) -> int:
        """Return into how many shares to cut a sum over so many rows, of `sum_size` numbers.

        Each share has a sum of its own. The count ignores the threads, so the result does too.
        """
        work = n_rows * (_LEAST_ROW_WORK + _layout(self.rows).entries_per_row)
        n_shares = 1
        while n_shares * n_targets < _MOST_SHARES and work > _SHARE_WORK * n_shares * sum_size:
            n_shares *= 2
        return n_shares


@by_type
def _dot(rows: Any, *_: Any) -> Callable[..., float]:
    return _sparse_dot if is_a(rows, SparseRows) else _dense_dot


@by_type
def _add(rows: Any, *_: Any) -> Callable[..., None]:
    return _sparse_add if is_a(rows, SparseRows) else _dense_add


@jitable(inline=True)
def _dense_dot(rows: DenseRows, X: CenteredRows, i: int, lazy: Doubles) -> float:
    values = rows.values[i]
    centre = X.centre
    total = 0.0
    for k in range(len(values)):
        total = add_in_any_order(total, (values[k] - centre[k]) * lazy[k])
    return total


@jitable(inline=True)
def _dense_add(rows: DenseRows, X: CenteredRows, i: int, factor: float, lazy: Doubles) -> None:
    values = rows.values[i]
    centre = X.centre
    for k in range(len(values)):
        lazy[k] += factor * (values[k] - centre[k])


@jitable(inline=True)
def _sparse_dot(rows: SparseRows, X: CenteredRows, i: int, lazy: Doubles) -> float:
    d = rows.width
    return row_dot(rows, i, lazy) - lazy[d] * X.centre_dots[i] - lazy[d + 1]


@jitable(inline=True)
def _sparse_add(rows: SparseRows, X: CenteredRows, i: int, factor: float, lazy: Doubles) -> None:
    add_row(rows, i, factor, lazy)
    centre_dot_row = X.centre_dots[i] + X.deferred_norm
    lazy[rows.width + 1] += factor * centre_dot_row


# Centring.


@njit
def _add_to_mean(X: Rows, in_order: bool, chosen: Integers, shares: Doubles, mean: Doubles) -> None:
    rows = borrowed(X)
    for k, i in enumerate(chosen):
        place = k if in_order else i
        add_row(rows, place, shares[i], mean)
    keep_alive(X)


@jitable(cache=True)
def choose_centre(X: Source, C: Doubles, fit_intercept: bool, parallel: bool) -> Doubles:
    """Return the rows' mean, weighted by C; or zeros, if no intercept can make up for a shift."""
    centre = np.zeros(X.width)
    if fit_intercept:
        shares = C / C.sum()
        for chosen in slices(X, np.arange(X.count), n_targets=1):
            rows, in_order = _readable(X, chosen, parallel)
            _add_to_mean(rows, in_order, chosen, shares, centre)
    return centre


@njit(fastmath=REORDER_SUMS)
def _measure_rows(X: CenteredRows, chosen: Integers, centre_dots: Doubles, norms: Doubles) -> None:
    """Write the entries of `centre_dots` and `norms` for the window's chosen rows."""
    rows = borrowed(X).rows
    centre = X.centre
    for position, i in enumerate(chosen):
        # Sums over the columns in which the row has an entry.
        norm = 0.0
        centre_dot = 0.0
        centre_norm = 0.0
        columns, values = rows.entries(X.place(chosen, position))
        for k in range(len(values)):
            column = column_at(columns, k)
            difference = values[k] - centre[column]
            # Not `** 2`, which Numba compiles once, with the fastmath flags of its first caller.
            norm += difference * difference
            centre_dot += difference * centre[column]
            centre_norm += centre[column] * centre[column]
        # In the other columns, the centred row is minus the centre.
        elsewhere = max(X.deferred_norm - centre_norm, 0.0) if len(values) < rows.width else 0.0
        centre_dots[i] = centre_dot - elsewhere
        norms[i] = norm + elsewhere
    keep_alive(X)


@jitable(cache=True)
def centred_about(X: Source, centre: Doubles, parallel: bool) -> CenteredRows:
    """Return X less this centre. Raises an error if the solvers' sums would overflow or cancel."""
    deferred = centre.copy() if _layout(X).is_sparse else np.zeros(X.width)
    deferred_norm = float((deferred * deferred).sum())
    centre_dots = np.empty(X.count)
    norms = np.empty(X.count)
    in_order = False
    result = CenteredRows(X, centre, deferred, deferred_norm, centre_dots, norms, in_order)
    for chosen in slices(X, np.arange(X.count), n_targets=1):
        _measure_rows(result.window(chosen, parallel), chosen, centre_dots, norms)

    row = first_not_finite(norms)
    if row >= 0:
        raise InputError("X: the square of row {} overflows. Scale the columns of X.", row)
    spread = norms.mean()
    if deferred_norm / _ROUNDING_OFFSET < spread < deferred_norm / _MOST_OFFSET:
        raise InputError(
            "X is sparse, and the mean of its column {} dwarfs its spread: subtract that mean",
            np.abs(deferred).argmax(),
        )
    return result


@jitable
def centred(X: Source, C: Doubles, fit_intercept: bool, parallel: bool) -> CenteredRows:
    """Return X less its mean, weighted by C. Without an intercept, nothing is subtracted."""
    return centred_about(X, choose_centre(X, C, fit_intercept, parallel), parallel)


# Between plain and lazy weights. Both have a row for each target.


@njit
def weights_of(X: CenteredRows, lazy_weights: Doubles) -> Doubles:
    """Return the plain weights that these lazy ones stand for."""
    w = np.empty((len(lazy_weights), X.rows.width))
    for t in range(len(w)):
        factor_sum = X.factor_sum(lazy_weights[t])
        for k, centre in enumerate(X.deferred):
            w[t, k] = lazy_weights[t, k] - factor_sum * centre
    return w


@njit(fastmath=REORDER_SUMS)
def as_lazy_weights(X: CenteredRows, w: Doubles) -> Doubles:
    """Return lazy weights that stand for these plain ones. They have z = w and s = 0."""
    d = X.rows.width
    lazy_weights = X.new_lazy_weights(len(w))
    for t in range(len(w)):
        centre_dot = 0.0
        for k in range(d):
            lazy_weights[t, k] = w[t, k]
            centre_dot += X.deferred[k] * w[t, k]
        lazy_weights[t, d + 1] = centre_dot
    return lazy_weights


# Products with many rows. A task is one target and one *share* of the rows.


@jitable(inline=True)
def share_of(count: int, share: int, n_shares: int) -> range:
    """Return the positions in one of `n_shares` equal runs of so many rows."""
    return range(count * share // n_shares, count * (share + 1) // n_shares)


@worker
def _forward_tasks(
    queue: Queue, X: CenteredRows, lazy_weights: Doubles, chosen: Integers, f: Doubles
) -> int:
    rows = borrowed(X)
    for task in queue:
        share, t = divmod(task, len(f))
        lazy = lazy_weights[t]
        for k in share_of(len(chosen), share, _MOST_SHARES):
            f[t, chosen[k]] = rows.dot(rows.place(chosen, k), lazy)
    return 0


@njit
def _forward(
    X: CenteredRows, lazy_weights: Doubles, chosen: Integers, f: Doubles, parallel: bool
) -> None:
    threaded = X.is_threaded(len(f) * len(chosen), parallel)
    parallel_for(_forward_tasks, 0, len(f) * _MOST_SHARES, (X, lazy_weights, chosen, f), threaded)


@jitable(cache=True)
def predictions_on(X: CenteredRows, rows: Integers, w: Doubles, parallel: bool) -> Doubles:
    """Return these centred rows times each row of the plain weights w. Other rows get zero."""
    f = np.zeros((len(w), X.rows.count))
    lazy_weights = as_lazy_weights(X, w)
    for chosen in slices(X.rows, rows, n_targets=len(w)):
        _forward(X.window(chosen, parallel), lazy_weights, chosen, f, parallel)
    return f


@jitable
def predictions(X: CenteredRows, w: Doubles, parallel: bool) -> Doubles:
    """Return the centred rows times the plain weights w, with a row for each target."""
    return predictions_on(X, np.arange(X.rows.count), w, parallel)


@worker
def _transposed_tasks(
    queue: Queue, X: CenteredRows, c: Doubles, chosen: Integers, sums: Doubles
) -> int:
    rows = borrowed(X)
    for task in queue:
        share, t = divmod(task, len(c))
        lazy = sums[task]
        for k in share_of(len(chosen), share, len(sums) // len(c)):
            if c[t, chosen[k]] != 0:
                rows.add(rows.place(chosen, k), c[t, chosen[k]], lazy)
    return 0


@njit
def _transposed(
    X: CenteredRows, c: Doubles, chosen: Integers, lazy_weights: Doubles, parallel: bool
) -> None:
    n_shares = X.share_count(len(chosen), len(c), X.rows.width)
    sums = lazy_weights if n_shares == 1 else X.new_lazy_weights(n_shares * len(c))
    threaded = X.is_threaded(len(c) * len(chosen), parallel)
    parallel_for(_transposed_tasks, 0, len(sums), (X, c, chosen, sums), threaded)
    if n_shares > 1:
        for task in range(len(sums)):
            total = lazy_weights[task % len(c)]
            for k in range(len(total)):
                total[k] += sums[task, k]


@jitable(cache=True)
def lazy_weights_on(X: CenteredRows, rows: Integers, c: Doubles, parallel: bool) -> Doubles:
    """Return the sum of c_i (x_i - centre) over these rows as lazy weights, for each row of c."""
    lazy_weights = X.new_lazy_weights(len(c))
    for chosen in slices(X.rows, rows, n_targets=len(c)):
        _transposed(X.window(chosen, parallel), c, chosen, lazy_weights, parallel)
    return lazy_weights


@jitable
def lazy_weights_of(X: CenteredRows, c: Doubles, parallel: bool) -> Doubles:
    """Return sum_i c_i (x_i - centre) as lazy weights, for each row of c."""
    return lazy_weights_on(X, np.arange(X.rows.count), c, parallel)
