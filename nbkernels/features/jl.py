"""Johnson-Lindenstrauss projections: fewer columns, and nearly the same distances.

A random linear map to k dimensions changes one squared distance by a share of more than eps with a
probability of at most 2 exp(-k (eps^2 / 4 - eps^3 / 6)). Summed over the pairs of n rows, that is
at most 1% if

    k >= (4 ln n + 2 ln 100) / (eps^2 / 2 - eps^3 / 3).

This is proved for Gaussian entries and for signs (Dasgupta and Gupta, 2003; Achlioptas, 2003). The
faster kinds have the same variance or less, but hashing into s stacks has a longer tail: between
rows of one entry each, a collision errs by 1 / s. Chernoff's bound on the sum of such collisions
keeps the 1% for those rows if s >= 1.25 ln(10 n) / eps. `distortion` measures any kind on the data.

Cost for each row: d k operations by a matrix, s for each non-zero by hashing, or about 3 d log2 d
by Hadamard transforms.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from nbkernels._compile import lapack
from nbkernels._compile.faults import InputError, warn
from nbkernels._compile.options import by_type, inlined, jitable
from nbkernels._compile.records import PYTHON_ONLY, is_a
from nbkernels._inputs.arrays import Doubles, Floats, Integers
from nbkernels._inputs.fitted import by_name, fits_table
from nbkernels._inputs.memory import require_memory
from nbkernels._inputs.parameters import positive, whole
from nbkernels._inputs.remote import rows_anywhere
from nbkernels._inputs.rows import DenseRows, Rows, as_rows, column_at
from nbkernels.features._rotations import Rotations, block_size, draw_rotations, rotated
from nbkernels.features.base import FeatureMap, encoded, sample_of
from nbkernels.kernels.distances import PlainDistance
from nbkernels.linalg.random import mixed
from nbkernels.operators.encoder import Encoder
from nbkernels.operators.gram import gram

KINDS = "auto", "gaussian", "sign", "hashed", "hadamard"
STACKS = 16  # Unless eps needs more. With 8, a row of a few heavy entries is often distorted.
LARGEST_MATRIX = 1 << 22  # Of the automatic choice.
_DEPTH = 1024  # Rows of the matrix converted and multiplied at a time.


@dataclass(frozen=True, eq=False)
class Hashed(Encoder):
    """Each column is added, with a hashed sign, to a hashed place in each stack of the output.

    This is the block construction of Kane and Nelson (2014). Stack s ends at `ends[s + 1]`.
    """

    width: int
    count: int
    scratch: int
    cost: float
    seed: int
    ends: Integers

    @inlined
    def entry(self, key: Any, column: Any, s: int) -> tuple[Any, int]:
        """Where a column goes in stack s, and its sign."""
        ends, high = self.ends, np.uint64(32)
        bits = mixed(key + np.uint64(column) * np.uint64(len(ends) - 1) + np.uint64(s))
        offset = (bits >> high) * np.uint64(ends[s + 1] - ends[s]) >> high
        return np.uint64(ends[s]) + offset, 1 - 2 * int(np.int64(bits & np.uint64(1)))

    def encode(self, columns: Any, values: Floats, scratch: Doubles, out: Floats) -> None:
        stacks, key = len(self.ends) - 1, mixed(np.uint64(self.seed))
        scale = 1 / math.sqrt(stacks)
        for j in range(len(out)):
            scratch[j] = 0.0
        for k in range(len(values)):
            value = scale * values[k]
            for s in range(stacks if value else 0):
                place, sign = self.entry(key, column_at(columns, k), s)
                scratch[place] += value * sign
        for j in range(len(out)):
            out[j] = scratch[j]

    def pull_back(
        self, x: Doubles, features: Doubles, weights: Doubles, scratch: Doubles, out: Doubles
    ) -> None:
        stacks, key = len(self.ends) - 1, mixed(np.uint64(self.seed))
        for k in range(len(out)):
            for s in range(stacks):
                place, sign = self.entry(key, k, s)
                out[k] += weights[place] * sign / math.sqrt(stacks)


@jitable
def _hashed(width: int, count: int, stacks: int, seed: int) -> Hashed:
    return Hashed(width, count, count, 40.0, seed, np.arange(stacks + 1) * count // stacks)


@jitable
def hashed_projection(X: Any, n_components: int, seed: int = 0, parallel: bool = True) -> Floats:
    """The core: what `fit_jl(X, kind="hashed", ...).transform(X)` gives."""
    rows = as_rows(X, "X")
    count = whole(n_components, "n_components", 1)
    encoder = _hashed(rows.width, count, min(STACKS, count), whole(seed, "seed", 0))
    return encoded(encoder, rows, None, parallel)


@dataclass(frozen=True, eq=False)
class Multiplied(Encoder):
    """`scale * x @ matrix`, in the precision of the result."""

    width: int
    count: int
    scratch: int
    cost: float
    matrix: Floats

    def encode(self, columns: Any, values: Floats, scratch: Doubles, out: Floats) -> None:
        for j in range(len(out)):
            scratch[j] = 0.0
        for k in range(len(values)):
            value, row = np.float64(values[k]), self.matrix[column_at(columns, k)]
            for j in range(len(row)):
                scratch[j] += value * row[j]
        for j in range(len(out)):
            out[j] = scratch[j]

    def pull_back(
        self, x: Doubles, features: Doubles, weights: Doubles, scratch: Doubles, out: Doubles
    ) -> None:
        for k, row in enumerate(self.matrix):
            for j in range(len(row)):
                out[k] += row[j] * weights[j]

    def fill(self, X: Rows, start: int, out: Floats) -> None:
        _multiply(X, self, start, out)

    def height(self) -> int:
        return min(max(int(lapack.CALL_OPERATIONS / (8.0 * self.width * self.count)), 64), 4096)

    def uses_blas(self) -> bool:
        return True


def _multiply_dense(X: DenseRows, encoder: Multiplied, start: int, out: Floats) -> None:
    out.fill(0)
    for k in range(0, X.width, _DEPTH):
        left = X.values[start : start + len(out), k : k + _DEPTH]
        right = np.asarray(encoder.matrix[k : k + _DEPTH], out.dtype)
        lapack.add_product(out, np.asarray(left, out.dtype), right)


def _multiply_sparse(X: Rows, encoder: Multiplied, start: int, out: Floats) -> None:
    scratch = np.empty(encoder.scratch)
    for i in range(len(out)):
        columns, values = X.entries(start + i)
        encoder.encode(columns, values, scratch, out[i])


@by_type
def _multiply(X: Any, *_: Any) -> Callable[..., None]:
    return _multiply_dense if is_a(X, DenseRows) else _multiply_sparse


class Distortion(NamedTuple):
    """The extreme ratios of a squared distance after to before, and the eps that covers both."""

    least: float
    greatest: float
    eps: float


@dataclass(frozen=True, eq=False)
class Projection(FeatureMap):
    """`components` is a `width` x `n_features` matrix for "gaussian" and "sign".

    For "hashed" it is the number of non-zeros that the matrix would have in each row.
    """

    width: int
    n_features: int
    kind: str = field(metadata=PYTHON_ONLY)
    seed: int
    components: Floats | Rotations | int = field(metadata=PYTHON_ONLY, repr=False)

    @property
    def n_components(self) -> int:
        return self.n_features

    @cached_property
    def _encoder(self) -> Encoder:
        if isinstance(self.components, int):
            if not 0 < self.components <= self.n_features:
                raise InputError("a hashed projection needs from 1 to n_features stacks")
            return _hashed(self.width, self.n_features, self.components, self.seed)
        if isinstance(self.components, Rotations):
            return rotated(self.components, self.width, self.n_features)
        width, count = self.components.shape
        return Multiplied(width, count, count, float(width), self.components)

    @by_name
    def distortion(self, X: Any, *, n_samples: int = 1000, seed: int = 0) -> Distortion:
        """Measured over all pairs of unequal rows in a sample of X. Python only."""
        sample = sample_of(as_rows(X, "X"), whole(n_samples, "n_samples", 2), seed).astype(float)
        before, after = (gram(PlainDistance(2), rows) for rows in (sample, self.transform(sample)))
        ratios = after[before > 0] / before[before > 0] if before.any() else np.ones(1)
        return Distortion(float(ratios.min()), float(ratios.max()), float(abs(ratios - 1).max()))


def jl_dimension(n_rows: int, eps: float) -> int:
    """Dimensions that keep every squared distance within 1 +- eps, with a probability of 99%."""
    if positive(eps, "eps") >= 1:
        raise InputError(f"eps must be below 1, not {eps}")
    logs = 4 * math.log(whole(n_rows, "n_rows", 1)) + 2 * math.log(100)
    return math.ceil(logs / max(eps**2 / 2 - eps**3 / 3, 1e-300))


def stacks_for(n_rows: int, eps: float) -> int:
    """Enough stacks for hashing to keep eps on rows of a single entry."""
    return max(STACKS, math.ceil(1.25 * math.log(10 * n_rows) / eps))


def draw_components(kind: str, width: int, count: int, seed: int) -> Floats | Rotations | int:
    """The `components` of a projection of this kind."""
    if kind == "hashed":
        return min(STACKS, count)
    generator = np.random.default_rng(seed)
    if kind == "hadamard":
        lengths = np.full(count, math.sqrt(block_size(width) / count))
        return draw_rotations(generator, np.ones(width), lengths)
    require_memory(5.0 * width * count, "The projection", 'kind="hashed" stores nothing.')
    size = np.float32(1 / math.sqrt(count))
    if kind == "sign":
        return np.where(generator.integers(2, size=(width, count), dtype=bool), size, -size)
    matrix = generator.standard_normal((width, count), np.float32)
    matrix *= size
    return matrix


@fits_table
def fit_jl(
    X: Any,
    *,
    n_components: int | None = None,
    eps: float | None = None,
    seed: int = 0,
    kind: str = "auto",
) -> Projection:
    """Choose a random projection for rows like those of X. It warns if that would add columns.

    Args:
        n_components: The columns of the result. Give this or `eps`.
        eps: The share by which a squared distance between rows of X may change.
        kind: "gaussian", "sign", "hashed" or "hadamard". By default "gaussian" while its matrix is
            within 16 MB, and then "hashed".
    """
    if kind not in KINDS:
        raise InputError(f"kind must be one of {', '.join(KINDS)}; not {kind!r}")
    if (n_components is None) == (eps is None):
        raise InputError("give either n_components or eps")
    rows, seed = rows_anywhere(X), whole(seed, "seed", 0)
    if rows.count == 0:
        raise InputError("X has no rows")
    count = whole(n_components, "n_components", 1) if eps is None else jl_dimension(rows.count, eps)
    require_memory(16.0 * count, "One projected row", "Raise eps, or lower n_components.")
    if count > rows.width:
        message = f"This projection adds dimensions: from {rows.width} columns to {count}."
        warn(f"{message} X itself is smaller, and has no distortion.")
    if kind == "auto":
        kind = "gaussian" if rows.width * count <= LARGEST_MATRIX else "hashed"
    components = draw_components(kind, rows.width, count, seed)
    if kind == "hashed" and eps is not None:
        components = min(stacks_for(rows.count, eps), count)
    return Projection(rows.width, count, kind, seed, components)
