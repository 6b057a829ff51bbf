"""The matrix Z of the features of some rows: written out, or multiplied without being stored.

The rows are divided in three ways:

    A strip is a few consecutive rows. A thread encodes one into its cache, uses it, and moves on.
    A band is every `BANDS`-th strip. It has its own sums and one thread at a time, so that no
        result depends on the number of threads.
    A slice is the strips of one compiled call. Between slices, Python can answer Ctrl-C.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels import linalg
from nbkernels._compile import (
    InputError,
    Queue,
    Record,
    aligned_bytes,
    by_type,
    call,
    is_a,
    jitable,
    njit,
    parallel_for,
    worker,
)
from nbkernels._inputs import (
    DenseRows,
    Doubles,
    Floats,
    Integers,
    Rows,
    as_rows,
    float_type,
    require_memory,
)
from nbkernels.features.encoder import Encoder, IdentityEncoder

BANDS = 32  # The most threads that a product can use. Each band costs a copy of the sums.
_LEAST_SLICE = 4  # Strips, so that even a very costly map has work for several threads.
_WINDOW_ENTRIES = 1 << 21  # A window of stored features takes 16 MB in float64.

# These are in the units of `Encoder.cost`.
_SLICE_COST = 1e10  # A longer slice would answer Ctrl-C later, and a shorter make more calls.
_THREADED_COST = 1e6  # Less work than this does not repay waking the threads.
_USE_COST = 8  # Of storing or multiplying one feature, once it is computed.
_COPY_COST = 12.0  # Of reading one stored feature from memory.


@dataclass(frozen=True, eq=False)
class FeatureRows(Record):
    """Rows whose features are computed whenever they are read. `FeatureMap.rows` makes them.

    Attributes:
        source: The rows of the data.
        encoder: What computes their features.
        count: The number of rows.
        width: The number of features.
    """

    source: Rows
    encoder: Encoder
    count: int
    width: int

    def n_strips(self) -> int:
        """Return the number of strips, of which the last may be short."""
        height = self.encoder.strip_height()
        return (self.count + height - 1) // height

    def strips_per_slice(self) -> int:
        """Return how many strips to take between two chances for Python to answer Ctrl-C."""
        encoder = self.encoder
        strip_cost = (encoder.cost + _USE_COST) * encoder.count * encoder.strip_height()
        n_strips = int(_SLICE_COST / strip_cost) + 1
        return n_strips if encoder.uses_blas() else max(n_strips, _LEAST_SLICE)

    def is_threaded(self, parallel: bool) -> bool:
        """Whether strips should be shared among our threads, given the user's `parallel`."""
        is_large = self.encoder.cost * self.count * self.width > _THREADED_COST
        return parallel and is_large and not self.encoder.uses_blas()

    def new_strip(self, dtype: Any) -> Floats:
        """Allocate an aligned buffer for the features of one strip."""
        height = self.encoder.strip_height()
        itemsize = np.empty(0, dtype).itemsize
        return aligned_bytes(height * self.width * itemsize).view(dtype).reshape(height, self.width)

    def encode_strip(self, number: int, buffer: Floats) -> tuple[int, Floats]:
        """Compute the features of a strip in a buffer from `new_strip`. For compiled code.

        Returns the number of the strip's first row, and the part of the buffer that it fills.
        """
        top = number * len(buffer)
        strip = buffer[: min(len(buffer), self.count - top)]
        self.encoder.fill(self.source, top, strip)
        return top, strip

    def raise_if_fault(self, fault: int, first: int, last: int, dtype: Any) -> None:
        """Raise the error that a worker met in the strips from `first` to `last`, if any did.

        A worker's error loses its message, so the strips are encoded again on this thread. If that
        raises nothing, the worker can only have run out of memory.
        """
        if fault:
            buffer = self.new_strip(dtype)
            for number in range(first, last):
                self.encode_strip(number, buffer)
            raise MemoryError("there is no memory for a strip of features")

    def window_height(self) -> int:
        """Return the most rows that a solver should ask of `window` at a time."""
        return max(_WINDOW_ENTRIES // self.width, self.encoder.strip_height())

    def window(self, chosen: Integers, parallel: bool) -> DenseRows:
        """Compute and store the features of the chosen rows, in the data's float type."""
        part = FeatureRows(self.source.take(chosen), self.encoder, len(chosen), self.width)
        dtype = float_type(self.source, self.source, self.source)
        out = np.empty((len(chosen), self.width), dtype)
        write_features(part, out, parallel)
        return DenseRows(out, len(chosen), self.width)


@jitable
def feature_rows(encoder: Encoder, X: Rows) -> FeatureRows:
    """Pair rows with an encoder, if they have the width that it takes."""
    if X.width != encoder.width:
        raise InputError("X has {} columns, and the map was fitted for {}", X.width, encoder.width)
    return FeatureRows(X, encoder, X.count, encoder.count)


@jitable
def matrix_as_features(X: Any) -> FeatureRows:
    """Treat the columns of a matrix as the features."""
    rows = as_rows(X, "X")
    scratch = 0
    encoder = IdentityEncoder(rows.width, rows.width, scratch, _COPY_COST)
    return FeatureRows(rows, encoder, rows.count, rows.width)


def _as_given(X: FeatureRows) -> FeatureRows:
    return X


@by_type
def as_features(X: Any) -> Callable[..., FeatureRows]:
    """Accept a map's `rows(X)`, or a matrix of features, as `FeatureRows`."""
    return _as_given if is_a(X, FeatureRows) else matrix_as_features


@by_type
def as_source(X: Any) -> Callable[..., Rows | FeatureRows]:
    """Check a matrix and return it as `Rows`, or return a map's `rows(X)` as they are."""
    return _as_given if is_a(X, FeatureRows) else lambda X: as_rows(X, "X")


# Writing Z out.


@worker
def _write_strips(queue: Queue, Z: FeatureRows, out: Floats) -> int:
    height = Z.encoder.strip_height()
    for number in queue:
        top = number * height
        Z.encoder.fill(Z.source, top, out[top : top + height])
    return 0


@njit
def _write_slice(Z: FeatureRows, first: int, last: int, out: Floats, parallel: bool) -> None:
    fault = parallel_for(_write_strips, first, last, (Z, out), Z.is_threaded(parallel))
    Z.raise_if_fault(fault, first, last, out.dtype)


@jitable(cache=True)
def write_features(Z: FeatureRows, out: Floats, parallel: bool) -> None:
    """Overwrite `out`, which is C-ordered and has Z's shape, with the features."""
    n_strips = Z.n_strips()
    step = Z.strips_per_slice()
    for first in range(0, n_strips, step):
        last = min(first + step, n_strips)
        _write_slice(Z, first, last, out, parallel)


@jitable
def new_features(Z: FeatureRows, dtype: Any) -> Floats:
    """Allocate an aligned matrix of Z's shape, or raise `MemoryError` if it would not fit."""
    itemsize = np.empty(0, dtype).itemsize
    advice = "Transform fewer rows at a time, or let a solver recompute the features."
    require_memory(float(Z.count) * Z.width * itemsize, "The feature matrix", advice)
    return aligned_bytes(Z.count * Z.width * itemsize).view(dtype).reshape(Z.count, Z.width)


# Multiplying by Z. One worker serves all three products, so that it is compiled only once.


@worker
def _multiply_bands(
    queue: Queue,
    Z: FeatureRows,
    first: int,
    last: int,
    v: Floats,
    u: Doubles,
    shifts: Doubles,
    weights: Doubles,
    sums: Doubles,
) -> int:
    """Do `_product`'s work on the strips from `first` to `last`. Each task is one band of them."""
    routines = linalg.block_routines(v.dtype, v.dtype)
    m = Z.width
    has_forward = len(v) > 0
    has_backward = len(weights) > 0
    buffer = Z.new_strip(v.dtype)
    scores = np.empty(len(buffer))
    weighted = np.empty(len(buffer), v.dtype)
    strip_sums = np.zeros(m, v.dtype)
    for task in queue:
        for number in range(first + task, last, BANDS):
            top, strip = Z.encode_strip(number, buffer)
            n_rows = len(strip)
            for t in range(len(shifts)):
                for k in range(n_rows):
                    scores[k] = shifts[t] if has_forward else u[t, top + k]
                if has_forward:  # scores += strip @ v[t]
                    call(routines.forward, (strip, m, n_rows, m, v[t], scores, 0, 0))
                if not has_backward:
                    for k in range(n_rows):
                        u[t, top + k] = scores[k]
                    continue
                band_sums = sums[number % BANDS, t]
                for k in range(n_rows):
                    weighted[k] = weights[top + k] * scores[k]
                    band_sums[m] += weighted[k]
                # band_sums[:m] += weighted @ strip. Only the short sums over one strip are in v's
                # float type: `flush` moves them into float64, and leaves zeros.
                call(routines.backward, (strip, m, n_rows, m, 0, 0, weighted, strip_sums))
                call(routines.flush, (strip_sums, band_sums, m))
    return 0


@njit
def _multiply_slice(
    Z: FeatureRows,
    first: int,
    last: int,
    v: Floats,
    u: Doubles,
    shifts: Doubles,
    weights: Doubles,
    sums: Doubles,
    parallel: bool,
) -> None:
    arguments = (Z, first, last, v, u, shifts, weights, sums)
    n_bands = min(BANDS, last - first)
    fault = parallel_for(_multiply_bands, 0, n_bands, arguments, Z.is_threaded(parallel))
    Z.raise_if_fault(fault, first, last, v.dtype)


@jitable
def _product(
    Z: FeatureRows, v: Floats, u: Doubles, shifts: Doubles, weights: Doubles, parallel: bool
) -> Doubles:
    """Multiply by Z, by its transpose, or by both, for each of `len(shifts)` vectors.

    Forward: the scores of vector t are Z v[t] + shifts[t]. If v is empty, they are read from u[t].
    Backward: row t of the result is [Z, 1]' (weights * scores). If `weights` is empty, the scores
    are written to u[t] instead, and the result has no rows.
    """
    n_sums = len(shifts) if len(weights) > 0 else 0
    sums = np.zeros((BANDS, n_sums, Z.width + 1))
    n_strips = Z.n_strips()
    step = Z.strips_per_slice()
    for first in range(0, n_strips, step):
        last = min(first + step, n_strips)
        _multiply_slice(Z, first, last, v, u, shifts, weights, sums, parallel)
    return sums.sum(axis=0)


@jitable(cache=True)
def forward_product(Z: FeatureRows, v: Floats, shifts: Doubles, parallel: bool) -> Doubles:
    """Return the rows Z v[t] + shifts[t]. The features are computed in v's float type."""
    scores = np.empty((len(v), Z.count))
    no_weights = np.empty(0)
    _product(Z, v, scores, shifts, no_weights, parallel)
    return scores


@jitable(cache=True)
def backward_product(Z: FeatureRows, u: Doubles, weights: Doubles, parallel: bool) -> Doubles:
    """Return the rows [Z, 1]' (weights * u[t]). The features are computed in float64."""
    no_v = np.empty((0, 0))
    shifts = np.zeros(len(u))
    return _product(Z, no_v, u, shifts, weights, parallel)


@jitable(cache=True)
def normal_product(
    Z: FeatureRows, v: Floats, shifts: Doubles, weights: Doubles, parallel: bool
) -> Doubles:
    """Return the rows [Z, 1]' (weights * (Z v[t] + shifts[t])).

    Each feature is computed once, in v's float type, and serves both products.
    """
    no_u = np.empty((0, 0))
    return _product(Z, v, no_u, shifts, weights, parallel)
