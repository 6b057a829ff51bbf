"""Spectral clustering (Ng, Jordan and Weiss, 2001), on the graph of `neighbors/graph.py`.

The top k eigenvectors of S give each row k coordinates, which are scaled to unit length and
clustered by k-means. A graph in exactly k pieces gives those pieces. A row with no edge at all
is left out of the clustering, and then given the label of the largest cluster.

Cost: some tens of products with the weights; memory for about 150 n numbers, or 12 k n.

Stopping: as in `top_eigenpairs`; at a finer tolerance, if eigenvalue k + 1 is that near to k.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nbkernels._compile.fallbacks import on_failure
from nbkernels._compile.faults import InputError
from nbkernels._compile.options import jit, jitable, shared
from nbkernels._compile.records import Record
from nbkernels._inputs.arrays import Doubles, Integers
from nbkernels._inputs.parameters import whole
from nbkernels._inputs.rows import DenseRows, as_rows, unchecked_shape
from nbkernels.cluster._lloyd import best_partition
from nbkernels.cluster.kernel_kmeans import cluster_count
from nbkernels.kernels.base import Kernel, Precomputed
from nbkernels.linalg.lanczos import iteration_limits, top_spectrum
from nbkernels.linalg.report import Monitor, Report, failed_report, warn_unless_converged
from nbkernels.linalg.structured import Limits
from nbkernels.neighbors.coarse import coarse_preconditioner
from nbkernels.neighbors.graph import Graph, graph_input, graph_of
from nbkernels.operators.metric import distinct_rows

_SCALE = 0.01  # Smaller eigenvalues are held to the residual of this one.
_FINE_TOL = 1e-9
_APART = 1e-10  # An eigenvalue this near to 1 is that of a piece.
_PIECES = (
    "The graph falls into more pieces than n_clusters, which is {}, and nothing says which belong "
    "together. Raise n_clusters or n_neighbors, widen the kernel, or drop the outliers."
)


@dataclass(frozen=True, eq=False)
class SpectralClusters(Record):
    """`embedding` has a unit row for each of `labels`, or zeros for a row with no edge.

    `eigenvalues` are the top ones of S.
    """

    labels: Integers = field(repr=False)
    embedding: Doubles = field(repr=False)
    eigenvalues: Doubles
    report: Report


@jit
def _unit_rows(vectors: Doubles) -> Doubles:
    out = vectors.T.copy()
    for row in out:
        row /= max(np.abs(row).max(), 1e-300)
        row /= max(np.sqrt((row**2).sum()), 1.0)
    return out


@shared
def _clusters(looped: Graph, k: int, n_init: int, seed: int, limits: Limits) -> SpectralClusters:
    graph = looped.without_loops()
    joined = np.flatnonzero(looped.loops == 0)
    if k == 1 and len(joined) == 0:
        joined = np.arange(graph.size)
    if k > 1 and len(joined) < max(k, graph.size / 2):
        template = "The graph gives no weight to {} of the {} rows of X: widen the kernel."
        raise InputError(template, graph.size - len(joined), graph.size)
    if k > 1 and len(graph.pieces) and np.count_nonzero(np.bincount(graph.pieces[joined])) > k:
        raise InputError(_PIECES, k)
    inverse = coarse_preconditioner(graph)
    found = top_spectrum(graph, inverse, k, _SCALE * limits.tol, seed, limits)
    if k > 1 and found.report.converged and found.values[-1] - found.spare < 10 * limits.tol:
        finer = Limits(min(limits.tol, _FINE_TOL), limits.max_iter, limits.monitor, limits.parallel)
        found = top_spectrum(graph, inverse, k, _SCALE * finer.tol, seed, finer)
    if k > 1 and found.spare > 1 - _APART:
        raise InputError(_PIECES, k)
    # A step of the walk multiplies each vector by its eigenvalue. It is for rows of low degree.
    values, vectors = found.values.reshape(k, 1), found.vectors * graph.scales
    vectors *= 1 - looped.loops
    walked = graph.walk(vectors, limits.parallel) / np.maximum(values, 0.5)
    embedding = _unit_rows(np.where(values > 0.5, walked, vectors))
    rows = DenseRows(embedding, graph.size, k).take(joined)
    chosen = best_partition(rows, k, n_init, seed, Limits(1e-6, 300, None, limits.parallel)).labels
    labels = np.full(graph.size, np.bincount(chosen).argmax())
    labels[joined] = chosen
    return SpectralClusters(labels, embedding, found.values, found.report)


def _failed(reason: str, X: Any, n_clusters: int) -> SpectralClusters:
    n = unchecked_shape(X)[0]
    k = max(int(n_clusters), 0)
    embedding = np.full((n, k), np.nan)
    return SpectralClusters(np.full(n, -1), embedding, np.full(k, np.nan), failed_report(reason))


@jitable
@on_failure(_failed)
def solve_spectral(
    X: Any,
    kernel: Kernel,
    n_clusters: int,
    n_neighbors: int | None = None,
    n_init: int = 10,
    tol: float = 1e-5,
    max_iter: int = 1000,
    seed: int = 0,
    parallel: bool = True,
    _monitor: Monitor | None = None,
) -> SpectralClusters:
    """The core."""
    rows, limits = as_rows(X, "X"), iteration_limits(tol, max_iter, _monitor, parallel)
    k, runs = cluster_count(n_clusters, rows.count), whole(n_init, "n_init", 1)
    graph = graph_of(kernel, rows, n_neighbors, np.zeros(rows.count, np.bool_), parallel)
    return _clusters(graph, k, runs, whole(seed, "seed", 0), limits)


def fit_spectral(
    X: Any,
    kernel: Kernel | Precomputed,
    *,
    n_clusters: int,
    n_neighbors: int | None = None,
    n_init: int = 10,
    tol: float = 1e-5,
    max_iter: int = 1000,
    seed: int = 0,
    parallel: bool = True,
    progress: bool | None = None,
) -> SpectralClusters:
    """Cut the graph of the kernel's values; or, with `n_neighbors`, that of each row's nearest."""
    formula, rows = graph_input(kernel, X, n_neighbors)
    if cluster_count(n_clusters, rows.count) > distinct_rows(rows):
        raise InputError(f"n_clusters is {n_clusters}, and X has fewer distinct rows than that")
    with Monitor(progress, None, None) as monitor:
        settings = n_neighbors, n_init, tol, max_iter, seed, parallel, monitor
        result = solve_spectral(rows, formula, n_clusters, *settings)
    warn_unless_converged(result.report, tol, has_lam=False)
    return result
