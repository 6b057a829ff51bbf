"""The top eigenpairs of a graded scatter matrix S: one whose columns differ widely in scale.

An eigensolver resolves eigenvalues only down to the rounding error of the largest, and a column of
Unix times makes that larger than any other column's variance. But a product S v is accurate entry
by entry, if v is small where the columns are large. So the pairs are found in stages: those that a
stage resolves are projected out (deflated), and the next stage starts from the scale that is left.

Cost: one call of the eigensolver for each factor of a million among the eigenvalues.
"""

from dataclasses import dataclass

import numpy as np

from nbkernels._compile import jitable
from nbkernels._inputs import Doubles
from nbkernels._iteration import Control, Report, new_stream, uniforms
from nbkernels.linalg.lanczos import ROUNDING, Spectrum, copy_block, fix_signs, top_spectrum
from nbkernels.linalg.operator import Operator
from nbkernels.linalg.vectors import dots

_RESOLVED = 1e-6  # Of a stage's largest eigenvalue. Smaller ones are left to the next stage.
_STAGE_NOISE = 1e-12  # Of a stage's trace: the error of a product, if columns have some offset.


@jitable
def _orthogonal_to(basis: Doubles, vectors: Doubles) -> Doubles:
    """Return the rows of `vectors`, less their parts along the orthonormal rows of `basis`."""
    result = vectors.copy()
    for _ in range(2):  # The second pass removes the first's rounding error.
        result -= (result @ basis.T) @ basis
    return result


@dataclass(frozen=True, eq=False)
class _Deflated(Operator):
    """S, except that the rows of `basis` have the eigenvalue `-depth`, and so come last."""

    size: int
    scatter: Operator
    basis: Doubles
    depth: float

    def multiply(self, vectors: Doubles, exact: bool) -> Doubles:
        projected = _orthogonal_to(self.basis, vectors)
        product = _orthogonal_to(self.basis, self.scatter.multiply(projected, exact=True))
        return product - self.depth * (vectors - projected)


@jitable
def term_magnitudes(vectors: Doubles, spreads: Doubles) -> Doubles:
    """Bound the sum of the magnitudes of the terms in v' S v, for each row v of `vectors`.

    The rounding error of v' S v is proportional to that. `spreads` is the root of S's diagonal.
    """
    return dots(np.abs(vectors), spreads.reshape(1, len(spreads))) ** 2


@jitable
def _power_step(S: Operator, vectors: Doubles, first: int, last: int) -> None:
    """Take a step of the power method on `vectors[first:last]`, in place, keeping all orthonormal.

    This makes their small entries accurate, which deflation needs.
    """
    products = S.multiply(vectors[first:last].copy(), exact=True)
    for c in range(first, last):
        product = products[c - first : c - first + 1]
        row = _orthogonal_to(vectors[:c], product)[0]
        row /= np.abs(row).max()  # So that its squares cannot overflow.
        np.divide(row, np.sqrt(row @ row), vectors[c])


@jitable(cache=True)
def graded_spectrum(
    S: Operator, spreads: Doubles, stage: Spectrum, control: Control
) -> tuple[Doubles, Doubles, Report]:
    """Return the top k eigenvalues, their vectors as rows, and a report.

    Past the rank of S, the values are 0. `spreads` is the root of S's diagonal. `stage` is the
    first stage: the k pairs as an eigensolver finds them for S itself.
    """
    k = len(stage.values)
    values = stage.values.copy()
    vectors = stage.vectors.copy()
    report = stage.report
    first = 0  # The first pair of the latest stage.
    while values[first] > 0:
        n_resolved = first + (values[first:] > _RESOLVED * values[first]).sum()
        if n_resolved == k:
            break
        _power_step(S, vectors, first, n_resolved)
        basis = vectors[:n_resolved].copy()

        # Estimate the trace that is left from one random probe (Hutchinson's estimator).
        draws = uniforms(new_stream(control.seed), S.size).reshape(1, S.size) - 0.5
        probe = _orthogonal_to(basis, draws)
        quadratic_form = dots(probe, S.multiply(probe, exact=True))[0]
        if not quadratic_form > ROUNDING * term_magnitudes(probe, spreads)[0]:  # Nothing is left.
            values[n_resolved:] = 0.0
            break
        trace = 12 * quadratic_form  # Each draw has the variance 1 / 12.

        rest = _Deflated(S.size, S, basis, trace)
        stage = top_spectrum(
            rest, preconditioner=None, k=k - n_resolved, noise=_STAGE_NOISE * trace, control=control
        )
        for c in range(n_resolved, k):
            values[c] = stage.values[c - n_resolved]
        copy_block(_orthogonal_to(basis, stage.vectors), vectors[n_resolved:])
        if report.converged:  # Otherwise keep that of the first stage that failed.
            report = stage.report
        first = n_resolved

    fix_signs(vectors)
    is_significant = values > ROUNDING * term_magnitudes(vectors, spreads)
    return np.where(is_significant, values, 0.0), vectors, report
