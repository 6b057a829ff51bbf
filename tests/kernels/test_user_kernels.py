import copy
import math
import sys
from dataclasses import dataclass
from math import exp

import numba
import numpy as np
import pytest
import scipy.sparse

import nbkernels as nbk
from tests.reference import FLOATS, assert_close, by_python, points

SHIFT = 1.0


def kernel_from(formula):
    @dataclass(frozen=True)
    class Custom(nbk.Kernel):
        scale: float
        value = formula

    return Custom(2)


def bump(r):
    return exp(-r)


@numba.njit
def compiled_bump(r):
    return math.exp(-r)


def with_loop(self, x, y):
    total = 0.0
    for k in range(len(x)):
        total += abs(x[k] - y[k])
    return bump(total / self.scale)


def with_branch(self, x, y):
    r = math.sqrt(nbk.squared_distance(x, y)) / self.scale
    return (1 - r) ** 2 if r < 1 else 0.0


def with_alias(self, x, y):
    gap = same = x - y
    gap *= 2
    return np.sum(same * same)


def by_halves(v):
    if len(v) == 1:
        return v[0]
    return by_halves(v[: len(v) // 2]) + by_halves(v[len(v) // 2 :])


def with_try(self, x, y):
    try:
        return 1 / math.gamma(1 + nbk.squared_distance(x, y))
    except Exception:
        return 0.0


def with_running_total(self, x, y):
    total = nbk.dot(x, y)
    total += x[0] * y[0]
    return total if self.scale > 1 else -total


ON_TILES = {
    "cauchy": lambda k, x, y: 1.0 / (1.0 + nbk.squared_distance(x, y) / k.scale),
    "dot(x, x)": lambda k, x, y: (
        nbk.dot(x, y) / math.sqrt((1 + nbk.dot(x, x)) * (1 + nbk.dot(y, y)))
    ),
    "np.sum(x * x)": lambda k, x, y: np.sum(x * x) * (y * y).sum() + x @ y,
    "helpers": lambda k, x, y: bump(nbk.l1_distance(x, y)) + compiled_bump(np.linalg.norm(x - y)),
    "max": lambda k, x, y: max(1 - nbk.l1_distance(x, y) / 9, 0) ** 2,
    "where": lambda k, x, y: np.sum(nbk.where((x > 0) & ~(y <= 0), np.minimum(x, y), 0)),
    "functions": lambda k, x, y: np.cos(x - y).sum() + math.tanh(x.dot(y)) + (1 + x @ y) ** -0.3,
    "nested sums": lambda k, x, y: np.sum((x - y - np.sum(x - y) / 9) ** 2),
    "weights": lambda k, x, y: np.sum(np.arange(9) * (x - y) ** 2) * 2 ** -(x @ y),
    "not symmetric": lambda k, x, y: x[0] - 2 * y[1] + np.sum(x * y * y),
    "branch on a parameter": with_running_total,
}
ON_ROWS = {
    "x[::2]": lambda k, x, y: nbk.dot(x[::2], y[::2]),
    "x.size": lambda k, x, y: nbk.dot(x, y) / x.size,
    "loop": with_loop,
    "branch": with_branch,
    "alias": with_alias,
    "try": with_try,
    "isinstance": lambda k, x, y: 2.0 if isinstance(nbk.dot(x, y), float) else 1.0,
    "getattr": lambda k, x, y: nbk.dot(x, y) / getattr(x, "size", 1),
    "sum of conditions": lambda k, x, y: np.sum(np.maximum(x > 0, y > 0) + (y > 0)),
    "recursive helper": lambda k, x, y: by_halves(x * y),
}


@pytest.mark.parametrize("name", [*ON_TILES, *ON_ROWS])
def test_a_formula_gives_what_python_computes(name, rng):
    kernel = kernel_from({**ON_TILES, **ON_ROWS}[name])
    X, Y = points(rng, 15), points(rng, 70)
    expected = by_python(kernel, X, Y)
    assert bool(kernel._formula.obstacles) == (name in ON_ROWS)
    for dtype in FLOATS:
        for form in np.asarray, scipy.sparse.csr_array:
            A, B = form(X.astype(dtype)), form(Y.astype(dtype))
            assert_close(nbk.gram(kernel, A, B), expected, dtype)
    assert_close(nbk.matvec(kernel, X, Y, Y[:, 0]), expected @ Y[:, 0])


@dataclass(frozen=True)
class Elaborate(nbk.Kernel):
    inner: nbk.Kernel
    weights: np.ndarray
    label: str = "unused"
    POWER = 2

    @property
    def total(self):
        return self.weights.sum()

    @staticmethod
    def halve(value):
        return value / 2

    def part(self, x, y, k=0):
        return self.weights[k] * x[k] * y[k]

    def value(self, x, y):
        linear = 0.0
        for k in range(len(x)):
            linear += self.part(x, y, k=k)
        return self.halve(linear) / self.total + self.inner.value(x, y) ** self.POWER


def test_the_scalar_path_sees_methods_properties_arrays_and_inner_kernels(rng):
    X = points(rng, 30, 3)
    for weights in [1.0, 2, 3], [5.0, 1, 0]:
        kernel = nbk.LengthScaled(Elaborate(nbk.RBF(0.2), np.array(weights)), 2) + nbk.Linear()
        assert_close(nbk.gram(kernel, X), by_python(kernel, X, X))


def test_a_subclass_may_call_super(rng):
    class Doubled(nbk.RBF):
        def value(self, x, y):
            return 2 * super().value(x, y)

    X = points(rng, 10)
    assert_close(nbk.gram(Doubled(0.5), X), 2 * nbk.gram(nbk.RBF(0.5), X))


def test_changes_to_a_constant_or_an_attribute_are_seen(monkeypatch):
    class Mutable(nbk.Kernel):
        factor = 1.0

        def value(self, x, y):
            return self.factor * nbk.dot(x, y) + SHIFT

    kernel = Mutable()
    composed = kernel + nbk.Linear()
    in_compiled_code = numba.njit(lambda k, x: k.value(x, x))
    assert nbk.gram(composed, [[2.0]]) == in_compiled_code(composed, np.array([2.0])) == 9
    kernel.factor = 3.0
    monkeypatch.setattr(sys.modules[Mutable.value.__module__], "SHIFT", 5.0)
    assert nbk.gram(composed, [[2.0]]) == in_compiled_code(composed, np.array([2.0])) == 21


def test_foreign_code_sees_its_globals_and_closures_as_they_are_now():
    matrix, X = np.ones((2, 1)), [[1.0]]

    def phi(x):
        return matrix[:, 0] * x[len(x) - 1]

    def formula(self, x, y):
        return len(x) * matrix[0, 0]

    kernel = nbk.Warped(nbk.Linear(), phi) + kernel_from(formula)
    assert nbk.gram(kernel, X) == 3
    matrix *= 2
    assert nbk.gram(kernel, X) == 10


def test_a_model_keeps_its_kernel_as_it_was(rng):
    X, weights = points(rng, 20, 3), np.ones(3)
    model = nbk.fit_ridge(X, X[:, 0], Elaborate(nbk.RBF(), weights), lam=1)
    weights[0] = 9
    assert_close(copy.copy(model).predict(X), model.predict(X))


def test_pythons_max_ignores_a_nan_in_second_place():
    assert nbk.gram(kernel_from(lambda k, x, y: max(0.5, np.log(-(x @ y)))), [[1.0]]) == 0.5


def writes_to_its_point(self, x, y):
    x -= y
    return x[0]


def raises_on_far_points(self, x, y):
    if nbk.l1_distance(x, y) > 50:
        raise ArithmeticError
    return 1.0


def test_an_exception_in_a_kernel_reaches_the_caller():
    X = np.arange(400.0)[:, None]
    with pytest.raises(ValueError, match="own code raised"):
        nbk.matvec(kernel_from(raises_on_far_points), X, X, X)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (
            lambda k, x, y: scipy.sparse.csr_array([x]).sum(),
            "Custom.value must be code that Numba can compile",
        ),
        (writes_to_its_point, "on read-only points"),
        (lambda k, x, y: x * y, "Custom.value must return one real number"),
    ],
)
def test_a_formula_that_cannot_run_is_named(formula, message):
    with pytest.raises(TypeError, match=message):
        nbk.gram(kernel_from(formula), np.ones((2, 2)))
