"""The functions that a user's compiled code calls: fits, cores and products.

A whole solver takes Numba half a minute to compile. So a call to an `entry_point` goes one of three
ways, none of which is compiled until it is reached. `entry_calls` generates the code.

1. A *shortcut* is a short, serial path for small problems of plain types. Python takes it too.
2. Any other problem goes to the function itself, run by Python. Its outer loops then need no
   compilation, and its inner loops release the GIL, just as when Python calls it.
3. If the function can be compiled, and has been called so often that Python's overhead adds up, it
   is compiled after all. From then on, and in later programs, the call never takes the GIL.

A caller that holds the GIL gets any error as an exception. Inside `prange`, which releases the GIL,
an exception would skip the rest of its thread's iterations. There the result is marked as failed.
"""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from types import ModuleType
from typing import Any, cast

import numpy as np
from numba import types
from numba.extending import lower_builtin

from nbkernels._compile import linking
from nbkernels._compile.decorators import Function
from nbkernels._compile.internals import type_calls
from nbkernels._compile.static import StaticType
from nbkernels._compile.threads import blas_threads

Test = Callable[[Any], bool]  # Of an argument: a value from Python, or a type from compiled code.

ENTRY_POINTS = linking.Registry()
TAKES_SHORTCUTS = ContextVar("takes_shortcuts", default=True)
COMPILES_AT_ONCE = ContextVar("compiles_at_once", default=False)

# No shortcut takes a larger array. It may copy one, and answers no Ctrl-C as it works through it.
MOST_ENTRIES = 1 << 19

_PLAIN_NUMBERS = frozenset({bool, int, float, np.bool_, np.int64, np.float64})
_PLAIN_ITEMS = frozenset(np.dtype(code) for code in "?bhilqBHILQfd")


@contextlib.contextmanager
def setting(variable: ContextVar[Any], value: object) -> Iterator[None]:
    """Give a switch, such as `TAKES_SHORTCUTS`, a value meanwhile and on this thread."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


# What a shortcut may ask of an argument


def is_number(argument: Any) -> bool:
    """Whether this is a real number or a bool."""
    return type(argument) in _PLAIN_NUMBERS or isinstance(
        argument, types.Integer | types.Float | types.Boolean
    )


def is_real(argument: Any) -> bool:
    """Whether this is a real number, and not a bool."""
    return is_number(argument) and not isinstance(argument, bool | np.bool_ | types.Boolean)


def is_integer(argument: Any) -> bool:
    """Whether this is an integer."""
    return type(argument) is int or isinstance(argument, types.Integer)


def is_array(*dimensions: int, optional: bool = False) -> Test:
    """Make a test for a small array of real numbers with so many dimensions; or for None."""

    def test(argument: Any) -> bool:
        if type(argument) is np.ndarray:
            is_plain = argument.ndim in dimensions and argument.dtype in _PLAIN_ITEMS
            return is_plain and argument.size <= MOST_ENTRIES
        if isinstance(argument, types.Array):
            return argument.ndim in dimensions and is_number(argument.dtype)
        return optional and (argument is None or argument is types.none)

    return test


def literal_of(argument: Any) -> Any:
    """The value of an argument that compiled code gave as a literal. Any other is unchanged."""
    if isinstance(argument, StaticType):
        return argument.value
    return None if argument is types.none else argument


def is_one_of(*values: str | bool | None) -> Test:
    """Make a test for these values, which compiled code must give as literals."""
    return lambda argument: any(
        type(literal_of(argument)) is type(value) and literal_of(argument) == value
        for value in values
    )


@dataclass(frozen=True)
class Shortcut:
    """A short path through a function. `shortcut` makes one.

    Attributes:
        body: Returns the function's result, or None to decline. It declines any bad input, and
            leaves the error to the function. Its parameters are any of the function's.
        tests: For each of those, what the argument must pass, unless it is left out. Any further
            name here is that of an option which makes no difference to the body.
        most_rows: The most rows that X may have.
    """

    body: Callable[..., Any]
    tests: dict[str, Test]
    most_rows: int

    def accepts(self, given: dict[str, Any]) -> bool:
        """Whether the body knows each of these arguments, and takes its type."""
        tests = self.tests
        for name, argument in given.items():
            if name not in tests or not tests[name](argument):
                return False
        return True


def shortcut(most_rows: int, **tests: Test) -> Callable[[Callable[..., Any]], Shortcut]:
    """Make a `Shortcut` of a function. A parameter that has no test here takes a number."""

    def decorate(body: Callable[..., Any]) -> Shortcut:
        names = inspect.signature(body).parameters
        return Shortcut(body, dict.fromkeys(names, is_number) | tests, most_rows)

    return decorate


def tries_first(path: Shortcut) -> Callable[[Function], Function]:
    """Have Python try a shortcut before it calls a function or a method."""

    def decorate(function: Any) -> Any:
        parameters = inspect.signature(function).parameters
        positional = [name for name, item in parameters.items() if item.kind < item.KEYWORD_ONLY]
        wanted = list(inspect.signature(path.body).parameters)
        defaults = [parameters[name].default for name in wanted]
        required = {name for name in wanted if parameters[name].default is inspect.Parameter.empty}

        @functools.wraps(function)
        def try_and_call(*args: Any, **options: Any) -> Any:
            given = dict(zip(positional, args))  # noqa: B905 (any keyword makes it slower)
            given.update(options)
            is_well_formed = len(given) == len(args) + len(options) and required <= given.keys()
            is_plain = is_well_formed and TAKES_SHORTCUTS.get() and path.accepts(given)
            if is_plain and len(given.get("X", ())) <= path.most_rows:
                result = path.body(*map(given.get, wanted, defaults))
                if result is not None:
                    return result
            return function(*args, **options)

        return try_and_call

    return decorate


@dataclass(frozen=True)
class EntryPoint:
    """A function as Python calls it, and the arguments of `entry_point`."""

    function: Callable[..., Any]
    on_failure: Callable[..., Any]
    shortcut: Shortcut | None
    is_compilable: bool


def _entry_calls() -> ModuleType:
    """The module that generates calls. Only a program that compiles one needs to load it."""
    from nbkernels._compile import entry_calls

    return entry_calls


def entry_point(
    on_failure: Callable[..., Any], shortcut: Shortcut | None = None, is_compilable: bool = False
) -> Callable[[Function], Function]:
    """Let a user's compiled code call a public function, with any of its keywords.

    Args:
        on_failure: Makes the marked result, in Python, and must not raise. Its parameters are any
            of the function's, matched by name, and may include `reason`, the error's message. It is
            also called on examples as a caller is compiled, to learn the type of the result.
        shortcut: What to try first, from Python too.
        is_compilable: Whether Numba can compile the function. Our own compiled code then calls it
            directly.
    """

    def decorate(function: Any) -> Any:
        name = f"{function.__module__}.{function.__name__}"
        names = list(inspect.signature(function).parameters)

        @functools.wraps(function)
        def call(*args: Any, **options: Any) -> Any:
            given = dict(zip(names, args, strict=False)) | options
            with blas_threads(given.get("parallel", True)):
                return function(*args, **options)

        public = call if shortcut is None else tries_first(shortcut)(call)
        ENTRY_POINTS[name] = EntryPoint(public, on_failure, shortcut, is_compilable)

        def resolve(args: Any, kws: Any) -> Any:
            return _entry_calls().signature_of(name, args, kws)

        @lower_builtin(public, types.VarArg(types.Any))
        def generate(*arguments: Any) -> Any:
            return _entry_calls().generate(name, *arguments)

        type_calls(public, resolve, literals=True)
        return public

    return cast(Callable[[Function], Function], decorate)
