"""Anderson extrapolation (Anderson, 1965): a guess at the limit of a linearly converging sequence.

Given the iterates x_0, ..., x_m, let the rows of U be the steps x_k - x_(k-1). The guess is
sum_k a_k x_k over k = 1, ..., m, where a minimises |U' a| subject to sum(a) = 1. So a is
proportional to inv(U U') 1.

Cost: m^2 d operations, for iterates of d entries.
"""

import numpy as np

from nbkernels._compile import jitable
from nbkernels._inputs import Doubles
from nbkernels._iteration import RUNNING
from nbkernels.linalg import cholesky, stored

_JITTER = 1e-12  # Of the diagonal of U U'. Near the limit the steps are almost parallel.


@jitable(cache=True)
def anderson_extrapolation(iterates: Doubles) -> Doubles:
    """Return a guess at the limit of the iterates, which are the rows, oldest first.

    If the steps between them are linearly dependent, it returns a copy of the last. The guess may
    be worse than that one, so the caller must compare the two.
    """
    parallel = False  # There are only a few iterates.
    steps = iterates[1:] - iterates[:-1]
    n_steps = len(steps)

    transposed = False
    gram = stored.multiply(stored.stored(steps), transposed, steps, parallel)
    for k in range(n_steps):
        gram[k, k] *= 1 + _JITTER
    if cholesky.factor(gram, None) != RUNNING:
        return iterates[-1].copy()
    inverse = cholesky.CholeskyInverse(n_steps, gram)
    unscaled = inverse.multiply(np.ones((1, n_steps)), exact=True)
    shares = unscaled / unscaled.sum()

    transposed = True
    return stored.multiply(stored.stored(iterates[1:]), transposed, shares, parallel)[0]
