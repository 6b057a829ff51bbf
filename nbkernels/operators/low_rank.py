"""A structured matrix plus one of low rank, such as the Gram matrix of a linear kernel plus noise.

With M = R base R + lam I and V = R U, Woodbury's identity solves it:

    inv(M + V V') = inv(M) - inv(M) V inv(I + V' inv(M) V) V' inv(M)

Cost, for the rank k: 4 n k operations for a product. A solve takes k solves with M, 2 n k^2
operations and another 16 n k bytes.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._compile.faults import InputError
from nbkernels._compile.options import jitable
from nbkernels._inputs.arrays import Doubles, as_vectors, copied_vector, stacked
from nbkernels._inputs.memory import require_memory
from nbkernels.linalg import stored
from nbkernels.linalg.structured import LEAST_SHIFT, Limits, Outcome, Structured, continued
from nbkernels.linalg.vectors import combine, dots, scale_columns
from nbkernels.operators.diagonal import Diagonal

_BASE_TOL = 1e-4  # Of the caller's: the two terms of the identity cancel.


@dataclass(frozen=True, eq=False)
class PlusLowRank(Structured):
    """`base + U @ U.T`, where `_factor` is `U.T`."""

    size: int
    base: Structured
    _factor: Doubles

    def op_method(self) -> str:
        name = self.base.op_method()
        return "low rank" if name == "diagonal" else name + " + low rank"

    def op_multiply(self, vectors: Doubles, exact: bool, parallel: bool) -> Doubles:
        factor, result = stored.stored(self._factor), self.base.op_multiply(vectors, True, parallel)
        along = stored.multiply(factor, False, np.ascontiguousarray(vectors), parallel)
        combine(1.0, result, 1.0, stored.multiply(factor, True, along, parallel))
        return result

    def op_solve(self, roots: Doubles, lam: float, b: Doubles, limits: Limits) -> Outcome:
        count, k = len(b), len(self._factor)
        require_memory(16.0 * self._factor.size, "Woodbury's identity", "Lower the rank.")
        V = self._factor.copy()
        scale_columns(V, roots)
        shift = max(lam, LEAST_SHIFT * dots(V, V).sum())
        finer = Limits(_BASE_TOL * limits.tol, limits.max_iter, limits.monitor, limits.parallel)
        outcome = self.base.op_solve(roots, shift, np.concatenate((b, V)), finer)
        solved, inner = outcome.x, outcome.x @ V.T
        core = inner[count:] + np.eye(k)
        if not np.isfinite(inner.sum()):
            raise InputError("The low-rank part overflows: scale down X or the factor.")
        shares = np.ascontiguousarray(np.linalg.solve(core.T, inner[:count].T).T)
        return continued(outcome, solved[:count] - shares @ solved[count:], 0)


@dataclass(frozen=True, eq=False, init=False)
class DiagonalPlusLowRank(PlusLowRank):
    """The matrix `np.diag(diagonal) + factor @ factor.T`, for an n x k `factor`.

    No entry of `diagonal` may be negative.
    """

    def __init__(self, diagonal: Any, factor: Any) -> None:
        self._assign(self._fields_from(diagonal, factor))

    @staticmethod
    @jitable
    def _fields_from(diagonal: Any, factor: Any) -> tuple[int, Diagonal, Doubles]:
        base = Diagonal(copied_vector(diagonal, "diagonal"))
        columns = stacked(as_vectors(factor, "factor", base.size))
        if len(columns) == 0:
            raise InputError("factor has no columns")
        return base.size, base, columns
