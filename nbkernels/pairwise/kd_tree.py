"""A k-d tree (Friedman, Bentley and Finkel, 1977): an order that keeps near points together.

Cost: n log n to build.
"""

from dataclasses import dataclass

import numpy as np

from nbkernels._compile import Record, jitable, njit
from nbkernels._inputs import Doubles, Integers

# The points in a leaf. It is a multiple of every panel's width, so a leaf is whole tiles.
LEAF_SIZE = 64


@dataclass(frozen=True, eq=False)
class Tree(Record):
    """A k-d tree. Node 1 is the root, and node v has the children 2 v and 2 v + 1.

    A node is a run of `order`, which is split near its median along its widest axis. A tree with no
    axes has no boxes, and leaves the points in their given order.

    Attributes:
        order: The indices of the points, leaf after leaf.
        boxes: `boxes[v, 0]` is the least of each coordinate in node v, and `boxes[v, 1]` the
            greatest.
        axes: The axis along which each node is split.
    """

    order: Integers
    boxes: Doubles
    axes: Integers

    @jitable(inline=True)
    def goes_right(self, node: int, coordinate: float) -> bool:
        """Return whether a coordinate on the node's axis is nearer to its right child."""
        axis = self.axes[node]
        end_of_left = self.boxes[2 * node, 1, axis]
        start_of_right = self.boxes[2 * node + 1, 0, axis]
        return 2 * coordinate > end_of_left + start_of_right


@jitable(inline=True)
def split_position(left: int, right: int, leaf_size: int) -> int:
    """Return where the run from `left` to `right` is split: after half of its leaves."""
    n_leaves = (right - left + leaf_size - 1) // leaf_size
    return left + n_leaves // 2 * leaf_size


@jitable
def _quickselect(order: Integers, values: Doubles, left: int, right: int, k: int) -> None:
    """Permute `values[left:right]` so that none before position k is above any from there on.

    `order` is permuted with them. This is Hoare's selection, with a median of three as the pivot.
    """
    right -= 1
    while left < right:
        a = values[left]
        b = values[(left + right) // 2]
        c = values[right]
        pivot = max(min(a, b), min(max(a, b), c))
        i = left
        j = right
        while i <= j:
            while values[i] < pivot:
                i += 1
            while values[j] > pivot:
                j -= 1
            if i <= j:
                values[i], values[j] = values[j], values[i]
                order[i], order[j] = order[j], order[i]
                i += 1
                j -= 1
        if j < k:
            left = i
        if k < i:
            right = j


@njit
def build_tree(points: Doubles) -> Tree:
    """Return the k-d tree of the rows of `points`, which may have no columns."""
    n, n_axes = points.shape
    n_nodes = 4 * (n // LEAF_SIZE + 1) if n_axes else 0  # Enough for a full last level.
    order = np.arange(n)
    on_axis = np.empty(n)
    runs = np.zeros((n_nodes, 2), np.int64)  # A node that no split reaches keeps an empty run.
    boxes = np.zeros((n_nodes, 2, n_axes))
    axes = np.zeros(n_nodes, np.int64)
    if n_axes:
        runs[1, 1] = n
    for node in range(1, n_nodes):
        left = runs[node, 0]
        right = runs[node, 1]
        low = boxes[node, 0]
        high = boxes[node, 1]
        for position in range(left, right):
            for k, coordinate in enumerate(points[order[position]]):
                low[k] = min(low[k], coordinate) if position > left else coordinate
                high[k] = max(high[k], coordinate) if position > left else coordinate
        if right - left > LEAF_SIZE:
            widest = 0
            for k in range(n_axes):
                if high[k] - low[k] > high[widest] - low[widest]:
                    widest = k
            axes[node] = widest
            for position in range(left, right):
                on_axis[position] = points[order[position], widest]
            split = split_position(left, right, LEAF_SIZE)
            _quickselect(order, on_axis, left, right, split)
            runs[2 * node, 0] = left
            runs[2 * node, 1] = split
            runs[2 * node + 1, 0] = split
            runs[2 * node + 1, 1] = right
    return Tree(order, boxes, axes)


@njit
def sort_by_leaf(tree: Tree, points: Doubles) -> Integers:
    """Return the indices of `points` in the order of the leaves they fall in, by counting sort."""
    leaves = np.empty(len(points), np.int64)
    starts = np.zeros(len(tree.order) // LEAF_SIZE + 2, np.int64)
    for i, point in enumerate(points):
        node = 1
        left = 0
        right = len(tree.order)
        while right - left > LEAF_SIZE:
            split = split_position(left, right, LEAF_SIZE)
            if tree.goes_right(node, point[tree.axes[node]]):
                node = 2 * node + 1
                left = split
            else:
                node = 2 * node
                right = split
        leaves[i] = left // LEAF_SIZE
        starts[leaves[i] + 1] += 1
    for leaf in range(1, len(starts)):
        starts[leaf] += starts[leaf - 1]
    order = np.empty(len(points), np.int64)
    for i, own_leaf in enumerate(leaves):
        order[starts[own_leaf]] = i
        starts[own_leaf] += 1
    return order
