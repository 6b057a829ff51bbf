"""The GPU's product beside KeOps and cuBLAS, and its fits beside their peers. It needs PyTorch."""

from unittest import mock

import numpy as np

import nbkernels as nbk

from ..benchmarks.workloads import smooth_targets, standardised
from . import datasets
from .timing import timed

PRODUCT_ROWS = 270_000
NYSTROM_ROWS = 10**7
NYSTROM_CENTERS = 20_000
HINGE_ROWS = 10**6
WARM_UP_ROWS = 20_000  # Enough to reach, and so to compile, all that the large fits run.
BLOCK = 4096  # Rows of the Gram matrix that cuBLAS makes at a time.
GAMMA = 0.125


def _seconds(function, repeats=3):
    """The best time of a few calls, each waited for; and the last result."""
    import torch

    def finished():
        result = function()
        torch.cuda.synchronize()
        return result

    return timed(finished, repeats)


def _row(work, ours, peer_name, peer, remark):
    return {
        "Work": work,
        "Seconds": f"{ours:.3g}",
        "Peer": f"{peer_name}, {peer:.3g} s",
        "Ratio": f"{peer / ours:.1f}x",
        "Remark": remark,
    }


def _rbf(A, B, gamma):
    """The Gram matrix by one matrix product, with the norms as two more columns, and one exp."""
    import torch

    a = A.square().sum(1, keepdim=True)
    b = B.square().sum(1, keepdim=True)
    padding = torch.zeros(-(A.shape[1] + 2) % 4, dtype=A.dtype, device=A.device)  # Aligns the rows.
    left = torch.hstack((2 * A, -a, -torch.ones_like(a), padding.expand(len(A), -1)))
    right = torch.hstack((B, torch.ones_like(b), b, padding.expand(len(B), -1)))
    return (gamma * left @ right.T).exp_()


def _by_keops(A, B, v, gamma):
    from pykeops.torch import LazyTensor

    rows = LazyTensor((gamma**0.5 * A).contiguous()[:, None])
    columns = LazyTensor((gamma**0.5 * B).contiguous()[None])
    return (-rows.sqdist(columns)).exp() @ v.contiguous()


def _on_keops_product(width):
    """A context in which our solvers take their products with RBF(GAMMA) by KeOps."""
    import cupy
    import torch

    def multiply(tiles, A, B, vectors):
        # The first feature of a prepared point is the point itself.
        rows, columns, v = (torch.from_dlpack(a).T for a in (A[:width], B[:width], vectors))
        product = _by_keops(rows, columns, v.to(rows.dtype), GAMMA)
        return cupy.from_dlpack(product.T.double().contiguous())

    return mock.patch("nbkernels.backends.cuda.tiles.Tiles.multiply", multiply)


def product(d):
    import torch

    X = torch.randn(PRODUCT_ROWS, d, device="cuda")
    Y = X.clone()  # Equal, and not the same array, so that nothing can use the symmetry.
    v = torch.randn(PRODUCT_ROWS, 1, device="cuda")
    peers = {
        "KeOps": _seconds(lambda: _by_keops(X, Y, v, 1 / d))[0],
        "cuBLAS": _seconds(lambda: [_rbf(part, Y, 1 / d) @ v for part in X.split(BLOCK)], 2)[0],
    }
    best = min(peers, key=peers.get)
    exact = _rbf(X[:256].double(), X.double(), 1 / d) @ v.double()
    for name, other in ("X, Y", Y), ("X, X", X):
        ours, found = _seconds(lambda other=other: nbk.matvec(nbk.RBF(1 / d), X, other, v), 5)
        error = float((found[:256] - exact).norm() / exact.norm())
        yield _row(f"matvec({name}), d = {d}", ours, best, peers[best], f"error {error:.0e}")


def _on_device(folder, name):
    import torch

    X, _, y, _ = datasets.load(folder, name)
    return torch.as_tensor(X, device="cuda"), torch.as_tensor(standardised(y, y)[0], device="cuda")


def protein(folder):
    import torch

    X, y = _on_device(folder, "protein")

    def by_cholesky():
        K = _rbf(X.double(), X.double(), 0.5)
        K.diagonal().add_(0.1)
        lower = torch.linalg.cholesky(K)
        half = torch.linalg.solve_triangular(lower, y.double()[:, None], upper=False)
        return torch.linalg.solve_triangular(lower.T, half, upper=True)[:, 0].cpu().numpy()

    peer, coef = _seconds(by_cholesky, 2)
    torch.cuda.empty_cache()
    kernel = nbk.RBF(0.5)
    ours, model = _seconds(lambda: nbk.fit_ridge(X, y, kernel, lam=0.1, fit_intercept=False), 4)
    difference = np.linalg.norm(model.coef - coef) / np.linalg.norm(coef)
    remark = f"{model.report.iterations} iterations; coef differs by {difference:.0e}"
    return _row("Exact ridge, protein", ours, "PyTorch's Cholesky", peer, remark)


def _beside_keops(work, fit, width, warm_up):
    warm_up()
    ours, model = _seconds(fit, 1)
    with _on_keops_product(width):
        warm_up()
        peer, other = _seconds(fit, 1)
    assert model.report.converged
    assert other.report.converged
    remark = f"{model.report.iterations} and {other.report.iterations} iterations"
    return _row(work, ours, "The same on KeOps", peer, remark)


def flights(folder):
    X, y = _on_device(folder, "flights")

    def fit():
        return nbk.fit_ridge(X, y, nbk.RBF(GAMMA), lam=0.1)

    return _beside_keops("Exact ridge, flights", fit, X.shape[1], warm_up=fit)


def nystrom():
    import torch

    X, _, y, _ = (torch.as_tensor(a, device="cuda") for a in smooth_targets(NYSTROM_ROWS))

    def fit(n=NYSTROM_ROWS, m=NYSTROM_CENTERS):
        return nbk.fit_nystrom_ridge(X[:n], y[:n], nbk.RBF(GAMMA), lam=0.1, n_centers=m)

    work = f"Nystrom ridge, {NYSTROM_ROWS:,} rows"
    return _beside_keops(work, fit, X.shape[1], warm_up=lambda: fit(2 * WARM_UP_ROWS, 2000))


def hinge():
    X, _, y, _ = smooth_targets(HINGE_ROWS)
    labels = y > np.median(y)

    def fit(device, n):
        return nbk.fit_sdca(X[:n], labels[:n], nbk.RBF(GAMMA), lam=1, device=device)

    fit("cuda", WARM_UP_ROWS)
    fit("cpu", WARM_UP_ROWS)
    ours, model = timed(lambda: fit("cuda", HINGE_ROWS))
    peer, other = timed(lambda: fit("cpu", HINGE_ROWS))
    remark = f"{len(model.coef):,} and {len(other.coef):,} support vectors"
    return _row(f"Hinge, {HINGE_ROWS:,} rows", ours, "Ours on the CPU", peer, remark)


def table(folder):
    for d in 3, 16, 32, 64, 128:
        yield from product(d)
    if datasets.has(folder, "protein"):
        yield protein(folder)
    if datasets.has(folder, "flights"):
        yield flights(folder)
    yield nystrom()
    yield hinge()
