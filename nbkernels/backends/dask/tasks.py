"""How work reaches the workers, and how their results are put together.

Every task is pure, so Dask can run it again if a worker dies. Results are combined in a fixed
order, so the answer does not depend on which worker finishes first.
"""

import contextlib
import functools
import uuid
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import cloudpickle
import dask
import distributed
from dask.task_spec import Task, TaskRef

from nbkernels._compile import InputError, one_thread, setting

_FAN_IN = 8  # Results that one task combines. More would need fewer tasks, and more memory in each.


def client() -> Any:
    """Return the client of the cluster in use."""
    try:
        return distributed.get_client()
    except ValueError:
        raise InputError("X is a Dask collection: start a dask.distributed.Client first") from None


def has_client() -> bool:
    """Return whether a cluster is in use."""
    with contextlib.suppress(InputError):
        return client() is not None
    return False


def _threads_now() -> int:
    return max(sum(client().nthreads().values()), 1)


_COUNT_THREADS = ContextVar("count_threads", default=_threads_now)


def thread_count() -> int:
    """Return the threads of all the workers, or 1 if there are none yet."""
    return _COUNT_THREADS.get()()


def steady_thread_count() -> contextlib.AbstractContextManager[None]:
    """Return a context in which `thread_count` repeats its first answer.

    That number decides how sums are split. If it fell when a worker died, the result would change.
    """
    return setting(_COUNT_THREADS, functools.cache(_COUNT_THREADS.get()))


class Parcel:
    """A value that Dask passes on whole, where it would look inside a dataclass or a tuple.

    It is unpickled only within a task. A module that a worker lacks then fails that task, and not
    the worker.
    """

    def __init__(self, content: Any, pickled: bytes | None = None) -> None:
        self._content = content
        self._pickled = pickled

    def __reduce__(self) -> Any:
        pickled = self._pickled  # Read once, since another thread may be opening the parcel.
        if pickled is None:
            pickled = cloudpickle.dumps(self._content)
        return Parcel, (None, pickled)

    @property
    def content(self) -> Any:
        """The value. Tasks on one worker share it, and so whatever it has cached."""
        pickled = self._pickled
        if pickled is not None:
            self._content = cloudpickle.loads(pickled)
            self._pickled = None
        return self._content


def _identity(parcel: Parcel) -> Parcel:
    return parcel


def send(content: Any) -> Any:
    """Return a future of a `Parcel`. Unlike scattered data, it survives the death of a worker."""
    return client().submit(_identity, Parcel(content), pure=False)


def delayed_parcel(content: Any) -> Any:
    """Return a `Parcel` as a node of a lazy graph, which needs no cluster."""
    return dask.delayed(Parcel(content), name=f"nbkernels-{uuid.uuid4().hex}", traverse=False)


def _run(function: Callable[..., Any], *args: Any) -> Any:
    """On a worker: call the function on one thread, with each `Parcel` opened."""
    with one_thread():
        opened = [arg.content if isinstance(arg, Parcel) else arg for arg in args]
        return function(*opened)


def map_reduce(
    graph: dict[Any, Any], calls: Sequence[tuple[Any, ...]], combine: Callable[..., Any]
) -> Any:
    """Make the calls on the workers, and combine their results by a fixed tree.

    Args:
        graph: The tasks that the calls refer to.
        calls: Each is a function, followed by its arguments.
        combine: Makes one result of any number of them.
    """
    name = uuid.uuid4().hex
    graph = dict(graph)
    keys = []
    for number, call in enumerate(calls):
        key = f"nbkernels-part-{name}", number
        graph[key] = Task(key, _run, *call)
        keys.append(key)
    while len(keys) > _FAN_IN:
        groups = [keys[first : first + _FAN_IN] for first in range(0, len(keys), _FAN_IN)]
        keys = []
        for group in groups:
            key = f"nbkernels-sum-{name}", len(graph)
            graph[key] = Task(key, combine, *map(TaskRef, group))
            keys.append(key)
    return combine(*client().get(graph, keys))


def add(*parts: Any) -> Any:
    """Return the sum of arrays, taken in order, as a new array."""
    total = parts[0].copy()
    for part in parts[1:]:
        total += part
    return total


def join(*parts: list[Any]) -> list[Any]:
    """Return the lists, end to end."""
    return [item for part in parts for item in part]
