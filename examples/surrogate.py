"""Move particles in a learned potential: ten million values and gradients in a compiled loop.

python examples/surrogate.py [STEPS]
"""

import sys
import time

import numpy as np
from numba import njit, prange

import nbkernels as nbk

PARTICLES = 1000
DT = 0.002


def potential(x):
    """Stands for a calculation that is too slow to repeat at each step."""
    return (x[..., 0] ** 2 - 1) ** 2 + 2 * x[..., 1] ** 2 + x[..., 2] ** 2 + x[..., 0] * x[..., 1]


@njit(cache=True, parallel=True)
def simulate(model, starts, steps):
    """Velocity Verlet from rest. Returns the largest change in each particle's energy."""
    drift = np.zeros(len(starts))
    for i in prange(len(starts)):
        x = starts[i].copy()
        v = np.zeros(3)
        gradient = np.empty(3)
        initial = model.value_and_gradient(x, gradient)
        for _ in range(steps):
            for k in range(3):
                v[k] -= DT / 2 * gradient[k]
                x[k] += DT * v[k]
            energy = model.value_and_gradient(x, gradient)
            for k in range(3):
                v[k] -= DT / 2 * gradient[k]
                energy += v[k] ** 2 / 2
            drift[i] = max(drift[i], abs(energy - initial))
    return drift


steps = int(sys.argv[1]) if len(sys.argv) > 1 else 10_000
rng = np.random.default_rng(0)
samples = rng.uniform(-2, 2, (1000, 3))
starts = rng.uniform(-0.7, 0.7, (PARTICLES, 3))
model = nbk.fit_ridge(samples, potential(samples), nbk.RBF(0.2), lam=1e-7)
error = np.abs(model.predict(starts) - potential(starts)).max()
print(f"Largest error of the surrogate: {error:.1e}")

start = time.perf_counter()
simulate(model, starts, 0)
print(f"Compiling, or loading from the cache: {time.perf_counter() - start:.1f} s")
start = time.perf_counter()
drift = simulate(model, starts, steps)
print(f"{PARTICLES * steps:,} values and gradients: {time.perf_counter() - start:.1f} s")
print(f"Largest drift in energy: {drift.max():.1e}")
