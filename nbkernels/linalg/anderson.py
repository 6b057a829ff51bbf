"""Anderson extrapolation: the limit of a linearly converging sequence, guessed from a few terms."""

import numpy as np

from nbkernels._compile.options import shared
from nbkernels._inputs.arrays import Doubles
from nbkernels.linalg import cholesky, stored
from nbkernels.linalg.report import RUNNING


@shared
def anderson_mixture(iterates: Doubles) -> Doubles:
    """The affine combination of the rows under which the steps that led to them are least."""
    steps, count = iterates[1:] - iterates[:-1], len(iterates) - 1
    gram = stored.multiply(stored.stored(steps), False, steps, False)
    for k in range(count):
        gram[k, k] *= 1 + 1e-12
    if cholesky.factor(gram, None) != RUNNING:
        return iterates[-1].copy()
    shares = cholesky.CholeskyInverse(count, gram).op_multiply(np.ones((1, count)), True, False)
    return stored.multiply(stored.stored(iterates[1:]), True, shares / shares.sum(), False)[0]
