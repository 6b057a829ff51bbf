"""Reading a raw table as numbers. Python only.

A number stays as it is, a boolean is 0 or 1, a time is its seconds since 1970 on the clocks of its
column's zone, and a duration is its seconds. A category's level is its code. A gap is NaN, and so
is a level that the training rows lacked.
"""

import datetime
import enum
import math
import numbers
import re
import uuid
import zoneinfo
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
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
UNUSED = "unused"  # An identifier, or an empty column.
KINDS = NUMBER, TIME, CATEGORY, ORDERED, UNUSED

GAP = float(np.finfo(np.float32).min)  # Stands for NaN on its way past the checks of a model.

_SECOND = np.timedelta64(1, "s")
_IDENTIFYING_SHARE = 0.8  # Text is an identifier if this share of its values occur only once.
_LEAST_PARSED_LEVELS = 20  # With fewer values, text that reads as numbers is taken for codes.
_MISTYPED_SHARE = 0.95  # If this share of a column's values are numbers, all were meant to be.
_DAY_SECONDS = 86_400
# Among numbers and times, these stand for a gap. In a category they are levels like any other.
_GAP_MARKERS = frozenset({"", "?", "-", "--", ".", "na", "n/a", "#n/a", "nan", "null", "none"})
# Text that means different things in different countries.
_LOCAL_DATE = re.compile(r"\d{1,4}[./-]\d{1,2}[./-]\d{2,4}( .*)?")
_LOCAL_NUMBER = re.compile(r"-?[$€£]? ?-?\d[\d,. ]* ?[%€]?")
_LEVEL_TYPES = str | bytes | numbers.Number | uuid.UUID | enum.Enum


@dataclass(frozen=True)
class Column:
    """How one column of a table is read.

    Attributes:
        name: Its name, or its position as text.
        kind: "number", "time", "category", "ordered" or "unused".
        levels: For a category, its values as text.
        zone: For times, the zone whose clocks count. A time without a zone is taken to be in it.
    """

    name: str
    kind: str
    levels: tuple[str, ...] = ()
    zone: str = "UTC"

    def codes(self) -> Doubles:
        """Return the number that stands for each level.

        A level that is a number stands for itself, so that a row of numbers has just one meaning.
        The other levels get the least whole numbers, from 0 up, that are left.
        """
        codes = np.array([_level_number(level) for level in self.levels])
        _, firsts = np.unique(codes, return_index=True)
        is_own = np.isfinite(codes) & np.isin(np.arange(len(codes)), firsts)
        left = np.setdiff1d(np.arange(len(codes)), codes[is_own])
        codes[~is_own] = left[: np.count_nonzero(~is_own)]
        return codes


def _level_number(level: str) -> float:
    """Return the number that a level spells, or NaN."""
    try:
        return float({"False": "0", "True": "1"}.get(level, level))
    except ValueError:
        return math.nan


def _as_array(X: Any) -> Any:
    if np.ma.isMaskedArray(X):
        return np.ma.filled(X.astype(np.float64), np.nan)
    try:
        array = np.asarray(X)
    except ValueError as error:
        raise InputError(f"X must be rectangular: {error}") from None
    if array.size and isinstance(array.flat[0], dict):
        raise InputError("X has dictionaries for rows. Make a frame of them.")
    has_mixed_rows = array.dtype.kind in "US" and not isinstance(X, np.ndarray)
    return np.asarray(X, object) if has_mixed_rows else array


def raw_columns(X: Any) -> list[Any]:
    """Return the columns of a frame, a matrix or a list of rows."""
    if hasattr(X, "collect"):
        raise InputError("X is a lazy frame. Pass X.collect().")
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


def _is_marker(value: Any) -> bool:
    return isinstance(value, str) and value.strip().lower() in _GAP_MARKERS


def _as_text(value: Any) -> str:
    """Return a level's text. That of 3.0 is "3", since a gap turns whole numbers into floats."""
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
    if _is_marker(value):
        return math.nan
    if isinstance(value, str) and ":" in value:
        value = datetime.time.fromisoformat(value.strip().zfill(len("09:15")))
    if isinstance(value, datetime.time):
        return float(3600 * value.hour + 60 * value.minute + value.second)
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if isinstance(value, np.timedelta64):
        return float(_seconds(value))
    if _is_time(value):
        raise TypeError(f"{value} is a time")
    return float(value)


def _one_time(value: Any, zone: str = "UTC") -> float:
    """Return one value as seconds since 1970 on the zone's clocks. A number is that already."""
    if hasattr(value, "to_timestamp"):  # A pandas period.
        value = value.to_timestamp()
    if isinstance(value, str) and not _is_marker(value):
        value = datetime.datetime.fromisoformat(value.strip())
    if isinstance(value, datetime.datetime):
        if value.tzinfo:
            value = value.astimezone(datetime.UTC if zone == "UTC" else zoneinfo.ZoneInfo(zone))
        return float(value.replace(tzinfo=datetime.UTC).timestamp())
    if isinstance(value, datetime.date):
        return float((value - datetime.date(1970, 1, 1)).days * _DAY_SECONDS)
    return float(_seconds(value)) if isinstance(value, np.datetime64) else _one_number(value)


def _is_time(value: Any) -> bool:
    return isinstance(value, datetime.date | np.datetime64) or hasattr(value, "to_timestamp")


def _zone_of(time: Any) -> str:
    zone = getattr(time, "tzinfo", None)
    return str(zone) if hasattr(zone, "key") or hasattr(zone, "zone") else "UTC"


def _can_convert(convert: Callable[[Any], float], value: Any) -> bool:
    try:
        convert(value)
    except (ValueError, TypeError):
        return False
    return True


def _values_of(name: str, raw: Any) -> Any:
    """Return a column as a vector."""
    if getattr(raw.dtype, "time_zone", None):  # As an array, a polars column would lose its zone.
        return np.array(raw.to_list(), object)
    values = np.asarray(raw)
    if values.ndim != 1:
        raise InputError(f"X has lists or other collections in the column {name!r}")
    return values


def _refuse_mistyped(name: str, distinct: list[Any]) -> None:
    """Refuse text that was meant as numbers or times: as a category, it would lose its meaning."""
    texts = [str(value).strip() for value in distinct if not _is_marker(value)]
    readings = (TIME, _one_time, _LOCAL_DATE), (NUMBER, _one_number, _LOCAL_NUMBER)
    for kind, convert, local_form in readings:
        failures = [text for text in texts if not _can_convert(convert, text)]
        are_few = len(failures) <= (1 - _MISTYPED_SHARE) * len(texts)
        if failures and (are_few or all(map(local_form.fullmatch, texts))):
            raise InputError(
                f"the column {name!r} seems to hold {kind}s, but {failures[0]!r} cannot be read as "
                "one for certain. Convert the column, make it a category, or drop it."
            )


def _described(name: str, raw: Any) -> Column:
    """Decide how a column is read, from its type and its values in the training rows."""
    dtype = raw.dtype
    if getattr(dtype, "ordered", False) or str(dtype).startswith("Enum"):
        return Column(name, ORDERED, tuple(map(_as_text, dtype.categories)))
    values = _values_of(name, raw)
    is_declared = str(dtype).lower().startswith("categor")
    if values.dtype.kind in "biufmM" and not is_declared:
        if np.isnan(values).all():
            return Column(name, UNUSED)
        return Column(name, TIME if values.dtype.kind == "M" else NUMBER)
    try:
        distinct, codes = _distinct(values.tolist())
    except TypeError:
        raise InputError(f"X has lists or other collections in the column {name!r}") from None
    if any(isinstance(value, complex) for value in distinct):
        raise InputError(f"X has complex numbers in the column {name!r}")
    if all(map(_is_marker, distinct)) and len(np.unique(codes)) <= 1:
        return Column(name, UNUSED)
    if not is_declared:
        are_many = len(distinct) >= _LEAST_PARSED_LEVELS
        if all(_can_convert(_one_number, value) for value in distinct):
            if are_many or not any(isinstance(value, str) for value in distinct):
                return Column(name, NUMBER)
        elif all(_can_convert(_one_time, value) for value in distinct):
            return Column(name, TIME, zone=_zone_of(distinct[0]))
        elif are_many:
            _refuse_mistyped(name, distinct)
        for value in distinct:
            if not isinstance(value, _LEVEL_TYPES):
                raise InputError(
                    f"X has a {type(value).__name__} in the column {name!r}, {value!r:.40}. "
                    "Convert the column to text or numbers, or drop it."
                )
    counts = np.bincount(codes[codes >= 0], minlength=1)
    if (counts == 1).sum() > _IDENTIFYING_SHARE * counts.sum():
        return Column(name, UNUSED)
    return Column(name, CATEGORY, tuple(sorted(set(map(_as_text, distinct)))))


def describe_columns(X: Any) -> tuple[Column, ...]:
    """Decide how each column of the training rows is read."""
    columns = raw_columns(X)
    if not columns:
        raise InputError("X has no columns")
    names = column_names(X) or map(str, range(len(columns)))
    return tuple(map(_described, names, columns))


def _level_codes(column: Column, distinct: list[Any]) -> list[float]:
    """Match values to levels by their text; or else by their number, so that 1 finds "01"."""
    codes = column.codes().tolist()
    by_text = dict(zip(column.levels, codes, strict=True))
    by_number = {code: code for level, code in by_text.items() if _level_number(level) == code}
    texts = map(_as_text, distinct)
    return [by_text.get(text, by_number.get(_level_number(text), math.nan)) for text in texts]


def _read(column: Column, raw: Any) -> Doubles:
    if column.kind == UNUSED:
        return np.full(len(raw), np.nan)
    values = _values_of(column.name, raw)
    is_category = column.kind in (CATEGORY, ORDERED)
    if values.dtype.kind in "biuf" and not is_category:
        return np.asarray(values, np.float64)
    if (values.dtype.kind, column.kind) in (("m", NUMBER), ("M", TIME)):
        return _seconds(values)
    try:
        distinct, places = _distinct(values if values.dtype.kind in "mM" else values.tolist())
        if is_category:
            found = _level_codes(column, distinct)
        else:
            convert = partial(_one_time, zone=column.zone) if column.kind == TIME else _one_number
            found = list(map(convert, distinct))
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


def _read_partition(columns: tuple[Column, ...], frame: Any) -> Any:
    """Return a pandas frame's numbers as another such frame."""
    return type(frame)(read_any(columns, frame), frame.index, frame.columns, np.float64)


def read_any(columns: tuple[Column, ...], X: Any) -> Any:
    """Return new rows, or one, as numbers with `GAP` for NaN.

    An array of numbers has its categories as codes already. Sparse, Dask and GPU arrays hold only
    numbers, and are returned as they are. A Dask frame is read lazily, a partition at a time.
    """
    if is_dask(X) and is_frame(X):
        types = [(label, "float64") for label in X.columns]
        return X.map_partitions(partial(_read_partition, columns), meta=types)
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
