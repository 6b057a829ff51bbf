"""Random kitchen sinks, or random Fourier features (Rahimi and Recht, 2007).

By Bochner's theorem, a stationary kernel is k(x, y) = k(x, x) E cos(w . (x - y)) for some
distribution of frequencies w. Draw m of them, and give them amplitudes a_j whose squares sum to
k(x, x). The 2 m features a_j cos(w_j . x) and a_j sin(w_j . x) then have the inner product

    z(x) . z(y) = sum_j a_j^2 cos(w_j . (x - y)),

which estimates k(x, y). For the RBF kernel exp(-gamma |x - y|^2), the whole method is

    W = sqrt(2 gamma) * standard_normal((m, d))
    Z = hstack([cos(X @ W.T), sin(X @ W.T)]) / sqrt(m)

Matern and rational quadratic kernels have normal frequencies with a random variance, and the
Laplacian kernel has a Cauchy frequency in each column. The error falls as 1 / sqrt(m) for
independent frequencies. The other variants reduce it by spreading the frequencies more evenly.

Step: the cosines and sines are taken by a generated routine. `FourierEncoder` says what it
computes, in NumPy, and where to change it.

Cost: d m operations for each row, or m log d with Hadamard transforms.

Beside this file:
    _spectrum.py    finds the distribution of w for sums, products and scalings of kernels.
    _panels.py      lays out W for the vector routine that computes X @ W.T, cos and sin at once.
    _rotations.py   applies random rotations by Hadamard transforms, for the variant "hadamard".
    _quadrature.py  makes the grid of the variant "quadrature".
    _adaptation.py  tunes W to the data, for the variant "adaptive".
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.random import Generator
from scipy import special

from nbkernels import features, kernels
from nbkernels._compile import (
    PYTHON_ONLY,
    InputError,
    address,
    addresses,
    by_type,
    entry_point,
    is_a,
    jitable,
    keep_alive,
)
from nbkernels._compile.simd.waves import HADAMARD
from nbkernels._inputs import (
    DenseRows,
    Doubles,
    Floats,
    Rows,
    SparseRows,
    as_finite,
    backend_for,
    check_choice,
    check_integer,
    fits_table,
    require_memory,
)
from nbkernels.features._panels import Panels, pack_panels
from nbkernels.features._rotations import (
    Rotations,
    block_size,
    check_rotations,
    draw_rotations,
    rotation_cost,
)
from nbkernels.features._spectrum import Term, allot_frequencies, common_pattern, spectrum
from nbkernels.features.base import KernelMap, encode_rows, failed_map, sampled_rows
from nbkernels.features.encoder import MOST_ROW_GROUPS, ROW_GROUP, Encoder

if TYPE_CHECKING:
    from nbkernels.kernels.base import Kernel

VARIANTS = "auto", "random", "orthogonal", "hadamard", "sobol", "quadrature", "adaptive"

_EDGE = 2.0**-33  # Uniform variables stay this far from 0 and 1, where quantiles are infinite.
_SAMPLE_ROWS = 256  # Enough for a rough mean and density of X, at a cost independent of n.
_TRIGONOMETRY_COST = 14.0  # Of one cosine or sine, in the units of `Encoder.cost`.

# The generated routines take raw addresses, and `Panels` holds its arrays as bytes.
_NULL = 0  # The null pointer, for an array that the routine will not read.
_DOUBLE_BYTES = 8  # The length of a float64 array of `Panels`, over this, counts its numbers.

# A *strip* is the run of consecutive rows of X whose features one call of `fill` computes. A strip
# of wide rows is short, because the rows must share the cache with the frequencies.
_WIDE_ROW = 32  # A row with more columns than this is wide.
_WIDE_STRIP_HEIGHT = 48
# A strip of narrow rows has `ROW_GROUP` * (this // n_features) rows, so that it stays in the cache.
_ROW_GROUP_FEATURES = 5000

# Rough allowances for the check of memory. Each is what is kept, plus room for working copies.
_MATRIX_ENTRY_BYTES = 36.0  # An entry of W keeps 20: 8 in W, and 4 and 8 in the two `Panels`.
# A Hadamard frequency keeps 8 doubles: three signs, a length, an amplitude, and three in `Panels`.
_HADAMARD_FREQUENCY_BYTES = 100.0

# The limits of the automatic choice of a variant.
_SOBOL_MAX_WIDTH = 100  # In many dimensions, Sobol points are hardly more even than random ones.
_ORTHOGONAL_MAX_WIDTH = 2048  # The QR factorisation of a larger block is slow.
_ORTHOGONAL_MAX_RATIO = 8  # With more columns per frequency, random ones are nearly orthogonal.
_HADAMARD_MIN_WIDTH = 129  # Hadamard directions are biased in few columns, and save little there.
_HADAMARD_WORK = 6  # A block of s directions counts as this times s log2(s) multiply-adds.


# Drawing the frequencies. The kernel's distribution is a mixture of `Term`s, and a plain kernel has
# one. Each `_draw_*` gives `count` frequencies of one term.


def _uniform(generator: Generator, *shape: int) -> Doubles:
    return generator.uniform(_EDGE, 1 - _EDGE, shape)


def to_frequencies(
    term: Term, normals: Doubles, for_cauchy: Doubles, for_mixtures: Doubles
) -> Doubles:
    """Turn each row of standard variables into one of the term's frequencies.

    `normals` are standard normal. `for_cauchy` and `for_mixtures` are uniform on (0, 1), and pass
    through the quantile functions of the Cauchy distribution and of the random variances.
    """
    normal_columns = term.normal_columns()
    variances = term.variance[normal_columns]
    for mixture, uniforms in zip(term.mixtures, for_mixtures.T, strict=True):
        variances = variances + np.outer(
            mixture.quantile(uniforms), mixture.pattern[normal_columns]
        )
    frequencies = np.zeros((len(normals), len(term.variance)))
    frequencies[:, normal_columns] = np.sqrt(variances) * normals

    cauchy_columns = np.flatnonzero(term.cauchy_scale)
    standard_cauchy = np.tan(np.pi * (for_cauchy - 0.5))
    frequencies[:, cauchy_columns] += term.cauchy_scale[cauchy_columns] * standard_cauchy
    return frequencies


def _from_normals(term: Term, normals: Doubles, generator: Generator) -> Doubles:
    """Make frequencies from these normal variables, drawing any others independently."""
    _, n_cauchy, n_mixtures = term.dimensions()
    for_cauchy = _uniform(generator, len(normals), n_cauchy)
    for_mixtures = _uniform(generator, len(normals), n_mixtures)
    return to_frequencies(term, normals, for_cauchy, for_mixtures)


def _draw_random(term: Term, count: int, generator: Generator) -> Doubles:
    """Draw independent frequencies: plain Monte Carlo."""
    normals = generator.standard_normal((count, len(term.normal_columns())))
    return _from_normals(term, normals, generator)


def _draw_orthogonal(term: Term, count: int, generator: Generator) -> Doubles:
    """Draw orthogonal random features (Yu and others, 2016).

    A normal vector is a uniform direction times a chi-distributed length. Making the directions
    orthogonal, in blocks of d, keeps each frequency's distribution and lowers the variance.
    """
    _refuse_cauchy(term, "orthogonal")
    d = len(term.normal_columns())
    if d == 0:  # A constant term has no directions.
        return _draw_random(term, count, generator)
    per_block = min(d, count)
    n_blocks = math.ceil(count / per_block)
    Q, R = np.linalg.qr(generator.standard_normal((n_blocks, d, per_block)))
    Q *= np.sign(np.diagonal(R, axis1=1, axis2=2))[:, None]  # LAPACK's signs are not random.
    directions = Q.transpose(0, 2, 1).reshape(-1, d)[:count]
    lengths = np.sqrt(generator.chisquare(d, (count, 1)))
    return _from_normals(term, lengths * directions, generator)


def _draw_sobol(term: Term, count: int, generator: Generator) -> Doubles:
    """Draw quasi-Monte Carlo frequencies, from the points of a scrambled Sobol sequence."""
    from scipy.stats import qmc  # Slow to import, and no other variant needs it.

    n_normal, n_cauchy, n_mixtures = term.dimensions()
    n_variables = n_normal + n_cauchy + n_mixtures
    if n_variables > qmc.Sobol.MAXDIM:
        raise InputError(f'variant "sobol" takes at most {qmc.Sobol.MAXDIM} columns')
    sequence = qmc.Sobol(max(n_variables, 1), seed=generator)
    points = sequence.random_base2((count - 1).bit_length())[:count]
    points = np.clip(points, _EDGE, 1 - _EDGE)
    # The sequence is most even in its first coordinates, and a random variance matters most.
    ends = np.cumsum([n_mixtures, n_normal, n_cauchy])
    for_mixtures, for_normals, for_cauchy, _ = np.split(points, ends, axis=1)
    return to_frequencies(term, special.ndtri(for_normals), for_cauchy, for_mixtures)


def _draw_hadamard(term: Term, count: int, generator: Generator) -> Rotations:
    """Draw structured orthogonal random features (Yu and others, 2016).

    Only the lengths are stored. The directions are the rows of products of Hadamard matrices and
    random signs, which fast transforms apply.
    """
    _refuse_cauchy(term, "hadamard")
    pattern = common_pattern(term)
    if pattern is None:
        raise InputError(
            'variant "hadamard" is not valid for a product of a Matern or RationalQuadratic kernel '
            'with one on other columns or length scales: use "orthogonal"'
        )
    random_variances = np.zeros(count)
    for mixture in term.mixtures:
        random_variances += mixture.pattern.max() * mixture.quantile(_uniform(generator, count))
    variances = term.variance.max() + random_variances
    lengths = np.sqrt(variances * generator.chisquare(block_size(len(pattern)), count))
    return draw_rotations(generator, np.sqrt(pattern), lengths)


def _refuse_cauchy(term: Term, variant: str) -> None:
    if term.cauchy_scale.any():
        raise InputError(
            f'variant "{variant}" is not valid for Laplacian, whose frequencies have no uniform '
            'direction: use "sobol" or "random"'
        )


_MATRIX_DRAWS = {"random": _draw_random, "orthogonal": _draw_orthogonal, "sobol": _draw_sobol}


def _random_matrix(
    terms: list[Term], count: int, variant: str, generator: Generator
) -> tuple[Doubles, Doubles]:
    """Return `count` frequencies of the whole kernel as rows, and their squared amplitudes."""
    frequencies = []
    weights = []
    for term, share in zip(terms, allot_frequencies(terms, count), strict=True):
        frequencies.append(_MATRIX_DRAWS[variant](term, share, generator))
        weights.append(term.weight * np.full(share, 1 / share))
    return np.concatenate(frequencies), np.concatenate(weights)


def _random_rotations(
    terms: list[Term], count: int, generator: Generator
) -> tuple[Rotations, Doubles]:
    """Return `count` Hadamard frequencies of the whole kernel, and their squared amplitudes."""
    parts = []
    weights = []
    for term, share in zip(terms, allot_frequencies(terms, count), strict=True):
        parts.append(_draw_hadamard(term, share, generator))
        weights.append(np.full(share, term.weight / share))
    rotations = Rotations(
        diagonals=np.concatenate([part.diagonals for part in parts]),
        counts=np.concatenate([part.counts for part in parts]),
        lengths=np.concatenate([part.lengths for part in parts]),
    )
    return rotations, np.concatenate(weights)


def _quadrature_matrix(terms: list[Term], n_features: int, width: int) -> tuple[Doubles, Doubles]:
    """Return the nodes of a quadrature rule as frequencies, and its weights as squared amplitudes.

    A term's grid may have fewer nodes than its share of the rows, and the rest have weight 0.

    If `n_features` is odd, the last frequency has weight 0 too. Its one feature is
    a (cos(w . x) + sin(w . x)), which adds a^2 (cos(w . (x - y)) + sin(w . (x + y))) to the inner
    product. The unwanted sine has mean 0 for a random w, but would be a bias for a fixed one.
    """
    frequencies = np.zeros(((n_features + 1) // 2, width))
    weights = np.zeros(len(frequencies))
    start = 0
    for term, share in zip(terms, allot_frequencies(terms, n_features // 2), strict=True):
        n_normal, n_cauchy, n_mixtures = term.dimensions()
        nodes, node_weights = features.product_rule(n_normal, n_cauchy + n_mixtures, share)
        normals, for_cauchy, for_mixtures = np.split(nodes, [n_normal, n_normal + n_cauchy], axis=1)
        filled = slice(start, start + len(nodes))
        frequencies[filled] = to_frequencies(term, normals, for_cauchy, for_mixtures)
        weights[filled] = term.weight * node_weights
        start += share
    return frequencies, weights


# Computing the features of a row.


@dataclass(frozen=True, eq=False)
class FourierEncoder(Encoder):
    """The features a cos(W x) and a sin(W x), for a stored matrix W.

    Each call of `Panels.write_features` below computes this for its rows X, up to rounding. W has
    the m frequencies as its rows, and `a` holds their amplitudes.

        angles = X @ W.T
        cosines = a * np.cos(angles)
        sines = a * np.sin(angles)
        if n_features % 2 == 1:  # The last frequency has one feature, the sum of its two.
            cosines[:, -1] += sines[:, -1]
            sines = sines[:, :-1]
        out[:] = np.hstack([cosines, sines])

    To change that step, edit `waves` in `_compile/simd/waves.py`, which generates its vector code.
    In `_panels.py`, `_pack` arranges the odd feature and `Panels.angle_slopes` has the derivative.
    The GPU has its own copy of the formula, in `backends/cuda/models.py`.

    A dense row's angles are computed as W (x - centre) + W centre. The second term is kept in
    `centred_phases`. It was reduced modulo 2 pi in float64, so float32 resolves the angles even of
    rows far from the origin.
    """

    width: int
    count: int
    scratch: int
    cost: float
    centre: Doubles
    panels32: Panels
    panels64: Panels

    def encode(self, columns: Any, values: Floats, scratch: Doubles, out: Doubles) -> None:
        """Write the features of one dense row, and leave x - centre in `scratch`."""
        panels = self.panels64
        centre = self.centre
        for k in range(len(values)):
            scratch[k] = values[k] - centre[k]
        panels.write_features(
            panels.one_row_routine,
            points=address(scratch),
            columns=_NULL,
            n_entries=len(values),
            n_rows=1,
            phases=address(panels.centred_phases),
            out=address(out),
        )

    def fill(self, X: Rows, start: int, out: Floats) -> None:
        panels = self.panels32 if out.itemsize == 4 else self.panels64
        _fill(X, panels, self.centre, start, out)

    def strip_height(self) -> int:
        if self.width > _WIDE_ROW:
            return _WIDE_STRIP_HEIGHT
        return ROW_GROUP * min(max(_ROW_GROUP_FEATURES // self.count, 1), MOST_ROW_GROUPS)

    def gradient_scratch_size(self) -> int:
        # One more double for each frequency, counting those that pad the last panel.
        return self.scratch + len(self.panels64.phases) // _DOUBLE_BYTES

    def add_input_gradient(
        self, x: Doubles, features: Doubles, weights: Doubles, scratch: Doubles, out: Doubles
    ) -> None:
        slopes = scratch[self.width : self.gradient_scratch_size()]
        self.panels64.add_gradient(scratch, features, weights, slopes, out)


def _fill_dense(X: DenseRows, panels: Panels, centre: Doubles, start: int, out: Floats) -> None:
    centred = np.empty((len(out), X.width), out.dtype)
    values = X.values[start:]
    for i in range(len(centred)):
        for k in range(len(centre)):
            centred[i, k] = values[i, k] - centre[k]
    panels.write_features(
        panels.many_rows_routine,
        points=address(centred),
        columns=_NULL,
        n_entries=X.width,
        n_rows=len(out),
        phases=address(panels.centred_phases),
        out=address(out),
    )
    keep_alive(centred)


def _fill_sparse(X: SparseRows, panels: Panels, centre: Doubles, start: int, out: Floats) -> None:
    for i in range(len(out)):
        columns, values = X.entries(start + i)
        point = values.astype(out.dtype)  # Not centred, which would make it dense.
        panels.write_features(
            panels.sparse_row_routine,
            points=address(point),
            columns=address(columns),
            n_entries=len(point),
            n_rows=1,
            phases=address(panels.phases),
            out=address(out[i]),
        )
        keep_alive(point)


@by_type
def _fill(X: Any, *_: Any) -> Callable[..., None]:
    return _fill_dense if is_a(X, DenseRows) else _fill_sparse


@jitable(cache=True)
def _fourier_encoder(
    frequencies: Doubles, amplitudes: Doubles, centre: Doubles, n_features: int
) -> FourierEncoder:
    width = len(centre)
    if frequencies.shape != (len(amplitudes), width) or (n_features + 1) // 2 != len(amplitudes):
        raise InputError("frequencies needs a row for each amplitude, and a column for each of X's")
    panels32 = pack_panels(frequencies, amplitudes, centre, n_features, np.float32)
    panels64 = pack_panels(frequencies, amplitudes, centre, n_features, np.float64)
    scratch = width
    cost = _TRIGONOMETRY_COST + width / 2  # Two features share each product w . x.
    return FourierEncoder(width, n_features, scratch, cost, centre, panels32, panels64)


@dataclass(frozen=True, eq=False)
class HadamardFourierEncoder(Encoder):
    """The features a cos(W x) and a sin(W x), where Hadamard transforms compute W x.

    The result is that of `FourierEncoder`, and the same routine takes the cosines and sines. That
    routine's angles are `points @ frequencies.T + phases`. Here the product is empty, since
    `panels` holds an m x 0 matrix of frequencies, and the finished angles are passed as the phases.

    `hadamard` is the address of the transform's routine.
    """

    width: int
    count: int
    scratch: int
    cost: float
    rotations: Rotations
    hadamard: int
    panels: Panels

    def encode(self, columns: Any, values: Floats, scratch: Doubles, out: Floats) -> None:
        """Write the features of one row, and leave its angles, divided by 2 pi, in `scratch`."""
        panels = self.panels
        phases = panels.phases.view(np.float64)
        angles = scratch[: len(phases)]
        work = scratch[len(phases) :]
        self.rotations.apply(self.hadamard, columns, values, work, angles)
        for j in range(len(angles)):
            is_padding = 2 * j >= len(out)
            angles[j] = 0.0 if is_padding else angles[j] / (2 * math.pi) + phases[j]
        panels.write_features(
            panels.one_row_routine,
            points=_NULL,
            columns=_NULL,
            n_entries=0,
            n_rows=1,
            phases=address(angles),
            out=address(work),  # The routine writes float64, and `out` may be float32.
        )
        for j in range(len(out)):
            out[j] = work[j]

    def gradient_scratch_size(self) -> int:
        return 2 * self.scratch

    def add_input_gradient(
        self, x: Doubles, features: Doubles, weights: Doubles, scratch: Doubles, out: Doubles
    ) -> None:
        n_frequencies = (self.count + 1) // 2
        slopes = scratch[:n_frequencies]
        last_angle = slopes[-1]  # The slopes overwrite the angles that `encode` left.
        self.panels.angle_slopes(features, weights, last_angle, slopes)
        for j in range(n_frequencies):
            slopes[j] /= 2 * math.pi
        self.rotations.add_transposed(self.hadamard, slopes, scratch[n_frequencies:], out)


def _hadamard_encoder(
    rotations: Rotations, amplitudes: Doubles, width: int, n_features: int
) -> HadamardFourierEncoder:
    n_frequencies = (n_features + 1) // 2
    check_rotations(rotations, width, n_frequencies)
    if len(amplitudes) != n_frequencies:
        raise InputError("amplitudes needs an entry for each frequency")
    empty_matrix = np.empty((n_frequencies, 0))
    panels = pack_panels(empty_matrix, amplitudes, np.empty(0), n_features, np.float64)
    n_angles = len(panels.phases) // _DOUBLE_BYTES  # With those that pad the last panel.
    return HadamardFourierEncoder(
        width=width,
        count=n_features,
        scratch=n_angles + max(block_size(width), n_features),
        # Two features share each angle, and float64 has half of the lanes of float32.
        cost=rotation_cost(rotations) / 2 + 2 * _TRIGONOMETRY_COST,
        rotations=rotations,
        hadamard=addresses(HADAMARD)[0],
        panels=panels,
    )


@jitable
def fourier_features(X: Any, frequencies: Any, amplitudes: Any, parallel: bool = True) -> Floats:
    """Compute Fourier features for given frequencies, in Python or in compiled code.

    Args:
        X: An n x d matrix of rows, dense or sparse.
        frequencies: An m x d matrix, in radians for each unit of X.
        amplitudes: The factor of each of the m frequencies.
        parallel: Whether to use several threads.

    Returns:
        An n x 2 m matrix in X's float type. Its first m columns are
        `amplitudes * cos(X @ frequencies.T)`, and the other m have sines in place of the cosines.
    """
    W = as_finite(frequencies, "frequencies")
    a = as_finite(amplitudes, "amplitudes")
    if W.ndim != 2 or a.ndim != 1 or len(a) == 0:
        raise InputError("frequencies must be a matrix, with a row for each of the amplitudes")
    centre = np.zeros(W.shape[-1])
    encoder = _fourier_encoder(W.astype(np.float64), a.astype(np.float64), centre, 2 * len(a))
    return encode_rows(encoder, X, out=None, parallel=parallel)


def _best_matrix_variant(terms: list[Term], width: int, n_frequencies: int) -> str:
    """Choose among the variants that draw a matrix of frequencies."""
    if any(term.cauchy_scale.any() for term in terms):
        return "sobol" if width <= _SOBOL_MAX_WIDTH else "random"
    if width <= min(_ORTHOGONAL_MAX_RATIO * n_frequencies, _ORTHOGONAL_MAX_WIDTH):
        return "orthogonal"
    return "random"


def _hadamard_suits(terms: list[Term], width: int) -> bool:
    """Whether Hadamard transforms are valid for this kernel, and accurate in so many columns."""
    if width < _HADAMARD_MIN_WIDTH:
        return False
    return not any(term.cauchy_scale.any() or common_pattern(term) is None for term in terms)


def _hadamard_is_best(terms: list[Term], sample: Any, n_frequencies: int) -> bool:
    """Whether Hadamard transforms suit, and are faster than a matrix on rows like these."""
    n_rows, width = sample.shape
    if not _hadamard_suits(terms, width):
        return False
    size = block_size(width)
    n_blocks = len(terms) * math.ceil(n_frequencies / (len(terms) * size))  # Terms share no block.
    nonzeros_per_row = (sample != 0).sum() / n_rows
    return _HADAMARD_WORK * n_blocks * size * math.log2(size) < nonzeros_per_row * n_frequencies


def _failed(X: Any, kernel: Any, n_features: int) -> Any:
    nothing = np.empty(0)
    fields = {"variant": "", "frequencies": nothing, "amplitudes": nothing, "centre": nothing}
    return failed_map(KitchenSinks, X, n_features, kernel=kernel, **fields)


@entry_point(_failed)
@fits_table
def fit_kitchen_sinks(
    X: Any, kernel: Kernel, *, n_features: int, seed: int = 0, variant: str = "auto"
) -> KitchenSinks:
    """Choose random Fourier features whose inner products approximate a kernel.

    Args:
        X: Rows like those to be transformed, dense or sparse. Except with "adaptive", only their
            width and a small sample are used.
        kernel: RBF, Laplacian, Matern or RationalQuadratic, or their scalings, sums, products,
            powers, length scales and column subsets.
        n_features: The number of features: a cosine and a sine for each frequency. If it is odd,
            the last frequency has one feature, the sum of the two.
        seed: The seed of the random frequencies.
        variant: How the frequencies are chosen.
            "random": independently.
            "orthogonal": in orthogonal blocks. Not for Laplacian.
            "hadamard": in nearly orthogonal blocks that fast transforms apply. Not for Laplacian.
            "sobol": from a scrambled Sobol sequence.
            "quadrature": on a fixed grid, which suits RBF in up to about 5 columns.
            "adaptive": by gradient descent on the error in the Gram matrix of X.
            "auto": "hadamard" where that is valid and faster. Otherwise, for Laplacian, "sobol" up
            to 100 columns; for other kernels, "orthogonal" up to 2,048 columns and 8 columns per
            frequency; and "random" beyond those limits.

    Returns:
        The map. Its `transform` gives the features of any rows.
    """
    check_choice(variant, "variant", VARIANTS)
    rows = backend_for(X).rows(X)
    n_features = check_integer(n_features, "n_features", least=1)
    n_frequencies = (n_features + 1) // 2
    sample = sampled_rows(rows, _SAMPLE_ROWS, seed=0)
    terms = spectrum(kernels.as_kernel(kernel, "kernel"), rows.width)
    generator = np.random.default_rng(check_integer(seed, "seed", least=0))

    matrix_variant = _best_matrix_variant(terms, rows.width, n_frequencies)
    if variant == "auto":
        variant = "hadamard" if _hadamard_is_best(terms, sample, n_frequencies) else matrix_variant

    advice = "Lower n_features."
    if variant == "hadamard":
        n_bytes = _HADAMARD_FREQUENCY_BYTES * n_frequencies
    else:
        n_bytes = _MATRIX_ENTRY_BYTES * n_frequencies * rows.width
        if _hadamard_suits(terms, rows.width):
            advice = 'Try variant="hadamard".'
    require_memory(n_bytes, "The frequencies", advice)

    frequencies: Doubles | Rotations
    if variant == "hadamard":
        frequencies, weights = _random_rotations(terms, n_frequencies, generator)
    elif variant == "quadrature":
        frequencies, weights = _quadrature_matrix(terms, n_features, rows.width)
    elif variant == "adaptive":
        start, weights = _random_matrix(terms, n_frequencies, matrix_variant, generator)

        def encoder_for(W: Doubles, centre: Doubles) -> Encoder:
            return _fourier_encoder(W, np.sqrt(weights), centre, n_features)

        frequencies = features.adapt_frequencies(rows, kernel, start, encoder_for, generator)
    else:
        frequencies, weights = _random_matrix(terms, n_frequencies, variant, generator)

    return KitchenSinks(
        kernel=kernel,
        width=rows.width,
        n_features=n_features,
        variant=variant,
        frequencies=frequencies,
        amplitudes=np.sqrt(weights),
        centre=np.asarray(sample.astype(np.float64).mean(axis=0)),
    )


@dataclass(frozen=True, eq=False)
class KitchenSinks(KernelMap):
    """A map to Fourier features, as from `fit_kitchen_sinks`: all cosines, and then all sines.

    Attributes:
        kernel: The kernel that the features' inner products approximate.
        width: The number of columns that the map takes.
        n_features: The number of features that it gives.
        variant: How the frequencies were chosen. It is never "auto".
        frequencies: A matrix with a row for each frequency, in radians for each unit of X. For
            "hadamard", the `Rotations` that stand for that matrix.
        amplitudes: The factor of each frequency's cosine and sine.
        centre: A point near the mean of the rows. Subtracting it keeps float32 angles accurate,
            and changes the features only by rounding.
    """

    kernel: Kernel
    width: int
    n_features: int
    variant: str = field(metadata=PYTHON_ONLY)
    frequencies: Doubles | Rotations = field(metadata=PYTHON_ONLY, repr=False)
    amplitudes: Doubles = field(repr=False)
    centre: Doubles = field(repr=False)

    @cached_property
    def _encoder(self) -> Encoder:
        if isinstance(self.frequencies, Rotations):
            return _hadamard_encoder(self.frequencies, self.amplitudes, self.width, self.n_features)
        return _fourier_encoder(self.frequencies, self.amplitudes, self.centre, self.n_features)
