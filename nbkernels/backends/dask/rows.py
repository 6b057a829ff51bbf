"""Rows that stay on the workers, with any targets and weights, and reductions over their chunks."""

import itertools
import numbers
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import dask
import numpy as np
from dask.task_spec import TaskRef

from nbkernels._compile import InputError
from nbkernels._inputs import (
    Doubles,
    Integers,
    Rows,
    as_column,
    as_rows,
    as_targets,
    encode_labels,
    is_dask,
    is_sparse,
    joined,
    require_memory,
)
from nbkernels.backends.dask import tasks
from nbkernels.backends.dask.arrays import (
    Place,
    as_row_chunks,
    cut_like,
    in_chunk,
    in_one_order,
    places_of,
    split_chunks,
    with_known_sizes,
)

_KEPT_SHARE = 0.25  # Of the workers' memory. Larger data is read again for each pass.
_LEAST_SPLIT = 2048  # Rows. A smaller piece of a chunk would not pay for its task.
_MOST_CLASSES = 1000  # More are taken for a regression target, before all of it is collected.
_GATHERED_BYTES = 48.0  # For each entry of X: room for its copies in transit, and in the model.


class Chunk(NamedTuple):
    """Some rows, as a task sees them."""

    number: int
    origin: int  # The number of the first row in the whole data.
    rows: Rows
    y: Any  # As the user gave it, since it may hold targets or labels.
    weights: Doubles


# What runs on the workers


def _with_chunk(
    function: Callable[..., Any],
    number: int,
    place: Place,
    X: Any,
    y: Any,
    sample_weight: Any,
    *args: Any,
) -> Any:
    """Check a chunk's arrays, and return `function(chunk, *args)`."""
    with in_chunk(place):
        rows = as_rows(X, "X")
        # Not by `sample_weights`, since a chunk's weights may all be zero.
        if sample_weight is None:
            weights = np.ones(rows.count)
        else:
            weights = as_column(sample_weight, "sample_weight", rows.count)
        if weights.min() < 0:
            raise InputError(f"sample_weight is negative in row {weights.argmin()}")
        return function(Chunk(number, int(place.origin), rows, y, weights), *args)


def _count_entries(chunk: Chunk) -> list[int]:
    return [chunk.rows.values.size]


def _take_rows(chunk: Chunk, chosen: Integers) -> list[Any]:
    first, last = np.searchsorted(chosen, [chunk.origin, chunk.origin + chunk.rows.count])
    return [chunk.rows.take(chosen[first:last] - chunk.origin).matrix()]


def _take_all(chunk: Chunk) -> list[Any]:
    return [(chunk.rows.matrix(), as_targets(chunk.y, chunk.rows.count), chunk.weights)]


def _merge_classes(*parts: tuple[Any, Doubles]) -> tuple[Any, Doubles]:
    """From pairs of labels and their weights, make the sorted classes and the weight of each."""
    labels, weights = map(np.concatenate, zip(*parts, strict=True))
    classes, indices = encode_labels(labels, len(labels))
    if len(classes) > _MOST_CLASSES:
        raise InputError(f"y has more than {_MOST_CLASSES} classes: to regress, use ridge")
    return classes, np.bincount(indices, weights).astype(np.float64)


def _find_classes(chunk: Chunk) -> tuple[Any, Doubles]:
    return _merge_classes((chunk.y.reshape(len(chunk.y), -1), chunk.weights))


# What runs here


def _chunk_reference(array: Any, number: int) -> Any:
    """Refer to a chunk of the array from within a task. A missing array has None for each."""
    if array is None:
        return None
    return TaskRef((array.name, number) if array.ndim == 1 else (array.name, number, 0))


class ClusterRows:
    """The Dask arrays X, y and `weights`, cut alike. The last two may be None.

    Like `Rows`, it has `count`, `width`, `entries_per_row` and `take`.
    """

    def __init__(self, places: list[Place], X: Any, y: Any = None, weights: Any = None) -> None:
        self.X = X
        self.y = y
        self.weights = weights
        self.count, self.width = map(int, X.shape)
        self.heights = tuple(map(int, X.chunks[0]))
        self._places = places
        self._graph: dict[Any, Any] = {}
        for array in X, y, weights:
            if array is not None:
                self._graph |= dict(array.__dask_graph__())

    def map_reduce(
        self,
        function: Callable[..., Any],
        combine: Callable[..., Any],
        *args: Any,
        only: Iterable[int] | None = None,
    ) -> Any:
        """Combine `function(chunk, *args)` over the chunks that have rows, or `only` over some."""
        calls = []
        for number in map(int, np.flatnonzero(self.heights) if only is None else only):
            place = tasks.Parcel(self._places[number])
            arrays = [_chunk_reference(array, number) for array in (self.X, self.y, self.weights)]
            calls.append((_with_chunk, function, number, place, *arrays, *args))
        return tasks.map_reduce(self._graph, calls, combine)

    def entries_per_row(self) -> float:
        """Return the width; or the mean number of entries of sparse rows, which takes a pass."""
        if not is_sparse(self.X._meta):
            return float(self.width)
        return sum(self.map_reduce(_count_entries, tasks.join)) / self.count

    def take(self, chosen: Integers) -> Rows:
        """Bring these rows, whose numbers rise, to this process. Other chunks are not computed."""
        origins = list(itertools.accumulate(self.heights, initial=0))
        holders = np.unique(np.searchsorted(origins, chosen, "right") - 1)
        parts = self.map_reduce(_take_rows, tasks.join, chosen, only=holders)
        return as_rows(joined(parts), "X")

    def gather(self) -> tuple[Rows, Any, Doubles]:
        """Bring all of X, y and the weights to this process."""
        advice = "An exact model keeps every row: use fit_nystrom_ridge."
        require_memory(_GATHERED_BYTES * self.count * self.entries_per_row(), "Gathering X", advice)
        parts = self.map_reduce(_take_all, tasks.join)
        X, y, weights = map(joined, zip(*parts, strict=True))
        return as_rows(X, "X"), y, weights

    def classes(self) -> tuple[Any, Doubles]:
        """Return y's sorted classes, and the total weight of each."""
        classes, weights = self.map_reduce(_find_classes, _merge_classes)
        if classes.dtype == object and all(isinstance(label, numbers.Real) for label in classes):
            classes = np.array(classes.tolist())  # Numbers of pandas' own types came as objects.
        return classes, weights


def _checked_rows(X: Any) -> Any:
    tasks.client()  # The lack of a cluster is reported before a pass is spent on the sizes.
    rows = with_known_sizes(as_row_chunks(X, "X", dimensions=(2,)))
    if len(rows) == 0:
        raise InputError("X has no rows")
    return rows


def _fits_on_workers(arrays: list[Any]) -> bool:
    workers = tasks.client().scheduler_info(-1)["workers"].values()  # -1 asks for all of them.
    limits = [worker["memory_limit"] for worker in workers]
    memory = sum(limit if limit else np.inf for limit in limits)
    return bool(sum(array.nbytes for array in arrays) <= _KEPT_SHARE * memory)


def rows_for_sampling(X: Any) -> ClusterRows:
    """Prepare X to give a few of its rows. Nothing is kept on the workers."""
    rows = _checked_rows(X)
    (optimized,) = dask.optimize(rows)
    return ClusterRows(places_of(rows), optimized)


def rows_for_passes(X: Any, y: Any, sample_weight: Any) -> ClusterRows:
    """Prepare for many passes: with a chunk for each thread, kept on the workers if they fit."""
    X, y, sample_weight = in_one_order(X, y, sample_weight)
    rows = _checked_rows(X)
    rows_per_thread = max(len(rows) / tasks.thread_count(), _LEAST_SPLIT)
    rows, places = split_chunks(rows, lambda height: round(height / rows_per_thread))

    given = [X, y]
    arrays = [rows, cut_like(y, "y", rows.chunks[0])]
    if sample_weight is not None:
        given.append(sample_weight)
        arrays.append(cut_like(sample_weight, "sample_weight", rows.chunks[0]))
    if _fits_on_workers(arrays):
        return ClusterRows(places, *dask.persist(*arrays))

    # What came from this process is kept all the same, or each pass would send it again.
    pairs = zip(given, dask.optimize(*arrays), strict=True)
    prepared = [array if is_dask(value) else array.persist() for value, array in pairs]
    return ClusterRows(places, *prepared)
