"""Whether a kernel's scale, or an approximation of it, lets `fit` learn. Python only.

Both checks look at a few random rows, the *probes*, and at their nearest neighbours. Distances are
those in the kernel's feature space: |x - z|^2 = k(x, x) - 2 k(x, z) + k(z, z).
"""

from typing import Any

import numpy as np

from nbkernels._compile import InputError
from nbkernels._inputs import Doubles, Integers, Rows, as_rows
from nbkernels.features.nystrom import fit_nystrom
from nbkernels.kernels.bandwidth import median_distance
from nbkernels.kernels.base import Kernel
from nbkernels.neighbors.nearest import nearest_to
from nbkernels.neighbors.search import searchable
from nbkernels.pairwise.copies import distinct_rows
from nbkernels.pairwise.distance import kernel_distances
from nbkernels.pairwise.gram import gram, gram_diagonal
from nbkernels.pairwise.metric import ranking_metric, to_distances
from nbkernels.prediction.link import without_link
from nbkernels.solvers._task import Task

_PROBES = 128  # Enough to tell most rows from few. Each costs a search of all the rows.

# For the check of the scale.
_SAMPLE_ROWS = 256  # The probes are first compared with only so many rows, which is far cheaper.
_FEWEST_ROWS = 10  # Fewer say too little about the scale to refuse it.
_UNRELATED = 0.999  # Of the median squared distance. A neighbour this far is as good as any row.
_NEARLY_ALL = 0.75  # Real tables have a tenth or more of near copies, which any kernel relates.
_LEAST_TRACE = 0.25  # Of lam. Below this trace of the centred kernel, under a fifth of y is fitted.
_FLAT = 1e-3  # A typical squared distance, over k(x, x), at which the kernel is all but constant.

# For the check of an approximation.
_NEIGHBORS = 16  # For each probe's local fit. More would explain more, at a cubic cost.
_TOO_MUCH_LEFT = 0.5  # Of the squared residuals: what the exact kernel would still have explained.
_GOOD_ENOUGH = 1e-4  # Squared residuals, over the variance of y, that need no second look.


def random_rows(weights: Doubles, count: int) -> Integers:
    """Draw so many of the rows that have a weight, or all of them, in a repeatable order."""
    weighted = np.flatnonzero(weights)
    return np.random.default_rng(0).choice(weighted, min(count, len(weighted)), replace=False)


def nearest_rows(kernel: Kernel, X: Rows, probes: Integers, k: int, parallel: bool) -> Any:
    """Find the k nearest rows to each probe. The probe itself is among them."""
    index = searchable(ranking_metric(kernel, X, np.float64), X, "X", parallel)
    return nearest_to(index, X.take(probes), k, parallel)


# The kernel's scale


def _to_nearest_other(sorted_distances: Doubles) -> Doubles:
    """Return each probe's distance to its nearest row, other than itself and a single copy of it.

    A row with several copies, as a category has, is informed by them, and so gets a distance of 0.
    """
    second = sorted_distances[:, 1]
    third = sorted_distances[:, 2]
    return np.where(second > 0, second, third)


def _scale_error(sample: Any, finding: str) -> InputError:
    return InputError(
        f"kernel finds {finding}, so it would learn nothing. Its scale does not suit X, whose rows "
        f"lie about {median_distance(sample):.3g} apart. Leave kernel out; or standardise the "
        "columns, as LengthScaled(kernel, X.std(axis=0)) does, and choose a length scale near the "
        "distance between neighbours."
    )


def refuse_useless_scale(
    kernel: Kernel, X: Rows, weights: Doubles, lam: float, lam_is_given: bool, parallel: bool
) -> None:
    """Refuse a kernel so narrow that no row informs another, or so wide that all are alike.

    A lam that the user gave may be meant to outweigh the kernel, so that alone is no fault.
    """
    chosen = random_rows(weights, _SAMPLE_ROWS)
    rows = X.take(chosen)
    if rows.count < _FEWEST_ROWS or distinct_rows(rows) == 1:
        return
    sample = rows.matrix().astype(np.float64)
    probes = chosen[:_PROBES]
    squares = kernel_distances(kernel, sample[: len(probes)], sample, parallel=parallel) ** 2

    # Too wide. The centred kernel's mean diagonal entry is half of the mean squared distance.
    typical = np.median(squares[squares > 0]) if squares.any() else 0.0
    centred_trace = weights.sum() * typical / 2
    is_flat = typical <= _FLAT * np.median(gram_diagonal(kernel, sample))
    if centred_trace < _LEAST_TRACE * lam and (is_flat or not lam_is_given):
        raise _scale_error(sample, "all rows alike")

    # Too narrow.
    far = _UNRELATED * np.median(squares, axis=1)
    is_unrelated = (_to_nearest_other(np.sort(squares, axis=1)) >= far) & (far > 0)
    if is_unrelated.mean() >= _NEARLY_ALL and X.count > rows.count:
        # The sample may merely lack the probes' neighbours, so search all of X.
        nearest = nearest_rows(kernel, X, probes, k=3, parallel=parallel)
        distances = to_distances(kernel, nearest.gaps)
        is_unrelated &= _to_nearest_other(distances**2) >= far
    if is_unrelated.mean() >= _NEARLY_ALL:
        raise _scale_error(sample, "nearly every row unrelated to every other")


# The Nystrom approximation


def _share_explained(blocks: Doubles, residuals: Doubles, noise: Doubles) -> float:
    """The share of the probes' squared residuals that kernel ridge on their neighbours' explains.

    Each argument has an entry for each probe's group, in which the probe comes first: the group's
    Gram matrix, its residuals with a column for each target, and its lam over its weights.
    """
    among_neighbors = blocks[:, 1:, 1:] + noise[:, 1:, None] * np.eye(_NEIGHBORS)
    to_neighbors = blocks[:, :1, 1:]
    predicted = to_neighbors @ np.linalg.pinv(among_neighbors, hermitian=True) @ residuals[:, 1:]
    own = residuals[:, 0]
    unexplained = np.square(own - predicted[:, 0]).sum()
    return float(1 - unexplained / np.square(own).sum())


def _neighborhoods(kernel: Kernel, X: Rows, weights: Doubles, parallel: bool) -> Integers:
    """Return a row of indices for each probe: itself, and its nearest rows that have a weight."""
    weighted = np.flatnonzero(weights)
    rows = X if len(weighted) == X.count else X.take(weighted)
    probes = random_rows(weights[weighted], _PROBES)
    return weighted[nearest_rows(kernel, rows, probes, _NEIGHBORS + 1, parallel).indices]


def loses_too_much(model: Any, kernel: Kernel, X: Rows, task: Task, parallel: bool) -> bool:
    """Whether a model on Nystrom centres has left most of what the exact kernel would explain.

    What the centres miss of the kernel is local. So if that part predicts a probe's residual from
    its neighbours' residuals, the exact model would have fitted it.
    """
    weighted = np.flatnonzero(task.weights)
    if len(weighted) <= _NEIGHBORS:
        return False
    groups = _neighborhoods(kernel, X, task.weights, parallel)
    n_groups, group_size = groups.shape
    points = X.take(groups.ravel()).matrix().astype(np.float64)

    y = task.targets(every_class=True).reshape(X.count, -1)
    scores = without_link(model._predictor).evaluate(as_rows(points, "X"), parallel).T
    if task.classes is not None:
        scores = np.clip(scores, -1.0, 1.0)  # A margin beyond 1 is no error.
    residuals = (y[groups.ravel()] - scores).reshape(n_groups, group_size, -1)
    if np.square(residuals[:, 0]).mean() <= _GOOD_ENOUGH * y[weighted].var(axis=0).mean():
        return False

    # First with the whole kernel, which needs no features. If that explains little, all is well.
    noise = model.lam / task.weights[groups]
    blocks = np.empty((n_groups, group_size, group_size))
    for g in range(n_groups):
        blocks[g] = gram(kernel, points[g * group_size : (g + 1) * group_size], parallel=parallel)
    if _share_explained(blocks, residuals, noise) < _TOO_MUCH_LEFT:
        return False

    # Then with the part that the features Z miss, which is K - Z Z'.
    features = getattr(model, "features", None)
    if features is None:  # `fit_nystrom_ridge` keeps only the centres.
        features = fit_nystrom(X, kernel, centers=model.centers, parallel=parallel)
    Z = features.transform(points, parallel=parallel).reshape(n_groups, group_size, -1)
    return _share_explained(blocks - Z @ Z.mT, residuals, noise) >= _TOO_MUCH_LEFT
