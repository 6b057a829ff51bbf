"""The part of the format that holds reductions, neighbours, clusters and tests."""

import itertools
from typing import Any

import numpy as np

from nbkernels.cluster.dbscan import DensityClusters
from nbkernels.cluster.hierarchical import Hierarchy
from nbkernels.cluster.kernel_kmeans import KernelKMeans
from nbkernels.cluster.spectral import SpectralClusters
from nbkernels.kernels.base import Kernel
from nbkernels.linalg.lanczos import Eigenpairs
from nbkernels.linalg.report import Report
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
    FLAG,
    FLOATS,
    REAL,
    TEXT,
    WHOLE,
    Check,
    Sizes,
    agrees,
    any_kernel,
    array,
    centers,
    either,
    finite,
    indices,
    one_of,
    size,
)


def _index(value: Any, sizes: Sizes) -> bool:
    return isinstance(value, NeighborIndex) and agrees(sizes, "m", value.points.shape[:1])


def _labels(name: str) -> Check:
    return lambda value, sizes: isinstance(value, np.ndarray) and agrees(sizes, name, value.shape)


def _similar(value: Any, sizes: Sizes) -> bool:
    return indices("m k", -1, "m")(value, sizes) and value.size > 0


def _members(value: Any, sizes: Sizes) -> bool:
    return indices("m", 0, "k")(value, sizes) and len(np.unique(value)) == sizes["k"]


def _linkage(value: Any, sizes: Sizes) -> bool:
    if not array("steps four")(value, sizes) or value.shape[1] != 4:
        return False
    made = len(value) + 1 + np.arange(len(value))[:, None]
    return bool(((value[:, :2] >= 0) & (value[:, :2] < made)).all())


def _layers(value: Any, sizes: Sizes) -> bool:
    if not array("layers", (np.int64,))(value, sizes) or len(value) < 3 or len(value) % 2 == 0:
        return False
    widths = value.tolist()  # Python's integers do not overflow.
    sizes["parameters"] = sum((a + 1) * b for a, b in itertools.pairwise(widths))
    return bool(min(widths) > 0 and widths == widths[::-1])


def _hash_offsets(value: Any, sizes: Sizes) -> bool:
    shaped = array("tables each")(value, sizes) and agrees(sizes, "hashes", (value.size,))
    return shaped and size("tables")(len(value), sizes)


_REPORT: dict[str, Check] = {"report": one_of(Report)}
_TARGETS = either(finite("m"), finite("m t"))
_SEARCH = {"index": _index, "k": size("k")}
_EMBEDDING = {
    "kernel": any_kernel,
    "centers": centers,
    "coef": finite("m k"),
    "intercept": finite("k"),
}

RESULTS: dict[type, dict[str, Check]] = {
    Eigenpairs: _REPORT | {"values": array("k"), "vectors": array("n k")},
    PCA: _REPORT
    | {
        "components": finite("k d"),
        "variances": finite("k"),
        "mean": finite("d"),
        "total_variance": REAL,
        "scales": finite("k"),
    },
    Embedding: _EMBEDDING,
    KernelPCA: _EMBEDDING
    | _REPORT
    | {"eigenvalues": array("k"), "embedding": array("n k", FLOATS)},
    KernelCCA: {"x": one_of(Embedding), "y": one_of(Embedding), "correlations": array("k")},
    MDS: _REPORT | {"embedding": array("n k", FLOATS), "stress": REAL, "relative_stress": REAL},
    Autoencoder: {"sizes": _layers, "parameters": finite("parameters"), "errors": array("epochs")},
    HashIndex: {
        "points": centers,
        "metric": TEXT,
        "directions": array("d hashes"),
        "offsets": _hash_offsets,
        "recall": REAL,
    },
    NeighborIndex: {"kernel": one_of(Kernel), "points": centers},
    NeighborRegressor: _SEARCH | {"weighted": FLAG, "y": _TARGETS},
    NeighborClassifier: _SEARCH
    | {"weighted": FLAG, "classes": _labels("classes"), "labels": indices("m", 0, "classes")},
    OutlierRatio: _SEARCH | {"ratios": array("m"), "spacings": finite("m")},
    Smoother: {"kernel": one_of(Kernel), "points": centers, "y": _TARGETS},
    Recommender: {"similar": _similar, "similarities": finite("m k")},
    Propagation: _REPORT
    | {
        "probabilities": array("n k"),
        "indices": indices("n", -1, "k"),
        "classes": _labels("k"),
        "labels": _labels("n"),
    },
    KernelKMeans: _REPORT
    | {
        "kernel": any_kernel,
        "centers": centers,
        "norms": array("k"),
        "members": _members,
        "labels": indices("n", 0, "k"),
        "inertia": REAL,
    },
    SpectralClusters: _REPORT
    | {"embedding": array("n k"), "labels": indices("n", 0, "k"), "eigenvalues": array("k")},
    DensityClusters: {
        "labels": array("n", (np.int64,)),
        "is_core": array("n", (np.bool_,)),
        "n_clusters": WHOLE,
    },
    Hierarchy: {"linkage": _linkage},
    PermutationTest: {"statistic": REAL, "p_value": REAL, "null": array("permutations")},
}
