"""Probabilities from the scores of pairwise SVMs.

Each pair gets Platt's sigmoid 1 / (1 + exp(A score + B)), fitted to held-out scores. The pairs are
then coupled by the second method of Wu, Lin and Weng (2004), solved directly.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from nbkernels._inputs.arrays import Doubles, Integers

_FOLDS = 5
_EDGE = 1e-7  # No pair is certain, so the coupling has one solution.
_CERTAIN = 40.0  # Log-odds at which a sigmoid rounds to 1.
_CHUNK_ENTRIES = 1 << 21


def folds(labels: Integers, weights: Doubles, generator: Any) -> Iterator[tuple[Any, Any]]:
    """Masks of the rows to score and of those to fit on. A class's only row is always fitted on."""
    order = generator.permutation(np.flatnonzero(weights))
    numbers = np.full(len(labels), -1)
    numbers[order[np.argsort(labels[order], kind="stable")]] = np.arange(len(order)) % _FOLDS
    alone = np.bincount(labels[order], minlength=labels.max() + 1)[labels] == 1
    for number in range(min(_FOLDS, len(order))):
        yield numbers == number, (numbers != number) | alone


def _fit_sigmoid(scores: Doubles, first: Any) -> tuple[float, float]:
    firsts, seconds = first.sum(), (~first).sum()
    if firsts == 0 or seconds == 0:  # A class with no weight loses, whatever the score.
        return 0.0, _CERTAIN * float(np.sign(seconds - firsts))
    targets = np.where(first, (firsts + 1) / (firsts + 2), 1 / (seconds + 2))
    unit = np.abs(scores).mean() or 1.0
    design = np.column_stack([scores / unit, np.ones(len(scores))])

    def loss(parameters: Doubles) -> tuple[float, Doubles]:
        z = design @ parameters
        return (np.logaddexp(0, z) - (1 - targets) * z).sum(), (targets - expit(-z)) @ design

    start = np.array([0.0, math.log((seconds + 1) / (firsts + 1))])
    slope, offset = minimize(loss, start, jac=True, method="L-BFGS-B", tol=1e-12).x
    return slope / unit, offset


def fit_sigmoids(scores: Doubles, labels: Integers, k: int) -> tuple[Doubles, Doubles]:
    """A and B for each pair of k classes, which is a column of the scores."""
    fitted = []
    for column, (a, b) in enumerate(itertools.combinations(range(k), 2)):
        rows = (labels == a) | (labels == b)
        fitted.append(_fit_sigmoid(scores[rows, column], labels[rows] == a))
    slopes, offsets = np.array(fitted).T
    return slopes, offsets


def _coupled(wins: Doubles, k: int) -> Doubles:
    """The p, summing to 1, that minimises the sum over pairs of (r_ba p_a - r_ab p_b)^2."""
    a, b = np.triu_indices(k, 1)
    r = np.zeros((len(wins), k, k))
    r[:, a, b], r[:, b, a] = wins, 1 - wins
    system = 1 - r * r.transpose(0, 2, 1)  # The added ones keep it regular, and only scale p.
    system[:, range(k), range(k)] = 1 + (r**2).sum(axis=1)
    p = np.maximum(np.linalg.solve(system, np.ones((len(wins), k, 1)))[..., 0], 1e-300)
    return p / p.sum(axis=1, keepdims=True)


def probabilities(scores: Doubles, slopes: Doubles, offsets: Doubles) -> Doubles:
    """A column for each class."""
    wins = np.clip(expit(-(scores * slopes + offsets)), _EDGE, 1 - _EDGE)
    k = math.isqrt(2 * len(slopes)) + 1
    height = _CHUNK_ENTRIES // k**2 + 1
    return np.concatenate(
        [_coupled(wins[top : top + height], k) for top in range(0, len(wins), height)]
    )
