"""Probabilities from the scores of pairwise SVMs.

Each pair gets Platt's sigmoid 1 / (1 + exp(A score + B)), fitted to held-out scores. The pairs are
then coupled by the second method of Wu, Lin and Weng (2004). If r_ab is the probability that class
a beats class b, that finds the p which sums to 1 and minimises

    p' Q p = the sum over pairs of (r_ba p_a - r_ab p_b)^2.

So Q p is a multiple of the vector of ones, and p is found by one linear solve.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from nbkernels._inputs import Doubles, Integers

_FOLDS = 5  # As in LIBSVM. Each costs another fit.
_LEAST_PAIR_PROBABILITY = 1e-7  # No pair is certain, so the coupling has one solution.
_LEAST_PROBABILITY = 1e-300  # Rounding must not leave a probability without a logarithm.
_CERTAIN = 40.0  # Log-odds at which a sigmoid rounds to 1.
_SIGMOID_TOL = 1e-12  # There are only two parameters, so precision costs little.
_CHUNK_ENTRIES = 1 << 21  # Of the coupling's matrices at a time, which bounds their memory.


def stratified_folds(
    labels: Integers, weights: Doubles, generator: Any
) -> Iterator[tuple[Any, Any]]:
    """Yield, for each fold, masks of the rows to score and of those to fit on.

    A row with no weight is never scored. A class's only row is always fitted on.
    """
    shuffled = generator.permutation(np.flatnonzero(weights))
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    fold_of = np.full(len(labels), -1)
    fold_of[by_class] = np.arange(len(by_class)) % _FOLDS
    class_sizes = np.bincount(labels[shuffled], minlength=labels.max() + 1)
    is_alone = class_sizes[labels] == 1
    for fold in range(min(_FOLDS, len(shuffled))):
        yield fold_of == fold, (fold_of != fold) | is_alone


def _fit_sigmoid(scores: Doubles, is_first: Any) -> tuple[float, float]:
    """Return Platt's A and B, for the probability that a row is of the pair's first class."""
    n_first = is_first.sum()
    n_second = (~is_first).sum()
    if n_first == 0 or n_second == 0:  # A class with no weight loses, whatever the score.
        return 0.0, _CERTAIN * float(np.sign(n_second - n_first))
    # Platt's targets fall short of 1 and 0, so that separable scores still give a finite A.
    targets = np.where(is_first, (n_first + 1) / (n_first + 2), 1 / (n_second + 2))
    unit = np.abs(scores).mean()  # In this unit, A is of about the same size as B.
    if unit == 0:
        unit = 1.0
    design = np.column_stack([scores / unit, np.ones(len(scores))])

    def cross_entropy(parameters: Doubles) -> tuple[float, Doubles]:
        z = design @ parameters
        value = (np.logaddexp(0, z) - (1 - targets) * z).sum()
        gradient = (targets - expit(-z)) @ design
        return value, gradient

    start = np.array([0.0, math.log((n_second + 1) / (n_first + 1))])
    slope, offset = minimize(cross_entropy, start, jac=True, method="L-BFGS-B", tol=_SIGMOID_TOL).x
    return slope / unit, offset


def fit_sigmoids(scores: Doubles, labels: Integers, n_classes: int) -> tuple[Doubles, Doubles]:
    """Return A and B for each pair of classes, from `scores` with a column for each pair."""
    sigmoids = []
    for column, (a, b) in enumerate(itertools.combinations(range(n_classes), 2)):
        rows = (labels == a) | (labels == b)
        sigmoids.append(_fit_sigmoid(scores[rows, column], labels[rows] == a))
    slopes, offsets = np.array(sigmoids).T
    return slopes, offsets


def _couple(wins: Doubles, n_classes: int) -> Doubles:
    """Return p for each row of `wins`, which holds r_ab for each pair a < b."""
    a, b = np.triu_indices(n_classes, 1)
    r = np.zeros((len(wins), n_classes, n_classes))
    r[:, a, b] = wins
    r[:, b, a] = 1 - wins
    # Q may be singular. Adding 1 to each of its entries cures that, and only scales the solution.
    system = 1 - r * r.transpose(0, 2, 1)
    diagonal = np.arange(n_classes)
    system[:, diagonal, diagonal] = 1 + (r**2).sum(axis=1)
    p = np.linalg.solve(system, np.ones((len(wins), n_classes, 1)))[..., 0]
    p = np.maximum(p, _LEAST_PROBABILITY)
    return p / p.sum(axis=1, keepdims=True)


def class_probabilities(
    scores: Doubles, slopes: Doubles, offsets: Doubles, n_classes: int
) -> Doubles:
    """Turn scores with a column for each pair into probabilities with a column for each class."""
    wins = expit(-(scores * slopes + offsets))
    wins = np.clip(wins, _LEAST_PAIR_PROBABILITY, 1 - _LEAST_PAIR_PROBABILITY)
    height = _CHUNK_ENTRIES // n_classes**2 + 1
    chunks = [_couple(wins[top : top + height], n_classes) for top in range(0, len(wins), height)]
    return np.concatenate(chunks)
