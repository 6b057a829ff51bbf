"""The features that a table's kernel sees. Each is a piecewise linear function of one column.

A *rough* feature lies between 0 and 1, or is a whole code. A *smooth* one has a variance near 1.

    column       rough                                smooth
    number       its rank, mixed with its score       its standard score, softened in the tails
    its gaps     whether the row has one
    category     its code                             the mean of y at its level, if that varies

A time is a number, and so are its time of day, its time of week and its time of year. Adjacent
columns that are a one-hot code are read together, as the category that they stand for.

Everything is learned from the training rows. A gap takes the median, or is a level of its own.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbkernels._compile import Record, borrowed, jitable, keep_alive, njit
from nbkernels._inputs import Doubles, Floats, Integers
from nbkernels.kernels.spread import robust_deviation
from nbkernels.tables.columns import CATEGORY, GAP, NUMBER, ORDERED, TIME, Column

_KNOTS = 128  # Quantiles of a column, between which its features are linear.
# Beyond its softness, a score grows only as a logarithm. The first is the usual one.
_SOFTNESSES = 3.0, 0.2, 1000.0
_CLEAR_GAIN = 0.01  # Another must explain this share more of y's variance,
_CHANCE_GAIN = 6.0  # and this many rows' worth.
_FAR_SCORES = np.array([1.0, 3.0, 10.0, 100.0])  # Knots so far beyond the data, in deviations.
_RANK_SHARE = 0.5  # Of a rough feature.
# A column that mostly has one value is not blown up until its rare others outweigh everything.
_LEAST_DEVIATION = 0.5  # Of the usual distance from the median.
_PRIOR_ROWS = 20.0  # A level's mean is shrunk as if it had so many more rows, of the overall mean.
_LEAST_LEVEL_ROWS = 15
_LEAST_F_RATIO = 5.0
_MOST_MEANS = 3  # Of several targets or classes, a category gets the means of so many directions.
_CYCLES = 86_400.0, 7 * 86_400.0, 365.2425 * 86_400.0  # In seconds.
_LEAST_CYCLES = 2  # The times must span so many for a cycle to be a feature.
_LEAST_HOT_SHARE = 0.5  # Of the rows. Rare flags may exclude each other by mere chance.


class _Feature(NamedTuple):
    source: int
    knots: Doubles
    values: Doubles
    fill: float  # For a gap.
    is_rough: bool
    is_lookup: bool = False
    cycle: float = 0.0  # If not 0, the column is first taken modulo this.
    span: int = 1


@dataclass(frozen=True, eq=False)
class Encoding(Record):
    """Turns a row of numbers into features, of which the rough ones come first.

    Attributes:
        width: The number of columns.
        n_rough: The number of rough features.
        sources: The column of each feature.
        spans: How many columns it reads, from that one on. Several are a one-hot code.
        cycles: For each feature, the modulus of its column, or 0.
        are_lookups: Whether each feature is that of a category, and so a gap between its knots.
        fills: Each feature's value at a gap.
        ends: Feature k has the knots and values from `ends[k]` to `ends[k + 1]`.
        knots: Rising numbers in a column. Beyond the first and the last, a feature is constant.
        values: The feature's value at each.
    """

    width: int
    n_rough: int
    sources: Integers
    spans: Integers
    cycles: Doubles
    are_lookups: NDArray[np.bool_]
    fills: Doubles
    ends: Integers
    knots: Doubles
    values: Doubles


@jitable(inline=True)
def feature_at(encoding: Encoding, k: int, x: Floats) -> float:
    """Return feature k of a row."""
    number = np.float64(x[encoding.sources[k]])
    if encoding.spans[k] > 1:
        number = np.float64(np.nan)
        for level in range(encoding.spans[k]):
            if x[encoding.sources[k] + level] > 0.5:
                number = np.float64(level)
    if math.isnan(number) or number == GAP:
        return encoding.fills[k]
    if encoding.cycles[k]:
        number %= encoding.cycles[k]
    knots = encoding.knots
    values = encoding.values
    low = encoding.ends[k]
    high = encoding.ends[k + 1] - 1
    if not knots[low] <= number < knots[high]:
        low = high = low if number < knots[low] else high
    while high - low > 1:
        middle = (low + high) // 2
        if knots[middle] <= number:
            low = middle
        else:
            high = middle
    if encoding.are_lookups[k]:
        return values[low] if number == knots[low] else encoding.fills[k]
    if low == high:
        return values[low]
    share = (number - knots[low]) / (knots[high] - knots[low])
    return values[low] + share * (values[high] - values[low])


@njit
def encode_rows(counted: Encoding, table: Floats) -> Doubles:
    """Return the features of each row of numbers."""
    encoding = borrowed(counted)
    features = np.empty((len(table), len(encoding.sources)))
    for i in range(len(table)):
        row = table[i]
        for k in range(features.shape[1]):
            features[i, k] = feature_at(encoding, k, row)
    keep_alive(counted)
    return features


# Learning the features


def _softened(scores: Doubles, softness: float) -> Doubles:
    return softness * np.arcsinh(scores / softness)


def _best_softness(scores: Doubles, y: Doubles) -> float:
    """Return the usual softness, unless y is clearly more nearly linear in another."""
    y = y - y.mean(axis=1, keepdims=True)
    unexplained = []
    for softness in _SOFTNESSES:
        feature = _softened(scores, softness)
        feature -= feature.mean()
        unexplained.append(np.sum(y * y) - np.sum((y @ feature) ** 2) / (feature @ feature))
    best = int(np.argmin(unexplained))
    is_clear = unexplained[best] < unexplained[0] * (1 - _CLEAR_GAIN - _CHANCE_GAIN / len(scores))
    return _SOFTNESSES[best if is_clear else 0]


def _of_number(source: int, numbers: Doubles, y: Doubles, cycle: float = 0.0) -> Iterator[_Feature]:
    is_present = ~np.isnan(numbers)
    present = np.sort(numbers[is_present])
    if len(present) == 0 or present[0] == present[-1]:
        return
    median = present[len(present) // 2]
    deviation = robust_deviation(present - median, _LEAST_DEVIATION)
    knots = np.unique(np.quantile(present, np.linspace(0, 1, _KNOTS), method="nearest"))
    ranks = (present.searchsorted(knots, "left") + present.searchsorted(knots, "right")) / 2
    scores = _softened((knots - median) / deviation, _SOFTNESSES[0])
    rough = _RANK_SHARE * (ranks - ranks[0]) / np.ptp(ranks)
    rough += (1 - _RANK_SHARE) * (scores - scores[0]) / np.ptp(scores)
    yield _Feature(source, knots, rough, float(np.interp(median, knots, rough)), True, cycle=cycle)

    beyond = deviation * _FAR_SCORES
    knots = np.unique(np.concatenate([knots[0] - beyond, knots, knots[-1] + beyond]))
    own = (numbers[is_present] - median) / deviation
    softness = _best_softness(own, y[:, is_present])
    scale = _softened(own, _SOFTNESSES[0]).std() / _softened(own, softness).std()
    scores = scale * _softened((knots - median) / deviation, softness)
    yield _Feature(source, knots, scores, 0.0, False, cycle=cycle)


def _level_means(levels: Integers, counts: Integers, y: Doubles) -> Doubles:
    """Return each level's shrunken mean of y, along the directions in which those differ most."""
    sums = np.array([np.bincount(levels, target, len(counts)) for target in y])
    means = sums / (counts + _PRIOR_ROWS)
    directions = np.linalg.svd(means * np.sqrt(counts), full_matrices=False)[0].T
    return directions[: min(_MOST_MEANS, np.count_nonzero(counts) - 1)] @ means


def _of_category(source: int, codes: Doubles, numbers: Doubles, y: Doubles) -> Iterator[_Feature]:
    """y has a row for each target, each of which has the mean 0."""
    knots = np.sort(codes)
    levels = knots.searchsorted(numbers)  # A gap comes last.
    counts = np.bincount(levels, minlength=len(knots) + 1)
    if np.count_nonzero(counts) < 2:
        return
    means = _level_means(levels, counts, y)
    # Codes in the order of the means put like levels together, which helps to find near rows.
    order = means[0].argsort(kind="stable").argsort().astype(np.float64)
    yield _Feature(source, knots, order[:-1], order[-1], True, is_lookup=True)
    # A row's own y is in its level's mean, and would pass for something that the mean foretells.
    # So a rare level gets none, and the means must differ by much more than chance would make them.
    is_common = counts >= _LEAST_LEVEL_ROWS
    by_chance = np.count_nonzero(is_common) * y.var(axis=1).max() / len(levels)
    for row in means * is_common:
        deviation = row[levels].std()
        if deviation**2 > _LEAST_F_RATIO * by_chance:
            values = row / deviation
            yield _Feature(source, knots, values[:-1], values[-1], False, is_lookup=True)


def _of_ordered(source: int, column: Column, numbers: Doubles, y: Doubles) -> Iterator[_Feature]:
    """A level counts as its position in the order."""
    codes = column.codes()
    positions = codes.argsort()
    knots = codes[positions]
    own = np.append(positions, np.nan)[knots.searchsorted(numbers)]  # A gap comes last.
    for feature in _of_number(source, own, y):
        values = np.interp(positions, feature.knots, feature.values)
        yield feature._replace(knots=knots, values=values, is_lookup=True)


def _features_of(source: int, column: Column, numbers: Doubles, y: Doubles) -> Iterator[_Feature]:
    is_gap = np.isnan(numbers)
    if is_gap.all():  # So is an unused column.
        return
    if column.kind == CATEGORY:
        yield from _of_category(source, column.codes(), numbers, y)
        return
    if is_gap.any():
        yield _Feature(source, np.zeros(1), np.zeros(1), 1.0, True)
    if column.kind == ORDERED:
        yield from _of_ordered(source, column, numbers, y)
        return
    yield from _of_number(source, numbers, y)
    if column.kind == TIME:
        for cycle in _CYCLES:
            if np.ptp(numbers[~is_gap]) >= _LEAST_CYCLES * cycle:
                yield from _of_number(source, numbers % cycle, y, cycle)


def _one_hot_span(columns: tuple[Column, ...], table: Doubles, first: int) -> int:
    """Return how many columns from `first` on are one one-hot code; or 1, if none starts there."""
    n_hot = np.zeros(len(table))
    end = first
    while end < len(columns) and columns[end].kind == NUMBER:
        flags = table[:, end]
        if not ((flags == 0) | ((flags == 1) & (n_hot == 0))).all():
            break
        n_hot += flags
        end += 1
    return end - first if n_hot.mean() >= _LEAST_HOT_SHARE else 1


def _of_one_hot(source: int, flags: Doubles, y: Doubles) -> Iterator[_Feature]:
    """A row in which no column is hot counts as a gap, which is a level of its own."""
    span = flags.shape[1]
    levels = np.where(flags.any(axis=1), flags.argmax(axis=1), np.nan)
    for feature in _of_category(source, np.arange(span, dtype=np.float64), levels, y):
        yield feature._replace(span=span)


def fit_encoding(columns: tuple[Column, ...], table: Doubles, y: Doubles) -> Encoding:
    """Learn the features of a table's numbers. y has a standardised row for each target."""
    features: list[_Feature] = []
    source = 0
    while source < len(columns):
        span = _one_hot_span(columns, table, source)
        if span > 1:
            features += _of_one_hot(source, table[:, source : source + span], y)
        else:
            features += _features_of(source, columns[source], table[:, source], y)
        source += span
    for is_rough in True, False:  # The kernel needs a feature of each kind, if only a constant one.
        if not any(feature.is_rough == is_rough for feature in features):
            features.append(_Feature(0, np.zeros(1), np.zeros(1), 0.0, is_rough))
    features.sort(key=lambda feature: not feature.is_rough)
    return Encoding(
        width=len(columns),
        n_rough=sum(feature.is_rough for feature in features),
        sources=np.array([feature.source for feature in features], np.int64),
        spans=np.array([feature.span for feature in features], np.int64),
        cycles=np.array([feature.cycle for feature in features]),
        are_lookups=np.array([feature.is_lookup for feature in features]),
        fills=np.array([feature.fill for feature in features], np.float64),
        ends=np.cumsum([0, *(len(feature.knots) for feature in features)], dtype=np.int64),
        knots=np.concatenate([feature.knots for feature in features]),
        values=np.concatenate([feature.values for feature in features]),
    )
