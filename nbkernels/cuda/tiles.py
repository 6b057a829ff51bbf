"""A kernel compiled for the GPU: its points' features, its Gram matrices and its fused products."""

import functools
import itertools
import math
from typing import Any

import numpy as np

from nbkernels._compile.faults import Fault, InputError, KernelInputError
from nbkernels._compile.formula.plan import plan, views_of
from nbkernels.cuda import primitives
from nbkernels.cuda.arrays import Array, cupy, require_room, room_for, runs, to_host
from nbkernels.cuda.points import Evaluator
from nbkernels.cuda.source import DEPTH, WARP, WARPS, Design, source
from nbkernels.kernels.base import Kernel, as_kernel
from nbkernels.operators.gram import gram

_SAMPLE = 128
_TRIAL = 40
_SLACK = {4: 3e-5, 8: 1e-8}  # Of the largest value in a trial, by item size.
_ENOUGH_BLOCKS = 1024  # To keep every multiprocessor busy.
_LEAST_SPAN = 8 * WARP
_MOST_VECTORS = 4
_TRIED: set[Design] = set()


def python_kernel(design: Design) -> Any:
    """The generated function, not yet compiled."""
    names = primitives.names(design.itemsize) | {"inf": math.inf, "float64": np.float64}
    exec(source(design), names)  # Made from a graph, which holds no text of a user's.
    return names["tiles"]


@functools.cache
def _compiled(design: Design) -> Any:
    return primitives.names(design.itemsize)["cuda"].jit(python_kernel(design))


class Tiles:
    """For points like Y, in one float type. Features have a column for each point."""

    def __init__(self, kernel: Kernel, Y: Array, name: str, dtype: Any) -> None:
        formula = as_kernel(kernel, "kernel")._formula
        if any(node.op in ("call", "map", "pair_call") for node in formula.graph.value.walk()):
            cause = "; ".join(formula.obstacles) or "a function of one point cannot be traced"
            raise InputError(f"kernel needs the scalar path, which is for the CPU only: {cause}")
        self.kernel, self.dtype, self._constants = kernel, np.dtype(dtype), formula.constants
        self._graphs, pair = plan(formula.graph.value, self.dtype.itemsize, False)
        assert pair is not None
        self._centres: dict[int, Array] = {}
        self._numbers, self._sample = cupy.asarray(formula.constants), Y[:: len(Y) // _SAMPLE + 1]
        try:
            evaluate = self._evaluator(self._sample, name, 0)
            widths = tuple(evaluate(graph).shape[1] for graph in self._graphs)
        except KernelInputError:  # Meet it again where the rows have their own numbers.
            for run in runs(*Y.shape):
                list(map(self._evaluator(Y[run], name, run.start), self._graphs))
            raise
        for term in (node.args[0] for node in pair.walk() if node.op == "sum"):
            if len({widths[view.detail] for view in views_of(term)}) > 1:
                raise KernelInputError(name, int(Fault.WIDTHS), False)
        padded = (width if width < DEPTH else -(-width // DEPTH) * DEPTH for width in widths)
        starts = (0, *itertools.accumulate(padded))
        self._design = Design(
            pair, starts, widths, self.dtype.itemsize, primitives.has_tensor_cores(), 0
        )

    def _evaluator(self, X: Array, name: str, top: int) -> Evaluator:
        return Evaluator(X, name, top, self._constants, self.dtype, self._centres)

    def features(self, X: Array, name: str, first_row: int = 0) -> Array:
        """Those of finite rows on the GPU."""
        starts, widths = self._design.starts, self._design.widths
        require_room(float(starts[-1]) * len(X) * self.dtype.itemsize, "Preparing the points")
        out = cupy.zeros((max(starts[-1], 1), len(X)), self.dtype)
        for run in runs(len(X), max(starts[-1], X.shape[1])):
            evaluate = self._evaluator(X[run], name, first_row + run.start)
            for start, width, graph in zip(starts, widths, self._graphs, strict=False):
                out[start : start + width, run] = evaluate(graph).T
        return out

    def fill(self, A: Array, B: Array, out: Array | None = None) -> Array:
        """The kernel's values between two sets of features, in `out` if that is given."""
        n, m = A.shape[1], B.shape[1]
        if out is None:
            out = room_for(None, (n, m), self.dtype, "A block of the Gram matrix", "")
        if n and m:
            self._launch(A, B, None, out)
        return out

    def multiply(self, A: Array, B: Array, vectors: Array) -> Array:
        """Those values times each row of `vectors`, as the rows of a float64 array."""
        out = cupy.zeros((len(vectors), A.shape[1]))
        for first in range(0, len(vectors) if A.shape[1] and B.shape[1] else 0, _MOST_VECTORS):
            part = vectors[first : first + _MOST_VECTORS]
            v = cupy.zeros((1 if len(part) == 1 else _MOST_VECTORS, B.shape[1]), self.dtype)
            v[: len(part)] = part
            out[first : first + len(part)] = self._launch(A, B, v, None)[: len(part)]
        return out

    def _launch(self, A: Array, B: Array, v: Array | None, out: Array | None) -> Array:
        design = self._design._replace(vectors=0 if v is None else len(v))
        if design not in _TRIED:
            self._try(design)
        return self._run(design, A, B, v, out)

    def _run(self, design: Design, A: Array, B: Array, v: Array, out: Array) -> Array:
        n, m = A.shape[1], B.shape[1]
        blocks = -(-n // (WARP * WARPS))
        span = max(-(-m // (WARP * -(-_ENOUGH_BLOCKS // blocks))) * WARP, _LEAST_SPAN)
        grid = blocks, -(-m // span)
        if v is not None:
            out = cupy.empty((4 * grid[1] * len(v), n))
        args = *map(cupy.ascontiguousarray, (A, B)), self._numbers, out if v is None else v, out
        stream = cupy.cuda.get_current_stream().ptr
        primitives.launch(_compiled(design), grid, WARP * WARPS, stream, *args, span)
        return out if v is None else out.reshape(-1, len(v), n).sum(axis=0)

    def _try(self, design: Design) -> None:
        """Hold newly compiled code against the CPU's, on a few points that its type can hold."""
        most = np.finfo(self.dtype).max
        points = np.clip(to_host(self._sample[:_TRIAL]), -most, most).astype(self.dtype)
        A, n = self.features(cupy.asarray(points), "X"), len(points)
        true, usual = (gram(self.kernel, p, p.copy()) for p in (points.astype(np.float64), points))
        if design.vectors:
            v = np.sin(np.arange(1, design.vectors * n + 1)).reshape(design.vectors, n)
            found = self._run(design, A, A, cupy.asarray(v, self.dtype), None)
        else:
            v, found = np.eye(n), self._run(design, A, A, None, cupy.empty((n, n), self.dtype)).T
        with np.errstate(all="ignore"):  # A formula may lose digits, or overflow, on the CPU too.
            each = _SLACK[design.itemsize] * np.abs(true).max() + 30 * np.abs(usual - true).max()
            slack, errors = each * np.linalg.norm(v[0]), np.abs(to_host(found) - v @ true.T)
        if 1e-30 < slack < 1e30 and not (errors <= slack).all():
            raise RuntimeError("The GPU's kernel values differ from the CPU's: use the CPU.")
        _TRIED.add(design)
