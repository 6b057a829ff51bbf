from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as theirs

import nbkernels as nbk
from nbkernels.gp.data import Data
from nbkernels.gp.learning import near_blocks, without_repeats
from tests.gp.dense import Cauchy, Dense, coverage, drawn, wavy


def error(gp, d=2):
    """The RMSE against the noiseless function of `wavy`."""
    X, _ = wavy(300, d, seed=9)
    return np.sqrt(np.mean((gp.predict(X) - np.sin(6 * X[:, 0]) - X[:, -1] ** 2) ** 2))


def test_it_reaches_the_likelihood_of_scikit_learn():
    X, y = wavy(200)
    peer = GaussianProcessRegressor(1.0 * theirs.RBF([1, 1]) + theirs.WhiteKernel(), alpha=0)
    gp = nbk.fit_gp(X, y, nbk.LengthScaled(nbk.RBF(), [1, 1]), fit_intercept=False)
    assert gp.log_likelihood > peer.fit(X, y).log_marginal_likelihood_value_ - 0.01
    assert gp.log_likelihood == pytest.approx(
        Dense(X, y, gp.kernel, gp.noise, False).log_likelihood()
    )
    assert (gp.report.method, gp.is_exact) == ("exact", True)


@settings(max_examples=8)
@given(st.integers(-9, 9), st.integers(-9, 9), st.integers(-30, 30), st.booleans())
def test_units_and_origins_make_no_difference(first, second, of_y, is_default):
    X, y = wavy(120)
    kernel = None if is_default else nbk.LengthScaled(nbk.Matern(2.5), [1, 1])
    plain = nbk.fit_gp(X, y, kernel)
    raw = (X + 1000) * [10.0**first, 10.0**second]
    gp = nbk.fit_gp(raw, (y + 1000) * 10.0**of_y, kernel)
    np.testing.assert_allclose(gp.predict(raw) / 10.0**of_y - 1000, plain.predict(X), atol=5e-3)
    np.testing.assert_allclose(gp.predict_std(raw) / 10.0**of_y, plain.predict_std(X), rtol=0.05)


def test_the_default_finds_the_columns_that_matter_and_prints_them():
    X, y = wavy(400, 5)
    gp = nbk.fit_gp(pd.DataFrame(X, columns=list("abcde")), y)
    scales = np.array(gp.kernel.length_scales)
    assert scales[[1, 2, 3]].min() > 3 * scales[[0, 4]].max()
    assert gp.noise == pytest.approx(0.01, rel=0.25)
    assert 0.92 < coverage(gp, *wavy(2000, 5, seed=1)) < 0.98
    assert "length_scales (LengthScaled): a " in str(gp)
    assert "(exact)" in str(gp)


@pytest.mark.parametrize("unit", [1e-4, 1e5])
def test_a_users_kernel_is_learned_from_a_hopeless_start(unit):
    X, y = wavy(150)
    gp = nbk.fit_gp(X * unit, y, Cauchy(1.0))
    assert np.std(gp.predict(X * unit) - y) == pytest.approx(0.1, rel=0.25)
    assert gp.noise == pytest.approx(0.01, rel=0.4)


@pytest.mark.parametrize("period", [0.37, 7.0, 86_400.0])
@pytest.mark.parametrize("is_even", [True, False])
def test_a_period_is_found_beside_a_trend(period, is_even, rng):
    phases = np.linspace(0, 23, 300) if is_even else rng.uniform(0, 23, 300)
    y = np.exp(np.sin(2 * np.pi * phases)) + 0.01 * phases**2 + 0.2 * rng.standard_normal(300)
    gp = nbk.fit_gp(period * phases[:, None] + 1e3, y, nbk.Periodic() + nbk.RBF())
    assert gp.kernel.left.kernel.period == pytest.approx(period, rel=3e-3)


def test_what_is_fixed_or_given_stays():
    X, y = wavy(100)
    kernel = 2 * nbk.RBF(3.0) + nbk.RationalQuadratic(0.7, 0.4)
    gp = nbk.fit_gp(X, y, kernel, noise=0.02, fixed=("left.factor", "alpha", "RBF.gamma", "noise"))
    assert (gp.kernel.left, gp.kernel.right.kernel.alpha, gp.noise) == (kernel.left, 0.7, 0.02)
    assert gp.kernel.right.kernel.length_scale != 0.4
    only_noise = nbk.fit_gp(X, y, kernel, learn=False)
    assert only_noise.kernel == kernel
    assert abs(nbk.gp_likelihood(X, y, kernel, only_noise.noise).gradient["noise"]) < 50
    with pytest.raises(ValueError, match=r"'period'.*left.gamma"):
        nbk.fit_gp(X, y, kernel, fixed=["period"])
    with pytest.raises(ValueError, match="pass its variance"):
        nbk.fit_gp(X, y, kernel, fixed=["noise"])


def test_a_known_noise_for_each_row(rng):
    X, y = wavy(200)
    noise = np.where(np.arange(200) % 2, 100.0, 0.01)
    gp = nbk.fit_gp(X, y + np.sqrt(noise - 0.01) * rng.standard_normal(200), noise=noise)
    assert error(gp) < 0.06
    np.testing.assert_array_equal(gp.noise, noise)
    with pytest.raises(ValueError, match="noise for each"):
        gp.predict_std(X, noise=True)


@pytest.mark.parametrize("method", ["blocks", "vecchia", "state space"])
def test_each_method_recovers_the_process_that_made_the_data(method, rng):
    X = rng.random((2400, 1 if method == "state space" else 2))
    truth = 4 * nbk.Matern(1.5, 0.02 if method == "state space" else 0.15)
    y = 7 + drawn(truth, X, 0.05)
    gp = nbk.fit_gp(X[:2000], y[:2000], nbk.Matern(1.5), method=method)
    assert gp.report.method == method
    assert gp.noise == pytest.approx(0.05, rel=0.15)
    exact = Dense(X[:2000], y[:2000], gp.kernel, gp.noise).log_likelihood()
    assert exact > Dense(X[:2000], y[:2000], truth, 0.05).log_likelihood() - 2
    assert gp.log_likelihood == pytest.approx(exact, abs=1e-6 if gp.is_exact else 15)
    assert 0.92 < coverage(gp, X[2000:], y[2000:]) < 0.98


def test_the_method_follows_the_size_and_the_shape():
    def method(n, d, kernel):
        return nbk.fit_gp(*wavy(n, d), kernel, 0.01, learn=False).report.method

    assert method(2000, 2, nbk.RBF()) == "exact"
    assert method(3000, 2, nbk.RBF()) == "blocks"
    assert method(3000, 1, nbk.Matern()) == method(3000, 1, None) == "state space"
    assert method(21_000, 2, nbk.Matern()) == "vecchia"


# Awkward and bad input


@pytest.mark.parametrize("kernel", [None, nbk.RBF()])
def test_copies_of_rows_do_not_pass_for_an_absence_of_noise(kernel):
    X, y = wavy(100)
    gp = nbk.fit_gp(np.tile(X, (3, 1)), np.tile(y, 3), kernel)
    assert gp.noise == pytest.approx(0.01, rel=0.5)
    assert error(gp) < 0.08


def test_rare_copies_are_found_too():
    X, y = wavy(20_000)
    rows = np.r_[:20_000, :20]
    assert len(without_repeats(Data(X[rows], y[None, rows], np.zeros(len(rows)), True)).X) == 20_000


@pytest.mark.parametrize("n", [5000, 7000])
def test_a_contradiction_outside_the_blocks_raises_the_noise(n, monkeypatch):
    def without_last_row(data, *rest):
        return near_blocks(data.take(slice(-1)), *rest)

    monkeypatch.setattr("nbkernels.gp.learning.near_blocks", without_last_row)
    X, _ = wavy(n)
    y = np.sin(6 * X[:, 0]) + X[:, -1] ** 2
    gp = nbk.fit_gp(np.vstack([X, X[:1]]), np.r_[y, y[0] + 1])
    assert gp.report.converged
    assert 0.1 / n < gp.noise < 10 / n  # The residuals' squares add up to about 1.
    assert error(gp) < 0.01


def test_an_unfinished_solve_is_not_blamed_on_learning(monkeypatch):
    monkeypatch.setattr("nbkernels.gp.final_solve._MOST_FACTORED_ROWS", 0)
    monkeypatch.setattr("nbkernels.gp.posterior._CG_TOLERANCES", (1e-30, 1e-30))
    with pytest.warns(nbk.ConvergenceWarning, match="final solve did not converge.*noise"):
        gp = nbk.fit_gp(*wavy(600), method="blocks")
    assert not gp.report.converged


@pytest.mark.parametrize("noise", [None, 0.0])
@pytest.mark.parametrize(("n", "d"), [(15, 1), (200, 2), (900, 1), (3000, 1), (3000, 2)])
def test_data_without_noise_is_interpolated(n, d, noise):
    X, _ = wavy(n, d)
    gp = nbk.fit_gp(X, np.sin(6 * X[:, 0]) + X[:, -1] ** 2, noise=noise)
    assert error(gp, d) < (0.02 if n < 100 else 1e-3)
    assert gp.predict_std(X).max() < 1e-2


@pytest.mark.parametrize("n", [1, 2, 50])
@pytest.mark.parametrize("level", [0.0, 0.1, -3e8])
def test_a_constant_y_or_a_single_row(n, level):
    X, _ = wavy(n)
    gp = nbk.fit_gp(X, np.full(n, level))
    np.testing.assert_allclose(gp.predict(X + 0.5), level, atol=1e-9)
    assert (gp.predict_std(X + 5) > 0.1).all()
    assert np.isfinite(gp.log_likelihood)


def test_constant_columns_sparse_rows_and_float32():
    X, y = wavy(150)
    plain = nbk.fit_gp(X, y).predict(X)
    padded = np.c_[X, np.full(150, 1e9), np.zeros(150)]
    for rows in padded, scipy.sparse.csr_array(X), np.float32(X):
        np.testing.assert_allclose(nbk.fit_gp(rows, y).predict(rows), plain, atol=0.01)
    assert nbk.fit_gp(np.ones((150, 2)), y).predict(np.ones((1, 2))) == pytest.approx(y.mean())


@dataclass(frozen=True)
class Box(nbk.Kernel):
    width: float

    def value(self, x, y):
        return nbk.where(nbk.l1_distance(x, y) < self.width, 1.0, 0.0)


def test_bad_input_is_named():
    X, y = wavy(60)
    spoiled = np.where(np.arange(60) == 7, np.nan, y)
    for arguments, message in [
        ((X, spoiled), "y has a NaN or an infinity in row 7"),
        ((np.c_[X, spoiled], y), "X has a NaN or an infinity in row 7"),
        ((X, y, None, spoiled), "noise has a NaN"),
        ((X, y, None, -1.0), "noise must not be negative"),
        ((X, y, None, y), "noise is a variance, and is negative in row"),
        ((X, y, None, y[:5] ** 2), "noise has 5 rows"),
        ((X, y, Box(0.5)), "not positive semi-definite"),
        ((X, y, Box(0.5), 100.0, False), "not positive semi-definite"),
        ((X, y, nbk.LengthScaled(nbk.RBF(), [1, 2, 3])), "length"),
    ]:
        with pytest.raises(ValueError, match=message):
            nbk.fit_gp(*arguments)
    with pytest.raises(ValueError, match="needs one column"):
        nbk.fit_gp(X, y, method="state space")
    with pytest.raises(MemoryError, match="GB"):
        nbk.fit_gp(*wavy(10**6), method="exact")


@pytest.mark.parametrize("n", [300, 7000])
@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"max_iter": 0}, "iteration limit"),
        ({"time_limit": 1e-9}, "time limit"),
        ({"callback": lambda progress: progress.stage == "learning"}, "callback"),
    ],
)
def test_a_fit_that_is_stopped_says_so_and_is_still_a_model(options, reason, n):
    with pytest.warns(nbk.ConvergenceWarning, match=reason):
        gp = nbk.fit_gp(*wavy(n), **options)
    assert (gp.report.converged, gp.report.reason) == (False, reason)
    assert error(gp) < 0.1


def test_replicates_of_a_discrete_y_are_all_kept(rng):
    X = rng.integers(0, 5, (400, 1)).astype(float)
    for y in 1.0 * (rng.random(400) < 0.03), np.round(X[:, 0] + 0.3 * rng.standard_normal(400)):
        within = np.mean([y[X[:, 0] == level].var() for level in range(5)])
        assert nbk.fit_gp(X, y).noise == pytest.approx(within, rel=0.15)


@pytest.mark.parametrize(("n", "d"), [(12, 3), (40, 10), (150, 3)])
def test_few_rows_give_honest_bands_at_old_points_and_new(n, d):
    shares = []
    for seed in range(5):
        X, y = wavy(n + 300, d, seed)
        noisy = y + 0.3 * np.random.default_rng(seed + 9).standard_normal((2, len(y)))
        gp = nbk.fit_gp(X[:n], noisy[0, :n])
        shares.append([coverage(gp, X[part], noisy[1, part]) for part in np.s_[:n, n:]])
    assert (np.mean(shares, axis=0) > 0.9).all()


def test_a_linear_term_on_dates_and_a_far_outlier(rng):
    days = rng.uniform(0, 60, (300, 1))
    y = np.sin(2 * np.pi * days[:, 0] / 7) + days[:, 0] / 20 + 0.1 * rng.standard_normal(300)
    assert nbk.fit_gp(days + 2_460_000, y, nbk.Linear() + nbk.Periodic()).noise < 0.015
    X, y = wavy(300)
    X[0, 0] = 1e7
    assert error(nbk.fit_gp(X, y)) < 0.06


@dataclass(frozen=True)
class PowerExponential(nbk.Kernel):
    deviation: float
    length: float
    power: float

    def value(self, x, y):
        distance = np.sqrt(nbk.squared_distance(x, y))
        return self.deviation**2 * np.exp(-((distance / self.length) ** self.power))


def test_a_users_own_amplitude_and_exponent_are_learned(rng):
    X = rng.random((400, 1))
    y = drawn(PowerExponential(30, 0.05, 1.2), X, 1.0)
    kernel = nbk.fit_gp(X, y, PowerExponential(1, 1, 1.5), noise=1.0).kernel
    assert kernel.factor == 1
    assert kernel.kernel.deviation == pytest.approx(30, rel=0.4)
    assert kernel.kernel.power == pytest.approx(1.2, abs=0.15)
    held = nbk.fit_gp(X, y, PowerExponential(9, 1, 1.5), fixed="deviation").kernel
    assert held.value(X[0], X[0]) == pytest.approx(81)
