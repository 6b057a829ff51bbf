"""Run a kernel's `value` on symbols, and keep the graph and the constants.

The kernel's float fields are `Parameter`s while it runs, so that the graph does not depend on
their values. It may still branch on them, and compute with them freely.

NumPy's functions reach a symbol through its protocols. Those of `math` and the built-ins cannot, so
a user's functions run as copies that see stand-ins under those names.

Where a user's code cannot be traced, the graph gets a node that calls it as foreign code. If that
code takes one point, the rest of the formula still runs on tiles. If it takes both, the whole
formula takes the scalar path.
"""

import ctypes
import functools
import math
import types
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numba
import numpy as np

from nbkernels._compile.formula import parameters
from nbkernels._compile.formula.nodes import BOTH, POINT_X, POINT_Y, Node
from nbkernels._compile.formula.operations import ELEMENTARY
from nbkernels._compile.formula.parameters import Parameter, is_unknown, value_of
from nbkernels._compile.formula.rebinding import catches_exceptions, python_function, rebind
from nbkernels._compile.formula.symbols import Symbol, Tape, UntraceableError, symbolic_function
from nbkernels._compile.records import is_ours

_FOREIGN = "call", "map", "pair_call"
_SLOTS = {"constant": 1, "array": 2, **dict.fromkeys(_FOREIGN, 2)}  # How many a node has.


class Traceable:
    """Base of the objects whose `value(x, y)` is a formula."""


class Replayed(Traceable):
    """A kernel that compiled code has, and of which only the traced formula is known.

    Attributes:
        root: The formula's graph.
        constants: Its constants, as a vector `Parameter`.
    """

    root: Node
    constants: Parameter


@dataclass(frozen=True)
class PendingConstants:
    """The constants of a formula that depends on parameters which only compiled code will know.

    Attributes:
        numbers: The number or parameter in each slot.
        arrays: Each vector, under the slot that is to hold its offset.
        owners: Objects that must outlive the addresses in the slots.
    """

    numbers: list[Any]
    arrays: dict[int, Any]
    owners: list[object]

    _numba_type_ = numba.types.Array(numba.float64, 1, "C", readonly=True)


class Trace(NamedTuple):
    """What tracing learns of a kernel.

    Attributes:
        root: The graph of its value.
        constants: The slots that the graph names, followed by the contents of its arrays.
        has_user_code: Whether a user's class or function took part.
        obstacles: For each of a user's kernels that is left to the scalar path, the reason.
        flaw: The error of a kernel that was built from a bad value inside `prange`, or else "".
    """

    root: Node
    constants: "np.ndarray | PendingConstants"
    has_user_code: bool
    obstacles: tuple[str, ...]
    flaw: str


_FOR_PARAMETERS = {"min": "minimum", "max": "maximum"}


def _accepting_symbols(plain: Callable[..., Any], name: str, arity: int = 1) -> Callable[..., Any]:
    """Extend a built-in function to symbols, on which it is the symbolic function `name`."""

    def call(*args: Any, **kwargs: Any) -> Any:
        has_symbol = any(isinstance(argument, Symbol) for argument in args)
        if has_symbol and len(args) == arity and not kwargs:
            return symbolic_function(name)(*args)
        has_parameter = any(isinstance(argument, Parameter) for argument in args)
        if has_parameter and len(args) == arity and not kwargs:
            recorded = parameters.apply(_FOR_PARAMETERS.get(name, name), *args)
            if recorded is not None:
                return recorded
        return plain(*args, **kwargs)

    return call


def _refusing_symbols(plain: Callable[..., Any]) -> Callable[..., Any]:
    """Make a question about types raise for a symbol, which would not answer as an array does."""

    def call(*args: Any) -> Any:
        if args and isinstance(args[0], Symbol):
            raise UntraceableError(f"{plain.__name__} of a point or a value")
        return plain(*map(value_of, args))

    return call


_BUILTIN_STAND_INS: dict[Any, Callable[..., Any]] = {
    **{
        getattr(math, c_name): _accepting_symbols(getattr(math, c_name), numpy_name)
        for numpy_name, c_name in ELEMENTARY.items()
    },
    math.exp: _accepting_symbols(math.exp, "exp"),
    math.pow: _accepting_symbols(math.pow, "power", arity=2),
    min: _accepting_symbols(min, "min", arity=2),
    max: _accepting_symbols(max, "max", arity=2),
    isinstance: _refusing_symbols(isinstance),
    type: _refusing_symbols(type),
    hasattr: _refusing_symbols(hasattr),
    getattr: _refusing_symbols(getattr),
}


class _Proxy:
    """A module or a kernel as a formula sees it: each attribute is replaced by its stand-in."""

    def __init__(self, tracer: "_Tracer", target: Any, path: tuple[Any, ...]) -> None:
        self._proxy_path = path
        self._proxy_tracer = tracer
        self._proxy_target = target

    def __getattribute__(self, name: str) -> Any:
        tracer = object.__getattribute__(self, "_proxy_tracer")
        target = object.__getattribute__(self, "_proxy_target")
        path = object.__getattribute__(self, "_proxy_path")
        if name == "__class__":  # `super()` and `isinstance` ask for it.
            return type(target)
        if name == "value" and isinstance(target, Traceable):
            return functools.partial(tracer.trace_kernel, target, path)
        member = getattr(target, name)
        if isinstance(member, types.MethodType) and member.__self__ is target:
            # The method gets the proxy as its `self`, so that what it reaches is replaced too.
            return functools.partial(tracer.stand_in(member.__func__), self)
        if isinstance(target, Traceable) and name in getattr(target, "__dataclass_fields__", ()):
            if isinstance(member, Traceable):
                return _Proxy(tracer, member, (*path, name))
            number = target._coerced(name)  # type: ignore[attr-defined]
            if isinstance(number, float):
                return Parameter("field", detail=(*path, name), value=float(number))
        return tracer.stand_in(member)


def _is_one_point(args: tuple[Any, ...]) -> bool:
    """Whether a call's arguments are just one vector, which does not depend on both points."""
    if len(args) != 1 or not isinstance(args[0], Symbol):
        return False
    node = args[0]._node
    return node.is_vector and node.sides != BOTH


class _Tracer:
    """The state of one trace, which the kernel's inner kernels and helper functions all share."""

    def __init__(self) -> None:
        self.tape = Tape()
        self.has_user_code = False
        self.obstacles: list[str] = []
        self.flaw = ""

    def stand_in(self, value: Any) -> Any:
        """Return what a formula gets in place of a global, a built-in or an attribute."""
        if isinstance(value, types.ModuleType | Traceable):
            return _Proxy(self, value, path=(id(value),))
        if isinstance(value, types.BuiltinFunctionType) or value is type:
            return _BUILTIN_STAND_INS.get(value, value)
        function = python_function(value)
        if function is not None and not is_ours(value):
            return functools.partial(self.trace_function, function)
        return value

    def trace_function(self, function: types.FunctionType, *args: Any, **kwargs: Any) -> Any:
        """Trace a call of a user's function. One that takes a single point may be foreign code."""
        self.has_user_code = True
        if kwargs or not _is_one_point(args):
            return self._with_stand_ins(function)(*args, **kwargs)
        (point,) = args
        try:
            result = self._with_stand_ins(function)(point)
            if isinstance(result, Symbol) or np.ndim(result) == 0:
                return result
        except Exception:  # If the function is at fault, and not the symbols, Numba will say so.
            pass
        return self._foreign_function(function, point)

    def trace_kernel(self, kernel: Any, path: tuple[Any, ...], x: Any, y: Any) -> Any:
        """Trace `kernel.value(x, y)`. A user's kernel that cannot be traced is foreign code.

        `path` names the fields that lead to this kernel from the outermost one.
        """
        if not isinstance(x, Symbol) and not isinstance(y, Symbol):
            return kernel.value(x, y)
        if not isinstance(x, Symbol) or not isinstance(y, Symbol):
            raise UntraceableError("a kernel between a point and a constant")
        if not (x._node.is_vector and y._node.is_vector):
            raise TypeError(f"{type(kernel).__name__} needs vectors, and was given single numbers")

        self.flaw = self.flaw or vars(kernel).get("_flaw", "")
        if isinstance(kernel, Replayed):
            return self._replay(kernel, x, y)
        method = type(kernel).value
        proxy = _Proxy(self, kernel, path)
        if is_ours(method):
            self.has_user_code |= not is_ours(type(kernel))  # A subclass may override other parts.
            return self._as_number(kernel, method(proxy, x, y))
        self.has_user_code = True
        try:
            return self._as_number(kernel, self._with_stand_ins(method)(proxy, x, y))
        except Exception as obstacle:
            self.obstacles.append(f"{type(kernel).__name__}.value: {obstacle}")
        return self._foreign_kernel(kernel, x, y)

    def _replay(self, kernel: Replayed, x: Symbol, y: Symbol) -> Symbol:
        """Copy a formula's graph for these points, and its constants to this tape."""
        self.has_user_code |= "_has_user_code" in vars(kernel)
        copies = {POINT_X: x._node, POINT_Y: y._node}

        def item(slot: int) -> Parameter:
            return Parameter("item", kernel.constants, detail=slot)

        for node in kernel.root.walk(seen=set(copies)):
            args = [copies[argument] for argument in node.args]
            if node.op == "constant":
                copies[node] = self.tape.constant(item(node.detail), shared=True)
            elif node.op == "array":
                array = Parameter("slice", kernel.constants, detail=node.detail, is_vector=True)
                copies[node] = self.tape.array(array)
            elif node.op in _FOREIGN:  # The new kernel holds this one, and so keeps its code alive.
                slot = self.tape.foreign(item(node.detail), item(node.detail + 1), owner=None)
                copies[node] = Node(node.op, *args, detail=slot)
            else:
                copies[node] = Node(node.op, *args, detail=node.detail)
        return Symbol(self.tape, copies[kernel.root])

    def _with_stand_ins(self, function: types.FunctionType) -> types.FunctionType:
        """Return a copy of a user's function that can run on symbols."""
        if catches_exceptions(function.__code__):  # It could catch a symbol's refusal, and go on.
            raise UntraceableError("a `try` statement")
        return rebind(function, self.stand_in)

    def _as_number(self, kernel: Any, result: Any) -> Symbol:
        """Check that what a kernel's `value` returned is one number, and make it a symbol."""
        # A constant becomes a symbol too, so that its value never decides the graph.
        if not isinstance(result, Symbol):
            result = Symbol(self.tape, self.tape.constant(result, shared=False))
        if result._node.is_vector:
            raise TypeError(f"{type(kernel).__name__}.value must give one number, not a vector")
        return result

    def _foreign_function(self, function: types.FunctionType, point: Symbol) -> Symbol:
        """Compile a function of one point as it stands, and record a call of it."""
        from nbkernels._compile.formula import foreign  # Most programs never need to load it.

        entry = foreign.compile_point_function(function)
        slot = self.tape.foreign(entry.address, state=0, owner=entry)
        op = "map" if entry.returns_vector else "call"
        return Symbol(self.tape, Node(op, point._node, detail=slot))

    def _foreign_kernel(self, kernel: Any, x: Symbol, y: Symbol) -> Symbol:
        """Compile a kernel's `value` as it stands, and record a call of it."""
        from nbkernels._compile.formula import foreign

        unknown = [value for value in vars(kernel).values() if is_unknown(value)]
        for parameter in unknown:  # Its fields are copied to native memory, so Python must do this.
            parameter.known()
        entry, state = foreign.compile_kernel_value(kernel)
        slot = self.tape.foreign(entry.address, state=state.address, owner=state)
        return Symbol(self.tape, Node("pair_call", x._node, y._node, detail=slot))


def _renumbered(root: Node, tape: Tape) -> tuple[Node, PendingConstants]:
    """Keep only the slots that the graph reads, in the order in which it first reads them.

    A formula then has one graph, however its constants came to be folded.
    """
    numbers: list[Any] = []
    arrays = {}
    new_slots: dict[int, int] = {}
    copies: dict[Node, Node] = {}
    for node in root.walk():
        detail = node.detail
        if node.op in _SLOTS:
            if detail not in new_slots:
                new_slots[detail] = len(numbers)
                if node.op == "array":
                    arrays[len(numbers)] = tape.arrays[detail]
                numbers += tape.numbers[detail : detail + _SLOTS[node.op]]
            detail = new_slots[detail]
        args = tuple(copies[argument] for argument in node.args)
        is_same = detail == node.detail and args == node.args
        copies[node] = node if is_same else Node(node.op, *args, detail=detail)
    return copies[root], PendingConstants(numbers, arrays, tape.owners)


def _pack(tape: PendingConstants) -> "np.ndarray | PendingConstants":
    """Put the slots, and then the arrays, in one float64 array, if all their values are known."""
    if any(map(is_unknown, tape.numbers)):
        return tape
    slots = [float(number) for number in tape.numbers]
    size = len(slots)
    for slot, array in tape.arrays.items():
        slots[slot] = size  # The array's offset.
        size += array.size
    # The constants point at foreign code and state, so their buffer is made to own those. A ctypes
    # array can hold an attribute, which NumPy's cannot. The spare item keeps it from being empty.
    buffer: Any = (ctypes.c_double * (size + 1))()
    buffer.owners = tape.owners
    constants = np.frombuffer(buffer)
    constants[:size] = np.concatenate([slots, *tape.arrays.values()])
    return constants


def trace(kernel: Traceable) -> Trace:
    """Trace the formula of `kernel`, with its parameters as they are now."""
    tracer = _Tracer()
    x = Symbol(tracer.tape, POINT_X)
    y = Symbol(tracer.tape, POINT_Y)
    value = tracer.trace_kernel(kernel, ("kernel",), x, y)
    root, constants = _renumbered(value._node, tracer.tape)
    return Trace(root, _pack(constants), tracer.has_user_code, tuple(tracer.obstacles), tracer.flaw)
