"""From what a user gives a `fit_*` function to what its core takes. Python only."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nbkernels._compile.faults import InputError
from nbkernels._inputs.arrays import Doubles, Floats, Integers
from nbkernels._inputs.labels import class_weights, encode_labels
from nbkernels._inputs.targets import as_targets, sample_weights
from nbkernels.linalg.report import CONVERGED, new_report
from nbkernels.losses.base import Loss
from nbkernels.losses.epsilon_insensitive import EpsilonInsensitive
from nbkernels.losses.hinge import Hinge
from nbkernels.losses.logistic import Logistic
from nbkernels.losses.squared import Squared
from nbkernels.losses.squared_hinge import SquaredHinge
from nbkernels.solvers._problem import Fit

# The score of a class that has no rows. It is finite, even in float32, so that it can be averaged.
NEVER_PREDICTED = -1e30
_LOSSES: dict[str, Loss] = {
    "hinge": Hinge(),
    "squared_hinge": SquaredHinge(),
    "logistic": Logistic(),
    "squared": Squared(),
    "epsilon_insensitive": EpsilonInsensitive(),
}


class Task(NamedTuple):
    """With a loss that classifies, y holds indices into `classes`; otherwise that is None."""

    loss: Loss
    y: Floats | Integers
    weights: Doubles
    classes: Any

    def present(self) -> Any:
        """For each class, whether it has a row with a weight."""
        return np.bincount(self.y, self.weights, len(self.classes)) > 0

    def targets(self, every_class: bool = False) -> Floats:
        """y for a core. Two classes are -1 and +1; more are a column each, against the rest.

        A class that is not `present` has no column, unless `every_class` asks for it.
        """
        if self.classes is None:
            return self.y
        if len(self.classes) == 2:
            return 2.0 * self.y - 1
        return np.where(self.y[:, None] == np.flatnonzero(self.present() | every_class), 1.0, -1.0)

    def solved(self, size: int, solve: Callable[[], Any]) -> Any:
        """The fit that `solve` makes of `targets()`, with a column for every class.

        `size` is the number of coefficients in a column.
        """
        if self.classes is None or self.present().all():
            return solve()
        present = self.present()
        coef = np.zeros((size, len(present)))
        intercept = np.zeros(len(present))
        if present.sum() == 1:  # There is nothing to tell apart.
            fit = Fit(coef, intercept, True, 0.0, new_report(CONVERGED, 0, 0.0, "constant"))
        else:
            fit = solve()
            coef[:, present] = fit.coef
            intercept[present] = fit.intercept
        return self.without_absent(fit._replace(coef=coef, intercept=intercept), present)

    def without_absent(self, fit: Any, present: Any) -> Any:
        """The fit, changed so that it predicts only the classes that are `present`."""
        if present.all():
            return fit
        if len(present) == 2:
            # A margin of 1 has no loss, but only an endless one is a probability of 1.
            margin = -NEVER_PREDICTED if type(self.loss) is Logistic else 1.0
            intercept = margin if present[1] else -margin
            return fit._replace(coef=np.zeros(len(fit.coef)), intercept=intercept)
        intercepts = np.where(present, fit.intercept, NEVER_PREDICTED)
        return fit._replace(coef=fit.coef * present, intercept=intercepts)


def named_loss(loss: Loss | str) -> Loss:
    """A loss, given itself or its name."""
    if isinstance(loss, Loss):
        return loss
    if not isinstance(loss, str) or loss not in _LOSSES:
        raise InputError(f"loss must be a Loss or one of {', '.join(_LOSSES)}; not {loss!r}")
    return _LOSSES[loss]


def as_task(
    y: Any, count: int, loss: Loss | str, sample_weight: Any, class_weight: Any, classes: Any = None
) -> Task:
    """The task for `count` rows. `classes` may list some that y lacks."""
    if count == 0:
        raise InputError("X has no rows")
    loss, weights = named_loss(loss), sample_weights(sample_weight, count)
    if not loss.classifies:
        for name, value in ("class_weight", class_weight), ("classes", classes):
            if value is not None:
                raise InputError(f"{name} needs a loss that classifies")
        return Task(loss, as_targets(y, count), weights, None)
    found, indices = encode_labels(y, count, classes)
    if len(found) == 1:
        raise InputError(
            f"{'y' if classes is None or classes is y else 'classes'} has only one class"
        )
    if (
        classes is None
        and isinstance(found[0], float | np.floating)
        and len(found) > max(count / 2, 20)
    ):
        raise InputError(
            f'y has {len(found)} values in {count} rows: to regress, use loss="squared"'
        )
    weights = class_weights(class_weight, found, indices, weights)
    if not weights.any():
        raise InputError("class_weight is zero for every row of y")
    return Task(loss, indices, weights, found)
