from dataclasses import dataclass

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

import nbkernels as nbk
from nbkernels._inputs.rows import as_rows
from nbkernels.structured import prediction
from tests import reference


@dataclass(frozen=True)
class Cauchy(nbk.Kernel):
    def value(self, x, y):
        return 1.0 / (1.0 + nbk.squared_distance(x, y) / 30)


def series(rng, n):
    return 1990 + 0.1 * rng.integers(n, size=(n, 1)) if n > 12 else np.arange(n + 1.0)[:, None]


def grid(*sizes):
    def make(rng, n):
        return np.column_stack([np.sqrt(rng.integers(size, size=n + 30)) for size in sizes])

    return make


def scattered(d, extent):
    return lambda rng, n: np.vstack([extent * rng.random((n, d)), np.full((1, d), 1e12)])


def stations(rng, n):
    return np.column_stack(
        [rng.random((9, 2))[rng.integers(9, size=n + 60)], rng.integers(7, size=n + 60)]
    )


CASES = {
    "diagonal": ("diagonal", 2 * nbk.Identity() * nbk.Linear(), grid(30, 9)),
    "banded": ("banded", nbk.Wendland(0.7), scattered(1, 20)),
    "banded map": ("banded", nbk.Wendland(0.7), scattered(2, 5)),
    "sparse": ("sparse", nbk.Wendland(0.7), scattered(3, 3)),
    "sparse in five": (
        "sparse",
        nbk.LengthScaled(nbk.Wendland(1, 0, 5), [1, 2, 3, 2, 1]),
        scattered(5, 2),
    ),
    "low rank": ("low rank", nbk.Polynomial(2) + 3 + 0.1 * nbk.Identity(), grid(30, 9)),
    "trend": ("low rank", nbk.RBF(2) + 1e-6 * nbk.Linear(), series),
    "toeplitz": ("toeplitz", nbk.RBF(0.01) * nbk.Periodic(1) + 0.1 * nbk.Identity(), series),
    "a user's": ("toeplitz", Cauchy(), series),
    "kronecker": ("kronecker", 2 * nbk.LengthScaled(nbk.RBF(), [1, 2, 3]), grid(4, 6, 5)),
    "stations": ("kronecker", 2 * nbk.LengthScaled(nbk.RBF(), [1, 2, 3]), stations),
    "mixed axes": (
        "kronecker",
        nbk.OnColumns(nbk.RBF(), [1]) * nbk.OnColumns(nbk.Linear(), [0]),
        grid(9, 8),
    ),
    "gauss": ("gauss", nbk.RBF(0.7), scattered(2, 6)),
}


@pytest.mark.parametrize("case", CASES)
@settings(max_examples=8)
@given(st.integers(0, 10**6), st.integers(1, 300), st.booleans())
def test_products_and_fits_are_the_dense_ones(case, seed, n, weighted):
    (name, kernel, make), rng = CASES[case], np.random.default_rng(seed)
    X = make(rng, n)
    K, y = nbk.gram(kernel, X), rng.standard_normal((len(X), 2))
    found = nbk.structured_operator(kernel, X, name) @ y
    np.testing.assert_allclose(found, K @ y, atol=1e-10 * np.abs(K).sum(0).max())

    weights = rng.integers(1, 4, len(X)) if weighted else None
    model = nbk.fit_ridge(X, y, kernel, lam=0.1, sample_weight=weights, method=name, tol=1e-7)
    dense = nbk.fit_ridge(K, y, nbk.Precomputed(), lam=0.1, sample_weight=weights)
    assert model.report.method.endswith(name)
    np.testing.assert_allclose(model.predict(X), dense.predict(K), atol=1e-4)


def lattice(*sizes):
    return np.stack(np.meshgrid(*map(np.arange, sizes)), -1).reshape(-1, len(sizes)) / 10


@pytest.mark.parametrize(
    ("name", "kernel", "make"),
    [
        ("diagonal", nbk.Identity(), lambda rng: rng.integers(50, size=(5000, 2))),
        ("banded", nbk.Wendland(0.7), lambda rng: 500 * rng.random((9000, 1))),
        ("sparse", nbk.Wendland(0.7), lambda rng: 20 * rng.random((30_000, 3))),
        ("low rank", nbk.Linear(), lambda rng: rng.random((5000, 9))),
        ("toeplitz", Cauchy(), lambda rng: np.delete(lattice(9000), [5, 700, 701], 0)),
        ("kronecker", nbk.RBF(0.7), lambda rng: rng.permutation(lattice(80, 90))[50:]),
        ("gauss", nbk.RBF(0.7), lambda rng: 6 * rng.random((40_000, 2))),
        ("cg", nbk.RBF(0.1), lambda rng: rng.random((3500, 5))),
    ],
)
def test_ridge_and_the_planner_find_it_and_say_so(name, kernel, make, rng):
    X = make(rng)
    y = np.sin(X[:, 0]) + 0.1 * rng.standard_normal(len(X))
    model = nbk.fit_ridge(X, y, kernel, lam=0.1)
    assert model.report.method == name
    np.testing.assert_allclose(y[:50] - model.predict(X[:50]), 0.1 * model.coef[:50], atol=1e-4)
    if name not in ("low rank", "cg"):
        planned = nbk.fit(X, y, kernel, lam=0.1, exact=True)
        assert planned.choice.startswith(name)
        assert np.array_equal(planned.coef, model.coef)


@pytest.mark.parametrize(
    ("name", "kernel", "X", "message"),
    [
        ("toeplitz", nbk.Linear(), lattice(9), "not known to be stationary"),
        ("toeplitz", nbk.Warped(nbk.RBF(), np.sin), lattice(9), "not known to be stationary"),
        ("toeplitz", nbk.RBF(), lattice(3, 3), "one of the kernel's columns, not 2"),
        ("toeplitz", nbk.RBF(), [[0], [1], [2], [3.3], [4], [5]], "not evenly spaced: row"),
        ("toeplitz", nbk.RBF(), [[0], [1e-9], [2]], "99% empty"),
        ("kronecker", nbk.Matern(), lattice(3, 3), "not a product"),
        ("kronecker", nbk.RBF(), np.sin(lattice(9) + [0, 1]), "not a grid"),
        ("banded", nbk.RBF(), lattice(9), "0 beyond some distance"),
        ("sparse", nbk.Wendland() + nbk.RBF(), lattice(9), "0 beyond some distance"),
        ("diagonal", nbk.OnColumns(nbk.Identity(), [0]) * nbk.RBF(), lattice(3, 3), "unequal rows"),
        ("low rank", nbk.RBF(), lattice(9), "no term"),
        ("low rank", nbk.Linear() + nbk.Cosine(), lattice(3, 3), "no structure of their own"),
        ("gauss", nbk.Laplacian(), lattice(9), "not RBF"),
        ("gauss", nbk.RBF(), np.eye(4), "4 columns"),
        ("gauss", nbk.RBF(), scipy.sparse.eye_array(99), "99 columns"),
        ("circulant", nbk.RBF(), lattice(9), "must be"),
    ],
)
def test_what_is_missing_is_named(name, kernel, X, message):
    with pytest.raises(ValueError, match=message):
        nbk.structured_operator(kernel, X, name)
    with pytest.raises(ValueError, match=message):
        nbk.fit_ridge(X, np.ones(np.shape(X)[0]), kernel, lam=1, method=name)


def test_no_structure_or_no_room_is_explained(rng):
    with pytest.raises(ValueError, match=r"(?s)no known structure.*toeplitz: .*kronecker: "):
        nbk.structured_operator(nbk.Matern(), rng.random((9, 2)))
    with pytest.raises(MemoryError, match="GB"):
        nbk.structured_operator(nbk.Wendland(9), rng.random((100_000, 2)), memory_budget=1e9)


def test_a_grid_that_is_slightly_off_cannot_pass_for_solved(rng):
    X = np.arange(1500.0)[:, None] + 2e-7 * rng.random((1500, 1))
    y, options = rng.standard_normal(1500), {"lam": 1e-3, "tol": 1e-8}
    with pytest.warns(nbk.ConvergenceWarning, match="stalled"):
        nbk.fit_ridge(X, y, nbk.RBF(0.1), method="toeplitz", **options)
    model = nbk.fit_ridge(X, y, nbk.RBF(0.1), **options)
    assert (model.report.converged, model.report.method) == (True, "cholesky")


def test_a_callback_stops_an_inner_iteration(rng):
    X = np.delete(lattice(3000), range(500, 900), 0)
    with pytest.warns(nbk.ConvergenceWarning, match="callback"):
        model = nbk.fit_ridge(
            X, np.sin(X[:, 0]), Cauchy(), lam=0.1, method="toeplitz", callback=lambda p: p.step > 1
        )
    assert model.report.iterations == 2


@pytest.mark.parametrize("shift", [0, 0.013])
def test_many_predictions_go_through_the_structure_too(shift, rng):
    X = rng.permutation(lattice(300, 200))
    known, wanted, kernel = X[:40_000], X[40_000:] + shift * rng.random((20_000, 2)), nbk.RBF(0.7)
    coef, report = rng.standard_normal(40_000), nbk.Report(True, "converged", 0, 0.0, "cg")
    rows = [as_rows(points, "X") for points in (known, wanted)]
    assert prediction.predict_by_structure(kernel, rows[0], coef[None], rows[1], True) is not None
    found = nbk.RidgeModel(kernel, known, coef, 2.0, 1.0, report).predict(wanted)
    expected = reference.rbf(wanted[::200], known, 0.7) @ coef + 2
    np.testing.assert_allclose(found[::200], expected, atol=1e-9)


def test_one_row_off_the_grid_is_noticed(rng):
    X, y, kernel = np.arange(6000.0)[:, None], rng.standard_normal(6000), nbk.RBF(0.3)
    X[777] += 9e-7
    with pytest.warns(nbk.ConvergenceWarning, match="stalled"):
        nbk.fit_ridge(X, y, kernel, lam=0.01, tol=1e-10, method="toeplitz")


@pytest.mark.parametrize("moved", ["centre", "point"])
def test_prediction_notices_one_row_off_the_grid(rng, moved):
    centres, coef = np.arange(30_000.0)[:, None], rng.standard_normal((1, 30_000))
    points = centres + 0.5
    arguments = nbk.RBF(), as_rows(centres, "centers"), coef, as_rows(points, "X"), True
    assert prediction.predict_by_structure(*arguments) is not None
    (centres if moved == "centre" else points)[777] += 4e-7
    product = prediction.predict_by_structure(*arguments)
    direct = reference.rbf(points[770:785], centres, 1) @ coef[0]
    assert product is None or np.abs(product[0, 770:785] - direct).max() < 2e-9


@pytest.mark.parametrize("odd", [1e-30, 1e4, 1e8])
@pytest.mark.parametrize(("method", "shape"), [("toeplitz", (300,)), ("kronecker", (15, 20))])
def test_a_few_odd_weights_take_few_iterations(rng, method, shape, odd):
    X = np.indices(shape, float).reshape(len(shape), -1).T
    y, weights = rng.standard_normal(300), np.where(np.arange(300) % 100 == 5, odd, 1.0)
    settings = {"lam": 0.1, "fit_intercept": False, "tol": 1e-9, "max_iter": 100}
    model = nbk.fit_ridge(X, y, nbk.RBF(0.02), sample_weight=weights, method=method, **settings)
    expected = np.linalg.solve(reference.rbf(X, X, 0.02) + np.diag(0.1 / weights), y)
    assert np.abs(model.coef - expected).max() < 1e-4 * np.abs(expected).max()


def test_fit_falls_back_from_a_structure_unless_it_was_asked_for(rng):
    X, y, kernel = np.arange(3000.0)[:, None], rng.standard_normal(3000), nbk.RBF(0.05)
    X[777] += 9e-7
    model = nbk.fit(X, y, kernel, lam=1e-4)
    assert model.plan.choice.way == "toeplitz"
    assert model.report.converged
    with pytest.warns(nbk.ConvergenceWarning):
        nbk.fit(X, y, kernel, lam=1e-4, option=model.plan.choice)
