"""Gram matrices and products on 8,192 x 8,192 standard normal points."""

import contextlib
import importlib.util
import sys
from functools import partial

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import rbf_kernel

import nbkernels as nbk

from ..benchmarks.workloads import FLOATS, WIDTHS, kernels, normal_points
from .shapes import numpy_blocks
from .timing import best_seconds, product_rate

KEOPS_WIDEST = 16  # Beyond this it is several times slower than NumPy.


def keops(X, Y, v, gamma):
    with contextlib.redirect_stdout(sys.stderr):
        from pykeops.numpy import LazyTensor

        squared = ((LazyTensor(X[:, None]) - LazyTensor(Y[None])) ** 2).sum(-1)
        return (squared * LazyTensor(np.array([-gamma], X.dtype))).exp() @ v


def against_peers():
    for dtype in FLOATS:
        rate = product_rate(dtype)
        for d in WIDTHS:
            (X, Y, v), kernel = normal_points(d, dtype), nbk.RBF(1 / d)
            peers = {"NumPy": partial(numpy_blocks, X, Y, v, 1 / d)}
            if d <= KEOPS_WIDEST and importlib.util.find_spec("pykeops"):
                peers["KeOps"] = partial(keops, X, Y, v, 1 / d)
            ours = {
                "gram": partial(nbk.gram, kernel, X, Y),
                "gram of X": partial(nbk.gram, kernel, X),
                "matvec": partial(nbk.matvec, kernel, X, Y, v),
                "matvec of X": partial(nbk.matvec, kernel, X, X, v),
            }
            for peer in peers.values():
                np.testing.assert_allclose(peer(), ours["matvec"](), atol=1e-2)
            t = best_seconds({**ours, **peers, "rbf_kernel": partial(rbf_kernel, X, Y, 1 / d)})
            peer = min(peers, key=t.get)
            exact = np.exp(-cdist(X[:256], Y, "sqeuclidean") / d)
            yield {
                "Type": dtype,
                "d": d,
                "`gram`, ms": f"{t['gram'] * 1e3:.0f}",
                "Against `rbf_kernel`": f"{t['rbf_kernel'] / t['gram']:.1f}x",
                "`matvec`, ms": f"{t['matvec'] * 1e3:.1f}",
                "Against the faster peer": f"{t[peer] / t['matvec']:.1f}x {peer}",
                "Share of BLAS's rate": f"{2 * len(X) ** 2 * d / t['matvec'] / rate:.0%}",
                "Gain from symmetry: `gram`, `matvec`": ", ".join(
                    f"{t[name] / t[name + ' of X']:.2f}x" for name in ("gram", "matvec")
                ),
                "Error": f"{np.abs(nbk.gram(kernel, X[:256], Y) - exact).max():.0e}",
            }


class RbfByDifferences(nbk.RBF):
    """The yardstick for other kernels. Two spellings of one point hide the distance from the
    planner, which would expand it; the tile does the same subtraction and product."""

    def value(self, x, y):
        columns = np.arange(round(1 / self.gamma))
        return np.exp(-self.gamma * np.sum((x - y[columns]) ** 2))


def other_kernels():
    for d in WIDTHS[:3]:
        X, Y, v = normal_points(d, "float32")
        named = {"RBF by differences": RbfByDifferences(1 / d), **kernels(d)}
        t = best_seconds({name: partial(nbk.matvec, k, X, Y, v) for name, k in named.items()})
        yield {"d": d, **{f"{name}, ms": f"{seconds * 1e3:.1f}" for name, seconds in t.items()}}
