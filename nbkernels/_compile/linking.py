"""Finding things by name on first use: a package's exports, and cached functions' machine code.

Numba copies a callee into each caller and optimises it again there. Called by name, a solver is
compiled once on a machine, and a user's function that calls it compiles in a second or two.
"""

import dis
import functools
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from llvmlite import binding
from numba.core import cgutils

from nbkernels._compile.cache import ContentCache, digest, on_load
from nbkernels._compile.faults import pass_on_error
from nbkernels._compile.internals import compiled_for, import_late, returned_value
from nbkernels._compile.internals.cache_entries import set_cache
from nbkernels._compile.internals.deferred import lean_dispatcher


@functools.cache
def declared_exports(package: str) -> dict[str, str]:
    """Each name that a package imports from "nbkernels.*", and the module that it comes from.

    This reads the package's bytecode, since a bundled application may have no source files.
    """
    loader: Any = sys.modules[package].__spec__.loader  # type: ignore[union-attr]
    exports = {}
    module = ""
    for instruction in dis.get_instructions(loader.get_code(package)):
        if instruction.opname == "IMPORT_NAME":
            module = instruction.argval
        elif instruction.opname == "IMPORT_FROM" and module.startswith("nbkernels."):
            exports[instruction.argval] = module
    return exports


def lazy_exports(
    package: str, load: Callable[[str], ModuleType] = import_late
) -> Callable[[str], object]:
    """A `__getattr__` for a package, which imports each of its names on first use.

    The names are those that it imports under `if TYPE_CHECKING`, so the linter sees them all. A
    solver that writes `pairwise.as_gram(...)` then loads that module only once it is called.

    A package whose names are wanted while other modules load must pass `importlib.import_module`
    as `load`. Waiting for the compiler's lock in the middle of an import could deadlock.
    """

    def import_name(name: str) -> object:
        exports = declared_exports(package)
        if name not in exports:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        value = getattr(load(exports[name]), name)
        setattr(sys.modules[package], name, value)
        return value

    return import_name


class Registry(dict[str, Any]):
    """A dictionary that modules fill as they are imported, under keys of the form "module.name".

    A cached caller may ask for a key before anything has imported its module, so that is done here.
    """

    def __missing__(self, key: str) -> Any:
        module, _, _ = key.rpartition(".")
        import_late(module)
        if key not in self:
            raise KeyError(key)
        return self[key]


FUNCTIONS = Registry()  # The functions that are called by name, each with Numba's options for it.


@functools.cache
def _cache_of(name: str) -> ContentCache:
    function, _ = FUNCTIONS[name]
    return ContentCache(function)


@functools.cache
def dispatcher_of(name: str) -> Any:
    """The named function's compiled form, made on first use to keep imports quick."""
    from nbkernels._compile.quick import with_stand_ins

    function, options = FUNCTIONS[name]
    dispatcher = lean_dispatcher(with_stand_ins(function), **options)
    set_cache(dispatcher, _cache_of(name))
    return dispatcher


@dataclass(frozen=True)
class _Callee:
    """A named function for given argument types. It must be loaded before a caller is linked."""

    name: str
    argument_types: tuple[Any, ...]

    @property
    def symbol(self) -> str:
        return f"{self.name}.{digest([str(kind) for kind in self.argument_types])}"

    def __call__(self) -> Any:
        """Load it. This is the action of its callers' cache stamp."""
        return _load(self)


@functools.cache
def _load(callee: _Callee) -> Any:
    """Compile or load a callee, and give LLVM its symbol. Return Numba's result of compiling."""
    compiled = compiled_for(dispatcher_of(callee.name), callee.argument_types)
    address = compiled.library.get_pointer_to_function(compiled.fndesc.mangled_name)
    binding.add_symbol(callee.symbol, address)
    return compiled


def load(name: str, argument_types: tuple[Any, ...]) -> tuple[int, Any]:
    """Compile or load the named function. Return its address, and the type of its result."""
    callee = _Callee(name, argument_types)
    compiled = _load(callee)
    return binding.address_of_symbol(callee.symbol), compiled.signature.return_type


def is_on_disk(name: str, argument_types: tuple[Any, ...]) -> bool:
    """Whether the cache has the named function for these types, so that it would load at once."""
    cache = _cache_of(name)
    return cache.cache_path is not None and cache.path(argument_types).exists()


def signature_of(name: str, args: Sequence[Any], kws: dict[str, Any]) -> Any:
    """Compile or load the named function for a call, and return the call's signature."""
    parameters, argument_types = dispatcher_of(name).fold_argument_types(args, kws)
    compiled = _load(_Callee(name, tuple(argument_types)))
    return compiled.signature.replace(pysig=parameters)


def call_by_name(name: str, context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    """Generate a call that `signature_of` has typed, and pass on any exception from it."""
    callee = _Callee(name, tuple(signature.args))
    on_load(builder.module, callee)
    convention = context.call_conv
    prototype = convention.get_function_type(signature.return_type, signature.args)
    function = cgutils.get_or_insert_function(builder.module, prototype, callee.symbol)
    status, result = convention.call_function(
        builder, function, signature.return_type, signature.args, args
    )
    pass_on_error(context, builder, status)
    return returned_value(context, builder, signature, status, result)
