"""Disjoint sets, as a parent for each member. For compiled code, on any number of threads.

A parent is never above its child, so a set's root is its least member, whatever the order of joins.
"""

import numpy as np

from nbkernels._compile.options import inlined, jit, jitable
from nbkernels._compile.pointers import replace_if
from nbkernels._inputs.arrays import Integers


@jitable
@inlined
def root_of(parents: Integers, i: int) -> int:
    """It halves the path on its way."""
    while parents[i] != i:
        parent = parents[i]
        if parents[parent] != parent:
            parents[i] = parents[parent]
        i = parent
    return i


@jitable
@inlined
def join(parents: Integers, i: int, j: int) -> bool:
    """Merge two members' sets. Returns whether they were apart."""
    while True:
        i, j = root_of(parents, i), root_of(parents, j)
        if i == j or replace_if(parents, max(i, j), max(i, j), min(i, j)):
            return i != j


@jit
def numbered(parents: Integers) -> Integers:
    """Each member's set, numbered from 0 in the order of the roots."""
    labels, count = np.empty(len(parents), np.int64), 0
    for i, parent in enumerate(parents):
        labels[i] = count if parent == i else labels[parent]
        count += parent == i
    return labels
