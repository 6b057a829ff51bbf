"""One point against packed centres, on one thread and without allocation. For compiled code.

`prepare_point` leaves the point in a scratch array, from which the other functions read it.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from nbkernels._compile.formula.gradient_code import SUMS_EACH
from nbkernels._compile.options import by_type, jitable
from nbkernels._compile.pointers import address, call
from nbkernels._compile.records import is_a
from nbkernels._inputs.arrays import Doubles, Floats
from nbkernels.operators._blocks import Blocks
from nbkernels.operators._dense import DenseBlocks
from nbkernels.operators._sparse import SparseBlocks, sparse_value

_RUN = 512  # Kernel values on the stack at a time; a multiple of every panel's width.


def _prepare_dense(centres: DenseBlocks, x: Floats, scratch: Doubles) -> int:
    point = scratch[_RUN : _RUN + len(x)]
    for k in range(len(x)):
        point[k] = x[k]
    features = address(point) + 8 * len(x)
    return centres.layout.prepare_one(point, features) if centres.n_columns else 0


def _add_dense(
    centres: DenseBlocks, coef: Doubles, first: int, last: int, scratch: Doubles, sums: Doubles
) -> int:
    layout, program, fault = centres.layout, centres.layout.program, 0
    values, features = address(scratch), address(scratch) + 8 * (_RUN + layout.width)
    for j in range(first, last, _RUN):
        run, panels = min(_RUN, last - j), address(centres.panels) + j * layout.point_bytes
        block = program.constants, layout.starts, features, 1, panels, run, values, _RUN
        fault = fault or call(program.fill_one, block)
        weights = address(coef) + 8 * j, coef.shape[1], len(coef), run
        call(program.blocks.forward, weights + (values, sums, 0, 0))
    return fault


def _prepare_sparse(centres: SparseBlocks, x: Floats, scratch: Doubles) -> int:
    """`scratch` holds x, zeros for a centre, the count of x's non-zeros, and both their columns."""
    d, found = len(x), 0
    integers = scratch[2 * d :].view(np.int64)
    for k in range(d):
        scratch[k], scratch[d + k], integers[1 + found] = x[k], 0.0, k
        found += x[k] != 0
    integers[0] = found
    return 0


@jitable
def _sparse_term(centres: SparseBlocks, j: int, scratch: Doubles) -> tuple[int, float]:
    d, source = centres.width(), centres.right.source
    x, y, integers = scratch[:d], scratch[d : 2 * d], scratch[2 * d :].view(np.int64)
    return sparse_value(centres.code, x, source, j, y, integers[1:], integers[0])


def _add_sparse(
    centres: SparseBlocks, coef: Doubles, first: int, last: int, scratch: Doubles, sums: Doubles
) -> int:
    for j in range(first, last):
        fault, value = _sparse_term(centres, j, scratch)
        if fault:
            return fault
        for t in range(len(coef)):
            sums[t] += coef[t, j] * value
    return 0


@by_type
def prepare_point(centres: Any, x: Floats, scratch: Doubles) -> Callable[..., int]:
    """Leave in `scratch` what `add_range` needs of x. Returns a fault, or 0."""
    return _prepare_dense if is_a(centres, DenseBlocks) else _prepare_sparse


@by_type
def add_range(centres: Any, *_: Any) -> Callable[..., int]:
    """Add the terms of the centres from `first`, which starts a panel, to `last`."""
    return _add_dense if is_a(centres, DenseBlocks) else _add_sparse


def _dense_values(centres: DenseBlocks, scratch: Doubles, out: Doubles) -> int:
    layout, features = centres.layout, address(scratch) + 8 * (_RUN + centres.layout.width)
    block = features, 1, centres.panels, len(out), out, len(out)
    return call(layout.program.fill_one, (layout.program.constants, layout.starts) + block)


def _sparse_values(centres: SparseBlocks, scratch: Doubles, out: Doubles) -> int:
    for j in range(len(out)):
        fault, out[j] = _sparse_term(centres, j, scratch)
        if fault:
            return fault
    return 0


@by_type
def kernel_values(centres: Any, scratch: Doubles, out: Doubles) -> Callable[..., int]:
    """Write the prepared point's value against each centre. Returns a fault, or 0."""
    return _dense_values if is_a(centres, DenseBlocks) else _sparse_values


@jitable
def point_scratch(centres: Blocks) -> int:
    """The doubles that `prepare_point` needs."""
    return _RUN + centres.point_doubles()


def _own_dense(centres: DenseBlocks, scratch: Doubles, out: Doubles) -> int:
    program, x = centres.program(), scratch[_RUN:]
    return call(program.value, (program.constants, x, x, centres.width(), 0, 0, out))


def _own_sparse(centres: SparseBlocks, scratch: Doubles, out: Doubles) -> int:
    program, d = centres.program(), centres.width()
    integers = scratch[2 * d :].view(np.int64)
    support = integers[1:], integers[0]
    return call(program.value, (program.constants, scratch, scratch, d) + support + (out,))


@by_type
def own_value(centres: Any, scratch: Doubles, out: Doubles) -> Callable[..., int]:
    """Write the prepared point's value against itself to `out[0]`. Returns a fault, or 0."""
    return _own_dense if is_a(centres, DenseBlocks) else _own_sparse


def _dense_gradient(
    centres: DenseBlocks, routine: int, weights: Doubles, scratch: Doubles, sums: Doubles
) -> int:
    layout, x = centres.layout, scratch[_RUN:]
    point = layout.program.constants, layout.starts, x, layout.width, x[layout.width :]
    work = centres.panels, len(weights), weights, scratch[point_scratch(centres) :]
    return call(routine, point + work + (sums, sums[1:]))


def _sparse_gradient(
    centres: SparseBlocks, routine: int, weights: Doubles, scratch: Doubles, sums: Doubles
) -> int:
    d, source, fault = centres.width(), centres.right.source, 0
    pair = centres.code.constants, scratch, scratch[d:], d
    for j in range(len(weights)):
        source.load(j, pair[2])
        fault = fault or call(routine, pair + (address(weights) + 8 * j, sums, address(sums) + 8))
        source.unload(j, pair[2])
    return fault


@by_type
def add_gradient(centres: Any, *_: Any) -> Callable[..., int]:
    """Add the weighted sum of the point's values to `sums[0]`, and its gradient to the rest."""
    return _dense_gradient if is_a(centres, DenseBlocks) else _sparse_gradient


@jitable
def gradient_scratch(centres: Blocks) -> int:
    """The doubles that `prepare_point` and `add_gradient` need together."""
    return point_scratch(centres) + SUMS_EACH * (centres.point_doubles() - centres.width() + 1)
