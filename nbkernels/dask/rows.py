"""Rows, with any targets and weights, that stay on the workers."""

import itertools
import numbers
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
from nbkernels._inputs.remote import is_dask
from nbkernels._inputs.rows import Rows, as_rows, is_sparse
from nbkernels._inputs.targets import as_column, as_targets
from nbkernels.dask import tasks
from nbkernels.dask.arrays import (
    Place,
    by_rows,
    cut_like,
    in_chunk,
    in_one_order,
    places_of,
    sized,
    split,
)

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


def _visit(function: Callable[..., Any], where: Any, X: Any, y: Any, w: Any, *args: Any) -> Any:
    number, place = where
    with in_chunk(place):
        rows = as_rows(X, "X")
        weights = np.ones(rows.count) if w is None else as_column(w, "sample_weight", rows.count)
        if weights.min() < 0:
            raise InputError(f"sample_weight is negative in row {weights.argmin()}")
        return function(Chunk(number, place.origin, rows, y, weights), *args)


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

    def __init__(self, places: list[Place], X: Any, y: Any = None, weights: Any = None) -> None:
        self._places, self.arrays = places, (X, y, weights)
        self.count, self.width = map(int, X.shape)
        self.heights = tuple(map(int, X.chunks[0]))
        self.origins = [0, *itertools.accumulate(self.heights)]
        self._graph: dict[Any, Any] = {}
        for array in self.arrays:
            self._graph |= dict(array.__dask_graph__()) if array is not None else {}

    def entries_per_row(self) -> float:
        if not is_sparse(self.arrays[0]._meta):
            return float(self.width)
        return sum(self.reduced(lambda chunk: [chunk.rows.values.size], tasks.listed)) / self.count

    def reduced(
        self,
        function: Callable[..., Any],
        combine: Callable[..., Any],
        *args: Any,
        only: Any = None,
    ) -> Any:
        """Combine `function(chunk, *args)` over the chunks that have rows, or `only` over some."""
        calls = []
        for k in map(int, np.flatnonzero(self.heights) if only is None else only):
            parts = [a if a is None else TaskRef((a.name, k, 0)[: a.ndim + 1]) for a in self.arrays]
            calls.append((_visit, function, tasks.Parcel((k, self._places[k])), *parts, *args))
        return tasks.combined(self._graph, calls, combine)

    def take(self, chosen: Integers) -> Rows:
        """These rows, whose numbers rise, in this process."""
        holders = np.unique(np.searchsorted(self.origins, chosen, "right") - 1)
        return as_rows(_stacked(self.reduced(_chosen, tasks.listed, chosen, only=holders)), "X")

    def gathered(self) -> tuple[Rows, Any, Doubles]:
        """All three, in this process."""
        advice = "An exact model keeps every row: use fit_nystrom_ridge."
        require_memory(48.0 * self.count * self.entries_per_row(), "Gathering X", advice)
        X, y, weights = map(_stacked, zip(*self.reduced(_whole, tasks.listed), strict=True))
        return as_rows(X, "X"), y, weights

    def census(self) -> tuple[Any, Doubles]:
        """y's sorted classes, and the weight of each."""
        classes, weights = self.reduced(_census, _merged_census)
        numeric = classes.dtype == object and all(isinstance(c, numbers.Real) for c in classes)
        return np.array(classes.tolist()) if numeric else classes, weights


def _fits_in_memory(arrays: list[Any]) -> bool:
    workers = tasks.client().scheduler_info(-1)["workers"].values()
    memory = sum(worker["memory_limit"] or np.inf for worker in workers)
    return bool(sum(array.nbytes for array in arrays) <= _KEPT_SHARE * memory)


def _sized_rows(X: Any) -> Any:
    tasks.client()
    rows = sized(by_rows(X, "X", (2,)))
    if len(rows) == 0:
        raise InputError("X has no rows")
    return rows


def remote_rows(X: Any) -> RemoteRows:
    """For a few samples."""
    rows = _sized_rows(X)
    return RemoteRows(places_of(rows), dask.optimize(rows)[0])


def remote_data(X: Any, y: Any, sample_weight: Any) -> RemoteRows:
    """For many passes: a chunk for each thread, and in the workers' memory if there is room."""
    X, y, sample_weight = in_one_order(X, y, sample_weight)
    rows = _sized_rows(X)
    share = max(len(rows) / tasks.thread_count(), _LEAST_SPLIT)
    rows, places = split(rows, lambda height: round(height / share))
    given = {"y": y} | ({} if sample_weight is None else {"sample_weight": sample_weight})
    arrays = [rows, *(cut_like(value, name, rows.chunks[0]) for name, value in given.items())]
    if _fits_in_memory(arrays):
        return RemoteRows(places, *dask.persist(*arrays))
    ready = list(dask.optimize(*arrays))
    for k, value in enumerate(given.values(), 1):  # Or each pass would send these again.
        ready[k] = ready[k] if is_dask(value) else ready[k].persist()
    return RemoteRows(places, *ready)
