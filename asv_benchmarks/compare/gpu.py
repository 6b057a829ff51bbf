"""The GPU's product beside KeOps and cuBLAS, and its fits beside their peers. It needs PyTorch."""

import numpy as np

import nbkernels as nbk

from ..benchmarks.workloads import smooth_targets, standardised
from . import datasets
from .timing import timed

ROWS, BLOCK = 270_000, 4096


def _seconds(function, repeats=3):
    import torch

    def finished():
        result = function()
        torch.cuda.synchronize()
        return result

    finished()
    return timed(finished, repeats)


def _rbf(A, B, gamma):
    return (
        (A @ B.T).mul_(2).sub_((A * A).sum(1, keepdim=True)).sub_((B * B).sum(1)).mul_(gamma).exp_()
    )


def _row(work, ours, peer=None, name=""):
    against = f"{name}, {peer:.3f} s: {peer / ours:.1f}x" if peer else ""
    return {"Work": work, "Seconds": f"{ours:.3f}", "Peer": against}


def _product(d):
    import torch
    from pykeops.torch import LazyTensor

    X, v = torch.randn(ROWS, d, device="cuda"), torch.randn(ROWS, 1, device="cuda")
    gaps = ((LazyTensor(X[:, None]) - LazyTensor(X[None])) ** 2).sum(-1)
    peers = {
        "KeOps": _seconds(lambda: (-gaps / d).exp() @ v)[0],
        "cuBLAS": _seconds(lambda: [_rbf(part, X, 1 / d) @ v for part in X.split(BLOCK)])[0],
    }
    ours, found = _seconds(lambda: nbk.matvec(nbk.RBF(1 / d), X, X, v))
    true = _rbf(X[:256].double(), X.double(), 1 / d) @ v.double()
    error, best = float((found[:256] - true).norm() / true.norm()), min(peers, key=peers.get)
    return _row(f"matvec, d = {d}, error {error:.0e}", ours, peers[best], best)


def table(folder):
    import torch

    yield from map(_product, (3, 16, 32, 64, 128))
    if datasets.has(folder, "protein"):
        X, _, y, _ = datasets.load(folder, "protein")
        X, y = (torch.as_tensor(a, device="cuda") for a in (X, standardised(y, y)[0]))

        def by_cholesky():
            K = _rbf(X, X, 0.5)
            K.diagonal().add_(0.1)
            return torch.cholesky_solve(y[:, None], torch.linalg.cholesky(K))

        ours = _seconds(lambda: nbk.fit_ridge(X, y, nbk.RBF(0.5), lam=0.1))[0]
        yield _row("Exact ridge, protein", ours, _seconds(by_cholesky)[0], "PyTorch")
    (Z, _, t, _), kernel = smooth_targets(10**7), nbk.RBF(0.125)
    some, cuda = (Z[: 10**6], t[: 10**6]), {"device": "cuda"}
    yield _row(
        "Exact ridge, 1e6 rows", timed(lambda: nbk.fit_ridge(*some, kernel, lam=0.1, **cuda))[0]
    )
    seconds = timed(lambda: nbk.fit_nystrom_ridge(Z, t, kernel, lam=0.1, n_centers=20_000, **cuda))[
        0
    ]
    yield _row("Nystrom ridge, 1e7 rows", seconds)
    labels = some[1] > np.median(some[1])
    here, there = (
        timed(lambda on=on: nbk.fit_sdca(some[0], labels, kernel, lam=1, **on))[0]
        for on in ({}, cuda)
    )
    yield _row("Hinge, 1e6 rows", there, here, "Our CPU code")
