"""Reduction, neighbours, clustering and tests, beside scikit-learn and SciPy."""

import numpy as np
from scipy.cluster import hierarchy

import nbkernels as nbk

from ..benchmarks.workloads import clustered, flights
from . import datasets
from .timing import apart, peak_bytes, timed

RBF = nbk.RBF(0.15)


def _rows(folder, n=20_000):
    known = datasets.has(folder, "kin40k")
    X, _, y, _ = datasets.load(folder, "kin40k", n) if known else flights(n)
    return X, y


def _contenders(X, y):
    """For each method: ours, and the peer given the module `sklearn`."""
    labels, (blobs, truth) = y > np.median(y), clustered(len(X), 8)
    few, k = np.where(np.arange(len(X)) % 100 < 2, truth, -1), 8
    plane, wide = X[:, :2].copy(), np.tanh(X @ np.random.default_rng(0).normal(size=(8, 256)))
    return {
        "Kernel PCA, 8 components": (
            lambda: nbk.fit_kernel_pca(X, RBF, n_components=k),
            lambda sk: sk.decomposition.KernelPCA(
                k, kernel="rbf", gamma=0.15, eigen_solver="arpack"
            ).fit(X),
        ),
        "PCA, 256 columns": (
            lambda: nbk.fit_pca(wide, n_components=k),
            lambda sk: sk.decomposition.PCA(k).fit(wide),
        ),
        **{
            f"10 neighbours, {Z.shape[1]} columns": (
                lambda Z=Z: nbk.fit_neighbors(Z).query(k=10),
                lambda sk, Z=Z: (
                    sk.neighbors.NearestNeighbors(n_neighbors=10, n_jobs=-1).fit(Z).kneighbors()
                ),
            )
            for Z in (plane, X, wide)
        },
        "k-NN classifier": (
            lambda: nbk.fit_knn_classifier(X, labels).predict(X),
            lambda sk: sk.neighbors.KNeighborsClassifier(n_jobs=-1).fit(X, labels).predict(X),
        ),
        "Outlier ratio; `LocalOutlierFactor`": (
            lambda: nbk.fit_outlier_ratio(X),
            lambda sk: sk.neighbors.LocalOutlierFactor(n_jobs=-1).fit(X),
        ),
        "Label propagation, RBF": (
            lambda: nbk.fit_label_propagation(blobs, few, RBF),
            lambda sk: sk.semi_supervised.LabelPropagation(gamma=0.15).fit(blobs, few),
        ),
        "Label propagation, 10 neighbours": (
            lambda: nbk.fit_label_propagation(blobs, few, RBF, n_neighbors=10),
            lambda sk: sk.semi_supervised.LabelPropagation("knn", n_neighbors=10, n_jobs=-1).fit(
                blobs, few
            ),
        ),
        "k-means, 10 starts": (
            lambda: nbk.fit_kernel_kmeans(X, nbk.Linear(), n_clusters=k),
            lambda sk: sk.cluster.KMeans(k, n_init=10, random_state=0).fit(X),
        ),
        "DBSCAN": (
            lambda: nbk.fit_dbscan(blobs, eps=2.0),
            lambda sk: sk.cluster.DBSCAN(2.0, n_jobs=-1).fit(blobs),
        ),
        "Single linkage": (
            lambda: nbk.fit_hierarchical(X, linkage="single"),
            lambda sk: sk.cluster.AgglomerativeClustering(linkage="single").fit(X),
        ),
        **{
            f"{rule.capitalize()} linkage; SciPy": (
                lambda rule=rule: nbk.fit_hierarchical(X, linkage=rule),
                lambda sk, rule=rule: hierarchy.linkage(X, rule),
            )
            for rule in ("average", "ward")
        },
        "Spectral, RBF": (
            lambda: nbk.fit_spectral(blobs, RBF, n_clusters=k),
            lambda sk: sk.cluster.SpectralClustering(k, gamma=0.15, eigen_solver="lobpcg").fit(
                blobs
            ),
        ),
        "Spectral, 10 neighbours": (
            lambda: nbk.fit_spectral(blobs, RBF, n_clusters=k, n_neighbors=10),
            lambda sk: sk.cluster.SpectralClustering(
                k, affinity="nearest_neighbors", eigen_solver="lobpcg", n_jobs=-1
            ).fit(blobs),
        ),
        "MDS, 4,000 rows": (
            lambda: nbk.fit_mds(blobs[:4000]),
            lambda sk: sk.manifold.MDS(init="classical_mds", n_init=1).fit(blobs[:4000]),
        ),
    }


def _run(folder, name, ours):
    """Seconds and peak gigabytes. Runs in a process of its own, for the peak's sake."""
    mine, theirs = _contenders(*_rows(folder))[name]
    if ours:
        return timed(mine, 3)[0], peak_bytes() / 1e9
    import sklearn  # Its modules load on first use.

    seconds = timed(lambda: theirs(sklearn))[0]
    return timed(lambda: theirs(sklearn), 2)[0] if seconds < 3 else seconds, peak_bytes() / 1e9


def against_peers(folder):
    for name in _contenders(*_rows(folder)):
        apart(_run, folder, name, True)  # Fills the cache: compiling takes memory too.
        ours, peer = (apart(_run, folder, name, own) for own in (True, False))
        yield {
            "Work": name,
            "nbkernels": "{:.3f} s, {:.2f} GB".format(*ours),
            "Peer": "{:.3f} s, {:.2f} GB".format(*peer) if peer else "ran out of memory",
            "Ratio": f"{peer[0] / ours[0]:.1f}" if peer else "",
        }


LARGE = {
    "Kernel PCA": lambda X: nbk.fit_kernel_pca(X, RBF, n_components=8),
    "Kernel k-means": lambda X: nbk.fit_kernel_kmeans(X, RBF, n_clusters=8),
    "Spectral": lambda X: nbk.fit_spectral(X, RBF, n_clusters=8),
    "MMD, 199 permutations": lambda X: nbk.mmd_test(X[::2], X[1::2], RBF, permutations=199),
}


def _run_large(name):
    X = clustered(100_000, 8)[0]
    LARGE[name](X[:2000])
    return timed(lambda: LARGE[name](X))[0], peak_bytes() / 1e9


def large():
    for name in LARGE:
        seconds, peak = apart(_run_large, name)
        yield {"Work": name, "Seconds": f"{seconds:.1f}", "Peak, GB": f"{peak:.2f}"}


def hashing():
    X = np.float32(clustered(502_000, 64, 5000)[0])
    X, Q = X[2000:], X[:2000]
    kernels = {"euclidean": nbk.Linear(), "cosine": nbk.Cosine(), "manhattan": nbk.Laplacian(1e-3)}
    for metric, kernel in kernels.items():
        exact = nbk.fit_neighbors(X, kernel)
        slow, truth = timed(lambda exact=exact: exact.query(Q, 10), 2)
        building, index = timed(lambda metric=metric: nbk.fit_lsh(X, metric, k=10))
        fast, found = timed(lambda index=index: index.query(Q, 10), 3)
        recall = (found.indices[:, :, None] == truth.indices[:, None]).any(axis=2).mean()
        yield {
            "Metric": metric,
            "Tables, hashes": "{}, {}".format(*index.offsets.shape),
            "Fit, s": f"{building:.1f}",
            "Recall": f"{recall:.2f}",
            "Query, ms": f"{1e3 * fast:.0f}",
            "Exact, ms": f"{1e3 * slow:.0f}",
            "Ratio": f"{slow / fast:.1f}",
        }
