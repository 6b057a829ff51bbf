"""Kernel PCA (Schoelkopf, Smola and Mueller, 1998): principal components in a kernel's own space.

Symbols: H K H is the Gram matrix of the centred points. For its eigenpair (t, v), the rows have the
component sqrt(t) v, and a new point x has v . (k(X, x) - K 1 / n) / sqrt(t).

Cost: a few products with K, which is never stored. With m Nystrom centres, 2 n m^2 operations.

Stopping: as in `top_eigenpairs`.
"""

import copy
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from nbkernels._compile.fallbacks import on_failure
from nbkernels._compile.faults import IndefiniteError, InputError, warn
from nbkernels._compile.options import jitable, shared
from nbkernels._inputs.arrays import Doubles, Floats
from nbkernels._inputs.fitted import fits_table
from nbkernels._inputs.parameters import whole
from nbkernels._inputs.rows import Rows, as_rows, unchecked_shape
from nbkernels.features._centers import choose_centers
from nbkernels.features._resolution import refuse_swamping
from nbkernels.features.nystrom import Whitened, nystrom_encoder
from nbkernels.kernels.base import Kernel, Precomputed, as_kernel
from nbkernels.linalg import cholesky, stored
from nbkernels.linalg.centering import Centered, center_rows
from nbkernels.linalg.interface import Operator
from nbkernels.linalg.lanczos import Spectrum, iteration_limits, top_spectrum
from nbkernels.linalg.moments import BLOCK, absorb, completed, new_moments
from nbkernels.linalg.report import Monitor, Report, failed_report, warn_unless_converged
from nbkernels.linalg.structured import Limits
from nbkernels.linalg.vectors import dots, scale_columns
from nbkernels.linalg.wrappers import KERNEL_MATRIX, MatrixOperator
from nbkernels.operators.encoder import fill_features
from nbkernels.operators.feature_matrix import feature_rows, forward_product
from nbkernels.operators.metric import about_mean, distinct_rows, is_linear
from nbkernels.operators.operator import mixed_operator
from nbkernels.reduction.base import Embedding, effect_of_offset
from nbkernels.reduction.pca import solve_pca

_NOISE = 1e-15  # Of the trace of K.
_SWAMPED = 1e-8  # Of the largest eigenvalue: one that has lost half of its digits.


class Components(NamedTuple):
    """`coef` and `embedding` have a column for each of `eigenvalues`; past the rank, zeros."""

    coef: Doubles
    intercept: Doubles
    eigenvalues: Doubles
    embedding: Doubles
    report: Report


@jitable
def _checked_count(n_components: int, most: int, what: str) -> int:
    k = whole(n_components, "n_components", 1)
    if k > most:
        raise InputError("n_components is {}, and {} has only {} rows", k, what, most)
    return k


@jitable
def _significant(found: Spectrum) -> Doubles:
    return np.where(found.values > found.rounding, found.values, 0.0)


@shared
def centered_spectrum(K: Operator, k: int, seed: int, limits: Limits) -> Spectrum:
    """The top of H K H."""
    noise = _NOISE * np.abs(K.op_diagonal()).sum()
    return top_spectrum(Centered(K.size, K), None, k, noise, seed, limits)


@shared
def _exact(K: Operator, k: int, seed: int, limits: Limits) -> Components:
    found = centered_spectrum(K, k, seed, limits)
    if found.values[0] < -found.rounding:
        raise IndefiniteError(KERNEL_MATRIX)
    values = _significant(found)
    coef, embedding = center_rows(found.vectors), found.vectors.T.copy()
    scale_columns(coef.T, (values > 0) / np.sqrt(values + (values == 0)))
    scale_columns(embedding, np.sqrt(values))
    means = K.op_multiply(np.full((1, K.size), 1 / K.size), True, limits.parallel)
    return Components(coef.T.copy(), -dots(coef, means), values, embedding, found.report)


@jitable
def _failed(reason: str, X: Any, n_components: int, centers: Any) -> Components:
    k = max(int(n_components), 0)
    coef = np.full((unchecked_shape(centers)[0], k), np.nan)
    embedding = np.full((unchecked_shape(X)[0], k), np.nan)
    return Components(
        coef, np.full(k, np.nan), np.full(k, np.nan), embedding, failed_report(reason)
    )


def _failed_exactly(reason: str, X: Any, n_components: int) -> Components:
    return _failed(reason, X, n_components, X)


@jitable
@on_failure(_failed_exactly)
def solve_kernel_pca(
    X: Any,
    kernel: Kernel | Precomputed,
    n_components: int,
    tol: float = 1e-6,
    max_iter: int = 1000,
    seed: int = 0,
    parallel: bool = True,
    _monitor: Monitor | None = None,
) -> Components:
    """The exact core. `coef` has a row for each row of X."""
    rows = as_rows(X, "X")
    k = _checked_count(n_components, rows.count, "X")
    limits = iteration_limits(tol, max_iter, _monitor, parallel)
    return _exact(mixed_operator(kernel, rows, parallel)[0], k, whole(seed, "seed", 0), limits)


@shared
def _on_features(X: Rows, encoder: Whitened, k: int, seed: int, limits: Limits) -> Components:
    m, moments = encoder.count, new_moments(encoder.count)
    columns, block = feature_rows(encoder.columns, X), np.empty((BLOCK, m))
    for top in range(0, X.count, BLOCK):
        fill_features(encoder, X, top, block[: X.count - top])
        absorb(moments, top, block[: X.count - top])
    mean, S = completed(moments)
    noise = 1e3 * _NOISE * (np.trace(S) + X.count * (mean**2).sum())  # As the centres' jitter.
    found = top_spectrum(MatrixOperator(m, stored.stored(S)), None, k, noise, seed, limits)
    values, coef = _significant(found), found.vectors
    scale_columns(coef.T, np.sign(values))
    intercept = -dots(coef, mean.reshape(1, m))
    cholesky.substitute(encoder.double, coef, True)
    scores = forward_product(columns, coef, intercept, limits.parallel)
    for c in range(k):  # The exact core's rule for signs.
        if scores[c, np.abs(scores[c]).argmax()] < 0:
            intercept[c] *= -1
            np.negative(scores[c], scores[c])
            np.negative(coef[c], coef[c])
    return Components(coef.T.copy(), intercept, values, scores.T.copy(), found.report)


@jitable
@on_failure(_failed)
def solve_nystrom_pca(
    X: Any,
    kernel: Kernel,
    n_components: int,
    centers: Any,
    tol: float = 1e-6,
    max_iter: int = 1000,
    seed: int = 0,
    parallel: bool = True,
) -> Components:
    """The core within the span of some centres. `coef` has a row for each of them."""
    rows, points = as_rows(X, "X"), as_rows(centers, "centers")
    k = _checked_count(_checked_count(n_components, rows.count, "X"), points.count, "centers")
    limits = iteration_limits(tol, max_iter, None, parallel)
    encoder = nystrom_encoder(kernel, points, parallel)
    return _on_features(rows, encoder, k, whole(seed, "seed", 0), limits)


def _may_hide(fit: Components, X: Rows) -> bool:
    """Whether the linear kernel's rounding may have swamped a component that X has."""
    possible = fit.eigenvalues[: min(X.width, X.count - 1)]
    return bool(len(possible) and possible[-1] < _SWAMPED * possible[0])


def _by_directions(
    X: Rows, k: int, tol: float, max_iter: int, seed: int, parallel: bool
) -> tuple[Components, Doubles]:
    """The linear kernel's components by plain PCA, and its directions, which serve as centres."""
    count = min(k, X.width, X.count)
    found = solve_pca(X, count, tol, max_iter, seed, parallel)
    eigenvalues = np.pad(found.variances * (X.count - 1), (0, k - count))
    coef = np.eye(count, k) * (eigenvalues > 0)
    scores = X.matrix() @ found.components.T - found.mean @ found.components.T
    largest = scores[np.abs(scores).argmax(axis=0), np.arange(count)]
    coef *= np.where(largest < 0, -1.0, 1.0)[:, None]  # The exact core's rule for signs.
    intercept = -found.mean @ found.components.T @ coef
    return Components(coef, intercept, eigenvalues, scores @ coef, found.report), found.components


@dataclass(frozen=True, eq=False)
class KernelPCA(Embedding):
    """`embedding` has the fitted rows' components, whose squares sum to `eigenvalues`."""

    eigenvalues: Doubles
    embedding: Floats = field(repr=False)
    report: Report


@fits_table
def fit_kernel_pca(
    X: Any,
    kernel: Kernel | Precomputed,
    *,
    n_components: int,
    n_centers: int | None = None,
    centers: Any = None,
    tol: float = 1e-6,
    max_iter: int = 1000,
    seed: int = 0,
    parallel: bool = True,
    progress: bool | None = None,
) -> KernelPCA:
    """Kernel PCA: exact, unless `n_centers` or `centers` is given, as to `fit_nystrom`.

    Components past the rank of the centred Gram matrix are 0.
    """
    given = as_rows(X, "X")
    rows, offset = about_mean(kernel if isinstance(centers, str | None) else None, given)
    if not is_linear(kernel):
        refuse_swamping(kernel, rows)
    points: Any
    if n_centers is None and centers is None:
        with Monitor(progress, None, None) as monitor:
            settings = tol, max_iter, seed, parallel, monitor
            fit = solve_kernel_pca(rows, kernel, n_components, *settings)
        points = None if isinstance(kernel, Precomputed) else rows.matrix().copy()
    else:
        kernel = as_kernel(kernel, "kernel")
        rule = "uniform" if centers is None else centers
        points = choose_centers(rows, kernel, n_centers, rule, seed, None, parallel)
        if isinstance(rule, str) and n_centers is not None and n_components <= n_centers:
            # A rule stops at the kernel's rank. A repeated centre gives a component of 0.
            points = points[np.arange(max(points.shape[0], n_components)) % points.shape[0]]
        fit = solve_nystrom_pca(rows, kernel, n_components, points, tol, max_iter, seed, parallel)
    warn_unless_converged(fit.report, tol, has_lam=False)
    if fit.eigenvalues[0] == 0 and distinct_rows(rows) > 1:
        message = "The kernel's values differ only by rounding, so every component is 0"
        warn(f"{message}: centre and scale X.", RuntimeWarning)
    if is_linear(kernel) and n_centers is None and centers is None and _may_hide(fit, rows):
        fit, points = _by_directions(rows, n_components, tol, max_iter, seed, parallel)
    intercept = fit.intercept - effect_of_offset(kernel, offset, points, fit.coef)
    embedding = fit.embedding.astype(given.values.dtype, copy=False)
    parts = fit.coef, intercept, fit.eigenvalues, embedding, fit.report
    return KernelPCA(copy.deepcopy(kernel), points, *parts)._packed()
