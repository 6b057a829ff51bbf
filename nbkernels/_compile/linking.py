"""Calls from compiled code to a cached function by name, without a copy of its code.

Numba copies a callee into each caller and optimises it again there. Called by name, a solver is
compiled once on a machine, and a user's function that calls it compiles in a second or two.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from llvmlite import binding
from numba.core import cgutils

from nbkernels._compile.cache import Passenger, digest

DISPATCHERS: dict[str, Any] = {}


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
    dispatcher = DISPATCHERS[wanted.name]
    dispatcher.compile(wanted.argument_types)
    compiled = dispatcher.overloads[wanted.argument_types]
    binding.add_symbol(
        wanted.symbol, compiled.library.get_pointer_to_function(compiled.fndesc.mangled_name)
    )
    return compiled


def signature_of(name: str, args: Sequence[Any], kws: dict[str, Any]) -> Any:
    """Compile or load the named function for a call, and give the call's signature."""
    parameters, folded = DISPATCHERS[name].fold_argument_types(args, kws)
    return _publish(_Import(name, tuple(folded))).signature.replace(pysig=parameters)


def call_by_name(name: str, context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    """Generate a call that `signature_of` has typed."""
    wanted = _Import(name, tuple(signature.args))
    wanted()
    context.active_code_library._reload_init.add(Passenger(wanted))
    prototype = context.call_conv.get_function_type(signature.return_type, signature.args)
    callee = cgutils.get_or_insert_function(builder.module, prototype, wanted.symbol)
    status, result = context.call_conv.call_function(
        builder, callee, signature.return_type, signature.args, args
    )
    with cgutils.if_unlikely(builder, status.is_error):
        context.call_conv.return_status_propagate(builder, status)
    return result
