"""The nu SVMs, densities, fits to gradients, and compression."""

import importlib

import numpy as np

import nbkernels as nbk

from ..benchmarks.workloads import standardised, surface
from .datasets import has, load, score
from .svm import SETTINGS
from .timing import apart, best_seconds, peak_bytes, timed

MODULES = {"nbkernels": "nbkernels.sklearn", "LIBSVM": "sklearn.svm", "intelex": "sklearnex.svm"}
NU_PROBLEMS = [
    ("OneClassSVM", "cod_rna"),
    ("OneClassSVM", "elevators"),
    ("NuSVC", "cod_rna"),
    ("NuSVR", "elevators"),
]
PEER_QUERIES = 500  # scikit-learn's time for all the rows is scaled up from its time for these.


def _nu_fit(library, estimator, folder, name):
    X, X_test, y, y_test = load(folder, name)
    C, gamma = SETTINGS[name]
    options = {"gamma": gamma, "cache_size": 2000}
    if estimator == "NuSVR":
        y, y_test = standardised(y, y_test)
        options["C"] = C
    elif estimator == "OneClassSVM":
        y_test = np.ones(len(y_test))  # The score is then the share of the test rows inside.
    kind = getattr(importlib.import_module(MODULES[library]), estimator, None)
    if kind is None:
        return None
    X = X.astype(np.float32)
    seconds, model = timed(lambda: kind(**options).fit(X, y), 1 if library == "LIBSVM" else 3)
    return seconds, score(model.predict(X_test.astype(np.float32)), y_test)


def nu_svms(folder):
    for estimator, name in NU_PROBLEMS:
        if has(folder, name):
            found = {lib: apart(_nu_fit, lib, estimator, folder, name) for lib in MODULES}
            row = {"Estimator": estimator, "Data": name}
            row |= {lib: "{:.2f} s, {}".format(*own) if own else "" for lib, own in found.items()}
            ours = found.pop("nbkernels")[0]
            yield row | {
                f"Against {lib}": f"{own[0] / ours:.1f}x" if own else ""
                for lib, own in found.items()
            }


def densities():
    from sklearn.neighbors import KernelDensity

    from nbkernels.sklearn import KernelDensity as OurDensity

    for n, d in (20_000, 8), (1_000_000, 2):
        X, queries = np.random.default_rng(0).standard_normal((2, n, d))

        def ours(X=X, queries=queries):
            return OurDensity(bandwidth="scott").fit(X).score_samples(queries)

        seconds, found = timed(ours, 2)
        building, peer = timed(lambda X=X: KernelDensity(bandwidth="scott").fit(X))
        few = queries[:PEER_QUERIES]
        scoring, expected = timed(lambda peer=peer, few=few: peer.score_samples(few))
        peer_seconds = building + scoring * n / PEER_QUERIES
        yield {
            "Rows, and as many queries": f"{n:,} x {d}",
            "Seconds": f"{seconds:.2f}",
            "scikit-learn's": f"{peer_seconds:,.0f}",
            "Ratio": f"{peer_seconds / seconds:,.0f}x",
            "Error in log": f"{np.abs(found[:PEER_QUERIES] - expected).max():.0e}",
        }


def _gradient_fit(kernel, n, d):
    from nbkernels.solvers.gradient_ridge import observations_gram

    X, y, G = surface(n, d)
    X_test, y_test, _ = surface(1000, d, seed=1)
    nbk.fit_ridge(X[:200], y[:200], kernel, lam=1e-4, gradients=G[:200])  # Compiles.
    seconds, model = timed(lambda: nbk.fit_ridge(X, y, kernel, lam=1e-8, gradients=G))
    K = observations_gram(kernel, X, True, True)
    vector = np.ones((1, K.size))
    others = X.copy()
    products = best_seconds(
        {
            "gradients": lambda: K.multiply(vector, True),
            "plain": lambda: nbk.matvec(kernel, X, others, y),
            "symmetric": lambda: nbk.matvec(kernel, X, X, y),
        }
    )
    plain = nbk.fit_ridge(X, y, kernel, lam=1e-8)
    return {
        "Kernel": type(kernel).__name__,
        "Equations": f"{K.size:,}",
        "Fit": f"{seconds:.1f} s, {model.report.iterations} iterations",
        "GB": f"{peak_bytes() / 1e9:.2f}",
        "Product, ms": f"{1e3 * products['gradients']:.0f}",
        "In plain products": f"{products['gradients'] / products['plain']:.1f}",
        "In symmetric ones": f"{products['gradients'] / products['symmetric']:.1f}",
        "Error": score(model.predict(X_test), y_test),
        "From values alone": score(plain.predict(X_test), y_test),
    }


def gradients():
    for kernel in nbk.RBF(0.02), nbk.Matern(2.5, 8.0):
        yield apart(_gradient_fit, kernel, 2000, 30)


def compression(folder):
    if not has(folder, "elevators"):
        return
    X, X_test, y, y_test = load(folder, "elevators")
    y, y_test = standardised(y, y_test)
    C, gamma = SETTINGS["elevators"]
    models = {
        "Ridge": nbk.fit_ridge(X, y, nbk.RBF(gamma), lam=1 / C),
        "SVR": nbk.fit_sdca(X, y, nbk.RBF(gamma), loss="epsilon_insensitive", lam=1 / C),
    }
    for name, model in models.items():
        seconds, small = timed(lambda model=model: nbk.compress(model, n_centers=500))
        change = np.sqrt(np.mean((small.predict(X_test) - model.predict(X_test)) ** 2))
        yield {
            "Model": f"{name}, {len(model.coef):,} centres",
            "Before": score(model.predict(X_test), y_test),
            "On 500 centres": score(small.predict(X_test), y_test),
            "Change, reported": f"{small.report.residual:.3f}",
            "On the test rows": f"{change:.3f}",
            "Seconds": f"{seconds:.1f}",
        }
