"""A Kronecker product of symmetric matrices: the Gram matrix of a product kernel on a grid.

A product multiplies along each axis of the grid in turn.

The eigenvalues and eigenvectors are the Kronecker products of those of the factors, so one small
decomposition for each axis gives the inverse at any shift. Eigenvectors whose eigenvalues are lost
in rounding are dropped, which for a smooth kernel is most of them. `reweighting` builds on that
inverse for unequal weights, and so for missing cells.

Cost, for n cells and axes of the lengths m: 2 n sum(m) operations for a product; 10 sum(m^3) and
then at most two products for a solve, or for each of its iterations.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._compile import IndefiniteError, InputError, Record, jitable
from nbkernels._inputs import Doubles, Integers, add_into, as_finite, require_memory
from nbkernels._iteration import Control, Result
from nbkernels.linalg.matrix import matrix_operator
from nbkernels.linalg.operator import Operator
from nbkernels.linalg.refinement import NEGATIVE, Structured
from nbkernels.linalg.reweighting import equal_weight_shift, solve_reweighted
from nbkernels.linalg.vectors import combine, scale_columns

_LEAST_EIGENVALUE = 1e-15  # Of a factor's largest. Smaller ones are only its rounding error.
_BYTES_PER_ENTRY = 32.0  # Of a factor: about four copies of it exist while it is worked on.
_FACTOR = "a Kronecker factor"  # What errors call one.


@dataclass(frozen=True, eq=False)
class KroneckerFactors(Record):
    """A matrix for each axis, which need not be square.

    They lie end to end in `entries`, so that the Numba type is the same for any number of axes.
    """

    entries: Doubles
    heights: Integers
    widths: Integers

    def matrix(self, axis: int) -> Doubles:
        """Return a view of one axis's matrix."""
        start = (self.heights[:axis] * self.widths[:axis]).sum()
        height = self.heights[axis]
        width = self.widths[axis]
        return self.entries[start : start + height * width].reshape(height, width)

    def apply(self, vectors: Doubles, transposed: bool) -> Doubles:
        """Return `vectors @ Q`, or `vectors @ Q.T`, where Q is the matrices' Kronecker product."""
        lengths = self.heights if transposed else self.widths
        result = np.zeros((len(vectors), lengths.prod()))
        for r in range(len(vectors)):
            values = vectors[r].copy()
            # Each step multiplies along the grid's first axis, and moves that axis to the end.
            for axis in range(len(lengths)):
                M = self.matrix(axis)
                if transposed:
                    values = (values.reshape(M.shape[1], -1).T @ M.T).ravel()
                else:
                    values = (values.reshape(M.shape[0], -1).T @ M).ravel()
            add_into(result[r : r + 1], 0, values.reshape(1, len(values)))
        return result


@jitable
def _eigendecomposition(factors: KroneckerFactors) -> tuple[Doubles, KroneckerFactors]:
    """Return the product's eigenvalues that are above rounding, and their eigenvectors."""
    eigenvalues = np.ones(1)
    entries = np.empty(0)
    ranks = factors.widths.copy()
    for axis in range(len(ranks)):
        require_memory(_BYTES_PER_ENTRY * ranks[axis] ** 2, "Decomposing a Kronecker factor", "")
        values, vectors = np.linalg.eigh(factors.matrix(axis))  # In ascending order.
        if values[0] < -NEGATIVE * abs(values[-1]):
            raise IndefiniteError(_FACTOR)
        kept = np.flatnonzero(np.abs(values) >= _LEAST_EIGENVALUE * values[-1])
        ranks[axis] = len(kept)
        eigenvalues = np.outer(eigenvalues, values[kept]).ravel()
        entries = np.concatenate((entries, vectors[:, kept].ravel()))
    return eigenvalues, KroneckerFactors(entries, factors.heights, ranks)


@dataclass(frozen=True, eq=False)
class KroneckerInverse(Operator):
    """Q diag(gains) Q' + null_gain I, where the columns of Q are the eigenvectors that are kept."""

    size: int
    eigenvectors: KroneckerFactors
    gains: Doubles
    null_gain: float  # The inverse's eigenvalue in every direction that was dropped.

    def multiply(self, vectors: Doubles, exact: bool) -> Doubles:
        coordinates = self.eigenvectors.apply(vectors, transposed=False)
        scale_columns(coordinates, self.gains)
        result = self.eigenvectors.apply(coordinates, transposed=True)
        combine(1.0, result, self.null_gain, vectors)
        return result


def _as_matrix(factor: Any) -> Any:
    """Return the entries of an operator. Anything else is returned as it is."""
    if not isinstance(factor, Operator):
        return factor
    require_memory(_BYTES_PER_ENTRY * factor.size**2, "A Kronecker factor", "")
    return factor.dense()


@dataclass(frozen=True, eq=False, init=False)
class Kronecker(Structured):
    """The Kronecker product of symmetric matrices, as `np.kron` would give it, without forming it.

    `solve_cg` solves it by an eigendecomposition of each factor.

    Args:
        *factors: One or more symmetric matrices. They are copied. From Python, a factor may also be
            an `Operator`.

    Attributes:
        size: The number of rows and of columns, which is the product of the factors' sizes.
    """

    size: int
    _factors: KroneckerFactors

    def __init__(self, *factors: Any) -> None:
        self._assign(self._fields_from(tuple(map(_as_matrix, factors))))

    @staticmethod
    @jitable
    def _fields_from(factors: Any) -> tuple[int, KroneckerFactors]:
        entries = np.empty(0)
        sizes = np.zeros(len(factors), np.int64)
        cells = 1.0  # A float, which cannot wrap around.
        for axis, factor in enumerate(factors):
            matrix = as_finite(factor, _FACTOR)
            checked = matrix_operator(matrix, _FACTOR, definite=False, parallel=False)
            sizes[axis] = checked.size
            entries = np.concatenate((entries, matrix.astype(np.float64).ravel()))
            cells *= sizes[axis]
        if len(sizes) == 0 or cells == 0:
            raise InputError("a Kronecker product needs factors, each with one row or more")
        require_memory(8 * cells, "One vector of this Kronecker product", "")
        return int(sizes.prod()), KroneckerFactors(entries, sizes, sizes)

    def method_name(self) -> str:
        return "kronecker"

    def multiply(self, vectors: Doubles, exact: bool) -> Doubles:
        return self._factors.apply(vectors, transposed=True)

    def solve(self, roots: Doubles, lam: float, b: Doubles, control: Control) -> Result:
        eigenvalues, eigenvectors = _eigendecomposition(self._factors)
        largest_eigenvalue = eigenvalues.max()
        shift = equal_weight_shift(roots, lam, largest_eigenvalue)
        null_gain = 1 / shift if len(eigenvalues) < self.size else 0.0
        # An eigenvalue that rounding made negative must not cancel the shift.
        gains = 1 / (np.maximum(eigenvalues, -shift / 2) + shift) - null_gain
        inverse = KroneckerInverse(self.size, eigenvectors, gains, null_gain)
        return solve_reweighted(inverse, shift, largest_eigenvalue, roots, b, control)
