"""Run a kernel's `value` on symbols, and keep the graph and the constants.

The kernel's parameters are real numbers while it runs, so it may branch on them and compute with
them freely. NumPy's functions reach a symbol through its protocols; `math` and the built-ins
cannot, so a user's functions run as copies that see stand-ins under those names.
"""

import ctypes
import functools
import math
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nbkernels._compile.formula import symbols
from nbkernels._compile.formula.nodes import BOTH, POINT_X, POINT_Y, Node
from nbkernels._compile.formula.operations import ELEMENTARY
from nbkernels._compile.formula.rebinding import (
    catches_exceptions,
    is_ours,
    python_function,
    rebind,
)
from nbkernels._compile.formula.symbols import Symbol, Tape


class Traceable:
    """Base of the objects whose `value(x, y)` is a formula."""


class Trace(NamedTuple):
    """A formula's graph and constants, and why any part of it is left to the scalar path."""

    root: Node
    constants: np.ndarray
    has_user_code: bool
    obstacles: tuple[str, ...]


def _on_symbols(plain: Callable[..., Any], name: str, arity: int = 1) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        if len(args) == arity and not kwargs and any(isinstance(a, Symbol) for a in args):
            return symbols.function(name)(*args)
        return plain(*args, **kwargs)

    return call


def _not_on_symbols(plain: Callable[..., Any]) -> Callable[..., Any]:
    """A question about types, which a symbol would answer differently from what it stands for."""

    def call(*args: Any) -> Any:
        if args and isinstance(args[0], Symbol):
            raise symbols.UntraceableError(f"{plain.__name__} of a point or a value")
        return plain(*args)

    return call


_STAND_INS: dict[Any, Callable[..., Any]] = {
    **{
        getattr(math, c_name): _on_symbols(getattr(math, c_name), name)
        for name, c_name in (*ELEMENTARY.items(), ("exp", "exp"))
    },
    math.pow: _on_symbols(math.pow, "power", 2),
    min: _on_symbols(min, "min", 2),
    max: _on_symbols(max, "max", 2),
    **{plain: _not_on_symbols(plain) for plain in (isinstance, type, hasattr, getattr)},
}


class _Seen:
    """A module or a kernel as a formula sees it: its attributes pass through the tracer."""

    def __init__(self, tracer: "_Tracer", target: Any) -> None:
        object.__setattr__(self, "_seen", (tracer, target))

    def __getattribute__(self, name: str) -> Any:
        tracer, target = object.__getattribute__(self, "_seen")
        if name == "__class__":  # `super()` and `isinstance` ask.
            return type(target)
        if name == "value" and isinstance(target, Traceable):
            return functools.partial(tracer.kernel, target)
        member = getattr(target, name)
        if isinstance(member, types.MethodType) and member.__self__ is target:
            return functools.partial(tracer.see(member.__func__), self)
        return tracer.see(member)


class _Tracer:
    def __init__(self) -> None:
        self.tape = Tape()
        self.has_user_code = False
        self.obstacles: list[str] = []

    def see(self, value: Any) -> Any:
        """What a formula gets in place of `value`."""
        if isinstance(value, types.ModuleType | Traceable):
            return _Seen(self, value)
        if isinstance(value, types.BuiltinFunctionType) or value is type:
            return _STAND_INS.get(value, value)
        if python_function(value) is not None and not is_ours(value):
            return functools.partial(self.helper, value)
        return value

    def _traceable(self, function: types.FunctionType) -> types.FunctionType:
        if catches_exceptions(function.__code__):  # It could catch a symbol's refusal, and go on.
            raise symbols.UntraceableError("a `try` statement")
        return rebind(function, self.see)

    def helper(self, function: Any, *args: Any, **kwargs: Any) -> Any:
        """Trace a user's function. One that takes a single point may be foreign code instead."""
        self.has_user_code = True
        body = python_function(function)
        assert body is not None
        node = args[0]._node if len(args) == 1 and isinstance(args[0], Symbol) else None
        if node is None or kwargs or not node.is_vector or node.sides == BOTH:
            return self._traceable(body)(*args, **kwargs)
        try:
            result = self._traceable(body)(*args)
            if isinstance(result, Symbol) or np.ndim(result) == 0:
                return result
        except Exception:  # Whatever stopped it, Numba is the judge of the function.
            pass
        from nbkernels._compile.formula import foreign

        code = foreign.point_function(body)
        slot = self.tape.foreign(code.address, 0, code)
        return Symbol(self.tape, Node("map" if code.returns_vector else "call", node, detail=slot))

    def kernel(self, kernel: Any, x: Any, y: Any) -> Any:
        """Trace a kernel, or call it as foreign code if it is a user's and cannot be traced."""
        method = type(kernel).value
        if not (isinstance(x, Symbol) and isinstance(y, Symbol)):
            if isinstance(x, Symbol) or isinstance(y, Symbol):
                raise symbols.UntraceableError("a kernel between a point and a constant")
            return kernel.value(x, y)
        if not (x._node.is_vector and y._node.is_vector):
            raise TypeError(f"{type(kernel).__name__} needs vectors, and was given single numbers")
        if is_ours(method):
            self.has_user_code |= not is_ours(type(kernel))
            return self._number(kernel, method(_Seen(self, kernel), x, y))
        self.has_user_code = True
        try:
            return self._number(kernel, self._traceable(method)(_Seen(self, kernel), x, y))
        except Exception as obstacle:
            self.obstacles.append(f"{type(kernel).__name__}.value: {obstacle}")
        from nbkernels._compile.formula import foreign

        code, state = foreign.kernel_method(kernel)
        slot = self.tape.foreign(code.address, state.address, state)
        return Symbol(self.tape, Node("pair_call", x._node, y._node, detail=slot))

    def _number(self, kernel: Any, result: Any) -> Symbol:
        # A constant becomes a symbol too, so that its value never decides the graph.
        if not isinstance(result, Symbol):
            result = Symbol(self.tape, self.tape.constant(result, shared=False))
        if result._node.is_vector:
            raise TypeError(f"{type(kernel).__name__}.value must give one number, not a vector")
        return result


def _pack(tape: Tape) -> np.ndarray:
    numbers = list(tape.numbers)
    size = len(numbers)
    for slot, array in tape.arrays.items():
        numbers[slot], size = size, size + array.size
    # The array points at foreign code and state, so its buffer is made to own them.
    buffer: Any = (ctypes.c_double * (size + 1))()
    buffer.owners = tape.owners
    constants = np.frombuffer(buffer)
    constants[:size] = np.concatenate([numbers, *tape.arrays.values()])
    return constants


def trace(kernel: Traceable) -> Trace:
    """The formula of `kernel`, with its parameters as they are now."""
    tracer = _Tracer()
    root = tracer.kernel(kernel, Symbol(tracer.tape, POINT_X), Symbol(tracer.tape, POINT_Y))._node
    return Trace(root, _pack(tracer.tape), tracer.has_user_code, tuple(tracer.obstacles))
