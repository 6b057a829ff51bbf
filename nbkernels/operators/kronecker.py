"""A Kronecker product of symmetric matrices: the Gram matrix of a product kernel on a grid.

A product multiplies along each axis in turn. The eigenvectors are the Kronecker product of the
factors', so one small decomposition for each axis solves it. Those whose eigenvalues are lost in
rounding are dropped, which for a smooth kernel is most. `reweighting` builds on that for unequal
weights, and so for missing cells.

Cost, for n cells and axes of the lengths m: 2 n sum(m) operations for a product; 10 sum(m^3) and
then at most two products for a solve, or for each of its iterations.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._compile.faults import IndefiniteError, InputError
from nbkernels._compile.options import jitable
from nbkernels._compile.records import Record
from nbkernels._inputs.arrays import Doubles, Integers, add_into, as_finite
from nbkernels._inputs.memory import require_memory
from nbkernels.linalg.interface import Operator
from nbkernels.linalg.reweighting import shift_for, solve_reweighted
from nbkernels.linalg.structured import NEGATIVE, Limits, Outcome, Structured
from nbkernels.linalg.vectors import combine, scale_columns
from nbkernels.linalg.wrappers import matrix_operator

_NOISE = 1e-15  # Of a factor's largest eigenvalue.


@dataclass(frozen=True, eq=False)
class Axes(Record):
    """A matrix for each axis, end to end in `entries`."""

    entries: Doubles
    heights: Integers
    widths: Integers

    def matrix(self, axis: int) -> Doubles:
        start = (self.heights[:axis] * self.widths[:axis]).sum()
        height, width = self.heights[axis], self.widths[axis]
        return self.entries[start : start + height * width].reshape(height, width)

    def apply(self, vectors: Doubles, transposed: bool) -> Doubles:
        """Each row times their Kronecker product, or times its transpose."""
        result = np.zeros((len(vectors), (self.heights if transposed else self.widths).prod()))
        for r in range(len(vectors)):
            values = vectors[r].copy()
            for axis in range(len(self.heights)):  # Each step moves the first axis to the end.
                M = self.matrix(axis)
                turned = values.reshape(M.shape[1] if transposed else M.shape[0], -1).T
                values = (turned @ M.T if transposed else turned @ M).ravel()
            add_into(result[r : r + 1], 0, values.reshape(1, len(values)))
        return result


@dataclass(frozen=True, eq=False)
class KroneckerInverse(Operator):
    """Q diag(gains) Q' + rest I."""

    size: int
    basis: Axes
    gains: Doubles
    rest: float

    def op_multiply(self, vectors: Doubles, exact: bool, parallel: bool) -> Doubles:
        along = self.basis.apply(vectors, False)
        scale_columns(along, self.gains)
        result = self.basis.apply(along, True)
        combine(1.0, result, self.rest, vectors)
        return result


@jitable
def _decomposed(factors: Axes) -> tuple[Doubles, Axes]:
    """The eigenvalues that count, and their eigenvectors."""
    values, entries, ranks = np.ones(1), np.empty(0), factors.widths.copy()
    for axis in range(len(ranks)):
        require_memory(32.0 * ranks[axis] ** 2, "Decomposing a Kronecker factor", "")
        own, vectors = np.linalg.eigh(factors.matrix(axis))
        if own[0] < -NEGATIVE * abs(own[-1]):
            raise IndefiniteError("a Kronecker factor")
        kept = np.flatnonzero(np.abs(own) >= _NOISE * own[-1])
        values, ranks[axis] = np.outer(values, own[kept]).ravel(), len(kept)
        entries = np.concatenate((entries, vectors[:, kept].ravel()))
    return values, Axes(entries, factors.heights, ranks)


@dataclass(frozen=True, eq=False, init=False)
class Kronecker(Structured):
    """`np.kron` of two or more symmetric matrices, which from Python may also be operators."""

    size: int
    _factors: Axes

    def __init__(self, *factors: Any) -> None:
        dense = (_entries_of(f) if isinstance(f, Operator) else f for f in factors)
        self._assign(self._fields_from(tuple(dense)))

    @staticmethod
    @jitable
    def _fields_from(factors: Any) -> tuple[int, Axes]:
        entries, sizes, cells = np.empty(0), np.zeros(len(factors), np.int64), 1.0
        for axis, factor in enumerate(factors):
            matrix = as_finite(factor, "a Kronecker factor")
            sizes[axis] = matrix_operator(matrix, "a Kronecker factor", False).size
            entries = np.concatenate((entries, matrix.astype(np.float64).ravel()))
            cells *= sizes[axis]
        if len(sizes) == 0 or cells == 0:
            raise InputError("a Kronecker product needs factors, each with one row or more")
        require_memory(8 * cells, "One vector of this Kronecker product", "")
        return int(sizes.prod()), Axes(entries, sizes, sizes)

    def op_method(self) -> str:
        return "kronecker"

    def op_multiply(self, vectors: Doubles, exact: bool, parallel: bool) -> Doubles:
        return self._factors.apply(vectors, True)

    def op_solve(self, roots: Doubles, lam: float, b: Doubles, limits: Limits) -> Outcome:
        values, basis = _decomposed(self._factors)
        largest = values.max()
        shift = shift_for(roots, lam, largest)
        rest = 1 / shift if len(values) < self.size else 0.0
        gains = 1 / (np.maximum(values, -shift / 2) + shift) - rest
        inverse = KroneckerInverse(self.size, basis, gains, rest)
        return solve_reweighted(inverse, shift, largest, roots, b, limits)


def _entries_of(operator: Operator) -> Doubles:
    require_memory(32.0 * operator.size**2, "A Kronecker factor", "")
    return operator.op_multiply(np.eye(operator.size), True, True)
