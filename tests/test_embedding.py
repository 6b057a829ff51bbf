"""The package from inside a user's compiled code."""

from dataclasses import dataclass

import numba
import numpy as np
import pytest
import scipy.sparse
from numba import njit, prange

import nbkernels as nbk
from nbkernels.solvers.ridge import solve_ridge
from tests import reference
from tests.reference import MIXED, assert_close, points, rbf

GLOBAL_KERNEL = nbk.RBF(0.25)


@dataclass(frozen=True)
class Cauchy(nbk.Kernel):
    scale: float

    def value(self, x, y):
        return 1.0 / (1.0 + nbk.squared_distance(x, y) / self.scale)


@dataclass(frozen=True)
class Mean(nbk.Kernel):
    def value(self, x, y):
        return nbk.dot(x, y) / len(x)


@njit
def value(kernel, x, y):
    return kernel.value(x, y)


@njit
def products(kernel, X, Y, v):
    return nbk.gram(kernel, X, Y), nbk.matvec(kernel, X, Y, v, parallel=False)


@njit(parallel=True)
def simulate(model, states):
    out = np.empty(len(states))
    for i in prange(len(states)):
        out[i] = model.predict_one(states[i])
    return out


@njit
def predict_one(model, x, out=None):
    return model.predict_one(x, out=out)


@njit
def refit(X, y, kernel, lam, method):
    return solve_ridge(X, y, kernel, lam, method=method, tol=1e-9)


@pytest.mark.parametrize("kernel", [MIXED, Cauchy(2), Mean()])
def test_value_gram_and_matvec(kernel, rng):
    X, v = points(rng, 70), rng.standard_normal(70)
    K = reference.by_python(kernel, X, X)
    assert value(kernel, X[1], X[2]) == pytest.approx(K[1, 2])
    for result, expected in zip(products(kernel, X, X, v), (K, K @ v), strict=True):
        assert_close(result, expected)


def test_other_layouts_and_sparse_rows(rng):
    X, v = np.round(points(rng, 70)), rng.standard_normal((70, 2)).astype(np.float32)
    K, sparse = rbf(X, X, 1), nbk.sparse_rows(scipy.sparse.coo_array(np.float32(X)))
    assert value(nbk.RBF(), X.astype(int)[1], np.asfortranarray(X)[2]) == pytest.approx(K[1, 2])
    assert_close(products(nbk.RBF(), np.asfortranarray(X), X.astype(int), v)[1], K @ v)
    single = products(nbk.RBF(), sparse, sparse, v)
    assert single[0].dtype == single[1].dtype == np.float32
    assert_close(single[1], K @ v, np.float32)


def test_parameters_do_not_change_the_type_and_can_be_read():
    assert numba.typeof(nbk.RBF(1)) == numba.typeof(nbk.RBF(2.5)) != numba.typeof(nbk.Laplacian(1))
    assert numba.typeof(Cauchy(1) + nbk.RBF(1)) == numba.typeof(Cauchy(2.5) + nbk.RBF(3))
    assert njit(lambda k: k.left.scale + k.right.gamma)(Cauchy(2) + nbk.RBF(3)) == 5


def test_a_kernel_may_be_a_global():
    assert njit(lambda x: GLOBAL_KERNEL.value(x, 3 * x))(np.ones(1)) == pytest.approx(np.exp(-1))


@pytest.mark.parametrize(
    ("kernel", "form"), [(MIXED, np.asarray), (MIXED, scipy.sparse.csr_array), (Mean(), np.asarray)]
)
def test_predict_one_in_prange(kernel, form, rng):
    X, states = points(rng, 600), points(rng, 50)
    model = nbk.fit_ridge(form(X), rng.standard_normal(600), kernel, lam=0.5)
    np.testing.assert_allclose(simulate(model, states), model.predict(states), atol=1e-10)


def test_predict_and_several_targets(rng):
    X = points(rng, 60)
    model = nbk.fit_ridge(X, X[:, :3], nbk.RBF(), lam=0.5)
    expected, out = model.predict(X), np.empty(3)
    assert_close(njit(lambda m, X: m.predict(X))(model, X), expected)
    assert predict_one(model, X[4], out) is out
    assert_close(out, expected[4])
    for arguments, message in [
        ((X[4],), "out is needed"),
        ((X[4], np.empty(2)), "out must have one entry for each target"),
        ((X[4, :5], out), "number of columns"),
        ((X[4] * np.nan, out), "x has a NaN"),
    ]:
        with pytest.raises(ValueError, match=message):
            predict_one(model, *arguments)


@pytest.mark.cold
@pytest.mark.usefixtures("machine_code")
def test_solvers(rng):
    @njit
    def solve(operator, b):
        inverse = nbk.low_rank_preconditioner(nbk.pivoted_cholesky(operator, 30).factor, 0.1)
        return nbk.solve_cg(operator, b, lam=0.1, tol=1e-10, preconditioner=inverse)

    X, y = points(rng, 200), rng.standard_normal(200)
    K = rbf(X, X, 0.3)
    for operator in nbk.gram_operator(nbk.RBF(0.3), X), K:
        solution = solve(operator, y)
        assert solution.report.reason == "converged"
        np.testing.assert_allclose(K @ solution.x + 0.1 * solution.x, y, atol=1e-8)
    coef, intercept = reference.ridge(K, y, 0.1)
    for method in "cholesky", "cg":
        for fit in (
            refit(X, y, nbk.RBF(0.3), 0.1, method),
            refit(K, y, nbk.Precomputed(), 0.1, method),
        ):
            assert fit.converged
            assert fit.intercept == pytest.approx(intercept)
            np.testing.assert_allclose(fit.coef, coef, atol=1e-6)


@pytest.mark.cold
@pytest.mark.usefixtures("machine_code")
def test_whole_fits_inside_prange(rng):
    @njit(parallel=True)
    def path(X, y, kernel, lams):
        coefs = np.empty((len(lams), len(y)))
        for i in prange(len(lams)):
            coefs[i] = solve_ridge(X, y, kernel, lams[i], parallel=False).coef
        return coefs

    X, y, lams = points(rng, 150), rng.standard_normal(150), np.logspace(-2, 1, 8)
    expected = [reference.ridge(rbf(X, X, 1), y, lam)[0] for lam in lams]
    np.testing.assert_allclose(path(X, y, nbk.RBF(), lams), expected, atol=1e-9)


@pytest.mark.cold
@pytest.mark.usefixtures("machine_code")
def test_compiled_callers_get_errors_not_reads_out_of_bounds():
    X, v, kernel = np.ones((4, 9)), np.ones(4), nbk.RBF()
    spoiled = X.copy()
    spoiled[2, 1] = np.inf
    for attempt, message in [
        (lambda: value(MIXED, X[0], X[0, :3]), "same length"),
        (lambda: value(MIXED, X[0, :3], X[0, :3]), "column that is not there"),
        (lambda: products(MIXED, X, X[:, :3].copy(), v), "X has 9 columns and Y has 3"),
        (lambda: products(MIXED, X, X, v[:3]), "v has 3 rows, where 4 are needed"),
        (lambda: products(MIXED, X, spoiled, v), "Y has a NaN or an infinity in row 2"),
        (lambda: refit(X, v[:3], kernel, 1.0, "auto"), "y has 3 rows"),
        (lambda: refit(X[:0], v[:0], kernel, 1.0, "auto"), "X has no rows"),
        (lambda: refit(X, v, kernel, -1.0, "auto"), "lam must not be negative, not -1.0"),
        (
            lambda: refit(X, v, nbk.Precomputed(), 1.0, "auto"),
            r"square matrix, not 4 x 9",
        ),
    ]:
        with pytest.raises(ValueError, match=message):
            attempt()
    with pytest.raises(MemoryError, match="GB"):
        products(MIXED, *[np.ones((2_000_000, 9))] * 2, v)


def test_predict_one_allocates_nothing_and_nothing_leaks(programs):
    programs.write(
        "count.py",
        """
        import numpy as np
        import scipy.sparse
        from numba import njit
        from numba.core.runtime import rtsys
        import nbkernels as nbk

        @njit
        def repeat(model, x, times):
            total = 0.0
            for _ in range(times):
                total += model.predict_one(x) + model.kernel.value(x, x)
            return total

        @njit
        def descend(model, x, times):
            slope = np.empty(len(x))
            for _ in range(times):
                model.value_and_gradient(x, slope)
                model.predict_variance_one(x)

        def allocations(*arguments, function=repeat):
            before = rtsys.get_allocation_stats()
            function(*arguments)
            after = rtsys.get_allocation_stats()
            assert after.mi_alloc - before.mi_alloc == after.mi_free - before.mi_free
            return after.alloc - before.alloc

        X = np.random.default_rng(0).random((1000, 8))
        kernel = nbk.OnColumns(nbk.LengthScaled(nbk.RBF(), [1, 2]), [0, 1]) * nbk.Tanimoto()
        for data in X, scipy.sparse.csr_array(X):
            model = nbk.fit_ridge(data, X[:, 0], kernel, lam=1)
            repeat(model, X[0], 1)
            print(allocations(model, X[0], 1000) - allocations(model, X[0], 0))
        model = nbk.fit_sdca(X, np.arange(1000) % 3, kernel, lam=1)
        repeat(model, X[0], 1)
        print(allocations(model, X[0], 1000) - allocations(model, X[0], 0))
        model = nbk.fit_ridge(X, X[:, 0], kernel, lam=1, variance=True)
        descend(model, X[0], 1)
        many, none = (allocations(model, X[0], times, function=descend) for times in (100, 0))
        print(many - none)
        """,
    )
    assert programs.run("count.py", NUMBA_NRT_STATS="1").split() == ["0"] * 4


@pytest.mark.cold
def test_gradients_variances_and_leave_one_out(rng):
    @njit
    def everything(model, X, y):
        one = model.gradient_one(X[0]), model.predict_variance_one(X[0])
        batch = model.gradient(X), model.predict_variance(X), model.error_bars(X)
        return one + batch + (nbk.leave_one_out(X, y, model.kernel, np.ones(1)).errors,)

    X, y = points(rng, 70), rng.standard_normal((70, 2))
    model = nbk.fit_ridge(X, y, nbk.RBF(0.3), lam=0.5, variance=True)
    for found, expected in zip(
        everything(model, X, y), everything.py_func(model, X, y), strict=True
    ):
        assert_close(found, expected, slack=10)


def test_results_are_never_rounded_into_an_integer_out(rng):
    X, out = points(rng, 20), np.zeros(9, int)
    model, features = nbk.fit_ridge(X, X, nbk.RBF(), lam=1), nbk.fit_jl(X, n_components=9)
    for owner, call in [
        (model, lambda model, x, out: model.predict_one(x, out)),
        (model, lambda model, x, out: model.gradient_one(x, out)),
        (features, lambda features, x, out: features.transform_one(x, out)),
    ]:
        with pytest.raises(numba.TypingError, match="out must be a float array"):
            njit(call)(owner, X[0], out)


def test_a_kernel_comes_back_as_itself():
    kernel = nbk.RBF(0.3) + nbk.Linear()
    assert njit(lambda kernel: kernel)(kernel) is kernel
