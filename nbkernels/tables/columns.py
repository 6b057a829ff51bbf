"""Reading a raw table as numbers. Python only.

A number stays as it is, a boolean is 0 or 1, a time is its seconds since 1970 in UTC, and a
duration is its seconds. A category is the position of its value among the column's `levels`, unless
those are all numbers, which stay as they are. A gap is NaN, and so is a level that the training
rows lacked.
"""

import datetime
import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._compile import InputError
from nbkernels._inputs import (
    Doubles,
    Rows,
    column_names,
    is_dask,
    is_frame,
    is_on_gpu,
    is_sparse,
    require_memory,
)

NUMBER = "number"
TIME = "time"
CATEGORY = "category"
ORDERED = "ordered"  # A category whose levels have an order.
UNUSED = "unused"  # An identifier.
KINDS = NUMBER, TIME, CATEGORY, ORDERED, UNUSED

GAP = float(np.finfo(np.float32).min)  # Stands for NaN on its way past the checks of a model.

_SECOND = np.timedelta64(1, "s")
_IDENTIFYING_SHARE = 0.8  # Text is an identifier if this share of its rows have a value alone.
_LEAST_PARSED_LEVELS = 20  # With fewer values, text that reads as numbers is taken for codes.
_DAY_SECONDS = 86_400


@dataclass(frozen=True)
class Column:
    """How one column of a table is read.

    Attributes:
        name: Its name, or its position as text.
        kind: "number", "time", "category", "ordered" or "unused".
        levels: For a category, its values as text.
    """

    name: str
    kind: str
    levels: tuple[str, ...] = ()

    def codes(self) -> Doubles:
        """Return the number that stands for each level: the level itself, or else its position."""
        if _all_convert(float, list(self.levels)):
            own = np.array([float(level) for level in self.levels])
            if np.isfinite(own).all() and len(np.unique(own)) == len(own):
                return own
        return np.arange(len(self.levels), dtype=np.float64)


def _as_array(X: Any) -> Any:
    if np.ma.isMaskedArray(X):
        return np.ma.filled(X.astype(np.float64), np.nan)
    try:
        array = np.asarray(X)
    except ValueError as error:
        raise InputError(f"X must be rectangular: {error}") from None
    has_mixed_rows = array.dtype.kind in "US" and not isinstance(X, np.ndarray)
    return np.asarray(X, object) if has_mixed_rows else array


def raw_columns(X: Any) -> list[Any]:
    """Return the columns of a frame, a matrix or a list of rows."""
    if is_frame(X):
        has_positions = hasattr(X, "iloc")  # Labels in pandas may repeat.
        return [X.iloc[:, k] if has_positions else X[:, k] for k in range(len(X.columns))]
    if is_sparse(X):
        require_memory(8.0 * X.shape[0] * X.shape[1], "A dense copy of X", "Use fewer rows.")
        X = X.toarray()
    matrix = _as_array(X)
    if matrix.ndim != 2:
        raise InputError(f"X must have 2 dimensions, not {matrix.ndim}: a row for each point")
    return list(matrix.T)


def _is_gap(value: Any) -> bool:
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return True
    return isinstance(value, float | np.generic) and bool(value != value)


def _as_text(value: Any) -> str:
    """A level's text. Whole numbers have one, whatever type a gap in their column gave them."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value)


def _distinct(values: Any) -> tuple[list[Any], Any]:
    """Return the distinct values that are not gaps, and each row's place among them, or -1."""
    places: dict[Any, int] = {}
    codes = [-1 if _is_gap(value) else places.setdefault(value, len(places)) for value in values]
    return list(places), np.array(codes, np.int64)


def _seconds(times: Any) -> Doubles:
    since = times if times.dtype.kind == "m" else times - np.datetime64(0, "s")
    return np.asarray(since / _SECOND)


def _one_number(value: Any) -> float:
    """Return one value as a number. Raises a ValueError or a TypeError if it has none."""
    if isinstance(value, datetime.datetime):
        return (value if value.tzinfo else value.replace(tzinfo=datetime.UTC)).timestamp()
    if isinstance(value, datetime.date):
        return float((value - datetime.date(1970, 1, 1)).days * _DAY_SECONDS)
    if isinstance(value, datetime.time):
        return float(3600 * value.hour + 60 * value.minute + value.second)
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if isinstance(value, np.datetime64 | np.timedelta64):
        return float(_seconds(value))
    if hasattr(value, "to_timestamp"):  # A pandas period.
        return _one_number(value.to_timestamp())
    return float(value)


def _one_time(value: Any) -> float:
    return _one_number(datetime.datetime.fromisoformat(value) if isinstance(value, str) else value)


def _all_convert(convert: Any, values: list[Any]) -> bool:
    try:
        for value in values:
            convert(value)
    except (ValueError, TypeError):
        return False
    return True


def _is_time(value: Any) -> bool:
    return isinstance(value, datetime.date | np.datetime64) or hasattr(value, "to_timestamp")


def _described(name: str, raw: Any) -> Column:
    """Decide how a column is read, from its type and its values in the training rows."""
    dtype = raw.dtype
    if getattr(dtype, "ordered", False) or str(dtype).startswith("Enum"):
        return Column(name, ORDERED, tuple(map(_as_text, dtype.categories)))
    values = np.asarray(raw)
    is_declared = str(dtype).lower().startswith("categor")
    if values.dtype.kind in "biufmM" and not is_declared:
        return Column(name, TIME if values.dtype.kind == "M" else NUMBER)
    try:
        distinct, codes = _distinct(values.tolist() if values.ndim == 1 else [[]])
    except TypeError:
        raise InputError(f"X has lists or other collections in the column {name!r}") from None
    are_text = [isinstance(value, str) for value in distinct]
    if any(isinstance(value, complex) for value in distinct):
        raise InputError(f"X has complex numbers in the column {name!r}")
    if not is_declared and (len(distinct) >= _LEAST_PARSED_LEVELS or not any(are_text)):
        if _all_convert(_one_number, distinct):
            return Column(name, TIME if any(map(_is_time, distinct)) else NUMBER)
        if _all_convert(_one_time, distinct):
            return Column(name, TIME)
    for value, is_text in zip(distinct, are_text, strict=True):
        if not (is_declared or is_text or isinstance(value, numbers.Number | bytes)):
            raise InputError(
                f"X has a {type(value).__name__} in the column {name!r}, {value!r:.40}"
            )
    counts = np.bincount(codes[codes >= 0], minlength=1)
    if (counts == 1).sum() > _IDENTIFYING_SHARE * len(codes):
        return Column(name, UNUSED)
    return Column(name, CATEGORY, tuple(sorted(set(map(_as_text, distinct)))))


def describe_columns(X: Any) -> tuple[Column, ...]:
    """Decide how each column of the training rows is read."""
    columns = raw_columns(X)
    if not columns:
        raise InputError("X has no columns")
    names = column_names(X) or map(str, range(len(columns)))
    return tuple(map(_described, names, columns))


def _read(column: Column, raw: Any) -> Doubles:
    if column.kind == UNUSED:
        return np.full(len(raw), np.nan)
    values = np.asarray(raw)
    is_category = column.kind in (CATEGORY, ORDERED)
    if values.dtype.kind in "biuf" and not is_category:
        return values.astype(np.float64)
    if values.dtype.kind in "mM" and not is_category:
        return _seconds(values)
    try:
        distinct, places = _distinct(values.tolist())
        if is_category:
            code_of = dict(zip(column.levels, column.codes().tolist(), strict=True))
            found = [code_of.get(_as_text(value), np.nan) for value in distinct]
        else:
            found = list(map(_one_time if column.kind == TIME else _one_number, distinct))
    except (ValueError, TypeError) as error:
        message = f"X must have a {column.kind} in each row of the column {column.name!r}: {error}"
        raise InputError(message) from None
    return np.array([*found, np.nan])[places]


def read_table(columns: tuple[Column, ...], X: Any) -> Doubles:
    """Return a table's numbers."""
    raw = raw_columns(X)
    if len(raw) != len(columns):
        raise InputError(
            "X has {} columns, and the model was fitted for {}", len(raw), len(columns)
        )
    table = np.empty((len(raw[0]), len(raw)))
    for k, column in enumerate(columns):
        table[:, k] = _read(column, raw[k])
        if np.isinf(table[:, k]).any():
            row = np.isinf(table[:, k]).argmax()
            raise InputError(f"X has an infinity in row {row} of the column {column.name!r}")
    return table


def read_any(columns: tuple[Column, ...], X: Any) -> Any:
    """Return new rows, or one, as numbers with `GAP` for NaN.

    An array of numbers has its categories as codes already. What can only be numbers, or is not in
    this process, is left for its own back end to check.
    """
    if is_sparse(X) or is_dask(X) or is_on_gpu(X) or isinstance(X, Rows):
        return X
    if is_frame(X):
        numbers = read_table(columns, X)
        if all(str(dtype).lower() == "float32" for dtype in X.dtypes):
            numbers = numbers.astype(np.float32)
    else:
        numbers = _as_array(X)
        is_raw = numbers.dtype.kind not in "biuf" or hasattr(X, "iloc")
        if is_raw and numbers.ndim in (1, 2):
            rows = np.atleast_2d(numbers)
            numbers = read_table(columns, rows).reshape(numbers.shape)
    if numbers.dtype.kind != "f" or not np.isnan(numbers).any():
        return numbers
    return np.where(np.isnan(numbers), np.float32(GAP), numbers)
