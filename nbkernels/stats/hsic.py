"""The independence test by the Hilbert-Schmidt criterion (Gretton and others, 2008).

The statistic is the mean of the entries of (H K H) * (H L H), where K and L are the Gram matrices
of the two views, and H takes off means. A permutation reorders the rows of the second view.

Cost: n^2 kernel values for each permutation, none of them stored. With low-rank features,
2 n rank^2 operations for each.
"""

from typing import Any

import numpy as np

from nbkernels._compile import lapack
from nbkernels._compile.arithmetic import add_in_any_order
from nbkernels._compile.faults import InputError, KernelInputError
from nbkernels._compile.options import jitable, shared
from nbkernels._compile.pointers import address, keep_alive
from nbkernels._compile.record_layout import borrowed
from nbkernels._compile.slices import run_in_slices
from nbkernels._compile.threads import Queue, worker
from nbkernels._inputs.arrays import Doubles
from nbkernels._inputs.memory import require_memory
from nbkernels._inputs.parameters import whole
from nbkernels._inputs.remote import paired
from nbkernels._inputs.rows import as_rows
from nbkernels.kernels.base import Kernel
from nbkernels.linalg.centering import centering_offsets
from nbkernels.linalg.random import new_stream, shuffle
from nbkernels.linalg.report import Monitor, observe
from nbkernels.operators._blocks import Blocks, program_for
from nbkernels.operators.metric import about_mean
from nbkernels.operators.operator import GramOperator, exact_operator
from nbkernels.stats.permutation import (
    PermutationTest,
    as_sample,
    centered_features,
    kernel_for,
    verdict,
    warn_if_blurred,
)

_HEIGHT, _WIDTH = 48, 256  # Whole tiles.
_GATHERED = 2048
_ROUNDING = 1e-14


@jitable
def _fill(blocks: Blocks, workspace: Any, top: int, rows: int, left: int, out: Doubles) -> int:
    right, fault = min(left + _WIDTH, blocks.n_columns), 0
    for j in range(left, right, blocks.group()):
        columns, place = min(blocks.group(), right - j), address(out) + 8 * (j - left)
        blocks.select(workspace, j, columns)
        fault = fault or blocks.fill(workspace, top, rows, j, columns, place, _WIDTH)
    return fault


@worker
def _tasks(
    queue: Queue, counted: tuple[Blocks, Blocks], a: Doubles, b: Doubles, sums: Doubles
) -> int:
    """Each band's sum above the diagonal, of (K[i, j] - a[i] - a[j]) (L[i, j] - b[i] - b[j])."""
    K, L, n = borrowed(counted[0]), borrowed(counted[1]), len(a)
    spaces, strips = (K.workspace(), L.workspace()), np.empty((2, _HEIGHT, _WIDTH))
    for task in queue:
        top, rows = task * _HEIGHT, min(_HEIGHT, n - task * _HEIGHT)
        for left in range(top // _WIDTH * _WIDTH, n, _WIDTH):
            fault = _fill(K, spaces[0], top, rows, left, strips[0])
            fault = fault or _fill(L, spaces[1], top, rows, left, strips[1])
            if fault:
                return fault
            for i in range(top, top + rows):
                j, total, own_a, own_b = max(left, i + 1), 0.0, a[i], b[i]
                ks, ls = strips[0, i - top, j - left :], strips[1, i - top, j - left :]
                others_a, others_b = a[j : left + _WIDTH], b[j : left + _WIDTH]
                for c in range(len(others_a)):
                    term = (ks[c] - own_a - others_a[c]) * (ls[c] - own_b - others_b[c])
                    total = add_in_any_order(total, term)
                sums[task] += total
    keep_alive((counted, strips))
    return 0


@jitable
def _rounding(K: GramOperator, L: GramOperator, k: Doubles, ell: Doubles) -> float:
    """Of the statistic, given the centred diagonals."""
    one_way = np.abs(K.diagonal).mean() * np.abs(ell).mean()
    return _ROUNDING * float(one_way + np.abs(L.diagonal).mean() * np.abs(k).mean())


@shared
def _exact(
    K: GramOperator, L: GramOperator, count: int, seed: int, parallel: bool, monitor: Monitor | None
) -> PermutationTest:
    n, a, b = K.size, centering_offsets(K, parallel), centering_offsets(L, parallel)
    k, ell = K.diagonal - 2 * a, L.diagonal - 2 * b
    statistics, order, stream = np.empty(count), np.arange(n), new_stream(seed)
    for p in range(count):
        sums = np.zeros(-(-n // _HEIGHT))
        job = (K.exact, L.exact.take(order, True)), a, b[order], sums
        fault = run_in_slices(_tasks, len(sums), 64, job, parallel and n > _WIDTH)
        if fault:
            raise KernelInputError("X or Y", fault, False)
        statistics[p] = (2 * sums.sum() + (k * ell[order]).sum()) / n**2
        shuffle(stream, order)
        observe(monitor, "permuting", p, np.nan, p / count)
    return verdict(statistics, _rounding(K, L, k, ell))


@shared
def _on_features(F: Doubles, G: Doubles, count: int, seed: int, monitor: Monitor | None) -> Doubles:
    statistics, order, stream = np.empty(count), np.arange(len(F)), new_stream(seed)
    for p in range(count):
        cross = np.zeros((F.shape[1], G.shape[1]))
        for top in range(0, len(F), _GATHERED):
            paired = G[order[top : top + _GATHERED]]
            lapack.subtract_product(cross, F[top : top + _GATHERED], paired, True, False)
        statistics[p] = (cross**2).sum() / len(F) ** 2
        shuffle(stream, order)
        observe(monitor, "permuting", p, np.nan, p / count)
    return statistics


@jitable
def solve_hsic(
    X: Any,
    Y: Any,
    kernel: Kernel,
    y_kernel: Kernel,
    permutations: int = 999,
    rank: int | None = None,
    seed: int = 0,
    parallel: bool = True,
    _monitor: Monitor | None = None,
) -> PermutationTest:
    """The core."""
    left, right, start = as_rows(X, "X"), as_rows(Y, "Y"), whole(seed, "seed", 0)
    if left.count != right.count or left.count < 2:
        template = "X has {} rows and Y has {}: they need the same number, and at least 2"
        raise InputError(template, left.count, right.count)
    count = whole(permutations, "permutations", 1) + 1
    require_memory(8.0 * count, "The list of statistics", "Lower permutations.")
    K = exact_operator(program_for(kernel, left, np.float64), left, parallel)
    L = exact_operator(program_for(y_kernel, right, np.float64), right, parallel)
    if rank is None:
        return _exact(K, L, count, start, parallel, _monitor)
    # One seed for both would favour the same pivots, and so the observed pairing.
    F = centered_features(K, rank, start + 1, parallel)
    G = centered_features(L, rank, start + 2, parallel)
    rounding = _rounding(K, L, (F**2).sum(axis=1), (G**2).sum(axis=1))
    return verdict(_on_features(F, G, count, start, _monitor), rounding)


def hsic_test(
    X: Any,
    Y: Any,
    kernel: Kernel | None = None,
    y_kernel: Kernel | None = None,
    *,
    permutations: int = 999,
    rank: int | None = None,
    seed: int = 0,
    parallel: bool = True,
    progress: bool | None = None,
) -> PermutationTest:
    """Test whether each row of X is independent of its row of Y.

    The default kernels are RBF with the median rule, for each view; `y_kernel` is `kernel`, if only
    that is given. `rank` takes low-rank approximations of them, for more than a few thousand rows.
    """
    X, Y = paired(X, Y)
    left, right = as_sample(X, "X"), as_sample(Y, "Y")
    first = kernel_for(kernel, "kernel", left, seed)
    second = kernel_for(kernel if y_kernel is None else y_kernel, "y_kernel", right, seed + 1)
    left, right = about_mean(first, left)[0], about_mean(second, right)[0]
    with Monitor(progress, None, None) as monitor:
        result = solve_hsic(left, right, first, second, permutations, rank, seed, parallel, monitor)
    return warn_if_blurred(result, left, right)
