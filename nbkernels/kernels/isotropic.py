"""Kernels whose own distance grows with a plain one: the Euclidean distance squared, or L1.

Neighbours are found by the plain distance. That is faster, allows a tree, and keeps the order of
points where the kernel's values have rounded to 0 or to 1.
"""

import abc
import functools
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from nbkernels._compile.static import Static
from nbkernels.kernels.base import Kernel
from nbkernels.kernels.points import Point, l1_distance, squared_distance


@dataclass(frozen=True)
class PlainDistance(Kernel):
    """sum |x - y| ** power. Not a kernel, but its matrix is computed as safely as one."""

    power: int

    def value(self, x: Point, y: Point) -> Any:
        return squared_distance(x, y) if self.power == 2 else l1_distance(x, y)


@functools.cache
def plain_graph(power: int) -> Static:
    """The formula of a plain distance, which has no constants."""
    return PlainDistance(power)._formula.graph


class Isotropic(Kernel):
    """`_squared_gap` takes a plain distance t to the kernel's own, squared."""

    _power: ClassVar[int] = 2

    @abc.abstractmethod
    def _squared_gap(self, t: Any) -> Any: ...

    def _plain_power(self) -> int:
        """`_power`; or 0 for a user's subclass, whose formula may be another."""
        return 0 if self._formula.has_user_code else self._power

    def _compiled_fields(self) -> dict[str, Any]:
        fields = super()._compiled_fields()
        if not fields["_formula"].has_user_code:
            fields["_plain_graph"] = plain_graph(self._power)
        return fields


class Radial(Isotropic):
    """A kernel that falls from 1. `_log_value` is its logarithm at the plain distance t."""

    @abc.abstractmethod
    def _log_value(self, t: Any) -> Any: ...

    def _squared_gap(self, t: Any) -> Any:
        return 2 * np.abs(np.expm1(self._log_value(t)))
