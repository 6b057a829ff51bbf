"""Generated routines on stored blocks of numbers: products with a vector, and two kinds of copy.

A block lies row by row, and its stride is the number of items from one row to the next.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from nbkernels._compile.decorators import by_type
from nbkernels._compile.pointers import CACHE_LINE
from nbkernels._compile.records import Record
from nbkernels._compile.simd.assembler import DOUBLE, FLOATS, Code, Value, Variable, routine
from nbkernels._compile.static import addresses, itemsize_of, request

# These rows of a product share each load of the vectors, but each needs registers of its own.
_ROWS_AT_ONCE = 4
# A row of a square that is transposed in registers. One AVX2 register holds it.
_SQUARE_ROW_BYTES = 32


class Product(NamedTuple):
    """The item sizes of a block and of its vectors, and which of its two products to take."""

    block_itemsize: int
    vector_itemsize: int
    forward: bool
    backward: bool


@routine
def multiply(
    code: Code,
    product: Product,
    block: Value,
    stride: Value,
    rows: Value,
    columns: Value,
    v: Value,
    forward: Value,
    u: Value,
    backward: Value,
) -> None:
    """Compute `forward += block @ v`, `backward += u @ block`, or both in one pass.

    `forward` is float64. `v`, `u` and `backward` have the vectors' float type. The two arguments of
    a product that is not taken are ignored.
    """
    real = FLOATS[product.vector_itemsize]
    lanes = CACHE_LINE // product.vector_itemsize
    block = block.pointer_to(FLOATS[product.block_itemsize])
    forward = forward.pointer_to(DOUBLE)
    v = v.pointer_to(real)
    u = u.pointer_to(real)
    backward = backward.pointer_to(real)
    whole_columns = columns.round_down(lanes)

    def multiply_rows(first: Value, height: int) -> None:
        row_sums = [Variable(code.real(0, real, lanes)) for _ in range(height)]
        if product.backward:
            row_weights = [u[first + r].broadcast(lanes) for r in range(height)]

        def multiply_columns(j: Value, count: Value | None) -> None:
            entries = []
            for r in range(height):
                start = block + ((first + r) * stride + j)
                entries.append(start.load(lanes, count).astype(real))
            if product.forward:
                column_weights = (v + j).load(lanes, count)
                for row_sum, entry in zip(row_sums, entries, strict=True):
                    row_sum.value += entry * column_weights
            if product.backward:
                column_sums = (backward + j).load(lanes, count)
                for weight, entry in zip(row_weights, entries, strict=True):
                    column_sums += weight * entry
                (backward + j).store(column_sums, count)

        code.for_each_vector(multiply_columns, lanes, whole_columns, columns)
        if product.forward:
            for r, row_sum in enumerate(row_sums):
                forward[first + r] += row_sum.value.sum().astype(DOUBLE)

    whole_rows = rows.round_down(_ROWS_AT_ONCE)
    with code.loop(0, whole_rows, _ROWS_AT_ONCE) as i:
        multiply_rows(i, height=_ROWS_AT_ONCE)
    with code.loop(whole_rows, rows) as i:
        multiply_rows(i, height=1)


@routine
def flush(code: Code, itemsize: int, partial: Value, total: Value, count: Value) -> None:
    """Add `count` partial sums to the float64 vector `total`, and set them to zero."""
    real = FLOATS[itemsize]
    partial = partial.pointer_to(real)
    total = total.pointer_to(DOUBLE)
    with code.loop(0, count) as j:
        total[j] += partial[j].astype(DOUBLE)
        partial[j] = code.real(0, real)


def _transpose_halves(rows: list[Value]) -> list[Value]:
    """Transpose each of two squares that lie side by side in vectors, by perfect shuffles."""
    side = len(rows)
    half = side // 2
    lanes = [start + k for start in (0, side) for k in range(half)]
    first_halves = [lane for k in lanes for lane in (k, k + 2 * side)]
    second_halves = [lane + half for lane in first_halves]
    for _ in range(side.bit_length() - 1):
        shuffled = []
        for upper, lower in zip(rows[:half], rows[half:], strict=True):
            shuffled.append(upper.shuffle(first_halves, lower))
            shuffled.append(upper.shuffle(second_halves, lower))
        rows = shuffled
    return rows


def _load_transposed(corner: Value, stride: Value, side: int) -> list[Value]:
    """Load a square, and return its columns as vectors.

    A shuffle between the two halves of a register is slow. So the loads put each quarter of the
    square into the half where it belongs, and it is transposed there.
    """
    half = side // 2
    columns = []
    for left in 0, half:
        rows = []
        for r in range(half):
            upper = (corner + (r * stride + left)).load(half)
            lower = (corner + ((r + half) * stride + left)).load(half)
            rows.append(upper.shuffle(range(side), lower))
        columns += _transpose_halves(rows)
    return columns


@routine
def transpose(
    code: Code,
    itemsize: int,
    source: Value,
    source_stride: Value,
    rows: Value,
    columns: Value,
    target: Value,
    target_stride: Value,
) -> None:
    """Set `target[j, i] = source[i, j]`, where the source has `rows` rows and `columns` columns."""
    source = source.pointer_to(FLOATS[itemsize])
    target = target.pointer_to(FLOATS[itemsize])
    side = _SQUARE_ROW_BYTES // itemsize
    whole_rows = rows.round_down(side)
    whole_columns = columns.round_down(side)
    with code.loop(0, whole_columns, side) as j, code.loop(0, whole_rows, side) as i:
        corner = source + (i * source_stride + j)
        for r, row in enumerate(_load_transposed(corner, source_stride, side)):
            (target + ((j + r) * target_stride + i)).store(row)

    # The bottom and right edges, which fill no square, go one entry at a time.
    with code.loop(0, columns) as j:
        rows_done = (j < whole_columns).select(whole_rows, 0)
        with code.loop(rows_done, rows) as i:
            target[j * target_stride + i] = source[i * source_stride + j]


@routine
def stream(
    code: Code,
    itemsize: int,
    source: Value,
    source_stride: Value,
    rows: Value,
    columns: Value,
    target: Value,
    target_stride: Value,
) -> None:
    """Copy a block by non-temporal stores, which do not first read the lines that they replace.

    This suits a target that is too large for the caches.
    """
    real = FLOATS[itemsize]
    lanes = CACHE_LINE // itemsize
    with code.loop(0, rows) as i:
        target_address = target + i * target_stride * itemsize
        source_row = source.pointer_to(real) + i * source_stride
        target_row = target_address.pointer_to(real)

        # The columns from `head` to `tail` fill whole cache lines of the target.
        bytes_to_next_line = (0 - target_address) & (CACHE_LINE - 1)
        head = (bytes_to_next_line // itemsize).minimum(columns)
        tail = head + (columns - head).round_down(lanes)
        with code.loop(head, tail, lanes) as j:
            (target_row + j).store_nontemporal((source_row + j).load(lanes))
        for first, count in [(0, head), (tail, columns - tail)]:
            with code.if_then(count > 0):
                (target_row + first).store((source_row + first).load(lanes, count), count)
    code.builder.fence("seq_cst")  # Without it, another thread might not see these stores.


@dataclass(frozen=True)
class BlockRoutines(Record):
    """The addresses of this module's routines, for one float type of blocks and one of vectors.

    Attributes:
        forward: `multiply`, for `block @ v` alone.
        backward: `multiply`, for `u @ block` alone.
        both: `multiply`, for both products.
        flush: `flush`, from the vectors' float type.
        transpose: `transpose`, in the blocks' float type.
        stream: `stream`, in the blocks' float type.
    """

    forward: int
    backward: int
    both: int
    flush: int
    transpose: int
    stream: int


@functools.cache
def _block_routines_for(block_itemsize: int, vector_itemsize: int) -> Callable[..., BlockRoutines]:
    """The body of `block_routines`. It is cached so that Numba compiles it only once."""
    wanted = request(  # In the order of the fields.
        (multiply, Product(block_itemsize, vector_itemsize, forward=True, backward=False)),
        (multiply, Product(block_itemsize, vector_itemsize, forward=False, backward=True)),
        (multiply, Product(block_itemsize, vector_itemsize, forward=True, backward=True)),
        (flush, vector_itemsize),
        (transpose, block_itemsize),
        (stream, block_itemsize),
    )

    def find(block_dtype: Any, vector_dtype: Any) -> BlockRoutines:
        return BlockRoutines(*addresses(wanted))

    return find


@by_type
def block_routines(block_dtype: Any, vector_dtype: Any) -> Callable[..., BlockRoutines]:
    """Return the `BlockRoutines` for blocks of one float type and vectors of another."""
    return _block_routines_for(itemsize_of(block_dtype), itemsize_of(vector_dtype))
