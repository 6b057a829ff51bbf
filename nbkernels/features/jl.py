"""Johnson-Lindenstrauss projections: fewer columns, and nearly the same distances.

Map each row x of d columns to x R, for a random d x k matrix R with E |x R|^2 = |x|^2:

    "gaussian"   independent normal entries of variance 1 / k.
    "sign"       independent entries of +-1 / sqrt(k).
    "hashed"     s entries of +-1 / sqrt(s) in each row of R, and zeros elsewhere.
    "hadamard"   k orthogonal directions, which the Hadamard transforms of `_rotations.py` apply.

For "hashed", the k columns of R are cut into s runs of nearly equal length, called *stacks*. Each
row of R has one non-zero in each stack, and a hash chooses its place and its sign.

One squared distance changes by a share of more than eps with a probability of at most
2 exp(-k (eps^2 / 4 - eps^3 / 6)). Summed over the pairs of n rows, that is at most 1% if

    k >= (4 ln n + 2 ln 100) / (eps^2 / 2 - eps^3 / 3).

This is proved for Gaussian entries and for signs (Dasgupta and Gupta, 2003; Achlioptas, 2003). The
faster kinds have the same variance or less, but hashing has a longer tail on very sparse data.

For example, x = (1, 0) and y = (0, 1) have a squared distance of 2, and are mapped to the two rows
of R. If those *collide* in one stack, by having their non-zeros in the same column, the squared
distance becomes 2 +- 2 / s: it changes by a share of 1 / s, however large k is. Chernoff's bound on
the sum of such collisions keeps the 1% for points with one non-zero if s >= 1.25 ln(10 n) / eps.
`Projection.distortion` measures any kind on the data.

Cost for each row: d k operations by a matrix, s for each non-zero by hashing, or about 3 d log2 d
by Hadamard transforms.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from nbkernels import kernels
from nbkernels._compile import (
    PYTHON_ONLY,
    InputError,
    addresses,
    by_type,
    entry_point,
    is_a,
    jitable,
    lapack,
    warn,
)
from nbkernels._compile.simd.waves import HADAMARD
from nbkernels._inputs import (
    DenseRows,
    Doubles,
    Floats,
    Integers,
    Rows,
    as_rows,
    backend_for,
    by_name,
    check_choice,
    check_integer,
    check_positive,
    column_at,
    fits_table,
    require_memory,
)
from nbkernels._iteration import mixed
from nbkernels.features._rotations import (
    Rotations,
    block_size,
    check_rotations,
    draw_rotations,
    rotation_cost,
)
from nbkernels.features.base import FeatureMap, encode_rows, failed_map, sampled_rows
from nbkernels.features.encoder import Encoder

KINDS = "auto", "gaussian", "sign", "hashed", "hadamard"
# The number of stacks s, unless eps needs more. With 8, a point with a few heavy entries is often
# distorted.
STACKS = 16
LARGEST_MATRIX = 1 << 22  # The most entries (16 MB) that "auto" stores. Beyond that it hashes.

_HASHING_COST = 40.0  # A rough figure for one hashed component, in the units of `Encoder.cost`.
_MATRIX_BLOCK = 1024  # Rows of R multiplied at a time, which bounds the copy that converts them.

# A *strip* is the run of consecutive rows of X that one call of `fill` projects.
_LEAST_STRIP = 64  # Fewer rows would not repay reading R.
_MOST_STRIP = 4096  # More rows would only take memory.
# A strip's share of `lapack.CALL_OPERATIONS`, the most work between two chances to answer Ctrl-C.
# The value is not critical: less answers sooner and needs a smaller buffer, but reads R more often.
_STRIP_SHARE = 0.25


def jl_dimension(n_rows: int, eps: float) -> int:
    """Compute how many dimensions a random projection needs to keep all distances.

    Args:
        n_rows: The number of points.
        eps: The share, between 0 and 1, by which a squared distance may change.

    Returns:
        The least k for which the Johnson-Lindenstrauss bound keeps every squared distance within
        a factor of 1 +- eps, with a probability of 99%.
    """
    if check_positive(eps, "eps") >= 1:
        raise InputError(f"eps must be below 1, not {eps}")
    n_rows = check_integer(n_rows, "n_rows", least=1)
    rate = max(eps**2 / 2 - eps**3 / 3, 1e-300)  # A tiny eps would underflow to 0.
    return math.ceil((4 * math.log(n_rows) + 2 * math.log(100)) / rate)


def stacks_for_eps(n_rows: int, eps: float) -> int:
    """Return enough stacks for hashing to keep eps between points with one non-zero each."""
    return max(STACKS, math.ceil(1.25 * math.log(10 * n_rows) / eps))


def draw_components(kind: str, width: int, count: int, seed: int) -> Floats | Rotations | int:
    """Draw the `width` x `count` matrix R, and return what `Projection.components` keeps of it.

    That is R itself for "gaussian" and "sign", and its `Rotations` for "hadamard". For "hashed" it
    is only an integer, the number of stacks: nothing is drawn, because `HashEncoder` computes each
    entry of R from the seed when it is needed.
    """
    if kind == "hashed":
        return min(STACKS, count)
    generator = np.random.default_rng(seed)
    if kind == "hadamard":
        # On average, each direction of a block holds 1 / block_size of a row's squared length.
        lengths = np.full(count, math.sqrt(block_size(width) / count))
        return draw_rotations(generator, np.ones(width), lengths)
    entry_bytes = 5.0  # A float32, and the boolean of its sign.
    require_memory(entry_bytes * width * count, "The projection", 'kind="hashed" stores nothing.')
    scale = np.float32(1 / math.sqrt(count))
    if kind == "sign":
        is_positive = generator.integers(2, size=(width, count), dtype=bool)
        return np.where(is_positive, scale, -scale)
    matrix = generator.standard_normal((width, count), np.float32)
    matrix *= scale
    return matrix


@dataclass(frozen=True, eq=False)
class MatrixEncoder(Encoder):
    """The product x R, for a stored matrix R. Strips of dense rows are multiplied by BLAS."""

    width: int
    count: int
    scratch: int
    cost: float
    matrix: Floats

    def encode(self, columns: Any, values: Floats, scratch: Doubles, out: Floats) -> None:
        # The sums are kept in `scratch`, which is float64 where `out` may not be.
        for j in range(len(out)):
            scratch[j] = 0.0
        for k in range(len(values)):
            value = np.float64(values[k])
            row = self.matrix[column_at(columns, k)]
            for j in range(len(row)):
                scratch[j] += value * row[j]
        for j in range(len(out)):
            out[j] = scratch[j]

    def add_input_gradient(
        self, x: Doubles, features: Doubles, weights: Doubles, scratch: Doubles, out: Doubles
    ) -> None:
        for k, row in enumerate(self.matrix):
            for j in range(len(row)):
                out[k] += row[j] * weights[j]

    def fill(self, X: Rows, start: int, out: Floats) -> None:
        _multiply(X, self, start, out)

    def strip_height(self) -> int:
        row_operations = 2.0 * self.width * self.count
        height = int(_STRIP_SHARE * lapack.CALL_OPERATIONS / row_operations)
        return min(max(height, _LEAST_STRIP), _MOST_STRIP)

    def uses_blas(self) -> bool:
        return True


def _multiply_dense(X: DenseRows, encoder: MatrixEncoder, start: int, out: Floats) -> None:
    out.fill(0)
    for k in range(0, X.width, _MATRIX_BLOCK):
        left = X.values[start : start + len(out), k : k + _MATRIX_BLOCK]
        right = np.asarray(encoder.matrix[k : k + _MATRIX_BLOCK], out.dtype)
        lapack.add_product(out, np.asarray(left, out.dtype), right)


def _multiply_sparse(X: Rows, encoder: MatrixEncoder, start: int, out: Floats) -> None:
    scratch = np.empty(encoder.scratch)
    for i in range(len(out)):
        columns, values = X.entries(start + i)
        encoder.encode(columns, values, scratch, out[i])


@by_type
def _multiply(X: Any, *_: Any) -> Callable[..., None]:
    return _multiply_dense if is_a(X, DenseRows) else _multiply_sparse


@dataclass(frozen=True, eq=False)
class HashEncoder(Encoder):
    """The product x R, by the block construction of Kane and Nelson (2014).

    Each entry of x, over sqrt(s), is added with a random sign to one random place in each of the s
    stacks of the output. Stack t is `out[bounds[t] : bounds[t + 1]]`.

    The places and signs are not stored. They come from `mixed`, a hash function from 64 bits to 64
    bits (SplitMix64), applied to the seed, the entry's column and the stack.
    """

    width: int
    count: int
    scratch: int
    cost: float
    seed: int
    bounds: Integers

    @jitable(inline=True)
    def place_and_sign(self, key: Any, column: Any, stack: int) -> tuple[Any, int]:
        """Return where a column of x goes within a stack, as an index of the output, and its sign.

        `key` is the hash of the seed.
        """
        bounds = self.bounds
        n_stacks = np.uint64(len(bounds) - 1)
        bits = mixed(key + np.uint64(column) * n_stacks + np.uint64(stack))
        # The high 32 bits, read as a fraction of 1, pick the place without a division.
        shift = np.uint64(32)
        stack_size = np.uint64(bounds[stack + 1] - bounds[stack])
        offset = ((bits >> shift) * stack_size) >> shift
        low_bit = int(np.int64(bits & np.uint64(1)))
        return np.uint64(bounds[stack]) + offset, 1 - 2 * low_bit

    def encode(self, columns: Any, values: Floats, scratch: Doubles, out: Floats) -> None:
        n_stacks = len(self.bounds) - 1
        key = mixed(np.uint64(self.seed))
        scale = 1 / math.sqrt(n_stacks)
        for j in range(len(out)):
            scratch[j] = 0.0
        for k in range(len(values)):
            value = scale * values[k]
            if value != 0:
                for stack in range(n_stacks):
                    place, sign = self.place_and_sign(key, column_at(columns, k), stack)
                    scratch[place] += value * sign
        for j in range(len(out)):
            out[j] = scratch[j]

    def add_input_gradient(
        self, x: Doubles, features: Doubles, weights: Doubles, scratch: Doubles, out: Doubles
    ) -> None:
        n_stacks = len(self.bounds) - 1
        key = mixed(np.uint64(self.seed))
        for k in range(len(out)):
            for stack in range(n_stacks):
                place, sign = self.place_and_sign(key, k, stack)
                out[k] += weights[place] * sign / math.sqrt(n_stacks)


@jitable
def _hash_encoder(width: int, count: int, n_stacks: int, seed: int) -> HashEncoder:
    bounds = np.arange(n_stacks + 1) * count // n_stacks
    scratch = count
    return HashEncoder(width, count, scratch, _HASHING_COST, seed, bounds)


@dataclass(frozen=True, eq=False)
class HadamardEncoder(Encoder):
    """The product x R, by Hadamard transforms. `hadamard` is the address of their routine."""

    width: int
    count: int
    scratch: int
    cost: float
    rotations: Rotations
    hadamard: int

    def encode(self, columns: Any, values: Floats, scratch: Doubles, out: Floats) -> None:
        self.rotations.apply(self.hadamard, columns, values, scratch, out)

    def gradient_scratch_size(self) -> int:
        return 2 * self.scratch

    def add_input_gradient(
        self, x: Doubles, features: Doubles, weights: Doubles, scratch: Doubles, out: Doubles
    ) -> None:
        self.rotations.add_transposed(self.hadamard, weights, scratch, out)


@jitable
def hashed_projection(X: Any, n_components: int, seed: int = 0, parallel: bool = True) -> Floats:
    """Project rows by hashing, in Python or in compiled code.

    Args:
        X: An n x d matrix of rows, dense or sparse.
        n_components: The number of columns in the result.
        seed: The seed of the hashes. Rows projected with the same seed can be compared.
        parallel: Whether to use several threads.

    Returns:
        An n x `n_components` matrix in X's float type. It equals what `transform` gives after
        `fit_jl(X, n_components=n_components, seed=seed, kind="hashed")`.
    """
    rows = as_rows(X, "X")
    count = check_integer(n_components, "n_components", least=1)
    checked_seed = check_integer(seed, "seed", least=0)
    encoder = _hash_encoder(rows.width, count, min(STACKS, count), checked_seed)
    return encode_rows(encoder, rows, out=None, parallel=parallel)


def _failed(X: Any, n_components: int | None) -> Any:
    return failed_map(Projection, X, n_components, kind="", seed=0, components=1)


@entry_point(_failed)
@fits_table
def fit_jl(
    X: Any,
    *,
    n_components: int | None = None,
    eps: float | None = None,
    seed: int = 0,
    kind: str = "auto",
) -> Projection:
    """Choose a random projection that nearly keeps the distances between rows.

    It warns if the projection would have more columns than X.

    Args:
        X: The rows to be projected, dense or sparse. Only their number and width are used.
        n_components: The number of columns in the result. Give either this or `eps`.
        eps: The share by which a squared distance between rows of X may change. The result then
            has `jl_dimension(len(X), eps)` columns.
        seed: The seed of the random matrix.
        kind: The kind of matrix.
            "gaussian": normal entries.
            "sign": entries of equal size and random sign.
            "hashed": a few such entries for each column of X, which are never stored.
            "hadamard": orthogonal directions, which fast transforms apply.
            "auto": "gaussian" while its matrix is within 16 MB, and then "hashed".

    Returns:
        The projection. Its `transform` projects any rows.
    """
    check_choice(kind, "kind", KINDS)
    if (n_components is None) == (eps is None):
        raise InputError("give either n_components or eps")
    rows = backend_for(X).rows(X)
    seed = check_integer(seed, "seed", least=0)
    if rows.count == 0:
        raise InputError("X has no rows")
    if eps is None:
        count = check_integer(n_components, "n_components", least=1)
    else:
        count = jl_dimension(rows.count, eps)
    row_bytes = 16.0 * count  # The row and its scratch, in float64.
    require_memory(row_bytes, "One projected row", "Raise eps, or lower n_components.")
    if count > rows.width:
        warn(
            f"This projection adds dimensions: from {rows.width} columns to {count}. "
            "X itself is smaller, and has no distortion."
        )

    if kind == "auto":
        kind = "gaussian" if rows.width * count <= LARGEST_MATRIX else "hashed"
    components: Floats | Rotations | int
    if kind == "hashed" and eps is not None:
        components = min(stacks_for_eps(rows.count, eps), count)
    else:
        components = draw_components(kind, rows.width, count, seed)
    return Projection(rows.width, count, kind, seed, components)


class Distortion(NamedTuple):
    """How a projection changed the squared distances between rows.

    Attributes:
        least: The smallest ratio of a squared distance after the projection to that before.
        greatest: The largest such ratio.
        eps: The least eps for which every ratio is within 1 +- eps.
    """

    least: float
    greatest: float
    eps: float


@dataclass(frozen=True, eq=False)
class Projection(FeatureMap):
    """A random linear map, as from `fit_jl`.

    Attributes:
        width: The number of columns that the map takes.
        n_features: The number of columns that it gives.
        kind: "gaussian", "sign", "hashed" or "hadamard".
        seed: The seed from which it was drawn, and from which "hashed" computes its entries.
        components: For "gaussian" and "sign", the `width` x `n_features` matrix. For "hadamard",
            the `Rotations` that stand for it. For "hashed", the number of stacks, which is the
            number of non-zeros in each row of the matrix.
    """

    width: int
    n_features: int
    kind: str = field(metadata=PYTHON_ONLY)
    seed: int
    components: Floats | Rotations | int = field(metadata=PYTHON_ONLY, repr=False)

    @property
    def n_components(self) -> int:
        """The number of columns that the map gives, which is also `n_features`."""
        return self.n_features

    @cached_property
    def _encoder(self) -> Encoder:
        components = self.components
        if isinstance(components, int):
            if not 0 < components <= self.n_features:
                raise InputError("a hashed projection needs from 1 to n_features stacks")
            return _hash_encoder(self.width, self.n_features, components, self.seed)
        if isinstance(components, Rotations):
            check_rotations(components, self.width, self.n_features)
            return HadamardEncoder(
                width=self.width,
                count=self.n_features,
                scratch=block_size(self.width),
                cost=rotation_cost(components),
                rotations=components,
                hadamard=addresses(HADAMARD)[0],
            )
        width, count = components.shape
        return MatrixEncoder(width, count, scratch=count, cost=float(width), matrix=components)

    @by_name
    def distortion(self, X: Any, *, n_samples: int = 1000, seed: int = 0) -> Distortion:
        """Measure how the projection changes squared distances. Not for compiled code.

        Args:
            X: The rows to sample, dense or sparse.
            n_samples: The most rows in the sample. All pairs of unequal rows in it are compared.
            seed: The seed of the sample.

        Returns:
            The extreme ratios of a squared distance after to before, and the eps that covers them.
            Both ratios are 1 if all of the sampled rows are equal.
        """
        from nbkernels.pairwise.gram import gram  # Nothing else here needs the kernel machinery.

        rows = as_rows(X, "X")
        n_samples = check_integer(n_samples, "n_samples", least=2)
        sample = sampled_rows(rows, n_samples, seed).astype(float)
        squared_distance = kernels.PlainDistance(2)
        before = gram(squared_distance, sample)
        after = gram(squared_distance, self.transform(sample))
        unequal = before > 0
        ratios = after[unequal] / before[unequal] if unequal.any() else np.ones(1)
        return Distortion(
            least=float(ratios.min()),
            greatest=float(ratios.max()),
            eps=float(abs(ratios - 1).max()),
        )
