"""Tables whose columns have names: the DataFrames of pandas, polars and Dask. Python only."""

from collections import Counter
from typing import Any

import numpy as np

from nbkernels._compile.faults import InputError

ColumnNames = tuple[str, ...]

_TIME_TYPES = "date", "time", "duration", "period"  # How their names start, in every library.
_MOST_LISTED = 5


def is_frame(value: Any) -> bool:
    """Whether this is a DataFrame. No library is imported to find out."""
    has_columns = hasattr(type(value), "columns") and hasattr(type(value), "dtypes")
    return has_columns and getattr(value, "ndim", 2) == 2  # Dask's Series has both too.


def column_names(table: Any) -> ColumnNames | None:
    """A frame's column labels as text; None for an array."""
    return tuple(map(str, table.columns)) if is_frame(table) else None


def _labels(table: Any) -> list[Any] | None:
    """The labels of a frame's columns, or of the entries of one row taken from a pandas frame."""
    if is_frame(table):
        return list(table.columns)
    is_labelled_row = hasattr(table, "iloc") and type(table.index).__name__ != "RangeIndex"
    return list(table.index) if is_labelled_row else None


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(map(repr, names[:_MOST_LISTED])) + more


def in_order_of(names: ColumnNames | None, table: Any, argument: str) -> Any:
    """The named columns of the table, in that order. Without names on both sides, the table itself.

    `argument` is what an error calls the table.
    """
    labels = None if names is None else _labels(table)
    if names is None or labels is None or tuple(map(str, labels)) == names:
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
    in_order_of(column_names(Y), X, "X")  # Names a column that only Y has.
    return ordered


def refuse_times(frame: Any, argument: str) -> None:
    """Times have no unit of their own, and polars would convert them without a word."""
    dtypes = list(frame.dtypes)
    times = {dtype for dtype in set(dtypes) if str(dtype).lower().startswith(_TIME_TYPES)}
    for label, dtype in zip(frame.columns, dtypes, strict=True) if times else ():
        if dtype in times:
            raise InputError(
                f"{argument} has times in the column {label!r}: convert them to numbers, such as "
                "days since a date"
            )


def refuse_first_non_number(frame: Any, argument: str) -> None:
    """Name the entry that kept a frame from being converted to floats."""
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
