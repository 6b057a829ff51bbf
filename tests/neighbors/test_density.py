import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba import njit
from scipy.spatial.distance import cdist
from scipy.special import logsumexp
from scipy.stats import kstest
from sklearn.datasets import load_iris
from sklearn.neighbors import KernelDensity

import nbkernels as nbk
from nbkernels import sklearn as ours
from nbkernels.neighbors.density import SHAPES


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize("shape", SHAPES)
def test_the_estimator_agrees_with_scikit_learn(shape, metric, rng):
    X = load_iris().data[:, :3] + 1e-3 * rng.standard_normal((150, 3))
    weights = rng.random(150)
    found, expected = (
        kind(kernel=shape, bandwidth="silverman", metric=metric).fit(X, sample_weight=weights)
        for kind in (ours.KernelDensity, KernelDensity)
    )
    assert found.score_samples(X + 0.05) == pytest.approx(expected.score_samples(X + 0.05))


@given(st.integers(0, 99), st.sampled_from([1, 2, 5]), st.integers(-3, 1), st.booleans())
def test_the_far_tails_are_right(seed, d, log_bandwidth, is_gaussian):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((900, d))
    queries = rng.standard_normal((600, d)) * 10.0 ** rng.integers(-1, 5, (600, 1))
    h = 10.0**log_bandwidth
    model = nbk.fit_density(X, bandwidth=h, shape=SHAPES[not is_gaussian])
    r = cdist(queries, X) / h
    logs = logsumexp(-(r**2) / 2 if is_gaussian else -r, axis=1)
    found = model.log_density(queries)
    assert found - found[logs.argmax()] == pytest.approx(logs - logs.max(), rel=1e-9, abs=1e-7)


@pytest.mark.parametrize("shape", SHAPES)
def test_the_density_integrates_to_one_and_its_samples_follow_it(shape):
    model = nbk.fit_density([[0, 0], [1, 0.5]], bandwidth=0.7, shape=shape, sample_weight=[1, 3])
    axis = np.linspace(-8, 8, 801)
    grid = np.stack(np.meshgrid(axis, axis, indexing="ij"), axis=-1).reshape(-1, 2)
    masses = np.exp(model.log_density(grid)).reshape(801, 801).sum(axis=1) * 0.02**2
    assert masses.sum() == pytest.approx(1, abs=3e-3)
    draws = model.sample(20_000)[:, 0]
    assert kstest(draws, lambda x: np.interp(x, axis + 0.01, masses.cumsum())).pvalue > 1e-3


def test_the_default_bandwidth_follows_the_units(rng):
    X = rng.standard_normal((2000, 1))
    logs = nbk.fit_density(1e6 * X).log_density([[0.0], [1e6]]) + np.log(1e6)
    assert logs == pytest.approx([-0.919, -1.419], abs=0.1)


def test_compiled_code_fits_and_scores(rng):
    def scores(X):
        model = nbk.fit_density(X, bandwidth=0.3, shape="gaussian")
        return model.log_density(X)[1], model.log_density_one(X[0] + 100)

    X = rng.standard_normal((300, 2))
    assert njit(scores)(X) == pytest.approx(scores(X))


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"bandwidth": 0}, "bandwidth"), ({"shape": "box"}, "shape"), ({}, "one distinct row")],
)
def test_bad_input_is_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        nbk.fit_density(np.ones((3, 2)), **options)
