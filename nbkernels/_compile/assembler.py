"""A thin layer over LLVM's builder, so that generated routines read like ordinary code.

A routine takes 64-bit integers (addresses among them) and returns a `Fault`.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from nbkernels._compile.cache import digest
from nbkernels._compile.faults import Fault
from nbkernels._compile.pointers import CACHE_LINE, INT

BOOL, INT32, SINGLE, DOUBLE = ir.IntType(1), ir.IntType(32), ir.FloatType(), ir.DoubleType()
FLOATS = {4: SINGLE, 8: DOUBLE}


def _arithmetic(integer: str, real: str = "", reflected: bool = False) -> Any:
    def method(self: Value, other: Value | float) -> Value:
        builder = self.code.builder
        if isinstance(self.type, ir.PointerType):
            return Value(self.code, builder.gep(self.ir, [self.code.integer(other).ir]))
        operands = (self.ir, self.like(other).ir)[:: -1 if reflected else 1]
        if self.is_real:
            return Value(self.code, getattr(builder, real)(*operands, flags=["contract"]))
        return Value(self.code, getattr(builder, integer)(*operands))

    return method


def _comparison(symbol: str) -> Any:
    def method(self: Value, other: Value | float) -> Value:
        builder = self.code.builder
        real = builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered
        compare = real if self.is_real else builder.icmp_signed
        return Value(self.code, compare(symbol, self.ir, self.like(other).ir))

    return method


class Value:
    """A number, a vector of numbers or a pointer in the routine being written."""

    def __init__(self, code: Code, value: Any) -> None:
        self.code, self.ir, self.type = code, value, value.type
        is_vector = isinstance(self.type, ir.VectorType)
        self.lanes: int = self.type.count if is_vector else 0
        self.element = self.type.element if is_vector else self.type
        self.is_real = self.element in (SINGLE, DOUBLE)

    __add__, __radd__ = _arithmetic("add", "fadd"), _arithmetic("add", "fadd", True)
    __sub__, __rsub__ = _arithmetic("sub", "fsub"), _arithmetic("sub", "fsub", True)
    __mul__, __rmul__ = _arithmetic("mul", "fmul"), _arithmetic("mul", "fmul", True)
    __truediv__, __floordiv__ = _arithmetic("", "fdiv"), _arithmetic("sdiv")
    __and__, __or__, __xor__ = _arithmetic("and_"), _arithmetic("or_"), _arithmetic("xor")
    __lshift__, __rshift__ = _arithmetic("shl"), _arithmetic("ashr")
    __lt__, __le__, equals = _comparison("<"), _comparison("<="), _comparison("==")
    __gt__, __ge__, differs = _comparison(">"), _comparison(">="), _comparison("!=")

    def __invert__(self) -> Value:
        return Value(self.code, self.code.builder.not_(self.ir))

    def __getitem__(self, index: Value | int) -> Value:
        return Value(self.code, self.code.builder.load((self + index).ir))

    def __setitem__(self, index: Value | int, value: Value) -> None:
        self.code.builder.store(value.ir, (self + index).ir)

    def _of(self, element: Any) -> Any:
        return ir.VectorType(element, self.lanes) if self.lanes else element

    def like(self, other: Value | float) -> Value:
        """`other` in this value's type, repeated in every lane."""
        if isinstance(other, Value):
            return other if other.lanes == self.lanes else other.repeat(self.lanes)
        number = self.element(float(other) if self.is_real else int(other))
        return Value(self.code, self.type([number] * self.lanes) if self.lanes else number)

    def repeat(self, lanes: int) -> Value:
        """A vector with this number in every lane."""
        empty = ir.VectorType(self.type, 1)(None)
        single = Value(self.code, self.code.builder.insert_element(empty, self.ir, INT32(0)))
        return single.shuffle([0] * lanes)

    def shuffle(self, lanes: Sequence[int], second: Value | None = None) -> Value:
        """The given lanes of this vector followed by `second`."""
        mask = ir.VectorType(INT32, len(lanes))(list(lanes))
        other = self if second is None else second
        return Value(self.code, self.code.builder.shuffle_vector(self.ir, other.ir, mask))

    def to(self, element: Any) -> Value:
        """The same numbers in another type."""
        if element == self.element:
            return self
        if element in (SINGLE, DOUBLE):
            cast = ("fpext" if element == DOUBLE else "fptrunc") if self.is_real else "sitofp"
        elif self.is_real:
            cast = "fptosi"
        else:
            cast = "sext" if element.width > self.element.width else "trunc"
        return Value(self.code, getattr(self.code.builder, cast)(self.ir, self._of(element)))

    def bits_as(self, element: Any) -> Value:
        """The same bits in another type of the same size."""
        return Value(self.code, self.code.builder.bitcast(self.ir, self._of(element)))

    def pointer_to(self, element: Any) -> Value:
        """This address, or pointer, as a pointer to `element`."""
        builder = self.code.builder
        cast = builder.inttoptr if self.type == INT else builder.bitcast
        return Value(self.code, cast(self.ir, element.as_pointer()))

    def select(self, if_true: Value | float, if_false: Value | float) -> Value:
        """Choose by this condition, lane by lane. One choice must be a `Value`."""
        model = if_true if isinstance(if_true, Value) else if_false
        assert isinstance(model, Value)
        choices = model.like(if_true).ir, model.like(if_false).ir
        return Value(self.code, self.code.builder.select(self.ir, *choices))

    def at_most(self, limit: Value | float) -> Value:
        """The smaller of the two; a NaN in this value stays."""
        return Value.select(self > limit, self.like(limit), self)

    def at_least(self, limit: Value | float) -> Value:
        """The larger of the two; a NaN in this value stays."""
        return Value.select(self < limit, self.like(limit), self)

    @property
    def suffix(self) -> str:
        """How LLVM spells this type in the name of an intrinsic."""
        return (f"v{self.lanes}" if self.lanes else "") + str(self.element.intrinsic_name)

    def llvm(self, name: str, *others: Value | float) -> Value:
        """One of LLVM's lane-by-lane intrinsics, such as `sqrt` or `fma`."""
        operands = [self.like(other) for other in others]
        return self.code.call(f"llvm.{name}.{self.suffix}", self.type, self, *operands)

    def any(self) -> Value:
        """Whether this condition holds in any lane."""
        return self.code.call(f"llvm.vector.reduce.or.{self.suffix}", BOOL, self)

    def total(self) -> Value:
        """The sum of the lanes, by halves."""
        return self.fold(operator.add)

    def fold(self, combine: Callable[[Value, Value], Value]) -> Value:
        """One number from all the lanes, by combining halves."""
        rest = self
        while rest.lanes > 1:
            half = rest.lanes // 2
            rest = combine(rest.shuffle(range(half)), rest.shuffle(range(half, 2 * half)))
        return Value(self.code, self.code.builder.extract_element(rest.ir, INT32(0)))

    def _first_lanes(self, lanes: int, count: Value) -> Value:
        numbers = Value(self.code, ir.VectorType(INT32, lanes)(list(range(lanes))))
        return numbers < count.at_most(lanes).to(INT32)

    def load(self, lanes: int, count: Value | None = None) -> Value:
        """The vector at this pointer. With `count`, later lanes are not read and are zero."""
        vector = ir.VectorType(self.type.pointee, lanes)
        place = self.pointer_to(vector)
        if count is None:
            return Value(self.code, self.code.builder.load(place.ir, align=1))
        zero, mask = Value(self.code, vector(None)), self._first_lanes(lanes, count)
        name = f"llvm.masked.load.{zero.suffix}.p0"
        return self.code.call(name, vector, place, Value(self.code, INT32(1)), mask, zero)

    def store(self, vector: Value, count: Value | None = None) -> None:
        """Write a vector at this pointer; with `count`, only its first lanes."""
        place = self.pointer_to(vector.type)
        if count is None:
            self.code.builder.store(vector.ir, place.ir, align=1)
        else:
            name, mask = (
                f"llvm.masked.store.{vector.suffix}.p0",
                self._first_lanes(vector.lanes, count),
            )
            self.code.call(name, ir.VoidType(), vector, place, Value(self.code, INT32(1)), mask)

    def store_past_cache(self, vector: Value) -> None:
        """Write one whole, aligned cache line straight to memory."""
        store = self.code.builder.store(
            vector.ir, self.pointer_to(vector.type).ir, align=CACHE_LINE
        )
        store.set_metadata("nontemporal", self.code.builder.module.add_metadata([INT32(1)]))


class Code:
    """The body of one routine."""

    def __init__(self, function: Any) -> None:
        self._prologue = ir.IRBuilder(function.append_basic_block())
        self._body = function.append_basic_block()
        self.builder = ir.IRBuilder(self._body)
        self._exit = function.append_basic_block()
        self._heap: list[Value] = []
        self.result = self.variable(self.integer(Fault.NONE))

    def integer(self, number: Value | float) -> Value:
        return number if isinstance(number, Value) else Value(self, INT(int(number)))

    def real(self, number: float, element: Any = DOUBLE, lanes: int = 0) -> Value:
        scalar = Value(self, element(float(number)))
        return scalar.repeat(lanes) if lanes else scalar

    def stack(self, element: Any, count: int = 1) -> Value:
        """A pointer to `count` items on the stack."""
        return Value(self, self._prologue.alloca(element, count))

    def variable(self, initial: Value) -> Value:
        """A pointer to a variable, which LLVM keeps in a register; read and write it at [0]."""
        place = self.stack(initial.type)
        place[0] = initial
        return place

    def escape(self, place: Value) -> None:
        """Keep what `place` points at in memory, by showing it to an empty piece of assembly."""
        signature = ir.FunctionType(ir.VoidType(), [place.type])
        self.builder.asm(signature, "", "r", [place.ir], side_effect=True)

    def free_on_exit(self, address: Value) -> None:
        place = self.variable(address)
        self._prologue.store(INT(0), place.ir)  # An early exit then frees nothing.
        self._heap.append(place)

    def call(self, name: str, result: Any, *arguments: Value) -> Value:
        """Call a function of LLVM or the C library."""
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, signature, name)
        return Value(self, self.builder.call(function, [argument.ir for argument in arguments]))

    def call_routine(self, target: Any, *arguments: Value | int) -> Value:
        """Call another routine, or the address of one."""
        values = [self.integer(argument).ir for argument in arguments]
        integers = [v if v.type == INT else self.builder.ptrtoint(v, INT) for v in values]
        if isinstance(target, Value):
            target = target.pointer_to(ir.FunctionType(INT, [INT] * len(values))).ir
        return Value(self, self.builder.call(target, integers))

    @contextlib.contextmanager
    def loop(self, start: Value | int, stop: Value | int, step: int = 1) -> Iterator[Value]:
        bounds = (self.integer(bound).ir for bound in (start, stop, step))
        with cgutils.for_range_slice(self.builder, *bounds) as (index, _):
            yield Value(self, index)

    def when(self, condition: Value, likely: bool | None = None) -> Any:
        return self.builder.if_then(condition.ir, likely)

    def either(self, condition: Value, likely: bool | None = None) -> Any:
        """Yields two context managers: the branch taken, and the other."""
        return self.builder.if_else(condition.ir, likely)

    def require(self, condition: Value, fault: Value | Fault) -> None:
        """Leave the routine with `fault` unless the condition holds."""
        with self.when(~condition, likely=False):
            self.result[0] = self.integer(fault)
            self.builder.branch(self._exit)

    def finish(self) -> None:
        self._prologue.branch(self._body)
        self.builder.branch(self._exit)
        self.builder.position_at_end(self._exit)
        for address in self._heap:
            self.call("free", ir.VoidType(), address[0].pointer_to(ir.IntType(8)))
        self.builder.ret(self.result[0].ir)


def routine(body: Callable[..., None]) -> Callable[..., Any]:
    """Turn `body(code, settings, a, b, ...)` into `define(module, settings)`, an LLVM function."""
    arity = len(inspect.signature(body).parameters) - 2

    @functools.wraps(body)
    def define(module: Any, settings: object) -> Any:
        name = f"nbkernels.{body.__name__}.{digest(settings)}"
        if name not in module.globals:
            function = ir.Function(module, ir.FunctionType(INT, [INT] * arity), name)
            function.linkage = "internal"
            code = Code(function)
            body(code, settings, *(Value(code, argument) for argument in function.args))
            code.finish()
        return module.globals[name]

    return define
