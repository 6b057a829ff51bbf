"""Gram matrices and products that are too small for threads, computed in one pass with no plan.

These are the shortcuts of `gram` and `matvec`, and the first step of those of the solvers. They use
the same tiles as the general paths (`dense_tiles.py`), always in float64. They raise no errors: on
a NaN, a fault of the kernel or a value that is not finite, they give way to the general path.
"""

from typing import Any

import numpy as np

from nbkernels._compile import (
    address,
    all_finite,
    call,
    jitable,
    njit,
    overload,
    present,
)
from nbkernels._compile.formula.routines import CompiledKernel, compile_for_dense
from nbkernels._inputs import Bytes, DenseRows, Doubles, Integers
from nbkernels.kernels.base import Kernel
from nbkernels.pairwise.dense_tiles import (
    DenseTiledGram,
    Layout,
    gather_points,
    measure_and_centre,
)
from nbkernels.pairwise.scheduling import THREADED_COST
from nbkernels.pairwise.tiled import STRIP_ROWS

SQUARE = 32  # A symmetric matrix is cut into squares of this side, a multiple of a panel's width.
# Two numbers are *close* if they differ by less than this share of their size. Dividing them by a
# length scale before subtracting would then lose six bits or more, which centring prevents.
_CLOSE = 1 / 64


def compile_small(kernel: Kernel) -> CompiledKernel:
    """Compile the kernel for dense float64 rows. Python keeps the result with the formula."""
    formula = kernel._formula
    if "_compiled" not in vars(formula):
        vars(formula)["_compiled"] = compile_for_dense(formula, np.float64)
    return vars(formula)["_compiled"]


overload(compile_small)(lambda _: lambda kernel: compile_for_dense(kernel._formula, np.float64))


@jitable
def _needs_centring(Y: Doubles) -> bool:
    """Whether, in some column, half of the rows are close to the one before, as timestamps are.

    Otherwise centring would save only a few bits, and cost as much as all the rest of a tiny fit.
    """
    if len(Y) < 2:  # One row cannot tell, and the rows of X may be close to it.
        return len(Y) == 1
    for k in range(Y.shape[1]):
        n_close = 0
        for i in range(1, len(Y)):
            n_close += abs(Y[i, k] - Y[i - 1, k]) < _CLOSE * abs(Y[i, k])
        if 2 * n_close >= len(Y) - 1:
            return True
    return False


@jitable(late_returns=np.empty(0))
def _centre(compiled: CompiledKernel, Y: Doubles) -> Doubles:
    _, centre, _ = measure_and_centre(compiled, DenseRows(Y, len(Y), Y.shape[1]))
    return centre


@jitable
def _write_features(layout: Layout, X: Doubles, out: Bytes) -> int:
    """Write the features of each row, point after point. Returns a fault, or 0."""
    prepare = layout.compiled.prepare
    constants = address(layout.compiled.constants)
    shared = layout.width, address(layout.starts), address(layout.centre)
    fault = 0
    for i in range(len(X)):
        row = address(X) + 8 * i * layout.width
        target = address(out) + i * layout.point_bytes
        fault |= call(prepare, (constants, row) + shared + (target,))
    return fault


@jitable(cache=True, hot=False)
def tile_small(compiled: CompiledKernel, X: Doubles, Y: Doubles) -> DenseTiledGram | None:
    """Prepare K(X, Y), or return None if the rows are not sound. For compiled code."""
    n, width = X.shape
    m = len(Y)
    is_square = address(X) == address(Y) and n == m
    if width == 0 or Y.shape[1] != width or not (all_finite(X) and (is_square or all_finite(Y))):
        return None
    starts = np.zeros(compiled.feature_count + 1, np.int64)
    if m > 0 and call(compiled.measure, (compiled.constants, Y, width, starts)):
        return None
    centre = _centre(compiled, Y) if _needs_centring(Y) else np.zeros(starts[-1])
    layout = Layout(compiled, starts, centre, width, 8 * len(centre))

    points = np.empty(max(n, m) * layout.point_bytes, np.uint8)
    panels = np.empty((m + compiled.lanes) * layout.point_bytes, np.uint8)
    if _write_features(layout, Y, points):
        return None
    layout.pack_all(points, m, panels)
    if not is_square and _write_features(layout, X, points):
        return None
    return DenseTiledGram(layout, points, panels, n, m)


@jitable
def keep_columns(tiles: DenseTiledGram, chosen: Integers) -> DenseTiledGram:
    """Return a square K's chosen columns, with no rows."""
    layout = tiles.layout
    points = np.empty(len(chosen) * layout.point_bytes, np.uint8)
    panels = np.empty((len(chosen) + layout.compiled.lanes) * layout.point_bytes, np.uint8)
    gather_points(layout, tiles.points, chosen, points, panels)
    return DenseTiledGram(layout, points, panels, 0, len(chosen))


@jitable
def fill_upper(tiles: DenseTiledGram, out: Doubles) -> int:
    """Write the squares on and above the diagonal of a symmetric K. Returns a fault, or 0."""
    n = tiles.n_rows
    stride = out.shape[1]
    fault = 0
    for top in range(0, n, SQUARE):
        corner = address(out) + 8 * (top * stride + top)
        fault |= tiles.fill(0, top, min(SQUARE, n - top), top, n - top, corner, stride)
    return fault


@jitable
def fill_symmetric(tiles: DenseTiledGram, K: Doubles) -> int:
    """Write all of a symmetric K, by mirroring its upper triangle. Returns a fault, or 0."""
    n = len(K)
    fault = fill_upper(tiles, K)
    for top in range(0, n, SQUARE):
        bottom = min(top + SQUARE, n)
        for i in range(top, bottom):
            for j in range(top, i):
                K[i, j] = K[j, i]
        right = address(K) + 8 * (top * n + bottom)
        below = address(K) + 8 * (bottom * n + top)
        call(tiles.layout.compiled.blocks.transpose, (right, n, bottom - top, n - bottom, below, n))
    return fault


@jitable
def _is_small(compiled: CompiledKernel, X: Doubles, Y: Doubles) -> bool:
    """Whether K(X, Y) has entries, but too few to repay waking the threads."""
    entry_cost = compiled.fixed_cost + compiled.coordinate_cost * X.shape[1]
    return 0 < entry_cost * len(X) * len(Y) <= THREADED_COST


@njit(hot=False)
def small_gram(compiled: CompiledKernel, X: Doubles, Y: Doubles, symmetric: bool) -> Any:
    """Return K(X, Y), or None to give way."""
    prepared = tile_small(compiled, X, Y) if _is_small(compiled, X, Y) else None
    if prepared is None:
        return None
    tiles = present(prepared)
    K = np.empty((len(X), len(Y)))
    if symmetric:
        fault = fill_symmetric(tiles, K)
    else:
        fault = tiles.fill(0, 0, len(X), 0, len(Y), address(K), len(Y))
    return K if not fault and all_finite(K) else None


@njit(hot=False)
def small_product(compiled: CompiledKernel, X: Doubles, Y: Doubles, vectors: Doubles) -> Any:
    """Return K(X, Y) times each row of `vectors`, as the rows of the result; or None."""
    n = len(X)
    m = len(Y)
    if vectors.shape[1] != m or not _is_small(compiled, X, Y):
        return None
    prepared = tile_small(compiled, X, Y)
    if prepared is None:
        return None
    tiles = present(prepared)
    strip = np.empty((STRIP_ROWS, m))
    product = np.zeros((len(vectors), n))
    for top in range(0, n, STRIP_ROWS):
        height = min(STRIP_ROWS, n - top)
        if tiles.fill(0, top, height, 0, m, address(strip), m):
            return None
        for t in range(len(vectors)):  # product[t, top:] += strip @ vectors[t]
            v = address(vectors) + 8 * t * m
            sums = address(product) + 8 * (t * n + top)
            call(compiled.blocks.forward, (strip, m, height, m, v, sums, 0, 0))
    return product if all_finite(product) else None
