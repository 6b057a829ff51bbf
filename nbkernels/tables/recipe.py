"""The kernel for a table, and how its parameters are learned.

    k = a Tabular(rates, effects) on the rough features + b Matern 3/2 on the smooth ones

The first term follows steps and thresholds, as trees do, and the second smooth functions. Each
feature has its own rate and effect, or its own length scale. They maximise the marginal likelihood
of a Gaussian process, summed over blocks of rows, by Fisher scoring. Two classes have Laplace's
approximation to the logistic likelihood. More classes are regressed on their indicators.

The prior lets all parameters of one kind move together more freely than one can leave the rest. So
a few rows get a kernel that treats the columns alike, and more rows tell them apart.

Cost: each step factors and differentiates 8 to 24 blocks of 500 rows, whatever the table's length.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from nbkernels._inputs import Doubles, Integers
from nbkernels._iteration import CONVERGED, Control, is_interrupted
from nbkernels.gp.blocks import blocks_score, near_rows, summed_score
from nbkernels.gp.data import Data
from nbkernels.gp.family import Family
from nbkernels.gp.laplace import LaplaceLikelihood
from nbkernels.gp.scoring import Likelihood, Optimum, Prior, maximise
from nbkernels.kernels.base import Kernel
from nbkernels.kernels.matern import Matern
from nbkernels.kernels.rules import LengthScaled, OnColumns
from nbkernels.kernels.tabular import Tabular

# The prior's centre, for targets of unit variance, or for log odds.
_AMPLITUDE = 0.4
_LOGISTIC_AMPLITUDE = 5.0
_NOISE = 0.3
_TOTAL_RATE = 2.0
_TOTAL_EFFECT = 1.0
_LENGTH = 1.5  # Times the root of the number of features.
# Its standard deviations, in the logarithms.
_SHARED_WIDTH = 2.0
_OWN_WIDTH = 1.5
_REACH = 12.0  # No logarithm moves further than this.
_LEAST_LAM = 1e-7  # Over k(x, x). Less would slow the solve, and gain only where there is no noise.
# An indicator is exactly 0 over most of the space. Without some noise, the likelihood would gain
# more from fitting that ever more closely than from telling the classes apart.
_INDICATOR_NOISE = 0.1
_KEPT_SHARE = 0.3  # Of that noise, in lam.

_MOST_OWN = 128  # Features of one kind that have their own parameters. The others share theirs.
_PILOT_ROWS = 2000
_PILOT_BLOCK_ROWS = 250
_PILOT_STEPS = 6
_BLOCK_ROWS = 500
_MOST_BLOCKS = 16
_STEPS = 12  # Later ones would fit the blocks better, but not new rows.
_CLOSENESS = 0.03  # Of the mode in Laplace's approximation. Its error is then the square of that.
_TOLERANCE = 0.5  # In the log likelihood.


class Learned(NamedTuple):
    """The result of `learn_kernel`."""

    kernel: Kernel  # On the features, with k(x, x) = 1.
    lam: float
    stretch: Doubles  # A factor on each feature, under which near rows are alike in the kernel.
    n_learned: float  # The effective number of parameters.


@dataclass(frozen=True)
class _Recipe:
    """Turns theta into a kernel and a noise.

    theta has the logarithms of a, b, the rates, the effects and the length scales; and then that of
    the noise, unless the likelihood is logistic.

    Attributes:
        rough: For each rough feature, the place of its parameter among those of its kind.
        smooth: The same, for each smooth feature.
    """

    rough: Integers
    smooth: Integers
    is_logistic: bool

    def sizes(self) -> list[int]:
        """Return the number of parameters of each kind."""
        n_rough = self.rough.max() + 1
        return [1, 1, n_rough, n_rough, self.smooth.max() + 1, int(not self.is_logistic)]

    def prior(self) -> Prior:
        amplitude = _LOGISTIC_AMPLITUDE if self.is_logistic else _AMPLITUDE
        rate = _TOTAL_RATE / len(self.rough)
        effect = _TOTAL_EFFECT / len(self.rough)
        length = _LENGTH * math.sqrt(len(self.smooth))
        mean = np.log([amplitude, amplitude, rate, effect, length, _NOISE]).repeat(self.sizes())
        covariances = [_SHARED_WIDTH**2 + _OWN_WIDTH**2 * np.eye(size) for size in self.sizes()]
        precision: Doubles = np.asarray(np.linalg.inv(block_diag(*covariances)), np.float64)
        return Prior(mean, precision, mean - _REACH, mean + _REACH)

    def _parameters(self, theta: Doubles) -> tuple[float, float, Doubles, Doubles, Doubles, float]:
        a, b, rates, effects, lengths, noise = np.split(np.exp(theta), np.cumsum(self.sizes()[:-1]))
        of_features = rates[self.rough], effects[self.rough], lengths[self.smooth]
        return a.item(), b.item(), *of_features, float(noise.sum())

    def __call__(self, theta: Doubles, scale: float = 1.0) -> tuple[Kernel, float]:
        a, b, rates, effects, lengths, noise = self._parameters(theta)
        places = list(range(len(rates) + len(lengths)))
        rough = OnColumns(Tabular(rates.tolist(), effects.tolist()), places[: len(rates)])
        smooth = OnColumns(LengthScaled(Matern(1.5), lengths.tolist()), places[len(rates) :])
        return (scale * a) * rough + (scale * b) * smooth, scale * noise

    def variance(self, theta: Doubles) -> float:
        """Return k(x, x)."""
        a, b, _, effects, _, _ = self._parameters(theta)
        return float(a * (1 + effects.sum()) + b)

    def stretch(self, theta: Doubles, features: Doubles) -> Doubles:
        a, b, rates, _, lengths, _ = self._parameters(theta)
        spans = np.maximum(np.ptp(features[:, : len(rates)], axis=0), 1.0)  # Above 1 for codes.
        return np.concatenate([math.sqrt(a) * rates / spans, math.sqrt(b) / lengths])


def _parameter_places(features: Doubles, y: Doubles) -> Integers:
    """Give each feature a parameter; or, among very many, those that correlate most with y."""
    if features.shape[1] <= _MOST_OWN:
        return np.arange(features.shape[1])
    centred = features - features.mean(axis=0)
    strengths = np.square(y @ centred).sum(axis=0) / (np.square(centred).sum(axis=0) + 1e-300)
    return np.minimum((-strengths).argsort().argsort(), _MOST_OWN)


def _scattered_blocks(rows: Integers, size: int) -> list[Integers]:
    """Share out the rows among an even number of blocks, for the threads; or make just one."""
    return np.array_split(rows, 2 * math.ceil(len(rows) / (2 * size)) if len(rows) > size else 1)


def learn_kernel(
    features: Doubles, n_rough: int, y: Doubles, has_classes: bool, control: Control
) -> Learned:
    """Learn the kernel and lam. If the user stops it, they are the best so far.

    Args:
        features: A row for each point.
        n_rough: How many of the features, which come first, are rough.
        y: A standardised row for each target or class. Two classes have one row of 0s and 1s.
        has_classes: Whether y holds classes.
        control: Shows the progress, and has the seed.
    """
    n = len(features)
    is_logistic = has_classes and len(y) == 1
    sample = np.random.default_rng(control.seed).permutation(n)[:_PILOT_ROWS]
    rough, smooth = np.split(features[sample], [n_rough], axis=1)
    places = _parameter_places(rough, y[:, sample]), _parameter_places(smooth, y[:, sample])
    recipe = _Recipe(*places, is_logistic)
    prior = recipe.prior()
    family = Family(recipe, prior.mean)
    least_noise = _INDICATOR_NOISE if has_classes else 0.0
    data = Data(features, y, np.full(n, least_noise), fit_intercept=False, nugget=_LEAST_LAM)

    def likelihood_of(blocks: list[Integers]) -> Likelihood:
        if not is_logistic:
            return partial(blocks_score, family, list(map(data.take, blocks)), control.parallel)
        parts = [
            LaplaceLikelihood(family, features[rows], y[0, rows], False, _CLOSENESS)
            for rows in blocks
        ]
        return partial(summed_score, family, [part.at for part in parts], control.parallel)

    optimum = Optimum(prior.mean, 0.0, CONVERGED, 0, 0.0)
    if np.ptp(y, axis=1).any():  # A constant y teaches nothing.
        blocks = _scattered_blocks(sample, _PILOT_BLOCK_ROWS)
        pilot = control.until(_TOLERANCE, _PILOT_STEPS)
        optimum = maximise(likelihood_of(blocks), prior.mean, prior, pilot)
        if not is_interrupted(optimum.stop):
            stretched = features * recipe.stretch(optimum.theta, features)
            size = _BLOCK_ROWS if n > 2 * _BLOCK_ROWS else n
            blocks = list(near_rows(stretched, np.arange(n), size, _MOST_BLOCKS))
            closely = control.until(_TOLERANCE, _STEPS)
            optimum = maximise(likelihood_of(blocks), optimum.theta, prior, closely)

    variance = recipe.variance(optimum.theta)
    kernel, noise = recipe(optimum.theta, 1 / variance)
    lam = noise + _KEPT_SHARE * least_noise / variance + _LEAST_LAM
    if is_logistic:
        lam = 1 / variance
    return Learned(kernel, lam, recipe.stretch(optimum.theta, features), optimum.n_learned)
