"""The way from a kernel and two sets of rows to any block of their Gram matrix K(X, Y).

A `TiledGram` holds the compiled kernel and the prepared points, and no entry of K. It computes
entries on demand, a tile at a time; a tile is a block small enough for the vector registers.

    compiled = compile_kernel(kernel, Y, dtype)               # The formula, as machine code.
    columns = tile_columns(compiled, Y, "Y", parallel)        # Y prepared, with no rows yet.
    tiles = columns.with_rows(X, top, bottom, "X", parallel)  # Rows top to bottom of K.

Each thread then computes blocks of at most `tiles.group()` columns:

    workspace = tiles.workspace()
    tiles.select(workspace, j, n_columns)
    fault = tiles.fill(workspace, i, n_rows, j, n_columns, out_address, out_stride)

Y's format picks the implementation, `dense_tiles.py` or `sparse_tiles.py`. The first of those
explains the method. X may have either format.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from nbkernels._compile import (
    InputError,
    RecordType,
    TypingError,
    by_type,
    is_a,
    is_array_type,
    jitable,
)
from nbkernels._compile.formula.routines import (
    CompiledKernel,
    compile_for_dense,
    compile_for_sparse,
)
from nbkernels._inputs import DenseRows, Rows, SparseRows, as_floats, as_rows
from nbkernels.kernels.base import Kernel, as_kernel
from nbkernels.pairwise.dense_tiles import DenseTiledGram, tile_dense_columns
from nbkernels.pairwise.sparse_tiles import SparseTiledGram, tile_sparse_columns

TiledGram = DenseTiledGram | SparseTiledGram

# A strip is a few rows by one group of columns, which stay in the first-level cache until they are
# used. Its height is a multiple of every tile's, and of the rows that a product takes at once.
STRIP_ROWS = 12
# Spare entries after each row of a buffer, so that its rows do not compete for the same cache sets.
ROW_PADDING = 16

_CHUNK_BYTES = 1 << 24  # X is prepared this much at a time, so it may be a large memory map.
_ROW_OVERHEAD_BYTES = 64  # Bounds the rows in a chunk when each has few features, or none.
_CHUNK_STEP = 768  # A whole number of strips, and of the tasks in which rows are prepared.

# A matrix is *lopsided* if one side has at most this many rows, and the other at least this many,
_MOST_FEW_ROWS = 64
_LEAST_MANY_ROWS = 1024
# which take a millisecond or more to prepare. A row costs its columns, and this many more.
_LEAST_MANY_COST = 1 << 20
_ROW_COST = 16


@jitable
def _has_lopsided_shape(n: int, m: int, width: int) -> bool:
    few = min(n, m)
    many = max(n, m)
    is_costly = many * (width + _ROW_COST) >= _LEAST_MANY_COST
    return 0 < few <= _MOST_FEW_ROWS and many >= _LEAST_MANY_ROWS and is_costly


@by_type
def is_lopsided(X: Rows, Y: Rows) -> Callable[..., bool]:
    """Return whether these are a few dense rows and very many, for which see `lopsided.py`."""
    if is_a(X, DenseRows) and is_a(Y, DenseRows):
        return lambda X, Y: _has_lopsided_shape(X.count, Y.count, Y.width)
    return lambda X, Y: False


@by_type
def as_row_pair(X: Any, Y: Any) -> Callable[..., tuple[Rows, Rows]]:
    """Return X and Y as rows of one width. If they are lopsided, they may not yet be finite.

    `lopsided.py` checks that as it reads them, where a pass of its own would double the time.
    """
    are_arrays = all(type(rows) is np.ndarray or is_array_type(rows) for rows in (X, Y))
    return _plain_pair if are_arrays and X.ndim == Y.ndim == 2 else _checked_pair


@jitable
def _checked_pair(X: Any, Y: Any) -> tuple[Rows, Rows]:
    x_rows = as_rows(X, "X")
    y_rows = as_rows(Y, "Y")
    check_widths(x_rows, y_rows)
    return x_rows, y_rows


def _plain_pair(X: Any, Y: Any) -> tuple[Rows, Rows]:
    n, width = X.shape
    m = len(Y)
    if 0 < width == Y.shape[1] and _has_lopsided_shape(n, m, width):
        return DenseRows(as_floats(X, "X"), n, width), DenseRows(as_floats(Y, "Y"), m, width)
    return _checked_pair(X, Y)


@by_type
def compile_kernel(kernel: Kernel, rows: Rows, dtype: Any) -> Callable[..., CompiledKernel]:
    """Compile the kernel's formula for the format of `rows` and for the float type `dtype`."""
    if not is_a(kernel, Kernel):
        if isinstance(rows, RecordType):  # The caller is being compiled, so these are Numba types.
            raise TypingError(f"kernel must be a Kernel with a formula, not {kernel}")
        as_kernel(kernel, "kernel")  # Raises the usual error for this argument.
    return _for_sparse if is_a(rows, SparseRows) else _for_dense


def _for_dense(kernel: Kernel, rows: Rows, dtype: Any) -> CompiledKernel:
    return compile_for_dense(kernel._formula, dtype)


def _for_sparse(kernel: Kernel, rows: Rows, dtype: Any) -> CompiledKernel:
    return compile_for_sparse(kernel._formula, dtype)


@by_type
def tile_columns(
    compiled: CompiledKernel, Y: Rows, name: str, parallel: bool
) -> Callable[..., TiledGram]:
    """Prepare Y as the columns of a Gram matrix with no rows yet. Errors refer to Y as `name`."""
    return tile_sparse_columns if is_a(Y, SparseRows) else tile_dense_columns


@jitable
def check_widths(X: Rows, Y: Rows) -> None:
    """Raise an error unless X and Y have the same number of columns."""
    if X.width != Y.width:
        raise InputError("X has {} columns and Y has {}", X.width, Y.width)


@jitable
def chunk_height(tiles: TiledGram) -> int:
    """Return how many rows of X to prepare at a time, so that their features take little memory."""
    rows_that_fit = _CHUNK_BYTES // (tiles.row_bytes() + _ROW_OVERHEAD_BYTES)
    return max(rows_that_fit // _CHUNK_STEP, 2) * _CHUNK_STEP
