import pickle

import numba
import numpy as np
import pytest
import scipy.sparse
from scipy.special import expit
from sklearn.svm import SVC

import nbkernels as nbk
from tests.reference import blobs, rbf

KERNEL = nbk.RBF(0.3)


@pytest.mark.parametrize("form", ["dense", "sparse", "precomputed"])
@pytest.mark.parametrize("sizes", [(70, 1, 130, 65), (1500, 40, 700)], ids=["small", "mixed"])
def test_one_against_one_equals_libsvm(sizes, form):
    X, y = blobs(sizes)
    weights, factors = 1.0 + np.arange(len(y)) % 3, {"q": 2}
    peer = SVC(gamma=0.3, tol=1e-6, class_weight=factors, decision_function_shape="ovo")
    peer.fit(X, y, weights)
    data = {"dense": X, "sparse": scipy.sparse.csr_array(X), "precomputed": rbf(X, X, 0.3)}[form]
    kernel = nbk.Precomputed() if form == "precomputed" else KERNEL
    options = {"sample_weight": weights, "class_weight": factors, "tol": 1e-6}
    model = pickle.loads(pickle.dumps(nbk.fit_sdca(data, y, kernel, lam=1, **options)))
    np.testing.assert_allclose(model.pair_scores(data), -peer.decision_function(X), atol=1e-3)
    peer.set_params(decision_function_shape="ovr", break_ties=True)
    scores = model.decision_function(data)
    assert np.mean(abs(scores - peer.decision_function(X)) > 1e-3) < 0.002
    assert np.mean(model.predict(data) != peer.predict(X)) < 0.002
    assert len(set(model.support) ^ set(peer.support_)) < 5
    assert np.array_equal(model.classes[model.support_classes], y[model.support])
    np.testing.assert_allclose(
        [model.decision_one(data[[i]].reshape(-1)) for i in range(9)], scores[:9]
    )


def test_the_gap_is_the_sum_over_the_pairs():
    X, y = blobs((60, 50, 40))
    with pytest.warns(nbk.ConvergenceWarning, match="iteration limit"):
        model = nbk.fit_sdca(X, y, KERNEL, lam=2, max_iter=0)
    # With no step taken the dual is 0, and each pair's intercept of 0 loses 1 on each of its rows.
    assert model.gap == pytest.approx(2 * len(y))
    assert model.predict(X[:2]).shape == (2,)


@pytest.mark.parametrize("options", [{"memory_budget": 1}, {"parallel": False}])
def test_the_route_does_not_change_the_model(options):
    X, y = blobs((60, 50, 40, 40))
    usual, other = (nbk.fit_sdca(X, y, KERNEL, lam=1, tol=1e-7, **o) for o in ({}, options))
    np.testing.assert_allclose(other.pair_scores(X), usual.pair_scores(X), atol=1e-5)


@pytest.mark.parametrize("loss", ["hinge", "logistic"])
def test_rows_without_weight_are_left_out_and_a_solution_needs_no_more_work(loss):
    X, y = blobs((60, 50, 40))
    kept, options = np.arange(150) % 4 > 0, {"loss": loss, "lam": 1, "tol": 1e-8}
    weighed = nbk.fit_sdca(X, y, KERNEL, sample_weight=kept, **options)
    fewer = nbk.fit_sdca(X[kept], y[kept], KERNEL, **options)
    np.testing.assert_allclose(weighed.decision_function(X), fewer.decision_function(X), atol=1e-4)
    assert kept[weighed.support].all()
    again = nbk.fit_sdca(X, y, KERNEL, sample_weight=kept, start=weighed, **options)
    assert again.report.iterations == 0


def test_logistic_is_each_class_against_the_rest_normalised():
    X, y = blobs((60, 50, 40))
    options = {"loss": "logistic", "lam": 0.5, "tol": 1e-10}
    model = nbk.fit_sdca(X, y, KERNEL, **options)
    alone = [nbk.fit_sdca(X, y == c, KERNEL, **options).decision_function(X) for c in model.classes]
    shares = expit(np.transpose(alone))
    np.testing.assert_allclose(model.predict_proba(X), shares / shares.sum(1)[:, None], atol=1e-4)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_probabilities_agree_with_the_label_where_sigmoids_saturate(dtype):
    X, y = blobs((60, 50, 40))
    model = nbk.fit_linear_sdca(X, y, loss="logistic", lam=1)
    far = (
        np.random.default_rng(0).standard_normal((500, 4)) * np.logspace(-3, 5, 500)[:, None]
    ).astype(dtype)
    probabilities = model.predict_proba(far)
    assert np.array_equal(model.classes[probabilities.argmax(1)], model.predict(far))
    np.testing.assert_allclose(probabilities.sum(1), 1, atol=1e-6)


@pytest.mark.parametrize("sizes", [(60, 50, 40), (1100, 1000, 1000)])
def test_a_callback_stops_the_pairs(sizes):
    with pytest.warns(nbk.ConvergenceWarning, match="callback"):
        model = nbk.fit_sdca(*blobs(sizes), KERNEL, lam=1, callback=lambda progress: True)
    assert np.isfinite(model.intercept).all()


@pytest.mark.parametrize(
    ("loss", "sizes"),
    [
        ("hinge", (60, 50, 40)),
        ("logistic", (60, 50, 40)),
        pytest.param("hinge", (2, 2, 2), marks=pytest.mark.cold),
    ],
)
def test_in_compiled_code(loss, sizes):
    @numba.njit
    def use(model, X):
        return model.predict(X), model.predict_one(X[1]), model.decision_one(X[1], np.empty(3))

    X, y = blobs(sizes)
    model = nbk.fit_sdca(X, y, KERNEL, loss=loss, lam=1)
    indices, index, scores = use(model, X)
    assert np.array_equal(model.classes[indices], model.predict(X))
    assert index == indices[1]
    many = np.tile(X, (20_000, 1))[:120_000]  # Too many to be scored point by point.
    assert np.array_equal(use(model, many)[0][: len(X)], indices)
    np.testing.assert_allclose(scores, model.decision_function(X)[1])


def test_long_tailed_class_sizes():
    y = np.repeat(np.arange(30), [1024] * 10 + [1] * 20)
    model = nbk.fit_sdca(y[:, None], y, nbk.RBF(5.0), lam=0.1)
    assert np.array_equal(model.predict(np.arange(30)[:, None]), np.arange(30))


def test_a_pair_that_has_every_row_with_a_weight_is_solved_in_their_order():
    X, y = blobs((60, 50, 40))
    shuffled = np.random.default_rng(0).permutation(len(y))
    X, y = X[shuffled], y[shuffled]
    kept = y != np.unique(y)[2]
    # The budget keeps the pair from being solved as a small one.
    model = nbk.fit_sdca(X, y, KERNEL, lam=1, tol=1e-7, sample_weight=kept, memory_budget=1)
    alone = nbk.fit_sdca(X[kept], y[kept], KERNEL, lam=1, tol=1e-7)
    np.testing.assert_allclose(model.pair_scores(X)[:, 0], alone.decision_function(X), atol=1e-5)


def test_a_weight_that_underflows_over_lam_counts_as_none():
    X, y = blobs((60, 50, 40))
    kept = np.arange(150) % 4 > 0
    model = nbk.fit_sdca(X, y, KERNEL, lam=4, sample_weight=np.where(kept, 1.0, 5e-324))
    fewer = nbk.fit_sdca(X, y, KERNEL, lam=4, sample_weight=kept)
    np.testing.assert_allclose(model.pair_scores(X), fewer.pair_scores(X), atol=1e-9)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_many_small_classes_equal_libsvm(form, rng):
    y = rng.permutation(np.repeat(np.arange(30), rng.integers(1, 6, 30)))
    X = 2 * rng.standard_normal((30, 4))[y] + rng.standard_normal((len(y), 4))
    queries = 2 * rng.standard_normal((37, 4))
    model = nbk.fit_sdca(form(X), y, KERNEL, lam=0.1, tol=1e-8)
    peer = SVC(C=10, gamma=0.3, tol=1e-8, decision_function_shape="ovo").fit(X, y)
    pair_scores = model.pair_scores(form(queries))
    np.testing.assert_allclose(pair_scores, -peer.decision_function(queries), atol=1e-4)

    earlier, later = (np.eye(30)[classes] for classes in np.triu_indices(30, 1))
    wins = (pair_scores > 0) @ later + (pair_scores <= 0) @ earlier
    margins = pair_scores @ (later - earlier)
    votes = wins + margins / (3 * (abs(margins) + 1))
    np.testing.assert_allclose(model.decision_function(form(queries)), votes)
    np.testing.assert_allclose(model.decision_one(queries[5]), votes[5])
