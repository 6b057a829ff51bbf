"""A structured matrix plus one of low rank, such as the Gram matrix of a linear kernel plus noise.

The matrix is base + U U', where U is n x k. With the roots R of the weights, M = R base R + lam I
and V = R U, Woodbury's identity solves it:

    inv(M + V V') = inv(M) - inv(M) V inv(I + V' inv(M) V) V' inv(M)

Cost: 4 n k operations for a product. A solve takes k solves with M, 2 n k^2 operations and another
16 n k bytes.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._compile import InputError, jitable
from nbkernels._inputs import Doubles, as_vectors, copied_vector, require_memory, stacked
from nbkernels._iteration import Control, Result
from nbkernels.linalg import stored
from nbkernels.linalg.refinement import LEAST_SHIFT, Structured, continued
from nbkernels.linalg.vectors import combine, dots, scale_columns
from nbkernels.structured.diagonal import Diagonal

# The tolerance for solves with M, as a share of the caller's. It is small because the two terms of
# the identity largely cancel.
_BASE_TOL = 1e-4


@dataclass(frozen=True, eq=False)
class PlusLowRank(Structured):
    """The matrix `base + U @ U.T`."""

    size: int
    base: Structured
    _factor: Doubles  # U.T, so that each column of U is a row, as a solver's vectors are.
    parallel: bool

    def method_name(self) -> str:
        name = self.base.method_name()
        return "low rank" if name == "diagonal" else name + " + low rank"

    def multiply(self, vectors: Doubles, exact: bool) -> Doubles:
        factor = stored.stored(self._factor)
        result = self.base.multiply(vectors, exact=True)
        coordinates = stored.multiply(factor, False, np.ascontiguousarray(vectors), self.parallel)
        combine(1.0, result, 1.0, stored.multiply(factor, True, coordinates, self.parallel))
        return result

    def solve(self, roots: Doubles, lam: float, b: Doubles, control: Control) -> Result:
        n_targets = len(b)
        rank = len(self._factor)
        require_memory(16.0 * self._factor.size, "Woodbury's identity", "Lower the rank.")
        V = self._factor.copy()  # Transposed, as is everything below.
        scale_columns(V, roots)

        # M must have an inverse, even where the base is singular and lam is 0.
        shift = max(lam, LEAST_SHIFT * dots(V, V).sum())
        finer = control.until(_BASE_TOL * control.tol, control.max_iter)
        result = self.base.solve(roots, shift, np.concatenate((b, V)), finer)
        solved_b = result.x[:n_targets]
        solved_V = result.x[n_targets:]

        products = result.x @ V.T
        if not np.isfinite(products.sum()):
            raise InputError("The low-rank part overflows: scale down X or the factor.")
        core = products[n_targets:] + np.eye(rank)  # I + V' inv(M) V.
        coefficients = np.ascontiguousarray(np.linalg.solve(core.T, products[:n_targets].T).T)
        return continued(result, solved_b - coefficients @ solved_V, 0)


@dataclass(frozen=True, eq=False, init=False)
class DiagonalPlusLowRank(PlusLowRank):
    """The matrix `np.diag(diagonal) + factor @ factor.T`, without forming it.

    `solve_cg` solves it by Woodbury's identity, in about 2 n k^2 operations.

    Args:
        diagonal: n finite numbers, none of them negative. They are copied.
        factor: An n x k matrix, for a k of 1 or more. It is copied.

    Attributes:
        size: n, the number of rows and of columns.
        base: The `Diagonal` part.
        parallel: Whether its products use threads. Each function that takes the operator sets this
            from its own `parallel` argument.
    """

    def __init__(self, diagonal: Any, factor: Any) -> None:
        self._assign(self._fields_from(diagonal, factor))

    @staticmethod
    @jitable
    def _fields_from(diagonal: Any, factor: Any) -> tuple[int, Diagonal, Doubles, bool]:
        base = Diagonal(copied_vector(diagonal, "diagonal"))
        columns = stacked(as_vectors(factor, "factor", base.size))
        if len(columns) == 0:
            raise InputError("factor has no columns")
        parallel = True
        return base.size, base, columns, parallel
