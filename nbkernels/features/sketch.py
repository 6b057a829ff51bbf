"""A short matrix S Z whose Gram matrix is close to Z' Z, from one pass over the features.

Each row of Z is added, with a random sign, to one random row in each of two stacks of the sketch
(Kane and Nelson, 2014). Each band of strips has stacks of its own, so a thread works within its
cache and shares nothing. Unlike a sample of rows, the sketch misses no outlier.
"""

import numpy as np

from nbkernels._compile import Queue, jitable, njit, parallel_for, worker
from nbkernels._inputs import Doubles, Floats
from nbkernels._iteration import mixed
from nbkernels.features.feature_matrix import BANDS, FeatureRows

_STACKS = 2  # With one, two outliers that collide would lose a direction. Each costs an addition.
_ENTRY = _STACKS**-0.5  # The size of a non-zero of S, which gives its columns a length of 1.
SKETCH_UNIT = BANDS * _STACKS  # The height of a sketch is a multiple of this.


@worker
def _sketch_bands(
    queue: Queue,
    Z: FeatureRows,
    origin: int,
    first: int,
    last: int,
    roots: Doubles,
    out: Floats,
    sketched_roots: Doubles,
) -> int:
    """Add the strips from `first` to `last` to the sketch. Each task is one band of them."""
    buffer = Z.new_strip(out.dtype)
    stack_height = len(out) // SKETCH_UNIT
    is_identity = origin < 0
    n_stacks = 1 if is_identity else _STACKS
    hash_shift = np.uint64(33)  # Leaves 31 bits of a hash, so that signed arithmetic is safe.
    # Parts of the data start at different bands, or many short parts would crowd the first few.
    first_band = np.int64(mixed(np.uint64(origin)) >> hash_shift)
    rounded = np.empty(1, out.dtype)  # Gives a weight the sketch's float type.
    for task in queue:
        for number in range(first + task, last, BANDS):
            top, strip = Z.encode_strip(number, buffer)
            band = (first_band + number) % BANDS
            for k, row in enumerate(strip):
                for stack in range(n_stacks):
                    if is_identity:
                        place = top + k
                        entry = 1.0
                    else:
                        bits = mixed(np.uint64((origin + top + k) * _STACKS + stack))
                        stack_top = (band * _STACKS + stack) * stack_height
                        place = int(stack_top + np.int64(bits >> hash_shift) % stack_height)
                        entry = _ENTRY if bits & np.uint64(1) else -_ENTRY
                    rounded[0] = entry * roots[top + k]
                    weight = rounded[0]
                    sketched_roots[place] += weight
                    target = out[place]
                    for j in range(len(row)):
                        target[j] += weight * row[j]
    return 0


@njit
def _sketch_slice(
    Z: FeatureRows,
    origin: int,
    first: int,
    last: int,
    roots: Doubles,
    out: Floats,
    sketched_roots: Doubles,
    parallel: bool,
) -> None:
    arguments = (Z, origin, first, last, roots, out, sketched_roots)
    n_bands = min(BANDS, last - first)
    fault = parallel_for(_sketch_bands, 0, n_bands, arguments, Z.is_threaded(parallel))
    Z.raise_if_fault(fault, first, last, out.dtype)


@jitable(cache=True)
def sketch(Z: FeatureRows, origin: int, roots: Doubles, out: Floats, parallel: bool) -> Doubles:
    """Add S diag(roots) Z to `out`.

    Args:
        Z: The features.
        origin: The number of Z's first row in the whole data, so that the sketches of parts add up
            to a sketch of the whole. If it is -1, S is the identity.
        roots: The square root of each row's weight.
        out: The sketch. It has a multiple of `SKETCH_UNIT` rows, or Z's if S is the identity.
        parallel: Whether to use several threads.

    Returns:
        S roots, which is the sketch of a column of ones.
    """
    sketched_roots = np.zeros(len(out))
    n_strips = Z.n_strips()
    step = Z.strips_per_slice()
    for first in range(0, n_strips, step):
        last = min(first + step, n_strips)
        _sketch_slice(Z, origin, first, last, roots, out, sketched_roots, parallel)
    return sketched_roots
