"""Which of a table's rows a fit takes, in what order, and with what weight. Python only."""

from typing import Any, NamedTuple

import numpy as np

from nbkernels._inputs import Doubles, Integers

_RARELY = 0.05  # Copies may differ in y at this share of the rate at which random rows do.
_LEAST_DISTINCT_SHARE = 0.2
_MOST_WEIGHT = 10.0  # Times the ninth decile. A few heavy rows must not silence all the others.


class TrainingRows(NamedTuple):
    """Rows of the table, in a random order.

    Attributes:
        rows: Their numbers.
        weights: Their weights, with those of their copies.
        own_weights: Their weights without the copies, capped, and scaled to a mean of 1.
        usual_weight: The weight that stands for one measurement.
        is_drawn: Marks a subsample, in which each row's chance follows its weight. Learning cannot
            weigh rows, so it takes only these.
    """

    rows: Integers
    weights: Doubles
    own_weights: Doubles
    usual_weight: float
    is_drawn: Any


def _groups(values: Doubles) -> tuple[Integers, Integers]:
    """Return the first of each group of equal rows, and each row's group."""
    keys = np.ascontiguousarray(values + 0.0).view(f"V{8 * values.shape[1]}").ravel()
    _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
    return firsts, groups


def _without_serial_numbers(table: Doubles) -> Doubles:
    """Drop columns of whole numbers that never repeat, since a copy gets a new one of those."""
    is_serial = [
        (column == column.round()).all() and len(np.unique(column)) == len(column)
        for column in table.T
    ]
    return table if all(is_serial) else table[:, np.logical_not(is_serial)]


def _entered_again(table: Doubles, y: Doubles) -> Integers | None:
    """Return each row's group of copies, if those are the same measurement entered again.

    Such a copy predicts its original perfectly. That would teach a kernel which memorises, and make
    it look infallible. But copies are real if others differ in y, or if rows take so few values
    that new ones will be copies too.
    """
    table = _without_serial_numbers(table)
    firsts_by_x, groups_by_x = _groups(table)
    if len(firsts_by_x) == len(table):
        return None
    firsts, groups = _groups(np.column_stack([groups_by_x, y]).astype(np.float64))
    n_repeated = np.count_nonzero(np.bincount(groups) > 1)
    _, groups_by_y = _groups(y.reshape(len(y), -1).astype(np.float64))
    chance_to_differ = 1 - np.sum((np.bincount(groups_by_y) / len(y)) ** 2)
    do_vary = len(firsts) - len(firsts_by_x) >= _RARELY * chance_to_differ * n_repeated
    most_values = max(len(np.unique(column)) for column in table[firsts].T)
    is_continuous = most_values > max(len(firsts) / 2, 1 / _RARELY)
    are_few = len(firsts) < _LEAST_DISTINCT_SHARE * len(table) and not is_continuous
    return None if do_vary or are_few else groups


def with_classes_first(rows: Integers, labels: Any) -> Integers:
    """Move one row of each class to the front, so that a fit on the first rows knows them all."""
    _, firsts = np.unique(labels[rows], return_index=True)
    return np.concatenate([rows[firsts], np.delete(rows, firsts)])


def training_rows(
    table: Doubles, y: Any, weights: Doubles, has_classes: bool, seed: int
) -> TrainingRows:
    """Leave out the rows with no weight, merge copies, and shuffle."""
    rows = np.flatnonzero(weights)
    totals = weights.copy()
    copies = 1.0
    groups = _entered_again(table[rows], y[rows])
    if groups is not None:
        sums = np.bincount(groups, weights[rows])
        copies = float(np.median(np.bincount(groups)))
        _, firsts = np.unique(groups, return_index=True)
        totals[rows[firsts]] = sums
        rows = np.sort(rows[firsts])
    generator = np.random.default_rng(seed)
    rows = generator.permutation(rows)
    if has_classes:
        rows = with_classes_first(rows, y)
    capped = np.minimum(weights[rows], _MOST_WEIGHT * np.quantile(weights[rows], 0.9))
    mean = float(capped.mean())
    own_weights = capped / mean
    is_drawn = generator.random(len(rows)) < own_weights
    return TrainingRows(rows, totals[rows], own_weights, mean * copies, is_drawn)
