"""`Kernel`, and the rules that its operators stand for: scaling, sum, product and power."""

from __future__ import annotations

import abc
import numbers
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from nbkernels._compile.formula.routines import Formula, formula_of, pair_value
from nbkernels._compile.formula.tracing import Traceable
from nbkernels._compile.pointers import keep_alive
from nbkernels._compile.record_layout import borrowed
from nbkernels._compile.records import Record
from nbkernels._inputs.parameters import nonnegative, whole
from nbkernels.kernels.points import Point


class Kernel(Record, Traceable, abc.ABC):
    """A symmetric, positive semi-definite function of two points.

    To add one, subclass this as a frozen dataclass and write `value`.
    """

    _derived = ("_formula",)
    __array_ufunc__ = None  # So that `np.float64(2) * kernel` reaches `__rmul__`.

    @abc.abstractmethod
    def value(self, x: Point, y: Point) -> Any:
        """k(x, y) for two points."""

    def _compiled_value(self, x: Point, y: Point) -> float:
        value = pair_value(borrowed(self)._formula, x, y)
        keep_alive(self)
        return value

    def __add__(self, other: Kernel | float) -> Kernel:
        return Sum(self, Constant(other) if isinstance(other, numbers.Real) else other)  # type: ignore[arg-type]

    def __radd__(self, other: float) -> Kernel:
        return self if other == 0 else self + other  # `sum` starts from 0.

    def __mul__(self, other: Kernel | float) -> Kernel:
        if isinstance(other, numbers.Real):
            return Scaled(self, float(other))
        return Product(self, other)  # type: ignore[arg-type]

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> Kernel:
        if not isinstance(divisor, numbers.Real):
            raise TypeError("a kernel can be divided only by a number: a quotient is not a kernel")
        return Scaled(self, 1 / float(divisor))

    def __pow__(self, exponent: int) -> Kernel:
        return Power(self, exponent)

    def __sub__(self, other: object = None) -> NoReturn:
        raise TypeError("a difference or a negative of kernels is not a kernel")

    __rsub__ = __neg__ = __sub__

    @property
    def _formula(self) -> Formula:
        # A user's code may read things that change, so only our own formulas are remembered.
        formula: Formula = vars(self).get("_formula") or formula_of(self)
        if not formula.has_user_code:
            vars(self)["_formula"] = formula
        return formula

    @property
    def _may_change(self) -> bool:
        return "_formula" not in vars(self)

    def _squared_gap(self, t: Any) -> Any:
        """With a `PlainForm`: the squared distance between points at the plain distance t."""
        raise TypeError("this kernel has no plain form")

    def _log_value(self, t: Any) -> Any:
        """With a radial `PlainForm`: the logarithm of the value at the plain distance t."""
        raise TypeError("this kernel is not radial")

    def _radial_squared_gap(self, t: Any) -> Any:
        """`_squared_gap` from `_log_value`, with all its digits near 0."""
        peak = self._log_value(0.0)
        return 2 * np.exp(peak) * np.abs(np.expm1(self._log_value(t) - peak))

    def _compiled_fields(self) -> dict[str, Any]:
        from nbkernels.kernels.distances import distance_fields  # It imports every rule.

        names = getattr(self, "__dataclass_fields__", {})
        values = {name: self._coerced(name) for name in names if hasattr(self, name)}
        plain = {name: value for name, value in values.items() if _reaches_compiled_code(value)}
        formula = self._formula
        fields = {**plain, "_formula": formula, **distance_fields(self)}
        return fields | {"_has_user_code": True} if formula.has_user_code else fields


def _reaches_compiled_code(value: Any) -> bool:
    numeric_array = isinstance(value, np.ndarray) and value.dtype.char in "?bhilqBHILQfd"
    return numeric_array or isinstance(value, numbers.Real | Kernel)


@dataclass(frozen=True)
class Precomputed(Record):
    """In place of a kernel, says that X already holds the kernel's values.

    To fit, X is the n x n Gram matrix. To predict, it has a row of n values for each new point.
    """


def as_kernel(value: Any, name: str) -> Kernel:
    """`value`, if it is a kernel with a formula."""
    if isinstance(value, Precomputed):
        raise TypeError(f"{name} cannot be Precomputed() here: there is no formula to evaluate")
    if not isinstance(value, Kernel):
        raise TypeError(f"{name} must be a Kernel, such as RBF(gamma=1.0), not {value!r}")
    return value


@dataclass(frozen=True)
class Constant(Kernel):
    """Definition: k(x, y) = level, which must not be negative."""

    level: float = 1.0

    def __post_init__(self) -> None:
        self._check(nonnegative, "level")

    def value(self, x: Point, y: Point) -> Any:
        return self.level

    def _squared_gap(self, t: Any) -> Any:
        return np.minimum(t, 0.0)

    def _log_value(self, t: Any) -> Any:
        return np.minimum(t, 0.0) + np.log(self.level)


@dataclass(frozen=True)
class Scaled(Kernel):
    """Definition: k(x, y) = factor * kernel(x, y). Written `factor * kernel`."""

    kernel: Kernel
    factor: float

    def __post_init__(self) -> None:
        self._check(as_kernel, "kernel")
        self._check(nonnegative, "factor")

    def value(self, x: Point, y: Point) -> Any:
        return self.factor * self.kernel.value(x, y)

    def _squared_gap(self, t: Any) -> Any:
        return self.factor * self.kernel._squared_gap(t)

    def _log_value(self, t: Any) -> Any:
        return np.log(self.factor) + self.kernel._log_value(t)


@dataclass(frozen=True)
class Sum(Kernel):
    """Definition: k(x, y) = left(x, y) + right(x, y). Written `left + right`."""

    left: Kernel
    right: Kernel

    def __post_init__(self) -> None:
        self._check(as_kernel, "left", "right")

    def value(self, x: Point, y: Point) -> Any:
        return self.left.value(x, y) + self.right.value(x, y)

    def _squared_gap(self, t: Any) -> Any:
        return self.left._squared_gap(t) + self.right._squared_gap(t)

    def _log_value(self, t: Any) -> Any:
        return np.logaddexp(self.left._log_value(t), self.right._log_value(t))


@dataclass(frozen=True)
class Product(Kernel):
    """Definition: k(x, y) = left(x, y) * right(x, y). Written `left * right`."""

    left: Kernel
    right: Kernel

    def __post_init__(self) -> None:
        self._check(as_kernel, "left", "right")

    def value(self, x: Point, y: Point) -> Any:
        return self.left.value(x, y) * self.right.value(x, y)

    def _squared_gap(self, t: Any) -> Any:
        return self._radial_squared_gap(t)

    def _log_value(self, t: Any) -> Any:
        return self.left._log_value(t) + self.right._log_value(t)


@dataclass(frozen=True)
class Power(Kernel):
    """Definition: k(x, y) = kernel(x, y) ** exponent. Written `kernel ** exponent`.

    The exponent is a whole number: other powers of a kernel need not be kernels.
    """

    kernel: Kernel
    exponent: int

    def __post_init__(self) -> None:
        self._check(as_kernel, "kernel")
        self._check(lambda value, name: whole(value, name, 0), "exponent")

    def value(self, x: Point, y: Point) -> Any:
        return self.kernel.value(x, y) ** self.exponent

    def _squared_gap(self, t: Any) -> Any:
        return self._radial_squared_gap(t)

    def _log_value(self, t: Any) -> Any:
        return self.exponent * self.kernel._log_value(t)
