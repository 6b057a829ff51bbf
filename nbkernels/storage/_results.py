"""The part of the schema for reductions, neighbours, clusters and statistical tests.

The rules at the top of `_schema` hold here too. Among the names of sizes, n counts the fitted rows,
m the stored points, d their columns, t the targets, and k the components, clusters or neighbours.
"""

import itertools
from typing import Any

import numpy as np

from nbkernels._iteration import Report
from nbkernels.cluster.dbscan import DensityClusters
from nbkernels.cluster.hierarchical import Hierarchy
from nbkernels.cluster.kernel_kmeans import KernelKMeans
from nbkernels.cluster.spectral import SpectralClusters
from nbkernels.kernels.base import Kernel
from nbkernels.linalg.lanczos import Eigenpairs
from nbkernels.neighbors.density import SHAPES, Density
from nbkernels.neighbors.index import NeighborIndex
from nbkernels.neighbors.knn import NeighborClassifier, NeighborRegressor
from nbkernels.neighbors.nadaraya_watson import Smoother
from nbkernels.neighbors.outliers import OutlierRatio
from nbkernels.neighbors.propagation import Propagation
from nbkernels.neighbors.recommender import Recommender
from nbkernels.reduction.autoencoder import Autoencoder
from nbkernels.reduction.base import Embedding
from nbkernels.reduction.kernel_cca import KernelCCA
from nbkernels.reduction.kernel_pca import KernelPCA
from nbkernels.reduction.lsh import HashIndex
from nbkernels.reduction.mds import MDS
from nbkernels.reduction.pca import PCA
from nbkernels.stats.permutation import PermutationTest
from nbkernels.storage._checks import (
    BOOLEAN,
    FITTED,
    FITTED_TO_TARGETS,
    FLOATS,
    INTEGER,
    REAL,
    STRING,
    Check,
    Fields,
    Sizes,
    any_kernel,
    array,
    centers,
    either,
    finite,
    indices,
    instance_of,
    match_shape,
    size,
)

_LINKAGE_COLUMNS = 4  # As in SciPy: the two clusters merged, their distance, and the new size.


def _neighbor_index(value: Any, sizes: Sizes) -> bool:
    """Accept a `NeighborIndex` of m points."""
    return isinstance(value, NeighborIndex) and match_shape(sizes, "m", value.points.shape[:1])


def _labels(axis: str) -> Check:
    """Accept a vector of any type, since labels may be text or dates."""

    def check(value: Any, sizes: Sizes) -> bool:
        return isinstance(value, np.ndarray) and match_shape(sizes, axis, value.shape)

    return check


def _similar_items(value: Any, sizes: Sizes) -> bool:
    """Accept k item numbers for each of the m items, padded with -1."""
    return indices("m k", least=-1, below="m")(value, sizes) and value.size > 0


def _cluster_members(value: Any, sizes: Sizes) -> bool:
    """Accept a cluster number for each of the m centres, if none of the k clusters is empty."""
    return indices("m", below="k")(value, sizes) and len(np.unique(value)) == sizes["k"]


def _linkage(value: Any, sizes: Sizes) -> bool:
    """Accept a linkage matrix in which each merge joins clusters that exist by then."""
    if not array("merges columns")(value, sizes) or value.shape[1] != _LINKAGE_COLUMNS:
        return False
    n_merges = len(value)
    n_leaves = n_merges + 1
    n_existing = n_leaves + np.arange(n_merges)[:, None]
    children = value[:, :2]
    return bool(((children >= 0) & (children < n_existing)).all())


def _layer_widths(value: Any, sizes: Sizes) -> bool:
    """Accept widths that mirror about a middle layer, and fix the number of parameters by them."""
    if not array("layers", (np.int64,))(value, sizes) or len(value) < 3 or len(value) % 2 == 0:
        return False
    widths = value.tolist()  # Python's integers do not overflow.
    # Each unit has a weight for each input, and a bias.
    sizes["parameters"] = sum((inputs + 1) * units for inputs, units in itertools.pairwise(widths))
    return bool(min(widths) > 0 and widths == widths[::-1])


def _hash_offsets(value: Any, sizes: Sizes) -> bool:
    """Accept a matrix with a row for each table, and an entry for each of the hash directions."""
    return (
        array("tables hashes_per_table")(value, sizes)
        and match_shape(sizes, "hashes", (value.size,))
        and size("tables")(len(value), sizes)
    )


_REPORT = instance_of(Report)
_TARGETS = either(finite("m"), finite("m t"))
_NEIGHBOR_SEARCH: Fields = {"index": _neighbor_index, "k": size("k")}
_EMBEDDING: Fields = {
    "kernel": any_kernel,
    "centers": centers,
    "coef": finite("m k"),
    "intercept": finite("k"),
}

RESULTS: dict[type, Fields] = {
    # Reductions.
    Eigenpairs: {"report": _REPORT, "values": array("k"), "vectors": array("n k")},
    PCA: {
        "report": _REPORT,
        "components": finite("k d"),
        "variances": finite("k"),
        "mean": finite("d"),
        "total_variance": REAL,
        "scales": finite("k"),
        **FITTED,
    },
    Embedding: {**_EMBEDDING, **FITTED},
    KernelPCA: {
        **_EMBEDDING,
        "report": _REPORT,
        "eigenvalues": array("k"),
        "embedding": array("n k", FLOATS),
        **FITTED,
    },
    KernelCCA: {
        "x": instance_of(Embedding),
        "y": instance_of(Embedding),
        "correlations": array("k"),
    },
    MDS: {
        "report": _REPORT,
        "embedding": array("n k", FLOATS),
        "stress": REAL,
        "relative_stress": REAL,
    },
    Autoencoder: {
        "sizes": _layer_widths,
        "parameters": finite("parameters"),
        "errors": array("epochs"),
        **FITTED,
    },
    HashIndex: {
        "points": centers,
        "metric": STRING,
        "directions": array("entries hashes"),
        "offsets": _hash_offsets,
        "recall": REAL,
        **FITTED,
    },
    # Neighbours.
    NeighborIndex: {"kernel": instance_of(Kernel), "points": centers, **FITTED},
    NeighborRegressor: {
        **_NEIGHBOR_SEARCH,
        "weighted": BOOLEAN,
        "y": _TARGETS,
        **FITTED_TO_TARGETS,
    },
    NeighborClassifier: {
        **_NEIGHBOR_SEARCH,
        "weighted": BOOLEAN,
        "classes": _labels("classes"),
        "labels": indices("m", below="classes"),
        **FITTED,
    },
    OutlierRatio: {**_NEIGHBOR_SEARCH, "ratios": array("m"), "spacings": finite("m"), **FITTED},
    Density: {
        "points": lambda value, sizes: finite("m d")(value, sizes) and value.size > 0,
        "weights": lambda value, sizes: finite("m")(value, sizes) and value.min() > 0,
        "bandwidth": lambda value, sizes: type(value) is float and 0 < value < np.inf,
        "shape": lambda value, sizes: STRING(value, sizes) and value in SHAPES,
        **FITTED,
    },
    Smoother: {
        "kernel": instance_of(Kernel),
        "points": centers,
        "y": _TARGETS,
        **FITTED_TO_TARGETS,
    },
    Recommender: {"similar": _similar_items, "similarities": finite("m k"), **FITTED},
    Propagation: {
        "report": _REPORT,
        "probabilities": array("n k"),
        "indices": indices("n", least=-1, below="k"),
        "classes": _labels("k"),
        "labels": _labels("n"),
    },
    # Clusters.
    KernelKMeans: {
        "report": _REPORT,
        "kernel": any_kernel,
        "centers": centers,
        "norms": array("k"),
        "members": _cluster_members,
        "labels": indices("n", below="k"),
        "inertia": REAL,
        **FITTED,
    },
    SpectralClusters: {
        "report": _REPORT,
        "embedding": array("n k"),
        "labels": indices("n", below="k"),
        "eigenvalues": array("k"),
    },
    DensityClusters: {
        "labels": array("n", (np.int64,)),
        "is_core": array("n", (np.bool_,)),
        "n_clusters": INTEGER,
    },
    Hierarchy: {"linkage": _linkage},
    # Statistical tests.
    PermutationTest: {"statistic": REAL, "p_value": REAL, "null": array("permutations")},
}
