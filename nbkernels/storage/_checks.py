"""The checks from which the schema is written. Each looks at one field of a saved object.

Shapes are given by naming their axes: `array("m d")` is a matrix of m rows and d columns. The first
field of an object to use a name fixes that size, and every later field must agree with it. So the
order of a class's fields in the schema matters.
"""

import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

from nbkernels._inputs import is_sparse, require_memory
from nbkernels.kernels.base import Kernel, Precomputed
from nbkernels.storage._container import MAX_AXIS_LENGTH

# What an object's earlier fields have fixed: the named sizes, and a few facts beside them.
Sizes = dict[str, Any]
# A check says whether a field's value is valid. It may add to the sizes.
Check = Callable[[Any, Sizes], bool]
# The checks for one class, by the name of the field, in the order in which they run.
Fields = dict[str, Check]

FLOATS = (np.float32, np.float64)

# A size costs a file only a few bytes, yet a loaded model allocates vectors of that length. There
# must be memory for four of them in float64.
_BYTES_PER_UNIT_OF_SIZE = 32.0


def match_shape(sizes: Sizes, axes: str, shape: tuple[int, ...]) -> bool:
    """Whether a shape has the sizes that `axes` names. A name that is new gets its size here."""
    names = axes.split()
    if len(names) != len(shape):
        return False
    for name, length in zip(names, shape, strict=True):
        if sizes.setdefault(name, length) != length:
            return False
    return True


def is_finite(value: Any) -> bool:
    """Whether a number, or every entry of an array, is finite."""
    return bool(np.isfinite(value).all())


def instance_of(*classes: type) -> Check:
    """Accept an instance of any of these classes."""
    return lambda value, sizes: isinstance(value, classes)


def either(*checks: Check) -> Check:
    """Accept what any of these checks accepts."""
    return lambda value, sizes: any(check(value, sizes) for check in checks)


def size(name: str) -> Check:
    """Accept a positive integer that is the size with this name."""

    def check(value: Any, sizes: Sizes) -> bool:
        if type(value) is not int or not 0 < value <= MAX_AXIS_LENGTH:
            return False
        require_memory(_BYTES_PER_UNIT_OF_SIZE * value, f"A model with a size of {value}", "")
        return match_shape(sizes, name, (value,))

    return check


def array(axes: str, dtypes: tuple[type, ...] = (np.float64,)) -> Check:
    """Accept an array with these axes and one of these types."""

    def check(value: Any, sizes: Sizes) -> bool:
        if not isinstance(value, np.ndarray) or value.dtype not in dtypes:
            return False
        return match_shape(sizes, axes, value.shape)

    return check


def finite(axes: str) -> Check:
    """Accept a float64 array with these axes that is finite and not empty."""
    return lambda value, sizes: array(axes)(value, sizes) and value.size > 0 and is_finite(value)


def indices(axes: str, *, least: int = 0, below: str) -> Check:
    """Accept an int64 array with these axes, from `least` up to the size named `below`."""

    def check(value: Any, sizes: Sizes) -> bool:
        if not array(axes, (np.int64,))(value, sizes):
            return False
        return bool(((value >= least) & (value < sizes[below])).all())

    return check


def any_kernel(value: Any, sizes: Sizes) -> bool:
    """Accept a kernel or `Precomputed`, and record which it is as "precomputed"."""
    sizes["precomputed"] = isinstance(value, Precomputed)
    return isinstance(value, Kernel | Precomputed)


def centers(value: Any, sizes: Sizes) -> bool:
    """Accept an m x d matrix, dense or sparse; or only None, if the kernel is `Precomputed`."""
    if sizes.get("precomputed"):
        return value is None
    if not (is_sparse(value) or array("m d", FLOATS)(value, sizes)):
        return False
    return match_shape(sizes, "m", value.shape[:1]) and size("d")(value.shape[1], sizes)


def _column_names(value: Any, sizes: Sizes) -> bool:
    """Accept None, or a tuple with a name for each of the d columns."""
    if value is None:
        return True
    if not isinstance(value, tuple) or not all(isinstance(name, str) for name in value):
        return False
    return match_shape(sizes, "d", (len(value),))


BOOLEAN = instance_of(bool, np.bool_)
INTEGER = instance_of(numbers.Integral)
REAL = instance_of(numbers.Real)
STRING = instance_of(str)

# The fields that a model inherits from `Fitted`, and from `FittedToTargets`.
FITTED: Fields = {"column_names": _column_names}
FITTED_TO_TARGETS: Fields = {**FITTED, "float32_targets": BOOLEAN}
