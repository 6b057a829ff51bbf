"""A kernel expansion f(x) = sum_j coef_j k(x, centre_j) + intercept.

The coefficients of a closely fitted model are large and cancel, and float32 kernel values would
leave nothing of the sum. So it works in float64, unless the centres and X are both float32 and a
sample of the centres shows that float32 is accurate for this model.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._compile.faults import InputError
from nbkernels._compile.options import by_type, jitable
from nbkernels._compile.pointers import address, call
from nbkernels._compile.records import is_a
from nbkernels._inputs.arrays import Doubles, Floats
from nbkernels._inputs.rows import Rows, as_rows
from nbkernels.kernels.base import Kernel, Precomputed
from nbkernels.operators._blocks import Blocks, column_blocks, program_for
from nbkernels.operators._dense import DenseBlocks
from nbkernels.operators._sparse import SparseBlocks, sparse_value
from nbkernels.operators.linear_map import as_rows_of_coef, linear_map
from nbkernels.operators.matvec import multiply_rows
from nbkernels.operators.predictor import Predictor, add_intercepts

_RUN = 512  # Kernel values on the stack at a time; a multiple of every panel's width.
_FEWEST_FOR_SINGLE = 256
_SAMPLE = 48
_SINGLE_ERROR = 1e-5  # The most that float32 may cost, as a share of the range of the scores.


@dataclass(frozen=True, eq=False)
class Expansion(Predictor):
    """`coef` has a row for each output. `single` serves float32 rows, and may be `centres`."""

    width: int
    outputs: int
    scratch: int
    centres: Blocks
    single: Blocks
    coef: Doubles
    intercept: Doubles

    def sum_rows(self, X: Rows, parallel: bool) -> Doubles:
        centres = self.single if X.values.itemsize == 4 else self.centres
        return add_intercepts(multiply_rows(centres, X, self.coef, parallel), self.intercept)

    def sum_one(self, x: Floats, scratch: Doubles, scores: Doubles) -> int:
        for t in range(len(scores)):
            scores[t] = self.intercept[t]
        fault = prepare_point(self.centres, x, scratch)
        return fault or add_range(self.centres, self.coef, 0, self.coef.shape[1], scratch, scores)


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


def _single_if_accurate(kernel: Kernel, rows: Rows, centres: Blocks, coef: Doubles) -> Blocks:
    if rows.values.itemsize == 8 or rows.count < _FEWEST_FOR_SINGLE:
        return centres
    single = column_blocks(program_for(kernel, rows, np.float32), rows, "centers", True)
    sample = as_rows(rows.matrix()[:: rows.count // _SAMPLE], "centers")
    rough, true = (multiply_rows(blocks, sample, coef, True) for blocks in (single, centres))
    accurate = np.abs(rough - true).max(axis=1) <= _SINGLE_ERROR * np.ptp(true, axis=1)
    return single if accurate.all() else centres


def kernel_expansion(kernel: Kernel, centers: Any, coef: Doubles, intercept: Any) -> Expansion:
    """Pack a model's parts for this processor, after checking that they fit together."""
    (weights, offsets), rows = as_rows_of_coef(coef, intercept), as_rows(centers, "centers")
    if rows.count != weights.shape[1]:
        raise InputError("coef needs a row for each of the centers")
    centres = column_blocks(program_for(kernel, rows, np.float64), rows, "centers", True)
    scratch = point_scratch(centres)
    single = _single_if_accurate(kernel, rows, centres, weights)
    return Expansion(rows.width, len(weights), scratch, centres, single, weights, offsets)


def expansion(
    kernel: Kernel | Precomputed, centers: Any, coef: Doubles, intercept: Any
) -> Predictor:
    """`kernel_expansion`; with `Precomputed()`, new rows hold a kernel value for each of `coef`."""
    if isinstance(kernel, Precomputed):
        return linear_map(coef, intercept)
    return kernel_expansion(kernel, centers, coef, intercept)
