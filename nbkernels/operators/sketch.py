"""A short matrix S Z whose Gram matrix is close to Z' Z, from one pass over the features.

Each row is added, with a random sign, to one row in each of two stacks (Kane and Nelson, 2014).
The stacks belong to the row's band, so a thread works within its cache and shares nothing. Unlike
a sample of rows, the sketch misses no outlier.
"""

from typing import Any

import numpy as np

from nbkernels._compile.options import jit, shared
from nbkernels._compile.threads import Queue, spread, worker
from nbkernels._inputs.arrays import Doubles, Floats
from nbkernels.linalg.random import mixed
from nbkernels.operators.feature_matrix import BANDS, FeatureRows

_STACKS = 2
_SIZE = _STACKS**-0.5
SKETCH_UNIT = BANDS * _STACKS


@worker
def _tasks(
    queue: Queue,
    Z: FeatureRows,
    origin: int,
    first: int,
    last: int,
    roots: Doubles,
    out: Floats,
    ones: Doubles,
) -> int:
    space, depth, whole = Z.space(out.dtype), len(out) // SKETCH_UNIT, origin < 0
    turn = np.int64(mixed(np.uint64(origin)) >> np.uint64(33))
    factor = np.empty(1, out.dtype)
    for task in queue:
        for number in range(first + task, last, BANDS):
            top, block = Z.strip(number, space)
            for k, row in enumerate(block):
                for stack in range(1 if whole else _STACKS):
                    bits = mixed(np.uint64((origin + top + k) * _STACKS + stack))
                    base = ((turn + number) % BANDS * _STACKS + stack) * depth
                    place = top + k if whole else base + np.int64(bits >> np.uint64(33)) % depth
                    sign = 1.0 if whole else _SIZE if bits & np.uint64(1) else -_SIZE
                    factor[0] = sign * roots[top + k]
                    target, weight = out[place], factor[0]
                    ones[place] += weight
                    for j in range(len(row)):
                        target[j] += weight * row[j]
    return 0


@jit
def _slice(job: Any, parallel: bool) -> None:
    Z, _, first, last, _, out, _ = job
    fault = spread(_tasks, 0, min(BANDS, last - first), job, Z.is_threaded(parallel))
    Z.explain(fault, first, last, out.dtype)


@shared
def sketch(Z: FeatureRows, origin: int, roots: Doubles, out: Floats, parallel: bool) -> Doubles:
    """Add S diag(roots) Z to `out`, which has a multiple of `SKETCH_UNIT` rows. Returns S roots.

    Z's rows are numbered from `origin`, so that the sketches of parts add up to one of the whole.
    If that is -1, S is the identity.
    """
    ones = np.zeros(len(out))
    for first in range(0, Z.strips(), Z.stride()):
        _slice((Z, origin, first, min(first + Z.stride(), Z.strips()), roots, out, ones), parallel)
    return ones
