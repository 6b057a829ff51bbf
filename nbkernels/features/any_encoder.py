"""`AnyEncoder`: what a feature map has in compiled code, in place of an encoder of some class.

A fit chooses that class from the data, while a compiled caller must know the map's type beforehand.
So the encoder is `Hidden`, and each method is a late call, as in `prediction/any_predictor.py`.
"""

import math
from dataclasses import dataclass
from typing import Any

from nbkernels._compile import Hidden, hide, jitable
from nbkernels._inputs import Doubles, Floats, Rows
from nbkernels.features.encoder import Encoder


@dataclass(frozen=True, eq=False)
class AnyEncoder(Encoder):
    """An encoder with one Numba type. It returns to Python as the encoder that it holds."""

    width: int
    count: int
    scratch: int
    cost: float
    _origin: Hidden

    def encode(self, columns: Any, values: Floats, scratch: Doubles, out: Floats) -> None:
        _encode(self._origin, columns, values, scratch, out)

    def fill(self, X: Rows, start: int, out: Floats) -> None:
        _fill(self._origin, X, start, out)

    def strip_height(self) -> int:
        return _strip_height(self._origin)

    def uses_blas(self) -> bool:
        return _uses_blas(self._origin)


@dataclass(frozen=True, eq=False)
class NanEncoder(Encoder):
    """The encoder of a map whose fit failed inside `prange`."""

    width: int
    count: int
    scratch: int
    cost: float

    def encode(self, columns: Any, values: Floats, scratch: Doubles, out: Floats) -> None:
        out.fill(math.nan)


def any_encoder(encoder: Encoder) -> AnyEncoder:
    """Hide an encoder."""
    return AnyEncoder(encoder.width, encoder.count, encoder.scratch, encoder.cost, hide(encoder))


# The late calls. Each receives the encoder itself.


@jitable(late_returns=None)
def _encode(encoder: Any, columns: Any, values: Floats, scratch: Doubles, out: Floats) -> None:
    encoder.encode(columns, values, scratch, out)


@jitable(late_returns=None)
def _fill(encoder: Any, X: Rows, start: int, out: Floats) -> None:
    encoder.fill(X, start, out)


@jitable(late_returns=0)
def _strip_height(encoder: Any) -> int:
    return encoder.strip_height()


@jitable(late_returns=False)
def _uses_blas(encoder: Any) -> bool:
    return encoder.uses_blas()
