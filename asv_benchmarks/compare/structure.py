"""Structured solves and the Gauss transform."""

import numpy as np
import scipy.linalg

import nbkernels as nbk

from ..benchmarks.operators_toeplitz import COLUMNS
from ..benchmarks.workloads import STRUCTURES, structured
from .timing import apart, peak_bytes, timed


def toeplitz():
    lags, b = np.arange(50_000), np.random.default_rng(0).standard_normal(50_000)
    for name, make in COLUMNS.items():
        column = make(lags) + 0.1 * (lags == 0)
        ours, found = timed(lambda c=column: nbk.solve_cg(nbk.Toeplitz(c), b).x, 3)
        peer, expected = timed(lambda c=column: scipy.linalg.solve_toeplitz(c, b))
        errors = (
            np.linalg.norm(scipy.linalg.matmul_toeplitz(column, x) - b) / np.linalg.norm(b)
            for x in (found, expected)
        )
        yield {
            "Column": name,
            "nbkernels, s": f"{ours:.3f}",
            "`solve_toeplitz`, s": f"{peer:.1f}",
            "Ratio": f"{peer / ours:.0f}x",
            "Residuals": ", ".join(f"{error:.0e}" for error in errors),
        }


def _gauss_row(d, n=10**6):
    rng = np.random.default_rng(0)
    (X, Y), v = rng.random((2, n, d)), rng.random(n)
    direct = n / 2000 * timed(lambda: nbk.matvec(nbk.RBF(10), X[:2000], Y, v), 2)[0]
    row = {"d": d, "Direct, s": f"{direct:.0f}"}
    for gamma in 1e0, 1e3, 1e6, 1e9:
        seconds = timed(lambda g=gamma: nbk.gauss_transform(X, Y, v, gamma=g, eps=1e-6), 3)[0]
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
