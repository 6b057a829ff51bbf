"""Exact ridge against scikit-learn, and against the time that Cholesky cannot beat."""

import time

import numpy as np

import nbkernels as nbk
from nbkernels._inputs.memory import free_memory

from ..benchmarks.workloads import flights, standardised
from .timing import apart, peak_bytes, product_rate

SETTINGS = {"elevators": (0.01, 0.1), "kin40k": (0.15, 0.01), "protein": (0.5, 0.1)}  # gamma, lam
MOST_ROWS = 50_000


def _load(path):
    if path is None:
        return flights(20_000)
    data = np.load(path)
    return (
        part for key in "Xy" for part in standardised(data[f"{key}_train"], data[f"{key}_test"])
    )


def _fit(library, path, gamma, lam):
    """Seconds, peak gigabytes and test RMSE. Runs in a process of its own, for the peak's sake."""
    X, X_test, y, y_test = _load(path)
    if library == "nbkernels":
        fits = [lambda: nbk.fit_ridge(X, y, nbk.RBF(gamma), lam=lam, progress=False)] * 3
    else:
        from sklearn.kernel_ridge import KernelRidge

        peer = KernelRidge(alpha=lam, kernel="rbf", gamma=gamma)
        fits = [lambda: peer.fit(X.astype(library), y.astype(library))]
    seconds = np.inf
    for fit in fits:
        start = time.perf_counter()
        model = fit()
        seconds = min(seconds, time.perf_counter() - start)
    error = np.sqrt(np.mean((model.predict(X_test) - y_test) ** 2))
    return seconds, peak_bytes() / 1e9, error


def _regression_sets(folder):
    for path in sorted(folder.glob("*.npz")):
        y = np.load(path)["y_train"]
        if y.dtype.kind == "f" and len(y) <= MOST_ROWS:
            yield path


def _describe(result):
    return "{:.2f} s, {:.2f} GB, RMSE {:.4f}".format(*result) if result else "ran out of memory"


def against_peers(folder):
    for path in _regression_sets(folder) if folder else [None]:
        name, (n, d) = path.stem if path else "flights", next(_load(path)).shape
        settings = path, *SETTINGS.get(name, (1 / d, 0.1))
        floor, ours = n**3 / 3 / product_rate("float64"), apart(_fit, "nbkernels", *settings)
        row = {"Data": f"{name}, {n:,} x {d}", "nbkernels": _describe(ours)}
        row["Against Cholesky's floor"] = f"{floor / ours[0]:.1f}x"
        for dtype in "float64", "float32":
            needed = (
                4 * np.dtype(dtype).itemsize * n**2
            )  # It holds three or four copies of the matrix.
            theirs = apart(_fit, dtype, *settings) if needed < 0.8 * free_memory() else ()
            summary = (
                _describe(theirs) if theirs != () else f"not run: needs about {needed / 1e9:.0f} GB"
            )
            row[f"`KernelRidge`, {dtype}"] = summary + (
                f": {theirs[0] / ours[0]:.1f}x" if theirs else ""
            )
        yield row
