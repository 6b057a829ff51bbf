"""The final solve of `fit_gp`: from a kernel and a noise to the posterior given all the rows.

Learning may have seen only blocks of the rows. This solve is the first to see them all, so it also
corrects two things that blocks can miss: too little noise, and the covariance's overall scale.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from nbkernels._inputs import Backend, Doubles
from nbkernels._iteration import CONVERGED, RUNNING, Control, Report, new_report
from nbkernels.gp.data import Data
from nbkernels.gp.geometry import column_stretch
from nbkernels.gp.innovations import Evidence
from nbkernels.gp.learning import BLOCKS, EXACT, NUGGET, STATE_SPACE
from nbkernels.gp.posterior import Exact, Iterative, Local, Posterior, Series
from nbkernels.gp.starts import rescaled
from nbkernels.kernels.base import Kernel

_MOST_FACTORED_ROWS = 6000  # A Cholesky factor then takes one second and 300 MB.
_MOST_NOISE_SHORTFALL = 2.0  # Sampling alone makes blocks miss the noise by a smaller factor.


class Solution(NamedTuple):
    """A fitted posterior, and what fitting it gave."""

    posterior: Posterior
    evidence: Evidence
    coef: Doubles  # A row for each target, which is empty unless the mean is a kernel expansion.
    report: Report | None = None  # That of conjugate gradients.


def _solve_once(
    kernel: Kernel, data: Data, method: str, backend: Backend, control: Control
) -> Solution:
    """Choose the kind of posterior that suits the method and the size, and fit it."""
    n = len(data.X)
    no_coef = np.empty((len(data.y), 0))
    is_small = n <= _MOST_FACTORED_ROWS and 8.0 * n * n <= control.budget
    if method == EXACT or (method == BLOCKS and is_small):
        exact = Exact(kernel, data)
        return Solution(exact, *exact.fit())
    if not data.noise.all():
        data = data._replace(nugget=NUGGET)
    if method == STATE_SPACE:
        series = Series(kernel, data)
        return Solution(series, series.fit(), no_coef)

    local = Local(kernel, data, column_stretch(kernel, data.X), 0, 0.0)
    local.choose_neighbours(control.parallel)
    if method == BLOCKS and control.poll() == RUNNING:
        iterative = Iterative(kernel, data, local.stretch, local.n_neighbors, 0.0)
        evidence, coef, report = iterative.fit_mean(backend, control)
        if control.poll() == RUNNING or report.converged:
            return Solution(iterative, evidence, coef, report)
    # If time has run out, blocks also fall back on the nearest rows. Unfinished CG would be worse.
    stop = control.poll() if method == BLOCKS else CONVERGED
    return Solution(local, local.fit(control), no_coef, new_report(stop, 0, 0.0, method))


def solve(
    kernel: Kernel,
    data: Data,
    method: str,
    backend: Backend,
    control: Control,
    is_noise_learned: bool,
) -> Solution:
    """Condition the process on data whose noise includes any learned part. CG uses the back end.

    Blocks may miss the few rows that contradict their neighbours, and so learn far too little
    noise. But at any maximum of the likelihood of all the rows, the noise is at least the
    mean square of the residuals. If they show such a shortfall, this solves again with that noise.
    """
    solution = _solve_once(kernel, data, method, backend, control)
    if not (is_noise_learned and method == BLOCKS and solution.coef.size):
        return solution
    if control.poll() != RUNNING:  # After a stop, a second solve could give only the nearest rows.
        return solution
    data = solution.posterior.data
    mean_square = float(np.mean((data.noise * solution.coef) ** 2))
    if mean_square <= _MOST_NOISE_SHORTFALL * data.noise.max():
        return solution
    del solution  # Two Cholesky factors might not fit in the budget.
    noisier = data._replace(noise=np.full(len(data.X), mean_square))
    return _solve_once(kernel, noisier, method, backend, control)


def at_best_scale(solution: Solution) -> Solution:
    """Scale the kernel and the noise together to their best amplitude for all the rows.

    Blocks see only a part of the rows, and the solve gives that amplitude at no extra cost.
    """
    old: Any = solution.posterior
    data = old.data
    scale = float(np.vdot(data.y, solution.coef)) / data.y.size
    if not scale > 0:
        return solution
    gain = data.y.size * (scale - 1 - math.log(scale)) / 2
    value, intercepts, intercept_variance = solution.evidence
    evidence = Evidence(value + gain, intercepts, scale * intercept_variance)
    kernel = rescaled(old.kernel, scale)
    data = data._replace(noise=scale * data.noise)
    posterior = Iterative(kernel, data, old.stretch, old.n_neighbors, old.tightening)
    return Solution(posterior, evidence, solution.coef / scale, solution.report)
