"""The lane-by-lane operations of a formula, written once for numbers and for vectors."""

import operator
from collections.abc import Callable

from nbkernels._compile import vector_math
from nbkernels._compile.assembler import Value

# NumPy's names for the elementary functions that a formula may use, and the C library's.
ELEMENTARY = {
    **{name: name for name in ("sqrt", "exp2", "expm1", "log", "log1p", "fabs", "erf")},
    **{name: name for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{"absolute": "fabs", "arcsin": "asin", "arccos": "acos", "arctan": "atan"},
}


def _indicator(compare: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    return lambda a, b: compare(a, b).select(a.like(1.0), 0.0)


def _keeping_nan(choose: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    return lambda a, b: b.differs(b).select(b, choose(a, b))


_OPERATIONS: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "fmod": lambda a, b: Value(a.code, a.code.builder.frem(a.ir, b.ir)),
    "neg": lambda a: -0.0 - a,
    "minimum": _keeping_nan(Value.at_most),
    "maximum": _keeping_nan(Value.at_least),
    "less": _indicator(operator.lt),
    "less_equal": _indicator(operator.le),
    "equal": _indicator(Value.equals),
    "not_equal": _indicator(Value.differs),
    "where": lambda condition, a, b: condition.differs(0.0).select(a, b),
}


def apply(op: str, *operands: Value) -> Value:
    """Emit one operation."""
    if op in _OPERATIONS:
        return _OPERATIONS[op](*operands)
    return vector_math.elementary(op, *operands)
