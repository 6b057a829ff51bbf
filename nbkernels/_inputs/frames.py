"""Tables whose columns have names: the DataFrames of pandas, polars and Dask. Python only."""

from collections import Counter
from typing import Any

import numpy as np

from nbkernels._compile import InputError

ColumnNames = tuple[str, ...]

_TIME_TYPES = "date", "time", "duration", "period"  # How their names start, in every library.
_MOST_LISTED = 5  # A message names this many columns and counts the rest, to stay readable.


def is_frame(value: Any) -> bool:
    """Whether this is a DataFrame. No library is imported to find out."""
    has_columns = hasattr(type(value), "columns") and hasattr(type(value), "dtypes")
    return has_columns and getattr(value, "ndim", 2) == 2  # Dask's Series has both too.


def column_names(table: Any) -> ColumnNames | None:
    """A frame's column labels as text; None for an array."""
    return tuple(map(str, table.columns)) if is_frame(table) else None


def column_dtypes(table: Any) -> list[Any]:
    """The dtype of each column of a frame; or the one dtype of anything else, which may be None."""
    return list(table.dtypes) if is_frame(table) else [getattr(table, "dtype", None)]


def _labels(table: Any) -> list[Any] | None:
    """The labels of a frame's columns, or of the entries of one row taken from a pandas frame."""
    if is_frame(table):
        return list(table.columns)
    is_labelled_row = hasattr(table, "iloc") and type(table.index).__name__ != "RangeIndex"
    return list(table.index) if is_labelled_row else None


def _listed(names: list[str]) -> str:
    """The names as text for a message."""
    text = ", ".join(map(repr, names[:_MOST_LISTED]))
    if len(names) > _MOST_LISTED:
        text += f" and {len(names) - _MOST_LISTED} more"
    return text


def in_order_of(names: ColumnNames | None, table: Any, argument: str) -> Any:
    """The named columns of the table, in that order.

    If `names` is None or the table has no labels, this is the table itself. `argument` is what an
    error calls the table.
    """
    if names is None:
        return table
    labels = _labels(table)
    if labels is None or tuple(map(str, labels)) == names:
        return table
    label_of = {str(label): label for label in labels}
    if missing := [name for name in names if name not in label_of]:
        noun = "column" if len(missing) == 1 else "columns"
        raise InputError(f"{argument} lacks the {noun} {_listed(missing)}")
    counts = Counter(map(str, labels)) | Counter(names)
    if repeated := [name for name in dict.fromkeys(names) if counts[name] > 1]:
        raise InputError(
            f"{argument} cannot be matched by name: several columns are called {_listed(repeated)}"
        )
    return table[[label_of[name] for name in names]]


def matched_to(X: Any, Y: Any) -> Any:
    """Y with its columns in X's order, for two tables that must have the same ones."""
    if X is Y or not (is_frame(X) and is_frame(Y)):
        return Y
    ordered = in_order_of(column_names(X), Y, "Y")
    in_order_of(column_names(Y), X, "X")  # Raises if Y has a column that X lacks.
    return ordered


def refuse_times(frame: Any, argument: str) -> None:
    """Raise for a column of times: they have no natural unit, and polars would just pick one."""
    dtypes = list(frame.dtypes)
    # A wide frame has few distinct types, so those are tested before any column is.
    times = {dtype for dtype in set(dtypes) if str(dtype).lower().startswith(_TIME_TYPES)}
    if not times:
        return
    for label, dtype in zip(frame.columns, dtypes, strict=True):
        if dtype in times:
            raise InputError(
                f"{argument} has times in the column {label!r}: convert them to numbers, such as "
                "days since a date"
            )


def refuse_first_non_number(frame: Any, argument: str) -> None:
    """Raise for the first entry that keeps a frame from being converted to floats, if any does."""
    for label, column in zip(frame.columns, np.asarray(frame, object).T, strict=True):
        for row, entry in enumerate(column):
            try:
                float(entry)
            except (TypeError, ValueError):
                place = f"in row {row} of the column {label!r}"
                if entry is None or type(entry).__name__ in ("NAType", "NaTType"):
                    problem = f"a missing value {place}: fill or drop it"
                else:
                    kind = "text" if isinstance(entry, str) else f"a {type(entry).__name__}"
                    problem = f"{kind} {place}, {entry!r:.40}: encode it as numbers"
                raise InputError(f"{argument} has {problem}") from None
