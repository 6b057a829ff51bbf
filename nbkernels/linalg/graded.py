"""The top eigenpairs of a scatter matrix S whose columns differ in scale by many orders.

An eigensolver resolves eigenvalues only down to the rounding error of the largest, and a column of
Unix times makes that larger than any other column's variance. But a product S v is accurate entry
by entry, if v is small where the columns are large. So the pairs are found in stages: those that a
stage resolves are projected out (deflated), and the next stage starts from the scale that is left.

Cost: one call of the eigensolver for each factor of a million among the eigenvalues.
"""

from dataclasses import dataclass

import numpy as np

from nbkernels._compile.options import jitable, shared
from nbkernels._inputs.arrays import Doubles
from nbkernels.linalg.interface import Operator
from nbkernels.linalg.lanczos import ROUNDING, fix_signs, top_spectrum
from nbkernels.linalg.random import new_stream, uniforms
from nbkernels.linalg.report import Report
from nbkernels.linalg.structured import Limits
from nbkernels.linalg.vectors import dots

_RESOLVED = 1e-6  # Of a stage's largest eigenvalue. Smaller ones are left to the next stage.
_STAGE_NOISE = 1e-12  # Of the same: the error of a product, for columns with some offset left.


@jitable
def _orthogonal_to(basis: Doubles, vectors: Doubles) -> Doubles:
    """The rows less their parts along the basis. The second pass removes the first's rounding."""
    result = vectors.copy()
    for _ in range(2):
        result -= (result @ basis.T) @ basis
    return result


@dataclass(frozen=True, eq=False)
class _Deflated(Operator):
    """S away from the rows of `basis`. Along them it is `-depth`, so that they come last."""

    size: int
    scatter: Operator
    basis: Doubles
    depth: float

    def op_multiply(self, vectors: Doubles, exact: bool, parallel: bool) -> Doubles:
        free = _orthogonal_to(self.basis, vectors)
        product = _orthogonal_to(self.basis, self.scatter.op_multiply(free, True, parallel))
        return product - self.depth * (vectors - free)


@jitable
def rounding_levels(vectors: Doubles, spreads: Doubles) -> Doubles:
    """For each row v, the size of the terms in v' S v. `spreads` is the root of S's diagonal."""
    return dots(np.abs(vectors), spreads.reshape(1, len(spreads))) ** 2


@jitable
def _sharpened(S: Operator, vectors: Doubles, first: int, last: int, parallel: bool) -> None:
    """A step of the power method on these rows, which makes their small entries accurate."""
    products = S.op_multiply(vectors[first:last].copy(), True, parallel)
    for c in range(first, last):
        row = _orthogonal_to(vectors[:c], products[c - first : c - first + 1])[0]
        row /= np.abs(row).max()
        np.divide(row, np.sqrt(row @ row), vectors[c])


@shared
def graded_spectrum(
    S: Operator, spreads: Doubles, k: int, noise: float, seed: int, limits: Limits
) -> tuple[Doubles, Doubles, Report]:
    """The top k eigenvalues, their vectors as rows, and a report. Past the rank, values are 0.

    `spreads` is the root of S's diagonal, and `noise` is as in `top_spectrum`.
    """
    first = top_spectrum(S, None, k, noise, seed, limits)
    values, vectors, report = first.values.copy(), first.vectors.copy(), first.report
    start = 0
    while values[start] > 0:
        done = start + (values[start:] > _RESOLVED * values[start]).sum()
        if done == k:
            break
        _sharpened(S, vectors, start, done, limits.parallel)
        basis = vectors[:done].copy()
        draws = uniforms(new_stream(seed), S.size).reshape(1, S.size) - 0.5
        probe = _orthogonal_to(basis, draws)
        left = dots(probe, S.op_multiply(probe, True, limits.parallel))[0]
        if not left > ROUNDING * rounding_levels(probe, spreads)[0]:
            values[done:] = 0.0
            break
        scale = 12 * left  # About the trace that is left, since a draw's variance is 1 / 12.
        rest = _Deflated(S.size, S, basis, scale)
        found = top_spectrum(rest, None, k - done, _STAGE_NOISE * scale, seed, limits)
        kept = _orthogonal_to(basis, found.vectors)
        for c in range(done, k):
            values[c] = found.values[c - done]
            np.multiply(kept[c - done], 1.0, vectors[c])
        report = found.report if report.converged else report
        start = done
    fix_signs(vectors)
    significant = values > ROUNDING * rounding_levels(vectors, spreads)
    return np.where(significant, values, 0.0), vectors, report
