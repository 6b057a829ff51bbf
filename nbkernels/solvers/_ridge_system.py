"""Ridge's matrix P S K S P, and its two preconditioners. `ridge` defines the symbols."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._compile.faults import IndefiniteError
from nbkernels._compile.options import jit_sums, jitable
from nbkernels._inputs.arrays import Doubles, Floats
from nbkernels.linalg import cholesky, rpcholesky, stored
from nbkernels.linalg.interface import Operator
from nbkernels.linalg.report import RUNNING, STALLED, Monitor, Report, new_report, observe
from nbkernels.linalg.structured import Outcome
from nbkernels.linalg.vectors import combine, dots, project_out, scale_columns
from nbkernels.linalg.weighted import WeightedGram
from nbkernels.linalg.woodbury import WoodburyInverse, woodbury_inverse
from nbkernels.linalg.wrappers import KERNEL_MATRIX


@dataclass(frozen=True, eq=False)
class RidgeMatrix(Operator):
    """P S K S P, where P removes the part along `direction`."""

    size: int
    weighted: WeightedGram
    direction: Doubles

    def op_has_fast_product(self) -> bool:
        return self.weighted.gram.op_has_fast_product()

    def op_multiply(self, vectors: Doubles, exact: bool, parallel: bool) -> Doubles:
        projected = vectors.copy()
        project_out(projected, self.direction)
        product = self.weighted.op_multiply(projected, exact, parallel)
        project_out(product, self.direction)
        return product

    def op_placed(self, array: Floats) -> Floats:
        return self.weighted.gram.op_placed(array)

    def op_fetched(self, array: Floats) -> Floats:
        return self.weighted.gram.op_fetched(array)

    def placed(self) -> "RidgeMatrix":
        """The same, with its vectors where the products are."""
        weighted = WeightedGram(self.size, self.weighted.gram, self.op_placed(self.weighted.scales))
        return RidgeMatrix(self.size, weighted, self.op_placed(self.direction))


@jitable
def ridge_system(
    gram: Operator, y: Doubles, scales: Doubles, fit_intercept: bool
) -> tuple[RidgeMatrix, Doubles]:
    """The matrix and the right-hand sides P S y. Each row of y becomes S y."""
    n = gram.size
    direction = scales * (
        fit_intercept / np.sqrt(dots(scales.reshape(1, n), scales.reshape(1, n))[0])
    )
    scale_columns(y, scales)
    b = y.copy()
    project_out(b, direction)
    project_out(b, direction)  # Twice, since the mean of y may dwarf the rest.
    return RidgeMatrix(n, WeightedGram(n, gram, scales), direction), b


@jitable
def ridge_solution(
    A: RidgeMatrix, y: Doubles, outcome: Outcome, method: str, parallel: bool
) -> tuple[Doubles, Doubles, Report]:
    """The coefficients, the intercepts and the report, from S y and the solved system."""
    u, scales, direction = outcome.x, A.weighted.scales, A.direction.reshape(1, A.size)
    length, intercept = dots(scales.reshape(1, A.size), direction)[0], np.zeros(len(y))
    if length:
        project_out(u, A.direction)
        combine(1.0, y, -1.0, A.weighted.op_multiply(u, True, parallel))
        intercept = dots(y, direction) / length
    scale_columns(u, scales)
    return u, intercept, new_report(outcome.stop, outcome.iterations, outcome.residual, method)


@jit_sums
def _project_and_shift(a: Doubles, u: Doubles, lam: float, jitter: float) -> None:
    """On the lower triangle, P A P + lam I, with each diagonal entry raised by a share `jitter`.

    The direction u, which P A P sends to 0, gets a typical eigenvalue, so lam may be 0.
    """
    n, along, energy, trace = len(a), np.empty(len(a)), 0.0, 0.0
    for i in range(n):
        total = 0.0
        for j in range(n):
            total += a[i, j] * u[j]
        along[i], energy, trace = total, energy + total * u[i], trace + abs(a[i, i])
    typical = trace / n if trace else 1.0
    for i in range(n):
        along[i] -= (energy + typical) / 2 * u[i]
    for i in range(n):
        for j in range(i + 1):
            a[i, j] -= u[i] * along[j] + along[i] * u[j]
        a[i, i] += lam + jitter * typical


@jitable
def direct_inverse(
    A: RidgeMatrix, lam: float, monitor: Monitor | None, parallel: bool
) -> tuple[cholesky.CholeskyInverse, int]:
    """inv(A + lam I) by Cholesky, and the code of a stop that cut it short, or `RUNNING`.

    If rounding makes the matrix indefinite, its diagonal is raised, and CG makes up the difference.
    """
    A.weighted.gram.op_require_room(8.0 * A.size**2, "Cholesky", 'method="cg" needs far less.')
    matrix, jitter = A.weighted.op_empty(A.size, np.float64), 0.0
    while jitter < 1e-3:  # A matrix that came in float32 may be this far from definite.
        A.weighted.op_block(np.arange(A.size), matrix, parallel)
        _project_and_shift(matrix, A.direction, lam, jitter)
        stop = cholesky.factor(matrix, monitor)
        if stop != STALLED:
            return cholesky.CholeskyInverse(A.size, matrix), stop
        jitter = max(100 * jitter, 1e-15 * math.sqrt(A.size))
    raise IndefiniteError(KERNEL_MATRIX)


@jitable
def _iterations(eigenvalue: float, lam: float) -> float:
    """About how many iterations CG takes, when the preconditioner leaves eigenvalues this large."""
    return 4.0 * math.sqrt(1.0 + 4.0 * eigenvalue / lam)


@jitable
def low_rank_inverse(
    A: RidgeMatrix, lam: float, most: int, dtype: Any, monitor: Monitor | None, parallel: bool
) -> WoodburyInverse:
    """inv(P F' F P + lam I), with the rank of F grown while that pays.

    The squared norm of the newest rows of F measures the eigenvalues left. Growth stops when the
    iterations saved by the last third of the rank cost less than it did. Costs are counted, not
    timed, so that the result is repeatable.
    """
    n, product = A.size, A.weighted.gram.op_cost() * A.size
    work = rpcholesky.begin(A.weighted, most, 0, dtype)
    size, shift = work.rows.itemsize, max(lam, 1e-300)
    rank, last_rank, last_total, last_trace, trace = 0, 0, math.inf, 0.0, 0.0
    while True:
        grown, won = rpcholesky.extend(A.weighted, work, rank, parallel)
        if grown == rank:
            break
        rank, trace = grown, trace + won
        if observe(monitor, "factoring", rank, math.nan, rank / most) != RUNNING:
            break
        if rank >= 1.2 * last_rank:
            steps = _iterations((trace - last_trace) / (rank - last_rank), shift)
            total = 0.4 * size * rank**2 + steps * (
                product + 2 * stored.COST_PER_BYTE * size * rank
            )
            if total > 0.97 * last_total and rank**2 >= min(16 * n, 8 * product):
                break
            last_rank, last_total, last_trace = rank, total, trace
    if size == 8 and rpcholesky.is_indefinite(work):
        raise IndefiniteError(KERNEL_MATRIX)
    project_out(work.rows[:rank], A.direction)
    return woodbury_inverse(work.rows[:rank], lam)
