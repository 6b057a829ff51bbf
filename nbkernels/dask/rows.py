"""Rows, with any targets and weights, that stay on the workers."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import dask
import numpy as np
import scipy.sparse
from dask.task_spec import TaskRef

from nbkernels._compile.faults import InputError
from nbkernels._inputs.arrays import Doubles, Integers
from nbkernels._inputs.labels import encode_labels
from nbkernels._inputs.memory import require_memory
from nbkernels._inputs.rows import Rows, as_rows, is_sparse
from nbkernels._inputs.targets import as_column, as_targets
from nbkernels.dask import tasks
from nbkernels.dask.arrays import by_rows, cut_like, in_chunk, sized

_KEPT_SHARE = 0.25  # Of the workers' memory. Larger data is read again for each pass.
_LEAST_SPLIT = 2048
_MOST_CLASSES = 1000


class Chunk(NamedTuple):
    """As a task sees it. y and the weights are as the user gave them."""

    number: int
    origin: int
    rows: Rows
    y: Any
    weights: Doubles


def _visit(function: Callable[..., Any], place: Any, X: Any, y: Any, w: Any, *args: Any) -> Any:
    with in_chunk(*place):
        rows = as_rows(X, "X")
        weights = np.ones(rows.count) if w is None else as_column(w, "sample_weight", rows.count)
        if weights.min() < 0:
            raise InputError(f"sample_weight is negative in row {weights.argmin()}")
        return function(Chunk(place[0], place[1], rows, y, weights), *args)


def _chosen(chunk: Chunk, chosen: Integers) -> list[Any]:
    first, last = np.searchsorted(chosen, [chunk.origin, chunk.origin + chunk.rows.count])
    return [chunk.rows.take(chosen[first:last] - chunk.origin).matrix()]


def _whole(chunk: Chunk) -> list[Any]:
    return [(chunk.rows.matrix(), as_targets(chunk.y, chunk.rows.count), chunk.weights)]


def _stacked(parts: Any) -> Any:
    sparse = any(map(is_sparse, parts))
    return scipy.sparse.vstack(parts, format="csr") if sparse else np.concatenate(parts)


def _merged_census(*parts: tuple[Any, Doubles]) -> tuple[Any, Doubles]:
    labels, weights = map(np.concatenate, zip(*parts, strict=True))
    classes, indices = encode_labels(labels, len(labels))
    if len(classes) > _MOST_CLASSES:
        raise InputError(f"y has more than {_MOST_CLASSES} classes: to regress, use ridge")
    return classes, np.bincount(indices, weights).astype(np.float64)


def _census(chunk: Chunk) -> tuple[Any, Doubles]:
    return _merged_census((chunk.y.reshape(len(chunk.y), -1), chunk.weights))


class RemoteRows:
    """The arrays X, y and the weights, of which the last two may be None, are chunked alike."""

    def __init__(self, X: Any, y: Any, weights: Any) -> None:
        self.arrays = X, y, weights
        self.count, self.width = map(int, X.shape)
        self.heights = tuple(map(int, X.chunks[0]))
        self.origins = [0, *itertools.accumulate(self.heights)]
        self._graph: dict[Any, Any] = {}
        for array in self.arrays:
            self._graph |= dict(array.__dask_graph__()) if array is not None else {}

    def entries_per_row(self) -> float:
        return float(self.width)

    def reduced(
        self,
        function: Callable[..., Any],
        combine: Callable[..., Any],
        *args: Any,
        only: Any = None,
    ) -> Any:
        """Combine `function(chunk, *args)` over the chunks that have rows, or `only` over some."""
        numbers = np.flatnonzero(self.heights) if only is None else only
        calls = []
        for k in map(int, numbers):
            parts = [a if a is None else TaskRef((a.name, k, 0)[: a.ndim + 1]) for a in self.arrays]
            calls.append((_visit, function, tasks.Parcel((k, self.origins[k])), *parts, *args))
        return tasks.combined(self._graph, calls, combine)

    def take(self, chosen: Integers) -> Rows:
        """These rows, whose numbers rise, in this process."""
        numbers = np.unique(np.searchsorted(self.origins, chosen, "right") - 1)
        return as_rows(_stacked(self.reduced(_chosen, tasks.listed, chosen, only=numbers)), "X")

    def gathered(self) -> tuple[Rows, Any, Doubles]:
        """All three, in this process."""
        advice = "An exact model keeps every row: use fit_nystrom_ridge."
        require_memory(48.0 * self.count * self.width, "Gathering X", advice)
        X, y, weights = map(_stacked, zip(*self.reduced(_whole, tasks.listed), strict=True))
        return as_rows(X, "X"), y, weights

    def census(self) -> tuple[Any, Doubles]:
        """y's sorted classes, and the weight of each."""
        return self.reduced(_census, _merged_census)


def _for_every_thread(heights: tuple[int, ...]) -> tuple[int, ...]:
    """The heights, with those split that hold more than a thread's share."""
    share = max(sum(heights) / tasks.thread_count(), _LEAST_SPLIT)
    counts = [max(round(height / share), 1) for height in heights]
    return tuple((h + k) // n for h, n in zip(heights, counts, strict=True) for k in range(n))


def _fits_in_memory(arrays: list[Any]) -> bool:
    workers = tasks.client().scheduler_info(-1)["workers"].values()
    memory = sum(worker["memory_limit"] or np.inf for worker in workers)
    return bool(sum(array.nbytes for array in arrays) <= _KEPT_SHARE * memory)


def remote_rows(X: Any, y: Any = None, sample_weight: Any = None) -> RemoteRows:
    """With y, for a solver's many passes: kept in the workers' memory, if there is room."""
    tasks.client()
    rows = sized(by_rows(X, "X", (2,)))
    if len(rows) == 0:
        raise InputError("X has no rows")
    if y is None:
        return RemoteRows(dask.optimize(rows)[0], None, None)
    heights = _for_every_thread(tuple(map(int, rows.chunks[0])))
    arrays = [rows.rechunk({0: heights}) if heights != rows.chunks[0] else rows]
    arrays.append(cut_like(y, "y", heights))
    if sample_weight is not None:
        arrays.append(cut_like(sample_weight, "sample_weight", heights))
    ready = (dask.persist if _fits_in_memory(arrays) else dask.optimize)(*arrays)
    return RemoteRows(ready[0], ready[1], ready[2] if sample_weight is not None else None)
