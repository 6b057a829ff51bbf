"""Tells Numba that it can call a class of kernel or of loss. `construction` says how it does.

A constructor must see the constants in a call such as `Matern(1.5, length_scale)`. Numba's types
carry the value of a literal integer or string, but not that of a float or a list. So, before a
function is typed, each such argument of a constructor is replaced by a `Static`.
"""

import functools
import inspect
import operator
from types import ModuleType
from typing import Any

import numpy as np
from numba import types
from numba.core import errors, ir, rewrites
from numba.extending import lower_builtin

from nbkernels._compile.cache import PER_PROCESS
from nbkernels._compile.faults import TypingError
from nbkernels._compile.internals import define_variable, type_calls, type_operator
from nbkernels._compile.record_layout import RecordType
from nbkernels._compile.records import is_a, is_ours
from nbkernels._compile.static import Static

# Users' classes go by key. Pickling would make a copy of one that was defined in `__main__`.
USER_CLASSES: dict[str, type] = {}
USER_KEYS: dict[type, str] = {}

_OPERATORS = operator.add, operator.sub, operator.mul, operator.truediv, operator.pow
_OPERANDS = "left", "right"


def _construction() -> ModuleType:
    """The module that does the work. It needs the tracer, so it loads only to compile a call."""
    from nbkernels._compile import construction

    return construction


def register_constructor(cls: type) -> None:
    """Let compiled code call a class of kernel or of loss, as Python does."""
    if not is_ours(cls):
        key = f"{cls.__module__}.{cls.__qualname__}"
        while key in USER_CLASSES:  # A notebook, or a function, may define one name many times.
            key += "'"
        USER_CLASSES[key] = cls
        USER_KEYS[cls] = key

    # The class's signature is read late, since `dataclass` has yet to write its constructor.
    def resolve(args: Any, kws: Any) -> Any:
        return _construction().constructor_signature(cls, args, kws)

    @lower_builtin(cls, types.VarArg(types.Any))
    def construct(*arguments: Any) -> Any:
        return _construction().generate(cls, list(inspect.signature(cls).parameters), *arguments)

    type_calls(cls, resolve, literals=True)


def register_operators(cls: type) -> None:
    """Let compiled code apply +, -, *, / and ** to records of a class, by its Python methods."""

    def resolve(function: Any, args: Any, kws: Any) -> Any:
        if len(args) != 2 or not any(is_a(kind, cls) for kind in args):
            return None
        given = dict(zip(_OPERANDS, args, strict=True))
        try:
            return _construction().signature_of(function, _OPERANDS, given).replace(pysig=None)
        except TypingError as error:  # Numba would bury that among the operator's candidates.
            raise TypeError(error.msg) from None

    def generate(function: Any, *arguments: Any) -> Any:
        return _construction().generate(function, _OPERANDS, *arguments)

    pairs = [(RecordType, other) for other in (RecordType, types.Number, types.IntegerLiteral)]
    for function in _OPERATORS:
        type_operator(function, functools.partial(resolve, function))
        for operands in (*pairs, (types.Number, RecordType)):
            lower_builtin(function, *operands)(functools.partial(generate, function))


# Showing a constructor its constants


def _constant(function_ir: Any, variable: Any) -> Any:
    """The value of a variable, if Numba can tell it; otherwise None."""
    try:
        return function_ir.infer_constant(variable.name)
    except errors.ConstantInferenceError:
        return None


def _as_static(value: Any) -> Static | None:
    """The value as a `Static`, if it is a float, a sequence of numbers or a plain function."""
    if isinstance(value, list | tuple) and all(isinstance(item, int | float) for item in value):
        return Static(tuple(value))
    if isinstance(value, float):
        return Static(float(value))
    if inspect.isfunction(value) or isinstance(value, np.ufunc):
        return Static(value, identity=(id(value), PER_PROCESS))
    return None


@rewrites.register_rewrite("before-inference")
class _ShowConstants(rewrites.Rewrite):
    """Numba applies this to each block of every function that it compiles."""

    def match(self, function_ir: Any, block: Any, typemap: Any, calltypes: Any) -> bool:
        self._function_ir = function_ir
        self._block = block
        for statement in block.find_insts(ir.Assign):
            call = statement.value
            if not (isinstance(call, ir.Expr) and call.op == "call"):
                continue
            callee = _constant(function_ir, call.func)
            if not (inspect.isclass(callee) and hasattr(callee, "_literal_fields")):
                continue
            for variable in [*call.args, *dict(call.kws).values()]:
                static = _as_static(_constant(function_ir, variable))
                if static is not None:
                    self._found = statement, variable, static
                    return True
        return False

    def apply(self) -> Any:
        statement, variable, static = self._found
        block = self._block
        original = self._function_ir.get_definition(variable)
        if callable(static.value) and isinstance(original, ir.Global | ir.FreeVar):
            original.value = static  # Numba has no type for a plain function.
        replacement = block.scope.redefine("$constant", statement.loc)
        value = ir.Global("constant", static, statement.loc)
        define_variable(self._function_ir, replacement, value)
        block.body.insert(block.body.index(statement), ir.Assign(value, replacement, statement.loc))

        call = statement.value
        call.args = [replacement if given is variable else given for given in call.args]
        call.kws = [(name, replacement if given is variable else given) for name, given in call.kws]
        return block
