"""Generated routines on plain blocks of numbers: products with a vector, and transposition."""

from typing import NamedTuple

from nbkernels._compile.assembler import DOUBLE, FLOATS, Code, Value, routine
from nbkernels._compile.pointers import CACHE_LINE

_ROWS_AT_ONCE = 4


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
    """`forward += block @ v` in double precision, and `backward += u @ block` in the vectors'."""
    real, lanes = FLOATS[product.vector_itemsize], CACHE_LINE // product.vector_itemsize
    block, forward = block.pointer_to(FLOATS[product.block_itemsize]), forward.pointer_to(DOUBLE)
    v, u, backward = (address.pointer_to(real) for address in (v, u, backward))
    whole_columns = columns & -lanes

    def take_rows(first: Value, count: int) -> None:
        sums = [code.variable(code.real(0, real, lanes)) for _ in range(count)]
        weights = [u[first + r].repeat(lanes) for r in range(count) if product.backward]

        def take_columns(j: Value, left: Value | None) -> None:
            starts = (block + ((first + r) * stride + j) for r in range(count))
            entries = [start.load(lanes, left).to(real) for start in starts]
            if product.forward:
                factors = (v + j).load(lanes, left)
                for total, entry in zip(sums, entries, strict=True):
                    total[0] += entry * factors
            if product.backward:
                total = (backward + j).load(lanes, left)
                for weight, entry in zip(weights, entries, strict=True):
                    total += weight * entry
                (backward + j).store(total, left)

        with code.loop(0, whole_columns, lanes) as j:
            take_columns(j, None)
        with code.when(whole_columns < columns):
            take_columns(whole_columns, columns - whole_columns)
        for r, total in enumerate(sums if product.forward else []):
            forward[first + r] += total[0].total().to(DOUBLE)

    whole_rows = rows & -_ROWS_AT_ONCE
    with code.loop(0, whole_rows, _ROWS_AT_ONCE) as i:
        take_rows(i, _ROWS_AT_ONCE)
    with code.loop(whole_rows, rows) as i:
        take_rows(i, 1)


@routine
def flush(code: Code, itemsize: int, partial: Value, total: Value, count: Value) -> None:
    """Move short sums into double precision: `total += partial`, then `partial = 0`."""
    partial, total = partial.pointer_to(FLOATS[itemsize]), total.pointer_to(DOUBLE)
    with code.loop(0, count) as j:
        total[j] += partial[j].to(DOUBLE)
        partial[j] = code.real(0, FLOATS[itemsize])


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
    """`target[j, i] = source[i, j]`, by squares that are transposed in registers."""
    source, target = source.pointer_to(FLOATS[itemsize]), target.pointer_to(FLOATS[itemsize])
    side = 32 // itemsize
    half = side // 2
    low = [lane for k in range(half) for lane in (k, k + side)]
    high = [lane + half for lane in low]
    whole_rows, whole_columns = rows & -side, columns & -side
    with code.loop(0, whole_columns, side) as j, code.loop(0, whole_rows, side) as i:
        square = [(source + ((i + r) * source_stride + j)).load(side) for r in range(side)]
        for _ in range(side.bit_length() - 1):  # log2(side) perfect shuffles transpose it.
            pairs = zip(square[:half], square[half:], strict=True)
            square = [a.shuffle(lanes, b) for a, b in pairs for lanes in (low, high)]
        for r, row in enumerate(square):
            (target + ((j + r) * target_stride + i)).store(row)
    with (
        code.loop(0, columns) as j,
        code.loop((j < whole_columns).select(whole_rows, 0), rows) as i,
    ):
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
    """Copy a block to memory that is not cached, without first reading the lines it replaces."""
    lanes = CACHE_LINE // itemsize
    with code.loop(0, rows) as i:
        start = target + i * target_stride * itemsize
        row = source.pointer_to(FLOATS[itemsize]) + i * source_stride
        place = start.pointer_to(FLOATS[itemsize])
        head = (((0 - start) & (CACHE_LINE - 1)) // itemsize).at_most(columns)
        tail = head + ((columns - head) & -lanes)
        with code.loop(head, tail, lanes) as j:
            (place + j).store_past_cache((row + j).load(lanes))
        for first, count in (0, head), (tail, columns - tail):
            with code.when(count > 0):
                (place + first).store((row + first).load(lanes, count), count)
    code.builder.fence("seq_cst")
