"""Nystrom ridge, kitchen sinks and random projections, against scikit-learn."""

import tempfile
from pathlib import Path

import numpy as np

import nbkernels as nbk

from ..benchmarks.workloads import smooth_targets, standardised
from .datasets import has, load, score
from .timing import apart, best_seconds, peak_bytes, timed

CENTERS, GAMMA, LAM = 2048, 0.125, 0.1
_CHUNK = 250_000


def _nystrom_ridge(folder, dtype, tol):
    """Seconds, peak gigabytes and the test score. Without a `tol`, scikit-learn's."""
    X, X_test, y, y_test = load(folder, "flights")
    y, y_test = standardised(y, y_test)
    X, X_test, y = X.astype(dtype), X_test.astype(dtype), y.astype(dtype)
    if tol:
        options = {"lam": LAM, "n_centers": CENTERS, "tol": tol, "progress": False}
        seconds, model = timed(lambda: nbk.fit_nystrom_ridge(X, y, nbk.RBF(GAMMA), **options), 3)
    else:
        from sklearn.kernel_approximation import Nystroem
        from sklearn.linear_model import Ridge
        from sklearn.pipeline import make_pipeline

        features = Nystroem(gamma=GAMMA, n_components=CENTERS, random_state=0)
        seconds, model = timed(lambda: make_pipeline(features, Ridge(LAM)).fit(X, y))
    return seconds, peak_bytes() / 1e9, score(model.predict(X_test), y_test)


def nystrom_ridge(folder):
    if not has(folder, "flights"):
        return
    peers = {
        f"`Nystroem`, `Ridge`, {dtype}": apart(_nystrom_ridge, folder, dtype, None)
        for dtype in ("float32", "float64")
    }
    ours = {
        f"`fit_nystrom_ridge`, tol {tol:.0e}": apart(_nystrom_ridge, folder, "float32", tol)
        for tol in (1e-6, 1e-3)
    }
    fastest = min(found[0] for found in peers.values() if found)
    for method, (seconds, size, result) in (ours | {k: v for k, v in peers.items() if v}).items():
        yield {
            "Method": method,
            "Seconds": f"{seconds:.1f}",
            "GB": f"{size:.2f}",
            "Test": result,
            "Against the faster peer": f"{fastest / seconds:.1f}x",
        }


def _on_memory_map(folder, n):
    X, y = (np.load(folder / f"{name}.npy", mmap_mode="r")[:n] for name in "Xy")
    options = {"lam": LAM, "n_centers": CENTERS, "progress": False}
    nbk.fit_nystrom_ridge(X[:50_000], y[:50_000], nbk.RBF(GAMMA), **options | {"n_centers": 64})
    seconds, model = timed(lambda: nbk.fit_nystrom_ridge(X, y, nbk.RBF(GAMMA), **options))
    _, X_test, _, y_test = smooth_targets(0, seed=10**6)
    return {
        "Rows": f"{n:,}",
        "Seconds": f"{seconds:.1f}",
        "Iterations": model.report.iterations,
        "GB beyond the data": f"{(peak_bytes() - X.nbytes - y.nbytes) / 1e9:.2f}",
        "Test": score(model.predict(X_test), y_test),
    }


def memory_map(sizes=(500_000, 1_500_000, 5_000_000)):
    with tempfile.TemporaryDirectory() as name:
        folder, n = Path(name), max(sizes)
        X = np.lib.format.open_memmap(folder / "X.npy", "w+", np.float32, (n, 8))
        y = np.lib.format.open_memmap(folder / "y.npy", "w+", np.float32, (n,))
        for top in range(0, n, _CHUNK):
            X[top : top + _CHUNK], _, y[top : top + _CHUNK], _ = smooth_targets(_CHUNK, seed=top)
        del X, y
        for rows in sizes:
            yield apart(_on_memory_map, folder, rows)


def _kernel_error(Z, X, gamma):
    K, Z = nbk.gram(nbk.RBF(gamma), np.float64(X)), np.float64(Z)
    return np.linalg.norm(Z @ Z.T - K) / np.linalg.norm(K)


def kitchen_sinks(folder, gamma=0.15, count=4096):
    from sklearn.kernel_approximation import RBFSampler

    for dtype in ("float32", "float64") if has(folder, "kin40k") else ():
        X = load(folder, "kin40k")[0].astype(dtype)

        def ours(rows, seed=0):
            features = nbk.fit_kitchen_sinks(rows, nbk.RBF(gamma), n_features=count, seed=seed)
            return features.transform(rows)

        def peer(rows, seed=0):
            return RBFSampler(gamma=gamma, n_components=count, random_state=seed).fit_transform(
                rows
            )

        seconds = best_seconds(
            {
                "nbkernels": lambda X=X: ours(X),
                "`RBFSampler`": lambda X=X: peer(X),
                "`np.ones`": lambda X=X: np.ones((len(X), count), X.dtype),
            }
        )
        row = {"Type": dtype} | {name: f"{taken:.3f} s" for name, taken in seconds.items()}
        for name, method in ("nbkernels", ours), ("`RBFSampler`", peer):
            errors = [_kernel_error(method(X[:1000], seed), X[:1000], gamma) for seed in range(5)]
            row[name] += f", error {np.mean(errors):.3f}"
        yield row | {"Ratio": f"{seconds['`RBFSampler`'] / seconds['nbkernels']:.1f}x"}


def projections(folder, count=2048):
    from sklearn.random_projection import SparseRandomProjection

    if not has(folder, "news20"):
        return
    X = load(folder, "news20")[0].astype(np.float32)
    peer = SparseRandomProjection(count, dense_output=True, random_state=0)
    methods = {
        "`fit_jl`": lambda: nbk.fit_jl(X, n_components=count).transform(X),
        "`SparseRandomProjection`": lambda: peer.fit_transform(X),
    }
    seconds = best_seconds(methods)
    for name, method in methods.items():
        norms = (np.float64(method()) ** 2).sum(axis=1)[X.getnnz(axis=1) > 0]
        yield {
            "Method": name,
            "Seconds": f"{seconds[name]:.3f}",
            "Squared norms": f"{norms.min():.2f} to {norms.max():.2f}",
            "Against the peer": f"{seconds['`SparseRandomProjection`'] / seconds[name]:.1f}x",
        }
