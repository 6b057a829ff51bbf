"""Which rows are near each other under a kernel, as a Euclidean distance that a tree can search.

Each column is multiplied by its *stretch*, so that a short move changes the kernel equally in all.
That is measured on the data, and so holds for any formula: a row takes another row's value in one
column, which always gives a point that the kernel accepts.
"""

import numpy as np

from nbkernels._inputs import Doubles
from nbkernels.gp.family import any_gram
from nbkernels.kernels.base import Kernel

_PAIRS = 96  # For each column.
_MOST_SORTED = 4096
_NEAR_SHARE = 0.1  # A move is short if it changes the kernel by this share of a long one's change.


def column_changes(kernel: Kernel, X: Doubles) -> tuple[Doubles, Doubles]:
    """Return some moves within each column, of all lengths, and the kernel's squared distances.

    Both have a row for each column.
    """
    sample = X[:: len(X) // _MOST_SORTED + 1]
    n = len(sample)
    ranks = np.arange(_PAIRS) * 61 % _PAIRS * n // _PAIRS  # Spread evenly, in no order.
    partners = (ranks + np.geomspace(1, max(n // 2, 1), _PAIRS).astype(np.int64)) % n
    moves = np.empty((X.shape[1], _PAIRS))
    changes = np.empty(moves.shape)
    for k in range(len(moves)):
        order = sample[:, k].argsort()
        points = np.tile(sample[order[ranks]], (2, 1))
        points[_PAIRS:, k] = sample[order[partners], k]
        K = any_gram(kernel, points, False)
        own = K.diagonal()
        changes[k] = np.maximum(own[:_PAIRS] + own[_PAIRS:] - 2 * K.diagonal(_PAIRS), 0.0)
        moves[k] = np.abs(points[:_PAIRS, k] - points[_PAIRS:, k])
    return moves, changes


def column_stretch(kernel: Kernel, X: Doubles) -> Doubles:
    """Return the factor for each column. It is zero for a column that makes no difference."""
    if X.shape[1] == 1:
        return np.ones(1)
    moves, changes = column_changes(kernel, X)
    level = _NEAR_SHARE * np.quantile(changes, 0.9, axis=1).max()
    stretch = np.zeros(len(moves))
    for k in np.flatnonzero(changes.any(axis=1) & moves.any(axis=1) & (level > 0)):
        # The move whose change is nearest to the level, continued as if the kernel were smooth.
        is_real = (changes[k] > 0) & (moves[k] > 0)
        lengths = np.sort(moves[k, is_real])
        levels = np.sort(changes[k, is_real])
        nearest = min(int(np.searchsorted(levels, level)), len(levels) - 1)
        stretch[k] = np.sqrt(levels[nearest] / level) / lengths[nearest]
    return stretch if stretch.any() else np.ones(len(moves))
