"""Rough kernels, narrow kernels and small lam, where the plain methods are slow.

`solvers` uses only public names, so it also runs on an earlier version, to compare with that.
"""

import warnings
from functools import partial

import numpy as np
from scipy.spatial.distance import cdist

import nbkernels as nbk

from ..benchmarks.workloads import FLOATS, rough_map, standardised
from .datasets import has, load, score
from .timing import apart, peak_bytes, timed

COSTS = 0.01, 0.1, 1, 10, 100, 1000
WARM_UP_ROWS = 17_000  # Enough to compile every path that the whole fit takes.


def _ridge_on_a_map(folder):
    return rough_map(40_000), partial(nbk.fit_ridge, kernel=nbk.Matern(1.5, 0.1), lam=1e-4)


def _ridge_on_protein(folder):
    X, X_test, y, y_test = load(folder, "protein")
    fit = partial(nbk.fit_ridge, kernel=nbk.Matern(0.5, 2.0), lam=1e-3)
    return (X, X_test, *standardised(y, y_test)), fit


def _logistic(folder, name, rows, gamma, loss, lam):
    return load(folder, name, rows), partial(
        nbk.fit_sdca, kernel=nbk.RBF(gamma), loss=loss, lam=lam
    )


def _fit(make_problem, *arguments):
    (X, X_test, y, y_test), fit = make_problem(*arguments)
    with warnings.catch_warnings(action="ignore"):  # The table says whether it converged.
        fit(X[:WARM_UP_ROWS], y[:WARM_UP_ROWS], max_iter=2)
        seconds, model = timed(lambda: fit(X, y, progress=False))
    return {
        "Seconds": f"{seconds:.1f}",
        "GB": f"{peak_bytes() / 1e9:.2f}",
        "Iterations": model.report.iterations if model.report.converged else model.report.reason,
        "Test": score(model.predict(X_test), y_test),
    }


def solvers(folder):
    problems = {"Ridge, 40,000 points of a square, `Matern(1.5, 0.1)`, 1e-4": [_ridge_on_a_map]}
    if has(folder, "protein"):
        problems["Ridge, protein, `Matern(0.5, 2)`, 1e-3"] = [_ridge_on_protein]
    for title, *settings in (
        ("Logistic, cod_rna, `RBF(0.125)`, 1e-3", "cod_rna", None, 0.125, "logistic", 1e-3),
        ("Logistic, 6,000 rows of it, 1e-5", "cod_rna", 6000, 0.125, "logistic", 1e-5),
        ("Multinomial, letter, `RBF(0.25)`, 1", "letter", None, 0.25, "multinomial", 1.0),
    ):
        if has(folder, settings[0]):
            problems[title] = [_logistic, *settings]
    for title, (make_problem, *settings) in problems.items():
        yield {"Loss, data, kernel, lam": title} | apart(_fit, make_problem, folder, *settings)


def narrow_products(n=200_000):
    """Each narrow kernel has 1% of its values above 1e-14. The wide one has no value to skip."""
    rng = np.random.default_rng(0)
    points = rng.random((n, 3))
    reach = np.quantile(cdist(points[:1000], points[1000:2000]), 0.01)
    manhattan_reach = np.quantile(cdist(points[:1000], points[1000:2000], "cityblock"), 0.01)
    kernels = {
        "RBF": lambda scale: nbk.RBF(32.2 / (scale * reach) ** 2),
        "Laplacian": lambda scale: nbk.Laplacian(32.2 / (scale * manhattan_reach)),
        "Matern 3/2": lambda scale: nbk.Matern(1.5, scale * reach / 20.7),
    }
    for name, kernel in kernels.items():
        for dtype in FLOATS:
            X = points.astype(dtype)
            v = rng.standard_normal(n, dtype)
            narrow, product = timed(partial(nbk.matvec, kernel(1), X, X, v), 3)
            wide, _ = timed(partial(nbk.matvec, kernel(100), X, X, v))
            exact = nbk.gram(kernel(1), np.float64(X[:200]), np.float64(X)) @ v
            yield {
                "Kernel": f"{name}, {dtype}",
                "Narrow, s": f"{narrow:.2f}",
                "Wide, s": f"{wide:.1f}",
                "Ratio": f"{wide / narrow:.1f}x",
                "Error": f"{np.abs(product[:200] - exact).max() / np.abs(exact).max():.0e}",
            }


def _objective(X, y, coef, intercept, loss, C):
    classes = np.unique(y)
    signs = np.where(y[:, None] == (classes if len(classes) > 2 else classes[1:]), 1, -1)
    margins = signs * (X @ coef.reshape(X.shape[1], -1) + intercept)
    losses = np.logaddexp(0, -margins) if loss == "logistic" else np.maximum(0, 1 - margins)
    return C * losses.sum() + (coef**2).sum() / 2


def _beside_liblinear(X, y, loss, C):
    from sklearn.linear_model import LogisticRegression
    from sklearn.multiclass import OneVsRestClassifier
    from sklearn.svm import LinearSVC

    peer = LinearSVC(loss="hinge", C=C)
    if loss == "logistic":
        peer = OneVsRestClassifier(LogisticRegression(solver="liblinear", C=C))
    repeats = 5 if X.nnz < 1e6 else 1
    with warnings.catch_warnings(action="ignore"):  # LIBLINEAR reaches its iteration limit.
        peer_seconds, _ = timed(partial(peer.fit, X, y), repeats)
    fit = partial(nbk.fit_linear_sdca, X, y, loss=loss, lam=1 / C, progress=False)
    seconds, model = timed(fit, max(repeats, 2))  # The first call may compile.
    parts = getattr(peer, "estimators_", [peer])
    coef = np.vstack([part.coef_ for part in parts]).T
    theirs = _objective(X, y, coef, np.hstack([part.intercept_ for part in parts]), loss, C)
    ours = _objective(X, y, model.coef, model.intercept, loss, C)
    return f"{seconds:.2g} s, {peer_seconds / seconds:.1f}x, {theirs / ours:.4g}"


def liblinear(folder):
    for name in (name for name in ("a9a", "news20") if has(folder, name)):
        X, _, y, _ = load(folder, name)
        X.indices = np.int32(X.indices)  # LIBLINEAR takes no others.
        X.indptr = np.int32(X.indptr)
        for loss in "logistic", "hinge":
            cells = {f"C = {C:,}": _beside_liblinear(X, y, loss, C) for C in COSTS}
            yield {"Data, loss": f"{name}, {loss}"} | cells
