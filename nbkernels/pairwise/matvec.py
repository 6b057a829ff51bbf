"""The product K @ v, where K[i, j] = k(X[i], Y[j]), without ever storing K.

Prepare: whatever the kernel's formula needs of one point alone, its *features*, is computed once.
    The result is a `TiledGram`, whose `fill` writes any block of K. That is the inner loop:
    generated vector code, which works in *tiles* that fit the registers (see `dense_tiles.py`).
Cut: K is cut into rectangles, which the threads take from a queue. They come in *waves*, and no
    two of a wave add to the same sums (see `scheduling.py`). So there are no locks, and the result
    does not depend on the number of threads.
Multiply: a thread fills a *strip* S = K[I, J], which is a few rows by one *group* of columns and
    fits its first-level cache. It adds S v[J] to the result at I for every vector v, and then
    reuses the buffer for the next strip. That loop is `_strip_tasks`.
Mirror: for X against itself, only one of each pair of squares off the diagonal is computed. Each
    of its strips also adds S' v[I] to the result at J.

That reads a strip once for each vector. So for many vectors, each block of K is instead multiplied
by all of them in one small matrix product, without mirroring. That loop is `_matrix_product_tasks`.
A few rows against very many go to `lopsided.py`.

A large product with a narrow kernel leaves out the blocks that cannot matter: see `skipping.py`.

Sums run in the kernel's float type over at most about a thousand terms, and in float64 beyond.
Inside this file, several vectors are the rows of a float64 array.

Cost: n m kernel values, or half of that when mirrored. Memory: the points' features.
"""

from typing import Any

import numpy as np

from nbkernels import pairwise
from nbkernels._compile import (
    CACHE_LINE,
    KernelInputError,
    Queue,
    address,
    aligned_bytes,
    borrowed,
    call,
    entry_point,
    is_array,
    is_number,
    jitable,
    keep_alive,
    njit,
    overload,
    parallel_for,
    present,
    run_in_slices,
    shortcut,
    slices,
    worker,
    write_real,
)
from nbkernels._compile.formula.routines import CompiledKernel, Formula, compile_for_dense
from nbkernels._inputs import (
    Bytes,
    Doubles,
    Floats,
    Rows,
    add_into,
    as_doubles,
    as_vectors,
    float_type,
    is_same,
    narrowed,
    on_any_backend,
    pairs_tables,
    stacked,
    unchecked_floats,
    unchecked_shape,
    unstacked,
)
from nbkernels.kernels.base import Kernel, is_formula
from nbkernels.kernels.linear import Linear
from nbkernels.pairwise.float_range import may_leave_range, refuse_out_of_range
from nbkernels.pairwise.scheduling import SMALL_ROWS, Schedule, schedule
from nbkernels.pairwise.tiled import (
    ROW_PADDING,
    STRIP_ROWS,
    TiledGram,
    as_row_pair,
    chunk_height,
    compile_kernel,
    is_lopsided,
    tile_columns,
)

# Costs for each entry of K, in float32 vector operations per lane, as in `TiledGram.cost`.
_STRIP_COST = 2.0  # Multiplying by one vector, strip by strip.
_MATRIX_PRODUCT_COST = 1.3  # Multiplying by one vector, as part of a matrix product.
_TRANSPOSE_COST = 16.0  # Transposing the entry for that product, once for all the vectors.
# A matrix product shares only the rows among the threads, and has more to set up. So it is kept for
# matrices with at least this many rows and entries.
_MATRIX_PRODUCT_ROWS = 256
_MATRIX_PRODUCT_ENTRIES = 1 << 20
# A smaller or a thinner matrix would not repay ordering its points, to skip the far ones.
_SKIPPING_ENTRIES = 1 << 28
_SKIPPING_SIDE = 4096
_MOST_SMALL_VECTORS = 16  # With more, the products outweigh the kernel values.
_PRODUCT_ROWS = 96  # Rows of K that share each reading of the vectors. They stay in the cache.
_VECTORS_AT_ONCE = 12  # Whole tiles, and few enough that their partial sums stay in the cache.
_FIRST_SLICE_TASKS = 2  # Tasks before Python first checks for Ctrl-C. Each spans all the columns.

_LINEAR_GRAPH = Linear()._formula.graph


@worker
def _strip_tasks(
    queue: Queue,
    counted_tiles: TiledGram,
    plan: Schedule,
    skip_diagonal: bool,
    vectors: Bytes,
    forward: Doubles,
    backward: Doubles,
) -> int:
    """For each task's rectangle R, add R v to `forward`, and R' v to `backward` if R is mirrored.

    The two sums are kept apart, because the rows of one task are the columns of another in its
    wave. `vectors` is as `_in_precision` returns it.
    """
    tiles = borrowed(counted_tiles)
    workspace = tiles.workspace()
    group = tiles.group()
    compiled = tiles.compiled()
    itemsize = compiled.itemsize
    routines = compiled.blocks
    stride = group + ROW_PADDING
    strip = aligned_bytes(STRIP_ROWS * stride * itemsize)
    # For each vector, S' v summed over the strips of one group, in the kernel's float type.
    partial = np.zeros(len(vectors) * group * itemsize, np.uint8)
    for task in queue:
        for top, bottom, left, right in plan.pieces(task):
            mirrored = plan.symmetric and top != left
            multiply_strip = routines.both if mirrored else routines.forward
            for j in range(left, right, group):
                n_columns = min(group, right - j)
                tiles.select(workspace, j, n_columns)
                for i in range(top, bottom, STRIP_ROWS):
                    n_rows = min(STRIP_ROWS, bottom - i)
                    fault = tiles.fill(workspace, i, n_rows, j, n_columns, address(strip), stride)
                    if fault:
                        return fault
                    if skip_diagonal and not mirrored:
                        for k in range(max(i, j), min(i + n_rows, j + n_columns)):
                            diagonal_entry = address(strip) + ((k - i) * stride + k - j) * itemsize
                            write_real(diagonal_entry, itemsize, 0.0)
                    for t in range(len(vectors)):
                        v = address(vectors) + t * vectors.shape[1]
                        v_i = v + i * itemsize
                        v_j = v + j * itemsize
                        sums_i = address(forward) + (t * plan.n_rows + i) * 8
                        sums_j = address(partial) + t * group * itemsize
                        # sums_i += S v_j; and, if mirrored, sums_j += S' v_i.
                        arguments = (strip, stride, n_rows, n_columns, v_j, sums_i, v_i, sums_j)
                        call(multiply_strip, arguments)
                if mirrored:
                    for t in range(len(vectors)):
                        sums_j = address(partial) + t * group * itemsize
                        totals_j = address(backward) + (t * plan.n_rows + j) * 8
                        call(
                            routines.flush, (sums_j, totals_j, n_columns)
                        )  # Adds, then clears sums_j.
    keep_alive((counted_tiles, strip, partial))
    return 0


@njit(hot=False)
def _multiply_slice(
    tiles: TiledGram,
    plan: Schedule,
    skip_diagonal: bool,
    first: int,
    last: int,
    vectors: Bytes,
    forward: Doubles,
    backward: Doubles,
) -> int:
    """Run the tasks from `first` to `last`, one wave after another. Returns a fault, or 0."""
    fault = 0
    while first < last and not fault:
        end_of_wave = (first // plan.wave_size + 1) * plan.wave_size
        stop = min(end_of_wave, last)
        job = (tiles, plan, skip_diagonal, vectors, forward, backward)
        fault = parallel_for(_strip_tasks, first, stop, job, plan.threaded)
        first = stop
    return fault


def _write_rows(vectors: Doubles, itemsize: int, out: Bytes) -> None:
    """Write each vector at the start of its row of `out`, as floats of `itemsize` bytes."""
    with np.errstate(over="ignore"):  # A product that has overflowed is redone in float64.
        out.view(np.float32 if itemsize == 4 else np.float64)[:, : vectors.shape[1]] = vectors


@overload(_write_rows)
def _write_rows_by_loops(vectors: Any, itemsize: Any, out: Any) -> Any:
    def write(vectors: Doubles, itemsize: int, out: Bytes) -> None:
        for t in range(len(vectors)):
            for j in range(vectors.shape[1]):
                write_real(address(out) + t * out.shape[1] + j * itemsize, itemsize, vectors[t, j])

    return write


@jitable
def _in_precision(vectors: Doubles, itemsize: int) -> Bytes:
    """Return the vectors as floats of `itemsize` bytes, in rows that each start on a cache line."""
    n_vectors, length = vectors.shape
    row_bytes = (length * itemsize + CACHE_LINE - 1) // CACHE_LINE * CACHE_LINE
    converted = aligned_bytes(n_vectors * row_bytes).reshape(n_vectors, row_bytes)
    _write_rows(vectors, itemsize, converted)
    return converted


@jitable
def product_schedule(tiles: TiledGram, symmetric: bool, count: int, parallel: bool) -> Schedule:
    """Cut the matrix into tasks for a product by strips with `count` vectors."""
    product_cost = _STRIP_COST * count * tiles.compiled().itemsize / 4
    return schedule(tiles, symmetric, product_cost, parallel)


@jitable(cache=True)
def multiply_tasks(
    tiles: TiledGram, plan: Schedule, start: int, stop: int, skip_diagonal: bool, vectors: Doubles
) -> Doubles:
    """Return the part of the product by strips that comes from the tasks `start` to `stop`.

    With `skip_diagonal`, the diagonal of a symmetric matrix counts as zero.
    """
    converted = _in_precision(vectors, tiles.compiled().itemsize)
    forward = np.zeros((len(vectors), tiles.n_rows))
    backward = np.zeros((len(vectors), tiles.n_rows if plan.symmetric else 0))
    for first, last in slices(stop - start, plan.first_slice):
        fault = _multiply_slice(
            tiles, plan, skip_diagonal, start + first, start + last, converted, forward, backward
        )
        if fault:
            raise KernelInputError("X or Y", fault, False)
    if plan.symmetric:
        add_into(forward, 0, backward)
    return forward


@worker
def _matrix_product_tasks(
    queue: Queue,
    counted_tiles: TiledGram,
    counted_linear: CompiledKernel,
    height: int,
    vectors: Bytes,
    out: Floats,
) -> int:
    """For each task, write the product of `height` whole rows of K with all the vectors to `out`.

    The linear kernel's `fill` is a matrix product in registers. It takes some points and a *panel*,
    which is `lanes` more points transposed so that they lie side by side in the vector registers.
    Here the points are the vectors, and each panel is a block of K with `lanes` rows. `vectors` is
    as `_write_by_groups` leaves it.
    """
    tiles = borrowed(counted_tiles)
    linear = borrowed(counted_linear)
    workspace = tiles.workspace()
    group = tiles.group()
    routines = linear.blocks
    itemsize = linear.itemsize
    lanes = linear.lanes
    n_vectors, n = out.shape
    stride = group + ROW_PADDING
    starts = np.zeros(2, np.int64)  # The linear kernel has one feature, the point itself.
    block = aligned_bytes(lanes * stride * itemsize)
    most_rows = (_PRODUCT_ROWS + lanes - 1) // lanes * lanes
    panels = aligned_bytes(most_rows * group * itemsize)
    partial = aligned_bytes(_VECTORS_AT_ONCE * most_rows * itemsize)
    panels[:] = 0  # A short last block leaves some lanes unwritten.
    # A task's sums lie together, since in `out` they are far apart and would evict each other.
    totals = np.zeros((n_vectors, height))
    for task in queue:
        top = task * height
        bottom = min(top + height, n)
        for j in range(0, tiles.n_columns, group):
            n_columns = min(group, tiles.n_columns - j)
            starts[1] = n_columns
            tiles.select(workspace, j, n_columns)
            for i in range(top, bottom, most_rows):
                n_rows = min(most_rows, bottom - i)
                for r in range(0, n_rows, lanes):
                    in_panel = min(lanes, n_rows - r)
                    fault = tiles.fill(
                        workspace, i + r, in_panel, j, n_columns, address(block), stride
                    )
                    if fault:
                        return fault
                    panel = address(panels) + r * n_columns * itemsize
                    call(routines.transpose, (block, stride, in_panel, n_columns, panel, lanes))
                for first in range(0, n_vectors, _VECTORS_AT_ONCE):
                    count = min(_VECTORS_AT_ONCE, n_vectors - first)
                    v_j = address(vectors) + (j * n_vectors + first * n_columns) * itemsize
                    # partial[t] = K[i : i + n_rows, J] @ v_j[t], for each of `count` vectors.
                    operands = (v_j, count, panels, n_rows, partial, most_rows)
                    call(linear.fill, (linear.constants, starts) + operands)
                    for t in range(count):
                        sums_i = address(partial) + t * most_rows * itemsize
                        totals_i = address(totals) + ((first + t) * height + i - top) * 8
                        call(routines.flush, (sums_i, totals_i, n_rows))
        for t in range(n_vectors):
            for r in range(bottom - top):
                out[t, top + r] = totals[t, r]
                totals[t, r] = 0.0
    keep_alive((counted_tiles, counted_linear, block, panels, partial))
    return 0


@njit
def _write_by_groups(vectors: Doubles, group: int, itemsize: int, out: Bytes) -> None:
    """Write `vectors[:, J]` to `out` for each group J in turn, as floats of `itemsize` bytes."""
    target = address(out)
    for j in range(0, vectors.shape[1], group):
        for vector in vectors:
            for value in vector[j : j + group]:
                write_real(target, itemsize, value)
                target += itemsize


@jitable
def _run_matrix_products(tiles: TiledGram, grouped: Bytes, out: Floats, parallel: bool) -> None:
    """Overwrite each row of `out` with K times one of the vectors that `grouped` holds."""
    dot_product = Formula(_LINEAR_GRAPH, np.zeros(1))
    if tiles.compiled().itemsize == 4:
        linear = compile_for_dense(dot_product, np.float32)
    else:
        linear = compile_for_dense(dot_product, np.float64)
    height = (tiles.min_task_rows() + linear.lanes - 1) // linear.lanes * linear.lanes
    n_tasks = (tiles.n_rows + height - 1) // height
    job = (tiles, linear, height, grouped, out)
    fault = run_in_slices(_matrix_product_tasks, n_tasks, _FIRST_SLICE_TASKS, job, parallel)
    if fault:
        raise KernelInputError("X or Y", fault, False)


@jitable(cache=True)
def _multiply_by_matrix_products(tiles: TiledGram, vectors: Doubles, parallel: bool) -> Doubles:
    """Return K times each row of `vectors`, as the rows of the result, without mirroring."""
    itemsize = tiles.compiled().itemsize
    grouped = aligned_bytes(vectors.size * itemsize)
    product = np.empty((len(vectors), tiles.n_rows))
    _write_by_groups(vectors, tiles.group(), itemsize, grouped)
    _run_matrix_products(tiles, grouped, product, parallel)
    return product


@njit(hot=False)
def _transpose_by_groups(transpose: int, v: Floats, group: int, out: Bytes) -> None:
    """Do as `_write_by_groups`, for vectors that are the columns of v and have the right type."""
    m, n_vectors = v.shape
    for j in range(0, m, group):
        length = min(group, m - j)
        target = address(out) + j * n_vectors * v.itemsize
        call(transpose, (v[j:], n_vectors, length, n_vectors, target, length))


@jitable(late_returns=None)
def _multiply_matrix(columns: TiledGram, X: Rows, v: Floats, out: Floats, parallel: bool) -> None:
    """Overwrite `out` with K(X, Y) @ v, where `columns` holds Y, in the float type of `out`.

    The vectors stay columns, since making rows of so many would add a fifth to the time.
    """
    grouped = aligned_bytes(v.size * out.itemsize)
    transpose = columns.compiled().blocks.transpose
    _transpose_by_groups(transpose, np.asarray(v, out.dtype), columns.group(), grouped)
    height = chunk_height(columns)
    for top in range(0, X.count, height):
        bottom = min(top + height, X.count)
        tiles = columns.with_rows(X, top, bottom, "X", parallel)
        _run_matrix_products(tiles, grouped, out[top:bottom].T, parallel)


@jitable
def _suits_matrix_products(tiles: TiledGram, n_rows: int, symmetric: bool, n_vectors: int) -> bool:
    """Return whether matrix products should be faster than strips for this many vectors."""
    saved_in_float32 = (_STRIP_COST - _MATRIX_PRODUCT_COST) * n_vectors - _TRANSPOSE_COST
    saved = saved_in_float32 * tiles.compiled().itemsize / 4
    saved_by_mirroring = tiles.cost() / 2 if symmetric else 0.0
    n_entries = n_rows * tiles.n_columns
    is_large = n_rows >= _MATRIX_PRODUCT_ROWS and n_entries >= _MATRIX_PRODUCT_ENTRIES
    return is_large and saved > saved_by_mirroring


@jitable
def _may_skip(tiles: TiledGram, n_rows: int) -> bool:
    """Return whether the kernel has a bound, and K is large enough to look for blocks to skip."""
    is_large = n_rows * tiles.n_columns >= _SKIPPING_ENTRIES
    is_thin = min(n_rows, tiles.n_columns) < _SKIPPING_SIDE
    return is_large and not is_thin and tiles.compiled().bound != 0


@jitable
def multiply_all(tiles: TiledGram, symmetric: bool, vectors: Doubles, parallel: bool) -> Doubles:
    """Do as `multiply`, with every entry of K."""
    if _suits_matrix_products(tiles, tiles.n_rows, symmetric, len(vectors)):
        return _multiply_by_matrix_products(tiles, vectors, parallel)
    plan = product_schedule(tiles, symmetric, len(vectors), parallel)
    return multiply_tasks(tiles, plan, 0, plan.tasks, skip_diagonal=False, vectors=vectors)


@jitable
def multiply(tiles: TiledGram, symmetric: bool, vectors: Doubles, parallel: bool) -> Doubles:
    """Return K times each row of `vectors`, as the rows of the result.

    `symmetric` promises that the rows and the columns of K are the same points.
    """
    if _may_skip(tiles, tiles.n_rows):
        dense: Any = tiles  # Only dense tiles have a bound.
        return pairwise.multiply_skipping(dense, symmetric, vectors, parallel)
    return multiply_all(tiles, symmetric, vectors, parallel)


@jitable
def multiply_off_diagonal(tiles: TiledGram, vectors: Doubles, parallel: bool) -> Doubles:
    """Return a symmetric K, with zeros on its diagonal, times each row of `vectors`.

    Subtracting the diagonal's terms afterwards would lose the others where they are much smaller.
    """
    plan = product_schedule(tiles, symmetric=True, count=len(vectors), parallel=parallel)
    return multiply_tasks(tiles, plan, 0, plan.tasks, skip_diagonal=True, vectors=vectors)


@jitable(cache=True)
def multiply_rows(columns: TiledGram, X: Rows, vectors: Doubles, parallel: bool) -> Doubles:
    """Return K(X, Y) times each row of `vectors`, where `columns` holds Y.

    X is prepared in chunks, so its features never take much memory.
    """
    product = np.zeros((len(vectors), X.count))
    if columns.n_columns == 0:
        return product
    height = chunk_height(columns)
    for top in range(0, X.count, height):
        bottom = min(top + height, X.count)
        tiles = columns.with_rows(X, top, bottom, "X", parallel)
        add_into(product, top, multiply(tiles, symmetric=False, vectors=vectors, parallel=parallel))
    return product


@shortcut(
    SMALL_ROWS,
    kernel=is_formula,
    X=is_array(2),
    Y=is_array(2),
    v=is_array(1, 2),
    parallel=is_number,
)
def _small(kernel: Kernel, X: Any, Y: Any, v: Any) -> Any:
    if not 0 < v.size <= _MOST_SMALL_VECTORS * len(v):
        return None
    compiled = pairwise.compile_small(kernel)
    product = pairwise.small_product(compiled, as_doubles(X), as_doubles(Y), stacked(as_doubles(v)))
    return (
        None if product is None else narrowed(unstacked(present(product), v, np.float64), X, Y, v)
    )


def _failed(X: Any, Y: Any, v: Any) -> Floats:
    dtype = float_type(unchecked_floats(X), unchecked_floats(Y), unchecked_floats(v))
    return np.full((unchecked_shape(X)[0], *v.shape[1:]), np.nan, dtype)


@entry_point(_failed, _small, is_compilable=True)
@pairs_tables
@on_any_backend
def matvec(kernel: Kernel, X: Any, Y: Any, v: Any, *, parallel: bool = True) -> Floats:
    """`gram(kernel, X, Y) @ v` without storing the matrix; v is one vector, or several as columns.

    Args:
        kernel: The kernel to evaluate.
        X: n points, as the rows of a dense or sparse matrix or of a DataFrame.
        Y: m points with the same columns as X. Passing the same object as X halves the work.
        v: One vector of shape (m,), or t vectors as the columns of an array of shape (m, t).
        parallel: Whether to use several threads. The result is the same either way.
        device: "cpu", or "cuda" to compute on a GPU. An array that is on a GPU implies "cuda".
            Compiled callers cannot pass it.

    Returns:
        The product, of shape (n,) or (n, t). It is float32 if X, Y and v all are, and float64
        otherwise. It is a lazy Dask array if any of them is a Dask array.
    """
    x_rows, y_rows = as_row_pair(X, Y)
    vectors = as_vectors(v, "v", y_rows.count)
    dtype = float_type(x_rows, y_rows, vectors)
    symmetric = is_same(X, Y)

    compiled = compile_kernel(kernel, y_rows, dtype)
    if is_lopsided(x_rows, y_rows):
        out = np.empty((x_rows.count,) + vectors.shape[1:], dtype)
        if pairwise.multiply_lopsided(kernel._formula, x_rows, y_rows, vectors, out, parallel):
            return out

    result_itemsize = compiled.itemsize
    is_extreme = may_leave_range(compiled, x_rows, y_rows)
    if is_extreme:  # A value might overflow, so compute in float64 and check the result.
        compiled = compile_kernel(kernel, y_rows, np.float64)

    columns = tile_columns(compiled, y_rows, "X" if symmetric else "Y", parallel)
    n_vectors = vectors.size // max(y_rows.count, 1)
    is_plain = not is_extreme and not _may_skip(columns, x_rows.count)
    if is_plain and _suits_matrix_products(columns, x_rows.count, symmetric, n_vectors):
        out = np.empty((x_rows.count,) + vectors.shape[1:], dtype)
        _multiply_matrix(columns, x_rows, vectors, out, parallel)
        return out

    if symmetric:
        tiles = columns.with_rows(x_rows, 0, x_rows.count, "X", parallel)
        product = multiply(tiles, symmetric=True, vectors=stacked(vectors), parallel=parallel)
    else:
        product = multiply_rows(columns, x_rows, stacked(vectors), parallel)
    if is_extreme:
        refuse_out_of_range(product, result_itemsize)
    return unstacked(product, vectors, dtype)
