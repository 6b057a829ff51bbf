"""Calls from compiled code to a cached function by name, without a copy of its code.

Numba copies a callee into each caller and optimises it again there. Called by name, a solver is
compiled once on a machine, and a user's function that calls it compiles in a second or two.
"""

import functools
import importlib
from collections.abc import Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numba
from llvmlite import binding
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from nbkernels._compile.cache import ContentCache, digest, on_load


def import_late(module: str) -> ModuleType:
    """Import one of our modules, perhaps in the middle of compiling the function that names it."""
    with global_compiler_lock:  # A fork waits for this lock, and so for the import.
        imported = importlib.import_module(module)
    if global_compiler_lock.is_locked():  # Numba looks for new registrations only as it starts.
        cpu_target.target_context.refresh()
    return imported


class Registry(dict[str, Any]):
    """Things that modules enter as "module.name". A cached caller may ask before the import."""

    def __missing__(self, key: str) -> Any:
        import_late(key.rpartition(".")[0])
        if key not in self:
            raise KeyError(key)
        return self[key]


FUNCTIONS = Registry()  # Each with its options.


@functools.cache
def dispatcher_of(name: str) -> Any:
    """The named function's compiled form, made on first use to keep imports quick."""
    function, options = FUNCTIONS[name]
    dispatcher = numba.njit(function, **options)
    dispatcher._cache = ContentCache(function)
    return dispatcher


@dataclass(frozen=True)
class _Import:
    """What a caller needs loaded before its own code is linked."""

    name: str
    argument_types: tuple[Any, ...]

    @property
    def symbol(self) -> str:
        return f"{self.name}.{digest([str(kind) for kind in self.argument_types])}"

    def __call__(self) -> Any:
        return _publish(self)


@functools.cache
def _publish(wanted: _Import) -> Any:
    dispatcher = dispatcher_of(wanted.name)
    dispatcher.compile(wanted.argument_types)
    compiled = dispatcher.overloads[wanted.argument_types]
    binding.add_symbol(
        wanted.symbol, compiled.library.get_pointer_to_function(compiled.fndesc.mangled_name)
    )
    return compiled


def signature_of(name: str, args: Sequence[Any], kws: dict[str, Any]) -> Any:
    """Compile or load the named function for a call, and give the call's signature."""
    parameters, folded = dispatcher_of(name).fold_argument_types(args, kws)
    return _publish(_Import(name, tuple(folded))).signature.replace(pysig=parameters)


def call_by_name(name: str, context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    """Generate a call that `signature_of` has typed."""
    wanted = _Import(name, tuple(signature.args))
    on_load(context, wanted)
    prototype = context.call_conv.get_function_type(signature.return_type, signature.args)
    callee = cgutils.get_or_insert_function(builder.module, prototype, wanted.symbol)
    status, result = context.call_conv.call_function(
        builder, callee, signature.return_type, signature.args, args
    )
    with cgutils.if_unlikely(builder, status.is_error):
        context.call_conv.return_status_propagate(builder, status)
    return result
