"""A kernel's parameters: the real numbers among its fields, and among those of its inner kernels.

A parameter's *path* is the fields that lead to it. Its *name* joins them with dots, and leaves out
each field called `kernel`, so that wrapping a kernel renames nothing. In `2 * RBF() + Matern()`,
the names are "left.factor", "left.gamma" and "right.length_scale".
"""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from nbkernels._compile import InputError, is_ours
from nbkernels._inputs import Doubles
from nbkernels.kernels.base import Kernel

Path = tuple[str, ...]


class KernelParameter(NamedTuple):
    """One field, which holds a number or a vector."""

    path: Path
    owner: Kernel  # The kernel whose own field it is.
    values: Doubles  # A vector in either case.

    @property
    def name(self) -> str:
        return ".".join(field for field in self.path if field != "kernel")


def _fields(kernel: Any) -> list[str]:
    declared = dataclasses.fields(kernel) if dataclasses.is_dataclass(kernel) else ()
    return [field.name for field in declared if field.init]


def _is_real(value: Any) -> bool:
    """Whether this is a float, or a vector of them. Whole numbers count, pick or index things."""
    if isinstance(value, tuple | list):
        return len(value) > 0 and all(isinstance(item, float) for item in value)
    if isinstance(value, np.ndarray):
        return value.ndim == 1 and value.dtype.kind == "f"
    return isinstance(value, float)


def parameters_of(kernel: Kernel, path: Path = ()) -> Iterator[KernelParameter]:
    """Yield the parameters of a kernel, which lies at this path."""
    for name in _fields(kernel):
        value = kernel._coerced(name)
        if isinstance(value, Kernel):
            yield from parameters_of(value, (*path, name))
        elif _is_real(value) and name not in kernel._literal_fields:
            yield KernelParameter((*path, name), kernel, np.array(value, np.float64, ndmin=1))


def with_parameters(kernel: Any, values: Mapping[Path, Any], path: Path = ()) -> Kernel:
    """Return a copy of the kernel in which the parameters at these paths have these values."""
    changes: dict[str, Any] = {}
    for name in _fields(kernel):
        old = kernel._coerced(name)
        if isinstance(old, Kernel):
            changes[name] = with_parameters(old, values, (*path, name))
        elif (*path, name) in values:
            new = np.array(values[*path, name], np.float64, ndmin=1)
            if isinstance(old, float):
                changes[name] = new.item()
            else:
                changes[name] = new if isinstance(old, np.ndarray) else type(old)(new.tolist())
    return dataclasses.replace(kernel, **changes) if changes else kernel


def _called(parameters: list[KernelParameter], name: str) -> list[KernelParameter]:
    """Return the parameter of that name; or else all that end so, or are that "Class.field"."""
    exact = [parameter for parameter in parameters if parameter.name == name]
    return exact or [
        parameter
        for parameter in parameters
        if parameter.name.endswith(f".{name}")
        or name == f"{type(parameter.owner).__name__}.{parameter.path[-1]}"
    ]


def free_parameters(kernel: Kernel, fixed: Iterable[str]) -> list[KernelParameter]:
    """Return the parameters that are not named in `fixed`. A built-in kernel's zeros stay too."""
    parameters = list(parameters_of(kernel))
    held = set()
    for name in fixed:
        fields = str(name).replace("__", ".").split(".")
        found = _called(parameters, ".".join(field for field in fields if field != "kernel"))
        if not found:
            names = ", ".join(dict.fromkeys(parameter.name for parameter in parameters))
            raise InputError(f"fixed names {name!r}, and the kernel's parameters are: {names}")
        held |= {parameter.path for parameter in found}
    return [
        parameter
        for parameter in parameters
        if parameter.path not in held
        and (parameter.values.any() or not is_ours(type(parameter.owner)))
    ]
