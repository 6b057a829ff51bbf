"""The rough part of the kernel that `fit` learns for a table."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels.kernels.base import Kernel
from nbkernels.kernels.points import Point, as_point
from nbkernels.kernels.rules import as_scales


@dataclass(frozen=True)
class Tabular(Kernel):
    """Definition: k(x, y) = exp(-sum_k rates_k g_k) + sum_k effects_k (1 - g_k).

    The gap g_k is min(|x_k - y_k|, 1). For ranks between 0 and 1, it is the chance that a random
    split of a decision tree parts the two points. For a category's whole codes, it says whether
    they differ. So the first term acts as a forest of deep trees, and the second as one of stumps.

    Args:
        rates: How fast the first term falls in each column. They must be positive.
        effects: The variance of each column's own effect. They must be positive.
    """

    rates: Sequence[float]
    effects: Sequence[float]

    def __post_init__(self) -> None:
        self._check(as_scales, "rates", "effects")

    def value(self, x: Point, y: Point) -> Any:
        gaps = np.minimum(np.abs(as_point(x) - as_point(y)), 1.0)
        together = np.exp(-np.sum(np.array(self.rates) * gaps))
        return together + np.sum(np.array(self.effects) * (1.0 - gaps))
