"""What a model remembers of the table that it was fitted on, and how that is used and kept."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

import numpy as np

from nbkernels._compile import PYTHON_ONLY, Record, blas_threads, overload
from nbkernels._inputs.arrays import Floats, is_sparse
from nbkernels._inputs.backend import backend_for
from nbkernels._inputs.frames import (
    ColumnNames,
    column_dtypes,
    column_names,
    in_order_of,
    is_frame,
    matched_to,
)

Function = TypeVar("Function", bound=Callable[..., Any])

_BY_ROW = "y", "sample_weight", "noise"  # Arguments that may have an entry for each row of X.


def _make_read_only(value: Any) -> None:
    if isinstance(value, np.ndarray):
        value.setflags(write=False)
    elif is_sparse(value):
        _make_read_only((value.data, value.indices, value.indptr))
    elif isinstance(value, tuple):
        for item in value:
            _make_read_only(item)
    elif isinstance(value, Record) and dataclasses.is_dataclass(value):
        for member in dataclasses.fields(value):
            if member.name not in ("kernel", "loss", "column_names"):  # A user's own are theirs.
                _make_read_only(getattr(value, member.name))


@dataclass(frozen=True, eq=False)
class Fitted(Record):
    """A model that takes new rows.

    Its arrays are read-only. It predicts from a packed copy of them, which an edit would not reach.

    Attributes:
        column_names: Those of the X that it was fitted on, if that was a frame; otherwise None.
    """

    _has_origin = True

    column_names: ColumnNames | None = field(
        default=None, kw_only=True, repr=False, metadata=PYTHON_ONLY
    )

    def __post_init__(self) -> None:
        _make_read_only(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        _make_read_only(self)

    def _in_own_columns(self, table: Any, argument: str) -> Any:
        """Return new rows as the methods take them. `argument` is what an error calls them."""
        return in_order_of(self.column_names, table, argument)


@dataclass(frozen=True, eq=False)
class FittedToTargets(Fitted):
    """A regression model. Its predictions are float32 only for float32 rows and targets both."""

    float32_targets: bool = field(default=False, kw_only=True, repr=False, metadata=PYTHON_ONLY)

    @property
    def _like_targets(self) -> Floats:
        """An empty array of y's float type, since compiled code must know that from a type."""
        return np.empty(0, np.float32 if self.float32_targets else np.float64)


def _is_float32(y: Any) -> bool:
    """Whether every column of the targets is float32 or narrower."""
    return all(str(dtype).lower() in ("float16", "float32") for dtype in column_dtypes(y))


def remember_table(model: Any, names: ColumnNames | None, y: Any = None) -> None:
    """Give a new model, and any that it wraps, X's column names and y's float type."""
    for part in model, getattr(model, "index", None), getattr(model, "model", None):
        takes_features = part is not model and hasattr(model, "encoding")
        if isinstance(part, Fitted) and not takes_features:
            vars(part)["column_names"] = names
        if isinstance(part, FittedToTargets):
            vars(part)["float32_targets"] = _is_float32(y)
            part._forget_snapshot()  # Its Numba type may have changed.


def fits_table(fit: Function) -> Function:
    """Decorate a function that fits a model, or a list of them, to its first argument.

    The model remembers the column names of a frame. If `features` or `start` has names already,
    they settle the order of the columns. A frame of `centers` is put in the same order.
    """
    parameters = list(inspect.signature(fit).parameters)
    table = parameters[0]

    @functools.wraps(fit)
    def fit_by_name(*args: Any, **options: Any) -> Any:
        given = dict(zip(parameters, args, strict=False)) | options
        by_row = [key for key in (table, *_BY_ROW) if key in given and not np.isscalar(given[key])]
        backend = backend_for(given.get(table))
        given |= zip(by_row, backend.paired(*(given[key] for key in by_row)), strict=True)

        earlier = (getattr(given.get(key), "column_names", None) for key in ("features", "start"))
        names = next(filter(None, earlier), None) or column_names(given.get(table))
        for key in {table, "centers"} & given.keys():
            given[key] = in_order_of(names, given[key], key)

        # Arguments go on as they came, so that a wrong call gets Python's own error.
        positional = [given[key] for key in parameters[: len(args)]] + list(args[len(parameters) :])
        with blas_threads(given.get("parallel", True)), backend.during_fit():
            result = fit(*positional, **{key: given[key] for key in options})
        for model in result if isinstance(result, list) else [result]:
            remember_table(model, names, given.get("y"))
        return result

    return cast(Function, fit_by_name)


def by_name(method: Function) -> Function:
    """Decorate a model's method, so that its first argument has its columns matched by name."""
    first = list(inspect.signature(method).parameters)[1]

    @functools.wraps(method)
    def call_by_name(self: Fitted, *args: Any, **options: Any) -> Any:
        if args:
            args = self._in_own_columns(args[0], first), *args[1:]
        elif first in options:
            options[first] = self._in_own_columns(options[first], first)
        with blas_threads(options.get("parallel", True)):
            return method(self, *args, **options)

    return cast(Function, call_by_name)


def pairs_tables(function: Function) -> Function:
    """Decorate a function of two tables X and Y, so that their columns are matched by name."""
    signature = inspect.signature(function)

    @functools.wraps(function)
    def call_by_name(*args: Any, **options: Any) -> Any:
        if not any(map(is_frame, (*args, *options.values()))):
            return function(*args, **options)
        call = signature.bind(*args, **options)
        if "Y" in call.arguments:
            call.arguments["Y"] = matched_to(call.arguments["X"], call.arguments["Y"])
        return function(*call.args, **call.kwargs)

    overload(call_by_name)(lambda *args, **options: inspect.unwrap(function))
    return cast(Function, call_by_name)
