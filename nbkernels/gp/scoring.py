"""Fisher scoring in a trust region: maximise a log likelihood, plus a normal prior, within bounds.

Each evaluation gives the *information* beside the gradient g. That is the curvature which the
likelihood would have if the model were true. It needs only first derivatives and is never
indefinite, and it sees at once that a period may be a million times stiffer than an amplitude.

Step: s = inv(B + mu I) g, with the least mu that keeps every entry of s within the radius. B is the
information plus a part of diag(|g|). As an amplitude falls towards zero, the information of its
logarithm vanishes faster than the gradient does, and that term is then the curvature. The radius
shrinks after a step that gains less than it promised.

Stop: when the step of the largest radius promises at most tol, in units of the log likelihood.
Or when even far shorter steps gain nothing, as where rounding error or a kernel's own limits end
the climb. That counts as converged only if what was promised is insignificant.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nbkernels._inputs import Doubles
from nbkernels._iteration import CONVERGED, ITERATION_LIMIT, RUNNING, STALLED, Control

_MOST_RADIUS = 2.0  # No parameter changes by more than a factor of exp(2) in a step.
_INSIGNIFICANT = 0.5  # Within this of the maximum, theta is within its own standard error.
_POOR_SHARE = 0.25  # A step that gains less than this share of its promise shrinks the radius,
_GOOD_SHARE = 0.6  # and one that gains more than this lets it grow.
_FLAT_CURVATURE = 0.25  # This share of |g| is added to the information: see above.
_DAMPINGS = 2.0 ** np.arange(-60, 12, 0.5)  # The values of mu, for a gradient and a radius of 1.


class Score(NamedTuple):
    """A log likelihood at one theta, with its derivatives."""

    value: float
    gradient: Doubles
    information: Doubles


# It returns None where the covariance has no Cholesky factor.
Likelihood = Callable[[Doubles], Score | None]


class Prior(NamedTuple):
    """A normal distribution of theta, cut off at bounds. A precision of zero makes it flat."""

    mean: Doubles
    precision: Doubles
    low: Doubles
    high: Doubles


class Optimum(NamedTuple):
    """Where the optimiser stopped, and why."""

    theta: Doubles
    value: float  # The log likelihood plus the log prior.
    stop: int
    iterations: int
    promise: float  # What one more step was expected to gain.
    n_learned: float = 0.0  # The effective number of parameters: those that the data decide.


def posterior(likelihood: Likelihood, prior: Prior, theta: Doubles) -> Score | None:
    """Return the score with the prior added, or None if theta is out of the question."""
    score = likelihood(theta)
    if score is None or not all(np.isfinite(part).all() for part in score):
        return None
    pull = prior.precision @ (theta - prior.mean)
    return Score(
        value=score.value - float(pull @ (theta - prior.mean)) / 2,
        gradient=score.gradient - pull,
        information=score.information + prior.precision,
    )


def _damped_step(B: Doubles, gradient: Doubles, radius: float) -> Doubles:
    """Return inv(B + mu I) times the gradient, for about the least mu that fits the radius."""
    if not gradient.any():
        return gradient
    eigenvalues, vectors = np.linalg.eigh(B)
    dampings = _DAMPINGS * np.abs(gradient).max() / radius
    curvatures = np.maximum(eigenvalues, 0) + dampings[:, np.newaxis]
    steps = (gradient @ vectors / curvatures) @ vectors.T
    fits = np.abs(steps).max(axis=1) <= radius
    return np.array(steps[fits.argmax()])


def _step(
    B: Doubles, gradient: Doubles, theta: Doubles, prior: Prior, radius: float
) -> tuple[Doubles, float]:
    """Return a step within the radius and the bounds, and the gain that it promises."""
    step = np.zeros(len(theta))
    is_free = ~np.where(gradient > 0, theta >= prior.high, theta <= prior.low)
    while is_free.any():
        # An entry that would cross a bound stops there, and the others are solved for again.
        step[is_free] = 0.0
        remaining = (gradient - B @ step)[is_free]
        step[is_free] = _damped_step(B[np.ix_(is_free, is_free)], remaining, radius)
        has_crossed = (theta + step < prior.low) | (theta + step > prior.high)
        step = np.clip(theta + step, prior.low, prior.high) - theta
        if not (has_crossed & is_free).any():
            break
        is_free &= ~has_crossed
    return step, float(gradient @ step - step @ B @ step / 2)


def _attempt(likelihood: Likelihood, prior: Prior, theta: Doubles) -> Score | None:
    try:
        return posterior(likelihood, prior, theta)
    except ValueError:  # A user's kernel refuses these parameters, or is not finite with them.
        return None


def maximise(likelihood: Likelihood, theta: Doubles, prior: Prior, control: Control) -> Optimum:
    """Climb from theta. If the likelihood is undefined there, the value is minus infinity."""
    theta = np.clip(theta, prior.low, prior.high)
    current = posterior(likelihood, prior, theta)
    if current is None:
        return Optimum(theta, -math.inf, STALLED, 0, math.inf)
    radius = _MOST_RADIUS
    iterations = 0
    is_blocked = False
    while True:
        B = current.information + _FLAT_CURVATURE * np.diag(np.abs(current.gradient))
        step, promise = _step(B, current.gradient, theta, prior, _MOST_RADIUS)
        stop = control.show_iteration(iterations, promise, "learning")
        if abs(promise) <= control.tol:
            stop = CONVERGED
        elif stop == RUNNING and iterations >= control.max_iter:
            stop = ITERATION_LIMIT
        elif stop == RUNNING and is_blocked:
            stop = CONVERGED if abs(promise) <= _INSIGNIFICANT else STALLED
        if stop != RUNNING:
            left_to_prior = np.trace(np.linalg.pinv(B, hermitian=True) @ prior.precision)
            n_learned = len(theta) - float(left_to_prior)
            return Optimum(theta, current.value, stop, iterations, abs(promise), n_learned)

        if radius < _MOST_RADIUS:
            step, promise = _step(B, current.gradient, theta, prior, radius)
        moved = np.clip(theta + step, prior.low, prior.high)
        trial = _attempt(likelihood, prior, moved)
        iterations += 1
        length = np.abs(step).max()
        gain = -math.inf if trial is None else trial.value - current.value
        if gain < _POOR_SHARE * abs(promise):
            radius = length / 3
        elif gain > _GOOD_SHARE * promise:
            radius = min(max(radius, 3 * length), _MOST_RADIUS)
        is_blocked = gain <= 0 and abs(promise) <= control.tol / 10
        if trial is not None and gain > 0:
            theta = moved
            current = trial
