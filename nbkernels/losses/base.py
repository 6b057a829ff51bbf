"""`Loss`: a convex function of a prediction, with its conjugate and its dual step."""

import abc
import math
from typing import Any, ClassVar

from nbkernels._compile.faults import InputError
from nbkernels._compile.formula.rebinding import is_ours
from nbkernels._compile.options import compiled_as, jit, jitable
from nbkernels._compile.records import Record
from nbkernels._inputs.arrays import Doubles

_MEMBERS = "classifies", "smoothness", "value", "derivative", "conjugate", "dual_step"


class Loss(Record, abc.ABC):
    """A convex loss of the prediction f for the target y. Every method takes single numbers.

    To add one, subclass this as a frozen dataclass, in code that Numba can compile.
    """

    _derived = ("classifies", "smoothness")

    classifies: ClassVar[bool] = False
    """Whether y is -1 or +1, and not any number."""

    smoothness: ClassVar[float] = math.inf
    """The largest second derivative in f. It is infinite if the loss has a kink."""

    @abc.abstractmethod
    def value(self, y: float, f: float) -> float:
        """The loss."""

    @abc.abstractmethod
    def derivative(self, y: float, f: float) -> float:
        """Its derivative in f; at a kink, any slope between those of the two sides."""

    @abc.abstractmethod
    def conjugate(self, y: float, u: float) -> float:
        """The supremum over f of `u * f - value(y, f)`. It may be infinite."""

    @abc.abstractmethod
    def dual_step(self, y: float, f: float, a: float, q: float) -> float:
        """The b that maximises `-conjugate(y, -b) - (b - a) * f - q * (b - a) ** 2 / 2`.

        This is the dual objective along one coordinate, now at `a`, whose point has the prediction
        f and the curvature q >= 0. At the optimum, `a` is minus the derivative at f.
        """

    def _snapshot(self) -> Any:
        if is_ours(type(self)):
            return super()._snapshot()
        from nbkernels._compile.formula import foreign

        vars(self)["_native"] = native = foreign.twin_of(self, _MEMBERS)._snapshot()
        return native


def as_loss(value: Any) -> Loss:
    """`value`, if it is a loss. In compiled code, anything else fails to compile."""
    if not isinstance(value, Loss):
        raise TypeError(f"loss must be a Loss, such as Hinge(), not {value!r}")
    return value


compiled_as(as_loss)(lambda _: lambda value: value)


@jit
def _first_not_a_sign(y: Doubles) -> int:
    for i in range(len(y)):
        if abs(y[i]) != 1:
            return i
    return -1


@jitable
def check_targets(loss: Loss, y: Doubles) -> None:
    """Refuse targets that the loss is not defined for."""
    row = _first_not_a_sign(y) if as_loss(loss).classifies else -1
    if row >= 0:
        raise InputError("y must be -1 or +1 for this loss, and is {} in row {}", y[row], row)
