"""Disjoint sets (union-find), held as an array with the parent of each member.

A root is its own parent, so `np.arange(n)` puts each member in a set of its own. A parent never has
a higher number than its child. A set's root is therefore its least member, whatever the order of
the joins, and several threads may join at once without a lock.

`root_of` and `join` are for compiled code.
"""

import numpy as np

from nbkernels._compile import compare_and_swap, jitable, njit
from nbkernels._inputs import Integers


@jitable(inline=True)
def root_of(parents: Integers, i: int) -> int:
    """Return the root of member i's set.

    Each member on the way is pointed at its grandparent (path splitting), to shorten later calls.
    """
    while parents[i] != i:
        parent = parents[i]
        if parents[parent] != parent:
            parents[i] = parents[parent]
        i = parent
    return i


@jitable(inline=True)
def join(parents: Integers, i: int, j: int) -> bool:
    """Merge the sets of two members, in place. Returns whether they were different sets."""
    while True:
        i = root_of(parents, i)
        j = root_of(parents, j)
        if i == j:
            return False
        # This fails only if another thread has just given that root a parent. Then look again.
        higher = max(i, j)
        if compare_and_swap(parents, higher, higher, min(i, j)):
            return True


@njit
def set_labels(parents: Integers) -> Integers:
    """Return the number of each member's set. Sets count from 0, in the order of their roots."""
    labels = np.empty(len(parents), np.int64)
    n_sets = 0
    for i, parent in enumerate(parents):
        if parent == i:
            labels[i] = n_sets
            n_sets += 1
        else:
            labels[i] = labels[parent]  # A parent comes before its child, so it has its label.
    return labels
