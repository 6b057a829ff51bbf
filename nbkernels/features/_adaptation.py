"""Tuning Fourier features to the data: Adam on |Z Z' - K|^2, over fresh batches of rows.

Cost: about 2e8 operations for each feature, whatever the number of rows.
"""

import math

import numpy as np

from nbkernels._inputs.arrays import Doubles
from nbkernels._inputs.rows import Rows, is_sparse
from nbkernels.features._waves import waves
from nbkernels.features.base import encoded, sample_of
from nbkernels.kernels.base import Kernel
from nbkernels.operators.gram import gram

_STEPS = 200
_BATCH = 384
_PHASE_STEP = 0.15  # The most that a step turns a typical row's angles, in radians.
_MOMENTUM, _MEMORY = 0.9, 0.99


def _batch(X: Rows, size: int, generator: np.random.Generator) -> Doubles:
    sample = sample_of(X, size, int(generator.integers(2**62)))
    return np.asarray(sample.toarray() if is_sparse(sample) else sample, np.float64)


def _error_and_gradient(
    batch: Doubles, kernel: Kernel, frequencies: Doubles, amplitudes: Doubles, count: int
) -> tuple[float, Doubles]:
    centre, pairs = batch.mean(axis=0), count // 2
    Z = encoded(waves(frequencies, amplitudes, centre, count), batch, None, False).astype(
        np.float32
    )
    residual = Z @ Z.T - gram(kernel, batch, parallel=False).astype(np.float32)
    pulls, gradient = residual @ Z, np.zeros(frequencies.shape)
    by_angle = pulls[:, count - pairs :] * Z[:, :pairs] - pulls[:, :pairs] * Z[:, count - pairs :]
    gradient[:pairs] = by_angle.T @ (batch - centre)
    return float(np.linalg.norm(residual)), gradient


def adapted(
    X: Rows,
    kernel: Kernel,
    frequencies: Doubles,
    amplitudes: Doubles,
    count: int,
    generator: np.random.Generator,
) -> Doubles:
    """Better frequencies for these rows; the same ones, if a further sample finds no gain."""
    check, used = _batch(X, 1000, generator), frequencies != 0
    deviations = check.std(axis=0) * np.sqrt(np.maximum(used.sum(axis=1, keepdims=True), 1))
    strides = np.divide(
        _PHASE_STEP, deviations, out=np.zeros(used.shape), where=used & (deviations > 0)
    )
    tuned, mean, square = frequencies.copy(), np.zeros(used.shape), np.zeros(used.shape)
    for step in range(1, _STEPS + 1):
        gradient = _error_and_gradient(
            _batch(X, _BATCH, generator), kernel, tuned, amplitudes, count
        )[1]
        mean += (1 - _MOMENTUM) * (gradient - mean)
        square += (1 - _MEMORY) * (gradient**2 - square)
        direction = mean / (np.sqrt(square / (1 - _MEMORY**step)) + 1e-300)
        tuned -= strides * direction * (1 + math.cos(math.pi * step / _STEPS)) / 2
    candidates = frequencies, tuned
    return min(
        candidates, key=lambda f: _error_and_gradient(check, kernel, f, amplitudes, count)[0]
    )
