"""Learning a kernel and a noise: from several guesses, through ever truer likelihoods.

A few hundred rows, the *pilot*, take the best guesses most of the way at little cost. The best of
those then climbs each *stage* in turn, so the dearest likelihood is evaluated only a few times.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from nbkernels._compile import InputError
from nbkernels._inputs import Doubles
from nbkernels._iteration import CONVERGED, Control, is_interrupted
from nbkernels.gp.blocks import blocks_score, near_rows
from nbkernels.gp.data import Data, dense_rows
from nbkernels.gp.family import Family
from nbkernels.gp.geometry import column_stretch
from nbkernels.gp.innovations import InnovationsLikelihood
from nbkernels.gp.scoring import Likelihood, Optimum, Prior, maximise
from nbkernels.gp.starts import Guesser, rescaled, spread_of
from nbkernels.gp.state_space import filter_errors
from nbkernels.gp.vecchia import sampled_levels, vecchia_errors
from nbkernels.kernels.base import Kernel
from nbkernels.kernels.parameters import KernelParameter
from nbkernels.pairwise.copies import find_every_copy
from nbkernels.pairwise.gram import gram_diagonal

EXACT = "exact"
BLOCKS = "blocks"
VECCHIA = "vecchia"
STATE_SPACE = "state space"

NUGGET = 1e-10  # See `Data`.

_LEAST_NUGGET = 3e-14  # About the rounding error of a Cholesky factor.
_RARELY = 0.05  # Of the repeated points, so many may have another y, in `without_repeats`;
_SELDOM = 0.2  # and so many pairs of rows may have the same.
_NO_LIKELIHOOD = (
    "the likelihood has no finite value or gradient at any first guess: the kernel is not positive "
    "semi-definite, or has no derivative in a parameter, which `fixed` can hold"
)

# Standard deviations of the prior, on the parameters' logarithms. A user's kernel may have any
# scales. Ours has many parameters, for which a few rows would otherwise find extreme values.
_GIVEN_WIDTH = 20.0
_SHARED_WIDTH = 1.8  # Of what the entries of a vector, such as the length scales, have in common.
_OWN_WIDTH = 1.4  # Of each entry's difference from that.
_NOISE_WIDTH = 3.0
_DEFAULT_TILT = np.array([1.0, 0.01])  # The prior's variances of the smooth and the rough term.
# The prior's noise, over the variance of y. Being so high, it always leans towards more noise. That
# decides wherever a rough function would explain the data equally well (Chung and others, 2013).
_DEFAULT_NOISE = 100.0
_REACH = 35.0  # No logarithm moves further than this from the guesses.

_PILOT_ROWS = 224  # In each of its two blocks: one from all over the data, and one from one place.
_MOST_CLIMBS = 3  # Of guesses from the data, beside the kernel as given.
_HOPELESS = 0.5  # A guess that trails the best by this much for each row is left out.
_PILOT_WIDTH = 3.0
_PILOT_TOLERANCE = 0.1
_PILOT_ITERATIONS = 10

_TOLERANCE_ROWS = 2000  # With more rows than this, the tolerance grows in proportion.
_APPROXIMATE_SLACK = 100.0  # An approximate likelihood is maximised so many times less closely.
_LEAST_BLOCK_ROWS = 500
_MOST_BLOCK_ROWS = 1000
_LEAST_BLOCKS = 6
_MOST_BLOCKS = 24
_BLOCK_WORK = (
    15.0  # The blocks' cubes add up to this times n^2, so learning costs less than solving.
)
_WINDOW_ROWS = 1 << 14  # A long series is learned on so many rows first.
VECCHIA_NEIGHBOURS = 30
VECCHIA_LEVEL_ROWS = 8192


class Learned(NamedTuple):
    """The result of `learn`."""

    kernel: Kernel
    white: float  # The noise of every row, beyond what was known. It includes the nugget.
    optimum: Optimum


def without_repeats(data: Data) -> Data:
    """Drop measurements that were entered more than once, which would pass for an absence of noise.

    Those are rows with the same x and the same y. But real replicates also agree, if y takes few
    values. So nothing is dropped unless nearly all replicates agree, and other rows seldom do.
    """
    next_copy = find_every_copy(dense_rows(data.X))
    earlier = np.flatnonzero(next_copy >= 0)
    if len(earlier) == 0:
        return data
    agrees = (data.y[:, earlier] == data.y[:, next_copy[earlier]]).all(axis=0)
    n_repeated = len(np.setdiff1d(earlier, next_copy))
    _, counts = np.unique(data.y, axis=1, return_counts=True)
    chance = np.sum((counts / len(data.X)) ** 2)  # That two rows at random have the same y.
    if np.count_nonzero(~agrees) > _RARELY * n_repeated or chance > _SELDOM:
        return data
    return data.take(np.delete(np.arange(len(data.X)), next_copy[earlier[agrees]]))


def pilot_blocks(data: Data, seed: int) -> list[Data]:
    """Return all the rows if they are few, and else the pilot's two blocks."""
    n = len(data.X)
    if n <= 2 * _PILOT_ROWS:
        return [data]
    scattered = np.random.default_rng(seed).choice(n, _PILOT_ROWS, replace=False)
    offsets = (data.X - data.X[scattered[0]]) / spread_of(data.X[scattered])
    near = np.argpartition(np.einsum("ij,ij->i", offsets, offsets), _PILOT_ROWS)[:_PILOT_ROWS]
    return [data.take(scattered), data.take(near)]


def near_blocks(data: Data, stretch: Doubles, is_final: bool) -> list[Data]:
    """Return the blocks on which a table is learned. They are few, unless no stage follows."""
    n = len(data.X)
    work = _BLOCK_WORK * n * n if is_final else 0.0
    size = int(np.clip(np.cbrt(work / _LEAST_BLOCKS), _LEAST_BLOCK_ROWS, _MOST_BLOCK_ROWS))
    count = int(np.clip(2 * round(work / size**3 / 2), _LEAST_BLOCKS, _MOST_BLOCKS))
    return [data.take(rows) for rows in near_rows(data.X * stretch, np.arange(n), size, count)]


class _Stages:
    """The likelihoods after the pilot's. Each is made once `theta` has climbed the one before."""

    def __init__(self, family: Family, data: Data, theta: Doubles, control: Control) -> None:
        self.family = family
        self.data = data
        self.theta = theta
        self.control = control

    def of(self, method: str) -> Iterator[tuple[Likelihood, bool]]:
        """Yield each likelihood, and whether it is the exact one."""
        data = self.data
        n = len(data.X)
        if method == STATE_SPACE:
            if n > 4 * _WINDOW_ROWS:
                yield self._by_filter(data.take(slice(n // 2, n // 2 + _WINDOW_ROWS))), False
            yield self._by_filter(data), True
            return
        if method != EXACT or n > 2 * _LEAST_BLOCK_ROWS:
            yield self._by_blocks(near_blocks(data, self._stretch(), method == BLOCKS)), False
        if method == EXACT:
            yield self._by_blocks([data]), True
        elif method == VECCHIA:
            yield self._by_neighbours(), False

    def _stretch(self) -> Doubles:
        kernel, _ = self.family.build(self.theta)
        return column_stretch(kernel, self.data.X)

    def _by_blocks(self, blocks: list[Data]) -> Likelihood:
        return partial(blocks_score, self.family, blocks, self.control.parallel)

    def _by_filter(self, data: Data) -> Likelihood:
        errors = partial(filter_errors, data, data.with_ones())
        return InnovationsLikelihood(self.family.build, errors, data, self.control.parallel)

    def _by_neighbours(self) -> Likelihood:
        data = self.data
        parallel = self.control.parallel
        stretched = data.X * self._stretch()
        sizes = VECCHIA_NEIGHBOURS, VECCHIA_LEVEL_ROWS
        levels = sampled_levels(stretched, *sizes, self.control.seed, parallel)
        errors = partial(vecchia_errors, data, data.with_ones(), levels, False)
        return InnovationsLikelihood(self.family.build, errors, data, parallel)


def _tethered(prior: Prior, theta: Doubles) -> Prior:
    """Return a prior for a sample of the rows, which keeps the parameters near theta.

    A sample may see no use in a column, and send its length scale so far out that all the rows
    would have no gradient there to bring it back.
    """
    precision = np.eye(len(theta)) / _PILOT_WIDTH**2
    is_looser = prior.precision.trace() < precision.trace()
    return prior._replace(mean=theta, precision=precision) if is_looser else prior


def climb(
    family: Family, data: Data, starts: list[Doubles], prior: Prior, method: str, control: Control
) -> Optimum:
    """Take the best of these values of theta through the pilot and the method's stages."""
    blocks = pilot_blocks(data, control.seed)
    pilot = partial(blocks_score, family, blocks, control.parallel)
    rough = control.until(_PILOT_TOLERANCE, min(_PILOT_ITERATIONS, control.max_iter))
    optima = [
        maximise(pilot, theta, prior if len(blocks) == 1 else _tethered(prior, theta), rough)
        for theta in starts
    ]
    optimum = max(optima, key=lambda optimum: optimum.value)
    stages = _Stages(family, data, optimum.theta, control)
    tol = control.tol * max(len(data.X) / _TOLERANCE_ROWS, 1.0)
    for likelihood, is_exact in () if is_interrupted(optimum.stop) else stages.of(method):
        closeness = control.until(tol if is_exact else _APPROXIMATE_SLACK * tol, control.max_iter)
        optimum = maximise(likelihood, stages.theta, prior, closeness)
        stages.theta = optimum.theta
        if is_interrupted(optimum.stop):
            break
    return optimum


def _default_prior(guesser: Guesser) -> tuple[Doubles, Doubles]:
    """Return the mean and the precision of the prior for the default kernel."""
    kernel = guesser.from_data(guesser.given, 1.0, _DEFAULT_TILT)
    mean = guesser.coordinates.theta_of(kernel, _DEFAULT_NOISE * guesser.variance)
    blocks = []
    for parameter in guesser.free.values():
        own = _OWN_WIDTH**2 * np.eye(len(parameter.values))
        blocks.append(np.linalg.inv(_SHARED_WIDTH**2 + own))
    if guesser.white:
        blocks.append(np.eye(1) / _NOISE_WIDTH**2)
    return mean, block_diag(*blocks)


def learn(
    data: Data,
    kernel: Kernel,
    free: list[KernelParameter],
    learns_noise: bool,
    is_default: bool,
    method: str,
    control: Control,
) -> Learned:
    """Maximise the likelihood in the free parameters, and in the white noise if that is learned.

    y must be centred if it has an intercept, and a series must be sorted.
    """
    data = without_repeats(data)._replace(nugget=_LEAST_NUGGET)
    guesser = Guesser(data, pilot_blocks(data, control.seed), kernel, free, learns_noise)
    # A term such as `Linear` on dates is nearly all a constant, of which a share would be huge.
    whole, varying = guesser.term_variances(guesser.from_data(kernel, 1.0, None))
    nugget = max(
        NUGGET * np.min(varying / (whole + 1e-300), where=varying > 0, initial=1.0), _LEAST_NUGGET
    )
    data = data._replace(nugget=nugget)
    guesser.pilot = pilot_blocks(data, control.seed)
    coordinates = guesser.coordinates
    guesses = guesser.guesses()[: 1 if is_default else _MOST_CLIMBS]
    best = guesses[0]
    if not data.y.any():  # Every likelihood would rise without end, as the variances fell to zero.
        return Learned(best.kernel, best.white, Optimum(np.empty(0), 0.0, CONVERGED, 0, 0.0))
    if not is_default:
        guesses.insert(0, guesser.ranked(guesser.given))
    least = max(guess.value for guess in guesses) - _HOPELESS * guesser.pilot[0].y.size
    starts = [coordinates.theta_of(*guess[:2]) for guess in guesses if guess.value >= least]
    starts = list(np.unique(starts, axis=0))

    mean = coordinates.theta_of(best.kernel, best.white)
    precision = np.eye(len(mean)) / _GIVEN_WIDTH**2
    if is_default:
        mean, precision = _default_prior(guesser)
    low = np.min([mean, *starts], axis=0) - _REACH
    high = np.max([mean, *starts], axis=0) + _REACH
    optimum = climb(
        guesser.family, data, starts, Prior(mean, precision, low, high), method, control
    )
    if optimum.value == -math.inf:
        raise InputError(_NO_LIKELIHOOD)
    kernel, white = coordinates(optimum.theta)
    if learns_noise:
        white += nugget * np.median(gram_diagonal(kernel, guesser.sample))
    if is_default and guesser.can_rescale(kernel):
        # Parameters fitted to few rows make them look more predictable than new rows will be. This
        # is Akaike's final prediction error, which makes up for that.
        n = len(data.X) - data.fit_intercept
        inflation = (n + optimum.n_learned) / max(n - optimum.n_learned, 1.0)
        kernel = rescaled(kernel, inflation)
        white *= inflation
    return Learned(kernel, float(white), optimum)
