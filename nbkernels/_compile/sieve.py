"""A generated routine that lists the few entries of a strip that are within their row's bound."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir

from nbkernels._compile import processor
from nbkernels._compile.assembler import BOOL, DOUBLE, FLOATS, Code, Value, routine
from nbkernels._compile.options import compiled_as
from nbkernels._compile.pointers import INT
from nbkernels._compile.static import addresses, request

COLUMN_BITS = 16


@routine
def _sieve(
    code: Code,
    itemsize: int,
    strip: Value,
    stride: Value,
    rows: Value,
    columns: Value,
    offsets: Value,
    factor: Value,
    bounds: Value,
    out: Value,
) -> None:
    """List each (r, c) where `offsets[c] + factor * strip[r, c]` is not above `bounds[r]`.

    They go to `out` as `r << COLUMN_BITS | c`, and their count is returned. A NaN is listed.
    `bounds` is float64, and the rest have the strip's float type.
    """
    real, lanes = FLOATS[itemsize], 4 * processor.SHAPE.vector_bytes // itemsize
    strip, offsets, out = strip.pointer_to(real), offsets.pointer_to(real), out.pointer_to(INT)
    found, scale, whole = code.variable(code.integer(0)), factor.to(real), columns & -lanes
    with code.loop(0, rows) as r:
        row, bound = strip + r * stride, bounds.pointer_to(DOUBLE)[r].to(real)

        def visit(c: Value, left: Value | None) -> None:
            keys = (offsets + c).load(lanes, left) + (row + c).load(lanes, left) * scale
            packed = code.builder.bitcast((~(keys > bound)).ir, ir.IntType(lanes))
            bits = Value(code, code.builder.zext(packed, INT))
            bits = bits if left is None else bits & ~(code.integer(-1) << left)
            with code.when(bits.differs(0), likely=False):
                rest = code.variable(bits)
                with code.loop(0, bits.llvm("ctpop")):
                    lane = code.call("llvm.cttz.i64", INT, rest[0], Value(code, BOOL(1)))
                    out[found[0]] = (r << COLUMN_BITS) + c + lane
                    found[0] += 1
                    rest[0] &= rest[0] - 1

        with code.loop(0, whole, lanes) as c:
            visit(c, None)
        with code.when(whole < columns):
            visit(whole, columns - whole)
    code.result[0] = found[0]


def sieve(itemsize: int) -> int:
    """The routine's address for one precision. For compiled code."""
    raise TypeError("only compiled code can call sieve")


@compiled_as(sieve)
def _sieve_address(_: Any) -> Callable[[int], int]:
    wanted = request((_sieve, 4), (_sieve, 8))
    return lambda itemsize: addresses(wanted)[itemsize // 8]
