"""Random kitchen sinks: Fourier features whose inner products approximate a stationary kernel.

Such a kernel is k(x, y) = E cos(w . (x - y)) over some distribution of frequencies w. With m of
them, and amplitudes a whose squares sum to k(x, x), the features a cos(w . x) and a sin(w . x) give

    z(x) . z(y) = sum_j a_j^2 cos(w_j . (x - y)),

whose error falls as 1 / sqrt(m) for independent frequencies, and faster for the other variants.

Cost: d m operations for each row, or m log d with Hadamard transforms.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from nbkernels._compile.faults import InputError
from nbkernels._compile.options import jitable
from nbkernels._compile.records import PYTHON_ONLY
from nbkernels._inputs.arrays import Doubles, Floats, as_finite
from nbkernels._inputs.fitted import fits_table
from nbkernels._inputs.memory import require_memory
from nbkernels._inputs.parameters import whole
from nbkernels._inputs.remote import rows_anywhere
from nbkernels.features import _frequencies
from nbkernels.features._adaptation import adapted
from nbkernels.features._rotations import Rotations, block_size, rotated_waves
from nbkernels.features._spectrum import Term, shares, spectrum
from nbkernels.features._waves import waves
from nbkernels.features.base import KernelMap, encoded, sample_of
from nbkernels.kernels.base import Kernel, as_kernel
from nbkernels.operators.encoder import Encoder

VARIANTS = "auto", "random", "orthogonal", "hadamard", "sobol", "quadrature", "adaptive"
_DRAWS = {
    "random": _frequencies.independent,
    "orthogonal": _frequencies.orthogonal,
    "sobol": _frequencies.sobol,
    "quadrature": _frequencies.quadrature,
}
_SAMPLE = 256


@jitable
def fourier_features(X: Any, frequencies: Any, amplitudes: Any, parallel: bool = True) -> Floats:
    """The core: amplitudes * cos(X @ frequencies.T), then the same with sin, as columns."""
    given, sizes = as_finite(frequencies, "frequencies"), as_finite(amplitudes, "amplitudes")
    if given.ndim != 2 or sizes.ndim != 1 or len(sizes) == 0:
        raise InputError("frequencies must be a matrix, with a row for each of the amplitudes")
    centre = np.zeros(given.shape[-1])
    encoder = waves(given.astype(np.float64), sizes.astype(np.float64), centre, 2 * len(sizes))
    return encoded(encoder, X, None, parallel)


@dataclass(frozen=True, eq=False)
class KitchenSinks(KernelMap):
    """Cosines come first, then sines. `frequencies` has a row for each pair, except for "hadamard".

    `centre` only helps float32: the features do not depend on it.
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
            return rotated_waves(self.frequencies, self.amplitudes, self.width, self.n_features)
        return waves(self.frequencies, self.amplitudes, self.centre, self.n_features)


def _explicit_variant(terms: list[Term], width: int, pairs: int) -> str:
    if any(term.cauchy.any() for term in terms):
        return "sobol" if width <= 100 else "random"
    # Far fewer directions than columns are nearly orthogonal anyway, and large blocks are slow.
    return "orthogonal" if width <= min(8 * pairs, 2048) else "random"


def _automatic_variant(terms: list[Term], width: int, pairs: int, nonzeros: float) -> str:
    size = block_size(width)
    valid = all(not t.cauchy.any() and _frequencies.common_pattern(t) is not None for t in terms)
    transforms = 6 * len(terms) * -(-pairs // (len(terms) * size)) * size * math.log2(size)
    faster = width > 128 and transforms < nonzeros * pairs
    return "hadamard" if valid and faster else _explicit_variant(terms, width, pairs)


@fits_table
def fit_kitchen_sinks(
    X: Any, kernel: Kernel, *, n_features: int, seed: int = 0, variant: str = "auto"
) -> KitchenSinks:
    """Choose Fourier features for rows like those of X.

    Args:
        kernel: RBF, Laplacian, Matern or RationalQuadratic, or their scalings, sums, products,
            powers, length scales and column subsets.
        n_features: The columns of the result: two for each frequency.
        variant: "random", "orthogonal", "hadamard", "sobol", "quadrature" or "adaptive". By default
            "orthogonal" where that is valid, and "hadamard" where that is also faster.
    """
    if variant not in VARIANTS:
        raise InputError(f"variant must be one of {', '.join(VARIANTS)}; not {variant!r}")
    rows, count = rows_anywhere(X), whole(n_features, "n_features", 1)
    sample, terms = sample_of(rows, _SAMPLE, 0), spectrum(as_kernel(kernel, "kernel"), rows.width)
    generator, pairs = np.random.default_rng(whole(seed, "seed", 0)), (count + 1) // 2
    if variant == "auto":
        variant = _automatic_variant(
            terms, rows.width, pairs, (sample != 0).sum() / sample.shape[0]
        )
    frequencies: Doubles | Rotations
    if variant == "hadamard":
        require_memory(100.0 * pairs, "The frequencies", "Lower n_features.")
        parts = list(zip(terms, shares(terms, pairs), strict=True))
        blocks = [_frequencies.hadamard(term, share, generator) for term, share in parts]
        fields = zip(*((b.diagonals, b.counts, b.lengths) for b in blocks), strict=True)
        frequencies = Rotations(*map(np.concatenate, fields))
        weights = np.concatenate([np.full(share, term.weight / share) for term, share in parts])
    else:
        require_memory(36.0 * pairs * rows.width, "The frequencies", 'Try variant="hadamard".')
        draw = _DRAWS.get(variant) or _DRAWS[_explicit_variant(terms, rows.width, pairs)]
        # An odd feature is right only on average, which a fixed rule cannot use.
        used = count // 2 if variant == "quadrature" else pairs
        drawn = [
            draw(t, share, generator) for t, share in zip(terms, shares(terms, used), strict=True)
        ]
        frequencies = np.concatenate([f for f, _ in drawn] + [np.zeros((pairs - used, rows.width))])
        weights = np.concatenate(
            [t.weight * w for t, (_, w) in zip(terms, drawn, strict=True)]
            + [np.zeros(pairs - used)]
        )
        if variant == "adaptive":
            frequencies = adapted(rows, kernel, frequencies, np.sqrt(weights), count, generator)
    centre = np.asarray(sample.astype(np.float64).mean(axis=0))
    return KitchenSinks(kernel, rows.width, count, variant, frequencies, np.sqrt(weights), centre)
