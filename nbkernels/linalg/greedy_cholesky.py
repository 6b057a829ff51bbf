"""Cholesky with complete pivoting, in batches.

Approximate a positive semi-definite A by F' F, as `rpcholesky` does, but by a greedy rule: each
pivot is the row with the largest diagonal entry of the remainder A - F' F.

Step: take the rows with the largest entries as candidates. Factor them among themselves, for as
long as the best of them beats every entry outside. Entries can only fall, so the pivots are those
of the plain rule. One block operation then adds them all to F.

Cost: k rows of A and n k^2 operations for rank k, and memory for n k numbers.
"""

import math

import numpy as np

from nbkernels._compile import REORDER_SUMS, jitable, njit
from nbkernels._inputs import Doubles, Integers
from nbkernels.linalg.operator import GramOperator
from nbkernels.linalg.rpcholesky import Factorization, append, remainder_block

# More candidates give larger batches for BLAS, but their own block is factored by a plain loop.
_CANDIDATES = 192


@njit(fastmath=REORDER_SUMS)
def _leading_pivots(
    block: Doubles, noise: Doubles, best_outside: float, room: int
) -> tuple[Integers, Doubles]:
    """Pivot greedily within `block`, which is the remainder on the candidates.

    It stops after `room` pivots, or when the best entry is within its `noise`, or is below
    `best_outside`. Returns the pivots' positions in the block, and their Cholesky factor.
    """
    size = len(block)
    remainder = np.diag(block).copy()
    factor = np.zeros((size, size))  # It gains a column for each pivot.
    pivots = np.empty(size, np.int64)
    count = 0
    while count < min(room, size):
        best = remainder.argmax()
        if not remainder[best] > noise[best]:
            break
        if count > 0 and remainder[best] < best_outside:  # Rounding must not empty a batch.
            break
        root = math.sqrt(remainder[best])
        for i in range(size):
            entry = block[best, i]
            for k in range(count):
                entry -= factor[i, k] * factor[best, k]
            factor[i, count] = entry / root
            remainder[i] -= factor[i, count] * factor[i, count]
        factor[best, count] = root
        remainder[best] = -math.inf  # So that it is not chosen again.
        pivots[count] = best
        count += 1
    return pivots[:count], np.ascontiguousarray(factor[pivots[:count], :count])


@jitable(cache=True)
def extend_greedily(A: GramOperator, work: Factorization, rank: int) -> int:
    """Add a batch of pivots to a float64 factorisation, if any is left. Returns the new rank."""
    order = np.argsort(-work.remainder, kind="mergesort")
    candidates = order[:_CANDIDATES].copy()
    best_outside = work.remainder[order[_CANDIDATES]] if A.size > _CANDIDATES else 0.0
    block = remainder_block(A, work, rank, candidates)
    room = len(work.rows) - rank
    chosen, lower = _leading_pivots(block, work.noise[candidates], best_outside, room)
    if len(chosen):
        append(A, work, rank, candidates[chosen], lower)
    return rank + len(chosen)
