"""A structured matrix whose rows are picked: in any order, some twice and some not at all.

Call the rows of the inner matrix *cells*. Each row of the outer matrix lies in one cell.

To solve, the rows in a cell are pooled into one, whose weight is the sum of theirs. An empty cell
gets the weight 0. Within a cell, the rows' roots over the pooled root make a unit vector of
*shares*. The part of b along that vector goes to the inner solver. The rest of b is in the null
space of the weighted matrix, and so is only divided by lam.
"""

import math
from dataclasses import dataclass

import numpy as np

from nbkernels._compile import njit
from nbkernels._inputs import Doubles, Integers
from nbkernels._iteration import Control, Result
from nbkernels.linalg.refinement import Structured, continued
from nbkernels.linalg.vectors import gathered


@njit
def _pool(vectors: Doubles, shares: Doubles, cells: Integers, n_cells: int) -> Doubles:
    """For each vector, return the sums over each cell of its entries times their shares."""
    out = np.zeros((len(vectors), n_cells))
    for r in range(len(vectors)):
        for i, cell in enumerate(cells):
            out[r, cell] += vectors[r, i] * shares[i]
    return out


@njit
def _pool_roots(roots: Doubles, cells: Integers, n_cells: int) -> tuple[Doubles, Doubles]:
    """Return the root of each cell's weight, and each row's share."""
    cell_roots = np.zeros(n_cells)
    for i, cell in enumerate(cells):
        if cell_roots[cell] == 0:  # Most cells have one row, and `hypot` is slow.
            cell_roots[cell] = roots[i]
        else:
            cell_roots[cell] = math.hypot(cell_roots[cell], roots[i])
    shares = np.empty(len(cells))
    for i, cell in enumerate(cells):
        shares[i] = roots[i] / cell_roots[cell] if roots[i] != 0 else 0.0
    return cell_roots, shares


@njit
def _unpool(
    b: Doubles, pooled_b: Doubles, pooled_x: Doubles, shares: Doubles, cells: Integers, lam: float
) -> None:
    """Overwrite b with the solution, given the right-hand side and the solution of the cells."""
    for r in range(len(b)):
        for i, cell in enumerate(cells):
            null_part = b[r, i] - shares[i] * pooled_b[r, cell]
            null_solution = null_part / lam if lam != 0 else 0.0
            b[r, i] = shares[i] * pooled_x[r, cell] + null_solution


@dataclass(frozen=True, eq=False)
class IndexedOperator(Structured):
    """The matrix `inner[cells][:, cells]`."""

    size: int
    inner: Structured
    cells: Integers

    def method_name(self) -> str:
        return self.inner.method_name()

    def multiply(self, vectors: Doubles, exact: bool) -> Doubles:
        pooled = _pool(vectors, np.ones(self.size), self.cells, self.inner.size)
        return gathered(self.inner.multiply(pooled, exact), self.cells)

    def solve(self, roots: Doubles, lam: float, b: Doubles, control: Control) -> Result:
        cell_roots, shares = _pool_roots(roots, self.cells, self.inner.size)
        pooled_b = _pool(b, shares, self.cells, self.inner.size)
        result = self.inner.solve(cell_roots, lam, pooled_b.copy(), control)
        _unpool(b, pooled_b, result.x, shares, self.cells, lam)
        return continued(result, b, 0)


def in_cells(inner: Structured, cells: Integers) -> Structured:
    """Return `inner[cells][:, cells]`, which is `inner` itself if that picks each row in order."""
    if len(cells) == inner.size and np.array_equal(cells, np.arange(inner.size)):
        return inner
    return IndexedOperator(len(cells), inner, cells)


def unsorted(inner: Structured, order: Integers) -> Structured:
    """Return the Gram matrix of X, given `inner` as that of `X[order]` for a permutation."""
    cells = np.empty_like(order)
    cells[order] = np.arange(len(order))
    return in_cells(inner, cells)
