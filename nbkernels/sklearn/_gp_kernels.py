"""scikit-learn's kernel objects for Gaussian processes, as our kernels and a white noise."""

import math
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.gaussian_process import kernels as theirs

from nbkernels._inputs import Doubles
from nbkernels.gp.family import Family
from nbkernels.kernels.base import Constant, Kernel
from nbkernels.kernels.linear import Linear
from nbkernels.kernels.matern import Matern
from nbkernels.kernels.periodic import Periodic
from nbkernels.kernels.rational_quadratic import RationalQuadratic
from nbkernels.kernels.rbf import RBF
from nbkernels.kernels.rules import LengthScaled


def _plain(kernel: Any, width: int) -> Kernel | None:
    """Return a kernel that is not made of others as ours, or None if we have no such formula."""
    kind = type(kernel)  # A subclass may have another formula.
    if kind is theirs.ConstantKernel:
        return Constant(float(kernel.constant_value))
    if kind is theirs.DotProduct:
        return Linear() + float(kernel.sigma_0) ** 2
    if kind is theirs.RationalQuadratic:
        return RationalQuadratic(float(kernel.alpha), float(kernel.length_scale))
    if kind is theirs.ExpSineSquared and width == 1:  # In more columns, ours is another kernel.
        return Periodic(float(kernel.periodicity), float(kernel.length_scale))
    nu = getattr(kernel, "nu", math.inf)
    if kind not in (theirs.RBF, theirs.Matern) or nu not in (0.5, 1.5, 2.5, math.inf):
        return None
    scales = np.ravel(kernel.length_scale).astype(float).tolist()
    if len(scales) not in (1, width):
        return None  # scikit-learn then raises its own error.
    return LengthScaled(RBF(0.5) if nu == math.inf else Matern(nu), scales)


def converted(kernel: Any, width: int) -> tuple[Kernel | None, float] | None:
    """Return our kernel, if there is more than noise, and the white noise; or None if we cannot."""
    kind = type(kernel)
    if kind is theirs.WhiteKernel:
        return None, float(kernel.noise_level)
    if kind is theirs.Exponentiation:
        base, white = converted(kernel.kernel, width) or (None, 0.0)
        is_whole = float(kernel.exponent).is_integer() and kernel.exponent >= 0
        return (base ** int(kernel.exponent), 0.0) if base and is_whole and not white else None
    if kind not in (theirs.Sum, theirs.Product):
        plain = _plain(kernel, width)
        return None if plain is None else (plain, 0.0)

    parts = converted(kernel.k1, width), converted(kernel.k2, width)
    if parts[0] is None or parts[1] is None:
        return None
    (left, left_white), (right, right_white) = parts[0], parts[1]
    if kind is theirs.Sum:
        return left + right if left and right else left or right, left_white + right_white
    if isinstance(left, Constant) and not left_white:
        return right and left.level * right, left.level * right_white
    if isinstance(right, Constant) and not right_white:
        return left and right.level * left, right.level * left_white
    return (left * right, 0.0) if left and right and not (left_white or right_white) else None


def family_of(kernel: Any, width: int) -> Family:
    """Return the covariances that the kernel's `theta` stands for.

    A kernel that we have no formula for stays scikit-learn's, and is differentiated numerically.
    """
    own = clone(kernel)

    def build(theta: Doubles) -> tuple[Any, float]:
        own.theta = theta
        ours = converted(own, width)
        return (clone(own), 0.0) if ours is None else (ours[0] or Constant(0.0), ours[1])

    return Family(build, kernel.theta)
