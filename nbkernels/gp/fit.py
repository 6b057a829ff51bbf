"""`fit_gp`: Gaussian process regression that learns its kernel and its noise.

The model is y = f(x) + b + e. The function f has the kernel as its covariance, b is a constant, and
the noise e is independent from row to row. The kernel's parameters and the variance of e maximise
the marginal likelihood of y, under a weak prior (`learning.py`). The posterior of f then follows
(`final_solve.py`). Both go by the method that suits the size and the shape of X:

    method        learns on                   mean                       variance
    exact         the exact likelihood        Cholesky                   Cholesky
    blocks        blocks of near rows         Cholesky, or CG if large   Cholesky, or nearest rows
    vecchia       each row's predecessors     nearest rows               nearest rows
    state space   the exact likelihood        Kalman smoother            Kalman smoother
"""

import dataclasses
import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from nbkernels._compile import CALLER_WARNS, IndefiniteError, InputError, entry_point, warn
from nbkernels._compile.formula.gradient_code import NO_GRADIENT_CODE
from nbkernels._inputs import (
    Backend,
    DenseRows,
    Doubles,
    as_column,
    as_rows,
    as_targets,
    backend_for,
    check_choice,
    check_integer,
    check_nonnegative,
    check_positive,
    dense_chunk,
    fits_table,
    is_float32,
    nan_coefficients,
    one_for_each_target,
    require_budget,
    require_memory,
    stacked,
    unchecked_shape,
    unstacked,
)
from nbkernels._iteration import (
    CONVERGED,
    Monitor,
    Progress,
    Report,
    failed_report,
    new_control,
    new_report,
    warn_unless_converged,
)
from nbkernels._iteration.report import ConvergenceWarning
from nbkernels.gp import learning
from nbkernels.gp.blocks import block_score
from nbkernels.gp.data import Data, dense_rows
from nbkernels.gp.family import Coordinates, Family
from nbkernels.gp.final_solve import Solution, at_best_scale, solve
from nbkernels.gp.learning import BLOCKS, EXACT, STATE_SPACE, VECCHIA
from nbkernels.gp.model import GaussianProcess
from nbkernels.gp.posterior import Iterative, Local
from nbkernels.gp.starts import (
    DEFAULT_FIXED,
    Guesser,
    amplitudes,
    default_kernel,
    into_own_amplitudes,
    own_amplitudes,
    with_amplitudes,
)
from nbkernels.gp.state_space import as_system
from nbkernels.kernels.base import Kernel, as_kernel, own_copy
from nbkernels.kernels.parameters import free_parameters
from nbkernels.kernels.resolution import check_linear_term
from nbkernels.linalg.matrix import KERNEL_MATRIX
from nbkernels.pairwise.gram import gram
from nbkernels.prediction.any_predictor import any_predictor
from nbkernels.prediction.linear_map import linear_map

METHODS = "auto", EXACT, BLOCKS, VECCHIA, STATE_SPACE

MOST_EXACT_ROWS = 2500  # An evaluation of the exact likelihood then takes a quarter of a second.
_LEAST_SERIES_ROWS = 500  # With fewer, the exact method is as fast, and its model has gradients.
_MOST_MAP_COLUMNS = 3  # In so few columns, the nearest rows say almost all that the rest do.
_MOST_SOLVED_MAP_ROWS = 20_000
_MOST_SOLVED_ROWS = 150_000  # Conjugate gradients then take ten minutes.
_LIKELIHOOD_BYTES = 16.0  # For each entry of the matrix: its factor, and its inverse.

_NO_NOISE = 1e-100  # A white noise that adds nothing, but has a logarithm and so a derivative.
_CHECKED_ROWS = 128
_INDEFINITE = 1e-7  # An eigenvalue below minus this share of the largest is not rounding error.


# The input


def checked_data(X: Any, y: Any, noise: Any, fit_intercept: bool) -> tuple[Data, Any]:
    """Return the data, with any known noise; and y in its own shape."""
    rows = as_rows(X, "X")
    targets = as_targets(y, rows.count)
    require_memory(8.0 * rows.count * rows.width, "A dense copy of X", "Use fewer columns.")
    if np.ndim(noise):
        known = np.array(as_column(noise, "noise", rows.count), np.float64)
        if known.min() < 0:
            raise InputError("noise is a variance, and is negative in row {}", known.argmin())
    else:
        known = np.full(rows.count, 0.0 if noise is None else check_nonnegative(noise, "noise"))
    is_dense = isinstance(rows, DenseRows)
    points = np.array(rows.values, np.float64) if is_dense else dense_chunk(rows, 0, rows.count)
    return Data(points, stacked(targets), known, bool(fit_intercept)), targets


def _refuse_indefinite(kernel: Kernel, X: Doubles) -> None:
    """Raise if the kernel is plainly not positive semi-definite, which noise could hide."""
    K = gram(kernel, X[:: len(X) // _CHECKED_ROWS + 1])
    if not np.isfinite(K).all():
        raise InputError("the kernel is NaN or infinite on some rows of X")
    if kernel._formula.has_user_code:
        eigenvalues = np.linalg.eigvalsh(K)
        if eigenvalues[0] < -_INDEFINITE * abs(eigenvalues[-1]):
            raise IndefiniteError(KERNEL_MATRIX)


def _chosen_method(
    method: str, kernel: Kernel, n: int, width: int, backend: Backend, budget: float
) -> str:
    check_choice(method, "method", METHODS)
    is_series = width == 1 and as_system(kernel) is not None
    if method == STATE_SPACE and not is_series:
        raise InputError(
            'method="state space" needs one column, and a kernel made of Matern, Laplacian, '
            "DampedCosine and Constant"
        )
    if method == EXACT:
        require_budget(_LIKELIHOOD_BYTES * n * n, budget, 'method="exact"')
    if method in (VECCHIA, STATE_SPACE):
        backend.require_cpu(f'method="{method}"')
    if method != "auto":
        return method
    if is_series and n >= _LEAST_SERIES_ROWS and backend.allows_cpu_methods:
        return STATE_SPACE
    if n <= MOST_EXACT_ROWS and _LIKELIHOOD_BYTES * n * n <= budget:
        return EXACT
    most_solved = _MOST_SOLVED_MAP_ROWS if width <= _MOST_MAP_COLUMNS else _MOST_SOLVED_ROWS
    return BLOCKS if n <= most_solved or not backend.allows_cpu_methods else VECCHIA


# The result


def _final_report(learned: Report, solution: Solution, tol: float) -> Report:
    """Return the report of learning, or of the solve if only that fell short. Warn of either."""
    solved = solution.report
    if not learned.converged or solved is None or solved.converged:
        warn_unless_converged(learned, tol, has_lam=False)
        return learned
    # The usual warning would name `tol` and `max_iter`, which apply to learning alone.
    if not CALLER_WARNS.get():
        outcome = "the model predicts from the nearest rows."
        if isinstance(solution.posterior, Iterative):
            outcome = f"residual {solved.residual:.2g}. A larger `noise` makes it easier."
        warn(f"The final solve did not converge ({solved.reason}): {outcome}", ConvergenceWarning)
    return dataclasses.replace(solved, method=learned.method)


def _model(solution: Solution, y: Doubles, like: Any, noise: Any, report: Report) -> Any:
    """Make the model. y is uncentred, with a row for each target, and `like` has its own shape."""
    posterior = solution.posterior
    data = posterior.data
    value, intercepts, intercept_variance = solution.evidence
    means = y.mean(axis=1) * data.fit_intercept
    model = GaussianProcess(
        kernel=own_copy(posterior.kernel),
        noise=data.noise if np.ndim(noise) else float(data.noise[0]),
        intercept=one_for_each_target(means + intercepts, like),
        intercept_variance=intercept_variance,
        log_likelihood=value,
        is_exact=not isinstance(posterior, Local),
        report=report,
        centers=data.X,
        targets=unstacked(y, like, np.float64),
        coef=unstacked(solution.coef, like, np.float64),
        stretch=getattr(posterior, "stretch", np.empty(0)),
        n_neighbors=getattr(posterior, "n_neighbors", 0),
        tightening=float(getattr(posterior, "tightening", 0.0)),
    )
    posterior.data = data._replace(y=y)
    vars(model)["_posterior"] = posterior  # With its factor or its tree.
    return model._with_derived_fields() if model.kernel._formula.has_user_code else model


# What users call


def _failed(reason: str, X: Any, y: Any, kernel: Any, noise: Any) -> GaussianProcess:
    """Mark a fit that failed inside `prange`. A compiled caller also takes its type from this."""
    _, width = unchecked_shape(X)
    coef, intercept = nan_coefficients(0, y)
    model = GaussianProcess(
        kernel=default_kernel(2, False) if kernel is None else _learned_form(kernel),
        noise=np.empty(0) if np.ndim(noise) else math.nan,
        intercept=intercept,
        intercept_variance=math.nan,
        log_likelihood=math.nan,
        is_exact=False,
        report=failed_report(reason),
        centers=np.empty((0, width)),
        targets=coef,
        coef=coef,
        stretch=np.empty(0),
        n_neighbors=0,
        tightening=0.0,
        float32_targets=is_float32(y),
    )
    vars(model)["_predictor"] = linear_map(*nan_coefficients(width, y))
    variance = linear_map(*nan_coefficients(width, np.empty(0)))
    vars(model)["_variance"] = any_predictor(variance, NO_GRADIENT_CODE, 1)
    return model


def _learned_form(kernel: Any) -> Any:
    """Return a kernel with its amplitudes, given the kernel or an example of its Numba type."""
    if isinstance(kernel, Kernel):
        return with_amplitudes(kernel)
    from nbkernels._compile.construction import stand_in  # Only compiling needs it.

    return with_amplitudes(stand_in(kernel._stands_for, (0,)))


@entry_point(_failed)
@fits_table
def fit_gp(
    X: Any,
    y: Any,
    kernel: Kernel | None = None,
    noise: Any = None,
    learn: bool = True,
    fixed: Iterable[str] = (),
    fit_intercept: bool = True,
    *,
    method: str = "auto",
    tol: float = 1e-3,
    max_iter: int = 200,
    seed: int = 0,
    memory_budget: float | None = None,
    parallel: bool = True,
    progress: bool | None = None,
    callback: Callable[[Progress], object] | None = None,
    time_limit: float | None = None,
    device: str = "cpu",
) -> GaussianProcess:
    """Fit a Gaussian process, and learn its kernel and noise. It warns if that stops short.

    Neither X nor y needs to be scaled.

    Args:
        X: The rows: dense, sparse, a frame or Dask's.
        y: A target for each row; or several as columns, which share the kernel and the noise.
        kernel: The form of the covariance, and one guess of its parameters. Each term of a sum
            gets an amplitude if it has none. By default, a smooth kernel plus a rough one, with a
            length scale for each column.
        noise: The variance of the noise, if it is known: a number, or one for each row. By default
            it is learned.
        learn: Whether to learn the kernel. If not, it is used as it is.
        fixed: Names of parameters that keep their values, as printing a model shows them. A field
            alone, such as "period", stands for every parameter so called.
        fit_intercept: Whether to estimate a constant mean. Otherwise the mean is zero.
        method: "exact", "blocks", "vecchia", "state space", or "auto" to choose by size and shape.
        tol: Learning stops once a step promises no more than this gain in the log likelihood. Above
            2,000 rows it is multiplied by n / 2,000, and for an approximate likelihood by 100.
        max_iter: The most steps on each likelihood.
        seed: For the choice of the rows that approximations use.
        memory_budget: Bytes for the solver's matrices. By default, half of the memory.
        parallel: Whether to use several threads.
        progress: Whether to draw a progress bar. By default, at a terminal once two seconds have
            passed.
        callback: Receives a `Progress` after each step, and stops the fit by returning True.
        time_limit: Seconds after which learning stops. The model then has the best kernel so far.
        device: "cpu", or "cuda" to solve for the mean on a GPU. An X on a GPU implies "cuda".

    Returns:
        A `GaussianProcess`. Its `report` names the method, and says whether learning converged.
    """
    backend, (X, y, noise) = backend_for(X, device=device).gather(X, y, noise)
    data, targets = checked_data(X, y, noise, fit_intercept)
    n, width = data.X.shape
    is_default = kernel is None
    if kernel is None:
        kernel = default_kernel(
            width, is_long_series=width == 1 and (n > MOST_EXACT_ROWS or method == STATE_SPACE)
        )
    kernel = as_kernel(kernel, "kernel")
    backend.check_kernel(kernel)
    if learn:
        kernel = with_amplitudes(kernel)
    names = [fixed] if isinstance(fixed, str) else list(fixed)
    if "noise" in names and noise is None:
        raise InputError('fixed has "noise", so pass its variance as noise')
    free = free_parameters(kernel, (name for name in names if name != "noise"))
    if is_default:
        free = [parameter for parameter in free if parameter.path[-1] not in DEFAULT_FIXED]
    else:
        _refuse_indefinite(kernel, data.X)
        check_linear_term(kernel, dense_rows(data.X))
    # A field that only repeats an amplitude is learned through that, and fixing it fixes both.
    own = own_amplitudes(kernel, data.X) if learn else {}
    for around, (parameter, _) in list(own.items()):
        held = {parameter.path}
        if not {around, parameter.path} <= {item.path for item in free}:
            held = {around}
            del own[around]
        free = [item for item in free if item.path not in held]

    with Monitor(progress, callback, time_limit) as monitor:
        control = new_control(
            tol=check_positive(tol, "tol"),
            max_iter=check_integer(max_iter, "max_iter", 0),
            seed=check_integer(seed, "seed", 0),
            budget=backend.budget(memory_budget),
            parallel=parallel,
            monitor=monitor,
        )
        method = _chosen_method(method, kernel, n, width, backend, control.budget)
        if method == STATE_SPACE and (data.X[1:] < data.X[:-1]).any():
            data = data.take(data.X[:, 0].argsort(kind="stable"))
        raw_y = data.y
        if data.fit_intercept:
            shifted = raw_y - raw_y[:, :1]  # So that a constant y becomes exactly zero.
            data = data._replace(y=shifted - shifted.mean(axis=1, keepdims=True))

        if not learn:
            if is_default:
                pilot = learning.pilot_blocks(data, control.seed)
                kernel = Guesser(data, pilot, kernel, free, noise is None).guesses()[0].kernel
            free = []
        report = new_report(CONVERGED, 0, 0.0, method)
        if free or noise is None:
            kernel, white, optimum = learning.learn(
                data, kernel, free, noise is None, is_default, method, control
            )
            report = new_report(optimum.stop, optimum.iterations, optimum.promise, method)
            data = data._replace(noise=data.noise + white)
            _refuse_indefinite(kernel, data.X)
        solution = solve(kernel, data, method, backend, control, is_noise_learned=noise is None)

    if not math.isfinite(solution.evidence.log_likelihood):
        raise IndefiniteError(KERNEL_MATRIX)
    can_rescale = noise is None and set(amplitudes(kernel)) <= {item.path for item in free}
    if can_rescale and isinstance(solution.posterior, Iterative):
        solution = at_best_scale(solution)
    report = _final_report(report, solution, control.tol)
    solution.posterior.kernel = into_own_amplitudes(solution.posterior.kernel, own)
    return _model(solution, raw_y, targets, noise, report)


class Likelihood(NamedTuple):
    """What `gp_likelihood` returns.

    Attributes:
        value: The log marginal likelihood.
        gradient: Its derivative in each of the kernel's parameters, under the name that printing a
            model shows, and under "noise". Each is a number, or a vector for length scales.
    """

    value: float
    gradient: dict[str, Any]


def gp_likelihood(
    X: Any, y: Any, kernel: Kernel, noise: Any, fit_intercept: bool = True, *, parallel: bool = True
) -> Likelihood:
    """Compute a Gaussian process's exact log marginal likelihood, and its gradient.

    It takes n^3 operations and 16 n^2 bytes, however many parameters there are.

    Args:
        X: The rows: dense, sparse or a frame.
        y: A target for each row, or several as columns.
        kernel: The covariance.
        noise: The variance of the noise: a number, or one for each row. Its derivative is for the
            same change in every row.
        fit_intercept: Whether y has a constant mean, which then takes its best value.
        parallel: Whether to use several threads.

    Returns:
        A named tuple of the `value`, and the `gradient` as a dictionary.
    """
    data, _ = checked_data(X, y, noise, fit_intercept)
    require_memory(_LIKELIHOOD_BYTES * len(data.X) ** 2, "The likelihood", "Use fewer rows.")
    _refuse_indefinite(as_kernel(kernel, "kernel"), data.X)
    free = free_parameters(kernel, ())
    coordinates = Coordinates(kernel, free, _NO_NOISE)
    covariance = Family(coordinates, coordinates.start).at(coordinates.start)
    score = block_score(covariance, parallel, data)
    if score is None:
        raise IndefiniteError(KERNEL_MATRIX)
    values = coordinates.values(coordinates.start)
    *parts, in_noise = np.split(score.gradient / np.where(values, values, 1.0), coordinates.ends)
    gradient: dict[str, Any] = {}
    for parameter, part in zip(free, parts, strict=True):
        name = parameter.name if parameter.name not in gradient else ".".join(parameter.path)
        gradient[name] = part if len(part) > 1 else part.item()
    return Likelihood(score.value, gradient | {"noise": in_noise.item()})
