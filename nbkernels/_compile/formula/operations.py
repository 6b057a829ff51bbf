"""The LLVM code of a formula's elementwise operations, written once for numbers and for vectors.

A condition is a float, 1 or 0, so that every node of a graph has the same element type.
"""

import operator
from collections.abc import Callable

from nbkernels._compile.simd import vector_math
from nbkernels._compile.simd.assembler import Value

# The elementary functions that a formula may use. Each NumPy name maps to the C library's, which is
# also the `op` of its node. `exp` is missing because `symbols` writes it in terms of `exp2`.
ELEMENTARY = {
    "sqrt": "sqrt",
    "exp2": "exp2",
    "expm1": "expm1",
    "log": "log",
    "log1p": "log1p",
    "fabs": "fabs",
    "erf": "erf",
    "sin": "sin",
    "cos": "cos",
    "tan": "tan",
    "sinh": "sinh",
    "cosh": "cosh",
    "tanh": "tanh",
    "absolute": "fabs",
    "arcsin": "asin",
    "arccos": "acos",
    "arctan": "atan",
}


def _indicator(compare: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    """Make a comparison give 1 or 0, in the type of its operands."""
    return lambda a, b: compare(a, b).select(a.like(1.0), 0.0)


def _propagating_nan(choose: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    """Make a minimum or a maximum keep a NaN in its second operand too, as NumPy's do."""
    return lambda a, b: b.differs(b).select(b, choose(a, b))


_OPERATIONS: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "fmod": lambda a, b: Value(a.code, a.code.builder.frem(a.ir, b.ir)),
    "neg": lambda a: -0.0 - a,  # 0.0 - a would not change the sign of a zero.
    "minimum": _propagating_nan(Value.minimum),
    "maximum": _propagating_nan(Value.maximum),
    "less": _indicator(operator.lt),
    "less_equal": _indicator(operator.le),
    "equal": _indicator(Value.equals),
    "not_equal": _indicator(Value.differs),
    "where": lambda condition, a, b: condition.differs(0.0).select(a, b),
}


def apply(op: str, *operands: Value) -> Value:
    """Emit the code of one elementwise operation, and return its result."""
    if op in _OPERATIONS:
        return _OPERATIONS[op](*operands)
    return vector_math.elementary(op, *operands)
