"""Rules that make a new kernel from another. Those written as operators are in `base`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nbkernels._compile import is_ours, numba_type
from nbkernels._compile.formula.parameters import is_unknown
from nbkernels._compile.formula.rebinding import python_function
from nbkernels._compile.formula.symbols import Symbol
from nbkernels._inputs import check_positive
from nbkernels.kernels.base import Kernel, as_kernel
from nbkernels.kernels.isotropic import Radial
from nbkernels.kernels.points import Point, as_point


def _as_function(value: Any, name: str) -> Any:
    """Return `value` if it is a function that can be traced or compiled."""
    if python_function(value) is None and not isinstance(value, np.ufunc):
        raise TypeError(
            f"{name} must be a Python or @njit function or a NumPy ufunc, not {value!r}"
        )
    return value


class _PerColumn(tuple[float, ...]):
    """Length scales that are traced as a vector, even if there is only one."""


def as_scales(values: Any, name: str) -> tuple[float, ...]:
    """Return one or more positive numbers as a tuple, which is hashable."""
    if isinstance(values, _PerColumn):
        return values
    if is_unknown(values):  # Compiled code will make these tests.
        if not (np.all(values > 0) and np.all(np.isfinite(values))):
            raise ValueError(f"{name} must be positive")
        return values
    scales = np.atleast_1d(values)
    if scales.ndim != 1 or scales.size == 0:
        raise ValueError(f"{name} must be one number, or one for each column")
    return tuple(check_positive(scale, name) for scale in scales.tolist())


def _as_columns(values: Any, name: str) -> tuple[int, ...]:
    """Return column numbers, or those that a boolean mask picks, as a tuple."""
    if is_unknown(values) and values.is_vector and str(values._numba_type_.dtype) == "int64":
        return values
    columns = np.atleast_1d(values)
    if columns.dtype == bool and columns.ndim == 1:
        columns = np.flatnonzero(columns)
    if columns.ndim != 1 or columns.size == 0 or columns.dtype.kind not in "iu":
        raise ValueError(f"{name} must be one or more column numbers, or a mask, not {values!r}")
    return tuple(columns.tolist())


def _as_array(values: Any) -> Any:
    """Return scales or columns as an array, unless only compiled code will know them."""
    return values if is_unknown(values) else np.array(values)


@dataclass(frozen=True)
class Exp(Kernel):
    """Definition: k(x, y) = exp(kernel(x, y)).

    Args:
        kernel: The kernel in the exponent.
    """

    kernel: Kernel

    def __post_init__(self) -> None:
        self._check(as_kernel, "kernel")

    def value(self, x: Point, y: Point) -> Any:
        return np.exp(self.kernel.value(x, y))

    def _squared_distance_at(self, t: Any) -> Any:
        # Over the distance t, the exponent falls by half of the inner kernel's squared distance.
        peak = np.exp(self._log_value(0.0))
        return 2 * peak * np.abs(np.expm1(-self.kernel._squared_distance_at(t) / 2))

    def _log_value(self, t: Any) -> Any:
        return np.exp(self.kernel._log_value(t))


@dataclass(frozen=True)
class Weighted(Kernel):
    """Definition: k(x, y) = f(x) kernel(x, y) f(y).

    Args:
        kernel: The kernel to weight.
        f: Takes one point to a number. It is a Python function that Numba can compile, or an
            `@njit` function. It runs for each point, and not for each pair.
    """

    kernel: Kernel
    f: Callable[[Point], Any]

    def __post_init__(self) -> None:
        self._check(as_kernel, "kernel")
        self._check(_as_function, "f")

    def value(self, x: Point, y: Point) -> Any:
        x = as_point(x)
        y = as_point(y)
        return self.f(x) * self.f(y) * self.kernel.value(x, y)


class _OnChangedPoints(Kernel):
    """A rule that transforms both points, and then applies its kernel unchanged.

    The plain distance t is taken between the transformed points, so the kernel's conversions hold.
    """

    kernel: Kernel

    def _with_first(self, name: str, value: Any) -> dict[str, Any]:
        """The compiled fields, after one that Python keeps as a tuple and compiled code cannot."""
        others = super()._compiled_fields()
        others.pop(name, None)
        return {name: value, **others}

    def _squared_distance_at(self, t: Any) -> Any:
        return self.kernel._squared_distance_at(t)

    def _log_value(self, t: Any) -> Any:
        return self.kernel._log_value(t)


@dataclass(frozen=True)
class Warped(_OnChangedPoints):
    """Definition: k(x, y) = kernel(phi(x), phi(y)).

    Args:
        kernel: The kernel to apply to the transformed points.
        phi: Takes one point to a vector of any length, or to a number. It is a Python function
            that Numba can compile, an `@njit` function or a NumPy ufunc. It runs for each point,
            and not for each pair.
    """

    kernel: Kernel
    phi: Callable[[Point], Any]

    def __post_init__(self) -> None:
        self._check(as_kernel, "kernel")
        self._check(_as_function, "phi")

    def value(self, x: Point, y: Point) -> Any:
        return self.kernel.value(self._image(x), self._image(y))

    def _image(self, x: Point) -> Point:
        """Return phi(x) as a vector, even if `phi` gives one number."""
        image = self.phi(as_point(x))
        if isinstance(image, Symbol):
            return image.as_vector()
        return as_point(np.atleast_1d(image))


@dataclass(frozen=True)
class LengthScaled(_OnChangedPoints):
    """Definition: k(x, y) = kernel(x / length_scales, y / length_scales), column by column.

    Args:
        kernel: The kernel to apply to the rescaled points.
        length_scales: A positive number for each column, or one for all. The larger a column's
            scale, the less that column matters.
    """

    kernel: Kernel
    length_scales: Sequence[float]

    def __post_init__(self) -> None:
        self._check(as_kernel, "kernel")
        self._check(as_scales, "length_scales")

    def value(self, x: Point, y: Point) -> Any:
        scales = _as_array(self.length_scales)
        x = as_point(x)
        y = as_point(y)
        is_radial = isinstance(self.kernel, Radial) and is_ours(type(self.kernel))
        if is_radial and not isinstance(x, Symbol) and x.shape == y.shape:
            # Subtract first: dividing points far from the origin rounds away digits of their
            # difference. For symbols, the formula's compiler does this reordering itself.
            return self.kernel.value((x - y) / scales, np.zeros(y.shape) / scales)
        if isinstance(x, Symbol) and isinstance(self.length_scales, _PerColumn):
            scales = Symbol(x._tape, x._tape.array(scales))
        return self.kernel.value(x / scales, y / scales)

    def _compiled_fields(self) -> dict[str, Any]:
        scales = _as_array(self.length_scales)
        is_vector = is_unknown(scales) or isinstance(self.length_scales, _PerColumn)
        if not is_vector and len(scales) == 1:  # One scale has a graph of its own.
            scales = float(scales[0])
        return self._with_first("length_scales", scales)


@dataclass(frozen=True)
class OnColumns(_OnChangedPoints):
    """Definition: k(x, y) = kernel(x[columns], y[columns]).

    Args:
        kernel: The kernel to apply to the chosen columns.
        columns: One or more column numbers, or a boolean mask. A negative number counts from the
            end.
    """

    kernel: Kernel
    columns: Sequence[int]

    def __post_init__(self) -> None:
        self._check(as_kernel, "kernel")
        self._check(_as_columns, "columns")

    def value(self, x: Point, y: Point) -> Any:
        columns = _as_array(self.columns)
        return self.kernel.value(as_point(x)[columns], as_point(y)[columns])

    def _compiled_fields(self) -> dict[str, Any]:
        return self._with_first("columns", _as_array(self.columns))


def _per_column(kernel: Any) -> Kernel:
    inner = {
        name: _per_column(part) for name, part in vars(kernel).items() if isinstance(part, Kernel)
    }
    if type(kernel) is LengthScaled:
        return replace(kernel, **inner, length_scales=_PerColumn(kernel.length_scales))
    return replace(kernel, **inner) if inner else kernel


def typed_as(kernel: Kernel, kind: Any) -> Kernel:
    """Return the kernel with this Numba type, in which one length scale may count as a vector."""
    if numba_type(kernel) == kind:
        return kernel
    as_vectors = _per_column(kernel)
    if numba_type(as_vectors) != kind:
        raise TypeError(
            "the learned kernel's formula is not the one that compiled code expects: "
            "pass a kernel that was built in Python"
        )
    return as_vectors
