"""Data of odd shapes, whose cost should follow the work that they need and not their size."""

from functools import partial

import numpy as np

import nbkernels as nbk

from .timing import best_seconds, timed

PEER_LINKAGE_ROWS = 20_000  # scikit-learn's single linkage is quadratic, so it gets fewer rows.


def _row(work, seconds, other, other_seconds, memory=""):
    return {
        "Work": work,
        "Seconds": f"{seconds:.3g}",
        "Beside": other,
        "Its seconds": f"{other_seconds:.3g}",
        "Ratio": f"{other_seconds / seconds:.1f}x",
        "MB more, ours / its": memory,
    }


def copies(n=100_000):
    """Four binary columns have only 16 distinct rows."""
    from sklearn.cluster import AgglomerativeClustering
    from sklearn.neighbors import NearestNeighbors

    rng = np.random.default_rng(0)
    distinct = rng.random((n, 4))
    binary = distinct.round()
    ours = {
        "5 nearest": lambda X: nbk.fit_neighbors(X).query(X, 5),
        "Single linkage": lambda X: nbk.fit_hierarchical(X, linkage="single"),
    }
    peers = {
        "5 nearest": (n, lambda X: NearestNeighbors(n_jobs=-1).fit(X).kneighbors(X, 5)),
        "Single linkage": (PEER_LINKAGE_ROWS, AgglomerativeClustering(linkage="single").fit),
    }
    for name, method in ours.items():
        rows, peer = peers[name]
        seconds = best_seconds(
            {
                "binary": partial(method, binary),
                "distinct": partial(method, distinct),
                "as the peer": partial(method, binary[:rows]),
            },
            rounds=2,
        )
        work = name + ", {:,} rows of 4 binary columns"
        yield _row(work.format(n), seconds["binary"], "Distinct rows", seconds["distinct"])
        peer_seconds, _ = timed(partial(peer, binary[:rows]))
        yield _row(work.format(rows), seconds["as the peer"], "scikit-learn", peer_seconds)


def table():
    yield from copies()
