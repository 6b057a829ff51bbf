"""A kernel compiled for the GPU: its Gram matrices, and products that never store them.

`formula.plan` splits the kernel's formula in two. `points` computes the features of each point,
which makes it *prepared*, and `source` writes the code for each pair of prepared points.
"""

import functools
import itertools
import math
from typing import Any

import numpy as np

from nbkernels._compile import Fault, InputError, KernelInputError
from nbkernels._compile.formula.nodes import Node
from nbkernels._compile.formula.plan import plan, views_of
from nbkernels.backends.cuda import primitives
from nbkernels.backends.cuda.arrays import Array, cupy, new_matrix, require_room, runs, to_host
from nbkernels.backends.cuda.exp2 import POWERS
from nbkernels.backends.cuda.points import Evaluator
from nbkernels.backends.cuda.source import WARP, WARPS, Design, padded_width, source
from nbkernels.kernels.base import Kernel, as_kernel
from nbkernels.pairwise.gram import gram

_FOREIGN_CODE = "call", "map", "pair_call"  # Nodes that call code which was compiled for the CPU.
_SAMPLE = 128  # Points from which the features' centres are found. Any point near the mean will do.
_ENOUGH_BLOCKS = 8192  # So that few multiprocessors are idle while the last blocks finish.
_LEAST_SPAN = 8 * WARP  # Columns for a block, so that it has more to do than to write its sums.
_MOST_SHARES = 65_535  # Spans of columns in one launch: the limit of a grid's second side.
# Vectors in one launch, where each takes registers. Code is made for 1 and for this many.
_MOST_VECTORS = 4
# A symmetric product cuts the matrix into squares, and keeps a row of sums for each band of them.
_MOST_BANDS = 256
_LEAST_BANDS = 80  # Fewer squares would leave so much of the GPU idle that symmetry gains nothing.
_SUMS_BYTES = 1 << 30  # The most that those sums may take.

# Newly compiled code is compared with the CPU's.
_TRIAL_POINTS = 40  # More than a warp's rows, so that the trial crosses the edge of a tile.
_TRIAL_ERROR = {4: 3e-5, 8: 1e-8}  # Allowed, as a share of the largest value, by the floats' size.
_CPU_ERRORS = 30  # Times the CPU's own error in that precision is allowed as well.
_TRIED: set[Design] = set()


def python_kernel(design: Design) -> Any:
    """Return the generated function, not yet compiled."""
    constants = {"inf": math.inf, "float64": np.float64, "index": np.uint64}
    names = primitives.names(design.itemsize) | constants
    exec(source(design), names)  # Made from a graph, which holds no text of a user's.
    return names["tiles"]


@functools.cache
def _compiled(design: Design) -> Any:
    return primitives.compile_kernel(python_kernel(design), design.itemsize)


def packed(columns: Array, padding: Any) -> Array:
    """Return points, or vectors' entries, as the flat array that `source` describes.

    They are the columns of the matrix. `padding` fills the last tile.
    """
    height, count = columns.shape
    whole = count - count % WARP
    result = cupy.empty((math.ceil(count / WARP), height, 8, 4), columns.dtype)
    in_order = result.transpose(1, 0, 3, 2)
    in_order[:, : whole // WARP] = columns[:, :whole].reshape(height, whole // WARP, 4, 8)
    if whole < count:
        last = cupy.empty((height, WARP), columns.dtype)
        last[...] = padding
        last[:, : count - whole] = columns[:, whole:]
        in_order[:, -1] = last.reshape(height, 4, 8)
    return result.reshape(-1)


def _bands(n: int, vectors: int) -> int:
    """Return the bands that a symmetric product with n rows has work and room for."""
    return min(_MOST_BANDS, math.ceil(n / WARP), _SUMS_BYTES // (8 * n * vectors))


def _whole_tiles(count: float) -> int:
    return WARP * math.ceil(count / WARP)


def _refuse_unequal_widths(pair: Node, widths: tuple[int, ...], name: str) -> None:
    """Refuse a formula that sums over vectors of different lengths."""
    for node in pair.walk():
        if node.op == "sum" and len({widths[view.detail] for view in views_of(node.args[0])}) > 1:
            has_row = False
            raise KernelInputError(name, int(Fault.WIDTHS), has_row)


def refuse_scalar_path(kernel: Kernel) -> None:
    """Refuse a kernel whose formula could not be traced."""
    formula = kernel._formula
    if any(node.op in _FOREIGN_CODE for node in formula.graph.value.walk()):
        cause = "; ".join(formula.obstacles) or "a function of one point cannot be traced"
        raise InputError(f"kernel needs the scalar path, which is for the CPU only: {cause}")


class Tiles:
    """A kernel in one float type, for points of the width and the general position of Y's.

    Args:
        kernel: Any kernel whose formula can be traced.
        Y: Finite rows on the device, of which there is at least one.
        name: What an error calls them.
        dtype: The float type of the kernel's values.
    """

    def __init__(self, kernel: Kernel, Y: Array, name: str, dtype: Any) -> None:
        formula = as_kernel(kernel, "kernel")._formula
        refuse_scalar_path(kernel)
        self.kernel = kernel
        self.dtype = np.dtype(dtype)
        self._constants = formula.constants
        self._device_constants = cupy.asarray(formula.constants)
        self._powers = cupy.asarray(POWERS)
        self._sample = Y[:: len(Y) // _SAMPLE + 1]
        self._centres: dict[int, Array] = {}
        self._features, pair = plan(formula.graph.value, self.dtype.itemsize, sparse=False)
        assert pair is not None  # Only foreign code or sparse rows have no tiles.

        widths = self._feature_widths(Y, name)
        _refuse_unequal_widths(pair, widths, name)
        self._design = Design(
            pair=pair,
            starts=tuple(itertools.accumulate(map(padded_width, widths), initial=0)),
            widths=widths,
            itemsize=self.dtype.itemsize,
            tensor_cores=primitives.has_tensor_cores(self.dtype.itemsize),
        )

    def prepare(self, X: Array, name: str, first_row: int = 0) -> Array:
        """Return the features of finite rows on the device, with a column for each row.

        An error calls the rows by this name, and counts them from `first_row`.
        """
        starts = self._design.starts
        height = starts[-1]
        require_room(float(height) * len(X) * self.dtype.itemsize, "Preparing the points")
        prepared = cupy.zeros((max(height, 1), len(X)), self.dtype)
        for run in runs(len(X), max(height, X.shape[1])):
            values = self._evaluate(X[run], name, first_row + run.start)
            for start, value in zip(starts[:-1], values, strict=True):
                prepared[start : start + value.shape[1], run] = value.T
        return prepared

    def fill(self, A: Array, B: Array, out: Array | None = None) -> Array:
        """Return the kernel's values between prepared points: in `out`, if that is given."""
        if out is None:
            out = new_matrix((A.shape[1], B.shape[1]), self.dtype, "A block of the Gram matrix")
        if not out.flags.c_contiguous:
            out[...] = self.fill(A, B)
        elif out.size:
            self._run(self._tried(self._design), A, B, None, out)
        return out

    def multiply(self, A: Array, B: Array, vectors: Array) -> Array:
        """Return those values times each row of `vectors`, as the rows of a float64 array.

        If A is B, only half of the values may be computed.
        """
        products = cupy.zeros((len(vectors), A.shape[1]))
        if A.shape[1] == 0 or B.shape[1] == 0:
            return products
        for first in range(0, len(vectors), _MOST_VECTORS):
            part = vectors[first : first + _MOST_VECTORS]
            count = 1 if len(part) == 1 else _MOST_VECTORS
            padded = cupy.zeros((count, B.shape[1]), self.dtype)
            padded[: len(part)] = part
            symmetric = A is B and _bands(A.shape[1], count) >= _LEAST_BANDS
            design = self._tried(self._design._replace(vectors=count, symmetric=symmetric))
            products[first : first + len(part)] = self._run(design, A, B, padded, None)[: len(part)]
        return products

    def multiply_groups(self, A: Array, B: Array, members: Array, weights: Array) -> Array:
        """Return a float64 row for each row g of `members`: K(A, B)[:, members[g]] @ weights[g].

        These are the partial sums of one product, whose columns are in the order of the groups.
        """
        n_groups, size = members.shape
        span = _whole_tiles(size)
        padding = (0, 0), (0, span - size)
        design = self._tried(self._design._replace(vectors=1))
        sums = cupy.zeros((n_groups, A.shape[1]))
        for first in range(0, n_groups, _MOST_SHARES):
            part = slice(first, first + _MOST_SHARES)
            points = B[:, cupy.pad(members[part], padding).reshape(-1)]
            v = cupy.pad(weights[part], padding).astype(self.dtype).reshape(1, -1)
            self._launch(design, A, points, v, sums[part], span)
        return sums

    def _evaluate(self, X: Array, name: str, first_row: int) -> list[Array]:
        """Return the value of each feature on these rows."""
        evaluator = Evaluator(X, name, first_row, self._constants, self.dtype, self._centres)
        return [evaluator(feature) for feature in self._features]

    def _feature_widths(self, Y: Array, name: str) -> tuple[int, ...]:
        """Evaluate the features on the sample, which also settles their centres."""
        try:
            values = self._evaluate(self._sample, name, first_row=0)
        except KernelInputError:  # Meet it again where the rows have their own numbers.
            for run in runs(*Y.shape):
                self._evaluate(Y[run], name, run.start)
            raise
        return tuple(value.shape[1] for value in values)

    def _run(self, design: Design, A: Array, B: Array, v: Array | None, out: Array | None) -> Array:
        """Return the products with v; or, without v, the values in `out`."""
        n = A.shape[1]
        m = B.shape[1]
        if design.symmetric:
            span = _whole_tiles(n / _bands(n, design.vectors))
        else:  # With few rows, the columns are cut finer, so that there are enough blocks.
            wanted_spans = math.ceil(_ENOUGH_BLOCKS * WARP * WARPS / n)
            span = max(_whole_tiles(m / wanted_spans), _LEAST_SPAN)
        if v is None:
            self._launch(design, A, B, None, out, span)
            return out
        partial_sums = cupy.zeros((math.ceil(m / span), len(v), n))
        self._launch(design, A, B, v, partial_sums, span)
        return partial_sums.sum(axis=0)

    def _launch(
        self, design: Design, A: Array, B: Array, v: Array | None, out: Array, span: int
    ) -> None:
        """Queue the code of `source`, which says what becomes of `out`."""
        n = A.shape[1]
        m = B.shape[1]
        depth = span if design.symmetric else WARP
        grid = math.ceil(n / (depth * WARPS)), math.ceil(m / span)
        # The last point fills the last tile, since the formula is sure to be defined there.
        rows = packed(A, A[:, -1:])
        columns = rows if B is A else packed(B, B[:, -1:])
        vectors = rows if v is None else packed(v, 0)  # The code needs an array even if unread.
        arrays = rows, columns, self._device_constants, self._powers, vectors, out.reshape(-1)
        stream = cupy.cuda.get_current_stream().ptr
        primitives.launch(_compiled(design), grid, WARP * WARPS, stream, *arrays, n, m, depth, span)

    def _tried(self, design: Design) -> Design:
        """Return the design, once its code has been seen to work."""
        if design not in _TRIED:
            self._compare_with_cpu(design)
            _TRIED.add(design)
        return design

    def _compare_with_cpu(self, design: Design) -> None:
        """Raise an error if the code is wrong on a few points that its float type can hold."""
        largest = np.finfo(self.dtype).max
        rows = np.clip(to_host(self._sample[:_TRIAL_POINTS]), -largest, largest).astype(self.dtype)
        n = len(rows)
        A = self.prepare(cupy.asarray(rows), "X")
        if design.vectors:
            v = np.sin(np.arange(1, design.vectors * n + 1)).reshape(design.vectors, n)
            found = self._run(design, A, A, cupy.asarray(v, self.dtype), None)
        else:
            v = np.eye(n)
            found = self._run(design, A, A, None, cupy.empty((n, n), self.dtype)).T

        # The copies keep `gram` from taking the points on its two sides for the same ones.
        wide = rows.astype(np.float64)
        exact = gram(self.kernel, wide, wide.copy())
        on_cpu = gram(self.kernel, rows, rows.copy())
        with np.errstate(all="ignore"):  # A formula may lose digits, or overflow, on the CPU too.
            entry_error = _TRIAL_ERROR[design.itemsize] * np.abs(exact).max()
            entry_error += _CPU_ERRORS * np.abs(on_cpu - exact).max()
            allowed = entry_error * np.linalg.norm(v[0])
            errors = np.abs(to_host(found) - v @ exact.T)
        is_telling = 1e-30 < allowed < 1e30  # Near the ends of float32's range, nothing is sure.
        if is_telling and not (errors <= allowed).all():
            raise RuntimeError("The GPU's kernel values differ from the CPU's: use the CPU.")
