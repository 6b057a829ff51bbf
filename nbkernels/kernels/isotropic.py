"""Kernels whose own distance grows with a plain one: the squared Euclidean distance, or L1.

Neighbours are found by the plain distance. That is faster, allows a tree, and keeps the order of
points where the kernel's values have rounded to 0 or to 1.
"""

import abc
from typing import Any, ClassVar

import numpy as np

from nbkernels.kernels.base import Kernel


class Isotropic(Kernel):
    """A kernel whose distance is an increasing function of t = sum_k |x_k - y_k| ** _power."""

    _power: ClassVar[int] = 2

    @abc.abstractmethod
    def _squared_distance_at(self, t: Any) -> Any:
        """Return k(x, x) + k(y, y) - 2 k(x, y) for points at the plain distance t."""


class Radial(Isotropic):
    """A kernel whose value depends on the plain distance t alone, and falls from 1 at t = 0."""

    @abc.abstractmethod
    def _log_value(self, t: Any) -> Any:
        """Return log k(x, y) for points at the plain distance t."""

    def _squared_distance_at(self, t: Any) -> Any:
        # This is 2 (1 - k), without the cancellation where k is near 1.
        return 2 * np.abs(np.expm1(self._log_value(t)))
