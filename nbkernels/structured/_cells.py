"""Cell lists: points sorted into a lattice of three axes, so that near ones are found at once.

A cell is one radius wide along each axis. So points that are within a radius of each other along
every axis lie in the same cell or in adjacent ones.

A cell's *key* is its number along each of the three axes. Points with fewer coordinates use the
last axes. Numbers are 0 along an unused axis, and start at 1 along the others. A *run* is a range
of the sorted points. Cells in a line along the last axis make a single run.

Only occupied cells are kept, and wide gaps are closed up, so outliers cost nothing however far
away they are.
"""

from dataclasses import dataclass

import numpy as np

from nbkernels._compile import Record, jitable, njit
from nbkernels._inputs import Doubles, Integers

MOST_DIMENSIONS = 3  # The axes of the lattice.
MOST_RUNS = 9  # The 3 x 3 x 3 cells around one lie in so many lines.
# Cells are a little wider than the radius, so that rounding never puts neighbours two cells apart.
_SLACK = 1 + 1e-6
_MOST_CELLS = 2.0**30  # Along an axis, for that slack to suffice. Beyond it, gaps are closed up.
_MOST_HALF_SPAN = 1e307  # They are also closed up where a difference of values could overflow.
# A gap that is closed up counts as so many cells, which no box of the Gauss transform can span.
_GAP_CELLS = 1024
_RADIX_BITS = 11  # Sorted in one pass. The counts of so many bits stay in the first-level cache.


@njit
def _number_cells(values: Doubles, order: Integers, width: float, out: Integers) -> None:
    """Write the number of each value's cell along one axis to `out`.

    If `order` is empty, cells are counted from the least value. Otherwise it must sort the values,
    and the count starts afresh after each gap that is wider than a cell.
    """
    origin = values.min()
    first_number = 1
    if len(order) == 0:
        for i in range(len(values)):
            out[i] = first_number + int((values[i] - origin) / width)
        return
    for k, i in enumerate(order):
        if k > 0 and values[i] - values[order[k - 1]] > width:
            origin = values[i]
            first_number = out[order[k - 1]] + _GAP_CELLS
        out[i] = first_number + int((values[i] - origin) / width)


@jitable(cache=True)
def cell_keys(points: Doubles, radii: Doubles) -> Integers:
    """Return the key of each point's cell, as the columns of a 3 x n array."""
    n, d = points.shape
    keys = np.zeros((3, n), np.int64)
    for axis in range(d):
        values = points[:, axis].copy()
        width = _SLACK * radii[axis]
        half_span = values.max() / 2 - values.min() / 2
        is_compact = half_span < min(_MOST_CELLS * width, _MOST_HALF_SPAN)
        order = np.empty(0, np.int64) if is_compact else np.argsort(values)
        _number_cells(values, order, width, keys[3 - d + axis])
    return keys


@dataclass(frozen=True, eq=False)
class Cells(Record):
    """The occupied cells, in the lexicographic order of their keys.

    Cell c has the key `keys[c]`, and holds the points `order[starts[c] : starts[c + 1]]`.
    """

    order: Integers
    keys: Integers
    starts: Integers

    @jitable(inline=True)
    def lower_bound(self, a: int, b: int, c: int) -> int:
        """Return the first cell whose key is not below (a, b, c), by bisection."""
        keys = self.keys
        low = 0
        high = len(keys)
        while low < high:
            middle = (low + high) >> 1
            row = np.uint64(middle)  # Unsigned, so that Numba does not test for a negative index.
            if (keys[row, 0], keys[row, 1], keys[row, 2]) < (a, b, c):
                low = middle + 1
            else:
                high = middle
        return low

    def run(self, a: int, b: int, low: int, high: int) -> tuple[int, int]:
        """Return the start and the stop of the run in the cells (a, b, c), for low <= c < high."""
        keys = self.keys
        first = self.lower_bound(a, b, low)
        end = first
        while end < len(keys) and keys[end, 0] == a and keys[end, 1] == b and keys[end, 2] < high:
            end += 1
        return self.starts[first], self.starts[end]

    def runs_near(self, key: Integers, runs: Integers) -> int:
        """Find the runs in and around the cell with this key. Returns how many are not empty.

        Their starts and stops are written to the rows of `runs`, which is `MOST_RUNS` x 2.
        """
        a = key[0]
        b = key[1]
        c = key[2]
        reach_a = 1 if a > 0 else 0  # There are no neighbours along an unused axis.
        reach_b = 1 if b > 0 else 0
        count = 0
        for near_a in range(a - reach_a, a + reach_a + 1):
            for near_b in range(b - reach_b, b + reach_b + 1):
                start, stop = self.run(near_a, near_b, c - 1, c + 2)
                runs[count, 0] = start
                runs[count, 1] = stop
                count += stop > start  # Keeps the run unless it is empty, with no branch to miss.
        return count

    def cell_of(self, position: int) -> int:
        """Return the cell that holds the point at this position in the sorted order."""
        return int(np.searchsorted(self.starts, position, "right")) - 1


@njit
def sort_into_cells(point_keys: Integers) -> Cells:
    """Make the cell list of points whose keys are the columns of a 3 x n array."""
    n = point_keys.shape[1]

    # A stable radix sort, from the lowest digit of the last axis to the highest of the first.
    mask = (1 << _RADIX_BITS) - 1
    order = np.arange(n)
    spare = np.empty(n, np.int64)
    for axis in range(2, -1, -1):
        numbers = point_keys[axis]
        largest = numbers.max() if n > 0 else 0
        shift = 0
        while (largest >> shift) != 0:
            next_place = np.zeros(mask + 2, np.int64)  # For each digit, once the counts are summed.
            for number in numbers:
                next_place[((number >> shift) & mask) + 1] += 1
            for digit in range(mask + 1):
                next_place[digit + 1] += next_place[digit]
            for i in order:
                digit = (numbers[i] >> shift) & mask
                spare[next_place[digit]] = i
                next_place[digit] += 1
            order, spare = spare, order
            shift += _RADIX_BITS

    # A cell starts wherever the key changes.
    keys = np.empty((n, 3), np.int64)
    starts = np.empty(n + 1, np.int64)
    count = 0
    for k, i in enumerate(order):
        a = point_keys[0, i]
        b = point_keys[1, i]
        c = point_keys[2, i]
        if k == 0 or a != keys[count - 1, 0] or b != keys[count - 1, 1] or c != keys[count - 1, 2]:
            keys[count, 0] = a
            keys[count, 1] = b
            keys[count, 2] = c
            starts[count] = k
            count += 1
    starts[count] = n
    return Cells(order, keys[:count].copy(), starts[: count + 1].copy())


@njit
def count_near_pairs(sources: Cells, targets: Cells, chosen: Integers) -> tuple[float, float]:
    """Count the work of visiting the sources around each target in the chosen cells.

    Returns the number of pairs of a target and a source, and that of a target and a run of sources.
    """
    runs = np.empty((MOST_RUNS, 2), np.int64)
    n_pairs = 0.0
    n_runs = 0.0
    for cell in chosen:
        n_targets = targets.starts[cell + 1] - targets.starts[cell]
        for k in range(sources.runs_near(targets.keys[cell], runs)):
            n_pairs += n_targets * (runs[k, 1] - runs[k, 0])
            n_runs += n_targets
    return n_pairs, n_runs
