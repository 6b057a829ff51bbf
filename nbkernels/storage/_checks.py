"""Checks of one field of a saved object."""

import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

from nbkernels._inputs.memory import require_memory
from nbkernels._inputs.rows import is_sparse
from nbkernels.kernels.base import Kernel, Precomputed
from nbkernels.storage._container import MOST_LENGTH

# A check sees a field's value, and the sizes named so far in its object. It may name more.
Sizes = dict[str, Any]
Check = Callable[[Any, Sizes], bool]


def one_of(*kinds: type) -> Check:
    return lambda value, sizes: isinstance(value, kinds)


def either(*checks: Check) -> Check:
    return lambda value, sizes: any(check(value, sizes) for check in checks)


def agrees(sizes: Sizes, names: str, found: tuple[Any, ...]) -> bool:
    pairs = zip(names.split(), found, strict=False)
    return len(names.split()) == len(found) and all(sizes.setdefault(k, n) == n for k, n in pairs)


def size(name: str) -> Check:
    def check(value: Any, sizes: Sizes) -> bool:
        if type(value) is not int or not 0 < value <= MOST_LENGTH:
            return False
        require_memory(32.0 * value, f"A model with a size of {value}", "")
        return agrees(sizes, name, (value,))

    return check


def array(axes: str, dtypes: tuple[type, ...] = (np.float64,)) -> Check:
    return lambda value, sizes: (
        isinstance(value, np.ndarray) and value.dtype in dtypes and agrees(sizes, axes, value.shape)
    )


def any_kernel(value: Any, sizes: Sizes) -> bool:
    sizes["precomputed"] = isinstance(value, Precomputed)
    return isinstance(value, Kernel | Precomputed)


def centers(value: Any, sizes: Sizes) -> bool:
    if sizes.get("precomputed"):
        return value is None
    matrix = is_sparse(value) or array("m d", FLOATS)(value, sizes)
    return matrix and agrees(sizes, "m", value.shape[:1]) and size("d")(value.shape[1], sizes)


def indices(axes: str, least: int, bound: str) -> Check:
    """Whole numbers from `least` to below the size named `bound`."""
    return lambda value, sizes: (
        array(axes, (np.int64,))(value, sizes)
        and bool(((value >= least) & (value < sizes[bound])).all())
    )


def finite(axes: str) -> Check:
    """Finite float64 numbers, and at least one."""
    return lambda value, sizes: (
        array(axes)(value, sizes) and value.size > 0 and bool(np.isfinite(value).all())
    )


FLOATS = np.float32, np.float64
FLAG, WHOLE, REAL, TEXT = (
    one_of(bool, np.bool_),
    one_of(numbers.Integral),
    one_of(numbers.Real),
    one_of(str),
)
