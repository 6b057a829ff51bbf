"""Tuning Fourier frequencies to the data.

Minimise |Z Z' - K|^2 over the frequencies, where Z holds the features of a batch of rows and K is
its Gram matrix. Each step draws a fresh batch, and follows Adam with cosine decay.

Cost: about 2e8 operations for each feature, whatever the number of rows.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from nbkernels._inputs import Doubles, Rows, as_dense
from nbkernels.features.base import encode_rows, sampled_rows
from nbkernels.features.encoder import Encoder
from nbkernels.kernels.base import Kernel
from nbkernels.pairwise.gram import gram

_STEPS = 200  # More steps lower the error further, and the time grows in proportion.
_BATCH_ROWS = 384  # A larger batch has a less noisy gradient, at a cost quadratic in its rows.
_VALIDATION_ROWS = 1000  # More than a batch, so that noise seldom decides whether tuning helped.
_ANGLE_STEP = 0.15  # About the most that a step turns a typical row's angles, in radians.
_MEAN_DECAY = 0.9  # Adam's beta1.
_SQUARE_DECAY = 0.99  # Adam's beta2. The usual 0.999 would remember more steps than there are.
_TINY = 1e-300  # Keeps a gradient of zero from giving 0 / 0.

# Makes the encoder for a matrix of frequencies and a centre.
EncoderFactory = Callable[[Doubles, Doubles], Encoder]


def _dense_batch(X: Rows, n_rows: int, generator: Generator) -> Doubles:
    sample = sampled_rows(X, n_rows, seed=int(generator.integers(2**62)))
    return np.asarray(as_dense(sample), np.float64)


def _error_and_gradient(
    batch: Doubles, kernel: Kernel, frequencies: Doubles, encoder_for: EncoderFactory
) -> tuple[float, Doubles]:
    """Return |Z Z' - K| on the batch, and a quarter of its square's gradient in the frequencies.

    The frequency of an odd last feature is given no gradient.
    """
    centre = batch.mean(axis=0)
    encoder = encoder_for(frequencies, centre)
    # The batch's noise far exceeds float32's rounding, and its products are faster.
    Z = encode_rows(encoder, batch, out=None, parallel=False).astype(np.float32)
    residual = Z @ Z.T - gram(kernel, batch, parallel=False).astype(np.float32)

    n_pairs = encoder.count // 2
    cosines = slice(0, n_pairs)
    sines = slice(encoder.count - n_pairs, encoder.count)
    by_feature = residual @ Z
    by_angle = by_feature[:, sines] * Z[:, cosines] - by_feature[:, cosines] * Z[:, sines]
    gradient = np.zeros(frequencies.shape)
    gradient[:n_pairs] = by_angle.T @ (batch - centre)
    return float(np.linalg.norm(residual)), gradient


def _step_sizes(frequencies: Doubles, sample: Doubles) -> Doubles:
    """Return a step for each entry, such that together they turn an angle by `_ANGLE_STEP`.

    An entry that is zero gets none, since its term of the kernel ignores that column.
    """
    is_used = frequencies != 0
    n_used = np.maximum(is_used.sum(axis=1, keepdims=True), 1)
    deviations = sample.std(axis=0) * np.sqrt(n_used)
    steps = np.zeros(frequencies.shape)
    return np.divide(_ANGLE_STEP, deviations, out=steps, where=is_used & (deviations > 0))


def adapt_frequencies(
    X: Rows, kernel: Kernel, start: Doubles, encoder_for: EncoderFactory, generator: Generator
) -> Doubles:
    """Return frequencies tuned to these rows, or `start` if a further sample finds no gain."""
    validation = _dense_batch(X, _VALIDATION_ROWS, generator)
    step_sizes = _step_sizes(start, validation)
    tuned = start.copy()
    mean = np.zeros(start.shape)
    mean_square = np.zeros(start.shape)
    for step in range(1, _STEPS + 1):
        batch = _dense_batch(X, _BATCH_ROWS, generator)
        _, gradient = _error_and_gradient(batch, kernel, tuned, encoder_for)
        mean += (1 - _MEAN_DECAY) * (gradient - mean)
        mean_square += (1 - _SQUARE_DECAY) * (gradient**2 - mean_square)
        # Only the square is corrected for its start at zero, so the first steps are short.
        direction = mean / (np.sqrt(mean_square / (1 - _SQUARE_DECAY**step)) + _TINY)
        decay = (1 + math.cos(math.pi * step / _STEPS)) / 2
        tuned -= step_sizes * direction * decay
    start_error, _ = _error_and_gradient(validation, kernel, start, encoder_for)
    tuned_error, _ = _error_and_gradient(validation, kernel, tuned, encoder_for)
    return tuned if tuned_error < start_error else start
