"""The part of the schema for what only the models of tables have.

The rules at the top of `_schema` hold here too. Among the names of sizes, d counts the table's
columns, p the features, n the fitted rows, and h the honest ones among those.
"""

from typing import Any

import numpy as np

from nbkernels._iteration import Report
from nbkernels.kernels.base import Kernel
from nbkernels.storage._checks import (
    FITTED_TO_TARGETS,
    INTEGER,
    REAL,
    STRING,
    Fields,
    Sizes,
    array,
    finite,
    indices,
    instance_of,
    is_finite,
    match_shape,
    size,
)
from nbkernels.tables.calibration import LINK_TERMS, Link
from nbkernels.tables.columns import KINDS, Column
from nbkernels.tables.encoding import Encoding
from nbkernels.tables.experts import ROW_MULTIPLE, Experts


def _levels(value: Any, sizes: Sizes) -> bool:
    return isinstance(value, tuple) and all(isinstance(level, str) for level in value)


def _columns(value: Any, sizes: Sizes) -> bool:
    is_tuple = isinstance(value, tuple) and all(isinstance(item, Column) for item in value)
    return is_tuple and match_shape(sizes, "d", (len(value),))


def _encoding(value: Any, sizes: Sizes) -> bool:
    """Accept an encoding of the d columns into the features that the inner model takes."""
    if not isinstance(value, Encoding):
        return False
    if (value.sources + value.spans > value.width).any():
        return False
    shape = value.width, len(value.sources)
    return match_shape(sizes, "d p", shape) and sizes["inner"]._predictor.width == shape[1]


def _spans(value: Any, sizes: Sizes) -> bool:
    if not array("p", (np.int64,))(value, sizes):
        return False
    return bool(((value >= 1) & (value <= sizes["d"])).all())


def _ends(value: Any, sizes: Sizes) -> bool:
    """Accept places from the first knot to the last, which give each feature one or more."""
    if not array("ends", (np.int64,))(value, sizes) or len(value) != sizes["p"] + 1:
        return False
    return bool(value[0] == 0 and value[-1] == sizes["knots"] and (np.diff(value) > 0).all())


def _children(value: Any, sizes: Sizes) -> bool:
    """Accept a tree in which each child is an expert or a later node, so that every path ends."""
    if not array("nodes two", (np.int64,))(value, sizes) or sizes["two"] != 2:
        return False
    is_later = (value > np.arange(len(value))[:, np.newaxis]) & (value < len(value))
    return bool((is_later | ((value < 0) & (value >= -sizes["experts"]))).all())


def _members(value: Any, sizes: Sizes) -> bool:
    are_rows = indices("experts each", below="n")(value, sizes)
    return are_rows and value.size > 0 and sizes["each"] % ROW_MULTIPLE == 0


def _experts_coef(value: Any, sizes: Sizes) -> bool:
    length = sizes["experts"] * sizes["each"]
    shapes = [(length, sizes["scores"])] + [(length,)] * (sizes["scores"] == 1)
    is_doubles = isinstance(value, np.ndarray) and value.dtype == np.float64
    return is_doubles and value.shape in shapes and is_finite(value)


def _honest(value: Any, sizes: Sizes) -> bool:
    """Accept a row for each of the inner model's scores."""
    return array("scores h")(value, sizes) and len(value) == sizes["inner"]._predictor.outputs


def _link(value: Any, sizes: Sizes) -> bool:
    """Accept None, or a link with an offset for each of the inner model's scores."""
    if value is None:
        return True
    return isinstance(value, Link) and len(value.offsets) == sizes["inner"]._predictor.outputs


# These follow a planned model's fields.
_OF_TABLE: Fields = {
    "columns": _columns,
    "encoding": _encoding,
    "stretch": finite("p"),
    "sample": array("sample d"),
    "n_rows": INTEGER,
    "error": REAL,
}
OF_REGRESSOR: Fields = {
    **_OF_TABLE,
    "centers": array("n p"),
    "honest_rows": indices("h", below="n"),
    "honest_predictions": _honest,
    "honest_residuals": _honest,
}
OF_CLASSIFIER: Fields = {**_OF_TABLE, "accuracy": REAL, "link": _link}

TABLE_PARTS: dict[type, Fields] = {
    Column: {
        "name": STRING,
        "kind": lambda value, sizes: value in KINDS,
        "levels": _levels,
        "zone": STRING,
    },
    Encoding: {
        "width": size("d"),
        "n_rough": INTEGER,
        "sources": indices("p", below="d"),
        "spans": _spans,
        "cycles": finite("p"),
        "are_lookups": array("p", (np.bool_,)),
        "fills": finite("p"),
        "knots": finite("knots"),
        "values": finite("knots"),
        "ends": _ends,
    },
    Link: {
        "weights": lambda value, sizes: finite("terms")(value, sizes) and len(value) == LINK_TERMS,
        "offsets": finite("scores"),
    },
    Experts: {
        "kernel": instance_of(Kernel),
        "centers": finite("n d"),
        "members": _members,
        "split_features": indices("nodes", below="d"),
        "thresholds": array("nodes"),
        "children": _children,
        "intercept": finite("experts scores"),
        "coef": _experts_coef,
        "report": instance_of(Report),
        **FITTED_TO_TARGETS,
    },
}
