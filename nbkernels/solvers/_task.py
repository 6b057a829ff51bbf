"""From the labels that a user gives a `fit_*` function to a solver's targets, and back to a model.

Python only.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nbkernels import kernels, losses, models
from nbkernels._compile import InputError
from nbkernels._inputs import (
    Doubles,
    Floats,
    Integers,
    Rows,
    as_targets,
    check_positive,
    class_weights,
    encode_labels,
    sample_weights,
)
from nbkernels._iteration import CONVERGED, new_report
from nbkernels.losses.base import Loss
from nbkernels.solvers._dual import is_piecewise_linear
from nbkernels.solvers._problem import Fit

if TYPE_CHECKING:
    from nbkernels.kernels.base import Kernel, Precomputed
    from nbkernels.models.kernel import KernelClassifier, KernelRegressor

# The score of a class that has no rows. It is finite, even in float32, so that it can be averaged.
NEVER_PREDICTED = -1e30
# Float labels are taken for a regression target if there are more distinct ones than this, and than
# half of the rows.
_MOST_FLOAT_CLASSES = 20
MULTINOMIAL = "multinomial"
_NOT_MULTINOMIAL = (
    'loss="multinomial" needs fit, fit_sdca, fit_linear_sdca, fit_sag or fit_coordinate_descent. '
    'Here, loss="logistic" fits each class against the rest.'
)


class Task(NamedTuple):
    """The checked loss, targets and weights of a classification or a regression."""

    loss: Loss
    y: Floats | Integers  # Indices into `classes`, or the targets of a regression.
    weights: Doubles  # For each row: its own weight, times that of its class.
    classes: Any  # The sorted labels, or None for a regression.
    is_multinomial: bool = False  # Whether several classes are fitted together, by their softmax.

    def present(self) -> Any:
        """For each class, whether it has a row with a weight."""
        return np.bincount(self.y, self.weights, len(self.classes)) > 0

    def targets(self, every_class: bool = False) -> Floats:
        """Return y for a solver: -1 and +1, in a column for each class if there are more than two.

        A class that is not `present` has no column, unless `every_class` asks for it.
        """
        if self.classes is None:
            return self.y
        if len(self.classes) == 2:
            return 2.0 * self.y - 1
        columns = np.arange(len(self.classes)) if every_class else np.flatnonzero(self.present())
        return np.where(self.y[:, None] == columns, 1.0, -1.0)

    def fit_present_classes(self, size: int, solve: Callable[[], Any]) -> Any:
        """Call `solve`, which fits `targets()`, and add columns for the classes that are absent.

        `size` is the number of coefficients in a column. With only one class present, the fit is a
        constant, and `solve` is not called.
        """
        if self.classes is None or self.present().all():
            return solve()
        present = self.present()
        coef = np.zeros((size, len(present)))
        intercept = np.zeros(len(present))
        if present.sum() == 1:
            report = new_report(CONVERGED, iterations=0, residual=0.0, method="constant")
            fit = Fit(coef, intercept, converged=True, gap=0.0, report=report)
        else:
            fit = solve()
            coef[:, present] = fit.coef
            intercept[present] = fit.intercept
        return self.without_absent(fit._replace(coef=coef, intercept=intercept), present)

    def without_absent(self, fit: Any, present: Any) -> Any:
        """Return the fit, changed so that it predicts only the classes that are `present`."""
        if present.all():
            return fit
        if len(present) == 2:
            # A margin of 1 is enough for a hinge, but a probability of 1 takes a huge one.
            margin = -NEVER_PREDICTED if type(self.loss) is losses.Logistic else 1.0
            intercept = margin if present[1] else -margin
            return fit._replace(coef=np.zeros(len(fit.coef)), intercept=intercept)
        intercepts = np.where(present, fit.intercept, NEVER_PREDICTED)
        return fit._replace(coef=fit.coef * present, intercept=intercepts)


@functools.cache
def _losses_by_name() -> dict[str, Loss]:
    """This is a function, so that importing a solver does not load every loss."""
    return {
        "hinge": losses.Hinge(),
        "squared_hinge": losses.SquaredHinge(),
        "logistic": losses.Logistic(),
        MULTINOMIAL: losses.Logistic(),  # For two classes, the two are the same.
        "squared": losses.Squared(),
        "epsilon_insensitive": losses.EpsilonInsensitive(),
        "huber": losses.Huber(),
        "quantile": losses.Quantile(),
        "poisson": losses.Poisson(),
    }


def named_loss(loss: Loss | str) -> Loss:
    """Return the loss that has this name. A `Loss` is returned as it is."""
    if isinstance(loss, Loss):
        return loss
    by_name = _losses_by_name()
    if not isinstance(loss, str) or loss not in by_name:
        raise InputError(f"loss must be a Loss or one of {', '.join(by_name)}; not {loss!r}")
    return by_name[loss]


def as_task(
    y: Any,
    count: int,
    loss: Loss | str,
    sample_weight: Any,
    class_weight: Any,
    classes: Any = None,
    may_be_multinomial: bool = False,
) -> Task:
    """Check a fit's arguments for `count` rows. `classes` may list some labels that y lacks."""
    if count == 0:
        raise InputError("X has no rows")
    is_multinomial = loss == MULTINOMIAL
    if is_multinomial and not may_be_multinomial:
        raise InputError(_NOT_MULTINOMIAL)
    loss = named_loss(loss)
    weights = sample_weights(sample_weight, count)
    if not loss.classifies:
        if class_weight is not None:
            raise InputError("class_weight needs a loss that classifies")
        if classes is not None:
            raise InputError("classes needs a loss that classifies")
        return Task(loss, as_targets(y, count), weights, classes=None)

    labels, indices = encode_labels(y, count, classes)
    if len(labels) == 1:
        source = "y" if classes is None or classes is y else "classes"
        raise InputError(f"{source} has only one class")
    are_floats = isinstance(labels[0], float | np.floating)
    if classes is None and are_floats and len(labels) > max(count / 2, _MOST_FLOAT_CLASSES):
        raise InputError(
            f'y has {len(labels)} values in {count} rows: to regress, use loss="squared"'
        )
    weights = class_weights(class_weight, labels, indices, weights)
    if not weights.any():
        raise InputError("class_weight is zero for every row of y")
    return Task(loss, indices, weights, labels, is_multinomial and len(labels) > 2)


def warm_start(model: Any, task: Task, by_pairs: bool, lam: float) -> Doubles | None:
    """An earlier model's coefficients, on every row, and scaled for the new lam."""
    if model is None:
        return None
    if not isinstance(model, models.KernelClassifier | models.KernelRegressor):
        raise TypeError(
            f"start must be a model from fit_sdca or fit_kernel_sgd, not {type(model).__name__}"
        )
    if by_pairs:
        shape = (len(task.y), len(task.classes) - 1)
    else:
        shape = task.targets(every_class=True).shape
    classes: Any = getattr(model, "classes", None)
    if model.coef.shape[1:] != shape[1:] or not np.array_equal(classes, task.classes):
        raise InputError(
            "start was fitted for other classes or targets, or with another kind of loss"
        )
    if model.n_rows > shape[0]:
        raise InputError(f"start was fitted on {model.n_rows} rows, and X has only {shape[0]}")

    # Bounds on c go as 1 / lam, so this ratio keeps a coefficient at its bound. Where there are no
    # bounds, a ratio above 1 would only inflate f.
    ratio = model.lam / check_positive(lam, "lam")
    if not is_piecewise_linear(task.loss):
        ratio = min(ratio, 1)
    coef = np.zeros(shape)
    coef[model.support] = model.coef * ratio
    is_one_vs_rest = task.classes is not None and coef.ndim == 2 and not by_pairs
    return coef[:, task.present()] if is_one_vs_rest else coef


def kernel_model(
    X: Rows, kernel: Kernel | Precomputed, task: Task, lam: float, fit: Fit, *, by_pairs: bool
) -> KernelClassifier | KernelRegressor:
    """Make the model of a kernel solver's fit. It keeps only the rows that have a coefficient.

    `by_pairs` says that the classes were fitted one against one.
    """
    support = np.flatnonzero(fit.coef.reshape(X.count, -1).any(axis=1))
    fields: dict[str, Any] = {
        "kernel": kernels.own_copy(kernel),
        "loss": task.loss,
        "centers": None if isinstance(kernel, kernels.Precomputed) else X.matrix()[support],
        "support": support,
        "coef": fit.coef[support],
        "intercept": fit.intercept,
        "n_rows": X.count,
        "lam": float(lam),
        # The dual bounds nothing unless the kernel is positive semi-definite.
        "gap": np.nan if isinstance(kernel, kernels.Indefinite) else float(fit.gap),
        "report": fit.report,
    }
    model: KernelClassifier | KernelRegressor
    if task.classes is None:
        model = models.KernelRegressor(**fields)
    elif by_pairs:
        model = models.PairwiseClassifier(
            **fields, classes=task.classes, has_probabilities=False, support_classes=task.y[support]
        )
    else:
        is_logistic = type(task.loss) is losses.Logistic
        model = models.KernelClassifier(
            **fields,
            classes=task.classes,
            has_probabilities=is_logistic,
            is_multinomial=task.is_multinomial,
        )
    return models.pack_unless_large(model)
