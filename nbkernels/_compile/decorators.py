"""The decorators that the rest of the package compiles with.

| Decorator  | Called from Python           | Called from compiled code                |
|------------|------------------------------|------------------------------------------|
| `njit`     | Machine code                 | The same machine code, linked by name    |
| `jitable`  | Plain Python                 | Compiled into the caller                 |
| `by_type`  | A body chosen by the values  | A body chosen by their Numba types       |
| `overload` | The function's own body      | Another body, chosen by the Numba types  |

`threads.worker` marks the body of a parallel loop, and `entry_point` a function for users' code.

A function with `late_returns` is compiled only when a running caller first reaches it. That option
is an example of its result, from which the Numba type is taken. See `late_calls`.
"""

import functools
import inspect
import types as python_types
import typing
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numba
from numba import types
from numba.core import errors
from numba.extending import lower_builtin

from nbkernels._compile import linking
from nbkernels._compile.fallbacks import FALLBACKS, call_or_fall_back
from nbkernels._compile.faults import pass_on_error
from nbkernels._compile.internals import Resolver, returned_value, type_calls
from nbkernels._compile.internals.deferred import DeferredFunction

Function = TypeVar("Function", bound=Callable[..., Any])

# Values for `fastmath`. Each lets one kind of reduction be reordered, so that it vectorises.
# Such a function must square by multiplying. Numba compiles `x ** 2` once, with the flags of its
# first caller, so the last bits would depend on what else had been compiled.
REORDER_SUMS = {"reassoc", "contract"}
REORDER_MAXIMA = {"nnan", "nsz", "reassoc"}  # What a NaN does to a maximum is then undefined.

# `fastmath=True` would delete the checks for NaN and infinity. It and `forceinline` are spelled out
# because a function otherwise inherits them from whichever caller compiles it first.
_OPTIONS = {
    "error_model": "numpy",
    "fastmath": False,
    "forceinline": False,
    "no_cfunc_wrapper": True,
}
_INLINED: set[Callable[..., Any]] = set()
_NOT_LATE = object()


@typing.overload
def njit(function: Function) -> Function: ...
@typing.overload
def njit(
    *, fastmath: set[str] = ..., parallel: bool = ..., hot: bool = ..., late_returns: Any = ...
) -> Callable[[Function], Function]: ...
def njit(function: Any = None, late_returns: Any = _NOT_LATE, **options: Any) -> Any:
    """Compile a function on first use, cached on disk and without the GIL.

    `options` are Numba's, and `hot` as for `jitable`. Python must pass the arguments by position.
    """
    if function is None:
        return functools.partial(njit, late_returns=late_returns, **options)
    name = _full_name(function)

    @functools.wraps(function)
    def call_compiled(*args: Any) -> Any:
        return linking.dispatcher_of(name)(*args)

    return _link_by_name(call_compiled, function, options, late_returns)


@typing.overload
def jitable(function: Function) -> Function: ...
@typing.overload
def jitable(
    *,
    cache: bool = ...,
    inline: bool = ...,
    hot: bool = ...,
    on_failure: Callable[..., Any] | None = ...,
    late_returns: Any = ...,
) -> Callable[[Function], Function]: ...
def jitable(
    function: Any = None,
    *,
    cache: bool = False,
    inline: bool = False,
    hot: bool = True,
    on_failure: Callable[..., Any] | None = None,
    late_returns: Any = _NOT_LATE,
) -> Any:
    """Leave a function as plain Python, and compile it into any compiled caller.

    Outer loops are written this way: run by Python they answer Ctrl-C and need no compilation.
    The methods of a `Record` are jitable already, and take the decorator only for its options.

    Args:
        cache: Compiled callers link to one copy, which is cached on disk. Do not pass it a
            kernel or a model, or it is compiled again for each formula.
        inline: Copy the body into its caller. For the small helpers of inner loops.
        hot: If false, the cached copy is optimised only lightly, which takes half the time. That
            suits a function whose loops are short, or spend their time in what they call.
        on_failure: Makes the result in place of an error inside `prange`. See `fallbacks`.
        late_returns: As `cache`, but the copy is compiled or loaded only when it is first reached.
    """
    if function is None:
        return functools.partial(
            jitable,
            cache=cache,
            inline=inline,
            hot=hot,
            on_failure=on_failure,
            late_returns=late_returns,
        )
    if cache or late_returns is not _NOT_LATE:
        # Python runs the function itself, so the machine code needs no entry for it.
        return _link_by_name(
            function, function, {"no_cpython_wrapper": True, "hot": hot}, late_returns
        )
    if inline:
        _INLINED.add(function)
    if on_failure is not None:
        FALLBACKS[function] = on_failure
    overload(function)(lambda *args, **kwargs: function)
    return function


def by_type(chooser: Callable[..., Callable[..., Any]]) -> Callable[..., Any]:
    """Make a function whose body `chooser` picks from the kinds of its arguments.

    The chooser sees values when Python calls, and Numba types when compiled code does. `is_a` tests
    either. It runs when a caller is compiled, so the bodies that it does not pick cost nothing.
    """

    @functools.wraps(chooser)
    def choose_and_call(*args: Any, **keywords: Any) -> Any:
        return chooser(*args, **keywords)(*args, **keywords)

    overload(choose_and_call)(chooser)
    return choose_and_call


def overload(function: Callable[..., Any]) -> Callable[[Function], Function]:
    """Give compiled code its own body for a Python function, as Numba's `overload` does.

    The decorated chooser receives the Numba types of a call, and returns the body. Numba's version
    would compile that body again for each set of flags among its callers.
    """

    def register(chooser: Function) -> Function:
        choose = functools.cache(chooser)
        type_calls(function, call_resolver(choose, function))
        lower_calls(function, choose)
        return chooser

    return register


# Questions that a chooser asks about its arguments, so that it need not import Numba. The
# `is_*_type` functions are false for a value. For records, see `is_a`.


def is_numba_type(argument: Any) -> bool:
    """Whether this is a Numba type and not a value, and so whether the caller is compiled code."""
    return isinstance(argument, types.Type)


def is_array_type(argument: Any) -> bool:
    """Whether this is the Numba type of an array, which has `dtype`, `ndim` and `mutable`."""
    return isinstance(argument, types.Array)


def is_float_type(argument: Any) -> bool:
    """Whether this is the Numba type of a float32 or a float64."""
    return isinstance(argument, types.Float)


def is_complex_type(argument: Any) -> bool:
    """Whether this is the Numba type of a complex number."""
    return isinstance(argument, types.Complex)


def is_absent(argument: Any) -> bool:
    """Whether an optional argument is None or was left out, given its value or its Numba type."""
    return argument is None or isinstance(argument, types.NoneType | types.Omitted)


# How calls are typed and generated


@functools.cache
def inner(function: Callable[..., Any]) -> DeferredFunction:
    """`function`, compiled for compiled callers only."""
    from nbkernels._compile.quick import with_stand_ins  # Only compiling needs it.

    options = {**_OPTIONS, "forceinline": function in _INLINED}
    return DeferredFunction(with_stand_ins(_without_keyword_only(function)), options)


def call_resolver(
    chooser: Callable[..., Any], function: Callable[..., Any], receiver: Any = None
) -> Resolver:
    """Make the function that gives the signature of a call to the body that `chooser` picks.

    `function` is what the caller named. With a `receiver` it is a method, and that type is its
    first argument.
    """

    def resolve(args: Any, kws: Any) -> Any:
        if receiver is not None:
            args = (receiver, *args)
        try:
            body = chooser(*args, **kws)
            if body is None:
                raise errors.TypingError(f"{function.__name__} cannot take the types {args}")
            signature = inner(body).signature(args, kws)
        except (errors.TypingError, TypeError, AttributeError) as error:
            from nbkernels._compile.mistakes import explain  # Most programs make none.

            explain(inspect.unwrap(function), args, kws, error)
            raise
        return signature if receiver is None else signature.as_method()

    return resolve


def lower_calls(key: Any, chooser: Callable[..., Any]) -> None:
    """Generate the calls that `call_resolver` has typed."""

    @lower_builtin(key, types.VarArg(types.Any))
    def call(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        body = chooser(*signature.args)
        if body in FALLBACKS:
            return call_or_fall_back(context, builder, body, inner, signature.args, args)
        return generate_call(context, builder, body, signature, args)


def generate_call(context: Any, builder: Any, body: Any, signature: Any, args: Any) -> Any:
    """Generate a call to a plain function, which is compiled into the caller."""
    compiled = inner(body).compile(signature.args)
    context.add_linking_libs([compiled.library])
    status, result = context.call_internal_no_propagate(
        builder, compiled.fndesc, compiled.signature, args
    )
    pass_on_error(context, builder, status)
    return returned_value(context, builder, compiled.signature, status, result)


def optional_parameters(names: Iterable[str]) -> inspect.Signature:
    """A signature by which Numba puts a call's keywords in order, and marks those left out."""
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    return inspect.Signature([inspect.Parameter(name, kind, default=None) for name in names])


def _full_name(function: Callable[..., Any]) -> str:
    return f"{function.__module__}.{function.__name__}"


def _link_by_name(
    handle: Function, function: Function, options: dict[str, Any], late_returns: Any
) -> Function:
    """Make compiled calls to `handle` go to the one cached compilation of `function`."""
    name = _full_name(function)
    linking.FUNCTIONS[name] = function, {**_OPTIONS, "nogil": True, **options}
    if late_returns is _NOT_LATE:
        type_calls(handle, functools.partial(linking.signature_of, name))
        generate = functools.partial(linking.call_by_name, name)
    else:
        type_calls(handle, functools.partial(_late_signature, function, late_returns))
        generate = functools.partial(_call_late, name)
    lower_builtin(handle, types.VarArg(types.Any))(generate)
    return handle


def _late_signature(function: Callable[..., Any], returns: Any, args: Any, kws: Any) -> Any:
    parameters = inspect.signature(function)
    return numba.typeof(returns)(*parameters.bind(*args, **kws).args).replace(pysig=parameters)


def _call_late(name: str, context: Any, builder: Any, signature: Any, args: Any) -> Any:
    from nbkernels._compile import late_calls  # It imports this module.

    callee = late_calls.LateCallee(name, tuple(signature.args), signature.return_type)
    return late_calls.generate_late_call(context, builder, callee, args)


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
