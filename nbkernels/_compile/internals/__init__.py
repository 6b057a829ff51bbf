"""All of our uses of Numba's private API, each with the reason why no public one serves.

The small ones are here. `cache_entries` knows Numba's cache, and `deferred` its code libraries.
"""

import importlib
import os
from collections.abc import Callable
from types import ModuleType
from typing import Any

from llvmlite import binding
from numba import config, types
from numba.core import codegen, imputils
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.typing import templates
from numba.extending import infer_getattr, models, register_model

_FUNCTION_TYPES: dict[Any, Any] = {}

# Numba's contexts for the CPU. It hands them only to an intrinsic, and to a lowering function.
typing_context = cpu_target.typing_context
target_context = cpu_target.target_context

# Registers how a global value enters compiled code. `numba.extending` exports every other
# `lower_*` decorator, but not this one.
lower_constant = imputils.lower_constant

# A function that may return None says so in its status. This makes an optional value of the two.
returned_value = imputils.fix_returning_optional

# LLVM's list of the features of the processor that Numba compiles for. That is not always the host:
# NUMBA_CPU_NAME and NUMBA_CPU_FEATURES change it, and Numba masks features that it distrusts.
TARGET_FEATURES: str = (
    codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
)
TARGET_NAME: str = binding.get_host_cpu_name() if config.CPU_NAME is None else config.CPU_NAME

# The C function behind `numba.get_num_threads`, which itself would stop its caller being cached.
allowed_threads = types.ExternalFunction("get_num_threads", types.intp())

# A fork must wait for any compilation, or the child would inherit a lock that nobody releases.
# Numba's events report when this lock is taken, but nothing public takes it.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


def import_late(module: str) -> ModuleType:
    """Import one of our modules, perhaps in the middle of compiling the function that names it."""
    with global_compiler_lock:  # A fork waits for this lock, and so for the import.
        imported = importlib.import_module(module)
    if global_compiler_lock.is_locked():
        # Numba looks for new registrations only as a compilation starts, and has no public way
        # to make it look again.
        target_context.refresh()
    return imported


def compiled_for(dispatcher: Any, argument_types: tuple[Any, ...]) -> Any:
    """Compile or load a function for these types. Return Numba's whole result of that.

    The dispatcher's own `compile` returns only the entry point for Python.
    """
    dispatcher.compile(argument_types)
    return dispatcher.overloads[argument_types]


def define_variable(function_ir: Any, variable: Any, value: Any) -> None:
    """Record the value of a variable that a rewrite adds, so that `infer_constant` can find it."""
    function_ir._definitions[variable.name] = [value]


Resolver = Callable[[Any, Any], Any]  # From a call's `args` and `kws` to its signature, or None.


def _template(key: Any, resolve: Resolver) -> Any:
    """A template that types a call by `resolve`.

    Numba's `overload` would compile a wrapper for each set of flags among the callers, and its
    `type_callable` needs the parameters to be known before the call is seen.
    """
    members = {"key": key, "generic": staticmethod(resolve), "prefer_literal": True}
    return type("CallTemplate", (templates.AbstractTemplate,), {**members, "__module__": __name__})


def without_literals(resolve: Resolver) -> Resolver:
    def resolve_plain(args: Any, kws: Any) -> Any:
        plain_kws = {name: types.unliteral(kind) for name, kind in kws.items()}
        return resolve(tuple(map(types.unliteral, args)), plain_kws)

    return resolve_plain


class _Function(types.Function):
    """A function's type that lets an error pass as it is. Numba's would list candidates."""

    def get_call_type(self, context: Any, args: Any, kws: Any) -> Any:
        return self.templates[0].generic(args, dict(kws))

    def get_impl_key(self, signature: Any) -> Any:
        return self.typing_key


class _Method(types.BoundFunction):
    """A method's type that lets an error pass as it is."""

    def get_call_type(self, context: Any, args: Any, kws: Any) -> Any:
        return self.template.generic(args, dict(kws))


register_model(_Function)(models.OpaqueModel)
register_model(_Method)(lambda manager, kind: manager[kind.this])  # A method's value is its object.


def method_type(key: Any, receiver: Any, resolve: Resolver) -> Any:
    """The Numba type of a method of `receiver`, whose calls `resolve` types."""
    return _Method(_template(key, without_literals(resolve)), receiver)


def type_calls(function: Any, resolve: Resolver, literals: bool = False) -> None:
    """Have Numba type the calls to a function or a class by `resolve`.

    With `literals`, that sees the value of each argument that is a literal integer, bool or string.
    """
    template = _template(function, resolve if literals else without_literals(resolve))
    _FUNCTION_TYPES[function] = _Function(template)
    templates.infer_global(function, _FUNCTION_TYPES[function])


def type_operator(function: Any, resolve: Resolver) -> None:
    """Add `resolve` to the ways in which Numba types an operator, such as `operator.add`."""
    templates.infer_global(function, types.Function(_template(function, resolve)))


def compile_like(function: Any, other: Any) -> None:
    """Make compiled calls to `function` go straight to `other`, which `type_calls` has typed.

    Numba's `overload` would compile a wrapper between the two.
    """
    templates.infer_global(function, _FUNCTION_TYPES[other])


def type_attributes(owner: type, resolve: Callable[[Any, str], Any]) -> None:
    """Have Numba type every attribute of a class of types by `resolve(owner_type, name)`.

    Numba's `overload_attribute` takes one name at a time, and compiles a function for each.
    """
    members = {"key": owner, "generic_resolve": staticmethod(resolve), "__module__": __name__}
    infer_getattr(type("Attributes", (templates.AttributeTemplate,), members))
