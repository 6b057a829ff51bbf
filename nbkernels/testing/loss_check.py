"""Whether a loss's four methods describe one convex function.

The Fenchel-Young inequality says that value(f) + conjugate(u) >= u f, with equality just where u is
a slope at f. The dual step b makes -b a slope at the prediction that the step leads to.
"""

import itertools
from dataclasses import dataclass

import numba
import numpy as np

from nbkernels._inputs.arrays import Doubles
from nbkernels._inputs.parameters import whole
from nbkernels.losses.base import Loss, as_loss

_TOLERANCE = 1e-8
_CURVATURES = 1e-3, 1.0, 1e3


@dataclass(frozen=True)
class LossCheck:
    """What `check_loss` found: the worst relative error of each kind."""

    inequality_error: float
    derivative_error: float
    step_error: float
    smoothness_error: float
    compiled_error: float


def _slack(loss: Loss, y: float, f: float, u: float) -> float:
    """value + conjugate - u f, relative to its terms."""
    value, conjugate = loss.value(y, f), loss.conjugate(y, u)
    if conjugate == np.inf:
        return np.inf
    return (value + conjugate - u * f) / (1 + abs(value) + abs(u * f))


def _all_methods(loss: Loss, cases: Doubles) -> Doubles:
    out = np.empty((len(cases), 4))
    for i, (y, f, a, q) in enumerate(cases):
        out[i] = (
            loss.value(y, f),
            loss.derivative(y, f),
            loss.conjugate(y, -a),
            loss.dual_step(y, f, a, q),
        )
    return out


def check_loss(loss: Loss, *, seed: int = 0) -> LossCheck:
    """Check a loss on seeded targets and predictions, and that it is the same compiled.

    It raises an `AssertionError` that lists each failure. Passing is evidence, not proof.
    """
    name, rng = type(as_loss(loss)).__name__, np.random.default_rng(whole(seed, "seed", 0))
    targets = [-1.0, 1.0] if loss.classifies else (2 * rng.standard_normal(3)).tolist()
    predictions = [0.0, 1.0, -1.0, *(rng.standard_normal(21) * np.tile([0.3, 2, 8], 7)).tolist()]
    below, tight, stepped, steep, cases = [0.0], [], [], [0.0], []
    for y in targets:
        slopes = [loss.derivative(y, f) for f in predictions]
        tight += [_slack(loss, y, f, u) for f, u in zip(predictions, slopes, strict=True)]
        pairs = itertools.permutations(zip(predictions, slopes, strict=True), 2)
        steep += [(u - v) / (f - g) / loss.smoothness - 1 for (f, u), (g, v) in pairs]
        slopes += [0.0, *(scale * u for u in slopes for scale in (0.5, 2.0))]
        below += [-_slack(loss, y, f, u) for f, u in itertools.product(predictions, slopes)]
        starts = [-u for u in slopes[::4] if loss.conjugate(y, u) < np.inf]
        for f, a, q in itertools.product(predictions, starts, _CURVATURES):
            b = loss.dual_step(y, f, a, q)
            stepped.append(_slack(loss, y, f + q * (b - a), -b))
            cases.append((y, f, a, q))
    table = np.array(cases).reshape(-1, 4)
    plain, compiled = _all_methods(loss, table), numba.njit(_all_methods)(loss, table)
    differ = plain != compiled
    mismatch = np.abs(plain[differ] - compiled[differ]) / (1 + np.abs(plain[differ]))
    sizes = below, np.abs(tight), np.abs(stepped), steep, mismatch
    errors = [float(np.max(size, initial=0.0)) for size in sizes]
    problems = (
        "value + conjugate falls below u f, so conjugate is too small or value is not convex",
        "value + conjugate exceeds u f at u = derivative, so one of those is wrong",
        "dual_step does not reach the maximum",
        "derivative changes faster than smoothness allows",
        "it differs compiled from in Python",
    )
    found = zip(problems, errors, strict=True)
    if failures := [f"{text} (by {error:.2g})" for text, error in found if not error <= _TOLERANCE]:
        raise AssertionError(f"{name}: " + "; ".join(failures))
    return LossCheck(*errors)
