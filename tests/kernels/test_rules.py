import numba
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

import nbkernels as nbk
from tests.reference import FLOATS, KERNELS, assert_close, by_python, points, rbf

RBF, LINEAR = nbk.RBF(0.3), nbk.Linear()


def spread(x):
    return x.max() - x.min()


@numba.njit
def first_products(x):
    return np.array([x[0] * x[1], x[2]])


def products(X):
    return np.column_stack([X[:, 0] * X[:, 1], X[:, 2]])


RULES = {
    "scaling": (np.float64(3) * RBF / 2, lambda X, K: 1.5 * K),
    "sum": (sum([RBF, LINEAR]) + 2, lambda X, K: K + X @ X.T + 2),
    "product": (RBF * LINEAR, lambda X, K: K * (X @ X.T)),
    "power": (RBF**5 + RBF**0, lambda X, K: K**5 + 1),
    "exp": (nbk.Exp(RBF), lambda X, K: np.exp(K)),
    "traced f": (
        nbk.Weighted(RBF, lambda x: np.sum(x) - 3),
        lambda X, K: np.outer(X.sum(1) - 3, X.sum(1) - 3) * K,
    ),
    "foreign f": (nbk.Weighted(RBF, spread), lambda X, K: np.outer(*[np.ptp(X, axis=1)] * 2) * K),
    "ufunc phi": (nbk.Warped(RBF, np.log1p), lambda X, K: rbf(np.log1p(X), np.log1p(X), 0.3)),
    "scalar phi": (
        nbk.Warped(LINEAR, lambda x: x @ x),
        lambda X, K: np.outer(*[(X**2).sum(1)] * 2),
    ),
    "foreign phi": (
        nbk.Warped(nbk.LengthScaled(RBF, [2, 3]), first_products),
        lambda X, K: rbf(products(X) / [2, 3], products(X) / [2, 3], 0.3),
    ),
    "nested columns": (
        nbk.OnColumns(nbk.OnColumns(RBF, [True, False, True]), [-1, 0, 3]),
        lambda X, K: rbf(X[:, [-1, 3]], X[:, [-1, 3]], 0.3),
    ),
}


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", RULES)
def test_rule(name, dtype, form, rng):
    kernel, reference = RULES[name]
    X = points(rng, 75)
    expected = reference(X, rbf(X, X, 0.3))
    assert_close(nbk.gram(kernel, form(X.astype(dtype))), expected, dtype)
    assert_close(by_python(kernel, X[:5], X[:5]), expected[:5, :5])
    assert not kernel._formula.obstacles


def _combined(children):
    return st.one_of(
        st.tuples(children, children).map(lambda pair: pair[0] + pair[1]),
        st.tuples(children, children).map(lambda pair: pair[0] * pair[1]),
        st.tuples(st.floats(0, 3), children).map(lambda pair: pair[0] * pair[1]),
        children.map(lambda kernel: nbk.LengthScaled(kernel, np.linspace(1, 2, 9))),
        children.map(lambda kernel: nbk.OnColumns(kernel, np.arange(9)[::-1])),
    )


@settings(max_examples=12)
@given(st.recursive(st.sampled_from([k for k, _ in KERNELS.values()]), _combined, max_leaves=4))
def test_any_composition_is_a_kernel_and_equals_python(kernel):
    X = points(np.random.default_rng(1), 20)
    expected = by_python(kernel, X, X)
    for form in np.asarray, scipy.sparse.csr_array:
        assert_close(nbk.gram(kernel, form(X)), expected, slack=4)
    assert np.linalg.eigvalsh(expected)[0] > -1e-12 * expected.max(initial=1)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: -1 * RBF, "factor must not be negative"),
        (lambda: RBF + -1, "level must not be negative"),
        (lambda: RBF - LINEAR, "not a kernel"),
        (lambda: -RBF, "not a kernel"),
        (lambda: RBF / LINEAR, "not a kernel"),
        (lambda: RBF**0.5, "exponent must be a whole number"),
        (lambda: RBF**-1, "exponent must be a whole number"),
        (lambda: RBF + nbk.Precomputed(), "cannot be Precomputed"),
        (lambda: RBF * "linear", "must be a Kernel"),
        (lambda: nbk.LengthScaled(RBF, [1, 0]), "length_scales must be positive"),
        (lambda: nbk.OnColumns(RBF, []), "columns must be"),
        (lambda: nbk.Warped(RBF, 3), "phi must be"),
    ],
)
def test_what_is_not_a_kernel_is_refused(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (nbk.OnColumns(RBF, [0, 3]), "selects a column that is not there"),
        (nbk.OnColumns(RBF, [-4]), "selects a column that is not there"),
        (nbk.LengthScaled(RBF, [1, 2]), "another number of columns"),
        (nbk.Table(np.eye(2)), "another number of columns"),
        (nbk.Warped(RBF, lambda x: x[x > 0]), "another number of columns"),
        (nbk.Weighted(RBF, lambda x: x[len(x)]), "out of bounds"),
    ],
)
def test_data_that_does_not_fit_the_kernel(kernel, message, form):
    with pytest.raises(ValueError, match=message):
        nbk.gram(kernel, form([[1.0, 0, 0], [1, 1, 0]]))
