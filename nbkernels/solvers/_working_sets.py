"""Which variables to work on next."""

import math

import numpy as np

from nbkernels._compile.options import jit
from nbkernels._inputs.arrays import Doubles, Integers


@jit
def add_highest(scores: Doubles, count: int, chosen: Integers, used: int) -> int:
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
def keep_half(last: Integers, c: Doubles, low: Doubles, high: Doubles, chosen: Integers) -> int:
    """Fill half of `chosen` from the last set: free variables first, the newest of them first."""
    kept, room = np.zeros(len(last), np.bool_), len(chosen) // 2
    for want_free in True, False:
        for k in range(len(last) - 1, -1, -1):
            free = low[last[k]] < c[last[k]] < high[last[k]] and c[last[k]] != 0
            if free == want_free and room:
                kept[k], room = True, room - 1
    used = 0
    for k in range(len(last)):  # In the same order, so that position still tells age.
        if kept[k]:
            chosen[used], used = last[k], used + 1
    return used


@jit
def from_draws(uniforms: Doubles, n: int) -> tuple[Integers, Integers]:
    """The distinct rows among uniform draws, and each draw's position among them."""
    position, rows, order = (
        np.full(n, -1),
        np.empty(len(uniforms), np.int64),
        np.empty(len(uniforms), np.int64),
    )
    count = 0
    for draw in range(len(uniforms)):
        row = int(uniforms[draw] * n)
        if position[row] < 0:
            position[row], rows[count] = count, row
            count += 1
        order[draw] = position[row]
    return rows[:count], order
