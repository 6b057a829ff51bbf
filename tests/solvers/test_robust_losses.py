import numpy as np
import pytest
import scipy.sparse
from numba import njit
from sklearn import linear_model

import nbkernels as nbk
from nbkernels.testing import check_loss
from tests.reference import rbf

_rng = np.random.default_rng(0)
X = _rng.standard_normal((400, 4))
SIGNAL = X @ [0.5, -0.3, 0.2, 0] + 1
Y = SIGNAL + 0.3 * _rng.standard_t(2, 400)
COUNTS = _rng.poisson(np.exp(SIGNAL))
RBF = nbk.RBF(0.1)


def by_kernel(X, y, **options):
    return nbk.fit_sdca(X, y, nbk.Linear(), **options)


SMOOTH_SOLVERS = [by_kernel, nbk.fit_linear_sdca, nbk.fit_sag, nbk.fit_coordinate_descent]


@pytest.mark.parametrize(
    "loss", [nbk.Huber(0.7), nbk.Quantile(0.2), nbk.Poisson(), nbk.SquaredEpsilonInsensitive(0.3)]
)
def test_the_methods_of_a_loss_agree(loss):
    check_loss(loss)


@pytest.mark.parametrize("fit", SMOOTH_SOLVERS)
@pytest.mark.parametrize(("lam", "unit"), [(400, 1), (1e-3, 1), (1, 1e6)])
def test_poisson_regression_is_scikit_learns(fit, lam, unit):
    peer = linear_model.PoissonRegressor(alpha=lam / 400, solver="newton-cholesky", tol=1e-8 * unit)
    expected = peer.fit(X, unit * COUNTS).predict(X)
    assert fit(X, unit * COUNTS, loss="poisson", lam=lam, tol=1e-9).predict(X) == pytest.approx(
        expected, rel=1e-3
    )


@pytest.mark.parametrize("fit", SMOOTH_SOLVERS)
def test_huber_regression_is_scikit_learns_at_its_scale(fit):
    peer = linear_model.HuberRegressor(alpha=2.0, tol=1e-10).fit(X, Y)
    loss = nbk.Huber(peer.epsilon * peer.scale_)
    model = fit(X, Y, loss=loss, lam=peer.alpha * peer.scale_, tol=1e-10)
    assert model.predict(X) == pytest.approx(peer.predict(X), abs=1e-3)


@pytest.mark.parametrize("fit", [by_kernel, nbk.fit_linear_sdca])
def test_quantile_regression_is_scikit_learns(fit):
    expected = linear_model.QuantileRegressor(quantile=0.8, alpha=0).fit(X, Y).predict(X)
    model = fit(X, Y, loss=nbk.Quantile(0.8), lam=1e-3, tol=1e-6)
    assert model.predict(X) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("n", [600, 3000])
@pytest.mark.parametrize("share", [0.1, 0.5, 0.95])
def test_a_quantile_fit_covers_its_share(n, share, rng):
    x = rng.uniform(0, 3, (n + 5000, 1))
    y = np.sin(2 * x[:, 0]) + (0.1 + x[:, 0] / 3) * rng.standard_normal(len(x))
    model = nbk.fit_sdca(x[:n], y[:n], nbk.RBF(1), loss=nbk.Quantile(share), lam=0.1)
    assert np.mean(y[n:] < model.predict(x[n:])) == pytest.approx(share, abs=2 / np.sqrt(n))


@pytest.mark.parametrize("lam", [10, 1e-3])
@pytest.mark.parametrize(
    ("loss", "y"), [(nbk.Huber(0.05), Y), (nbk.Quantile(0.3), Y), (nbk.Poisson(), COUNTS)]
)
def test_the_gap_certifies_a_kernel_fit(loss, y, lam):
    model = nbk.fit_sdca(X, y, RBF, loss=loss, lam=lam)
    c = np.zeros(len(y))
    c[model.support] = model.coef
    f = rbf(X, X, RBF.gamma) @ c
    primal = sum(map(loss.value, y, f + model.intercept)) + lam * c @ f / 2
    dual = -sum(map(loss.conjugate, y, -lam * c * (1 - 1e-14))) - lam * c @ f / 2
    assert abs(c.sum()) < 1e-9 * np.abs(c).sum()
    assert -1e-9 < (primal - dual) / primal < 1e-3
    assert model.gap == pytest.approx(primal - dual, abs=1e-6 * primal)


@pytest.mark.parametrize(("loss", "y"), [("huber", Y), ("quantile", Y), ("poisson", COUNTS)])
def test_sgd_and_the_automatic_fit_come_close(loss, y):
    expected = nbk.fit_linear_sdca(X, y, loss=loss, lam=1).predict(X)
    for model in (
        nbk.fit_linear_sgd(X, y, loss=loss, lam=1, epochs=100, tol=0.1),
        nbk.fit_kernel_sgd(X, y, nbk.Linear(), loss=loss, lam=1, epochs=100, tol=0.1),
        nbk.fit(X, y, loss=loss),
    ):
        assert np.std(model.predict(X) - expected) < 0.4 * np.std(expected)


def test_a_poisson_model_predicts_counts_everywhere(tmp_path):
    wide = scipy.sparse.hstack([X, scipy.sparse.csr_array((400, 1 << 22))], "csr")
    linear = nbk.fit_linear_sdca(X, COUNTS, loss="poisson", lam=1)
    spread = nbk.fit_linear_sdca(wide, COUNTS, loss="poisson", lam=1)
    assert spread.predict(wide) == pytest.approx(linear.predict(X), rel=1e-2)
    for fitted in linear, nbk.fit_sdca(X, COUNTS, RBF, loss="poisson", lam=1):
        nbk.save(fitted, tmp_path / "model")
        model = nbk.load(tmp_path / "model")
        assert model.predict(X).mean() == pytest.approx(COUNTS.mean(), rel=1e-2)
        assert njit(lambda m, x: m.predict_one(x))(model, X[0]) == pytest.approx(
            model.predict(X)[0]
        )
        rises = model.predict(X[0] + 1e-5 * np.eye(4)) - model.predict(X[0] - 1e-5 * np.eye(4))
        assert model.gradient_one(X[0]) == pytest.approx(rises / 2e-5, abs=1e-6)


@pytest.mark.parametrize("fit", [by_kernel, nbk.fit_linear_sdca])
def test_impossible_counts_and_parameters_are_refused(fit):
    with pytest.raises(ValueError, match=r"must not be negative.*row 3"):
        fit(X[:4], [1, 0, 2, -1], loss="poisson", lam=1)
    with pytest.raises(ValueError, match="no count above 0"):
        fit(X[:4], np.zeros(4), loss="poisson", lam=1)
    with pytest.raises(ValueError, match="quantile must be below 1"):
        nbk.Quantile(1)


@pytest.mark.parametrize("fit", [by_kernel, nbk.fit_linear_sdca])
def test_the_size_of_an_outlier_changes_nothing(fit):
    is_outlier = np.arange(400) < 10
    expected = fit(X, Y + 100 * is_outlier, loss=nbk.Huber(0.3), lam=0.1, tol=1e-9).predict(X)
    found = fit(X, Y + 1e8 * is_outlier, loss=nbk.Huber(0.3), lam=0.1).predict(X)
    assert found == pytest.approx(expected, abs=0.01)
