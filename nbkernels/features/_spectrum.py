"""A kernel as the Fourier transform of a distribution of frequencies (Bochner's theorem).

RBF, Matern and rational quadratic kernels have Gaussian frequencies, whose variance is fixed or
random. The Laplacian kernel has a Cauchy frequency in each column. Under a product of kernels the
frequencies add, and under a sum they mix. So every supported kernel is a sum of `Term`s.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from nbkernels._compile.faults import InputError
from nbkernels._inputs.arrays import Doubles, Integers
from nbkernels.features._columns import Columns, inner_columns
from nbkernels.kernels.base import Constant, Kernel, Power, Product, Scaled, Sum
from nbkernels.kernels.laplacian import Laplacian
from nbkernels.kernels.matern import Matern
from nbkernels.kernels.rational_quadratic import RationalQuadratic
from nbkernels.kernels.rbf import RBF
from nbkernels.kernels.rules import LengthScaled, OnColumns

_MOST_TERMS = 1024


class Mixture(NamedTuple):
    """A random variance: a number, given by its quantile function, times one for each column."""

    quantile: Callable[[Doubles], Doubles]
    pattern: Doubles


class Term(NamedTuple):
    """A weight, and the law sqrt(variance + mixtures) * normal + cauchy * standard Cauchy."""

    weight: float
    variance: Doubles
    mixtures: tuple[Mixture, ...]
    cauchy: Doubles

    def normal_columns(self) -> Integers:
        return np.flatnonzero(self.variance + sum(mixture.pattern for mixture in self.mixtures))

    def dimensions(self) -> tuple[int, int, int]:
        """How many normal, Cauchy and mixing variables make one frequency."""
        return len(self.normal_columns()), int(np.count_nonzero(self.cauchy)), len(self.mixtures)

    def frequencies(
        self, normals: Doubles, cauchy_levels: Doubles, mixing_levels: Doubles
    ) -> Doubles:
        """A frequency for each row of these variables. Levels are uniform on (0, 1)."""
        normal, heavy = self.normal_columns(), np.flatnonzero(self.cauchy)
        variances = self.variance[normal]
        for mixture, levels in zip(self.mixtures, mixing_levels.T, strict=True):
            variances = variances + np.outer(mixture.quantile(levels), mixture.pattern[normal])
        result = np.zeros((len(normals), len(self.variance)))
        result[:, normal] = np.sqrt(variances) * normals
        result[:, heavy] += self.cauchy[heavy] * np.tan(np.pi * (cauchy_levels - 0.5))
        return result


def _times(a: Term, b: Term) -> Term:
    return Term(
        a.weight * b.weight, a.variance + b.variance, a.mixtures + b.mixtures, a.cauchy + b.cauchy
    )


def _product(left: list[Term], right: list[Term]) -> list[Term]:
    if len(left) * len(right) > _MOST_TERMS:
        raise InputError(f"kernel multiplies out to over {_MOST_TERMS} terms: use fit_nystrom")
    return [_times(a, b) for a in left for b in right]


def _gamma_quantile(shape: float, levels: Doubles) -> Doubles:
    """Of the gamma distribution with a mean of 1."""
    return np.asarray(special.gammaincinv(shape, levels) / shape)


def _terms(kernel: Kernel, columns: Columns) -> list[Term]:
    none = np.zeros(columns.width)
    one, squares = Term(1.0, none, (), none), columns.totals(2)
    match kernel:
        case _ if not type(kernel).value.__module__.startswith("nbkernels."):
            pass  # A user's subclass may be any kernel.
        case RBF(gamma):
            return [one._replace(variance=2 * gamma * squares)]
        case Laplacian(gamma):
            return [one._replace(cauchy=gamma * columns.totals(1))]
        case Matern(nu, length):
            mixture = Mixture(lambda levels: 1 / _gamma_quantile(nu, levels), squares / length**2)
            return [one._replace(mixtures=(mixture,))]
        case RationalQuadratic(alpha, length):
            mixture = Mixture(lambda levels: _gamma_quantile(alpha, levels), squares / length**2)
            return [one._replace(mixtures=(mixture,))]
        case Constant(level):
            return [one._replace(weight=level)]
        case Scaled(inner, factor):
            return _product([one._replace(weight=factor)], _terms(inner, columns))
        case Sum(left, right):
            return _terms(left, columns) + _terms(right, columns)
        case Product(left, right):
            return _product(_terms(left, columns), _terms(right, columns))
        case Power(inner, exponent):
            result, base = [one], _terms(inner, columns)
            for _ in range(exponent):
                result = _product(result, base)
            return result
        case LengthScaled() | OnColumns():
            return _terms(kernel.kernel, inner_columns(kernel, columns))
    raise InputError(
        f"kernel: {type(kernel).__name__} has no random Fourier features. They exist for RBF, "
        "Laplacian, Matern and RationalQuadratic, and their scalings, sums, products and length "
        "scales. fit_nystrom takes any kernel."
    )


def spectrum(kernel: Kernel, width: int) -> list[Term]:
    """The terms of a kernel on rows of this width."""
    terms = _terms(kernel, Columns.every(width))
    return [term for term in terms if term.weight > 0] or terms[:1]


def shares(terms: list[Term], count: int) -> list[int]:
    """Deal `count` frequencies to the terms: one each, and the rest in proportion to weight."""
    if count < len(terms):
        raise InputError(
            f"n_features must be at least {2 * len(terms)}: two for each of the kernel's terms"
        )
    # A constant is exact with one frequency.
    weights = np.array([term.weight * any(term.dimensions()) for term in terms])
    weights = weights if weights.any() else np.ones(len(terms))
    ends = np.rint((count - len(terms)) * np.cumsum(weights) / weights.sum()).astype(int)
    return [int(share) + 1 for share in np.diff(ends, prepend=0)]
