"""A model on fewer centres, by orthogonal least squares (Chen, Cowan and Grant, 1991).

The new centres are some of the old. Their coefficients are fitted to the old model's scores on some
rows, by least squares. The intercept stays, and so does the score of a point far from all centres.

Rows: the old centres. Support vectors all lie near a margin, so they say little of the scores
elsewhere, and random points between them are added.
Candidates: the pivots of a randomly pivoted Cholesky factor, which cover the rare rows too.
Step: add the candidate whose column of K, less its part along those chosen, best fits what is left.
Error: measured on rows that neither the choice nor the fit saw. A last fit then takes those too.

Cost: n p^2 operations and 8 n p bytes, for p candidates and n rows. Python only.
"""

import dataclasses
import itertools
import math
from typing import Any

import numpy as np
import scipy.sparse
from scipy.linalg import lstsq

from nbkernels._compile import InputError, blas_threads
from nbkernels._inputs import (
    Doubles,
    Integers,
    as_rows,
    check_integer,
    fetch,
    joined,
    require_memory,
)
from nbkernels._iteration import CONVERGED, Report, new_report
from nbkernels.gp.model import GaussianProcess
from nbkernels.kernels.base import Kernel
from nbkernels.linalg.rpcholesky import pivoted_cholesky
from nbkernels.models.kernel import KernelClassifier, KernelRegressor, PairwiseClassifier
from nbkernels.models.ridge import RidgeModel
from nbkernels.pairwise.gram import gram
from nbkernels.pairwise.operator import gram_operator
from nbkernels.prediction.link import without_link
from nbkernels.structured._sums import terms_without_features
from nbkernels.tuning.planned_fit import PlannedClassifier, PlannedRegressor

_CANDIDATES_PER_CENTER = 3
_MOST_SPARE_CANDIDATES = 2000
_ROWS_PER_CENTER = 10  # Least squares wants this many.
_MOST_ROWS = 20_000  # It takes no more than this, unless it wants more.
_HELD_OUT_SHARE = 0.1
_DEPENDENT = 1e-13  # A column with less than this share of its square left adds only rounding.
_CUTOFF = 1e-11  # Singular values below this share of the largest are dropped.


def _forward_selection(columns: Doubles, targets: Doubles, count: int) -> Integers:
    """Choose up to `count` columns greedily, to fit the targets.

    This is a Cholesky factorisation of the columns' inner products, pivoted by the gain in fit.
    """
    products = columns.T @ columns
    matches = columns.T @ targets
    left = products.diagonal().copy()
    least = _DEPENDENT * left
    factor = np.empty((count, len(left)))
    chosen: list[int] = []
    while len(chosen) < count and (left > least).any():
        gains = np.sum(matches**2, axis=1) / np.where(left > least, left, np.inf)
        best = int(np.argmax(np.where(left > least, gains, -1.0)))
        earlier = factor[: len(chosen)]
        row = (products[best] - earlier[:, best] @ earlier) / math.sqrt(left[best])
        matches -= np.outer(row, matches[best] / math.sqrt(left[best]))
        left -= row**2
        left[best] = 0.0
        factor[len(chosen)] = row
        chosen.append(best)
    return np.array(chosen or [0])


def _least_squares(columns: Doubles, targets: Doubles) -> Doubles:
    return np.asarray(lstsq(columns, targets, _CUTOFF, lapack_driver="gelsy")[0])


def _points_between(centers: Any, count: int, generator: np.random.Generator) -> Any:
    """Return points at random on the lines between random pairs of centres."""
    ends = generator.integers(centers.shape[0], size=(count, 2))
    shares = generator.dirichlet([1, 1], count)
    starts = np.arange(0, 2 * count + 1, 2)
    shape = count, centers.shape[0]
    return scipy.sparse.csr_array((shares.ravel(), ends.ravel(), starts), shape) @ centers


@dataclasses.dataclass(frozen=True)
class _Compressor:
    """An expansion's centres, and the rows on which it must be matched. Some are `held` out."""

    kernel: Kernel
    centers: Any
    rows: Any
    held: Any
    seed: int
    parallel: bool

    def columns(self, chosen: Integers) -> Doubles:
        n_bytes = 16.0 * self.rows.shape[0] * len(chosen)
        require_memory(n_bytes, "The compression", "Ask for fewer centres.")
        return gram(self.kernel, self.rows, self.centers[chosen], parallel=self.parallel)

    def choose(self, allowed: Integers, targets: Doubles, count: int) -> Integers:
        """Return up to `count` of the allowed centres."""
        n_candidates = min(_CANDIDATES_PER_CENTER * count, count + _MOST_SPARE_CANDIDATES)
        candidates = allowed
        if len(allowed) > n_candidates:
            K = gram_operator(self.kernel, self.centers[allowed])
            low_rank = pivoted_cholesky(K, n_candidates, seed=self.seed, parallel=self.parallel)
            candidates = allowed[low_rank.pivots] if len(low_rank.pivots) else allowed[:1]
        columns = self.columns(candidates)[~self.held]
        return np.sort(candidates[_forward_selection(columns, targets[~self.held], count)])

    def fit(self, columns: Doubles, targets: Doubles, used: Any) -> tuple[Doubles, Doubles]:
        """Fit the `used` rows. Returns coef, and the errors of a fit without those held out."""
        trained = used & ~self.held
        tested = used & self.held
        errors = (
            columns[tested] @ _least_squares(columns[trained], targets[trained]) - targets[tested]
        )
        return _least_squares(columns[used], targets[used]), errors.ravel()


def _report(errors: Doubles, count: int) -> Report:
    error = math.sqrt(np.mean(errors**2)) if len(errors) else math.nan
    return new_report(CONVERGED, count, error, "compression")


def _one_expansion(model: Any, work: _Compressor, allowed: Integers, count: int) -> Any:
    """Compress a model whose scores are all sums over the same centres."""
    rows = as_rows(work.rows, "X")
    targets = without_link(model._predictor).evaluate(rows, work.parallel).T
    for trend in getattr(model, "trends", ()):  # These stay as they are.
        targets = targets - trend._predictor.evaluate(rows, work.parallel).T
    is_shared = np.ndim(model.intercept) < 2  # Local experts have one each.
    intercept = np.atleast_1d(model.intercept) if is_shared else targets.mean(axis=0)
    targets = targets - intercept
    chosen = work.choose(allowed, targets, count)
    everywhere = np.ones(len(targets), bool)
    coef, errors = work.fit(work.columns(chosen), targets, everywhere)
    is_vector = model.coef.ndim == 1
    fields = {
        "centers": model.centers[chosen],
        "coef": np.ascontiguousarray(coef[:, 0] if is_vector else coef),
        "intercept": intercept.item() if is_vector else intercept,
        "report": _report(errors, len(chosen)),
    }
    if isinstance(model, KernelClassifier | KernelRegressor):
        return dataclasses.replace(model, **fields, support=model.support[chosen], gap=math.nan)
    return RidgeModel(
        **fields,
        kernel=model.kernel,
        lam=getattr(model, "lam", math.nan),
        trends=getattr(model, "trends", ()),
        column_names=model.column_names,
        float32_targets=model.float32_targets,
    )


def _by_pairs(model: PairwiseClassifier, work: _Compressor, allowed: Integers, count: int) -> Any:
    """Each pair's score is a sum over its two classes' centres, so each class keeps some."""
    labels = model.support_classes
    present, sizes = np.unique(labels, return_counts=True)
    if count < len(present):
        raise InputError(f"n_centers must be at least the number of classes, {len(present)}")
    shares = 1 + sizes * (count - len(present)) // sizes.sum()
    pairs = np.array(list(itertools.combinations(range(len(model.classes)), 2)))
    targets = model.pair_scores(work.rows, parallel=work.parallel) - model.intercept
    of_classes = []
    for label, share in zip(present, shares, strict=True):
        own = allowed[labels[allowed] == label]
        own = own if len(own) else np.flatnonzero(labels == label)
        of_classes.append(work.choose(own, targets[:, (pairs == label).any(axis=1)], share))
    chosen = np.sort(np.concatenate(of_classes))

    columns = work.columns(chosen)
    winners = np.searchsorted(model.classes, model.predict(work.rows, parallel=work.parallel))
    coef = np.zeros((len(chosen), len(model.classes) - 1))
    errors = []
    for pair, (a, b) in enumerate(pairs):
        own = np.flatnonzero(np.isin(labels[chosen], (a, b)))
        used = np.isin(winners, (a, b))  # Elsewhere, this pair decides nothing,
        if used.sum() < 2 * len(own):  # but too few rows would be overfitted.
            used[:] = True
        if a in present and b in present:
            found, own_errors = work.fit(columns[:, own], targets[:, pair], used)
            coef[own, np.where(labels[chosen[own]] == a, b - 1, a)] = found
            errors.append(own_errors)
    return dataclasses.replace(
        model,
        centers=model.centers[chosen],
        support=model.support[chosen],
        support_classes=labels[chosen],
        coef=coef,
        gap=math.nan,
        report=_report(np.concatenate(errors), len(chosen)),
    )


def compress(
    model: Any, n_centers: int, *, X: Any = None, seed: int = 0, parallel: bool = True
) -> Any:
    """Make a model that predicts nearly as this one does, from fewer centres, and so faster.

    Args:
        model: A kernel model from `fit`, `fit_ridge`, `fit_sdca`, `fit_gp` or the like.
        n_centers: The most centres to keep.
        X: Rows like those on which it will be used. By default, the model's own centres.
        seed: For the choice of candidates, and of the rows that are held out.
        parallel: Whether to use several threads.

    Returns:
        A model of the same class; but a Gaussian process gives a `RidgeModel` of its mean, and a
        `RidgeModel` loses its variance. Its `report.residual` is the root mean square change in the
        scores, on rows held out of the compression. A model that is small enough keeps its centres.
    """
    count = check_integer(n_centers, "n_centers", 1)
    if hasattr(model, "get_params"):
        raise TypeError("model is a scikit-learn estimator: pass its model_")
    if isinstance(model, PlannedRegressor | PlannedClassifier):
        if X is not None:
            X = getattr(model, "as_features", lambda X: X)(X)
        inner = compress(model.model, count, X=X, seed=seed, parallel=parallel)
        return model._with_model(inner)
    kernel = getattr(model, "kernel", None)
    has_centers = getattr(model, "centers", None) is not None and hasattr(model, "_predictor")
    if not (has_centers and isinstance(kernel, Kernel) and hasattr(model, "report")):
        name = type(model).__name__
        raise TypeError(f"model must be a sum of a kernel over centres, and this {name} is not")
    n = model.centers.shape[0]
    if n <= count and not isinstance(model, GaussianProcess):
        return dataclasses.replace(model, report=_report(np.zeros(1), n))
    if getattr(model, "trends", ()):
        kernel = terms_without_features(kernel, model.centers.shape[1]) or kernel

    generator = np.random.default_rng(check_integer(seed, "seed", 0))
    most_rows = max(_MOST_ROWS, _ROWS_PER_CENTER * count)
    centers = model.centers.astype(np.float64)
    allowed = generator.permutation(n)[:most_rows]
    rows = centers[allowed]
    takes_codes = any(node.op == "member" for node in kernel._formula.graph.value.walk())
    if X is not None:
        rows = as_rows(model._in_own_columns(fetch(X), "X"), "X").matrix().astype(np.float64)
    elif n < getattr(model, "n_rows", n) and not takes_codes:
        n_between = max(_ROWS_PER_CENTER * count - n, len(allowed) // 4)
        rows = joined([rows, _points_between(centers, n_between, generator)])
    order = generator.permutation(rows.shape[0])[:most_rows]
    rows = rows[order]
    held = np.arange(len(order)) < _HELD_OUT_SHARE * (len(order) - 1)
    if X is None:
        allowed = allowed[~np.isin(np.arange(len(allowed)), order[held])]
        allowed = allowed if len(allowed) else np.arange(n)
    elif len(order) < _ROWS_PER_CENTER * count:
        rows = joined([rows, centers[allowed]])
        held = np.append(held, np.zeros(len(allowed), bool))
    work = _Compressor(kernel, centers, rows, held, seed, parallel)
    way = _by_pairs if isinstance(model, PairwiseClassifier) else _one_expansion
    with blas_threads(parallel):
        return way(model, work, allowed, count)
