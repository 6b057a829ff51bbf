"""The Cholesky factorisation A = L L' in place, and the inverse that it gives.

Cost: n^3 / 3 operations. It goes a panel of columns at a time, in calls of bounded size: threaded
OpenBLAS has crashed on very large ones, and Python answers Ctrl-C only between them.
"""

import math
from dataclasses import dataclass

from nbkernels._compile import lapack
from nbkernels._compile.options import jit_sums, replaceable, shared
from nbkernels._inputs.arrays import Doubles
from nbkernels.linalg.interface import Operator
from nbkernels.linalg.report import RUNNING, STALLED, Monitor, observe

_PANEL = 1024
_BLOCK = 4096


@shared
def factor(a: Doubles, monitor: Monitor | None) -> int:
    """Replace the lower triangle by L. Gives `RUNNING` once done, else the code of a stop.

    `STALLED` means that the matrix is not positive definite to working precision.
    """
    n = len(a)
    for start in range(0, n, _PANEL):
        end = min(start + _PANEL, n)
        if not lapack.factor_block(a[start:end, start:end]):
            return STALLED
        for top in range(end, n, _BLOCK):
            rows = a[top : top + _BLOCK]
            lapack.solve_from_right(rows[:, start:end], a[start:end, start:end], True)
            lapack.add_gram(rows[:, top : top + _BLOCK], -1.0, rows[:, start:end])
            for left in range(end, top, _BLOCK):
                above = a[left : left + _BLOCK, start:end]
                lapack.subtract_product(
                    rows[:, left : left + _BLOCK], rows[:, start:end], above, False, True
                )
        stop = observe(monitor, "factoring", end, math.nan, 1 - (1 - end / n) ** 3)
        if stop != RUNNING and end < n:
            return stop
    return RUNNING


@jit_sums
def _forward(lower: Doubles, vectors: Doubles) -> None:
    for i in range(len(lower)):
        row = lower[i]
        for r in range(len(vectors)):
            v, total = vectors[r], 0.0
            for j in range(i):
                total += row[j] * v[j]
            v[i] = (v[i] - total) / row[i]


@jit_sums
def _backward(lower: Doubles, vectors: Doubles) -> None:
    for i in range(len(lower) - 1, -1, -1):
        row = lower[i]
        for r in range(len(vectors)):
            v = vectors[r]
            v[i] = known = v[i] / row[i]
            for j in range(i):
                v[j] -= known * row[j]


@replaceable
def substitute(lower: Doubles, vectors: Doubles, transposed: bool) -> None:
    """Multiply each row by inv(L), or by its transpose, in place."""
    if len(vectors) >= 16 and len(lower):  # Enough to be worth waking BLAS's threads.
        lapack.solve_from_right(vectors, lower, not transposed)
    elif transposed:
        _backward(lower, vectors)
    else:
        _forward(lower, vectors)


@dataclass(frozen=True, eq=False)
class CholeskyInverse(Operator):
    """inv(L L'), by substitution."""

    size: int
    lower: Doubles

    def op_multiply(self, vectors: Doubles, exact: bool, parallel: bool) -> Doubles:
        result = vectors.copy()
        substitute(self.lower, result, False)
        substitute(self.lower, result, True)
        return result
