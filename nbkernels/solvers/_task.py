"""From what a user gives a `fit_*` function to what its core takes. Python only."""

from typing import Any, NamedTuple

import numpy as np

from nbkernels._compile.faults import InputError
from nbkernels._inputs.arrays import Doubles, Floats, Integers
from nbkernels._inputs.labels import class_weights, encode_labels
from nbkernels._inputs.targets import as_targets, sample_weights
from nbkernels.losses.base import Loss
from nbkernels.losses.epsilon_insensitive import EpsilonInsensitive
from nbkernels.losses.hinge import Hinge
from nbkernels.losses.logistic import Logistic
from nbkernels.losses.squared import Squared
from nbkernels.losses.squared_hinge import SquaredHinge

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

    def targets(self) -> Floats:
        """y for a core. Two classes are -1 and +1; more are a column each, against the rest."""
        if self.classes is None:
            return self.y
        if len(self.classes) == 2:
            return 2.0 * self.y - 1
        return np.where(self.y[:, None] == np.arange(len(self.classes)), 1.0, -1.0)


def named_loss(loss: Loss | str) -> Loss:
    """A loss, given itself or its name."""
    if isinstance(loss, Loss):
        return loss
    if not isinstance(loss, str) or loss not in _LOSSES:
        raise InputError(f"loss must be a Loss or one of {', '.join(_LOSSES)}; not {loss!r}")
    return _LOSSES[loss]


def require_every_class(classes: Any, weighed: Any) -> None:
    """Refuse a class that has no row with a weight."""
    if not weighed.all():
        absent = f"no {classes.tolist()[weighed.argmin()]!r}"
        problem = "only one class" if weighed.sum() == 1 else absent
        raise InputError(f"y has {problem} among the rows with a weight")


def as_task(
    y: Any, count: int, loss: Loss | str, sample_weight: Any, class_weight: Any, classes: Any = None
) -> Task:
    """The task for `count` rows. Unless `classes` lists them, each class must be present."""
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
    weighed = np.bincount(indices, weights, len(found)) > 0
    if classes is None:
        require_every_class(found, weighed)
    if not weighed.any():
        raise InputError("class_weight is zero for every row of y")
    return Task(loss, indices, weights, found)
