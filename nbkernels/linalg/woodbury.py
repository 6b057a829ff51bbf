"""A preconditioner from a low-rank factor F, by Woodbury's identity:

    inv(F' F + s I) = (I - F' inv(F F' + s I) F) / s

F is k x n, with k far below n, so only the small *core* F F' + s I is factored.

Cost: n k^2 operations to build, and two passes over F to apply.
"""

from dataclasses import dataclass

import numpy as np

from nbkernels._compile import InputError, jitable, lapack
from nbkernels._inputs import Doubles, Floats, as_finite, check_positive
from nbkernels._iteration import RUNNING, new_control
from nbkernels.linalg import cholesky, dense, stored
from nbkernels.linalg.operator import Operator
from nbkernels.linalg.vectors import combine, negate_and_shift, zeros_beside

_CALL_ROWS = 8192  # The most rows of F in one call of BLAS: see `cholesky`.
_LEAST_CALL_COLUMNS = 256  # Fewer would leave BLAS waiting on memory.
# The least shift, as a share of the largest entry of F F': its rounding error in each precision.
_FLOAT32_SHIFT = 2e-7
_FLOAT64_SHIFT = 1e-14


@dataclass(frozen=True, eq=False)
class WoodburyInverse(Operator):
    """inv(F' F + shift I)."""

    size: int
    factor: stored.Stored
    core: cholesky.CholeskyInverse
    shift: float
    parallel: bool

    def multiply(self, vectors: Doubles, exact: bool) -> Doubles:
        along = stored.multiply(self.factor, False, vectors, self.parallel)
        solved = self.core.multiply(along, exact=True)
        result = stored.multiply(self.factor, True, solved, self.parallel)
        combine(-1 / self.shift, result, 1 / self.shift, vectors)
        return result


@jitable(cache=True)
def woodbury_inverse(F: Floats, shift: float, parallel: bool) -> WoodburyInverse:
    """Make the inverse. The shift is raised if the rounding error of F F' would outweigh it."""
    k, n = F.shape
    negated = zeros_beside(F, (k, k))  # The lower triangle of -F F'.
    width = max(int(lapack.CALL_OPERATIONS / (k * k + 1)), _LEAST_CALL_COLUMNS)
    for left in range(0, n, width):
        for top in range(0, k, _CALL_ROWS):
            bottom = top + _CALL_ROWS
            rows = F[top:bottom, left : left + width]
            dense.add_gram(negated[top:bottom, top:bottom], -1.0, rows)
            if top > 0:
                above = F[:top, left : left + width]
                dense.subtract_product(negated[top:bottom, :top], rows, above, False, True)

    largest = -float(np.diag(negated).min()) if k > 0 else 0.0
    shift = max(shift, largest * (_FLOAT32_SHIFT if F.itemsize == 4 else _FLOAT64_SHIFT))
    if not shift > 0:  # F and lam are both zero, and any multiple of the identity will do.
        shift = 1.0
    core = negate_and_shift(negated, shift)
    unwatched = new_control()  # With None in its place, ridge would compile `factor` twice.
    while cholesky.factor(core, unwatched) != RUNNING and np.isfinite(shift):
        shift *= 10
        core = negate_and_shift(negated, shift)
    return WoodburyInverse(n, stored.stored(F), cholesky.CholeskyInverse(k, core), shift, parallel)


@jitable
def low_rank_preconditioner(factor: Floats, lam: float) -> WoodburyInverse:
    """Make a preconditioner for `solve_cg` from a low-rank approximation of the matrix.

    Args:
        factor: A k x n matrix F such that `F.T @ F` is close to the matrix, as `pivoted_cholesky`
            gives.
        lam: What `solve_cg` adds to the diagonal. It must be positive.

    Returns:
        The inverse of `F.T @ F + lam I`, as an `Operator`.
    """
    F = as_finite(factor, "factor")
    if F.ndim != 2:
        raise InputError("factor must have 2 dimensions, not {}", F.ndim)
    return woodbury_inverse(F, check_positive(lam, "lam"), True)
