"""Compilation that stops at LLVM's IR, for functions that only compiled code calls.

Numba optimises each function together with all that it calls, and makes machine code of it. Through
a solver's dozen layers of small functions that repeats the work a dozen times. These functions
wait instead, and are optimised once, as part of the outermost caller. Without this, the first
compilation of a solver inside `@njit` takes 18 to 24% longer.

The functions that are linked by name do become machine code, by `lean_dispatcher`. It leaves out
work that gains them nothing.

No option of Numba's skips those steps, so this file overrides the private parts of its code library
that take them.
"""

import contextlib
import gc
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numba
from llvmlite import binding
from numba.core import codegen, compiler
from numba.core.compiler_lock import global_compiler_lock

from nbkernels._compile.cache import on_load
from nbkernels._compile.internals.cache_entries import ENVIRONMENT_PREFIX

_WRAPPER_PREFIX = "_ZN7cpython"  # How Numba names the wrapper that unboxes a function's arguments.
_OBJECTS_BETWEEN_COLLECTIONS = 100_000  # They add about 10 MB to the peak memory.


class _DeferredLibrary(codegen.JITCodeLibrary):
    """The IR of one function, which is neither optimised nor linked until a caller needs it."""

    def add_ir_module(self, ir_module: Any) -> None:
        # Raising an exception with arguments checks that the function's environment is set, which
        # Numba does only for finished functions. Nothing here reads it: any address will pass.
        for variable in ir_module.global_values:
            if variable.name.startswith(ENVIRONMENT_PREFIX):
                variable.linkage = "weak"
                variable.initializer = variable.bitcast(variable.value_type)
        on_load(ir_module)
        super().add_ir_module(ir_module)

    def _optimize_functions(self, ll_module: Any) -> None:
        """Numba's hook for the passes on each function. Only the data layout is set here."""
        ll_module.data_layout = str(self.codegen.target_data)

    def finalize(self) -> None:
        """Close the library as Numba does, without linking, optimising or making machine code."""
        # From Numba 0.63, a library lists what its callers must do on loading, such as start a
        # pool.
        hooks = [getattr(library, "_reload_init", ()) for library in self._linking_libraries]
        self._reload_init = set().union(*hooks)
        for function in self._final_module.functions:  # Several callers may bring a copy.
            if not function.is_declaration and function.linkage == binding.Linkage.external:
                function.linkage = "linkonce_odr"
        self._finalized = True

    def _get_module_for_linking(self) -> Any:
        """Numba's hook by which a caller takes the code of a finalised library."""
        return self._module_with_callees

    @cached_property
    def _module_with_callees(self) -> Any:
        """This function and all that it reaches, each linked once."""
        module = self._final_module.clone()
        callees = list(self._callees(seen=set()))
        for library in callees:
            if isinstance(library, _DeferredLibrary):
                module.link_in(library._final_module, preserve=True)
        for library in callees:
            if not isinstance(library, _DeferredLibrary):
                module.link_in(library._get_module_for_linking(), preserve=True)
        return module

    def _callees(self, seen: set[Any]) -> Iterator[Any]:
        """The libraries that this one reaches. An ordinary one holds its own callees already."""
        for library in self._linking_libraries:
            if library not in seen:
                seen.add(library)
                yield library
                if isinstance(library, _DeferredLibrary):
                    yield from library._callees(seen)


class _DeferringCompiler(compiler.Compiler):
    """Numba's usual pipeline, which lowers into a `_DeferredLibrary` and stops there."""

    def __init__(self, typing: Any, target: Any, library: Any, *rest: Any) -> None:
        super().__init__(typing, target, _DeferredLibrary(target.codegen(), "deferred"), *rest)
        self.state.flags.no_compile = True


class _LeanLibrary(codegen.JITCodeLibrary):
    """A library that does not optimise the wrapper by which Python calls its function."""

    def add_ir_module(self, ir_module: Any) -> None:
        for function in ir_module.functions:
            if function.name.startswith(_WRAPPER_PREFIX):
                function.attributes.add("noinline")
                function.attributes.add("optnone")
        super().add_ir_module(ir_module)

    def _optimize_functions(self, ll_module: Any) -> None:
        """The passes on the whole module, which follow, include those on each function."""
        ll_module.data_layout = str(self.codegen.target_data)


class _BriefLibrary(_LeanLibrary):
    """A library whose loops are neither unrolled nor vectorised."""

    def _optimize_final_module(self) -> None:
        options = binding.create_pipeline_tuning_options(speed_level=1)
        options.loop_unrolling = False
        options.loop_interleaving = False
        options.loop_vectorization = False
        builder = binding.create_pass_builder(self.codegen._tm, options)
        passes = builder.getModulePassManager()
        passes.add_refprune_pass()
        passes.run(self._final_module, builder)


class _LeanCompiler(compiler.Compiler):
    """Numba's usual pipeline, which lowers into a `_LeanLibrary`."""

    library_class = _LeanLibrary

    def __init__(self, typing: Any, target: Any, library: Any, *rest: Any) -> None:
        lean = self.library_class(target.codegen(), "lean")
        lean.enable_object_caching()
        super().__init__(typing, target, lean, *rest)


class _BriefCompiler(_LeanCompiler):
    """The same for a function with `hot=False`, whose time is spent in what it calls."""

    library_class = _BriefLibrary


_depth = 0  # How many of our functions are being compiled, one within another.


def is_compiling_ours() -> bool:
    """Whether the function being compiled is one of ours, and not a user's."""
    return _depth > 0


@contextlib.contextmanager
def compiling_ours() -> Iterator[None]:
    """Surround the compilation of one of our functions.

    Python collects cycles rarely meanwhile. Numba makes millions of objects, and looking through
    them takes a twentieth of its time.
    """
    global _depth
    with global_compiler_lock:  # So that two threads cannot restore each other's setting.
        thresholds = gc.get_threshold()
        if thresholds[0] > 0:  # At 0, the user has turned collections off.
            gc.set_threshold(max(thresholds[0], _OBJECTS_BETWEEN_COLLECTIONS))
        _depth += 1
        try:
            yield
        finally:
            _depth -= 1
            gc.set_threshold(*thresholds)


def lean_dispatcher(function: Callable[..., Any], hot: bool = True, **options: Any) -> Any:
    """`numba.njit` for a function that is linked by name. `hot` is as for `jitable`."""
    pipeline = _LeanCompiler if hot else _BriefCompiler
    dispatcher: Any = numba.njit(function, pipeline_class=pipeline, **options)
    dispatcher.compile = compiling_ours()(dispatcher.compile)
    return dispatcher


class DeferredFunction:
    """A function that only compiled code calls, compiled once for each tuple of argument types."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        dispatcher = numba.njit(
            function, **options, no_cpython_wrapper=True, pipeline_class=_DeferringCompiler
        )
        # The dispatcher's own `compile` registers an entry point for Python, and there is none.
        self._function_compiler = dispatcher._compiler
        self._results: dict[tuple[Any, ...], Any] = {}

    def compile(self, argument_types: Sequence[Any]) -> Any:
        """Numba's result of compiling for these types, which include those of the defaults."""
        key = tuple(argument_types)
        if key not in self._results:
            with compiling_ours():
                self._results[key] = self._function_compiler.compile(key, return_type=None)
        return self._results[key]

    def signature(self, args: Sequence[Any], kws: dict[str, Any]) -> Any:
        """The signature of a call, with its keywords and defaults put in place."""
        parameters, argument_types = self._function_compiler.fold_argument_types(args, kws)
        return self.compile(argument_types).signature.replace(pysig=parameters)
