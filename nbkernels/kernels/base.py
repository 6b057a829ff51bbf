"""`Kernel`, and the rules that its operators stand for: scaling, sum, product and power."""

from __future__ import annotations

import abc
import copy
import functools
import numbers
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NoReturn

import numpy as np

from nbkernels import kernels
from nbkernels._compile import (
    Record,
    RecordType,
    Static,
    borrowed,
    field_of,
    is_a,
    jitable,
    keep_alive,
    register_constructor,
    register_operators,
)
from nbkernels._compile.formula.adjoints import is_differentiable
from nbkernels._compile.formula.pair_gradient import (
    value_and_gradient,
    value_and_gradient_from_python,
)
from nbkernels._compile.formula.parameters import Parameter
from nbkernels._compile.formula.routines import Formula, formula_of, pair_value
from nbkernels._compile.formula.tracing import Replayed, Traceable
from nbkernels._inputs import (
    Floats,
    as_doubles,
    buffered,
    check_integer,
    check_nonnegative,
    check_positive,
    flush_buffer,
    no_number,
    no_value_or_gradient,
    refuse_integers,
)
from nbkernels.kernels.points import Point, as_point

_NUMERIC_TYPE_CODES = "?bhilqBHILQfd"  # NumPy's codes for bool, the integers, float32 and float64.
_NUMBER = numbers.Real | Parameter
_TINY = 1e-320  # Stands for a factor of 0, whose logarithm would give NaN in a difference.


class Kernel(Record, Traceable, abc.ABC):
    """A symmetric, positive semi-definite function of two points.

    Kernels combine with operators: `c * k` and `k / c` scale one, `k1 + k2` and `k + c` add,
    `k1 * k2` multiplies, and `k ** p` takes a whole power.

    To write your own, subclass this as a frozen dataclass whose fields are the parameters, and
    define `value`. Then test it with `nbkernels.testing.check_kernel`.
    """

    _derived = ("_formula",)
    _has_origin = True
    _literal_fields: ClassVar[tuple[str, ...]] = ()  # Those whose values decide the formula.
    __array_ufunc__ = None  # So that `np.float64(2) * kernel` reaches `__rmul__`.

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        register_constructor(cls)

    @abc.abstractmethod
    def value(self, x: Point, y: Point) -> Any:
        """Evaluate the kernel on one pair of points. For many pairs, use `gram`.

        The library traces this method: it passes symbols for the points, and compiles the
        operations that they record.

        Args:
            x: A point, as a vector.
            y: Another point, of the same length.

        Returns:
            The number k(x, y).
        """

    def value_and_gradient(self, x: Point, z: Point, out: Floats) -> float:
        """Evaluate the kernel on one pair of points, and its gradient in the first.

        In compiled code it allocates nothing, for up to about 1,000 columns.

        Args:
            x: A point, as a vector.
            z: Another point, of the same length.
            out: A float vector of that length, to be overwritten with the gradient in x.

        Returns:
            The number k(x, z). Inside `prange`, an error gives NaN, in `out` too, and no exception.
        """
        point = as_point(x)
        buffer, destination = buffered(out, point.shape)
        other = as_doubles(as_point(z))
        value = value_and_gradient_from_python(self._formula, as_doubles(point), other, buffer)
        flush_buffer(buffer, destination)
        return value

    @jitable(on_failure=no_value_or_gradient)
    def _compiled_value_and_gradient(self, x: Point, z: Point, out: Floats) -> float:
        refuse_integers(out)
        value = value_and_gradient(borrowed(self)._formula, x, z, out)
        keep_alive(self)
        return value

    @jitable(inline=True, on_failure=no_number)
    def _compiled_value(self, x: Point, y: Point) -> float:
        """What `value` runs in compiled code: the traced formula."""
        value = pair_value(borrowed(self)._formula, x, y)
        keep_alive(self)
        return value

    def __add__(self, other: Kernel | float) -> Kernel:
        if isinstance(other, _NUMBER):
            return Sum(self, Constant(other))
        return Sum(self, other)  # type: ignore[arg-type]

    def __radd__(self, other: float) -> Kernel:
        is_zero = isinstance(other, numbers.Real) and other == 0  # `sum` starts from 0.
        return self if is_zero else self + other

    def __mul__(self, other: Kernel | float) -> Kernel:
        if isinstance(other, _NUMBER):
            return Scaled(self, other * 1.0)
        return Product(self, other)  # type: ignore[arg-type]

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> Kernel:
        if not isinstance(divisor, _NUMBER):
            raise TypeError("a kernel can be divided only by a number: a quotient is not a kernel")
        return Scaled(self, 1 / check_positive(divisor, "a kernel's divisor"))

    def __pow__(self, exponent: int) -> Kernel:
        return Power(self, exponent)

    def __sub__(self, other: object = None) -> NoReturn:
        raise TypeError("a difference or a negative of kernels is not a kernel")

    __rsub__ = __neg__ = __sub__

    @property
    def _formula(self) -> Formula:
        """The traced formula of `value`."""
        # A user's code may read globals that change, so a formula with any is traced on each use.
        formula: Formula = vars(self).get("_formula") or formula_of(self)
        if not formula.has_user_code:
            vars(self)["_formula"] = formula
        return formula

    @property
    def _may_change(self) -> bool:
        """Whether the next trace might give another formula than the last."""
        return "_formula" not in vars(self)

    # The next three methods convert a plain distance t, which is |x - y|^2 or the L1 distance. They
    # take a number or an array, and apply only where `distances.plain_form` finds a form.

    def _squared_distance_at(self, t: Any) -> Any:
        """Return k(x, x) + k(y, y) - 2 k(x, y) for points at the plain distance t."""
        raise TypeError("this kernel has no plain form")

    def _log_value(self, t: Any) -> Any:
        """Return log k(x, y) for points at the plain distance t. The form must be radial."""
        raise TypeError("this kernel is not radial")

    def _radial_squared_distance_at(self, t: Any) -> Any:
        """Compute `_squared_distance_at` as 2 (k(0) - k(t)), without cancelling at small t."""
        log_peak = self._log_value(0.0)
        return 2 * np.exp(log_peak) * np.abs(np.expm1(self._log_value(t) - log_peak))

    def _compiled_fields(self) -> dict[str, Any]:
        """Return what compiled code sees of this kernel: its numeric fields and its formulas."""
        fields = {}
        for name in getattr(self, "__dataclass_fields__", {}):
            if hasattr(self, name):
                value = self._coerced(name)
                if _reaches_compiled_code(value):
                    fields[name] = value
        if self._literal_fields:
            fields["_literals"] = Static({name: fields[name] for name in self._literal_fields})
        formula = self._formula
        fields["_formula"] = formula
        fields.update(kernels.distance_fields(self))
        if formula.has_user_code:
            fields["_has_user_code"] = True
        return fields

    @classmethod
    def _stand_in(cls, kind: RecordType, path: tuple[Any, ...]) -> Kernel:
        """The kernel that compiled code has at a path, as a part of one that is being built.

        A built-in kernel is made again, from stand-ins for its fields. Of any other, only the
        formula is known.
        """
        from nbkernels._compile.construction import stand_in  # Which is what calls this.

        layout = dict(kind.layout)
        names = getattr(cls, "__dataclass_fields__", {})
        is_whole = all(name in layout and getattr(layout[name], "ndim", 1) == 1 for name in names)
        kernel: Kernel
        if is_whole and "_has_user_code" not in layout:
            kernel = object.__new__(cls)
            vars(kernel).update({name: stand_in(layout[name], (*path, name)) for name in names})
            vars(kernel).update(layout["_literals"].value if "_literals" in layout else {})
        else:
            kernel = _KnownByFormula()
            kernel.root = field_of(layout["_formula"], "graph").value
            kernel.constants = stand_in(
                field_of(layout["_formula"], "constants"), (*path, "_formula", "constants")
            )
            if "_has_user_code" in layout:
                vars(kernel)["_has_user_code"] = True
        vars(kernel)["_formula"] = None  # It is not traced on its own, and does not change.
        return kernel


class _KnownByFormula(Kernel, Replayed):
    """A kernel in compiled code, whose Python code is out of reach. Tracing copies its formula."""

    def value(self, x: Point, y: Point) -> Any:
        raise TypeError("this kernel can only be traced")


register_operators(Kernel)


def _reaches_compiled_code(value: Any) -> bool:
    """Whether a field is a number, a numeric array or a kernel. Any other stays in Python."""
    if isinstance(value, np.ndarray):
        return value.dtype.char in _NUMERIC_TYPE_CODES
    return isinstance(value, numbers.Real | Parameter | Kernel)


@dataclass(frozen=True)
class Precomputed(Record):
    """In place of a kernel, says that X already holds the kernel's values.

    To fit, X is the n x n Gram matrix. To predict, it has a row of n values for each new point.
    """


def is_formula(kernel: Any) -> bool:
    """Whether this value or Numba type is a kernel with a formula, and not `Precomputed()`."""
    return is_a(kernel, Kernel)


def has_user_code(kernel: Any) -> bool:
    """Whether this value or Numba type is a kernel in whose formula a user's code takes part."""
    if isinstance(kernel, RecordType):
        return "_has_user_code" in dict(kernel.layout)
    return isinstance(kernel, Kernel) and kernel._formula.has_user_code


def has_gradient_code(kernel: Any) -> bool:
    """Whether this value or Numba type is a kernel whose formula can be differentiated."""
    if not is_formula(kernel):
        return False
    return _is_differentiable(field_of(field_of(kernel, "_formula"), "graph").value)


_is_differentiable = functools.cache(is_differentiable)


def own_copy(kernel: Any) -> Any:
    """Return the kernel for a model to keep. A user's may be changed later, and so is copied."""
    is_fixed = isinstance(kernel, Kernel) and not kernel._formula.has_user_code
    return kernel if is_fixed else copy.deepcopy(kernel)


def as_kernel(value: Any, name: str) -> Kernel:
    """Return `value` if it is a kernel with a formula, or raise an error that mentions `name`."""
    if isinstance(value, Precomputed):
        raise TypeError(f"{name} cannot be Precomputed() here: there is no formula to evaluate")
    if not isinstance(value, Kernel):
        raise TypeError(f"{name} must be a Kernel, such as RBF(gamma=1.0), not {value!r}")
    return value


@dataclass(frozen=True)
class Constant(Kernel):
    """Definition: k(x, y) = level.

    Args:
        level: The value for every pair. It must not be negative.
    """

    level: float = 1.0

    def __post_init__(self) -> None:
        self._check(check_nonnegative, "level")

    def value(self, x: Point, y: Point) -> Any:
        return self.level

    def _squared_distance_at(self, t: Any) -> Any:
        return np.minimum(t, 0.0)  # Zeros in the shape of t, which is never negative.

    def _log_value(self, t: Any) -> Any:
        return np.minimum(t, 0.0) + np.log(max(self.level, _TINY))


@dataclass(frozen=True)
class Scaled(Kernel):
    """Definition: k(x, y) = factor * kernel(x, y). Written `factor * kernel`.

    Args:
        kernel: The kernel to scale.
        factor: The multiplier. It must not be negative.
    """

    kernel: Kernel
    factor: float

    def __post_init__(self) -> None:
        self._check(as_kernel, "kernel")
        self._check(check_nonnegative, "factor")

    def value(self, x: Point, y: Point) -> Any:
        return self.factor * self.kernel.value(x, y)

    def _squared_distance_at(self, t: Any) -> Any:
        return self.factor * self.kernel._squared_distance_at(t)

    def _log_value(self, t: Any) -> Any:
        return np.log(max(self.factor, _TINY)) + self.kernel._log_value(t)


@dataclass(frozen=True)
class Sum(Kernel):
    """Definition: k(x, y) = left(x, y) + right(x, y). Written `left + right`.

    Args:
        left: The first term, a kernel.
        right: The second term, a kernel.
    """

    left: Kernel
    right: Kernel

    def __post_init__(self) -> None:
        self._check(as_kernel, "left", "right")

    def value(self, x: Point, y: Point) -> Any:
        return self.left.value(x, y) + self.right.value(x, y)

    def _squared_distance_at(self, t: Any) -> Any:
        return self.left._squared_distance_at(t) + self.right._squared_distance_at(t)

    def _log_value(self, t: Any) -> Any:
        return np.logaddexp(self.left._log_value(t), self.right._log_value(t))


@dataclass(frozen=True)
class Product(Kernel):
    """Definition: k(x, y) = left(x, y) * right(x, y). Written `left * right`.

    Args:
        left: The first factor, a kernel.
        right: The second factor, a kernel.
    """

    left: Kernel
    right: Kernel

    def __post_init__(self) -> None:
        self._check(as_kernel, "left", "right")

    def value(self, x: Point, y: Point) -> Any:
        return self.left.value(x, y) * self.right.value(x, y)

    def _squared_distance_at(self, t: Any) -> Any:
        return self._radial_squared_distance_at(t)

    def _log_value(self, t: Any) -> Any:
        return self.left._log_value(t) + self.right._log_value(t)


@dataclass(frozen=True)
class Power(Kernel):
    """Definition: k(x, y) = kernel(x, y) ** exponent. Written `kernel ** exponent`.

    Args:
        kernel: The kernel to raise to a power.
        exponent: A whole number, 0 or more. Other powers of a kernel need not be kernels.
    """

    kernel: Kernel
    exponent: int

    _literal_fields = ("exponent",)

    def __post_init__(self) -> None:
        self._check(as_kernel, "kernel")
        self._check(partial(check_integer, least=0), "exponent")

    def value(self, x: Point, y: Point) -> Any:
        return self.kernel.value(x, y) ** self.exponent

    def _squared_distance_at(self, t: Any) -> Any:
        return self._radial_squared_distance_at(t)

    def _log_value(self, t: Any) -> Any:
        return self.exponent * self.kernel._log_value(t)
