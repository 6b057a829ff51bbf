"""The estimators, tuning and gradients: against scikit-learn, and the functions under them."""

import importlib

import numpy as np
from numba import njit

import nbkernels as nbk

from ..benchmarks.workloads import flights, late_flights, sparse_points
from .timing import best_seconds, timed

GAMMA, LAM = 0.125, 0.1
KERNEL = nbk.RBF(GAMMA)


def _estimators(n):
    """For each: scikit-learn's module, the parameters, the data, and the same work without it."""
    (X, _, y, _), late, wide = flights(n), late_flights(n)[2], sparse_points(50_000, 100, n)
    dense, m = np.random.default_rng(0).standard_normal((n, 2000)), min(1024, n // 5)
    tube, rbf = {"loss": "epsilon_insensitive", "lam": 1}, {"gamma": GAMMA, "n_components": m}
    return {
        "SVC": ("svm", {"gamma": GAMMA}, X, late, lambda: nbk.fit_sdca(X, late, KERNEL, lam=1)),
        "SVR": ("svm", {"gamma": GAMMA}, X, y, lambda: nbk.fit_sdca(X, y, KERNEL, **tube)),
        "KernelRidge": (
            *("kernel_ridge", {"kernel": "rbf", "gamma": GAMMA, "alpha": LAM}, X, y),
            lambda: nbk.fit_ridge(X, y, KERNEL, lam=LAM, fit_intercept=False),
        ),
        "Nystroem": (
            *("kernel_approximation", rbf, X, None),
            lambda: nbk.fit_nystrom(X, KERNEL, n_centers=m),
        ),
        "RBFSampler": (
            *("kernel_approximation", rbf, X, None),
            lambda: nbk.fit_kitchen_sinks(X, KERNEL, n_features=m),
        ),
        "GaussianRandomProjection": (
            *("random_projection", {"n_components": m}, dense, None),
            lambda: nbk.fit_jl(dense, n_components=m, kind="gaussian"),
        ),
        "SparseRandomProjection": (
            *("random_projection", {"n_components": m, "dense_output": True}, wide, None),
            lambda: nbk.fit_jl(wide, n_components=m, kind="hashed"),
        ),
    }


def _use(model, X):
    return model.predict(X) if hasattr(model, "predict") else model.transform(X)


def _seconds(n, name, against_peer):
    """To fit and then to predict or transform the same rows: by our estimator, and by the other."""
    import nbkernels.sklearn

    module, parameters, X, y, direct = _estimators(n)[name]
    ours = getattr(nbkernels.sklearn, name)(**parameters)
    peer = getattr(importlib.import_module(f"sklearn.{module}"), name)(**parameters)
    other = (lambda: peer.fit(X, y)) if against_peer else direct
    contenders = {"ours": lambda: _use(ours.fit(X, y), X), "other": lambda: _use(other(), X)}
    return best_seconds(contenders, rounds=6).values()


def estimators():
    for name in _estimators(500):
        (small, peer), (large, direct) = _seconds(500, name, True), _seconds(20_000, name, False)
        yield {
            "Estimator": f"`{name}`",
            "500 rows, ms": f"{1e3 * small:.2f}",
            "Against scikit-learn": f"{peer / small:.1f}x",
            "20,000 rows, s": f"{large:.3f}",
            "Over the function's time": f"{large / direct - 1:+.0%}",
        }


@njit
def _repeat(model, X, with_gradient):
    slope = np.empty(X.shape[1])
    for x in X:
        if with_gradient:
            model.value_and_gradient(x, slope)
        else:
            model.predict_one(x)


def tuning():
    from sklearn.kernel_ridge import KernelRidge
    from sklearn.model_selection import GridSearchCV

    (X, X_test, y, _), lams = flights(5000), np.logspace(-4, 2, 30)
    ours, _ = timed(lambda: nbk.leave_one_out(X, y, KERNEL, lams), 2)
    search = GridSearchCV(KernelRidge(kernel="rbf", gamma=GAMMA), {"alpha": lams}, refit=False)
    peer = min(timed(lambda Z=Z: search.fit(Z, y.astype(Z.dtype)))[0] for Z in (X, np.float32(X)))
    result = f"{ours:.1f} s, against {peer:.1f} s: {peer / ours:.1f}x"
    yield {"Work": "`leave_one_out` against `GridSearchCV`", "Result": result}

    model = nbk.fit_ridge(X[:1000], y[:1000], KERNEL, lam=LAM)
    both, value = (timed(lambda g=g: _repeat(model, X_test, g), 5)[0] for g in (True, False))
    result = f"{1e6 * both / len(X_test):.2f} microseconds, {both / value:.1f}x `predict_one`"
    yield {"Work": "`value_and_gradient`", "Result": result}
