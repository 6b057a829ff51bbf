"""Where a Dask collection leaves the ordinary path. Dask is loaded only once one is met."""

import functools
import importlib
from collections.abc import Callable
from typing import Any, cast

from nbkernels._compile.options import Function, compiled_as
from nbkernels._inputs.rows import Rows, as_rows


def is_dask(*values: Any) -> bool:
    """Whether any of these is a Dask collection."""
    return any(hasattr(value, "__dask_graph__") for value in values)


def dask_part(name: str) -> Any:
    """A module of `nbkernels.dask`."""
    return importlib.import_module(f"nbkernels.dask.{name}")


def rows_anywhere(X: Any) -> Rows:
    """`as_rows`; or rows that stay on a cluster, with only their sizes and `take`."""
    return dask_part("rows").remote_rows(X) if is_dask(X) else as_rows(X, "X")


def by_chunks(method: Function) -> Function:
    """Let a method that maps each row of X by itself map a Dask collection lazily."""

    @functools.wraps(method)
    def route(self: Any, X: Any, **options: Any) -> Any:
        if is_dask(X):
            return dask_part("lazy").mapped(self, method.__name__, X, options)
        return method(self, X, **options)

    return cast(Function, route)


def on_dask(part: str) -> Callable[[Function], Function]:
    """As `jitable`; but given a Dask collection, the function of that name in `part` takes over."""

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def route(*args: Any, **options: Any) -> Any:
            if is_dask(*args, *options.values()):
                return getattr(dask_part(part), function.__name__)(*args, **options)
            return function(*args, **options)

        compiled_as(route)(lambda *args, **options: function)
        return cast(Function, route)

    return decorate
