"""A generated routine that lists the few entries of a block that are within their row's bound.

A neighbour search rejects nearly every candidate, so most vectors cost only one comparison.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir

from nbkernels._compile import processor
from nbkernels._compile.decorators import overload
from nbkernels._compile.pointers import INT
from nbkernels._compile.simd.assembler import DOUBLE, FLOATS, Code, Value, Variable, routine
from nbkernels._compile.static import addresses, request

COLUMN_BITS = 16  # A row and a column share one integer, and the column has its low bits.
_REGISTERS = 4  # They share one branch. With more, their lanes might outnumber a mask's 64 bits.


def _bit_mask(condition: Value) -> Value:
    """A 64-bit integer in which bit k is set where the condition holds in lane k."""
    builder = condition.code.builder
    packed = builder.bitcast(condition.ir, ir.IntType(condition.lanes))
    return Value(condition.code, builder.zext(packed, INT))


@routine
def _sieve(
    code: Code,
    itemsize: int,
    block: Value,
    stride: Value,
    rows: Value,
    columns: Value,
    offsets: Value,
    factor: Value,
    bounds: Value,
    out: Value,
) -> None:
    """List each (r, c) where `offsets[c] + factor * block[r, c]` is at most `bounds[r]`, or NaN.

    Each goes to `out` as the int64 `r << COLUMN_BITS | c`, and the routine returns their number.
    `offsets` has the block's float type, `bounds` is float64, and `factor` is an integer.
    """
    real = FLOATS[itemsize]
    lanes = _REGISTERS * processor.SHAPE.vector_bytes // itemsize
    block = block.pointer_to(real)
    offsets = offsets.pointer_to(real)
    out = out.pointer_to(INT)
    found = Variable(code.integer(0))
    factor = factor.astype(real)
    whole_columns = columns.round_down(lanes)

    def append(r: Value, first_column: Value, hits: Value) -> None:
        """Append an entry for each bit that is set in `hits`."""
        remaining = Variable(hits)
        with code.loop(0, hits.intrinsic("ctpop")):
            lane = remaining.value.trailing_zeros(may_be_zero=False)
            out[found.value] = (r << COLUMN_BITS) + first_column + lane
            found.value += 1
            remaining.value &= remaining.value - 1  # Clear the lowest bit that is set.

    with code.loop(0, rows) as r:
        row = block + r * stride
        bound = bounds.pointer_to(DOUBLE)[r].astype(real)

        def sift(c: Value, count: Value | None) -> None:
            keys = (offsets + c).load(lanes, count) + (row + c).load(lanes, count) * factor
            hits = _bit_mask(~(keys > bound))
            if count is not None:
                hits &= ~(code.integer(-1) << count)  # Drop the lanes beyond the row's end.
            with code.if_then(hits.differs(0), likely=False):
                append(r, c, hits)

        code.for_each_vector(sift, lanes, whole_columns, columns)
    code.result.value = found.value


def sieve(itemsize: int) -> int:
    """Return the address of `_sieve` for floats of 4 or 8 bytes. For compiled code."""
    raise TypeError("only compiled code can call sieve")


@overload(sieve)
def _sieve_address(_: Any) -> Callable[[int], int]:
    # The item size is known only at run time, so both routines are compiled.
    wanted = request((_sieve, 4), (_sieve, 8))
    return lambda itemsize: addresses(wanted)[itemsize // 8]
