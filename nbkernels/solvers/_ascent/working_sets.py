"""Which variables to work on next."""

import math

import numpy as np

from nbkernels._compile.options import jit
from nbkernels._inputs.arrays import Doubles, Integers
from nbkernels.solvers._dual import Box

WORKING_SET = 1024


@jit
def _add_highest(scores: Doubles, count: int, chosen: Integers, used: int) -> int:
    """Append up to `count` unchosen rows of the highest finite scores, and return the new length.

    A heap in `chosen` holds the best so far, with the lowest of them at its root.
    """
    for row in chosen[:used]:
        scores[row] = -math.inf
    heap, size = chosen[used : used + count], 0
    for row in range(len(scores) if len(heap) else 0):
        score = scores[row]
        if size < len(heap) and score > -math.inf:
            place, size = size, size + 1
            while place and scores[heap[(place - 1) // 2]] > score:
                heap[place], place = heap[(place - 1) // 2], (place - 1) // 2
            heap[place] = row
        elif size == len(heap) and score > scores[heap[0]]:
            place = 0
            while 2 * place + 1 < size:
                child = 2 * place + 1
                child += child + 1 < size and scores[heap[child + 1]] < scores[heap[child]]
                if scores[heap[child]] >= score:
                    break
                heap[place], place = heap[child], child
            heap[place] = row
    return used + size


@jit
def _keep_half(last: Integers, box: Box, c: Doubles, chosen: Integers) -> int:
    """Fill half of `chosen` from the last set: free variables first, the newest of them first."""
    kept, room = np.zeros(len(last), np.bool_), len(chosen) // 2
    for want_free in True, False:
        for k in range(len(last) - 1, -1, -1):
            free = box.low[last[k]] < c[last[k]] < box.high[last[k]] and c[last[k]] != 0
            if free == want_free and room:
                kept[k], room = True, room - 1
    used = 0
    for k in range(len(last)):  # In the same order, so that position still tells age.
        if kept[k]:
            chosen[used], used = last[k], used + 1
    return used


@jit
def next_set(last: Integers, box: Box, c: Doubles, rise: Doubles, fall: Doubles) -> Integers:
    """Half of the last set, and the steepest variables in each direction. It spoils the slopes."""
    if len(c) <= WORKING_SET:
        return np.arange(len(c))
    chosen = np.empty(WORKING_SET, np.int64)
    used = _keep_half(last, box, c, chosen)
    used = _add_highest(rise, (WORKING_SET - used) // 2, chosen, used)
    return chosen[: _add_highest(fall, WORKING_SET - used, chosen, used)]


@jit
def in_play(rise: Doubles, fall: Doubles, most_rise: float, most_fall: float) -> Integers:
    """The variables that could now be half of a violating pair."""
    kept, count = np.empty(len(rise), np.int64), 0
    for i in range(len(rise)):
        kept[count] = i
        count += (rise[i] + most_fall > 0) | (fall[i] + most_rise > 0)
    return kept[:count]


@jit
def renumbered(chosen: Integers, kept: Integers) -> Integers:
    """The places of the chosen rows among those kept, leaving out the rest."""
    place = np.full(max(chosen.max() if len(chosen) else 0, kept[-1]) + 1, -1)
    for k in range(len(kept)):
        place[kept[k]] = k
    result, count = np.empty(len(chosen), np.int64), 0
    for row in chosen:
        result[count] = place[row]
        count += place[row] >= 0
    return result[:count]
