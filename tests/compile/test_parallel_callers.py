"""Nothing is lost and nothing aborts in a user's `prange`, in `objmode`, or after a fork."""

import re
import sys

import numba
import numpy as np
import pytest
from numba import njit, objmode, prange

import nbkernels as nbk
from nbkernels.solvers.ridge import solve_ridge
from nbkernels.solvers.sdca import solve_sdca
from tests.every_fit import RBF, problem

X, y, LABELS, _, _ = problem(0)
POINTS = np.random.default_rng(0).standard_normal((1500, 4))
SPOILED = np.where(np.isin(np.arange(1500), [3, 1000])[:, None], np.nan, POINTS)
RIDGE = nbk.fit_ridge(X, y, RBF, lam=0.1, variance=True)


def at_each_point(call, model, points):
    """`call(model, x)`, which gives one number, in a parallel loop."""
    compiled = njit(call)

    @njit(parallel=True)
    def loop(model, points):
        out = np.full(len(points), -7.0)
        for i in prange(len(points)):
            out[i] = compiled(model, points[i])
        return out

    return loop(model, points)


def predict_one(model, x):
    return model.predict_one(x)


def transform_one(model, x):
    return model.transform_one(x)[1]


def nearest(model, x):
    return model.query_one(x, 2).indices[1]


def two_targets(model, x):
    return model.predict_one(x, np.empty(2))[1]


ONE_POINT = [
    (lambda: RIDGE, predict_one, np.nan),
    (lambda: nbk.fit_sdca(X, LABELS, RBF, lam=1), predict_one, -1),
    *(
        pytest.param(*case, marks=pytest.mark.cold)
        for case in [
            (lambda: RIDGE, lambda model, x: model.predict_variance_one(x), np.nan),
            (lambda: RIDGE, lambda model, x: model.gradient_one(x)[2], np.nan),
            (lambda: RIDGE, lambda model, x: model.value_and_gradient(x, np.empty(4)), np.nan),
            (lambda: nbk.fit_ridge(X, X[:, :2], RBF, lam=1), two_targets, np.nan),
            (lambda: nbk.fit_sag(X, y > 1, lam=1), lambda model, x: model.decision_one(x), np.nan),
            (lambda: nbk.fit_nystrom(X, RBF, n_centers=5), transform_one, np.nan),
            (lambda: nbk.fit_pca(X, n_components=2), transform_one, np.nan),
            (lambda: nbk.fit_knn_regressor(X, y), predict_one, np.nan),
            (lambda: nbk.fit_knn_regressor(X, X[:, :2]), two_targets, np.nan),
            (lambda: nbk.fit_knn_regressor(X, X), lambda m, x: m.predict_one(x)[1], np.nan),
            (lambda: nbk.fit_knn_classifier(X, LABELS), predict_one, -1),
            (lambda: nbk.fit_nadaraya_watson(X, y, RBF), predict_one, np.nan),
            (lambda: nbk.fit_outlier_ratio(X), predict_one, np.nan),
            (lambda: nbk.fit_kernel_kmeans(X, RBF, n_clusters=3), predict_one, -1),
            (lambda: nbk.fit_neighbors(X), nearest, -1),
            (lambda: nbk.fit_lsh(X), nearest, -1),
            (
                lambda: nbk.fit_recommender(X, k=2),
                lambda m, x: m.recommend_one(x).scores[0],
                np.nan,
            ),
        ]
    ),
]


@pytest.mark.parametrize(("make", "call", "mark"), ONE_POINT)
def test_a_bad_point_marks_its_own_result(make, call, mark):
    model = make()
    expected = np.array([call(model, x) for x in POINTS], float)
    expected[[3, 1000]] = mark
    np.testing.assert_allclose(at_each_point(call, model, SPOILED), expected, atol=1e-12)


def test_a_serial_caller_still_gets_the_error():
    with pytest.raises(ValueError, match="x has a NaN"):
        njit(predict_one)(RIDGE, SPOILED[3])


def test_a_marked_failure_leaks_no_argument():
    x = SPOILED[3].copy()
    references = sys.getrefcount(x)
    assert np.isnan(njit(predict_one, nogil=True)(RIDGE, x))
    assert sys.getrefcount(x) == references


@pytest.mark.parametrize("row", [3, 1000])
def test_any_other_error_reaches_the_caller_from_any_thread(row):
    points = POINTS.copy()
    points[row] = np.nan
    with pytest.raises((ValueError, SystemError)) as raised:
        at_each_point(
            lambda model, x: nbk.gram_diagonal(model.kernel, x.reshape(1, 4))[0], RIDGE, points
        )
    assert "X has a NaN" in str(raised.value.__cause__ or raised.value)


@pytest.mark.cold
def test_a_bad_fit_marks_its_own_result(rng):
    @njit(parallel=True)
    def fit_all(Xs, ys, kernel, loss):
        coef = np.zeros((len(Xs), 2, Xs.shape[1]))
        reasons = ["unwritten"] * (2 * len(Xs))
        for i in prange(len(Xs)):
            ridge = solve_ridge(Xs[i], ys[i], kernel, 0.1)
            svm = solve_sdca(Xs[i], ys[i], kernel, loss, 0.1)
            coef[i, 0], coef[i, 1] = ridge.coef, svm.coef
            reasons[2 * i], reasons[2 * i + 1] = ridge.report.reason, svm.report.reason
        return coef, reasons

    Xs = rng.standard_normal((200, 20, 2))
    ys = np.tile([-1.0, 1.0], (200, 10))
    Xs[120, 4, 1], ys[30] = np.nan, 1.0
    coef, reasons = fit_all(Xs, ys, RBF, nbk.Hinge())
    failures = {place: why for place, why in enumerate(reasons) if why != "converged"}
    assert failures == {
        61: "y has only one class among the rows with a weight",
        240: "X has a NaN or an infinity in row 4",
        241: "X has a NaN or an infinity in row 4",
    }
    assert np.flatnonzero(np.isnan(coef).all(axis=2)).tolist() == list(failures)
    for i in 31, 121, 199:
        assert np.allclose(coef[i, 0], solve_ridge(Xs[i], ys[i], RBF, 0.1).coef)


OTHER_CORES = {
    "solvers.nystrom_ridge": "solve_nystrom_ridge(X, y, kernel, good[:5], 1.0)",
    "solvers.feature_ridge": "solve_feature_ridge(X, y, 1.0)",
    "solvers.feature_logistic": "solve_feature_logistic(X, y, 1.0)",
    "solvers.kernel_sgd": "solve_kernel_sgd(X, y, kernel, loss, 1.0)",
    "solvers.linear_sdca": "solve_linear_sdca(X, y, loss, 1.0)",
    "solvers.linear_sgd": "solve_linear_sgd(X, y, loss, 1.0)",
    "solvers.sag": "solve_sag(X, y, loss, 1.0)",
    "solvers.coordinate_descent": "solve_coordinate_descent(X, y, loss, 1.0)",
    "reduction.pca": "solve_pca(X, 2)",
    "reduction.kernel_pca": "solve_kernel_pca(X, kernel, 2)",
    "reduction.mds": "solve_mds(X, kernel)",
    "cluster.kernel_kmeans": "solve_kernel_kmeans(X, kernel, 3)",
    "cluster.spectral": "solve_spectral(X, kernel, 3)",
    "neighbors.propagation": "solve_label_propagation(X, y + 1, kernel)",
    "linalg.cg": "solve_cg(X @ X.T, y, lam=1.0)",
    "linalg.lanczos": "top_eigenpairs(X @ X.T, 2)",
}


@pytest.mark.cold
@pytest.mark.parametrize(("module", "call"), OTHER_CORES.items(), ids=OTHER_CORES.keys())
def test_every_core_with_a_report_marks_a_failure_in_the_shapes_of_a_result(module, call):
    scope = dict(vars(pytest.importorskip(f"nbkernels.{module}")))
    # Without the GIL, as inside prange, but the whole result can be returned.
    core = njit(eval(f"lambda X, good, y, kernel, loss: {call}", scope), nogil=True)
    spoiled = X.copy()
    spoiled[4, 1] = np.nan
    given = X, np.where(LABELS, 1.0, -1.0), RBF, nbk.Logistic()
    good, bad = core(X, *given), core(spoiled, *given)
    assert not bad.report.converged
    assert re.fullmatch(r"\w+ has a NaN or an infinity in row \d", bad.report.reason)
    fields = getattr(good, "_fields", None) or vars(good)
    for name in (name for name in fields if isinstance(getattr(good, name), np.ndarray)):
        marks = getattr(bad, name)
        assert marks.shape == getattr(good, name).shape
        assert (np.isnan(marks) | (marks == -1)).all()


def test_objmode_hands_over_a_kernel_and_refuses_another_type():
    declared = numba.typeof(nbk.RBF(1.0))

    @njit
    def value(gamma, x, z):
        with objmode(kernel=declared):
            kernel = nbk.RBF(gamma) if gamma > 0 else nbk.Matern()
        return kernel.value(x, z)

    assert value(0.7, X[0], X[1]) == pytest.approx(np.exp(-0.7 * np.sum((X[0] - X[1]) ** 2)))
    with pytest.raises(TypeError, match=r"Matern.* was declared to be a RBF"):
        value(0.0, X[0], X[1])


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_child_that_first_imports_the_package_after_its_parent_ran_in_parallel(programs):
    programs.write(
        "forking.py",
        """
        import multiprocessing
        import numba
        import numpy as np

        X = np.random.default_rng(0).standard_normal((3000, 4))
        numba.njit(lambda X: X.sum(), parallel=True)(X)

        def is_serial_result(_):
            import nbkernels as nbk
            given = nbk.RBF(0.3), X, X, X[:, 0]
            return np.array_equal(nbk.matvec(*given), nbk.matvec(*given, parallel=False))

        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(pool.map_async(is_serial_result, range(2)).get(120))
        """,
    )
    assert programs.run("forking.py") == "[True, True]"


def test_an_error_in_the_main_threads_share_is_not_cleared_or_raised_twice(programs):
    programs.write(
        "loop.py",
        """
        import contextlib
        import numpy as np
        from numba import njit, prange
        import nbkernels as nbk

        def diagonal(kernel, X):
            out = np.zeros(len(X))
            for i in prange(len(X)):
                out[i] = nbk.gram_diagonal(kernel, X[i : i + 1])[0]
            # Returning its first array of a type to Python makes Numba clear any pending error.
            return out

        njit(lambda: np.zeros((1, 1)))()
        for options in {"parallel": True}, {"nogil": True}:
            function = njit(diagonal, **options)
            for row in 0, 0, 999, None:
                X = np.where(np.arange(1000)[:, None] == row, np.nan, 1.0)
                raised = True
                with contextlib.suppress(ValueError, SystemError):
                    function(nbk.RBF(), X)
                    raised = False
                print(raised)
        """,
    )
    assert programs.run("loop.py").split() == ["True", "True", "True", "False"] * 2


@pytest.mark.cold
def test_a_core_that_marks_a_failure_on_a_pools_thread_raises_nothing():
    @njit(parallel=True)
    def converged(matrices):
        out = np.empty(len(matrices), np.bool_)
        for i in prange(len(matrices)):
            out[i] = nbk.top_eigenpairs(matrices[i], 1).report.converged
        return out

    matrices = np.stack([np.eye(3)] * 8)
    matrices[7] = np.nan
    assert converged(matrices).tolist() == [True] * 7 + [False]
