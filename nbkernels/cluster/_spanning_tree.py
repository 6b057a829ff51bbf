"""The minimum spanning tree of some rows, by Boruvka's method, in linear memory.

In each round every part takes its shortest edge to another. A row remembers its few nearest in
other parts, and searches again only once those have joined its own and it could still do better.

Cost: a few searches of all pairs; at most log2(n).
"""

import math

import numpy as np

from nbkernels._compile.options import jit, shared
from nbkernels._inputs.arrays import Doubles, Integers
from nbkernels._inputs.rows import Rows
from nbkernels.linalg.forest import join, numbered
from nbkernels.operators.nearest import Found, new_heaps, top_k
from nbkernels.operators.search import Searchable

_REMEMBERED = 8


@jit
def _shortest_known(near: Found, parts: Integers) -> Doubles:
    """For each part: a row of its own, one of another, and their gap."""
    edges = np.full((parts.max() + 1, 3), math.inf)
    for i, row in enumerate(near.indices):
        edge = edges[parts[i]]
        for place, j in enumerate(row):
            if j >= 0 and parts[j] != parts[i] and near.gaps[i, place] < edge[2]:
                edge[0], edge[1], edge[2] = i, j, near.gaps[i, place]
    return edges


@jit
def _forget_spent(near: Found, parts: Integers, order: Integers) -> Integers:
    """Empty the heaps of the rows that may have a shorter edge than their part knows; list them."""
    shortest, spent, count = _shortest_known(near, parts), np.empty(len(order), np.int64), 0
    for i in order:
        if near.gaps[i, -1] < shortest[parts[i], 2]:
            near.gaps[i].fill(math.inf)
            near.indices[i].fill(-1)
            spent[count], count = i, count + 1
    return spent[:count]


@jit
def _link(shortest: Doubles, parents: Integers, edges: Doubles, count: int) -> int:
    for i, j, gap in shortest:
        if join(parents, int(i), int(j)):
            edges[count, 0], edges[count, 1], edges[count, 2] = i, j, gap
            count += 1
    return count


@shared
def spanning_edges(index: Searchable, X: Rows, parallel: bool) -> Doubles:
    """A row for each edge, in no order: its two ends, and their gap."""
    near, parents, count = new_heaps(X.count, _REMEMBERED), np.arange(X.count), 0
    edges, order = np.empty((X.count - 1, 3)), index.tree.order.copy()
    while count < len(edges):
        parts = numbered(parents)
        top_k(
            index, X, _forget_spent(near, parts, order) if count else order, parts, near, parallel
        )
        count = _link(_shortest_known(near, parts), parents, edges, count)
    return edges
