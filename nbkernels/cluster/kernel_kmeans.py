"""Kernel k-means: k-means in a kernel's feature space (Dhillon, Guan and Kulis, 2004).

Minimise the inertia, sum_i |phi(x_i) - m_c(i)|^2, where m_c is the mean of phi over cluster c.

The means are never formed. With s_c = K times the indicator of cluster c, and n_c its size,

    |phi(x_i) - m_c|^2 = K[i, i] - 2 s_c[i] / n_c + |m_c|^2,
    |m_c|^2 = (the sum of s_c over the cluster's rows) / n_c^2.

Start: run plain k-means `n_init` times on low-rank features from randomly pivoted Cholesky, and
keep the best partition.

Step: Lloyd's iteration (`_lloyd.py`) with the exact kernel. A row that moves takes its column of K
from one s_c to another.

Stop: when no row moves, or a step lowers the inertia by at most the share tol.

The linear kernel needs none of this, and runs plain k-means on the rows.

Cost: n^2 kernel values once, then 2 n for each row that moves. Memory for (k + 400) n numbers.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nbkernels import kernels, pairwise, prediction
from nbkernels._compile import (
    PYTHON_ONLY,
    REORDER_SUMS,
    IndefiniteError,
    borrowed,
    by_type,
    jitable,
    keep_alive,
    njit,
    writable,
)
from nbkernels._inputs import (
    DenseRows,
    Doubles,
    Fitted,
    Integers,
    Rows,
    add_row,
    as_rows,
    by_name,
    check_integer,
    check_nonnegative,
    compact_if_wide,
    compacted,
    fits_table,
    is_sparse,
    is_wide,
    no_class,
    on_all_columns,
    on_any_backend,
    require_memory,
    unchecked_shape,
)
from nbkernels._iteration import (
    Control,
    Monitor,
    Report,
    failed_report,
    new_control,
    warn_unless_converged,
)
from nbkernels.cluster._lloyd import Space, kmeans, lloyd, record_members
from nbkernels.cluster._n_clusters import check_n_clusters
from nbkernels.linalg import rpcholesky
from nbkernels.linalg.matrix import KERNEL_MATRIX
from nbkernels.linalg.operator import GramOperator
from nbkernels.prediction.linear_map import linear_map, on_true_columns
from nbkernels.prediction.predictor import Predictor, class_of_point, refuse_nan_scores

if TYPE_CHECKING:
    from nbkernels.kernels.base import Kernel, Precomputed

# The least rank of the features. More would rank the restarts more truly, but slow each of them.
_LEAST_RANK = 96
_RESTART_TOL = 1e-4  # Restarts need no finer tolerance, since exact steps follow the best of them.
_ROUNDING = 1e-13  # The error of a squared distance, as a share of the largest k(x, x).
_ADVICE = "Lower n_clusters."


@njit
def _add_to_sum(space: Space, cluster: int, change: Doubles) -> None:
    """Add `change` to this cluster's row of `space.sums`."""
    sums = writable(space.sums)[cluster]
    for i in range(len(change)):
        sums[i] += change[i]


@njit(fastmath=REORDER_SUMS)
def _squared_norms(sums: Doubles, members: Integers) -> Doubles:
    """Return |m_c|^2 for each cluster c, where `sums[c]` is s_c."""
    totals = np.zeros(len(sums))
    sizes = np.zeros(len(sums))
    for i, cluster in enumerate(members):
        totals[cluster] += sums[cluster, i]
        sizes[cluster] += 1
    return totals / (sizes * sizes)


@njit
def _nearest_means(
    sums: Doubles, sizes: Doubles, norms: Doubles, diagonal: Doubles
) -> tuple[Doubles, Integers]:
    """Return each row's least |phi(x_i) - m_c|^2, and the cluster c that has it."""
    least = np.full(len(diagonal), math.inf)
    labels = np.zeros(len(diagonal), np.int64)
    for cluster, row in enumerate(sums):
        norm = norms[cluster]
        factor = 2 / sizes[cluster]
        for i in range(len(row)):
            distance = norm - factor * row[i]  # Less K[i, i], which all clusters share.
            is_nearer = distance < least[i]  # Two selections vectorise, where a branch would not.
            labels[i] = cluster if is_nearer else labels[i]
            least[i] = distance if is_nearer else least[i]
    return np.maximum(least + diagonal, 0.0), labels


@dataclass(frozen=True, eq=False)
class _FeatureSpace(Space):
    """A kernel's feature space, known only by its Gram matrix K. `sums[c]` is s_c."""

    sums: Doubles
    members: Integers
    noise: float
    K: GramOperator

    def nearest_means(self, members: Integers) -> tuple[Doubles, Integers]:
        moved = np.flatnonzero(members != self.members)
        targets = members[moved]
        sources = self.members[moved]
        for cluster in range(len(self.sums)):
            own_moves = np.flatnonzero((targets == cluster) | (sources == cluster))
            if len(own_moves):
                signs = np.where(targets[own_moves] == cluster, 1.0, -1.0)
                change = self.K.multiply_columns(moved[own_moves], signs, exact=True)
                _add_to_sum(self, cluster, change)
        sizes = record_members(self, members)
        norms = _squared_norms(self.sums, members)
        return _nearest_means(self.sums, sizes, norms, self.K.diagonal())


class Clusters(NamedTuple):
    """What `solve_kernel_kmeans` returns.

    Attributes:
        labels: For each row, the cluster whose mean is nearest.
        inertia: The sum of the squared distances from the rows to their nearest means.
        members: For each row, the cluster whose mean it is part of. That is its label, unless the
            solver stopped while rows were still moving.
        norms: The squared norm of each mean, in the kernel's feature space.
        report: How the solver ended.
    """

    labels: Integers
    inertia: float
    members: Integers
    norms: Doubles
    report: Report


@jitable
def _low_rank_features(K: GramOperator, most: int, seed: int) -> DenseRows:
    """Return rows of at most so many columns, whose inner products approximate K."""
    work = rpcholesky.begin_factor(K, most, seed, np.float64)
    rank = rpcholesky.complete(K, work)
    if rpcholesky.shows_indefinite(work):
        raise IndefiniteError(KERNEL_MATRIX)
    # A matrix of zeros has no pivots, but rows must have a column.
    features = work.rows[:rank].T.copy() if rank > 0 else np.zeros((K.size, 1))
    return DenseRows(features, K.size, features.shape[1])


@jitable(cache=True)
def kernel_kmeans(K: GramOperator, k: int, n_init: int, control: Control) -> Clusters:
    """Find k clusters, from the Gram matrix of the rows."""
    n = K.size
    rank = min(n, max(_LEAST_RANK, 2 * k))
    require_memory(8.0 * n * (k + 2 * rank), "Kernel k-means", _ADVICE)
    rough = control.until(max(control.tol, _RESTART_TOL), control.max_iter)
    start = kmeans(_low_rank_features(K, rank, control.seed), k, n_init, rough)

    noise = _ROUNDING * np.abs(K.diagonal()).max()
    space = _FeatureSpace(np.zeros((k, n)), np.full(n, -1), noise, K)
    end = lloyd(space, start.members, control)
    norms = _squared_norms(space.sums, end.members)
    return Clusters(end.labels, end.inertia, end.members, norms, end.report)


@njit
def _cluster_means(X: Rows, members: Integers, k: int) -> Doubles:
    """Return the mean of each cluster's rows, as a dense k x d array."""
    rows = borrowed(X)
    sums = np.zeros((k, X.width))
    sizes = np.zeros((k, 1))
    for i, cluster in enumerate(members):
        add_row(rows, i, 1.0, sums[cluster])
        sizes[cluster, 0] += 1
    return sums / sizes


def _on_gram(kernel: Any, X: Rows, k: int, n_init: int, control: Control) -> Clusters:
    return kernel_kmeans(pairwise.as_gram(kernel, X, control.parallel), k, n_init, control)


def _on_plain_rows(kernel: Any, X: Rows, k: int, n_init: int, control: Control) -> Clusters:
    rows = compact_if_wide(X)
    require_memory(40.0 * k * rows.width, "The means", _ADVICE)
    end = kmeans(rows, k, n_init, control)
    norms = (_cluster_means(rows, end.members, k) ** 2).sum(axis=1)
    return Clusters(end.labels, end.inertia, end.members, norms, end.report)


@by_type
def _solve(kernel: Any, X: Any, k: Any, n_init: Any, control: Any) -> Callable[..., Clusters]:
    """Cluster checked rows. For the linear kernel, they are their own features."""
    return _on_plain_rows if pairwise.is_linear(kernel) else _on_gram


@jitable
def _checked_control(
    tol: float, max_iter: int, seed: int, parallel: bool, monitor: Monitor | None
) -> Control:
    """Make a `Control` from a user's arguments. The iteration is finite, so `tol` may be 0."""
    return new_control(
        tol=check_nonnegative(tol, "tol"),
        max_iter=check_integer(max_iter, "max_iter", 1),
        seed=check_integer(seed, "seed", 0),
        parallel=parallel,
        monitor=monitor,
    )


def _failed(reason: str, X: Any, n_clusters: int) -> Clusters:
    labels = np.full(unchecked_shape(X)[0], -1)
    norms = np.full(max(int(n_clusters), 0), np.nan)
    return Clusters(labels, np.nan, labels.copy(), norms, failed_report(reason))


@jitable(on_failure=_failed)
def solve_kernel_kmeans(
    X: Any,
    kernel: Kernel | Precomputed,
    n_clusters: int,
    n_init: int = 10,
    tol: float = 1e-5,
    max_iter: int = 300,
    seed: int = 0,
    parallel: bool = True,
) -> Clusters:
    """Run kernel k-means, from Python or from compiled code. It does not warn.

    Args:
        X: The rows: an array, or `sparse_rows`. With `Precomputed()`, their Gram matrix.
        kernel: Any kernel, or `Precomputed()`. `Linear()` gives plain k-means.
        n_clusters: How many clusters to find. X must have at least so many distinct rows.
        n_init: How many random starts to try. The one with the least inertia is kept.
        tol: Stop when an iteration lowers the inertia by at most this share of it. With 0, stop
            when no row changes cluster.
        max_iter: The most iterations from one start.
        seed: For the random starts.
        parallel: Whether to use Numba's threads.

    Returns:
        A named tuple of each row's cluster in `labels`, the `inertia`, the `members` from which the
        means were taken, the means' squared `norms`, and a `report`. Inside `prange`, an error
        gives labels of -1 and its message in the report, instead of raising.
    """
    rows = as_rows(X, "X")
    k = check_n_clusters(n_clusters, rows.count)
    n_starts = check_integer(n_init, "n_init", 1)
    control = _checked_control(tol, max_iter, seed, parallel, monitor=None)
    return _solve(kernel, rows, k, n_starts, control)


def _is_linear(kernel: Kernel | Precomputed, width: int) -> bool:
    """Return whether the kernel is `Linear`, perhaps scaled or on some of the columns."""
    if not isinstance(kernel, kernels.Kernel):
        return False
    inner, _ = kernels.innermost(kernel, width)
    return type(inner) is kernels.Linear


def _linear_weights(kernel: Any, width: int) -> Doubles | None:
    """Return w, if the kernel is sum_j w_j x_j y_j on rows of this width; and otherwise None."""
    if not _is_linear(kernel, width):
        return None
    _, columns, scale = kernels.unwrapped(kernel, kernels.Columns.every(width))
    return scale * columns.totals(power=2)


@fits_table
def fit_kernel_kmeans(
    X: Any,
    kernel: Kernel | Precomputed,
    *,
    n_clusters: int,
    n_init: int = 10,
    tol: float = 1e-5,
    max_iter: int = 300,
    seed: int = 0,
    parallel: bool = True,
    progress: bool | None = None,
) -> KernelKMeans:
    """Cluster the rows by k-means in a kernel's feature space. It warns if the solver stops short.

    Args:
        X: The rows: dense, sparse or a frame. With `Precomputed()`, their Gram matrix.
        kernel: Any kernel, or `Precomputed()`. `Linear()` gives plain k-means.
        n_clusters: How many clusters to find. X must have at least so many distinct rows.
        n_init: How many random starts to try. They run on a low-rank approximation of the kernel,
            and the best is refined with the exact kernel.
        tol: Stop when an iteration lowers the inertia by at most this share of it. With 0, stop
            when no row changes cluster.
        max_iter: The most iterations from one start.
        seed: For the random starts.
        parallel: Whether to use Numba's threads.
        progress: Whether to draw a progress bar. By default, at a terminal once two seconds have
            passed.

    Returns:
        A `KernelKMeans`, which has each row's cluster in `labels` and can assign new rows.
    """
    rows: Any = as_rows(X, "X")
    k = check_n_clusters(n_clusters, rows.count)
    n_starts = check_integer(n_init, "n_init", 1)
    width = rows.width
    used = None
    if is_wide(rows) and _is_linear(kernel, width) and not kernels.names_columns(kernel):
        rows, used = compacted(rows)  # The means are 0 in every empty column.
    weights = _linear_weights(kernel, rows.width)
    if weights is None:
        kernels.check_linear_term(kernel, rows)

    with Monitor(progress) as monitor:
        control = _checked_control(tol, max_iter, seed, parallel, monitor)
        if weights is None or pairwise.is_linear(kernel):
            fit = _solve(kernel, rows, k, n_starts, control)
        else:  # A linear kernel with weights is the plain one on scaled columns.
            scaled = as_rows(rows.matrix() * np.sqrt(weights), "X")
            fit = _solve(kernels.Linear(), scaled, k, n_starts, control)
    warn_unless_converged(fit.report, control.tol, has_lam=False)

    centers: Any
    members = fit.members
    if weights is not None:  # The means are points like those of X, so they can replace the rows.
        centers = _cluster_means(rows, members, k)
        members = np.arange(k)
    elif isinstance(kernel, kernels.Precomputed):
        centers = None
    else:  # In float64, as the fit was, so that a fitted row's prediction is its label.
        centers = rows.matrix().astype(np.float64)
    model = KernelKMeans(
        kernel=copy.deepcopy(kernel),
        centers=centers,
        labels=fit.labels,
        inertia=float(fit.inertia),
        members=members,
        norms=fit.norms,
        report=fit.report,
    )
    if used is None:
        return model._with_derived_fields()
    return on_true_columns(model, used, width, centers=on_all_columns(centers, used, width, axis=1))


@dataclass(frozen=True, eq=False)
class KernelKMeans(Fitted):
    """The clusters that `fit_kernel_kmeans` found.

    The mean of cluster c is the average, in the kernel's feature space, of those `centers` whose
    entry in `members` is c.

    Attributes:
        kernel: The kernel of the fit.
        centers: With a linear kernel, the cluster means, as rows. With another kernel, the fitted
            rows. With `Precomputed()`, None. Compiled code cannot read it.
        labels: The cluster of each fitted row.
        inertia: The sum of the squared distances from the fitted rows to their nearest means.
        members: The cluster of each of the `centers`; with `Precomputed()`, of each fitted row.
        norms: The squared norm of each mean, in the kernel's feature space.
        report: How the solver ended.
    """

    kernel: Kernel | Precomputed
    centers: Any = field(metadata=PYTHON_ONLY, repr=False)
    labels: Integers = field(repr=False)
    inertia: float
    members: Integers = field(repr=False)
    norms: Doubles = field(repr=False)
    report: Report

    _derived = ("_predictor",)

    @cached_property
    def _predictor(self) -> Predictor:
        """Scores a row by 2 phi(x) . m_c - |m_c|^2, which is highest for the nearest mean."""
        n = len(self.members)
        k = len(self.norms)
        has_dense_means = n == k and self.centers is not None and not is_sparse(self.centers)
        weights = _linear_weights(self.kernel, self.centers.shape[1]) if has_dense_means else None
        if weights is not None:
            # Measuring from the middle of the means changes all of a row's scores alike, and keeps
            # the digits that an offset in the data would cost.
            middle = self.centers.mean(axis=0)
            means = self.centers[np.argsort(self.members)] - middle
            weighted_means = weights * means
            intercepts = -(weighted_means * (means + 2 * middle)).sum(axis=1)
            return linear_map(2 * weighted_means.T, intercepts)

        require_memory(16.0 * n * k, "The model", _ADVICE)
        sizes = np.bincount(self.members)
        coef = np.zeros((n, k))
        coef[np.arange(n), self.members] = 2 / sizes[self.members]
        if isinstance(self.kernel, kernels.Precomputed):
            return linear_map(coef, -self.norms)
        return prediction.kernel_expansion(self.kernel, self.centers, coef, -self.norms)

    @by_name
    @on_any_backend
    def predict(self, X: Any, *, parallel: bool = True) -> Integers:
        """Find the cluster of each row.

        Args:
            X: The rows: dense, sparse or a frame. With `Precomputed()`, their kernel values against
                the fitted rows.
            parallel: Whether to use Numba's threads.
            device: "cpu" or "cuda". An X that is on a GPU implies "cuda".

        Returns:
            For each row, the index of the cluster whose mean is nearest.
        """
        scores = self._predictor.evaluate(as_rows(X, "X"), parallel)
        refuse_nan_scores(scores)
        return scores.argmax(axis=0)

    @by_name
    @jitable(on_failure=no_class)
    def predict_one(self, x: Any) -> int:
        """Find the cluster of one point, on one thread. In compiled code it allocates nothing.

        Args:
            x: The point, as a vector of the d columns that a row of X has.

        Returns:
            The index of the cluster whose mean is nearest to x. Inside `prange`, an error gives -1
            instead of raising.
        """
        model = borrowed(self)
        # A single cluster has a single score, which `class_of_point` reads as a choice of two.
        cluster = min(class_of_point(model._predictor, x), len(model.norms) - 1)
        keep_alive(self)
        return cluster
