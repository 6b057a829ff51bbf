"""The two-sample test by maximum mean discrepancy, MMD (Gretton and others, 2012).

The statistic is the unbiased estimate of MMD^2: the mean of k over pairs of different rows within
the first sample, plus that within the second, less twice its mean between the two. A permutation
splits the pooled rows at random into two samples of the same sizes.

Let K be the Gram matrix of the pooled rows, centred in feature space. That changes no statistic,
and makes each row of K sum to 0. Let W be K without its diagonal d, so that W 1 = -d. If a is the
indicator of the first sample, the three sums of k are

    within the first sample     a' W a
    between the two             a' W (1 - a)        = -a' d - a' W a
    within the second           (1 - a)' W (1 - a)  = a' d - 1' d - a' W (1 - a)

So a split needs only its quadratic form a' W a. One pass over K serves all splits, as a product of
each block with the matrix of their indicators. With low-rank features, K ~ F F', the form is
|F' a|^2 - a' d.

Cost: n^2 / 2 kernel values in all, and n^2 operations for each permutation; or, with features,
2 n rank operations for each. Memory: a byte for each row and permutation.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from nbkernels import pairwise
from nbkernels._compile import (
    REORDER_SUMS,
    InputError,
    jitable,
    lapack,
    njit,
    slices,
    with_threads,
)
from nbkernels._inputs import (
    Doubles,
    Rows,
    as_rows,
    check_integer,
    joined,
    matched_to,
    require_memory,
)
from nbkernels._iteration import Control, Monitor, Stream, new_control, new_stream, uniforms
from nbkernels.linalg.centering import centering_offsets
from nbkernels.linalg.operator import GramOperator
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
    from nbkernels.kernels.base import Kernel, Precomputed

_BLOCK = 768  # The side of a block of K. A larger one suits BLAS better, and takes more memory.
_FIRST_SLICE_ROWS = 256  # Rows dealt before Python first checks for Ctrl-C.

# A row for each pooled row, and a column for each split: its indicator a.
Splits = NDArray[np.uint8]


@njit
def _deal_rows(splits: Splits, first: int, last: int, vacancies: Doubles, stream: Stream) -> None:
    """Fill in these rows of every split, by selection sampling (Knuth's Algorithm S).

    `vacancies` has the rows that each split's first sample still lacks, and is updated in place. A
    row joins that sample with the chance of its vacancies over the rows that are left.
    """
    for i in range(first, last):
        n_left = len(splits) - i
        draws = uniforms(stream, len(vacancies))
        draws[0] = 0.0  # The observed split takes the first rows.
        for p, draw in enumerate(draws):
            splits[i, p] = draw * n_left < vacancies[p]
            vacancies[p] -= splits[i, p]


@jitable
def _draw_splits(n: int, m: int, permutations: int, seed: int) -> Splits:
    """Return the observed split and then random ones, with m of n rows in each first sample."""
    count = check_integer(permutations, "permutations", 1) + 1
    bytes_per_split = n + 24.0 * min(n, _BLOCK)  # Its indicator, and its part of three blocks.
    require_memory(bytes_per_split * count, "The table of permutations", "Lower permutations.")
    splits = np.empty((n, count), np.uint8)
    vacancies = np.full(count, float(m))
    stream = new_stream(seed)
    for first, last in slices(n, _FIRST_SLICE_ROWS):
        _deal_rows(splits, first, last, vacancies, stream)
    return splits


@njit(fastmath=REORDER_SUMS)
def _add_column_dots(splits: Splits, products: Doubles, totals: Doubles) -> None:
    """Add to `totals[p]` the inner product of column p of `products` with the start of split p."""
    for i, row in enumerate(products):
        for p in range(len(totals)):
            totals[p] += splits[i, p] * row[p]


@njit(fastmath=REORDER_SUMS)
def _first_sample_sums(splits: Splits, values: Doubles) -> Doubles:
    """Return a' values, for each split a."""
    totals = np.zeros(splits.shape[1])
    for i, value in enumerate(values):
        for p in range(len(totals)):
            totals[p] += splits[i, p] * value
    return totals


@njit
def _center_upper_triangle(block: Doubles, top: int, left: int, offsets: Doubles) -> None:
    """Centre the block of K that starts at [top, left], and zero it on and below K's diagonal."""
    for r, row in enumerate(block):
        row_offset = offsets[top + r]
        column_offsets = offsets[left:]
        for c in range(len(row)):
            is_above = left + c > top + r
            row[c] = row[c] - row_offset - column_offsets[c] if is_above else 0.0


@jitable
def _outcome(
    forms: Doubles, splits: Splits, m: int, diagonal: Doubles, scale: float
) -> PermutationTest:
    """Finish the test, from a' W a for each split and the centred diagonal d.

    m is the size of the first sample, and `scale` is the largest k(x, x) before centring.
    """
    rest = len(splits) - m
    first_pairs = m * (m - 1)
    second_pairs = rest * (rest - 1)
    first_diagonal = _first_sample_sums(splits, diagonal)
    between = -first_diagonal - forms
    within_second = first_diagonal - diagonal.sum() - between
    statistics = forms / first_pairs + within_second / second_pairs - 2 * between / (m * rest)
    return compare_with_null(statistics, ROUNDING * scale)


@jitable(cache=True)
def _exact_test(K: GramOperator, splits: Splits, m: int, control: Control) -> PermutationTest:
    """Test with the exact kernel, by one pass over the blocks of K's upper triangle."""
    n, count = splits.shape
    offsets = centering_offsets(K)
    # BLAS has the threads before and after each block is filled, and our own would compete.
    unthreaded = with_threads(K, False)
    half_forms = np.zeros(count)
    for top in range(0, n, _BLOCK):
        rows = np.arange(top, min(top + _BLOCK, n))
        products = np.zeros((len(rows), count))  # These rows of W's triangle, times each split.
        for left in range(top, n, _BLOCK):
            columns = np.arange(left, min(left + _BLOCK, n))
            block = np.empty((len(rows), len(columns)))
            unthreaded.fill_block(rows, columns, block)
            _center_upper_triangle(block, top, left, offsets)
            lapack.add_product(products, block, splits[left : left + _BLOCK].astype(np.float64))
        _add_column_dots(splits[top:], products, half_forms)
        share_left = (1 - top / n) ** 2  # Of the triangle.
        control.show_stage("permuting", top, 1 - share_left)
    diagonal = K.diagonal()
    return _outcome(2 * half_forms, splits, m, diagonal - 2 * offsets, np.abs(diagonal).max())


@jitable(cache=True)
def _low_rank_test(F: Doubles, splits: Splits, m: int, scale: float) -> PermutationTest:
    """Test with centred features. `scale` is the largest k(x, x) of the exact kernel."""
    sums = np.zeros((F.shape[1], splits.shape[1]))  # It becomes -F' a, whose sign does not matter.
    for top in range(0, len(F), _BLOCK):
        features = F[top : top + _BLOCK]
        indicators = splits[top : top + _BLOCK].astype(np.float64)
        lapack.subtract_product(sums, features, indicators, a_transposed=True, b_transposed=False)
    diagonal = (F**2).sum(axis=1)
    forms = (sums**2).sum(axis=0) - _first_sample_sums(splits, diagonal)
    return _outcome(forms, splits, m, diagonal, scale)


@jitable
def _test(
    K: GramOperator, m: int, permutations: int, rank: int | None, control: Control
) -> PermutationTest:
    """Test whether the first m of K's rows come from the same distribution as the rest."""
    # The pivots take the seed itself, and must be independent of the splits.
    splits = _draw_splits(K.size, m, permutations, control.seed + 1)
    if rank is None:
        return _exact_test(K, splits, m, control)
    features = centered_features(K, rank, control.seed, control.parallel)
    return _low_rank_test(features, splits, m, np.abs(K.diagonal()).max())


@jitable
def solve_mmd(
    X: Any,
    n_first: int,
    kernel: Kernel | Precomputed,
    permutations: int = 999,
    rank: int | None = None,
    seed: int = 0,
    parallel: bool = True,
) -> PermutationTest:
    """Run the MMD two-sample test, from Python or from compiled code. It does not warn.

    Args:
        X: The rows of the first sample, followed by those of the second: an array with 2
            dimensions, or `sparse_rows`. With `Precomputed()`, their Gram matrix.
        n_first: The number of rows in the first sample. Each sample needs at least 2.
        kernel: Any kernel, or `Precomputed()`.
        permutations: How many random permutations to compare with. The least possible p-value is
            1 / (1 + permutations).
        rank: If given, replace the kernel by an approximation of this rank.
        seed: For the permutations and the approximation.
        parallel: Whether to use Numba's threads.

    Returns:
        A `PermutationTest`. A small `p_value` is evidence that the distributions differ.
    """
    rows = as_rows(X, "X")
    m = check_integer(n_first, "n_first", 2)
    if m > rows.count - 2:
        raise InputError("n_first is {}, which leaves X fewer than 2 other rows", m)
    control = new_control(seed=check_integer(seed, "seed", 0), parallel=parallel)
    K = pairwise.as_gram(kernel, rows, control.parallel)
    return _test(K, m, permutations, rank, control)


def _pooled(X: Rows, Y: Rows) -> Rows:
    """Return the rows of X followed by those of Y, in float64. They are sparse if either is."""
    return as_rows(joined([X.matrix(), Y.matrix()]).astype(np.float64), "X")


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
    """Test whether the rows of X and of Y come from one distribution, by maximum mean discrepancy.

    The rows must be independent draws, so the test is not valid for a time series. It warns if
    rounding error outweighs the statistic.

    Args:
        X: The first sample, of at least 2 rows: dense, sparse or a frame. A vector is one column.
        Y: The second sample, of at least 2 rows, with the same columns.
        kernel: Any kernel. By default, RBF with the median rule on both samples together.
        permutations: How many random permutations to compare with. The least possible p-value is
            1 / (1 + permutations).
        rank: If given, replace the kernel by an approximation of this rank. Too low a rank costs
            power, but adds no false positives.
        seed: For the permutations, the approximation and the median rule.
        parallel: Whether to use Numba's threads.
        progress: Whether to draw a progress bar. By default, at a terminal once two seconds have
            passed.

    Returns:
        A `PermutationTest`, whose `statistic` is the unbiased estimate of the squared discrepancy,
        and may be negative. A small `p_value` is evidence that the distributions differ.
    """
    x_rows = as_sample(X, "X")
    y_rows = as_sample(matched_to(X, Y), "Y")
    pairwise.check_widths(x_rows, y_rows)
    for name, rows in ("X", x_rows), ("Y", y_rows):
        if rows.count < 2:
            raise InputError(f"{name} needs at least 2 rows, and has {rows.count}")
    seed = check_integer(seed, "seed", 0)
    pooled, _ = pairwise.rows_about_mean(kernel, _pooled(x_rows, y_rows))
    kernel = kernel_or_default(kernel, "kernel", pooled, seed)
    # If the kernel refuses a row of Y, let the error name Y. Later it would blame X.
    pairwise.diagonal(pairwise.compile_kernel(kernel, y_rows, np.float64), y_rows, "Y")
    with Monitor(progress) as monitor:
        control = new_control(seed=seed, parallel=parallel, monitor=monitor)
        K = pairwise.as_gram(kernel, pooled, control.parallel)
        result = _test(K, x_rows.count, permutations, rank, control)
    warn_if_powerless(result, pooled)
    return result
