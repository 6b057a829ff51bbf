"""The inverse of F' F + shift I, by Woodbury's identity: a preconditioner from a low-rank factor.

    inv(F' F + s I) = (I - F' inv(F F' + s I) F) / s

Cost: n k^2 operations to build for a k x n factor, and two passes over F to apply.
"""

from dataclasses import dataclass

import numpy as np

from nbkernels._compile import lapack
from nbkernels._compile.faults import InputError
from nbkernels._compile.options import jit, jitable, shared
from nbkernels._inputs.arrays import Doubles, Floats, as_finite
from nbkernels._inputs.parameters import positive
from nbkernels.linalg import cholesky, stored
from nbkernels.linalg.interface import Operator
from nbkernels.linalg.report import RUNNING
from nbkernels.linalg.vectors import combine, zeros_beside

_CALL_ROWS = 8192


@dataclass(frozen=True, eq=False)
class WoodburyInverse(Operator):
    """inv(F' F + shift I)."""

    size: int
    factor: stored.Stored
    core: cholesky.CholeskyInverse
    shift: float

    def op_multiply(self, vectors: Doubles, exact: bool, parallel: bool) -> Doubles:
        along = stored.multiply(self.factor, False, vectors, parallel)
        result = stored.multiply(
            self.factor, True, self.core.op_multiply(along, True, parallel), parallel
        )
        combine(-1 / self.shift, result, 1 / self.shift, vectors)
        return result


@jit
def _core(negated_gram: Floats, shift: float) -> Doubles:
    out = np.zeros(negated_gram.shape)
    for i in range(len(out)):
        for j in range(i + 1):
            out[i, j] = -negated_gram[i, j]
        out[i, i] += shift
    return out


@shared
def woodbury_inverse(factor: Floats, shift: float) -> WoodburyInverse:
    """The inverse, with the shift raised if rounding in F F' would otherwise outweigh it."""
    k, n = factor.shape
    negated = zeros_beside(factor, (k, k))
    width = max(int(lapack.CALL_OPERATIONS / (k * k + 1)), 256)
    for j in range(0, n, width):
        for top in range(0, k, _CALL_ROWS):
            rows = factor[top : top + _CALL_ROWS, j : j + width]
            lapack.add_gram(negated[top : top + _CALL_ROWS, top : top + _CALL_ROWS], -1.0, rows)
            if top:
                above = factor[:top, j : j + width]
                lapack.subtract_product(
                    negated[top : top + _CALL_ROWS, :top], rows, above, False, True
                )
    largest = -float(np.diag(negated).min()) if k else 0.0
    shift = max(shift, largest * (2e-7 if factor.itemsize == 4 else 1e-14))
    shift = shift if shift > 0 else 1.0
    core = _core(negated, shift)
    while cholesky.factor(core, None) != RUNNING and np.isfinite(shift):
        shift *= 10
        core = _core(negated, shift)
    return WoodburyInverse(n, stored.stored(factor), cholesky.CholeskyInverse(k, core), shift)


@jitable
def low_rank_preconditioner(factor: Floats, lam: float) -> WoodburyInverse:
    """A preconditioner for `solve_cg`: the inverse of `factor.T @ factor + lam I`."""
    rows = as_finite(factor, "factor")
    if rows.ndim != 2:
        raise InputError("factor must have 2 dimensions, not {}", rows.ndim)
    return woodbury_inverse(rows, positive(lam, "lam"))
