"""The Cholesky factorisation A = U'U of a small matrix, and its substitutions. Compiled code only.

Below about a thousand rows, LAPACK spends much of its time on entry, copying and waking threads.
These functions use one thread, allocate nothing, and work on the leading n rows of a larger array,
so that a factor can grow. The inner loops are generated: see `_compile/simd/cholesky_code.py`.

Only the upper triangles of A and U mean anything. Every matrix must come from `padded_shape`.

Cost: n^3 / 3 operations to factor, and n^2 to substitute one vector.
"""

from nbkernels._compile import address, addresses, call, jitable
from nbkernels._compile.simd.block_routines import BlockRoutines
from nbkernels._compile.simd.cholesky_code import CHOLESKY_ROUTINES, LANES
from nbkernels._inputs import Doubles

_LINE = 8  # The doubles in a cache line, which is a whole number of vectors.


@jitable
def padded_shape(n_rows: int, n_columns: int) -> tuple[int, int]:
    """Return the shape of an array with room for this matrix, in whole bands and cache lines.

    The number of lines in a row is odd, so that a column does not crowd into a few cache sets.
    """
    bands = (n_rows + _LINE - 1) // _LINE
    lines = (n_columns + _LINE - 1) // _LINE
    return bands * _LINE, (lines | 1) * _LINE


@jitable
def factor_small(A: Doubles, U: Doubles, n: int, n_columns: int) -> bool:
    """Write the factor of A[:n, :n] to U, which may be A. Returns whether there is one.

    Any further columns B, up to `n_columns`, become inv(U') B at little extra cost.
    """
    routine, _ = addresses(CHOLESKY_ROUTINES)
    return bool(call(routine, (A, U, A.shape[1], n, n_columns)) == 0)


@jitable
def substitute_columns(U: Doubles, n: int, B: Doubles, n_columns: int) -> None:
    """Overwrite B[:n, :n_columns] with inv(U') times it."""
    _, routine = addresses(CHOLESKY_ROUTINES)
    for top in range(0, n, LANES):
        call(routine, (U, U.shape[1], n, top, B, B, B.shape[1], n_columns))


@jitable
def substitute_forward(blocks: BlockRoutines, U: Doubles, n: int, v: Doubles) -> None:
    """Overwrite v[:n] with inv(U') times it."""
    stride = U.shape[1]
    for top in range(0, n, _LINE):
        bottom = min(top + _LINE, n)
        for i in range(top, bottom):
            # The entries are negated meanwhile, since the routine can only add.
            negated = v[i] * (-1 / U[i, i])
            v[i] = negated
            for j in range(i + 1, bottom):
                v[j] += negated * U[i, j]
        # v[bottom:n] += v[top:bottom] @ U[top:bottom, bottom:n]
        block = address(U) + 8 * (top * stride + bottom), stride, bottom - top, n - bottom
        call(blocks.backward, block + (0, 0, address(v) + 8 * top, address(v) + 8 * bottom))
    for i in range(n):
        v[i] = -v[i]


@jitable
def substitute_backward(blocks: BlockRoutines, U: Doubles, n: int, v: Doubles) -> None:
    """Overwrite v[:n] with inv(U) times it."""
    stride = U.shape[1]
    for top in range((n - 1) // _LINE * _LINE, -1, -_LINE):
        bottom = min(top + _LINE, n)
        # v[top:bottom] += U[top:bottom, bottom:n] @ v[bottom:n]
        block = address(U) + 8 * (top * stride + bottom), stride, bottom - top, n - bottom
        call(blocks.forward, block + (address(v) + 8 * bottom, address(v) + 8 * top, 0, 0))
        for i in range(bottom - 1, top - 1, -1):
            # The entries are negated meanwhile, since the routine can only add.
            negated = v[i] * (-1 / U[i, i])
            v[i] = negated
            for earlier in range(top, i):
                v[earlier] += negated * U[earlier, i]
    for i in range(n):
        v[i] = -v[i]
