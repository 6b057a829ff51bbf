"""A Gram matrix whose products are shared among the workers.

Each worker holds all of X, which is small beside the work, and takes a run of the tasks of one
schedule. So symmetry still halves the kernel values. Single entries are computed in this process.
"""

import dataclasses
import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._compile import pool_size
from nbkernels._inputs import Doubles, Floats, Integers, Rows
from nbkernels.backends.dask import tasks
from nbkernels.kernels.base import Kernel
from nbkernels.linalg.operator import GramOperator
from nbkernels.pairwise.matvec import multiply_tasks, product_schedule
from nbkernels.pairwise.operator import KernelGram, RemoteGram, fast_gram, tile_square
from nbkernels.pairwise.scheduling import Schedule
from nbkernels.pairwise.tiled import TiledGram, compile_kernel

LEAST_SHARED_ROWS = 2048  # A smaller product takes less time here than a round trip to a worker.


class _Points:
    """A kernel and rows, as a worker keeps them.

    Tiles hold machine code and cannot travel, so each worker makes its own, on first use.
    """

    def __init__(self, kernel: Kernel, rows: Rows) -> None:
        self._kernel = kernel
        self._rows = rows
        self._tiles: dict[bool, TiledGram] = {}

    def __reduce__(self) -> Any:
        return _Points, (self._kernel, self._rows)

    def tiles(self, exact: bool) -> TiledGram:
        """Return the tiles of K(X, X): in float64 if `exact`, and otherwise in float32."""
        if exact not in self._tiles:
            compiled = compile_kernel(self._kernel, self._rows, np.float64 if exact else np.float32)
            self._tiles[exact] = tile_square(compiled, self._rows, parallel=False)
        return self._tiles[exact]


def _partial_product(
    points: _Points, exact: bool, schedule: Schedule, start: int, stop: int, vectors: Doubles
) -> Doubles:
    """On a worker: return what these tasks of the schedule add to the product."""
    skip_diagonal = False
    return multiply_tasks(points.tiles(exact), schedule, start, stop, skip_diagonal, vectors)


@dataclass(frozen=True, eq=False)
class ClusterGram(RemoteGram):
    """K(X, X), with its products taken on the workers."""

    kernel: Kernel
    X: Rows
    local: KernelGram  # The same matrix in this process, for its entries.
    points: Any  # The future of the workers' `_Points`.
    threads: int  # Of all the workers together.

    def multiply(self, vectors: Doubles, exact: bool) -> Doubles:
        exact = exact or not self.has_fast_product()
        tiles = self.local.exact if exact else self.local.fast
        schedule = product_schedule(tiles, symmetric=True, count=len(vectors), parallel=False)
        # One run of the schedule's tasks for each thread.
        bounds = np.linspace(0, schedule.tasks, self.threads + 1).round().astype(int)
        parcel = tasks.Parcel(schedule)
        sent = tasks.send(vectors)
        calls = [
            (_partial_product, self.points, exact, parcel, start, stop, sent)
            for start, stop in itertools.pairwise(np.unique(bounds).tolist())
        ]
        return tasks.map_reduce({}, calls, tasks.add)

    def multiply_columns(self, columns: Integers, weights: Doubles, exact: bool) -> Doubles:
        return self.local.multiply_columns(columns, weights, exact or not self.has_fast_product())

    def restricted(self, rows: Integers) -> GramOperator:
        if len(rows) == self.size:
            return self
        local = self.local.restricted(rows)
        if len(rows) < LEAST_SHARED_ROWS:
            return local
        X = self.X.take(rows)
        points = tasks.send(_Points(self.kernel, X))
        return dataclasses.replace(self, size=len(rows), X=X, local=local, points=points)

    def cost(self) -> float:
        """As this process sees it: a preconditioner built here must pay against all the workers."""
        return self.local.cost() * min(pool_size() / self.threads, 1)

    def diagonal(self) -> Doubles:
        return self.local.diagonal()

    def fill_block(self, rows: Integers, columns: Integers, out: Floats) -> None:
        self.local.fill_block(rows, columns, out)

    def fill_rows(self, rows: Integers, out: Floats) -> None:
        self.local.fill_rows(rows, out)

    def fill_square(self, rows: Integers, out: Floats) -> None:
        self.local.fill_square(rows, out)


def cluster_gram(kernel: Kernel, X: Rows, parallel: bool) -> ClusterGram:
    """Make K(X, X), on the cluster in use, from rows in this process."""
    local = fast_gram(kernel, X, parallel)
    return ClusterGram(
        size=X.count,
        error=local.float32_error() if local.has_fast_product() else math.inf,
        kernel=kernel,
        X=X,
        local=local,
        points=tasks.send(_Points(kernel, X)),
        threads=tasks.thread_count(),
    )
