"""`Loss`: a convex function of a prediction, with its conjugate and its dual step."""

import abc
import math
from collections.abc import Callable
from typing import Any, ClassVar

from nbkernels import losses
from nbkernels._compile import (
    ORIGIN,
    InputError,
    Origin,
    Record,
    Static,
    by_type,
    is_a,
    is_ours,
    jitable,
    njit,
    overload,
    register_constructor,
)
from nbkernels._inputs import Doubles

# What the solvers use of a loss, and so what must be compiled of a user's own.
_INTERFACE = ("classifies", "smoothness", "value", "derivative", "conjugate", "dual_step")


class Loss(Record, abc.ABC):
    """A convex loss of the prediction f for the target y. Every method takes single numbers.

    To write your own, subclass this as a frozen dataclass, and define the four methods in code that
    Numba can compile. Then test it with `nbkernels.testing.check_loss`.

    Attributes:
        classifies: Whether y must be -1 or +1. Otherwise it may be any number.
        smoothness: The largest second derivative in f. It is infinite if the loss has a kink.
    """

    _derived = ("classifies", "smoothness", "_classifies")

    _has_origin = True
    _literal_fields: ClassVar[tuple[str, ...]] = ()
    classifies: ClassVar[bool] = False
    smoothness: ClassVar[float] = math.inf

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        register_constructor(cls)

    @abc.abstractmethod
    def value(self, y: float, f: float) -> float:
        """Evaluate the loss.

        Args:
            y: The target.
            f: The prediction.

        Returns:
            The loss of predicting f for y.
        """

    @abc.abstractmethod
    def derivative(self, y: float, f: float) -> float:
        """Differentiate the loss in the prediction.

        Args:
            y: The target.
            f: The prediction.

        Returns:
            The slope at f. At a kink it is a subgradient: any slope between those of the two sides.
        """

    @abc.abstractmethod
    def conjugate(self, y: float, u: float) -> float:
        """Evaluate the convex conjugate of the loss, as a function of the prediction.

        Args:
            y: The target.
            u: A slope.

        Returns:
            The supremum over f of `u * f - value(y, f)`. It may be infinite.
        """

    @abc.abstractmethod
    def dual_step(self, y: float, f: float, a: float, q: float) -> float:
        """Maximise the dual objective in one row's variable: a step of dual coordinate ascent.

        Args:
            y: The row's target.
            f: The row's current prediction.
            a: The row's current dual variable. At the optimum it is `-derivative(y, f)`.
            q: The curvature, 0 or more: moving the variable to b moves f by `q * (b - a)`.

        Returns:
            The b that maximises `-conjugate(y, -b) - (b - a) * f - q * (b - a) ** 2 / 2`.
        """

    @property
    def _classifies(self) -> Static:
        """`classifies`, as a part of the Numba type. It decides what class of model a fit gives."""
        return Static(bool(self.classifies))

    def _snapshot(self) -> Any:
        """Pack the loss for compiled code. A user's class goes as a twin with compiled methods."""
        if is_ours(type(self)):
            return super()._snapshot()
        from nbkernels._compile.formula import foreign  # Loaded only for a user's own code.

        twin = foreign.compiled_twin(self, _INTERFACE)
        vars(twin)["_classifies"] = self._classifies
        vars(twin)[ORIGIN] = Origin(self)
        native = twin._snapshot()
        vars(self)["_native"] = native
        return native


def as_loss(value: Any) -> Loss:
    """Return `value` if it is a loss. In compiled code, anything else fails to compile."""
    if not isinstance(value, Loss):
        raise TypeError(f"loss must be a Loss, such as Hinge(), not {value!r}")
    if "_flaw" in vars(value):  # It was built from a bad value inside `prange`.
        raise InputError("{}", vars(value)["_flaw"])
    return value


@overload(as_loss)
def _compiled_as_loss(value: Any) -> Any:
    return lambda value: value


@njit
def _first_not_a_sign(y: Doubles) -> int:
    """Return the first index at which y is neither -1 nor +1, or -1 if there is none."""
    for i in range(len(y)):
        if abs(y[i]) != 1:
            return i
    return -1


@by_type
def takes_counts(loss: Any) -> Callable[..., bool]:
    """Whether this is the Poisson loss."""
    return (lambda loss: True) if is_a(loss, losses.Poisson) else lambda loss: False


@njit(late_returns=None)
def _refuse_negative(y: Doubles) -> None:
    for row in range(len(y)):
        if y[row] < 0:
            template = "y must not be negative for this loss, and is {} in row {}"
            raise InputError(template, y[row], row)


@jitable
def check_targets(loss: Loss, y: Doubles) -> None:
    """Refuse targets that the loss is not defined for."""
    if takes_counts(as_loss(loss)):
        _refuse_negative(y)
    if not loss.classifies:
        return
    row = _first_not_a_sign(y)
    if row >= 0:
        raise InputError("y must be -1 or +1 for this loss, and is {} in row {}", y[row], row)
