"""Which columns of X a kernel sees, and at what scale, beneath `OnColumns` and `LengthScaled`."""

from typing import NamedTuple

import numpy as np

from nbkernels._compile.faults import InputError
from nbkernels._inputs.arrays import Doubles, Integers
from nbkernels.kernels.base import Kernel, Scaled
from nbkernels.kernels.rules import LengthScaled, OnColumns


class Columns(NamedTuple):
    """The kernel's coordinate k is `factors[k] * x[indices[k]]`."""

    width: int
    indices: Integers
    factors: Doubles

    @staticmethod
    def every(width: int) -> "Columns":
        return Columns(width, np.arange(width), np.ones(width))

    def totals(self, power: int) -> Doubles:
        """For each column of X, the sum of this power of its factors."""
        return np.bincount(self.indices, self.factors**power, self.width).astype(np.float64)


def inner_columns(rule: LengthScaled | OnColumns, outer: Columns) -> Columns:
    """What the rule's own kernel sees."""
    seen = len(outer.indices)
    if isinstance(rule, LengthScaled):
        if len(rule.length_scales) not in (1, seen):
            raise InputError(
                f"kernel has {len(rule.length_scales)} length scales for {seen} columns"
            )
        return outer._replace(factors=outer.factors / rule.length_scales)
    if not all(-seen <= column < seen for column in rule.columns):
        raise InputError(f"kernel picks the columns {rule.columns}, and X has only {seen}")
    picked = list(rule.columns)
    return Columns(outer.width, outer.indices[picked], outer.factors[picked])


def unwrapped(kernel: Kernel, columns: Columns) -> tuple[Kernel, Columns, float]:
    """The kernel beneath any scalings and choices of columns, what it sees, and its factor."""
    scale = 1.0
    while type(kernel) in (Scaled, LengthScaled, OnColumns):
        assert isinstance(kernel, Scaled | LengthScaled | OnColumns)
        if isinstance(kernel, Scaled):
            scale *= kernel.factor
        else:
            columns = inner_columns(kernel, columns)
        kernel = kernel.kernel
    return kernel, columns, scale
