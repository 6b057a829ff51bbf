"""Generated routines for the Cholesky factorisation A = U'U of a small matrix, in float64.

U is upper triangular and lies row by row, so that vectors run along its rows. It is made one *band*
of rows at a time, as many as a vector has lanes. With I for the band, and P for the rows above it:

    U[I, I] = chol(A[I, I] - U[P, I]' U[P, I])
    U[I, J] = inv(U[I, I]') (A[I, J] - U[P, I]' U[P, J]),    for the columns J to the right.

Each block is a *tile* of a few vectors' width, which stays in registers from its load to its store.
The second line is also forward substitution, so any columns beyond the square become inv(U') B.

A target is written in whole bands and whole vectors, and must have room for them.
"""

from nbkernels._compile import processor
from nbkernels._compile.simd.assembler import DOUBLE, Code, Value, Variable, routine
from nbkernels._compile.static import request

LANES = max(processor.SHAPE.vector_bytes // 8, 4)  # With only two, a tile would be too small.
_TILE_VECTORS = 3  # A tile then takes three quarters of the registers.
_NOT_DEFINITE = 1


class _Band:
    """Emits the code for the rows from `top` on, where U has n rows in all."""

    def __init__(self, code: Code, lanes: int, u: Value, stride: Value, n: Value, top: Value):
        self.code = code
        self.lanes = lanes
        self.u = u.pointer_to(DOUBLE)
        self.stride = stride
        self.n = n
        self.top = top

    def or_one(self, r: int, pivot: Value) -> Value:
        """The pivot of row r of the band; or 1, if that row is only padding."""
        return (self.top + r < self.n).select(pivot, 1.0)

    def updated_tile(
        self, source: Value, target: Value, stride: Value, columns: Value, vectors: int
    ) -> list[list[Value]]:
        """Return A[I, J] - U[P, I]' U[P, J], as vectors for each row.

        `source` and `target` point at the first of the columns J in row 0, of A and of U. Only so
        many `columns` are read, and a row past the last repeats it, so that padding stays finite.
        """
        lanes = self.lanes
        tile = []
        for r in range(lanes):
            row = source + (self.top + r).minimum(self.n - 1) * stride
            loads = [(row + v * lanes).load(lanes, columns - v * lanes) for v in range(vectors)]
            tile.append([Variable(load) for load in loads])
        with self.code.loop(0, self.top) as k:
            above = [(target + (k * stride + v * lanes)).load(lanes) for v in range(vectors)]
            for r in range(lanes):
                factor = self.u[k * self.stride + self.top + r]
                for entries, other in zip(tile[r], above, strict=True):
                    entries.value -= other * factor
        return [[entries.value for entries in row] for row in tile]


@routine
def substitute_band(
    code: Code,
    lanes: int,
    u: Value,
    u_stride: Value,
    n: Value,
    top: Value,
    source: Value,
    target: Value,
    stride: Value,
    columns: Value,
) -> None:
    """Write one band of inv(U') B to `target`, which has the bands above it. B is `source`."""
    band = _Band(code, lanes, u, u_stride, n, top)
    source = source.pointer_to(DOUBLE)
    target = target.pointer_to(DOUBLE)
    corner = band.u + (top * u_stride + top)
    reciprocals = code.stack(DOUBLE, lanes)
    for r in range(lanes):
        reciprocals[r] = code.real(1) / band.or_one(r, corner[u_stride * r + r])

    def solve_tile(j: Value, vectors: int) -> None:
        tile = band.updated_tile(source + j, target + j, stride, columns - j, vectors)
        for r in range(lanes):
            for v in range(vectors):
                for earlier in range(r):
                    tile[r][v] -= tile[earlier][v] * corner[u_stride * earlier + r]
                tile[r][v] *= reciprocals[r]
                (target + ((top + r) * stride + j + v * lanes)).store(tile[r][v])

    tile_width = _TILE_VECTORS * lanes
    wide_columns = (columns + (lanes - 1)) // tile_width * tile_width
    with code.loop(0, wide_columns, tile_width) as j:
        solve_tile(j, _TILE_VECTORS)
    with code.loop(wide_columns, columns, lanes) as j:
        solve_tile(j, vectors=1)


@routine
def factor(
    code: Code, lanes: int, a: Value, u: Value, stride: Value, n: Value, columns: Value
) -> None:
    """Write the factor of the n x n matrix at `a` to `u`, which may be the same place.

    Columns from n to `columns` are substituted. Returns 0, or 1 if a pivot is not positive.
    """
    substitute = substitute_band(code.builder.module, lanes)
    a = a.pointer_to(DOUBLE)
    u = u.pointer_to(DOUBLE)
    with code.loop(0, n, lanes) as top:
        band = _Band(code, lanes, u, stride, n, top)
        tile = band.updated_tile(a + top, u + top, stride, columns - top, vectors=1)
        rows = [row for (row,) in tile]
        is_definite = top >= 0
        for r in range(lanes):
            pivot = band.or_one(r, rows[r].lane(r))
            is_definite &= pivot > 0.0
            # The next pivot waits only for this division, and not for the square root.
            multipliers = rows[r] * (code.real(1) / pivot)
            for later in range(r + 1, lanes):
                rows[later] -= rows[r] * multipliers.lane(later)
            (u + ((top + r) * stride + top)).store(multipliers * pivot.intrinsic("sqrt"))
        code.require(is_definite, code.integer(_NOT_DEFINITE))
        right = top + lanes
        with code.if_then(right < columns):
            block = a + right, u + right, stride, columns - right
            code.call_routine(substitute, u, stride, n, top, *block)


CHOLESKY_ROUTINES = request((factor, LANES), (substitute_band, LANES))
