"""Class labels of any type."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nbkernels._compile import InputError, jitable
from nbkernels._inputs.arrays import NOT_FINITE, Doubles, Integers, refuse_masked
from nbkernels._inputs.parameters import check_nonnegative
from nbkernels._inputs.targets import as_column


@jitable
def as_class_indices(y: Any, count: int, least: int) -> Integers:
    """The class of each of `count` rows as an integer, which is how the cores take labels.

    Each must be below `count`, and at least `least`: that is -1 where rows may have no label.
    """
    numbers = as_column(y, "y", count)
    wrong = np.flatnonzero((numbers < least) | (numbers >= count) | (numbers != np.floor(numbers)))
    if len(wrong):
        row = wrong[0]
        template = "y must number its classes from 0, and has {} in row {}"
        raise InputError(template, numbers[row], row)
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
    known, _ = _distinct(classes, np.size(classes), "classes")
    index_of = {label: index for index, label in enumerate(known.tolist())}
    if unknown := [label for label in found.tolist() if label not in index_of]:
        raise InputError(f"y has the label {unknown[0]!r}, which is not among the classes")
    found_to_known = np.array([index_of[label] for label in found.tolist()])
    return known, found_to_known[indices]


def is_missing(label: Any) -> bool:
    """Whether this is None, NaN, an infinity or pandas' NA."""
    try:
        return label is None or bool(label != label or label in (np.inf, -np.inf))
    except TypeError:  # pandas' NA has no truth value.
        return True


def _distinct(y: Any, count: int, name: str) -> tuple[Any, Integers]:
    """Check `count` labels. Return the sorted distinct ones, and each row's index among them."""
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
    """Each row's weight times that of its class, which is `classes[indices[row]]`.

    `class_weight` is None, a mapping from labels to weights, or "balanced". The last gives the same
    total weight to each class that has any, and keeps the sum of the weights.
    """
    if class_weight is None:
        return weights
    if isinstance(class_weight, Mapping):
        labels = classes.tolist()
        if unknown := [label for label in class_weight if label not in labels]:
            raise InputError(f"class_weight names {unknown[0]!r}, which is not in y")
        factors = [
            check_nonnegative(class_weight.get(label, 1), "class_weight") for label in labels
        ]
        return weights * np.array(factors)[indices]
    if not isinstance(class_weight, str) or class_weight != "balanced":
        raise InputError(f'class_weight must be a mapping or "balanced", not {class_weight!r}')
    totals = np.bincount(indices, weights)
    n_weighted_classes = np.count_nonzero(totals)
    divisors = np.where(totals > 0, totals, 1) * n_weighted_classes
    return weights * weights.sum() / divisors[indices]
