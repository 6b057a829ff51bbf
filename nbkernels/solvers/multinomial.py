"""The terms of multinomial logistic regression, for Newton's method on a kernel or on columns.

Each class k has a score z_k, and the probability p_k = exp(z_k) / sum(exp(z)). The loss of a row is
-log p at its own class. With y as the indicator of that class, its slopes are p - y.

The dual gives each row a distribution q over the classes, and the coefficients c = C (y - q). Its
conjugate is the sum of q log q.
"""

import math
from dataclasses import dataclass

import numpy as np

from nbkernels._compile import jitable, njit
from nbkernels._inputs import Doubles
from nbkernels.solvers._problem import Problem
from nbkernels.solvers._terms import Hessian, Terms

_ROUNDING = 1e-10  # A distribution may miss a sum of 1 by this much, and exceed 1 in its own class.
_MOST_TILT = 0.5  # A larger one could make a probability negative.


@njit
def _probabilities(z: Doubles) -> Doubles:
    p = np.empty(z.shape)
    for i in range(z.shape[1]):
        largest = z[:, i].max()  # Subtracting it keeps exp from overflowing.
        total = 0.0
        for k in range(len(z)):
            p[k, i] = math.exp(z[k, i] - largest)
            total += p[k, i]
        for k in range(len(z)):
            p[k, i] /= total
    return p


@njit
def _value(y: Doubles, C: Doubles, z: Doubles) -> float:
    total = 0.0
    for i in range(len(C)):
        best = z[:, i].argmax()
        others = 0.0  # Kept apart from the best class's 1, which would round a small loss away.
        for k in range(len(z)):
            if k != best:
                others += math.exp(z[k, i] - z[best, i])
        total += C[i] * (z[best, i] - z[y[:, i].argmax(), i] + math.log1p(others))
    return total


@njit
def _conjugates(y: Doubles, C: Doubles, c: Doubles) -> Doubles:
    values = np.zeros(len(C))
    for i in np.flatnonzero(C):
        for k in range(len(c)):
            change = -c[k, i] / C[i]
            q = y[k, i] + change
            if q > 0:
                values[i] += C[i] * q * (math.log1p(change) if y[k, i] else math.log(q))
            elif q < -_ROUNDING * y[k, i]:
                values[i] = math.inf
        if not abs(c[:, i].sum()) <= _ROUNDING * C[i]:
            values[i] = math.inf
    return values


@dataclass(frozen=True, eq=False)
class MultinomialTerms(Terms):
    """The sum over the rows of -C log p. `y` has a row of zeros and ones for each class."""

    y: Doubles
    C: Doubles

    def smoothness(self) -> float:
        return 0.5

    def scaled(self, factor: float) -> "MultinomialTerms":
        return MultinomialTerms(self.y, factor * self.C)

    def value(self, z: Doubles) -> float:
        return _value(self.y, self.C, z)

    def slopes(self, z: Doubles) -> Doubles:
        # For its own class, p - 1 is taken as minus the sum of the others, which keeps its digits.
        others = _probabilities(z) * (1 - self.y)
        return self.C * (others - self.y * others.sum(axis=0))

    def hessian(self, z: Doubles, slopes: Doubles) -> Hessian:
        p = _probabilities(z)
        return Hessian(self.C * p, p)

    def conjugates(self, c: Doubles) -> Doubles:
        return _conjugates(self.y, self.C, c)

    def balance(self, c: Doubles) -> None:
        # Tilt each q to q (1 + t - q . t). That keeps its sum, and is linear in the tilt t.
        h = self.C * self.y - c
        q = h / np.where(self.C > 0, self.C, 1.0)
        covariance = np.diag(h.sum(axis=1)) - h @ q.T
        tilt = np.linalg.pinv(covariance, _ROUNDING) @ c.sum(axis=1)
        c -= h * (tilt.reshape(-1, 1) - tilt @ q)
        is_balanced = np.abs(c.sum(axis=1)).max() <= _ROUNDING * np.abs(c).sum()
        if not (is_balanced and np.abs(tilt).max() < _MOST_TILT):  # Far from the optimum.
            c.fill(0.0)


@jitable
def multinomial_terms(problem: Problem) -> tuple[MultinomialTerms, Doubles]:
    """Return the terms, and the best intercepts for f = 0.

    The problem has a target for each class, which is +1 on its rows and -1 on the others.
    """
    y = np.maximum(problem.y, 0.0)
    logs = np.log((y * problem.C).sum(axis=1)) if problem.fit_intercept else np.zeros(len(y))
    return MultinomialTerms(y, problem.C), logs - logs.mean()
