"""Compilation that stops at LLVM's IR, for functions that only compiled code calls.

Numba optimises each function together with all that it calls, and makes machine code of it. Through
a solver's dozen layers of small functions that repeats the work a dozen times. These functions
wait instead, and are optimised once, as part of the outermost caller.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numba
from llvmlite import binding
from numba.core import codegen, compiler

from nbkernels._compile.cache import Passenger


class _DeferredLibrary(codegen.JITCodeLibrary):
    _shared_module: Any

    def add_ir_module(self, ir_module: Any) -> None:
        # Raising an exception with arguments checks that the function's environment is set, which
        # Numba does only for finished functions. Nothing here reads it: any address will pass.
        for variable in ir_module.global_values:
            if variable.name.startswith("_ZN08NumbaEnv"):
                variable.linkage = "weak"
                variable.initializer = variable.bitcast(variable.value_type)
        super().add_ir_module(ir_module)

    def finalize(self) -> None:
        for library in self._linking_libraries:
            self._reload_init.update(library._reload_init)
        self._reload_init.add(Passenger())
        for function in self._final_module.functions:  # Several callers may bring a copy.
            if not function.is_declaration and function.linkage == binding.Linkage.external:
                function.linkage = "linkonce_odr"
        self._finalized = True

    def _optimize_functions(self, ll_module: Any) -> None:
        ll_module.data_layout = self._codegen._data_layout

    def _reachable(self, seen: set[Any]) -> Iterator[Any]:
        for library in self._linking_libraries:
            if library not in seen:
                seen.add(library)
                yield library
                if isinstance(library, _DeferredLibrary):
                    yield from library._reachable(seen)

    def _get_module_for_linking(self) -> Any:
        """This function and all that it reaches, each linked once."""
        self._ensure_finalized()
        if self._shared_module is None:
            module = self._final_module.clone()
            others = list(self._reachable(set()))
            for library in others:
                if isinstance(library, _DeferredLibrary):
                    module.link_in(library._final_module, preserve=True)
            for library in others:
                if not isinstance(library, _DeferredLibrary):
                    module.link_in(library._get_module_for_linking(), preserve=True)
            self._shared_module = module
        return self._shared_module


class _DeferringCompiler(compiler.Compiler):
    def __init__(self, typing: Any, target: Any, library: Any, *rest: Any) -> None:
        super().__init__(typing, target, _DeferredLibrary(target.codegen(), "deferred"), *rest)
        self.state.flags.no_compile = True


class DeferredFunction:
    """A function that only compiled code calls, compiled once for each tuple of argument types."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        settings = {**options, "no_cpython_wrapper": True, "pipeline_class": _DeferringCompiler}
        self._compiler = numba.njit(function, **settings)._compiler
        self._results: dict[tuple[Any, ...], Any] = {}

    def compile(self, argument_types: Sequence[Any]) -> Any:
        """Numba's result for these types, defaults included."""
        key = tuple(argument_types)
        if key not in self._results:
            self._results[key] = self._compiler.compile(key, None)
        return self._results[key]

    def signature(self, args: Sequence[Any], kws: dict[str, Any]) -> Any:
        """The signature of a call, with its keywords and defaults put in place."""
        parameters, folded = self._compiler.fold_argument_types(args, kws)
        return self.compile(folded).signature.replace(pysig=parameters)
