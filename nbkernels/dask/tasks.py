"""How work reaches the workers. Every task is pure, so Dask can run it again if a worker dies."""

import contextlib
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import cloudpickle
import dask
import distributed
import numba
from dask.task_spec import Task, TaskRef

from nbkernels._compile.faults import InputError

_FAN_IN = 8


def client() -> Any:
    """The cluster in use."""
    try:
        return distributed.get_client()
    except ValueError:
        raise InputError("X is a Dask collection: start a dask.distributed.Client first") from None


def thread_count() -> int:
    """Of all the workers that there are now."""
    return max(sum(client().nthreads().values()), 1)


class Parcel:
    """A value that Dask passes on whole, where it would look inside a dataclass or a tuple.

    It is unpickled within a task. A module that a worker lacks then fails that task, and not the
    worker.
    """

    def __init__(self, content: Any, pickled: bytes | None = None) -> None:
        self._content, self._pickled = content, pickled

    def __reduce__(self) -> Any:
        return Parcel, (None, self._pickled or cloudpickle.dumps(self._content))

    @property
    def content(self) -> Any:
        if pickled := self._pickled:
            self._content = cloudpickle.loads(pickled)
            self._pickled = None
        return self._content


def _same(parcel: Parcel) -> Parcel:
    return parcel


def sent(content: Any) -> Any:
    """A future of its `Parcel`. Unlike scattered data, it outlives the workers that hold it."""
    return client().submit(_same, Parcel(content), pure=False)


def delayed_parcel(content: Any) -> Any:
    """The same for a lazy graph, which needs no cluster."""
    return dask.delayed(Parcel(content), name=f"nbkernels-{uuid.uuid4().hex}", traverse=False)


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """Dask runs a task on each core, so a task must take no more."""
    threads = numba.get_num_threads()
    numba.set_num_threads(1)
    try:
        yield
    finally:
        numba.set_num_threads(threads)


def _run(function: Callable[..., Any], *args: Any) -> Any:
    with one_thread():
        return function(*(arg.content if isinstance(arg, Parcel) else arg for arg in args))


def task(key: Any, function: Callable[..., Any], *args: Any) -> Any:
    """A call on one thread, with each `Parcel` opened."""
    return Task(key, _run, function, *args)


def combined(
    graph: dict[Any, Any], calls: Sequence[tuple[Any, ...]], combine: Callable[..., Any]
) -> Any:
    """`combine` of the calls' results, by a fixed tree. `graph` has the keys that they refer to."""
    name = uuid.uuid4().hex
    keys: list[Any] = [(f"nbkernels-part-{name}", k) for k in range(len(calls))]
    graph = graph | {key: task(key, *call) for key, call in zip(keys, calls, strict=True)}
    while len(keys) > _FAN_IN:
        groups = [keys[k : k + _FAN_IN] for k in range(0, len(keys), _FAN_IN)]
        keys = [(f"nbkernels-sum-{name}", len(graph) + k) for k in range(len(groups))]
        for key, group in zip(keys, groups, strict=True):
            graph[key] = Task(key, combine, *map(TaskRef, group))
    return combine(*client().get(graph, keys))


def added(*parts: Any) -> Any:
    """Their sum, in order, as a new array."""
    total = parts[0].copy()
    for part in parts[1:]:
        total += part
    return total


def listed(*parts: list[Any]) -> list[Any]:
    """The lists, end to end."""
    return [item for part in parts for item in part]
