"""Cholesky with complete pivoting: each pivot is the largest diagonal entry of the remainder.

To work in blocks, the largest entries are factored among themselves for as long as the best of them
beats every entry outside. Those can only fall, so the pivots are those of the plain rule.

Cost: k rows of A and n k^2 operations for rank k; memory for n k numbers.
"""

import math

import numpy as np

from nbkernels._compile.options import jit_sums, shared
from nbkernels._inputs.arrays import Doubles, Integers
from nbkernels.linalg.interface import Operator
from nbkernels.linalg.rpcholesky import Factorization, append, remainder_block

_CANDIDATES = 192


@jit_sums
def _leaders(block: Doubles, noise: Doubles, outside: float, room: int) -> tuple[Integers, Doubles]:
    """The block's first greedy pivots, and their Cholesky factor."""
    size = len(block)
    left, columns = np.diag(block).copy(), np.zeros((size, size))
    chosen, count = np.empty(size, np.int64), 0
    while count < min(room, size):
        best = left.argmax()
        if not left[best] > noise[best] or (count and left[best] < outside):
            break
        root = math.sqrt(left[best])
        for i in range(size):
            entry = block[best, i]
            for k in range(count):
                entry -= columns[i, k] * columns[best, k]
            columns[i, count] = entry / root
            left[i] -= columns[i, count] ** 2
        columns[best, count], left[best] = root, -math.inf
        chosen[count], count = best, count + 1
    return chosen[:count], np.ascontiguousarray(columns[chosen[:count], :count])


@shared
def extend_greedily(A: Operator, work: Factorization, rank: int, parallel: bool) -> int:
    """Add a batch of pivots to a float64 factorisation, if any is left. Returns the new rank."""
    order = np.argsort(-work.remainder, kind="mergesort")
    candidates = order[:_CANDIDATES].copy()
    outside = work.remainder[order[_CANDIDATES]] if A.size > _CANDIDATES else 0.0
    block = remainder_block(A, work, rank, candidates)
    places, lower = _leaders(block, work.noise[candidates], outside, len(work.rows) - rank)
    if len(places):
        append(A, work, rank, candidates[places], lower, parallel)
    return rank + len(places)
