"""A Gram matrix after its points are centred in the kernel's feature space."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._compile.options import jitable
from nbkernels._inputs.arrays import Doubles
from nbkernels.linalg.interface import Operator
from nbkernels.linalg.vectors import project_out
from nbkernels.linalg.wrappers import as_symmetric


@jitable
def center_rows(vectors: Doubles) -> Doubles:
    """Take its mean off each row, in place."""
    n = vectors.shape[1]
    project_out(vectors, np.full(n, 1 / math.sqrt(max(n, 1))))
    return vectors


@jitable
def centering_offsets(K: Operator, parallel: bool) -> Doubles:
    """a, with (H K H)[i, j] = K[i, j] - a[i] - a[j]."""
    means = K.op_multiply(np.full((1, K.size), 1 / K.size), True, parallel)[0]
    return means - means.mean() / 2


@dataclass(frozen=True, eq=False)
class Centered(Operator):
    """H A H, where H takes the mean off a vector."""

    size: int
    inner: Operator

    def op_multiply(self, vectors: Doubles, exact: bool, parallel: bool) -> Doubles:
        return center_rows(self.inner.op_multiply(center_rows(vectors.copy()), exact, parallel))

    def op_dense(self, parallel: bool) -> Doubles:
        return center_rows(center_rows(self.inner.op_dense(parallel)).T.copy())

    def op_has_fast_product(self) -> bool:
        return self.inner.op_has_fast_product()


@jitable
def centered(operator: Any) -> Operator:
    """The operator with the mean of each row, and then of each column, taken off."""
    inner = as_symmetric(operator, "operator")
    return Centered(inner.size, inner)
