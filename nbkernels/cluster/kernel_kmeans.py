"""Kernel k-means: clusters whose rows are near their means, in a kernel's own space.

Minimise the inertia, sum_i |phi(x_i) - m_c(i)|^2, where m_c is the mean of phi over cluster c. The
restarts run on low-rank features from randomly pivoted Cholesky. Lloyd's iteration finishes the
best of them with the exact kernel. The linear kernel needs neither: that is plain k-means.

Cost: n^2 kernel values once, then 2 n for each row that moves; memory for (k + 400) n numbers.

Stopping: no row moves, or an iteration gains at most `tol` of the inertia.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from nbkernels._compile.fallbacks import on_failure
from nbkernels._compile.faults import IndefiniteError, InputError
from nbkernels._compile.options import by_type, jitable, shared
from nbkernels._compile.pointers import keep_alive
from nbkernels._compile.record_layout import borrowed
from nbkernels._compile.records import PYTHON_ONLY, is_a
from nbkernels._inputs.arrays import Doubles, Floats, Integers
from nbkernels._inputs.fitted import Fitted, by_name, fits_table
from nbkernels._inputs.memory import require_memory
from nbkernels._inputs.parameters import nonnegative, whole
from nbkernels._inputs.points import no_class
from nbkernels._inputs.remote import row_by_row
from nbkernels._inputs.rows import (
    DenseRows,
    Rows,
    as_rows,
    dense_values,
    is_sparse,
    unchecked_shape,
)
from nbkernels.cluster._lloyd import (
    Implicit,
    best_partition,
    cluster_means,
    lloyd,
    squared_means,
)
from nbkernels.features._columns import Columns, unwrapped
from nbkernels.features._resolution import refuse_swamping
from nbkernels.kernels.base import Kernel, Precomputed
from nbkernels.kernels.linear import Linear
from nbkernels.linalg import rpcholesky
from nbkernels.linalg.interface import Operator
from nbkernels.linalg.report import Monitor, Report, failed_report, warn_unless_converged
from nbkernels.linalg.structured import Limits
from nbkernels.linalg.wrappers import KERNEL_MATRIX
from nbkernels.operators.expansion import expansion
from nbkernels.operators.linear_map import linear_map
from nbkernels.operators.metric import is_linear
from nbkernels.operators.operator import gram_operator
from nbkernels.operators.predictor import (
    Predictor,
    class_of_point,
    refuse_nan_scores,
)

_LEAST_RANK = 96
_ROUGH_TOL = 1e-4
_ADVICE = "Lower n_clusters."


class Clusters(NamedTuple):
    """The means are those of `members`, with these squared `norms`. `labels` has the nearest."""

    labels: Integers
    inertia: float
    members: Integers
    norms: Doubles
    report: Report


@jitable
def _features(K: Operator, most: int, seed: int, parallel: bool) -> DenseRows:
    work = rpcholesky.begin(K, most, seed, np.float64)
    rank = rpcholesky.complete(K, work, parallel)
    if rpcholesky.is_indefinite(work):
        raise IndefiniteError(KERNEL_MATRIX)
    values = work.rows[:rank].T.copy() if rank else np.zeros((K.size, 1))
    return DenseRows(values, K.size, values.shape[1])


@shared
def _implicit(K: Operator, k: int, n_init: int, seed: int, limits: Limits) -> Clusters:
    rank = min(K.size, max(_LEAST_RANK, 2 * k))
    require_memory(8.0 * K.size * (k + 2 * rank), "Kernel k-means", _ADVICE)
    rough = Limits(max(limits.tol, _ROUGH_TOL), limits.max_iter, limits.monitor, limits.parallel)
    start = best_partition(_features(K, rank, seed, limits.parallel), k, n_init, seed, rough)
    noise = 1e-13 * np.abs(K.op_diagonal()).max()
    space = Implicit(np.zeros((k, K.size)), np.full(K.size, -1), noise, K)
    end = lloyd(space, start.members, limits)
    norms = squared_means(space.sums, end.members)
    return Clusters(end.labels, end.inertia, end.members, norms, end.report)


def _by_kernel(kernel: Kernel, X: Rows, k: int, n_init: int, seed: int, limits: Limits) -> Clusters:
    return _implicit(gram_operator(kernel, X, parallel=limits.parallel), k, n_init, seed, limits)


def _by_matrix(kernel: Any, X: Rows, k: int, n_init: int, seed: int, limits: Limits) -> Clusters:
    return _implicit(gram_operator(kernel, dense_values(X)), k, n_init, seed, limits)


def _plainly(kernel: Kernel, X: Rows, k: int, n_init: int, seed: int, limits: Limits) -> Clusters:
    require_memory(40.0 * k * X.width, "The means", _ADVICE)
    end = best_partition(X, k, n_init, seed, limits)
    norms = (cluster_means(X, end.members, k) ** 2).sum(axis=1)
    return Clusters(end.labels, end.inertia, end.members, norms, end.report)


@by_type
def _solve(kernel: Any, X: Any, *_: Any) -> Callable[..., Clusters]:
    if is_a(kernel, Precomputed):
        return _by_matrix
    return _plainly if is_linear(kernel) else _by_kernel


@jitable
def cluster_count(n_clusters: int, n_rows: int) -> int:
    """`n_clusters`, checked."""
    k = whole(n_clusters, "n_clusters", 1)
    if k > n_rows:
        raise InputError("n_clusters is {}, and X has only {} rows", k, n_rows)
    return k


def _failed(reason: str, X: Any, n_clusters: int) -> Clusters:
    labels = np.full(unchecked_shape(X)[0], -1)
    norms = np.full(max(int(n_clusters), 0), np.nan)
    return Clusters(labels, np.nan, labels.copy(), norms, failed_report(reason))


@jitable
@on_failure(_failed)
def solve_kernel_kmeans(
    X: Any,
    kernel: Kernel | Precomputed,
    n_clusters: int,
    n_init: int = 10,
    tol: float = 1e-5,
    max_iter: int = 300,
    seed: int = 0,
    parallel: bool = True,
    _monitor: Monitor | None = None,
) -> Clusters:
    """The core."""
    rows, runs = as_rows(X, "X"), whole(n_init, "n_init", 1)
    k, start = cluster_count(n_clusters, rows.count), whole(seed, "seed", 0)
    limits = Limits(nonnegative(tol, "tol"), whole(max_iter, "max_iter", 1), _monitor, parallel)
    return _solve(kernel, rows, k, runs, start, limits)


def _column_weights(kernel: Any, matrix: Any) -> Doubles | None:
    """w, if the kernel is sum_k w_k x_k y_k on rows like those of the matrix."""
    if not isinstance(kernel, Kernel):
        return None
    inner, columns, scale = unwrapped(kernel, Columns.every(matrix.shape[1]))
    return scale * columns.totals(2) if type(inner) is Linear else None


@dataclass(frozen=True, eq=False)
class KernelKMeans(Fitted):
    """`labels` has each fitted row's cluster. With `Linear()`, `centers` has the means.

    In general mean c is that of the `centers` where `members` is c, and has the squared norm
    `norms[c]`.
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
        """Its scores fall as the distances to the means grow."""
        n, k = len(self.members), len(self.norms)
        weights = _column_weights(self.kernel, self.centers) if n == k else None
        if weights is not None and not is_sparse(self.centers):
            middle = self.centers.mean(axis=0)  # Or an offset in the data would cost digits.
            steps = self.centers[np.argsort(self.members)] - middle
            slopes = weights * steps
            return linear_map(2 * slopes.T, -(slopes * (steps + 2 * middle)).sum(axis=1))
        require_memory(16.0 * n * k, "The model", _ADVICE)
        coef = np.zeros((n, k))
        coef[np.arange(n), self.members] = 2 / np.bincount(self.members)[self.members]
        return expansion(self.kernel, self.centers, coef, -self.norms)

    @by_name
    @row_by_row
    def predict(self, X: Any, *, parallel: bool = True) -> Integers:
        """The cluster whose mean is nearest to each row of X."""
        scores = self._predictor.evaluate(as_rows(X, "X"), parallel)
        refuse_nan_scores(scores)
        return scores.argmax(axis=0)

    @by_name
    def predict_one(self, x: Any) -> int:
        """That of one point, on one thread. Compiled, it allocates nothing."""
        return self._chosen(self._predictor.as_point(x))

    @on_failure(no_class)
    def _compiled_predict_one(self, x: Floats) -> int:
        cluster = borrowed(self)._chosen(x)
        keep_alive(self)
        return cluster

    def _chosen(self, x: Floats) -> int:
        return min(class_of_point(self._predictor, x), len(self.norms) - 1)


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
    """Cluster the rows, from the best of `n_init` starts. With `Linear()` this is plain k-means."""
    rows = as_rows(X, "X")
    weights = _column_weights(kernel, rows.matrix())
    if weights is None:
        refuse_swamping(kernel, rows)
    with Monitor(progress, None, None) as monitor:
        settings = n_init, tol, max_iter, seed, bool(parallel), monitor
        if weights is None or is_linear(kernel):
            fit = solve_kernel_kmeans(rows, kernel, n_clusters, *settings)
        else:
            scaled = rows.matrix() * np.sqrt(weights)
            fit = solve_kernel_kmeans(scaled, Linear(), n_clusters, *settings)
    warn_unless_converged(fit.report, tol, has_lam=False)
    members, k = fit.members, len(fit.norms)
    centers: Any
    if weights is not None:
        centers, members = cluster_means(rows, members, k), np.arange(k)
    else:  # In float64, so that a row's prediction is its label.
        centers = None if isinstance(kernel, Precomputed) else rows.matrix().astype(np.float64)
    parts = fit.labels, float(fit.inertia), members, fit.norms, fit.report
    return KernelKMeans(copy.deepcopy(kernel), centers, *parts)._packed()
