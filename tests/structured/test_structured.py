"""Each structured operator against the dense matrix that it stands for."""

import functools
import pickle

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numba import njit

import nbkernels as nbk
from nbkernels.solvers.ridge import solve_ridge
from nbkernels.structured import toeplitz as toeplitz_module
from nbkernels.structured.indexed import IndexedOperator


def diagonal(rng, n):
    values = rng.random(n) * (rng.random(n) < 0.9)
    return nbk.Diagonal(values), np.diag(values)


def banded(rng, n):
    width = rng.integers(n + 2)
    lower = np.tril(np.triu(rng.standard_normal((n, n)), -width))
    A = lower @ lower.T
    bands = [np.resize(np.append(np.diag(A, -k), np.full(k, 9.0)), n) for k in range(width + 1)]
    return nbk.Banded(bands), A


def sparse(rng, n):
    half = rng.standard_normal((n, n)) * (rng.random((n, n)) < 0.1)
    return nbk.SparseSymmetric(scipy.sparse.coo_array(half @ half.T)), half @ half.T


def low_rank(rng, n):
    values, factor = rng.random(n) * rng.integers(2), rng.standard_normal((n, rng.integers(1, 9)))
    return nbk.DiagonalPlusLowRank(values, factor), np.diag(values) + factor @ factor.T


def toeplitz(rng, n):
    lags = np.arange(n) / rng.uniform(0.3, 2 * n)
    column = np.exp(-(lags ** rng.integers(1, 3))) * np.cos(lags * rng.integers(3)) + rng.integers(
        2
    )
    return nbk.Toeplitz(column), scipy.linalg.toeplitz(column)


def kronecker(rng, n):
    halves = [rng.standard_normal(rng.integers(1, 6, 2)) for _ in range(2 + n % 2)]
    factors = [half @ half.T for half in halves]
    return nbk.Kronecker(*factors), functools.reduce(np.kron, factors)


MAKERS = diagonal, banded, sparse, low_rank, toeplitz, kronecker
SEEDS, SIZES, LAMS = st.integers(0, 10**6), st.integers(1, 70), st.sampled_from([1e-3, 0.1, 30])


@pytest.mark.parametrize("make", MAKERS)
@given(SEEDS, SIZES, LAMS, st.sampled_from([(), (1,), (3,)]))
def test_products_and_solves(make, seed, n, lam, columns):
    rng = np.random.default_rng(seed)
    operator, A = make(rng, n)
    b = rng.standard_normal((len(A), *columns))
    np.testing.assert_allclose(operator @ b, A @ b, atol=1e-12 * max(np.abs(A).sum(0).max(), 1))
    solution = nbk.solve_cg(operator, b, lam=lam, tol=1e-8)
    residual = np.linalg.norm(A @ solution.x + lam * solution.x - b, axis=0) / np.linalg.norm(
        b, axis=0
    )
    assert solution.report.converged
    assert residual.max() == pytest.approx(solution.report.residual, abs=1e-9)


@pytest.mark.parametrize("make", MAKERS)
@given(SEEDS, SIZES, LAMS, st.booleans(), st.booleans())
def test_ridge_with_weights_and_with_rows_missing_or_repeated(
    make, seed, n, lam, picked, intercept
):
    rng = np.random.default_rng(seed)
    operator, A = make(rng, n)
    if picked:
        cells = rng.integers(len(A), size=len(A) + 1)
        operator, A = IndexedOperator(len(cells), operator, cells), A[np.ix_(cells, cells)]
    y, weights = 5 + rng.standard_normal((len(A), 2)), rng.choice([0, 1e-9, 0.3, 1, 4], len(A))
    weights[0] = 1
    options = {"lam": lam, "sample_weight": weights, "fit_intercept": intercept, "tol": 1e-8}
    model = nbk.fit_ridge(operator, y, nbk.Precomputed(), **options)
    errors = weights[:, None] * (y - A @ model.coef - model.intercept)
    np.testing.assert_allclose(errors, lam * model.coef, atol=1e-5)
    np.testing.assert_allclose(model.coef.sum(0) if intercept else model.intercept, 0, atol=1e-6)


@pytest.mark.parametrize("seed", [270537, 287])
def test_a_singular_kronecker_product_with_holes_and_a_small_lam(seed):
    rng = np.random.default_rng(seed)
    operator, A = kronecker(rng, 1)
    y = 5 + rng.standard_normal((len(A), 2))
    weights = rng.choice([0, 1e-9, 0.3, 1, 4], len(A))
    weights[0] = 1
    options = {"lam": 1e-3, "sample_weight": weights, "fit_intercept": False, "tol": 1e-8}
    model = nbk.fit_ridge(operator, y, nbk.Precomputed(), **options)
    errors = weights[:, None] * (y - A @ model.coef)
    np.testing.assert_allclose(errors, 1e-3 * model.coef, atol=1e-5)


@pytest.mark.parametrize("make", MAKERS)
def test_zeros_huge_numbers_a_warm_start_and_pickling(make, rng):
    operator, A = make(rng, 30)
    b = rng.standard_normal(len(A))[:, None] * [0, 1e200, 1e-200]
    expected = np.linalg.solve(A + np.eye(len(A)), b)
    for start in None, expected * 1.01, np.full(b.shape, 1e300):
        x = nbk.solve_cg(pickle.loads(pickle.dumps(operator)), b, lam=1, x0=start, tol=1e-10).x
        np.testing.assert_allclose(x, expected, rtol=1e-5)


def test_a_definite_matrix_needs_no_lam(rng):
    column, b = 0.9 ** np.arange(60), rng.standard_normal(60)
    A = scipy.linalg.toeplitz(column)
    for operator, dense in [
        (nbk.Toeplitz(column), A),
        (nbk.Kronecker(nbk.Toeplitz(column[:6]), A[:10, :10]), np.kron(A[:6, :6], A[:10, :10])),
        (nbk.DiagonalPlusLowRank(column, b[:, None]), np.diag(column) + np.outer(b, b)),
    ]:
        x = nbk.solve_cg(operator, b, tol=1e-11).x
        np.testing.assert_allclose(x, np.linalg.solve(dense, b), rtol=1e-7)


def test_a_singular_system_or_too_few_iterations_are_reported(rng):
    with pytest.warns(nbk.ConvergenceWarning, match="stalled"):
        nbk.solve_cg(nbk.Diagonal([1, 0]), [1, 1])
    with pytest.warns(nbk.ConvergenceWarning):
        nbk.solve_cg(nbk.Toeplitz(np.ones(50)), rng.standard_normal(50))
    smooth = nbk.Toeplitz(np.exp(-((np.arange(500) / 40) ** 2)))
    with pytest.warns(nbk.ConvergenceWarning, match="iteration limit"):
        assert nbk.solve_cg(smooth, np.ones(500), lam=1e-3, max_iter=2).report.iterations == 2


SWAP = np.array([[0.0, 1], [1, 0]])


@pytest.mark.parametrize(
    "operator",
    [
        lambda: nbk.Diagonal([1, -1]),
        lambda: nbk.Banded([[0, 0], [1, 0]]),
        lambda: nbk.Toeplitz([0, 1]),
        lambda: nbk.SparseSymmetric(scipy.sparse.csr_array(SWAP)),
        lambda: nbk.Kronecker(SWAP, [[1]]),
    ],
)
def test_an_indefinite_matrix_is_named(operator):
    with pytest.raises(ValueError, match="not positive semi-definite"):
        nbk.solve_cg(operator(), [1, -2], lam=0.01)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: nbk.Toeplitz([]), "first_column must be a vector"),
        (lambda: nbk.Toeplitz([1, np.nan]), "first_column has a NaN or an infinity in row 1"),
        (lambda: nbk.Toeplitz([1, 0]) @ np.ones(3), "v has 3 rows"),
        (lambda: nbk.Diagonal(np.eye(2)), "values must be a vector"),
        (lambda: nbk.Banded([1, 2]), "bands must be a matrix"),
        (lambda: nbk.Kronecker(np.ones((2, 3)), SWAP), "square"),
        (lambda: nbk.Kronecker(np.tri(2), SWAP), "not symmetric"),
        (lambda: nbk.Kronecker(), "needs factors"),
        (lambda: nbk.DiagonalPlusLowRank([1, 2], np.ones((3, 1))), "factor has 3 rows"),
        (lambda: nbk.SparseSymmetric(scipy.sparse.csr_array(np.tri(3))), "not symmetric"),
        (lambda: nbk.SparseSymmetric(scipy.sparse.eye_array(2, 3)), "square"),
        (lambda: nbk.fit_ridge(nbk.Diagonal([1]), [1], nbk.RBF(), lam=1), "must be Precomputed"),
    ],
)
def test_bad_input_is_named(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt()


@pytest.mark.parametrize("parallel", [False, True])
def test_fourier_transforms_use_threads_only_if_allowed(parallel, monkeypatch, rng):
    asked = set()
    for name in "rfft_rows", "irfft_rows":
        transform = getattr(toeplitz_module, name)

        def record(rows, length, threaded, transform=transform):
            asked.add(threaded)
            return transform(rows, length, threaded)

        monkeypatch.setattr(toeplitz_module, name, record)
    X = np.delete(np.arange(300.0), [5, 70])[:, None]
    kernel = nbk.Periodic(52) + nbk.Linear()
    nbk.fit_ridge(
        X, rng.standard_normal(298), kernel, lam=0.1, method="low rank", parallel=parallel
    )
    assert any(asked) == parallel


@pytest.mark.cold
def test_compiled_code_solves_without_threads(rng):
    solve = njit(lambda column, b: nbk.solve_cg(nbk.Toeplitz(column), b, parallel=False).x)
    column = 0.8 ** np.arange(20)
    b = rng.standard_normal(20)
    np.testing.assert_allclose(scipy.linalg.toeplitz(column) @ solve(column, b), b, atol=1e-5)


@pytest.mark.cold
@pytest.mark.usefixtures("machine_code")
def test_compiled_code_builds_and_solves_them(rng):
    @njit
    def solutions(column, A, rows, b):
        return (
            nbk.solve_cg(nbk.Toeplitz(column), b, lam=0.5).x,
            nbk.solve_cg(nbk.Kronecker(A, np.ones((1, 1))), b, lam=0.5).x,
            nbk.solve_cg(nbk.SparseSymmetric(rows), b, lam=0.5).x,
            nbk.solve_cg(nbk.Banded(np.outer(column, np.ones(len(b)))), b, lam=0.5).x,
            nbk.solve_cg(nbk.DiagonalPlusLowRank(0 * b, np.linalg.cholesky(A)), b, lam=0.5).x,
        )

    column, b = 0.8 ** np.arange(20), rng.standard_normal(20)
    A = scipy.linalg.toeplitz(column)
    for x in solutions(column, A, nbk.sparse_rows(scipy.sparse.csr_array(A)), b):
        np.testing.assert_allclose(A @ x + 0.5 * x, b, atol=1e-5)

    X = np.delete(np.arange(22.0), [3, 9])[:, None]
    operator = nbk.structured_operator(nbk.RBF(0.1), X, "toeplitz")
    fit = njit(lambda K, y, given: solve_ridge(K, y, given, 0.5))(operator, b, nbk.Precomputed())
    np.testing.assert_allclose(fit.coef, nbk.fit_ridge(X, b, nbk.RBF(0.1), lam=0.5).coef, atol=1e-5)


@pytest.mark.parametrize(
    "shape", [lambda k: np.sin(k / 16.6), lambda k: k / 3000], ids=["periodic", "wide"]
)
def test_a_sharp_spectrum_takes_few_iterations(shape, rng):
    column, b = np.exp(-2 * shape(np.arange(3000)) ** 2), rng.standard_normal(3000)
    solution = nbk.solve_cg(nbk.Toeplitz(column), b, lam=1e-4)
    assert solution.report.iterations < 50
    residual = scipy.linalg.matmul_toeplitz(column, solution.x) + 1e-4 * solution.x - b
    assert np.linalg.norm(residual) < 1e-6 * np.linalg.norm(b)


@pytest.mark.parametrize(
    ("sharpness", "period", "max_iter"),
    [(50, 600, None), (200, 600, None), (500, 600, None), (50, 31.84, 30)],
)
def test_toeplitz_goes_on_while_its_residual_rises(sharpness, period, max_iter, rng):
    column = np.exp(-sharpness * np.sin(np.arange(3000) / period) ** 2)
    b = rng.standard_normal(3000)
    x = nbk.solve_cg(nbk.Toeplitz(column), b, lam=1e-6, max_iter=max_iter).x
    residual = scipy.linalg.matmul_toeplitz(column, x) + 1e-6 * x - b
    assert np.linalg.norm(residual) < 1e-6 * np.linalg.norm(b)


@pytest.mark.parametrize(("sharpness", "period"), [(500, 318.4), (50, 31.84)])
@pytest.mark.parametrize("seed", range(4))
def test_a_hopeless_toeplitz_system_stalls_early(sharpness, period, seed):
    rng = np.random.default_rng(seed)
    column = np.exp(-sharpness * np.sin(np.arange(3000) / period) ** 2)
    column *= 1 + 2.2e-16 * rng.integers(
        -1, 2, 3000
    )  # Each seed rounds as another processor might.
    with pytest.warns(nbk.ConvergenceWarning):
        report = nbk.solve_cg(nbk.Toeplitz(column), rng.standard_normal(3000), lam=1e-11).report
    assert report.reason == "stalled"
    assert report.iterations < 250
