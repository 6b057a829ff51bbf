"""The package's compiler policy: the only decorators that the rest of it compiles with."""

import functools
import types as python_types
from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import types
from numba.core.imputils import lower_builtin
from numba.core.typing import templates

from nbkernels._compile import linking
from nbkernels._compile.deferred import DeferredFunction
from nbkernels._compile.fallbacks import FALLBACKS, call_or_fall_back

Function = TypeVar("Function", bound=Callable[..., Any])

# `fastmath` would delete the checks for NaN and infinity. It and `forceinline` are spelled out
# because a function otherwise inherits them from whichever caller compiles it first.
_OPTIONS = {
    "error_model": "numpy",
    "fastmath": False,
    "forceinline": False,
    "no_cfunc_wrapper": True,
}
_INLINED: set[Callable[..., Any]] = set()

# For a function that Python calls: what takes its compiled form and its arguments in its place.
# The GPU's support fills this in, for the steps that may meet an array on the device.
STAND_INS: dict[Callable[..., Any], Callable[..., Any]] = {}


def _call(function: Callable[..., Any], usual: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    return STAND_INS[function](usual, *args) if function in STAND_INS else usual(*args)


def shared(function: Function) -> Function:
    """As `jitable`, but compiled callers share one copy, which is cached on disk.

    Its arguments must not include a kernel or a model, whose types may be a user's.
    """
    return _linked_by_name(function, function, {})


def jit(function: Function, **options: Any) -> Function:
    """Compile `function` on first use, for both worlds, cached on disk and without the GIL."""

    @functools.wraps(function)
    def call_compiled(*args: Any) -> Any:
        return _call(function, linking.dispatcher_of(name), args)

    name = _name(function)
    return _linked_by_name(cast(Function, call_compiled), function, options)


def _name(function: Callable[..., Any]) -> str:
    return f"{function.__module__}.{function.__name__}"


def _linked_by_name(handle: Function, function: Function, options: dict[str, Any]) -> Function:
    name = _name(function)
    linking.FUNCTIONS[name] = function, {**_OPTIONS, "nogil": True, **options}
    template = _template(handle, lambda args, kws: linking.signature_of(name, args, kws))
    templates.infer_global(handle, types.Function(template))
    lower_builtin(handle, types.VarArg(types.Any))(functools.partial(linking.call_by_name, name))
    return handle


def _template(key: Any, resolve: Callable[[Any, Any], Any]) -> Any:
    members = {"key": key, "generic": staticmethod(resolve), "__module__": __name__}
    return type("CallTemplate", (templates.AbstractTemplate,), members)


def jit_sums(function: Function) -> Function:
    """As `jit`, and sums may be reordered so that they vectorise."""
    return jit(function, fastmath={"reassoc", "contract"})


def jit_extremes(function: Function) -> Function:
    """As `jit`, and maxima vectorise. What a NaN does to them is undefined."""
    return jit(function, fastmath={"nnan", "nsz", "reassoc"})


def _without_keyword_only(function: Any) -> Any:
    """The same function with no keyword-only parameters, which Numba cannot bind."""
    code = function.__code__
    if not code.co_kwonlyargcount:
        return function
    count = code.co_argcount + code.co_kwonlyargcount
    given = function.__kwdefaults__ or {}
    names = code.co_varnames[code.co_argcount : count]
    return python_types.FunctionType(
        code.replace(co_argcount=count, co_kwonlyargcount=0),
        function.__globals__,
        function.__name__,
        (*(function.__defaults__ or ()), *(given[name] for name in names if name in given)),
        function.__closure__,
    )


@functools.cache
def inner(function: Callable[..., Any]) -> DeferredFunction:
    """`function` compiled for compiled callers only."""
    options = {**_OPTIONS, "forceinline": function in _INLINED}
    return DeferredFunction(_without_keyword_only(function), options)


def inlined(function: Function) -> Function:
    """Mark a method or a `jitable` function that an inner loop calls, to be copied into it."""
    _INLINED.add(function)
    return function


def call_template(key: Any, chooser: Callable[..., Any], receiver: Any = None) -> Any:
    """How Numba types a call to the function that `chooser` picks; a method, if it has a receiver.

    Numba's `overload` would compile that function again for each set of flags among its callers.
    """

    def resolve(args: Any, kws: Any) -> Any:
        args = tuple(args) if receiver is None else (receiver, *args)
        if (body := chooser(*args, **kws)) is None:
            return None
        signature = inner(body).signature(args, kws)
        return signature if receiver is None else signature.as_method()

    return _template(key, resolve)


def lower_calls(key: Any, chooser: Callable[..., Any]) -> None:
    """Generate the calls that `call_template` has typed."""

    @lower_builtin(key, types.VarArg(types.Any))
    def call(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        body = chooser(*signature.args)
        if body in FALLBACKS:
            return call_or_fall_back(context, builder, body, inner, signature.args, args)
        compiled = inner(body).compile(signature.args)
        context.add_linking_libs([compiled.library])
        return context.call_internal(builder, compiled.fndesc, compiled.signature, args)


def compiled_as(function: Callable[..., Any]) -> Callable[[Function], Function]:
    """Decorate a chooser: given the Numba types of a call to `function`, it returns the code."""

    def register(chooser: Function) -> Function:
        choose = functools.cache(chooser)
        templates.infer_global(function, types.Function(call_template(function, choose)))
        lower_calls(function, choose)
        return chooser

    return register


def jitable(function: Function) -> Function:
    """Leave `function` as plain Python, and compile it into any compiled caller.

    Outer loops are written this way: run by Python they answer Ctrl-C and need no compilation.
    """
    compiled_as(function)(lambda *args, **kwargs: function)
    return function


def replaceable(function: Function) -> Function:
    """As `jitable`, and like a `jit` function it may be given one of the `STAND_INS`."""

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        return _call(function, function, args)

    compiled_as(call)(lambda *args: function)
    return cast(Function, call)


def by_type(chooser: Callable[..., Callable[..., Any]]) -> Callable[..., Any]:
    """A function whose body `chooser` picks from the kinds of its arguments.

    The chooser sees values when Python calls, and Numba types when compiled code does.
    """

    @functools.wraps(chooser)
    def choose_and_call(*args: Any) -> Any:
        return chooser(*args)(*args)

    compiled_as(choose_and_call)(chooser)
    return choose_and_call
