"""The rules that make a kernel from another and have no operator."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._compile.formula.rebinding import is_ours, python_function
from nbkernels._compile.formula.symbols import Symbol
from nbkernels._inputs.parameters import positive
from nbkernels.kernels.base import Kernel, as_kernel
from nbkernels.kernels.isotropic import Radial
from nbkernels.kernels.points import Point, as_point


def _as_function(value: Any, name: str) -> Any:
    if python_function(value) is None and not isinstance(value, np.ufunc):
        raise TypeError(
            f"{name} must be a Python or @njit function or a NumPy ufunc, not {value!r}"
        )
    return value


def _as_scales(values: Any, name: str) -> tuple[float, ...]:
    scales = np.atleast_1d(values)
    if scales.ndim != 1 or scales.size == 0:
        raise ValueError(f"{name} must be one number, or one for each column")
    return tuple(positive(scale, name) for scale in scales.tolist())


def _as_columns(values: Any, name: str) -> tuple[int, ...]:
    columns = np.atleast_1d(values)
    if columns.dtype == bool and columns.ndim == 1:
        columns = np.flatnonzero(columns)
    if columns.ndim != 1 or columns.size == 0 or columns.dtype.kind not in "iu":
        raise ValueError(f"{name} must be one or more column numbers, or a mask, not {values!r}")
    return tuple(columns.tolist())


@dataclass(frozen=True)
class Exp(Kernel):
    """Definition: k(x, y) = exp(kernel(x, y))."""

    kernel: Kernel

    def __post_init__(self) -> None:
        self._check(as_kernel, "kernel")

    def value(self, x: Point, y: Point) -> Any:
        return np.exp(self.kernel.value(x, y))

    def _squared_gap(self, t: Any) -> Any:
        peak = np.exp(self._log_value(0.0))
        return 2 * peak * np.abs(np.expm1(-self.kernel._squared_gap(t) / 2))

    def _log_value(self, t: Any) -> Any:
        return np.exp(self.kernel._log_value(t))


@dataclass(frozen=True)
class Weighted(Kernel):
    """Definition: k(x, y) = f(x) kernel(x, y) f(y), where `f` takes a point to a number."""

    kernel: Kernel
    f: Callable[[Point], Any]

    def __post_init__(self) -> None:
        self._check(as_kernel, "kernel")
        self._check(_as_function, "f")

    def value(self, x: Point, y: Point) -> Any:
        x, y = as_point(x), as_point(y)
        return self.f(x) * self.f(y) * self.kernel.value(x, y)


class _OnChangedPoints(Kernel):
    """A rule that changes the points alone, and so keeps how its kernel follows their distance."""

    kernel: Kernel

    def _squared_gap(self, t: Any) -> Any:
        return self.kernel._squared_gap(t)

    def _log_value(self, t: Any) -> Any:
        return self.kernel._log_value(t)


@dataclass(frozen=True)
class Warped(_OnChangedPoints):
    """Definition: k(x, y) = kernel(phi(x), phi(y)), where `phi` takes a point to a vector."""

    kernel: Kernel
    phi: Callable[[Point], Any]

    def __post_init__(self) -> None:
        self._check(as_kernel, "kernel")
        self._check(_as_function, "phi")

    def value(self, x: Point, y: Point) -> Any:
        return self.kernel.value(self._image(x), self._image(y))

    def _image(self, x: Point) -> Point:
        image = self.phi(as_point(x))
        return image.as_vector() if isinstance(image, Symbol) else as_point(np.atleast_1d(image))


@dataclass(frozen=True)
class LengthScaled(_OnChangedPoints):
    """Definition: k(x, y) = kernel(x / length_scales, y / length_scales), column by column."""

    kernel: Kernel
    length_scales: Sequence[float]

    def __post_init__(self) -> None:
        self._check(as_kernel, "kernel")
        self._check(_as_scales, "length_scales")

    def value(self, x: Point, y: Point) -> Any:
        scales = np.array(self.length_scales)
        x, y = as_point(x), as_point(y)
        is_radial = isinstance(self.kernel, Radial) and is_ours(type(self.kernel))
        # Dividing first would round away digits of an offset. Tracing sees to that by itself.
        if not isinstance(x, Symbol) and is_radial and x.shape == y.shape:
            x, y = x - y, np.zeros(y.shape)
        return self.kernel.value(x / scales, y / scales)


@dataclass(frozen=True)
class OnColumns(_OnChangedPoints):
    """Definition: k(x, y) = kernel(x[columns], y[columns])."""

    kernel: Kernel
    columns: Sequence[int]

    def __post_init__(self) -> None:
        self._check(as_kernel, "kernel")
        self._check(_as_columns, "columns")

    def value(self, x: Point, y: Point) -> Any:
        columns = np.array(self.columns)
        return self.kernel.value(as_point(x)[columns], as_point(y)[columns])
