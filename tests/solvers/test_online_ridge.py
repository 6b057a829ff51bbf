"""`online_ridge`, against a fresh solve in NumPy after every kind of change."""

import copy
import pickle
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba import njit, prange
from scipy.spatial.distance import cdist

import nbkernels as nbk

CANDIDATES = np.random.default_rng(1).standard_normal((37, 2))


def new_model(capacity=12, lam=0.01, kernel=None):
    kernel = kernel or nbk.RBF(0.5)
    return nbk.online_ridge(kernel, lam=lam, n_columns=2, capacity=capacity, candidates=CANDIDATES)


def filled(rng, n, **options):
    model = new_model(**options)
    for x in rng.standard_normal((n, 2)):
        model.add(x, np.sin(x[0]))
    return model


def assert_fresh(model, gamma=0.5, atol=1e-9):
    """Every output is that of a Gaussian process on the rows that the model says it holds."""
    X = model.centers
    A = np.exp(-gamma * cdist(X, X, "sqeuclidean")) + model.lam * np.eye(len(X))
    k = np.exp(-gamma * cdist(X, CANDIDATES, "sqeuclidean"))
    mean = k.T @ np.linalg.solve(A, model.targets)
    variance = 1 - (k * np.linalg.solve(A, k)).sum(axis=0)
    by_points = [model.predict_one(x) for x in CANDIDATES]
    for found in model.candidate_mean, model.predict(CANDIDATES), by_points:
        np.testing.assert_allclose(found, mean, atol=atol)
    by_points = [model.predict_variance_one(x) for x in CANDIDATES]
    for found in model.candidate_variance, model.predict_variance(CANDIDATES), by_points:
        np.testing.assert_allclose(found, variance, atol=atol)


@given(st.lists(st.sampled_from("aaaadrk"), max_size=60), st.integers(1, 20), st.integers(0, 99))
def test_any_sequence_of_changes_gives_a_fresh_fit(changes, capacity, seed):
    rng = np.random.default_rng(seed)
    model = new_model(capacity)
    gamma = 0.5
    for change in changes:
        before = model.targets
        if change == "k":
            gamma = 0.1 + rng.random()
            model.set_kernel(nbk.RBF(gamma))
        elif change == "r" and len(before):
            i = rng.integers(-len(before), len(before))
            model.remove(i)
            assert list(model.targets) == list(np.delete(before, i))
        else:
            x = model.centers[0] if change == "d" and len(before) else rng.standard_normal(2)
            target = rng.standard_normal()
            model.add(x, target)
            assert model.n_rows == min(len(before) + 1, capacity)
            assert model.targets[-1] == target
        assert_fresh(model, gamma)


def test_at_capacity_it_drops_the_older_row_that_the_others_predict_best(rng):
    model = filled(rng, 12)
    for x in rng.standard_normal((60, 2)):
        X = np.vstack([model.centers, x])
        A = np.exp(-0.5 * cdist(X, X, "sqeuclidean")) + 0.01 * np.eye(13)
        dropped = np.linalg.inv(A).diagonal()[:-1].argmax()
        model.add(x, 0.0)
        np.testing.assert_array_equal(model.centers, np.delete(X, dropped, axis=0))


@njit
def stream(model, X, y, window):
    for i in range(len(X)):
        if model.n_rows == window:
            model.remove(0)
        model.add(X[i], y[i])


@pytest.mark.parametrize("window", [40, -1])
def test_it_is_still_fresh_after_100_000_updates(rng, window):
    X = rng.standard_normal((100_000, 2))
    model = new_model(capacity=40, lam=1e-4)
    stream(model, X, np.sin(X[:, 0]), window)
    assert model.n_rows == 40
    assert_fresh(model, atol=1e-8)


def test_a_step_allocates_nothing(programs):
    program = """
        import numpy as np, nbkernels as nbk
        from numba import njit
        from numba.core.runtime import rtsys

        @njit
        def run(model, X, steps):
            for i in range(steps):
                model.add(X[i], model.predict_one(X[i]) + model.predict_variance_one(X[i]))
                if i % 7 == 6:
                    model.remove(2)

        X = np.random.default_rng(0).standard_normal((500, 2))
        for steps in 500, 0, 500:
            model = nbk.online_ridge(nbk.RBF(), lam=0.1, n_columns=2, capacity=20, candidates=X)
            before = rtsys.get_allocation_stats().alloc
            run(model, X, steps)
            print(rtsys.get_allocation_stats().alloc - before)
    """
    programs.write("steps.py", program)
    _, with_none, with_many = programs.run("steps.py", NUMBA_NRT_STATS="1").split()
    assert with_many == with_none


def test_a_point_may_repeat_with_no_noise_at_all():
    model = new_model(capacity=30, lam=0.0)
    for i in range(200):
        model.add(CANDIDATES[i % 3], float(i % 3))
    np.testing.assert_allclose(model.candidate_mean[:3], [0, 1, 2], atol=1e-5)
    np.testing.assert_allclose(model.candidate_variance[:3], 0, atol=1e-9)
    assert (model.candidate_variance >= 0).all()


def test_a_removed_outlier_leaves_no_trace(rng):
    model = filled(rng, 5)
    model.add(CANDIDATES[0], 1e100)
    model.add(CANDIDATES[1], 1.0)
    model.remove(-2)
    assert_fresh(model)


@dataclass(frozen=True)
class Similarity(nbk.Kernel):
    sign: float

    def value(self, x, y):
        return np.exp(-self.sign * nbk.squared_distance(x, y))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda model: model.add([np.nan, 0], 1.0), ValueError, "NaN"),
        (lambda model: model.add([0, 0], np.nan), ValueError, "y must be finite"),
        (lambda model: model.add([0, 0], [1, 2]), TypeError, "one number"),
        (lambda model: model.add([0, 0, 0], 1.0), ValueError, "shape"),
        (lambda model: model.remove(12), ValueError, "index"),
        (lambda model: model.remove(0.5), TypeError, "integer"),
        (lambda model: model.set_kernel(nbk.Precomputed()), TypeError, "formula"),
        (
            lambda model: model.set_kernel(nbk.LengthScaled(nbk.RBF(), (1, 2, 3))),
            ValueError,
            "columns",
        ),
        (lambda model: model.set_kernel(Similarity(-1.0)), ValueError, "semi-definite"),
        (lambda model: model.predict(np.zeros((2, 3))), ValueError, "3 columns"),
    ],
)
def test_a_bad_call_changes_nothing(rng, change, error, message):
    model = filled(rng, 12)
    before = model.centers
    with pytest.raises(error, match=message):
        change(model)
    np.testing.assert_array_equal(model.centers, before)
    assert model.kernel == nbk.RBF(0.5)
    model.add(CANDIDATES[0], 1.0)
    assert_fresh(model)


def test_too_large_a_capacity_is_refused_with_its_size():
    with pytest.raises(MemoryError, match=r"8e\+03 GB"):
        new_model(capacity=1_000_000)


@pytest.mark.parametrize("n", [0, 30])
def test_it_is_saved_pickled_and_copied_whole(rng, tmp_path, n):
    model = filled(rng, n)
    model.set_kernel(Similarity(0.7))
    nbk.save(model, tmp_path / "online.nbk")
    loaded = nbk.load(tmp_path / "online.nbk", [Similarity])
    for twin in loaded, pickle.loads(pickle.dumps(model)), copy.copy(model):
        assert (twin.kernel, twin.lam, twin.capacity) == (Similarity(0.7), 0.01, 12)
        np.testing.assert_array_equal(twin.centers, model.centers)
        twin.add(CANDIDATES[0], 5.0)
        assert_fresh(twin, gamma=0.7)
        assert 5.0 not in model.targets


@pytest.mark.cold
def test_compiled_code_makes_one_and_marks_its_own_failures(rng):
    @njit
    def made(gamma, lam, X, y):
        model = nbk.online_ridge(nbk.RBF(), lam=lam, n_columns=2, capacity=9, candidates=CANDIDATES)
        is_set = model.set_kernel(nbk.RBF(gamma))
        added = 0
        for i in range(len(X)):
            added += model.add(X[i], y[i])
        return model, is_set, added

    @njit(parallel=True)
    def many(gammas, lams, X, y):
        out = np.empty((len(gammas), 3))
        for i in prange(len(gammas)):
            model, is_set, added = made(gammas[i], lams[i], X, y)
            out[i, 0] = is_set
            out[i, 1] = added
            out[i, 2] = model.predict_one(X[0])
        return out

    X = rng.standard_normal((20, 2))
    y = X[:, 0].copy()
    model, _, _ = made(0.3, 0.01, X, y)
    assert model.kernel == nbk.RBF(0.3)
    assert_fresh(model, gamma=0.3)

    y[3] = np.nan
    out = many(np.array([0.3, -1, 0.3, 0.3]), np.array([0.01, 0.01, -1, 0.01]), X, y)
    assert out[:, :2].tolist() == [[1, 19], [0, 19], [0, 0], [1, 19]]
    assert np.isnan(out[:, 2]).tolist() == [False, False, True, False]


def test_a_failure_to_make_one_keeps_no_state(programs):
    program = """
        import psutil, nbkernels as nbk
        from numba import njit

        @njit(nogil=True)
        def make(gamma, times):
            for _ in range(times):
                model = nbk.online_ridge(nbk.RBF(gamma), lam=0.1, n_columns=3, capacity=200)
            return model.lam

        make(-1.0, 1)
        before = psutil.Process().memory_info().rss
        print(make(-1.0, 500), psutil.Process().memory_info().rss - before < 2e7)
    """
    programs.write("failing.py", program)
    assert programs.run("failing.py") == "nan True"
