"""The distribution of frequencies whose Fourier transform is a kernel (Bochner's theorem).

    RBF                 normal, with the variance 2 gamma
    Matern              normal, with the variance 1 / (g length^2), for g ~ Gamma(nu) of mean 1
    RationalQuadratic   normal, with the variance g / length^2, for g ~ Gamma(alpha) of mean 1
    Laplacian           Cauchy in each column, with the scale gamma

Under a product of kernels the frequencies add, and under a sum their distributions mix. So every
supported kernel multiplies out to a weighted mixture of `Term`s.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import special

from nbkernels import kernels
from nbkernels._compile import InputError
from nbkernels._inputs import Doubles, Integers

if TYPE_CHECKING:
    from nbkernels.kernels.base import Kernel
    from nbkernels.kernels.columns import Columns

_MOST_TERMS = 1024  # A power of a sum has exponentially many, and each needs its own frequencies.
_PATTERN_TOLERANCE = 1e-12  # Proportional patterns differ only by rounding.


class Mixture(NamedTuple):
    """A random variance for each column: one random number, times a fixed pattern.

    Attributes:
        quantile: The quantile function of the random number.
        pattern: The factor of each column.
    """

    quantile: Callable[[Doubles], Doubles]
    pattern: Doubles


class Term(NamedTuple):
    """The distribution of sqrt(variance + sum(mixtures)) * normal + cauchy_scale * Cauchy.

    Attributes:
        weight: The term's part of k(x, x).
        variance: The fixed variance of each column.
        mixtures: The random variances, which are independent of each other.
        cauchy_scale: The scale of each column's Cauchy variable.
    """

    weight: float
    variance: Doubles
    mixtures: tuple[Mixture, ...]
    cauchy_scale: Doubles

    def normal_columns(self) -> Integers:
        """Return the columns in which a frequency has a normal part."""
        return np.flatnonzero(self.variance + sum(mixture.pattern for mixture in self.mixtures))

    def dimensions(self) -> tuple[int, int, int]:
        """Count the normal variables, Cauchy variables and random variances in one frequency."""
        n_cauchy = int(np.count_nonzero(self.cauchy_scale))
        return len(self.normal_columns()), n_cauchy, len(self.mixtures)


def _multiply_out(left: list[Term], right: list[Term]) -> list[Term]:
    """Return the terms of the product of two kernels."""
    if len(left) * len(right) > _MOST_TERMS:
        raise InputError(f"kernel multiplies out to over {_MOST_TERMS} terms: use fit_nystrom")
    return [
        Term(
            weight=a.weight * b.weight,
            variance=a.variance + b.variance,
            mixtures=a.mixtures + b.mixtures,
            cauchy_scale=a.cauchy_scale + b.cauchy_scale,
        )
        for a in left
        for b in right
    ]


def _gamma_quantile(shape: float, probabilities: Doubles) -> Doubles:
    """Return quantiles of the gamma distribution that has this shape and a mean of 1."""
    return np.asarray(special.gammaincinv(shape, probabilities) / shape)


def _terms(kernel: Kernel, columns: Columns) -> list[Term]:
    """Return the terms of a kernel that sees these columns of X, at these scales."""
    zeros = np.zeros(columns.width)
    one = Term(weight=1.0, variance=zeros, mixtures=(), cauchy_scale=zeros)  # The kernel k = 1.
    squared_scales = columns.totals(power=2)
    match kernel:
        case _ if not type(kernel).value.__module__.startswith("nbkernels."):
            pass  # A user's subclass with its own formula may be any kernel.
        case kernels.RBF(gamma):
            return [one._replace(variance=2 * gamma * squared_scales)]
        case kernels.Laplacian(gamma):
            return [one._replace(cauchy_scale=gamma * columns.totals(power=1))]
        case kernels.Matern(nu, length):
            mixture = Mixture(lambda p: 1 / _gamma_quantile(nu, p), squared_scales / length**2)
            return [one._replace(mixtures=(mixture,))]
        case kernels.RationalQuadratic(alpha, length):
            mixture = Mixture(lambda p: _gamma_quantile(alpha, p), squared_scales / length**2)
            return [one._replace(mixtures=(mixture,))]
        case kernels.Constant(level):
            return [one._replace(weight=level)]
        case kernels.Scaled(inner, factor):
            return _multiply_out([one._replace(weight=factor)], _terms(inner, columns))
        case kernels.Sum(left, right):
            return _terms(left, columns) + _terms(right, columns)
        case kernels.Product(left, right):
            return _multiply_out(_terms(left, columns), _terms(right, columns))
        case kernels.Power(inner, exponent):
            base = _terms(inner, columns)
            power = [one]
            for _ in range(exponent):
                power = _multiply_out(power, base)
            return power
        case kernels.LengthScaled() | kernels.OnColumns():
            return _terms(kernel.kernel, kernels.inner_columns(kernel, columns))
    raise InputError(
        f"kernel: {type(kernel).__name__} has no random Fourier features. They exist for RBF, "
        "Laplacian, Matern and RationalQuadratic, and their scalings, sums, products and length "
        "scales. fit_nystrom takes any kernel."
    )


def spectrum(kernel: Kernel, width: int) -> list[Term]:
    """Return the terms of a kernel on rows of this width. There is always at least one."""
    terms = _terms(kernel, kernels.Columns.every(width))
    positive = [term for term in terms if term.weight > 0]
    return positive if positive else terms[:1]


def allot_frequencies(terms: list[Term], count: int) -> list[int]:
    """Divide `count` frequencies among the terms: one each, and the rest by their weights."""
    if count < len(terms):
        raise InputError(
            f"n_features must be at least {2 * len(terms)}: two for each of the kernel's terms"
        )
    # A constant term has no random variable, so its one frequency makes it exact.
    weights = np.array([term.weight if any(term.dimensions()) else 0.0 for term in terms])
    if not weights.any():
        weights = np.ones(len(terms))
    # Rounding the running total keeps the sum exact.
    ends = np.rint((count - len(terms)) * np.cumsum(weights) / weights.sum()).astype(int)
    return [1 + int(extra) for extra in np.diff(ends, prepend=0)]


def common_pattern(term: Term) -> Doubles | None:
    """Return column variances, at most 1, to which all of the term's variances are proportional.

    Scaling the columns by their roots makes the normal part isotropic. The result is None if there
    is no such pattern.
    """
    variances = [term.variance] + [mixture.pattern for mixture in term.mixtures]
    patterns = [variance / variance.max() for variance in variances if variance.any()]
    if not patterns:
        return term.variance
    if all(np.allclose(other, patterns[0], rtol=_PATTERN_TOLERANCE, atol=0) for other in patterns):
        return patterns[0]
    return None
