"""Randomly pivoted Cholesky (Chen, Epperly, Tropp and Webber, 2022).

Approximate a positive semi-definite A by F' F, where F has k rows and is made from k rows of A, the
*pivots*. What is left out, A - F' F, is the *remainder*.

Step: draw a pivot in proportion to the diagonal of the remainder, and add to F the remainder's row
there, over the root of its diagonal entry. To work in blocks, a batch of pivots is proposed from
one diagonal and then thinned by rejection sampling, which gives the same distribution (Epperly,
Tropp and Webber, 2024).

Stop: at the rank asked for, or when the remainder is no more than rounding error.

Cost: k rows of A, n k^2 operations, and memory for n k numbers.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nbkernels._compile import (
    REORDER_SUMS,
    IndefiniteError,
    InputError,
    Record,
    jitable,
    lapack,
    njit,
    with_threads,
)
from nbkernels._inputs import Doubles, Floats, Integers, check_integer, require_memory
from nbkernels._iteration import RUNNING, Control, Stream, new_stream, uniforms
from nbkernels.linalg import dense
from nbkernels.linalg.matrix import KERNEL_MATRIX, as_operator
from nbkernels.linalg.operator import GramOperator, with_entries
from nbkernels.linalg.vectors import dots, gathered, subtract_squares

_PROPOSALS = 384  # In a batch: enough for BLAS to run at full speed on those that are accepted.
_PROBE_RANK = 128  # Pivots that `refuse_indefinite` tries. They cost little beside any fit.
# The rounding error of an entry of the remainder, as a share of A's diagonal entry.
_FLOAT32_NOISE = 2e-6
_FLOAT64_NOISE = 1e-14
_NEGATIVE = 0.01  # Of A's largest diagonal entry. No rounding error makes a remainder so negative.


class Factorization(NamedTuple):
    """F under construction. Its rank is kept by the caller."""

    rows: Floats  # Room for F. Rows that are never reached take no physical memory.
    pivots: Integers
    remainder: Doubles  # The diagonal of A - F' F.
    noise: Doubles  # For each entry of that, the level below which it is rounding error.
    stream: Stream


@jitable(cache=True)
def begin_factor(A: GramOperator, most: int, seed: int, dtype: Any) -> Factorization:
    """Make a factorisation of rank 0, with room for the rank `most` in this float type."""
    rows = A.new_rows(most, dtype)
    diagonal = A.diagonal()
    noise = np.abs(diagonal) * (_FLOAT32_NOISE if rows.itemsize == 4 else _FLOAT64_NOISE)
    return Factorization(rows, np.empty(most, np.int64), diagonal, noise, new_stream(seed))


@njit
def _propose(remainder: Doubles, noise: Doubles, draws: Doubles) -> Integers:
    """Turn uniform draws into rows, in proportion to the remainder; none if only noise is left."""
    cumulative = np.empty(len(remainder))
    total = 0.0
    for i in range(len(remainder)):
        if remainder[i] > noise[i]:
            total += remainder[i]
        cumulative[i] = total
    if not 0 < total < math.inf:
        return np.empty(0, np.int64)
    proposed = np.empty(len(draws), np.int64)
    for k in range(len(draws)):
        low = 0  # A binary search, since `np.searchsorted` compiles slowly.
        high = len(remainder) - 1
        while low < high:
            middle = (low + high) // 2
            if cumulative[middle] > draws[k] * total:
                high = middle
            else:
                low = middle + 1
        proposed[k] = low
    return proposed


@njit(fastmath=REORDER_SUMS)
def _thin(
    block: Floats, proposed: Integers, remainder: Doubles, noise: Doubles, draws: Doubles, room: int
) -> tuple[Integers, Floats]:
    """Accept each proposal with the share of its diagonal entry that those before it leave.

    `block` is the remainder on the proposals. Returns at most `room` pivots, and the Cholesky
    factor of their part of the block.
    """
    accepted = np.empty(len(block), np.int64)
    lower = np.zeros(block.shape)
    count = 0
    for j in range(len(block)):
        # The row that this proposal would add to the factor, and what is left of its diagonal.
        row = lower[count]
        left = np.float64(block[j, j])
        for i in range(count):
            entry = np.float64(block[j, accepted[i]])
            earlier = lower[i]
            for k in range(i):
                entry -= row[k] * earlier[k]
            row[i] = entry / earlier[i]
            left -= row[i] * row[i]
        level = noise[proposed[j]]
        if not level < block[j, j] < math.inf:  # It was rounding error: never propose it again.
            remainder[proposed[j]] = block[j, j] if block[j, j] < 0 else 0.0
        elif count < room and left > max(draws[j] * block[j, j], level):
            row[count] = math.sqrt(left)
            accepted[count] = j
            count += 1
    for i in range(count):
        accepted[i] = proposed[accepted[i]]
    return accepted[:count], lower[:count, :count].astype(block.dtype)


@jitable
def remainder_block(A: GramOperator, work: Factorization, rank: int, rows: Integers) -> Floats:
    """Return A - F' F on these rows and the same columns."""
    block = np.empty((len(rows), len(rows)), work.rows.dtype)
    # BLAS has the threads before and after this, and our own would compete with them.
    with_threads(A, False).fill_square(rows, block)
    known = gathered(work.rows[:rank], rows)
    dense.subtract_product(block, known, known, True, False)
    return block


@jitable
def append(
    A: GramOperator, work: Factorization, rank: int, pivots: Integers, lower: Floats
) -> float:
    """Add these pivots to F, given the Cholesky factor of the remainder on them.

    Returns how much that takes off the trace of the remainder.
    """
    old = work.rows[:rank]
    new = work.rows[rank : rank + len(pivots)]
    known = gathered(old, pivots)
    A.fill_rows(pivots, new)
    width = int(lapack.CALL_OPERATIONS / (2 * len(pivots) * (rank + len(pivots))))
    for left in range(0, A.size, width):
        part = new[:, left : left + width]
        dense.subtract_product(part, known, old[:, left : left + width], True, False)
        dense.solve_from_left(lower, part)
    removed = subtract_squares(work.remainder, new)
    for k, pivot in enumerate(pivots):
        work.pivots[rank + k] = pivot
        work.remainder[pivot] = 0.0  # Exactly, so that it is not drawn again.
    return removed


@jitable(cache=True)
def extend_factor(A: GramOperator, work: Factorization, rank: int) -> tuple[int, float]:
    """Add a batch of pivots, if any is left. Returns the new rank, and the trace removed."""
    room = len(work.rows) - rank
    while room > 0:
        count = min(_PROPOSALS, 2 * room + 8, 4 * A.size)  # About half may be rejected.
        proposed = _propose(work.remainder, work.noise, uniforms(work.stream, count))
        if len(proposed) == 0:
            break
        block = remainder_block(A, work, rank, proposed)
        draws = uniforms(work.stream, count)
        pivots, lower = _thin(block, proposed, work.remainder, work.noise, draws, room)
        if len(pivots):
            return rank + len(pivots), append(A, work, rank, pivots, lower)
    return rank, 0.0


@jitable
def complete(A: GramOperator, work: Factorization) -> int:
    """Add pivots to a new factorisation until it is full or only noise is left; give the rank."""
    rank = 0
    while True:
        grown, _ = extend_factor(A, work, rank)
        if grown == rank:
            return rank
        rank = grown


@njit
def _is_negative(remainder: Doubles, noise: Doubles) -> bool:
    largest = 0.0
    least = 0.0
    for i in range(len(remainder)):
        largest = max(largest, noise[i] / _FLOAT64_NOISE)
        least = min(least, remainder[i])
    return least < -_NEGATIVE * largest


@jitable
def shows_indefinite(work: Factorization) -> bool:
    """Whether the remainder shows that A is not positive semi-definite. In float32, it cannot."""
    return work.rows.itemsize == 8 and _is_negative(work.remainder, work.noise)


@jitable(cache=True)
def refuse_indefinite(A: GramOperator, name: str, least_pivot: float) -> None:
    """Refuse a matrix that a short factorisation shows to be indefinite. Passing is no proof.

    Pivots below the share `least_pivot` of their diagonal entry are left alone, since they would
    amplify the rounding errors with which the matrix was made.
    """
    work = begin_factor(A, min(A.size, _PROBE_RANK), 0, np.float64)
    np.multiply(np.abs(work.remainder), least_pivot, work.noise)
    complete(A, work)
    if work.remainder.min() < -10 * work.noise.max():
        raise IndefiniteError(name)


@jitable(cache=True)
def leading_part(
    K: GramOperator, most: int, negligible: float, dtype: Any, control: Control
) -> tuple[Factorization, int]:
    """Factor a Gram matrix until the eigenvalues left are `negligible`, or to the rank `most`.

    First-order solvers use this to tame the top eigenvalues. Returns F, and its rank.
    """
    work = begin_factor(K, most, control.seed, dtype)
    rank = 0
    while True:
        grown, removed = extend_factor(K, work, rank)
        added = grown - rank
        rank = grown
        # The trace that a pivot removes is about the size of the eigenvalues that are left.
        if removed <= negligible * added:
            break
        if control.show_stage("factoring", rank, rank / most) != RUNNING:
            break
    if shows_indefinite(work):
        raise IndefiniteError(KERNEL_MATRIX)
    return work, rank


@dataclass(frozen=True, eq=False)
class LowRank(Record):
    """An approximation `factor.T @ factor` of an n x n matrix, as `pivoted_cholesky` returns it.

    Attributes:
        factor: A matrix of rank x n.
        pivots: The rows that it was made from. It is exact on those rows and columns.
        trace_error: The trace of what it leaves out.
    """

    factor: Doubles
    pivots: Integers
    trace_error: float


@jitable
def pivoted_cholesky(operator: Any, rank: int, *, seed: int = 0, parallel: bool = True) -> LowRank:
    """Approximate a positive semi-definite matrix from a few of its rows, drawn at random.

    Args:
        operator: A `gram_operator`, or a dense matrix.
        rank: The most rows to use. Fewer are used if they reproduce the matrix to rounding error.
        seed: For the choice of rows.
        parallel: Whether to use Numba's threads.

    Returns:
        A `LowRank`, with the factor, the pivots and the error.
    """
    A = with_entries(as_operator(operator, "operator", definite=True, parallel=parallel))
    most = min(check_integer(rank, "rank", 0), A.size)
    require_memory(8.0 * most * A.size, "The factor", "Lower the rank.")
    work = begin_factor(A, most, check_integer(seed, "seed", 0), np.float64)
    reached = complete(A, work)
    if shows_indefinite(work):
        raise IndefiniteError("operator")
    left_out = dots(work.remainder.reshape(1, A.size), np.ones((1, A.size)))[0]
    if not math.isfinite(left_out):
        raise InputError("operator has a trace that overflows: scale it down")
    return LowRank(work.rows[:reached], work.pivots[:reached], max(float(left_out), 0.0))
