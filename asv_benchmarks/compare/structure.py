"""Structured solves and the Gauss transform."""

from functools import partial

import numpy as np
import scipy.linalg

import nbkernels as nbk

from ..benchmarks.structured_toeplitz import COLUMNS
from ..benchmarks.workloads import STRUCTURES, structured
from .timing import apart, peak_bytes, timed

DIRECT_ROWS = 2000  # The whole direct product takes minutes, so its time is scaled up from these.


def _solve_toeplitz(column, b):
    return nbk.solve_cg(nbk.Toeplitz(column), b).x


def _relative_residual(column, x, b):
    return np.linalg.norm(scipy.linalg.matmul_toeplitz(column, x) - b) / np.linalg.norm(b)


def toeplitz():
    lags = np.arange(50_000)
    b = np.random.default_rng(0).standard_normal(len(lags))
    for name, make_column in COLUMNS.items():
        column = make_column(lags)
        column[0] += 0.1
        ours, found = timed(partial(_solve_toeplitz, column, b), repeats=3)
        peer, expected = timed(partial(scipy.linalg.solve_toeplitz, column, b))
        residuals = [_relative_residual(column, x, b) for x in (found, expected)]
        yield {
            "Column": name,
            "nbkernels, s": f"{ours:.3f}",
            "`solve_toeplitz`, s": f"{peer:.1f}",
            "Ratio": f"{peer / ours:.0f}x",
            "Residuals": ", ".join(f"{residual:.0e}" for residual in residuals),
        }


def _gauss_row(d, n=10**6):
    rng = np.random.default_rng(0)
    X, Y = rng.random((2, n, d))
    v = rng.random(n)
    sample_seconds, _ = timed(partial(nbk.matvec, nbk.RBF(10), X[:DIRECT_ROWS], Y, v), repeats=2)
    direct = n / DIRECT_ROWS * sample_seconds
    row = {"d": d, "Direct, s": f"{direct:.0f}"}
    for gamma in 1e0, 1e3, 1e6, 1e9:
        seconds, _ = timed(partial(nbk.gauss_transform, X, Y, v, gamma=gamma, eps=1e-6), repeats=3)
        row[f"gamma {gamma:.0e}"] = f"{seconds:.2f} s, {direct / seconds:.0f}x"
    return row


def gauss():
    return map(_gauss_row, (1, 2, 3))


def _fit(name, n):
    kernel, X, y = structured(name, 2000)
    nbk.fit_ridge(X, y, kernel, lam=0.1, method=name.split(",")[0])
    kernel, X, y = structured(name, n)
    seconds, model = timed(lambda: nbk.fit_ridge(X, y, kernel, lam=0.1))
    assert model.report.converged
    assert name.startswith(model.report.method)
    return f"{seconds:.2f} s, {peak_bytes() / 1e9:.2f} GB"


def fits():
    for name in STRUCTURES:
        apart(_fit, name, 100_000)  # Compiling takes memory too.
        yield {"Structure": name} | {f"{n:,} rows": apart(_fit, name, n) for n in (10**5, 10**6)}
