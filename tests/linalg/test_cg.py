import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg
from hypothesis import given
from hypothesis import strategies as st

import nbkernels as nbk
from tests.reference import FLOATS, rbf


def true_residual(K, lam, x, b):
    return np.max(np.linalg.norm(b - K @ x - lam * x, axis=0) / np.linalg.norm(b, axis=0))


def test_two_by_two_in_at_most_three_iterations():
    solution = nbk.solve_cg([[4, 1], [1, 3]], [1, 2], lam=0, tol=1e-10, max_iter=3)
    assert solution.report.converged
    assert solution.report.iterations == 2
    np.testing.assert_allclose(solution.x, [1 / 11, 7 / 11])


@given(st.integers(1, 60), st.integers(1, 4), st.floats(1e-3, 10), st.integers(-150, 150))
def test_any_positive_definite_system(n, columns, lam, exponent):
    rng = np.random.default_rng(n)
    factor = rng.standard_normal((n, n // 2))
    K, b = factor @ factor.T, rng.standard_normal((n, columns)) * 10.0**exponent
    solution = nbk.solve_cg(K, b, lam=lam, tol=1e-9)
    assert solution.report.converged
    assert true_residual(K, lam, solution.x, b) <= 1.01e-9


@pytest.mark.parametrize("wrap", [scipy.sparse.csr_array, scipy.sparse.linalg.aslinearoperator])
def test_scipy_operators(wrap, rng):
    K, b = np.diag(np.arange(1.0, 31)), rng.standard_normal(30)
    solution = nbk.solve_cg(wrap(K), b, preconditioner=wrap(np.linalg.inv(K)))
    assert solution.report.iterations == 1
    np.testing.assert_allclose(K @ solution.x, b)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("store", [False, True])
@pytest.mark.parametrize("lam", [1.0, 1e-6])
def test_the_reported_residual_is_the_true_one(dtype, store, lam, rng):
    X, b = rng.standard_normal((300, 2)).astype(dtype), rng.standard_normal((300, 2))
    operator = nbk.gram_operator(nbk.RBF(0.5), X, store=store)
    inverse = nbk.low_rank_preconditioner(nbk.pivoted_cholesky(operator, 60).factor, lam)
    solution = nbk.solve_cg(operator, b, lam=lam, preconditioner=inverse)
    assert solution.report.converged
    assert solution.report.residual == pytest.approx(
        true_residual(rbf(X, X, 0.5), lam, solution.x, b), rel=0.05
    )


def test_a_preconditioner_and_a_warm_start_save_iterations(rng):
    X, b = rng.standard_normal((400, 3)), rng.standard_normal(400)
    operator = nbk.gram_operator(nbk.RBF(0.2), X)
    inverse = nbk.low_rank_preconditioner(nbk.pivoted_cholesky(operator, 150).factor, 0.01)
    plain = nbk.solve_cg(operator, b, lam=0.01)
    assert (
        nbk.solve_cg(operator, b, lam=0.01, preconditioner=inverse).report.iterations
        < plain.report.iterations / 10
    )
    assert nbk.solve_cg(operator, b, lam=0.01, x0=plain.x).report.iterations == 0


def test_zero_and_empty_right_hand_sides():
    solution = nbk.solve_cg(np.diag([1.0, 2.0]), [[0, 1], [0, 2]], x0=np.ones((2, 2)) * 3)
    np.testing.assert_allclose(solution.x, [[0, 1], [0, 1]])
    assert nbk.solve_cg(np.empty((0, 0)), []).x.shape == (0,)


@pytest.mark.parametrize(
    ("options", "reason"), [({"max_iter": 2}, "iteration limit"), ({"tol": 0}, "stalled")]
)
def test_stopping_short_is_reported(options, reason, rng):
    X, b = rng.standard_normal((40, 3)), rng.standard_normal(40)
    with pytest.warns(nbk.ConvergenceWarning, match=reason):
        solution = nbk.solve_cg(rbf(X, X, 1), b, lam=1, **options)
    assert (solution.report.converged, solution.report.reason) == (False, reason)
    assert solution.report.residual == pytest.approx(
        true_residual(rbf(X, X, 1), 1, solution.x, b), abs=1e-15
    )


def test_a_singular_system_without_a_solution_stalls():
    with pytest.warns(nbk.ConvergenceWarning, match="stalled"):
        assert np.isfinite(nbk.solve_cg(np.ones((2, 2)), [1, 0]).x).all()


@pytest.mark.parametrize(
    ("matrix", "options", "message"),
    [
        ([[0, 1], [1, 0]], {}, "operator is not positive semi-definite"),
        (scipy.sparse.csr_array([[1, 0], [0, -2]]), {}, "operator is not positive semi-definite"),
        ([[2, 1], [0, 2]], {}, "operator is not symmetric"),
        (np.ones((2, 3)), {}, "operator must be a square matrix"),
        (np.eye(3), {}, "b has 2 rows, where 3 are needed"),
        (np.eye(2), {"lam": -1}, "lam must not be negative"),
        (np.eye(2), {"x0": np.eye(2)}, "x0 has 2 columns and b has 1"),
        (np.eye(2), {"preconditioner": np.eye(3)}, "preconditioner has 3 rows"),
    ],
)
def test_bad_input(matrix, options, message):
    with pytest.raises(ValueError, match=message):
        nbk.solve_cg(matrix, [1, 1], **options)


def test_extreme_scales():
    np.testing.assert_allclose(nbk.solve_cg(np.eye(2), [1, 1], x0=[1e200, 1e200]).x, 1)
    np.testing.assert_allclose(nbk.solve_cg(np.full((2, 2), 1e-200), [1, 1]).x, 5e199)
    with pytest.raises(ValueError, match="overflows"):
        nbk.pivoted_cholesky(np.eye(3) * 1e308, 2)
