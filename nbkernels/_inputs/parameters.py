"""Checks of single arguments."""

import math
import numbers
from typing import Any

from nbkernels._compile.faults import InputError
from nbkernels._compile.options import compiled_as, jitable


def real(value: Any, name: str) -> float:
    """A finite real number."""
    if not isinstance(value, numbers.Real) or isinstance(value, bool):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not math.isfinite(value):
        raise InputError(f"{name} must be finite, not {value}")
    return float(value)


@compiled_as(real)
def _real(value: Any, name: Any) -> Any:
    def check(value: float, name: str) -> float:
        if not math.isfinite(value):
            raise InputError("{} must be finite, not {}", name, value)
        return float(value)

    return check


@jitable
def positive(value: Any, name: str) -> float:
    """A finite number above zero."""
    number = real(value, name)
    if number <= 0:
        raise InputError("{} must be positive, not {}", name, number)
    return number


@jitable
def nonnegative(value: Any, name: str) -> float:
    """A finite number that is zero or more."""
    number = real(value, name)
    if number < 0:
        raise InputError("{} must not be negative, not {}", name, number)
    return number


@jitable
def whole(value: Any, name: str, least: int) -> int:
    """A whole number of at least `least`."""
    number = real(value, name)
    if number != math.floor(number) or number < least:
        raise InputError("{} must be a whole number of at least {}, not {}", name, least, value)
    return int(value)
