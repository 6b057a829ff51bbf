"""A two-level preconditioner for a graph's normalised Laplacian I - S, in the symbols of `graph`.

I - S is nearly singular on vectors that vary slowly over the graph, so an iterative solver is slow
to find those. As in aggregation multigrid, they are solved for exactly on a coarse graph, whose
nodes are groups of nearby rows:

    M = I + Z' inv(Z (I - S) Z') Z.

Z has a row for each group: the entries of D^1/2 on that group, scaled to unit length. A group's
*volume* is the sum of its degrees. The last group, of the rows that are set apart, has no row.

Cost: g^3 / 3 operations for g groups, and then about 4 n + 2 g^2 for each vector.
"""

from dataclasses import dataclass

import numpy as np

from nbkernels._compile import jitable, njit
from nbkernels._inputs import Doubles, Integers
from nbkernels._iteration import RUNNING
from nbkernels.linalg import cholesky
from nbkernels.linalg.operator import Operator
from nbkernels.neighbors.graph import Graph

_SHIFT = 1e-8  # Added to the diagonal of the coarse Laplacian, which may be singular.
_LEAST_VOLUME = 1e-300  # Keeps an empty group's volume from being a zero divisor.


@njit
def _restrict(vectors: Doubles, entries: Doubles, groups: Integers, n_groups: int) -> Doubles:
    """Return Z times each row of `vectors`, where column i of Z has `entries[i]` in its group."""
    sums = np.zeros((len(vectors), n_groups))
    for r, vector in enumerate(vectors):
        for i, group in enumerate(groups):
            if group < n_groups:
                sums[r, group] += entries[i] * vector[i]
    return sums


@njit
def _add_prolonged(
    vectors: Doubles, entries: Doubles, groups: Integers, corrections: Doubles
) -> Doubles:
    """Return a new array with each row of `vectors` plus Z' times that row of `corrections`."""
    out = vectors.copy()
    for r, vector in enumerate(out):
        for i, group in enumerate(groups):
            if group < corrections.shape[1]:
                vector[i] += entries[i] * corrections[r, group]
    return out


@dataclass(frozen=True, eq=False)
class _TwoLevel(Operator):
    """The preconditioner M.

    Attributes:
        size: The number of the graph's rows.
        entries: The one entry in each column of Z.
        groups: The row of Z that each of those is in.
        coarse_inverse: inv(Z (I - S) Z').
    """

    size: int
    entries: Doubles
    groups: Integers
    coarse_inverse: cholesky.CholeskyInverse

    def multiply(self, vectors: Doubles, exact: bool) -> Doubles:
        restricted = _restrict(vectors, self.entries, self.groups, self.coarse_inverse.size)
        corrections = self.coarse_inverse.multiply(restricted, exact=True)
        return _add_prolonged(vectors, self.entries, self.groups, corrections)


@njit
def _coarse_laplacian(group_weights: Doubles, volumes: Doubles) -> Doubles:
    """Return the lower triangle of Z (I - S) Z', with `_SHIFT` added to its diagonal.

    A diagonal entry is summed from the weights that leave its group. Subtracting those that stay
    within it from the volume would cancel.
    """
    n_groups = len(group_weights) - 1
    laplacian = np.zeros((n_groups, n_groups))
    for a, row in enumerate(laplacian):
        row[a] = _SHIFT
        for b, weight in enumerate(group_weights[a]):
            if b != a:
                row[a] += weight / volumes[a]
            if b < a:
                row[b] = -weight / np.sqrt(volumes[a]) / np.sqrt(volumes[b])
    return laplacian


@jitable(cache=True)
def coarse_preconditioner(graph: Graph) -> Operator:
    """Return an approximate inverse of I - S. It is the identity on the rows that are set apart."""
    n_groups = len(graph.group_weights) - 1
    root_degrees = 1 / graph.scales
    as_row = root_degrees.reshape(1, graph.size)
    volumes = _restrict(as_row, root_degrees, graph.groups, n_groups + 1)[0] + _LEAST_VOLUME
    lower = _coarse_laplacian(graph.group_weights, volumes)
    if cholesky.factor(lower, None) != RUNNING:  # A kernel that is not quite symmetric does this.
        lower = np.eye(n_groups)
    entries = root_degrees / np.sqrt(volumes[graph.groups])
    return _TwoLevel(graph.size, entries, graph.groups, cholesky.CholeskyInverse(n_groups, lower))
