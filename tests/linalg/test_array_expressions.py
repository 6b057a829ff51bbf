"""The formulas that a GPU runs, on NumPy's arrays, against the loops that NumPy's arrays get."""

import ast
import copy
from pathlib import Path

import numpy as np
import pytest

from nbkernels import linalg
from nbkernels.linalg import cholesky, dense, stored, vectors

RNG = np.random.default_rng(0)


def normal(*shape, dtype=np.float64):
    return RNG.standard_normal(shape).astype(dtype)


def definite(n):
    a = normal(n, n)
    return a @ a.T + n * np.eye(n)


def factor(n):
    """A Cholesky factor, with numbers above the diagonal that must not be read."""
    return np.linalg.cholesky(definite(n)) + np.triu(normal(n, n), 1)


def narrow(*shape):
    return normal(*shape, dtype=np.float32)


# For each expression, some tuples of arguments.
CASES = {
    vectors.dots: [(normal(3, 7), normal(3, 7)), (normal(3, 7), normal(1, 7))],
    vectors.combine: [(0.5, normal(3, 7), -2.0, normal(3, 7))],
    vectors.add_rows: [
        (normal(3, 7), np.array([2.0, 0.0, -1.0]), normal(3, 7) * [[1], [np.nan], [1]])
    ],
    vectors.scale_and_add_rows: [(normal(3, 7), normal(3), normal(3, 7))],
    vectors.scale_columns: [(normal(3, 7), normal(7)), (narrow(3, 7), normal(7))],
    vectors.scale_both_ways: [
        (normal(3, 7), normal(3), normal(7)),
        (narrow(3, 7), np.array([1.0, 2.0, 1.0]), np.ones(7)),
    ],
    vectors.project_out: [(normal(5, 4), np.full(4, 0.5)), (narrow(5, 4), np.zeros(4))],
    vectors.subtract_outer: [
        (normal(5, 7), normal(5), normal(7)),
        (narrow(5, 7), normal(5), normal(7)),
    ],
    vectors.update_symmetric: [(definite(7), normal(7), normal(7), 0.3)],
    vectors.negate_and_shift: [(normal(5, 5), 0.3), (narrow(5, 5), 0.3)],
    vectors.subtract_squares: [(normal(7), normal(5, 7)), (normal(7), narrow(5, 7))],
    vectors.normalize_rows: [(normal(4, 7) * [[1], [0], [1e300], [1e-300]], normal(4, 7))],
    vectors.gathered: [(normal(3, 7), np.array([6, 0, 0])), (normal(0, 7), np.array([2]))],
    vectors.zeros_beside: [(narrow(3, 7).T, (2, 5))],
    vectors.in_type: [(normal(3, 7), np.float32), (normal(3, 7), np.float64)],
    dense.subtract_product: [
        (normal(3, 4), normal(3, 5), normal(5, 4), False, False),
        (normal(3, 4), normal(5, 3), normal(5, 4), True, False),
        (narrow(3, 4), narrow(3, 5), narrow(4, 5), False, True),
        (normal(3, 4), normal(0, 3), normal(0, 4), True, False),
    ],
    dense.add_gram: [(normal(3, 3), -2.0, normal(3, 7))],
    dense.add_column_gram: [(normal(3, 3), normal(7, 3))],
    dense.solve_from_left: [(factor(4), normal(4, 7)), (factor(4), normal(4, 0))],
    dense.solve_from_right: [
        (normal(7, 4), factor(4), False),
        (normal(7, 4), factor(4), True),
        (normal(0, 4), factor(4), True),
    ],
    dense.factor_block: [(np.tril(definite(5)) + np.triu(normal(5, 5), 1),)],
    cholesky.substitute: [
        (factor(4), normal(count, 4), transposed)
        for count in (2, 20)
        for transposed in (False, True)
    ],
}
# These leave the upper triangle of their first argument undefined.
LOWER_ONLY = {vectors.update_symmetric, dense.add_gram, dense.add_column_gram, dense.factor_block}


@pytest.fixture(autouse=True)
def several_bands(monkeypatch):
    monkeypatch.setattr(vectors, "_BAND_ENTRIES", 15)


def assert_same(found, expected):
    found = np.asarray(found)
    expected = np.asarray(expected)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.kind == "f":
        tolerance = 100 * np.finfo(expected.dtype).eps
        np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)
    else:
        assert np.array_equal(found, expected)


@pytest.mark.parametrize("function", CASES, ids=lambda function: function.__name__)
def test_an_expression_returns_and_overwrites_what_its_loop_does(function):
    for arguments in CASES[function]:
        for_expression = list(copy.deepcopy(arguments))
        for_loop = list(copy.deepcopy(arguments))
        assert_same(function.__wrapped__(*for_expression), function(*for_loop))
        if function in LOWER_ONLY:
            for_expression[0] = np.tril(for_expression[0])
            for_loop[0] = np.tril(for_loop[0])
        for found, expected in zip(for_expression, for_loop, strict=True):
            if isinstance(expected, np.ndarray):
                assert_same(found, expected)


def test_both_refuse_to_factor_an_indefinite_block():
    for factor_block in dense.factor_block, dense.factor_block.__wrapped__:
        assert not factor_block(np.array([[1.0, 0.0], [2.0, 1.0]]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("transposed", [False, True])
def test_products_with_a_stored_matrix(dtype, transposed):
    matrix = normal(5, 7, dtype=dtype)
    v = normal(2, 5 if transposed else 7)
    found = stored.multiply.__wrapped__(stored.stored.__wrapped__(matrix), transposed, v, False)
    assert_same(found, stored.multiply(stored.stored(matrix), transposed, v, False))


def test_every_expression_is_compared():
    decorated = {
        f"nbkernels.linalg.{path.stem}.{node.name}"
        for path in Path(linalg.__file__).parent.glob("*.py")
        for node in ast.parse(path.read_text()).body
        for decorator in getattr(node, "decorator_list", ())
        if ast.unparse(decorator).startswith("array_expression")
    }
    compared = [*CASES, stored.stored, stored.multiply]
    assert decorated == {f"{function.__module__}.{function.__name__}" for function in compared}
