"""Looking through the wrappers of a kernel: its factor, its length scales and its columns.

`2 * OnColumns(LengthScaled(Linear(), 3), [0])` is still a linear kernel. A method with a shortcut
for one kind of kernel finds that kind beneath the wrappers, with the columns of X that it sees.

Types are compared exactly, since a user's subclass may have another formula.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nbkernels._compile import InputError
from nbkernels._inputs import Doubles, Integers
from nbkernels.kernels.base import Kernel, Scaled, Sum
from nbkernels.kernels.rules import LengthScaled, OnColumns

WRAPPERS = (Scaled, LengthScaled, OnColumns)


class Columns(NamedTuple):
    """What a kernel sees of a row x of X: its coordinate k is `factors[k] * x[indices[k]]`.

    Attributes:
        width: The number of columns in X.
        indices: The column of X behind each coordinate. A column may occur more than once.
        factors: The multiplier of each coordinate, which is the reciprocal of its length scale.
    """

    width: int
    indices: Integers
    factors: Doubles

    @staticmethod
    def every(width: int) -> "Columns":
        """Return all the columns of X, in order and unscaled."""
        return Columns(width, np.arange(width), np.ones(width))

    def totals(self, power: int) -> Doubles:
        """Return, for each column of X, the sum of `factors ** power` over its coordinates."""
        sums = np.bincount(self.indices, weights=self.factors**power, minlength=self.width)
        return sums.astype(np.float64)


def _inner_width(rule: LengthScaled | OnColumns, n_seen: int) -> int:
    """Return how many columns `rule.kernel` sees, or raise if the rule cannot take so many."""
    if isinstance(rule, LengthScaled):
        n_scales = len(rule.length_scales)
        if n_scales not in (1, n_seen):
            raise InputError(f"kernel has {n_scales} length scales for {n_seen} columns")
        return n_seen
    if not all(-n_seen <= column < n_seen for column in rule.columns):
        raise InputError(f"kernel picks the columns {rule.columns}, and X has only {n_seen}")
    return len(rule.columns)


def inner_columns(rule: LengthScaled | OnColumns, outer: Columns) -> Columns:
    """Return the columns that `rule.kernel` sees, given those that the rule itself sees."""
    _inner_width(rule, len(outer.indices))
    if isinstance(rule, LengthScaled):
        return outer._replace(factors=outer.factors / rule.length_scales)
    picked = list(rule.columns)
    return Columns(outer.width, outer.indices[picked], outer.factors[picked])


def unwrapped(kernel: Kernel, columns: Columns) -> tuple[Kernel, Columns, float]:
    """Strip the outer wrappers from a kernel that sees these columns.

    Returns:
        The kernel beneath them, the columns that it sees, and the factor on its values.
    """
    scale = 1.0
    while type(kernel) in WRAPPERS:
        assert isinstance(kernel, WRAPPERS)
        if isinstance(kernel, Scaled):
            scale *= kernel.factor
        else:
            columns = inner_columns(kernel, columns)
        kernel = kernel.kernel
    return kernel, columns, scale


def innermost(kernel: Kernel, width: int) -> tuple[Kernel, int]:
    """Return the kernel beneath the outer wrappers, and how many columns it sees out of `width`.

    Unlike `unwrapped`, it makes no array as long as a row, which for sparse rows may be huge.
    """
    while type(kernel) in WRAPPERS:
        assert isinstance(kernel, WRAPPERS)
        if not isinstance(kernel, Scaled):
            width = _inner_width(kernel, width)
        kernel = kernel.kernel
    return kernel, width


def names_columns(kernel: Any) -> bool:
    """Return whether an outer wrapper picks columns, or has a length scale for each."""
    if type(kernel) is OnColumns or (
        type(kernel) is LengthScaled and len(kernel.length_scales) > 1
    ):
        return True
    return type(kernel) in WRAPPERS and names_columns(kernel.kernel)


def terms(kernel: Any) -> list[Kernel]:
    """Split a kernel into kernels that add up to it. A wrapper around a sum goes on each term."""
    if type(kernel) is Sum:
        return terms(kernel.left) + terms(kernel.right)
    if type(kernel) in WRAPPERS:
        return [replace(kernel, kernel=term) for term in terms(kernel.kernel)]
    return [kernel]
