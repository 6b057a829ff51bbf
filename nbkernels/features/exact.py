"""Feature maps whose inner products are a kernel exactly.

Polynomial: (gamma x . y + coef0)^p is (u . v)^p, for u = (sqrt(gamma) x, sqrt(coef0)) and v
likewise. By the multinomial theorem, its features are the monomials of degree p in u, each times
the root of its multinomial coefficient. There are (d + p)! / (d! p!) of them if coef0 is positive.

Table: the features of the point i are row i of the table's symmetric square root.

Cost: one or two operations for each feature.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from nbkernels._compile import InputError, jitable, njit
from nbkernels._inputs import (
    Doubles,
    Floats,
    Integers,
    as_rows,
    check_integer,
    check_nonnegative,
    check_positive,
    fits_table,
    require_memory,
)
from nbkernels.features.base import KernelMap, encode_rows
from nbkernels.features.encoder import Encoder, write_dense_row
from nbkernels.kernels.base import Kernel, as_kernel
from nbkernels.kernels.columns import Columns, innermost, unwrapped
from nbkernels.kernels.linear import Linear
from nbkernels.kernels.polynomial import Polynomial
from nbkernels.kernels.table import Table

# A row takes a pass for each degree, so in few columns memory alone would not bound the time.
_MOST_DEGREE = 1000

# Rough costs of one feature, in the units of `Encoder.cost`.
_MONOMIAL_COST = 45.0
_TABLE_COST = 8.0


@dataclass(frozen=True, eq=False)
class MonomialEncoder(Encoder):
    """The weighted monomials of one degree in the variables u = `factors * x[indices]`.

    Monomials are sorted by their last variable. So those of degree p that end in variable j are u_j
    times the first `ends[p - 1, j]` of degree p - 1. For three variables a, b and c:

        degree 1:  a  | b     | c            ends[1] = 1, 2, 3
        degree 2:  aa | ab bb | ac bc cc     ends[2] = 1, 3, 6

    Attributes:
        indices: The column of x behind each variable. The index `width` stands for the number 1.
        factors: The factor of each variable.
        ends: At [p, j], the number of monomials of degree p in the variables 0 to j.
        weights: The root of each monomial's multinomial coefficient, and of the kernel's scale.
    """

    width: int
    count: int
    scratch: int
    cost: float
    indices: Integers
    factors: Doubles
    ends: Integers
    weights: Doubles

    def encode(self, columns: Any, values: Floats, scratch: Doubles, out: Floats) -> None:
        """Write the features of one row, and leave (x, 1) in `scratch`."""
        weights = self.weights
        write_dense_row(columns, values, scratch[: self.width])
        scratch[self.width] = 1.0
        degree = len(self.ends) - 1
        self.write_monomials(degree, scratch, out)
        for k in range(len(out)):
            out[k] *= weights[k]

    def write_monomials(self, degree: int, x: Doubles, out: Floats) -> None:
        """Write the unweighted monomials of this degree to `out`. x ends with the number 1."""
        ends = self.ends
        out[0] = 1.0
        for p in range(1, degree + 1):
            # Going backwards lets each degree overwrite the one below it in place.
            for j in range(len(self.indices) - 1, -1, -1):
                u = self.factors[j] * x[self.indices[j]]
                target = out[ends[p, j] - ends[p - 1, j] :]
                for step in range(np.uint64(ends[p - 1, j])):
                    k = np.uint64(ends[p - 1, j] - 1) - step  # Unsigned, so its sign needs no test.
                    target[k] = u * out[k]

    def gradient_scratch_size(self) -> int:
        return self.scratch + self.count

    def add_input_gradient(
        self, x: Doubles, features: Doubles, weights: Doubles, scratch: Doubles, out: Doubles
    ) -> None:
        """Differentiate `write_monomials` in reverse, from the highest degree down."""
        ends = self.ends
        slopes = scratch[self.scratch :]  # The derivative in each monomial of the current degree.
        for k in range(self.count):
            slopes[k] = weights[k] * self.weights[k]
        for p in range(len(ends) - 1, 0, -1):
            self.write_monomials(p - 1, scratch, features)
            for j, column in enumerate(self.indices):
                u = self.factors[j] * scratch[column]
                start = ends[p, j] - ends[p - 1, j]
                # The earlier variables have replaced this many slopes by those of degree p - 1.
                n_replaced = ends[p - 1, j - 1] if j > 0 else 0
                by_variable = 0.0
                for k in range(ends[p - 1, j]):
                    by_variable += slopes[start + k] * features[k]
                    so_far = slopes[k] if k < n_replaced else 0.0
                    slopes[k] = u * slopes[start + k] + so_far
                if column < self.width:
                    out[column] += self.factors[j] * by_variable


@njit
def _multinomial_roots(n_variables: int, degree: int, scale: float) -> tuple[Integers, Doubles]:
    """Return the `ends` and the `weights` of a `MonomialEncoder`.

    The weights grow a degree at a time, as the monomials do. Multiplying a monomial by a variable,
    so that it has degree p and that variable has the power q, multiplies its coefficient by p / q.
    """
    ends = np.ones((degree + 1, n_variables), np.int64)
    for p in range(1, degree + 1):
        for j in range(1, n_variables):
            ends[p, j] = ends[p, j - 1] + ends[p - 1, j]
    roots = np.full(ends[-1, -1], math.sqrt(scale))
    last_powers = np.zeros(ends[-1, -1], np.int64)  # The power of each monomial's last variable.
    for p in range(1, degree + 1):
        for j in range(n_variables - 1, -1, -1):
            start = ends[p, j] - ends[p - 1, j]
            first_with_j = ends[p - 1, j - 1] if j > 0 else 0
            for k in range(ends[p - 1, j] - 1, -1, -1):
                power = last_powers[k] + 1 if k >= first_with_j else 1
                roots[start + k] = roots[k] * math.sqrt(p / power)
                last_powers[start + k] = power
    return ends, roots


@jitable(cache=True)
def _monomial_encoder(
    width: int,
    indices: Integers,
    factors: Doubles,
    degree: int,
    gamma: float,
    coef0: float,
    scale: float,
) -> MonomialEncoder:
    """Make the encoder of `scale * Polynomial(degree, gamma, coef0)` on `factors * x[indices]`."""
    n_variables = len(indices)
    if coef0 > 0:
        n_variables += 1
    count = 1.0  # A float, because the binomial coefficient may overflow an integer.
    for p in range(1, degree + 1):
        count *= (n_variables + p - 1) / p
    size = 24 * count  # A weight, a power and a feature for each monomial.
    require_memory(size, "One row of polynomial features", "Use the kernel, or fit_nystrom.")
    u_indices = np.append(indices, width)[:n_variables]
    u_factors = np.append(math.sqrt(gamma) * factors, math.sqrt(coef0))[:n_variables]
    ends, weights = _multinomial_roots(n_variables, degree, scale)
    scratch = width + 1
    return MonomialEncoder(
        width, len(weights), scratch, _MONOMIAL_COST, u_indices, u_factors, ends, weights
    )


@dataclass(frozen=True, eq=False)
class TableEncoder(Encoder):
    """The row of `root` whose number is `factor * x[column]`."""

    width: int
    count: int
    scratch: int
    cost: float
    column: int
    factor: float
    root: Doubles

    def encode(self, columns: Any, values: Floats, scratch: Doubles, out: Floats) -> None:
        write_dense_row(columns, values, scratch[: self.width])
        number = self.factor * scratch[self.column]
        if not 0 <= number < len(self.root) or number != math.floor(number):
            raise InputError("X has the value {}, which does not number a row of the table", number)
        write_dense_row(None, self.root[int(number)], out)


@jitable
def polynomial_features(
    X: Any, degree: int, gamma: float = 1.0, coef0: float = 1.0, parallel: bool = True
) -> Floats:
    """Compute the exact features of (gamma x . y + coef0)^degree, in Python or in compiled code.

    Args:
        X: An n x d matrix of rows, dense or sparse.
        degree: The power, which is at least 1.
        gamma: The positive factor of the dot product.
        coef0: The constant added to it, which is at least 0.
        parallel: Whether to use several threads.

    Returns:
        A matrix in X's float type, with a row for each row of X. It has C(d + degree, degree)
        columns, or C(d + degree - 1, degree) if `coef0` is 0.
    """
    rows = as_rows(X, "X")
    encoder = _monomial_encoder(
        rows.width,
        indices=np.arange(rows.width),
        factors=np.ones(rows.width),
        degree=check_integer(degree, "degree", least=1),
        gamma=check_positive(gamma, "gamma"),
        coef0=check_nonnegative(coef0, "coef0"),
        scale=1.0,
    )
    return encode_rows(encoder, rows, out=None, parallel=parallel)


def _inner_kernel(kernel: Kernel, width: int) -> tuple[Kernel, Columns, float]:
    """Return the kernel beneath any scalings and choices of columns, what it sees, and its factor.

    `Linear` is returned as the polynomial that it equals.
    """
    inner, columns, scale = unwrapped(kernel, Columns.every(width))
    if type(inner) is Linear:
        inner = Polynomial(degree=1, gamma=1.0, coef0=0.0)
    return inner, columns, scale


def exact_size(kernel: Kernel, width: int) -> int | None:
    """Return the number of features in the kernel's exact map, or None if it has no such map."""
    inner, n_variables = innermost(kernel, width)
    # The types must match exactly, because a user's subclass may have another formula.
    if type(inner) is Linear:
        return n_variables
    if type(inner) is Polynomial:
        if inner.coef0 > 0:
            n_variables += 1
        return math.comb(n_variables + inner.degree - 1, inner.degree)
    if type(inner) is Table:
        return len(inner.values)
    return None


@fits_table
def fit_exact_features(X: Any, kernel: Kernel) -> ExactFeatures:
    """Make the feature map whose inner products equal a kernel.

    Args:
        X: Rows like those to be transformed, dense or sparse. Only their width is used.
        kernel: A `Polynomial`, `Linear` or `Table` kernel. It may be scaled, have length scales, or
            be on some of the columns.

    Returns:
        The map. Its `transform` gives the features of any rows.
    """
    width = as_rows(X, "X").width
    inner, _, _ = _inner_kernel(as_kernel(kernel, "kernel"), width)
    n_features = exact_size(kernel, width)
    if n_features is None:
        raise InputError(
            f"kernel: {type(inner).__name__} has no exact feature map here. Polynomial, Linear and "
            "Table have one; fit_nystrom approximates any kernel."
        )
    root = np.empty((0, 0))
    if isinstance(inner, Table):
        eigenvalues, eigenvectors = np.linalg.eigh(inner.values)
        roots = np.sqrt(np.maximum(eigenvalues, 0))  # Rounding may have made a zero negative.
        root = (eigenvectors * roots) @ eigenvectors.T
    # Building the encoder now refuses at once a map that is too large.
    return ExactFeatures(kernel, width, n_features, root)._with_derived_fields()


@dataclass(frozen=True, eq=False)
class ExactFeatures(KernelMap):
    """A map whose features' inner products equal its kernel, as from `fit_exact_features`.

    Attributes:
        kernel: That kernel.
        width: The number of columns that the map takes.
        n_features: The number of features that it gives.
        root: The symmetric square root of a `Table` kernel's values. It is empty for other kernels.
    """

    kernel: Kernel
    width: int
    n_features: int
    root: Doubles

    @cached_property
    def _encoder(self) -> Encoder:
        inner, (width, indices, factors), scale = _inner_kernel(self.kernel, self.width)
        if getattr(inner, "degree", 0) > _MOST_DEGREE:
            raise InputError(f"kernel: an exact map takes a degree of at most {_MOST_DEGREE}")
        # The fields may come from a file, and compiled code trusts their shapes.
        if exact_size(self.kernel, width) != self.n_features:
            raise InputError("n_features is not the size of the kernel's exact map")
        if isinstance(inner, Polynomial):
            return _monomial_encoder(
                width, indices, factors, inner.degree, inner.gamma, inner.coef0, scale
            )
        if self.root.shape != (self.n_features, self.n_features):
            raise InputError("root must have the shape of the kernel's table")
        if len(indices) != 1:
            raise InputError(f"kernel: a Table takes one column, not {len(indices)}: use OnColumns")
        return TableEncoder(
            width=width,
            count=self.n_features,
            scratch=width,
            cost=_TABLE_COST,
            column=int(indices[0]),
            factor=float(factors[0]),
            root=math.sqrt(scale) * self.root,
        )
