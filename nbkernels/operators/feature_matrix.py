"""The matrix Z of the features of some rows: written out, or multiplied without being stored.

A thread encodes a strip that fits its cache, uses it, and moves on. Rows are dealt to a fixed
number of bands, each with its own sums, so that no result depends on the number of threads.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._compile.block_routines import block_routines
from nbkernels._compile.faults import InputError
from nbkernels._compile.options import by_type, jit, jitable, shared
from nbkernels._compile.pointers import aligned_bytes, call
from nbkernels._compile.records import Record, is_a
from nbkernels._compile.threads import Queue, spread, worker
from nbkernels._inputs.arrays import Doubles, Floats, Integers
from nbkernels._inputs.memory import require_memory
from nbkernels._inputs.rows import DenseRows, Rows, as_rows, float_type
from nbkernels.operators.encoder import Encoder, Unchanged

BANDS = 32
_SLICE_COST = 1e10  # Between two chances for Python to answer Ctrl-C.
_THREADED_COST = 1e6
_WINDOW_ENTRIES = 1 << 21


@dataclass(frozen=True, eq=False)
class FeatureRows(Record):
    """Rows whose features are computed whenever they are read. `FeatureMap.rows` makes them."""

    source: Rows
    encoder: Encoder
    count: int
    width: int

    def strips(self) -> int:
        return -(-self.count // self.encoder.height())

    def stride(self) -> int:
        """How many strips to take between two chances for Python to answer Ctrl-C."""
        encoder = self.encoder
        strips = int(_SLICE_COST / ((encoder.cost + 8) * encoder.count * encoder.height())) + 1
        return strips if encoder.uses_blas() else max(strips, 4)

    def is_threaded(self, parallel: bool) -> bool:
        large = self.encoder.cost * self.count * self.width > _THREADED_COST
        return parallel and large and not self.encoder.uses_blas()

    def strip(self, number: int, space: Floats) -> tuple[int, Floats]:
        """A strip's first row and its features, in `space`. For compiled code."""
        top = number * len(space)
        block = space[: min(len(space), self.count - top)]
        self.encoder.fill(self.source, top, block)
        return top, block

    def space(self, dtype: Any) -> Floats:
        height, size = self.encoder.height(), np.empty(0, dtype).itemsize
        return aligned_bytes(height * self.width * size).view(dtype).reshape(height, self.width)

    def explain(self, fault: int, first: int, last: int, dtype: Any) -> None:
        """Meet a worker's fault again on this thread, where it can be raised with its message."""
        if fault:
            space = self.space(dtype)
            for number in range(first, last):
                self.strip(number, space)
            raise MemoryError("there is no memory for a strip of features")

    def window_height(self) -> int:
        """The most rows to hold at a time."""
        return max(_WINDOW_ENTRIES // self.width, self.encoder.height())

    def window(self, chosen: Integers, parallel: bool) -> DenseRows:
        """The features of the chosen rows, stored."""
        part = FeatureRows(self.source.take(chosen), self.encoder, len(chosen), self.width)
        out = np.empty((len(chosen), self.width), float_type(self.source, self.source, self.source))
        write_features(part, out, parallel)
        return DenseRows(out, len(chosen), self.width)


@jitable
def feature_rows(encoder: Encoder, X: Rows) -> FeatureRows:
    """The features of X, if it has the right width."""
    if X.width != encoder.width:
        raise InputError("X has {} columns, and the map was fitted for {}", X.width, encoder.width)
    return FeatureRows(X, encoder, X.count, encoder.count)


@worker
def _write_tasks(queue: Queue, Z: FeatureRows, out: Floats) -> int:
    height = Z.encoder.height()
    for number in queue:
        Z.encoder.fill(Z.source, number * height, out[number * height : (number + 1) * height])
    return 0


@jit
def _write_slice(Z: FeatureRows, first: int, last: int, out: Floats, parallel: bool) -> None:
    fault = spread(_write_tasks, first, last, (Z, out), Z.is_threaded(parallel))
    Z.explain(fault, first, last, out.dtype)


@shared
def write_features(Z: FeatureRows, out: Floats, parallel: bool) -> None:
    """`out = Z`."""
    for first in range(0, Z.strips(), Z.stride()):
        _write_slice(Z, first, min(first + Z.stride(), Z.strips()), out, parallel)


@jitable
def new_features(Z: FeatureRows, dtype: Any) -> Floats:
    """Room for Z, or a prompt refusal."""
    size = np.empty(0, dtype).itemsize
    advice = "Transform fewer rows at a time, or let a solver recompute the features."
    require_memory(float(Z.count) * Z.width * size, "The feature matrix", advice)
    return aligned_bytes(Z.count * Z.width * size).view(dtype).reshape(Z.count, Z.width)


@worker
def _product_tasks(
    queue: Queue,
    Z: FeatureRows,
    first: int,
    last: int,
    v: Floats,
    given: Doubles,
    shifts: Doubles,
    weights: Doubles,
    sums: Doubles,
) -> int:
    """p = Z v + shifts, or `given` if v is empty. It goes to `given` if there are no weights."""
    routines, m = block_routines(v.dtype, v.dtype), Z.width
    space = Z.space(v.dtype)
    p, weighted, partial = np.empty(len(space)), np.empty(len(space), v.dtype), np.zeros(m, v.dtype)
    for task in queue:
        for number in range(first + task, last, BANDS):
            top, block = Z.strip(number, space)
            for t in range(len(shifts)):
                for k in range(len(block)):
                    p[k] = shifts[t] if len(v) else given[t, top + k]
                if len(v):
                    call(routines.forward, (block, m, len(block), m, v[t], p, 0, 0))
                if len(weights) == 0:
                    for k in range(len(block)):
                        given[t, top + k] = p[k]
                    continue
                total = sums[number % BANDS, t]
                for k in range(len(block)):
                    weighted[k] = weights[top + k] * p[k]
                    total[m] += weighted[k]
                call(routines.backward, (block, m, len(block), m, 0, 0, weighted, partial))
                call(routines.flush, (partial, total, m))
    return 0


@jit
def _product_slice(
    Z: FeatureRows,
    first: int,
    last: int,
    v: Floats,
    given: Doubles,
    shifts: Doubles,
    weights: Doubles,
    sums: Doubles,
    parallel: bool,
) -> None:
    job = Z, first, last, v, given, shifts, weights, sums
    fault = spread(_product_tasks, 0, min(BANDS, last - first), job, Z.is_threaded(parallel))
    Z.explain(fault, first, last, v.dtype)


@jitable
def _product(
    Z: FeatureRows, v: Floats, given: Doubles, shifts: Doubles, weights: Doubles, parallel: bool
) -> Doubles:
    sums = np.zeros((BANDS, len(shifts) if len(weights) else 0, Z.width + 1))
    for first in range(0, Z.strips(), Z.stride()):
        last = min(first + Z.stride(), Z.strips())
        _product_slice(Z, first, last, v, given, shifts, weights, sums, parallel)
    return sums.sum(axis=0)


@shared
def forward_product(Z: FeatureRows, v: Floats, shifts: Doubles, parallel: bool) -> Doubles:
    """Z v + shift, for each row of v, computed in v's float type."""
    out = np.empty((len(v), Z.count))
    _product(Z, v, out, shifts, np.empty(0), parallel)
    return out


@shared
def backward_product(Z: FeatureRows, u: Doubles, weights: Doubles, parallel: bool) -> Doubles:
    """[Z, 1]' W u, for each row of u."""
    return _product(Z, np.empty((0, 0)), u, np.zeros(len(u)), weights, parallel)


@shared
def normal_product(
    Z: FeatureRows, v: Floats, shifts: Doubles, weights: Doubles, parallel: bool
) -> Doubles:
    """[Z, 1]' W (Z v + shift), for each row of v. Each feature is computed once, in v's type."""
    return _product(Z, v, np.empty((0, 0)), shifts, weights, parallel)


def _already(X: FeatureRows) -> FeatureRows:
    return X


@jitable
def unchanged_features(X: Any) -> FeatureRows:
    """A matrix whose columns are the features."""
    rows = as_rows(X, "X")
    return FeatureRows(rows, Unchanged(rows.width, rows.width, 0, 12.0), rows.count, rows.width)


@by_type
def as_features(X: Any) -> Callable[..., FeatureRows]:
    """A map's `rows(X)`, or a matrix of features."""
    return _already if is_a(X, FeatureRows) else unchanged_features


@by_type
def as_source(X: Any) -> Callable[..., Rows | FeatureRows]:
    """`as_rows`, which also lets a map's `rows` through."""
    return _already if is_a(X, FeatureRows) else lambda X: as_rows(X, "X")
