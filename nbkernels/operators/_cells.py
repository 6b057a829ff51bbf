"""Cell lists: points sorted into a lattice of three axes, so that near ones are found at once.

Points within a radius of each other along every axis lie in the same cell or in adjacent ones. Only
occupied cells are kept, and wide gaps are closed up, so outliers cost nothing however far they are.
Points of fewer coordinates use the last axes.
"""

from dataclasses import dataclass

import numpy as np

from nbkernels._compile.options import inlined, jit, jitable, shared
from nbkernels._compile.records import Record
from nbkernels._inputs.arrays import Doubles, Integers

GAP = 1024  # The cells that stand for a wide gap.
_MOST_CELLS = 2.0**30  # Along an axis whose gaps are left open. Rounding is then under `_SLACK`.
_SLACK = 1 + 1e-6
_DIGIT = 11  # Bits sorted in one pass.


@jit
def _number(values: Doubles, order: Integers, radius: float, out: Integers) -> None:
    """Number the cells along an axis: from its least value, or if there is an order, gap by gap."""
    anchor, base = values.min(), 1
    for i in range(0 if len(order) else len(values)):
        out[i] = base + int((values[i] - anchor) / radius)
    for k, i in enumerate(order):
        if k and values[i] - values[order[k - 1]] > radius:
            anchor, base = values[i], out[order[k - 1]] + GAP
        out[i] = base + int((values[i] - anchor) / radius)


@shared
def cell_numbers(points: Doubles, radii: Doubles) -> Integers:
    """A row for each axis, with each point's cell along it. Along a used axis, they are above 0."""
    numbers, d = np.zeros((3, len(points)), np.int64), points.shape[1]
    for axis in range(d):
        values, radius = points[:, axis].copy(), _SLACK * radii[axis]
        spread_out = not values.max() / 2 - values.min() / 2 < min(_MOST_CELLS * radius, 1e307)
        order = np.argsort(values) if spread_out else np.empty(0, np.int64)
        _number(values, order, radius, numbers[3 - d + axis])
    return numbers


@dataclass(frozen=True, eq=False)
class Cells(Record):
    """Cell c has the numbers `keys[c]`, and holds `order[starts[c] : starts[c + 1]]`.

    Cells are in the order of their keys, so those in a line along the last axis are together.
    """

    order: Integers
    keys: Integers
    starts: Integers

    @inlined
    def first_from(self, a: int, b: int, c: int) -> int:
        """The first cell whose key is not below (a, b, c)."""
        keys, low, high = self.keys, 0, len(self.keys)
        while low < high:
            middle = (low + high) >> 1
            if (keys[middle, 0], keys[middle, 1], keys[middle, 2]) < (a, b, c):
                low = middle + 1
            else:
                high = middle
        return low

    def run(self, a: int, b: int, low: int, high: int) -> tuple[int, int]:
        """The range of sorted points in the cells from (a, b, low) up to (a, b, high)."""
        keys = self.keys
        first = last = self.first_from(a, b, low)
        while (
            last < len(keys) and keys[last, 0] == a and keys[last, 1] == b and keys[last, 2] < high
        ):
            last += 1
        return self.starts[first], self.starts[last]

    def runs_near(self, key: Integers, runs: Integers) -> int:
        """Write the ranges of the points in and around a cell to `runs`, and give their number."""
        a, b, c, count = key[0], key[1], key[2], 0
        for first in range(a - (a > 0), a + (a > 0) + 1):
            for second in range(b - (b > 0), b + (b > 0) + 1):
                runs[count, 0], runs[count, 1] = self.run(first, second, c - 1, c + 2)
                count += runs[count, 1] > runs[count, 0]
        return count

    def cell_of(self, position: int) -> int:
        """The cell that holds this sorted point."""
        return int(np.searchsorted(self.starts, position, "right")) - 1


@jit
def sorted_into_cells(numbers: Integers) -> Cells:
    """The cells of points with these numbers, by a stable radix sort."""
    n, mask = numbers.shape[1], (1 << _DIGIT) - 1
    order, spare = np.arange(n), np.empty(n, np.int64)
    for axis in range(2, -1, -1):
        along, shift = numbers[axis], 0
        while n and along.max() >> shift:
            places = np.zeros(mask + 2, np.int64)
            for number in along:
                places[(number >> shift & mask) + 1] += 1
            for digit in range(mask + 1):
                places[digit + 1] += places[digit]
            for i in order:
                digit = along[i] >> shift & mask
                spare[places[digit]] = i
                places[digit] += 1
            order, spare, shift = spare, order, shift + _DIGIT
    keys, starts, count = np.empty((n, 3), np.int64), np.empty(n + 1, np.int64), 0
    for k, i in enumerate(order):
        a, b, c = numbers[0, i], numbers[1, i], numbers[2, i]
        if k == 0 or a != keys[count - 1, 0] or b != keys[count - 1, 1] or c != keys[count - 1, 2]:
            keys[count, 0], keys[count, 1], keys[count, 2], starts[count] = a, b, c, k
            count += 1
    starts[count] = n
    return Cells(order, keys[:count].copy(), starts[: count + 1].copy())


@jit
def candidates(sources: Cells, targets: Cells, chosen: Integers) -> tuple[float, float]:
    """For the chosen cells of targets: their pairs with sources nearby, and the runs those make."""
    runs, pairs, lines = np.empty((10, 2), np.int64), 0.0, 0.0
    for cell in chosen:
        size = targets.starts[cell + 1] - targets.starts[cell]
        for k in range(sources.runs_near(targets.keys[cell], runs)):
            pairs, lines = pairs + size * (runs[k, 1] - runs[k, 0]), lines + size
    return pairs, lines


@jitable
def cells_of(points: Doubles, radii: Doubles) -> Cells:
    """The cell list of points with one to three coordinates."""
    return sorted_into_cells(cell_numbers(points, radii))
