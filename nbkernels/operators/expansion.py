"""A kernel expansion f(x) = sum_j coef_j k(x, centre_j) + intercept: what a model predicts with.

It works in float64. The coefficients of a closely fitted model are large and cancel, and float32
kernel values would leave nothing of the sum.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._compile.faults import InputError, KernelInputError
from nbkernels._compile.options import by_type, jit
from nbkernels._compile.pointers import STACK_DOUBLES, address, call, keep_alive, stack_doubles
from nbkernels._compile.records import Record, is_a
from nbkernels._inputs.arrays import Doubles, Floats, as_floats, stacked
from nbkernels._inputs.rows import DenseRows, Rows, as_rows, refuse_sparse_precomputed
from nbkernels.kernels.base import Kernel, Precomputed
from nbkernels.linalg import stored
from nbkernels.operators._blocks import Blocks, column_blocks, program_for
from nbkernels.operators._dense import DenseBlocks
from nbkernels.operators._sparse import SparseBlocks, sparse_value
from nbkernels.operators.matvec import multiply_rows

_RUN = 512  # Kernel values on the stack at a time; a multiple of every panel's width.


@dataclass(frozen=True, eq=False)
class Expansion(Record):
    """`centres` is None where the kernel's values are given. `coef` has a row for each target."""

    centres: Blocks | None
    coef: Doubles
    intercept: Doubles
    width: int
    scratch: int  # Doubles that one point needs.

    def evaluate(self, X: Rows, parallel: bool) -> Doubles:
        """f at each row of X, with a row of results for each target."""
        if X.width != self.width:
            raise InputError(
                "X has {} columns, and the model was fitted for {}", X.width, self.width
            )
        result = _sum_rows(self.centres, X, self.coef, parallel)
        for target in range(len(result)):
            result[target] += self.intercept[target]
        return result

    def evaluate_one(self, x: Floats, out: Floats | None) -> Any:
        """f(x) as a number; or `out`, with every target in it."""
        return _number_or_out(_evaluate_one(self, x, out), out)

    def evaluate_in_python(self, x: Any, out: Floats | None, shape: tuple[int, ...]) -> Any:
        """`evaluate_one` for any kind of point, as a result of the given shape or in `out`."""
        point = as_floats(x.toarray().ravel() if hasattr(x, "toarray") else x, "x")
        if point.shape != (self.width,):
            raise InputError(f"x must have the shape ({self.width},), not {point.shape}")
        sums = np.empty(len(self.coef))
        _evaluate_one(self, point.astype(np.float64), sums)
        if out is None:
            return sums if shape else float(sums[0])
        if not isinstance(out, np.ndarray) or out.shape != sums.shape or out.dtype.kind != "f":
            raise InputError(f"out must be a float array of the shape {sums.shape}")
        out[:] = sums
        return out


@by_type
def _number_or_out(number: Any, out: Any) -> Callable[..., Any]:
    return _out if hasattr(out, "ndim") else _number


def _number(number: float, out: None) -> float:
    return number


def _out(number: float, out: Floats) -> Floats:
    return out


def _rows_against_centres(centres: Blocks, X: Rows, coef: Doubles, parallel: bool) -> Doubles:
    return multiply_rows(centres, X, coef, parallel)


def _given_rows(centres: None, X: DenseRows, coef: Doubles, parallel: bool) -> Doubles:
    return stored.multiply(stored.stored(X.values), False, coef, parallel)


@by_type
def _sum_rows(
    centres: Blocks | None, X: Rows, coef: Doubles, parallel: bool
) -> Callable[..., Doubles]:
    if is_a(centres, Record):
        return _rows_against_centres
    refuse_sparse_precomputed(X)
    return _given_rows


def _sum_dense(
    centres: DenseBlocks, coef: Doubles, x: Doubles, scratch: Doubles, sums: Doubles
) -> int:
    layout, program, count = centres.layout, centres.layout.program, centres.n_columns
    values, features = address(scratch), address(scratch) + 8 * _RUN
    fault = layout.prepare_one(x, features) if count else 0
    for j in range(0, count, _RUN):
        run, panels = min(_RUN, count - j), address(centres.panels) + j * layout.point_bytes
        block = program.constants, layout.starts, features, 1, panels, run, values, _RUN
        fault = fault or call(program.fill_one, block)
        call(
            program.blocks.forward,
            (address(coef) + 8 * j, count, len(coef), run, values, sums, 0, 0),
        )
    return fault


def _sum_sparse(
    centres: SparseBlocks, coef: Doubles, x: Doubles, scratch: Doubles, sums: Doubles
) -> int:
    y, support, found = scratch[: len(x)], scratch[len(x) :].view(np.int64), 0
    for k in range(len(x)):
        y[k], support[found] = 0.0, k
        found += x[k] != 0
    for j in range(centres.n_columns):
        fault, value = sparse_value(centres.code, x, centres.right.source, j, y, support, found)
        if fault:
            return fault
        for target in range(len(coef)):
            sums[target] += coef[target, j] * value
    return 0


def _sum_given(centres: None, coef: Doubles, x: Doubles, scratch: Doubles, sums: Doubles) -> int:
    for target in range(len(coef)):
        for j in range(len(x)):
            sums[target] += coef[target, j] * x[j]
    return 0


@by_type
def _sum_one(
    centres: Any, coef: Doubles, x: Doubles, scratch: Doubles, sums: Doubles
) -> Callable[..., int]:
    if is_a(centres, DenseBlocks):
        return _sum_dense
    return _sum_sparse if is_a(centres, SparseBlocks) else _sum_given


@jit
def _evaluate_one(expansion: Expansion, x: Floats, out: Floats | None) -> float:
    targets, width = len(expansion.coef), expansion.width
    if len(x) != width:
        raise InputError("x does not have the number of columns that the model was fitted for")
    if out is None:
        if targets != 1:
            raise InputError("out is needed, because the model has several targets")
    elif len(out) != targets:
        raise InputError("out must have one entry for each target")
    needed = expansion.scratch + width + targets
    work = stack_doubles(STACK_DOUBLES) if needed <= STACK_DOUBLES else np.empty(needed)
    point, sums = work[expansion.scratch : needed - targets], work[needed - targets : needed]
    for k in range(width):
        point[k] = x[k]
        if not np.isfinite(point[k]):
            raise InputError("x has a NaN or an infinity")
    for target in range(targets):
        sums[target] = expansion.intercept[target]
    fault = _sum_one(expansion.centres, expansion.coef, point, work, sums)
    keep_alive(expansion)
    if fault:
        raise KernelInputError("x", fault, False)
    if out is not None:
        for target in range(targets):
            out[target] = sums[target]
    return sums[0]


def expansion(
    kernel: Kernel | Precomputed, centers: Any, coef: Doubles, intercept: Any
) -> Expansion:
    """Pack a model's parts for this processor, after checking that they fit together."""
    weights = stacked(np.asarray(coef, np.float64))
    offsets = np.array(intercept, np.float64).reshape(-1)
    rows = None if isinstance(kernel, Precomputed) else as_rows(centers, "centers")
    if (
        len(offsets) != len(weights)
        or (rows and rows.count != weights.shape[1])
        or not len(weights)
    ):
        raise InputError(
            "coef needs a row for each of the centers, and a column for each intercept"
        )
    if rows is None:
        return Expansion(None, weights, offsets, weights.shape[1], 0)
    blocks = column_blocks(program_for(kernel, rows, np.float64), rows, "centers", True)
    dense = isinstance(blocks, DenseBlocks)
    scratch = _RUN + blocks.row_bytes() // 8 if dense else 3 * rows.width + 1
    return Expansion(blocks, weights, offsets, rows.width, scratch)
