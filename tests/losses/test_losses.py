import math
from dataclasses import dataclass

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar
from scipy.special import expit

import nbkernels as nbk
from nbkernels.testing import check_loss

# Each loss with its formula, and the bounds of y * a.
LOSSES = [
    (nbk.Hinge(), lambda y, f: np.maximum(0, 1 - y * f), (0, 1)),
    (nbk.SquaredHinge(), lambda y, f: np.maximum(0, 1 - y * f) ** 2, (0, 30)),
    (nbk.Logistic(), lambda y, f: np.logaddexp(0, -y * f), (0, 1)),
    (nbk.Squared(), lambda y, f: (y - f) ** 2 / 2, (-30, 30)),
    (nbk.EpsilonInsensitive(0.3), lambda y, f: np.maximum(0, abs(y - f) - 0.3), (-1, 1)),
]
SIGNS = st.sampled_from([-1.0, 1.0])


@pytest.mark.parametrize(("loss", "formula", "bounds"), LOSSES)
def test_value_derivative_and_conjugate_by_brute_force(loss, formula, bounds):
    grid = np.linspace(-40, 40, 80_001)
    for y in -1.0, 1.0:
        for f in -800, -2.5, 0.1, 0.9, 3, 800:
            assert loss.value(y, f) == pytest.approx(formula(y, f))
            slope = (formula(y, f + 1e-5) - formula(y, f - 1e-5)) / 2e-5
            assert loss.derivative(y, f) == pytest.approx(slope, abs=1e-4)
        for share in -0.5, 0, 0.3, 1, 1.5:
            supremum = np.max(-y * share * grid - formula(y, grid))
            expected = supremum if bounds[0] <= share <= bounds[1] else math.inf
            assert loss.conjugate(y, -y * share) == pytest.approx(expected, abs=1e-5)
    check_loss(loss)


@pytest.mark.parametrize(("loss", "formula", "bounds"), LOSSES)
@given(SIGNS, st.floats(-9, 9), st.floats(0, 1), st.sampled_from([0, 0.01, 1, 50]))
def test_the_dual_step_beats_a_line_search(loss, formula, bounds, y, f, share, q):
    def cost(b):
        return loss.conjugate(y, -b) + (b - y * share) * f + q * (b - y * share) ** 2 / 2

    searched = minimize_scalar(lambda s: cost(y * s), bounds=bounds, options={"xatol": 1e-10})
    assert cost(loss.dual_step(y, f, y * share, q)) <= searched.fun + 1e-12


@given(SIGNS, st.floats(-600, 600), st.sampled_from([0, 1e-200, 0.4, 1]), st.integers(-9, 6))
def test_the_logistic_step_keeps_tiny_shares_accurate(y, f, share, exponent):
    q = 10.0**exponent
    new = y * nbk.Logistic().dual_step(y, f, y * share, q)
    assert new == pytest.approx(expit(-y * f - q * (new - share)), rel=1e-6, abs=1e-300)


@dataclass(frozen=True)
class Stretched(nbk.Loss):
    """The squared loss times a factor, with a place to spoil each method."""

    factor: float
    spoiled: tuple = (0.0, 0.0, 0.0)

    def value(self, y, f):
        return self.factor * (y - f) ** 2 / 2

    def derivative(self, y, f):
        return self.factor * (f - y) + self.spoiled[0]

    def conjugate(self, y, u):
        return y * u + u * u / (2 * self.factor) + self.spoiled[1]

    def dual_step(self, y, f, a, q):
        return (y - f + q * a) / (1 / self.factor + q) + self.spoiled[2]


def test_a_users_loss_in_compiled_code():
    check_loss(Stretched(3))
    value = numba.njit(lambda loss: loss.value(1.0, 3.0))
    assert [value(Stretched(3)), value(Stretched(0.5)), value(nbk.Squared())] == [6, 1, 2]
    assert len(value.signatures) == 2


@pytest.mark.parametrize(
    ("spoiled", "message"),
    [
        ((0.1, 0.0, 0.0), "at u = derivative"),
        ((0.0, -0.1, 0.0), "conjugate is too small"),
        ((0.0, 0.0, 0.1), "dual_step does not reach"),
        ((0.0, math.nan, 0.0), "Stretched"),
    ],
)
def test_the_checker_names_the_wrong_method(spoiled, message):
    with pytest.raises(AssertionError, match=message):
        check_loss(Stretched(2, spoiled))


def test_a_negative_epsilon_is_refused():
    with pytest.raises(ValueError, match="epsilon must not be negative"):
        nbk.EpsilonInsensitive(-1)


def test_an_edit_to_a_users_loss_is_seen(programs):
    programs.write(
        "caller.py",
        """
        import numba, nbkernels as nbk
        from mine import Mine

        value = numba.njit(cache=True)(lambda loss: loss.value(0.0, 1.0))
        print(value(Mine()), nbk.objectives([[1]], [0], nbk.Linear(), Mine(), [0], 1).primal)
        """,
    )
    for level in 2.0, 3.0:
        source = (
            f"import nbkernels\nclass Mine(nbkernels.Squared):\n def value(s, y, f): return {level}"
        )
        programs.write("mine.py", source)
        assert programs.run("caller.py") == f"{level} {level}"
