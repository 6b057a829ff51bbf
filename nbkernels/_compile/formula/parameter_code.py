"""The code that computes a `Parameter` or a formula's constants, as compiled code builds a kernel.

Each operation is the plain one of IEEE 754 or the C library, so the result is that of Python.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from nbkernels._compile.formula.parameters import FUNCTIONS, Parameter, as_parameter
from nbkernels._compile.formula.tracing import PendingConstants
from nbkernels._compile.quick import new_array
from nbkernels._compile.record_layout import load_field

_DOUBLE = ir.DoubleType()
_INSTRUCTIONS = {"add": "fadd", "subtract": "fsub", "multiply": "fmul", "divide": "fdiv"}
_COMPARISONS = {
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
    "equal": "==",
}
_C_FUNCTIONS = {**FUNCTIONS, "power": "pow", "minimum": "fmin", "maximum": "fmax"}

_OWNERS: list[object] = []  # Keeps alive the foreign code whose addresses are in machine code.


class ParameterCode:
    """Generates parameters from the arguments of a constructor.

    Args:
        context: Numba's context.
        builder: llvmlite's builder.
        kinds: The Numba types of the arguments. A field's path starts with a position among them.
        values: Their LLVM values.
    """

    def __init__(
        self, context: Any, builder: Any, kinds: Sequence[Any], values: Sequence[Any]
    ) -> None:
        self.context = context
        self.builder = builder
        self._arguments = list(zip(kinds, values, strict=True))

    def field(self, path: tuple[Any, ...]) -> tuple[Any, Any]:
        """The Numba type and the value at a path. No reference to it is counted."""
        position, *names = path
        kind, value = self._arguments[position]
        for name in names:
            index = [field for field, _ in kind.layout].index(name)
            value = load_field(self.context, self.builder, kind, value, index)
            kind = kind.layout[index][1]
        return kind, value

    def number(self, parameter: Any, k: Any = None) -> Any:
        """A parameter or a plain number, as a double. For a vector it is item k."""
        parameter = as_parameter(parameter)
        builder = self.builder
        if parameter.value is not None:
            return _DOUBLE(parameter.value)
        if parameter.op in ("field", "slice") and parameter.is_vector:
            return self._item(parameter, k)
        if parameter.op == "field":
            kind, value = self.field(parameter.detail)
            return self.context.cast(builder, value, kind, types.float64)
        if parameter.op == "item":
            return self._item(parameter.args[0], cgutils.intp_t(parameter.detail))
        if parameter.op == "length":
            return builder.sitofp(self.length(parameter.args[0]), _DOUBLE)

        operands = [self.number(argument, k) for argument in parameter.args]
        if parameter.op in _INSTRUCTIONS:
            return getattr(builder, _INSTRUCTIONS[parameter.op])(*operands)
        if parameter.op in _C_FUNCTIONS:
            prototype = ir.FunctionType(_DOUBLE, [_DOUBLE] * len(operands))
            name = _C_FUNCTIONS[parameter.op]
            return builder.call(
                cgutils.get_or_insert_function(builder.module, prototype, name), operands
            )
        if parameter.op == "square":
            return builder.fmul(operands[0], operands[0])
        if parameter.op == "negative":
            return builder.fneg(operands[0])
        if parameter.op == "positive":
            return operands[0]
        return builder.uitofp(self.condition(parameter, k), _DOUBLE)

    def condition(self, parameter: Parameter, k: Any = None) -> Any:
        """A condition on parameters, as one bit. For a vector it is item k."""
        builder = self.builder
        if parameter.op == "all":
            (vector,) = parameter.args
            holds = cgutils.alloca_once_value(builder, cgutils.true_bit)
            with cgutils.for_range(builder, self.length(vector)) as loop:
                item = self.condition(vector, loop.index)
                builder.store(builder.and_(builder.load(holds), item), holds)
            return builder.load(holds)

        operands = [self.number(argument, k) for argument in parameter.args]
        if parameter.op == "isfinite":
            return builder.fcmp_ordered("==", builder.fsub(operands[0], operands[0]), _DOUBLE(0))
        if parameter.op == "not_equal":
            return builder.fcmp_unordered("!=", *operands)
        return builder.fcmp_ordered(_COMPARISONS[parameter.op], *operands)

    def length(self, vector: Any) -> Any:
        """The length of a vector parameter, or of an array."""
        if isinstance(vector, np.ndarray):
            return cgutils.intp_t(len(vector))
        source = vector.source()
        if source.op == "slice":
            return self._integer(source.args[0], source.detail + 1)
        kind, value = self.field(source.detail)
        return self.context.make_array(kind)(self.context, self.builder, value).nitems

    def _integer(self, vector: Parameter, slot: int) -> Any:
        return self.builder.fptosi(self._item(vector, cgutils.intp_t(slot)), cgutils.intp_t)

    def _item(self, vector: Any, k: Any) -> Any:
        """Item k of an array, or of a vector that is a field or a slice, as a double."""
        context = self.context
        builder = self.builder
        if isinstance(vector, np.ndarray):
            kind = types.Array(types.float64, 1, "C", readonly=True)
            value = context.get_constant_generic(builder, kind, vector.astype(np.float64))
        elif vector.op == "slice":
            (whole,) = vector.args
            return self._item(whole, builder.add(self._integer(whole, vector.detail), k))
        else:
            kind, value = self.field(vector.detail)
        data = context.make_array(kind)(context, builder, value).data
        item = context.unpack_value(builder, kind.dtype, builder.gep(data, [k]))
        return context.cast(builder, item, kind.dtype, types.float64)

    def constants(self, pending: PendingConstants) -> Any:
        """A new array of a formula's constants, laid out as `tracing` does."""
        builder = self.builder
        _OWNERS.extend(pending.owners)
        offsets = {}
        size = cgutils.intp_t(len(pending.numbers))
        for slot, vector in pending.arrays.items():
            offsets[slot] = size
            size = builder.add(size, self.length(vector))
        with_spare = builder.add(size, cgutils.intp_t(1))
        array = new_array(self.context, builder, pending._numba_type_, [with_spare])

        def store(index: Any, number: Any) -> None:
            builder.store(number, builder.gep(array.data, [index]))

        store(size, _DOUBLE(0))
        for slot, number in enumerate(pending.numbers):
            value = (
                builder.sitofp(offsets[slot], _DOUBLE) if slot in offsets else self.number(number)
            )
            store(cgutils.intp_t(slot), value)
        for slot, vector in pending.arrays.items():
            item = self._item if isinstance(vector, np.ndarray) else self.number
            with cgutils.for_range(builder, self.length(vector)) as loop:
                store(builder.add(offsets[slot], loop.index), item(vector, loop.index))
        return array._getvalue()
