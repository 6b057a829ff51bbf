"""Awkward shapes, where a cliff would hide: past a tile or a cache, lopsided, and many vectors."""

from functools import partial

import numpy as np
from sklearn.metrics.pairwise import rbf_kernel

import nbkernels as nbk

from .timing import best_seconds

BLOCK_ENTRIES = 1 << 21
# Rows of X, rows of Y, columns, and vectors.
SHAPES = [
    *((n, n, 8, 1) for n in (65, 257, 1025, 4096, 4097, 40_961)),
    *((4096, 4096, d, 1) for d in (1, 6, 7, 17, 65, 129, 257, 1024, 1025, 4097)),
    *((n, 1_000_000, 8, 1) for n in (1, 13)),
    *((1_000_000, m, 8, 1) for m in (1, 13, 65)),
    *((13, 20_000, 784, 1), (20_000, 13, 784, 1)),
    *((4096, 4096, 8, t) for t in (3, 4, 17, 65, 257, 1025)),
]


def numpy_blocks(X, Y, v, gamma):
    """The product by blocks of rows, in place."""
    height = min(max(BLOCK_ENTRIES // len(Y), 256), len(X))
    out, space = np.empty((len(X), *v.shape[1:]), X.dtype), np.empty((height, len(Y)), X.dtype)
    x_terms, y_terms = (-gamma * np.einsum("ij,ij->i", Z, Z) for Z in (X, Y))
    left, right = (2 * gamma * X, Y) if len(X) < len(Y) else (X, 2 * gamma * Y)
    for i in range(0, len(X), height):
        block = np.matmul(left[i : i + height], right.T, out=space[: len(X) - i])
        block += y_terms
        block += x_terms[i : i + height, None]
        out[i : i + height] = np.exp(block, out=block) @ v
    return out


def table(dtype="float32", shapes=SHAPES):
    rng = np.random.default_rng(0)
    for n, m, d, t in shapes:
        X, Y, v = (rng.standard_normal(shape, dtype) for shape in ((n, d), (m, d), (m, t)))
        v, kernel = v[:, 0] if t == 1 else v, nbk.RBF(1 / d)
        works = {
            "matvec": partial(nbk.matvec, kernel, X, Y, v),
            "NumPy": partial(numpy_blocks, X, Y, v, 1 / d),
        }
        np.testing.assert_allclose(*(work() for work in works.values()), atol=1e-4 * m**0.5)
        if t == 1 and n * m < 1e8:
            works["gram"] = partial(nbk.gram, kernel, X, Y)
            works["rbf_kernel"] = partial(rbf_kernel, X, Y, 1 / d)
        s = best_seconds(works, 1)
        yield {
            "n, m, d, vectors": f"{n:,}; {m:,}; {d:,}; {t:,}",
            "`matvec`, ms": f"{1e3 * s['matvec']:.1f}",
            "Against NumPy": f"{s['NumPy'] / s['matvec']:.1f}x",
            "`gram`, ms": f"{1e3 * s['gram']:.1f}" if "gram" in s else "",
            "Against `rbf_kernel`": f"{s['rbf_kernel'] / s['gram']:.1f}x" if "gram" in s else "",
        }
