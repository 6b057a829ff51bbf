"""Limits on memory hold, and Ctrl-C is answered. Most of these need a process of their own."""

import sys

import numpy as np
import pytest
import scipy.sparse

import nbkernels as nbk
from nbkernels._compile import lapack
from nbkernels.pairwise import streamed
from tests.reference import blobs

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.mark.parametrize("form", [np.float32, scipy.sparse.csr_array])
def test_a_streamed_matrix_gives_the_same_models(form, monkeypatch):
    X, labels = blobs([900, 800, 700])
    X, y, kernel = form(X), np.sin(X[:, 0]), nbk.RBF(0.3)
    fits = [
        lambda: nbk.fit_sdca(X, labels, kernel, lam=1, tol=1e-5, memory_budget=3e5),
        lambda: nbk.fit_sdca(X, y, kernel, loss="squared", lam=1, tol=1e-10, memory_budget=3e6),
        lambda: nbk.fit_kernel_sgd(X, y, kernel, loss="squared", lam=1, memory_budget=3e6),
        lambda: nbk.fit_ridge(X, y, kernel, lam=1, memory_budget=3e6),
    ]
    expected = [fit() for fit in fits]
    monkeypatch.setattr(streamed, "_PREPARED_BYTES", 1e9)
    monkeypatch.setattr(streamed, "_BAND_BYTES", 1e5)
    for fit, usual in zip(fits, expected, strict=True):
        method = "decision_function" if hasattr(usual, "classes") else "predict"
        np.testing.assert_allclose(getattr(fit(), method)(X), getattr(usual, method)(X), atol=1e-3)


WIDE = """
    import resource
    import numpy as np
    import psutil
    import nbkernels as nbk

    X = np.random.default_rng(0).standard_normal((12_000, 784), np.float32)
    y, kernel = X[:, 0] > 0, nbk.RBF(1 / 784)
"""


@linux_only
@pytest.mark.parametrize("loss", ["hinge", "logistic"])
def test_a_fit_takes_its_budget_and_a_few_times_the_data(programs, loss):
    measured = f"""
    def peak():
        with open("/proc/self/status") as lines:
            return next(1024 * int(line.split()[1]) for line in lines if line.startswith("VmHWM"))

    nbk.fit_sdca(X[:2500], y[:2500], kernel, loss="{loss}", lam=1, memory_budget=1e6)  # Compiles.
    with open("/proc/self/clear_refs", "w") as file:
        file.write("5")  # Resets the peak.
    before = peak()
    model = nbk.fit_sdca(X, y, kernel, loss="{loss}", lam=1, memory_budget=1e6)
    print(model.report.converged, (peak() - before) / X.nbytes)
    """
    programs.write("budget.py", WIDE + measured)
    converged, growth = programs.run("budget.py").split()
    assert converged == "True"
    assert float(growth) < 4


@linux_only
def test_the_default_budget_follows_ulimit(programs):
    limited = """
    nbk.fit_sdca(X[:2500], y[:2500], kernel, lam=1)  # Compiles.
    limit = psutil.Process().memory_info().vms + 500_000_000
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    print(nbk.fit_sdca(X, y, kernel, lam=1).report.converged)
    try:
        nbk.gram(kernel, X)
    except MemoryError as error:
        print(error)
    """
    programs.write("limited.py", WIDE + limited)
    assert programs.run("limited.py").startswith("True\nThe Gram matrix needs 0.576 GB of memory")


@pytest.mark.parametrize("n", [1, 2, 31, 32, 33, 200])
def test_eigenpairs_in_steps_are_lapacks(n, monkeypatch, rng):
    monkeypatch.setattr(lapack, "CALL_OPERATIONS", 1)
    half = rng.standard_normal((n, n))
    matrix = half + half.T
    values, vectors = lapack.eigenpairs_in_steps(np.triu(matrix))
    np.testing.assert_allclose(values, np.linalg.eigvalsh(matrix), atol=1e-12)
    np.testing.assert_allclose(vectors.T * values @ vectors, matrix, atol=1e-12)


def test_leave_one_out_on_many_rows_goes_through_those_steps(monkeypatch, rng):
    X, kernel = rng.standard_normal((1600, 3)), nbk.RBF(0.3)
    inverse = np.linalg.inv(nbk.gram(kernel, X) + 0.1 * np.eye(1600))
    monkeypatch.delattr(scipy.linalg, "eigh")  # One call, which Ctrl-C could not interrupt.
    monkeypatch.delattr(np.linalg, "eigh")
    found = nbk.leave_one_out(X, X[:, 0], kernel, [0.1], fit_intercept=False).errors
    assert found == pytest.approx(np.mean((inverse @ X[:, 0] / np.diag(inverse)) ** 2))
