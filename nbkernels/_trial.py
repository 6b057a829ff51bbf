"""A short test of a Numba that is newer than we know, for faults that would raise no error.

It takes some seconds, once for each installation. It starts no threads, since the user has yet to
choose them.
"""

from typing import Any

import numba
import numpy as np

from nbkernels._compile import InputError, njit
from nbkernels._compile.cache import PACKAGE_HASH
from nbkernels._compile.internals.cache_entries import cache_entry_of
from nbkernels._compile.linking import is_on_disk
from nbkernels.kernels.points import dot
from nbkernels.kernels.rbf import RBF
from nbkernels.pairwise.gram import gram
from nbkernels.solvers.ridge import fit_ridge

_GAMMA = 0.1
_LAM = 0.5


def _require(condition: Any, failure: str) -> None:
    if not condition:
        raise RuntimeError(failure)


@numba.njit
def _square(x: Any) -> float:
    return dot(x, x)


@numba.njit
def _fitted_values(X: Any, y: Any, gamma: float, lam: float) -> Any:
    """Build a kernel and fit a model, as a user's compiled function would."""
    model = fit_ridge(X, y, RBF(gamma), lam=lam, fit_intercept=False, parallel=False)
    return model.predict(X, parallel=False)


@njit(hot=False)
def _passed() -> None:
    """Compiled only after a trial has passed, so that its file in the cache records that."""


def run_trial_once() -> None:
    """Raise an error unless this Numba passes the trial, or has passed it before."""
    if is_on_disk(f"{__name__}._passed", ()):
        return
    X = np.random.default_rng(0).standard_normal((70, 30))
    y = np.sin(X[:, 0])
    K = np.exp(-_GAMMA * ((X[:, None] - X) ** 2).sum(axis=2))

    # Without its stamp, a user's cached function would go on running an old version's code.
    _square(y)
    _require(PACKAGE_HASH.encode() in cache_entry_of(_square), "cached functions are not stamped")

    for dtype, tolerance in (np.float32, 1e-5), (np.float64, 1e-12):
        values = gram(RBF(_GAMMA), X.astype(dtype), parallel=False)
        _require(np.abs(values - K).max() < tolerance, "a Gram matrix is wrong")

    expected = K @ np.linalg.solve(K + _LAM * np.eye(len(K)), y)
    _require(np.allclose(_fitted_values(X, y, _GAMMA, _LAM), expected), "a fit is wrong")
    try:
        _fitted_values(X, y, _GAMMA, -_LAM)
    except InputError:
        _passed()
    else:
        raise RuntimeError("an error in compiled code is lost")
