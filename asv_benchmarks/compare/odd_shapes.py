"""Data of odd shapes, whose cost should follow the work that they need and not their size."""

from functools import partial

import numpy as np

import nbkernels as nbk

from ..benchmarks.workloads import hashed_rows, small_classes
from .shapes import numpy_blocks
from .timing import apart, best_seconds, peak_bytes, timed

PEER_LINKAGE_ROWS = 20_000  # scikit-learn's single linkage is quadratic, so it gets fewer rows.


def _row(work, seconds, other, other_seconds, memory=""):
    return {
        "Work": work,
        "Seconds": f"{seconds:.3g}",
        "Beside": other,
        "Its seconds": f"{other_seconds:.3g}",
        "Ratio": f"{other_seconds / seconds:.1f}x",
        "MB more, ours / its": memory,
    }


def copies(n=100_000):
    """Four binary columns have only 16 distinct rows."""
    from sklearn.cluster import AgglomerativeClustering
    from sklearn.neighbors import NearestNeighbors

    rng = np.random.default_rng(0)
    distinct = rng.random((n, 4))
    binary = distinct.round()
    ours = {
        "5 nearest": lambda X: nbk.fit_neighbors(X).query(X, 5),
        "Single linkage": lambda X: nbk.fit_hierarchical(X, linkage="single"),
    }
    peers = {
        "5 nearest": (n, lambda X: NearestNeighbors(n_jobs=-1).fit(X).kneighbors(X, 5)),
        "Single linkage": (PEER_LINKAGE_ROWS, AgglomerativeClustering(linkage="single").fit),
    }
    for name, method in ours.items():
        rows, peer = peers[name]
        seconds = best_seconds(
            {
                "binary": partial(method, binary),
                "distinct": partial(method, distinct),
                "as the peer": partial(method, binary[:rows]),
            },
            rounds=2,
        )
        work = name + ", {:,} rows of 4 binary columns"
        yield _row(work.format(n), seconds["binary"], "Distinct rows", seconds["distinct"])
        peer_seconds, _ = timed(partial(peer, binary[:rows]))
        yield _row(work.format(rows), seconds["as the peer"], "scikit-learn", peer_seconds)


def _time_and_memory(make_work, *arguments):
    """Seconds, and the megabytes that the work adds to the peak of a process that is warmed up."""
    warm_up, work = make_work(*arguments)
    warm_up()
    before = peak_bytes()
    seconds, _ = timed(work, repeats=5)
    return seconds, (peak_bytes() - before) / 1e6


def _beside(work, ours, other, theirs):
    """The row for two jobs for `_time_and_memory`, which each get a process of their own."""
    apart(_time_and_memory, *ours)  # Compiling would raise the peak, so this fills the cache.
    seconds, memory = apart(_time_and_memory, *ours)
    other_seconds, other_memory = apart(_time_and_memory, *theirs)
    return _row(work, seconds, other, other_seconds, f"{memory:.0f} / {other_memory:.0f}")


def _svc(is_ours, **options):
    import sklearn.svm

    import nbkernels.sklearn

    return (nbkernels.sklearn if is_ours else sklearn.svm).SVC(**options)


ON_HASHED_ROWS = {
    "`SVC`": lambda X, y: _svc(True, gamma=0.1).fit(X, y).predict(X),
    "LIBSVM": lambda X, y: _svc(False, gamma=0.1).fit(X, y).predict(X),
    "`fit_ridge`": lambda X, y: nbk.fit_ridge(X, y, nbk.RBF(0.1), lam=0.1).predict(X),
    "`fit_linear_sdca`": lambda X, y: nbk.fit_linear_sdca(X, y, lam=0.1).predict(X),
}


def _on_hashed_rows(name, bits):
    def on(width):
        X = hashed_rows(width)
        X.indices = X.indices.astype(np.int32)  # LIBSVM takes no others.
        X.indptr = X.indptr.astype(np.int32)
        return partial(ON_HASHED_ROWS[name], X, np.arange(X.shape[0]) % 2)

    return on(min(1 << bits, 1 << 13)), on(1 << bits)


def hashed_columns():
    """Fit and predict 500 rows with 5,000 entries."""
    for name in "`SVC`", "`fit_ridge`", "`fit_linear_sdca`":
        for bits in 24, 30:
            work = f"{name}, 500 sparse rows in 2^{bits} columns"
            ours = _on_hashed_rows, name, bits
            yield _beside(work, ours, "2^12 columns", (_on_hashed_rows, name, 12))
            if name == "`SVC`":
                yield _beside(work, ours, "LIBSVM", (_on_hashed_rows, "LIBSVM", bits))


def _on_small_classes(is_ours):
    def fit_and_predict(X, y):
        return _svc(is_ours, kernel="linear").fit(X, y).predict(X)

    return partial(fit_and_predict, *small_classes(150)), partial(fit_and_predict, *small_classes())


def many_classes():
    work = "Linear `SVC`, 400 classes of 3 rows"
    yield _beside(work, (_on_small_classes, True), "LIBSVM", (_on_small_classes, False))


def _numpy_gram(X, Y, gamma):
    """The RBF matrix, in place, with the factor on the shorter side."""
    left, right = (2 * gamma * X, Y) if len(X) < len(Y) else (X, 2 * gamma * Y)
    K = left @ right.T
    K -= gamma * np.einsum("ij,ij->i", X, X)[:, None]
    K -= gamma * np.einsum("ij,ij->i", Y, Y)
    return np.exp(K, out=K)


def lopsided(many=1_000_000, d=8):
    """RBF in float32. `shapes.py` has more shapes, and many vectors."""
    rng = np.random.default_rng(0)
    kernel = nbk.RBF(1 / d)
    for n, m in (1, many), (13, many), (many, 1), (many, 13):
        X, Y, v = (rng.standard_normal(shape, np.float32) for shape in ((n, d), (m, d), m))
        pairs = {
            "gram": (partial(nbk.gram, kernel, X, Y), partial(_numpy_gram, X, Y, 1 / d)),
            "matvec": (partial(nbk.matvec, kernel, X, Y, v), partial(numpy_blocks, X, Y, v, 1 / d)),
        }
        for name, (ours, peer) in pairs.items():
            np.testing.assert_allclose(ours(), peer(), atol=1e-5 * m**0.5)
            seconds = best_seconds({"ours": ours, "peer": peer}, rounds=2)
            yield _row(f"`{name}`, {n:,} x {m:,}", seconds["ours"], "NumPy", seconds["peer"])


def flat_spectrum(n=20_000, d=256):
    from sklearn.decomposition import PCA

    for dtype in "float32", "float64":
        X = np.random.default_rng(0).standard_normal((n, d), dtype)
        fits = {"ours": partial(nbk.fit_pca, X, n_components=8), "peer": partial(PCA(8).fit, X)}
        variances = fits["ours"]().variances
        np.testing.assert_allclose(variances, fits["peer"]().explained_variance_, rtol=1e-4)
        seconds = best_seconds(fits)
        work = f"PCA of {n:,} x {d} normal numbers, {dtype}"
        yield _row(work, seconds["ours"], "scikit-learn", seconds["peer"])


def table():
    for rows in copies, hashed_columns, many_classes, lopsided, flat_spectrum:
        yield from rows()
