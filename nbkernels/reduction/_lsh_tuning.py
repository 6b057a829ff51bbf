"""The cheapest shape of hash tables that should reach a recall, from a sample of the distances.

If one hash agrees on a pair with the chance p, then L tables of h hashes find that pair with the
chance 1 - (1 - p^h)^L.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy.special

from nbkernels._inputs.arrays import Doubles
from nbkernels._inputs.rows import Rows
from nbkernels.kernels.cosine import Cosine
from nbkernels.kernels.distances import PlainDistance
from nbkernels.operators.gram import gram

_QUERIES, _QUANTILES, _ENTRIES = 256, 512, 1 << 22
_MOST_TABLES, _MOST_HASHES = 128, 32
_LOOKUP, _CANDIDATE, _HASH = 300.0, 60.0, 30.0  # Costs, beside 1 for each coordinate read.


class Shape(NamedTuple):
    """`recall` is the estimate."""

    n_tables: int
    n_hashes: int
    width: float
    recall: float


def _sampled_distances(X: Rows, power: int, k: int, seed: int) -> tuple[Doubles, Doubles, Doubles]:
    """From some rows to their k nearest; to others; and how many rows each of those stands for."""
    chosen = np.random.default_rng(seed).permutation(X.count)[:_QUERIES]
    ranks = np.unique(np.geomspace(1, X.count - 1, 48).round().astype(int))
    near, levels, step = [], [], _ENTRIES // X.count + 1
    for top in range(0, len(chosen), 4 * step):
        values = gram(
            PlainDistance(power) if power else Cosine(), X.take(chosen[top : top + 4 * step]), X
        )
        values = np.sort(values if power else -values, axis=1)
        near.append(values[:, 1 : k + 1].ravel().astype(np.float64))
        levels.append(values[:, ranks].astype(np.float64))
    near_all, far = np.sort(np.concatenate(near)), np.concatenate(levels)[:32].ravel()
    near_all = near_all[:: len(near_all) // _QUANTILES + 1]
    counts = (
        np.resize(np.gradient(ranks) if len(ranks) > 1 else ranks, len(far)) * len(ranks) / len(far)
    )
    if power:
        return near_all ** (1 / power), far ** (1 / power), counts
    return np.arccos(np.clip(-near_all, -1, 1)), np.arccos(np.clip(-far, -1, 1)), counts


def _agreement(distances: Doubles, power: int, width: float) -> Doubles:
    """The chance that one hash agrees. For hyperplanes, the distances are angles."""
    if power == 0:
        return 1 - distances / math.pi
    s = np.clip(width / np.maximum(distances, 1e-12 * width), 1e-6, 1e12)
    if power == 1:
        return (2 * np.arctan(s) - np.log1p(s**2) / s) / math.pi
    return scipy.special.erf(s / math.sqrt(2)) + math.sqrt(2 / math.pi) * np.expm1(-(s**2) / 2) / s


def tuned_shape(X: Rows, power: int, k: int, recall: float, seed: int) -> Shape:
    """The shape for finding this share of the k nearest, of queries that are like the rows."""
    if X.count == 1:
        return Shape(1, 0, 1.0, 1.0)
    near, far, counts = _sampled_distances(X, power, k, seed)
    entries, tables = X.entries_per_row(), np.arange(1, _MOST_TABLES + 1)
    typical = next((float(np.median(d[d > 0])) for d in (near, far) if d.any()), 1.0)
    best, least = Shape(1, 0, 1.0, 1.0), X.count * (entries + _CANDIDATE)  # With no hash, all rows.
    for width in typical * np.geomspace(1, 32, 11) if power else [1.0]:
        p, q = _agreement(near, power, width), _agreement(far, power, width)
        for h in range(1, _MOST_HASHES + 1):
            found = 1 - np.cumprod(np.tile(1 - p**h, (_MOST_TABLES, 1)), axis=0).mean(axis=1)
            if found[-1] < recall:
                break
            count = int(tables[found >= recall][0])
            candidates = float(counts @ (1 - (1 - q**h) ** count))
            cost = count * (_LOOKUP + h * (entries + _HASH) / 4) + candidates * (
                entries + _CANDIDATE
            )
            if cost < least:
                best, least = Shape(count, h, float(width), float(found[count - 1])), cost
    return best
