"""SVMs and SVR against LIBSVM (through scikit-learn) and scikit-learn-intelex."""

import importlib

import numpy as np
import scipy.sparse

import nbkernels as nbk

from ..benchmarks.workloads import standardised
from .datasets import has, load, score
from .timing import apart, peak_bytes, timed

SETTINGS = {  # C, gamma
    "a9a": (1, 0.05),
    "cod_rna": (10, 0.125),
    "letter": (10, 0.25),
    "elevators": (10, 0.01),
    "flights": (1, 0.125),
}
PEERS = {"LIBSVM": "sklearn.svm", "intelex": "sklearnex.svm"}
MOST_ROWS = 100_000
MOST_LIBSVM_ROWS = 50_000


def _run(library, folder, name):
    """Seconds to fit and to predict, peak gigabytes, and the test score; all in float32."""
    X, X_test, y, y_test = load(folder, name, MOST_ROWS)
    (C, gamma), regression = SETTINGS[name], name == "elevators"
    if regression:
        y, y_test = standardised(y, y_test)
    elif name == "flights":
        y, y_test = y > 15, y_test > 15
    if scipy.sparse.issparse(X) and library == "intelex":
        X, X_test = X.toarray(), X_test.toarray()
    X, X_test = X.astype(np.float32), X_test.astype(np.float32)
    if library == "nbkernels":
        options = {"loss": "epsilon_insensitive" if regression else "hinge", "progress": False}
        fit, model = timed(lambda: nbk.fit_sdca(X, y, nbk.RBF(gamma), lam=1 / C, **options), 4)
    else:
        if scipy.sparse.issparse(X):
            for part in X, X_test:
                part.indices, part.indptr = np.int32(part.indices), np.int32(part.indptr)
        module = importlib.import_module(PEERS[library])
        peer = (module.SVR if regression else module.SVC)(C=C, gamma=gamma, cache_size=2000)
        fit, model = timed(lambda: peer.fit(X, y), 1 if library == "LIBSVM" else 2)
    predict, predictions = timed(lambda: model.predict(X_test), 1 if library == "LIBSVM" else 4)
    return fit, predict, peak_bytes() / 1e9, score(predictions, y_test)


def against_peers(folder):
    for name in (name for name in SETTINGS if has(folder, name)):
        n, d = load(folder, name, MOST_ROWS)[0].shape
        libraries = ["nbkernels", "intelex"] + ["LIBSVM"] * (n <= MOST_LIBSVM_ROWS)
        results = {library: apart(_run, library, folder, name) for library in libraries}
        row = {"Data": f"{name}, {n:,} x {d}"}
        for library in "nbkernels", *PEERS:
            found = results.get(library)
            row[library] = (
                "{:.2f} s, {:.3f} s, {:.2f} GB, {}".format(*found) if found else "not run"
            )
        ours = results.pop("nbkernels")
        for column, title in enumerate(["Fit", "Predict"]):
            fastest = min(found[column] for found in results.values() if found)
            row[f"{title}, against the faster"] = f"{fastest / ours[column]:.1f}x"
        yield row
