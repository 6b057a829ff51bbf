"""Kernels whose own distance grows with a plain one: the Euclidean distance squared, or L1.

Neighbours are found by the plain distance. That is faster, allows a tree, and keeps the order of
points where the kernel's values have rounded to 0 or to 1.
"""

import abc
from typing import Any, ClassVar

import numpy as np

from nbkernels.kernels.base import Kernel


class Isotropic(Kernel):
    """`_squared_gap` takes a plain distance t to the kernel's own, squared."""

    _power: ClassVar[int] = 2

    @abc.abstractmethod
    def _squared_gap(self, t: Any) -> Any: ...


class Radial(Isotropic):
    """A kernel that falls from 1. `_log_value` is its logarithm at the plain distance t."""

    @abc.abstractmethod
    def _log_value(self, t: Any) -> Any: ...

    def _squared_gap(self, t: Any) -> Any:
        return 2 * np.abs(np.expm1(self._log_value(t)))
