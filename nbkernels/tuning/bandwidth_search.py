"""A search over one parameter of a kernel, for the least leave-one-out error at the best lam.

The search is over the parameter's logarithm. An even grid brackets the minimum, and Brent's method
then refines it between the neighbours of the grid's best point.

Cost: about 15 calls of `leave_one_out` on a sample of the rows.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nbkernels import solvers
from nbkernels._compile import InputError, warn
from nbkernels._inputs import (
    Doubles,
    Rows,
    as_rows,
    as_targets,
    check_integer,
    check_positive,
    paired,
    sample_weights,
)
from nbkernels.kernels.bandwidth import median_distance, median_gamma
from nbkernels.kernels.base import Kernel, as_kernel
from nbkernels.kernels.laplacian import Laplacian
from nbkernels.kernels.rbf import RBF
from nbkernels.tuning.leave_one_out import TINY_ERROR, LeaveOneOut, leave_one_out

_GRID_POINTS = 8  # Each costs an eigendecomposition. Too few could step over the minimum.
_DEFAULT_BOUNDS = 1e-3, 1e2  # Times the median rule's gamma: from a very wide kernel to a narrow.
_LOG_TOLERANCE = 0.05  # Brent's method stops when it knows the parameter to about 5%.


@dataclass(frozen=True, eq=False)
class BandwidthSearch:
    """What `search_bandwidth` returns.

    Attributes:
        kernel: The best kernel, which is `family(value)`.
        value: The best value of the family's parameter.
        lam: The best penalty for that kernel.
        values: All the values that were tried, in rising order.
        errors: The leave-one-out error of each value, at its own best lam. For several targets, the
            geometric mean of their errors.
    """

    kernel: Kernel
    value: float
    lam: float
    values: Doubles = field(repr=False)
    errors: Doubles = field(repr=False)


def _default_bounds(X: Rows, family: Any, seed: int) -> list[float]:
    if family is RBF:
        gamma = median_gamma(X, seed=seed)
    elif family is Laplacian:
        gamma = 1 / median_distance(X, norm=1, seed=seed)
    else:
        raise InputError("bounds are needed, unless family is RBF or Laplacian")
    return [gamma * factor for factor in _DEFAULT_BOUNDS]


def _log_grid(bounds: Any) -> list[float]:
    """Check the bounds, and return evenly spaced logarithms from one to the other."""
    if np.shape(bounds) == (2,):
        low = check_positive(bounds[0], "bounds")
        high = check_positive(bounds[1], "bounds")
        if low < high:
            return np.linspace(math.log(low), math.log(high), _GRID_POINTS).tolist()
    raise InputError(f"bounds must be a low and a higher value, not {bounds!r}")


def _log_error(path: LeaveOneOut) -> float:
    """The logarithm of the error at the best lam, averaged over the targets."""
    best = np.argmax(path.lams == path.lam)
    return float(np.log(path.errors[best] + TINY_ERROR).mean())


def _minimize(objective: Callable[[float], float], grid: list[float]) -> None:
    """Call the objective on the grid, and then by Brent's method around the grid's best point."""
    from scipy.optimize import minimize_scalar  # Here, since it is slow to import.

    best = int(np.argmin([objective(point) for point in grid]))
    low = grid[max(best - 1, 0)]
    high = grid[min(best + 1, len(grid) - 1)]
    options: Any = {"xatol": _LOG_TOLERANCE}
    minimize_scalar(objective, bounds=(low, high), method="bounded", options=options)


def search_bandwidth(
    X: Any,
    y: Any,
    family: Callable[[float], Kernel] = RBF,
    *,
    bounds: tuple[float, float] | None = None,
    lams: Any = None,
    classify: bool = False,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    max_rows: int = 2000,
    seed: int = 0,
    parallel: bool = True,
) -> BandwidthSearch:
    """Choose a kernel's bandwidth, and lam with it, by ridge's leave-one-out error.

    It warns if the best value lies at a bound.

    Args:
        X: The rows: dense, sparse or a frame.
        y: A target for each row, or several as columns. With `classify`, a label for each row.
        family: Makes a kernel from a positive number: `RBF`, `Laplacian`, or a function of yours.
        bounds: The range of that number. For `RBF` and `Laplacian`, by default, from 1e-3 to 100
            times the median rule's gamma. Any other family needs them.
        lams: The positive penalties to try with each kernel. By default 40 values, from 1e-13 to 1
            times the largest eigenvalue of its Gram matrix.
        classify: Whether y holds labels. The errors are then those of ridge on -1 and +1.
        fit_intercept: Whether the models have an unpenalised constant.
        sample_weight: A weight, not negative, for each row.
        max_rows: If more rows than this have a weight, a random sample of this size is used.
        seed: For that sample, and for the median rule's.
        parallel: Whether to use Numba's threads.

    Returns:
        A `BandwidthSearch`, with the best `kernel` and its `lam`.
    """
    X, y, sample_weight = paired(X, y, sample_weight)
    if not callable(family):
        raise TypeError(f"family must make a kernel from a number, as RBF does, not be {family!r}")
    rows = as_rows(X, "X")
    generator = np.random.default_rng(check_integer(seed, "seed", 0))
    weights = sample_weights(sample_weight, rows.count)
    if classify:
        targets = solvers.as_task(y, rows.count, "hinge", weights, class_weight=None).targets()
    else:
        targets = as_targets(y, rows.count)
    max_rows = check_integer(max_rows, "max_rows", 2)

    chosen = np.sort(generator.permutation(np.flatnonzero(weights))[:max_rows])
    sample = as_rows(rows.matrix()[chosen], "X")
    paths: dict[float, LeaveOneOut] = {}  # For each logarithm that was tried.

    def objective(log_value: float) -> float:
        kernel = as_kernel(family(math.exp(log_value)), "family's result")
        paths[log_value] = leave_one_out(
            sample,
            targets[chosen],
            kernel,
            lams,
            fit_intercept=fit_intercept,
            sample_weight=weights[chosen],
            parallel=parallel,
        )
        return _log_error(paths[log_value])

    grid = _log_grid(_default_bounds(sample, family, seed) if bounds is None else bounds)
    _minimize(objective, grid)

    # Brent's method never tries its bounds, so a point of the grid may still be the best.
    tried = sorted(paths)
    errors = np.exp([_log_error(paths[log_value]) for log_value in tried])
    best = tried[errors.argmin()]
    value = math.exp(best)
    if best in (grid[0], grid[-1]):
        warn(f"The least error is at the bound {value:.3g}: wider bounds may do better.")
    return BandwidthSearch(
        kernel=family(value), value=value, lam=paths[best].lam, values=np.exp(tried), errors=errors
    )
