"""The test of independence by the Hilbert-Schmidt criterion, HSIC (Gretton and others, 2008).

K and L are the Gram matrices of X and of Y, and H = I - 1 1' / n takes the mean off a vector. The
statistic is the mean of the entrywise product of H K H and H L H. A permutation reorders the rows
of Y, which breaks their pairing with those of X.

Exactly: (H K H)[i, j] = K[i, j] - a[i] - a[j] for a vector a that takes one product, and b does the
same for L. Each permutation then computes both matrices above the diagonal, a strip at a time.

With low-rank features, H K H ~ F F' and H L H ~ G G', the statistic is |F' G|^2 / n^2, in the
Frobenius norm.

Cost: for each permutation, n^2 kernel values, none of them stored; or 2 n rank^2 operations.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from nbkernels import kernels, pairwise
from nbkernels._compile import (
    InputError,
    KernelInputError,
    Queue,
    add_in_any_order,
    address,
    borrowed,
    by_type,
    is_a,
    jitable,
    keep_alive,
    lapack,
    run_in_slices,
    worker,
)
from nbkernels._inputs import Doubles, Rows, as_rows, check_integer, paired, require_memory
from nbkernels._iteration import Control, Monitor, new_control, new_stream, shuffle
from nbkernels.linalg.centering import centering_offsets
from nbkernels.stats.permutation import (
    ROUNDING,
    PermutationTest,
    as_sample,
    centered_features,
    compare_with_null,
    kernel_or_default,
    warn_if_powerless,
)

if TYPE_CHECKING:
    from nbkernels.kernels.base import Kernel
    from nbkernels.pairwise.operator import KernelGram
    from nbkernels.pairwise.tiled import TiledGram

# A strip is whole tiles in both directions, and small enough that K's and L's stay in cache.
_STRIP_HEIGHT = 48
_STRIP_WIDTH = 256
_FIRST_SLICE_TASKS = 64  # Bands of rows before Python first checks for Ctrl-C.
_GATHERED_ROWS = 2048  # Rows of G permuted at a time: enough for BLAS, without a copy of all of G.


@jitable
def _fill_strip(
    tiles: TiledGram, workspace: Any, top: int, n_rows: int, left: int, out: Doubles
) -> int:
    """Write to `out` the strip whose first entry is [top, left]. Returns a fault, or 0."""
    right = min(left + _STRIP_WIDTH, tiles.n_columns)
    for j in range(left, right, tiles.group()):
        n_columns = min(tiles.group(), right - j)
        target = address(out) + 8 * (j - left)
        tiles.select(workspace, j, n_columns)
        fault = tiles.fill(workspace, top, n_rows, j, n_columns, target, _STRIP_WIDTH)
        if fault:
            return fault
    return 0


@worker
def _sum_bands(
    queue: Queue, matrices: tuple[TiledGram, TiledGram], a: Doubles, b: Doubles, sums: Doubles
) -> int:
    """Add to `sums`, for each band of rows, the entrywise product's sum above the diagonal.

    `matrices` are K and L, and `a` and `b` centre them. Returns a fault, or 0.
    """
    K = borrowed(matrices[0])
    L = borrowed(matrices[1])
    n = len(a)
    k_workspace = K.workspace()
    l_workspace = L.workspace()
    strips = np.empty((2, _STRIP_HEIGHT, _STRIP_WIDTH))
    for band in queue:
        top = band * _STRIP_HEIGHT
        n_rows = min(_STRIP_HEIGHT, n - top)
        diagonal_strip = top // _STRIP_WIDTH * _STRIP_WIDTH
        for left in range(diagonal_strip, n, _STRIP_WIDTH):
            fault = _fill_strip(K, k_workspace, top, n_rows, left, strips[0])
            if fault:
                return fault
            fault = _fill_strip(L, l_workspace, top, n_rows, left, strips[1])
            if fault:
                return fault
            for i in range(top, top + n_rows):
                j = max(left, i + 1)  # The strip's first column above the diagonal.
                k_row = strips[0, i - top, j - left :]
                l_row = strips[1, i - top, j - left :]
                a_i = a[i]
                b_i = b[i]
                a_columns = a[j : left + _STRIP_WIDTH]
                b_columns = b[j : left + _STRIP_WIDTH]
                total = 0.0
                for c in range(len(a_columns)):
                    k_centered = k_row[c] - a_i - a_columns[c]
                    l_centered = l_row[c] - b_i - b_columns[c]
                    total = add_in_any_order(total, k_centered * l_centered)
                sums[band] += total
    keep_alive((matrices, strips))
    return 0


@jitable
def _rounding_error(
    K: KernelGram, L: KernelGram, k_centered: Doubles, l_centered: Doubles
) -> float:
    """Estimate the statistic's rounding error, given the diagonals of H K H and H L H.

    Centring leaves an error in proportion to a matrix's own entries, which the other's centred
    entries then multiply.
    """
    from_k = np.abs(K.diagonal_entries).mean() * np.abs(l_centered).mean()
    from_l = np.abs(L.diagonal_entries).mean() * np.abs(k_centered).mean()
    return ROUNDING * float(from_k + from_l)


@jitable(cache=True)
def _exact_test(K: KernelGram, L: KernelGram, count: int, control: Control) -> PermutationTest:
    """Test with the exact kernels. `count` is the number of statistics, with the observed one."""
    n = K.size
    a = centering_offsets(K)
    b = centering_offsets(L)
    k_diagonal = K.diagonal_entries - 2 * a
    l_diagonal = L.diagonal_entries - 2 * b
    n_bands = (n + _STRIP_HEIGHT - 1) // _STRIP_HEIGHT
    threaded = control.parallel and n > _STRIP_WIDTH  # Less work would not repay waking threads.
    stream = new_stream(control.seed)
    order = np.arange(n)
    statistics = np.empty(count)
    for p in range(count):
        sums = np.zeros(n_bands)  # One for each band, so that threads do not change the rounding.
        matrices = K.exact, L.exact.take(order, square=True)
        job = matrices, a, b[order], sums
        fault = run_in_slices(_sum_bands, n_bands, _FIRST_SLICE_TASKS, job, threaded)
        if fault:
            raise KernelInputError("X or Y", fault, False)
        on_diagonal = (k_diagonal * l_diagonal[order]).sum()
        statistics[p] = (2 * sums.sum() + on_diagonal) / n**2
        shuffle(stream, order)
        control.show_stage("permuting", p, p / count)
    return compare_with_null(statistics, _rounding_error(K, L, k_diagonal, l_diagonal))


@jitable(cache=True)
def _low_rank_statistics(F: Doubles, G: Doubles, count: int, control: Control) -> Doubles:
    """Return `count` statistics from centred features. The first is the observed one."""
    n = len(F)
    stream = new_stream(control.seed)
    order = np.arange(n)
    statistics = np.empty(count)
    for p in range(count):
        cross = np.zeros((F.shape[1], G.shape[1]))  # It becomes -F' G, whose sign does not matter.
        for top in range(0, n, _GATHERED_ROWS):
            f_rows = F[top : top + _GATHERED_ROWS]
            g_rows = G[order[top : top + _GATHERED_ROWS]]
            lapack.subtract_product(cross, f_rows, g_rows, a_transposed=True, b_transposed=False)
        statistics[p] = (cross**2).sum() / n**2
        shuffle(stream, order)
        control.show_stage("permuting", p, p / count)
    return statistics


@by_type
def _tiled_gram(kernel: Any, X: Any, parallel: Any) -> Callable[..., KernelGram]:
    """Make the Gram operator of a kernel that has a formula, since the test reads its tiles."""
    if is_a(kernel, kernels.Precomputed):
        raise TypeError("kernel cannot be Precomputed() here: there is no formula to evaluate")
    return lambda kernel, X, parallel: pairwise.as_gram(kernel, X, parallel)


@jitable
def _test(
    X: Rows,
    Y: Rows,
    kernel: Kernel,
    y_kernel: Kernel,
    permutations: int,
    rank: int | None,
    control: Control,
) -> PermutationTest:
    """Test whether the checked rows of X are independent of those of Y."""
    if X.count != Y.count or X.count < 2:
        template = "X has {} rows and Y has {}: they need the same number, and at least 2"
        raise InputError(template, X.count, Y.count)
    count = check_integer(permutations, "permutations", 1) + 1
    require_memory(8.0 * count, "The list of statistics", "Lower permutations.")
    K = _tiled_gram(kernel, X, control.parallel)
    L = _tiled_gram(y_kernel, Y, control.parallel)
    if rank is None:
        return _exact_test(K, L, count, control)
    # One seed for both would favour the same pivots, and so the observed pairing.
    F = centered_features(K, rank, control.seed + 1, control.parallel)
    G = centered_features(L, rank, control.seed + 2, control.parallel)
    rounding = _rounding_error(K, L, (F**2).sum(axis=1), (G**2).sum(axis=1))
    return compare_with_null(_low_rank_statistics(F, G, count, control), rounding)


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
) -> PermutationTest:
    """Run the HSIC test of independence, from Python or from compiled code. It does not warn.

    Args:
        X: The rows of one variable: an array with 2 dimensions, or `sparse_rows`.
        Y: The matching rows of the other variable. It may have another number of columns.
        kernel: The kernel on the rows of X.
        y_kernel: The kernel on the rows of Y.
        permutations: How many random permutations to compare with. The least possible p-value is
            1 / (1 + permutations).
        rank: If given, replace each kernel by an approximation of this rank.
        seed: For the permutations and the approximations.
        parallel: Whether to use Numba's threads.

    Returns:
        A `PermutationTest`. A small `p_value` is evidence that X and Y are dependent.
    """
    x_rows = as_rows(X, "X")
    y_rows = as_rows(Y, "Y")
    control = new_control(seed=check_integer(seed, "seed", 0), parallel=parallel)
    return _test(x_rows, y_rows, kernel, y_kernel, permutations, rank, control)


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
    """Test whether each row of X is independent of its row of Y, by the Hilbert-Schmidt criterion.

    The pairs must be independent draws, so the test is not valid for a time series. It warns if
    rounding error outweighs the statistic.

    Args:
        X: The rows of one variable: dense, sparse or a frame. A vector is one column.
        Y: The matching rows of the other variable. It may have another number of columns.
        kernel: The kernel on the rows of X. By default, RBF with the median rule on X.
        y_kernel: The kernel on the rows of Y. By default `kernel`, if that is given, and otherwise
            RBF with the median rule on Y.
        permutations: How many random permutations to compare with. The least possible p-value is
            1 / (1 + permutations).
        rank: If given, replace each kernel by an approximation of this rank, which is needed beyond
            a few thousand rows. Too low a rank costs power, but adds no false positives.
        seed: For the permutations, the approximations and the median rule.
        parallel: Whether to use Numba's threads.
        progress: Whether to draw a progress bar. By default, at a terminal once two seconds have
            passed.

    Returns:
        A `PermutationTest`, whose `statistic` is the mean of the entrywise product of the two
        centred Gram matrices. A small `p_value` is evidence that X and Y are dependent.
    """
    X, Y = paired(X, Y)
    x_rows = as_sample(X, "X")
    y_rows = as_sample(Y, "Y")
    seed = check_integer(seed, "seed", 0)
    if y_kernel is None:
        y_kernel = kernel
    kernel = kernel_or_default(kernel, "kernel", x_rows, seed)
    y_kernel = kernel_or_default(y_kernel, "y_kernel", y_rows, seed + 1)
    x_rows, _ = pairwise.rows_about_mean(kernel, x_rows)
    y_rows, _ = pairwise.rows_about_mean(y_kernel, y_rows)
    with Monitor(progress) as monitor:
        control = new_control(seed=seed, parallel=parallel, monitor=monitor)
        result = _test(x_rows, y_rows, kernel, y_kernel, permutations, rank, control)
    warn_if_powerless(result, x_rows, y_rows)
    return result
