"""Checks of single parameters. Each returns the value, or raises an error that calls it `name`."""

import math
import numbers
from collections.abc import Collection
from typing import Any

import numpy as np

from nbkernels._compile import InputError, jitable, overload


def check_real(value: Any, name: str) -> float:
    """The value as a float, if it is a finite real number."""
    if type(value) is float and math.isfinite(value):  # The usual case, before any slower test.
        return value
    if getattr(value, "is_vector", None) is False:  # A `Parameter`: compiled code makes the test.
        if not np.isfinite(value):
            raise InputError(f"{name} must be finite")
        return +value
    if getattr(value, "is_vector", False):
        raise TypeError(f"{name} must be a number, not an array")
    if not isinstance(value, numbers.Real) or isinstance(value, bool):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not math.isfinite(value):
        raise InputError(f"{name} must be finite, not {value}")
    return float(value)


@overload(check_real)
def _check_real(value: Any, name: Any) -> Any:
    def check(value: float, name: str) -> float:
        if not math.isfinite(value):
            raise InputError("{} must be finite, not {}", name, value)
        return float(value)

    return check


@jitable
def check_positive(value: Any, name: str) -> float:
    """The value as a float, if it is finite and above zero."""
    number = check_real(value, name)
    if number <= 0:
        raise InputError("{} must be positive, not {}", name, number)
    return number


@jitable
def check_nonnegative(value: Any, name: str) -> float:
    """The value as a float, if it is finite and not negative."""
    number = check_real(value, name)
    if number < 0:
        raise InputError("{} must not be negative, not {}", name, number)
    return number


@jitable
def check_integer(value: Any, name: str, least: int) -> int:
    """The value as an int, if it is a whole number of at least `least`."""
    number = check_real(value, name)
    if number != math.floor(number) or number < least:
        raise InputError("{} must be a whole number of at least {}, not {}", name, least, value)
    return int(value)


def check_choice(value: Any, name: str, choices: Collection[str]) -> str:
    """The value, if it is one of these words. Python only."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}; not {value!r}")
    return value
