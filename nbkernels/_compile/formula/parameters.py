"""Stand-ins for a kernel's fields, which record what a formula computes from them.

In `np.exp(-self.gamma * d)`, the constant that the tile reads is -gamma log2(e). A `Parameter`
keeps it as that expression. So a kernel that compiled code builds from a number can compute its
constants without tracing again, and a graph never changes because two numbers happen to be equal.

From Python every parameter has a value too, to which it turns when it is used in any other way,
as in a branch. Those of a kernel being built in compiled code have none, and then raise.

Besides NumPy's names for elementwise functions, a parameter's `op` is one of these:

    field     the field with the path `detail`; for compiled code, that of an argument
    number    the number `detail`
    item      the item `detail` of a vector
    slice     the array whose offset and length are the items `detail` and `detail + 1` of a vector
    length    the length of a vector
    all       whether a vector of conditions holds throughout
"""

from __future__ import annotations

import contextlib
import math
import numbers
import operator
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np
from numba import types
from numpy.lib.mixins import NDArrayOperatorsMixin

from nbkernels._compile.formula.operations import ELEMENTARY

FUNCTIONS = {**ELEMENTARY, "exp": "exp"}  # From NumPy's names to the C library's.

# What computes a known value. These are Python's own, so tracing does not change a constant.
_ON_VALUES: dict[str, Callable[..., Any]] = {
    **{name: getattr(math, c_name) for name, c_name in FUNCTIONS.items()},
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "power": operator.pow,
    "negative": operator.neg,
    "positive": operator.pos,
    "square": lambda a: a * a,
    "minimum": np.minimum,
    "maximum": np.maximum,
}
CONDITIONS = "less", "less_equal", "greater", "greater_equal", "equal", "not_equal", "isfinite"


class NeedsValue(BaseException):
    """Code needs the value of a parameter that has none. No `except Exception` may hide that.

    Its one argument is the set of paths of the fields on which the parameter depends.
    """


class Checks:
    """The conditions on parameters that a constructor tests, and the outcome that each is given.

    Args:
        outcomes: Those of the first conditions. Any further one is taken to be false.
    """

    def __init__(self, outcomes: list[bool]) -> None:
        self.outcomes = outcomes
        self.conditions: list[Parameter] = []

    def decide(self, condition: Parameter) -> bool:
        """Record a condition, and return its outcome."""
        if len(self.conditions) == len(self.outcomes):
            self.outcomes.append(False)
        self.conditions.append(condition)
        return self.outcomes[len(self.conditions) - 1]

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        """Decide the conditions that are tested meanwhile."""
        token = _CHECKS.set(self)
        try:
            yield
        finally:
            _CHECKS.reset(token)


_CHECKS: ContextVar[Checks | None] = ContextVar("checks", default=None)


def _on_value(function: Callable[..., Any]) -> Any:
    """Make a method that applies `function` to a parameter's value."""
    return lambda self, *args: function(self.known(), *args)


class Parameter(NDArrayOperatorsMixin):
    """A number or a vector that depends on a kernel's fields alone.

    Attributes:
        op: The operation that computes it.
        args: The parameters that the operation takes.
        detail: A path, an index or a number, whose meaning depends on `op`.
        value: Its value, or None if only the compiled code will know that.
        is_vector: Whether it is a vector. Those of one expression all come from one field.
        key: The whole expression, hashable.
    """

    _numba_type_ = types.float64  # As a field of a record. An argument has its own.

    def __init__(
        self,
        op: str,
        *args: Parameter,
        detail: Any = None,
        value: Any = None,
        is_vector: bool = False,
    ) -> None:
        self.op = op
        self.args = args
        self.detail = detail
        self.value = value
        self.is_vector = is_vector
        self.key: tuple[Any, ...] = (op, detail, *[argument.key for argument in args])

    def paths(self) -> set[tuple[Any, ...]]:
        """The paths of the fields on which it depends."""
        if self.op == "field":
            return {self.detail}
        return set().union(*[argument.paths() for argument in self.args])

    def source(self) -> Parameter:
        """For a vector, the field or slice from which it is computed item by item."""
        if self.op in ("field", "slice"):
            return self
        return next(argument for argument in self.args if argument.is_vector).source()

    def known(self) -> Any:
        """Return its value, or raise `NeedsValue`."""
        if self.value is None:
            raise NeedsValue(self.paths())
        return self.value

    def all(self) -> Parameter:
        """Whether this condition holds for every item."""
        return Parameter("all", self) if self.is_vector else self

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if any(hasattr(operand, "_tape") for operand in inputs if type(operand) is not Parameter):
            return NotImplemented  # The symbol of a point records this.
        target = options.pop("out", [self])[0]  # `a *= b` only rebinds a number.
        are_numbers = all(isinstance(operand, Parameter | numbers.Real) for operand in inputs)
        if method == "__call__" and are_numbers and target is self and not options:
            recorded = apply(ufunc.__name__, *inputs)
            if recorded is not None:
                return recorded
        if target is not self:
            options["out"] = target
        return getattr(ufunc, method)(*map(value_of, inputs), **options)

    def __array_function__(self, function: Any, _: Any, args: Any, kwargs: Any) -> Any:
        if function is np.all and len(args) == 1 and not kwargs:
            return self.all()
        if any(hasattr(operand, "_tape") for operand in args if type(operand) is not Parameter):
            return NotImplemented
        keywords = {name: value_of(operand) for name, operand in kwargs.items()}
        return function(*map(value_of, args), **keywords)

    def __bool__(self) -> bool:
        checks = _CHECKS.get()
        if self.value is None and checks is not None and self.op in (*CONDITIONS, "all"):
            if self.is_vector:
                raise NeedsValue(self.paths())
            return checks.decide(self)
        return bool(self.known())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.known(), dtype)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.known(), name)

    def __repr__(self) -> str:
        return repr(self.key)

    __float__ = _on_value(float)
    __int__ = _on_value(int)
    __round__ = _on_value(round)
    __hash__ = _on_value(hash)
    __len__ = _on_value(len)
    __getitem__ = _on_value(operator.getitem)


def value_of(operand: Any) -> Any:
    """A parameter's value, in any list or tuple too; or else the operand itself."""
    if type(operand) in (list, tuple):
        return type(operand)(map(value_of, operand))
    return operand.known() if isinstance(operand, Parameter) else operand


def is_unknown(operand: Any) -> bool:
    """Whether this is a parameter whose value only compiled code will have."""
    return isinstance(operand, Parameter) and operand.value is None


def as_parameter(number: Any) -> Parameter:
    """A plain number as a parameter. A parameter is returned as it is."""
    if isinstance(number, Parameter):
        return number
    return Parameter("number", detail=float(number), value=float(number))


def apply(name: str, *operands: Any) -> Parameter | None:
    """Record the ufunc of this name on parameters and numbers; None if it needs their values."""
    args = [as_parameter(operand) for operand in operands]
    values = [argument.value for argument in args]
    if None not in values:
        if name not in _ON_VALUES:
            return None
        return Parameter(name, *args, value=float(_ON_VALUES[name](*values)))

    sources = {argument.source().key for argument in args if argument.is_vector}
    if (name not in _ON_VALUES and name not in CONDITIONS) or len(sources) > 1:
        return None
    return Parameter(name, *args, is_vector=bool(sources))
