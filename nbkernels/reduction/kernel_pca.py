"""Kernel PCA (Schoelkopf, Smola and Mueller, 1998): principal components in a kernel's own space.

H K H is the Gram matrix of the centred points, where H subtracts from a vector its mean. For its
eigenpair (t, v), the rows have the component sqrt(t) v, and a new point x has the component

    v . (k(X, x) - K 1 / n) / sqrt(t).

With m centres, it is instead plain PCA of the rows' Nystrom features. Each component is then an
expansion on the centres alone.

Stop: when |H K H v - t v| <= tol t plus rounding, for each pair. `linalg/lanczos.py` finds them.

Cost: a few products with K, which is never stored. With centres, 2 n m^2 operations.
"""

from __future__ import annotations

import copy
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nbkernels import features, kernels, pairwise
from nbkernels._compile import IndefiniteError, InputError, jitable, warn
from nbkernels._inputs import (
    Doubles,
    Floats,
    Rows,
    as_rows,
    check_integer,
    fits_table,
    unchecked_shape,
)
from nbkernels._iteration import (
    Control,
    Monitor,
    Report,
    checked_control,
    failed_report,
    warn_unless_converged,
)
from nbkernels.linalg import cholesky, stored
from nbkernels.linalg.centering import Centered, center_rows
from nbkernels.linalg.lanczos import Spectrum, significant_values, top_spectrum
from nbkernels.linalg.matrix import KERNEL_MATRIX, MatrixOperator
from nbkernels.linalg.moments import BLOCK_ROWS, add_block, new_moments, symmetrized
from nbkernels.linalg.vectors import dots, scale_columns
from nbkernels.reduction.base import Embedding, effect_of_offset
from nbkernels.reduction.pca import principal_directions

if TYPE_CHECKING:
    from nbkernels.features.nystrom import NystromEncoder
    from nbkernels.kernels.base import Kernel, Precomputed
    from nbkernels.linalg.operator import GramOperator

# The error of a product, as a share of the trace before centring, which cancels most of it.
_GRAM_NOISE = 1e-15
_NYSTROM_NOISE = 1e3 * _GRAM_NOISE  # Larger, since the centres' Gram matrix has had jitter added.
_SWAMPED = 1e-8  # An eigenvalue below this share of the largest has lost half of its digits.


class Components(NamedTuple):
    """What the cores return. Past the rank of H K H, eigenvalues and their columns are 0.

    Attributes:
        coef: A row for each centre, and a column for each component. The exact core's centres are
            the rows of X. The components of x are `k(x, centers) @ coef + intercept`.
        intercept: One for each component.
        eigenvalues: Those of H K H, in falling order.
        embedding: The components of each row of X.
        report: How the eigensolver ended.
    """

    coef: Doubles
    intercept: Doubles
    eigenvalues: Doubles
    embedding: Doubles
    report: Report


@jitable(cache=True)
def centered_spectrum(K: GramOperator, k: int, control: Control) -> Spectrum:
    """Find the top k eigenpairs of H K H."""
    noise = _GRAM_NOISE * np.abs(K.diagonal()).sum()
    return top_spectrum(Centered(K.size, K), preconditioner=None, k=k, noise=noise, control=control)


@jitable(cache=True)
def _exact_components(K: GramOperator, k: int, control: Control) -> Components:
    """Find the top k components, as expansions on all of the rows."""
    spectrum = centered_spectrum(K, k, control)
    if spectrum.values[0] < -spectrum.rounding:
        raise IndefiniteError(KERNEL_MATRIX)
    values = significant_values(spectrum)
    roots = np.sqrt(values)
    # The formula for a new point needs each v to sum to zero, which it does only within tol.
    coef = center_rows(spectrum.vectors)
    embedding = coef.T.copy()
    scale_columns(embedding, roots)
    scale_columns(coef.T, 1 / np.where(values > 0, roots, np.inf))
    row_means = K.multiply(np.full((1, K.size), 1 / K.size), exact=True)
    return Components(coef.T.copy(), -dots(coef, row_means), values, embedding, spectrum.report)


@jitable
def _signs_of_largest(scores: Doubles) -> Doubles:
    """Return the sign that makes each row's largest entry positive, as in the exact components."""
    signs = np.ones(len(scores))
    for c in range(len(scores)):
        if scores[c, np.abs(scores[c]).argmax()] < 0:
            signs[c] = -1.0
    return signs


@jitable(cache=True)
def _nystrom_components(X: Rows, encoder: NystromEncoder, k: int, control: Control) -> Components:
    """Find the top k components of the encoder's features, as expansions on its centres."""
    m = encoder.count
    moments = new_moments(m)
    kernel_values = features.feature_rows(encoder.columns, X)
    buffer = np.empty((BLOCK_ROWS, m))
    for top in range(0, X.count, BLOCK_ROWS):
        block = buffer[: X.count - top]
        features.fill_features(encoder, X, top, block)
        add_block(moments, top, block)
    mean, S = symmetrized(moments)

    noise = _NYSTROM_NOISE * (np.trace(S) + X.count * (mean**2).sum())
    scatter = MatrixOperator(m, stored.stored(S), control.parallel)
    spectrum = top_spectrum(scatter, preconditioner=None, k=k, noise=noise, control=control)
    values = significant_values(spectrum)
    coef = spectrum.vectors
    scale_columns(coef.T, np.where(values > 0, 1.0, 0.0))
    intercept = -dots(coef, mean.reshape(1, m))

    # The features are inv(L) k(centres, x), so inv(L') turns their weights into coefficients.
    transposed = True
    cholesky.substitute(encoder.factor64, coef, transposed)
    scores = features.forward_product(kernel_values, coef, intercept, control.parallel)
    signs = _signs_of_largest(scores)
    scale_columns(coef.T, signs)
    scale_columns(scores.T, signs)
    return Components(coef.T.copy(), signs * intercept, values, scores.T.copy(), spectrum.report)


@jitable
def checked_n_components(n_components: int, n_rows: int, name: str) -> int:
    """Return `n_components`, if the matrix of this name has a row for each."""
    k = check_integer(n_components, "n_components", 1)
    if k > n_rows:
        raise InputError("n_components is {}, and {} has only {} rows", k, name, n_rows)
    return k


@jitable
def _failed_on_centers(reason: str, X: Any, n_components: int, centers: Any) -> Components:
    """Mark a call to `solve_nystrom_pca` that failed inside `prange`."""
    k = max(int(n_components), 0)
    coef = np.full((unchecked_shape(centers)[0], k), np.nan)
    intercept = np.full(k, np.nan)
    eigenvalues = np.full(k, np.nan)
    embedding = np.full((unchecked_shape(X)[0], k), np.nan)
    return Components(coef, intercept, eigenvalues, embedding, failed_report(reason))


def _failed(reason: str, X: Any, n_components: int) -> Components:
    """Mark a call to `solve_kernel_pca` that failed inside `prange`."""
    return _failed_on_centers(reason, X, n_components, centers=X)


@jitable(on_failure=_failed)
def solve_kernel_pca(
    X: Any,
    kernel: Kernel | Precomputed,
    n_components: int,
    tol: float = 1e-6,
    max_iter: int = 1000,
    seed: int = 0,
    parallel: bool = True,
) -> Components:
    """Solve exact kernel PCA, from Python or from compiled code. It does not warn.

    Args:
        X: The rows: an array, or `sparse_rows`. With `Precomputed()`, their Gram matrix.
        kernel: Any kernel, or `Precomputed()`.
        n_components: The number of components, which is at most that of the rows.
        tol: The residual to reach for each eigenpair, relative to its eigenvalue.
        max_iter: The most iterations, each of which is one product with the Gram matrix.
        seed: For the eigensolver's random start.
        parallel: Whether to use Numba's threads.

    Returns:
        A named tuple of `coef`, `intercept`, `eigenvalues`, the rows' `embedding` and a `report`.
        The components of a point x are `k(x, X) @ coef + intercept`.
    """
    rows = as_rows(X, "X")
    k = checked_n_components(n_components, rows.count, "X")
    control = checked_control(tol, max_iter, seed, parallel, monitor=None)
    return _exact_components(pairwise.fast_gram(kernel, rows, control.parallel), k, control)


@jitable(on_failure=_failed_on_centers)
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
    """Solve kernel PCA in the span of some centres, from Python or compiled code. It does not warn.

    Args:
        X: The rows: an array, or `sparse_rows`.
        kernel: Any positive semi-definite kernel.
        n_components: The number of components. It is at most that of the rows, and of the centres.
        centers: The centres as rows, with the columns of X.
        tol: The residual to reach for each eigenpair, relative to its eigenvalue.
        max_iter: The most iterations of the eigensolver.
        seed: For the eigensolver's random start.
        parallel: Whether to use Numba's threads.

    Returns:
        A named tuple of `coef`, `intercept`, `eigenvalues`, the rows' `embedding` and a `report`.
        The components of a point x are `k(x, centers) @ coef + intercept`.
    """
    rows = as_rows(X, "X")
    center_points = as_rows(centers, "centers")
    k = checked_n_components(n_components, rows.count, "X")
    checked_n_components(k, center_points.count, "centers")
    control = checked_control(tol, max_iter, seed, parallel, monitor=None)
    encoder = features.nystrom_encoder(kernel, center_points, control.parallel)
    return _nystrom_components(rows, encoder, k, control)


def _fit_on_centers(
    X: Rows, kernel: Kernel, k: int, n_centers: int | None, centers: Any, control: Control
) -> tuple[Components, Any]:
    """Choose the centres as the user asked. Returns the components in their span, and them."""
    rule = "uniform" if centers is None else centers
    points = features.choose_centers(
        X, kernel, n_centers, rule, control.seed, memory_budget=None, parallel=control.parallel
    )
    if isinstance(rule, str) and n_centers is not None and k <= n_centers:
        # A rule stops at the kernel's rank, which may be below k. Each repeat of a centre then
        # gives a component of 0.
        n_chosen = points.shape[0]
        points = points[np.arange(max(n_chosen, k)) % n_chosen]
    center_points = as_rows(points, "centers")
    checked_n_components(k, center_points.count, "centers")
    encoder = features.nystrom_encoder(kernel, center_points, control.parallel)
    return _nystrom_components(X, encoder, k, control), points


def _may_be_swamped(eigenvalues: Doubles, X: Rows) -> bool:
    """Whether the linear kernel's rounding may have swamped a component that X has."""
    most_rank = min(X.width, X.count - 1)
    possible = eigenvalues[:most_rank]
    return len(possible) > 0 and bool(possible[-1] < _SWAMPED * possible[0])


def _fit_by_plain_pca(X: Rows, k: int, control: Control) -> tuple[Components, Doubles]:
    """Return the linear kernel's components, and the principal directions as their centres.

    Plain PCA resolves a small variance beside a huge one, which the Gram matrix cannot.
    """
    count = min(k, X.width, X.count)
    pca = principal_directions(X, count, control)
    eigenvalues = np.pad(pca.variances * (X.count - 1), (0, k - count))
    mean_scores = pca.mean @ pca.components.T
    scores = X.matrix() @ pca.components.T - mean_scores
    coef = np.eye(count, k) * _signs_of_largest(scores.T)[:, None]
    coef[:, eigenvalues == 0] = 0.0
    fit = Components(coef, -mean_scores @ coef, eigenvalues, scores @ coef, pca.report)
    return fit, pca.components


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
    """Fit kernel PCA. It is exact unless `n_centers` or `centers` is given.

    It warns if the eigensolver stops short of `tol`.

    Args:
        X: The rows: dense, sparse or a frame. With `Precomputed()`, their Gram matrix.
        kernel: Any kernel; or, for an exact fit, `Precomputed()`.
        n_components: The number of components. It is at most that of the rows, and of the centres.
            Those past the rank of the centred Gram matrix are 0.
        n_centers: The most Nystrom centres to choose. It is needed if `centers` names a rule.
        centers: A matrix of your own centres, or the rule that chooses them: "uniform", which is
            the default with `n_centers`, "cholesky", "greedy" or "farthest". See `fit_nystrom`.
        tol: The residual to reach for each eigenpair, relative to its eigenvalue.
        max_iter: The most iterations of the eigensolver.
        seed: For the choice of centres and the eigensolver's random start.
        parallel: Whether to use Numba's threads.
        progress: Whether an exact fit draws a progress bar. By default, at a terminal once two
            seconds have passed.

    Returns:
        A `KernelPCA`, with the `embedding` of X, and a `transform` for any other rows.
    """
    given = as_rows(X, "X")
    k = checked_n_components(n_components, given.count, "X")
    if isinstance(centers, str | None):
        rows, offset = pairwise.rows_about_mean(kernel, given)
    else:  # The user's centres must not be paired with shifted rows.
        rows = given
        offset = np.empty(0)
    is_exact = n_centers is None and centers is None
    is_linear = pairwise.is_linear(kernel)
    if not is_linear:
        kernels.check_linear_term(kernel, rows)

    points: Any
    with Monitor(progress) as monitor:
        control = checked_control(tol, max_iter, seed, parallel, monitor)
        if is_exact:
            fit = _exact_components(pairwise.fast_gram(kernel, rows, control.parallel), k, control)
            points = None if isinstance(kernel, kernels.Precomputed) else rows.matrix().copy()
        else:
            kernel = kernels.as_kernel(kernel, "kernel")
            fit, points = _fit_on_centers(rows, kernel, k, n_centers, centers, control.unwatched())

    warn_unless_converged(fit.report, control.tol, has_lam=False)
    if fit.eigenvalues[0] == 0 and pairwise.distinct_rows(rows) > 1:
        message = "The kernel's values differ only by rounding, so every component is 0"
        warn(f"{message}: centre and scale X.", RuntimeWarning)
    if is_exact and is_linear and _may_be_swamped(fit.eigenvalues, rows):
        fit, points = _fit_by_plain_pca(rows, k, control.unwatched())

    model = KernelPCA(
        kernel=copy.deepcopy(kernel),
        centers=points,
        coef=fit.coef,
        intercept=fit.intercept - effect_of_offset(kernel, offset, points, fit.coef),
        eigenvalues=fit.eigenvalues,
        embedding=fit.embedding.astype(given.values.dtype, copy=False),
        report=fit.report,
    )
    return model._with_derived_fields()


@dataclass(frozen=True, eq=False)
class KernelPCA(Embedding):
    """A map whose component c at x is `sum_j coef[j, c] k(x, centers[j]) + intercept[c]`.

    Attributes:
        kernel: The kernel k, or `Precomputed()`.
        centers: The fitted rows or the Nystrom centres, or None with `Precomputed()`. For a linear
            kernel they may be shifted, or be the principal directions.
        coef: A row for each centre, and a column for each component.
        intercept: One for each component.
        eigenvalues: Those of the centred Gram matrix, in falling order. Each is the sum of the
            squares of a column of `embedding`. Past the rank they are 0.
        embedding: The components of each fitted row, in X's float type.
        report: How the eigensolver ended.
        column_names: The column names of X if that was a frame, and otherwise None.
    """

    eigenvalues: Doubles
    embedding: Floats = field(repr=False)
    report: Report
