"""Copies of a user's functions that see other things under the same names."""

import builtins
import dis
import functools
import types
from collections.abc import Callable, Iterator
from typing import Any


def names_used(code: types.CodeType) -> Iterator[str]:
    """Every global and attribute name in the code, nested functions included."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from names_used(constant)


@functools.lru_cache(maxsize=1024)
def catches_exceptions(code: types.CodeType) -> bool:
    """Whether the code, or a function nested in it, has a `try` statement."""
    opcodes = [instruction.opname for instruction in dis.get_instructions(code)]
    nested = (constant for constant in code.co_consts if isinstance(constant, types.CodeType))
    handlers = opcodes.count("PUSH_EXC_INFO") - opcodes.count("WITH_EXCEPT_START")
    return handlers > 0 or any(map(catches_exceptions, nested))


def python_function(value: Any) -> types.FunctionType | None:
    """The Python function that `value` is, or that it compiles; None for anything else."""
    inner = getattr(value, "py_func", value) if callable(value) else None
    return inner if isinstance(inner, types.FunctionType) else None


def is_ours(value: Any) -> bool:
    """Whether this function or class belongs to the package."""
    return str(getattr(value, "__module__", "")).startswith("nbkernels.")


def rebind(function: types.FunctionType, replace: Callable[[Any], Any]) -> types.FunctionType:
    """A copy of `function` whose globals, built-ins and closure have passed through `replace`."""
    scope = {"__name__": function.__module__}
    for name in names_used(function.__code__):
        if name in function.__globals__:
            scope[name] = replace(function.__globals__[name])
        elif hasattr(builtins, name):
            scope[name] = replace(getattr(builtins, name))
    cells = tuple(types.CellType(replace(c.cell_contents)) for c in function.__closure__ or ())
    copy = types.FunctionType(function.__code__, scope, None, function.__defaults__, cells)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy
