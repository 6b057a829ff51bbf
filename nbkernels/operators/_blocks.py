"""From a kernel and rows to blocks of their Gram matrix, in the format of its columns."""

from collections.abc import Callable
from typing import Any

from numba.core.errors import TypingError

from nbkernels._compile.faults import InputError
from nbkernels._compile.formula.routines import Program, dense_program, sparse_program
from nbkernels._compile.options import by_type, jitable
from nbkernels._compile.record_layout import RecordType
from nbkernels._compile.records import is_a
from nbkernels._inputs.rows import Rows, SparseRows
from nbkernels.kernels.base import Kernel, as_kernel
from nbkernels.operators._dense import DenseBlocks, dense_blocks
from nbkernels.operators._sparse import SparseBlocks, sparse_blocks

Blocks = DenseBlocks | SparseBlocks

_CHUNK_BYTES = 1 << 24  # X is prepared this much at a time, so it may be a large memory map.


@by_type
def program_for(kernel: Kernel, rows: Rows, dtype: Any) -> Callable[..., Program]:
    """The kernel compiled for this format of rows and this float type."""
    if not is_a(kernel, Kernel):
        if isinstance(rows, RecordType):
            raise TypingError(f"kernel must be a Kernel with a formula, not {kernel}")
        as_kernel(kernel, "kernel")
    return _for_sparse if is_a(rows, SparseRows) else _for_dense


def _for_dense(kernel: Kernel, rows: Rows, dtype: Any) -> Program:
    return dense_program(kernel._formula, dtype)


def _for_sparse(kernel: Kernel, rows: Rows, dtype: Any) -> Program:
    return sparse_program(kernel._formula, dtype)


@by_type
def column_blocks(program: Program, Y: Rows, name: str, parallel: bool) -> Callable[..., Blocks]:
    """Blocks with Y as their columns, and no rows yet."""
    return sparse_blocks if is_a(Y, SparseRows) else dense_blocks


@jitable
def check_widths(X: Rows, Y: Rows) -> None:
    """Refuse points that cannot be compared."""
    if X.width != Y.width:
        raise InputError("X has {} columns and Y has {}", X.width, Y.width)


@jitable
def chunk_height(blocks: Blocks) -> int:
    """How many rows to prepare at a time."""
    return max(_CHUNK_BYTES // (blocks.row_bytes() + 64) // 768, 2) * 768
