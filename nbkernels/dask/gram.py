"""A Gram matrix whose products are shared among the workers.

Each worker holds all of X, which is small beside the work, and takes a run of the tasks of one
schedule. So symmetry still halves the kernel values. Single entries are computed in this process.
"""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._compile.threads import pool_size
from nbkernels._inputs.arrays import Doubles, Floats, Integers
from nbkernels._inputs.rows import Rows
from nbkernels.dask import tasks
from nbkernels.kernels.base import Kernel
from nbkernels.linalg.interface import RemoteOperator
from nbkernels.operators._blocks import Blocks, program_for
from nbkernels.operators._schedule import Schedule
from nbkernels.operators.matvec import multiply_tasks, product_schedule
from nbkernels.operators.operator import GramOperator, mixed_operator, square_blocks


class _Points:
    """A kernel and rows. Each process packs them for its own processor, once."""

    def __init__(self, kernel: Kernel, rows: Rows) -> None:
        self._kernel, self._rows = kernel, rows
        self._blocks: dict[bool, Blocks] = {}

    def __reduce__(self) -> Any:
        return _Points, (self._kernel, self._rows)

    def blocks(self, exact: bool) -> Blocks:
        if exact not in self._blocks:
            program = program_for(self._kernel, self._rows, np.float64 if exact else np.float32)
            self._blocks[exact] = square_blocks(program, self._rows, False)
        return self._blocks[exact]


def _share(
    points: _Points, job: tuple[Schedule, bool], start: int, stop: int, v: Doubles
) -> Doubles:
    return multiply_tasks(points.blocks(job[1]), job[0], start, stop, False, v)


@dataclass(frozen=True, eq=False)
class SpreadGram(RemoteOperator):
    """`points` is a future."""

    local: GramOperator
    points: Any
    threads: int

    def op_multiply(self, vectors: Doubles, exact: bool, parallel: bool) -> Doubles:
        exact = exact or not self.op_has_fast_product()
        plan = product_schedule(
            self.local.exact if exact else self.local.fast, True, len(vectors), False
        )
        ends = np.unique(np.linspace(0, plan.tasks, self.threads + 1).round().astype(int)).tolist()
        job, v = tasks.Parcel((plan, exact)), tasks.sent(vectors)
        calls = [(_share, self.points, job, *run, v) for run in itertools.pairwise(ends)]
        return tasks.combined({}, calls, tasks.added)

    def op_cost(self) -> float:
        """As this process sees it, whose preconditioner must pay against all the workers."""
        return self.local.op_cost() * min(pool_size() / self.threads, 1)

    def op_diagonal(self) -> Doubles:
        return self.local.op_diagonal()

    def op_rows(self, chosen: Integers, out: Floats, parallel: bool) -> None:
        self.local.op_rows(chosen, out, parallel)

    def op_block(self, chosen: Integers, out: Floats, parallel: bool) -> None:
        self.local.op_block(chosen, out, parallel)


def spread_gram(kernel: Kernel, X: Rows, parallel: bool) -> SpreadGram:
    """K(X, X), on the cluster in use."""
    local, noise = mixed_operator(kernel, X, parallel)
    noise = noise if local.op_has_fast_product() else np.inf
    return SpreadGram(X.count, noise, local, tasks.sent(_Points(kernel, X)), tasks.thread_count())
