"""A preconditioner for I - S, in the symbols of `graph`.

Smooth vectors make that hard to solve. This solves for those exactly, on a coarse graph whose nodes
are groups of nearby rows.
"""

from dataclasses import dataclass

import numpy as np

from nbkernels._compile.options import jit, shared
from nbkernels._inputs.arrays import Doubles, Integers
from nbkernels.linalg import cholesky
from nbkernels.linalg.interface import Operator
from nbkernels.linalg.report import RUNNING
from nbkernels.neighbors.graph import Graph

_SHIFT = 1e-8  # Makes the coarse graph's Laplacian definite.


@jit
def _gathered(vectors: Doubles, roots: Doubles, groups: Integers, count: int) -> Doubles:
    sums = np.zeros((len(vectors), count))
    for r, vector in enumerate(vectors):
        for i, group in enumerate(groups):
            if group < count:
                sums[r, group] += roots[i] * vector[i]
    return sums


@jit
def _corrected(vectors: Doubles, roots: Doubles, groups: Integers, steps: Doubles) -> Doubles:
    out = vectors.copy()
    for r, vector in enumerate(out):
        for i, group in enumerate(groups):
            if group < steps.shape[1]:
                vector[i] += roots[i] * steps[r, group]
    return out


@dataclass(frozen=True, eq=False)
class _TwoLevel(Operator):
    """I + Z' inv(Z (I - S) Z') Z. Z has a unit row for each group, with the entries `roots`."""

    size: int
    roots: Doubles
    groups: Integers
    inverse: cholesky.CholeskyInverse

    def op_multiply(self, vectors: Doubles, exact: bool, parallel: bool) -> Doubles:
        sums = _gathered(vectors, self.roots, self.groups, self.inverse.size)
        steps = self.inverse.op_multiply(sums, True, parallel)
        return _corrected(vectors, self.roots, self.groups, steps)


@jit
def _coarse_laplacian(weights: Doubles, volumes: Doubles) -> Doubles:
    out = np.zeros((len(weights) - 1, len(weights) - 1))
    for a, row in enumerate(out):
        row[a] = _SHIFT
        for b, weight in enumerate(weights[a]):
            if b != a:
                row[a] += weight / volumes[a]
            if b < a:
                row[b] = -weight / np.sqrt(volumes[a]) / np.sqrt(volumes[b])
    return out


@shared
def coarse_preconditioner(graph: Graph) -> Operator:
    """Roughly inv(I - S), on the rows that were not set apart."""
    roots, count = 1 / graph.scales, len(graph.coarse)
    volumes = _gathered(roots.reshape(1, graph.size), roots, graph.groups, count)[0] + 1e-300
    lower = _coarse_laplacian(graph.coarse, volumes)
    if cholesky.factor(lower, None) != RUNNING:  # A kernel that is not quite symmetric.
        lower = np.eye(count - 1)
    inverse = cholesky.CholeskyInverse(count - 1, lower)
    return _TwoLevel(graph.size, roots / np.sqrt(volumes[graph.groups]), graph.groups, inverse)
