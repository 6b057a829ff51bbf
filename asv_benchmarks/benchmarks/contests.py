"""Small problems, each as a pair of calls: ours, and what people would use instead.

Every function here returns `(ours, theirs)`, which take no arguments and give comparable results.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import scipy.linalg
from numba import njit, prange
from scipy.spatial.distance import cdist

import nbkernels as nbk

from . import byhand

GAMMA = 0.5
LAM = 0.1


def problems(count, n):
    """So many problems of n rows and 3 columns."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((count, n, 3))
    y = np.sin(X[..., 0]) + X[..., 1] * X[..., 2] + 0.3 * rng.standard_normal((count, n))
    return X, y


@njit(parallel=True)
def _our_ridges(X, y, gamma):
    first = np.empty(len(X))
    for i in prange(len(X)):
        first[i] = nbk.fit_ridge(X[i], y[i], nbk.RBF(gamma), lam=LAM, fit_intercept=False).coef[0]
    return first


@njit(parallel=True)
def _their_ridges(X, y, gamma):
    first = np.empty(len(X))
    for i in prange(len(X)):
        first[i] = byhand.ridge(X[i], y[i], gamma, LAM)[0]
    return first


def ridges_in_prange(n, count=10_000):
    """Ours builds a kernel and a whole model for each problem."""
    X, y = problems(count, n)
    return lambda: _our_ridges(X, y, GAMMA), lambda: _their_ridges(X, y, GAMMA)


@njit(parallel=True)
def _our_svms(X, y, gamma):
    totals = np.empty(len(X))
    gaps = np.empty(len(X))
    for i in prange(len(X)):
        model = nbk.fit_sdca(X[i], y[i], nbk.RBF(gamma), lam=LAM, fit_intercept=False)
        total = 0.0
        for coef in model.coef:
            total += abs(coef)
        totals[i] = total
        gaps[i] = model.gap
    return totals, gaps


@njit(parallel=True)
def _their_svms(X, y, gamma, gaps):
    totals = np.empty(len(X))
    for i in prange(len(X)):
        total = 0.0
        for coef in byhand.svm(X[i], y[i], gamma, LAM, gaps[i]):
            total += abs(coef)
        totals[i] = total
    return totals


def svms_in_prange(n, count=10_000):
    """The coordinate loop stops at the duality gap that ours reached on the same problem."""
    X, y = problems(count, n)
    signs = np.where(y > 0, 1.0, -1.0)
    signs[:, :2] = -1, 1
    gaps = np.maximum(_our_svms(X, signs, GAMMA)[1], 1e-9)
    return lambda: _our_svms(X, signs, GAMMA)[0], lambda: _their_svms(X, signs, GAMMA, gaps)


@njit
def _our_gp_ucb(candidates, values, gammas, steps_each, lam):
    steps = len(gammas) * steps_each
    model = nbk.online_ridge(
        nbk.RBF(), lam=lam, n_columns=candidates.shape[1], capacity=steps, candidates=candidates
    )
    for gamma in gammas:
        model.set_kernel(nbk.RBF(gamma))
        for _ in range(steps_each):
            best = np.argmax(model.candidate_mean + 2 * np.sqrt(model.candidate_variance))
            model.add(candidates[best], values[best])
    return model.targets


def gp_ucb():
    """500 steps among 1,000 candidates, with a new bandwidth every 50. Gives the best value."""
    X, y = problems(1, 1000)
    arguments = X[0], y[0], np.linspace(0.5, 1.5, 10), 50, LAM
    return lambda: _our_gp_ucb(*arguments).max(), lambda: byhand.gp_ucb(*arguments).max()


@njit
def _our_values(kernel, X):
    total = 0.0
    for i in range(len(X)):
        for j in range(len(X)):
            total += kernel.value(X[i], X[j])
    return total


@njit
def _their_values(gamma, X):
    total = 0.0
    for i in range(len(X)):
        for j in range(len(X)):
            total += byhand.rbf(gamma, X[i], X[j])
    return total


def kernel_values():
    """A million values, one at a time."""
    X = problems(1, 1000)[0][0]
    kernel = nbk.RBF(GAMMA)
    return lambda: _our_values(kernel, X), lambda: _their_values(GAMMA, X)


def _scipy_gram(X):
    return np.exp(-GAMMA * cdist(X, X, "sqeuclidean"))


def gram_from_python(n):
    X = problems(1, n)[0][0]
    kernel = nbk.RBF(GAMMA)
    return lambda: nbk.gram(kernel, X), lambda: _scipy_gram(X)


def ridge_from_python(n=100):
    (X,), (y,) = problems(1, n)
    kernel = nbk.RBF(GAMMA)

    def by_scipy():
        K = _scipy_gram(X)
        K.flat[:: n + 1] += LAM
        factor = scipy.linalg.cho_factor(K, overwrite_a=True, check_finite=False)
        return scipy.linalg.cho_solve(factor, y, check_finite=False)

    return lambda: nbk.fit_ridge(X, y, kernel, lam=LAM, fit_intercept=False).coef, by_scipy


def svm_from_python(n=100):
    from sklearn.svm import SVC

    (X,), (y,) = problems(1, n)
    labels = y > 0
    kernel = nbk.RBF(GAMMA)
    return (
        lambda: nbk.fit_sdca(X, labels, kernel, lam=LAM).intercept,
        lambda: SVC(C=1 / LAM, gamma=GAMMA).fit(X, labels).intercept_[0],
    )


# The first call, in a new process with an empty cache

FIRST_CALLS = {
    "ridge by hand": "byhand.ridge(X, y, gamma, 0.1)",
    "ridge": "nbk.fit_ridge(X, y, nbk.RBF(gamma), lam=0.1).coef",
    "SDCA": "nbk.fit_sdca(X, signs, nbk.RBF(gamma), lam=0.1).coef",
    "SGD": "nbk.fit_kernel_sgd(X, signs, nbk.RBF(gamma), lam=0.1).coef",
    "gram": "nbk.gram(nbk.RBF(gamma), X)",
    "matvec": "nbk.matvec(nbk.RBF(gamma), X, X, y)",
    "solve_cg": "nbk.solve_cg(A, y).x",
}
_FIRST_CALL = """
import os, sys, tempfile, time
folder = tempfile.TemporaryDirectory()
os.environ["NUMBA_CACHE_DIR"] = folder.name
sys.path.insert(0, {folder!r})
import numba, numpy as np
import byhand
import nbkernels as nbk
X = np.random.default_rng(0).standard_normal(({n}, 3))
y = np.sin(X[:, 0])
arguments = X, y, np.sign(y), X @ X.T + np.eye({n}), 0.5
caller = numba.njit(lambda X, y, signs, A, gamma: {call})
with numba.core.event.install_recorder("numba:run_pass") as passes:
    started = time.perf_counter()
    caller(*arguments)
    seconds = time.perf_counter() - started
ends = [event.data["name"] for _, event in passes.buffer if event.is_end]
print(seconds, sum(name.startswith("nopython_type_inference") for name in ends))
"""


def first_call(name, n=200):
    """Return the seconds that the call takes from compiled code, and its compilations."""
    code = _FIRST_CALL.format(folder=str(Path(__file__).parent), n=n, call=FIRST_CALLS[name])
    output = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True).stdout
    seconds, compilations = output.split()
    return float(seconds), int(compilations)
