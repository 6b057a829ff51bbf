"""The loss terms of an objective, as Newton's method sees them, and its line search.

The terms are a convex function of the predictions z, which have a row for each output and a column
for each row of X. `_problem` defines the other symbols.
"""

import abc
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nbkernels._compile import Record, jitable, njit
from nbkernels._inputs import Doubles, Integers
from nbkernels.linalg.vectors import combine, dots, gathered
from nbkernels.losses.base import Loss
from nbkernels.solvers._dual import balance, box_of
from nbkernels.solvers._problem import greatest_curvature
from nbkernels.solvers.duality import INSIDE

# A curvature is a difference of slopes, over a step that changes the slope by at most this share,
_SLOPE_STEP = 1e-4
_LEAST_STEP = 1e-10  # but that is at least this share of the prediction, so that it is not lost.
_TINY = 1e-200  # Keeps a quotient finite.
# The line search ends where the slope along the line is between these multiples of the first.
_STILL_DOWNHILL = 0.2
_BARELY_UPHILL = -0.05
_MOST_EVALUATIONS = 150  # At least every third halves the bracket.


@njit
def _multiply(h: Doubles, p: Doubles, dz: Doubles) -> Doubles:
    means = np.zeros(dz.shape[1])
    for k in range(len(p)):
        for i in range(len(means)):
            means[i] += p[k, i] * dz[k, i]
    product = np.empty(dz.shape)
    for k in range(len(h)):
        for i in range(len(means)):
            product[k, i] = h[k, i] * (dz[k, i] - means[i])
    return product


@dataclass(frozen=True, eq=False)
class Hessian(Record):
    """The terms' second derivatives in z, which join only the outputs of one row.

    It is A A', where A has a column for each row and output k: the *root* sqrt(h_k) (e_k - p).
    With one output, p is zero and h is the curvature. With several, p holds the probabilities of
    the classes, and h is C p.
    """

    h: Doubles
    p: Doubles

    def multiply(self, dz: Doubles) -> Doubles:
        """Return the change in the slopes that a small change in z makes."""
        return _multiply(self.h, self.p, dz)

    def diagonal(self) -> Doubles:
        """Return the second derivative in each entry of z."""
        return self.h if len(self.h) == 1 else self.h * (1 - self.p)

    def on_rows(self, rows: Integers) -> "Hessian":
        """Return the blocks of these rows alone."""
        return Hessian(gathered(self.h, rows), gathered(self.p, rows))

    def total(self) -> Doubles:
        """Return the sum of the rows' blocks."""
        return np.diag(self.h.sum(axis=1)) - self.h @ self.p.T

    def spread(self, v: Doubles) -> Doubles:
        """Return A v: on each row, the sum of its roots times v."""
        scaled = np.sqrt(self.h) * v
        return scaled - self.p * scaled.sum(axis=0)

    def collect(self, f: Doubles) -> Doubles:
        """Return A' f: the product of each root with its row's f."""
        return _multiply(np.sqrt(self.h), self.p, f)


class Terms(Record, abc.ABC):
    """The sum over the rows of C times the loss.

    Attributes:
        y: A row of targets for each output.
        C: The weight of each row, over lam.
    """

    y: Doubles
    C: Doubles

    @abc.abstractmethod
    def smoothness(self) -> float:
        """Return the largest second derivative of the loss."""

    @abc.abstractmethod
    def value(self, z: Doubles) -> float:
        """Return the sum of the terms."""

    @abc.abstractmethod
    def slopes(self, z: Doubles) -> Doubles:
        """Return its gradient. Minus that is a feasible dual point."""

    @abc.abstractmethod
    def hessian(self, z: Doubles, slopes: Doubles) -> Hessian:
        """Return its second derivatives, given the slopes at z."""

    @abc.abstractmethod
    def conjugates(self, c: Doubles) -> Doubles:
        """Return each term's conjugate at -c. It is infinite where c is not feasible."""

    @abc.abstractmethod
    def balance(self, c: Doubles) -> None:
        """Change feasible coefficients a little, in place, so that each output's sum to zero."""

    def scaled(self, factor: float) -> "Terms":
        """Return the same terms with C multiplied by a factor."""
        raise TypeError(f"{type(self).__name__} cannot be scaled")

    def slack(self, c: Doubles, z: Doubles) -> float:
        """Return the slack in the Fenchel-Young inequality: for z = K c + b, the duality gap."""
        return self.value(z) + float(self.conjugates(c).sum()) + inner(c, z)


@njit
def _value(loss: Loss, y: Doubles, C: Doubles, z: Doubles) -> float:
    total = 0.0
    for i in range(len(C)):
        total += C[i] * loss.value(y[0, i], z[0, i])
    return total


@njit
def _slopes(terms: "RowTerms", z: Doubles) -> Doubles:
    loss = terms.loss
    y = terms.y[0]
    C = terms.C
    anchors = terms.anchors[0]
    slopes = np.empty(z.shape)
    if terms.softness == 0:  # The test is outside the loops, so that they can be vectorised.
        for i in range(len(C)):
            slopes[0, i] = C[i] * loss.derivative(y[i], z[0, i])
    else:
        for i in range(len(C)):
            slopes[0, i] = -C[i] * loss.dual_step(y[i], z[0, i], anchors[i], terms.softness)
    return slopes


@njit
def _conjugates(loss: Loss, y: Doubles, C: Doubles, c: Doubles) -> Doubles:
    values = np.zeros(len(C))
    for i in range(len(C)):
        if C[i] > 0:
            values[i] = C[i] * loss.conjugate(y[0, i], -INSIDE * c[0, i] / C[i])
    return values


@njit
def _curvatures(terms: "RowTerms", z: Doubles, slopes: Doubles) -> Doubles:
    """Second derivatives by differences, so that a user's loss need not supply them."""
    C = terms.C
    most = terms.smoothness()
    shifted = np.empty(z.shape)
    for i in range(len(C)):
        reach = abs(slopes[0, i]) / (C[i] * most + _TINY)
        shifted[0, i] = z[0, i] + max(_SLOPE_STEP * reach, _LEAST_STEP * abs(z[0, i]), _TINY)
    curvatures = _slopes(terms, shifted)
    for i in range(len(C)):
        curvature = (curvatures[0, i] - slopes[0, i]) / (shifted[0, i] - z[0, i])
        curvatures[0, i] = min(max(curvature, 0.0), C[i] * most)
    return curvatures


@dataclass(frozen=True, eq=False)
class RowTerms(Terms):
    """The terms of a `Loss`, for one output.

    With a `softness` q above 0, the slopes and curvatures are those of the loss's Moreau envelope,
    which rounds off each kink. Its dual is the loss's, less q (a - anchor)^2 / 2 for each dual
    variable a. So `Loss.dual_step` gives minus its slope, and its curvature is at most 1 / q.
    """

    y: Doubles
    C: Doubles
    loss: Loss
    anchors: Doubles
    softness: float

    def smoothness(self) -> float:
        return 1 / self.softness if self.softness > 0 else greatest_curvature(self.loss, self.y)

    def scaled(self, factor: float) -> "RowTerms":
        return RowTerms(self.y, factor * self.C, self.loss, self.anchors, self.softness)

    def value(self, z: Doubles) -> float:
        return _value(self.loss, self.y, self.C, z)

    def slopes(self, z: Doubles) -> Doubles:
        return _slopes(self, z)

    def hessian(self, z: Doubles, slopes: Doubles) -> Hessian:
        return Hessian(_curvatures(self, z, slopes), np.zeros(z.shape))

    def conjugates(self, c: Doubles) -> Doubles:
        return _conjugates(self.loss, self.y, self.C, c)

    def balance(self, c: Doubles) -> None:
        balance(box_of(self.loss, self.y[0], self.C), c[0])


@jitable
def smooth_terms(loss: Loss, y: Doubles, C: Doubles) -> RowTerms:
    """Make the terms of a smooth loss, for the targets in the one row of y."""
    return RowTerms(y, C, loss, np.zeros(y.shape), 0.0)


@jitable
def inner(a: Doubles, b: Doubles) -> float:
    """The sum of the products of all entries."""
    return float(dots(a, b).sum())


class Line(NamedTuple):
    """The objective along a step: the terms at z + t dz, plus linear t + quadratic t^2 / 2."""

    z: Doubles
    dz: Doubles
    linear: float
    quadratic: float


@jitable
def line_search(
    terms: Terms, line: Line, slopes: Doubles, longest: float, slack: float
) -> tuple[float, Doubles, Doubles]:
    """Find a t near the minimum along the line, given the terms' slopes at its start.

    It needs slopes alone, which stay accurate where differences of values are rounded away. It
    tries t = 1, doubles t up to `longest` until the slope changes sign, and then narrows that
    bracket by secants and halvings. A slope of up to `slack` counts as level.

    Returns:
        t, the predictions there, and the terms' slopes there.
    """
    first = min(inner(slopes, line.dz) + line.linear, 0.0)
    low = 0.0
    low_slope = first
    high = math.inf
    high_slope = math.inf
    was_slow = False
    t = 1.0
    for _ in range(_MOST_EVALUATIONS):
        z = line.z.copy()
        combine(1.0, z, t, line.dz)
        new_slopes = terms.slopes(z)
        slope = inner(new_slopes, line.dz) + line.linear + t * line.quadratic
        is_level = _STILL_DOWNHILL * first - slack <= slope <= _BARELY_UPHILL * first + slack
        if is_level or (slope < 0 and t >= longest):
            return t, z, new_slopes
        # Behind a kink the slope is flat and then steep, and the bracket's own secant would creep.
        # The one through two uphill points is exact there.
        guess = math.nan
        width = high - low
        if slope < 0:
            low = t
            low_slope = slope
        else:
            if slope < high_slope < math.inf:
                guess = t - slope * (high - t) / (high_slope - slope)
            high = t
            high_slope = slope
        if not low < guess < high and high_slope < math.inf:
            guess = low + (high - low) * low_slope / (low_slope - high_slope)
        is_creeping = was_slow and high - low > width / 2
        was_slow = high - low > width / 2
        if high == math.inf:
            t = 2 * t
        elif low < guess < high and not is_creeping:
            t = guess
        else:
            t = (low + high) / 2
    return 0.0, line.z, slopes
