"""Ridge regression on a tall matrix of features, by CG with a preconditioner from a sketch.

Minimise  sum_i w_i (y_i - z_i . v - b)^2 / 2 + lam |L' v|^2 / 2.

Z is the n x m matrix of the features z_i, and W = diag(w). L is the Cholesky factor of the
penalty's matrix: for Nystrom ridge, the centres' Gram matrix. An empty L stands for the identity.

With an intercept b, both Z and y are taken less their weighted means. Then u = L' v solves

    (A + lam I) u = inv(L) Z' W y,   where A = inv(L) Z' W Z inv(L)'.

Method: conjugate gradients (`linalg.cg`). The preconditioner is the exact inverse of that matrix
with a *sketch* in place of W^1/2 Z: s random combinations of its rows. That leaves an error of
about sqrt(m / s), as in KRILL (Diaz and others, 2023), so the iterations do not grow with n or with
1 / lam.

Stop: when the relative residual is at most tol. That is far more than a prediction needs, unless y
has almost no noise. So a large fit that is only for prediction may stop on its objective instead.
With the residual r, that exceeds its minimum by r' inv(A + lam I) r / 2, which the preconditioner
gives to within the sketch's error. Either test is made afresh, in float64.

Cost: a pass over Z for the right-hand side, one for the sketch, and one for each iteration; and
about 2 s m^2 operations to factor the sketch.

The data is met only through the sums of a `Shard`, and a vector or a sketch that the shard has made
only through array expressions and the steps of `linalg`. So this code runs wherever those lie.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from nbkernels import features
from nbkernels._compile import InputError, Record, jitable
from nbkernels._inputs import (
    Doubles,
    Floats,
    check_integer,
    check_nonnegative,
    fetch,
    require_budget,
    unchecked_shape,
)
from nbkernels._iteration import (
    RUNNING,
    Control,
    Monitor,
    Result,
    new_control,
    new_report,
    new_result,
)
from nbkernels.linalg import cholesky, dense
from nbkernels.linalg.cg import conjugate_gradients
from nbkernels.linalg.operator import Operator
from nbkernels.linalg.vectors import dots, in_type, normalize_rows, subtract_outer, zeros_beside
from nbkernels.solvers.ridge_model import RidgeFit, failed_ridge_fit, ridge_fit

if TYPE_CHECKING:
    from nbkernels.features.feature_matrix import FeatureRows
    from nbkernels.features.shard import Shard

# A taller sketch saves iterations, and takes longer to factor.
_SKETCH_PASSES = 3  # Factoring it may cost about as much as this many passes over Z.
_PRODUCT_COST = 8  # Of using a feature in a pass, beside that of computing it.
_MOST_ENTRIES = 1 << 24  # Of a sketch that is taller than it has to be.
_MOST_HEIGHT = 64.0  # Times m. The error is then about 1 / 8, and falls only slowly.
_LEAST_HEIGHT = 4  # Times m. The error is then about 1 / 2.
_LEAST_ROWS = 2048.0  # So small a sketch costs next to nothing.
_BAND = 2048  # Rows of the sketch between two chances for Python to answer Ctrl-C.

# The rounding error of the sketch's Gram matrix, as a share of each diagonal entry.
_FLOAT32_SHIFT = 1e-7
_FLOAT64_SHIFT = 1e-14
_FLOAT32_ERROR = 2e-4  # Of lam: the most that float32 features may add to A.
_PRODUCT_ROUNDING = (
    3e-8  # A product rounds its terms, even where float32 holds the entries exactly.
)
_VECTORS = 40  # Of m numbers for each target: CG's own, and the partial sums of a pass.

# A fit for prediction is done once its objective is within this share of the minimum. Its values at
# the rows are then within a thousandth of the training error. A smaller tol turns this off.
_PREDICTION_GAP = 1e-6
_LEAST_COSTLY_ENTRIES = 1 << 26  # Of Z. With fewer, the passes that it saves take milliseconds.
# The sketch may stretch a squared length by (1 + sqrt(m / s))^2, which is at most 2.25.
_SKETCH_STRETCH = 3.0
_LEAST_OBJECTIVE = 1e-9  # Of its value at zero, from which it is found by subtraction.


@jitable
def whiten(lower: Doubles, vectors: Doubles, transposed: bool) -> Doubles:
    """Return inv(L), or its transpose, times each row of `vectors`."""
    result = vectors.copy()
    if len(lower):
        cholesky.substitute(lower, result, transposed)
    return result


# The preconditioner


@jitable
def sketch_height(n: int, m: int, cost: float) -> int:
    """Choose s, for n rows of m features that each have this cost. n means: take every row."""
    affordable = _SKETCH_PASSES * n * (cost + _PRODUCT_COST) / m
    useful = min(affordable, _MOST_ENTRIES / m, _MOST_HEIGHT * m)
    wanted = max(useful, _LEAST_HEIGHT * m, _LEAST_ROWS)
    height = features.SKETCH_UNIT * math.ceil(wanted / features.SKETCH_UNIT)
    return n if n <= 2 * height else height


@jitable
def _shifted_inverse(gram: Floats, lam: float) -> cholesky.CholeskyInverse:
    """Return inv(gram + lam I), with the diagonal raised as much as rounding errors demand."""
    rounding = np.diag(gram) * np.float64(_FLOAT32_SHIFT if gram.itemsize == 4 else _FLOAT64_SHIFT)
    penalty = lam
    if penalty == 0:  # A feature that is always zero would make the matrix singular.
        penalty = float(rounding.max())
    if penalty == 0:
        penalty = 1.0
    shifts = rounding + np.float64(penalty)
    while np.isfinite(shifts.sum()):
        matrix = gram.astype(np.float64)
        diagonal = matrix.reshape(matrix.size)[:: len(matrix) + 1]
        diagonal += shifts
        if cholesky.factor(matrix, None) == RUNNING:
            return cholesky.CholeskyInverse(len(matrix), matrix)
        shifts = 4 * shifts + rounding.max()
    raise InputError("The features overflow: scale down X or sample_weight.")


@jitable
def sketched_inverse(
    rows: Floats, ones: Doubles, mean: Doubles, lower: Doubles, lam: float, control: Control
) -> cholesky.CholeskyInverse:
    """Return an approximate inv(A + lam I), where Z is the features less `mean`.

    `rows` and `ones` are as `Shard.sketch` returns them. Overwrites `rows`.
    """
    subtract_outer(rows, ones, mean)
    gram = zeros_beside(rows, (len(mean), len(mean)))
    factor = in_type(lower, rows.dtype)
    for top in range(0, len(rows), _BAND):
        band = rows[top : top + _BAND]
        if len(factor):
            dense.solve_from_right(band, factor, True)
        dense.add_column_gram(gram, band)
        if control.show_stage("factoring", top + len(band), top / len(rows)) != RUNNING:
            break  # The user has asked to stop, which CG does after one step.
    return _shifted_inverse(gram, lam)


# The linear system


@jitable
def _centered(sums: Doubles, mean: Doubles) -> Doubles:
    """Turn each row [Z, 1]' u into (Z - 1 mean')' u."""
    result = sums[:, :-1].copy()
    subtract_outer(result, sums[:, -1].copy(), mean)
    return result


@dataclass(frozen=True, eq=False)
class NormalMatrix(Operator):
    """A = inv(L) Z' W Z inv(L)', where Z is the shard's features less `mean`."""

    size: int
    shard: Shard
    mean: Doubles
    lower: Doubles
    in_float32: bool  # Whether float32 features are good enough to iterate with.

    def has_fast_product(self) -> bool:
        return self.in_float32

    def multiply(self, vectors: Doubles, exact: bool) -> Doubles:
        v = whiten(self.lower, vectors, transposed=True)
        shifts = -dots(v, self.mean.reshape(1, self.size))
        if self.in_float32 and not exact:
            sums = self.shard.normal_product(v.astype(np.float32), shifts)
        else:
            sums = self.shard.normal_product(v, shifts)
        return whiten(self.lower, _centered(sums, self.mean), transposed=False)


@jitable
def _float32_error(sample: FeatureRows, lower: Doubles, parallel: bool) -> float:
    """Return the mean square error of a float32 feature, once inv(L) has amplified it."""
    rough = np.empty((sample.count, sample.width), np.float32)
    exact = np.empty((sample.count, sample.width))
    features.write_features(sample, rough, parallel)
    features.write_features(sample, exact, parallel)
    noise = _PRODUCT_ROUNDING * np.sin(np.arange(sample.width) ** 2)  # Irregular, and repeatable.
    errors = whiten(lower, rough - exact * (1 + noise), transposed=False)
    return float(dots(errors, errors).mean()) / sample.width


@jitable
def _preconditioner(
    A: NormalMatrix, height: int, whole: bool, dtype: Any, lam: float, control: Control
) -> cholesky.CholeskyInverse:
    rows, ones = A.shard.sketch(height, whole, dtype)
    return sketched_inverse(rows, ones, A.mean, A.lower, lam, control)


# The solver


@dataclass(frozen=True, eq=False)
class _Objective(Record):
    """The objective of each target, as a second stopping rule for `conjugate_gradients`.

    Attributes:
        tol: The relative gap to reach.
        M: The preconditioner.
        squares: Twice each objective at zero, in the units in which its right-hand side has norm 1.
    """

    tol: float
    M: cholesky.CholeskyInverse
    squares: Doubles

    def gap(self, b: Doubles, x: Doubles, r: Doubles) -> float:
        """Bound the share by which any objective exceeds its minimum, given x's residuals r."""
        excesses = _SKETCH_STRETCH * dots(r, self.M.multiply(r, True))
        objectives = self.squares - dots(x, b) - dots(x, r)
        worst = 0.0
        for t, excess in enumerate(excesses):
            is_resolved = _LEAST_OBJECTIVE * self.squares[t] < objectives[t] < math.inf
            if is_resolved and excess < math.inf:
                worst = max(worst, excess / objectives[t])
            elif excess != 0:
                return math.inf
        return worst


@jitable(late_returns=new_result(np.empty((0, 0)), RUNNING, 0, 0.0))
def _solve_for_prediction(
    A: NormalMatrix,
    M: cholesky.CholeskyInverse,
    lam: float,
    rhs: Doubles,
    y_mean: Doubles,
    control: Control,
) -> Result:
    """Run CG until the residual is within tol, or else the objective is near its minimum."""
    start = np.zeros_like(rhs)
    squares = A.shard.squared_deviations(y_mean)
    for t, norm in enumerate(normalize_rows(rhs.copy(), start)):
        if norm > 0:
            squares[t] = float(squares[t]) / float(norm) / float(norm)
    objective = _Objective(_PREDICTION_GAP, M, squares)
    return conjugate_gradients(A, M, lam, rhs, start, control, objective)


@jitable(cache=True)
def sketched_ridge(
    shard: Shard,
    lower: Doubles,
    lam: float,
    fit_intercept: bool,
    control: Control,
    for_prediction: bool = False,
) -> Result:
    """Solve for v, the result's `x`, and for the intercept b. Both have a row for each target.

    `for_prediction` says that only the model's values matter, so a large fit may stop sooner.
    """
    n, m, cost = shard.sizes()
    totals = shard.totals()
    total_weight = totals[-1]
    height = sketch_height(n, m, cost)
    whole = height == n

    in_float32 = False
    if not whole:
        error = total_weight * _float32_error(shard.sample(), lower, control.parallel)
        in_float32 = bool(error < _FLOAT32_ERROR * lam)
    sketch_bytes = (4.0 if in_float32 else 8.0) * height * m
    other_bytes = 8.0 * m * (3 * m + _VECTORS * len(totals))
    require_budget(sketch_bytes + other_bytes, control.budget, "The preconditioner")

    y_mean = totals[:-1] / total_weight
    if not fit_intercept:
        y_mean.fill(0.0)
    sums = shard.moments(y_mean)
    z_mean = sums[-1, :m] / total_weight
    if not fit_intercept:
        z_mean.fill(0.0)
    A = NormalMatrix(m, shard, shard.resident(z_mean), shard.resident(lower), in_float32)
    rhs = shard.resident(whiten(lower, _centered(sums[:-1], z_mean), transposed=False))

    if in_float32:
        M = _preconditioner(A, height, whole, np.float32, lam, control)
    else:
        M = _preconditioner(A, height, whole, np.float64, lam, control)
    is_costly = not whole and n * m >= _LEAST_COSTLY_ENTRIES
    if for_prediction and is_costly and control.tol >= _PREDICTION_GAP:
        result = _solve_for_prediction(A, M, lam, rhs, y_mean, control)
    else:
        # With every row in the sketch, M is the exact inverse, and CG only checks its answer.
        start = M.multiply(rhs, True) if whole else np.zeros_like(rhs)
        result = conjugate_gradients(A, M, lam, rhs, start, control)

    v = whiten(lower, fetch(result.x), transposed=True)
    intercept = y_mean - dots(v, z_mean.reshape(1, m))
    return new_result(v, result.stop, result.iterations, result.residual, intercept=intercept)


# What the solvers on features share at their two ends


@jitable
def feature_control(
    tol: float, max_iter: int, budget: float, parallel: bool, monitor: Monitor | None
) -> Control:
    """Make the `Control` of a solver on features, from a user's arguments and a checked budget."""
    return new_control(
        tol=check_nonnegative(tol, "tol"),
        max_iter=check_integer(max_iter, "max_iter", 0),
        budget=budget,
        parallel=parallel,
        monitor=monitor,
    )


@jitable
def feature_fit(result: Result, like: Doubles, method: str) -> RidgeFit:
    """Turn a solver's result into a core's, for targets shaped `like` these."""
    report = new_report(result.stop, result.iterations, result.residual, method)
    return ridge_fit(result.x, result.intercept, like, report)


def failed_feature_fit(reason: str, X: Any, y: Floats) -> RidgeFit:
    """What a core whose X holds the features returns in place of an error inside `prange`."""
    return failed_ridge_fit(reason, unchecked_shape(X)[1], y)
