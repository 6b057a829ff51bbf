"""The Gram matrix of points that have been centred in the kernel's feature space.

That is H K H, where H = I - 1 1' / n subtracts from a vector its mean.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._compile import jitable
from nbkernels._inputs import Doubles
from nbkernels.linalg.matrix import as_operator
from nbkernels.linalg.operator import Operator
from nbkernels.linalg.vectors import project_out


@jitable
def center_rows(vectors: Doubles) -> Doubles:
    """Subtract from each row its mean, in place, and return `vectors`."""
    n = vectors.shape[1]
    unit_constant = np.full(n, 1 / math.sqrt(max(n, 1)))
    project_out(vectors, unit_constant)
    return vectors


@jitable
def centering_offsets(K: Operator) -> Doubles:
    """Return the vector a for which (H K H)[i, j] = K[i, j] - a[i] - a[j]."""
    row_means = K.multiply(np.full((1, K.size), 1 / K.size), exact=True)[0]
    return row_means - row_means.mean() / 2


@dataclass(frozen=True, eq=False)
class Centered(Operator):
    """H K H, where K is `inner`."""

    size: int
    inner: Operator

    def multiply(self, vectors: Doubles, exact: bool) -> Doubles:
        return center_rows(self.inner.multiply(center_rows(vectors.copy()), exact))

    def dense(self) -> Doubles:
        return center_rows(center_rows(self.inner.dense()).T.copy())

    def has_fast_product(self) -> bool:
        return self.inner.has_fast_product()


@jitable
def centered(operator: Any) -> Operator:
    """Subtract the mean of each row of a matrix, and then of each column, without forming it.

    For a Gram matrix, this centres the points in the kernel's feature space, as kernel PCA does.

    Args:
        operator: A symmetric matrix: an `Operator`, an array or, from Python, a SciPy sparse matrix
            or `LinearOperator`.

    Returns:
        An `Operator` that offers products only, each at the cost of one with the original.
    """
    definite = False
    parallel = True  # Whatever takes the result sets this afresh.
    inner = as_operator(operator, "operator", definite, parallel)
    return Centered(inner.size, inner)
