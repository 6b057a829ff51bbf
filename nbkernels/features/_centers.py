"""The rules that choose Nystrom centres among the rows.

Every rule but "uniform" works on a random pool of rows, so that its cost does not grow with n.
"""

from typing import Any

import numpy as np

from nbkernels._compile.faults import InputError
from nbkernels._inputs.arrays import Integers
from nbkernels._inputs.memory import budget_bytes, require_budget
from nbkernels._inputs.parameters import whole
from nbkernels._inputs.remote import fetched
from nbkernels._inputs.rows import Rows, as_rows
from nbkernels.features.base import sample_of
from nbkernels.kernels.base import Kernel, as_kernel
from nbkernels.linalg import rpcholesky
from nbkernels.linalg.greedy_cholesky import extend_greedily
from nbkernels.linalg.interface import Operator
from nbkernels.operators.operator import gram_operator

_FACTOR_ENTRIES = 1 << 24
_FARTHEST_ENTRIES = 1 << 27


def _by_cholesky(K: Operator, count: int, seed: int, parallel: bool) -> Integers:
    return rpcholesky.pivoted_cholesky(K, count, seed=seed, parallel=parallel).pivots


def _greedy(K: Operator, count: int, seed: int, parallel: bool) -> Integers:
    work, rank, previous = rpcholesky.begin(K, count, seed, np.float64), 0, -1
    while rank > previous:
        previous, rank = rank, extend_greedily(K, work, rank, parallel)
    return work.pivots[:rank]


def _farthest(K: Operator, count: int, seed: int, parallel: bool) -> Integers:
    """Each is the row farthest from those before it, in the kernel's own distance."""
    diagonal, row = K.op_diagonal(), np.empty((1, K.size))
    chosen, nearest = [int(np.random.default_rng(seed).integers(K.size))], np.full(K.size, np.inf)
    while len(chosen) < count:
        K.op_rows(np.array(chosen[-1:]), row, parallel)
        np.minimum(nearest, diagonal + diagonal[chosen[-1]] - 2 * row[0], out=nearest)
        nearest[chosen[-1]] = 0.0
        if not nearest.max() > 0:
            break
        chosen.append(int(nearest.argmax()))
    return np.array(chosen)


_RULES = {
    "cholesky": (_by_cholesky, _FACTOR_ENTRIES),
    "greedy": (_greedy, _FACTOR_ENTRIES),
    "farthest": (_farthest, _FARTHEST_ENTRIES),
}


def choose_centers(
    X: Rows,
    kernel: Kernel,
    n_centers: int | None,
    centers: Any,
    seed: int,
    memory_budget: float | None,
    parallel: bool,
) -> Any:
    """A matrix of centres: a copy of the user's, or at most `n_centers` rows chosen by a rule."""
    as_kernel(kernel, "kernel")
    if not isinstance(centers, str):
        given = as_rows(fetched(centers)[0], "centers")
        if given.count == 0:
            raise InputError("centers has no rows")
        if n_centers not in (None, given.count):
            raise InputError(f"centers has {given.count} rows, and n_centers is {n_centers}")
        if given.width != X.width:
            raise InputError(f"centers has {given.width} columns and X has {X.width}")
        return given.matrix().copy()
    if centers != "uniform" and centers not in _RULES:
        raise InputError(
            f"centers must be a matrix, or uniform, {', '.join(_RULES)}; not {centers!r}"
        )
    if n_centers is None:
        raise InputError("n_centers is needed, unless centers is a matrix")
    count = min(whole(n_centers, "n_centers", 1), X.count)
    if centers == "uniform" or count == 0:
        return sample_of(X, count, seed)
    (rule, entries), budget = _RULES[centers], budget_bytes(memory_budget)
    row_bytes = 32.0 * X.entries_per_row() + (0 if rule is _farthest else 16.0 * count) + 2048
    size = min(max(4 * count, min(entries // count, 1 << 17, int(budget / row_bytes))), X.count)
    require_budget(size * row_bytes, budget, "Choosing the centers")
    pool = sample_of(X, size, seed)
    chosen = rule(
        gram_operator(kernel, pool.astype(np.float64), parallel=parallel), count, seed, parallel
    )
    return pool[chosen if len(chosen) else [0]]
