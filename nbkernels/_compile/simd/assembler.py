"""A thin layer over LLVM's builder, so that generated routines read like ordinary code.

A function decorated with `routine` runs in Python, and writes an LLVM function as it goes. Each
operation on a `Value` appends an instruction. This one adds a vector of floats to another:

    @routine
    def add(code, itemsize, source, target, count):
        source = source.pointer_to(FLOATS[itemsize])
        target = target.pointer_to(FLOATS[itemsize])
        with code.loop(0, count) as k:
            target[k] += source[k]

Python's own `if` and `for` act while the routine is being written, so they specialise and unroll
it. `code.if_then` and `code.loop` act when it runs.

Every routine takes 64-bit integers, addresses among them, and returns one. That is a `Fault` unless
its docstring says otherwise. Strides and offsets count items, not bytes.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from nbkernels._compile.cache import digest
from nbkernels._compile.faults import Fault
from nbkernels._compile.pointers import CACHE_LINE, INT

BOOL = ir.IntType(1)
BYTE = ir.IntType(8)
INT32 = ir.IntType(32)
SINGLE = ir.FloatType()
DOUBLE = ir.DoubleType()
FLOATS = {4: SINGLE, 8: DOUBLE}  # By item size.


def _arithmetic(integer: str = "", real: str = "", reflected: bool = False) -> Any:
    """Make an operator of `Value` from the names of LLVM's instructions for integers and floats."""

    def method(self: Value, other: Value | float) -> Value:
        builder = self.code.builder
        if isinstance(self.type, ir.PointerType):  # Pointers are only added to, in items as in C.
            return Value(self.code, builder.gep(self.ir, [self.code.integer(other).ir]))
        left = self.ir
        right = self.like(other).ir
        if reflected:
            left, right = right, left
        if self.is_real:
            # "contract" lets LLVM fuse a product with a sum. It allows no reordering.
            return Value(self.code, getattr(builder, real)(left, right, flags=["contract"]))
        return Value(self.code, getattr(builder, integer)(left, right))

    return method


def _comparison(symbol: str) -> Any:
    """Make a comparison of `Value`s. As in Python, only `!=` is true of a NaN."""

    def method(self: Value, other: Value | float) -> Value:
        builder = self.code.builder
        if not self.is_real:
            compare = builder.icmp_signed
        elif symbol == "!=":
            compare = builder.fcmp_unordered
        else:
            compare = builder.fcmp_ordered
        return Value(self.code, compare(symbol, self.ir, self.like(other).ir))

    return method


class Value:
    """A number, a vector of numbers or a pointer in the routine being written.

    Operators work lane by lane, and broadcast a single number on their right to every lane.

    Attributes:
        code: The routine that the value belongs to.
        ir: llvmlite's value.
        type: Its LLVM type.
        lanes: The length of a vector, or 0 for anything else.
        element: The LLVM type of one lane; for anything but a vector, `type`.
        is_real: Whether it holds floats.
    """

    def __init__(self, code: Code, value: Any) -> None:
        self.code = code
        self.ir = value
        self.type = value.type
        is_vector = isinstance(self.type, ir.VectorType)
        self.lanes: int = self.type.count if is_vector else 0
        self.element = self.type.element if is_vector else self.type
        self.is_real = self.element in (SINGLE, DOUBLE)

    __add__ = _arithmetic(integer="add", real="fadd")
    __sub__ = _arithmetic(integer="sub", real="fsub")
    __mul__ = _arithmetic(integer="mul", real="fmul")
    __radd__ = _arithmetic(integer="add", real="fadd", reflected=True)
    __rsub__ = _arithmetic(integer="sub", real="fsub", reflected=True)
    __rmul__ = _arithmetic(integer="mul", real="fmul", reflected=True)
    __truediv__ = _arithmetic(real="fdiv")
    __floordiv__ = _arithmetic(integer="sdiv")  # Unlike Python's, it rounds towards zero.
    __and__ = _arithmetic(integer="and_")
    __or__ = _arithmetic(integer="or_")
    __xor__ = _arithmetic(integer="xor")
    __lshift__ = _arithmetic(integer="shl")
    __rshift__ = _arithmetic(integer="ashr")
    __lt__ = _comparison("<")
    __le__ = _comparison("<=")
    __gt__ = _comparison(">")
    __ge__ = _comparison(">=")
    equals = _comparison("==")
    differs = _comparison("!=")

    def __invert__(self) -> Value:
        return Value(self.code, self.code.builder.not_(self.ir))

    # Conversions.

    def like(self, other: Value | float) -> Value:
        """`other` with as many lanes as this value. A Python number takes its type as well."""
        if isinstance(other, Value):
            return other if other.lanes == self.lanes else other.broadcast(self.lanes)
        number = self.element(float(other) if self.is_real else int(other))
        if self.lanes:
            return Value(self.code, self.type([number] * self.lanes))
        return Value(self.code, number)

    def astype(self, element: Any) -> Value:
        """The same numbers in another type. Floats are truncated on becoming integers."""
        if element == self.element:
            return self
        builder = self.code.builder
        to_real = element in (SINGLE, DOUBLE)
        if self.is_real and to_real:
            cast = builder.fpext if element == DOUBLE else builder.fptrunc
        elif self.is_real:
            cast = builder.fptosi
        elif to_real:
            cast = builder.sitofp
        else:
            cast = builder.sext if element.width > self.element.width else builder.trunc
        return Value(self.code, cast(self.ir, self._type_with(element)))

    def bitcast(self, element: Any) -> Value:
        """The same bits, with each lane read as another type of the same size."""
        return Value(self.code, self.code.builder.bitcast(self.ir, self._type_with(element)))

    def pointer_to(self, element: Any) -> Value:
        """This address, or pointer, as a pointer to `element`."""
        builder = self.code.builder
        cast = builder.inttoptr if self.type == INT else builder.bitcast
        return Value(self.code, cast(self.ir, element.as_pointer()))

    def _type_with(self, element: Any) -> Any:
        """The LLVM type with this value's lanes and another element."""
        return ir.VectorType(element, self.lanes) if self.lanes else element

    # Operations on each lane.

    def select(self, if_true: Value | float, if_false: Value | float) -> Value:
        """Choose by this condition, as `np.where` does. At least one choice must be a `Value`."""
        model = if_true if isinstance(if_true, Value) else if_false
        assert isinstance(model, Value)
        first = model.like(if_true)
        second = model.like(if_false)
        return Value(self.code, self.code.builder.select(self.ir, first.ir, second.ir))

    def minimum(self, other: Value | float) -> Value:
        """The smaller of the two. A NaN in this value is kept, and one in `other` is ignored."""
        return (self > other).select(self.like(other), self)

    def maximum(self, other: Value | float) -> Value:
        """The larger of the two. A NaN in this value is kept, and one in `other` is ignored."""
        return (self < other).select(self.like(other), self)

    def round_down(self, power_of_two: int) -> Value:
        """The largest multiple of `power_of_two` that does not exceed this integer."""
        return self & -power_of_two

    def trailing_zeros(self, may_be_zero: bool) -> Value:
        """The position of this integer's lowest set bit."""
        zero_is_poison = Value(self.code, BOOL(int(not may_be_zero)))
        return self.code.call(f"llvm.cttz.{self._suffix}", self.type, self, zero_is_poison)

    def intrinsic(self, name: str, *others: Value | float) -> Value:
        """Apply one of LLVM's intrinsics, such as `sqrt` or `fma`, to this value and `others`."""
        operands = [self.like(other) for other in others]
        return self.code.call(f"llvm.{name}.{self._suffix}", self.type, self, *operands)

    @property
    def _suffix(self) -> str:
        """How LLVM spells this type in the name of an intrinsic, such as `v16f32`."""
        prefix = f"v{self.lanes}" if self.lanes else ""
        return f"{prefix}{self.element.intrinsic_name}"

    # Operations across lanes.

    def broadcast(self, lanes: int) -> Value:
        """A vector with this number in every lane."""
        empty = ir.VectorType(self.type, 1)(None)
        single = Value(self.code, self.code.builder.insert_element(empty, self.ir, INT32(0)))
        return single.shuffle([0] * lanes)

    def lane(self, index: int) -> Value:
        """The number in one lane of this vector."""
        return Value(self.code, self.code.builder.extract_element(self.ir, INT32(index)))

    def shuffle(self, indices: Sequence[int], second: Value | None = None) -> Value:
        """A vector of the lanes at `indices`, which count on from this vector into `second`."""
        mask = self.code.vector(INT32, indices)
        other = self if second is None else second
        return Value(self.code, self.code.builder.shuffle_vector(self.ir, other.ir, mask.ir))

    def any(self) -> Value:
        """Whether this condition holds in any lane."""
        return self.code.call(f"llvm.vector.reduce.or.{self._suffix}", BOOL, self)

    def sum(self) -> Value:
        """The sum of the lanes."""
        return self.reduce(operator.add)

    def reduce(self, combine: Callable[[Value, Value], Value]) -> Value:
        """Combine the two halves of this vector, again and again, until one number is left."""
        rest = self
        while rest.lanes > 1:
            half = rest.lanes // 2
            low = rest.shuffle(range(half))
            high = rest.shuffle(range(half, 2 * half))
            rest = combine(low, high)
        return rest.lane(0)

    # Memory, where this value is a pointer.

    def __getitem__(self, index: Value | int) -> Value:
        return Value(self.code, self.code.builder.load((self + index).ir))

    def __setitem__(self, index: Value | int, value: Value) -> None:
        self.code.builder.store(value.ir, (self + index).ir)

    def load(self, lanes: int, count: Value | None = None) -> Value:
        """Read a vector at this pointer. With `count`, later lanes are not read, and are zero."""
        vector_type = ir.VectorType(self.type.pointee, lanes)
        pointer = self.pointer_to(vector_type)
        if count is None:
            return Value(self.code, self.code.builder.load(pointer.ir, align=1))
        zero = Value(self.code, vector_type(None))
        mask = self._first_lanes(lanes, count)
        alignment = Value(self.code, INT32(1))
        name = f"llvm.masked.load.{zero._suffix}.p0"
        return self.code.call(name, vector_type, pointer, alignment, mask, zero)

    def store(self, vector: Value, count: Value | None = None) -> None:
        """Write a vector at this pointer. With `count`, later lanes are not written."""
        pointer = self.pointer_to(vector.type)
        if count is None:
            self.code.builder.store(vector.ir, pointer.ir, align=1)
            return
        mask = self._first_lanes(vector.lanes, count)
        alignment = Value(self.code, INT32(1))
        name = f"llvm.masked.store.{vector._suffix}.p0"
        self.code.call(name, ir.VoidType(), vector, pointer, alignment, mask)

    def store_nontemporal(self, vector: Value) -> None:
        """Write one whole, aligned cache line straight to memory, past the caches."""
        builder = self.code.builder
        pointer = self.pointer_to(vector.type)
        store = builder.store(vector.ir, pointer.ir, align=CACHE_LINE)
        store.set_metadata("nontemporal", builder.module.add_metadata([INT32(1)]))

    def prefetch(self) -> None:
        """Start reading the cache line at this pointer. It need not be valid."""
        for_reading, into_every_cache, of_data = (Value(self.code, INT32(n)) for n in (0, 3, 1))
        hints = (for_reading, into_every_cache, of_data)
        self.code.call("llvm.prefetch.p0", ir.VoidType(), self.pointer_to(BYTE), *hints)

    def _first_lanes(self, lanes: int, count: Value) -> Value:
        """A mask of `lanes` lanes, of which the first `count` are true."""
        return self.code.vector(INT32, range(lanes)) < count.minimum(lanes).astype(INT32)


class Variable:
    """A value that generated code can change, as it must to carry one out of a loop or a branch.

    It is written as a slot on the stack, which LLVM promotes to a register.
    """

    def __init__(self, initial: Value) -> None:
        self.pointer = initial.code.stack(initial.type)
        self.value = initial

    @property
    def value(self) -> Value:
        """What the variable holds at this point of the routine."""
        return self.pointer[0]

    @value.setter
    def value(self, new: Value) -> None:
        self.pointer[0] = new


class Code:
    """The body of one routine, as it is being written.

    Attributes:
        builder: llvmlite's builder, placed where the next instruction goes.
        result: What the routine will return. It starts as `Fault.NONE`.
    """

    def __init__(self, function: Any) -> None:
        self._prologue = ir.IRBuilder(function.append_basic_block())
        self._body = function.append_basic_block()
        self._exit = function.append_basic_block()
        self._heap: list[Variable] = []
        self.builder = ir.IRBuilder(self._body)
        self.result = Variable(self.integer(Fault.NONE))

    def integer(self, number: Value | float) -> Value:
        """A 64-bit integer constant. A `Value` is returned as it is."""
        return number if isinstance(number, Value) else Value(self, INT(int(number)))

    def real(self, number: float, element: Any = DOUBLE, lanes: int = 0) -> Value:
        """A float constant or, with `lanes`, a vector that repeats it."""
        scalar = Value(self, element(float(number)))
        return scalar.broadcast(lanes) if lanes else scalar

    def vector(self, element: Any, numbers: Iterable[float]) -> Value:
        """A constant vector with one lane for each of the numbers."""
        lanes = list(numbers)
        return Value(self, ir.VectorType(element, len(lanes))(lanes))

    def stack(self, element: Any, count: int = 1) -> Value:
        """A pointer to `count` items on the stack. They are allocated once, even within a loop."""
        return Value(self, self._prologue.alloca(element, count))

    def keep_in_memory(self, pointer: Value) -> None:
        """Stop LLVM from promoting stack items to registers, by passing them to empty assembly."""
        signature = ir.FunctionType(ir.VoidType(), [pointer.type])
        self.builder.asm(signature, "", "r", [pointer.ir], side_effect=True)

    def free_on_exit(self, address: Value) -> None:
        """Free this block of `malloc`'s when the routine returns, by whichever path."""
        block = Variable(address)
        self._prologue.store(INT(0), block.pointer.ir)  # An earlier exit then frees nothing.
        self._heap.append(block)

    def call(self, name: str, result_type: Any, *arguments: Value) -> Value:
        """Call a function of LLVM or the C library by name."""
        signature = ir.FunctionType(result_type, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, signature, name)
        return Value(self, self.builder.call(function, [argument.ir for argument in arguments]))

    def call_routine(self, target: Any, *arguments: Value | int) -> Value:
        """Call another routine, given as an LLVM function or as a `Value` with its address."""
        integers = []
        for argument in arguments:
            value = self.integer(argument).ir
            integers.append(value if value.type == INT else self.builder.ptrtoint(value, INT))
        if isinstance(target, Value):
            target = target.pointer_to(_routine_type(len(integers))).ir
        return Value(self, self.builder.call(target, integers))

    @contextlib.contextmanager
    def loop(self, start: Value | int, stop: Value | int, step: int = 1) -> Iterator[Value]:
        """Run the `with` block for each index in `range(start, stop, step)`, where step > 0."""
        bounds = [self.integer(bound).ir for bound in (start, stop, step)]
        with cgutils.for_range_slice(self.builder, *bounds) as (index, _):
            yield Value(self, index)

    def for_each_vector(
        self, visit: Callable[[Value, Value | None], None], lanes: int, whole: Value, size: Value
    ) -> None:
        """Cover `size` items, `lanes` at a time. The first `whole` of them fill whole vectors.

        `visit(start, count)` writes the code for one vector. `count` is None for a whole one, and
        the number of items for the ragged one at the end, as `load` and `store` expect.
        """
        with self.loop(0, whole, lanes) as start:
            visit(start, None)
        with self.if_then(whole < size):
            visit(whole, size - whole)

    def if_then(self, condition: Value, likely: bool | None = None) -> Any:
        """Run the `with` block only if the condition holds. `likely` is a hint for LLVM."""
        return self.builder.if_then(condition.ir, likely)

    def if_else(self, condition: Value, likely: bool | None = None) -> Any:
        """Yield two context managers: one for when the condition holds, and one for otherwise."""
        return self.builder.if_else(condition.ir, likely)

    def require(self, condition: Value, otherwise: Value | Fault) -> None:
        """Return `otherwise` from the routine at once, unless the condition holds."""
        with self.if_then(~condition, likely=False):
            self.result.value = self.integer(otherwise)
            self.builder.branch(self._exit)

    def finish(self) -> None:
        """Join the prologue, the body and the exit, which frees the heap and returns `result`."""
        self._prologue.branch(self._body)
        self.builder.branch(self._exit)
        self.builder.position_at_end(self._exit)
        for block in self._heap:
            self.call("free", ir.VoidType(), block.value.pointer_to(BYTE))
        self.builder.ret(self.result.value.ir)


def _routine_type(arity: int) -> Any:
    return ir.FunctionType(INT, [INT] * arity)


def routine(body: Callable[..., None]) -> Callable[..., Any]:
    """Turn `body(code, settings, a, b, ...)` into `define(module, settings)`.

    `settings` is a Python value on which the routine is specialised, and `a, b, ...` are the
    routine's own arguments. `define` writes the routine into an LLVM module, unless it is there
    already with those settings, and returns the LLVM function. See `static.request` for its use.
    """
    arity = len(inspect.signature(body).parameters) - 2

    @functools.wraps(body)
    def define(module: Any, settings: object) -> Any:
        name = f"nbkernels.{body.__name__}.{digest(settings)}"
        if name not in module.globals:
            function = ir.Function(module, _routine_type(arity), name)
            function.linkage = "internal"
            code = Code(function)
            arguments = [Value(code, argument) for argument in function.args]
            body(code, settings, *arguments)
            code.finish()
        return module.globals[name]

    return define
