"""The two-sample test by maximum mean discrepancy (Gretton and others, 2012).

The statistic is the unbiased estimate of MMD^2: the mean of k over pairs of different rows within
each sample, summed, less twice its mean between them. With W the pooled Gram matrix without its
diagonal, and a the indicator of the first sample, it follows from a' W a, a' W 1 and 1' W 1.

Cost: n^2 / 2 kernel values, and n^2 operations for each permutation, as matrix products; memory
for a byte for each row and permutation. With low-rank features, 2 n rank operations for each.
"""

from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from nbkernels._compile import lapack
from nbkernels._compile.faults import InputError
from nbkernels._compile.options import jit, jit_sums, jitable, shared
from nbkernels._compile.slices import slices
from nbkernels._inputs.arrays import Doubles
from nbkernels._inputs.frames import matched_to
from nbkernels._inputs.memory import require_memory
from nbkernels._inputs.parameters import whole
from nbkernels._inputs.rows import as_rows, is_sparse
from nbkernels.kernels.base import Kernel, Precomputed
from nbkernels.linalg.centering import centering_offsets
from nbkernels.linalg.interface import Operator
from nbkernels.linalg.random import Stream, new_stream, uniforms
from nbkernels.linalg.report import Monitor, observe
from nbkernels.operators import gram
from nbkernels.operators._blocks import check_widths, program_for
from nbkernels.operators.metric import about_mean
from nbkernels.operators.operator import gram_operator
from nbkernels.stats.permutation import (
    PermutationTest,
    as_sample,
    centered_features,
    kernel_for,
    verdict,
    warn_if_blurred,
)

_BLOCK = 768
_ROUNDING = 1e-14  # Of the largest k(x, x).
Splits = NDArray[np.uint8]


@jit
def _deal(splits: Splits, first: int, last: int, wanted: Doubles, stream: Stream) -> None:
    """Give each row to a first sample with the chance that the places left in that sample imply."""
    for i in range(first, last):
        draws = uniforms(stream, len(wanted))
        draws[0] = 0.0  # The observed split takes the first rows.
        for p, draw in enumerate(draws):
            splits[i, p] = draw * (len(splits) - i) < wanted[p]
            wanted[p] -= splits[i, p]


@jitable
def _splits(n: int, m: int, permutations: int, seed: int) -> Splits:
    """A column for each indicator of m rows. The observed one is first."""
    count = whole(permutations, "permutations", 1) + 1
    size = (n + 24.0 * min(n, _BLOCK)) * count
    require_memory(size, "The table of permutations", "Lower permutations.")
    splits, wanted, stream = (
        np.empty((n, count), np.uint8),
        np.full(count, float(m)),
        new_stream(seed),
    )
    for first, last in slices(n, 256):
        _deal(splits, first, last, wanted, stream)
    return splits


@jit_sums
def _add_chosen(splits: Splits, values: Doubles, totals: Doubles) -> None:
    for i, row in enumerate(values):
        for p in range(len(totals)):
            totals[p] += splits[i, p] * row[p]


@jit_sums
def _chosen_sums(splits: Splits, values: Doubles) -> Doubles:
    totals = np.zeros(splits.shape[1])
    for i, value in enumerate(values):
        for p in range(len(totals)):
            totals[p] += splits[i, p] * value
    return totals


@jit
def _center_above(block: Doubles, top: int, left: int, offsets: Doubles) -> None:
    for r, row in enumerate(block):
        own, others = offsets[top + r], offsets[left:]
        for c in range(len(row)):
            row[c] = row[c] - own - others[c] if left + c > top + r else 0.0


@jitable
def _verdict(
    forms: Doubles, splits: Splits, m: int, diagonal: Doubles, scale: float
) -> PermutationTest:
    """From a' W a, for a centred kernel: its rows sum to 0, so that W 1 = -diagonal."""
    rest, own = len(splits) - m, _chosen_sums(splits, diagonal)
    between = -own - forms
    second = own - diagonal.sum() - between
    statistics = forms / (m * (m - 1)) + second / (rest * (rest - 1)) - 2 * between / (m * rest)
    return verdict(statistics, _ROUNDING * scale)


@shared
def _exact(
    K: Operator, splits: Splits, m: int, parallel: bool, monitor: Monitor | None
) -> PermutationTest:
    n, count = splits.shape
    offsets, forms = centering_offsets(K, parallel), np.zeros(count)
    for top in range(0, n, _BLOCK):
        rows = np.arange(top, min(top + _BLOCK, n))
        sums = np.zeros((len(rows), count))
        for left in range(top, n, _BLOCK):
            columns = np.arange(left, min(left + _BLOCK, n))
            block = np.empty((len(rows), len(columns)))
            K.op_cross(rows, columns, block, False)  # BLAS has the threads.
            _center_above(block, top, left, offsets)
            lapack.add_product(sums, block, splits[left : left + _BLOCK].astype(np.float64))
        _add_chosen(splits[top:], sums, forms)
        observe(monitor, "permuting", top, np.nan, 1 - (1 - top / n) ** 2)
    diagonal = K.op_diagonal()
    return _verdict(2 * forms, splits, m, diagonal - 2 * offsets, np.abs(diagonal).max())


@shared
def _on_features(F: Doubles, splits: Splits, m: int, scale: float) -> PermutationTest:
    sums, diagonal = np.zeros((F.shape[1], splits.shape[1])), (F**2).sum(axis=1)
    for top in range(0, len(F), _BLOCK):
        chosen = splits[top : top + _BLOCK].astype(np.float64)
        lapack.subtract_product(sums, F[top : top + _BLOCK], chosen, True, False)
    forms = (sums**2).sum(axis=0) - _chosen_sums(splits, diagonal)
    return _verdict(forms, splits, m, diagonal, scale)


@jitable
def solve_mmd(
    X: Any,
    n_first: int,
    kernel: Kernel | Precomputed,
    permutations: int = 999,
    rank: int | None = None,
    seed: int = 0,
    parallel: bool = True,
    _monitor: Monitor | None = None,
) -> PermutationTest:
    """The core. X holds both samples: `n_first` rows of the first, and then the second."""
    K, m = gram_operator(kernel, X, parallel=parallel), whole(n_first, "n_first", 2)
    if m > K.size - 2:
        raise InputError("n_first is {}, which leaves X fewer than 2 other rows", m)
    start = whole(seed, "seed", 0)
    splits = _splits(K.size, m, permutations, start + 1)
    if rank is None:
        return _exact(K, splits, m, parallel, _monitor)
    features = centered_features(K, rank, start, parallel)
    return _on_features(features, splits, m, np.abs(K.op_diagonal()).max())


def mmd_test(
    X: Any,
    Y: Any,
    kernel: Kernel | None = None,
    *,
    permutations: int = 999,
    rank: int | None = None,
    seed: int = 0,
    parallel: bool = True,
    progress: bool | None = None,
) -> PermutationTest:
    """Test whether the rows of X and of Y come from one distribution.

    The default kernel is RBF with the median rule. `rank` takes a low-rank approximation of it.
    """
    first, second = as_sample(X, "X"), as_sample(matched_to(X, Y), "Y")
    check_widths(first, second)
    for name, rows in ("X", first), ("Y", second):
        if rows.count < 2:
            raise InputError(f"{name} needs at least 2 rows, and has {rows.count}")
    parts = [first.matrix(), second.matrix()]
    sparse = any(map(is_sparse, parts))
    stack = (
        scipy.sparse.vstack(list(map(scipy.sparse.csr_array, parts)))
        if sparse
        else np.vstack(parts)
    )
    pooled = about_mean(kernel, as_rows(stack.astype(np.float64), "X"))[0]
    formula = kernel_for(kernel, "kernel", pooled, seed)
    gram.diagonal(program_for(formula, second, np.float64), second, "Y")  # To name Y.
    with Monitor(progress, None, None) as monitor:
        result = solve_mmd(
            pooled, first.count, formula, permutations, rank, seed, parallel, monitor
        )
    return warn_if_blurred(result, pooled)
