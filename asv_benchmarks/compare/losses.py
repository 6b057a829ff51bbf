"""Kernel logistic regression, kernel SGD and the linear solvers, against scikit-learn."""

import warnings

import numpy as np

import nbkernels as nbk

from .datasets import has, load, score
from .timing import timed


def _row(method, seconds, objective, result):
    return {
        "Method": method,
        "Seconds": f"{seconds:.2f}",
        "Objective": f"{objective:.1f}",
        "Test": result,
    }


def kernel_logistic(folder):
    from sklearn.kernel_approximation import Nystroem
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    if not has(folder, "cod_rna"):
        return
    (X, X_test, y, y_test), kernel, lam = load(folder, "cod_rna"), nbk.RBF(0.125), 0.1
    X, X_test = np.float32(X), np.float32(X_test)
    for fit, options in (nbk.fit_sdca, {"tol": 1e-4}), (nbk.fit_kernel_sgd, {"epochs": 10}):
        options |= {"loss": "logistic", "lam": lam, "progress": False}
        seconds, model = timed(lambda f=fit, o=options: f(X, y, kernel, **o), 3)
        coef = np.zeros(len(y))
        coef[model.support] = model.coef
        found = nbk.objectives(X, y, kernel, nbk.Logistic(), coef, lam, intercept=model.intercept)
        yield _row(f"`{fit.__name__}`", seconds, found.primal, score(model.predict(X_test), y_test))
    features = Nystroem(gamma=0.125, n_components=2048, random_state=0)
    peer = make_pipeline(features, LogisticRegression(C=1 / lam, max_iter=1000))
    seconds, _ = timed(lambda: peer.fit(X, y), 2)
    losses = np.logaddexp(0, -y * np.float64(peer.decision_function(X))).sum()
    objective = losses + lam * (peer[-1].coef_ ** 2).sum() / 2
    yield _row(
        "`Nystroem(2048)`, `LogisticRegression`",
        seconds,
        objective,
        score(peer.predict(X_test), y_test),
    )


def linear(folder):
    from sklearn.svm import LinearSVC

    if not has(folder, "news20"):
        return
    X, X_test, y, y_test = load(folder, "news20")
    X.indices, X.indptr, single = np.int32(X.indices), np.int32(X.indptr), X.astype(np.float32)
    signs = np.where(y[:, None] == np.unique(y), 1, -1)
    fits = {
        "`fit_linear_sdca`, float32": lambda: nbk.fit_linear_sdca(single, y, lam=1, progress=False),
        "`fit_linear_sdca`, float64": lambda: nbk.fit_linear_sdca(X, y, lam=1, progress=False),
        "`fit_linear_sgd`, float32": lambda: nbk.fit_linear_sgd(single, y, lam=1, progress=False),
        "`LinearSVC`": lambda: LinearSVC(loss="hinge").fit(X, y),
        "`LinearSVC`, tol 1e-3": lambda: LinearSVC(loss="hinge", tol=1e-3).fit(X, y),
    }
    for method, fit in fits.items():
        with warnings.catch_warnings(action="ignore"):  # LinearSVC reaches its iteration limit.
            seconds, model = timed(fit, 3)
        coef = model.coef_ if isinstance(model, LinearSVC) else model.coef
        objective = (
            np.maximum(0, 1 - signs * model.decision_function(X)).sum() + (coef**2).sum() / 2
        )
        yield _row(method, seconds, objective, score(model.predict(X_test), y_test))
