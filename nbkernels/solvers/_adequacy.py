"""Whether a kernel's scale, or an approximation of it, lets `fit` learn. Python only.

Both checks look at a few rows, the *probes*, and at their nearest neighbours.
"""

from typing import Any

import numpy as np

from nbkernels._compile.faults import InputError
from nbkernels._inputs.arrays import Doubles, Integers
from nbkernels._inputs.rows import Rows, as_rows
from nbkernels.features.nystrom import fit_nystrom
from nbkernels.kernels.bandwidth import median_distance
from nbkernels.kernels.base import Kernel
from nbkernels.operators.distance import kernel_distances
from nbkernels.operators.gram import gram, gram_diagonal
from nbkernels.operators.metric import distinct_rows, ranking_metric, to_distances
from nbkernels.operators.nearest import nearest_to
from nbkernels.operators.search import searchable
from nbkernels.solvers._task import Task

_PROBES = 128
_SAMPLE = 256
_FEWEST_ROWS = 10
_UNRELATED = 0.999  # Of the typical squared distance. A neighbour this far is as good as any row.
_NEARLY_ALL = 0.75  # Real tables have a tenth or more of near copies, which any kernel relates.
_LEAST_TRACE = 0.25  # Of lam. Below this trace of the centred kernel, under a fifth of y is fitted.
_FLAT = 1e-3  # A typical squared distance, over k(x, x), at which the kernel is all but constant.
_NEIGHBOURS = 16
_TOO_MUCH_LEFT = 0.5  # Of the squared residuals: what the exact kernel would still have explained.
_GOOD_ENOUGH = 1e-4  # Squared residuals, over the variance of y, that need no second look.


def _random_rows(weights: Doubles, count: int) -> Integers:
    counted = np.flatnonzero(weights)
    return np.random.default_rng(0).choice(counted, min(count, len(counted)), replace=False)


def _nearest(kernel: Kernel, X: Rows, probes: Integers, k: int, parallel: bool) -> Any:
    """The k nearest rows to each probe, which is among them."""
    index = searchable(ranking_metric(kernel, X, np.float64), X, "X", parallel)
    return nearest_to(index, X.take(probes), k, parallel)


def _to_nearest_other(rising: Doubles) -> Doubles:
    """From each probe's rising distances, the first past itself and past a single copy of it.

    Rows with several copies, as categories have, do inform each other.
    """
    return np.where(rising[:, 1] > 0, rising[:, 1], rising[:, 2])


def _wrong_scale(sample: Any, finding: str) -> InputError:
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
    chosen = _random_rows(weights, _SAMPLE)
    rows = X.take(chosen)
    if rows.count < _FEWEST_ROWS or distinct_rows(rows) == 1:
        return
    sample = rows.matrix().astype(np.float64)
    probes = chosen[:_PROBES]
    squares = kernel_distances(kernel, sample[: len(probes)], sample, parallel=parallel) ** 2
    typical = np.median(squares[squares > 0]) if squares.any() else 0.0
    is_flat = typical <= _FLAT * np.median(gram_diagonal(kernel, sample))
    if (is_flat or not lam_is_given) and weights.sum() * typical / 2 < _LEAST_TRACE * lam:
        raise _wrong_scale(sample, "all rows alike")

    far = _UNRELATED * np.median(squares, axis=1)
    is_unrelated = (_to_nearest_other(np.sort(squares, axis=1)) >= far) & (far > 0)
    # The sample may lack the probes' neighbours.
    if is_unrelated.mean() >= _NEARLY_ALL and X.count > rows.count:
        distances = to_distances(kernel, _nearest(kernel, X, probes, 3, parallel).gaps)
        is_unrelated &= _to_nearest_other(distances**2) >= far
    if is_unrelated.mean() >= _NEARLY_ALL:
        raise _wrong_scale(sample, "nearly every row unrelated to every other")


def _share_explained(blocks: Doubles, residuals: Doubles, noise: Doubles) -> float:
    """Of the probes' squared residuals, by kernel ridge on their neighbours' residuals.

    Each argument has an entry for each probe. Within that, the probe comes first.
    """
    among = blocks[:, 1:, 1:] + noise[:, 1:, None] * np.eye(_NEIGHBOURS)
    predicted = (blocks[:, :1, 1:] @ np.linalg.pinv(among, hermitian=True) @ residuals[:, 1:])[:, 0]
    left = np.square(residuals[:, 0] - predicted).sum()
    return float(1 - left / np.square(residuals[:, 0]).sum())


def loses_too_much(model: Any, kernel: Kernel, X: Rows, task: Task, parallel: bool) -> bool:
    """Whether a model on Nystrom centres has left most of what the exact kernel would explain.

    What the centres miss of the kernel is local. So if that part predicts a probe's residual from
    its neighbours' residuals, the exact model would have fitted it.
    """
    counted = np.flatnonzero(task.weights)
    if len(counted) <= _NEIGHBOURS:
        return False
    rows = X if len(counted) == X.count else X.take(counted)
    probes = _random_rows(task.weights[counted], _PROBES)
    near = _nearest(kernel, rows, probes, _NEIGHBOURS + 1, parallel).indices
    groups = counted[near]
    points = X.take(groups.ravel()).matrix().astype(np.float64)

    y = task.targets(every_class=True).reshape(X.count, -1)
    scores = model._predictor.evaluate(as_rows(points, "X"), parallel).T
    if task.classes is not None:
        scores = np.clip(scores, -1.0, 1.0)  # A margin beyond 1 is no error.
    residuals = (y[groups.ravel()] - scores).reshape(*groups.shape, -1)
    if np.square(residuals[:, 0]).mean() <= _GOOD_ENOUGH * y[counted].var(axis=0).mean():
        return False
    noise = model.lam / task.weights[groups]
    starts = range(0, groups.size, groups.shape[1])
    blocks = np.array([gram(kernel, points[top : top + groups.shape[1]]) for top in starts])
    if _share_explained(blocks, residuals, noise) < _TOO_MUCH_LEFT:  # The cheap half of the test.
        return False

    features = getattr(model, "features", None) or fit_nystrom(X, kernel, centers=model.centers)
    Z = features.transform(points, parallel=parallel).reshape(*groups.shape, -1)
    return _share_explained(blocks - Z @ Z.mT, residuals, noise) >= _TOO_MUCH_LEFT
