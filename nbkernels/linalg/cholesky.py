"""The Cholesky factorisation A = L L' in place, and the inverse that it gives.

It goes a panel of columns at a time, in BLAS calls of bounded size. Threaded OpenBLAS has crashed
on very large calls, and Python can answer Ctrl-C only between them.

Cost: n^3 / 3 operations.
"""

import math
from dataclasses import dataclass

from nbkernels._compile import REORDER_SUMS, jitable, njit
from nbkernels._inputs import Doubles
from nbkernels._iteration import RUNNING, STALLED, Control, new_control
from nbkernels.linalg import dense
from nbkernels.linalg.operator import Operator
from nbkernels.linalg.vectors import array_expression

FAST_UP_TO = 3000  # Rows for which a factorisation takes about a tenth of a second.
_PANEL = 1024  # Columns factored at a time: enough for BLAS to run at full speed.
_BLOCK = 4096  # The most rows in one call of BLAS.
_MANY_VECTORS = 16  # From here on, a substitution is worth waking BLAS's threads.
_FIRST_RAISE = 1e-14  # About the rounding error of a long sum.
_RAISE_GROWTH = 100.0


@jitable(cache=True)
def factor(a: Doubles, control: Control | None) -> int:
    """Overwrite the lower triangle with L. The upper one is neither read nor changed.

    Returns `RUNNING` if that succeeded, `STALLED` if the matrix is not positive definite to working
    precision, and otherwise the code with which `control` interrupted it.
    """
    n = len(a)
    for start in range(0, n, _PANEL):
        end = min(start + _PANEL, n)
        corner = a[start:end, start:end]
        if not dense.factor_block(corner):
            return STALLED
        # Solve for the panel below the corner, and subtract its product from the rest.
        for top in range(end, n, _BLOCK):
            rows = a[top : top + _BLOCK]
            panel = rows[:, start:end]
            dense.solve_from_right(panel, corner, True)
            dense.add_gram(rows[:, top : top + _BLOCK], -1.0, panel)
            for left in range(end, top, _BLOCK):
                above = a[left : left + _BLOCK, start:end]
                dense.subtract_product(rows[:, left : left + _BLOCK], panel, above, False, True)
        if control is not None:
            stop = control.show_stage("factoring", end, 1 - (1 - end / n) ** 3)
            if stop != RUNNING and end < n:
                return stop
    return RUNNING


@njit(fastmath=REORDER_SUMS)
def _substitute_forward(lower: Doubles, vectors: Doubles) -> None:
    for i in range(len(lower)):
        row = lower[i]
        for r in range(len(vectors)):
            v = vectors[r]
            total = 0.0
            for j in range(i):
                total += row[j] * v[j]
            v[i] = (v[i] - total) / row[i]


@njit(fastmath=REORDER_SUMS)
def _substitute_backward(lower: Doubles, vectors: Doubles) -> None:
    for i in range(len(lower) - 1, -1, -1):
        row = lower[i]
        for r in range(len(vectors)):
            v = vectors[r]
            known = v[i] / row[i]
            v[i] = known
            for j in range(i):
                v[j] -= known * row[j]


@jitable
def _substitute(lower: Doubles, vectors: Doubles, transposed: bool) -> None:
    if len(vectors) >= _MANY_VECTORS and len(lower):
        dense.solve_from_right(vectors, lower, not transposed)
    elif transposed:
        _substitute_backward(lower, vectors)
    else:
        _substitute_forward(lower, vectors)


@array_expression(_substitute, overwrites=1)
def substitute(lower: Doubles, vectors: Doubles, transposed: bool) -> None:
    """Multiply each row of `vectors` by inv(L), or by its transpose, in place."""
    dense.solve_from_right(vectors, lower, not transposed)


@dataclass(frozen=True, eq=False)
class CholeskyInverse(Operator):
    """inv(L L'), by forward and backward substitution."""

    size: int
    lower: Doubles

    def multiply(self, vectors: Doubles, exact: bool) -> Doubles:
        result = vectors.copy()
        substitute(self.lower, result, False)
        substitute(self.lower, result, True)
        return result


@njit(hot=False)
def _raised(a: Doubles, share: float) -> Doubles:
    raised = a.copy()
    for i in range(len(a)):
        raised[i, i] = (1 + share) * max(a[i, i], 1e-300)
    return raised


@jitable
def raised_inverse(a: Doubles) -> CholeskyInverse:
    """Invert a matrix that is positive definite but for rounding, given its lower triangle.

    Its diagonal is raised by a share, which grows until there is a factor.
    """
    share = _FIRST_RAISE
    lower = _raised(a, share)
    while factor(lower, new_control()) != RUNNING and math.isfinite(share):
        share *= _RAISE_GROWTH
        lower = _raised(a, share)
    return CholeskyInverse(len(a), lower)
