"""Whether a loss's four methods describe one convex function.

The Fenchel-Young inequality says that value(f) + conjugate(u) >= u f, with equality just where u is
a slope at f. That tests `conjugate` and `derivative` against `value`. It also tests `dual_step`,
since the best step b makes -b a slope at the prediction that the step leads to.
"""

import itertools
from dataclasses import asdict, dataclass

import numpy as np
from numpy.typing import ArrayLike

from nbkernels._compile import jitable, njit
from nbkernels._inputs import Doubles, check_integer
from nbkernels.losses.base import Loss, as_loss, takes_counts

_TOLERANCE = 1e-8  # Relative. It leaves room for a dual step that is solved by iteration.
_CURVATURES = (1e-3, 1.0, 1e3)  # Values of q, for long, middling and short dual steps.
_PREDICTION_SCALES = (0.3, 2.0, 8.0)  # Inside the margin, around it, and in the tails.
_PREDICTIONS_PER_SCALE = 7
_START_STRIDE = 4  # Dual steps start from only every fourth trial slope, to save time.

# What it means when each field of `LossCheck` is too large.
_PROBLEMS = {
    "inequality_error": (
        "value + conjugate falls below u f, so conjugate is too small or value is not convex"
    ),
    "derivative_error": "value + conjugate exceeds u f at u = derivative, so one of those is wrong",
    "step_error": "dual_step does not reach the maximum",
    "smoothness_error": "derivative changes faster than smoothness allows",
    "compiled_error": "it differs compiled from in Python",
}

_Step = tuple[float, float, float, float]  # The arguments of `dual_step`: y, f, a and q.


@dataclass(frozen=True)
class LossCheck:
    """What `check_loss` found: the worst relative error of each kind.

    Attributes:
        inequality_error: How far `value(y, f) + conjugate(y, u)` falls below `u * f`.
        derivative_error: How far those two sides are from equal at `u = derivative(y, f)`.
        step_error: How far they are from equal after a `dual_step`.
        smoothness_error: How much faster `derivative` changes than `smoothness` allows.
        compiled_error: How far any method's compiled result is from its result in Python.
    """

    inequality_error: float
    derivative_error: float
    step_error: float
    smoothness_error: float
    compiled_error: float


def _fenchel_young_gap(loss: Loss, y: float, f: float, u: float) -> float:
    """Return value(y, f) + conjugate(y, u) - u f, relative to the size of its terms."""
    value = loss.value(y, f)
    conjugate = loss.conjugate(y, u)
    if conjugate == np.inf:
        return np.inf
    return (value + conjugate - u * f) / (1 + abs(value) + abs(u * f))


def _worst(errors: ArrayLike) -> float:
    """Return the largest error, or 0 if none is positive, or NaN if any is NaN."""
    return float(np.max(errors, initial=0.0))


def _trial_slopes(loss: Loss, y: float, predictions: list[float]) -> list[float]:
    """Return slopes at which to try the conjugate: the derivatives, 0, and multiples of them."""
    derivatives = [loss.derivative(y, f) for f in predictions]
    multiples = [factor * u for u in derivatives for factor in (0.5, 2.0)]
    return [*derivatives, 0.0, *multiples]


def _trial_steps(loss: Loss, targets: list[float], predictions: list[float]) -> list[_Step]:
    """Return arguments for `dual_step`, each with a dual variable at which the dual is finite."""
    steps: list[_Step] = []
    for y in targets:
        slopes = _trial_slopes(loss, y, predictions)[::_START_STRIDE]
        starts = [-u for u in slopes if loss.conjugate(y, u) < np.inf]
        steps.extend(itertools.product([y], predictions, starts, _CURVATURES))
    return steps


def _inequality_error(loss: Loss, targets: list[float], predictions: list[float]) -> float:
    violations = []
    for y in targets:
        for f, u in itertools.product(predictions, _trial_slopes(loss, y, predictions)):
            violations.append(-_fenchel_young_gap(loss, y, f, u))
    return _worst(violations)


def _derivative_error(loss: Loss, targets: list[float], predictions: list[float]) -> float:
    gaps = []
    for y, f in itertools.product(targets, predictions):
        gaps.append(_fenchel_young_gap(loss, y, f, loss.derivative(y, f)))
    return _worst(np.abs(gaps))


def _step_error(loss: Loss, steps: list[_Step]) -> float:
    gaps = []
    for y, f, a, q in steps:
        b = loss.dual_step(y, f, a, q)
        new_prediction = f + q * (b - a)
        gaps.append(_fenchel_young_gap(loss, y, new_prediction, -b))
    return _worst(np.abs(gaps))


def _smoothness_error(loss: Loss, targets: list[float], predictions: list[float]) -> float:
    excesses = []
    for y in targets:
        for f, g in itertools.combinations(predictions, 2):
            curvature = (loss.derivative(y, f) - loss.derivative(y, g)) / (f - g)
            excesses.append(curvature / loss.smoothness - 1)
    return _worst(excesses)


@jitable
def _evaluate_methods(loss: Loss, steps: Doubles) -> Doubles:
    """Return the results of the four methods for each row (y, f, a, q) of `steps`."""
    results = np.empty((len(steps), 4))
    for i, (y, f, a, q) in enumerate(steps):
        results[i, 0] = loss.value(y, f)
        results[i, 1] = loss.derivative(y, f)
        results[i, 2] = loss.conjugate(y, -a)
        results[i, 3] = loss.dual_step(y, f, a, q)
    return results


@njit
def _evaluate_methods_compiled(loss: Loss, steps: Doubles) -> Doubles:
    return _evaluate_methods(loss, steps)


def _compiled_error(loss: Loss, steps: list[_Step]) -> float:
    table = np.array(steps).reshape(-1, 4)
    in_python = _evaluate_methods(loss, table)
    compiled = _evaluate_methods_compiled(loss, table)
    unequal = in_python != compiled  # Equal infinities are left out: their difference is NaN.
    differences = np.abs(in_python[unequal] - compiled[unequal])
    return _worst(differences / (1 + np.abs(in_python[unequal])))


def check_loss(loss: Loss, *, seed: int = 0) -> LossCheck:
    """Check that a loss's methods agree with each other, and give the same results compiled.

    Passing is evidence, not proof.

    Args:
        loss: The loss to check.
        seed: Seeds the targets and predictions on which it is checked.

    Returns:
        The worst error of each kind.

    Raises:
        AssertionError: If any check fails. The message lists each failure.
    """
    name = type(as_loss(loss)).__name__
    rng = np.random.default_rng(check_integer(seed, "seed", least=0))
    targets = [-1.0, 1.0] if loss.classifies else (2 * rng.standard_normal(3)).tolist()
    if takes_counts(loss):
        targets = [0.0, *map(abs, targets)]
    scales = np.tile(_PREDICTION_SCALES, _PREDICTIONS_PER_SCALE)
    random_predictions = rng.standard_normal(len(scales)) * scales
    predictions = [0.0, 1.0, -1.0, *random_predictions.tolist()]  # Kinks tend to lie at these.
    steps = _trial_steps(loss, targets, predictions)

    check = LossCheck(
        inequality_error=_inequality_error(loss, targets, predictions),
        derivative_error=_derivative_error(loss, targets, predictions),
        step_error=_step_error(loss, steps),
        smoothness_error=_smoothness_error(loss, targets, predictions),
        compiled_error=_compiled_error(loss, steps),
    )
    failures = [
        f"{_PROBLEMS[kind]} (by {error:.2g})"
        for kind, error in asdict(check).items()
        if not error <= _TOLERANCE  # So that NaN fails too.
    ]
    if failures:
        raise AssertionError(f"{name}: " + "; ".join(failures))
    return check
