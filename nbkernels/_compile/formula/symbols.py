"""Stand-ins for points, which record what a formula does to them.

A symbol offers only operations whose meaning is the same for every width and every tile.
Anything else (`len`, a slice, a loop, `if`) raises, and the formula runs on real rows instead.
"""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from nbkernels._compile.faults import Fault, KernelInputError
from nbkernels._compile.formula.nodes import BOTH, Node
from nbkernels._compile.formula.operations import ELEMENTARY


class UntraceableError(TypeError):
    """The formula uses something that has no meaning on a tile."""


class Tape:
    """The constants met while tracing one formula."""

    def __init__(self) -> None:
        self.numbers: list[float] = []
        self.arrays: dict[int, np.ndarray] = {}
        self.owners: list[object] = []
        self._shared: dict[object, Node] = {}

    def add(self, *values: float) -> int:
        """Give the values consecutive slots, and return the first."""
        self.numbers += values
        return len(self.numbers) - len(values)

    def constant(self, value: Any, shared: bool) -> Node:
        """A node for a number or an array.

        What is done to x is done to y too, so those constants are `shared`: both then have one
        graph. Others are not, lest the graph change when two parameters happen to be equal.
        """
        array = np.asarray(value)
        if array.dtype.kind not in "biuf" or array.ndim > 1 or array.size == 0:
            raise UntraceableError(f"arithmetic with {type(value).__name__}")
        array = array.astype(np.float64)
        if array.size > 1:
            return self.array(array)
        key = array.tobytes() if shared else object()
        if key not in self._shared:
            self._shared[key] = Node("constant", detail=self.add(array.item()))
        return self._shared[key]

    def array(self, values: np.ndarray) -> Node:
        """A node for a vector of constants."""
        key = "array", values.astype(np.float64).tobytes()
        if key not in self._shared:
            slot = self.add(0.0, values.size)
            self.arrays[slot] = values.ravel()
            self._shared[key] = Node("array", detail=slot)
        return self._shared[key]

    def foreign(self, address: int, state: int, owner: object) -> int:
        """The slot of foreign code and of its state. Addresses are exact in a double."""
        self.owners.append(owner)
        key = "foreign", address, state
        if key not in self._shared:
            self._shared[key] = Node("constant", detail=self.add(address, state))
        return int(self._shared[key].detail)


def _refuse(what: str) -> Any:
    def method(*_: object) -> NoReturn:
        raise UntraceableError(what)

    return method


class Symbol(NDArrayOperatorsMixin):
    """A number or a vector that depends on x, on y or on both."""

    def __init__(self, tape: Tape, node: Node, is_condition: bool = False) -> None:
        self._tape, self._node, self._is_condition = tape, node, is_condition

    __bool__ = _refuse("a branch on a value; use `where`")
    __len__ = _refuse("the length of a point")
    __iter__ = _refuse("a loop over coordinates")
    __float__ = __int__ = __index__ = __array__ = _refuse("a conversion to a plain value")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Symbol:
        # `total += term` is harmless on a number; on a vector it would change every alias.
        target = options.pop("out", [None])[0]
        in_place = target is not None and not (
            target is inputs[0] is self and not self._node.is_vector
        )
        if method != "__call__" or options or in_place:
            raise UntraceableError(f"this use of np.{ufunc.__name__}")
        return function(ufunc.__name__)(*inputs)

    def __array_function__(self, func: Any, _: Any, args: Any, kwargs: Any) -> Symbol:
        if kwargs or func not in _ARRAY_FUNCTIONS:
            raise UntraceableError(f"this use of np.{func.__name__}")
        return _ARRAY_FUNCTIONS[func](*args)

    def __getitem__(self, index: Any) -> Symbol:
        positions = np.asarray(index)
        whole = positions.dtype.kind in "iu" and positions.ndim <= 1 and positions.size > 0
        if not (whole and self._node.is_vector) or self._node.sides == BOTH or type(index) is tuple:
            raise UntraceableError(f"the index {index!r}")
        taken = Node("take", self._node, self._tape.array(positions))
        return Symbol(
            self._tape, taken if positions.ndim else Node("sum", taken), self._is_condition
        )

    def sum(self) -> Symbol:
        return Symbol(self._tape, Node("sum", self._node)) if self._node.is_vector else self

    def as_vector(self) -> Symbol:
        """This vector, or this number as a vector of one coordinate."""
        if self._node.is_vector:
            return self
        return emit("mul", Symbol(self._tape, self._tape.array(np.ones(1))), self)

    def dot(self, other: Any) -> Symbol:
        return _dot(self, other)


def emit(op: str, *operands: Any, is_condition: bool = False) -> Symbol:
    """Record an operation on symbols and constants."""
    symbols = [operand for operand in operands if isinstance(operand, Symbol)]
    tape, sides = symbols[0]._tape, 0
    for symbol in symbols:
        sides |= symbol._node.sides
    nodes = [
        o._node if isinstance(o, Symbol) else tape.constant(o, sides != BOTH) for o in operands
    ]
    return Symbol(tape, Node(op, *nodes), is_condition)


def _is_condition(value: Any) -> bool:
    return value._is_condition if isinstance(value, Symbol) else np.asarray(value).dtype == bool


def _of_pair(value: Any) -> bool:
    return isinstance(value, Symbol) and value._node.sides == BOTH


def _multiply(a: Any, b: Any) -> Symbol:
    if isinstance(b, numbers.Real):
        a, b = b, a
    if isinstance(a, numbers.Real) and _of_pair(b) and b._node.op == "mul":
        factor, rest = b._node.args
        if factor.op == "constant":  # Two factors become one: a tile pays for each.
            return emit("mul", float(a) * b._tape.numbers[factor.detail], Symbol(b._tape, rest))
    return emit("mul", a, b, is_condition=_is_condition(a) and _is_condition(b))


def _divide(a: Any, b: Any) -> Symbol:
    if _of_pair(a) and isinstance(b, numbers.Real) and 1e-30 < abs(float(b)) < 1e30:
        return _multiply(1 / float(b), a)
    return emit("div", a, b)


def _add(a: Any, b: Any) -> Symbol:
    if _is_condition(a) and _is_condition(b):  # Python counts them, and NumPy takes their `or`.
        raise UntraceableError("a sum of two conditions")
    return emit("add", a, b)


def _exp(a: Any) -> Symbol:
    return emit("exp2", _multiply(math.log2(math.e), a))


def _power(base: Any, exponent: Any) -> Symbol:
    if isinstance(base, numbers.Real) and float(base) > 0:
        return _exp(_multiply(math.log(base), exponent))
    if not isinstance(exponent, numbers.Real):
        raise UntraceableError("a power with a varying exponent")
    power = float(exponent)
    if power == 0.5:
        return emit("sqrt", base)
    if not power.is_integer():
        return _exp(_multiply(power, emit("log", base)))
    if power <= 0:
        return emit("div", 1.0, _power(base, -power)) if power else emit("where", base, 1.0, 1.0)
    if power == 1:
        return base
    root = _power(base, power // 2)
    square = emit("mul", root, root)
    return emit("mul", square, base) if power % 2 else square


def _dot(a: Any, b: Any) -> Symbol:
    if not all(v._node.is_vector if isinstance(v, Symbol) else np.size(v) > 1 for v in (a, b)):
        raise UntraceableError("a dot product with a number")
    if _is_condition(a) and _is_condition(b):
        raise UntraceableError("a dot product of two conditions")
    return emit("mul", a, b).sum()


def _logical(op: str) -> Callable[..., Symbol]:
    def combine(*conditions: Any) -> Symbol:
        if not all(map(_is_condition, conditions)):
            raise UntraceableError("a logical operation on numbers")
        return emit(
            op, *(conditions if len(conditions) == 2 else (1.0, *conditions)), is_condition=True
        )

    return combine


def _plain(op: str, is_condition: bool = False, order: int = 1) -> Callable[..., Symbol]:
    return lambda *operands: emit(op, *operands[::order], is_condition=is_condition)


def _keeping_conditions(op: str) -> Callable[..., Symbol]:
    return lambda *operands: emit(op, *operands, is_condition=all(map(_is_condition, operands)))


def _where(test: Any, a: Any, b: Any) -> Symbol:
    return emit("where", test, a, b, is_condition=_is_condition(a) and _is_condition(b))


_FUNCTIONS: dict[str, Callable[..., Symbol]] = {
    **{name: _plain(op) for name, op in ELEMENTARY.items()},
    **{op: _plain(op, True) for op in ("less", "less_equal", "equal", "not_equal")},
    "greater": _plain("less", True, order=-1),
    "greater_equal": _plain("less_equal", True, order=-1),
    "add": _add,
    "subtract": _plain("sub"),
    "multiply": _multiply,
    "divide": _divide,
    "fmod": _plain("fmod"),
    "negative": lambda a: _multiply(-1.0, a) if _of_pair(a) else emit("neg", a),
    "positive": lambda a: a,
    "square": lambda a: emit("mul", a, a),
    "power": _power,
    "exp": _exp,
    "absolute": _keeping_conditions("fabs"),
    "minimum": _keeping_conditions("minimum"),
    "maximum": _keeping_conditions("maximum"),
    "min": lambda a, b: _where(b < a, b, a),  # Python's own, which treat NaN differently.
    "max": lambda a, b: _where(b > a, b, a),
    "matmul": _dot,
    "bitwise_and": _logical("mul"),
    "bitwise_or": _logical("maximum"),
    "invert": _logical("sub"),
}

_ARRAY_FUNCTIONS: dict[Any, Callable[..., Symbol]] = {
    np.sum: Symbol.sum,
    np.dot: _dot,
    np.where: _where,
    np.linalg.norm: lambda a: emit("sqrt", emit("mul", a, a).sum()),
}


def function(name: str) -> Callable[..., Symbol]:
    """What the NumPy function of that name does to symbols."""
    if name not in _FUNCTIONS:
        raise UntraceableError(f"the function {name}")
    return _FUNCTIONS[name]


def nonnegative(point: Any) -> Any:
    """The point, which must have no negative coordinate."""
    if isinstance(point, Symbol):
        return emit("nonnegative", point)
    if np.any(point < 0):
        raise ValueError(
            "a value is negative, and the kernel is defined for non-negative data only"
        )
    return point


def narrow(point: Any, most: int) -> Any:
    """The point, which must have at most so many coordinates."""
    if isinstance(point, Symbol):
        return emit("narrow", point, most)
    if len(point) > most:
        raise KernelInputError("x", Fault.TOO_WIDE, False)
    return point


def lookup(table: np.ndarray, x: Any, y: Any) -> Any:
    """`table[x[0], y[0]]`, for points whose one coordinate must index the square table."""
    size = len(table)
    if isinstance(x, Symbol):
        row, column = emit("member", x, size), emit("member", y, size)
        return emit("lookup", Symbol(x._tape, x._tape.array(table)), size, row, column)
    if not all(point.shape == (1,) and point[0] in range(size) for point in (x, y)):
        raise ValueError(f"a point must be one whole number from 0 to {size - 1}")
    return table[int(x[0]), int(y[0])]
