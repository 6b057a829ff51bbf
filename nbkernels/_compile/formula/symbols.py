"""Stand-ins for points, which record what a formula does to them.

A symbol offers only operations whose meaning is the same for every width and every tile.
Anything else (`len`, a slice, a loop, `if`) raises, and the formula takes the scalar path instead.

Operators and NumPy's functions reach a symbol through NumPy's protocols. The tables `_UFUNCS` and
`_ARRAY_FUNCTIONS` say what each of them records.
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
from nbkernels._compile.formula.parameters import Parameter, is_unknown

# Between these limits, the reciprocal of a divisor is well within the range of float32.
_SMALLEST_INVERTED = 1e-30
_LARGEST_INVERTED = 1e30

_LOGARITHM_OF_ZERO = -1e15  # Finite, so that 0 ** 0 is 1. Any other power of 0 is 0 or infinite.


class UntraceableError(TypeError):
    """The formula uses something that has no meaning on a tile. The message names it."""


class Tape:
    """The constants met while tracing one formula.

    Attributes:
        numbers: The number in each slot, which may be a `Parameter`.
        arrays: Each constant vector, under the first of its two slots. Those hold its offset, which
            stays 0 until the tape is packed, and its length.
        owners: Objects that must outlive the addresses in the slots.
        known_slopes: What `with_slope` has noted, for each node.
    """

    def __init__(self) -> None:
        self.numbers: list[Any] = []
        self.arrays: dict[int, Any] = {}
        self.owners: list[object] = []
        self.known_slopes: dict[Node, tuple[Symbol, Callable[[], Symbol]]] = {}
        self._shared_slots: dict[object, int] = {}

    def _append(self, *values: Any) -> int:
        """Give the values new, consecutive slots, and return the first."""
        first = len(self.numbers)
        self.numbers += values
        return first

    def _share(self, key: object, *values: Any) -> int:
        """Return the first slot of the values known by `key`, and append them if they are new."""
        if key not in self._shared_slots:
            self._shared_slots[key] = self._append(*values)
        return self._shared_slots[key]

    def constant(self, value: Any, shared: bool) -> Node:
        """Return a node for a number or a vector.

        Equal numbers, and parameters with the same expression, get one slot if they are `shared`.
        Those that act on one point must be, so that f(x) and f(y) have the same graph.
        """
        if isinstance(value, Parameter):
            if value.is_vector:
                return self.array(value)
            slot = self._share(value.key, value) if shared else self._append(value)
            return Node("constant", detail=slot)

        array = np.asarray(value)
        if array.dtype.kind not in "biuf" or array.ndim > 1 or array.size == 0:
            raise UntraceableError(f"arithmetic with {type(value).__name__}")
        array = array.astype(np.float64)
        if array.size > 1:
            return self.array(array)
        number = array.item()
        slot = self._share(array.tobytes(), number) if shared else self._append(number)
        return Node("constant", detail=slot)

    def array(self, values: Any) -> Node:
        """Return a node for a vector of constants. Equal vectors always share their slots."""
        if isinstance(values, Parameter):
            slot = self._share(values.key, 0.0, Parameter("length", values))
            self.arrays.setdefault(slot, values)
            return Node("array", detail=slot)

        key = ("array", values.astype(np.float64).tobytes())
        slot = self._share(key, 0.0, values.size)
        self.arrays.setdefault(slot, values.ravel())
        return Node("array", detail=slot)

    def foreign(self, address: Any, state: Any, owner: object) -> int:
        """Return the first of two slots that hold the addresses of foreign code and of its state.

        Addresses are small enough to be exact in a double. `owner` keeps both valid.
        """
        self.owners.append(owner)
        return self._share(("foreign", repr(address), repr(state)), address, state)


def _refuse(what: str) -> Any:
    """Make a method that raises an `UntraceableError` about `what`."""

    def method(*_: object) -> NoReturn:
        raise UntraceableError(what)

    return method


class Symbol(NDArrayOperatorsMixin):
    """A number or a vector that depends on x, on y or on both.

    Its attributes are private, so that a formula cannot mistake them for an array's.

    Args:
        tape: Where the constants that it meets are kept.
        node: The graph that computes it.
        is_condition: Whether it stands for booleans, which the graph holds as 1 and 0.
    """

    def __init__(self, tape: Tape, node: Node, is_condition: bool = False) -> None:
        self._tape = tape
        self._node = node
        self._is_condition = is_condition

    __bool__ = _refuse("a branch on a value; use `where`")
    __len__ = _refuse("the length of a point")
    __iter__ = _refuse("a loop over coordinates")
    __float__ = __int__ = __index__ = __array__ = _refuse("a conversion to a plain value")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Symbol:
        target = options.pop("out", [None])[0]
        # `total += term` only rebinds a number. On a vector it would have to change every alias.
        rebinds_number = target is self and inputs[0] is self and not self._node.is_vector
        writes_in_place = target is not None and not rebinds_number
        if method != "__call__" or options or writes_in_place:
            raise UntraceableError(f"this use of np.{ufunc.__name__}")
        return symbolic_function(ufunc.__name__)(*inputs)

    def __array_function__(self, func: Any, _: Any, args: Any, kwargs: Any) -> Symbol:
        if kwargs or func not in _ARRAY_FUNCTIONS:
            raise UntraceableError(f"this use of np.{func.__name__}")
        return _ARRAY_FUNCTIONS[func](*args)

    def __getitem__(self, index: Any) -> Symbol:
        """Take one coordinate, or a list of them, from a vector that depends on one point."""
        if is_unknown(index) and index.is_vector:  # The columns of a kernel in compiled code.
            return Symbol(self._tape, Node("take", self._node, self._tape.array(index)))

        positions = np.asarray(index)
        are_integers = positions.dtype.kind in "iu" and positions.size > 0
        has_one_axis = positions.ndim <= 1 and type(index) is not tuple
        can_be_indexed = self._node.is_vector and self._node.sides != BOTH
        if not (are_integers and has_one_axis and can_be_indexed):
            raise UntraceableError(f"the index {index!r}")
        node = Node("take", self._node, self._tape.array(positions))
        if positions.ndim == 0:
            node = Node("sum", node)  # This turns a vector of one coordinate into a number.
        return Symbol(self._tape, node, self._is_condition)

    def sum(self) -> Symbol:
        """The sum of this vector's coordinates. A number is its own sum."""
        if not self._node.is_vector:
            return self
        return Symbol(self._tape, Node("sum", self._node))

    def dot(self, other: Any) -> Symbol:
        """The dot product with another vector, symbolic or constant."""
        return _dot(self, other)

    def as_vector(self) -> Symbol:
        """This vector, or this number as a vector of one coordinate."""
        if self._node.is_vector:
            return self
        one = Symbol(self._tape, self._tape.array(np.ones(1)))
        return _record("mul", one, self)


def _record(op: str, *operands: Any, is_condition: bool = False) -> Symbol:
    """Return the symbol for an operation on symbols and constants. At least one is a symbol."""
    symbols = [operand for operand in operands if isinstance(operand, Symbol)]
    tape = symbols[0]._tape
    sides = 0
    for symbol in symbols:
        sides |= symbol._node.sides
    nodes = []
    for operand in operands:
        if isinstance(operand, Symbol):
            nodes.append(operand._node)
        else:
            nodes.append(tape.constant(operand, shared=sides != BOTH))
    return Symbol(tape, Node(op, *nodes), is_condition)


def _are_conditions(*values: Any) -> bool:
    """Whether all of these symbols and constants are boolean."""
    for value in values:
        if isinstance(value, Symbol):
            if not value._is_condition:
                return False
        elif isinstance(value, Parameter) or np.asarray(value).dtype != bool:
            return False
    return True


def _is_vector(value: Any) -> bool:
    if isinstance(value, Parameter):
        return value.is_vector
    return value._node.is_vector if isinstance(value, Symbol) else np.size(value) > 1


def _is_number(value: Any) -> bool:
    """Whether the value is one number that depends on neither point."""
    return not value.is_vector if isinstance(value, Parameter) else isinstance(value, numbers.Real)


def _as_float(number: Any) -> Any:
    return number if isinstance(number, Parameter) else float(number)


def _depends_on_both(value: Any) -> bool:
    """Whether the value is computed for every pair of points, so that each operation counts."""
    return isinstance(value, Symbol) and value._node.sides == BOTH


def _add(a: Any, b: Any) -> Symbol:
    if _are_conditions(a, b):  # Python counts them, and NumPy takes their `or`.
        raise UntraceableError("a sum of two conditions")
    return _record("add", a, b)


def _multiply(a: Any, b: Any) -> Symbol:
    """Record a product with any constant first, and fold c1 * (c2 * rest) into (c1 c2) * rest."""
    if _is_number(b):
        a, b = b, a
    if _is_number(a) and _depends_on_both(b) and b._node.op == "mul":
        factor, rest = b._node.args
        if factor.op == "constant":
            folded = _as_float(a) * b._tape.numbers[factor.detail]
            return _record("mul", folded, Symbol(b._tape, rest))
    return _record("mul", a, b, is_condition=_are_conditions(a, b))


def _negate(a: Any) -> Symbol:
    if _depends_on_both(a):
        return _multiply(-1.0, a)  # As a factor, the sign can fold into a neighbouring constant.
    return _record("neg", a)


def _divide(a: Any, b: Any) -> Symbol:
    """Record a quotient. In the work for each pair, a constant divisor becomes a faster factor."""
    if not (_is_number(b) and _depends_on_both(a)):
        return _record("div", a, b)
    size = 1.0 if is_unknown(b) else abs(float(b))
    if size <= _SMALLEST_INVERTED or size >= _LARGEST_INVERTED:
        return _record("div", a, b)
    return _multiply(1 / _as_float(b), a)


def _square(a: Any) -> Symbol:
    return _record("mul", a, a)


def _exp(a: Any) -> Symbol:
    # The factor log2(e) usually folds into a constant such as gamma, and so costs nothing.
    return _record("exp2", _multiply(math.log2(math.e), a))


def _any_power(base: Symbol, exponent: Parameter) -> Symbol:
    """Record a power in a form that is right for every exponent, whole or not."""
    logarithm = _record("maximum", _record("log", _record("fabs", base)), _LOGARITHM_OF_ZERO)
    return _exp(_multiply(exponent, logarithm)) * _where(base < 0, (-1.0) ** exponent, 1.0)


def _power(base: Any, exponent: Any) -> Symbol:
    """Record a power, of which the exponent or a positive base must be constant."""
    if _is_number(base) and float(base) > 0:
        logarithm = np.log(base) if isinstance(base, Parameter) else math.log(base)
        return _exp(_multiply(logarithm, exponent))
    if not _is_number(exponent):
        raise UntraceableError("a power with a varying exponent")
    if is_unknown(exponent):
        return _any_power(base, exponent)
    power = float(exponent)
    if power == 0.5:
        return _record("sqrt", base)
    if not power.is_integer():
        return _exp(_multiply(power, _record("log", base)))
    if power < 0:
        return _record("div", 1.0, _power(base, -power))
    if power == 0:
        return _record("where", base, 1.0, 1.0)  # Ones in the shape of the base, even at a NaN.
    if power == 1:
        return base
    square = _square(_power(base, power // 2))
    return _record("mul", square, base) if power % 2 == 1 else square


def _dot(a: Any, b: Any) -> Symbol:
    if not (_is_vector(a) and _is_vector(b)):
        raise UntraceableError("a dot product with a number")
    if _are_conditions(a, b):
        raise UntraceableError("a dot product of two conditions")
    return _record("mul", a, b).sum()


def _norm(a: Any) -> Symbol:
    return _record("sqrt", _square(a).sum())


def _where(condition: Any, a: Any, b: Any) -> Symbol:
    return _record("where", condition, a, b, is_condition=_are_conditions(a, b))


def _arithmetic(op: str) -> Callable[..., Symbol]:
    """Make a function that records `op`, whose result is a number."""
    return lambda *operands: _record(op, *operands)


def _comparison(op: str) -> Callable[..., Symbol]:
    """Make a function that records `op`, whose result is a condition."""
    return lambda a, b: _record(op, a, b, is_condition=True)


def _type_preserving(op: str) -> Callable[..., Symbol]:
    """Make a function that records `op`, whose result is a condition if its operands are."""
    return lambda *operands: _record(op, *operands, is_condition=_are_conditions(*operands))


def _logical(op: str, a: Any, b: Any) -> Symbol:
    """Record a logical operation as the arithmetic `op` on ones and zeros."""
    if not _are_conditions(a, b):
        raise UntraceableError("a logical operation on numbers")
    return _record(op, a, b, is_condition=True)


_UFUNCS: dict[str, Callable[..., Symbol]] = {
    **{name: _arithmetic(op) for name, op in ELEMENTARY.items()},
    "add": _add,
    "subtract": _arithmetic("sub"),
    "multiply": _multiply,
    "divide": _divide,
    "fmod": _arithmetic("fmod"),
    "negative": _negate,
    "positive": lambda a: a,
    "square": _square,
    "power": _power,
    "exp": _exp,
    "matmul": _dot,
    "absolute": _type_preserving("fabs"),
    "minimum": _type_preserving("minimum"),
    "maximum": _type_preserving("maximum"),
    "less": _comparison("less"),
    "less_equal": _comparison("less_equal"),
    "equal": _comparison("equal"),
    "not_equal": _comparison("not_equal"),
    "greater": lambda a, b: _record("less", b, a, is_condition=True),
    "greater_equal": lambda a, b: _record("less_equal", b, a, is_condition=True),
    "bitwise_and": lambda a, b: _logical("mul", a, b),
    "bitwise_or": lambda a, b: _logical("maximum", a, b),
    "invert": lambda a: _logical("sub", True, a),
    # Python's own two, which unlike NumPy's ignore a NaN in second place.
    "min": lambda a, b: _where(b < a, b, a),
    "max": lambda a, b: _where(b > a, b, a),
}

_ARRAY_FUNCTIONS: dict[Any, Callable[..., Symbol]] = {
    np.sum: Symbol.sum,
    np.dot: _dot,
    np.where: _where,
    np.linalg.norm: _norm,
}


def symbolic_function(name: str) -> Callable[..., Symbol]:
    """Return the function that does to symbols what the ufunc of that name does to arrays."""
    if name not in _UFUNCS:
        raise UntraceableError(f"the function {name}")
    return _UFUNCS[name]


def with_slope(value: Any, argument: Any, slope: Callable[[], Any]) -> Any:
    """Return the value, and note its derivative in an argument, which `slope` computes if needed.

    A kernel that is smooth in the squared distance, but is written with its root, needs this for
    `tangents`. The chain rule through that root would divide 0 by 0 where two points meet.
    """
    if isinstance(value, Symbol):
        value._tape.known_slopes[value._node] = argument, slope
    return value


# The checks that built-in kernels make of their points. Each raises at once for a real point. For a
# symbol it records a node, and the generated code makes the check.


def nonnegative(point: Any) -> Any:
    """Return the point, which must have no negative coordinate."""
    if isinstance(point, Symbol):
        return _record("nonnegative", point)
    if np.any(point < 0):
        raise ValueError(
            "a value is negative, and the kernel is defined for non-negative data only"
        )
    return point


def narrow(point: Any, most: int) -> Any:
    """Return the point, which must have at most `most` coordinates."""
    if isinstance(point, Symbol):
        return _record("narrow", point, most)
    if len(point) > most:
        raise KernelInputError("x", Fault.TOO_WIDE, False)
    return point


def lookup(table: np.ndarray, x: Any, y: Any) -> Any:
    """Return `table[x[0], y[0]]`, for points whose one coordinate must index the square table."""
    size = len(table)
    if isinstance(x, Symbol):
        row = _record("member", x, size)
        column = _record("member", y, size)
        entries = Symbol(x._tape, x._tape.array(table))
        return _record("lookup", entries, size, row, column)
    for point in x, y:
        if point.shape != (1,) or point[0] not in range(size):
            raise ValueError(f"a point must be one whole number from 0 to {size - 1}")
    return table[int(x[0]), int(y[0])]
