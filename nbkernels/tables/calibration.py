"""From honest scores to probabilities and error bars.

A *link* turns each class's score s into its log odds: its own offset, plus a weighted sum of rising
functions of s. Scores that were regressed on indicators crowd near 0 and 1 where the classes are
nearly separable, so three of those functions are steep there. The weights and the offsets minimise
the log loss of the honest scores, under a weak prior.

An error bar is the Gaussian process's deviation given the nearest rows, times a factor that depends
on the prediction, since errors often grow with it. The factor is fitted to the honest residuals,
and the residuals that remain give each interval its width, as in split conformal prediction.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from nbkernels._compile import jitable
from nbkernels._inputs import Doubles, Integers

LINK_TERMS = 4
COVERAGES = np.linspace(0.0, 1.0, 201)  # `Spread.widths` has an entry for each.

_STEEP = 0.03
_GENTLE = 0.15
_LINK_OF_LOG_ODDS = np.array([1.0, 0.0, 0.0, 0.0])
_LINK_OF_INDICATORS = np.array([3.0, 0.3, 0.3, 0.3])
_LOG_ODDS_WIDTH = 0.2  # The prior's deviations: of the weight on a score that is log odds already,
_INDICATOR_WIDTH = 1.0  # of the other weights' logarithms,
_OFFSET_WIDTH = 0.3  # and of the offsets.
_FREE_WIDTH = 1.5  # Of all those, for scores that may be overfitted.
_DOUBT = 0.3  # Each class counts as having this much of one more row, which is of another class.

_ROWS_PER_KNOT = 150
_MOST_KNOTS = 5
_NORMAL_WIDTH = 1.959964  # So many deviations hold
_NORMAL_COVERAGE = 0.95  # this share of a normal distribution.


@jitable
def link_terms(score: Doubles) -> tuple[Doubles, Doubles, Doubles, Doubles]:
    """Return the rising functions, of one score or an array of them."""
    near_zero = np.arcsinh(score / _STEEP), np.arcsinh(score / _GENTLE)
    return score, near_zero[0], near_zero[1], np.arcsinh((score - 1) / _GENTLE)


class Link(NamedTuple):
    """The weight of each of `link_terms`, and the offset of each score."""

    weights: Doubles
    offsets: Doubles


def log_probabilities(log_odds: Doubles) -> Doubles:
    """Return a row for each class. Two classes have one row of log odds, for the second."""
    if len(log_odds) == 1:
        log_odds = np.vstack([np.zeros_like(log_odds), log_odds])
    return np.asarray(log_softmax(log_odds, axis=0))


def linked(link: Link, scores: Doubles) -> Doubles:
    """Return the log odds of scores that have a row for each of the link's offsets."""
    return np.tensordot(link.weights, link_terms(scores), 1) + link.offsets[:, np.newaxis]


def fit_link(scores: Doubles, labels: Integers, weights: Doubles, may_be_overfitted: bool) -> Link:
    """Fit the link. One row of scores is log odds, and several were regressed on indicators.

    If the scores `may_be_overfitted`, the link is free to flatten them to the classes' shares.
    """
    is_binary = len(scores) == 1
    centre = _LINK_OF_LOG_ODDS if is_binary else _LINK_OF_INDICATORS
    width = _LOG_ODDS_WIDTH if is_binary else _INDICATOR_WIDTH
    widths = np.repeat([width, _OFFSET_WIDTH], [LINK_TERMS, len(scores)])
    if may_be_overfitted:
        widths[:] = _FREE_WIDTH
    terms = np.array(link_terms(scores))
    # The targets are softened, as Platt's are. Otherwise a few rows that happen to have no error
    # would make every probability 0 or 1.
    n_classes = max(len(scores), 2)
    doubts = _DOUBT / (np.bincount(labels)[labels] + 2)
    is_own = labels == np.arange(n_classes)[:, np.newaxis]
    targets = np.where(is_own, 1 - doubts, doubts / (n_classes - 1))

    def link_at(standard: Doubles) -> Link:
        logarithms, offsets = np.split(widths * standard, [LINK_TERMS])
        return Link(centre * np.exp(logarithms), offsets)

    def objective(standard: Doubles) -> tuple[float, Doubles]:
        link = link_at(standard)
        logs = log_probabilities(np.tensordot(link.weights, terms, 1) + link.offsets[:, np.newaxis])
        slopes = ((np.exp(logs) - targets) * weights)[-len(scores) :]
        gradient = np.append(link.weights * np.tensordot(terms, slopes, 2), slopes.sum(axis=1))
        loss = -np.sum(logs * targets * weights)
        return float(loss + standard @ standard / 2), widths * gradient + standard

    return link_at(minimize(objective, np.zeros(len(widths)), jac=True, method="L-BFGS-B").x)


class Spread(NamedTuple):
    """The size of the errors, with a row for each target.

    Attributes:
        knots: Rising predictions.
        factors: At each, the factor on the process's deviation. Between them it is linear.
        widths: For each of `COVERAGES`, the half width of an interval, in standard deviations.
    """

    knots: Doubles
    factors: Doubles
    widths: Doubles


def _spread_of_target(predictions: Doubles, sizes: Doubles) -> tuple[Doubles, Doubles, Doubles]:
    """`sizes` are those of the residuals, over the process's deviations."""
    n = len(sizes)
    groups = np.array_split(predictions.argsort(), np.clip(n // _ROWS_PER_KNOT, 1, _MOST_KNOTS))
    knots = np.array([np.median(predictions[rows]) for rows in groups])
    # A group without any error still gets a little of the others'.
    factors = np.array([(sizes[rows].sum() + sizes.mean()) / (len(rows) + 1) for rows in groups])
    scaled = np.sort(sizes / np.maximum(np.interp(predictions, knots, factors), math.ulp(0.0)))
    # A new residual is below the kth of n with the probability k / (n + 1).
    widths = np.interp(COVERAGES * (n + 1), np.arange(n + 1), np.append(0.0, scaled))
    deviation = float(np.interp(_NORMAL_COVERAGE, COVERAGES, widths)) / _NORMAL_WIDTH
    return knots, factors * deviation, widths / (deviation or 1.0)


def fit_spread(predictions: Doubles, residuals: Doubles, deviations: Doubles) -> Spread:
    """Fit the spread, so that 1.96 standard deviations hold 95% of these residuals.

    The first two arguments have a row for each target, and `deviations` are the process's.
    """
    of_targets = map(_spread_of_target, predictions, np.abs(residuals) / deviations)
    return Spread(*map(np.array, zip(*of_targets, strict=True)))
