"""A product quadrature rule for the mean of an even function of normal and uniform variables.

Each normal variable gets a Gauss-Hermite rule, and each uniform one the midpoint rule. A frequency
and its negative give the same kernel, so only half of the first axis is kept.
"""

import math

import numpy as np
from scipy import special

from nbkernels._compile import InputError
from nbkernels._inputs import Doubles

_MOST_HERMITE_NODES = 300  # Beyond this, the outer weights underflow.


def _grid_sizes(n_axes: int, most_nodes: int) -> list[int]:
    """Return nearly equal sizes whose product is at most `most_nodes`. The first size is even."""
    if n_axes > math.log2(most_nodes):
        raise InputError(
            f'variant "quadrature" needs n_features of at least 2^{n_axes} for a term of this '
            'kernel: use "sobol"'
        )
    sizes = [2] * n_axes
    steps = [2] + [1] * (n_axes - 1)

    def can_grow(axis: int) -> bool:
        return math.prod(sizes) // sizes[axis] * (sizes[axis] + steps[axis]) <= most_nodes

    while growable := [axis for axis in range(n_axes) if can_grow(axis)]:
        shortest = min(growable, key=lambda axis: sizes[axis])
        sizes[shortest] += steps[shortest]
    return sizes


def product_rule(n_normal: int, n_uniform: int, most_nodes: int) -> tuple[Doubles, Doubles]:
    """Return at most `most_nodes` nodes as rows, and their weights, which sum to 1.

    A node has `n_normal` standard normal coordinates, and then `n_uniform` on (0, 1).
    """
    nodes = np.empty((1, 0))
    weights = np.ones(1)
    if n_normal + n_uniform == 0:
        return nodes, weights
    for axis, size in enumerate(_grid_sizes(n_normal + n_uniform, 2 * most_nodes)):
        if axis < n_normal:
            points, masses = special.roots_hermitenorm(min(size, _MOST_HERMITE_NODES))
        else:
            points = (np.arange(size) + 0.5) / size
            masses = np.ones(size)
        if axis == 0:
            middle = len(points) // 2
            points = points[middle:]
            masses = masses[middle:]
        nodes = np.column_stack(
            [np.repeat(nodes, len(points), axis=0), np.tile(points, len(nodes))]
        )
        weights = np.outer(weights, masses / masses.sum()).ravel()
    return nodes, weights
