"""A method for one point has one body, and must keep both worlds' ways with `out`."""

import numpy as np
import pytest
from numba import njit

import nbkernels as nbk
from nbkernels.reduction.base import Embedding

X = np.random.default_rng(0).random((20, 3))
REPORT = nbk.Report(True, "converged", 0, 0.0, "cholesky")


def ridge(coef, intercept):
    return nbk.RidgeModel(nbk.RBF(), X, coef, intercept, 1.0, REPORT)


@pytest.mark.parametrize(
    "make_method",
    [
        lambda: ridge(X, np.ones(3)).predict_one,
        lambda: ridge(X[:, 0], 1.0).gradient_one,
        lambda: Embedding(nbk.RBF(), X, X, np.ones(3)).transform_one,
        lambda: nbk.fit_jl(X, n_components=3).transform_one,
    ],
    ids=["scores", "gradient", "components", "features"],
)
def test_python_fills_any_float_out(make_method):
    method = make_method()
    expected = method(list(X[0]))
    strided = np.empty(6, np.float32)[::2]
    assert method(X[0], strided) is strided
    assert np.array_equal(strided, np.float32(expected))
    point = X[0].copy()
    assert np.array_equal(method(point, point), expected)
    for wrong in np.empty(2), np.empty(3, int), [0.0] * 3:
        with pytest.raises(ValueError, match=r"out must be a float array of the shape \(3,\)"):
            method(X[0], wrong)


def test_out_may_be_none_or_an_array_at_run_time():
    @njit
    def predict(model, x, wants_out):
        out = None
        if wants_out:
            out = np.empty(1)
        for _ in range(1):  # Without it, Python 3.15 copies the call into both branches.
            value = model.predict_one(x, out)
        return value

    model = ridge(X[:, 0], 1.0)
    assert predict(model, X[0], True) == predict(model, X[0], False) == model.predict_one(X[0])


def test_compiled_code_fills_an_out_of_another_float_type():
    model = ridge(X[:, 0], 1.0)
    out = np.empty(3, np.float32)
    assert njit(lambda model, x, out: model.gradient_one(x, out))(model, X[0], out) is out
    assert np.array_equal(out, np.float32(model.gradient_one(X[0])))
