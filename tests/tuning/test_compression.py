import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import nbkernels as nbk

_rng = np.random.default_rng(0)
X, NEW = np.split(_rng.uniform(-2, 2, (3000, 3)), [1000])
Y = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + 0.2 * _rng.standard_normal(1000)
GRADES = np.digitize(Y, [-0.7, 0.7])
RBF = nbk.RBF(0.3)
MODELS = {
    "ridge": lambda: nbk.fit_ridge(X, np.c_[Y, -Y], RBF, lam=0.1, variance=True),
    "sparse": lambda: nbk.fit_ridge(scipy.sparse.csr_array(X), Y, RBF, lam=0.1),
    "trends": lambda: nbk.fit_ridge(X, Y, RBF + 1e12 * nbk.Linear(), lam=0.1),
    "svr": lambda: nbk.fit_sdca(X, Y, RBF, loss="epsilon_insensitive", lam=0.1),
    "poisson": lambda: nbk.fit_sdca(X, np.round(Y + 7), RBF, loss="poisson", lam=1),
    "gp": lambda: nbk.fit_gp(X, Y, RBF),
    "svm": lambda: nbk.fit_sdca(X, Y > 0, RBF, lam=1),
    "pairs": lambda: nbk.fit_sdca(X, GRADES, RBF, lam=1),
    "multinomial": lambda: nbk.fit_sdca(X, GRADES, RBF, loss="multinomial", lam=1),
    "planned": lambda: nbk.fit(X, Y, RBF),
    "table": lambda: nbk.fit(pd.DataFrame(X), Y),
    "table classes": lambda: nbk.fit(X, GRADES, task="classification"),
}


@pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)
def test_a_compressed_model_predicts_alike_and_is_saved(make, tmp_path):
    model = make()
    nbk.save(nbk.compress(model, n_centers=120), tmp_path / "model")
    small = nbk.load(tmp_path / "model")
    assert len(small.coef) <= 120 < len(model.coef)
    if hasattr(model, "classes"):
        assert np.mean(small.predict(NEW) == model.predict(NEW)) > 0.94
    else:
        assert np.std(small.predict(NEW) - model.predict(NEW)) < 0.03 * np.std(Y)


@pytest.mark.parametrize("rows", [None, NEW[:1000]])
@pytest.mark.parametrize("count", [10, 60])
def test_the_report_has_the_error_on_new_rows(count, rows):
    model = nbk.fit_ridge(X, Y, RBF, lam=0.1)
    small = nbk.compress(model, count, X=rows)
    error = np.sqrt(np.mean((small.predict(NEW[1000:]) - model.predict(NEW[1000:])) ** 2))
    assert small.report.residual == pytest.approx(error, rel=0.4)


def test_a_small_model_is_kept_and_one_without_centres_is_refused():
    model = nbk.fit_ridge(X[:20], Y[:20], RBF, lam=0.1)
    assert np.array_equal(nbk.compress(model, 20).predict(NEW), model.predict(NEW))
    with pytest.raises(TypeError, match="LinearRegressor is not"):
        nbk.compress(nbk.fit_linear_sdca(X, Y, loss="squared", lam=1), 2)
    with pytest.raises(ValueError, match="n_centers"):
        nbk.compress(model, 0)


def test_a_one_class_svm_keeps_its_inside_and_its_outside():
    model = nbk.fit_one_class_svm(X, nbk.RBF(0.1), nu=0.05)
    points = np.vstack([NEW, 5 * NEW])
    assert np.mean(nbk.compress(model, 20).predict(points) == model.predict(points)) > 0.95
