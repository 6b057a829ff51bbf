"""How much to spend on a preconditioner for A + lam I, and on which kind.

A low-rank factor F, with F'F close to A, removes the largest eigenvalues. Its rank grows for as
long as the iterations that it saves cost more than it does. That suits a smooth kernel.

A rough or narrow kernel has thousands of eigenvalues above lam, and no affordable rank is enough.
A sparse inverse factor (`vecchia.py`) may then be far better, but in many columns it is worse. So
once even a hopeful forecast of the low-rank factor's cost is high, a sample of rows is used to
forecast that of the sparse one, and the cheaper wins.

Costs are counted and not timed, so that the result is repeatable. They are for each row, in the
units of `GramOperator.cost`.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from nbkernels import linalg
from nbkernels._compile import IndefiniteError, jitable
from nbkernels._inputs import Floats, require_budget
from nbkernels._iteration import RUNNING, Control, new_control
from nbkernels.linalg import cholesky, stored
from nbkernels.linalg.matrix import KERNEL_MATRIX
from nbkernels.linalg.operator import GramOperator
from nbkernels.linalg.vectors import dots, gathered
from nbkernels.linalg.weighted import WeightedGram

# The low-rank factor.
_FACTOR_COST = 0.4  # Of building F, for each row, byte of an entry, and square of the rank.
_MOST_RANK = 30  # Times sqrt(n). The preconditioner then costs as much as 900 n^2 operations.
_RANK_GROWTH = 1.2  # The rank grows by this factor between two estimates of the total cost,
_LEAST_SAVING = 0.97  # and stops unless that cost has fallen to this share.
_ITERATIONS_PER_DIGIT = 2 / 3  # Of CG, times the root of the condition number.
_EIGENVALUE_MARGIN = 4.0  # The largest eigenvalue left is about so many times a typical one.
_VECTORS_PER_TARGET = 10  # Of n numbers each, which CG and its caller hold at once,
_SHARED_VECTORS = 4  # and those that all targets share.

# The sparse factor, with m pivots a row. The figures were fitted to 18 problems of 2 to 18 columns.
_PIVOT_COUNTS = 16, 32, 64
_SPARSE_FIXED_COST = 2e6  # Of finding a row's candidates.
_SPARSE_PIVOT_COST = 2700.0  # Of choosing among them, over m^2.
_SPARSE_PIVOT_BYTES = 16
_SAMPLE_PIVOTS = 32  # With this m, CG takes
_LEAST_ITERATIONS = 10.0  # so many iterations,
_ITERATIONS_PER_EXCESS = 28.0  # and so many more for each unit of excess.
_PIVOT_EXPONENT = 0.7  # The iterations go as m to minus this power.
_SAMPLE_ROWS = 64
_SAMPLE_NEIGHBOURS = 64  # So many nearest points are about as good as `_SAMPLE_PIVOTS` chosen ones.
_SAMPLE_FUNCTIONS = 128
_LOWEST_SHARE = 0.5  # The least eigenvalue, over the least conditional variance in the sample.
_SAMPLE_JITTER = 1e-12  # A share of the diagonal, so that copies of a row can be factored.


class _Costs(NamedTuple):
    """What a solve's cost depends on, beside its preconditioner."""

    product: float
    itemsize: int  # Of F.
    lowest: float  # About the least eigenvalue of A + lam I.
    digits: float  # By how many powers of ten the residual must fall.


# The low-rank factor


@jitable
def most_rank(n: int, targets: int, itemsize: int, stored_bytes: float, budget: float) -> int:
    """The largest rank that the budget has room for, beside a stored matrix and CG's vectors."""
    vector_bytes = 8.0 * n * (_VECTORS_PER_TARGET * targets + _SHARED_VECTORS)
    require_budget(stored_bytes + vector_bytes, budget, "Conjugate gradients")
    room = budget - stored_bytes - vector_bytes
    # Solve linear k + square k^2 = room: the bytes of the factor, and those of Woodbury's core.
    linear = float(itemsize) * n
    square = 8.0 + itemsize
    rank = (math.sqrt(linear**2 + 4 * square * room) - linear) / (2 * square)
    return int(min(rank, n, _MOST_RANK * math.sqrt(n)))


@jitable
def _low_rank_cost(costs: _Costs, rank: float, eigenvalue: float) -> float:
    """The cost of the factor and the iterations, if the eigenvalues left are about this large."""
    condition = 1.0 + _EIGENVALUE_MARGIN * eigenvalue / max(costs.lowest, 1e-300)
    iterations = _ITERATIONS_PER_DIGIT * costs.digits * math.sqrt(condition)
    iteration_cost = costs.product + 2 * stored.COST_PER_BYTE * costs.itemsize * rank
    return _FACTOR_COST * costs.itemsize * rank**2 + iterations * iteration_cost


@jitable
def _hoped_cost(costs: _Costs, rank: int, most: int, eigenvalue: float, decay: float) -> float:
    """The least cost at any rank, if each further pivot divides the eigenvalues by exp(decay).

    Few spectra keep up such a fall, so this errs on the side of the low-rank factor.
    """
    least = math.inf
    higher = float(rank)
    while higher <= most:
        left = eigenvalue * math.exp(-decay * (higher - rank))
        least = min(least, _low_rank_cost(costs, higher, left))
        higher *= _RANK_GROWTH
    return least


# The sparse factor


@jitable(late_returns=(0.0, 0.0))
def _try_rows(A: GramOperator, lam: float, F: Floats) -> tuple[float, float]:
    """Make a few rows of a sparse factor U. Return its *excess*, and a guess at `_Costs.lowest`.

    The excess is how much too large U would make the norms of smooth functions. If U'U were inv(A +
    lam I), then |U f|^2 would be at most 1 for each row f of F. What a few near points fail to
    predict of f adds to that, and gives the preconditioned matrix the large eigenvalues that slow
    CG. |U f|^2 is a sum over the rows of U, so a sample of them estimates it.

    The spectrum comes down to lam only if some point is nearly determined
    by the others. Under a rough kernel, scattered points may all keep far more variance than that.
    """
    n = A.size
    sample = np.arange(n // (2 * _SAMPLE_ROWS), n, n // _SAMPLE_ROWS)
    deviations = np.sqrt(A.diagonal() + lam) + 1e-300
    row = np.empty((1, n))
    block = np.empty((_SAMPLE_NEIGHBOURS + 1, _SAMPLE_NEIGHBOURS + 1))
    first = np.eye(1, len(block))
    total = 0.0
    least_variance = math.inf
    for k, i in enumerate(sample):
        A.fill_rows(sample[k : k + 1], row)
        remoteness = -row[0] / deviations
        remoteness[i] = math.inf
        members = np.argpartition(remoteness, len(block))[: len(block)].copy()
        members[0] = i
        A.fill_square(members, block)
        np.fill_diagonal(block, (1 + _SAMPLE_JITTER) * deviations[members] ** 2)
        if cholesky.factor(block, new_control()) != RUNNING:
            return math.inf, lam
        u = cholesky.CholeskyInverse(len(block), block).multiply(first, True)  # Up to its scale.
        errors = dots(gathered(F, members).astype(np.float64), u)
        total += (errors * errors).mean() / u[0, 0]
        least_variance = min(least_variance, 1 / u[0, 0])
    return total * n / len(sample), max(lam, _LOWEST_SHARE * least_variance)


@jitable
def _best_pivots(costs: _Costs, excess: float, most: int) -> tuple[int, float]:
    """Return the m that would solve most cheaply in the memory of the rank `most`, and its cost."""
    best = 0
    least = math.inf
    for m in _PIVOT_COUNTS:
        iterations = _LEAST_ITERATIONS + _ITERATIONS_PER_EXCESS * excess
        iterations *= (_SAMPLE_PIVOTS / m) ** _PIVOT_EXPONENT
        cost = _SPARSE_FIXED_COST + _SPARSE_PIVOT_COST * m**2 + iterations * costs.product
        if cost < least and _SPARSE_PIVOT_BYTES * m <= costs.itemsize * most:
            best = m
            least = cost
    return best, least


# The choice


@jitable(cache=True)
def cheapest_factor(
    A: WeightedGram,
    lam: float,
    digits: float,
    most: int,
    dtype: Any,
    may_be_sparse: bool,
    control: Control,
) -> tuple[Floats, float, int]:
    """Make a randomly pivoted Cholesky factor of A, of the rank at which a solve costs least.

    Args:
        A: The matrix.
        lam: What the solve adds to its diagonal.
        digits: By how many powers of ten the solve must lower the residual.
        most: The highest rank.
        dtype: The factor's float type.
        may_be_sparse: Whether the caller could make a sparse factor instead.
        control: Shows the progress, and may stop it.

    Returns:
        The factor F, the shift s for the preconditioner F'F + s I, and 0. Or, if a sparse factor is
        better, no rows, lam, and the pivots that it should have.
    """
    n = A.size
    work = linalg.begin_factor(A, most, 0, dtype)
    costs = _Costs(A.cost() * n, work.rows.itemsize, lam, digits)
    excess = 0.0  # Until it is sampled, the best that can be.
    is_sampled = False
    pivots = 0
    rank = 0
    left_out = A.trace()  # The trace of A - F'F.
    trace = 0.0  # What the pivots since the last estimate have removed.
    last_rank = 0  # These four are as they were at that estimate.
    last_middle = 0.0
    last_eigenvalue = 0.0
    last_cost = math.inf
    is_final = False
    while not (is_final or pivots):
        grown, removed = linalg.extend_factor(A, work, rank)
        if grown == rank:
            break
        rank = grown
        trace += removed
        left_out -= removed
        if control.show_stage("factoring", rank, rank / most) != RUNNING:
            break
        if rank < min(_RANK_GROWTH * last_rank, most):
            continue

        # The newest rows of F measure the eigenvalues that are left, and so the condition number.
        eigenvalue = max(trace / (rank - last_rank), 1e-300)
        middle = (last_rank + rank) / 2
        cost = _low_rank_cost(costs, rank, eigenvalue)
        # A spectrum may be flat at first and fall later. So go on in any case while F has cost no
        # more than a few products.
        is_cheap = rank**2 < min(16 * n, 8 * costs.product) and rank < most
        is_final = not is_cheap and (cost > _LEAST_SAVING * last_cost or rank == most)
        if may_be_sparse and not is_cheap:
            decay = math.log(max(last_eigenvalue / eigenvalue, 1.0)) / (middle - last_middle)
            hoped = cost if is_final else _hoped_cost(costs, rank, most, eigenvalue, decay)
            if not is_sampled and _best_pivots(costs, excess, most)[1] < hoped:
                excess, lowest = _try_rows(A, lam, work.rows[: min(rank, _SAMPLE_FUNCTIONS)])
                is_sampled = True
                costs = _Costs(costs.product, costs.itemsize, lowest, digits)
                cost = _low_rank_cost(costs, rank, eigenvalue)
                hoped = cost if is_final else _hoped_cost(costs, rank, most, eigenvalue, decay)
            m, sparse_cost = _best_pivots(costs, excess, most)
            pivots = m if sparse_cost < hoped else 0
        trace = 0.0
        last_rank = rank
        last_middle = middle
        last_eigenvalue = eigenvalue
        last_cost = cost

    if linalg.shows_indefinite(work):
        raise IndefiniteError(KERNEL_MATRIX)
    if pivots:
        return A.new_rows(0, dtype), lam, pivots  # Not a slice, which would hold on to the memory.
    # What F leaves out acts as more noise, which under a rough kernel may be far above lam.
    return work.rows[:rank], max(lam, left_out / n), 0
