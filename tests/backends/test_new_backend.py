"""A back end that follows the architecture page serves every exact solver."""

from dataclasses import dataclass

import numpy as np
import pytest

import nbkernels as nbk
from nbkernels._inputs.backend import LOADERS
from nbkernels.backends.cpu import CpuBackend
from nbkernels.linalg.operator import GramOperator
from tests.reference import blobs, rbf


@dataclass(frozen=True, eq=False)
class InNumPy(GramOperator):
    size: int
    K: np.ndarray

    def multiply(self, vectors, exact):
        return vectors @ self.K

    def diagonal(self):
        return self.K.diagonal().copy()

    def fill_block(self, rows, columns, out):
        out[:] = self.K[np.ix_(rows, columns)]


class NumPyBackend(CpuBackend):
    def gram_operator(self, kernel, X, budget, **options):
        self.was_asked = True
        return InNumPy(X.count, rbf(X.values, X.values, kernel.gamma)), budget


@pytest.mark.parametrize(
    ("fit", "options"),
    [
        (nbk.fit_ridge, {"method": "cg", "tol": 1e-9}),
        (nbk.fit_ridge, {"method": "cholesky"}),
        (nbk.fit_sdca, {"loss": "epsilon_insensitive", "tol": 1e-7}),
        (nbk.fit_sdca, {"loss": "squared", "tol": 1e-12}),
        (nbk.fit_sdca, {"loss": "squared", "tol": 1e-12, "uniform": True}),
        (nbk.fit_kernel_sgd, {"loss": "squared"}),
    ],
)
@pytest.mark.usefixtures("general_paths")
def test_three_methods_are_enough(fit, options, monkeypatch):
    X = blobs([30, 30])[0]
    arguments = X, np.sin(X[:, 0]), nbk.RBF(0.3)
    expected = fit(*arguments, lam=0.5, **options)
    backend = NumPyBackend()
    monkeypatch.setitem(LOADERS, "cpu", lambda: backend)
    model = fit(*arguments, lam=0.5, **options)
    assert backend.was_asked
    np.testing.assert_allclose(model.predict(X), expected.predict(X), atol=1e-4)
