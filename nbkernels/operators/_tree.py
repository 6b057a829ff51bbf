"""A k-d tree whose leaves are whole panels, so that a search can skip most tiles.

Node 1 is the root, and node v has the children 2 v and 2 v + 1. A node is a run of `order`, split
near its median along its widest axis. With no axes the tree is only a way to visit every run.
"""

from dataclasses import dataclass

import numpy as np

from nbkernels._compile.options import inlined, jit, jitable
from nbkernels._compile.records import Record
from nbkernels._inputs.arrays import Doubles, Integers

LEAF = 64  # A multiple of every panel's width.
DEPTH = 64


@jitable
@inlined
def middle(left: int, right: int, leaf: int) -> int:
    """Where a node is split."""
    return left + (right - left + leaf - 1) // leaf // 2 * leaf


@jitable
def _partition(order: Integers, keys: Doubles, left: int, right: int, k: int) -> None:
    """Hoare's selection: no key before position k is above any from there on."""
    right -= 1
    while left < right:
        a, b, c = keys[left], keys[(left + right) // 2], keys[right]
        pivot, i, j = max(min(a, b), min(max(a, b), c)), left, right
        while i <= j:
            while keys[i] < pivot:
                i += 1
            while keys[j] > pivot:
                j -= 1
            if i <= j:
                keys[i], keys[j], order[i], order[j] = keys[j], keys[i], order[j], order[i]
                i, j = i + 1, j - 1
        left, right = i if j < k else left, j if k < i else right


@dataclass(frozen=True, eq=False)
class Tree(Record):
    """`boxes[v]` is the least and the greatest of each coordinate in node v."""

    order: Integers
    boxes: Doubles
    axes: Integers

    @inlined
    def goes_right(self, node: int, coordinate: float) -> bool:
        """Whether this coordinate, on the node's axis, is nearer to its second child."""
        axis = self.axes[node]
        return 2 * coordinate > self.boxes[2 * node, 1, axis] + self.boxes[2 * node + 1, 0, axis]


@jit
def grown(points: Doubles) -> Tree:
    """The tree of some rows."""
    n, d = points.shape
    nodes = 4 * (n // LEAF + 1) if d else 0
    order, keys, spans = np.arange(n), np.empty(n), np.zeros((nodes, 2), np.int64)
    boxes, axes = np.zeros((nodes, 2, d)), np.zeros(nodes, np.int64)
    for node in range(1, nodes):
        left, right = (0, n) if node == 1 else (spans[node, 0], spans[node, 1])
        low, high = boxes[node, 0], boxes[node, 1]
        for place in range(left, right):
            for k, coordinate in enumerate(points[order[place]]):
                low[k] = min(low[k], coordinate) if place > left else coordinate
                high[k] = max(high[k], coordinate) if place > left else coordinate
        if right - left > LEAF:
            for k in range(d):
                if high[k] - low[k] > high[axes[node]] - low[axes[node]]:
                    axes[node] = k
            for place in range(left, right):
                keys[place] = points[order[place], axes[node]]
            split = middle(left, right, LEAF)
            _partition(order, keys, left, right, split)
            spans[2 * node, 0], spans[2 * node, 1] = left, split
            spans[2 * node + 1, 0], spans[2 * node + 1, 1] = split, right
    return Tree(order, boxes, axes)


@jit
def by_leaf(tree: Tree, points: Doubles) -> Integers:
    """The rows in the order of the leaves that they fall in, so that near ones come together."""
    leaves, starts = (
        np.empty(len(points), np.int64),
        np.zeros(len(tree.order) // LEAF + 2, np.int64),
    )
    for i, point in enumerate(points):
        node, left, right = 1, 0, len(tree.order)
        while right - left > LEAF:
            split = middle(left, right, LEAF)
            second = tree.goes_right(node, point[tree.axes[node]])
            node, left, right = (2 * node + 1, split, right) if second else (2 * node, left, split)
        leaves[i] = left // LEAF
        starts[leaves[i] + 1] += 1
    for leaf in range(1, len(starts)):
        starts[leaf] += starts[leaf - 1]
    order = np.empty(len(points), np.int64)
    for i, own in enumerate(leaves):
        order[starts[own]] = i
        starts[own] += 1
    return order
