"""Nystrom features, for any kernel (Williams and Seeger, 2001).

Choose m centres, and factor their Gram matrix as L L' by Cholesky's method. The features are

    z(x) = inv(L) k(centres, x).

Then z(x) . z(y) is the kernel projected onto the span of the centres, and is exact if x or y is one
of them. The diagonal of the Gram matrix is raised by a little more than its rounding error, so that
repeated centres do no harm.

The centres are a uniform sample of the rows, or a rule picks those that the earlier centres explain
worst. A rule chooses from a random pool of rows, so that its cost does not grow with n. The pivoted
Cholesky factorisations behind two of the rules are in `linalg/`.

Cost: m^3 / 3 operations to fit; m kernel values and m^2 operations for each row.
"""

from __future__ import annotations

import copy
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, cast

import numpy as np

from nbkernels._compile import (
    PYTHON_ONLY,
    IndefiniteError,
    InputError,
    KernelInputError,
    add_in_any_order,
    address,
    entry_point,
    jitable,
    lapack,
    njit,
)
from nbkernels._inputs import (
    Doubles,
    Floats,
    Integers,
    Rows,
    as_rows,
    backend_for,
    budget_bytes,
    check_integer,
    fetch,
    fits_table,
    require_budget,
    require_memory,
)
from nbkernels._iteration import RUNNING, new_stream, uniforms
from nbkernels.features.base import KernelMap, encode_rows, failed_map, sampled_rows
from nbkernels.features.encoder import MOST_ROW_GROUPS, ROW_GROUP, STRIP_ENTRIES, Encoder
from nbkernels.kernels.base import Kernel, as_kernel
from nbkernels.kernels.resolution import check_linear_term
from nbkernels.linalg import cholesky, rpcholesky
from nbkernels.linalg.greedy_cholesky import extend_greedily
from nbkernels.linalg.operator import GramOperator
from nbkernels.pairwise import gram
from nbkernels.pairwise.float_range import may_leave_range
from nbkernels.pairwise.operator import gram_operator
from nbkernels.pairwise.tiled import TiledGram, compile_kernel, tile_columns
from nbkernels.prediction.expansion import kernel_expansion
from nbkernels.prediction.linear_map import LinearMap
from nbkernels.prediction.one_point import kernel_values, point_scratch, prepare_point
from nbkernels.prediction.predictor import Predictor

# The share of each diagonal entry that is added to it. It grows tenfold while the factorisation
# fails. A matrix that needs the limit is indefinite by more than rounding can explain.
FIRST_JITTER = 1e-13
JITTER_LIMIT = 1e-3
CENTERS_MATRIX = "the kernel matrix of the centers"

# The most that inv(L) may amplify the variance of a kernel value's error, for float32 to serve. A
# feature is then good to about 1e-4 of the row's length.
_MOST_AMPLIFICATION = 1e6

# A larger pool offers better centres, and a rule's time grows with pool rows x centres.
_LEAST_POOL_FACTOR = 4  # Rows for each centre, so that a rule always has a choice.
_MOST_POOL_ROWS = 1 << 17
_CHOLESKY_POOL_ENTRIES = 1 << 24  # Rows x centres for the rules that store and update a factor.
_FARTHEST_POOL_ENTRIES = 1 << 27  # "farthest" needs only a kernel value for each.

# The rows in a strip.
_LEAST_DENSE_STRIP = 24
_LEAST_SPARSE_STRIP = 384  # Sparse centres are unpacked again for each strip, which takes long.
_SPARSE_TILE_HEIGHT = 1000  # Only sparse tiles ask for at least this many rows.
_SOLVE_STRIP = 1020  # Whole groups of rows, and enough of them for BLAS's triangular solve.


# Choosing the centres. Each rule returns the numbers of at most `count` rows of the Gram matrix K.


def _random_pivots(K: GramOperator, count: int, seed: int, parallel: bool) -> Integers:
    """Draw each row in proportion to the part of k(x, x) that earlier ones leave unexplained."""
    return rpcholesky.pivoted_cholesky(K, count, seed=seed, parallel=parallel).pivots


def _greedy_pivots(K: GramOperator, count: int, seed: int, parallel: bool) -> Integers:
    """Take each time the row of which the earlier ones leave most unexplained."""
    factorization = rpcholesky.begin_factor(K, count, seed, np.float64)
    rank = 0
    while True:
        new_rank = extend_greedily(K, factorization, rank)
        if new_rank == rank:
            return factorization.pivots[:rank]
        rank = new_rank


def _farthest_points(K: GramOperator, count: int, seed: int, parallel: bool) -> Integers:
    """Take each time the row farthest from all of the earlier ones, in the kernel's distance."""
    diagonal = K.diagonal()
    row = np.empty((1, K.size))
    chosen = [int(np.random.default_rng(seed).integers(K.size))]
    to_nearest = np.full(K.size, np.inf)  # Each row's squared distance to its nearest centre.
    while len(chosen) < count:
        K.fill_rows(np.array(chosen[-1:]), row)
        to_latest = diagonal + diagonal[chosen[-1]] - 2 * row[0]
        np.minimum(to_nearest, to_latest, out=to_nearest)
        to_nearest[chosen[-1]] = 0.0  # Rounding must not let it be chosen again.
        if not to_nearest.max() > 0:
            break
        chosen.append(int(to_nearest.argmax()))
    return np.array(chosen)


_RULES = {"cholesky": _random_pivots, "greedy": _greedy_pivots, "farthest": _farthest_points}


def _pool_size(X: Rows, count: int, rule: str, memory_budget: float | None) -> int:
    """Return the number of rows from which a rule chooses `count`, or refuse if they cannot fit."""
    row_bytes = 32.0 * X.entries_per_row() + 2048  # Copies of the row, and the rule's buffers.
    if rule == "farthest":
        most_entries = _FARTHEST_POOL_ENTRIES
    else:
        most_entries = _CHOLESKY_POOL_ENTRIES
        row_bytes += 16.0 * count  # The row's part of the factor, and a copy.
    budget = budget_bytes(memory_budget)
    affordable = min(most_entries // count, _MOST_POOL_ROWS, int(budget / row_bytes))
    size = min(max(affordable, _LEAST_POOL_FACTOR * count), X.count)
    require_budget(size * row_bytes, budget, "Choosing the centers")
    return size


def _copy_of_given(centers: Any, n_centers: int | None, width: int) -> Any:
    """Check a user's own matrix of centres, and return a copy in this process's memory."""
    given = as_rows(fetch(centers), "centers")
    if given.count == 0:
        raise InputError("centers has no rows")
    if n_centers not in (None, given.count):
        raise InputError(f"centers has {given.count} rows, and n_centers is {n_centers}")
    if given.width != width:
        raise InputError(f"centers has {given.width} columns and X has {width}")
    return given.matrix().copy()


def choose_centers(
    X: Rows,
    kernel: Kernel,
    n_centers: int | None,
    centers: Any,
    seed: int,
    memory_budget: float | None,
    parallel: bool,
) -> Any:
    """Return a matrix of centres: at most `n_centers` rows of X, or a copy of the user's own.

    `centers` is "uniform", the name of a rule, or that matrix. `memory_budget` limits the bytes
    that a rule's pool may take.
    """
    as_kernel(kernel, "kernel")
    if not isinstance(centers, str):
        return _copy_of_given(centers, n_centers, X.width)
    if centers != "uniform" and centers not in _RULES:
        raise InputError(
            f"centers must be a matrix, or uniform, {', '.join(_RULES)}; not {centers!r}"
        )
    if n_centers is None:
        raise InputError("n_centers is needed, unless centers is a matrix")
    count = min(check_integer(n_centers, "n_centers", least=1), X.count)
    if centers == "uniform" or count == 0:  # `sampled_rows` refuses an X without rows.
        return sampled_rows(X, count, seed)
    pool = sampled_rows(X, _pool_size(X, count, centers, memory_budget), seed)
    K = gram_operator(kernel, pool.astype(np.float64), parallel=parallel)
    chosen = _RULES[centers](K, count, seed, parallel)
    if len(chosen) == 0:  # The kernel is zero on the whole pool, so any one centre will do.
        return pool[[0]]
    return pool[chosen]


# Computing the features: first k(centres, x), and then the solve with L.


@dataclass(frozen=True, eq=False)
class KernelColumns(Encoder):
    """The values k(centres, x), with the centres packed in both precisions.

    It encodes only strips: it has `fill`, and no `encode`.
    """

    width: int
    count: int
    scratch: int
    cost: float
    centres32: TiledGram
    centres64: TiledGram

    def fill(self, X: Rows, start: int, out: Floats) -> None:
        centres = self.centres32 if out.itemsize == 4 else self.centres64
        tiles = centres.with_rows(X, start, start + len(out), "X", parallel=False)
        workspace = tiles.workspace()
        group = tiles.group()
        n_centres = self.count
        for j in range(0, n_centres, group):
            n_columns = min(group, n_centres - j)
            target = address(out) + j * out.itemsize
            tiles.select(workspace, j, n_columns)
            fault = tiles.fill(workspace, 0, len(out), j, n_columns, target, n_centres)
            if fault:
                raise KernelInputError("X", fault, False)

    def strip_height(self) -> int:
        is_sparse = self.centres64.min_task_rows() >= _SPARSE_TILE_HEIGHT
        least = _LEAST_SPARSE_STRIP if is_sparse else _LEAST_DENSE_STRIP
        n_groups = min(STRIP_ENTRIES // (ROW_GROUP * self.count), MOST_ROW_GROUPS)
        return max(ROW_GROUP * n_groups, least)


@jitable
def kernel_columns(kernel: Kernel, centers: Rows, parallel: bool) -> KernelColumns:
    """Make the encoder of k(centers, x)."""
    kernel32 = compile_kernel(kernel, centers, np.float32)
    centres32 = tile_columns(kernel32, centers, "centers", parallel)
    kernel64 = compile_kernel(kernel, centers, np.float64)
    centres64 = tile_columns(kernel64, centers, "centers", parallel)
    scratch = 0
    cost = centres32.cost()
    return KernelColumns(centers.width, centers.count, scratch, cost, centres32, centres64)


@njit
def _raise_diagonal(matrix: Doubles, jitter: float) -> None:
    """Raise each diagonal entry by a share of itself, so that one huge entry blurs no others."""
    for i in range(len(matrix)):
        size = abs(matrix[i, i])
        if size == 0:
            size = 1.0
        matrix[i, i] += jitter * size


@jitable(cache=True)
def factor_centers(columns: KernelColumns, centers: Rows, parallel: bool) -> Doubles:
    """Factor the centres' Gram matrix, with as little added to its diagonal as rounding allows.

    L is the lower triangle of the result. What lies above the diagonal is not part of it.
    """
    m = columns.count
    require_memory(16.0 * m * m, "The Gram matrix of the centers", "Lower n_centers.")
    tiles = columns.centres64.with_rows(centers, 0, m, "centers", parallel)
    matrix = np.empty((m, m))
    jitter = FIRST_JITTER
    while jitter < JITTER_LIMIT:
        gram.fill(tiles, symmetric=True, out=matrix, parallel=parallel)
        _raise_diagonal(matrix, jitter)
        is_factored = cholesky.factor(matrix, None) == RUNNING
        if is_factored and np.isfinite(matrix[-1, -1]):  # An overflow spreads to the last entry.
            return matrix
        jitter *= 10
    raise IndefiniteError(CENTERS_MATRIX, ", or overflows")


@dataclass(frozen=True, eq=False)
class NystromEncoder(Encoder):
    """The Nystrom features inv(L) k(centres, x).

    Attributes:
        columns: The encoder of k(centres, x).
        factor32: L in float32. It is empty if float32 features must be computed in float64.
        factor64: L in float64.
    """

    width: int
    count: int
    scratch: int
    cost: float
    columns: KernelColumns
    factor32: Floats
    factor64: Doubles

    def encode(self, columns: Any, values: Floats, scratch: Doubles, out: Doubles) -> None:
        """Write the features of one dense row."""
        centres = self.columns.centres64
        lower = self.factor64
        fault = prepare_point(centres, values, scratch)
        if not fault:
            fault = kernel_values(centres, scratch, out)
        if fault:
            raise KernelInputError("x", fault, False)
        for i in range(len(out)):  # Forward substitution, in place.
            known = 0.0
            for j in range(i):
                known = add_in_any_order(known, lower[i, j] * out[j])
            out[i] = (out[i] - known) / lower[i, i]

    def fill(self, X: Rows, start: int, out: Floats) -> None:
        transposed = True  # With the kernel values as rows, the features are K inv(L').
        if out.itemsize == 8 or len(self.factor32) > 0:
            self.columns.fill(X, start, out)
            if out.itemsize == 8:
                lapack.solve_from_right(out, self.factor64, transposed)
            else:
                lapack.solve_from_right(out, self.factor32, transposed)
            return
        # L would amplify float32's rounding too much, so only the result is rounded.
        accurate = np.empty(out.shape)
        self.columns.fill(X, start, accurate)
        lapack.solve_from_right(accurate, self.factor64, transposed)
        for i in range(len(out)):
            for j in range(self.count):
                out[i, j] = accurate[i, j]

    def strip_height(self) -> int:
        return _SOLVE_STRIP

    def uses_blas(self) -> bool:
        return True


@njit
def _row_lengths(lower: Doubles) -> Doubles:
    """Return the length of each row of L, which is the root of a diagonal entry of L L'."""
    lengths = np.empty(len(lower))
    for i in range(len(lower)):
        lengths[i] = np.sqrt(np.sum(lower[i, : i + 1] ** 2))
    return lengths


@jitable(cache=True)
def _float32_is_enough(columns: KernelColumns, centers: Rows, lower: Doubles) -> bool:
    """Whether float32 kernel values give accurate features.

    The rounding error of k(c, x) scales with sqrt(k(c, c)). So this solves with errors of those
    sizes and random signs, and sees how much they grow.
    """
    if may_leave_range(columns.centres32.compiled(), centers, centers):
        return False
    m = len(lower)
    signs = np.sign(uniforms(new_stream(seed=0), m) - 0.5)
    errors = (signs * _row_lengths(lower)).reshape(1, m)
    transposed = False
    cholesky.substitute(lower, errors, transposed)
    return bool(np.mean(errors**2) < _MOST_AMPLIFICATION)


@jitable
def whitened(columns: KernelColumns, centers: Rows, lower: Doubles) -> NystromEncoder:
    """Make the encoder of Nystrom features, from that of the kernel values and the factor L."""
    m = columns.count
    if lower.shape != (m, m):
        raise InputError("factor needs a row and a column for each of the centers")
    use_float32 = centers.values.itemsize == 4 and _float32_is_enough(columns, centers, lower)
    n_rows32 = m if use_float32 else 0
    lower32 = lower[:n_rows32].astype(np.float32)
    scratch = point_scratch(columns.centres64)
    cost = columns.cost + m / 2  # A row of L has m / 2 entries on average.
    return NystromEncoder(columns.width, m, scratch, cost, columns, lower32, lower)


@jitable
def nystrom_encoder(kernel: Kernel, centers: Rows, parallel: bool) -> NystromEncoder:
    """Factor the Gram matrix of these centres, and make the encoder of their Nystrom features."""
    if centers.count == 0:
        raise InputError("centers has no rows")
    columns = kernel_columns(kernel, centers, parallel)
    lower = factor_centers(columns, centers, parallel)
    return whitened(columns, centers, lower)


@jitable
def nystrom_features(X: Any, kernel: Kernel, centers: Any, parallel: bool = True) -> Floats:
    """Compute Nystrom features for given centres, in Python or in compiled code.

    Each call factors the centres' Gram matrix. The map from `fit_nystrom` keeps that factor.

    Args:
        X: An n x d matrix of rows, dense or sparse.
        kernel: Any positive semi-definite kernel.
        centers: An m x d matrix of centres.
        parallel: Whether to use several threads.

    Returns:
        The n x m matrix of features, in X's float type.
    """
    encoder = nystrom_encoder(kernel, as_rows(centers, "centers"), parallel)
    return encode_rows(encoder, X, out=None, parallel=parallel)


def _failed(X: Any, kernel: Any, n_centers: int | None) -> Any:
    return failed_map(Nystrom, X, n_centers, kernel=kernel, centers=None, factor=np.empty((0, 0)))


@entry_point(_failed)
@fits_table
def fit_nystrom(
    X: Any,
    kernel: Kernel,
    *,
    n_centers: int | None = None,
    centers: Any = "uniform",
    seed: int = 0,
    parallel: bool = True,
) -> Nystrom:
    """Choose Nystrom features whose inner products approximate a kernel.

    Args:
        X: The rows among which the centres are chosen, dense or sparse.
        kernel: Any positive semi-definite kernel.
        n_centers: The most centres, and so the most features. There are fewer if X has fewer rows,
            or if a rule other than "uniform" finds that fewer reproduce the kernel. It is needed
            unless `centers` is a matrix.
        centers: A matrix of your own centres, or the rule that chooses them.
            "uniform": distinct random rows.
            "cholesky": the pivots of randomly pivoted Cholesky.
            "greedy": the pivots of completely pivoted Cholesky, which favours outliers.
            "farthest": each the row farthest from the earlier centres, in the kernel's distance.
        seed: The seed of the rule's random choices.
        parallel: Whether to use several threads.

    Returns:
        The map. Its `transform` gives the features of any rows.
    """
    rows = backend_for(X).rows(X)
    chosen = choose_centers(
        rows, kernel, n_centers, centers, seed, memory_budget=None, parallel=parallel
    )
    points = as_rows(chosen, "centers")
    check_linear_term(kernel, points)
    columns = kernel_columns(kernel, points, parallel)
    factor = np.tril(factor_centers(columns, points, parallel))
    features = Nystrom(copy.deepcopy(kernel), points.width, points.count, chosen, factor)
    # Setting the cached encoder now ties it to the kernel that L was made from, even if a user's
    # formula changes later.
    vars(features)["_encoder"] = whitened(columns, points, factor)
    return features


@dataclass(frozen=True, eq=False)
class Nystrom(KernelMap):
    """A map to Nystrom features, as from `fit_nystrom`: z(x) = inv(factor) k(centers, x).

    Attributes:
        kernel: The kernel that the features' inner products approximate.
        width: The number of columns that the map takes.
        n_features: The number of features that it gives: one for each centre.
        centers: The centres, as the rows of a dense or sparse matrix.
        factor: The lower Cholesky factor of the centres' Gram matrix, whose diagonal was first
            raised a little.
    """

    kernel: Kernel
    width: int
    n_features: int
    centers: Any = field(metadata=PYTHON_ONLY, repr=False)
    factor: Doubles = field(repr=False)

    @cached_property
    def _encoder(self) -> Encoder:
        points = as_rows(self.centers, "centers")
        columns = kernel_columns(self.kernel, points, parallel=True)
        return whitened(columns, points, self.factor)

    def _unwhitened(self) -> tuple[Encoder, Doubles]:
        return cast(NystromEncoder, self._encoder).columns, self.factor

    def _linear_predictor(self, linear: LinearMap) -> Predictor:
        # w . inv(L) k is (inv(L') w) . k, which saves the solve's m^2 operations for each point.
        coef = linear.coef.copy()
        transposed = True
        cholesky.substitute(self.factor, coef, transposed)
        return kernel_expansion(self.kernel, self.centers, coef.T, linear.intercept)
