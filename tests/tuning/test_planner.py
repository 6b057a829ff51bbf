import pickle

import numba
import numpy as np
import pytest

import nbkernels as nbk
from tests.reference import blobs

RBF = nbk.RBF(0.1)


@pytest.mark.parametrize(
    ("n", "d", "kernel", "options", "choice"),
    [
        (500, 8, RBF, {}, "kernel, stored"),
        (10**6, 8, RBF, {}, "approximate map, recomputed"),
        (10**5, 8, RBF, {"exact": True}, "kernel, recomputed"),
        (20_000, 3000, RBF, {"exact": True}, "kernel, stored"),
        (20_000, 3000, RBF, {"exact": True, "memory_budget": 1e9}, "kernel, recomputed"),
        (10**6, 8, nbk.Polynomial(2), {}, "exact map, stored"),
        (10**6, 8, nbk.Polynomial(2), {"memory_budget": 2e8}, "exact map, recomputed"),
        (1000, 500, nbk.Polynomial(9), {}, "kernel, stored"),
        (50_000, 8, RBF, {"loss": "hinge"}, "kernel, recomputed"),
    ],
)
def test_choices(n, d, kernel, options, choice):
    plan = nbk.plan(n, d, kernel, **{"memory_budget": 1e10, **options})
    assert str(plan.choice) == choice
    assert [choice in line for line in str(plan).splitlines() if "chosen" in line] == [True]


def test_nothing_fits():
    with pytest.raises(MemoryError, match="The smallest way to fit needs"):
        nbk.plan(10**8, 8, RBF, exact=True, memory_budget=1e9)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_every_option_gives_the_same_model(loss, rng):
    X, kernel = rng.standard_normal((400, 3)), nbk.Polynomial(2, 0.3)
    y, settings = np.sign(X[:, 0] * X[:, 1]), {"loss": loss, "n_centers": 40}
    options = nbk.plan(400, 3, kernel, **settings).options
    models = [nbk.fit(X, y, kernel, option=option, **settings) for option in options]
    assert [model.exact for model in models] == [True] * 4 + [False] * 2
    scores = [getattr(model, "decision_function", model.predict)(X) for model in models]
    np.testing.assert_allclose(scores[1:], [scores[0]] * 5, atol=0.002 * np.ptp(scores[0]))


def test_the_defaults_do_not_depend_on_units(rng):
    X = np.c_[rng.standard_normal((500, 2)), np.full(500, 0.1)]
    y = np.sin(X[:, 0]) + X[:, 1]
    usual, scaled = nbk.fit(X, y), nbk.fit(X * [100, 1e-3, 7], y)
    np.testing.assert_allclose(scaled.predict(X * [100, 1e-3, 7]), usual.predict(X), atol=1e-8)
    assert np.std(usual.predict(X) - y) < 0.05
    assert (usual.choice, usual.exact, usual.report.converged) == ("kernel, stored", True, True)


def test_it_tells_labels_from_targets():
    X, y = blobs((40, 40, 40))
    indices = np.unique(y, return_inverse=True)[1]
    for labels, task in (y, None), (y == "q", None), (1.0 * indices, "classification"):
        model = pickle.loads(pickle.dumps(nbk.fit(X, labels, task=task)))
        assert np.mean(model.predict(X) == labels) > 0.8
    for targets in np.arange(120), X[:, 0], X[:, :2]:
        assert isinstance(nbk.fit(X, targets), nbk.PlannedRegressor)


def test_in_compiled_code(rng):
    X = rng.standard_normal((50, 2))
    model = nbk.fit(X, X[:, 0], RBF)
    assert numba.njit(lambda model, x: model.predict_one(x))(model, X[0]) == pytest.approx(
        model.predict(X)[0]
    )


def test_numbers_held_as_objects_are_read_as_numbers(rng):
    X, y = rng.standard_normal((30, 3)), rng.standard_normal(30)
    assert np.array_equal(nbk.fit(X, y.astype(object)).predict(X), nbk.fit(X, y).predict(X))
    with pytest.raises(ValueError, match="to regress"):
        nbk.fit(X, y.astype(object), loss="hinge")


def test_several_targets_count_against_the_budget(rng):
    X, options = rng.standard_normal((6000, 4)), {"n_centers": 50, "memory_budget": 5e6}
    assert nbk.plan(6000, 4, nbk.RBF(), **options).choice.fits
    with pytest.raises(MemoryError, match="The smallest way to fit"):
        nbk.fit(X, np.ones((6000, 200)), nbk.RBF(), **options)


def test_contradictory_or_senseless_arguments_are_refused(rng):
    X, option = rng.standard_normal((60, 4)), nbk.plan(60, 4, nbk.RBF(), n_centers=5).options[-1]
    with pytest.raises(ValueError, match="exact=True"):
        nbk.fit(X, X[:, 0], nbk.RBF(), exact=True, n_centers=5, option=option)
    for nonzeros in -500, np.nan:
        with pytest.raises(ValueError, match="nonzeros"):
            nbk.plan(60, 4, nbk.RBF(), nonzeros=nonzeros)
