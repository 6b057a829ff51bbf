"""A structured matrix whose rows are picked: in any order, some twice and some not at all.

Rows in one cell act as a single row, with the sum of their weights and their weighted mean. How
they differ from that mean is beyond the matrix's reach, so only lam answers it.
"""

import math
from dataclasses import dataclass

import numpy as np

from nbkernels._compile.options import jit
from nbkernels._inputs.arrays import Doubles, Integers
from nbkernels.linalg.structured import Limits, Outcome, Structured, continued
from nbkernels.linalg.vectors import gathered


@jit
def _pooled(vectors: Doubles, shares: Doubles, cells: Integers, size: int) -> Doubles:
    out = np.zeros((len(vectors), size))
    for r in range(len(vectors)):
        for i, cell in enumerate(cells):
            out[r, cell] += vectors[r, i] * shares[i]
    return out


@jit
def _pooled_roots(roots: Doubles, cells: Integers, size: int) -> tuple[Doubles, Doubles]:
    """The root of each cell's weight, and each row's root over its cell's."""
    totals, shares = np.zeros(size), np.empty(len(cells))
    for i, cell in enumerate(cells):
        totals[cell] = math.hypot(totals[cell], roots[i]) if totals[cell] else roots[i]
    for i, cell in enumerate(cells):
        shares[i] = roots[i] / totals[cell] if roots[i] else 0.0
    return totals, shares


@jit
def _share_out(
    b: Doubles, pooled: Doubles, solved: Doubles, shares: Doubles, cells: Integers, lam: float
) -> None:
    for r in range(len(b)):
        for i, cell in enumerate(cells):
            own = (b[r, i] - shares[i] * pooled[r, cell]) / lam if lam else 0.0
            b[r, i] = shares[i] * solved[r, cell] + own


@dataclass(frozen=True, eq=False)
class Placed(Structured):
    """`inner[cells][:, cells]`."""

    size: int
    inner: Structured
    cells: Integers

    def op_method(self) -> str:
        return self.inner.op_method()

    def op_multiply(self, vectors: Doubles, exact: bool, parallel: bool) -> Doubles:
        pooled = _pooled(vectors, np.ones(self.size), self.cells, self.inner.size)
        return gathered(self.inner.op_multiply(pooled, exact, parallel), self.cells)

    def op_solve(self, roots: Doubles, lam: float, b: Doubles, limits: Limits) -> Outcome:
        totals, shares = _pooled_roots(roots, self.cells, self.inner.size)
        pooled = _pooled(b, shares, self.cells, self.inner.size)
        outcome = self.inner.op_solve(totals, lam, pooled.copy(), limits)
        _share_out(b, pooled, outcome.x, shares, self.cells, lam)
        return continued(outcome, b, 0)
