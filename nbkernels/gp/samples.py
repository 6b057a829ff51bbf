"""Functions drawn from a Gaussian process, to be evaluated anywhere (Wilson and others, 2020).

Draw a function f from the prior, and noise e. Then f, plus the posterior mean of y - f(X) - e, is a
draw from the posterior (Matheron's rule).

The prior of a stationary kernel is a sum of random waves. Dense data pin down all the slow ones,
and what remains uncertain lies in tails of the spectrum that plain sampling would miss. So half of
the frequencies are drawn far out in the tails, and all are weighted to make up for that.

Any other kernel's prior comes from Nystrom features, on points in and around the data.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy import special

from nbkernels._compile import InputError
from nbkernels._inputs import Doubles, require_memory
from nbkernels.features._spectrum import Term, spectrum
from nbkernels.features.base import FeatureMap
from nbkernels.features.kitchen_sinks import KitchenSinks, to_frequencies
from nbkernels.features.nystrom import fit_nystrom
from nbkernels.gp.data import dense_rows
from nbkernels.gp.posterior import Posterior
from nbkernels.kernels.base import Constant, Kernel, Product
from nbkernels.kernels.columns import Columns, terms, unwrapped
from nbkernels.kernels.damped_cosine import DampedCosine
from nbkernels.kernels.laplacian import Laplacian
from nbkernels.kernels.periodic import Periodic
from nbkernels.kernels.rules import LengthScaled, OnColumns
from nbkernels.prediction.linear_map import linear_map
from nbkernels.prediction.predictor import Predictor, summed

_FREQUENCIES = 2048  # For each term of a sum.
_RAREST = 1e-12  # The tails are drawn out to this probability.
_CENTRES = 1024
_MOST_LEVELS = 64  # A column of whole numbers with no more values than this is taken to be codes.
_SAMPLE_BYTES = 40.0  # For each row and function, while they are drawn.


def _tail_uniforms(generator: Generator, n_variables: int) -> tuple[Doubles, Doubles]:
    """Return uniform variables, in half of whose rows one is pushed towards 0; and the weights."""
    ranks = generator.permuted(np.tile(np.arange(_FREQUENCIES), (n_variables, 1)), axis=1).T
    uniforms = (ranks + generator.uniform(_RAREST, 1, ranks.shape)) / _FREQUENCIES
    rows = np.arange(_FREQUENCIES // 2)
    uniforms[rows, rows % n_variables] = _RAREST ** (
        (rows + generator.random(len(rows))) / len(rows)
    )
    densities = -1 / (math.log(_RAREST) * uniforms)
    weights = 1 / (1 + densities.mean(axis=1))
    return uniforms, weights / weights.sum()


def _waves(term: Term, generator: Generator) -> tuple[Doubles, Doubles]:
    """Return frequencies of one term of a spectrum, and their squared amplitudes."""
    n_normal, n_cauchy, n_mixtures = term.dimensions()
    uniforms, weights = _tail_uniforms(generator, max(n_cauchy + n_mixtures, 1))
    normals = generator.standard_normal((_FREQUENCIES, n_normal))
    if n_normal and not n_cauchy + n_mixtures:  # With no heavier tail, that of the length is drawn.
        lengths = np.sqrt(special.chdtri(n_normal, uniforms))
        normals *= lengths / np.linalg.norm(normals, axis=1, keepdims=True)

    # A uniform variable near 0 must give a high frequency, so some are replaced by 1 minus them.
    halves = uniforms[:, :n_cauchy] / 2
    for_cauchy = np.where(generator.random(halves.shape) < 0.5, halves, 1 - halves)
    own = uniforms[:, n_cauchy : n_cauchy + n_mixtures]
    rises = [
        np.diff(mixture.quantile(np.array([0.1, 0.9]))).item() > 0 for mixture in term.mixtures
    ]
    for_mixtures = np.where(rises, 1 - own, own)
    return to_frequencies(term, normals, for_cauchy, for_mixtures), term.weight * weights


def _without_cycles(
    wrapped: Kernel, outer: Columns, generator: Generator
) -> tuple[Kernel, Doubles]:
    """Take the periodic factors out of a product. Returns the rest, and their frequencies."""
    kernel: Any
    kernel, columns, scale = unwrapped(wrapped, outer)
    shifts = np.zeros((_FREQUENCIES, columns.width))
    if type(kernel) is Product:
        left, left_shifts = _without_cycles(kernel.left, columns, generator)
        right, right_shifts = _without_cycles(kernel.right, columns, generator)
        return scale * left * right, left_shifts + right_shifts
    if type(kernel) in (Periodic, DampedCosine):
        shape = _FREQUENCIES, len(columns.indices)
        if type(kernel) is Periodic:  # Its harmonics have Skellam's distribution.
            rate = 1 / (2 * kernel.length_scale**2)
            harmonics = generator.poisson(rate, shape) - generator.poisson(rate, shape)
            envelope: Kernel = Constant()
        else:
            harmonics = np.ones(shape, np.int64)
            envelope = Laplacian(1 / kernel.length_scale)
        frequencies = 2 * math.pi / kernel.period * columns.factors * harmonics
        np.add.at(shifts.T, columns.indices, frequencies.T)
        kernel = envelope
    scaled = LengthScaled(kernel, (1 / columns.factors).tolist())
    return scale * OnColumns(scaled, columns.indices.tolist()), shifts


def _surroundings(X: Doubles, generator: Generator) -> Doubles:
    """Return rows of X, and points up to a whole range away that a kernel on X should accept."""
    rows = X[generator.choice(len(X), min(len(X), _CENTRES), replace=False)]
    bases = X[generator.integers(len(X), size=4 * _CENTRES)]
    reach = np.ptp(rows, axis=0) * generator.random((len(bases), 1)) ** 2
    points = bases + reach * generator.uniform(-1, 1, bases.shape)
    for k, column in enumerate(rows.T):
        if (column % 1 == 0).all() and len(np.unique(column)) <= min(_MOST_LEVELS, len(rows) / 2):
            points[:, k] = generator.choice(column, len(points))
    return np.vstack([rows, points])


def _nystrom_features(term: Kernel, X: Doubles, generator: Generator) -> FeatureMap:
    points = _surroundings(X, generator)
    try:
        return fit_nystrom(points, term, n_centers=_CENTRES)
    except ValueError:  # The kernel is not defined outside the data, as for negative counts.
        inside = points.clip(X.min(axis=0), X.max(axis=0))
        return fit_nystrom(inside, term, n_centers=_CENTRES)


def _prior_features(kernel: Kernel, X: Doubles, generator: Generator) -> Iterator[FeatureMap]:
    """Yield maps whose inner products add up to the kernel."""
    width = X.shape[1]
    frequencies = []
    weights = []
    for term in terms(kernel):
        rest, shifts = _without_cycles(term, Columns.every(width), generator)
        try:
            parts = spectrum(rest, width)
        except InputError:
            yield _nystrom_features(term, X, generator)
            continue
        for part in parts:
            drawn, squares = _waves(part, generator)
            frequencies.append(drawn + shifts)
            weights.append(squares)
    if frequencies:
        sizes = np.sqrt(np.concatenate(weights))
        matrix = np.concatenate(frequencies)
        yield KitchenSinks(kernel, width, 2 * len(sizes), "random", matrix, sizes, X.mean(axis=0))


def posterior_functions(
    posterior: Posterior, intercept: float, intercept_variance: float, count: int, seed: int
) -> Predictor:
    """Return the predictor of so many functions. `intercept` is that of the posterior's y."""
    data = posterior.data
    n = len(data.X)
    require_memory(_SAMPLE_BYTES * n * count, "Drawing the functions", "Draw fewer at a time.")
    generator = np.random.default_rng(seed)
    priors = []
    for features in _prior_features(posterior.kernel, data.X, generator):
        weights = generator.standard_normal((features.n_features, count))
        priors.append(features._linear_predictor(linear_map(weights, np.zeros(count))))

    intercepts = intercept + math.sqrt(intercept_variance) * generator.standard_normal(count)
    misfits = data.y - intercepts[:, np.newaxis]
    misfits -= np.sqrt(data.noise) * generator.standard_normal((count, n))
    for prior in priors:
        misfits -= prior.evaluate(dense_rows(data.X), True)
    total = posterior.mean(posterior.solve(misfits, True), intercepts)
    for prior in priors:
        total = summed(total, prior)
    return total
