"""The lam for a kernel that is given, by cross-validation on a sample of the rows. Python only.

The best lam is about the noise over the kernel's amplitude, so it hardly depends on the number of
rows. But a narrow kernel finds no neighbours in a thin sample. So half of the sample is scattered,
and half lies close together, at the density of all the rows.
"""

import math
from typing import Any

import numpy as np

from nbkernels._compile import CALLER_WARNS, setting
from nbkernels._inputs import Doubles, Integers, Rows, as_rows
from nbkernels.kernels.base import Kernel, Precomputed
from nbkernels.losses.base import takes_counts
from nbkernels.losses.logistic import Logistic
from nbkernels.losses.squared import Squared
from nbkernels.pairwise.gram import gram
from nbkernels.prediction.link import without_link
from nbkernels.solvers._task import MULTINOMIAL, Task
from nbkernels.tuning._adequacy import nearest_rows, random_rows
from nbkernels.tuning.leave_one_out import leave_one_out
from nbkernels.tuning.sdca_path import sdca_path

_SAMPLE_ROWS = 800
_CLUSTERS = 2
_FEWEST_ROWS = 12  # With fewer, the usual lam is as good a guess as any.
_FOLDS = 4
# Candidates, over the kernel's variance. Smaller ones would slow the solvers, and seldom gain.
_RIDGE_LAMS = np.logspace(1.5, -6, 16)
_OTHER_LAMS = np.logspace(1, -2, 7)
_AS_GOOD = 1.01  # The largest lam whose error is within this factor of the least is taken.


def _sample(kernel: Kernel, X: Rows, weights: Doubles, parallel: bool) -> Integers:
    scattered = random_rows(weights, _SAMPLE_ROWS)
    if np.count_nonzero(weights) <= _SAMPLE_ROWS:
        return scattered
    half = _SAMPLE_ROWS // 2
    near = nearest_rows(kernel, X, scattered[:_CLUSTERS], half // _CLUSTERS, parallel).indices
    chosen = np.union1d(scattered[:half], near[weights[near] > 0])
    return np.random.default_rng(0).permutation(chosen)


def _variance_between_rows(K: Doubles) -> float:
    """Half the median squared distance in the feature space: k(x, x), for a narrow kernel."""
    halves = (K.diagonal() + K.diagonal()[:, np.newaxis]) / 2 - K
    return float(np.median(halves[halves > 0])) if (halves > 0).any() else 1.0


def _losses(model: Any, K: Doubles, y: Any, task: Task) -> Doubles:
    """Return the loss of each row, whose kernel values against the fitted rows are in K."""
    if task.classes is None:
        scores = without_link(model._predictor).evaluate(as_rows(K, "K"), False)
        values = np.vectorize(task.loss.value)(y, scores.T.reshape(y.shape))
        return np.asarray(values.reshape(len(y), -1).sum(axis=1))
    if type(task.loss) is Logistic:
        return -np.log((model.predict_proba(K) * (y[:, None] == model.classes)).sum(axis=1) + 1e-9)
    return np.asarray(model.predict(K) != y, np.float64)


def _fold_errors(K: Doubles, y: Any, weights: Doubles, task: Task, lams: Doubles) -> Doubles:
    errors = np.zeros(len(lams))
    loss = MULTINOMIAL if task.is_multinomial else task.loss
    for fold in range(_FOLDS):
        is_held = np.arange(len(y)) % _FOLDS == fold
        rest = np.flatnonzero(~is_held)
        if task.classes is not None and np.ptp(y[rest]) == 0:
            continue
        options = {"loss": loss, "sample_weight": weights[rest], "tol": 1e-2, "progress": False}
        with setting(CALLER_WARNS, True):
            models = sdca_path(K[np.ix_(rest, rest)], y[rest], Precomputed(), lams, **options)
        against = K[np.ix_(is_held, rest)]
        errors += [weights[is_held] @ _losses(model, against, y[is_held], task) for model in models]
    return errors


def chosen_lam(kernel: Kernel, X: Rows, task: Task, parallel: bool) -> float:
    """Return the lam with which this kernel and the task's loss predict best."""
    rows = _sample(kernel, X, task.weights, parallel)
    K = gram(kernel, X.take(rows).matrix().astype(np.float64), parallel=parallel)
    y = task.y[rows]
    weights = task.weights[rows]
    is_ridge = type(task.loss) is Squared
    scale = _variance_between_rows(K) * weights.mean()
    if takes_counts(task.loss):
        scale *= np.mean(y) or 1.0  # That is the loss's typical curvature.
    elif task.classes is None and math.isinf(task.loss.smoothness):
        scale /= np.std(y) or 1.0  # Such a loss grows as |y|, and the penalty as y squared.
    if len(rows) < _FEWEST_ROWS:
        return scale * (0.1 if is_ridge else 1.0)
    if is_ridge:
        lams = scale * _RIDGE_LAMS
        path = leave_one_out(K, y, Precomputed(), lams, sample_weight=weights, parallel=parallel)
        of_targets = np.nan_to_num(path.errors.reshape(len(lams), -1), nan=np.inf)
        errors = np.exp(np.log(of_targets + 1e-300).mean(axis=1))
    else:
        lams = scale * _OTHER_LAMS
        errors = _fold_errors(K, y, weights, task, lams)
    return float(lams[np.argmax(errors <= _AS_GOOD * errors.min())])
