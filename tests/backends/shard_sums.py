"""The check that every back end's `Shard` must pass."""

import numpy as np

import nbkernels as nbk
from nbkernels._inputs.backend import fetch
from nbkernels._inputs.rows import as_rows
from tests.reference import rbf


def assert_sums_are_the_cpus(backend, rows, X, weights, whitened):
    """`rows` are X as the back end takes it. Each sum is compared with that of an explicit Z."""
    kernel = nbk.RBF(0.3)
    centers = as_rows(X[:5].copy(), "centers")
    y = X[:, :2] ** 2
    examples = backend.examples(rows, y, weights)
    Z = rbf(X, X[:5], 0.3)
    if whitened:
        lower = np.linalg.cholesky(Z[:5])
        shard = examples.nystrom_shard(kernel, centers, lower, parallel=True)
        Z = np.linalg.solve(lower, Z.T).T
    else:
        shard = examples.kernel_shard(kernel, centers, parallel=True)
    ones = np.ones(len(X))
    extended = np.c_[Z, ones]

    def assert_close(found, expected):
        np.testing.assert_allclose(fetch(found), expected, rtol=1e-9, atol=1e-9)

    assert shard.sizes()[:2] == Z.shape
    assert_close(shard.totals(), weights @ np.c_[y, ones])
    y_mean = np.array([1.0, 2.0])
    assert_close(shard.moments(y_mean), weights * np.c_[y - y_mean, ones].T @ extended)
    v = np.sin(np.arange(10.0)).reshape(2, 5)
    shifts = np.array([0.5, -1.0])
    scores = v @ Z.T + shifts[:, None]
    assert_close(shard.normal_product(shard.resident(v), shifts), weights * scores @ extended)
    sketch = np.column_stack([fetch(part) for part in shard.sketch(len(X), True, np.float64)])
    assert_close(sketch.T @ sketch, weights * extended.T @ extended)
