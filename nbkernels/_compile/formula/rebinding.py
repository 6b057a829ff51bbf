"""Inspect a user's functions, and copy them so that their global names mean something else.

`tracing` gives such a copy functions that accept symbols, and `foreign` gives it compiled helpers.
The user's own function and module are never changed.
"""

import builtins
import dis
import functools
import types
from collections.abc import Callable, Iterator
from typing import Any

# A user's kernel is traced at every use, and disassembly is slow, so this many answers are kept.
_REMEMBERED_FUNCTIONS = 1024


def _nested_code(code: types.CodeType) -> list[types.CodeType]:
    """The code of the functions that are defined directly within this one."""
    return [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]


def names_used(code: types.CodeType) -> Iterator[str]:
    """Yield every global and attribute name in the code, nested functions included."""
    yield from code.co_names
    for nested in _nested_code(code):
        yield from names_used(nested)


@functools.lru_cache(maxsize=_REMEMBERED_FUNCTIONS)
def catches_exceptions(code: types.CodeType) -> bool:
    """Whether the code, or a function nested in it, has a `try` statement."""
    opcodes = [instruction.opname for instruction in dis.get_instructions(code)]
    handlers = opcodes.count("PUSH_EXC_INFO")
    with_statements = opcodes.count("WITH_EXCEPT_START")  # Each of these has a handler too.
    return handlers > with_statements or any(map(catches_exceptions, _nested_code(code)))


def python_function(value: Any) -> types.FunctionType | None:
    """Return the Python function that `value` is, or that Numba compiles it from, or else None."""
    if not callable(value):
        return None
    function = getattr(value, "py_func", value)
    return function if isinstance(function, types.FunctionType) else None


def rebind(function: types.FunctionType, replace: Callable[[Any], Any]) -> types.FunctionType:
    """Copy `function`, with `replace(value)` for each global, built-in and closure value in it."""
    scope = {"__name__": function.__module__}
    for name in names_used(function.__code__):
        if name in function.__globals__:
            scope[name] = replace(function.__globals__[name])
        elif hasattr(builtins, name):
            scope[name] = replace(getattr(builtins, name))
    cells = function.__closure__ or ()
    closure = tuple(types.CellType(replace(cell.cell_contents)) for cell in cells)
    copy = types.FunctionType(
        function.__code__, scope, argdefs=function.__defaults__, closure=closure
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy
