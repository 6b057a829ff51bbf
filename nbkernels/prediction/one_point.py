"""One point against packed centres, on one thread and without allocation. For compiled code.

`prepare_point` leaves the point in a scratch array, from which the other functions read it. Each
of them has a body for dense centres and one for sparse, and returns a fault, or 0.

For data of d columns, the scratch holds these doubles, in order:

    dense centres:   a run of kernel values (_RUN), x (d), the features that the tile reads of x.
    sparse centres:  x (d), zeros into which a centre is loaded (d), then as int64: how many of x's
                     columns are not zero (1), and a list of those columns and of the centre's.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from nbkernels._compile import address, by_type, call, is_a, jitable
from nbkernels._compile.formula.gradient_code import SUMS_EACH
from nbkernels._inputs import Doubles, Floats
from nbkernels.pairwise.dense_tiles import DenseTiledGram
from nbkernels.pairwise.sparse_tiles import SparseTiledGram, sparse_value
from nbkernels.pairwise.tiled import TiledGram

# Kernel values to compute at a time: few enough for the stack and the first-level cache. It must
# be a multiple of every panel's width.
_RUN = 512
_DOUBLE_BYTES = 8


@jitable
def point_scratch(centres: TiledGram) -> int:
    """Return the number of doubles that `prepare_point` needs."""
    return _RUN + centres.point_scratch_doubles()


@jitable
def point_gradient_scratch(centres: TiledGram) -> int:
    """Return the number of doubles that `prepare_point` and `add_term_gradients` need together."""
    n_features = centres.point_scratch_doubles() - centres.width()
    return point_scratch(centres) + SUMS_EACH * (n_features + 1)  # One more, for the value.


@by_type
def prepare_point(centres: Any, x: Floats, scratch: Doubles) -> Callable[..., int]:
    """Leave in `scratch` what the other functions here need of x."""
    return _prepare_dense if is_a(centres, DenseTiledGram) else _prepare_sparse


def _prepare_dense(centres: DenseTiledGram, x: Floats, scratch: Doubles) -> int:
    point = scratch[_RUN : _RUN + len(x)]
    for k in range(len(x)):
        point[k] = x[k]
    if centres.n_columns == 0:  # Without a centre, the features have no layout.
        return 0
    features = address(point) + _DOUBLE_BYTES * len(x)
    return centres.layout.prepare_one(point, features)


def _prepare_sparse(centres: SparseTiledGram, x: Floats, scratch: Doubles) -> int:
    d = len(x)
    integers = scratch[2 * d :].view(np.int64)
    n_nonzero = 0
    for k in range(d):
        scratch[k] = x[k]
        scratch[d + k] = 0.0
        # Every column is written, and only a non-zero one is kept: a branch would be mispredicted.
        integers[1 + n_nonzero] = k
        n_nonzero += x[k] != 0
    integers[0] = n_nonzero
    return 0


@jitable
def _sparse_kernel_value(centres: SparseTiledGram, j: int, scratch: Doubles) -> tuple[int, float]:
    """Return a fault or 0, and the kernel's value between the prepared point and centre j."""
    d = centres.width()
    rows = centres.Y
    x = scratch[:d]
    zeros = scratch[d : 2 * d]
    integers = scratch[2 * d :].view(np.int64)
    return sparse_value(centres.code, x, rows, j, zeros, integers[1:], integers[0])


@by_type
def kernel_values(centres: Any, scratch: Doubles, out: Doubles) -> Callable[..., int]:
    """Write the kernel's value between the prepared point and each centre to `out`."""
    return _dense_values if is_a(centres, DenseTiledGram) else _sparse_values


def _dense_values(centres: DenseTiledGram, scratch: Doubles, out: Doubles) -> int:
    layout = centres.layout
    features = address(scratch) + _DOUBLE_BYTES * (_RUN + layout.width)
    n_rows = 1
    block = features, n_rows, centres.panels, len(out), out, len(out)
    return call(layout.compiled.fill_one, (layout.compiled.constants, layout.starts) + block)


def _sparse_values(centres: SparseTiledGram, scratch: Doubles, out: Doubles) -> int:
    for j in range(len(out)):
        fault, out[j] = _sparse_kernel_value(centres, j, scratch)
        if fault:
            return fault
    return 0


@by_type
def self_kernel_value(centres: Any, scratch: Doubles, out: Doubles) -> Callable[..., int]:
    """Write k(x, x), for the prepared point x, to `out[0]`."""
    return _dense_own_value if is_a(centres, DenseTiledGram) else _sparse_own_value


def _dense_own_value(centres: DenseTiledGram, scratch: Doubles, out: Doubles) -> int:
    compiled = centres.compiled()
    x = scratch[_RUN:]
    no_support = 0, 0  # Only a sparse routine reads a list of non-zero columns, and its length.
    return call(compiled.value, (compiled.constants, x, x, centres.width()) + no_support + (out,))


def _sparse_own_value(centres: SparseTiledGram, scratch: Doubles, out: Doubles) -> int:
    compiled = centres.compiled()
    d = centres.width()
    integers = scratch[2 * d :].view(np.int64)
    support = integers[1:], integers[0]
    return call(compiled.value, (compiled.constants, scratch, scratch, d) + support + (out,))


@by_type
def add_terms(
    centres: Any, coef: Doubles, start: int, stop: int, scratch: Doubles, sums: Doubles
) -> Callable[..., int]:
    """Add coef[t, j] k(x, centre_j) to `sums[t]`, for each row t and for start <= j < stop.

    x is the prepared point. Centre `start` must be the first of a panel.
    """
    return _add_dense_terms if is_a(centres, DenseTiledGram) else _add_sparse_terms


def _add_dense_terms(
    centres: DenseTiledGram, coef: Doubles, start: int, stop: int, scratch: Doubles, sums: Doubles
) -> int:
    layout = centres.layout
    compiled = layout.compiled
    values = address(scratch)
    features = values + _DOUBLE_BYTES * (_RUN + layout.width)
    n_rows = 1
    fault = 0
    for j in range(start, stop, _RUN):
        count = min(_RUN, stop - j)
        panels = address(centres.panels) + j * layout.point_bytes
        block = compiled.constants, layout.starts, features, n_rows, panels, count, values, _RUN
        fault = call(compiled.fill_one, block)
        if fault:
            break
        # sums += coef[:, j : j + count] @ values. The zeros stand for a backward product's vectors.
        coef_block = address(coef) + _DOUBLE_BYTES * j, coef.shape[1], len(coef), count
        call(compiled.blocks.forward, coef_block + (values, sums, 0, 0))
    return fault


def _add_sparse_terms(
    centres: SparseTiledGram, coef: Doubles, start: int, stop: int, scratch: Doubles, sums: Doubles
) -> int:
    for j in range(start, stop):
        fault, value = _sparse_kernel_value(centres, j, scratch)
        if fault:
            return fault
        for t in range(len(coef)):
            sums[t] += coef[t, j] * value
    return 0


@by_type
def add_term_gradients(
    centres: Any, routine: int, coef: Doubles, scratch: Doubles, sums: Doubles
) -> Callable[..., int]:
    """Add sum_j coef[j] k(x, centre_j) to `sums[0]`, and its gradient in x to `sums[1:]`.

    x is the prepared point. `routine` is the address that `gradient_routine` gives for the kernel.
    """
    return _add_dense_gradients if is_a(centres, DenseTiledGram) else _add_sparse_gradients


def _add_dense_gradients(
    centres: DenseTiledGram, routine: int, coef: Doubles, scratch: Doubles, sums: Doubles
) -> int:
    layout = centres.layout
    x = scratch[_RUN:]
    features = x[layout.width :]
    partial_sums = scratch[point_scratch(centres) :]
    point = layout.compiled.constants, layout.starts, x, layout.width, features
    terms = centres.panels, len(coef), coef
    return call(routine, point + terms + (partial_sums, sums, sums[1:]))


def _add_sparse_gradients(
    centres: SparseTiledGram, routine: int, coef: Doubles, scratch: Doubles, sums: Doubles
) -> int:
    d = centres.width()
    rows = centres.Y
    centre = scratch[d:]
    pair = centres.code.constants, scratch, centre, d
    fault = 0
    for j in range(len(coef)):
        weight = address(coef) + _DOUBLE_BYTES * j
        gradient = address(sums) + _DOUBLE_BYTES
        rows.load(j, centre)
        if not fault:
            fault = call(routine, pair + (weight, sums, gradient))
        rows.unload(j, centre)
    return fault
