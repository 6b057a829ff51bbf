"""Class labels of any type."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nbkernels._compile.faults import InputError
from nbkernels._compile.options import jitable
from nbkernels._inputs.arrays import NOT_FINITE, Doubles, Integers, refuse_masked
from nbkernels._inputs.parameters import nonnegative
from nbkernels._inputs.targets import as_column


@jitable
def as_indices(y: Any, count: int, least: int) -> Integers:
    """The classes that a core takes: for each row, a whole number from `least` to below `count`."""
    numbers = as_column(y, "y", count)
    wrong = np.flatnonzero((numbers < least) | (numbers >= count) | (numbers != np.floor(numbers)))
    if len(wrong):
        template = "y must number its classes from 0, and has {} in row {}"
        raise InputError(template, numbers[wrong[0]], wrong[0])
    return numbers.astype(np.int64)


def encode_labels(y: Any, count: int, classes: Any = None) -> tuple[Any, Integers]:
    """The sorted classes, and each row's index among them.

    Unless they are given, the classes are the categories that y's type lists, or else its values.
    """
    found, indices = _distinct(y, count, "y")
    categories = getattr(getattr(y, "dtype", None), "categories", None)
    if classes is None and hasattr(categories, "to_numpy") and not hasattr(y, "dask"):
        classes = np.asarray(categories)
    if classes is None:
        return found, indices
    known = _distinct(classes, np.size(classes), "classes")[0]
    places = {label: place for place, label in enumerate(known.tolist())}
    if unknown := [label for label in found.tolist() if label not in places]:
        raise InputError(f"y has the label {unknown[0]!r}, which is not among the classes")
    return known, np.array([places[label] for label in found.tolist()])[indices]


def is_missing(label: Any) -> bool:
    """Whether this is None, NaN, an infinity or pandas' NA."""
    try:
        return label is None or bool(label != label or label in (np.inf, -np.inf))
    except TypeError:  # pandas' NA has no truth value.
        return True


def _distinct(y: Any, count: int, name: str) -> tuple[Any, Integers]:
    refuse_masked(y, name)
    labels = np.asarray(y)
    if labels.shape not in ((count,), (count, 1)):
        raise InputError(
            f"{name} must have one label for each of {count} rows, not shape {labels.shape}"
        )
    labels = labels.reshape(count)
    if labels.dtype.kind == "f" and not np.isfinite(labels).all():
        raise InputError(NOT_FINITE, name, np.isfinite(labels).argmin())
    if labels.dtype.kind == "O" or (labels.dtype.kind == "U" and not isinstance(y, np.ndarray)):
        # Among strings, NumPy would spell a NaN out as one more label.
        for row, label in enumerate(np.asarray(y, object).reshape(count)):
            if not isinstance(label, str) and is_missing(label):
                raise InputError(f"{name} must have none missing, and is {label!r} in row {row}")
    try:
        return np.unique(labels, return_inverse=True)
    except TypeError as error:
        raise InputError(f"{name} must hold labels of one kind: {error}") from None


def class_weights(class_weight: Any, classes: Any, indices: Integers, weights: Doubles) -> Doubles:
    """The weights times those of their classes: a mapping from labels, or "balanced"."""
    if class_weight is None:
        return weights
    if isinstance(class_weight, Mapping):
        labels = classes.tolist()
        if unknown := [label for label in class_weight if label not in labels]:
            raise InputError(f"class_weight names {unknown[0]!r}, which is not in y")
        factors = [nonnegative(class_weight.get(label, 1), "class_weight") for label in labels]
        return weights * np.array(factors)[indices]
    if not isinstance(class_weight, str) or class_weight != "balanced":
        raise InputError(f'class_weight must be a mapping or "balanced", not {class_weight!r}')
    totals = np.bincount(indices, weights)
    shares = np.where(totals > 0, totals, 1) * np.count_nonzero(totals)
    return weights * weights.sum() / shares[indices]
