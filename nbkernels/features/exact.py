"""Feature maps whose inner products are a kernel exactly.

Polynomial: (gamma x . y + coef0)^p is (u . v)^p, for u = (sqrt(gamma) x, sqrt(coef0)). Its features
are the monomials of degree p in u, each times the root of its multinomial coefficient. There are
(d + p)! / (d! p!) of them.

Table: the features of the point i are row i of a matrix root of the table.

Cost: one or two operations for each feature.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from nbkernels._compile.faults import InputError
from nbkernels._compile.options import jit, jitable, shared
from nbkernels._inputs.arrays import Doubles, Floats, Integers
from nbkernels._inputs.fitted import fits_table
from nbkernels._inputs.memory import require_memory
from nbkernels._inputs.parameters import nonnegative, positive, whole
from nbkernels._inputs.rows import as_rows
from nbkernels.features._columns import Columns, unwrapped
from nbkernels.features.base import KernelMap, encoded
from nbkernels.kernels.base import Kernel, as_kernel
from nbkernels.kernels.linear import Linear
from nbkernels.kernels.polynomial import Polynomial
from nbkernels.kernels.table import Table
from nbkernels.operators.encoder import Encoder, spread_out

_MOST_DEGREE = 1000


@dataclass(frozen=True, eq=False)
class Monomials(Encoder):
    """u is `factors * x[indices]`, where the index `width` stands for the number 1.

    Monomials are sorted by their last variable. So those of degree p that end in variable j are u_j
    times the first `ends[p - 1, j]` of degree p - 1, and each degree overwrites the last in place.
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
        weights = self.weights
        spread_out(columns, values, scratch[: self.width])
        scratch[self.width] = 1.0
        self.raise_to(len(self.ends) - 1, scratch, out)
        for k in range(len(out)):
            out[k] *= weights[k]

    def raise_to(self, degree: int, x: Doubles, out: Floats) -> None:
        """Write the monomials of this degree. x ends with the number 1."""
        ends, out[0] = self.ends, 1.0
        for p in range(1, degree + 1):
            for j in range(len(self.indices) - 1, -1, -1):
                u, target = self.factors[j] * x[self.indices[j]], out[ends[p, j] - ends[p - 1, j] :]
                for k in range(np.uint64(ends[p - 1, j])):
                    last = np.uint64(ends[p - 1, j] - 1) - k
                    target[last] = u * out[last]

    def pull_scratch(self) -> int:
        return self.scratch + self.count

    def pull_back(
        self, x: Doubles, features: Doubles, weights: Doubles, scratch: Doubles, out: Doubles
    ) -> None:
        ends, slopes = self.ends, scratch[self.scratch :]
        for k in range(self.count):
            slopes[k] = weights[k] * self.weights[k]
        for p in range(len(ends) - 1, 0, -1):  # The slopes too go down a degree in place.
            self.raise_to(p - 1, scratch, features)
            for j, column in enumerate(self.indices):
                u, start = self.factors[j] * scratch[column], ends[p, j] - ends[p - 1, j]
                written, total = ends[p - 1, j - 1] if j else 0, 0.0
                for k in range(ends[p - 1, j]):
                    total += slopes[start + k] * features[k]
                    slopes[k] = u * slopes[start + k] + (slopes[k] if k < written else 0.0)
                if column < self.width:
                    out[column] += self.factors[j] * total


@jit
def _multinomial_roots(variables: int, degree: int, scale: float) -> tuple[Integers, Doubles]:
    ends = np.ones((degree + 1, variables), np.int64)
    for p in range(1, degree + 1):
        for j in range(1, variables):
            ends[p, j] = ends[p, j - 1] + ends[p - 1, j]
    roots, runs = np.full(ends[-1, -1], math.sqrt(scale)), np.zeros(ends[-1, -1], np.int64)
    for p in range(1, degree + 1):
        for j in range(variables - 1, -1, -1):
            start, repeats_from = ends[p, j] - ends[p - 1, j], ends[p - 1, j - 1] if j else 0
            for k in range(ends[p - 1, j] - 1, -1, -1):
                run = runs[k] + 1 if k >= repeats_from else 1  # The power of variable j.
                roots[start + k], runs[start + k] = roots[k] * math.sqrt(p / run), run
    return ends, roots


@shared
def _monomials(
    width: int,
    indices: Integers,
    factors: Doubles,
    degree: int,
    gamma: float,
    coef0: float,
    scale: float,
) -> Monomials:
    variables, count = len(indices) + (coef0 > 0), 1.0
    for p in range(1, degree + 1):
        count *= (variables + p - 1) / p
    require_memory(24 * count, "One row of polynomial features", "Use the kernel, or fit_nystrom.")
    places = np.append(indices, width)[:variables]
    sizes = np.append(math.sqrt(gamma) * factors, math.sqrt(coef0))[:variables]
    ends, weights = _multinomial_roots(variables, degree, scale)
    return Monomials(width, len(weights), width + 1, 45.0, places, sizes, ends, weights)


@jitable
def polynomial_features(
    X: Any, degree: int, gamma: float = 1.0, coef0: float = 1.0, parallel: bool = True
) -> Floats:
    """The core: the features of `Polynomial(degree, gamma, coef0)`."""
    rows = as_rows(X, "X")
    power, slope, level = (
        whole(degree, "degree", 1),
        positive(gamma, "gamma"),
        nonnegative(coef0, "coef0"),
    )
    encoder = _monomials(
        rows.width, np.arange(rows.width), np.ones(rows.width), power, slope, level, 1.0
    )
    return encoded(encoder, rows, None, parallel)


@dataclass(frozen=True, eq=False)
class TableRows(Encoder):
    """The row of `root` that `factor * x[column]` names."""

    width: int
    count: int
    scratch: int
    cost: float
    column: int
    factor: float
    root: Doubles

    def encode(self, columns: Any, values: Floats, scratch: Doubles, out: Floats) -> None:
        spread_out(columns, values, scratch[: self.width])
        member = self.factor * scratch[self.column]
        if not 0 <= member < len(self.root) or member != math.floor(member):
            raise InputError("X has the value {}, which does not number a row of the table", member)
        spread_out(None, self.root[int(member)], out)


def _unwrapped(kernel: Kernel, width: int) -> tuple[Kernel, Columns, float]:
    inner, columns, scale = unwrapped(kernel, Columns.every(width))
    return Polynomial(1, 1.0, 0.0) if type(inner) is Linear else inner, columns, scale


def exact_size(kernel: Kernel, width: int) -> int | None:
    """How many features the kernel's exact map has; None if it has no such map."""
    inner, columns, _ = _unwrapped(kernel, width)
    if type(inner) is Polynomial:
        return math.comb(len(columns.indices) + (inner.coef0 > 0) + inner.degree - 1, inner.degree)
    return len(inner.values) if type(inner) is Table else None


@dataclass(frozen=True, eq=False)
class ExactFeatures(KernelMap):
    """`root` is the table's symmetric square root; for a polynomial, it is empty."""

    kernel: Kernel
    width: int
    n_features: int
    root: Doubles

    @cached_property
    def _encoder(self) -> Encoder:
        inner, (width, indices, factors), scale = _unwrapped(self.kernel, self.width)
        if getattr(inner, "degree", 0) > _MOST_DEGREE:
            raise InputError(f"kernel: an exact map takes a degree of at most {_MOST_DEGREE}")
        if exact_size(self.kernel, width) != self.n_features:
            raise InputError("n_features is not the size of the kernel's exact map")
        if isinstance(inner, Polynomial):
            return _monomials(
                width, indices, factors, inner.degree, inner.gamma, inner.coef0, scale
            )
        if self.root.shape != (self.n_features, self.n_features):
            raise InputError("root must have the shape of the kernel's table")
        if len(indices) != 1:
            raise InputError(f"kernel: a Table takes one column, not {len(indices)}: use OnColumns")
        root = math.sqrt(scale) * self.root
        return TableRows(width, root.shape[1], width, 8.0, int(indices[0]), float(factors[0]), root)


@fits_table
def fit_exact_features(X: Any, kernel: Kernel) -> ExactFeatures:
    """The exact map of a `Polynomial`, `Linear` or `Table` kernel, scaled or on some columns."""
    width = as_rows(X, "X").width
    inner, count = _unwrapped(as_kernel(kernel, "kernel"), width)[0], exact_size(kernel, width)
    if count is None:
        raise InputError(
            f"kernel: {type(inner).__name__} has no exact feature map here. Polynomial, Linear and "
            "Table have one; fit_nystrom approximates any kernel."
        )
    root = np.empty((0, 0))
    if isinstance(inner, Table):
        values, vectors = np.linalg.eigh(inner.values)
        root = vectors * np.sqrt(np.maximum(values, 0)) @ vectors.T
    features = ExactFeatures(kernel, width, count, root)
    features._encoder  # noqa: B018  Built now, so that a map too large is refused at once.
    return features
