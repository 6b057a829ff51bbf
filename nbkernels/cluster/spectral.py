"""Spectral clustering (Ng, Jordan and Weiss, 2001).

The rows are the nodes of a graph with the weights W and the degrees D, which `neighbors/graph.py`
builds. S = D^-1/2 W D^-1/2 is its normalised adjacency matrix.

1. Find the top k eigenvectors of S, by preconditioned block Lanczos. They give each row k
   coordinates.
2. Scale each row's coordinates to unit length.
3. Cluster those by k-means.

S has an eigenvalue of 1 for each connected component, so a graph with k components gives exactly
those, and one with more is refused. A row with no edge is left out of the clustering, and is then
given the label of the largest cluster.

Stop: as `top_eigenpairs` does. If eigenvalue k + 1 is too near to eigenvalue k for tol to tell them
apart, the vectors are found again with a finer tolerance.

Cost: some tens of products with W. Memory for about 150 n numbers, or 12 k n if that is more.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from nbkernels import neighbors, pairwise
from nbkernels._compile import InputError, Record, jitable, njit
from nbkernels._inputs import DenseRows, Doubles, Integers, as_rows, check_integer, unchecked_shape
from nbkernels._iteration import (
    Control,
    Monitor,
    Report,
    checked_control,
    failed_report,
    warn_unless_converged,
)
from nbkernels.cluster._lloyd import kmeans
from nbkernels.cluster._n_clusters import check_n_clusters
from nbkernels.linalg.lanczos import top_spectrum

if TYPE_CHECKING:
    from nbkernels.kernels.base import Kernel, Precomputed
    from nbkernels.neighbors.graph import Graph

# A residual is measured against its eigenvalue plus this, so that one near 0 can converge.
_EIGENVALUE_FLOOR = 0.01
_NARROW_EIGENGAP = 10  # In units of tol. Across a gap below this, two eigenvectors may be mixed.
_FINE_TOL = 1e-9  # The tolerance for such a gap.
_COMPONENT_GAP = 1e-10  # An eigenvalue this near to 1 is taken to be that of a component.
_LEAST_WALKED = 0.5  # Dividing a vector by a smaller eigenvalue than this would amplify its error.
_TINY = 1e-300  # Takes the place of 0, as a divisor.
# The user's tol and max_iter are the eigensolver's. k-means on k columns is cheap, and gets these.
_KMEANS_TOL = 1e-6
_KMEANS_MAX_ITER = 300
_NO_WEIGHT = "The graph gives no weight to {} of the {} rows of X: widen the kernel."
_TOO_MANY_COMPONENTS = (
    "The graph falls into more pieces than n_clusters, which is {}, and nothing says which belong "
    "together. Raise n_clusters or n_neighbors, widen the kernel, or drop the outliers."
)


@dataclass(frozen=True, eq=False)
class SpectralClusters(Record):
    """The clusters that `fit_spectral` found.

    Attributes:
        labels: The cluster of each row.
        embedding: The n x n_clusters coordinates on which k-means ran. Each row has unit length,
            except that a row with no edge in the graph has zeros.
        eigenvalues: The largest n_clusters eigenvalues of the graph's normalised adjacency matrix,
            in falling order.
        report: How the eigensolver ended.
    """

    labels: Integers = field(repr=False)
    embedding: Doubles = field(repr=False)
    eigenvalues: Doubles
    report: Report


@njit
def _unit_rows(vectors: Doubles) -> Doubles:
    """Return the transpose of `vectors`, with each row scaled to unit length unless it is zero."""
    embedding = vectors.T.copy()
    for row in embedding:
        row /= max(np.abs(row).max(), _TINY)  # First, so that no square underflows or overflows.
        row /= max(np.sqrt((row**2).sum()), 1.0)
    return embedding


@jitable(cache=True)
def spectral_clustering(
    with_loops: Graph, k: int, n_init: int, control: Control
) -> SpectralClusters:
    """Cut a graph into k clusters. It comes with a loop on each row that has no edge."""
    # A loop would make its row a component, which would take one of the k eigenvectors.
    graph = with_loops.without_loops()
    n = graph.size
    connected = np.flatnonzero(with_loops.loops == 0)
    if k > 1:
        if len(connected) < max(k, n / 2):
            raise InputError(_NO_WEIGHT, n - len(connected), n)
        # Where the components are not known, the eigenvalues will count them.
        if len(graph.pieces) > 0 and np.count_nonzero(np.bincount(graph.pieces[connected])) > k:
            raise InputError(_TOO_MANY_COMPONENTS, k)
    elif len(connected) == 0:  # One cluster needs no edges.
        connected = np.arange(n)

    M = neighbors.coarse_preconditioner(graph)
    spectrum = top_spectrum(graph, M, k, _EIGENVALUE_FLOOR * control.tol, control)
    if k > 1:
        eigengap = spectrum.values[-1] - spectrum.spare
        if spectrum.report.converged and eigengap < _NARROW_EIGENGAP * control.tol:
            finer = control.until(min(control.tol, _FINE_TOL), control.max_iter)
            spectrum = top_spectrum(graph, M, k, _EIGENVALUE_FLOOR * finer.tol, finer)
        if spectrum.spare > 1 - _COMPONENT_GAP:
            raise InputError(_TOO_MANY_COMPONENTS, k)

    # Scaled by D^-1/2, these are eigenvectors of the random walk D^-1 W. That magnifies the error
    # at a row of low degree. One step of the walk rebuilds such an entry from its neighbours', and
    # otherwise only multiplies each vector by its eigenvalue.
    eigenvalues = spectrum.values.reshape(k, 1)
    vectors = spectrum.vectors * graph.scales
    vectors *= 1 - with_loops.loops
    walked = graph.walk(vectors) / np.maximum(eigenvalues, _LEAST_WALKED)
    embedding = _unit_rows(np.where(eigenvalues > _LEAST_WALKED, walked, vectors))

    points = DenseRows(embedding, n, k).take(connected)
    kmeans_control = control.until(_KMEANS_TOL, _KMEANS_MAX_ITER).unwatched()
    partition = kmeans(points, k, n_init, kmeans_control)
    largest_cluster = np.bincount(partition.labels).argmax()
    labels = np.full(n, largest_cluster)
    labels[connected] = partition.labels
    return SpectralClusters(labels, embedding, spectrum.values, spectrum.report)


def _failed(reason: str, X: Any, n_clusters: int) -> SpectralClusters:
    n = unchecked_shape(X)[0]
    k = max(int(n_clusters), 0)
    embedding = np.full((n, k), np.nan)
    return SpectralClusters(np.full(n, -1), embedding, np.full(k, np.nan), failed_report(reason))


@jitable(on_failure=_failed)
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
) -> SpectralClusters:
    """Run spectral clustering, from Python or from compiled code. It does not warn.

    Args:
        X: The rows: an array, or `sparse_rows`.
        kernel: Any kernel. Without `n_neighbors`, its values are the graph's weights, and must not
            be negative.
        n_clusters: How many clusters to find. The graph may have at most so many components.
        n_neighbors: If given, join each row only to so many of its nearest, in the kernel's
            distance, with equal weights.
        n_init: How many random starts k-means tries.
        tol: The residual to reach for each eigenvector, relative to its eigenvalue.
        max_iter: The most iterations of the eigensolver.
        seed: For the starts of the eigensolver and of k-means.
        parallel: Whether to use Numba's threads.

    Returns:
        A `SpectralClusters`. Inside `prange`, an error gives labels of -1 and its message in the
        report, instead of raising.
    """
    rows = as_rows(X, "X")
    k = check_n_clusters(n_clusters, rows.count)
    n_starts = check_integer(n_init, "n_init", 1)
    control = checked_control(tol, max_iter, seed, parallel, monitor=None)
    none_apart = np.zeros(rows.count, np.bool_)
    graph = neighbors.graph_of(kernel, rows, n_neighbors, none_apart, control.parallel)
    return spectral_clustering(graph, k, n_starts, control)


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
    """Cluster the rows by the top eigenvectors of their graph. It warns if the solver stops short.

    Args:
        X: The rows: dense, sparse or a frame. With `Precomputed()`, their Gram matrix, or the
            symmetric adjacency matrix of a graph, which may be sparse.
        kernel: Any kernel, or `Precomputed()`. Without `n_neighbors`, its values are the graph's
            weights, and must not be negative.
        n_clusters: How many clusters to find. The graph may have at most so many components.
        n_neighbors: If given, join each row only to so many of its nearest, in the kernel's
            distance, with equal weights.
        n_init: How many random starts k-means tries.
        tol: The residual to reach for each eigenvector, relative to its eigenvalue.
        max_iter: The most iterations of the eigensolver.
        seed: For the starts of the eigensolver and of k-means.
        parallel: Whether to use Numba's threads.
        progress: Whether to draw a progress bar. By default, at a terminal once two seconds have
            passed.

    Returns:
        A `SpectralClusters`, with each row's cluster in `labels`.
    """
    kernel, rows = neighbors.checked_graph_input(kernel, X, n_neighbors)
    k = check_n_clusters(n_clusters, rows.count)
    if k > pairwise.distinct_rows(rows):
        raise InputError(f"n_clusters is {k}, and X has fewer distinct rows than that")
    n_starts = check_integer(n_init, "n_init", 1)
    with Monitor(progress) as monitor:
        control = checked_control(tol, max_iter, seed, parallel, monitor)
        none_apart = np.zeros(rows.count, np.bool_)
        graph = neighbors.graph_of(kernel, rows, n_neighbors, none_apart, control.parallel)
        result = spectral_clustering(graph, k, n_starts, control)
    warn_unless_converged(result.report, control.tol, has_lam=False)
    return result
